"""The histograms that are kept beside a counting table, so that a fingerprint needs no table scan."""

import math

import numpy as np

from streamrare.counting import histogram_kernels
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import SALT, HashTable, iter_entry_chunks
from streamrare.counting.histogram_kernels import LEVEL_COUNT, SUMMARY_HEADER_LENGTH
from streamrare.counting.payload import BLOCK_COUNT
from streamrare.counting.threads import map_pair


class CountHistogram:
    """Counts up to about √events have a cell each; the at most √events larger ones are read from the table.

    `histogram_kernels` describes the arrays.
    """

    __slots__ = ("cells", "discovery", "frequent", "levels", "max_events", "threshold")

    def __init__(self, slots: UInt64Array, threshold: int, event_count: int, *, is_sliding: bool) -> None:
        """Count the symbols in `slots`. The result has capacity for at least `event_count` events."""
        cell_count = 2 * math.isqrt(event_count) + 32
        self.threshold, self.max_events = threshold, (cell_count - 1) ** 2
        self.cells = np.zeros((2, cell_count), np.int64)
        self.frequent = np.zeros(cell_count + 1, np.uint64)
        self.levels = np.zeros(LEVEL_COUNT, np.int64)
        self.discovery = np.zeros(0 if is_sliding else BLOCK_COUNT, np.int64)
        for keys, payloads in iter_entry_chunks(slots):
            self.record_updates(keys, np.zeros_like(payloads), payloads)

    def record_updates(self, keys: UInt64Array, old_payloads: UInt64Array, operands: UInt64Array) -> None:
        """Follow a call of `HashTable.update_payloads`."""
        histogram_kernels.record_updates(
            keys,
            old_payloads,
            operands,
            self.threshold,
            self.cells,
            self.frequent,
            self.levels,
            self.discovery,
        )

    def add_histogram(self, other: CountHistogram) -> None:
        """Add a histogram of the same capacity that counts other symbols."""
        self.cells += other.cells
        self.levels += other.levels
        self.discovery += other.discovery
        start, key_count = int(self.frequent[0]) + 1, int(other.frequent[0])
        self.frequent[start : start + key_count] = other.frequent[1 : 1 + key_count]
        self.frequent[0] += key_count

    @property
    def symbol_count(self) -> int:
        """The symbols in the table, in the sample or not."""
        return -int(self.cells[0, 0] + self.cells[1, 0])

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.frequent.nbytes + self.levels.nbytes

    def get_max_summary_length(self, symbol_count: int) -> int:
        """A summary has a pair for each non-empty cell and each frequent key, and so at most one a symbol."""
        return SUMMARY_HEADER_LENGTH + 2 * min(self.cells.size + len(self.frequent), symbol_count)

    def summarize_counts(
        self, table: HashTable, block_events: Int64Array, first_block: int = 0
    ) -> Int64Array:
        """Return the `values` of a `CountSummary`."""
        output = np.empty(self.get_max_summary_length(table.occupied_count), np.int64)
        length = histogram_kernels.summarize_counts(
            table.slots, SALT, self.threshold, self.cells, self.frequent, self.levels,
            block_events, first_block, output,
        )  # fmt: skip
        return output[:length].copy()


def scan_table(table: HashTable, threshold: int, event_count: int, *, is_sliding: bool) -> CountHistogram:
    """Return the histogram of `table`, with capacity for at least `event_count` events."""

    def scan_slots(slots: UInt64Array) -> CountHistogram:
        return CountHistogram(slots, threshold, event_count, is_sliding=is_sliding)

    if not table.is_parallel:
        return scan_slots(table.slots)
    histogram, other = map_pair(scan_slots, *np.array_split(table.slots, 2))
    histogram.add_histogram(other)
    return histogram
