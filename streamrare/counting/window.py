"""A sliding window: each step is added once and subtracted once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrare.counting import window_kernels
from streamrare.counting.blocks import get_merged_position, normalize_blocks
from streamrare.counting.fingerprint import Int64Array
from streamrare.counting.hash_table import SALT, HashTable
from streamrare.counting.histogram import CountHistogram, scan_table
from streamrare.counting.payload import BLOCK_COUNT, COUNT_MASK, MARKS, check_event_count
from streamrare.counting.results import NO_ENTRIES
from streamrare.counting.sampling import MAX_THRESHOLD, MIN_HEAVY_HITTERS, subsample_entries
from streamrare.counting.state import CounterState, EventOrder, WindowState
from streamrare.counting.summary import EMPTY_SUMMARY, CountSummary
from streamrare.counting.table import Entries
from streamrare.counting.window_kernels import (
    BLOCK,
    BLOCK_POSITION,
    ENTRY_COUNT,
    ERROR_BOUND,
    EVENTS,
    POSITION,
    STEP_COLUMN_COUNT,
    THRESHOLD,
)

type WindowTotals = tuple[int, int, int, float, bool, CountSummary]
"""The first six fields of `StepCounts`."""

_ENTRY_BYTES = 17


class ClosedSteps(NamedTuple):
    """Consecutive steps, which may be empty. If they or the window are sampled, there is only one."""

    positions: Int64Array
    events: Int64Array
    entry_counts: Int64Array
    entries: Entries
    threshold: int
    count_error_bound: int


class SlidingWindow:
    """Its sample is that of its most subsampled step, so it is exact again once such steps have expired.

    `window_kernels` describes the arrays. Queued entries are never overwritten, so snapshots share them.
    """

    events: int
    _table: HashTable
    _histogram: CountHistogram

    def __init__(self, state: WindowState | None = None) -> None:
        self._load_state(state or WindowState(np.empty(0, np.int64), NO_ENTRIES, 0))

    def snapshot(self) -> WindowState:
        return WindowState(
            self._get_steps().flatten(), self._get_entries(), int(self._cursors[BLOCK_POSITION])
        )

    def add_steps(self, closed: ClosedSteps, window_starts: Int64Array) -> list[WindowTotals]:
        """For each step, expire the steps before its window start, add it, and report the window."""
        step_count, entry_count = len(window_starts), len(closed.entries.keys)
        self._prepare_histogram(closed, int(window_starts[0]))
        self._table.reserve_slots(entry_count, self._histogram.symbol_count)
        self._enqueue_entries(closed.entries, int(np.count_nonzero(closed.events)))
        new_steps = np.empty((step_count, BLOCK), np.int64)
        new_steps[:, POSITION], new_steps[:, EVENTS], new_steps[:, ENTRY_COUNT] = closed[:3]
        new_steps[:, THRESHOLD], new_steps[:, ERROR_BOUND] = closed.threshold, closed.count_error_bound
        histogram, totals = self._histogram, np.empty((step_count, 4), np.int64)
        max_length = histogram.get_max_summary_length(histogram.symbol_count + entry_count)
        summaries = np.empty(step_count * max_length, np.int64)
        self._table.occupied_count += window_kernels.slide_window(
            self._table.slots, SALT, self._steps, self._keys, self._counts, self._is_last, self._cursors,
            self._block_events, histogram.threshold, histogram.cells, histogram.frequent, histogram.levels,
            histogram.discovery, new_steps, window_starts, totals, summaries,
        )  # fmt: skip
        results = self._list_totals(totals, summaries[: totals[-1, 3]].copy())
        self.events = results[-1][0]
        self._release_capacity()
        return results

    def subsample_symbols(self, threshold: int) -> None:
        steps, (keys, counts) = self._get_steps().copy(), self._get_entries()
        counts, start = counts.copy(), 0
        steps[:, THRESHOLD] = steps[:, THRESHOLD].clip(max=threshold)
        for step in steps:
            rows = slice(start, start := start + step[ENTRY_COUNT])
            if step[ENTRY_COUNT] > MIN_HEAVY_HITTERS:
                step[ERROR_BOUND] += subsample_entries(keys[rows], counts[rows], int(step[THRESHOLD]))
                step[ENTRY_COUNT] = np.count_nonzero(counts[rows])
        entries = Entries(keys[counts != 0], counts[counts != 0])
        del keys, counts
        self._load_state(WindowState(steps.ravel(), entries, int(self._cursors[BLOCK_POSITION])))

    def get_positions(self) -> Int64Array:
        return self._get_steps()[:, POSITION]

    def rescale_positions(self, position: int, *, is_timed: bool) -> None:
        """Change to another scale, on which the open step is at `position`.

        The times of steps that were positioned by events are unknown, so they count as having just closed.
        """
        steps = self._get_steps()
        steps[:, POSITION] = position - (1 if is_timed else steps[::-1, EVENTS].cumsum()[::-1])
        self._cursors[BLOCK_POSITION] = position - 1

    def export_counts(self) -> CounterState:
        """Return the window as the state of a merged cumulative counter."""
        entries = self._table.copy_entries()
        block_events = normalize_blocks(entries.payloads, 1, self._block_events, self._get_first_block())
        order: EventOrder = "merged" if self.events else "sequential"
        position = get_merged_position(self.events) if self.events else None
        return CounterState(
            entries, block_events.tolist(), self.threshold, self._sum_error_bounds(), order, None, position
        )

    @property
    def threshold(self) -> int:
        return self._histogram.threshold

    @property
    def entry_count(self) -> int:
        """The entries that subsampling could remove."""
        first_step, step_end, first_entry, entry_end, *_ = self._cursors.tolist()
        return int(max(entry_end - first_entry - MIN_HEAVY_HITTERS * (step_end - first_step), 0))

    def estimate_bytes(self, entry_count: int = 0) -> int:
        """Return the size after adding steps with `entry_count` entries of new symbols."""
        _, _, first_entry, entry_end, *_ = self._cursors.tolist()
        capacity = len(self._keys)
        if entry_end + entry_count > capacity:
            capacity = _compute_queue_capacity(entry_end - first_entry + entry_count)
        live_count = self._histogram.symbol_count if entry_count > self._table.free_count else None
        table_bytes = self._table.estimate_bytes(entry_count, live_count)
        return _ENTRY_BYTES * capacity + self._steps.nbytes + table_bytes + self._histogram.nbytes

    def _get_steps(self) -> Int64Array:
        first_step, step_end, *_ = self._cursors.tolist()
        return self._steps[first_step:step_end]

    def _get_entries(self) -> Entries:
        _, _, first_entry, entry_end, *_ = self._cursors.tolist()
        return Entries(self._keys[first_entry:entry_end], self._counts[first_entry:entry_end])

    def _get_first_block(self) -> int:
        return int(self._get_steps()[0, BLOCK]) if self.events else 0

    def _sum_error_bounds(self) -> int:
        return 0 if self.threshold == MAX_THRESHOLD else int(self._get_steps()[:, ERROR_BOUND].sum())

    def _load_state(self, state: WindowState) -> None:
        steps = self._steps = state.steps.reshape(-1, STEP_COLUMN_COUNT).copy()
        self._keys, self._counts = (np.require(array, requirements=["C", "W"]) for array in state.entries)
        self._is_last = np.zeros(len(self._keys), np.bool_)
        self._cursors = np.array([0, len(steps), 0, len(self._keys), 0, state.block_position], np.int64)
        self._block_events = np.zeros(BLOCK_COUNT, np.int64)
        np.add.at(self._block_events, steps[:, BLOCK], steps[:, EVENTS])
        self.events = int(self._block_events.sum())
        self._table, start = HashTable(), 0
        for entry_count, block in steps[:, [ENTRY_COUNT, BLOCK]].tolist():
            rows = slice(start, start := start + entry_count)
            self._table.reserve_slots(entry_count)
            self._table.update_payloads(self._keys[rows], self._counts[rows] | MARKS[block], COUNT_MASK)
        self._rebuild_histogram(int(steps[:, THRESHOLD].min(initial=MAX_THRESHOLD)), self.events)
        self._summary = EMPTY_SUMMARY
        if self.events:
            values = self._histogram.summarize_counts(
                self._table, self._block_events, self._get_first_block()
            )
            self._summary = CountSummary(values, self.threshold, self._sum_error_bounds())

    def _rebuild_histogram(self, threshold: int, event_count: int) -> None:
        self._histogram = scan_table(self._table, threshold, event_count, is_sliding=True)

    def _prepare_histogram(self, closed: ClosedSteps, window_start: int) -> None:
        """Give the histogram the threshold and the capacity that it needs once `closed` has been added."""
        check_event_count(event_count := self.events + int(closed.events.sum()))
        threshold = closed.threshold if event_count > self.events else MAX_THRESHOLD
        if self.threshold != MAX_THRESHOLD:
            steps = self._get_steps()
            threshold = int(steps[steps[:, POSITION] >= window_start, THRESHOLD].min(initial=threshold))
        if event_count > self._histogram.max_events or threshold != self.threshold:
            self._rebuild_histogram(threshold, event_count)

    def _enqueue_entries(self, entries: Entries, step_count: int) -> None:
        _, step_end, _, entry_end, *_ = self._cursors.tolist()
        if entry_end + len(entries.keys) > len(self._keys) or step_end + step_count > len(self._steps):
            entry_end = self._resize_queues(step_count, len(entries.keys))
        rows = slice(entry_end, entry_end + len(entries.keys))
        self._keys[rows], self._counts[rows] = entries

    def _resize_queues(self, step_count: int, entry_count: int) -> int:
        """Move the queues to new arrays with capacity for so many more, and return the end of the entries."""
        first_step, step_end, first_entry, entry_end, *_ = self._cursors.tolist()
        self._steps = _copy_queue(self._steps[first_step:step_end], step_count)
        self._keys = _copy_queue(self._keys[first_entry:entry_end], entry_count)
        self._counts = _copy_queue(self._counts[first_entry:entry_end], entry_count)
        self._is_last = _copy_queue(self._is_last[first_entry:entry_end], entry_count)
        self._cursors[:BLOCK_POSITION] -= (first_step, first_step, first_entry, first_entry, first_step)
        return int(entry_end - first_entry)

    def _release_capacity(self) -> None:
        _, _, first_entry, entry_end, *_ = self._cursors.tolist()
        if len(self._keys) > 2 * _compute_queue_capacity(entry_end - first_entry):
            self._resize_queues(0, 0)
        if self._table.is_sparse(2 * self._histogram.symbol_count):
            self._table.compact_slots()
            self._rebuild_histogram(self.threshold, self.events)

    def _list_totals(self, totals: Int64Array, summaries: Int64Array) -> list[WindowTotals]:
        threshold, error_bound, summary = self.threshold, self._sum_error_bounds(), self._summary
        results: list[WindowTotals] = []
        start = 0
        for events, distinct, singletons, end in totals.tolist():
            if has_changed := end > start:
                summary, start = CountSummary(summaries[start:end], threshold, error_bound), end
            if threshold == MAX_THRESHOLD:
                results.append((events, distinct, singletons, 1.0, has_changed, summary))
            else:
                results.append((events, *summary.compute_totals(), has_changed, summary))
        summary.detach_values()
        self._summary = summary
        return results


def _compute_queue_capacity(length: int) -> int:
    return length * 5 // 4 + 16


def _copy_queue[T: np.generic](queue: NDArray[T], extra_length: int) -> NDArray[T]:
    copy = np.empty((_compute_queue_capacity(len(queue) + extra_length), *queue.shape[1:]), queue.dtype)
    copy[: len(queue)] = queue
    return copy
