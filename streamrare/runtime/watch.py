"""`watch`: one thread reads, the calling one counts, and a scheduled job refits, writes and saves."""

import threading
from contextlib import ExitStack, closing

from streamrare.checkpoint.compatibility import load_compatible_state
from streamrare.checkpoint.schema import CheckpointState
from streamrare.checkpoint.store import CheckpointStore
from streamrare.config.settings import RunConfig
from streamrare.diagnostics import WarningLog
from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME, RowStatus
from streamrare.monitor.engine import MonitorEngine
from streamrare.records import AlertRecord
from streamrare.runtime.clock import Clock
from streamrare.runtime.output_worker import OutputWorker
from streamrare.runtime.reader import BatchReader, ReaderState, ReadResult
from streamrare.runtime.runner import Runner
from streamrare.runtime.scheduler import RefitScheduler
from streamrare.runtime.watermark import WatermarkGenerator
from streamrare.sinks.sink import RuntimeMetrics

_REFIT_INTERVAL_SECONDS = 1.0
_CATCH_UP_LAG_SECONDS, _FALL_BEHIND_LAG_SECONDS = 10, 60
"""The monitor is caught up from the first lag beyond the expected one until it exceeds the second."""
_STOP_TIMEOUT_SECONDS = 1.0
"""How long counting goes on after a stop request. The rest of a backlog is left to the next run."""


def run_watch(config: RunConfig, stop: threading.Event, clock: Clock | None = None) -> None:
    """Follow `config.input` until `stop` is set or the input ends."""
    with ExitStack() as stack:
        _Watch(config, stop, clock or Clock(), stack).run()


class _Watch:
    def __init__(self, config: RunConfig, stop: threading.Event, clock: Clock, stack: ExitStack) -> None:
        self._config, self._stop, self._clock = config, stop, clock
        directory = config.state_directory
        self._store = stack.enter_context(closing(CheckpointStore(directory))) if directory else None
        state = load_compatible_state(self._store, config) if self._store else None
        position = (
            ReaderState(state.source, state.decoder) if state and state.source and state.decoder else None
        )
        self._reader = stack.enter_context(
            closing(BatchReader(config, clock, timed=True, follow=True, state=position))
        )
        self._reader.source.list_partitions()  # so that the first checkpoint pins where reading starts
        self._position = self._reader.snapshot()
        has_rows = bool(state and any(stream.counts.has_events for stream in state.monitor.streams.values()))
        self._engine = MonitorEngine(config, state.monitor if state else None)
        self._resumed_time = self._engine.counted_time
        self._watermarks = WatermarkGenerator(
            self._engine.merger, self._get_time_ms(), state.delays if state else {}, has_rows=has_rows
        )
        self._metrics = RuntimeMetrics(is_caught_up=False)
        self._worker = OutputWorker(config, self._metrics, clock, self._store, state, stack)
        self._lock = threading.Lock()
        """Guards the engine, the watermarks and the position."""
        self._has_changed = True
        self._stop_deadline: float | None = None
        self._warnings = WarningLog(__name__)

    def run(self) -> None:
        self._refit_steps()
        runner = Runner(self._reader, self._clock, self._stop, takes_snapshots=self._store is not None)
        result, is_drained = ReadResult(), True
        with (
            closing(RefitScheduler(self._refit_steps, _REFIT_INTERVAL_SECONDS)) as scheduler,
            closing(runner.iter_results()) as results,
        ):
            for result in results:
                if self._is_stop_overdue() and result.is_repeatable:
                    break
                self._add_result(result)
                is_drained = self._count_rows(scheduler)
                runner.paused = self._watermarks.list_paused_partitions()
        scheduler.raise_failure()
        has_ended = result.has_ended and not self._stop.is_set()
        self._finish(
            has_ended=has_ended,
            is_drained=is_drained,
            is_at_end=not self._metrics.backlog_bytes or self._is_caught_up(),
        )
        if has_ended and result.problem:
            raise InputError(result.problem)

    def _get_time_ms(self) -> int:
        return int(1000 * self._clock.get_time())

    def _is_stop_overdue(self) -> bool:
        if self._stop.is_set() and self._stop_deadline is None:
            self._stop_deadline = self._clock.get_monotonic_time() + _STOP_TIMEOUT_SECONDS
        return self._stop_deadline is not None and self._clock.get_monotonic_time() > self._stop_deadline

    def _add_result(self, result: ReadResult) -> None:
        with self._lock:
            self._watermarks.add_result(result)
            if not self._stop.is_set():  # a stopped partition looks idle, whatever its backlog
                self._watermarks.advance_watermark(result)
            self._position = result.state or self._position
            self._has_changed |= bool(result.parts)
        metrics, (done, total) = self._metrics, result.progress
        for part in result.parts:
            statuses = next(iter(part.rows.projections.values())).statuses
            metrics.line_count += len(statuses)
            metrics.unusable_line_count += int((statuses > int(RowStatus.FILTERED)).sum())
        metrics.backlog_bytes = max((total or 0) - done, 0)
        metrics.input_drop_counts = dict(self._reader.source.get_drop_counts())
        if result.problem and result.is_idle and not result.has_ended:
            self._warnings.warn_once(result.problem)

    def _count_rows(self, scheduler: RefitScheduler | None) -> bool:
        """Count up to the watermark, and return whether a stop left time for all of it."""
        while not self._is_stop_overdue():
            if self._engine.has_closed_steps:  # the refits are behind: wait for them
                scheduler.run_now() if scheduler else self._refit_steps()
            with self._lock:
                has_more = self._engine.count_slice()
            if scheduler and (
                self._engine.has_closed_steps or self._is_caught_up() != self._metrics.is_caught_up
            ):
                scheduler.request_run()
            if not has_more:
                break
        else:
            return False
        if scheduler:
            scheduler.raise_failure()
        return True

    def _is_caught_up(self) -> bool:
        if (counted_time := self._engine.counted_time) == NO_TIME:
            return False
        lag_ms = self._get_time_ms() - counted_time - self._watermarks.get_expected_lag()
        self._metrics.lag_seconds = max(lag_ms / 1000, 0)
        return lag_ms / 1000 < (
            _FALL_BEHIND_LAG_SECONDS if self._metrics.is_caught_up else _CATCH_UP_LAG_SECONDS
        )

    def _refit_steps(self) -> None:
        started_at = self._clock.get_monotonic_time()
        with self._lock:
            records, is_caught_up = self._engine.evaluate_steps(), self._is_caught_up()
            if records:
                self._metrics.refit_seconds = self._clock.get_monotonic_time() - started_at
                self._has_changed = True
            if records or not self._metrics.rule_statuses:
                self._metrics.rule_statuses = self._engine.list_rule_statuses()
            self._metrics.counting_bytes = self._engine.budget.used_bytes
            started_at = self._clock.get_monotonic_time()
            has_alert = bool(
                self._store and is_caught_up and any(isinstance(r, AlertRecord) for r in records)
            )
            state = (
                self._take_snapshot()
                if has_alert or self._worker.is_save_due(has_changed=self._has_changed)
                else None
            )
        self._worker.write_records(records, is_caught_up=is_caught_up)
        if state:
            self._worker.save_state(state, started_at)

    def _take_snapshot(self) -> CheckpointState:
        self._has_changed = False
        return CheckpointState(
            signatures=self._config.signatures,
            monitor=self._engine.snapshot(),
            source=self._position.source,
            decoder=self._position.decoder,
            delays=self._watermarks.get_delays(),
        )

    def _finish(self, *, has_ended: bool, is_drained: bool, is_at_end: bool) -> None:
        """A step that the next run can continue stays open in the state, and its record is a preview."""
        engine, is_resumable = self._engine, self._store is not None and not has_ended
        if is_drained and not is_resumable:
            engine.merger.release_all(self._get_time_ms())
            if is_drained := self._count_rows(None):
                engine.close_steps()
        records, is_caught_up = engine.evaluate_steps(), has_ended or self._is_caught_up()
        state = self._take_snapshot() if self._store else None
        # Without progress, the last run has written the same preview.
        has_progressed = self._metrics.line_count or engine.counted_time != self._resumed_time
        if is_drained and is_resumable and has_progressed and is_at_end:
            records += engine.preview_steps()
        self._worker.write_records(records, is_caught_up=is_caught_up)
        if state:
            self._worker.save_state(state, self._clock.get_monotonic_time())
        self._worker.finish_deliveries(state)
