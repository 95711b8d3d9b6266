"""The watermark of `watch`, from the partitions' event times and the wall clock. Times are milliseconds.

No event time moves the watermark past the wall clock, and the wall clock moves it only for a partition that
is known to be current, less the delay with which that partition's lines arrive.
"""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from streamrare.diagnostics import WarningLog
from streamrare.formats.batch import NO_TIME
from streamrare.monitor.event_time import EventTimeMerger
from streamrare.monitor.rows import Rows
from streamrare.runtime.reader import PartitionRows, PartitionStatus, ReadResult
from streamrare.units import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

MAX_DELAY_MS = 15 * MINUTE_MS
"""The longest that a silent or stalled partition holds back the others."""
_MIN_HOLD_MS = 10 * SECOND_MS
_DELAY_DECAY_MS = 10 * MINUTE_MS
_CONFIRMATION_MS = 3 * SECOND_MS
"""How long a partition is observed before its pace, or its lack of usable times, is believed."""
_MIN_PACED_READS = 3
_MAX_POLL_GAP_MS = 3 * SECOND_MS
_PIPE_TIMEOUT_MS = HOUR_MS
"""A pipe that is silent for this long has no backlog."""
_ARCHIVE_DELAY_MS = DAY_MS
"""No shipper or time zone explains a longer delay: the file is a copy of an old log."""
_MAX_BUFFERED_ROWS = 2_000_000

_logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _PartitionProgress:
    last_write: int
    status: PartitionStatus = PartitionStatus.BUSY
    clock: int = NO_TIME
    """Its latest event time. The merger's clock for it never falls behind the watermark, and this one may."""
    latest_time: int = NO_TIME
    """The same before the merger has confirmed it."""
    delay: int = 0
    """How long after their event time its rows arrive."""
    is_delay_measured: bool = False
    """Until then, `delay` is a guess from the last row of a backlog."""
    drained_at: int | None = None
    """When it was last found empty."""
    is_real_time: bool = False
    """Its event time advances with the wall clock, unlike that of a backlog or an old log."""
    pace_origin: tuple[int, int] | None = None
    """A wall time, and the partition's clock then."""
    paced_read_count: int = 0
    """Reads since then."""
    untimed_since: int | None = None
    stalled_since: int | None = None

    def get_delay(self, now: int) -> int:
        """A copy of an old log that is no longer written has no delay: it is a silent log."""
        is_archive = self.delay > _ARCHIVE_DELAY_MS and not self.is_real_time
        return 0 if is_archive and now - self.last_write > _MIN_HOLD_MS else self.delay

    @property
    def is_on_time(self) -> bool:
        return self.is_real_time and self.delay <= MAX_DELAY_MS and self.clock != NO_TIME


class WatermarkGenerator:
    def __init__(self, merger: EventTimeMerger, now: int, delays: dict[str, int], *, has_rows: bool) -> None:
        self._merger, self._has_rows = merger, has_rows
        self._partitions = {
            key: _PartitionProgress(
                now, clock=clock, latest_time=clock, delay=delays.get(key, 0), is_delay_measured=key in delays
            )
            for key, clock in merger.clocks.items()
        }
        self._tolerance_ms = merger.disorder_ms + SECOND_MS
        self._warnings = WarningLog(__name__)
        self._recover_from_future(now)

    def get_delays(self) -> dict[str, int]:
        return {key: p.delay for key, p in self._partitions.items() if p.is_delay_measured and p.is_real_time}

    def get_expected_lag(self) -> int:
        """Return how far behind the wall clock the watermark is when the monitor keeps up."""
        live = [partition for partition in self._partitions.values() if partition.is_real_time]
        delays = [p.delay for p in live if p.is_on_time] or [p.delay for p in live]
        return max(delays, default=0) + self._merger.disorder_ms

    def list_paused_partitions(self) -> frozenset[str]:
        """Return the partitions that are ahead, if too many rows are waiting for one that is behind."""
        merger = self._merger
        if merger.row_count < _MAX_BUFFERED_ROWS:
            return frozenset()
        return frozenset(
            key for key, clock in merger.clocks.items() if clock > merger.watermark + 2 * merger.jump_ms
        )

    def add_result(self, result: ReadResult) -> None:
        """Give the rows to the merger, and learn from their times."""
        self._recover_from_future(max([result.polled_ms, *(part.read_ms for part in result.parts)]))
        for part in result.parts:
            self._add_rows(part, part.read_ms)
        for key in result.silent_keys:
            self._flush_partition(key)

    def advance_watermark(self, result: ReadResult) -> None:
        merger, now = self._merger, result.polled_ms
        for key, status in result.statuses.items():
            self._update_status(key, status, now)
        for key in self._partitions.keys() - result.statuses.keys():
            # An ended partition stands in for its successor, until that has an event time of its own.
            self._update_status(key, PartitionStatus.CURRENT, now)
            has_successor = any(self._partitions[other].clock != NO_TIME for other in result.statuses)
            if has_successor or self._partitions[key].clock == NO_TIME:
                del self._partitions[key]
                merger.clocks.pop(key, None)
        if result.has_ended:
            return
        holding, timed, untimed = list[int](), list[int](), list[int]()
        is_any_on_time = any(partition.is_on_time for partition in self._partitions.values())
        for partition in self._partitions.values():
            time = (
                max(partition.clock, now - partition.get_delay(now))
                if self._is_current(partition, now)
                else partition.clock
            )
            is_holding = _is_holding(partition, now, is_any_on_time=is_any_on_time)
            (holding if is_holding else untimed if partition.clock == NO_TIME else timed).append(time)
        time = min(holding) if holding else max(timed or untimed or [now])
        if time != NO_TIME:
            merger.advance_watermark(min(time, now) - merger.disorder_ms)

    def _is_current(self, partition: _PartitionProgress, now: int) -> bool:
        if partition.status is PartitionStatus.PIPE_EMPTY:
            return partition.is_real_time or now - partition.last_write > _PIPE_TIMEOUT_MS
        return partition.status is PartitionStatus.CURRENT

    def _recover_from_future(self, now: int) -> None:
        """After the machine's clock was set back, or in a state whose event times ran ahead."""
        merger = self._merger
        if max([merger.watermark, *merger.clocks.values()]) > now + max(merger.jump_ms, _MIN_HOLD_MS):
            _logger.warning(
                "The series had run ahead of this machine's clock: it continues from the present."
            )
            merger.reset_watermark()

    def _add_rows(self, part: PartitionRows, now: int) -> None:
        merger = self._merger
        partition = self._partitions.setdefault(part.key, _PartitionProgress(now))
        rows = self._replace_unusable_times(part, partition, now)
        times = rows.times[rows.times != NO_TIME]
        if len(times) and times[0] < merger.watermark and self._is_watermark_premature(partition):
            merger.reset_watermark()
        self._has_rows |= bool(len(times))
        merger.add_rows(part.key, rows)
        times = times[times >= partition.clock]
        partition.latest_time = int(times.max(initial=partition.latest_time))
        self._update_clock(part.key)
        written = min(part.modified_ms, now)
        # Rows that waited for this monitor say nothing about their shipper.
        if len(times) and partition.drained_at is not None and now - partition.drained_at <= _MAX_POLL_GAP_MS:
            # The oldest row tells how long a shipper holds a batch.
            sample = max(min(now - int(times[0]), now - int(times[-1]) + MAX_DELAY_MS), 0)
            excess = max(partition.delay - sample, 0) * partition.is_delay_measured
            partition.delay = sample + int(
                excess * math.exp(-max(written - partition.last_write, 0) / _DELAY_DECAY_MS)
            )
            partition.is_delay_measured = True
        partition.last_write, partition.stalled_since = written, None
        self._measure_pace(partition, partition.clock, now)

    def _is_watermark_premature(self, partition: _PartitionProgress) -> bool:
        """Whether only the wall clock has moved it, on an empty input or past the end of an old log."""
        latest = max(other.clock for other in self._partitions.values())
        is_skipped = NO_TIME < latest < self._merger.watermark - _ARCHIVE_DELAY_MS
        return not self._has_rows or (is_skipped and partition.clock != NO_TIME)

    def _flush_partition(self, key: str) -> None:
        self._merger.flush_partition(key)
        self._update_clock(key)

    def _update_clock(self, key: str) -> None:
        if partition := self._partitions.get(key):
            partition.clock = min(partition.latest_time, self._merger.clocks.get(key, NO_TIME))

    def _replace_unusable_times(self, part: PartitionRows, partition: _PartitionProgress, now: int) -> Rows:
        """A row from the future has no usable time, and a lasting run of such rows counts on arrival."""
        rows, times = part.rows, part.rows.times
        if (latest := int(times.max(initial=NO_TIME))) > now + self._tolerance_ms:
            if latest > now + self._tolerance_ms + MINUTE_MS:
                self._warnings.warn_once(
                    f"{part.name} has event times up to {(latest - now) / MINUTE_MS:,.0f} minutes ahead of "
                    "this machine's clock. They count on arrival: check the writer's clock and --timezone.",
                    part.name,
                )
            times = np.where(times > now + self._tolerance_ms, NO_TIME, times)
        elif NO_TIME < latest < now - MAX_DELAY_MS and self._has_slow_clock(partition):
            self._warnings.warn_once(
                f"{part.name} has event times {(now - latest) / MINUTE_MS:,.0f} minutes behind the other "
                "inputs. They count on arrival: check the writer's clock and --timezone.",
                part.name,
            )
            times, partition.is_delay_measured = np.full(len(rows), now), False
        if (times != NO_TIME).any():
            partition.untimed_since = None
        elif rows.is_usable.any():
            partition.untimed_since = partition.untimed_since or now
            if not rows.has_time_field or now - partition.untimed_since >= _CONFIRMATION_MS:
                times = np.full(len(rows), now)
        return rows if times is rows.times else replace(rows, times=times)

    def _has_slow_clock(self, partition: _PartitionProgress) -> bool:
        """Whether a partition that is far behind is live, beside another that is on time."""
        others = (other for other in self._partitions.values() if other is not partition)
        is_live = partition.is_real_time and partition.drained_at is not None
        return is_live and any(other.is_on_time for other in others)

    def _measure_pace(self, partition: _PartitionProgress, clock: int, now: int) -> None:
        if clock == NO_TIME:
            return
        origin_time, origin_clock = partition.pace_origin = partition.pace_origin or (now, clock)
        if clock - origin_clock > 2 * (now - origin_time + SECOND_MS):
            partition.pace_origin, partition.paced_read_count, partition.is_real_time = (now, clock), 0, False
        elif now - origin_time >= _CONFIRMATION_MS and 2 * (clock - origin_clock) >= now - origin_time:
            partition.is_real_time |= partition.paced_read_count >= _MIN_PACED_READS
        partition.paced_read_count += 1
        partition.is_real_time |= now - clock <= self._merger.jump_ms + SECOND_MS

    def _update_status(self, key: str, status: PartitionStatus, now: int) -> None:
        partition = self._partitions.get(key) or self._partitions.setdefault(key, _PartitionProgress(now))
        if status is PartitionStatus.STALLED and partition.stalled_since is None:
            partition.stalled_since = now
        elif status in (PartitionStatus.CURRENT, PartitionStatus.PIPE_EMPTY):
            partition.stalled_since = None
        partition.status = status
        if status in (PartitionStatus.BUSY, PartitionStatus.STALLED):
            return
        if self._is_current(partition, now):
            self._flush_partition(key)
        clock = partition.clock
        if clock != NO_TIME:
            if partition.drained_at is None and not partition.is_delay_measured:
                partition.delay = max(partition.last_write - clock, 0)
            partition.drained_at = now
        partition.is_real_time |= (
            status is PartitionStatus.CURRENT and clock != NO_TIME and partition.delay <= MAX_DELAY_MS
        )


def _is_holding(partition: _PartitionProgress, now: int, *, is_any_on_time: bool) -> bool:
    """Whether the other partitions wait for this one."""
    silence = now - partition.last_write
    if partition.status in (PartitionStatus.BUSY, PartitionStatus.STALLED):
        return now - (partition.stalled_since or now) < MAX_DELAY_MS
    if partition.delay > MAX_DELAY_MS:
        return not is_any_on_time and silence < _MIN_HOLD_MS
    return partition.clock != NO_TIME and silence < _MIN_HOLD_MS + min(2 * partition.delay, MAX_DELAY_MS)
