"""The records of a saved series, arranged by series and by alert episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from streamrare.records import AlertRecord, EstimateRecord
from streamrare.sinks.latest import AlertKey, get_alert_key, select_value_series
from streamrare.sinks.text import format_series_name, redact_alert

GROWTH_RULE = "alphabet_growth"


@dataclass(slots=True)
class Episode:
    """An alert from firing to resolved. A rotated series may hold only one end of it."""

    alert: AlertRecord
    start: datetime | None
    end: datetime | None = None


@dataclass(slots=True)
class Series:
    last: EstimateRecord
    estimates: pa.Table
    new_count: int | None
    """Never-seen values in the steps that have a forecast."""
    expected_new_count: float | None
    episodes: list[Episode] = field(default_factory=list)
    related_episodes: list[Episode] = field(default_factory=list)
    """Alerts of other monitors that name this one."""

    @property
    def name(self) -> str:
        return format_series_name(self.last.monitor, self.last.group)

    @property
    def is_firing(self) -> bool:
        return any(episode.end is None for episode in self.episodes)

    @property
    def peak_growth(self) -> float:
        """The highest ratio of observed to expected new values in a growth alert, or 0."""
        alerts = (episode.alert for episode in self.episodes if episode.alert.rule == GROWTH_RULE)
        return max(((alert.observed or 1) / max(alert.expected or 1, 1) for alert in alerts), default=0)


def _convert_rows[R](table: pa.Table, record_type: type[R]) -> list[R]:
    rows = ({name: cell for name, cell in row.items() if cell is not None} for row in table.to_pylist())
    return [msgspec.convert(row, record_type) for row in rows]


def pair_alerts(records: pa.Table) -> list[Episode]:
    """Match each firing record in `records` with its resolved record."""
    episodes = []
    firing: dict[AlertKey, Episode] = {}
    for alert in _convert_rows(records.filter(pc.field("type") == "alert").sort_by("time"), AlertRecord):
        key = get_alert_key(alert)
        # Release 0.1.0 redacted less.
        redacted = msgspec.structs.replace(redact_alert(alert), group=alert.group)
        if alert.state == "firing" and key not in firing:
            firing[key] = Episode(redacted, alert.time)
            episodes.append(firing[key])
        elif alert.state == "resolved" and key in firing:
            firing.pop(key).end = alert.time
        elif alert.state == "resolved":
            episodes.append(Episode(redacted, None, alert.time))
    return episodes


def _get_rank(series: Series) -> tuple[float, ...]:
    excess = (series.new_count or 0) - (expected := series.expected_new_count or 0)
    excess_ratio = round(max(excess, 0) / (expected + 100), 1)
    has_alerts = bool(series.episodes), bool(series.related_episodes)
    return series.peak_growth, series.is_firing, *has_alerts, excess_ratio, series.last.distinct


def rank_series(records: pa.Table, episodes: Sequence[Episode]) -> list[Series]:
    """Return one entry per monitor and group, the strongest growth first."""
    estimates = records.filter(pc.field("type") == "estimate").sort_by(
        [("monitor", "ascending"), ("group", "ascending"), ("time", "ascending")]
    )
    new_seen = pc.if_else(
        estimates["new_expected"].is_valid(), estimates["new_seen"], pa.scalar(None, pa.int64())
    )
    assert isinstance(new_seen, pa.ChunkedArray)
    rows = estimates.select(["monitor", "group", "events", "new_expected"]).append_column(
        "new_seen", new_seen
    )
    spans = (
        rows.append_column("row", pa.arange(0, len(rows)))
        .group_by(["monitor", "group"], use_threads=False)
        .aggregate(
            [("row", "min"), ("row", "max"), ("events", "max"), ("new_seen", "sum"), ("new_expected", "sum")]
        )
    )
    last_records = _convert_rows(estimates.take(spans["row_max"]), EstimateRecord)
    series, peak_records = {}, []
    for last, span in zip(last_records, spans.to_pylist(), strict=True):
        steps = estimates[span["row_min"] : span["row_max"] + 1]
        series[last.monitor, last.group] = Series(last, steps, span["new_seen_sum"], span["new_expected_sum"])
        peak_records.append(msgspec.structs.replace(last, events=span["events_max"]))
    for episode in episodes:
        alert = episode.alert
        if owner := series.get((alert.monitor, alert.group)):
            owner.episodes.append(episode)
        for monitor in alert.related:
            if related := series.get((monitor, alert.group)):
                related.related_episodes.append(episode)
    selected = (series[record.monitor, record.group] for record in select_value_series(peak_records))
    return sorted(selected, key=_get_rank, reverse=True)
