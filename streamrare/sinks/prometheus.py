"""The latest estimates, the alerts and the runtime metrics for Prometheus: served, or in a file."""

import errno
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamrare.atomic_file import get_temp_path, write_atomically
from streamrare.errors import InputError, RunError
from streamrare.escaping import escape_controls
from streamrare.records import Record
from streamrare.redaction import redact_group
from streamrare.sinks import files
from streamrare.sinks.latest import LatestRecords, get_alert_key, get_growth_scores
from streamrare.sinks.sink import RuntimeMetrics, Sink
from streamrare.sinks.text import format_explanation, mask_alert

_ESTIMATE_GAUGES = {
    "events": "Events in the window.",
    "distinct": "Distinct symbols seen in the window.",
    "singletons": "Symbols seen exactly once in the window.",
    "alphabet": "Symbols seen and unseen.",
    "alphabet_low": "Lower end of the alphabet's 95% interval.",
    "alphabet_high": "Upper end of the alphabet's 95% interval; absent if there is none.",
    "entropy": "Entropy of the source in nats.",
    "entropy_low": "Lower end of the entropy's 95% interval.",
    "entropy_high": "Upper end of the entropy's 95% interval.",
    "support_lower": "Events times the smallest symbol probability.",
    "support_upper": "Events times the largest symbol probability.",
    "unseen_mass": "Chance that the next event is a symbol not in the window.",
    "new_seen": "Never-seen symbols in the latest step.",
    "new_expected": "Never-seen symbols forecast for the latest step.",
    "sampling_rate": "Share of symbols kept; below 1 at the memory cap.",
}
"""Each key is a field of the record and, after `streamrare_`, the name of its metric."""
_RUNTIME_METRICS = {
    "lines_total": ("line_count", "Lines read."),
    "unusable_lines_total": ("unusable_line_count", "Lines that were missing, malformed, oversize or late."),
    "failed_deliveries_total": (
        "failed_delivery_count",
        "Failed attempts to notify, and notifications given up.",
    ),
    "dropped_notifications_total": ("dropped_notification_count", "Notifications that will not be retried."),
    "backlog_bytes": ("backlog_bytes", "Input not yet read."),
    "lag_seconds": ("lag_seconds", "How far the open step is behind the wall clock."),
    "refit_seconds": ("refit_seconds", "What the last scheduled refit took."),
    "counting_bytes": ("counting_bytes", "Memory held by the counts."),
    "caught_up": ("is_caught_up", "0 while a backlog is read, when the metrics of series are absent."),
}
_UNCOUNTED_CAUSES = ("filtered", "missing", "malformed", "oversize", "late")
_SERIES_LABELS = ("monitor", "group")
_RULE_LABELS = (*_SERIES_LABELS, "rule")
_FILE_PREFIX = b"# HELP streamrare_"
_FILE_MODE = 0o644
"""node_exporter runs as another user."""
_REFRESH_SECONDS = 10
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})")

type _Samples = Iterable[tuple[Sequence[str | None], float | None]]


def _format_label(name: str, value: str | None) -> str:
    # To Prometheus an empty label is no label, so it is reserved for the series with no group.
    if value is None:
        return ""
    return (redact_group(value) or "(empty)") if name == "group" else value


@dataclass(frozen=True, eq=False)
class _Collector:
    latest: LatestRecords
    metrics: RuntimeMetrics
    constant_labels: dict[str, str]

    def collect(self) -> Iterator[Metric]:
        for name, (attribute, description) in _RUNTIME_METRICS.items():
            yield self._build_metric(name, description, (), [((), getattr(self.metrics, attribute))])
        drops = (((reason,), count) for reason, count in self.metrics.input_drop_counts.items())
        yield self._build_metric("input_drops_total", "Messages that a source dropped.", ("reason",), drops)
        if self.metrics.is_caught_up:  # else the latest records describe the past
            yield from self._collect_series()
            yield from self._collect_rules()

    def _build_metric(self, name: str, description: str, labels: Sequence[str], samples: _Samples) -> Metric:
        metric_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = metric_type(f"streamrare_{name}", description, labels=[*labels, *self.constant_labels])
        for label_values, value in samples:
            if value is not None:
                texts = map(_format_label, labels, label_values, strict=True)
                metric.add_metric([*texts, *self.constant_labels.values()], value)
        return metric

    def _collect_series(self) -> Iterator[Metric]:
        series, build_metric = self.latest.estimates.items(), self._build_metric
        for field, description in _ESTIMATE_GAUGES.items():
            values = ((key, getattr(record, field)) for key, record in series)
            yield build_metric(field, description, _SERIES_LABELS, values)
        totals = self.latest.new_seen_totals.items()
        yield build_metric("new_seen_total", "Never-seen symbols since the start.", _SERIES_LABELS, totals)
        times = ((key, record.time.timestamp()) for key, record in series)
        yield build_metric("step_timestamp_seconds", "End of the latest step.", _SERIES_LABELS, times)
        line_counts = (
            ((monitor, cause), getattr(record, cause))
            for (monitor, group), record in series
            if group is None
            for cause in _UNCOUNTED_CAUSES
        )
        yield build_metric(
            "uncounted_lines", "Lines not counted in the window.", ("monitor", "cause"), line_counts
        )

    def _collect_rules(self) -> Iterator[Metric]:
        statuses, build_metric = self.metrics.rule_statuses, self._build_metric
        readiness = (((status.monitor, status.group, status.rule), status.is_ready) for status in statuses)
        yield build_metric("rule_ready", "0 while a rule learns its baseline.", _RULE_LABELS, readiness)
        scores = get_growth_scores(statuses).items()
        yield build_metric("growth_score", "Evidence of growth; the rule fires at 1.", _SERIES_LABELS, scores)
        states = ((key, alert.state == "firing") for key, alert in self.latest.alerts.items())
        yield build_metric("alert_firing", "1 while a rule fires, 0 once it resolves.", _RULE_LABELS, states)
        alerts = list(map(mask_alert, self.latest.get_firing_alerts()))
        for field in ("observed", "expected"):
            values = ((get_alert_key(alert), getattr(alert, field)) for alert in alerts)
            yield build_metric(
                f"alert_{field}", f"The {field} value of a firing alert.", _RULE_LABELS, values
            )
        texts = (((*get_alert_key(alert), alert.message, format_explanation(alert)), 1) for alert in alerts)
        labels = (*_RULE_LABELS, "message", "explanation")
        yield build_metric(
            "alert_info", "The message and masked explanation of a firing alert.", labels, texts
        )


class _Endpoint:
    def __init__(self, host: str, port: int, metrics: RuntimeMetrics, state: bytes | None) -> None:
        self._latest = LatestRecords(state)
        registry = CollectorRegistry()
        registry.register(_Collector(self._latest, metrics, {}))
        # Not in a file, where these names would collide with those of the exporter that reads it.
        ProcessCollector(registry=registry)
        self._server, _ = start_http_server(port, host, registry)

    def write(self, records: Sequence[Record]) -> None:
        self._latest.update(records)

    def snapshot(self) -> bytes:
        return self._latest.snapshot()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def serve_metrics(address: str, metrics: RuntimeMetrics, state: bytes | None = None) -> Sink:
    """Serve `/metrics` until the returned sink is closed.

    Args:
        address: `PORT` or `:PORT`, both on loopback, or `HOST:PORT`.
        metrics: Read at each scrape.
        state: The previous run's snapshot, which restores the gauges and the firing alerts.

    Raises:
        InputError: `address` is malformed.
        RunError: It cannot be bound.
    """
    parts = _ADDRESS.fullmatch(address.strip())
    if parts is None or not 0 < int(parts["port"]) < 65536:
        raise InputError(f"--metrics takes a port or HOST:PORT, such as 9464, not {address!r}")
    host, port = parts["ipv6"] or parts["host"] or "127.0.0.1", int(parts["port"])
    try:
        return _Endpoint(host, port, metrics, state)
    except UnicodeError:
        raise InputError(f"--metrics names a host that cannot exist: {host!r}") from None
    except OSError as error:
        cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise RunError(f"Cannot serve metrics on port {port} of {escape_controls(host)}: {cause}") from error


class PromFile:
    """For node_exporter's textfile collector. The label `output` keeps two files' metrics distinct."""

    def __init__(self, options: files.OutputOptions) -> None:
        self._path = path = options.path.resolve()  # replace a link's target, not the link
        self._is_live, self._metrics = options.is_live, options.metrics
        self._latest = LatestRecords(options.state)
        self._collector = _Collector(self._latest, options.metrics, {"output": options.path.stem})
        self._publish_time, self._was_caught_up = -math.inf, False
        if path.exists() and not path.is_file():
            raise files.NotASeriesError(path)
        self._descriptor = files.open_locked(path, os.O_RDWR | os.O_CREAT)
        try:
            head = os.pread(self._descriptor, len(_FILE_PREFIX), 0)
            if head not in (b"", _FILE_PREFIX):
                raise files.NotASeriesError(path)
            if head and not (options.is_live or options.overwrite or options.state):
                raise files.SeriesExistsError(path)
            self.write([])
        except BaseException:
            os.close(self._descriptor)
            raise

    def write(self, records: Sequence[Record]) -> None:
        self._latest.update(records)
        is_stale = time.monotonic() - self._publish_time > _REFRESH_SECONDS
        if self._is_live and (records or is_stale or self._was_caught_up != self._metrics.is_caught_up):
            self._publish_metrics()

    def snapshot(self) -> bytes:
        return self._latest.snapshot()

    def close(self) -> None:
        if self._descriptor < 0:
            return
        try:
            if self._latest.estimates:
                self._publish_metrics()
        finally:
            os.close(self._descriptor)
            self._descriptor = -1

    def _publish_metrics(self) -> None:
        self._publish_time, self._was_caught_up = time.monotonic(), self._metrics.is_caught_up
        with (
            files.translate_write_errors(self._path),
            ExitStack() as locks,
            write_atomically(self._path, mode=_FILE_MODE, sync=False) as file,
        ):
            file.write(generate_latest(self._collector))
            # The new file is locked before it is renamed, so a second writer never finds the path unlocked.
            locked = files.open_locked(get_temp_path(self._path), os.O_RDWR)
            locks.callback(os.close, self._descriptor)
            self._descriptor = locked
