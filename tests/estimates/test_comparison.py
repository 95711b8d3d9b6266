import json
from collections import Counter

import numpy as np
import pytest

from streamrare.counting.counter import SymbolCounter
from streamrare.errors import InputError
from streamrare.estimates.comparison import compare


@pytest.fixture
def generator():
    return np.random.default_rng(3)


def compare_values(before, after):
    counters = SymbolCounter(), SymbolCounter()
    for counter, values in zip(counters, (before, after), strict=True):
        counter.update(values)
    return compare(*counters)


def draw_zipf(generator, event_count, alphabet=5000, exponent=1):
    weights = 1 / np.arange(1, alphabet + 1) ** exponent
    return generator.choice(alphabet, event_count, p=weights / weights.sum())


def draw_visits(generator, event_count, alphabet=5000, exponent=1):
    """Overlapping visits of log-normal length."""
    visitors = draw_zipf(generator, event_count // 5, alphabet, exponent)
    lengths = np.ceil(generator.lognormal(1, 1.1, len(visitors))).astype(int)
    times = np.repeat(np.arange(len(visitors)), lengths) + generator.exponential(10, lengths.sum())
    return np.repeat(visitors, lengths)[times.argsort()]


@pytest.mark.parametrize("draw_values", [draw_zipf, draw_visits])
@pytest.mark.parametrize(("after_count", "alphabet"), [(10_000, 5000), (2000, 5000), (10_000, 8)])
def test_one_source_is_accepted_and_gives_the_expected_counts(generator, draw_values, after_count, alphabet):
    pairs = [[draw_values(generator, n, alphabet) for n in (10_000, after_count)] for _ in range(12)]
    results = [compare_values(*pair) for pair in pairs]
    before, after = map(set, pairs[0])
    counts = len(before & after), len(after - before), len(before - after)
    assert (results[0].shared, results[0].new, results[0].vanished) == counts
    assert sum(result.p_value < 0.05 for result in results) <= 2
    assert not any(result.is_growing for result in results)
    for name in ("shared", "new", "vanished"):
        observed, expected = (
            np.mean([getattr(one, key) for one in results]) for key in (name, f"{name}_expected")
        )
        assert observed == pytest.approx(expected, rel=0.1, abs=0.1)


@pytest.mark.parametrize(("after_count", "alphabet"), [(20_000, 3000), (1500, 300)])
def test_the_level_holds_for_visits_to_a_uniform_alphabet(generator, after_count, alphabet):
    pairs = (
        [draw_visits(generator, n, alphabet, exponent=0) for n in (20_000, after_count)] for _ in range(12)
    )
    assert sum(compare_values(*pair).p_value < 0.05 for pair in pairs) <= 2


@pytest.mark.parametrize("indices", [slice(None, None, 100), slice(300)], ids=["steady", "burst"])
def test_leaking_ids_are_growth(generator, indices):
    after = draw_zipf(generator, 30_000, 100)
    after[indices] = 1000 + np.arange(300)
    result = compare_values(draw_zipf(generator, 10_000, 100), after)
    assert (result.new, result.is_growing) == (300, True)
    assert result.p_value < 0.01
    assert result.alphabet_change >= 300


def test_ids_that_were_always_unique_are_not_growth():
    result = compare_values(np.arange(3000), np.arange(3000, 12_000))
    assert (result.new, result.is_growing) == (9000, False)
    assert result.p_value > 0.05


@pytest.mark.parametrize("order_values", [np.asarray, np.sort])
@pytest.mark.parametrize("after_count", [20_000, 2000])
def test_replaced_values_are_a_new_source_and_not_growth(generator, order_values, after_count):
    before = order_values(generator.integers(1000, size=20_000))
    after = order_values(generator.integers(300, 1300, after_count))
    result = compare_values(before, after)
    assert result.p_value < 0.01
    assert result.divergence == pytest.approx(0.3, abs=0.04)
    assert not result.is_growing


def test_a_changed_share_in_a_small_alphabet_is_a_new_source(generator):
    before, after = (generator.choice([200, 500], 5000, p=[1 - share, share]) for share in (0.01, 0.1))
    result = compare_values(before, after)
    assert result.p_value < 0.01
    assert result.entropy_change == pytest.approx(0.325 - 0.056, abs=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("before", [[], ["a"], ["a"] * 99, list("abcdefg")])
@pytest.mark.parametrize("after", [[], ["a"], ["b"] * 99, list(range(5000))])
def test_small_samples_give_finite_numbers(before, after):
    record = compare_values(before, after).to_dict()
    json.dumps(record, allow_nan=False)
    assert (record["p_value"] is None) == (not before or not after)


def test_only_counters_are_compared():
    with pytest.raises(InputError, match="after must be a SymbolCounter"):
        compare(SymbolCounter(), ["a"])


def test_pre_aggregated_counts_get_the_exact_test(generator):
    def compare_counts(offset):
        samples = (draw_zipf(generator, 5000) + shift for shift in (0, offset))
        return compare_values(*(Counter(sample.tolist()) for sample in samples)).p_value

    assert sum(compare_counts(0) < 0.05 for _ in range(20)) <= 3
    assert compare_counts(10**6) < 1e-6
