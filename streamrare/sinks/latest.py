"""The current state of every series, for the sinks that show no history."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec

from streamrare.records import AlertRecord, EstimateRecord, Record, RuleStatus
from streamrare.sinks.state import LatestRecordsState

EXPIRY_STEPS = 3
"""A series expires when it has no record in this many of its monitor's latest steps."""

type SeriesKey = tuple[str, str | None]
type AlertKey = tuple[str, str | None, str]


def get_alert_key(alert: AlertRecord) -> AlertKey:
    """Return what a firing record and its resolved record have in common."""
    return alert.monitor, alert.group, alert.rule


def get_growth_scores(statuses: Iterable[RuleStatus]) -> dict[SeriesKey, float]:
    """Return the highest growth score of each series that has one."""
    scores: dict[SeriesKey, float] = {}
    for status in statuses:
        if status.growth_score is not None:
            key = status.monitor, status.group
            scores[key] = max(status.growth_score, scores.get(key, 0))
    return scores


def select_value_series(records: Collection[EstimateRecord]) -> list[EstimateRecord]:
    """Leave out the records that only account for lines: those of `*`, and of a monitor beside its groups."""
    parents = {record.monitor for record in records if record.group is not None}
    return [
        record
        for record in records
        if record.group is not None
        or (record.monitor != "*" and (record.events or record.monitor not in parents))
    ]


class LatestRecords:
    """One thread calls `update`. The public mappings are replaced whole, so any thread may read them."""

    def __init__(self, state: bytes | None = None) -> None:
        stored = msgspec.json.decode(state or b"{}", type=LatestRecordsState)
        self.estimates = {(record.monitor, record.group): record for record in stored.estimates}
        self.alerts = {get_alert_key(alert): alert for alert in stored.alerts}
        self.new_seen_totals = dict.fromkeys(self.estimates, 0)
        """Since the process started."""
        self._step_times: dict[str, deque[datetime]] = defaultdict(lambda: deque(maxlen=EXPIRY_STEPS))
        # A restored monitor may have left the configuration. It expires if other monitors pass its deadline.
        self._restored_deadlines: dict[str, datetime] = {}
        for monitor, times in stored.step_times.items():
            self._step_times[monitor].extend(times)
            step = max((end - start for start, end in pairwise(times)), default=timedelta(hours=1))
            self._restored_deadlines[monitor] = times[-1] + EXPIRY_STEPS * step

    def update(self, records: Sequence[Record]) -> None:
        if not records:
            return
        estimates, alerts, totals = dict(self.estimates), dict(self.alerts), dict(self.new_seen_totals)
        for record in records:
            if isinstance(record, AlertRecord):
                alerts[get_alert_key(record)] = record
                continue
            key = record.monitor, record.group
            estimates[key] = record
            totals[key] = totals.get(key, 0) + (record.new_seen or 0)
            self._restored_deadlines.pop(record.monitor, None)
            if record.time not in (times := self._step_times[record.monitor]):
                times.append(record.time)
        for monitor, deadline in self._restored_deadlines.items():
            if isinstance(records[-1], EstimateRecord) and records[-1].time > deadline:
                self._step_times[monitor].clear()
        self.estimates = {
            key: record for key, record in estimates.items() if record.time in self._step_times[key[0]]
        }
        self.new_seen_totals = {key: totals[key] for key in self.estimates}
        self.alerts = {key: alert for key, alert in alerts.items() if self._is_current(alert)}

    def _is_current(self, alert: AlertRecord) -> bool:
        # A group with an empty window has no records, but its rules can still be firing.
        if alert.state == "firing" or (alert.monitor, alert.group) in self.estimates:
            return True
        times = self._step_times[alert.monitor]
        return len(times) < EXPIRY_STEPS or alert.time >= times[0]

    def get_firing_alerts(self) -> list[AlertRecord]:
        return [alert for alert in self.alerts.values() if alert.state == "firing"]

    def snapshot(self) -> bytes:
        alerts = [msgspec.structs.replace(alert, examples=[]) for alert in self.get_firing_alerts()]
        estimates = [msgspec.structs.replace(one, atoms=[], weights=[]) for one in self.estimates.values()]
        step_times = {monitor: list(times) for monitor, times in self._step_times.items() if times}
        return msgspec.json.encode(LatestRecordsState(alerts, estimates, step_times))
