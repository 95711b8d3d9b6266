"""Cumulative counts by key, with the blocks of events that each key occurs in."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamrare.counting.blocks import (
    compute_block_shift,
    get_merged_position,
    normalize_blocks,
    remap_blocks,
)
from streamrare.counting.fingerprint import UInt64Array
from streamrare.counting.hash_table import HashTable, compute_table_bytes
from streamrare.counting.hashing import DictionaryKeys
from streamrare.counting.histogram import CountHistogram, scan_table
from streamrare.counting.payload import BLOCK_COUNT, COUNT_MASK, MARKS, check_event_count
from streamrare.counting.results import NO_ENTRIES
from streamrare.counting.sampling import MAX_THRESHOLD, subsample_entries
from streamrare.counting.state import CompositeKeys, CounterState
from streamrare.counting.summary import CountSummary
from streamrare.errors import InputError

UNIT_WEIGHT = np.ones(1, np.uint64)
_SLICE_ROWS = 1 << 20
_SPARSE_ENTRY_BYTES = 300
"""A load factor of about 5%."""
_MAX_SPARSE_BYTES = 8 << 20
_MIN_TRIMMED_BYTES = 2 << 20
_FORECAST_BYTES = 128 << 20
"""A forecast can grow a table beyond this size only within a memory budget, and at most fourfold."""
_FORECAST_STRIDE = 16
_HISTOGRAM_SETUP_ROWS = 1 << 13
"""About how many rows can be recorded in a histogram in the time that creating an empty one takes."""


def check_composite_keys(first: CompositeKeys | None, second: CompositeKeys | None) -> None:
    """Raise InputError if two counters give different keys to the same row of several columns."""
    if first and second and first != second:
        raise InputError(
            "A counter of several columns cannot be combined with one that release 0.1.0 pickled, "
            "because their keys differ: count that input again."
        )


class CountTable:
    """Not thread-safe. The histogram follows each update only while reads are frequent enough to pay for it;
    otherwise the next read rebuilds it, which costs no more than the updates since the last one did.
    """

    def __init__(self, state: CounterState | None = None, *, use_threads: bool = False) -> None:
        state = state or CounterState(NO_ENTRIES, [0] * BLOCK_COUNT, MAX_THRESHOLD, 0, composite_keys=None)
        self._table = HashTable(state.entries if len(state.entries.keys) else None, use_threads=use_threads)
        self._block_events = np.array(state.block_events, np.int64)
        self.events = sum(state.block_events)
        self.threshold, self._count_error_bound = state.threshold, state.count_error_bound
        self._order, self.composite_keys = state.order, state.composite_keys if self.events else None
        self._position = self.events if state.block_position is None else state.block_position
        self._block_shift = compute_block_shift(self._position + (self._order == "merged"))
        self._histogram: CountHistogram | None = None
        self._unread_rows = 0

    def snapshot(self) -> CounterState:
        return CounterState(
            self._table.copy_entries(),
            self._block_events.tolist(),
            self.threshold,
            self._count_error_bound,
            self._order,
            self.composite_keys,
            self._position,
        )

    def summarize_counts(self) -> CountSummary:
        histogram = self._get_histogram()
        values = histogram.summarize_counts(self._table, self._block_events)
        return CountSummary(
            values, self.threshold, self._count_error_bound, self._order, histogram.discovery.copy()
        )

    def count_keys(self, keys: UInt64Array | DictionaryKeys, weights: UInt64Array | None = None) -> None:
        """Count one event per key, or `weights` of them, which must be positive."""
        if weights is not None and (event_count := int(weights.sum())) > len(weights):
            self._widen_blocks(event_count)
            self._order = "unknown"
            self._add_counts(np.asarray(keys), weights, event_count)
            return
        self._widen_blocks(len(keys))
        for start, end in self._split_rows(len(keys)):
            rows = keys[start:end]
            operands = rows.aggregate_keys() if isinstance(rows, DictionaryKeys) else (rows, UNIT_WEIGHT)
            self._add_counts(*operands, end - start)

    def merge_state(self, state: CounterState) -> None:
        """Add the counts of `state`, whose arrays are modified. The result is the same in any order."""
        if not (event_count := sum(state.block_events)):
            return
        check_composite_keys(self.composite_keys, state.composite_keys)
        check_event_count(self.events + event_count)
        block_events = np.array(state.block_events, np.int64)
        if self.events:
            if not _is_overlay(self._order, self._block_events):
                self._block_events = normalize_blocks(self._table.slots.reshape(-1), 2, self._block_events)
            if not _is_overlay(state.order, block_events):
                block_events = normalize_blocks(state.entries.payloads, 1, block_events)
            self._order = "unknown" if "unknown" in (self._order, state.order) else "merged"
            self._position = get_merged_position(self.events + event_count)
        else:
            self._order = state.order
            self._position = event_count if state.block_position is None else state.block_position
        self._block_shift = compute_block_shift(self._position + (self._order == "merged"))
        self._table.reserve_slots(len(state.entries.keys))
        self._table.update_payloads(*state.entries, COUNT_MASK)
        if self._table.is_sparse(self._table.occupied_count):
            self._table.compact_slots()
        self._block_events += block_events
        self.events += event_count
        self.threshold = min(self.threshold, state.threshold)
        self._count_error_bound += state.count_error_bound
        self.composite_keys = self.composite_keys or state.composite_keys
        self._histogram = None

    @property
    def entry_count(self) -> int:
        return self._table.occupied_count

    def estimate_bytes(self, key_count: int = 0) -> int:
        """Return the size after `key_count` new symbols."""
        return self._table.estimate_bytes(key_count) + (self._histogram.nbytes if self._histogram else 0)

    def reserve_for_stream(self, keys: UInt64Array) -> None:
        """Trade memory for speed before `keys` of a long stream. `trim_capacity` undoes an excess.

        A small table gets a low load, since each collision costs a branch misprediction.
        """
        size = _SPARSE_ENTRY_BYTES * self.entry_count
        if self._table.estimate_bytes() < min(size // 2, _MAX_SPARSE_BYTES):
            self._table.resize_slots(min(size, _MAX_SPARSE_BYTES))
        self.reserve_forecast(keys, _FORECAST_BYTES)

    def reserve_forecast(self, keys: UInt64Array, max_bytes: int) -> bool:
        """If a large table must grow for `keys`, grow it at once towards Chao's estimate of the alphabet.

        The estimate uses the counts of a sample of `keys`, so unlike a sample of slots it is reproducible.
        Returns whether the table grew, to at most `max_bytes`.
        """
        table = self._table
        if not table.is_parallel or table.free_count >= len(keys):
            return False
        counts = table.get_payloads(keys[::_FORECAST_STRIDE].copy()) & COUNT_MASK
        unseen_rows, singleton_rows = (int(np.count_nonzero(counts == count)) + 1 for count in (0, 1))
        unseen_count = self.events * unseen_rows**2 // (singleton_rows * len(counts))
        size = min(
            table.estimate_bytes(min(unseen_count, len(keys) + 6 * self.entry_count)),
            max(_FORECAST_BYTES, 4 * table.estimate_bytes()),
            max_bytes,
        )
        if is_growing := size > table.estimate_bytes(len(keys)):
            table.resize_slots(size)
        return is_growing

    def trim_capacity(self, max_ratio: float = 1) -> None:
        """Shrink a large table that has more than `max_ratio` times the usual size for its entries."""
        size = compute_table_bytes(self.entry_count)
        if self._table.estimate_bytes() > max(max_ratio * size, _MIN_TRIMMED_BYTES):
            self._table.resize_slots(size)

    def prune_unsampled(self) -> bool:
        """Drop the infrequent symbols outside the sample and return True, unless they are few."""
        if self.threshold == MAX_THRESHOLD:
            return False
        keys = self._table.slots[:, 0]
        unsampled_count = int(np.count_nonzero(keys.astype(np.uint32) > self.threshold))
        if is_worthwhile := 3 * unsampled_count > 2 * (self.entry_count - unsampled_count) + 100:
            self.subsample_symbols(self.threshold)
        return is_worthwhile

    def subsample_symbols(self, threshold: int) -> None:
        """Keep only the symbols up to `threshold`, and the heavy hitters."""
        self.threshold = min(threshold, self.threshold)
        keys, payloads = self._table.slots.T
        self._count_error_bound += subsample_entries(keys, payloads, self.threshold)
        self._table.compact_slots()
        self._histogram = None

    def repair_totals(self) -> None:
        """After an interrupt in the middle of an update, make the totals agree with the table."""
        self._table.compact_slots()
        self._histogram = None
        if self.threshold == MAX_THRESHOLD:
            counted = int((self._table.slots[:, 1] & COUNT_MASK).sum())
            self._position += counted - self.events
            self.events = counted
            block = max(self._position - 1, 0) >> self._block_shift
            self._block_events[block] += counted - self._block_events.sum()

    def _get_histogram(self) -> CountHistogram:
        if self._histogram is None:
            self._histogram = scan_table(self._table, self.threshold, self.events, is_sliding=False)
        self._unread_rows = 0
        return self._histogram

    def _split_rows(self, row_count: int) -> Iterator[tuple[int, int]]:
        """Return slices of the next rows, of bounded size, that each lie in one block."""
        size = min(1 << self._block_shift, _SLICE_ROWS)
        return pairwise(
            [0, *range(size - self._position % size, row_count, size), row_count] if row_count else []
        )

    def _add_counts(self, keys: UInt64Array, counts: UInt64Array, event_count: int) -> None:
        block = self._position >> self._block_shift
        operands = counts | MARKS[block]
        self._unread_rows += len(keys)
        is_unread = self._unread_rows > len(self._table.slots) + _HISTOGRAM_SETUP_ROWS
        if self._histogram and (is_unread or self.events + event_count > self._histogram.max_events):
            self._histogram = None
        if self._histogram:
            self._histogram.record_updates(
                keys, self._table.update_payloads(keys, operands, COUNT_MASK), operands
            )
        elif counts is UNIT_WEIGHT:
            self._table.add_operand(keys, operands, COUNT_MASK)
        else:
            self._table.update_payloads(keys, operands, COUNT_MASK)
        self._block_events[block] += event_count
        self._position += event_count
        self.events += event_count

    def _widen_blocks(self, event_count: int) -> None:
        """Join adjacent blocks until `event_count` more events fit, so that no block depends on batching."""
        check_event_count(self.events + event_count)
        if (shift := compute_block_shift(self._position + event_count)) > self._block_shift:
            targets = np.arange(BLOCK_COUNT) >> shift - self._block_shift
            self._block_events = remap_blocks(
                self._table.slots.reshape(-1),
                2,
                self._block_events,
                targets,
                use_threads=self._table.is_parallel,
            )
            self._block_shift, self._histogram = shift, None


def _is_overlay(order: str, block_events: np.ndarray) -> bool:
    return order == "merged" and not block_events[BLOCK_COUNT // 2 :].any()
