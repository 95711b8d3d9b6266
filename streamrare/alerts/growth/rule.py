"""More never-seen symbols arrive than the traffic explains.

The same test runs at two time scales. The fast one detects a step change within minutes. The hourly one
detects a ramp that the fast baseline would follow, and a small increase that persists. A third test
detects growth within one stratum of the events.
"""

import math
from collections.abc import Callable

import msgspec

from streamrare.alerts.growth.detector import CusumDetector
from streamrare.alerts.growth.parameters import GrowthParameters
from streamrare.alerts.growth.replacement import can_test_replacement, update_replacement_test
from streamrare.alerts.growth.stratified import find_growing_stratum, has_outside_growth, update_strata
from streamrare.alerts.rule import HOUR_SECONDS, Observation, Readiness, Reason, Transition
from streamrare.alerts.state import AnomalyEpisode, CusumState, GrowthState, ReplacementTest, StratumState
from streamrare.alerts.strata import StratumCounts
from streamrare.counting.fingerprint import NewSymbolStats

_MIN_HISTORY_STEPS = 2


class AlphabetGrowthRule:
    def __init__(self, parameters: GrowthParameters, state: GrowthState | None = None) -> None:
        self._parameters = parameters
        self._stratum_parameters = msgspec.structs.replace(
            parameters.strata,
            decision_threshold=parameters.strata.decision_threshold / parameters.sensitivity,
        )
        self.state = state or GrowthState()
        self._fast = CusumDetector(self.state.fast, parameters.fast, parameters)
        self._hourly = CusumDetector(self.state.hourly, parameters.hourly, parameters)

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, stats = self.state, observation.new_symbols
        state.field_count = observation.field_count
        dilution = self._update_dilution(stats)
        if stats.history_steps < _MIN_HISTORY_STEPS:
            if state.fast.candidate_baseline.aggregate_count:
                state.fast = self._fast.state = CusumState()
                state.hourly = self._hourly.state = CusumState()
                state.episode, state.strata = None, {}
            return Transition(Reason.HISTORY_EXPIRED) if is_firing else None
        episode = state.episode
        is_frozen = episode is not None and episode.stratum is None
        if self._hourly.add_step(observation, dilution):
            self._update_detector(self._hourly, observation, is_complete=True, is_frozen=is_frozen)
        is_complete, transition = self._fast.add_step(observation, dilution), None
        if observation.is_late_field and not episode:
            transition = self._test_late_field(observation, is_firing)
        if is_complete or stats.new:
            # Where new symbols are very rare, each step that has one is a separate piece of evidence.
            is_complete = is_complete or self._fast.is_saturated
            self._update_detector(self._fast, observation, is_complete=is_complete, is_frozen=is_frozen)
            if is_complete:
                self._fast.shorten_warm_up(observation.seconds)
        if observation.count_strata:
            self._update_strata(observation, observation.count_strata)
        if is_firing and episode and state.episode is not episode:
            return Transition(Reason.SUPERSEDED)
        return self._update_episode(state.episode, observation, is_firing) if state.episode else transition

    def get_readiness(self, step_seconds: float) -> Readiness:
        score = max(
            self._compute_score(detector, detector.state.cusum) for detector in (self._fast, self._hourly)
        )
        if self._fast.is_warm:
            return Readiness(growth_score=self._bound_score(score))
        baseline, aggregate, scale = (
            self.state.fast.committed_baseline,
            self.state.fast.aggregate,
            self._fast.scale,
        )
        seconds = baseline.seconds or step_seconds
        if aggregate.event_count and not baseline.aggregate_count:
            seconds = min(aggregate.seconds * scale.max_event_count / aggregate.event_count, HOUR_SECONDS)
        remaining_count = scale.warm_up_aggregate_count - baseline.aggregate_count
        return Readiness(False, max(remaining_count * seconds - aggregate.seconds, step_seconds), 0.0)

    def measure_growth(self) -> Transition:
        """Return the numbers of the detector that is closest to firing, with its open aggregate included."""
        scores = [
            (self._compute_score(each, each.compute_cusum()), each.state)
            for each in (self._fast, self._hourly)
        ]
        score, state = max(scores, key=lambda pair: pair[0])
        seconds, event_count = (
            state.run.seconds + state.aggregate.seconds,
            state.run.event_count + state.aggregate.event_count,
        )
        return Transition(Reason.DETECTED, score=score, seconds=seconds, event_count=event_count)

    def _bound_score(self, score: float) -> float:
        """Return a score that is at least 1 during an episode, unless the episode may be a replacement."""
        if (episode := self.state.episode) is None:
            return score
        return min(score, 0.99) if episode.replacement_test else max(score, 1.0)

    def _compute_score(self, detector: CusumDetector, cusum: float) -> float:
        parameters = self._parameters
        margin = parameters.multiplicity_gain * math.log(self.state.field_count)
        return cusum * parameters.sensitivity / (detector.scale.decision_threshold + margin)

    def _update_dilution(self, stats: NewSymbolStats) -> float:
        """Return the history's events divided by those that were not repeat traffic.

        Repeat traffic lowers the forecast per event for as long as the history holds it, and the normal
        traffic after it would look like growth.
        """
        state = self.state.repeat_traffic
        state.step_count += stats.events > 0
        if not state.hours:
            return 1.0
        if state.step_count - state.hours[0][0] > stats.history_steps:
            state.hours = [hour for hour in state.hours if state.step_count - hour[0] <= stats.history_steps]
        normal_count = stats.history_events - sum(event_count for _, event_count in state.hours)
        return stats.history_events / max(normal_count, stats.history_incidences, 1)

    def _update_detector(
        self, detector: CusumDetector, observation: Observation, *, is_complete: bool, is_frozen: bool
    ) -> None:
        state, parameters, is_hourly = self.state, self._parameters, detector is self._hourly
        can_start = (is_hourly or observation.new_symbols.new) and (
            not state.episode or state.episode.is_spreading
        )
        if can_start and self._compute_score(detector, detector.compute_cusum()) > 1:
            state.episode = AnomalyEpisode(
                observation.time, is_hourly, self._get_seasonal_excess(observation)
            )
            if can_test_replacement(detector.state, observation, parameters):
                state.episode.replacement_test = ReplacementTest()
            is_complete = True
        if not is_complete or not (detector.state.aggregate.event_count or is_frozen):
            return
        episode, traffic = state.episode, state.repeat_traffic
        keep_run = bool(episode and episode.replacement_test and episode.is_hourly == is_hourly)
        repeated_count = detector.close_aggregate(observation, is_frozen=is_frozen, keep_run=keep_run)
        if repeated_count and is_hourly and len(traffic.hours) < parameters.max_repeat_traffic_hours:
            traffic.hours.append((traffic.step_count, repeated_count))

    def _test_late_field(self, observation: Observation, is_firing: bool) -> Transition | None:
        """Fire on a late field whose values do not recur, and resolve when its warm-up ends."""
        parameters, aggregate = self._parameters, self.state.fast.aggregate
        if self._fast.is_warm:
            return Transition(Reason.ACCEPTED) if is_firing else None
        event_count = aggregate.event_count
        if (
            observation.is_late_field
            and not is_firing
            and event_count >= parameters.min_late_field_event_count
            and aggregate.new_count >= parameters.min_late_field_new_share * event_count
        ):
            return Transition(
                Reason.NO_BASELINE, aggregate.new_count, 0.0, 1.0, aggregate.seconds, event_count
            )
        return None

    def _update_strata(
        self, observation: Observation, count_strata: Callable[[], StratumCounts | None]
    ) -> None:
        state, parameters = self.state, self._stratum_parameters
        baseline = state.fast.committed_baseline
        if baseline.new_count <= parameters.min_new_share * baseline.traffic:
            state.strata.clear()
        elif counts := count_strata():
            update_strata(state.strata, counts, parameters, is_frozen=state.episode is not None)
            if (episode := state.episode) and episode.stratum and episode.stratum in state.strata:
                episode.is_spreading = has_outside_growth(state.strata, episode.stratum, counts, parameters)
            elif not episode and (key := find_growing_stratum(state.strata, parameters)):
                excess = self._get_seasonal_excess(observation)
                state.episode = AnomalyEpisode(observation.time, False, excess, stratum=key)

    def _get_seasonal_excess(self, observation: Observation) -> float:
        """Return the excess that is normal for an episode that starts now: 0 without one in each of the
        last two periods.
        """
        parameters = self._parameters

        def get_excess(time: float, period: int) -> float:
            tolerance = max(observation.seconds, parameters.seasonal_tolerance * period)
            past = self.state.past_episodes
            return max((excess for start, excess in past if abs(start - time) <= tolerance), default=0.0)

        excesses = [
            min(get_excess(observation.time - lag * period, period) for lag in (1, 2))
            for period in parameters.seasonal_periods_seconds
            if period >= parameters.min_steps_per_period * observation.seconds
        ]
        return parameters.seasonal_excess_factor * max([0.0, *excesses])

    def _update_episode(
        self, episode: AnomalyEpisode, observation: Observation, is_firing: bool
    ) -> Transition | None:
        state, parameters = self.state, self._parameters
        detector = self._hourly if episode.is_hourly else self._fast
        episode.step_count += 1
        if detector.state.cusum and not episode.stratum:
            episode.totals = detector.state.run
        is_accepted = (
            observation.time - episode.start_time >= parameters.acceptance_seconds
            and episode.step_count > parameters.acceptance_step_count
        )
        is_undecided = self._test_replacement(episode, detector.state, observation)
        cusum = detector.state.cusum
        if not (cusum or is_undecided or episode.stratum):
            episode.stratum = find_growing_stratum(state.strata, self._stratum_parameters)
        if episode.stratum:
            stratum = state.strata.get(episode.stratum) or StratumState()
            cusum = stratum.cusum
            episode.totals = max(episode.totals, stratum.run, key=lambda run: run.new_count)
        totals = episode.totals
        excess = totals.new_count - totals.expected_count
        if (cusum or is_undecided) and not is_accepted and not observation.is_idle:
            if (
                is_firing
                or is_undecided
                or excess <= max(episode.suppressed_excess, parameters.min_excess / parameters.sensitivity)
            ):
                return None
            reason, score = Reason.DETECTED, max(self._compute_score(detector, detector.state.cusum), 1.0)
        else:
            state.episode = None
            kept = state.past_episodes[1 - parameters.max_past_episodes :]
            state.past_episodes = [*kept, (episode.start_time, excess)]
            self._fast.reset_cusum(observation, accept_rate=is_accepted)
            self._hourly.reset_cusum(observation, accept_rate=is_accepted)
            if is_accepted:
                state.strata.clear()
            if not is_firing:
                return None
            reason, score = Reason.ACCEPTED if is_accepted else Reason.RECOVERED, 0.0
        return Transition(
            reason,
            totals.new_count,
            totals.expected_count,
            score,
            totals.seconds,
            totals.event_count,
            episode.stratum,
        )

    def _test_replacement(self, episode: AnomalyEpisode, state: CusumState, observation: Observation) -> bool:
        """Return whether the episode may still be a replacement. A decision also sets the CUSUM."""
        if (test := episode.replacement_test) is None:
            return False
        is_active, baseline = self.state.fast.cusum > 0, self.state.fast.committed_baseline
        if observation.is_instance_field and state.run.seconds and baseline.traffic:
            traffic_ratio = state.run.event_count / state.run.seconds * baseline.seconds / baseline.traffic
            test.traffic_ratio = max(test.traffic_ratio, traffic_ratio)
        is_growth = update_replacement_test(test, state, observation, self._parameters, is_active=is_active)
        if is_growth is not None:
            episode.replacement_test, episode.totals = None, state.run
            state.cusum = max(state.cusum, self._parameters.max_firing_cusum) if is_growth else 0.0
        return is_growth is None
