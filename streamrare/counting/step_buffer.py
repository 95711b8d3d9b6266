"""The entries of the open step, and of the steps that one call closes after it."""

import numpy as np

from streamrare.counting import step_kernels
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import SALT
from streamrare.counting.sampling import subsample_entries
from streamrare.counting.table import Entries

_MIN_CAPACITY = 16
_ENTRY_BYTES = 25
_MAX_BASE = 1 << 30


class StepBuffer:
    """One entry per step and key, in order of first occurrence: its count, and whether its symbol is new."""

    __slots__ = ("_base", "_index", "counts", "entry_count", "is_new", "keys")

    def __init__(self, entries: Entries, is_new: np.ndarray) -> None:
        self.keys, self.counts = entries
        self.is_new, self.entry_count = is_new, len(is_new)
        self._resize_arrays(self.entry_count)

    def add_rows(
        self, keys: UInt64Array, weights: UInt64Array, row_ends: Int64Array
    ) -> tuple[Int64Array, Int64Array]:
        """Aggregate rows of consecutive steps, of which the first is the open one.

        Returns each row's entry number, and each step's end in the entries.
        """
        row_entries, entry_ends = np.empty(len(keys), np.int64), np.empty(len(row_ends), np.int64)
        row = step = step_start = 0
        while True:
            row, step, step_start, self.entry_count = step_kernels.aggregate_rows(
                keys, weights, row_ends, row, step, step_start, SALT, self._index, self._base,
                self.keys, self.counts, self.entry_count, row_entries, entry_ends,
            )  # fmt: skip
            if step == len(row_ends):
                return row_entries, entry_ends
            capacity = len(self.keys)
            self._resize_arrays(
                min(max(capacity + len(keys) - row, capacity * 3 // 2), 4 * capacity), step_start
            )

    def copy_entries(self) -> Entries:
        return Entries(self.keys[: self.entry_count].copy(), self.counts[: self.entry_count].copy())

    def pop_entries(self) -> Entries:
        """Remove and return all entries, keeping capacity for about as many again."""
        entries, entry_count = self.copy_entries(), self.entry_count
        self._base += entry_count
        self.entry_count = 0
        if len(self.keys) > 4 * max(entry_count, _MIN_CAPACITY) or self._base > _MAX_BASE:
            self._resize_arrays(2 * entry_count)
        return entries

    def subsample_entries(self, threshold: int) -> int:
        """Drop the infrequent symbols outside the sample, and return the increase of the error bound."""
        keys, counts = self.keys[: self.entry_count], self.counts[: self.entry_count]
        reduction = subsample_entries(keys, counts, threshold)
        kept = np.flatnonzero(counts)
        self.keys, self.counts, self.is_new = keys[kept], counts[kept], self.is_new[kept]
        self.entry_count = len(kept)
        self._resize_arrays(self.entry_count)
        return reduction

    def estimate_bytes(self, row_count: int = 0) -> int:
        """Return an upper bound of the size after `row_count` rows with new keys."""
        required = self.entry_count + row_count
        return _ENTRY_BYTES * (len(self.keys) if required <= len(self.keys) else required * 3 // 2)

    def _resize_arrays(self, capacity: int, step_start: int = 0) -> None:
        """Copy the entries, and index those from `step_start` on by aggregating them again."""
        capacity, entry_count = max(capacity, _MIN_CAPACITY), self.entry_count
        keys, counts, is_new = self.keys[:entry_count], self.counts[:entry_count], self.is_new[:entry_count]
        self.keys, self.counts = np.empty(capacity, np.uint64), np.empty(capacity, np.uint64)
        self.is_new = np.zeros(capacity, np.bool_)
        self.keys[:entry_count], self.counts[:entry_count], self.is_new[:entry_count] = keys, counts, is_new
        self._index, self._base = np.zeros(2 * capacity, np.int32), 1
        if entry_count > step_start:
            row_ends, row_entries = np.array([entry_count]), np.empty(entry_count, np.int64)
            step_kernels.aggregate_rows(
                self.keys, self.counts[:entry_count].copy(), row_ends, step_start, 0, step_start, SALT,
                self._index, self._base, self.keys, self.counts, step_start, row_entries, row_ends.copy(),
            )  # fmt: skip
