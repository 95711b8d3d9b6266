"""Measure `alphabet_growth` on simulated streams, beside a rule on the distinct count.

Each stream runs for nine days, with five times the traffic by day as by night, and changes at a random hour
of the sixth day. Settings are the defaults unless --hourly is given. --ablation disables one part of the
rule at a time, with both step lengths.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamrare.alerts.growth.parameters import GrowthParameters
from streamrare.alerts.growth.rule import AlphabetGrowthRule
from streamrare.alerts.rule import HOUR_SECONDS, Observation
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.estimates.novelty import forecast_new_symbols
from streamrare.formats.batch import Projection
from streamrare.monitor.alert_series import compute_top_share
from streamrare.monitor.windowing import WindowOperator
from streamrare.records import EstimateRecord
from streamrare.simulate import Source
from streamrare.units import HOUR_MS, Span

FIRST_HOUR, HOUR_COUNT = 20_000 * 24, 9 * 24
FIRST_ADDED_SYMBOL, FIRST_UNIQUE_SYMBOL, BOT_SYMBOL = 10**9, 10**10, -1
DISTINCT_RATIO = 1.15
"""The other rule fires when an hour's distinct count is this multiple of the one a day earlier."""
DEFAULT_CONFIG = MonitorConfig(name="symbol", examples=False)
HOURLY_CONFIG = MonitorConfig(name="symbol", every=Span(HOUR_MS), window=Span(12 * HOUR_MS), examples=False)


class Stream(NamedTuple):
    source: Source
    events_per_hour: int = 4000
    visit_length: int = 1
    get_offset: Callable[[int], int] = lambda hour: 0
    """Added to every symbol in that hour, which replaces as many of them as the offset has increased."""
    unique_share: float = 0
    """The median share of symbols that never recur. It drifts, and some hours have a burst of 50."""
    job_size: int = 0
    """The unique symbols of a nightly job, which is not growth from its third run on."""


class Change(NamedTuple):
    """Each function takes the hours since the change, which are negative before it."""

    get_traffic: Callable[[int], float] = lambda hours: 1
    get_bot_traffic: Callable[[int], float] = lambda hours: 0
    """The events of one further symbol, as a multiple of the others."""
    get_growth: Callable[[int], float] = lambda hours: 0
    """The size and the traffic of a second population, relative to the first."""
    get_leak: Callable[[int], float] = lambda hours: 0
    """The share of events whose symbol never recurs."""
    deadline_hours: int | None = None
    """None if the change is not growth."""
    ignored_hours: range = range(0)
    """Alerts in these hours are neither false nor detections."""


class Outcome(NamedTuple):
    false_count: int
    delay_hours: float
    """Infinite if the growth was not detected in time."""


STREAMS = {
    "saturated": Stream(Source.uniform(5000)),
    "rare events": Stream(Source.quantised(lambda w: 0.5 + w, 300_000)),
    "Zipf": Stream(Source.zipf(1_000_000, 1.1)),
    "visits": Stream(Source.zipf(40_000, 0.4), visit_length=5),
    "turnover": Stream(Source.uniform(12_000), get_offset=lambda hour: 50 * hour),
    "pods": Stream(Source.uniform(150), get_offset=lambda hour: 150 * (hour // 31), job_size=300),
    "drifting": Stream(Source.zipf(5000, 1.0), unique_share=0.2),
    "blog": Stream(Source.zipf(100_000, 1.15), events_per_hour=200, visit_length=3),
}
CHANGES = {
    "nothing": Change(),
    "traffic × 3 for 8 hours": Change(get_traffic=lambda hours: 3 if 0 <= hours < 8 else 1),
    "traffic ÷ 10 for 8 hours": Change(get_traffic=lambda hours: 0.1 if 0 <= hours < 8 else 1),
    "one client floods for 4 hours": Change(get_bot_traffic=lambda hours: 10 * (0 <= hours < 4)),
    "a bot with half the events stops": Change(get_bot_traffic=lambda hours: hours < 0),
    "alphabet + 30%": Change(get_growth=lambda hours: 0.3 * (hours >= 0), deadline_hours=3),
    "alphabet + 5%": Change(get_growth=lambda hours: 0.05 * (hours >= 0), deadline_hours=12),
    "30% unique values": Change(get_leak=lambda hours: 0.3 * (hours >= 0), deadline_hours=3),
    "5% unique values": Change(get_leak=lambda hours: 0.05 * (hours >= 0), deadline_hours=12),
    "0.5% unique values": Change(get_leak=lambda hours: 0.005 * (hours >= 0), deadline_hours=1),
    "5% unique values two days after an explosion": Change(
        get_leak=lambda hours: 0.9 if -54 <= hours < -44 else 0.05 * (hours >= 0),
        deadline_hours=12,
        ignored_hours=range(-54, -40),
    ),
    "unique values rise to 15% in 2 days": Change(
        get_leak=lambda hours: 0.15 * min(max(hours / 48, 0), 1), deadline_hours=48
    ),
}


def build_ablations() -> dict[str, GrowthParameters]:
    default = GrowthParameters()

    def replace_scales(**changes: float) -> GrowthParameters:
        return replace(
            default, fast=replace(default.fast, **changes), hourly=replace(default.hourly, **changes)
        )

    return {
        "nothing": default,
        "the hourly scale": replace(default, hourly=replace(default.hourly, decision_threshold=math.inf)),
        "the backlog of turnover": replace(default, has_backlog_correction=False),
        "the discount of an inflated forecast": replace(default, forecast_discount_margin=1e9),
        "traffic implied by known values": replace(default, implied_traffic_factor=0),
        "repeat traffic": replace(default, max_repeat_traffic_hours=0),
        "the top value's share": replace(default, min_top_share=math.inf),
        "the case of very rare new values": replace(default, saturated_count=1e-12, min_prior_count=1),
        "the exponent 0.75": replace(default, ratio_exponent=1),
        "the noise floor": replace_scales(min_relative_stddev=0),
        "the slack for autocorrelation": replace_scales(autocorrelation_slack=0),
        "the logarithmic increment": replace(default, linear_limit=math.inf),
        "clipping before learning": replace(default, max_residual=1000),
        "the delayed commit": replace(default, max_commit_cusum=math.inf),
        "the replacement test": replace(default, max_replacement_window_seconds=0),
        "scheduled jobs": replace(default, seasonal_periods_seconds=()),
    }


def simulate_hours(
    stream: Stream, change: Change, change_hour: int, rng: np.random.Generator
) -> Iterator[pa.Table]:
    drift = 0.0
    for hour in range(HOUR_COUNT):
        hours = hour - change_hour
        traffic = (
            stream.events_per_hour * (1 - 2 / 3 * np.cos(2 * np.pi * hour / 24)) * change.get_traffic(hours)
        )
        visitors = stream.source.draw(rng.poisson(traffic / stream.visit_length), rng) + stream.get_offset(
            hour
        )
        growth = change.get_growth(hours)
        is_added = rng.random(len(visitors)) < growth / (1 + growth)
        visitors[is_added] = FIRST_ADDED_SYMBOL + rng.integers(
            0, 1 + int(growth * stream.source.alphabet), is_added.sum()
        )
        lengths = rng.geometric(1 / stream.visit_length, len(visitors))
        symbols, times = (
            np.repeat(visitors, lengths),
            np.repeat(rng.integers(0, HOUR_MS, len(visitors)), lengths),
        )
        drift = 0.8 * drift + rng.normal(0, 0.08)
        unique_share = stream.unique_share * math.exp(drift)
        is_unique = (rng.random(len(symbols)) < unique_share) | (
            rng.random(len(symbols)) < change.get_leak(hours)
        )
        symbols[is_unique] = FIRST_UNIQUE_SYMBOL + rng.integers(0, 2**60, is_unique.sum())
        bot_count = int(traffic * change.get_bot_traffic(hours))
        burst_count = stream.job_size * (hour % 24 == 2) + 50 * (rng.random() < stream.unique_share / 2)
        burst_time = 0 if stream.job_size else rng.integers(HOUR_MS)
        times = np.concatenate([times, rng.integers(0, HOUR_MS, bot_count), np.full(burst_count, burst_time)])
        burst_symbols = FIRST_UNIQUE_SYMBOL + rng.integers(0, 2**60, burst_count)
        symbols = np.concatenate([symbols, np.full(bot_count, BOT_SYMBOL), burst_symbols])
        yield pa.table({"time": (FIRST_HOUR + hour) * HOUR_MS + times, "symbol": symbols}).sort_by("time")


def count_steps(hours: list[pa.Table], config: MonitorConfig) -> list[Observation]:
    """Return what the rule observes in a replay. It uses no fitted estimate, so none is computed."""
    events, operator = pa.concat_tables(hours), WindowOperator(config, MemoryBudget(1 << 30))
    projection = Projection(events["symbol"].combine_chunks(), None, np.zeros(len(events), np.uint8))
    results, _ = operator.count_rows(projection, events["time"].to_numpy())
    observations, time = [], datetime.now(UTC)
    for result in results + operator.finish():
        step, stats = result.step, result.step.new_symbols
        counts = {"events": step.events, "distinct": step.distinct, "singletons": step.singletons}
        record = EstimateRecord(
            time=time, monitor=config.name, new_expected=forecast_new_symbols(stats), **counts
        )
        observations.append(
            Observation(
                result.end_ms / 1000,
                result.duration_seconds,
                record,
                stats,
                line_count=stats.events,
                unusable_line_count=0,
                window_seconds=config.window.amount / 1000,
                get_top_share=cache(partial(compute_top_share, step)),
            )
        )
    return observations


def find_growth_alerts(observations: list[Observation], parameters: GrowthParameters) -> list[float]:
    """Return the hours since the start at which the rule fires."""
    rule, is_firing, hours = AlphabetGrowthRule(parameters), False, []
    for observation in observations:
        if (transition := rule.evaluate_step(observation, is_firing)) and (is_firing := transition.is_firing):
            hours.append(observation.time / HOUR_SECONDS - FIRST_HOUR)
    return hours


def find_distinct_count_alerts(hours: list[pa.Table]) -> list[float]:
    counts = np.array([len(hour["symbol"].unique()) for hour in hours])
    is_above = counts[24:] > DISTINCT_RATIO * counts[:-24]
    return (np.flatnonzero(np.diff(is_above, prepend=False) & is_above) + 25.0).tolist()


def score_alerts(alert_hours: list[float], stream: Stream, change: Change, change_hour: int) -> Outcome:
    last_ignored_hour = 52 if stream.job_size else 0
    delays = [hour - change_hour for hour in alert_hours if hour > last_ignored_hour]
    delays = [delay for delay in delays if math.ceil(delay) - 1 not in change.ignored_hours]
    if change.deadline_hours is None:
        return Outcome(len(delays), math.inf)
    in_time = [delay for delay in delays if 0 < delay <= change.deadline_hours]
    return Outcome(sum(delay <= 0 for delay in delays), min(in_time, default=math.inf))


def format_outcomes(outcomes: list[Outcome], change: Change) -> str:
    false_count = sum(outcome.false_count for outcome in outcomes)
    if change.deadline_hours is None:
        return f"{false_count} false"
    delays = [outcome.delay_hours for outcome in outcomes if outcome.delay_hours < math.inf]
    median = np.median(delays) if delays else 0
    delay = f" ({60 * median:.0f} min)" if median < 1.5 else f" ({median:.0f} h)"
    return f"{len(delays)} of {len(outcomes)}{delay * bool(delays)}" + f", {false_count} false" * bool(
        false_count
    )


def simulate_runs(change: Change, seed_count: int) -> Iterator[tuple[str, int, list[pa.Table]]]:
    """Yield the stream's name, the hour of the change and the events of each run."""
    for seed, (index, name) in product(range(seed_count), enumerate(STREAMS)):
        rng = np.random.default_rng([seed, index, list(CHANGES.values()).index(change)])
        change_hour = int(rng.integers(120, 144))
        yield name, change_hour, list(simulate_hours(STREAMS[name], change, change_hour, rng))


def print_detection_table(seed_count: int, config: MonitorConfig) -> None:
    print("| Change |", " | ".join(STREAMS), "| distinct count, all streams |")
    print("|---" * (len(STREAMS) + 2) + "|")
    for label, change in CHANGES.items():
        outcomes, distinct_outcomes = defaultdict(list), []
        for name, change_hour, hours in simulate_runs(change, seed_count):
            alert_hours = find_growth_alerts(count_steps(hours, config), GrowthParameters())
            outcomes[name].append(score_alerts(alert_hours, STREAMS[name], change, change_hour))
            distinct_outcomes.append(
                score_alerts(find_distinct_count_alerts(hours), STREAMS[name], change, change_hour)
            )
        deadline = f", within {change.deadline_hours} h" if change.deadline_hours else ""
        cells = [format_outcomes(each, change) for each in (*outcomes.values(), distinct_outcomes)]
        print("|", " | ".join([label + deadline, *cells]), "|", flush=True)


def print_ablation_table(seed_count: int) -> None:
    ablations, outcomes, growth_count = build_ablations(), defaultdict(list), 0
    for change in CHANGES.values():
        for name, change_hour, hours in simulate_runs(change, seed_count):
            growth_count += change.deadline_hours is not None
            for config in (DEFAULT_CONFIG, HOURLY_CONFIG):
                observations = count_steps(hours, config)
                for label, parameters in ablations.items():
                    alert_hours = find_growth_alerts(observations, parameters)
                    outcomes[label, config.every].append(
                        score_alerts(alert_hours, STREAMS[name], change, change_hour)
                    )
    print(f"| Without | False | Detected, of {growth_count} | False, hourly steps | Detected, hourly steps |")
    print("|---" * 5 + "|")
    for label in ablations:
        cells = []
        for config in (DEFAULT_CONFIG, HOURLY_CONFIG):
            false_counts, delays = np.array(outcomes[label, config.every]).T
            cells += [f"{false_counts.sum():.0f}", str(np.isfinite(delays).sum())]
        print("|", " | ".join([label, *cells]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hourly", action="store_true", help="use --every 1h --window 12h")
    parser.add_argument("--ablation", action="store_true")
    arguments = parser.parse_args()
    if arguments.ablation:
        print_ablation_table(arguments.seeds)
    else:
        print_detection_table(arguments.seeds, HOURLY_CONFIG if arguments.hourly else DEFAULT_CONFIG)


if __name__ == "__main__":
    main()
