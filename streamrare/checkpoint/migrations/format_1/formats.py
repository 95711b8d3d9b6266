"""Format 1 to format 2: decoder state."""

from typing import Any

import msgspec

from streamrare.formats.templates.legacy import migrate_templates

_CALENDAR_KEYS = {
    "day": "last_yearless_ordinal",
    "repeated": "last_repeated_hour_time",
    "day_first": "is_day_first",
    "started": "has_unambiguous_date",
}
_TABLE_KEYS = {
    "fields": "fields",
    "separator": "separator",
    "header": "header_line",
    "preamble": "preamble_line_count",
    "zeek": "has_directives",
}


def migrate_decoder(stored: bytes) -> bytes:
    """Convert the decoder's state."""
    old = msgspec.msgpack.decode(stored)
    return msgspec.msgpack.encode(
        {
            "partitions": {key: _migrate_partition(memory) for key, memory in old.get("lanes", {}).items()},
            "legacy_templates": migrate_templates(old.get("templates")),
            "has_legacy_lines": old.get("parsed", False) and not old.get("structured", False),
            "has_parsed_rows": old.get("parsed", False),
            "has_structured_input": old.get("structured", False),
            "seen_fields": old.get("seen", []),
        }
    )


def _migrate_partition(old: dict[str, Any]) -> dict[str, Any]:
    """Syslog's last message is dropped: the reader finds it in the input."""
    return {
        "detected_format": _migrate_layout(old["layout"]) if old.get("layout") else None,
        "line_count": old.get("lines_read"),
        "has_bare_cr": old.get("bare_cr", False),
        "held": {
            "table_row": old.get("open_row", b""),
            "fragments": old.get("fragments", {}),
            "fragment_time": old.get("fragment_time"),
        },
        "event_time": {_CALENDAR_KEYS[key]: value for key, value in old.get("calendar", {}).items()},
    }


def _migrate_layout(old: dict[str, Any]) -> dict[str, Any] | None:
    """Return None to detect the format again, where format 1 did not record every envelope."""
    if old["format"] == "access" or old.get("envelope") == "compose":
        return None
    detected = {
        "format": old["format"],
        "envelopes": [old["envelope"]] if old.get("envelope") else [],
        "fields": old.get("fields", []),
    }
    if old["format"] in ("csv", "tsv"):
        detected["table_layout"] = {"separator": ","} | {
            new: old[key] for key, new in _TABLE_KEYS.items() if key in old
        }
    return detected
