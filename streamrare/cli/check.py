"""`check`: what a configuration would take from its input."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

lazy import numpy as np

from streamrare.cli.options import READ_GROUPS, add_options, load_command_config
from streamrare.config import schema
from streamrare.errors import InputError
lazy from streamrare.arrow_text import cast_to_text, take_rows
lazy from streamrare.config.settings import MonitorConfig, RunConfig
lazy from streamrare.escaping import escape_controls, shorten_text
lazy from streamrare.formats.batch import NO_TIME, Projection, RowStatus
lazy from streamrare.monitor.list_symbols import flatten_lists
lazy from streamrare.monitor.routing import RoutedRows, RowRouter, is_parent
lazy from streamrare.monitor.rows import Rows, concat_rows, is_list_column
lazy from streamrare.redaction import redact_value
lazy from streamrare.runtime.clock import Clock
lazy from streamrare.runtime.reader import BatchReader
lazy from streamrare.runtime.runner import Runner
lazy from streamrare.sinks.notify.notifier import get_receiver_urls
lazy from streamrare.sinks.text import format_timestamp
lazy from streamrare.sources.registry import is_url

_SAMPLE_ROWS = 20_000
_SHOWN_VALUES = 5
_URL_TIMEOUT_SECONDS = 10
_SKIP_REASONS = {
    "time": "its values are times",
    "measurement": "its values are measurements",
    "id": "every event has its own value",
}


@add_options(*READ_GROUPS, schema.StepArguments)
def run_check_command(**options: Any) -> None:
    """Show what would be monitored, from the first lines of the input. Writes and sends nothing."""
    if options["config"] is None and options["input"] and options["input"][0].lower().endswith(".toml"):
        options |= {"config": Path(options["input"][0]), "input": options["input"][1:]}
    config = replace(load_command_config(options), start="beginning")
    for target in config.notify:
        get_receiver_urls(target.lower())
    if (rows := _read_sample(config)) is None:
        _print_line("lines", "none yet")
        return
    if len(times := rows.times[rows.times != NO_TIME]):
        ends = (datetime.fromtimestamp(time / 1000, UTC) for time in (times[0], times[-1]))
        _print_line("times", " to ".join(map(format_timestamp, ends)))
    router = RowRouter(config)
    parts = list(router.route_rows(rows))
    monitors = router.list_monitors()
    for routed in parts:
        if routed.config.name in monitors:
            (_print_field if routed.config.parent else _print_monitor)(routed)
    for name, kind in router.list_skipped_fields().items():
        _print_line("skipped", f"{name}: {_SKIP_REASONS[kind]}")


def _read_sample(config: RunConfig) -> Rows | None:
    """Print what was detected, and return the first rows."""
    clock, parts, problem = Clock(), list[Rows](), None
    deadline = clock.get_monotonic_time() + _URL_TIMEOUT_SECONDS
    with closing(BatchReader(config, clock, timed=True, follow=any(map(is_url, config.input)))) as reader:
        with closing(Runner(reader, clock).iter_results()) as results:
            for result in results:
                parts, problem = parts + [part.rows for part in result.parts], result.problem
                is_exhausted = result.is_idle and (parts or clock.get_monotonic_time() > deadline)
                if is_exhausted or sum(map(len, parts)) >= _SAMPLE_ROWS:
                    break
        if problem:
            raise InputError(problem)
        for label, text in reader.decoder.describe_input().items():
            _print_line(label, text)
    return concat_rows(parts).select_rows(slice(_SAMPLE_ROWS)) if parts else None


def _print_monitor(routed: RoutedRows) -> None:
    monitor, projection = routed.config, routed.projection
    print(f"\nmonitor {escape_controls(monitor.name)}")
    settings = monitor.signature | {"window": str(monitor.window or "all"), "remember": str(monitor.remember)}
    _print_line("settings", ", ".join(f"{key} {value}" for key, value in settings.items() if value))
    counts = zip(RowStatus, np.bincount(projection.statuses), strict=False)
    statuses = [f"{count:,} {status.name.lower()}" for status, count in counts if count or not status]
    _print_line("lines", f"of the first {len(projection.statuses):,}: {', '.join(statuses)}")
    columns = {"symbols": None if is_parent(monitor) else projection.symbols, "groups": projection.groups}
    for label, column in columns.items():
        if column is not None and (values := _count_values(replace(projection, symbols=column))):
            _print_line(label, f"{len(values):,} distinct; the commonest:")
            for value, count in values.most_common(_SHOWN_VALUES):
                _print_line("", f"{count:>6,}  {_format_value(value, monitor, 80)}")


def _print_field(routed: RoutedRows) -> None:
    values = _count_values(projection := routed.select_rows())
    examples = ", ".join(_format_value(value, routed.config, 30) for value, _ in values.most_common(2))
    summary = f"{len(values):,} distinct in {len(projection.statuses):,} lines, such as {examples}"
    _print_line("field", f"{routed.config.name}: {summary}")


def _count_values(projection: Projection) -> Counter[bytes]:
    if is_list_column(projection.symbols):
        projection = flatten_lists(projection, None).projection
    values: Any = cast_to_text(
        take_rows(projection.symbols, np.flatnonzero(projection.statuses == 0))
    ).to_pylist()
    return Counter(values)


def _format_value(value: bytes, monitor: MonitorConfig, width: int) -> str:
    return shorten_text(redact_value(value, " ".join(monitor.selection.field)), width)


def _print_line(label: str, text: str) -> None:
    print(f"{label:10}{escape_controls(text)}")
