"""Forecast intervals, the rarefaction and extrapolation curve, coverage targets and Hill numbers."""

import json
import math

import numpy as np
import pytest

from streamrare import SymbolCounter, estimate
from streamrare.errors import InputError
from streamrare.estimates.estimate import METHODS
from streamrare.simulate import Source

SOURCES = {
    "uniform": Source.uniform(5000),
    "zipf": Source.zipf(20_000),
    "ramp": Source(np.linspace(1, 6, 8000)),
}


def estimate_symbols(symbols, method="auto"):
    counter = SymbolCounter()
    counter.update(symbols)
    return estimate(counter, method)


def count_distinct(symbols):
    return np.count_nonzero(np.bincount(symbols))


@pytest.mark.parametrize("visit_length", [1, 5])
@pytest.mark.parametrize("name", SOURCES)
def test_the_forecast_interval_holds_what_further_events_bring(name, visit_length):
    rng, events, is_covered, widths = np.random.default_rng(0), 6000 * visit_length, [], []
    for _ in range(30):
        symbols = SOURCES[name].bursts(5 * events, rng, visit_length)
        result = estimate_symbols(symbols[:events])
        for horizon in (0.01, 1, 4):
            low, high = result.new_symbols_interval(horizon * events)
            is_covered.append(
                low <= count_distinct(symbols[: int((1 + horizon) * events)]) - result.distinct <= high
            )
        widths.append(math.log(high / low))
    assert np.mean(is_covered) >= 0.88
    assert np.median(widths) < 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cells", [{1: 1}, {1: 1000}, {66: 3}, {9: 1}, {1: 40, 2: 9, 700: 1}])
def test_the_curve_is_ordered_and_passes_through_the_sample(cells, method):
    result = estimate(cells, method)
    curve = {name: np.array(values) for name, values in result.compute_curve().to_pydict().items()}
    assert curve["distinct"][[0, 20]] == pytest.approx([0, result.distinct], abs=1e-6)
    assert (np.diff(curve["distinct"]) > -1e-6).all()
    assert (curve["distinct_low"] <= curve["distinct"] + 1e-6).all()
    assert (curve["distinct"] <= curve["distinct_high"] + 1e-6).all()
    assert ((curve["coverage"] >= 0) & (curve["coverage"] <= 1)).all()
    assert result.new_symbols_interval(0) == (0, 0)
    low, high = result.new_symbols_interval(math.inf)
    assert 0 <= low <= result.new_symbols(math.inf) <= high


@pytest.mark.parametrize("name", SOURCES)
def test_rarefaction_has_the_mean_and_range_of_random_subsamples(name):
    rng = np.random.default_rng(0)
    symbols = SOURCES[name].draw(8000, rng)
    for row in estimate_symbols(symbols).compute_curve([800, 6000]).to_pylist():
        subsamples = [rng.permutation(symbols)[: int(row["events"])] for _ in range(200)]
        counts = list(map(count_distinct, subsamples))
        assert row["distinct"] == pytest.approx(np.mean(counts), abs=0.3 * np.std(counts))
        assert row["distinct_high"] - row["distinct_low"] == pytest.approx(3.92 * np.std(counts), rel=0.2)
        assert 1 - row["coverage"] == pytest.approx(SOURCES[name].unseen_mass(row["events"]), rel=0.08)


def test_rarefaction_of_visits_follows_the_stream_and_not_a_shuffle():
    symbols = SOURCES["uniform"].bursts(50_000, np.random.default_rng(0))
    (row,) = estimate_symbols(symbols).compute_curve([12_500]).to_pylist()
    assert row["distinct"] == pytest.approx(count_distinct(symbols[:12_500]), rel=0.04)


@pytest.mark.parametrize("name", SOURCES)
def test_the_events_for_a_coverage_target_reach_it(name):
    result = estimate(SOURCES[name].fingerprint(20_000, np.random.default_rng(0)))
    unseen_mass = result.unseen_mass / 3
    further_events = result.compute_events_for_coverage(1 - unseen_mass)
    assert SOURCES[name].unseen_mass(20_000 + further_events) == pytest.approx(unseen_mass, rel=0.2)
    assert result.compute_events_for_coverage(0.5) == 0


def test_ids_that_are_used_once_need_far_more_events_than_the_sample_has():
    assert (
        estimate_symbols(np.arange(3000).repeat(np.resize([1, 1, 1, 9], 3000))).compute_events_for_coverage(
            0.99
        )
        > 1e8
    )


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("order", [0, 0.5, 1, 2, 3])
def test_hill_numbers_are_those_of_the_source(name, order):
    source = SOURCES[name]
    expected = (
        math.exp(source.entropy) if order == 1 else (source.probabilities**order).sum() ** (1 / (1 - order))
    )
    result = estimate(source.fingerprint(30_000, np.random.default_rng(0)))
    assert result.compute_hill_number(order) == pytest.approx(expected, rel=0.15 if order < 1 else 0.04)


def test_the_hill_number_of_infinite_order_is_the_inverse_of_the_largest_probability():
    assert estimate({1: 300, 2: 100, 500: 1}).compute_hill_number(math.inf) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("cells", [{}, {1: 1000}, {1: 40, 2: 30, 3: 15, 700: 1}])
def test_to_dict_is_valid_json_with_the_attributes(cells):
    result = estimate(cells)
    values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert values.keys() >= {
        "events",
        "alphabet",
        "alphabet_high",
        "entropy_low",
        "support_upper_low",
        "method",
    }
    assert values == {name: getattr(result, name) for name in values}


def test_no_events_give_no_values():
    result = estimate({})
    assert (
        result.new_symbols_interval(1)
        is result.compute_hill_number(2)
        is result.compute_events_for_coverage(0.9)
        is None
    )
    assert len(result.compute_curve()) == 0


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("new_symbols_interval", -1),
        ("new_symbols_interval", math.nan),
        ("compute_curve", 5),
        ("compute_curve", ["5"]),
        ("compute_events_for_coverage", 1),
        ("compute_hill_number", -1),
    ],
)
def test_a_wrong_argument_is_refused(name, argument):
    with pytest.raises(InputError, match="must be"):
        getattr(estimate({1: 5, 2: 3}), name)(argument)
