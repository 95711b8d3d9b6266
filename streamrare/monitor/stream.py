"""One monitor's window operator, with what adapts rows and times to it."""

from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.formats.batch import NO_TIME, Projection
from streamrare.monitor.routing import RoutedRows, is_parent
from streamrare.monitor.rows import is_list_column
from streamrare.monitor.state import StreamState
from streamrare.monitor.windowing import WindowOperator, WindowResult
lazy from streamrare.monitor.list_symbols import flatten_lists


class MonitorStream:
    """Lets event time move back after a watermark reset: the operator's own time keeps increasing."""

    def __init__(self, config: MonitorConfig, budget: MemoryBudget, state: StreamState | None = None) -> None:
        self.config = config
        self.operator = WindowOperator(
            config, budget, state.counts if state else None, lines_only=is_parent(config)
        )
        self.last_time = state.last_time if state else NO_TIME
        self._offset_ms = state.offset_ms if state else 0
        """The operator's time minus event time, in whole steps."""
        self._step_ms = config.every.amount if config.every.timed else 1

    def snapshot(self) -> StreamState:
        return StreamState(self.operator.snapshot(), self.last_time, self._offset_ms)

    def count_rows(
        self, routed: RoutedRows, times: NDArray[np.int64]
    ) -> tuple[list[WindowResult], Projection, NDArray[np.bool_]]:
        """Return the closed steps, the rows as counted, and which of them have a new symbol."""
        projection = routed.select_rows()
        self._move_time(int(times[0]), int(times[-1]))
        times = times + self._offset_ms if self._offset_ms else times
        if is_list_column(projection.symbols):
            can_combine = self.config.every.timed and self.config.window is not None
            lists = flatten_lists(projection, times // self._step_ms if can_combine else None)
            results, is_new_item = self.operator.count_rows(lists.projection, times[lists.source_rows])
            symbols, is_new = lists.map_new_items(is_new_item)
            projection = replace(projection, symbols=symbols)
        else:
            results, is_new = self.operator.count_rows(projection, times)
        return self._restore_times(results), projection, is_new

    def advance(self, time: int) -> list[WindowResult]:
        self._move_time(time, time)
        return self._restore_times(self.operator.advance(time + self._offset_ms))

    def finish(self) -> list[WindowResult]:
        return self._restore_times(self.operator.finish())

    def preview(self, routed: RoutedRows | None) -> list[WindowResult]:
        projection = routed.select_rows() if routed else None
        if projection and is_list_column(projection.symbols):
            projection = flatten_lists(projection, None).projection
        return self._restore_times(self.operator.preview(projection))

    def _move_time(self, first: int, last: int) -> None:
        if self.last_time != NO_TIME:
            self._offset_ms += (
                max(self.last_time // self._step_ms - first // self._step_ms, 0) * self._step_ms
            )
        self.last_time = last

    def _restore_times(self, results: list[WindowResult]) -> list[WindowResult]:
        if not self._offset_ms:
            return results
        return [msgspec.structs.replace(result, end_ms=result.end_ms - self._offset_ms) for result in results]
