"""The symbols of two counters side by side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrare.counting.count_table import check_composite_keys
from streamrare.counting.counter import SymbolCounter
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import HashTable
from streamrare.counting.payload import COUNT_MASK, MARK_SHIFT
from streamrare.counting.sampling import HEAVY_HITTER_FACTOR, get_sampling_rate, is_sampled


@dataclass(frozen=True, slots=True)
class CounterOverlap:
    """One row per counter, and one column per symbol of either counter, by ascending key.

    Under sampling the columns are the sample that both counters hold, whose counts are exact, and the heavy
    hitters outside it, whose counts may be too high by up to an eighth of the larger one.
    """

    keys: UInt64Array
    counts: Int64Array
    marks: Int64Array
    """Bit b is set if the symbol occurs in block b."""
    weights: NDArray[np.float64]
    """How many symbols each column stands for: 1 for a heavy hitter, else 1 / `sampling_rate`."""
    block_events: Int64Array
    """The events of each counter in each of its blocks."""
    is_ordered: tuple[bool, bool]
    """False for a counter of weighted input, whose `marks` say nothing about visits."""
    sampling_rate: float


def join_counters(first: SymbolCounter, second: SymbolCounter) -> CounterOverlap:
    """Return the full outer join of two counters by key."""
    states = first.snapshot(), second.snapshot()
    check_composite_keys(states[0].composite_keys, states[1].composite_keys)
    threshold = min(state.threshold for state in states)
    keys = np.sort(np.concatenate([state.entries.keys for state in states]))
    keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
    payloads = np.array([HashTable(state.entries).get_payloads(keys) for state in states])
    counts = (payloads & COUNT_MASK).view(np.int64)
    for row, state in zip(counts, states, strict=True):
        row += state.count_error_bound * ((row > 0) & ~is_sampled(keys, state.threshold))
    error_bound = max(1, *(state.count_error_bound for state in states))
    is_heavy = counts.max(axis=0) >= HEAVY_HITTER_FACTOR * error_bound
    kept, sampling_rate = np.flatnonzero(is_heavy | is_sampled(keys, threshold)), get_sampling_rate(threshold)
    return CounterOverlap(
        keys[kept],
        counts[:, kept],
        (payloads[:, kept] >> MARK_SHIFT).astype(np.int64),
        np.where(is_heavy[kept], 1.0, 1 / sampling_rate),
        np.array([state.block_events for state in states], np.int64),
        (states[0].order != "unknown", states[1].order != "unknown"),
        sampling_rate,
    )
