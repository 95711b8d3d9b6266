"""From the closed steps of every series to alert records: rules, then explanations, then incidents."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.alerts.explainer import Explainer, Explanation
from streamrare.alerts.formatting import format_message
from streamrare.alerts.incidents import evict_incidents, get_crawler_excess, is_same_incident
from streamrare.alerts.registry import RULES, Scope
from streamrare.alerts.rule import Reason, Transition
from streamrare.alerts.sampling import RowBatch, decode_rows
from streamrare.alerts.state import AlertEvaluatorState as AlertEvaluatorState
from streamrare.alerts.state import ExplainerState, Incident
from streamrare.config.settings import MonitorConfig
from streamrare.formats.batch import ContextReader, Projection
from streamrare.monitor.alert_series import AlertSeries, has_templates
from streamrare.monitor.windowing import WindowResult
from streamrare.records import AlertRecord, EstimateRecord, RuleStatus

_INCIDENT_RULES = ("new_error", "alphabet_growth", "entropy_shift")
"""The rules whose alerts are explained and grouped, in order of precedence."""
_SUPPRESSED_EXCESS_FACTOR = 2.0
_MIN_RELATED_SCORE = 0.4

type _SeriesKey = tuple[str, str | None]


class AlertEvaluator:
    """Runs the rules of every series of a run. It is not thread-safe.

    Args:
        state: The result of `snapshot`, to resume from.
    """

    def __init__(self, state: AlertEvaluatorState | None = None) -> None:
        state = state or AlertEvaluatorState([])
        self._stored = {(series.monitor, series.group): series for series in state.series}
        self._series: dict[_SeriesKey, AlertSeries] = {}
        self._explainers = {name: Explainer(stored) for name, stored in state.explainers.items()}
        self._incidents = list(map(msgspec.structs.replace, state.incidents))
        self._field_counts = dict(state.field_counts)
        self._undecoded: dict[str, set[Explainer]] = {}
        """By parent, the explainers that hold rows of its latest batch."""

    def snapshot(self) -> AlertEvaluatorState:
        for parent in list(self._undecoded):
            self._decode_samples(parent)
        return AlertEvaluatorState(
            [*self._stored.values(), *(series.snapshot() for series in self._series.values())],
            {name: explainer.snapshot() for name, explainer in self._explainers.items()},
            list(map(msgspec.structs.replace, self._incidents)),
            dict(self._field_counts),
        )

    def list_monitors(self) -> set[str]:
        return {name for name, _ in (*self._stored, *self._series)} | self._explainers.keys()

    def list_statuses(self) -> list[RuleStatus]:
        """Return the status of each rule of each series that has had a step since construction."""
        return [
            RuleStatus(monitor=monitor, group=group, rule=name, **readiness._asdict())
            for (monitor, group), series in self._series.items()
            for name, readiness in series.rule_set.iterate_readiness(series.step_seconds)
        ]

    def remove_monitor(self, name: str, time: datetime) -> list[AlertRecord]:
        """Drop the series of the monitor `name`, and resolve at `time` what is firing in them."""
        alerts = []
        for key in [key for key in (*self._stored, *self._series) if key[0] == name]:
            state = (self._stored.pop(key, None) or self._series.pop(key).snapshot()).rule_set
            rules = [rule for rule in state.firing if rule not in state.suppressed]
            alerts += [
                self._resolve_alert(time, key, rule, Transition(Reason.SERIES_REMOVED)) for rule in rules
            ]
        self._explainers.pop(name, None)
        return alerts

    def observe_rows(
        self,
        config: MonitorConfig,
        projection: Projection,
        times: NDArray[np.int64],
        is_new: NDArray[np.bool_],
        read_context: ContextReader | None,
        row_indices: NDArray[np.intp] | None = None,
    ) -> None:
        """Sample the rows of one batch, before the steps that they close are evaluated.

        Args:
            config: The monitor that counted the rows. A parent must come before its discovered fields.
            projection: The rows, in step order.
            times: Their epoch milliseconds.
            is_new: Which of them have a symbol that is new in their step.
            read_context: Decodes rows of the batch. It is kept until the next batch, and called for few rows.
            row_indices: The index that `read_context` takes for each row, if it is not the row's own.
        """
        if not len(times) or not (config.alerts.rules or config.alerts.thresholds):
            return
        if config.parent is None:
            self._decode_samples(config.name)
        explainer = self._get_explainer(config)
        self._undecoded.setdefault(config.parent or config.name, set()).add(explainer)
        batch = RowBatch(
            explainer.field, projection, times, projection.statuses == 0, is_new, read_context, row_indices
        )
        explainer.add_rows(
            batch,
            config.every,
            keep_values=config.examples,
            parent=self._explainers[config.parent] if config.parent else None,
            has_templates=has_templates(config),
        )

    def evaluate_steps(self, steps: Sequence[tuple[WindowResult, EstimateRecord]]) -> list[AlertRecord]:
        """Run the rules on all the series whose steps end at the same time, and return the alerts."""
        alerts: list[AlertRecord] = []
        candidates: list[tuple[AlertSeries, str, Transition]] = []
        field_counts: dict[str, int] = {}
        for result, record in steps:
            if result.group is None:
                config = result.monitor
                explainer = self._explainers.get(config.name) or self._get_explainer(config)
                explainer.advance_position(result.end_ms, result.status_counts[0])
                if config.parent and (record.events or result.step is None):
                    field_counts[config.parent] = field_counts.get(config.parent, 0) + 1
        self._field_counts |= field_counts
        for result, record in steps:
            key = result.monitor.name, result.group
            if (series := self._series.get(key)) is None:
                explainer = self._get_explainer(result.monitor)
                parent = self._explainers.get(result.monitor.parent or "")
                series = self._series[key] = AlertSeries(
                    result, explainer, parent, self._stored.pop(key, None)
                )
            field_count = self._field_counts.get(result.monitor.parent or "", 1)
            for rule, transition in series.evaluate_step(result, record, field_count):
                if not transition.is_firing:
                    alerts.append(self._resolve_alert(record.time, key, rule, transition))
                elif rule in _INCIDENT_RULES:
                    candidates.append((series, rule, transition))
                else:
                    alerts.append(_build_alert(record.time, key, rule, transition))
                    if rule not in RULES or RULES[rule].scope is not Scope.LINES:
                        alerts[-1].examples = series.get_examples()
            if result.is_expired:
                del self._series[key]
        return alerts + self._report_incidents(candidates, steps[0][1].time) if candidates else alerts

    def _get_explainer(self, config: MonitorConfig) -> Explainer:
        if (explainer := self._explainers.get(config.name)) is None:
            selection = config.selection
            state = ExplainerState(
                ",".join(selection.field) or config.name, list(selection.group_by), config.every.timed
            )
            explainer = self._explainers[config.name] = Explainer(state)
        if not config.examples:
            explainer.remove_values()
        return explainer

    def _decode_samples(self, parent: str) -> None:
        decode_rows(row for explainer in self._undecoded.pop(parent, ()) for row in explainer.list_rows())

    def _resolve_alert(
        self, time: datetime, key: _SeriesKey, rule: str, transition: Transition
    ) -> AlertRecord:
        alert = _build_alert(time, key, rule, transition)
        for incident in self._incidents:
            if incident.end_time is None and (incident.monitor, incident.group, incident.rule) == (
                *key,
                rule,
            ):
                incident.end_time = time.timestamp()
                incident.excess = max(incident.excess, _compute_excess(rule, transition))
                alert.shape = incident.shape if rule == "new_error" else None
        return alert

    def _report_incidents(
        self, candidates: list[tuple[AlertSeries, str, Transition]], time: datetime
    ) -> list[AlertRecord]:
        """Return one alert for each incident that starts now, and suppress the other `candidates`."""
        self._incidents = evict_incidents(self._incidents, time.timestamp())
        reported: list[tuple[Incident, AlertRecord]] = []
        candidates.sort(
            key=lambda each: (_INCIDENT_RULES.index(each[1]), -each[2].score, each[0].config.name)
        )
        for series, rule, transition in candidates:
            incident, explanation = self._explain_transition(series, rule, transition, time)
            was_suppressed = series.rule_set.was_suppressed(rule)
            origin = next(
                (
                    each
                    for each in self._incidents
                    if is_same_incident(each, incident, series.step_seconds, was_suppressed=was_suppressed)
                ),
                None,
            )
            crawler_limit = _SUPPRESSED_EXCESS_FACTOR * get_crawler_excess(self._incidents, incident)
            if origin:
                series.rule_set.suppress_alert(rule, _SUPPRESSED_EXCESS_FACTOR * incident.excess)
                for each, alert in reported:
                    alert.related += [incident.monitor] * (each is origin)
            elif crawler_limit > incident.excess and rule != "new_error":
                series.rule_set.suppress_alert(rule, crawler_limit)
            else:
                alert = _build_alert(time, (incident.monitor, incident.group), rule, transition)
                alert.explanation, alert.examples = explanation.contrast.conditions, series.get_examples()
                alert.shape, alert.shape_share = explanation.shape, explanation.shape_share
                if rule == "new_error":
                    alert.examples = [alert.shape] if alert.shape else []
                self._incidents.append(incident)
                reported.append((incident, alert))
        for incident, alert in reported:
            alert.related = sorted(
                {*alert.related, *self._find_growing_fields(incident, time)} - {alert.monitor}
            )
        return [alert for _, alert in reported]

    def _find_growing_fields(self, incident: Incident, time: datetime) -> list[str]:
        """Return the fields that are on their way to an alert for the same cause as `incident`."""
        names = []
        for series in self._series.values():
            rule = series.rule_set.growth_rule
            is_sibling = (series.config.parent, series.group) == (incident.parent, incident.group)
            if is_sibling and rule and (transition := rule.measure_growth()).score >= _MIN_RELATED_SCORE:
                other, _ = self._explain_transition(series, "alphabet_growth", transition, time)
                if not set(other.signature).isdisjoint(incident.signature):
                    names.append(other.monitor)
        return names

    def _explain_transition(
        self, series: AlertSeries, rule: str, transition: Transition, time: datetime
    ) -> tuple[Incident, Explanation]:
        config, explainer = series.config, series.explainer
        parent = config.parent or config.name
        explain = {
            "new_error": explainer.explain_error,
            "alphabet_growth": explainer.explain_growth,
            "entropy_shift": explainer.explain_entropy,
        }[rule]
        explanation = explain(transition, series.group, self._explainers.get(parent, explainer))
        incident = Incident(
            parent=parent,
            monitor=config.name,
            group=series.group,
            rule=rule,
            onset_time=time.timestamp() - transition.seconds,
            time=time.timestamp(),
            excess=_compute_excess(rule, transition),
            signature=explanation.contrast.signature,
            shape=explanation.shape,
        )
        return incident, explanation


def _compute_excess(rule: str, transition: Transition) -> float:
    return (transition.observed or 0) - (transition.expected or 0.0) if rule == "alphabet_growth" else 0.0


def _build_alert(time: datetime, key: _SeriesKey, rule: str, transition: Transition) -> AlertRecord:
    return AlertRecord(
        time=time,
        monitor=key[0],
        group=key[1],
        rule=rule,
        state="firing" if transition.is_firing else "resolved",
        message=format_message(rule, transition),
        observed=transition.observed,
        expected=transition.expected,
    )
