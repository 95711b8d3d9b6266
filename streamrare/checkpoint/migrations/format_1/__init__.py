"""Format 1 to format 2, on plain dicts and lists."""

from typing import Any

from streamrare.checkpoint.migrations.format_1.alerts import migrate_baselines
from streamrare.checkpoint.migrations.format_1.counting import migrate_counts
from streamrare.checkpoint.migrations.format_1.formats import migrate_decoder
from streamrare.checkpoint.migrations.format_1.rows import migrate_timeline
from streamrare.checkpoint.migrations.format_1.sinks import migrate_notifier, migrate_outputs
from streamrare.checkpoint.migrations.format_1.sources import migrate_positions


def migrate_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a whole state, whose arrays are already NumPy arrays."""
    feed = stored["feed"]
    streams = {
        name: {
            "last_time": counts["start"],
            "offset_ms": 0,
            "counts": migrate_counts(counts, stored["identities"][name]),
        }
        for name, counts in stored["counts"].items()
    }
    return {
        "signatures": {name: _migrate_signature(options) for name, options in stored["identities"].items()},
        "monitor": {
            "streams": streams,
            "discoveries": {},
            "merger": feed and migrate_timeline(feed["timeline"]),
            "alerts": migrate_baselines(stored["baselines"]),
        },
        "source": feed and migrate_positions(feed["source"]),
        "decoder": feed and migrate_decoder(feed["decoder"]),
        "outputs": migrate_outputs(stored["outputs"]),
        "notifier": stored["notifier"] and migrate_notifier(stored["notifier"]),
        "unsent_alerts": stored["unsent"],
    }


def _migrate_signature(options: dict[str, str]) -> dict[str, str]:
    """Format 1 recorded a pattern only if a `[[monitor]]` table set it, so an empty one means unknown."""
    signature = {key: options[key] for key in ("field", "group-by", "where", "every")} | {"count-field": ""}
    return signature | ({"pattern": options["pattern"]} if options["pattern"] else {})
