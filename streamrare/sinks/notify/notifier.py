"""Notifications in step with the checkpoint: `submit`, save `snapshot()`, then `release`."""

import logging
import os
import re
import time
from collections.abc import Sequence

import msgspec
lazy import httpx

from streamrare.errors import InputError
from streamrare.records import AlertRecord
from streamrare.sinks.latest import get_alert_key
from streamrare.sinks.notify.receivers import RECEIVERS
from streamrare.sinks.notify.worker import Clock, DeliveryPolicy, DeliveryWorker
from streamrare.sinks.sink import RuntimeMetrics
from streamrare.sinks.state import NotifierState, Outbox
from streamrare.sinks.text import mask_alert, redact_alert

_URL_SEPARATOR = re.compile(r"(?<![,\s])[,\s]+(?=https?://|$)", re.IGNORECASE)


def get_receiver_urls(target: str) -> list[httpx.URL]:
    """Read a target's URL from the environment: for Alertmanager, one for each instance.

    Raises:
        InputError: `target` is unknown, or its URL is missing or malformed. The message omits the URL.
    """
    if target not in RECEIVERS:
        # Not quoted: the likeliest mistake is to pass the secret URL itself.
        raise InputError(
            f"--notify takes {', '.join(RECEIVERS)}; a URL goes in the environment, as STREAMRARE_SLACK_URL"
        )
    receiver, variable = RECEIVERS[target], f"STREAMRARE_{target.upper()}_URL"
    text = os.environ.get(variable, "").strip()
    if not text:
        raise InputError(f"--notify {target} needs its URL in the environment variable {variable}")
    try:
        urls = [
            httpx.URL(url) for url in (_URL_SEPARATOR.split(text) if receiver.is_stateful else [text]) if url
        ]
    except httpx.InvalidURL, ValueError:
        urls = []
    if not urls or not all(url.scheme in ("http", "https") and url.host for url in urls):
        raise InputError(f"{variable} is not a URL that starts with http:// or https://")
    if path := receiver.path:
        return [url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path) for url in urls]
    return urls


class Notifier:
    """Sends alert transitions to each target. One thread calls its methods.

    Args:
        targets: Keys of `RECEIVERS`.
        metrics: Nothing is released while its `is_caught_up` is False. Failures are counted in it.
        send_values: Whether to send examples and conditions with their values, and not as shapes.
        state: A snapshot, whose undelivered alerts are sent.
        policy: Timeouts and limits.
        clock: The time of the workers.

    Raises:
        InputError: As `get_receiver_urls`.
    """

    def __init__(
        self,
        targets: Sequence[str],
        *,
        metrics: RuntimeMetrics,
        send_values: bool,
        state: bytes | None,
        policy: DeliveryPolicy | None = None,
        clock: Clock | None = None,
    ) -> None:
        urls_by_target = {target.lower(): get_receiver_urls(target.lower()) for target in targets}
        stored = msgspec.json.decode(state or b"{}", type=NotifierState)
        if stored.send_values and not send_values:
            _mask_state(stored)
        for library in ("httpx", "httpcore"):  # below this level they log each request's URL
            logging.getLogger(library).setLevel(logging.WARNING)
        self._metrics, self._send_values = metrics, send_values
        self._policy = policy or DeliveryPolicy()
        self._held, self._has_caught_up = stored.held, stored.has_caught_up
        self._workers: dict[str, DeliveryWorker] = {}
        for target, urls in urls_by_target.items():
            for index, url in enumerate(urls):
                name = f"{target} {index + 1}" if index else target
                # An instance that joins a cluster starts from the first instance's outbox.
                outbox = stored.outboxes.get(name) or stored.outboxes.get(target) or Outbox()
                self._workers[name] = DeliveryWorker(
                    name,
                    RECEIVERS[target],
                    url,
                    outbox,
                    metrics=metrics,
                    policy=self._policy,
                    clock=clock or Clock(),
                )
        self.release()

    def submit(self, alerts: Sequence[AlertRecord]) -> None:
        """Hold `alerts` until `release`.

        The backlog of the first run is history: an alert that both fires and resolves in it is not sent.
        """
        self._has_caught_up |= self._metrics.is_caught_up
        self._held += map(redact_alert if self._send_values else mask_alert, alerts)
        if not self._has_caught_up:
            latest = {get_alert_key(alert): alert for alert in self._held}
            self._held = [alert for alert in latest.values() if alert.state == "firing"]

    def snapshot(self) -> bytes:
        """Return the held alerts and each receiver's outbox."""
        self._has_caught_up |= self._metrics.is_caught_up
        outboxes = {name: worker.snapshot() for name, worker in self._workers.items()}
        return msgspec.json.encode(
            NotifierState(self._send_values, self._has_caught_up, self._held, outboxes)
        )

    def release(self) -> None:
        """Start to send the held alerts, unless a backlog is being read."""
        if self._metrics.is_caught_up:
            alerts, self._held, self._has_caught_up = self._held, [], True
            for worker in self._workers.values():
                worker.enqueue_alerts(alerts)

    def needs_checkpoint(self) -> bool:
        """Return whether alerts wait for `release`, or a restart would repeat a finished delivery."""
        is_releasable = bool(self._held) and self._metrics.is_caught_up
        return is_releasable or any(worker.has_changed for worker in self._workers.values())

    def close(self) -> None:
        """Send what was released, within the policy's shutdown timeout. `snapshot` then holds the rest."""
        deadline = time.monotonic() + self._policy.shutdown_timeout_seconds
        for worker in self._workers.values():
            worker.request_shutdown()
        for worker in self._workers.values():
            worker.close(deadline)


def _mask_state(state: NotifierState) -> None:
    state.held = list(map(mask_alert, state.held))
    for outbox in state.outboxes.values():
        outbox.pending = list(map(mask_alert, outbox.pending))
        for sent in outbox.sent:
            sent.alert = mask_alert(sent.alert)
