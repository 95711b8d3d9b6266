"""Format 1 to format 2: the state of the rules."""

from typing import Any

from streamrare.checkpoint.migrations.keys import KeyMap, rename_keys
from streamrare.redaction import redact_value

_MAXIMA: KeyMap = {"seconds": "period_seconds", "steps": "period_value_count", "usual": "second_maximum"}
_TOTALS: KeyMap = {"events": "event_count", "new": "new_count", "usual": "expected_count"}
_BASELINE: KeyMap = {
    "pools": "aggregate_count",
    "new": "new_count",
    "expected": "forecast",
    "residual": "last_residual",
}
_AGGREGATE: KeyMap = {
    "events": "event_count",
    "new": "new_count",
    "known": "known_count",
    "known_events": "implied_event_count",
    "once": "history_singleton_count",
}
_CUSUM: KeyMap = {
    "pool": ("aggregate", _AGGREGATE),
    "trusted": ("committed_baseline", _BASELINE),
    "learning": ("candidate_baseline", _BASELINE),
    "evidence": "cusum",
    "run": ("run", _TOTALS),
}
_EPISODE: KeyMap = {
    "began": "start_time",
    "hourly": "is_hourly",
    "allowance": "suppressed_excess",
    "tally": ("totals", _TOTALS),
    "steps": "step_count",
}
_RULES: dict[str, KeyMap] = {
    "alphabet_growth": {
        "quick": ("fast", _CUSUM),
        "hourly": ("hourly", _CUSUM),
        "routine": "past_episodes",
        "floods": ("repeat_traffic", {"steps": "step_count"}),
        "burst": ("episode", _EPISODE),
    },
    "entropy_shift": {
        "steps": "step_count",
        "windows": "window_count",
        "log_events": "mean_log_events",
        "firing_steps": "firing_step_count",
    },
    "silence": {
        "pauses": ("pauses", _MAXIMA),
        "rests": "past_silences",
        "busy_steps": "active_step_count",
        "silent_steps": "silent_step_count",
        "overdue_after": "timeout_seconds",
    },
    "unusable_lines": {
        "shares": ("shares", _MAXIMA),
        "pools": "aggregate_count",
        "had_usable": "has_usable_line",
        "lines": "line_count",
        "unusable": "unusable_line_count",
        "clear_pools": "normal_aggregate_count",
    },
    "threshold": {
        "field": None,
        "comparison": None,
        "limit": None,
        "clear_steps": "normal_step_count",
        "had_events": "has_events",
    },
}


def migrate_baselines(stored: list[dict[str, Any]]) -> dict[str, Any]:
    """Convert the rule states of every series. The warm starts beside them carried no information."""
    return {
        "series": [_migrate_series(series["monitor"], series["group"], series["alerts"]) for series in stored]
    }


def _migrate_series(monitor: str, group: str | None, alerts: dict[str, Any]) -> dict[str, Any]:
    rules = {name: _migrate_rule(name, state) for name, state in alerts["learned"].items()}
    return {
        "monitor": monitor,
        "group": group,
        "rule_set": {"firing": alerts["firing"], "rules": rules},
        "examples": [redact_value(example, monitor) for example in alerts["examples"]],
        "examples_age_steps": alerts["examples_age"],
    }


def _migrate_rule(name: str, stored: dict[str, Any]) -> dict[str, Any]:
    kind = name if name in _RULES else "threshold"
    state = rename_keys(stored, _RULES[kind])
    if kind == "alphabet_growth":
        state["past_episodes"] = state["past_episodes"]["bursts"]
    return state | {"type": kind}
