"""The live table of `watch` and `replay`."""

import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import rich
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from streamrare.escaping import escape_controls, shorten_text
from streamrare.records import AlertRecord, EstimateRecord, Record, RuleStatus
from streamrare.sinks import tables
from streamrare.sinks.latest import LatestRecords, get_growth_scores, select_value_series
from streamrare.sinks.sink import RuntimeMetrics
from streamrare.sinks.text import (
    format_alert_subject,
    format_count,
    format_duration,
    format_explanation,
    format_number,
    format_series_name,
    format_timestamp,
)

_MAX_ROW_COUNT = 10
_MAX_FIRING_COUNT = 3
_MAX_UNPRINTED_COUNT = 10_000
_REDRAW_SECONDS = 0.25
_CLOSE_TIMEOUT_SECONDS = 2
_TABLE_OVERHEAD_LINES = 8
_SIZE_COLUMNS = (tables.DISTINCT, tables.ALPHABET)
_OPTIONAL_COLUMNS = (tables.ENTROPY, tables.UNSEEN_MASS)


def _format_alert_body(alert: AlertRecord) -> Text:
    return tables.highlight_code(f"{escape_controls(alert.message)} {format_explanation(alert)}".rstrip())


def _render_transition(alert: AlertRecord) -> Group:
    heading = Text.assemble(
        (alert.state.upper(), "bold red" if alert.state == "firing" else "bold green"),
        f" {format_timestamp(alert.time)} ",
        (format_alert_subject(alert), "bold"),
    )
    body = _format_alert_body(alert)
    if alert.examples:
        body.append("\nFor example: " + ", ".join(shorten_text(value, 60) for value in alert.examples), "dim")
    return Group(heading, tables.indent_text(body))


def _describe_learning(statuses: Sequence[RuleStatus]) -> str:
    """Say which rules cannot fire yet, and for how long. Growth rules, where there are any, decide."""
    statuses = [status for status in statuses if status.rule == "alphabet_growth"] or statuses
    learning = [status for status in statuses if not status.is_ready]
    if not learning:
        return ""
    delays = [status.seconds_until_ready for status in learning if status.seconds_until_ready is not None]
    if len(learning) == len(statuses):
        text, delay = "Alerts: learning", min(delays, default=None)
    else:
        series_counts = (len({(one.monitor, one.group) for one in part}) for part in (learning, statuses))
        text, delay = "{:,} of {:,} series: learning".format(*series_counts), max(delays, default=None)
    return text if delay is None else f"{text}, ready in about {format_duration(delay)}"


class LiveTable:
    """Shows the recent steps of one series, or many series ranked by growth. Alerts scroll above it.

    Only its own thread writes to the terminal, so a paused terminal blocks no other output.
    """

    def __init__(self, metrics: RuntimeMetrics, state: bytes | None = None, *, is_live: bool = True) -> None:
        self._metrics, self._is_live = metrics, is_live
        self._latest = LatestRecords(state)
        self._recent_estimates = tuple(self._latest.estimates.values())[-_MAX_ROW_COUNT:]
        self._unprinted_alerts: deque[AlertRecord] = deque(maxlen=_MAX_UNPRINTED_COUNT if is_live else None)
        self._closed = threading.Event()
        self._console = rich.get_console()
        self._thread = threading.Thread(target=self._run, name="terminal", daemon=True)
        self._thread.start()

    def write(self, records: Sequence[Record]) -> None:
        self._latest.update(records)
        estimates = (record for record in records if isinstance(record, EstimateRecord))
        self._recent_estimates = (*self._recent_estimates, *estimates)[-_MAX_ROW_COUNT:]
        self._unprinted_alerts.extend(record for record in records if isinstance(record, AlertRecord))

    def snapshot(self) -> bytes:
        return self._latest.snapshot()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS if self._is_live else None)

    def _run(self) -> None:
        """Redraw only on change, so that a quiet log costs nothing and a fast replay is not slowed."""
        live = Live(console=self._console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())
        drawn, is_closed = None, False
        with suppress(OSError), live:  # the terminal may be hung up
            while not is_closed:
                is_closed = self._closed.wait(0 if drawn is None else _REDRAW_SECONDS)
                alerts = [self._unprinted_alerts.popleft() for _ in range(len(self._unprinted_alerts))]
                if alerts:
                    self._console.print(Group(*map(_render_transition, alerts)))
                status = self._render_status()
                current = (self._latest.estimates, self._recent_estimates, status, self._console.size)
                if current != drawn:
                    live.update(self._render_view(status), refresh=True)
                    drawn = current

    def _render_status(self) -> list[Text]:
        firing, metrics = self._latest.get_firing_alerts(), self._metrics
        lines = [
            Text.assemble(
                ("Firing", "bold red"), f" {format_alert_subject(alert)}: ", _format_alert_body(alert)
            )
            for alert in firing[-_MAX_FIRING_COUNT:]
        ]
        if len(firing) > _MAX_FIRING_COUNT:
            lines.append(Text(f"and {len(firing) - _MAX_FIRING_COUNT:,} more firing", "red"))
        learning = _describe_learning(metrics.rule_statuses)
        if not firing and self._latest.estimates and not learning.startswith("Alerts"):
            lines.append(Text("No alert is firing", "green"))
        if learning or not (lines or self._latest.estimates):
            lines.append(Text(learning or "Alerts: learning", "yellow"))
        footer = [f"{format_count(metrics.line_count, 'line')} read"]
        if metrics.backlog_bytes:
            footer.append(f"{decimal(metrics.backlog_bytes)} still to read")
        if drop_count := sum(metrics.input_drop_counts.values()):
            footer.append(f"{format_count(drop_count, 'message')} dropped")
        if metrics.failed_delivery_count:
            footer.append(f"{format_count(metrics.failed_delivery_count, 'failed attempt')} to notify")
        warnings = tables.build_warnings(list(self._latest.estimates.values()))
        return [*lines, *warnings, Text(", ".join(footer), "dim")]

    def _render_view(self, status: Sequence[Text]) -> Group:
        latest, recent = list(self._latest.estimates.values()), self._recent_estimates
        if not latest or not recent:
            return Group(Text("Waiting for the first step to end"), *status)
        status_height = sum(len(line.wrap(self._console, self._console.width)) for line in status)
        row_count = max(1, min(_MAX_ROW_COUNT, self._console.height - _TABLE_OVERHEAD_LINES - status_height))
        body: list[RenderableType]
        if len(latest) == 1:
            title = format_series_name(*(key := (latest[0].monitor, latest[0].group)))
            steps = [(Text(f"{one.time:%H:%M:%S}"), one) for one in recent if (one.monitor, one.group) == key]
            columns = [tables.EVENTS, *_SIZE_COLUMNS, tables.NEW, *_OPTIONAL_COLUMNS]
            body = [tables.build_table("Step end", steps[-row_count:], columns)]
        else:
            series = select_value_series(latest)
            monitors = sorted({record.monitor for record in series})
            title = (
                shorten_text(", ".join(monitors), 50) if len(monitors) < 4 else f"{len(monitors):,} fields"
            )
            body = self._render_ranking(series, row_count)
        heading = Text.assemble((title, "bold"), f" at {format_timestamp(recent[-1].time)}")
        return Group(Text(), heading, *body, Text(), *status)

    def _render_ranking(self, series: list[EstimateRecord], row_count: int) -> list[RenderableType]:
        scores = get_growth_scores(self._metrics.rule_statuses)
        firing = {(alert.monitor, alert.group) for alert in self._latest.get_firing_alerts()}

        def get_rank(record: EstimateRecord) -> tuple[bool, float, int]:
            key = record.monitor, record.group
            return key in firing, round(scores.get(key, 0), 1), record.distinct

        def get_style(record: EstimateRecord) -> str:
            is_firing, score, _ = get_rank(record)
            return "bold red" if is_firing else "yellow" if score >= 1 else ""

        growth: tables.EstimateColumn = tables.TableColumn(
            "Growth\n(1 fires)",
            lambda record: format_number(scores.get((record.monitor, record.group)), ",.1f"),
        )
        events = tables.TableColumn(
            tables.EVENTS.heading, tables.EVENTS.format_cell, is_optional=bool(scores)
        )
        columns = (
            [growth, tables.NEW, *_SIZE_COLUMNS, events] if scores else [events, *_SIZE_COLUMNS, tables.NEW]
        )
        ranked = sorted(series, key=get_rank, reverse=True)
        return tables.build_series_table(ranked, row_count, [*columns, *_OPTIONAL_COLUMNS], get_style)
