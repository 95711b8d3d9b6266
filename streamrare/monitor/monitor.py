"""The public interface: tables in, estimate and alert records out."""

import io
from dataclasses import replace
from datetime import datetime
from typing import Any, Self, Unpack

from streamrare.config.loader import load_config
from streamrare.config.schema import MonitorArguments, list_options
from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME
from streamrare.formats.decoder import Decoder
from streamrare.monitor.engine import MonitorEngine
from streamrare.monitor.rows import RowProjector
from streamrare.monitor.tables import iter_record_batches
from streamrare.records import Record
lazy from streamrare.checkpoint.archive import read_state, write_state
lazy from streamrare.checkpoint.schema import CheckpointState

_PARTITION = "update"


class Monitor:
    """Turns batches of events into the records that `streamrare replay` writes.

    It does no I/O, starts no thread and reads no clock. Use it from one thread at a time.

    Args:
        **options: The options of `streamrare replay`, with `_` for `-`, and the same defaults.

    Raises:
        InputError: An option is unknown or invalid.

    >>> monitor = Monitor(field="user", time_field="time")
    >>> records = monitor.update({"time": [1_767_225_600, 1_767_225_630], "user": ["ann", "bo"]})
    >>> [(record.time.minute, record.events) for record in records + monitor.finish()]
    [(1, 2)]
    """

    def __init__(self, **options: Unpack[MonitorArguments]) -> None:
        self._create_stages(dict(options), None)

    def _create_stages(self, options: dict[str, Any], state: CheckpointState | None) -> None:
        if unknown := options.keys() - (known := list_options(MonitorArguments)).keys():
            raise InputError(f"Monitor has no option {min(unknown)!r}: its options are {', '.join(known)}.")
        self._options, self._config = options, load_config(options, key_template="{}")
        self._decoder = Decoder(
            replace(self._config.input_options, timed=True),
            [monitor.selection for monitor in self._config.monitors],
            state.decoder if state else None,
        )
        self._projector = RowProjector(self._config)
        self._engine = MonitorEngine(self._config, state.monitor if state else None)

    def update(self, batch: Any) -> list[Record]:
        """Count a batch of events, and return the records of the steps that it closes.

        Args:
            batch: An Arrow table, record batch or stream, a pandas or Polars DataFrame, or a dict of columns.
                Rows without an event time count at the time of the last `advance`.

        Raises:
            InputError: `batch` is no table, or steps are by time and no time is known.
        """
        merger, records = self._engine.merger, []
        for record_batch in iter_record_batches(batch):
            rows = self._projector.project_batch(self._decoder.decode_table(record_batch))
            if not rows.has_time_field and merger.watermark == NO_TIME:
                if self._config.step_lengths_ms:
                    raise InputError(
                        "The batch has no event time: name its column with time_field, call advance(now) "
                        'before update, or step by events, as in every="5000events".'
                    )
                merger.advance_watermark(0)
            merger.add_rows(_PARTITION, rows)
            if (clock := merger.clocks.get(_PARTITION, NO_TIME)) != NO_TIME:
                merger.advance_watermark(clock - merger.disorder_ms)
            records += self._engine.process_rows()
        return records

    def advance(self, now: datetime | float) -> list[Record]:
        """Close the steps that ended at least `disorder` before `now`, and return their records.

        Args:
            now: A datetime, in the local zone if it has none, or epoch seconds. Later rows with an earlier
                event time count in the open step.

        Raises:
            InputError: `now` is not a time.
        """
        seconds = now.timestamp() if isinstance(now, datetime) else now
        if not (isinstance(seconds, int | float) and 0 <= seconds < 10**11):
            raise InputError(f"now must be a datetime or epoch seconds, got {now!r}.")
        merger = self._engine.merger
        merger.flush_partition(_PARTITION)
        merger.advance_watermark(int(1000 * seconds) - merger.disorder_ms)
        return self._engine.process_rows()

    def finish(self) -> list[Record]:
        """Count the buffered rows, close the last, partial step, and return the records.

        Raises:
            InputError: No row so far had the requested field or time.
        """
        if problem := self._decoder.get_problem():
            raise InputError(problem)
        self._engine.merger.release_all(0)
        records = self._engine.process_rows()
        self._engine.close_steps()
        return records + self._engine.evaluate_steps()

    def snapshot(self) -> bytes:
        """Return the options and all that was learned, in the checkpoint's format. It holds no raw value."""
        state = CheckpointState(
            signatures=self._config.signatures,
            monitor=self._engine.snapshot(),
            options=self._options,
            decoder=self._decoder.snapshot(),
        )
        write_state(state, buffer := io.BytesIO())
        return buffer.getvalue()

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        """Return a monitor that continues where `snapshot` was taken.

        Raises:
            InputError: `snapshot` is damaged, from a newer release, or not from `Monitor.snapshot`.
        """
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise InputError(f"snapshot must be bytes, got {type(snapshot).__name__}.")
        state = read_state(io.BytesIO(snapshot), "The snapshot")
        if state.options is None:
            raise InputError("The snapshot is the state of a command, and not of Monitor.snapshot().")
        monitor = cls.__new__(cls)
        monitor._create_stages(state.options, state)
        return monitor

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return type(self).restore, (self.snapshot(),)
