"""Frequent symbols are counted and not fitted: `symbols[i]` of them were seen `counts[i]` times."""

import math

from streamrare.counting.fingerprint import Int64Array
from streamrare.fitting.measure import Float64Array
from streamrare.jit import jit_kernel


@jit_kernel
def denoise_counts(
    counts: Float64Array,
    symbols: Float64Array,
    atoms: Float64Array,
    crossing_events: Float64Array,
    cutoff: float,
    rates: Float64Array,
) -> None:
    """Fill `rates` with the counts, less the two biases that Poisson noise gives to Σ x and Σ x·log x.

    Noise spreads the counts, which adds ½ per symbol to Σ x·log x. It also moves symbols over `cutoff`, so
    the frequent counts hold `crossing_events[i]` events that belong to the fitted atom `atoms[i]`. A rate is
    count − shift − shrinkage·(log count − its mean), with the shift and shrinkage that cancel both biases.
    """
    total = mean_log = 0.0
    for i in range(len(counts)):
        rates[i] = math.log(counts[i])
        total += symbols[i]
        mean_log += symbols[i] * rates[i]
    mean_log /= total
    shift, c = 0.0, total / 2
    for i in range(len(atoms) if len(counts) else 0):
        shift += crossing_events[i] / total
        c += crossing_events[i] * (math.log(max(atoms[i], 1.0) * (cutoff + 1)) / 2 - mean_log)
    shift = min(shift, cutoff / 2)
    # To second order the change in Σ x·log x is a·shrinkage² − b·shrinkage + c: take its root or minimum.
    a = b = 0.0
    for i in range(len(counts)):
        offset = rates[i] - mean_log
        a += symbols[i] * offset * offset / (2 * counts[i])
        b += symbols[i] * offset * (offset - shift / counts[i])
        c += symbols[i] * shift * shift / (2 * counts[i])
    shrinkage = (b - math.sqrt(max(b * b - 4 * a * c, 0.0))) / (2 * a) if a > 1e-18 else 0.0
    for i in range(len(counts)):
        rate = counts[i] - shift - min(max(shrinkage, 0.0), counts[0]) * (rates[i] - mean_log)
        rates[i] = max(rate, counts[i] / 4)


@jit_kernel
def compute_entropy_variance(
    counts: Float64Array, symbols: Float64Array, events: float, visit_length: float, rare_log_rate: float
) -> float:
    """Return the variance of the entropy due to the frequent counts and their share of the events."""
    total = mean = mean_square = 0.0
    for i in range(len(counts)):
        share, offset = counts[i] * symbols[i] / events, math.log(counts[i]) - rare_log_rate
        total += symbols[i]
        mean += share * offset
        mean_square += share * offset * offset
    # Visits of unequal length add variance; this is the factor for geometric lengths.
    noise = (2 * visit_length - 1) / events
    # `denoise_counts` subtracts ½ per symbol, with an error of up to an eighth of that.
    return noise * max(mean_square - mean * mean, 0.0) + noise * noise * (total / 2 + total * total / 256)


@jit_kernel
def compute_max_rate_bound(counts: Int64Array, symbols: Int64Array, visit_length: float) -> float:
    """Return the largest count, less the selection bias of a maximum over the symbols with similar counts."""
    max_count, similar_symbols = 1.0 * counts[-1], 0.0
    for i in range(len(counts)):
        if counts[i] >= max_count - 3 * math.sqrt(max_count * visit_length):
            similar_symbols += symbols[i]
    root = max(math.sqrt(max_count) - math.sqrt(visit_length * math.log(similar_symbols) / 2), 0.0)
    return root * root


@jit_kernel
def select_frequent_symbols(
    counts: Int64Array,
    symbols: Int64Array,
    incidence: Float64Array,
    rare_count: float,
    max_rare_visits: float,
    frequent: Float64Array,
) -> None:
    """Fill `frequent` with the frequent symbols of each count, when only `rare_count` symbols are fitted.

    The symbols with the fewest events are the rare ones. A symbol with the events of `max_rare_visits`
    typical visits is frequent in any case: a flood from one client is not an ordinary visit.
    """
    distinct = log_length_sum = 0.0
    for i in range(len(counts)):
        distinct += symbols[i]
        log_length_sum += symbols[i] * math.log(counts[i])
    for block_count in range(2, len(incidence)):
        log_length_sum -= incidence[block_count] * math.log(block_count)
    max_rare_count = max_rare_visits * math.exp(max(log_length_sum / distinct, 0.0))
    for i in range(len(counts)):
        rare = min(rare_count, 1.0 * symbols[i]) if counts[i] < max_rare_count else 0.0
        frequent[i], rare_count = symbols[i] - rare, rare_count - rare
