"""The output side of `watch`: write the records, save the checkpoint, and only then notify."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec

from streamrare.checkpoint.schema import CheckpointState
from streamrare.checkpoint.store import CheckpointStore
from streamrare.config.settings import RunConfig
from streamrare.records import AlertRecord, Record
from streamrare.runtime.clock import Clock
from streamrare.runtime.outputs import Outputs
from streamrare.sinks.sink import RuntimeMetrics
lazy from streamrare.sinks.notify.notifier import Notifier

_MIN_SAVE_INTERVAL_SECONDS, _MAX_SAVE_INTERVAL_SECONDS = 1, 600
_SAVE_BYTES_PER_SECOND = 1 << 20
_MAX_SAVE_TIME_SHARE = 0.05

_logger = logging.getLogger(__name__)


class OutputWorker:
    """Used by one thread at a time."""

    def __init__(
        self,
        config: RunConfig,
        metrics: RuntimeMetrics,
        clock: Clock,
        store: CheckpointStore | None,
        state: CheckpointState | None,
        stack: ExitStack,
    ) -> None:
        self._metrics, self._clock, self._store = metrics, clock, store
        self._notifier = None
        if config.notify:
            self._notifier = Notifier(
                config.notify,
                metrics=metrics,
                send_values=config.notify_values,
                state=state.notifier if state else None,
            )
            stack.callback(self._notifier.close)
            self._notifier.submit(msgspec.convert(state.unsent_alerts if state else [], list[AlertRecord]))
        self._outputs = Outputs(config, metrics, stack, state.outputs if state else {})
        self._next_save_at = 0.0

    def is_save_due(self, *, has_changed: bool) -> bool:
        is_needed = self._notifier is not None and self._notifier.needs_checkpoint()
        is_scheduled = has_changed and self._clock.get_monotonic_time() >= self._next_save_at
        return self._store is not None and (is_needed or is_scheduled)

    def write_records(self, records: Sequence[Record], *, is_caught_up: bool) -> None:
        """`is_caught_up` takes effect after `records`, which may be the end of a backlog."""
        self._metrics.is_caught_up &= is_caught_up
        self._outputs.write(records)
        if self._notifier:
            self._notifier.submit([record for record in records if isinstance(record, AlertRecord)])
        if is_caught_up and not self._metrics.is_caught_up:
            self._metrics.is_caught_up = True
            self._outputs.write([])
        if self._notifier and not self._store:
            self._notifier.release()

    def save_state(self, state: CheckpointState, started_at: float) -> None:
        """Add the sinks to `state`, whose snapshot began at the monotonic time `started_at`, and save it."""
        assert self._store
        state.outputs = self._outputs.snapshot()
        state.notifier = self._notifier.snapshot() if self._notifier else None
        size, now = self._store.save_state(state), self._clock.get_monotonic_time()
        _logger.debug("Saved %d bytes of state in %.3f s.", size, now - started_at)
        interval = max((now - started_at) / _MAX_SAVE_TIME_SHARE, size / _SAVE_BYTES_PER_SECOND)
        self._next_save_at = now + min(max(interval, _MIN_SAVE_INTERVAL_SECONDS), _MAX_SAVE_INTERVAL_SECONDS)
        if self._notifier:
            self._notifier.release()

    def finish_deliveries(self, state: CheckpointState | None) -> None:
        """Try briefly to send what is queued, and save what is left."""
        if self._notifier:
            self._notifier.close()
            if state and self._notifier.needs_checkpoint():
                self.save_state(state, self._clock.get_monotonic_time())
