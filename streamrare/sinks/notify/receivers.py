"""What each type of receiver is sent. A new type is one function and one entry of `RECEIVERS`."""

import html
import socket
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from streamrare.escaping import escape_controls, shorten_text
from streamrare.records import AlertRecord
from streamrare.sinks.state import SentAlert
from streamrare.sinks.text import format_alert_subject, format_explanation, format_timestamp

_SLACK_BLOCK_CHARACTERS = 3000
_ALERT_LIFETIME_SECONDS = 600
"""How long Alertmanager keeps a firing alert that is not resent: enough for a restart."""
_INVALID_REQUEST_STATUSES = frozenset({400, 413, 422})


@dataclass(frozen=True, slots=True)
class Receiver:
    build_body: Callable[[Sequence[SentAlert], float], object]
    """Takes the alerts of one request and the current time in seconds since the epoch."""
    max_batch_size: int
    """The most transitions in one request."""
    path: str = ""
    """Appended to a URL that does not end with it."""
    is_stateful: bool = False
    """It takes the set of active alerts, which must be resent, and each instance of a cluster needs it."""
    permanent_statuses: frozenset[int] = _INVALID_REQUEST_STATUSES
    """HTTP statuses after which a retry cannot succeed."""
    min_interval_seconds: float = 0


def _build_alertmanager_alert(sent: SentAlert, now: float) -> object:
    alert = sent.alert
    labels = {"job": "streamrare", "instance": socket.gethostname()}
    labels |= {"alertname": alert.rule, "monitor": alert.monitor}
    if alert.group is not None:
        labels["group"] = escape_controls(alert.group) or "(empty)"
    if alert.shape and alert.shape_share is None:  # each new template is an alert of its own
        labels["template_id"] = f"{zlib.crc32(escape_controls(alert.shape).encode()):08x}"
    annotations = {
        "summary": escape_controls(alert.message),
        "description": format_explanation(alert),
        "examples": ", ".join(map(escape_controls, alert.examples)),
        "observed": "" if alert.observed is None else f"{alert.observed:.10g}",
        "expected": "" if alert.expected is None else f"{alert.expected:.4g}",
    }
    end_time = now + _ALERT_LIFETIME_SECONDS if sent.end_time is None else sent.end_time
    return {
        "labels": labels,
        "annotations": {name: text for name, text in annotations.items() if text},
        # A log's clock may be ahead of ours, and an alert that ends before it starts is rejected.
        "startsAt": min(alert.time, datetime.fromtimestamp(min(now, end_time), UTC)),
        "endsAt": datetime.fromtimestamp(end_time, UTC),
    }


def _build_alertmanager_body(alerts: Sequence[SentAlert], now: float) -> object:
    return [_build_alertmanager_alert(sent, now) for sent in alerts]


def _format_slack_paragraph(alert: AlertRecord) -> str:
    state = "🔴 Firing" if alert.state == "firing" else "🟢 Resolved"
    lines = [
        f"{state}: {format_alert_subject(alert)} at {format_timestamp(alert.time)}",
        escape_controls(alert.message),
        format_explanation(alert),
    ]
    if examples := [shorten_text(value, 200) for value in alert.examples if value != alert.shape]:
        lines.append("For example: " + ", ".join(examples))
    return html.escape("\n".join(filter(None, lines)), quote=False)[:_SLACK_BLOCK_CHARACTERS]


def _build_slack_body(alerts: Sequence[SentAlert], _now: float) -> object:
    """In a plain-text block a value cannot become a link or a mention. `text` is for push notifications."""
    paragraphs = [_format_slack_paragraph(sent.alert) for sent in alerts]
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": text}} for text in paragraphs]
    return {"text": "\n\n".join(paragraphs), "blocks": blocks, "mrkdwn": False, "unfurl_links": False}


RECEIVERS = {
    "alertmanager": Receiver(_build_alertmanager_body, 1000, path="/api/v2/alerts", is_stateful=True),
    "slack": Receiver(
        _build_slack_body,
        max_batch_size=10,
        permanent_statuses=_INVALID_REQUEST_STATUSES | {403, 404, 410},
        min_interval_seconds=1,
    ),
    "webhook": Receiver(lambda alerts, _now: alerts[0].alert, max_batch_size=1),
}
