"""Counting and evaluation for all the monitors of a run. No I/O, thread or clock."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby
from operator import attrgetter

from streamrare.config.settings import MonitorConfig, RunConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.diagnostics import WarningLog
from streamrare.formats.batch import NO_TIME
from streamrare.monitor.alerting import AlertEvaluator
from streamrare.monitor.estimation import StepEstimator
from streamrare.monitor.event_time import END_OF_TIME, EventTimeMerger
from streamrare.monitor.routing import RowRouter
from streamrare.monitor.rows import Rows
from streamrare.monitor.state import MonitorState
from streamrare.monitor.stream import MonitorStream
from streamrare.monitor.windowing import WindowResult
from streamrare.records import EstimateRecord, Record, RuleStatus
from streamrare.units import DAY_MS, EPOCH

_SLICE_RESULTS = 2000
"""About how many results one call of `count_slice` yields, which bounds the time between checkpoints."""
_MAX_SLICED_GAP_MS, _MAX_SLICED_GAP_STEPS = 7 * DAY_MS, 100_000
"""A longer silence is passed to the window operators whole, so that they can skip it."""


class MonitorEngine:
    """Rows go into `merger`; `count_slice` closes steps, and `evaluate_steps` turns them into records."""

    def __init__(self, config: RunConfig, state: MonitorState | None = None) -> None:
        state = state or MonitorState({}, {})
        self.merger = EventTimeMerger(config, state.merger)
        self.budget = MemoryBudget(config.max_memory)
        self._router = RowRouter(config, state.discoveries)
        self._estimator, self._alerts = (
            StepEstimator(state.estimator, config.max_memory),
            AlertEvaluator(state.alerts),
        )
        self._streams = {
            name: MonitorStream(monitor, self.budget, state.streams.get(name))
            for name, monitor in self._router.list_monitors().items()
        }
        self._shortest_step_ms = min(config.step_lengths_ms, default=END_OF_TIME)
        self._slice_steps = 1
        self._results: list[WindowResult] = []
        self._removed = sorted(
            (self._alerts.list_monitors() | self._estimator.list_monitors()) - self._streams.keys()
        )
        """Monitors that are gone, but whose alerts are not resolved yet."""
        self._warnings = WarningLog(__name__)

    def snapshot(self) -> MonitorState:
        """Return a copy of the state. Every closed step must have been evaluated."""
        assert not self._results
        streams = {name: stream.snapshot() for name, stream in self._streams.items()}
        return MonitorState(
            streams,
            self._router.snapshot(),
            self.merger.snapshot(),
            self._estimator.snapshot(),
            self._alerts.snapshot(),
        )

    @property
    def counted_time(self) -> int:
        """The event time up to which steps are closed."""
        return max((stream.last_time for stream in self._streams.values()), default=NO_TIME)

    @property
    def has_closed_steps(self) -> bool:
        return bool(self._results)

    def list_rule_statuses(self) -> list[RuleStatus]:
        return self._alerts.list_statuses()

    def count_slice(self) -> bool:
        """Count a bounded part of what the watermark has released, and return whether more is left."""
        rows, watermark = self.merger.pop_ready_rows(), self.merger.watermark
        start = self.counted_time
        if rows is None and (watermark == NO_TIME or (start == NO_TIME and self.merger.row_count)):
            return False  # the first row starts the series, and not the watermark before it
        next_time = watermark if rows is None else int(rows.times[0])
        step_ms = self._shortest_step_ms
        if start == NO_TIME or not -step_ms < next_time - start <= min(
            _MAX_SLICED_GAP_MS, _MAX_SLICED_GAP_STEPS * step_ms
        ):
            start = next_time
        end = min((start // step_ms + self._slice_steps) * step_ms, END_OF_TIME)
        result_count, time = len(self._results), min(end, watermark)
        has_more = time < watermark
        if rows is not None:
            if cut := int(rows.times.searchsorted(end)):
                cut = min(
                    stream.operator.get_row_limit(rows.times[:cut]) for stream in self._streams.values()
                )
                self._count_rows(rows if cut == len(rows) else rows.select_rows(slice(cut)))
                time = int(rows.times[cut - 1])  # the next call decides how to cross the gap after it
            if cut < len(rows):
                self.merger.return_rows(rows.select_rows(slice(cut, None)))
            has_more = cut < len(rows) or time // self.merger.tick_ms < watermark // self.merger.tick_ms
        for stream in self._streams.values():
            self._results += stream.advance(time)
        if end <= watermark:
            scale = min(_SLICE_RESULTS / (len(self._results) - result_count + 1), 2)
            self._slice_steps = min(max(int(self._slice_steps * scale), 1), _SLICE_RESULTS)
        if self.budget.is_cap_reached:
            self._warnings.warn_once(
                "Counting reached --max-memory: the largest series now keep a sample of their symbols."
            )
        return has_more

    def evaluate_steps(self) -> list[Record]:
        """Refit the closed steps and run the alert rules on them."""
        records: list[Record] = []
        results, self._results = sorted(self._results, key=attrgetter("end_ms")), []
        for _, simultaneous in groupby(results, attrgetter("end_ms")):
            steps = [(result, self._estimator.compute_record(result)) for result in simultaneous]
            records += _select_records(steps)
            records += self._alerts.evaluate_steps(steps)
        if self._removed and self.counted_time != NO_TIME:
            time = EPOCH + timedelta(seconds=self.counted_time // 1000)
            for name in self._removed:
                self._estimator.remove_monitor(name)
                records += self._alerts.remove_monitor(name, time)
            self._removed.clear()
        return records

    def process_rows(self) -> list[Record]:
        """Count and evaluate everything up to the watermark."""
        records = []
        while self.count_slice():
            records += self.evaluate_steps()
        return records + self.evaluate_steps()

    def close_steps(self) -> None:
        """Close the last, partial step of every series. All rows must have been counted."""
        for stream in self._streams.values():
            self._results += stream.finish()

    def preview_steps(self) -> list[Record]:
        """Return estimates of the open steps with the buffered rows. The engine is unusable afterwards."""
        self.merger.release_all(NO_TIME)
        rows = self.merger.pop_ready_rows()
        routed = {} if rows is None else {part.config.name: part for part in self._router.route_rows(rows)}
        results = [
            result for name, stream in self._streams.items() for result in stream.preview(routed.get(name))
        ]
        return [*_select_records((result, self._estimator.compute_record(result)) for result in results)]

    def _count_rows(self, rows: Rows) -> None:
        read_context = rows.read_context
        for routed in self._router.route_rows(rows):
            times = rows.times if routed.row_indices is None else rows.times[routed.row_indices]
            results, projection, is_new = self._get_stream(routed.config).count_rows(routed, times)
            self._results += results
            self._alerts.observe_rows(
                routed.config, projection, times, is_new, read_context, routed.row_indices
            )
        if self._router.discoveries:
            monitors = self._router.list_monitors()
            for name in [name for name in self._streams if name not in monitors]:
                self._streams.pop(name).operator.release_memory()
                self._removed.append(name)

    def _get_stream(self, config: MonitorConfig) -> MonitorStream:
        if config.name not in self._streams:
            self._streams[config.name] = MonitorStream(config, self.budget)
        return self._streams[config.name]


def _select_records(steps: Iterable[tuple[WindowResult, EstimateRecord]]) -> list[EstimateRecord]:
    """A discovered field, like a group, has one record when its window empties and then none."""
    return [
        record
        for result, record in steps
        if result.has_record
        and (record.events or not result.monitor.parent or (result.step and result.step.is_window_changed))
    ]
