"""Format 1 to format 2: the rows that waited for their step, which were stored as raw text."""

from typing import Any

from streamrare.monitor.stored_rows import decode_columns, encode_columns, hash_column


def migrate_timeline(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "clocks": stored["clocks"],
        "unconfirmed": {key: _migrate_rows(rows) for key, rows in stored["unjudged"].items()},
        "buffered": [(key, _migrate_rows(rows)) for key, rows in stored["waiting"]],
        "watermark": stored["settled"],
        "event_time": stored["reached"],
    }


def _migrate_rows(stored: dict[str, Any]) -> dict[str, Any]:
    projections = {}
    for name, projection in stored["picks"].items():
        columns = decode_columns(projection["columns"])
        columns["symbols"] = hash_column(columns["symbols"], name, len(stored["times"]))
        projections[name] = {
            "columns": encode_columns(columns),
            "statuses": projection["causes"],
            "has_fields": False,
        }
    return {"projections": projections, "times": stored["times"], "weights": None, "context": None}
