"""Pairs counted by sorting, which takes a third of a hash table's peak memory and groups them by x."""

import numpy as np

from streamrare.counting.fingerprint import Int64Array
from streamrare.joint.pair_kernels import merge_pairs

_MIN_BUFFER_LENGTH = 1 << 18
_LARGE_BUFFER_LENGTH = 1 << 24


class PairCounts:
    """Counts 64-bit integers. New ones are buffered at the end of the array that they will be merged into."""

    def __init__(self) -> None:
        self._pairs, self._counts = np.empty(0, np.int64), np.empty(0, np.int64)
        self._buffer, self._end = np.empty(0, np.int64), 0

    def add_events(self, pairs: Int64Array) -> None:
        """Count one event for each element of `pairs`."""
        if self._end + len(pairs) > len(self._buffer):
            size = len(self.flush_counts()[0])
            # Buffering at least as many events as there are pairs keeps the total cost of merging linear.
            length = max(_MIN_BUFFER_LENGTH, min(64 * size, _LARGE_BUFFER_LENGTH), size, len(pairs))
            self._buffer, self._end = np.empty(size + length, np.int64), size
        self._buffer[self._end : self._end + len(pairs)] = pairs
        self._end += len(pairs)

    def add_counts(self, pairs: Int64Array, counts: Int64Array) -> None:
        """Add `counts` to distinct `pairs`."""
        self.add_events(pairs)
        all_pairs, all_counts = self.flush_counts()  # new arrays, unless `pairs` is empty
        all_counts[all_pairs.searchsorted(pairs)] += counts - 1

    def flush_counts(self) -> tuple[Int64Array, Int64Array]:
        """Return the distinct pairs, ascending, and the count of each. Later events do not modify them."""
        if self._end > len(self._pairs):
            pairs, counts = self._buffer, np.empty(self._end, np.int64)
            pairs[len(self._pairs) : self._end].sort()
            size = merge_pairs(self._pairs, self._counts, pairs[: self._end], counts)
            for column in (pairs, counts):
                column.resize(size, refcheck=False)  # in place; no view of either exists
            self._pairs, self._counts = pairs, counts
            self._buffer, self._end = np.empty(0, np.int64), 0
        return self._pairs, self._counts
