"""The rule `new_error`: a never-seen error template recurs, in a log that rarely has a new template."""

import msgspec

from streamrare.alerts.rule import HOUR_SECONDS, Observation, Readiness, Reason, Transition
from streamrare.alerts.state import NewErrorState


class NewErrorParameters(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: float = 1.0
    min_occurrence_count: int = 3
    warm_up_step_count: int = 60
    warm_up_seconds: float = 6 * HOUR_SECONDS
    """The warm-up ends after `warm_up_step_count` steps with lines, or once those steps cover this long."""
    max_singletons_per_step: float = 0.1
    """The alphabet is saturated if the history has at most this many one-step templates per step."""
    max_memory_step_count: int = 600
    firing_step_count: int = 60
    firing_seconds: float = 6 * HOUR_SECONDS
    """The alert resolves after either of these, counted from the latest template that it named."""
    max_templates_per_alert: int = 5


class NewErrorRule:
    """`observed` is the number of occurrences, and `subject` the key of the template."""

    def __init__(self, parameters: NewErrorParameters, state: NewErrorState | None = None) -> None:
        self._parameters = parameters
        self.state = state or NewErrorState()

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, parameters = self.state, self._parameters
        transition = (
            self._find_template(observation) if observation.error_templates or state.handled_keys else None
        )
        if observation.line_count:
            state.step_count += 1
            state.seconds += observation.seconds
        stats = observation.new_symbols
        step_count = max(stats.history_steps, min(state.step_count, parameters.max_memory_step_count))
        state.is_saturated = stats.history_rare[0] <= max(parameters.max_singletons_per_step * step_count, 2)
        if transition or not is_firing:
            return transition
        state.firing_step_count += 1
        if (
            state.firing_step_count >= parameters.firing_step_count
            or state.firing_step_count * observation.seconds >= parameters.firing_seconds
            or observation.is_idle
        ):
            state.named_count = 0
            return Transition(Reason.ACCEPTED)
        return None

    def get_readiness(self, step_seconds: float) -> Readiness:
        state, parameters = self.state, self._parameters
        if self._is_warm:
            return Readiness(state.is_saturated)
        remaining_seconds = (parameters.warm_up_step_count - state.step_count) * step_seconds
        return Readiness(False, min(remaining_seconds, parameters.warm_up_seconds - state.seconds))

    @property
    def _is_warm(self) -> bool:
        state, parameters = self.state, self._parameters
        return (
            state.step_count >= parameters.warm_up_step_count or state.seconds >= parameters.warm_up_seconds
        )

    def _find_template(self, observation: Observation) -> Transition | None:
        """Return a transition for the first template that recurs and has not been handled."""
        state, parameters = self.state, self._parameters
        keys = [template.key for template in observation.error_templates]
        can_fire = (
            self._is_warm and state.is_saturated and state.named_count < parameters.max_templates_per_alert
        )
        state.handled_keys = [key for key in keys if key in state.handled_keys or not can_fire]
        min_count = max(parameters.min_occurrence_count / parameters.sensitivity, 1)
        for key, count in observation.error_templates:
            if count >= min_count and key not in state.handled_keys:
                state.handled_keys.append(key)
                state.named_count += 1
                state.firing_step_count = 0
                return Transition(Reason.DETECTED, count, 0.0, count / min_count, subject=key)
        return None
