"""The rule `unusable_lines`: the share of lines that cannot be counted has risen."""

import math

import msgspec

from streamrare.alerts.rule import DAY_SECONDS, HOUR_SECONDS, Observation, Readiness, Reason, Transition
from streamrare.alerts.state import UnusableLinesState
from streamrare.alerts.statistics import update_second_maximum


class UnusableLinesParameters(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: float = 1.0
    aggregate_line_count: int = 100
    hourly_aggregate_line_count: int = 20
    """The lines that complete an aggregate once it covers an hour."""
    warm_up_aggregate_count: int = 10
    min_loss: float = 0.2
    """The fraction of the usually usable lines that must become unusable."""
    recovery_aggregate_count: int = 3
    acceptance_seconds: float = DAY_SECONDS
    max_accepted_share: float = 0.9


class UnusableLinesRule:
    """`observed` and `expected` are numbers of unusable lines among `event_count` lines."""

    def __init__(self, parameters: UnusableLinesParameters, state: UnusableLinesState | None = None) -> None:
        self._parameters = parameters
        self.state = state or UnusableLinesState()

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, parameters = self.state, self._parameters
        state.line_count += observation.line_count
        state.unusable_line_count += observation.unusable_line_count
        state.seconds += observation.seconds
        is_hour = state.seconds >= HOUR_SECONDS
        if state.line_count < (
            parameters.hourly_aggregate_line_count if is_hour else parameters.aggregate_line_count
        ):
            return None
        line_count, unusable_count, seconds = state.line_count, state.unusable_line_count, state.seconds
        state.line_count, state.unusable_line_count, state.seconds = 0, 0, 0.0
        state.has_usable_line = state.has_usable_line or unusable_count < line_count
        share, usual_share = unusable_count / line_count, state.shares.second_maximum
        stddev = math.sqrt(usual_share * (1 - usual_share) / line_count)
        limit = usual_share + parameters.min_loss * (1 - usual_share) / parameters.sensitivity + 3 * stddev
        is_warm = state.aggregate_count >= parameters.warm_up_aggregate_count
        is_high = not state.has_usable_line or (is_warm and share > limit)
        if not is_firing and not is_high:
            state.aggregate_count += 1
            # A gradual rollout must not raise the limit as fast as it breaks the lines.
            max_share = usual_share + parameters.min_loss * seconds / DAY_SECONDS if is_warm else 1.0
            update_second_maximum(state.shares, min(share, max_share), seconds)
            return None
        reason = (
            self._update_recovery(share, seconds, is_high)
            if is_firing
            else self._start_firing(limit, seconds)
        )
        return reason and Transition(
            reason, unusable_count, usual_share * line_count, share / limit, seconds, line_count
        )

    def get_readiness(self, step_seconds: float) -> Readiness:
        state = self.state
        remaining_count = self._parameters.warm_up_aggregate_count - state.aggregate_count
        if remaining_count <= 0 or not state.shares.period_value_count:
            return Readiness(remaining_count <= 0)
        return Readiness(
            False, remaining_count * state.shares.period_seconds / state.shares.period_value_count
        )

    def _start_firing(self, limit: float, seconds: float) -> Reason:
        state = self.state
        state.firing_seconds, state.normal_aggregate_count = 0.0, 0
        if not state.has_usable_line:
            return Reason.NO_BASELINE
        update_second_maximum(state.shares, min(limit, self._parameters.max_accepted_share), seconds)
        return Reason.DETECTED

    def _update_recovery(self, share: float, seconds: float, is_high: bool) -> Reason | None:
        state, parameters = self.state, self._parameters
        state.firing_seconds += seconds
        state.normal_aggregate_count = 0 if is_high else state.normal_aggregate_count + 1
        if state.normal_aggregate_count >= parameters.recovery_aggregate_count:
            return Reason.RECOVERED
        if state.firing_seconds >= parameters.acceptance_seconds and share < parameters.max_accepted_share:
            state.aggregate_count = 0
            return Reason.ACCEPTED
        return None
