"""Format 1 to format 2: output positions and undelivered notifications."""

import json
from typing import Any

from streamrare.redaction import redact_group, redact_value


def migrate_outputs(stored: dict[str, bytes]) -> dict[str, bytes]:
    """Convert the state of each output. Metrics and the terminal stored a list of the firing alerts."""
    return {name: b'{"alerts":%b}' % state if state[:1] == b"[" else state for name, state in stored.items()}


def migrate_notifier(stored: bytes) -> bytes:
    """Convert the notifier's state, and redact the groups and examples in it."""
    state = json.loads(stored)
    outboxes = {
        target: {
            "sent": [{"alert": _redact_alert(alert)} for alert in ledger["firing"]],
            "pending": [_redact_alert(alert) for alert in ledger["waiting"]],
        }
        for target, ledger in state["ledgers"].items()
    }
    return json.dumps({"send_values": state["values"], "has_caught_up": True, "outboxes": outboxes}).encode()


def _redact_alert(alert: dict[str, Any]) -> dict[str, Any]:
    group = alert["group"] and redact_group(alert["group"])
    return alert | {"group": group, "examples": list(map(redact_value, alert["examples"]))}
