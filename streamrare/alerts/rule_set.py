"""The rules of one series, and which of them are firing."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streamrare.alerts.growth.rule import AlphabetGrowthRule
from streamrare.alerts.registry import RULES, Scope
from streamrare.alerts.rule import Observation, Readiness, Reason, Rule, Transition
from streamrare.alerts.settings import AlertSettings
from streamrare.alerts.state import RuleSetState
from streamrare.alerts.threshold import ThresholdRule, parse_threshold


def _copy_state(state: RuleSetState) -> RuleSetState:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=RuleSetState)


class RuleSet:
    """
    Args:
        settings: The configured rules.
        scope: What the series provides. Rules of another scope do not run.
        state: The result of `snapshot`. A rule that is not in it starts its warm-up.
    """

    def __init__(self, settings: AlertSettings, scope: Scope, state: RuleSetState | None = None) -> None:
        state = _copy_state(state) if state else RuleSetState()
        self._firing, self._suppressed = state.firing, state.suppressed
        self._rules: dict[str, Rule] = {}
        for name in settings.rules:
            if (definition := RULES[name]).scope in scope:
                parameters = definition.create_parameters(sensitivity=settings.sensitivity)
                self._rules[name] = definition.create_rule(parameters, state.rules.get(name))
        for threshold in map(parse_threshold, settings.thresholds):
            if (Scope.LINES if threshold.is_line_rule else Scope.SYMBOLS) in scope:
                stored: Any = state.rules.get(threshold.rule_name)
                self._rules[threshold.rule_name] = ThresholdRule(threshold, stored)

    @property
    def growth_rule(self) -> AlphabetGrowthRule | None:
        rule = self._rules.get("alphabet_growth")
        return rule if isinstance(rule, AlphabetGrowthRule) else None

    def snapshot(self) -> RuleSetState:
        states = {name: rule.state for name, rule in self._rules.items()}
        return _copy_state(RuleSetState(self._firing, states, self._suppressed))

    def evaluate_step(self, observation: Observation) -> list[tuple[str, Transition]]:
        """Run every rule on one step, and return the name and the transition of those that change state."""
        firing, transitions = self._firing, []
        for name, rule in self._rules.items():
            if transition := rule.evaluate_step(observation, name in firing):
                if transition.is_firing and name in firing:
                    transitions.append((name, Transition(Reason.SUPERSEDED)))
                transitions.append((name, transition))
        if firing:
            transitions += [
                (name, Transition(Reason.RULE_REMOVED)) for name in firing if name not in self._rules
            ]
        return self._apply_transitions(transitions) if transitions else transitions

    def resolve_rules(self) -> list[tuple[str, Transition]]:
        """Resolve every firing rule, because the series is about to be removed."""
        return self._apply_transitions([(name, Transition(Reason.SERIES_REMOVED)) for name in self._firing])

    def suppress_alert(self, name: str, max_excess: float) -> None:
        """Withdraw the transition with which the rule `name` has just fired, and its later resolution.

        `alphabet_growth` fires again if its excess of new symbols passes `max_excess` in the same episode.
        """
        if name == "alphabet_growth" and (rule := self.growth_rule) and rule.state.episode:
            rule.state.episode.suppressed_excess = max_excess
            self._firing.remove(name)
        else:
            self._suppressed.append(name)

    def was_suppressed(self, name: str) -> bool:
        """Whether the rule `name` has been held back earlier in its current episode."""
        episode = self.growth_rule.state.episode if name == "alphabet_growth" and self.growth_rule else None
        return episode is not None and episode.suppressed_excess > 0

    def iterate_readiness(self, step_seconds: float) -> Iterator[tuple[str, Readiness]]:
        return ((name, rule.get_readiness(step_seconds)) for name, rule in self._rules.items())

    def _apply_transitions(self, transitions: list[tuple[str, Transition]]) -> list[tuple[str, Transition]]:
        reported = [(name, transition) for name, transition in transitions if name not in self._suppressed]
        for name, transition in transitions:
            if transition.is_firing:
                self._firing.append(name)
            else:
                self._firing.remove(name)
        self._suppressed = [name for name in self._suppressed if name in self._firing]
        return reported
