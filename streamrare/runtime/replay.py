"""`replay`: the monitor at full speed over bounded inputs."""

from contextlib import ExitStack, closing
from functools import cache

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME
from streamrare.monitor.engine import MonitorEngine
from streamrare.records import Record
from streamrare.runtime.clock import Clock
from streamrare.runtime.outputs import Outputs
from streamrare.runtime.reader import BatchReader, ReadResult
from streamrare.runtime.runner import ProgressCallback, Runner, ignore_progress
from streamrare.runtime.sorting import LOOKAHEAD_ROWS, PartitionSorter, UnsortedInputError
from streamrare.sinks.sink import RuntimeMetrics
from streamrare.sources.files.paths import is_pipe
from streamrare.units import DAY_MS

_WRITE_INTERVAL_SECONDS = 0.2
_MAX_HELD_RECORDS, _MAX_RECORDS_WITHOUT_FIELD = 5000, 100_000
"""The first records are held, so that an unsorted input or a mistyped field writes nothing."""
_FIRST_CHECKED_ROWS = 50_000
_MAX_UNTIMED_ROWS = 5_000_000


def run_replay(
    config: RunConfig, progress: ProgressCallback = ignore_progress, clock: Clock | None = None
) -> None:
    """Write the records of `config.input` to `config.output`."""
    with ExitStack() as stack:
        replay = _Replay(config, progress, clock or Clock(), stack)
        try:
            replay.run(is_known_unsorted=False)
        except UnsortedInputError:
            if replay.has_written or any(map(is_pipe, config.input)):
                raise
            replay.run(is_known_unsorted=True)


class _Replay:
    def __init__(self, config: RunConfig, progress: ProgressCallback, clock: Clock, stack: ExitStack) -> None:
        self.has_written = False
        self._config, self._progress, self._clock = config, progress, clock
        self._metrics = RuntimeMetrics()
        self._get_outputs = cache(lambda: Outputs(config, self._metrics, stack))

    def run(self, *, is_known_unsorted: bool) -> None:
        config, clock, engine = self._config, self._clock, MonitorEngine(self._config)
        now, needs_times = int(1000 * clock.get_time()), bool(config.step_lengths_ms)
        engine.merger.max_time, self._metrics.line_count = now + DAY_MS, 0
        records: list[Record] = []
        written_at = clock.get_monotonic_time()
        with (
            closing(BatchReader(config, clock, timed=True)) as reader,
            closing(Runner(reader, clock).iter_results()) as results,
        ):
            if not config.overwrite:  # otherwise the old series stays until there are records to replace it
                self._get_outputs()
            sorter = None
            if needs_times:
                # A file can be read again if it proves unsorted later, so counting starts at once.
                checked_rows = LOOKAHEAD_ROWS if any(map(is_pipe, config.input)) else _FIRST_CHECKED_ROWS
                sorter = PartitionSorter(
                    results, engine.merger, checked_rows, is_known_unsorted=is_known_unsorted
                )
            for result in sorter or results:
                if result.has_ended and result.problem:
                    raise InputError(result.problem)
                _add_result(engine, result, now, needs_times=needs_times)
                self._metrics.line_count += sum(len(part.rows) for part in result.parts)
                has_more = True
                while has_more:
                    has_more = engine.count_slice()
                    records += engine.evaluate_steps()
                    max_held = _MAX_RECORDS_WITHOUT_FIELD if result.problem else _MAX_HELD_RECORDS
                    is_held = not self.has_written and len(records) < max_held
                    if sorter and not (is_held or self.has_written):
                        sorter.check_ahead()
                        self.has_written = True
                    if clock.get_monotonic_time() - written_at > _WRITE_INTERVAL_SECONDS:
                        if not is_held:
                            self._write_records(records, engine)
                            records = []
                        elif not config.overwrite:
                            self._get_outputs().write([])  # refreshes the terminal's line count
                        written_at = clock.get_monotonic_time()
                self._progress(*result.progress)
        engine.close_steps()
        self._write_records(records + engine.evaluate_steps(), engine)

    def _write_records(self, records: list[Record], engine: MonitorEngine) -> None:
        self.has_written, self._metrics.rule_statuses = True, engine.list_rule_statuses()
        self._get_outputs().write(records)


def _add_result(engine: MonitorEngine, result: ReadResult, now: int, *, needs_times: bool) -> None:
    """Buffer the rows, and move the watermark to the partition that is furthest behind."""
    merger = engine.merger
    for part in result.parts:
        if needs_times and not part.rows.has_time_field and part.rows.is_usable.any():
            raise InputError(
                f"{part.name} has no event time to cut steps by: name it with --time-field, "
                "or step by events, as in --every 5000events."
            )
        if not (needs_times or part.rows.has_time_field) and merger.watermark == NO_TIME:
            merger.advance_watermark(now)
        merger.add_rows(part.key, part.rows)
    for key in merger.clocks.keys() - result.statuses.keys():
        merger.flush_partition(key)
    slowest = min((merger.clocks.get(key, NO_TIME) for key in result.statuses), default=NO_TIME)
    if slowest != NO_TIME:
        merger.advance_watermark(slowest - merger.disorder_ms)
    if needs_times and merger.watermark == NO_TIME and max(merger.clocks.values(), default=0) == NO_TIME:
        if result.has_ended and not merger.row_count:
            return
        if result.has_ended or merger.row_count > _MAX_UNTIMED_ROWS:
            raise InputError(
                result.problem or "No line has an event time that can be read: check --time-field."
            )
    if result.has_ended:
        merger.release_all(now)
