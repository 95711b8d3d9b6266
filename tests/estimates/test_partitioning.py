"""Input that is sorted, sharded or merged gives the estimate of the same events in random order."""

import math
from functools import reduce
from itertools import permutations

import numpy as np
import pytest

from streamrare import SymbolCounter, estimate
from streamrare.simulate import Source

RNG = np.random.default_rng(0)
SAMPLES = {
    "uniform": (np.random.default_rng(0).integers(0, 5000, 10_000), 5000),
    "two rates": (RNG.permutation(5000)[Source(np.repeat([1, 4], 2500)).draw(20_000, RNG)], 5000),
    "zipf": (RNG.permutation(20_000)[Source.zipf(20_000).draw(50_000, RNG)], 20_000),
}
ORDERS = {
    "sorted": np.sort,
    "sorted but for five": lambda x: np.r_[np.sort(x[:-5]), x[-5:]],
    "sorted but for 1%": lambda x: np.r_[np.sort(x[: -len(x) // 100]), x[-len(x) // 100 :]],
    "two sorted halves": lambda x: np.sort(x.reshape(2, -1)).ravel(),
    "4 shards": lambda x: x[np.argsort(x % 4, kind="stable")],
    "16 shards": lambda x: x[np.argsort(x % 16, kind="stable")],
}


def count_symbols(symbols):
    counter = SymbolCounter()
    counter.update(symbols)
    return counter


def merge_shards(shards):
    return reduce(SymbolCounter.merge, map(count_symbols, shards))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_an_order_by_symbol_does_not_change_the_estimate(sample, order):
    symbols, alphabet = SAMPLES[sample]
    result, expected = estimate(count_symbols(ORDERS[order](symbols))), estimate(count_symbols(symbols))
    assert (result.alphabet, result.entropy) == pytest.approx((expected.alphabet, expected.entropy))
    assert result.alphabet_low <= alphabet <= (result.alphabet_high or math.inf)
    low, high = result.new_symbols_interval(len(symbols))
    assert low <= expected.new_symbols(len(symbols)) <= high


@pytest.mark.parametrize("order", ORDERS)
def test_a_poisson_sample_in_any_order_is_forecast_as_a_fixed_source(order):
    result = estimate(count_symbols(ORDERS[order](SAMPLES["uniform"][0])))
    assert result.new_symbols(10_000) == pytest.approx(
        Source.uniform(5000).new_symbols(10_000, 10_000), rel=0.15
    )


@pytest.mark.parametrize("sort_shard", [np.asarray, np.sort])
@pytest.mark.parametrize("sample", SAMPLES)
def test_merged_shards_by_symbol_give_the_estimate_of_one_pass(sample, sort_shard):
    symbols, alphabet = SAMPLES[sample]
    result = estimate(merge_shards(sort_shard(symbols[symbols % 16 == index]) for index in range(16)))
    assert result.alphabet == pytest.approx(estimate(count_symbols(symbols)).alphabet, rel=0.05)
    assert result.alphabet_low <= alphabet <= (result.alphabet_high or math.inf)


@pytest.mark.parametrize(
    "split_symbols",
    [
        pytest.param(lambda x: [x[x % 4 == index] for index in range(4)], id="by symbol"),
        pytest.param(lambda x: [x[index::4] for index in range(4)], id="round robin"),
        pytest.param(lambda x: np.split(x, [9000, 30_000, 50_000]), id="by time"),
    ],
)
def test_merged_visits_are_still_visits_in_every_merge_order(split_symbols):
    shards = split_symbols(Source.uniform(5000).bursts(75_000, np.random.default_rng(0), 10, 20))
    first, *others = (estimate(merge_shards(order)).to_dict() for order in list(permutations(shards))[::5])
    assert first["alphabet"] == pytest.approx(5000, rel=0.1)
    assert others == [first] * 4


def test_an_ambiguous_order_has_an_interval_that_covers_both_explanations():
    # Geometric counts are those of visits to a large alphabet, and also of a sorted exponential source.
    rng = np.random.default_rng(0)
    counter = count_symbols(rng.integers(0, 100_000, 4000).repeat(rng.geometric(0.3, 4000)))
    result = estimate(counter)
    assert 50_000 < result.alphabet < 300_000
    assert result.alphabet_low <= estimate(counter.fingerprint).alphabet < 10_000
    assert (result.alphabet_high or math.inf) > 100_000
