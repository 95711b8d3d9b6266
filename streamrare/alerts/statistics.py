"""The sequential statistics that the rules are built from."""

import math

from streamrare.alerts.rule import WEEK_SECONDS
from streamrare.alerts.state import RollingMaximaState

_MAXIMA_PERIOD_COUNT, _MIN_PERIOD_VALUE_COUNT = 3, 30


def update_ewma(mean: float, value: float, weight: float) -> float:
    """Return the exponentially weighted moving average `mean` after it gives `weight` to `value`.

    >>> update_ewma(10, 20, 0.25)
    12.5
    """
    return mean + weight * (value - mean)


def update_cusum(cusum: float, increment: float, linear_limit: float, log_scale: float) -> float:
    """Return the next value of a one-sided CUSUM, max(0, S + ψ(increment)).

    ψ is the identity up to `linear_limit` and logarithmic above it, which limits the effect of one outlier.
    See E. S. Page, "Continuous inspection schemes", Biometrika 41 (1954).

    >>> update_cusum(1, -3, 2, 1.5), update_cusum(1, 2, 2, 1.5), round(update_cusum(1, 100, 2, 1.5), 1)
    (0.0, 3, 8.3)
    """
    if increment > linear_limit:
        increment = linear_limit + log_scale * math.log((increment + 1) / (linear_limit + 1))
    return max(cusum + increment, 0.0)


def update_second_maximum(state: RollingMaximaState, value: float, seconds: float) -> None:
    """Update the second highest value of the last two to three weeks, which one outlier cannot raise.

    Args:
        state: Updated in place.
        value: The next value.
        seconds: The time since the previous value.
    """
    state.period_seconds += seconds
    state.period_value_count += 1
    is_new_period = (
        state.period_seconds >= WEEK_SECONDS and state.period_value_count >= _MIN_PERIOD_VALUE_COUNT
    )
    if is_new_period:
        state.periods = [*state.periods[1 - _MAXIMA_PERIOD_COUNT :], [0.0, 0.0]]
        state.period_seconds, state.period_value_count = 0.0, 0
    second, first = state.periods[-1]
    if value > second or is_new_period:
        state.periods[-1] = sorted((first, value))
        state.second_maximum = sorted(maximum for period in state.periods for maximum in period)[-2]
