"""Format 1 to format 2: counts."""

from typing import Any

import numpy as np

from streamrare.counting.examples import redact_examples
from streamrare.formats.batch import NO_TIME
from streamrare.units import parse_span

_HISTORY_NAMES = {
    "entries": "entries",
    "eras": "bucket_totals",
    "base": "base_bucket",
    "era": "bucket",
    "oldest": "oldest_bucket",
    "admitted": "admission_threshold",
}


def migrate_counts(stored: dict[str, Any], identity: dict[str, str]) -> dict[str, Any]:
    """Convert one monitor's window operator state, which was made with the settings in `identity`."""
    start_ms, latest_ms = (None if stored[key] == NO_TIME else stored[key] for key in ("start", "latest"))
    return {
        "groups": [group | {"series": _migrate_series(group["series"])} for group in stored["groups"]],
        "window_status_counts": stored["uncounted"],
        "status_counts": stored["causes"],
        "start_ms": start_ms,
        "latest_ms": latest_ms,
        "active_ms": start_ms,
        "closed_events": stored["events"],
        "open_events": stored["causes"][0],
        "window": parse_span(identity["window"]) if identity["window"] != "all" else None,
        "remember": parse_span(identity["remember"]),
    }


def _migrate_series(stored: dict[str, Any]) -> dict[str, Any]:
    window, recent = stored["window"], stored["steps"]
    series: dict[str, Any] = {}
    if isinstance(window, list):
        series["window"] = _migrate_window(window)
    else:
        series["counter"] = window | {"composite_keys": None}
        series["counter"]["count_error_bound"] = series["counter"].pop("slack")
    if recent:
        series["history"] = {name: recent["recall"][old_name] for old_name, name in _HISTORY_NAMES.items()}
        series["threshold"] = recent["threshold"]
        series["open_step"] = _migrate_open_step(recent["step"], recent["entries"])
    return series


def _migrate_window(steps: list[list[Any]]) -> dict[str, Any]:
    rows = [
        [position, events, len(keys), threshold, error_bound, block]
        for position, events, (keys, _), threshold, error_bound, block in steps
    ]
    entries = [
        np.concatenate([np.empty(0, np.uint64), *(step[2][part] for step in steps)]) for part in (0, 1)
    ]
    block_position = next((row[0] for row in rows if row[-1] == rows[-1][-1]), 0)
    return {"steps": np.array(rows, np.int64).ravel(), "entries": entries, "block_position": block_position}


def _migrate_open_step(step: dict[str, Any], entries: list[np.ndarray]) -> dict[str, Any] | None:
    if not step["events"]:
        return None
    span = step["span"]
    totals = [span[f"span_{name}"] for name in ("steps", "events", "sightings", "distinct")]
    return {
        "entries": entries,
        "is_new": np.zeros(len(entries[0]), np.uint8),
        "history_stats": [*totals, *span["span_rare"]],
        "events": step["events"],
        "new": step["new"],
        "count_error_bound": step["slack"],
        "examples": redact_examples(step["examples"]),
    }
