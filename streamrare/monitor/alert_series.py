"""Turning the closed steps of one series into the observations of its rules."""

import math
import re
from functools import partial

from streamrare.alerts.explainer import Explainer, redact_group
from streamrare.alerts.registry import Scope
from streamrare.alerts.rule import Observation, Transition
from streamrare.alerts.rule_set import RuleSet
from streamrare.alerts.state import RuleSetState, SeriesAlertState
from streamrare.config.settings import MonitorConfig
from streamrare.counting.examples import RawExample, redact_example
from streamrare.counting.results import EMPTY_STEP, StepCounts
from streamrare.formats.batch import TEMPLATE_FIELD, RowStatus
from streamrare.monitor.windowing import WindowResult
from streamrare.records import EstimateRecord

_MAX_EXAMPLES, _MAX_EXAMPLES_AGE_STEPS = 5, 60
_MIN_STEP_EVENT_COUNT, _MIN_WINDOW_EVENT_COUNT = 20, 50
_MIN_LATE_FIELD_STEPS = 30
_INSTANCE_FIELD = re.compile(
    r"(?:^|[._])(?:pod|host|instance|node|container|replica|task|worker)(?:[._]?(?:name|u?id))?$",
    re.IGNORECASE,
)
_FIRST_UNUSABLE_STATUS = int(RowStatus.MISSING)


def has_templates(config: MonitorConfig) -> bool:
    """Whether the monitor runs the rule `new_error`."""
    return config.selection.field == (TEMPLATE_FIELD,) and "new_error" in config.alerts.rules


def compute_top_share(step: StepCounts) -> float | None:
    """Return the most frequent symbol's share of the step or, if that has too few events, of the window."""
    if (event_count := step.new_symbols.events) >= _MIN_STEP_EVENT_COUNT:
        return int(step.entries.payloads.max(initial=0)) / event_count
    if step.events >= _MIN_WINDOW_EVENT_COUNT:
        return int(step.get_snapshot().fingerprint.counts.max(initial=0)) / step.events
    return None


class AlertSeries:
    """
    Args:
        result: Any step of the series. It determines which rules run.
        explainer: That of the series' monitor.
        parent: That of the monitor that discovered the field, if any.
        state: The result of `snapshot`, to resume from.
    """

    def __init__(
        self,
        result: WindowResult,
        explainer: Explainer,
        parent: Explainer | None,
        state: SeriesAlertState | None,
    ) -> None:
        self.config, self.group = config, group = result.monitor, result.group
        state = state or SeriesAlertState(config.name, group, RuleSetState())
        scope = Scope.LINES if group is None and config.parent is None else Scope(0)
        if result.step is not None:
            scope |= Scope.SYMBOLS | (Scope.TEMPLATES if has_templates(config) else scope)
        self.rule_set, self.explainer = RuleSet(config.alerts, scope, state.rule_set), explainer
        self.step_seconds, self._last_time = result.duration_seconds, state.last_time
        self._window_seconds = (
            config.window.amount / 1000 if config.window and config.window.timed else math.inf
        )
        self._parent = parent
        delay_ms = explainer.get_start_delay_ms(parent) if parent and config.every.timed else 0
        self._is_late_field = group is None and delay_ms >= _MIN_LATE_FIELD_STEPS * config.every.amount
        self._is_instance_field = _INSTANCE_FIELD.search(explainer.field) is not None
        self._examples: list[RawExample] = list(state.examples) if config.examples else []
        self._examples_age_steps = state.examples_age_steps

    def snapshot(self) -> SeriesAlertState:
        return SeriesAlertState(
            self.config.name,
            self.group,
            self.rule_set.snapshot(),
            self._last_time,
            self.get_examples(),
            self._examples_age_steps,
        )

    def evaluate_step(
        self, result: WindowResult, record: EstimateRecord, field_count: int
    ) -> list[tuple[str, Transition]]:
        step, time, status_counts = result.step or EMPTY_STEP, result.end_ms / 1000, result.status_counts
        self.step_seconds = seconds = result.duration_seconds
        if self.group is not None and self._last_time is not None:  # an idle group has no steps
            seconds = max(seconds, time - self._last_time)
        self._last_time = time
        self._examples_age_steps += 1
        if step.raw_examples and self.config.examples:
            self._examples, self._examples_age_steps = (
                [*self._examples, *step.raw_examples][-_MAX_EXAMPLES:],
                0,
            )
        elif self._examples_age_steps > _MAX_EXAMPLES_AGE_STEPS:
            self._examples = []
        templates, block = self.explainer.templates, self._parent.block if self._parent else None
        transitions = self.rule_set.evaluate_step(
            Observation(
                time,
                seconds,
                record,
                step.new_symbols,
                sum(status_counts),
                sum(status_counts[_FIRST_UNUSABLE_STATUS:]),
                self.group is not None and not step.events,
                self._window_seconds,
                field_count,
                templates.count_errors(self.explainer.end, redact_group(self.group)) if templates else (),
                lambda: compute_top_share(step),
                partial(block.count_strata, self.explainer.field) if block else None,
                self._is_late_field,
                self._is_instance_field,
            )
        )
        if result.is_expired:
            transitions += self.rule_set.resolve_rules()
        return transitions

    def get_examples(self) -> list[str]:
        """Return the latest few new values, redacted."""
        return [redact_example(value, self.explainer.field) for value in self._examples]
