"""The series of one monitor, of which only those with events in their window take part in a step."""

import numpy as np
from numpy.typing import NDArray

from streamrare.arrow_text import Column
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.history import MAX_BUCKETS_PER_CALL
from streamrare.counting.results import EMPTY_STEP, StepCounts
from streamrare.counting.rows import NO_ROWS, CountedRows, StepSchedule
from streamrare.counting.series import Series
from streamrare.counting.state import GroupState, SeriesState
from streamrare.counting.window import SlidingWindow
from streamrare.monitor.groups import Group, GroupRegistry, split_by_group
from streamrare.monitor.step_schedule import compute_bucket_width
from streamrare.units import Span

type GroupColumn = tuple[Column, UInt64Array]
"""A batch's groups, and their keys."""
type GroupStep = tuple[str | None, StepCounts, bool]
"""A group's name, its counts, and whether it has expired."""


class WindowedGroups:
    """A group becomes idle when its window empties, and expires when its history has emptied as well."""

    def __init__(self, config: MonitorConfig, budget: MemoryBudget, states: list[GroupState]) -> None:
        self._config, self._budget = config, budget
        self._registry = GroupRegistry(config, budget, self._create_series)
        for state in states:
            self._registry.add_group(state.name, state.key, self._create_series(state.series))
        if not config.selection.group_by:
            self._registry.get_group(None, 0)
        self._active = {
            group for group in self._registry.groups if group.name is None or not group.series.is_idle
        }
        self._expiry_bucket: int | None = None
        """No group can expire in a step that still remembers this bucket. None until it is computed."""

    def snapshot(self) -> list[GroupState]:
        return [GroupState(group.name, group.key, group.series.snapshot()) for group in self._registry.groups]

    def rescale_windows(self, position: int, *, is_timed: bool) -> None:
        for group in self._registry.groups:
            if isinstance(group.series.window, SlidingWindow):
                group.series.window.rescale_positions(position, is_timed=is_timed)

    def rescale_histories(self, old_remember: Span, open_buckets: Int64Array) -> None:
        """Move each stored incidence to the last new bucket that its old one overlaps.

        Time and events cannot be converted, so after a change of unit all incidences count as current.
        """
        every, remember = self._config.every, self._config.remember
        old_width, width = compute_bucket_width(every, old_remember), compute_bucket_width(every, remember)
        bucket, oldest = open_buckets[0].tolist()

        def convert_buckets(buckets: Int64Array) -> Int64Array:
            is_same_unit = remember.unit == old_remember.unit
            return ((buckets + 1) * old_width - 1) // width if is_same_unit else np.full_like(buckets, bucket)

        for group in self._registry.groups:
            group.series.history.rescale_buckets(convert_buckets, bucket, oldest)

    def release_memory(self) -> None:
        self._registry.remove_groups(self._registry.groups)
        self._active.clear()

    def count_max_active(self, row_counts: Int64Array) -> Int64Array:
        """Return an upper bound of the groups that are active after each of `row_counts` more rows."""
        limit = self._registry.max_groups + 1 if self._config.selection.group_by else 1
        return np.minimum(len(self._active) + row_counts, limit)

    def get_run_length(self, buckets: Int64Array) -> int:
        """Return how many steps one `close_steps` may close. A group can expire only in the last of them."""
        length = int(buckets[:, 0].searchsorted(buckets[0, 0] + MAX_BUCKETS_PER_CALL, "right"))
        if self._config.selection.group_by:
            if self._expiry_bucket is None:
                last_buckets = [
                    group.series.history.get_last_active_bucket() for group in self._registry.groups
                ]
                self._expiry_bucket = min([int(buckets[0, 0]), *last_buckets])
            length = min(length, int(buckets[:, 1].searchsorted(self._expiry_bucket, "right")) + 1)
        return length

    def add_rows(
        self, rows: CountedRows, column: GroupColumn | None, buckets: Int64Array, is_new: NDArray[np.bool_]
    ) -> None:
        for group, group_rows in self._split_rows(rows, column).items():
            self._active.add(group)
            group.series.add_rows(group_rows, buckets, is_new)

    def close_steps(
        self, rows: CountedRows, column: GroupColumn | None, schedule: StepSchedule, is_new: NDArray[np.bool_]
    ) -> list[list[GroupStep]]:
        """Return, for each step, the groups that have events in their window or have just lost the last."""
        rows_by_group = self._split_rows(rows, column)
        results: list[list[GroupStep]] = [[] for _ in schedule.positions]
        for group in sorted(self._active.union(rows_by_group), key=lambda group: group.number):
            group_rows, first, is_active = rows_by_group.get(group, NO_ROWS), 0, group in self._active
            if not is_active:
                first = int(schedule.batch_ends.searchsorted(group_rows.indices[0], "right"))
            steps = group.series.close_steps(group_rows, schedule.select_steps(slice(first, None)), is_new)
            for step_results, step in zip(results[first:], steps, strict=True):
                if is_active or step.events:
                    step_results.append((group.name, step, False))
                is_active = step.events > 0 or group.name is None
            (self._active.add if is_active else self._active.discard)(group)
        if self._expiry_bucket is not None and schedule.buckets[-1, 1] > self._expiry_bucket:
            self._expire_groups(int(schedule.buckets[-1, 1]), results[-1])
        return results

    def _expire_groups(self, oldest_bucket: int, results: list[GroupStep]) -> None:
        expired = [
            group
            for group in self._registry.groups
            if group not in self._active and group.series.history.get_last_active_bucket() < oldest_bucket
        ]
        self._expiry_bucket = None
        if expired:
            self._registry.remove_groups(expired)
            indices = {name: index for index, (name, _, _) in enumerate(results)}
            for group in expired:
                if group.name in indices:  # its window emptied in this very step
                    results[indices[group.name]] = (*results[indices[group.name]][:2], True)
                else:
                    results.append((group.name, EMPTY_STEP, True))

    def _split_rows(self, rows: CountedRows, column: GroupColumn | None) -> dict[Group[Series], CountedRows]:
        if not len(rows.keys):
            return {}
        if column is None:
            return {self._registry.groups[0]: rows}
        numbers = self._registry.assign_groups(column[1][rows.indices], column[0], rows.indices)
        return {
            self._registry.groups[number]: rows.select_rows(order)
            for number, order in split_by_group(numbers)
        }

    def _create_series(self, state: SeriesState | None = None) -> Series:
        config = self._config
        return Series(self._budget, state, is_cumulative=config.window is None, has_examples=config.examples)
