"""The counting state of one series: its open step, its window and its symbol history."""

from dataclasses import dataclass, field
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from streamrare.counting.budget import MemoryBudget
from streamrare.counting.count_table import UNIT_WEIGHT, CountTable
from streamrare.counting.examples import EXAMPLE_COUNT, RawExample, redact_examples
from streamrare.counting.fingerprint import Int64Array, NewSymbolStats
from streamrare.counting.history import SymbolHistory
from streamrare.counting.results import NO_ENTRIES, StepCounts
from streamrare.counting.rows import CountedRows, StepSchedule, subtract_previous
from streamrare.counting.sampling import MAX_THRESHOLD, get_sampling_rate, is_sampled, reduce_threshold
from streamrare.counting.state import OpenStepState, SeriesState
from streamrare.counting.step_buffer import StepBuffer
from streamrare.counting.step_kernels import mark_new_rows
from streamrare.counting.table import Entries
from streamrare.counting.window import ClosedSteps, SlidingWindow, WindowTotals

_NO_STEP_TOTALS = np.zeros((1, 2), np.int64)
_OVERHEAD_BYTES = 6000
"""The Python objects of a series."""


@dataclass(slots=True)
class _StepProgress:
    history_stats: list[int]
    events: int = 0
    new: float = 0.0
    count_error_bound: int = 0
    examples: list[RawExample] = field(default_factory=list)


class Series:
    """Rows go to the open step through `add_rows`, or to a run of steps that `close_steps` then closes.

    Both set the elements of `is_new` that belong to their rows: whether the symbol is new in its step.
    """

    def __init__(
        self,
        budget: MemoryBudget,
        state: SeriesState | None = None,
        *,
        is_cumulative: bool,
        has_examples: bool,
    ) -> None:
        state = state or SeriesState()
        self._budget = budget
        self._threshold = MAX_THRESHOLD if state.threshold is None else state.threshold
        self.history = SymbolHistory(state.history)
        self._buffer = StepBuffer(NO_ENTRIES, np.empty(0, np.bool_))
        self._open_step: _StepProgress | None = None
        if step := state.open_step:
            self._buffer = StepBuffer(step.entries, step.is_new)
            examples: list[RawExample] = list(step.examples) if has_examples else []
            self._open_step = _StepProgress(
                list(step.history_stats), step.events, step.new, step.count_error_bound, examples
            )
        self.window = self._restore_window(state, is_cumulative=is_cumulative)
        self._cumulative_totals: WindowTotals | None = None

    def snapshot(self) -> SeriesState:
        state = SeriesState(history=self.history.snapshot(), threshold=self._threshold)
        if isinstance(self.window, SlidingWindow):
            state.window = self.window.snapshot()
        else:
            state.counter = self.window.snapshot()
        if step := self._open_step:
            step.examples = list(examples := redact_examples(step.examples))
            is_new = self._buffer.is_new[: self._buffer.entry_count].astype(np.uint8)
            state.open_step = OpenStepState(
                self._buffer.copy_entries(), is_new, list(step.history_stats), step.events, step.new,
                step.count_error_bound, examples,
            )  # fmt: skip
        return state

    @property
    def is_idle(self) -> bool:
        """Neither the window nor the open step has events."""
        return not (self.window.events or (self._open_step and self._open_step.events))

    def add_rows(self, rows: CountedRows, buckets: Int64Array, is_new: NDArray[np.bool_]) -> None:
        """Count rows in the open step, whose time buckets are the one row of `buckets`."""
        for start in range(0, len(rows.keys), batch_rows := self._budget.batch_rows):
            chunk = (
                rows.select_rows(slice(start, start + batch_rows)) if len(rows.keys) > batch_rows else rows
            )
            self._budget.reserve_memory(self, len(chunk.keys))
            row_ends = np.array([len(chunk.keys)])
            (step,), _ = self._record_rows(chunk, row_ends, buckets, is_new, is_closing=False)
            self._open_step = step
            if isinstance(self.window, CountTable):
                self._count_cumulative(self.window, chunk)
        self._budget.reserve_memory(self)

    def close_steps(
        self, rows: CountedRows, schedule: StepSchedule, is_new: NDArray[np.bool_]
    ) -> list[StepCounts]:
        """Count rows in the steps of `schedule`, of which the first is the open one, and close them all."""
        row_ends = rows.indices.searchsorted(schedule.batch_ends)
        results: list[StepCounts] = []
        row = 0
        while (first := len(results)) < len(row_ends):
            end = int(row_ends.searchsorted(row + self._budget.batch_rows, "right"))
            if end == first:
                self.add_rows(
                    rows.select_rows(slice(row, row_ends[first])), schedule.buckets[first : first + 1], is_new
                )
                row, end = int(row_ends[first]), first + 1
            self._budget.reserve_memory(self, 0 if self._is_sampling() else int(row_ends[end - 1]) - row)
            if self._is_sampling():  # thresholds may change with each step
                end = first + 1
                self._budget.reserve_memory(self, int(row_ends[first]) - row)
            steps, chunk = slice(first, end), rows.select_rows(slice(row, row_ends[end - 1]))
            results += self._close_run(chunk, row_ends[steps] - row, schedule.select_steps(steps), is_new)
            row = int(row_ends[end - 1])
        self._budget.reserve_memory(self)
        return results

    def estimate_bytes(self, row_count: int = 0) -> int:
        """Return the memory held if `row_count` rows of new symbols are added and the step closes."""
        entry_count = row_count + self._buffer.entry_count * isinstance(self.window, SlidingWindow)
        return (
            self._buffer.estimate_bytes(row_count)
            + self.history.estimate_bytes(row_count)
            + self.window.estimate_bytes(entry_count)
            + _OVERHEAD_BYTES
        )

    def reduce_memory(self, min_entry_count: int) -> bool:
        """Drop the infrequent symbols outside the sample, or if they are few, a part of the sample."""
        entry_count = self._buffer.entry_count
        if max(entry_count, self.history.entry_count, self.window.entry_count) <= min_entry_count:
            return False
        self._cumulative_totals = None
        unsampled_count = entry_count - self._count_sampled_entries()
        is_pruned = isinstance(self.window, CountTable) and self.window.prune_unsampled()
        if not is_pruned and 5 * unsampled_count <= 2 * entry_count + min_entry_count:
            if reduce_threshold(self._threshold) == self._threshold:
                return False
            self._threshold = reduce_threshold(self._threshold)
            self.history.subsample_symbols(self._threshold)
            self.window.subsample_symbols(self._threshold)
        if self._open_step:
            self._open_step.count_error_bound += self._buffer.subsample_entries(self._threshold)
        return True

    def _restore_window(self, state: SeriesState, *, is_cumulative: bool) -> SlidingWindow | CountTable:
        """Cumulative counts cannot be split into steps, so a window that replaces them starts empty."""
        if not is_cumulative:
            return SlidingWindow(state.window)
        if state.window is None:
            return CountTable(state.counter)
        window = SlidingWindow(state.window)
        if step := state.open_step:
            start = window.get_positions()[:1].sum(keepdims=True)  # nothing expires
            sizes = np.array([step.events]), np.array([len(step.is_new)])
            window.add_steps(
                ClosedSteps(start, *sizes, step.entries, self._threshold, step.count_error_bound), start
            )
        return CountTable(window.export_counts())

    def _is_sampling(self) -> bool:
        is_window_sampled = isinstance(self.window, SlidingWindow) and self.window.threshold != MAX_THRESHOLD
        return is_window_sampled or self._threshold != MAX_THRESHOLD or self.history.sampling_rate < 1

    def _count_sampled_entries(self) -> int:
        return int(
            np.count_nonzero(is_sampled(self._buffer.keys[: self._buffer.entry_count], self._threshold))
        )

    def _record_rows(
        self,
        rows: CountedRows,
        row_ends: Int64Array,
        buckets: Int64Array,
        is_new: NDArray[np.bool_],
        *,
        is_closing: bool,
    ) -> tuple[list[_StepProgress], Int64Array]:
        """Pass the rows through the buffer and the history. Returns the steps, and their `step_totals`."""
        buffer, open_step, first_entry = self._buffer, self._open_step, self._buffer.entry_count
        if open_step is None and self._threshold != MAX_THRESHOLD and self._budget.has_headroom:
            self._threshold = min(2 * self._threshold + 1, MAX_THRESHOLD)
        weights = UNIT_WEIGHT if rows.weights is None else rows.weights
        row_entries, entry_ends = buffer.add_rows(rows.keys, weights, row_ends)
        event_ends, open_events = rows.sum_events(row_ends), open_step.events if open_step else 0
        totals, events = _NO_STEP_TOTALS, [open_events + int(event_ends[0])]
        if is_closing:
            totals = np.empty((len(row_ends), 2), np.int64)
            totals[:, 0] = subtract_previous(event_ends, -open_events)
            totals[:, 1], events = subtract_previous(entry_ends), totals[:, 0].tolist()
            if self._threshold != MAX_THRESHOLD:
                totals[0, 1] = round(self._count_sampled_entries() / get_sampling_rate(self._threshold))
        stats = self.history.record_steps(
            buffer.keys, buffer.is_new, first_entry, entry_ends, totals, buckets, self._threshold
        )
        if (rate := self.history.sampling_rate) < 1 and not (open_step and len(stats) == 1):
            stats[:, 3:7] = np.rint(stats[:, 3:7] / rate)
        example_ends = np.empty_like(row_ends)
        mark_new_rows(row_entries, buffer.is_new, first_entry, row_ends, rows.indices, is_new, example_ends)
        ends = example_ends.tolist()
        examples = rows.read_examples(row_entries[: ends[-1]]) if rows.read_examples and ends[-1] else []
        steps = [
            _StepProgress(row, event_count, row.pop() / rate, 0, examples[start:end])
            for row, event_count, start, end in zip(stats.tolist(), events, [0, *ends], ends, strict=False)
        ]
        if open_step:
            open_step.events, open_step.new = steps[0].events, open_step.new + steps[0].new
            open_step.examples = (open_step.examples + steps[0].examples)[-EXAMPLE_COUNT:]
            steps[0] = open_step
        return steps, totals

    def _close_run(
        self, rows: CountedRows, row_ends: Int64Array, schedule: StepSchedule, is_new: NDArray[np.bool_]
    ) -> list[StepCounts]:
        steps, totals = self._record_rows(rows, row_ends, schedule.buckets, is_new, is_closing=True)
        self._open_step, entry_counts = None, totals[:, 1]
        if self._threshold != MAX_THRESHOLD:
            steps[0].count_error_bound += self._buffer.subsample_entries(self._threshold)
            entry_counts = np.array([self._buffer.entry_count])
        keys, counts = entries = self._buffer.pop_entries()
        if isinstance(self.window, SlidingWindow):
            closed = ClosedSteps(
                schedule.positions,
                totals[:, 0],
                entry_counts,
                entries,
                self._threshold,
                steps[0].count_error_bound,
            )
            windows = self.window.add_steps(closed, schedule.window_starts)
        else:
            slices = starmap(slice, pairwise([0, *row_ends.tolist()]))
            windows = [
                self._close_cumulative(self.window, rows.select_rows(step_rows)) for step_rows in slices
            ]
        results, start, rate = [], 0, self.history.sampling_rate
        for step, window, distinct, entry_count in zip(
            steps, windows, totals[:, 1].tolist(), entry_counts.tolist(), strict=True
        ):
            step_count, events, incidences, known, once, twice, thrice = step.history_stats
            stats = NewSymbolStats(
                step.events,
                distinct,
                round(step.new),
                step_count,
                events,
                incidences,
                known,
                (once, twice, thrice),
                rate,
            )
            step_entries = NO_ENTRIES
            if entry_count:
                step_entries = Entries(keys[start : start + entry_count], counts[start : start + entry_count])
                start += entry_count
            results.append(StepCounts(*window, stats, step_entries, step.examples))
        return results

    def _count_cumulative(self, table: CountTable, rows: CountedRows) -> None:
        if len(rows.keys):
            table.count_keys(rows.keys, rows.weights)
            self._cumulative_totals = None

    def _close_cumulative(self, table: CountTable, rows: CountedRows) -> WindowTotals:
        self._count_cumulative(table, rows)
        if self._cumulative_totals:
            return self._cumulative_totals
        summary = table.summarize_counts()
        totals = table.events, *summary.compute_totals()
        self._cumulative_totals = (*totals, False, summary)
        return (*totals, True, summary)
