import math

import numpy as np
import pytest

from streamrare.counting.fingerprint import NewSymbolStats
from streamrare.simulate import Source

RULE, HOUR_SECONDS = "alphabet_growth", 3600
SATURATED, RARE, ZIPF = Source.uniform(2000), Source.uniform(150_000), Source.zipf(200_000, 1.1)
SOURCES = {
    "saturated": lambda hour, events, rng: SATURATED.draw(events, rng),
    "rare": lambda hour, events, rng: RARE.draw(events, rng),
    "zipf": lambda hour, events, rng: ZIPF.draw(events, rng),
    "visits": lambda hour, events, rng: np.repeat(rng.integers(0, 15_000, events // 4), 4),
    "turnover": lambda hour, events, rng: rng.integers(0, 6000, events) + 30 * hour,
}


@pytest.fixture(params=SOURCES)
def draw_symbols(request, rng):
    """An hour's symbols, with five times as many by day as by night."""

    def draw_hour(hour, traffic=1.0):
        events = rng.poisson(2000 * traffic * (1 - 2 / 3 * math.cos(2 * math.pi * hour / 24)))
        return SOURCES[request.param](hour, events, rng)

    return draw_hour


def draw_unique_symbols(count, rng):
    return rng.integers(10**9, 10**18, int(count))


def add_unique_symbols(symbols, share, rng):
    return np.append(symbols, draw_unique_symbols(share * len(symbols), rng))


@pytest.mark.parametrize(("traffic", "hours"), [(1, 0), (3, 6), (3, 200), (30, 2), (0.1, 8), (0, 30)])
def test_traffic_alone_does_not_fire_before_or_after_the_history_fills(
    create_stream, draw_symbols, traffic, hours
):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(230):
        stream.count_step(draw_symbols(hour, traffic if 0 <= hour - 130 < hours else 1))
    assert stream.get_transition_steps(RULE) == []


@pytest.mark.parametrize(
    "bot_hours", [range(100), range(100, 104), range(100, 112)], ids=["health check", "flood", "long flood"]
)
def test_one_client_that_starts_or_stops_does_not_fire(create_stream, draw_symbols, bot_hours):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(170):
        stream.count_step(np.append(draw_symbols(hour), np.full(20_000 * (hour in bot_hours), -1)))
    assert stream.get_transition_steps(RULE) == []


def test_leak_fires_once_and_resolves_after_it_ends(create_stream, draw_symbols, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(170):
        stream.count_step(add_unique_symbols(draw_symbols(hour), 0.2 * (130 <= hour < 140), rng))
    fired, resolved = stream.get_transition_steps(RULE)
    assert 130 <= fired <= 132
    assert 140 <= resolved <= 148


def test_slow_ramp_is_detected(create_stream, draw_symbols, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(170):
        stream.count_step(add_unique_symbols(draw_symbols(hour), max(hour - 120, 0) / 400, rng))
    assert 120 < stream.get_transition_steps(RULE)[0] < 156


@pytest.mark.parametrize("draw_symbols", ["zipf", "visits", "turnover"], indirect=True)
def test_symbol_sampling_neither_fires_nor_hides_growth(create_stream, draw_symbols, rng):
    stream = create_stream(HOUR_SECONDS, history_steps=48, max_memory=1 << 18)
    for hour in range(150):
        symbols = add_unique_symbols(draw_symbols(hour, 4), 0.5 * (95 <= hour < 100), rng)
        stream.count_step(symbols)
    rates = [step.new_symbols.sampling_rate for step in stream.observations]
    assert rates[95] < 0.5
    fired, _ = stream.get_transition_steps(RULE)
    assert 95 <= fired < 100


def test_message_holds_the_true_numbers(create_stream, rng):
    stream = create_stream(60, history_steps=10_080)
    for _ in range(60):
        stream.count_step(rng.integers(0, 100, 1000))
    stream.count_step(np.append(rng.integers(0, 100, 1000), np.arange(7000, 7500)))
    assert stream.get_messages(RULE) == [
        "500 never-seen values in the last 60 seconds, where 1,500 events usually bring none."
    ]


def test_growth_that_lasts_is_normal_after_a_day_and_more_of_it_fires_again(create_stream, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(200):
        stream.count_step(
            np.append(
                rng.integers(0, 100, 2000), draw_unique_symbols(50 * (hour >= 100) + 500 * (hour >= 180), rng)
            )
        )
    fired, resolved, again = stream.get_transition_steps(RULE)
    assert (fired, resolved) == (100, 124)
    assert again in (180, 181)
    assert "taken as normal" in stream.get_messages(RULE)[1]


def test_past_explosion_does_not_hide_a_smaller_one(create_stream, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(160):
        stream.count_step(
            np.append(
                rng.integers(0, 100, 2000),
                draw_unique_symbols(9000 * (60 <= hour < 70) + 200 * (hour == 150), rng),
            )
        )
    assert stream.observations[150].record.new_expected > 200
    assert stream.get_transition_steps(RULE)[::2] == [60, 150]


def test_warm_up_ends_within_25_short_steps(create_stream, rng):
    stream, source = create_stream(1, history_steps=604_800), Source.zipf(8000, 0.5)
    for second in range(45):
        symbols = source.draw(6000 if 25 <= second < 35 else 2000, rng)
        stream.count_step(add_unique_symbols(symbols, 0.2 * (second >= 35), rng))
    assert stream.get_transition_steps(RULE) in ([35], [36])


def test_three_events_a_minute_are_aggregated(create_stream, rng):
    stream = create_stream(60, history_steps=10_080, window_steps=60)
    for minute in range(3000):
        visitors = ZIPF.draw(rng.poisson(1.2), rng)
        botnet = draw_unique_symbols(15 * (2500 <= minute < 2520), rng)
        stream.count_step(np.append(np.repeat(visitors, rng.geometric(0.35, len(visitors))), botnet))
    fired, resolved = stream.get_transition_steps(RULE)
    assert 2500 <= fired < 2515
    assert resolved < 2520 + 240


def build_busy_stream(create_stream, rng, minutes, get_rate_factor):
    """100,000 events a second, whose share of new symbols drifts by a tenth and swings with the day."""
    stream, drift, events, seen = create_stream(60), 0.0, 6_000_000, 0
    for minute in range(minutes):
        drift = 0.98 * drift + rng.normal(0, 0.01)
        new = rng.poisson(
            120_000 * get_rate_factor(minute) * math.exp(drift + 0.1 * math.sin(2 * math.pi * minute / 1440))
        )
        incidences, rare = minute * 500_000 + seen, (round(0.8 * seen), seen // 10, seen // 30)
        stream.add_step(
            NewSymbolStats(events, 500_000 + new, new, minute, minute * events, incidences, seen, rare, 1.0)
        )
        seen += new
    return stream


def test_drift_on_a_busy_service_does_not_fire_and_a_doubling_fires_in_minutes(create_stream, rng):
    [fired] = build_busy_stream(
        create_stream, rng, 7000, lambda minute: 1 + (minute >= 6900)
    ).get_transition_steps(RULE)
    assert 6900 <= fired <= 6903


def test_ramp_over_hours_is_detected_with_steps_of_a_minute(create_stream, rng):
    fired = build_busy_stream(
        create_stream, rng, 5000, lambda minute: 1 + max(minute - 4000, 0) / 600
    ).get_transition_steps(RULE)[0]
    assert 4000 < fired < 4600


def test_hourly_job_fires_twice_and_again_only_when_it_grows(create_stream, rng):
    stream = create_stream(60, history_steps=10_080)
    for minute in range(600):
        job = (minute % 60 == 30) * (300 if minute < 540 else 3000)
        stream.count_step(np.append(rng.integers(0, 50, 500), draw_unique_symbols(job, rng)))
    assert stream.get_transition_steps(RULE)[::2] == [30, 90, 570]


def test_alert_resolves_when_the_events_stop(create_stream, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(70):
        stream.count_step(add_unique_symbols(rng.integers(0, 100, 1000 * (hour < 52)), hour >= 50, rng))
    assert stream.get_transition_steps(RULE) == [50, 55]


def test_gap_longer_than_the_history_starts_the_warm_up_again(create_stream, draw_symbols):
    stream = create_stream(HOUR_SECONDS, history_steps=48)
    for hour in range(200):
        stream.count_step(draw_symbols(hour, not 60 <= hour < 120))
    assert stream.observations[120].new_symbols.new == stream.observations[120].new_symbols.distinct > 0
    assert stream.get_transition_steps(RULE) == []


def test_higher_sensitivity_fires_sooner(create_stream, rng):
    stream = create_stream(HOUR_SECONDS)
    for hour in range(140):
        stream.count_step(add_unique_symbols(ZIPF.draw(2000, rng), 0.03 * (hour >= 120), rng))
    low, default, high = (stream.get_transition_steps(RULE, sensitivity=value)[0] for value in (0.5, 1, 2))
    assert 120 <= high < default < low


def build_pod_stream(create_stream, rng, get_pods, events_per_step):
    """Three hours of one-minute steps. `get_pods` maps the minutes since the change to the live pods."""
    stream = create_stream(60, history_steps=10_080, window_steps=60)
    for minute in range(-70, 110):
        pods = get_pods(minute)
        stream.count_step(rng.choice(pods, events_per_step) if events_per_step else pods)
    return stream


@pytest.mark.parametrize("events_per_step", [100, 5000, None], ids=["sparse", "dense", "scrape"])
@pytest.mark.parametrize("rollout_minutes", [1, 8, 25])
def test_rolling_deploy_does_not_fire(create_stream, rng, events_per_step, rollout_minutes):
    def get_pods(minute):
        return np.arange(200) + np.clip(200 * minute // rollout_minutes, 0, 200)

    assert build_pod_stream(create_stream, rng, get_pods, events_per_step).get_transition_steps(RULE) == []


@pytest.mark.parametrize(
    ("events_per_step", "max_delay"), [(100, 90), (5000, 12), (None, 12)], ids=["sparse", "dense", "scrape"]
)
def test_recurring_values_that_replace_nothing_fire(create_stream, rng, events_per_step, max_delay):
    stream = build_pod_stream(
        create_stream, rng, lambda minute: np.arange(400 if minute >= 0 else 200), events_per_step
    )
    fired, _ = stream.get_transition_steps(RULE)
    assert 70 <= fired <= 70 + max_delay


@pytest.mark.parametrize(("ids_per_step", "max_delay"), [(150, 1), (0.7, 25)])
def test_ids_on_a_saturated_alphabet_fire(create_stream, rng, ids_per_step, max_delay):
    stream = create_stream(60, history_steps=10_080, window_steps=60)
    for minute in range(640):
        ids = draw_unique_symbols(rng.poisson(ids_per_step) * (minute >= 600), rng)
        stream.count_step(np.append(rng.integers(0, 500, 500), ids))
    [fired] = stream.get_transition_steps(RULE)
    assert 600 <= fired <= 600 + max_delay


def test_one_burst_of_ids_is_not_taken_for_a_deploy(create_stream, rng):
    stream = create_stream(60, history_steps=10_080, window_steps=60)
    for minute in range(100):
        stream.count_step(
            np.append(rng.integers(0, 500, 500), draw_unique_symbols(400 * (minute == 70), rng))
        )
    assert stream.get_transition_steps(RULE)[0] == 71


def test_bot_that_stops_on_a_quiet_stream_does_not_fire(create_stream, rng):
    stream = create_stream(60, history_steps=10_080, window_steps=60)
    for minute in range(4000):
        visitors = ZIPF.draw(rng.poisson(1.2), rng)
        bot = np.full(rng.poisson(5) * (minute < 3000), -1)
        stream.count_step(np.append(np.repeat(visitors, rng.geometric(0.35, len(visitors))), bot))
    assert stream.get_transition_steps(RULE) == []
