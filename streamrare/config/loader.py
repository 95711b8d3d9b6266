"""From options and a TOML file, which share their names, to a RunConfig."""

import contextlib
import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from streamrare.config.schema import OPTIONS
from streamrare.config.settings import MonitorConfig, RunConfig, Signature
from streamrare.errors import InputError
from streamrare.formats.batch import InputOptions, Selection
from streamrare.units import Span
lazy from streamrare.alerts.settings import AlertSettings
lazy from streamrare.config.toml_file import read_config_file
lazy from streamrare.estimates.estimate import estimate
lazy from streamrare.estimates.taper import Taper
lazy from streamrare.formats.timestamps import parse_time_argument

_MIN_STEP_MS = 10
_MAX_WINDOW_STEPS = 1_000_000
_MONITOR_KEYS = [key for key, option in OPTIONS.items() if option.is_per_monitor]
_INPUT_KEYS = ("format", "log_format", "encoding", "count_field", "time_field", "timezone", "date_order")


def load_config(
    options: Mapping[str, Any], path: Path | None = None, key_template: str = "--{}"
) -> RunConfig:
    """Validate and combine the options and the configuration file.

    Args:
        options: Values by option name; None means not given. They override the top level of the file,
            whose values are the defaults of its monitors.
        path: The TOML file, if any.
        key_template: How a message spells a key of `options`.

    Raises:
        InputError: A key or a value is invalid. The message names the key.
    """
    with _prefix_errors(str(path)):
        top_level, tables = read_config_file(path) if path else ({}, {})
    values = _parse_table(top_level, OPTIONS, f"{path}, {{}}")
    given = {key: value for key, value in options.items() if value is not None and value not in ([], ())}
    values |= _parse_table(given, OPTIONS, key_template)
    defaults = _pop_keys(values, *_MONITOR_KEYS)
    input_options = InputOptions(**_pop_keys(values, *_INPUT_KEYS), **_pop_keys(defaults, "pattern"))
    for key in values.keys() & {"since", "until"}:
        with _prefix_errors(key_template.format(key)):
            values[key] = parse_time_argument(values[key], input_options.timezone, input_options.date_order)
    if values.keys() >= {"since", "until"} and values["since"] >= values["until"]:
        raise InputError("--since must be earlier than --until.")
    monitors: dict[str, MonitorConfig] = {}
    for label, table in (tables or {"": {}}).items():
        with _prefix_errors(f"{path}, {label}", separator=", "):
            overrides = _parse_table(table, _MONITOR_KEYS, "{}")
        with _prefix_errors(f"{path}, {label}" if label else str(path or "")):
            monitor = _build_monitor(defaults | overrides, input_options)
            if monitors.setdefault(monitor.name, monitor) is not monitor:
                raise InputError(f"another monitor is also called {monitor.name!r}: give each its own name")
    return RunConfig(monitors=tuple(monitors.values()), input_options=input_options, **values)


def _parse_table(table: Mapping[str, Any], keys: Collection[str], key_template: str) -> dict[str, Any]:
    values = {}
    for spelling, value in table.items():
        key = spelling.lower().replace("-", "_")
        is_flag = key_template.startswith("--")
        with _prefix_errors(key_template.replace("{}", spelling.replace("_", "-") if is_flag else spelling)):
            if key in values:
                raise InputError("set twice")
            if key not in keys and key in OPTIONS:
                raise InputError("this applies to all monitors, so it goes above the first table")
            if key not in keys:
                similar = difflib.get_close_matches(key, [*keys, "monitor"], 1)
                hint = f"; did you mean {similar[0].replace('_', '-')}?" if similar else ""
                raise InputError(f"unknown key{hint}")
            values[key] = OPTIONS[key].parse(value)
    return values


def _build_monitor(values: dict[str, Any], input_options: InputOptions) -> MonitorConfig:
    every: Span = values.setdefault("every", MonitorConfig.every)
    signature = _compute_signature(values, input_options)
    selection = Selection(**_pop_keys(values, "field", "group_by", "where", "pattern"))
    if "*" in selection.field and len(selection.field) > 1:
        raise InputError(
            "field '*' monitors every field separately, so it cannot be part of a composite symbol"
        )
    alert_keys = {"rules": "rule", "sensitivity": "sensitivity", "thresholds": "threshold"}
    alerts = AlertSettings(**{name: values.pop(key) for name, key in alert_keys.items() if key in values})
    fit = _pop_keys(values, "method", "max_atoms", "precision", "support")
    taper = [values.pop(f"taper_{parameter}", None) for parameter in ("lower", "upper", "rate")]
    if any(bound is not None for bound in taper):
        fit["taper"] = Taper(*taper)
    if fit:
        estimate({}, **fit)  # rejects an invalid combination
    name = values.get("name", "+".join(selection.field) or "symbols")
    values["name"] = name.encode(errors="backslashreplace").decode()  # an argument need not be UTF-8

    if every.timed and every.amount < _MIN_STEP_MS:
        raise InputError(f"every must be at least {_MIN_STEP_MS}ms, got {every}")
    for key in ("window", "remember"):
        default: Span = getattr(MonitorConfig, key)
        span = values.setdefault(key, max(default, every) if every.timed else default)
        if span and span.unit == every.unit and span.amount < every.amount:
            raise InputError(f"{key} ({span}) is shorter than one step (every is {every})")
    window = values["window"]
    if window and window.unit == every.unit and window.amount // every.amount > _MAX_WINDOW_STEPS:
        raise InputError(f"window ({window}) is more than a million steps of {every}")
    return MonitorConfig(selection=selection, alerts=alerts, fit=fit, signature=signature, **values)


def _compute_signature(values: Mapping[str, Any], input_options: InputOptions) -> Signature:
    signature = {}
    for key in (key for key, option in OPTIONS.items() if option.is_in_signature):
        value = values.get(key) or ()
        parts = [*value] if type(value) is tuple else [str(value)]
        parts += filter(None, [getattr(input_options, key, None)])
        signature[key.replace("_", "-")] = (" and " if key == "where" else " ").join(parts)
    return signature


def _pop_keys(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: values.pop(key) for key in keys if key in values}


@contextlib.contextmanager
def _prefix_errors(location: str, separator: str = ": ") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}{separator}{error}" if location else str(error)) from None
