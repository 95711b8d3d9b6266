"""Deciding whether an alert belongs to an incident that has already been reported."""

import re

from streamrare.alerts.rule import DAY_SECONDS, HOUR_SECONDS
from streamrare.alerts.state import Incident

_MAX_ONSET_LAG_SECONDS = HOUR_SECONDS
_MAX_UNEXPLAINED_ONSET_LAG_STEPS = 15
_MEMORY_SECONDS, _MAX_PAST_INCIDENTS = 30 * DAY_SECONDS, 64
_CRAWLER = re.compile(r"bot\b|crawl|spider|slurp|\+https?://", re.IGNORECASE)


def is_same_incident(
    incident: Incident, alert: Incident, step_seconds: float, *, was_suppressed: bool
) -> bool:
    """Whether `alert` is a further effect of `incident`: it overlaps in time, and has the same cause.

    Two alerts have the same cause if they share a significant condition. If one has none, their onsets must
    be close. An entropy shift lags its cause by up to a window, and never absorbs another rule's alert.
    An alert that `was_suppressed` and has kept growing after the end of `incident` is a new incident.
    """
    if (alert.parent, alert.group) != (incident.parent, incident.group) or alert.rule == "new_error":
        return False
    if alert.time < incident.time or (
        incident.end_time is not None and (was_suppressed or alert.onset_time >= incident.end_time)
    ):
        return False
    if alert.monitor == incident.monitor:
        return alert.rule != incident.rule and incident.rule != "entropy_shift"
    is_explained = bool(alert.signature and incident.signature)
    if is_explained and set(alert.signature).isdisjoint(incident.signature):
        return False
    if "entropy_shift" in (alert.rule, incident.rule):
        return alert.rule == "entropy_shift"
    max_lag = _MAX_ONSET_LAG_SECONDS if is_explained else _MAX_UNEXPLAINED_ONSET_LAG_STEPS * step_seconds
    return alert.onset_time <= incident.time + max_lag


def get_crawler_excess(incidents: list[Incident], alert: Incident) -> float:
    """Return the largest excess of new values that the crawler behind `alert` has caused before, or 0."""
    crawlers = {
        (field, value)
        for field, value in alert.signature
        if "agent" in field.lower() and _CRAWLER.search(value)
    }
    return max(
        (
            incident.excess
            for incident in incidents
            if (incident.parent, incident.group) == (alert.parent, alert.group)
            and not crawlers.isdisjoint(incident.signature)
        ),
        default=0.0,
    )


def evict_incidents(incidents: list[Incident], time: float) -> list[Incident]:
    """Return the open incidents, and the latest of those that ended within _MEMORY_SECONDS of `time`."""
    past = [
        each for each in incidents if each.end_time is not None and time - each.end_time <= _MEMORY_SECONDS
    ]
    return [*past[-_MAX_PAST_INCIDENTS:], *(each for each in incidents if each.end_time is None)]
