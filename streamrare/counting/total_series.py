"""A series with no steps: the cumulative counts of a whole input, within the memory cap."""

import numpy as np

from streamrare.counting.budget import MemoryBudget
from streamrare.counting.count_table import CountTable
from streamrare.counting.counter import SymbolCounter
from streamrare.counting.fingerprint import UInt64Array
from streamrare.counting.hashing import DictionaryKeys
from streamrare.counting.sampling import reduce_threshold
from streamrare.counting.state import SeriesState
from streamrare.counting.window import SlidingWindow


class TotalSeries:
    def __init__(self, budget: MemoryBudget | None = None) -> None:
        self.counter, self._budget = SymbolCounter(), budget or MemoryBudget(1 << 62)
        with self.counter.lock_table() as table:
            self._table: CountTable = table

    def snapshot(self) -> SeriesState:
        return SeriesState(counter=self._table.snapshot())

    def count_keys(self, keys: UInt64Array | DictionaryKeys, weights: UInt64Array | None = None) -> None:
        for start in range(0, len(keys), self._budget.batch_rows):
            rows = slice(start, start + self._budget.batch_rows)
            batch = keys[rows]
            if isinstance(batch, np.ndarray) and self._table.reserve_forecast(
                batch, self._budget.spare_bytes
            ):
                self._budget.register_excess(self, self._table.trim_capacity)
            self._budget.reserve_memory(self, len(batch))
            self._table.count_keys(batch, None if weights is None else weights[rows])
        self._budget.reserve_memory(self)

    def merge_state(self, state: SeriesState) -> None:
        """Add the window of a stored series of any kind. The arrays of `state` are modified."""
        self._table.merge_state(state.counter or SlidingWindow(state.window).export_counts())
        self._budget.reserve_memory(self)

    def estimate_bytes(self, row_count: int = 0) -> int:
        return self._table.estimate_bytes(row_count)

    def reduce_memory(self, min_entry_count: int) -> bool:
        if (is_large := self._table.entry_count > min_entry_count) and not self._table.prune_unsampled():
            self._table.subsample_symbols(reduce_threshold(self._table.threshold))
        return is_large
