"""The slow updates of a tracker: the noise of its window statistics, and its average of fitted shapes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrare.estimates.estimate import Estimate
from streamrare.estimates.tracking.curves import (
    GRID_STEP,
    LOG_REPEATS,
    LOG_SEEN,
    RECAPTURE,
    SINGLETON_SHARE,
    VISIT_SLOPE,
    build_curves,
    evaluate_curve,
)
from streamrare.estimates.tracking.dtypes import FIT_AVERAGES, Record, Records
from streamrare.estimates.tracking.filter_kernels import MIN_SLOPE
from streamrare.fitting.measure import Float64Array

_MIN_EXPOSURE_VARIANCE = 0.05
_INITIAL_VARIANCE = 0.3
"""Of the exposure and of the log size, while there are too few windows to measure them."""
_MAX_SINGLETON_VARIANCE = 0.1**2
"""So that past changes of shape do not hide the next one."""
_SHAPE_MEMORY_WINDOWS = 48.0
_MIN_OUTLIER_DISTANCE, _OUTLIER_QUANTILE = 0.3, 0.6
"""A window is an outlier if its log size is further from the median than both of these."""
_MIN_FIT_VARIANCE = 0.05**2
_REFUTING_DEVIATIONS, _REFUTED_MEMORY_WINDOWS = 3.0, 8.0
"""A fit that finds an alphabet larger by so many standard deviations limits the weight of earlier fits."""


@dataclass(frozen=True, slots=True)
class SpanFit:
    """A fit of the events in a span of time."""

    estimate: Estimate
    window_count: float
    """The length of the span."""
    sampling_rate: float = 1.0
    """The share of symbols in the fitted counts, if they were not scaled up."""
    turnover: float = 0.0
    """The log of the factor by which replaced symbols inflate the fitted alphabet."""


def learn_noise(model: Record, curves: Float64Array, windows: Records, lag: int) -> None:
    """Set the usual values and the noise of the window statistics in `model`.

    Args:
        model: The record to update.
        curves: The current curves.
        windows: The past windows, newest first.
        lag: The distance in `windows` at which two of them share no events.
    """
    log_distinct, exposures = windows["log_distinct"], windows["exposure"]
    initial_variance = _INITIAL_VARIANCE / len(windows)
    model["usual_distinct"] = math.exp(log_distinct.mean())
    model["usual_top_share"] = np.sort(windows["top_share"])[len(windows) // 2]
    model["usual_log_fill"] = windows["log_fill"].mean()
    model["usual_exposure"] = exposures.mean()
    model["exposure_variance"] = exposures.var() + _MIN_EXPOSURE_VARIANCE + initial_variance
    size_variance = windows["measured_log_size"].var() - windows["measurement_variance"].mean()
    model["drift_variance"] = max(size_variance, 0) + initial_variance / 6
    errors = np.sqrt(windows["singleton_share"]) - np.sqrt(evaluate_curve(curves[SINGLETON_SHARE], exposures))
    model["singleton_variance"] = min(
        errors @ errors / len(errors) + initial_variance / 30, _MAX_SINGLETON_VARIANCE
    )

    # The noise of a statistic is the part of its change that a fixed alphabet does not explain.
    new, old = windows[:-lag], windows[lag:]
    midpoints = (new["exposure"] + old["exposure"]) / 2
    slopes = np.maximum(evaluate_curve(curves[VISIT_SLOPE], midpoints), MIN_SLOPE)
    errors = slopes * (new["log_repeats"] - old["log_repeats"])
    errors -= (1 - slopes) * (new["log_distinct"] - old["log_distinct"])
    model["repeats_dispersion"] = _average_dispersion(
        errors, np.exp(new["log_distinct"]), np.exp(old["log_distinct"])
    )
    gradients = evaluate_curve(np.diff(curves[RECAPTURE], append=curves[RECAPTURE, -1]), midpoints)
    errors = new["recapture"] - old["recapture"]
    errors -= gradients / GRID_STEP / slopes * (new["pair_log_distinct"] - old["pair_log_distinct"])
    model["recapture_dispersion"] = _average_dispersion(
        errors, new["pair_symbol_count"], old["pair_symbol_count"]
    )


def _average_dispersion(errors: Float64Array, first_sizes: Float64Array, second_sizes: Float64Array) -> float:
    """Return the variance times the sample size, from differences between two samples. The prior is 1."""
    weights = first_sizes * second_sizes / (first_sizes + second_sizes + 1e-9)
    return float(weights @ errors**2 + 1) / (np.count_nonzero(weights) + 1)


def find_typical_buckets(windows: Records, window_buckets: int) -> NDArray[np.bool_]:
    """Mark the buckets in which the alphabet had its median size, so that an incident is not learned.

    At least the share `_OUTLIER_QUANTILE` is marked.
    """
    sizes = windows["measured_log_size"]
    distances = np.abs(sizes - np.sort(sizes)[len(sizes) // 2])
    for _ in range(window_buckets - 1):  # a bucket is also in the next windows
        distances[1:] = np.maximum(distances[1:], distances[:-1])
    limit = max(np.sort(distances)[int(_OUTLIER_QUANTILE * len(sizes))], _MIN_OUTLIER_DISTANCE)
    is_typical: NDArray[np.bool_] = distances <= limit
    return is_typical


def average_fit(model: Record, curves: Float64Array, windows: Records, fit: SpanFit, elapsed: float) -> float:
    """Move `curves` and the averages in `model` toward a fit, by its share of the total weight.

    Args:
        model: The record to update.
        curves: The curves to update.
        windows: The windows in the span of `fit`.
        fit: The new fit.
        elapsed: The windows since the previous fit.

    Returns:
        The factor from the fitted rates to those of a window at exposure 0.
    """
    estimate, exposures = fit.estimate, windows["exposure"]
    alphabet, length = estimate.alphabet or 1.0, estimate.visit_length or 1.0
    log_seen = windows["log_distinct"].mean() - math.log(alphabet / fit.sampling_rate) + fit.turnover
    atoms = np.maximum(estimate.measure.atoms, 1e-9)
    visit_rates = atoms / (length * fit.window_count)
    fitted, shift = build_curves(visit_rates, estimate.measure.weights / atoms, exposures, log_seen)
    # Visits and turnover bias the statistics, so each curve is calibrated to the observed mean.
    fitted[LOG_REPEATS] += (windows["log_repeats"] - evaluate_curve(fitted[LOG_REPEATS], exposures)).mean()
    for row, name, used in (
        (SINGLETON_SHARE, "singleton_share", slice(None)),
        (RECAPTURE, "recapture", windows["pair_symbol_count"] > 0),
    ):
        expected = evaluate_curve(fitted[row], exposures[used])
        fitted[row] *= (windows[name][used].sum() + 0.01) / (expected.sum() + 0.01)

    lower_margin = math.log(alphabet / (estimate.alphabet_low or 1.0))
    upper_margin = math.log(estimate.alphabet_high / alphabet) if estimate.alphabet_high else 2 * lower_margin
    # A span in which the size changed is a mixture of sources, and says little about either.
    change_variance = (_measure_level_shift(windows["measured_log_size"]) / 2) ** 2
    variance = (lower_margin / 2) ** 2 + change_variance + _MIN_FIT_VARIANCE
    # Short fits depend on their priors and understate their error, so the weight also grows with the span.
    weight = elapsed * fit.window_count / variance
    earlier_weight = model["fit_weight"] * math.exp(-elapsed / _SHAPE_MEMORY_WINDOWS)
    growth = evaluate_curve(curves[LOG_SEEN] - fitted[LOG_SEEN], exposures).mean()
    if growth > _REFUTING_DEVIATIONS * math.sqrt(variance):
        earlier_weight = min(earlier_weight, weight / elapsed * _REFUTED_MEMORY_WINDOWS)
    model["fit_weight"] = earlier_weight + weight
    gain = weight / model["fit_weight"]

    rate_factor = math.exp(shift) / fit.window_count
    extra_margin = math.sqrt(change_variance + fit.turnover**2)
    values = (
        math.hypot(lower_margin, extra_margin),
        math.hypot(upper_margin, extra_margin),
        float(estimate.alphabet_high is None),
        length,
        math.log(max(estimate.support_lower or 0.0, 1e-9) * rate_factor),
        math.log(max(estimate.support_upper or 0.0, 1e-9) * rate_factor),
    )
    for name, value in zip(FIT_AVERAGES, values, strict=True):
        model[name] += gain * (value - model[name])
    curves += gain * (fitted - curves)
    return rate_factor


def _measure_level_shift(values: Float64Array) -> float:
    """Return the largest difference between the means before and after a split of `values`."""
    lengths = np.arange(1, len(values))
    sums = (values - values.mean()).cumsum()[:-1]
    return float(np.abs(sums / (lengths + 1) + sums / (lengths[::-1] + 1)).max(initial=0))
