"""The rule `entropy_shift`: the entropy of the window has left its usual range."""

import math

import msgspec

from streamrare.alerts.rule import DAY_SECONDS, WEEK_SECONDS, Observation, Readiness, Reason, Transition
from streamrare.alerts.state import EntropyState
from streamrare.alerts.statistics import update_ewma
from streamrare.records import EstimateRecord


class EntropyParameters(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: float = 1.0
    min_event_count: int = 100
    min_shift_nats: float = 0.5
    """A factor of 1.65 in the effective number of symbols."""
    min_rise_nats: float = 0.75
    """Above log 2, which is the rise while a deploy has both old and new values in the window."""
    multiplicity_gain: float = 1 / 3
    """The limit is multiplied by 1 plus this times the logarithm of the number of discovered fields."""
    max_deviation: float = 5.0
    """In standard deviations."""
    warm_up_step_count: int = 20
    warm_up_window_count: int = 6
    memory_seconds: float = WEEK_SECONDS
    memory_step_count: int = 100
    acceptance_seconds: float = DAY_SECONDS
    acceptance_step_count: int = 24


class EntropyShiftRule:
    def __init__(self, parameters: EntropyParameters, state: EntropyState | None = None) -> None:
        self._parameters = parameters
        self.state = state or EntropyState()

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, parameters, record = self.state, self._parameters, observation.record
        entropy = record.entropy
        if is_firing:
            if observation.is_idle:
                return Transition(Reason.SERIES_REMOVED)
            state.firing_step_count += 1
            state.firing_seconds += observation.seconds
            if (
                state.firing_seconds >= parameters.acceptance_seconds
                and state.firing_step_count >= parameters.acceptance_step_count
            ):
                state.step_count, state.window_count = 0, 0.0
                return Transition(Reason.ACCEPTED, entropy, state.mean, seconds=state.firing_seconds)
        if entropy is None or record.events < parameters.min_event_count:
            return None
        shift = abs(entropy - state.mean)
        min_shift = parameters.min_rise_nats if entropy > state.mean else parameters.min_shift_nats
        limit = max(min_shift, parameters.max_deviation * math.sqrt(state.variance))
        limit *= (
            1 + parameters.multiplicity_gain * math.log(observation.field_count)
        ) / parameters.sensitivity
        if is_firing:
            return (
                None
                if shift > limit / 2
                else Transition(Reason.RECOVERED, entropy, state.mean, shift / limit)
            )
        if (
            shift > limit
            and self._is_warm
            and (score := self._compute_min_shift(record, entropy) / limit) > 1
        ):
            state.firing_step_count, state.firing_seconds = 0, 0.0
            seconds = min(observation.window_seconds, parameters.memory_seconds)
            return Transition(Reason.DETECTED, entropy, state.mean, score, seconds, record.events)
        self._update_baseline(observation, entropy)
        return None

    def get_readiness(self, step_seconds: float) -> Readiness:
        state, parameters = self.state, self._parameters
        if self._is_warm or not state.window_count:
            return Readiness(self._is_warm)
        step_count = state.step_count * parameters.warm_up_window_count / state.window_count
        return Readiness(
            False, (max(step_count, parameters.warm_up_step_count) - state.step_count) * step_seconds
        )

    @property
    def _is_warm(self) -> bool:
        state, parameters = self.state, self._parameters
        return (
            state.step_count >= parameters.warm_up_step_count
            and state.window_count >= parameters.warm_up_window_count
        )

    def _compute_min_shift(self, record: EstimateRecord, entropy: float) -> float:
        """Return the shift that remains beyond the estimate's interval and the effect of volume.

        Where symbols are rare, k times the events show up to log k more entropy.
        """
        state = self.state
        log_volume_ratio = math.log(record.events) - state.mean_log_events
        if entropy > state.mean:
            return (record.entropy_low or entropy) - state.mean - max(log_volume_ratio, 0)
        return state.mean - (record.entropy_high or entropy) + min(log_volume_ratio, 0)

    def _update_baseline(self, observation: Observation, entropy: float) -> None:
        state, parameters, event_count = self.state, self._parameters, observation.record.events
        state.step_count += 1
        state.window_count += observation.new_symbols.events / event_count
        min_weight = min(observation.seconds / parameters.memory_seconds, 1 / parameters.memory_step_count)
        weight = max(1 / state.step_count, min_weight)
        state.variance = (1 - weight) * (state.variance + weight * (entropy - state.mean) ** 2)
        state.mean = update_ewma(state.mean, entropy, weight)
        state.mean_log_events = update_ewma(state.mean_log_events, math.log(event_count), weight)
