"""One monitor's counting, divided into steps by time or by number of events."""

from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import cast_to_text
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.examples import create_example_reader
from streamrare.counting.fingerprint import Int64Array
from streamrare.counting.hashing import hash_symbols
from streamrare.counting.results import EMPTY_STEP, StepCounts
from streamrare.counting.rows import NO_ROWS, CountedRows, StepSchedule
from streamrare.counting.state import WindowOperatorState
from streamrare.formats.batch import NO_TIME, Projection, RowStatus
from streamrare.monitor.groups import select_counted_rows
from streamrare.monitor.status_counts import STATUS_COUNT, StatusWindow, count_statuses
from streamrare.monitor.step_schedule import build_schedule, compute_buckets
from streamrare.monitor.windowed_groups import GroupColumn, WindowedGroups
from streamrare.units import DAY_MS, Span

_MAX_GAP_MS = 7 * DAY_MS
"""A gap in the input longer than this, and than twice the longest span, gets no record for each step."""
_MAX_GAP_STEPS = 100_000
"""Nor does a gap of more steps than this."""
_MAX_RUN_STEPS = 1024
_TARGET_RESULT_COUNT = 5000


class WindowResult(msgspec.Struct, frozen=True, gc=False):
    """One series at the end of a step."""

    monitor: MonitorConfig
    group: str | None
    end_ms: int
    step: StepCounts | None
    """None for the result that accounts for the lines of a grouped or `lines_only` monitor."""
    duration_seconds: float
    status_counts: list[int]
    """The rows of this step by RowStatus, over all groups."""
    window_status_counts: list[int]
    """The same for the window's steps that had uncounted rows; empty for a group."""
    is_expired: bool = False
    """The group has no events left in its window or history, and has been removed."""

    @property
    def has_record(self) -> bool:
        """Whether an estimate record is due: not when an idle group expires, nor for clean lines."""
        return any(self.window_status_counts) if self.step is None else self.step is not EMPTY_STEP


class _Batch(NamedTuple):
    statuses: NDArray[np.uint8]
    rows: CountedRows
    groups: GroupColumn | None
    is_new: NDArray[np.bool_]

    def select_rows(self, start: int, end: int) -> CountedRows:
        return self.rows.select_rows(slice(*self.rows.indices.searchsorted((start, end))))


_EMPTY_BATCH = _Batch(np.empty(0, np.uint8), NO_ROWS, None, np.empty(0, np.bool_))


class WindowOperator:
    """Counts one monitor's rows into steps. Below the memory cap, results do not depend on the batching."""

    def __init__(
        self,
        config: MonitorConfig,
        budget: MemoryBudget,
        state: WindowOperatorState | None = None,
        *,
        lines_only: bool = False,
    ) -> None:
        """`state` may have another `window` or `remember`. With `lines_only`, no symbols are counted."""
        state = state or WindowOperatorState([], [])
        self.config = config
        self.start_ms, self._latest_ms, self._active_ms = (
            NO_TIME if time is None else time for time in (state.start_ms, state.latest_ms, state.active_ms)
        )
        self._previous_end_ms = self.start_ms
        self._closed_events, self._open_events = state.closed_events, state.open_events
        self._status_counts = np.array(state.status_counts or [0] * STATUS_COUNT)
        self._groups = None if lines_only else WindowedGroups(config, budget, state.groups)
        spans = [
            span.amount for span in (config.every, config.window, config.remember) if span and span.timed
        ]
        self._max_gap_ms = min(
            max(_MAX_GAP_MS, 2 * max(spans, default=0)), _MAX_GAP_STEPS * config.every.amount
        )
        self._status_window = StatusWindow(state.window_status_counts)
        if state.remember and self.start_ms != NO_TIME:
            self._rescale_state(state.window, state.remember)

    def snapshot(self) -> WindowOperatorState:
        start_ms, latest_ms, active_ms = (
            None if time == NO_TIME else time for time in (self.start_ms, self._latest_ms, self._active_ms)
        )
        return WindowOperatorState(
            self._groups.snapshot() if self._groups else [],
            self._status_window.snapshot(),
            self._status_counts.tolist(),
            start_ms,
            latest_ms,
            active_ms,
            self._closed_events,
            self._open_events,
            self.config.window,
            self.config.remember,
        )

    def release_memory(self) -> None:
        """Return this operator's share of the budget. It must not be used afterwards."""
        if self._groups:
            self._groups.release_memory()

    def get_row_limit(self, times: Int64Array) -> int:
        """Return how many of the rows at `times` one call can take without returning very many results."""
        every, row_counts = (
            self.config.every,
            np.unique(np.geomspace(1, max(len(times), 1), 40).round().astype(int)),
        )
        if not len(times):
            return 1
        step_counts = (times[row_counts - 1] - times[0] if every.timed else row_counts) // every.amount
        group_counts = self._groups.count_max_active(row_counts) if self._groups else 1
        return int(row_counts[step_counts * group_counts <= _TARGET_RESULT_COUNT].max(initial=1))

    def count_rows(
        self, projection: Projection, times: Int64Array
    ) -> tuple[list[WindowResult], NDArray[np.bool_]]:
        """Count rows that are in step order, and close each step that they pass.

        Returns:
            The results, ordered by step and then by group, and for each row whether it was counted and its
            symbol is new in its step.
        """
        batch = self._prepare_batch(projection)
        if not len(times):
            return [], batch.is_new
        if not self.config.every.timed:
            return self._count_by_events(batch, times), batch.is_new
        results, latest_ms, gaps = [], int(times.max()), []
        if latest_ms - int(times[0]) > self._max_gap_ms:
            gaps = (np.flatnonzero(np.diff(times) > self._max_gap_ms) + 1).tolist()
        for start, end in pairwise([0, *gaps, len(times)]):
            results += self._skip_gap(int(times[start]))
            ends_ms = self._list_step_ends(int(times[end - 1]))
            batch_ends = start + times[start:end].searchsorted(ends_ms)
            results += self._close_steps(batch, start, batch_ends, ends_ms)
            self._add_rows(batch, int(batch_ends[-1]) if len(ends_ms) else start, end)
        self._latest_ms = max(self._latest_ms, latest_ms)
        return results, batch.is_new

    def advance(self, time_ms: int) -> list[WindowResult]:
        """Close the steps that end by `time_ms`."""
        if time_ms == NO_TIME:
            return []
        self._latest_ms = max(self._latest_ms, time_ms)
        results = self._skip_gap(time_ms)
        return (
            results + self._close_empty_steps(self._list_step_ends(time_ms))
            if self.config.every.timed
            else results
        )

    def finish(self) -> list[WindowResult]:
        """Close the last, partial step."""
        every = self.config.every
        if self.start_ms == NO_TIME or not (every.timed or self._status_counts.any()):
            return []
        return self._close_empty_steps(
            np.array([self.start_ms + every.amount if every.timed else self._latest_ms])
        )

    def preview(self, projection: Projection | None) -> list[WindowResult]:
        """As `finish`, with more rows, but the step ends at the latest time: the next run completes it."""
        every = self.config.every
        if self.start_ms == NO_TIME:
            return []
        if projection:
            self._add_rows(self._prepare_batch(projection), 0, len(projection.statuses))
        last_ms = self.start_ms + every.amount - 1 if every.timed else self._latest_ms + 1
        return self._close_empty_steps(np.array([min(max(self._latest_ms, self.start_ms + 1), last_ms)]))

    def _prepare_batch(self, projection: Projection) -> _Batch:
        statuses, is_new = projection.statuses, np.zeros(len(projection.statuses), np.bool_)
        if self._groups is None:
            indices = np.flatnonzero(statuses == int(RowStatus.COUNTED))
            weights = None if projection.weights is None else projection.weights[indices].astype(np.uint64)
            return _Batch(
                statuses, CountedRows(indices.view(np.uint64), weights, indices, None), None, is_new
            )
        keys, weights, indices = select_counted_rows(projection)
        symbols, groups, read_examples = projection.symbols, None, None
        if projection.groups is not None:
            groups = projection.groups, hash_symbols(projection.groups)
        if self.config.examples and len(indices):
            if groups and not isinstance(symbols, pa.DictionaryArray):
                symbols = cast_to_text(symbols)  # once, rather than a few rows for each group
            read_examples = create_example_reader(symbols, self.config.selection.field)
        return _Batch(
            statuses, CountedRows(np.asarray(keys), weights, indices, read_examples), groups, is_new
        )

    def _count_by_events(self, batch: _Batch, times: Int64Array) -> list[WindowResult]:
        """A step closes with the row that completes its events. A weighted row is never split."""
        self._skip_gap(int(times[0]))
        rows, every = batch.rows, self.config.every.amount
        totals = rows.sum_events(np.arange(1, len(rows.keys) + 1))
        last_rows, target = [], every - self._open_events
        while (row := int(totals.searchsorted(target))) < len(totals):
            last_rows.append(row)
            target = int(totals[row]) + every
        latest_ms = np.maximum.accumulate(times).clip(self._latest_ms)
        batch_ends = rows.indices[last_rows] + 1
        results = self._close_steps(batch, 0, batch_ends, latest_ms[batch_ends - 1])
        self._add_rows(batch, int(batch_ends[-1]) if last_rows else 0, len(times))
        self._latest_ms = int(latest_ms[-1])
        return results

    def _skip_gap(self, time_ms: int) -> list[WindowResult]:
        """Open the first step. Before a distant `time_ms`, let the window empty and then skip to near it."""
        every, window = self.config.every, self.config.window
        if self.start_ms == NO_TIME:
            self.start_ms = time_ms - time_ms % every.amount if every.timed else time_ms
            self._previous_end_ms = self._active_ms = self.start_ms
        if not every.timed or time_ms - self.start_ms <= self._max_gap_ms:
            return []
        active_ms = self.start_ms + every.amount if self._status_counts.any() else self._active_ms
        drained_ms = active_ms + (window.amount if window and window.timed else 0) + every.amount
        results = self._close_empty_steps(self._list_step_ends(min(drained_ms, time_ms)))
        if time_ms - self.start_ms > self._max_gap_ms:
            self.start_ms = time_ms - time_ms % every.amount - every.amount
        return results

    def _list_step_ends(self, time_ms: int) -> Int64Array:
        every_ms = self.config.every.amount
        return self.start_ms + every_ms * np.arange(1, (time_ms - self.start_ms) // every_ms + 1)

    def _get_open_buckets(self) -> Int64Array:
        return compute_buckets(self.config, np.array([self.start_ms]), np.array([self._closed_events]))

    def _add_rows(self, batch: _Batch, start: int, end: int) -> None:
        if start < end:
            rows = batch.select_rows(start, end)
            self._status_counts += count_statuses(batch.statuses, start, np.array([end]))[0]
            self._open_events += len(rows.keys) if rows.weights is None else int(rows.weights.sum())
            if self._groups:
                self._groups.add_rows(rows, batch.groups, self._get_open_buckets(), batch.is_new)

    def _close_empty_steps(self, ends_ms: Int64Array) -> list[WindowResult]:
        return self._close_steps(_EMPTY_BATCH, 0, np.zeros_like(ends_ms), ends_ms)

    def _close_steps(
        self, batch: _Batch, start: int, batch_ends: Int64Array, ends_ms: Int64Array
    ) -> list[WindowResult]:
        """Close the open step and those after it, with the rows of `batch` from `start` to `batch_ends`."""
        if not len(ends_ms):
            return []
        rows = batch.select_rows(start, int(batch_ends[-1]))
        end_events = (
            self._closed_events + self._open_events + rows.sum_events(rows.indices.searchsorted(batch_ends))
        )
        schedule = build_schedule(
            self.config,
            batch_ends,
            np.append(self.start_ms, ends_ms),
            np.append(self._closed_events, end_events),
        )
        status_counts = count_statuses(batch.statuses, start, batch_ends)
        status_counts[0] += self._status_counts
        results: list[WindowResult] = []
        first = 0
        while first < len(ends_ms):
            buckets = schedule.buckets[first : first + _MAX_RUN_STEPS]
            steps = slice(
                first,
                first := first + (self._groups.get_run_length(buckets) if self._groups else len(buckets)),
            )
            run = schedule.select_steps(steps)
            run_rows = batch.select_rows(start, start := int(run.batch_ends[-1]))
            self._close_run(batch._replace(rows=run_rows), run, ends_ms[steps], status_counts[steps], results)
        self.start_ms, self._closed_events, self._open_events = int(ends_ms[-1]), int(end_events[-1]), 0
        self._status_counts = np.zeros_like(self._status_counts)
        return results

    def _close_run(
        self,
        batch: _Batch,
        run: StepSchedule,
        ends_ms: Int64Array,
        status_counts: Int64Array,
        results: list[WindowResult],
    ) -> None:
        config, has_line_result = self.config, not self._groups or bool(self.config.selection.group_by)
        groups = (
            self._groups.close_steps(batch.rows, batch.groups, run, batch.is_new)
            if self._groups
            else [[]] * len(ends_ms)
        )
        columns = (array.tolist() for array in (ends_ms, status_counts, run.positions, run.window_starts))
        for steps, end_ms, counts, position, window_start in zip(groups, *columns, strict=True):
            self._status_window.add_step(counts, position, window_start)
            seconds, window_counts = (end_ms - self._previous_end_ms) / 1000, self._status_window.totals
            for name, step, is_expired in steps:
                own_counts = window_counts if name is None else []
                results.append(
                    WindowResult(config, name, end_ms, step, seconds, counts, own_counts, is_expired)
                )
            if has_line_result:
                results.append(WindowResult(config, None, end_ms, None, seconds, counts, window_counts))
            self._previous_end_ms = end_ms
            if any(counts):
                self._active_ms = end_ms

    def _rescale_state(self, old_window: Span | None, old_remember: Span) -> None:
        """Convert stored positions and time buckets to the scales of the configured window and history."""
        window = self.config.window
        if (window and window.unit) != (old_window and old_window.unit):
            position = 0 if window is None else self.start_ms if window.timed else self._closed_events
            totals = self._status_window.totals
            self._status_window = StatusWindow([(position, totals)] if old_window and any(totals) else [])
            if self._groups and window:
                self._groups.rescale_windows(position, is_timed=window.timed)
        if self._groups and self.config.remember != old_remember:
            self._groups.rescale_histories(old_remember, self._get_open_buckets())
