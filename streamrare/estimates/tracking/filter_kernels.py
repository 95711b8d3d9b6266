"""The update of each step: the exposure from the window's statistics, then a Kalman filter on the size.

A window and a model are passed as arrays of one record, which numba dispatches faster than a record.
"""

import math

import numpy as np

from streamrare.counting.fingerprint import Int64Array
from streamrare.estimates.tracking.curves import (
    ENTROPY_BIAS,
    GRID_SIZE,
    GRID_STEP,
    LOG_REPEATS,
    LOG_SEEN,
    MAX_EXPOSURE,
    RECAPTURE,
    SINGLETON_SHARE,
    VISIT_SLOPE,
)
from streamrare.estimates.tracking.dtypes import Record, Records
from streamrare.fitting.measure import Float64Array
from streamrare.jit import jit_inline, jit_kernel

MIN_SLOPE = 0.02
_Z = 1.96
_FLOOD_FACTOR, _MIN_FLOOD_EVENTS = 4.0, 10.0
"""A flood has this factor over the usual top share of the events of the less frequent symbols."""
_PRIOR_DEGREES_OF_FREEDOM = 4.0
"""Of the Student's t prior on exposure, whose tails let a surge of traffic be recognized."""
_REPEATS_WEIGHT = 0.6
"""Below 1 because the noise of the event count is correlated between windows on real streams."""
_MAX_DISTINCT_RATIO = 1.5
"""A burst of more symbols than this multiple of the usual number is measured no more precisely."""
_DRIFT_RATE, _MIN_DRIFT_VARIANCE = 0.3, 1e-4
"""Per window, the process noise is this share of `drift_variance`, plus the minimum."""
_INNOVATION_RATE = 0.7
_SHIFT_THRESHOLD, _JUMP_THRESHOLD = 1.5, 9.0
"""The measurement variances over which the squared mean innovation, or a single one, is a change."""
_MIN_SHAPE_CHANGE, _SHAPE_CHANGE_DEVIATIONS = 0.15, 4.0
"""The curves are wrong when the root of the singleton share is off by this plus so many deviations."""
_ENTROPY_MARGIN_FACTOR = 1.3
"""The counts of rare symbols vary less than their probabilities, which understates the sampling error."""
_VISIT_ENTROPY_BIAS = 0.45
"""Per symbol and repeated event, what geometric visit lengths take from the plug-in entropy."""


@jit_inline
def _clip_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@jit_inline
def _read_curve(curves: Float64Array, row: int, exposure: float) -> tuple[float, float]:
    """Return the value and the slope of a curve."""
    position = _clip_value((exposure + MAX_EXPOSURE) / GRID_STEP, 0.0, GRID_SIZE - 1.001)
    index = int(position)
    difference = curves[row, index + 1] - curves[row, index]
    return curves[row, index] + difference * (position - index), difference / GRID_STEP


@jit_inline
def _count_symbols(cells: Int64Array, count: int) -> float:
    """Return the number of symbols with a `count` of 1 or 2."""
    row = min(count - 1, len(cells) - 1) if cells[0, 0] < count else 0
    return float(cells[row, 1]) if cells[row, 0] == count else 0.0


@jit_kernel
def _merge_equal_counts(cells: Int64Array) -> Int64Array:
    """Return `cells` with one row per count, so that rounding does not depend on how they were split."""
    merged, size = np.zeros((len(cells), 2), np.int64), 0
    for row in range(len(cells)):
        size += row == 0 or cells[row, 0] != cells[row - 1, 0]
        merged[size - 1, 0] = cells[row, 0]
        merged[size - 1, 1] += cells[row, 1]
    return merged[:size]


@jit_kernel
def measure_window(window_row: Records, model_row: Records, cells: Int64Array) -> None:
    """Write the statistics of a fingerprint's `cells`. A flood counts as the most frequent other symbol."""
    cells = _merge_equal_counts(cells)
    window, model, counts, symbols = window_row[0], model_row[0], cells[:, 0], cells[:, 1]
    distinct = events = included_count = top_count = 0.0
    for index in range(len(counts)):
        distinct += symbols[index]
    for index in range(len(counts)):
        flood_count = _MIN_FLOOD_EVENTS + _FLOOD_FACTOR * max(model.usual_top_share * events, top_count / 2)
        if counts[index] <= flood_count or 2 * included_count < distinct:
            top_count = float(counts[index])
        events += top_count * symbols[index]
        included_count += symbols[index]
    window.log_distinct = math.log(distinct)
    window.log_repeats = math.log(events / distinct)
    window.singleton_share = _count_symbols(cells, 1) / distinct
    window.top_share = top_count / events


@jit_inline
def _measure_size(window: Record, model: Record, curves: Float64Array) -> None:
    """Find the posterior mode of the exposure by Gauss-Newton steps, and the size that it implies."""
    distinct, exposure = math.exp(window.log_distinct), window.exposure
    repeats_precision = _REPEATS_WEIGHT * min(distinct, _MAX_DISTINCT_RATIO * model.usual_distinct)
    precision = prior_precision = slope = 0.0
    for _ in range(4):
        slope = max(_read_curve(curves, VISIT_SLOPE, exposure)[0], MIN_SLOPE)
        expected, gradient = _read_curve(curves, LOG_REPEATS, exposure)
        weight = repeats_precision * slope**2 / model.repeats_dispersion
        precision, score = weight * gradient**2, weight * gradient * (window.log_repeats - expected)
        if window.pair_symbol_count:
            # The recapture belongs to an earlier pair of windows, whose exposure differed by `lag`.
            lag = _clip_value((window.log_distinct - window.pair_log_distinct) / slope, -1.0, 1.0)
            expected, gradient = _read_curve(curves, RECAPTURE, exposure - lag)
            staleness = gradient * (window.log_distinct - model.recapture_log_distinct) / slope
            weight = 1 / (model.recapture_dispersion / window.pair_symbol_count + staleness**2)
            precision += weight * gradient**2
            score += weight * gradient * (window.recapture - expected)
        deviation = exposure - model.usual_exposure
        prior_scale = _PRIOR_DEGREES_OF_FREEDOM * model.exposure_variance + deviation**2
        prior_precision = (_PRIOR_DEGREES_OF_FREEDOM + 1) / prior_scale
        change = (score - prior_precision * deviation) / (precision + prior_precision)
        exposure = _clip_value(exposure + _clip_value(change, -1.0, 1.0), -MAX_EXPOSURE, MAX_EXPOSURE)
    log_seen = _read_curve(curves, LOG_SEEN, exposure)[0]
    data_share, variance = precision / (precision + prior_precision), slope**2 / (precision + prior_precision)
    distinct_variance = _clip_value(-log_seen, 0.0, slope) / distinct
    window.exposure, window.measured_log_size = exposure, window.log_distinct - log_seen
    window.measurement_variance = (1 - data_share) * distinct_variance + data_share * variance + 1e-6
    model.prior_variance = (1 - data_share) ** 2 * variance


@jit_kernel
def update_filter(window_row: Records, model_row: Records, curves: Float64Array, elapsed: float) -> bool:
    """Update the model with a window that has advanced by the share `elapsed` of its span.

    Returns whether the window contradicts the shape of `curves`.
    """
    window, model = window_row[0], model_row[0]
    _measure_size(window, model, curves)
    innovation, variance = window.measured_log_size - model.log_size, window.measurement_variance
    # A window that is refilling after a silence is no evidence of fewer symbols.
    deficit = max(model.usual_log_fill - window.log_fill, 0.0)
    innovation = max(innovation, min(innovation + 2 * deficit, 0.0))

    model.mean_innovation += elapsed * _INNOVATION_RATE * (innovation - model.mean_innovation)
    predicted = max(
        model.size_variance + elapsed * (_DRIFT_RATE * model.drift_variance + _MIN_DRIFT_VARIANCE),
        model.mean_innovation**2 - _SHIFT_THRESHOLD * variance,
        innovation**2 - _JUMP_THRESHOLD * variance,
    )
    # Successive windows overlap, so a step has only the share `elapsed` of a window's information.
    gain = predicted * elapsed / (predicted * elapsed + variance)
    model.log_size += gain * innovation
    model.mean_innovation *= 1 - gain
    model.size_variance = (1 - gain) * predicted

    expected_share = _read_curve(curves, SINGLETON_SHARE, window.exposure)[0]
    error = abs(math.sqrt(window.singleton_share) - math.sqrt(expected_share))
    deviation = math.sqrt(model.singleton_variance + 0.25 * math.exp(-window.log_distinct))
    return bool(error > _MIN_SHAPE_CHANGE + _SHAPE_CHANGE_DEVIATIONS * deviation + deficit)


@jit_kernel
def compute_estimates(
    window_row: Records, model_row: Records, curves: Float64Array, cells: Int64Array
) -> tuple[float, float, float | None, float, float, float, float, float, float]:
    """Return the numbers of a `TrackedEstimate` for the `cells` of a window."""
    cells = _merge_equal_counts(cells)
    window, model, counts, symbols = window_row[0], model_row[0], cells[:, 0], cells[:, 1]
    events = distinct = log_sum = log_square_sum = 0.0
    for index in range(len(counts)):
        mass, log_count = float(counts[index]) * symbols[index], math.log(counts[index])
        events += mass
        distinct += symbols[index]
        log_sum += mass * log_count
        log_square_sum += mass * log_count**2

    # Singletons beyond those of the learned shape imply unseen symbols too, by Chao's lower bound.
    singletons = _count_symbols(cells, 1)
    expected = distinct * _read_curve(curves, SINGLETON_SHARE, window.exposure)[0]
    excess = max(singletons - expected - 3 * math.sqrt(expected + 1), 0.0)
    doubletons, filtered = _count_symbols(cells, 2), math.exp(model.log_size)
    alphabet = max(filtered, distinct + excess**2 / (2 * doubletons + 2))
    is_unbounded = model.unbounded_share > 0.5 or (excess > 1 and alphabet > filtered)
    if alphabet < distinct + 0.01:
        alphabet = distinct
    filter_variance = _Z**2 * (model.size_variance + model.prior_variance + model.mean_innovation**2)
    lower_margin = math.sqrt(model.lower_margin**2 + filter_variance)
    low = max(filtered * math.exp(-lower_margin), distinct + excess**2 / (4 * doubletons + 12))
    low = min(low, alphabet)
    high = alphabet * math.exp(math.sqrt(model.upper_margin**2 + filter_variance))

    # The exposure that the filtered size implies is less noisy than the window's own.
    log_seen, slope = _read_curve(curves, LOG_SEEN, window.exposure)
    change = (math.log(distinct / alphabet) - log_seen) * slope / (slope**2 + 0.01)
    exposure = window.exposure + _clip_value(change, -1.0, 1.0)
    length = min(model.visit_length, events / distinct)

    single_visits = _read_curve(curves, VISIT_SLOPE, exposure)[0] * distinct
    noise = 2 * math.sqrt(singletons + 1)
    unseen_mass = (
        _clip_value(single_visits, singletons - noise, singletons + noise + (length - 1) * distinct) / events
    )

    bias = length * _read_curve(curves, ENTROPY_BIAS, exposure)[0] + _VISIT_ENTROPY_BIAS * (length - 1)
    max_entropy = math.log(alphabet)
    entropy = _clip_value(math.log(events) - (log_sum - bias * distinct) / events, 0.0, max_entropy)
    log_variance = max(log_square_sum / events - (log_sum / events) ** 2, 0.0) + distinct / events
    margin = _ENTROPY_MARGIN_FACTOR * math.sqrt(
        _Z**2 * (2 * length - 1) * log_variance / events
        + (unseen_mass * length) ** 2 * (filter_variance + (model.lower_margin / 2) ** 2)
    )

    top_count = float(counts[-1])
    # The rate that the top count surely implies, allowing for the longest visit and for Poisson noise.
    reached = max(top_count - (length - 1) * (math.log(distinct) + 3), 0.0)
    reached = max(math.sqrt(reached) - math.sqrt(length * math.log(distinct) / 2), 0.0) ** 2
    upper = _clip_value(
        math.exp(model.log_highest_rate + exposure), max(reached, events / alphabet), top_count
    )
    lowest_limit = min(counts[0] + 3 * math.sqrt(counts[0] * length), events / alphabet, upper)
    lower = min(math.exp(model.log_lowest_rate + exposure), lowest_limit)
    return (
        alphabet,
        low,
        None if is_unbounded else high,
        entropy,
        max(entropy - margin, 0.0),
        entropy + margin,
        lower,
        upper,
        unseen_mass,
    )
