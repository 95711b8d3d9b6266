"""Delivery to one receiver: in order, at least once, on a thread of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import tenacity
lazy import httpx

from streamrare.records import AlertRecord
from streamrare.sinks.latest import AlertKey, get_alert_key
from streamrare.sinks.notify.receivers import Receiver
from streamrare.sinks.notify.transport import DeliveryFailure, post_json
from streamrare.sinks.sink import RuntimeMetrics
from streamrare.sinks.state import Outbox, SentAlert

logger = logging.getLogger(__name__)

_metrics_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class DeliveryPolicy:
    timeout_seconds: float = 10
    initial_backoff_seconds: float = 1
    max_backoff_seconds: float = 60
    max_retry_after_seconds: float = 3600
    max_server_error_attempts: int = 240
    """For status 500, which the message itself may cause. An outage is retried without limit."""
    max_queue_size: int = 10_000
    resend_interval_seconds: float = 60
    resolved_retention_seconds: float = 900
    """How long a resolved alert is resent to a stateful receiver."""
    late_alert_seconds: float = 360
    """How long an alert that was delivered late stays active. Alertmanager notifies only of alerts that are
    active when it flushes their group, by default every 5 minutes."""
    shutdown_timeout_seconds: float = 2


class Clock:
    """The time of a worker. Tests replace it."""

    def get_time(self) -> float:
        return time.time()

    def sleep(self, seconds: float, interrupt: threading.Event) -> None:
        interrupt.wait(seconds)


class DeliveryWorker:
    """A transition moves from the queue to the batch in flight, and from there to the sent alerts."""

    def __init__(
        self,
        name: str,
        receiver: Receiver,
        url: httpx.URL,
        outbox: Outbox,
        *,
        metrics: RuntimeMetrics,
        policy: DeliveryPolicy,
        clock: Clock,
    ) -> None:
        self._name, self._receiver, self._url = name, receiver, url
        self._metrics, self._policy, self._clock = metrics, policy, clock
        self._sent = {get_alert_key(sent.alert): sent for sent in outbox.sent}
        self._queue = deque(outbox.pending)
        self._in_flight: list[AlertRecord] = []
        self._is_failing = self._is_overflowing = self._is_stopping = False
        self._was_retried = False
        self._next_request_time = 0.0
        self.has_changed = False
        """Whether a delivery has ended since the last `snapshot`."""
        self._condition = threading.Condition()
        self._aborted = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"notify-{name}", daemon=True)
        self._thread.start()

    def enqueue_alerts(self, alerts: Sequence[AlertRecord]) -> None:
        with self._condition:
            self._queue += alerts
            if (excess_count := len(self._queue) - self._policy.max_queue_size) > 0:
                if not self._is_overflowing:
                    logger.warning("Too many alerts are queued for %s: dropping the oldest", self._name)
                self._is_overflowing = True
                self._count_failures(failed_count=excess_count, dropped_count=excess_count)
                self._record_outcome([self._queue.popleft() for _ in range(excess_count)], is_delivered=False)
            self._condition.notify()

    def snapshot(self) -> Outbox:
        with self._condition:
            self.has_changed = False
            return Outbox(list(self._sent.values()), [*self._in_flight, *self._queue])

    def request_shutdown(self) -> None:
        """Make the thread end once the queue is empty."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify()

    def close(self, deadline: float) -> None:
        """Wait for the thread until `deadline` on the monotonic clock, then abort it."""
        if self._aborted.is_set():
            return
        self._thread.join(max(0, deadline - time.monotonic()))
        self._aborted.set()
        if pending_count := len(self._in_flight) + len(self._queue):
            logger.warning("Stopping with %d alert(s) not yet delivered to %s", pending_count, self._name)

    def _run(self) -> None:
        resend_time = time.monotonic()
        while not self._aborted.is_set():
            with self._condition:
                self._take_batch()
                if not self._in_flight:
                    if self._is_stopping:
                        return
                    needs_resend = self._receiver.is_stateful and bool(self._sent)
                    if not needs_resend or time.monotonic() < resend_time:
                        self._condition.wait(resend_time - time.monotonic() if needs_resend else None)
                        continue
            is_delivered = self._deliver_batch()
            if not is_delivered and self._aborted.is_set():
                return
            resend_time = time.monotonic() + self._policy.resend_interval_seconds
            with self._condition:
                self._record_outcome(self._in_flight, is_delivered)
                self._in_flight = []

    def _take_batch(self) -> None:
        """Move transitions from the queue, skipping those that repeat what the receiver was last sent."""
        is_firing = {key: sent.end_time is None for key, sent in self._sent.items()}
        taken_keys: set[AlertKey] = set()
        while self._queue and len(self._in_flight) < self._receiver.max_batch_size:
            alert = self._queue[0]
            key = get_alert_key(alert)
            if self._receiver.is_stateful and key in taken_keys:
                break  # one request holds one state of an alert
            self._queue.popleft()
            if (alert.state == "firing") != is_firing.get(key, False):
                is_firing[key] = alert.state == "firing"
                taken_keys.add(key)
                self._in_flight.append(alert)
        if not self._queue:
            self._is_overflowing = False

    def _apply_transitions(self, alerts: Sequence[AlertRecord]) -> dict[AlertKey, SentAlert]:
        """Return the sent alerts as they are after `alerts`."""
        now, result = self._clock.get_time(), dict(self._sent)
        queued_keys = set(map(get_alert_key, self._queue)) if self._receiver.is_stateful else set()
        for alert in alerts:
            key = get_alert_key(alert)
            if alert.state == "firing":
                is_late = self._was_retried or key in queued_keys
                result[key] = SentAlert(alert, now + self._policy.late_alert_seconds if is_late else 0)
            elif (sent := result.pop(key, None)) and self._receiver.is_stateful:
                result[key] = msgspec.structs.replace(sent, end_time=max(now, sent.min_end_time))
        return result

    def _record_outcome(self, alerts: Sequence[AlertRecord], is_delivered: bool) -> None:
        """A lost `resolved` must not hide the next `firing`. A lost `firing` goes with the next resend."""
        self.has_changed |= bool(alerts)
        if not (is_delivered or self._receiver.is_stateful):
            alerts = [alert for alert in alerts if alert.state == "resolved"]
        expiry_time = self._clock.get_time() - self._policy.resolved_retention_seconds
        self._sent = {
            key: sent
            for key, sent in self._apply_transitions(alerts).items()
            if sent.end_time is None or sent.end_time > expiry_time
        }

    def _deliver_batch(self) -> bool:
        policy = self._policy
        backoff = tenacity.wait_exponential(policy.initial_backoff_seconds, policy.max_backoff_seconds)

        def compute_delay(state: tenacity.RetryCallState) -> float:
            retry_after_seconds = _get_failure(state).retry_after_seconds
            return max(backoff(state), min(retry_after_seconds, policy.max_retry_after_seconds))

        self._was_retried = False
        failure = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda failure: failure is not None),
            stop=self._should_stop,
            wait=compute_delay,
            sleep=lambda seconds: self._clock.sleep(seconds, self._aborted),
            before_sleep=self._note_retry,
            retry_error_callback=_get_failure,
        )(self._post_batch)
        if failure is None and self._is_failing:
            logger.info("Notifying %s works again", self._name)
        if failure is not None and not self._aborted.is_set():
            logger.warning("Gave up a notification to %s: %s", self._name, failure.cause)
            self._count_failures(dropped_count=len(self._in_flight))
        self._is_failing &= failure is not None
        return failure is None

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        status = _get_failure(state).status
        is_exhausted = status == 500 and state.attempt_number >= self._policy.max_server_error_attempts
        return is_exhausted or status in self._receiver.permanent_statuses or self._aborted.is_set()

    def _note_retry(self, state: tenacity.RetryCallState) -> None:
        if not self._is_failing:
            logger.warning("Cannot notify %s: %s; will keep trying", self._name, _get_failure(state).cause)
        self._is_failing = self._was_retried = True

    def _post_batch(self) -> DeliveryFailure | None:
        receiver, clock = self._receiver, self._clock
        if (delay := min(self._next_request_time - clock.get_time(), receiver.min_interval_seconds)) > 0:
            clock.sleep(delay, self._aborted)
        if self._aborted.is_set():
            return DeliveryFailure("streamrare is stopping")
        with self._condition:
            if receiver.is_stateful:
                alerts = list(self._apply_transitions(self._in_flight).values())
            else:
                alerts = list(map(SentAlert, self._in_flight))
        body = msgspec.json.encode(receiver.build_body(alerts, clock.get_time()))
        failure = post_json(self._url, body, self._policy.timeout_seconds, clock.get_time)
        self._next_request_time = clock.get_time() + receiver.min_interval_seconds
        if failure:
            self._count_failures(failed_count=1)
        return failure

    def _count_failures(self, *, failed_count: int = 0, dropped_count: int = 0) -> None:
        with _metrics_lock:
            self._metrics.failed_delivery_count += failed_count
            self._metrics.dropped_notification_count += dropped_count


def _get_failure(state: tenacity.RetryCallState) -> DeliveryFailure:
    assert state.outcome is not None
    failure: DeliveryFailure = state.outcome.result()
    return failure
