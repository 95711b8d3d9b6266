"""The block incidence that a sample would have if its events were shuffled."""

import math

from streamrare.counting.fingerprint import Int64Array
from streamrare.fitting.measure import Float64Array
from streamrare.jit import jit_kernel

_BINS_PER_NAT = 10
SIZE_BIN_COUNT = 44 * _BINS_PER_NAT


@jit_kernel
def compute_shuffle_moments(
    counts: Int64Array, symbols: Int64Array, block_events: Int64Array, bins: Float64Array
) -> tuple[float, float, float, float]:
    """Return the mean and variance of the number of one-block symbols, and of the total incidence.

    For the total, the mean is a lower bound and the variance an upper bound. Blocks of similar size are
    grouped, as `bins[0, i]` blocks of `bins[1, i]` events each, which bounds the cost. `bins` is a zeroed
    scratch array of shape (2, SIZE_BIN_COUNT).
    """
    events, bin_count = 0.0, 0
    for block in range(len(block_events)):
        index = math.floor(_BINS_PER_NAT * math.log(max(1.0 * block_events[block], 1.0)))
        bins[0, index] += 1
        bins[1, index] += block_events[block]
        events += block_events[block]
    for index in range(SIZE_BIN_COUNT):
        if bins[0, index]:
            bins[0, bin_count], bins[1, bin_count] = bins[0, index], bins[1, index] / bins[0, index]
            bin_count += 1

    single_mean = single_variance = total_mean = total_variance = 0.0
    count = single_probability = mean = variance = 0.0
    for cell in range(len(counts)):
        if counts[cell] > 1.02 * count:
            count = 1.0 * counts[cell]
            single_probability = mean = variance = 0.0
            # Events are drawn without replacement, (midpoint approximation).
            for index in range(bin_count):
                block_count, size = bins[0, index], bins[1, index]
                if size > count - 1:
                    same_block = (size - count / 2) / (events - count / 2)
                    single_probability += (
                        block_count * size / events * math.exp((count - 1) * math.log(same_block))
                    )
                absent = math.exp(count * math.log1p(-min(size / max(events - (count - 1) / 2, 1.0), 1.0)))
                mean += block_count * (1 - absent)
                variance += block_count * absent * (1 - absent)
            variance = min(variance, max(count - mean, 0.0))
        single_mean += symbols[cell] * single_probability
        single_variance += symbols[cell] * single_probability * max(1 - single_probability, 0.0)
        total_mean += symbols[cell] * mean
        total_variance += symbols[cell] * variance
    return single_mean, single_variance, total_mean, total_variance
