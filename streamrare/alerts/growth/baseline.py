"""The model of how many new symbols an aggregate of steps usually brings."""

import math
from typing import NamedTuple

from streamrare.alerts.growth.parameters import GrowthParameters, TimeScale
from streamrare.alerts.state import GrowthBaseline, StepAggregate
from streamrare.alerts.statistics import update_ewma


class BaselineComparison(NamedTuple):
    traffic: float
    """The aggregate's events, or more if its known symbols imply more."""
    forecast: float
    """The Good-Toulmin forecast for `traffic`."""
    expected_count: float
    """The new symbols that this stream usually brings, given `forecast`."""
    prior_count: float
    relative_stddev: float
    deviation: float
    """The excess over `expected_count`, in standard deviations."""
    backlog: float


def compare_aggregate(
    aggregate: StepAggregate,
    baseline: GrowthBaseline,
    backlog: float,
    scale: TimeScale,
    parameters: GrowthParameters,
) -> BaselineComparison:
    """Return the expected new symbols of `aggregate`, and the deviation of its count from them."""
    traffic, rate = _estimate_traffic(aggregate, parameters), aggregate.sampling_rate
    forecast = aggregate.forecast * traffic / aggregate.event_count if aggregate.event_count else 0.0
    relative_size = traffic / baseline.traffic if baseline.aggregate_count else 0.0
    if baseline.new_count > baseline.forecast:
        # The forecast does not include turnover: users who join, pods that are replaced.
        expected = forecast + (baseline.new_count - baseline.forecast) * relative_size
        if parameters.has_backlog_correction:
            discovered_count, backlog = _drain_backlog(aggregate, baseline, relative_size, backlog)
            expected += discovered_count
    else:
        # A past explosion inflates the forecast for as long as the history holds it.
        scaled_forecast = forecast * (baseline.new_count + 1) / (baseline.forecast + 1)
        usual_count = max(scaled_forecast, baseline.new_count * relative_size)
        expected, backlog = min(forecast, parameters.forecast_discount_margin * usual_count), 1.0
    if baseline.top_share >= parameters.min_top_share:
        # When the most frequent symbol stops, the others have a larger share of the events. New symbols
        # lower its share too, and that part does not count.
        known_share = 1 - min(aggregate.new_count, aggregate.event_count) / (aggregate.event_count + 1)
        top_share = aggregate.top_share / known_share
        expected *= max((1 - top_share) / max(1 - baseline.top_share, 0.05), 1)
    prior_count = min(max(expected / parameters.saturated_count, parameters.min_prior_count), 1.0)
    # The noise does not shrink for aggregates much larger than those that it was measured on.
    poisson_count = min(expected, 2 * baseline.new_count) if baseline.aggregate_count else expected
    implied_share = 1 - aggregate.event_count / traffic if traffic else 0.0
    relative_stddev = math.sqrt(
        max(baseline.variance, 1) * (1 / (poisson_count * rate + prior_count) + scale.min_relative_stddev**2)
        + (parameters.implied_traffic_relative_error * implied_share) ** 2
    )
    ratio = (aggregate.new_count * rate + prior_count) / (expected * rate + prior_count)
    exponent = parameters.ratio_exponent
    deviation = (math.pow(ratio, exponent) - 1) / exponent / relative_stddev
    return BaselineComparison(traffic, forecast, expected, prior_count, relative_stddev, deviation, backlog)


def update_baseline(
    baseline: GrowthBaseline,
    aggregate: StepAggregate,
    comparison: BaselineComparison,
    parameters: GrowthParameters,
    *,
    is_warm: bool,
) -> GrowthBaseline:
    """Return `baseline` after `aggregate`. With `is_warm`, an outlying count is clipped."""
    count, limit, divisor = (
        baseline.aggregate_count + 1,
        parameters.max_residual,
        parameters.initial_memory_divisor,
    )
    new_count: float = aggregate.new_count
    if is_warm:
        stddev = comparison.relative_stddev * (
            comparison.expected_count + comparison.prior_count / aggregate.sampling_rate
        )
        new_count = min(new_count, comparison.expected_count + (limit + 1) * stddev)
    variance, covariance = baseline.variance, baseline.covariance
    residual = min(max(comparison.deviation, -limit), limit) * math.sqrt(max(variance, 1))
    if count > divisor:
        min_weight = min(
            1 / parameters.variance_memory_aggregates, baseline.seconds / parameters.variance_memory_seconds
        )
        weight = max(2 / (count - divisor + 1), min_weight)
        variance = update_ewma(variance, residual**2, weight)
        covariance = update_ewma(covariance, residual * baseline.last_residual, weight)
    weight = max(divisor / (count + divisor - 1), 1 / parameters.mean_memory_aggregates)
    return GrowthBaseline(
        count,
        update_ewma(baseline.new_count, new_count, weight),
        update_ewma(baseline.forecast, comparison.forecast, weight),
        update_ewma(baseline.traffic, comparison.traffic, weight),
        update_ewma(baseline.seconds, aggregate.seconds, weight),
        variance,
        covariance,
        residual,
        update_ewma(baseline.top_share, aggregate.top_share, weight),
    )


def _estimate_traffic(aggregate: StepAggregate, parameters: GrowthParameters) -> float:
    """Return the events of `aggregate`, or more if its known symbols imply more.

    When a health check stops, the events fall and the visitors do not, so new symbols per event would rise.
    """
    lower_bound = (1 - 2 / math.sqrt(aggregate.known_count + 1)) * aggregate.implied_event_count
    shortfall = parameters.implied_traffic_factor * lower_bound - aggregate.event_count
    return aggregate.event_count + parameters.implied_traffic_gain * max(shortfall, 0)


def _drain_backlog(
    aggregate: StepAggregate, baseline: GrowthBaseline, relative_size: float, backlog: float
) -> tuple[float, float]:
    """Return the joined symbols that `aggregate` discovers beyond its share, and the backlog after it.

    Symbols join at a rate per second and are discovered at a rate per event, so low traffic leaves a backlog.
    The usual backlog is about half the history's singletons. The forecast already includes some of the
    symbols that join, so their number is taken as twice the surplus over it.
    """
    joined_count = min(2 * (baseline.new_count - baseline.forecast), baseline.new_count)
    usual_backlog = max(aggregate.history_singleton_count / 2, joined_count)
    relative_duration = aggregate.seconds / baseline.seconds if baseline.seconds else 1
    backlog += joined_count / usual_backlog * relative_duration
    drained = -backlog * math.expm1(-joined_count * relative_size / usual_backlog)
    return max(drained * usual_backlog - joined_count * relative_size, 0), backlog - drained
