"""Bounded memory: an exact sample of the symbols, and a Misra-Gries summary of heavy hitters outside it.

A symbol is in the sample if the low 32 bits of its key are at most a threshold.
"""

import numpy as np
from numpy.typing import NDArray

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.payload import COUNT_MASK

MAX_THRESHOLD = 2**32 - 1
"""The threshold that samples every symbol."""
MIN_HEAVY_HITTERS = 16
"""The least capacity of the Misra-Gries summary."""
HEAVY_HITTER_FACTOR = 8
"""A symbol outside the sample is reported once its count is this many times its error bound."""
_MIN_THRESHOLD = 1 << 12


def get_sampling_rate(threshold: int) -> float:
    return (threshold + 1) / 2**32


def scale_counts(symbols: Int64Array, threshold: int) -> Int64Array:
    """Scale numbers of symbols from the sample to the whole stream."""
    if threshold == MAX_THRESHOLD:
        return symbols
    return np.rint(symbols / get_sampling_rate(threshold)).astype(np.int64)


def reduce_threshold(threshold: int) -> int:
    """Return the next lower threshold. With the heavy hitters, three quarters of the entries remain."""
    return max(threshold * 3 // 5, _MIN_THRESHOLD)


def is_sampled(keys: UInt64Array, threshold: int) -> NDArray[np.bool_]:
    return keys.astype(np.uint32) <= threshold


def subsample_entries(keys: UInt64Array, payloads: UInt64Array, threshold: int) -> int:
    """Zero the `payloads` of all but the most frequent symbols outside the sample.

    Every count outside the sample is reduced by the same amount, which lets a symbol that becomes frequent
    late displace earlier ones. Returns that amount, which adds to the count error bound.
    """
    unsampled = np.flatnonzero(~is_sampled(keys, threshold))  # a mask this irregular is slower than indices
    candidates = payloads[unsampled]
    capacity = max(int(np.count_nonzero(payloads) - np.count_nonzero(candidates)) // 4, MIN_HEAVY_HITTERS)
    if len(candidates) <= capacity:
        return 0
    counts = candidates & COUNT_MASK
    counts.sort()  # with this many ties, faster than a partition
    reduction = counts[-capacity - 1]
    payloads[unsampled] = (candidates - reduction) * (candidates & COUNT_MASK > reduction)
    return int(reduction)
