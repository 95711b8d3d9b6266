"""The rule `silence`: no line has arrived for much longer than the input usually pauses."""

import msgspec

from streamrare.alerts.rule import (
    DAY_SECONDS,
    HOUR_SECONDS,
    WEEK_SECONDS,
    Observation,
    Readiness,
    Reason,
    Transition,
)
from streamrare.alerts.state import SilenceState
from streamrare.alerts.statistics import update_second_maximum


class SilenceParameters(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: float = 1.0
    margin: float = 2.0
    """The timeout exceeds the usual pause by this multiple of it."""
    min_step_count: int = 3
    warm_up_step_count: int = 20
    warm_up_timeout_seconds: float = HOUR_SECONDS
    """The minimum timeout until `warm_up_step_count` steps have had lines."""
    seasonal_periods_seconds: tuple[int, ...] = (DAY_SECONDS, WEEK_SECONDS)
    seasonal_tolerance: float = 0.25
    """A past silence is extended at both ends by this fraction of its length."""
    max_past_silences: int = 64


class SilenceRule:
    """`observed` is the length of the silence in seconds, and `expected` a bound on the usual pause."""

    def __init__(self, parameters: SilenceParameters, state: SilenceState | None = None) -> None:
        self._parameters = parameters
        self.state = state or SilenceState()

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, parameters = self.state, self._parameters
        if observation.line_count:
            seconds = self._end_silence(observation)
            return Transition(Reason.RECOVERED, seconds, seconds=seconds) if is_firing else None
        state.silent_step_count += 1
        state.silent_seconds = seconds = state.silent_seconds + observation.seconds
        pause = state.pauses.second_maximum
        timeout = pause * (1 + parameters.margin / parameters.sensitivity)
        if state.active_step_count < parameters.warm_up_step_count:
            timeout = max(timeout, parameters.warm_up_timeout_seconds)
        step_score = state.silent_step_count * parameters.sensitivity / parameters.min_step_count
        if is_firing or seconds <= timeout or step_score < 1:
            return None
        state.timeout_seconds = state.timeout_seconds or seconds
        if self._is_seasonal(observation.time):
            return None
        reason = Reason.DETECTED if state.active_step_count else Reason.NO_BASELINE
        score = min(seconds / timeout, step_score) if timeout else step_score
        return Transition(reason, seconds, pause and pause + observation.seconds, score, seconds)

    def get_readiness(self, step_seconds: float) -> Readiness:
        return Readiness()

    def _end_silence(self, observation: Observation) -> float:
        """Return the length of the silence that this step ends, which may be 0."""
        state = self.state
        seconds = pause = state.silent_seconds
        if state.timeout_seconds:
            end = observation.time - observation.seconds
            kept = state.past_silences[1 - self._parameters.max_past_silences :]
            state.past_silences = [*kept, (end - seconds, end)]
            # An outage counts only up to its timeout, so the timeout grows slowly with repeated outages.
            pause = 0.0 if self._is_seasonal(end - seconds / 2) else state.timeout_seconds
        update_second_maximum(state.pauses, pause, seconds + observation.seconds)
        state.active_step_count += 1
        state.silent_step_count, state.silent_seconds, state.timeout_seconds = 0, 0.0, 0.0
        return seconds

    def _is_seasonal(self, time: float) -> bool:
        """Return whether the input was also silent one and two periods before `time`."""
        return any(
            self._was_silent(time - period) and self._was_silent(time - 2 * period)
            for period in self._parameters.seasonal_periods_seconds
        )

    def _was_silent(self, time: float) -> bool:
        radius = 0.5 + self._parameters.seasonal_tolerance
        return any(
            abs(time - (start + end) / 2) <= radius * (end - start) for start, end in self.state.past_silences
        )
