"""Merging the rows of several partitions into step order. The result does not depend on chunk boundaries."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamrare.config.settings import RunConfig
from streamrare.formats.batch import NO_TIME, RowStatus, mark_rows
from streamrare.monitor.event_time_kernels import assign_times
from streamrare.monitor.rows import Rows, concat_rows
from streamrare.monitor.state import MergerState, StoredRows
from streamrare.units import SECOND_MS
lazy from streamrare.monitor.stored_rows import restore_rows, store_rows

END_OF_TIME = 2**62
_DEFAULT_DISORDER_MS = 5 * SECOND_MS
_MAX_STORED_TEXT_ROWS = 5000
"""Redaction is slow, so further rows are stored as hashes alone, and yield no example or explanation."""
_READY = ""
"""The partition key of rows that are already merged."""


class EventTimeMerger:
    """Buffers rows until the watermark reaches their step. All times are epoch milliseconds."""

    def __init__(self, config: RunConfig, state: MergerState | None = None) -> None:
        steps = config.step_lengths_ms
        self.tick_ms = math.gcd(*steps) or 1
        """The longest duration that divides every monitor's step."""
        default_disorder_ms = min(_DEFAULT_DISORDER_MS, min(steps, default=0) // 2)
        self.disorder_ms = default_disorder_ms if config.disorder is None else config.disorder
        self.jump_ms = max(min(steps, default=0), SECOND_MS) + self.disorder_ms
        """A time that is further ahead of its partition's clock needs confirmation by the next rows."""
        self.max_time = END_OF_TIME
        """Times after this one are implausible."""
        self.displaced_count = 0
        """Rows that were too far behind their partition's clock to count in their own tick."""
        self._monitors = config.monitors
        state = state or MergerState({}, {}, [], NO_TIME, NO_TIME)
        self.clocks = state.clocks
        """By partition, the latest confirmed event time."""
        self.watermark = state.watermark
        """No further row counts before this time, so the steps that end by then can close."""
        self._event_time = state.event_time
        """The watermark before the allowance for disorder, as far as rows, and not a clock, have moved it."""
        self._unconfirmed = {
            key: restore_rows(rows, self._monitors) for key, rows in state.unconfirmed.items()
        }
        self._buffered = [(key, restore_rows(rows, self._monitors)) for key, rows in state.buffered]

    def snapshot(self) -> MergerState:
        text_allowance = _MAX_STORED_TEXT_ROWS

        def store_with_allowance(rows: Rows) -> StoredRows:
            nonlocal text_allowance
            text_count = min(text_allowance, len(rows))
            text_allowance -= text_count
            return store_rows(rows, self._monitors, text_count)

        parts: dict[str, list[Rows]] = {}
        for key, rows in self._buffered:
            parts.setdefault(key, []).append(rows)
        buffered = [(key, store_with_allowance(self._merge_parts(chunks))) for key, chunks in parts.items()]
        unconfirmed = {key: store_with_allowance(rows) for key, rows in self._unconfirmed.items()}
        return MergerState(dict(self.clocks), unconfirmed, buffered, self.watermark, self._event_time)

    @property
    def row_count(self) -> int:
        return sum(map(len, self._unconfirmed.values())) + sum(len(rows) for _, rows in self._buffered)

    def add_rows(self, partition: str, rows: Rows) -> None:
        if len(rows):
            earlier = [self._unconfirmed.pop(partition)] if partition in self._unconfirmed else []
            self._buffer_rows(partition, concat_rows([*earlier, rows]), is_final=False)

    def flush_partition(self, partition: str) -> None:
        """Decide a pending time jump without further rows."""
        if partition in self._unconfirmed:
            self._buffer_rows(partition, self._unconfirmed.pop(partition), is_final=True)

    def advance_watermark(self, time: int) -> None:
        if time > self.watermark:
            self.watermark = time
        if self.watermark != NO_TIME:
            latest = max(self.clocks.values(), default=NO_TIME)
            self._event_time = max(self._event_time, min(self.watermark + self.disorder_ms, latest))

    def release_all(self, default_time: int) -> None:
        """Move the watermark to the last row, or to `default_time` if there are rows but no time."""
        for partition in list(self._unconfirmed):
            self.flush_partition(partition)
        self.advance_watermark(max((int(rows.times.max()) for _, rows in self._buffered), default=NO_TIME))
        if self._buffered and self.watermark == NO_TIME:
            self.advance_watermark(default_time)

    def reset_watermark(self) -> None:
        """Forget all event times, so that the next rows may be earlier. Buffered rows count with them."""
        self.release_all(NO_TIME)
        self._buffered = [
            (key, replace(rows, times=np.full(len(rows), NO_TIME))) for key, rows in self._buffered
        ]
        self.clocks.clear()
        self.watermark = self._event_time = NO_TIME

    def pop_ready_rows(self) -> Rows | None:
        """Remove and return the rows up to the end of the watermark's tick, in step order."""
        if self.watermark == NO_TIME:
            return None
        end = (self.watermark // self.tick_ms + 1) * self.tick_ms
        ready, remaining = [], []
        for key, rows in self._buffered:
            cut = int(rows.times.searchsorted(end)) if rows.times[0] < end else 0
            if cut:
                ready.append((key, rows if cut == len(rows) else rows.select_rows(slice(cut))))
            if cut < len(rows):
                remaining.append((key, rows.select_rows(slice(cut, None)) if cut else rows))
        self._buffered = remaining
        if not ready:
            return None
        rows = self._merge_parts([rows for _, rows in sorted(ready, key=lambda item: item[0])])
        if rows.times[0] == NO_TIME:  # rows before the first event time count with it
            times = [
                part.times[part.times != NO_TIME][:1] for part in (rows, *(part for _, part in remaining))
            ]
            first = int(min(np.concatenate(times), default=self.watermark))
            rows = replace(rows, times=np.where(rows.times == NO_TIME, first, rows.times))
            self._buffered.insert(0, (_READY, rows))
            return self.pop_ready_rows()
        return rows

    def return_rows(self, rows: Rows) -> None:
        """Put back the uncounted end of what `pop_ready_rows` returned."""
        self._buffered.insert(0, (_READY, rows))

    def count_displaced(self, times: NDArray[np.int64], clock: int) -> int:
        """Return how many of `times`, in a partition at `clock`, would count outside their own tick."""
        assigned, _, _, _ = self._assign_times(times, clock, is_final=True)
        return int(np.count_nonzero(assigned // self.tick_ms != times // self.tick_ms))

    def _assign_times(
        self, times: NDArray[np.int64], clock: int, *, is_final: bool
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], int, int]:
        times = np.require(times, np.int64, ["C", "W"])
        assigned, lags = np.empty_like(times), np.empty_like(times)
        count, clock, max_lag = assign_times(
            times, clock, self.jump_ms, self.disorder_ms, self.max_time, is_final, assigned, lags
        )
        return assigned[:count], lags[:count], clock, max_lag

    def _buffer_rows(self, partition: str, rows: Rows, *, is_final: bool) -> None:
        clock = max(self.clocks.get(partition, NO_TIME), self._event_time)
        times, lags, self.clocks[partition], max_lag = self._assign_times(
            rows.times, clock, is_final=is_final
        )
        if len(times) < len(rows):
            self._unconfirmed[partition] = rows.select_rows(np.arange(len(times), len(rows)))
            rows = rows.select_rows(slice(len(times)))
        if not len(times):
            return
        if max_lag:
            self.displaced_count += int(
                np.count_nonzero((times - lags) // self.tick_ms != times // self.tick_ms)
            )
        if self.watermark != NO_TIME:
            np.maximum(times, self.watermark - self.watermark % self.tick_ms, out=times)
        projections = dict(rows.projections)
        for monitor in self._monitors:
            window = monitor.window
            if window and window.timed and max_lag + self.disorder_ms > window.amount:
                statuses = projections[monitor.name].statuses.copy()
                mark_rows(statuses, lags > max(window.amount - self.disorder_ms, 0), RowStatus.LATE)
                projections[monitor.name] = replace(projections[monitor.name], statuses=statuses)
        self._buffered.append(
            (partition, self._sort_by_tick(replace(rows, projections=projections, times=times)))
        )

    def _merge_parts(self, parts: list[Rows]) -> Rows:
        return parts[0] if len(parts) == 1 else self._sort_by_tick(concat_rows(parts))

    def _sort_by_tick(self, rows: Rows) -> Rows:
        is_one_tick = int(rows.times.min()) // self.tick_ms == int(rows.times.max()) // self.tick_ms
        return rows if is_one_tick else rows.sort_by(rows.times // self.tick_ms)
