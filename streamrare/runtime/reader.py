"""Reading and decoding: from the partitions of a source to projected rows."""

import bisect
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME, Batch
from streamrare.formats.decoder import Decoder
from streamrare.formats.plan import normalize_format_name
from streamrare.monitor.rows import RowProjector, Rows
from streamrare.runtime.clock import Clock
from streamrare.sources.partition import Chunk, Partition
from streamrare.sources.registry import SourceOptions, open_source

POLL_SECONDS = 0.25
IDLE_TIMEOUT_SECONDS = 0.3
"""After this long without a chunk, the rows that a partition holds for a continuation are released."""
_DECODE_THREADS = 2
_MAX_READ_ROWS, _MAX_READ_SECONDS = 100_000, 0.1


class PartitionStatus(Enum):
    BUSY = auto()
    """It may have more to read now."""
    CURRENT = auto()
    """Everything written to it so far has been read."""
    PIPE_EMPTY = auto()
    """It has nothing now, but its writer may have a backlog."""
    STALLED = auto()
    """It has a backlog that cannot be read now."""


@dataclass(frozen=True, slots=True)
class PartitionRows:
    key: str
    name: str
    rows: Rows
    read_ms: int
    modified_ms: int
    """When the partition was last written."""


@dataclass(frozen=True, slots=True)
class ReaderState:
    source: bytes
    decoder: bytes


@dataclass(slots=True)
class ReadResult:
    parts: list[PartitionRows] = field(default_factory=list)
    statuses: dict[str, PartitionStatus] = field(default_factory=dict)
    """Every partition that has not ended."""
    silent_keys: list[str] = field(default_factory=list)
    """The partitions that have just been silent for IDLE_TIMEOUT_SECONDS."""
    polled_ms: int = 0
    """When the partitions that are not BUSY were last found empty."""
    is_idle: bool = False
    """Everything that can be read for now has been."""
    has_ended: bool = False
    is_repeatable: bool = True
    """A later run could read the same rows again."""
    state: ReaderState | None = None
    """The position just after these rows."""
    progress: tuple[int, int | None] = (0, None)
    """Stored bytes read, and how many there are."""
    problem: str | None = None
    """Why nothing read so far is what the options ask for."""


def build_source_options(config: RunConfig) -> SourceOptions:
    if not config.input:
        raise InputError("Name an input: a file, a glob in quotes, or - for standard input.")
    own_paths = [path for path in (*config.output, config.state_directory) if path]
    return SourceOptions(
        start=config.start,
        ignore=[str(Path(path).expanduser()) for path in own_paths],
        encoding=config.input_options.encoding,
        format=normalize_format_name(config.input_options.format),
        step_seconds=min(config.step_lengths_ms, default=60_000) / 1000,
    )


class BatchReader:
    """With `timed`, reads the partition that is furthest behind; otherwise, one after another."""

    def __init__(
        self,
        config: RunConfig,
        clock: Clock,
        *,
        timed: bool = False,
        follow: bool = False,
        part: tuple[int, int] | None = None,
        state: ReaderState | None = None,
    ) -> None:
        decodes_times = timed or config.since is not None or config.until is not None
        selections = [monitor.selection for monitor in config.monitors]
        self.decoder = Decoder(
            replace(config.input_options, timed=decodes_times), selections, state.decoder if state else None
        )
        self._projector = RowProjector(config)
        options = replace(build_source_options(config), follow=follow, clock=clock.get_time, part=part)
        self.source = open_source(config.input, options, state.source if state else None)
        self._clock, self._is_timed, self._follows = clock, timed, follow
        self._partitions: dict[str, Partition] = {}
        self._statuses: dict[str, PartitionStatus] = {}
        self._queue: list[str] = []
        """The partitions to visit before the next poll, the furthest behind first."""
        self._latest_times: dict[str, int] = {}
        """For each partition that has been decoded, about its latest event time."""
        self._last_chunk_at: dict[str, float] = {}
        self._executor = ThreadPoolExecutor(_DECODE_THREADS)
        self._decoding: deque[Future[PartitionRows | None]] = deque()
        self._polled_at = self._measured_at = -POLL_SECONDS
        self._polled_ms, self._is_repeatable = 0, True
        self._progress: tuple[int, int | None] = (0, None)

    def snapshot(self) -> ReaderState:
        return ReaderState(self.source.snapshot(), self.decoder.snapshot())

    def read_batches(self, paused: Collection[str] = ()) -> ReadResult:
        """Read a few chunks, unless the input runs out first. The `paused` partitions are left unread."""
        result, now = ReadResult(), self._clock.get_monotonic_time()
        if not self._queue or (self._follows and now - self._polled_at >= POLL_SECONDS):
            self._poll_partitions(result, paused)
        row_count = 0
        while self._queue:
            key = self._queue.pop(0)
            if (rows_read := self._read_partition(key, result)) is not None:
                bisect.insort_left(self._queue, key, key=self._get_priority)
                row_count += rows_read
                is_slow = self._clock.get_monotonic_time() - now > _MAX_READ_SECONDS
                if row_count >= _MAX_READ_ROWS or is_slow or not self._is_timed:
                    break
        result.has_ended = not self._queue and self.source.has_ended()
        if result.has_ended:
            self._poll_partitions(result, ())
        if not self._queue or now - self._measured_at > POLL_SECONDS:
            self._progress, self._measured_at = self.source.get_progress(), now
        result.statuses = dict(self._statuses) if self._is_timed else {}
        result.polled_ms, result.is_idle, result.progress = self._polled_ms, not self._queue, self._progress
        result.is_repeatable = self._is_repeatable
        result.problem = self.decoder.get_problem()
        return result

    def stop(self) -> None:
        """From now on, read only what a later run could not read again."""
        self.source.stop()
        self._queue.clear()

    def close(self) -> None:
        self._executor.shutdown()
        self.source.close()

    def _get_priority(self, key: str) -> int:
        return self._latest_times.get(key, NO_TIME) if self._is_timed else 0

    def _poll_partitions(self, result: ReadResult, paused: Collection[str]) -> None:
        self._polled_at, self._polled_ms = (
            self._clock.get_monotonic_time(),
            int(1000 * self._clock.get_time()),
        )
        listed = {partition.key: partition for partition in self.source.list_partitions()}
        self._is_repeatable &= all(partition.is_repeatable for partition in listed.values())
        for key in [key for key in self._partitions if key not in listed]:
            self._finish_partition(key, result)
        self._partitions, self._statuses = listed, dict.fromkeys(listed, PartitionStatus.BUSY)
        self._queue = sorted((key for key in listed if key not in paused), key=self._get_priority)

    def _read_partition(self, key: str, result: ReadResult) -> int | None:
        """Return the number of rows read, or None if the partition has no chunk now."""
        partition, now = self._partitions[key], self._clock.get_monotonic_time()
        if (chunk := partition.read_chunk()) is not None:
            self._last_chunk_at[key] = now
            if key in self._latest_times and not self._follows and self.decoder.is_thread_safe(partition):
                self._decoding.append(self._executor.submit(self._decode_chunk, partition, chunk))
                return self._collect_decoded(result, _DECODE_THREADS)
            self._collect_decoded(result, 0)
            self._latest_times.setdefault(key, NO_TIME)
            return self._add_part(self._decode_chunk(partition, chunk), result)
        self._collect_decoded(result, 0)
        if not self._follows:
            self._finish_partition(key, result)
            return None
        if now - self._last_chunk_at.setdefault(key, now) >= IDLE_TIMEOUT_SECONDS:
            self._last_chunk_at[key] = float("inf")
            self._add_part(self._project_batch(partition, self.decoder.flush_partition(partition)), result)
            result.silent_keys.append(key)
        is_current = partition.is_current()
        self._statuses[key] = (
            PartitionStatus.CURRENT
            if is_current
            else PartitionStatus.PIPE_EMPTY
            if partition.is_pipe
            else PartitionStatus.STALLED
        )
        return None

    def _finish_partition(self, key: str, result: ReadResult) -> None:
        partition = self._partitions.pop(key)
        if key in self._latest_times:
            self._add_part(self._project_batch(partition, self.decoder.finish_partition(partition)), result)
        for by_key in (self._statuses, self._latest_times, self._last_chunk_at):
            by_key.pop(key, None)

    def _collect_decoded(self, result: ReadResult, pending_count: int) -> int:
        row_count = 0
        while len(self._decoding) > pending_count:
            row_count += self._add_part(self._decoding.popleft().result(), result)
        return row_count

    def _decode_chunk(self, partition: Partition, chunk: Chunk) -> PartitionRows | None:
        return self._project_batch(partition, self.decoder.decode_chunk(partition, chunk))

    def _project_batch(self, partition: Partition, batch: Batch | None) -> PartitionRows | None:
        if not batch:
            return None
        rows = self._projector.project_batch(batch)
        times = (self._clock.get_time(), partition.get_modified_time()) if self._follows else (0, 0)
        return PartitionRows(partition.key, partition.name, rows, *(int(1000 * time) for time in times))

    def _add_part(self, part: PartitionRows | None, result: ReadResult) -> int:
        if part is None:
            return 0
        if (latest := int(part.rows.times[-8:].max(initial=NO_TIME))) != NO_TIME:
            self._latest_times[part.key] = latest
        result.parts.append(part)
        return len(part.rows)
