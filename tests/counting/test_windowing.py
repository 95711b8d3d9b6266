import threading
from collections import Counter
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from streamrare import Monitor, estimate
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.examples import redact_examples
from streamrare.counting.hashing import hash_symbols
from streamrare.formats.batch import Projection, RowStatus, Selection
from streamrare.monitor.windowing import WindowOperator
from streamrare.simulate import Source
from streamrare.units import MINUTE_MS, Span


def generate_steps(step_count=330, seed=1):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 3, 40, 400], step_count) * (np.arange(step_count) // 40 != 5)
    sizes[[0, -1]] = 3
    return [(rng.zipf(1.3, size) % 3000).tolist() for size in sizes]


def flatten_steps(steps):
    return np.array([s for step in steps for s in step]), np.repeat(
        np.arange(len(steps)), list(map(len, steps))
    )


def count_fingerprint(steps):
    return Counter(Counter(symbol for step in steps for symbol in step).values())


def describe_result(result):
    step = result.step
    counts = step and (
        (step.events, step.distinct, step.singletons, repr(step.get_snapshot()), step.new_symbols),
        (step.entries.keys.tolist(), step.entries.payloads.tolist(), redact_examples(step.raw_examples)),
    )
    statuses = result.status_counts, result.window_status_counts
    return result.group, result.end_ms, result.duration_seconds, statuses, result.is_expired, counts


def check_block_incidence(incidence, steps):
    blocks, edges = {}, incidence.block_events.cumsum()
    symbols = [symbol for step in steps for symbol in step]
    for symbol, block in zip(
        symbols, edges.searchsorted(np.arange(len(symbols)), "right").tolist(), strict=True
    ):
        blocks.setdefault(symbol, set()).add(block)
    assert set(edges) <= set(np.cumsum(list(map(len, steps))))
    assert incidence.block_events.sum() == len(symbols)
    assert Counter(dict(enumerate(incidence.incidence))) == Counter(map(len, blocks.values()))
    assert incidence.adjacent == sum(len(b) == 2 and max(b) - min(b) == 1 for b in blocks.values())


@pytest.mark.parametrize(("window", "remember"), [(1, 1), (7, 30), (17, 2), (60, 30), (None, 200)])
def test_window_and_history_match_a_recount_of_the_steps(create_driver, window, remember):
    steps, driver = generate_steps(), create_driver(window=window, remember=remember)
    driver.count_rows(*flatten_steps(steps))
    driver.advance_to(len(steps))
    is_new = iter(driver.is_new)
    assert len(driver.results) == len(steps)
    for index, step in enumerate(result.step for result in driver.results):
        window_steps = steps[max(index + 1 - window, 0) if window else 0 : index + 1]
        expected = count_fingerprint(window_steps)
        assert step.get_snapshot().fingerprint == expected
        assert np.repeat(*step.get_cells().T).tolist() == sorted(expected.elements())
        assert (step.distinct, step.singletons) == (expected.total(), expected[1])
        assert step.events == sum(map(len, window_steps))
        if window:
            check_block_incidence(step.get_snapshot().block_incidence, window_steps)
        history = steps[max(index - remember, 0) : index]
        known = Counter(symbol for symbols in history for symbol in set(symbols))
        rare, counts, stats = Counter(known.values()), Counter(steps[index]), step.new_symbols
        new = [symbol for symbol in counts if symbol not in known]
        assert (stats.events, stats.new, stats.distinct) == (counts.total(), len(new), len(counts))
        assert (stats.history_distinct, stats.history_rare) == (len(known), (rare[1], rare[2], rare[3]))
        assert (stats.history_events, stats.history_incidences) == (sum(map(len, history)), known.total())
        assert stats.history_steps == sum(map(bool, history))
        assert list(map(int, step.raw_examples)) == new[-5:]
        assert [next(is_new) for _ in steps[index]] == [symbol not in known for symbol in steps[index]]
        assert step.entries.keys.tolist() == hash_symbols(pa.array(list(counts), pa.int64())).tolist()
        assert step.entries.payloads.tolist() == list(counts.values())


EVENTS = {count: Span(count, "events") for count in (100, 700, 3000)}


@pytest.mark.parametrize(
    "settings",
    [
        {"window": 20, "remember": 3000},
        {"window": None},
        {"window": 5, "remember": 12, "is_grouped": True, "max_groups": 6},
        {"window": 9, "remember": 3, "is_grouped": True},
        {"every": EVENTS[100], "window": EVENTS[700], "remember": EVENTS[3000], "is_grouped": True},
        {"every": EVENTS[100], "window": 10, "remember": 30},
        {"window": EVENTS[700], "remember": EVENTS[3000]},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_results_depend_on_neither_batching_nor_restores(create_driver, settings, is_weighted):
    rng = np.random.default_rng(2)
    symbols, minutes = flatten_steps(generate_steps(100))
    minutes[minutes > 70] += 30
    columns = {
        "symbols": symbols,
        "minutes": minutes,
        "statuses": rng.choice([0] * 20 + [1, 3], len(symbols)),
    }
    if settings.get("is_grouped"):
        columns["groups"] = rng.zipf(3, len(symbols)) % 12
    if is_weighted:
        columns["weights"] = rng.integers(0, 4, len(symbols))
    whole, split = create_driver(**settings), create_driver(**settings)
    whole.count_rows(**columns)
    for start, end in pairwise([0, *np.sort(rng.integers(0, len(symbols), 60)), len(symbols)]):
        split.count_rows(**{name: column[start:end] for name, column in columns.items()})
        if rng.random() < 0.3:
            split.restore_operator()
    assert len(whole.results) > 80
    assert list(map(describe_result, split.results)) == list(map(describe_result, whole.results))
    assert split.is_new == whole.is_new


def test_a_weighted_row_counts_as_its_repetitions(create_driver):
    symbols, minutes = flatten_steps(generate_steps(60))
    weights = np.random.default_rng(3).integers(0, 4, len(symbols))
    weights[[0, -1]] = 1
    weighted, repeated = create_driver(window=20), create_driver(window=20)
    weighted.count_rows(symbols, minutes, weights=weights)
    repeated.count_rows(symbols.repeat(weights), minutes.repeat(weights))
    assert [describe_result(r)[-1] for r in weighted.results] == [
        describe_result(r)[-1] for r in repeated.results
    ]


@pytest.mark.parametrize("window", [60, None])
def test_counting_a_large_batch_starts_no_thread(create_driver, monkeypatch, window):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    (step,) = create_driver(window=window).count_steps([np.arange(500_000)])
    assert step.distinct == 500_000


def test_precomputed_keys_replace_the_hashes_of_the_symbols():
    operator = WindowOperator(MonitorConfig(name="m"), MemoryBudget(1 << 30))
    keys = np.array([7, 7, 9], np.uint64)
    operator.count_rows(
        Projection(pa.array(["a", "b", "c"]), None, np.zeros(3, np.uint8), keys=keys), np.zeros(3, int)
    )
    (result,) = operator.finish()
    assert (result.step.get_snapshot().fingerprint, result.step.raw_examples) == ({1: 1, 2: 1}, [b"a", b"c"])


def test_lines_only_reports_the_statuses_of_each_step_and_its_window():
    config = MonitorConfig(name="*", window=Span(2 * MINUTE_MS))
    operator = WindowOperator(config, budget := MemoryBudget(1 << 30), lines_only=True)
    statuses = np.array([0, RowStatus.MALFORMED, 0], np.uint8)
    results, is_new = operator.count_rows(
        Projection(pa.nulls(3), None, statuses), np.array([0, 1, MINUTE_MS])
    )
    results += operator.advance(3 * MINUTE_MS)
    assert [(r.step, r.status_counts[0], r.window_status_counts[3], r.has_record) for r in results] == [
        (None, 1, 1, True),
        (None, 1, 1, True),
        (None, 0, 0, False),
    ]
    assert (is_new.any(), budget.used_bytes) == (False, 0)


def test_a_long_gap_empties_the_window_and_is_then_skipped(create_driver):
    driver = create_driver(window=3)
    driver.count_rows([1, 1], [0, 10**6])
    assert [(r.end_ms // MINUTE_MS, r.step.events) for r in driver.results] == [
        (1, 1), (2, 1), (3, 1), (4, 0), (5, 0), (10**6, 0),
    ]  # fmt: skip


def test_a_group_has_one_record_when_its_window_empties_and_then_none(create_driver):
    driver = create_driver(window=3, remember=20, is_grouped=True)
    driver.count_rows([1, 2, 1], [0, 0, 10], groups=["a", "b", "a"])
    driver.advance_to(40)
    results = [r for r in driver.results if r.group]
    assert [(r.end_ms // MINUTE_MS, r.step.events) for r in results if r.group == "a" and r.has_record] == [
        (1, 1), (2, 1), (3, 1), (4, 0), (11, 1), (12, 1), (13, 1), (14, 0),
    ]  # fmt: skip
    assert [(r.group, r.end_ms // MINUTE_MS, r.has_record) for r in results if r.is_expired] == [
        ("b", 22, False),
        ("a", 32, False),
    ]
    assert (driver.is_new, driver.budget.used_bytes) == ([True, True, False], 0)


def test_groups_beyond_the_cap_share_one_series_until_others_expire(create_driver):
    driver = create_driver(window=1, remember=2, is_grouped=True, max_groups=2)
    driver.count_rows([1, 2, 3, 4, 5], [0, 0, 0, 0, 9], groups=list("abcdd"))
    driver.advance_to(10)
    events = [(r.group, r.step.events) for r in driver.results if r.step and r.step.events]
    assert events == [("a", 1), ("b", 1), ("(other)", 2), ("d", 1)]


def test_the_row_limit_bounds_the_results_of_one_call(create_driver):
    times = np.arange(100_000) * MINUTE_MS // 100
    assert create_driver().operator.get_row_limit(times) == len(times)
    assert 500 < create_driver(is_grouped=True).operator.get_row_limit(times) < 1000


@pytest.mark.parametrize(("before", "after"), [(10, 30), (30, 10), (10, None), (None, 10)])
def test_a_changed_window_keeps_the_steps_that_it_can(create_driver, before, after):
    steps, driver = generate_steps(90), create_driver(window=before)
    driver.count_steps(steps[:50])
    driver.count_rows(open_symbols := [1, 2, 9999], 50)
    driver.restore_operator(window=after)
    first_kept = 50 - before if before else 50
    known = {symbol for step in steps[:50] for symbol in step}
    for index, step in enumerate(driver.count_steps(steps[50:], 50), 50):
        start = max(first_kept, index + 1 - after if after else 0)
        window_steps = [*steps[start : index + 1], open_symbols * (start <= 50)]
        assert step.get_snapshot().fingerprint == count_fingerprint(window_steps)
        new = {*steps[index], *open_symbols} - known
        assert step.new_symbols.new == len(new)
        known |= new


@pytest.mark.parametrize(
    ("before", "after", "expected_events"),
    [(10, EVENTS[100], [100] * 11), (EVENTS[100], 10, [110, 190, 100])],
)
def test_a_window_can_change_its_unit(create_driver, before, after, expected_events):
    driver = create_driver(window=before)
    driver.count_steps([range(10)] * 20)
    driver.restore_operator(window=after)
    events = [step.events for step in driver.count_steps([range(10)] * 11, 20)]
    assert (events if len(expected_events) > 3 else [events[0], events[8], events[10]]) == expected_events


@pytest.mark.parametrize(
    ("before", "after", "expected_new"),
    [(100, 5000, [b"0"]), (5000, 50, [b"0", b"120"]), (1000, 3000, []), (100, EVENTS[3000], [b"0"])],
)
def test_a_changed_remember_keeps_the_symbols_that_it_can(create_driver, before, after, expected_new):
    driver = create_driver(remember=before)
    driver.count_rows(np.arange(201), np.arange(201))
    driver.restore_operator(remember=after)
    driver.advance_to(210)
    (step,) = driver.count_steps([[0, 120, 190, 200]], 210)
    assert step.raw_examples == expected_new


SECRET_URL = "https://ann:" + "hunter2" * 40 + "@example.org/a?token=s3cr3t"


@pytest.mark.parametrize(
    ("symbol", "settings"),
    [
        (SECRET_URL, {}),
        (SECRET_URL.replace("hunter2", "hunter2" * 20), {}),
        ("hunter2", {"selection": Selection(field=("password",))}),
        ("hunter2", {"examples": False}),
    ],
    ids=["url", "long url", "secret field", "no examples"],
)
def test_no_secret_reaches_a_state_or_an_example(create_driver, symbol, settings):
    driver = create_driver(**settings)
    driver.count_rows([symbol], 0)
    examples = driver.operator.snapshot().groups[0].series.open_step.examples
    driver.count_rows([symbol + "2"], 0)
    examples += redact_examples(driver.operator.finish()[0].step.raw_examples)
    assert len(examples) == 3 * settings.get("examples", True)
    assert not any("hunter2" in example or "s3cr3t" in example for example in examples)


def test_a_secret_in_a_group_name_is_redacted_and_the_groups_stay_distinct(create_driver):
    driver = create_driver(is_grouped=True)
    driver.count_rows([1, 1], 0, groups=["/a?token=s3cr3tA", "/a?token=s3cr3tB"])
    assert b"s3cr3t" not in msgspec.msgpack.encode(driver.operator.snapshot(), enc_hook=np.ndarray.tolist)
    assert len({result.group for result in driver.operator.finish() if result.step}) == 2


def test_visits_that_outlast_a_step_still_give_the_alphabet(create_driver):
    symbols = Source.uniform(5000).bursts(150_000, np.random.default_rng(0), length=10, concurrent=250)
    result = estimate(create_driver().count_steps(np.split(symbols, 120))[-1].get_snapshot())
    assert result.distinct < 4100
    assert result.alphabet == pytest.approx(5000, rel=0.05)
    assert result.distinct < result.alphabet_low < 5000  # visits this long leave the upper bound open


def test_a_monitor_writes_nothing_for_an_idle_group_and_resolves_its_alert():
    monitor = Monitor(
        field="id", group_by="service", time_field="time", window="2m", remember="10m", threshold="events<5"
    )
    seconds = 1_767_225_600 + np.arange(0, 1800, 5)
    records = monitor.update(
        pa.table({"time": seconds, "id": seconds, "service": ["brief"] + ["busy"] * 359})
    )
    brief = [record.to_dict() for record in records if record.group == "brief"]
    assert [record["events"] for record in brief if record["type"] == "estimate"] == [1, 1, 0]
    assert [record["state"] for record in brief if record["type"] == "alert"] == ["firing", "resolved"]
