"""Telling a replacement of values, as in a deploy, from growth.

A deploy replaces pods and versions: the new values recur, and the old ones stop. That can be tested only
on an alphabet that the window samples densely, so that nearly every value recurs within minutes.
"""

from streamrare.alerts.growth.parameters import GrowthParameters
from streamrare.alerts.rule import Observation
from streamrare.alerts.state import CusumState, ReplacementTest


def can_test_replacement(state: CusumState, observation: Observation, parameters: GrowthParameters) -> bool:
    """Whether the window sampled the alphabet densely before the current run, and will slide past the run."""
    size, window_seconds = state.reference_distinct_count, observation.window_seconds
    return (
        observation.seconds < window_seconds <= parameters.max_replacement_window_seconds
        and 0 < size * window_seconds <= observation.record.events * parameters.max_recurrence_seconds
        and state.reference_singleton_count <= parameters.max_singleton_share * size
    )


def update_replacement_test(
    test: ReplacementTest,
    state: CusumState,
    observation: Observation,
    parameters: GrowthParameters,
    *,
    is_active: bool,
) -> bool | None:
    """Add a step to `test`.

    Args:
        test: Updated in place.
        state: That of the detector whose run is tested.
        observation: The step.
        parameters: Those of the rule.
        is_active: Whether new symbols still arrive faster than expected.

    Returns:
        True for growth, False for a replacement, and None while the test is undecided.
    """
    record, stats, run, size = (
        observation.record,
        observation.new_symbols,
        state.run,
        state.reference_distinct_count,
    )
    test.excess = excess = max(test.excess, run.new_count + state.aggregate.new_count - run.expected_count)
    test.quiet_seconds = 0.0 if is_active and stats.new else test.quiet_seconds + observation.seconds
    test.overlap_step_count += stats.distinct >= size + excess / 2

    # New symbols that recur much less often than the average old one are ids. Later in the window the
    # replaced symbols become singletons too.
    window_excess = excess * min(observation.window_seconds / run.seconds, 1) if run.seconds else excess
    recurred_count = window_excess - (record.singletons - state.reference_singleton_count)
    expected_recurred_count = min(state.exposure / size, window_excess)
    if (
        test.quiet_seconds < observation.window_seconds / 2
        and expected_recurred_count >= parameters.min_expected_recurrences
        and recurred_count <= parameters.max_id_recurrence_ratio * expected_recurred_count
    ):
        return True

    autoscaled_count = parameters.autoscaling_margin * (test.traffic_ratio - 1) * size
    is_large = excess - autoscaled_count >= parameters.min_recurring_excess
    has_overlap = test.overlap_step_count >= parameters.max_overlap_step_count
    if is_large and (has_overlap or excess > parameters.max_turnover * size):
        return True
    if test.quiet_seconds > observation.window_seconds:
        return is_large and record.distinct >= size + excess / 2
    return None
