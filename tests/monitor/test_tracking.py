import math

import numpy as np
import pyarrow as pa
import pytest

from streamrare import Monitor, SymbolCounter, estimate

HOUR_SECONDS = 3600
EPOCH_SECONDS = 1_767_225_600


def generate_events(seed, hours, events_per_hour, alphabet, first_hour=0, first_symbol=0):
    """Return the times and symbols of independent events, uniform over `alphabet` symbols."""
    generator, count = np.random.default_rng(seed), int(hours * events_per_hour)
    times = (first_hour + generator.uniform(0, hours, count)) * HOUR_SECONDS
    return times, first_symbol + generator.integers(alphabet, size=count)


def build_table(*parts):
    times, symbols = map(np.concatenate, zip(*parts, strict=True))
    order = times.argsort()
    milliseconds = (1000 * (EPOCH_SECONDS + times[order])).astype(np.int64)
    return pa.table({"time": pa.array(milliseconds, pa.timestamp("ms", "UTC")), "id": symbols[order]})


def compute_records(table, batch_count=1, **options):
    """Return the estimate records. The monitor is restored from a snapshot after each batch."""
    monitor, records = Monitor(field="id", time_field="time", **{"every": "5m"} | options), []
    for batch in table.to_batches(math.ceil(len(table) / batch_count)):
        records += monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
    return [record for record in records + monitor.finish() if record.to_dict()["type"] == "estimate"]


def select_values(records, name, first_hour, last_hour):
    hours = np.array([record.time.timestamp() - EPOCH_SECONDS for record in records]) / HOUR_SECONDS
    values = np.array([getattr(record, name) for record in records], float)
    return values[(first_hour < hours) & (hours <= last_hour)]


def compute_log_error(values, truth):
    assert len(values)
    return np.abs(np.log(values / truth)).mean()


def test_history_makes_a_sparse_source_accurate():
    table = build_table(generate_events(0, 30, 1000, 20_000))
    tracked, fitted = compute_records(table), compute_records(table[-3000:], method="npmle")
    assert compute_log_error(select_values(tracked, "alphabet", 20, 30), 20_000) < 0.08
    assert compute_log_error(np.exp(select_values(tracked, "entropy", 20, 30)), 20_000) < 0.1
    assert (select_values(tracked, "alphabet_low", 20, 30) < 20_000).all()
    assert (select_values(tracked, "alphabet_high", 20, 30) > 20_000).all()
    for name in ("support_lower", "support_upper"):
        assert compute_log_error(select_values(tracked, name, 20, 30), 1000 / 20_000) < 0.7
    assert (
        select_values(tracked, "distinct", 29, 30).tolist()
        == select_values(fitted, "distinct", 29, 30).tolist()
    )


@pytest.mark.parametrize(
    ("events_per_hour", "alphabet"), [(9000, 8000), (600, 8000), (3000, 16_000), (3000, 4000)]
)
def test_the_alphabet_follows_the_source_and_not_the_volume(events_per_hour, alphabet):
    table = build_table(
        generate_events(1, 16, 3000, 8000), generate_events(2, 6, events_per_hour, alphabet, 16)
    )
    assert compute_log_error(select_values(compute_records(table), "alphabet", 18, 22), alphabet) < 0.2


def test_symbols_that_are_replaced_do_not_accumulate():
    times, symbols = generate_events(3, 30, 2000, 3000)
    generations = (times / (8 * HOUR_SECONDS) + symbols / 3000).astype(int)
    records = compute_records(build_table((times, symbols + 3000 * generations)))
    assert compute_log_error(select_values(records, "alphabet", 15, 30), 3000) < 0.15


def test_a_flood_lowers_the_entropy_at_once_and_leaves_the_alphabet():
    table = build_table(generate_events(4, 14, 2000, 5000), generate_events(5, 1, 60_000, 1, 12))
    records = compute_records(table)
    assert select_values(records, "entropy", 12.2, 13).max() < 3
    assert compute_log_error(select_values(records, "alphabet", 12, 14), 5000) < 0.1


def test_a_saturated_alphabet_is_exact_before_and_after_an_explosion():
    table = build_table(generate_events(6, 16, 2000, 20), generate_events(7, 1, 500, 10**12, 8, 100))
    records = compute_records(table)
    assert set(select_values(records, "alphabet", 1, 8)) == {20}
    assert select_values(records, "alphabet", 8.4, 9).min() > 2000
    assert np.isnan(select_values(records, "alphabet_high", 8.1, 9)).all()
    assert set(select_values(records, "alphabet", 10.1, 16)) == {20}


def test_a_rare_tail_under_a_saturated_alphabet_is_learned():
    table = build_table(generate_events(6, 40, 2000, 100), generate_events(7, 32, 10, 500, 8, 100))
    assert compute_log_error(select_values(compute_records(table), "alphabet", 30, 40), 600) < 0.4


def test_a_silence_does_not_move_the_alphabet():
    records = compute_records(
        build_table(generate_events(8, 12, 300, 3000), generate_events(9, 2, 300, 3000, 20))
    )
    assert np.isnan(select_values(records, "alphabet", 13.1, 20)).all()
    for first_hour in (12, 20):
        assert compute_log_error(select_values(records, "alphabet", first_hour, first_hour + 0.9), 3000) < 0.3


@pytest.mark.parametrize(
    "options", [{"every": "1h"}, {"method": "npmle", "every": "30m"}, {"window": "all", "every": "30m"}]
)
def test_a_window_without_history_gets_the_estimate_of_its_counts(options):
    table, counter = build_table(generate_events(10, 1, 40, 30)), SymbolCounter()
    counter.update(table["id"])
    expected = estimate(counter.fingerprint, options.get("method", "auto"))
    assert compute_records(table, **options)[-1].alphabet == pytest.approx(expected.alphabet)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"every": "1h"},
        {"every": "25m"},
        {"every": "200events"},
        {"window": "1500events"},
        {"every": "300events", "window": "1500events"},
    ],
    ids=str,
)
def test_any_step_and_window_track_the_source_across_restores(options):
    table = build_table(generate_events(11, 24, 1500, 10_000))
    records = compute_records(table, **options)
    assert compute_log_error(select_values(records, "alphabet", 18, 23), 10_000) < 0.12
    assert compute_records(table, 7, **options) == records


def test_a_large_source_is_tracked_from_a_sample_within_the_memory_cap():
    table = build_table(generate_events(12, 12, 40_000, 300_000))
    monitor = Monitor(field="id", time_field="time", every="15m", max_memory="2MiB")
    records = [record for record in monitor.update(table) if record.to_dict()["type"] == "estimate"]
    assert records[-1].sampling_rate < 1
    assert compute_log_error(select_values(records, "alphabet", 8, 12), 300_000) < 0.25
    assert len(monitor.snapshot()) < 2 << 20


@pytest.mark.parametrize("seed", range(4))
def test_erratic_input_gives_ordered_finite_records_across_restores(seed):
    generator = np.random.default_rng(seed)
    parts = [
        generate_events(
            index,
            generator.uniform(0.1, 6),
            10 ** generator.uniform(1, 3.3),
            4 ** generator.integers(9),
            hour,
        )
        for index, hour in enumerate(generator.uniform(0, 40, 12))
    ]
    records = compute_records(build_table(*parts))
    for record in records:
        if record.events:
            assert record.distinct <= record.alphabet_low <= record.alphabet <= (record.alphabet_high or 1e30)
            assert 0 <= record.entropy_low <= record.entropy <= record.entropy_high < 100
            assert 0 < record.support_lower <= record.support_upper < math.inf
            assert 0 <= record.unseen_mass <= 1
            assert record.alphabet > 2 * record.distinct or record.singletons < 50 + 0.9 * record.distinct
    assert compute_records(build_table(*parts), 9) == records
