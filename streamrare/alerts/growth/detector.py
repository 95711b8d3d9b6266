"""A CUSUM of the excess of new symbols, at one time scale."""

import math

import msgspec

from streamrare.alerts.growth.baseline import BaselineComparison, compare_aggregate, update_baseline
from streamrare.alerts.growth.parameters import GrowthParameters, TimeScale
from streamrare.alerts.rule import HOUR_SECONDS, Observation
from streamrare.alerts.state import CusumState, RunTotals, StepAggregate
from streamrare.alerts.statistics import update_cusum, update_ewma

_MIN_KNOWN_COUNT = 10
_REPEAT_TRAFFIC_DEVIATION = -2.0


class CusumDetector:
    """Sums steps into aggregates, so that a stream of a few events per step can be tested too."""

    def __init__(self, state: CusumState, scale: TimeScale, parameters: GrowthParameters) -> None:
        self.state, self.scale, self._parameters = state, scale, parameters

    @property
    def is_warm(self) -> bool:
        return self.state.committed_baseline.aggregate_count >= self.scale.warm_up_aggregate_count

    @property
    def is_saturated(self) -> bool:
        return self.is_warm and self.state.committed_baseline.new_count < self._parameters.saturated_count

    def add_step(self, observation: Observation, dilution: float) -> bool:
        """Add a step to the open aggregate, and return whether the aggregate is complete.

        Args:
            observation: The step.
            dilution: The history's events divided by those that were not repeat traffic.
        """
        state, stats = self.state, observation.new_symbols
        aggregate = state.aggregate
        aggregate.seconds += observation.seconds
        if event_count := stats.events:
            known_count = stats.distinct - stats.new if stats.distinct > stats.new else 0
            state.exposure += (state.run.new_count + aggregate.new_count) * event_count
            aggregate.history_singleton_count = singleton_count = stats.history_rare[0]
            aggregate.event_count += event_count
            aggregate.new_count += stats.new
            aggregate.forecast += (observation.record.new_expected or 0.0) * dilution
            aggregate.known_count += known_count * stats.sampling_rate
            history_known_count = max(stats.history_incidences - singleton_count, 1)
            aggregate.implied_event_count += (
                stats.history_events / dilution * known_count / (history_known_count + known_count)
            )
            if stats.sampling_rate < aggregate.sampling_rate:
                aggregate.sampling_rate = stats.sampling_rate
        return aggregate.seconds >= HOUR_SECONDS or aggregate.event_count >= self.scale.max_event_count

    def compute_cusum(self) -> float:
        """Return the value that the CUSUM would have if the open aggregate closed now."""
        return self._compute_cusum(self._compare_aggregate()) if self.is_warm else 0.0

    def close_aggregate(self, observation: Observation, *, is_frozen: bool, keep_run: bool) -> float:
        """Update the CUSUM and the baseline.

        Args:
            observation: The aggregate's last step.
            is_frozen: An episode is open, so the baseline does not learn.
            keep_run: Continue the run even if the CUSUM falls to 0.

        Returns:
            The events of the aggregate that were repeat traffic, such as one client's flood.
        """
        state, parameters = self.state, self._parameters
        aggregate, run = state.aggregate, state.run
        if (top_share := observation.get_top_share()) is not None:
            aggregate.top_share = top_share
        comparison = self._compare_aggregate()
        cusum = self._compute_cusum(comparison) if self.is_warm else 0.0
        state.cusum = min(cusum, parameters.max_firing_cusum) if is_frozen else cusum
        if state.cusum or keep_run:
            state.run = RunTotals(
                run.seconds + aggregate.seconds,
                run.event_count + aggregate.event_count,
                run.new_count + aggregate.new_count,
                run.expected_count + comparison.expected_count,
            )
        else:
            self._start_run(observation)
        state.aggregate, state.backlog = StepAggregate(top_share=aggregate.top_share), comparison.backlog
        if not aggregate.event_count:
            return 0
        if (
            comparison.deviation < _REPEAT_TRAFFIC_DEVIATION
            and aggregate.known_count >= _MIN_KNOWN_COUNT
            and aggregate.event_count > 2 * aggregate.implied_event_count
        ):
            return aggregate.event_count - aggregate.implied_event_count
        surplus = (aggregate.new_count - comparison.forecast) / comparison.traffic
        state.recent_surplus = update_ewma(state.recent_surplus, surplus, parameters.surplus_weight)
        if not is_frozen:
            state.candidate_baseline = update_baseline(
                state.candidate_baseline, aggregate, comparison, parameters, is_warm=self.is_warm
            )
            if state.cusum <= parameters.max_commit_cusum:
                state.committed_baseline = state.candidate_baseline
        return 0

    def shorten_warm_up(self, step_seconds: float) -> None:
        """End the warm-up if it has had a step per required aggregate, and almost no new symbols."""
        state, required_count = self.state, self.scale.warm_up_aggregate_count
        baseline = state.committed_baseline
        if (
            baseline.aggregate_count < required_count
            and baseline.aggregate_count * baseline.seconds >= required_count * step_seconds
            and baseline.aggregate_count * baseline.traffic >= self.scale.max_event_count
            and baseline.new_count < self._parameters.max_short_warm_up_share * baseline.traffic
        ):
            baseline = msgspec.structs.replace(baseline, aggregate_count=required_count)
            state.committed_baseline = state.candidate_baseline = baseline

    def reset_cusum(self, observation: Observation, *, accept_rate: bool) -> None:
        """Set the CUSUM to 0. With `accept_rate`, the recent rate of new symbols becomes the baseline."""
        state = self.state
        baseline = state.candidate_baseline
        if accept_rate:
            new_count = max(baseline.new_count, baseline.forecast + state.recent_surplus * baseline.traffic)
            baseline = msgspec.structs.replace(baseline, new_count=new_count)
        state.committed_baseline = state.candidate_baseline = baseline
        state.cusum = 0.0
        self._start_run(observation)
        expected_count = round(self._compare_aggregate().expected_count)
        state.aggregate.new_count = min(state.aggregate.new_count, expected_count)

    def _start_run(self, observation: Observation) -> None:
        state, record = self.state, observation.record
        state.run, state.exposure = RunTotals(), 0.0
        state.reference_distinct_count, state.reference_singleton_count = record.distinct, record.singletons

    def _compare_aggregate(self) -> BaselineComparison:
        state = self.state
        return compare_aggregate(
            state.aggregate, state.committed_baseline, state.backlog, self.scale, self._parameters
        )

    def _compute_cusum(self, comparison: BaselineComparison) -> float:
        state, parameters = self.state, self._parameters
        baseline, aggregate, run = state.committed_baseline, state.aggregate, state.run
        slack = 1.0
        if comparison.prior_count < 1:
            # Where new symbols are very rare, a short aggregate without one is weak evidence.
            run_rate = run.new_count * aggregate.seconds / run.seconds if run.seconds else 0.0
            slacks = (
                math.sqrt(comparison.expected_count / parameters.saturated_count),
                aggregate.seconds / parameters.slack_seconds,
                run_rate / 4,
            )
            slack = min(max(parameters.min_slack, *slacks), 1.0)
        autocorrelation = min(max(baseline.covariance / max(baseline.variance, 1), 0), 1)
        slack += self.scale.autocorrelation_slack * autocorrelation**2
        return update_cusum(
            state.cusum, comparison.deviation - slack, parameters.linear_limit, parameters.log_scale
        )
