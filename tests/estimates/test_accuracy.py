"""The default method on simulated sources, with independent events."""

import math
from itertools import pairwise

import numpy as np
import pytest

from streamrare import Fingerprint, SymbolCounter, estimate
from streamrare.simulate import Source

QUANTILES = (np.arange(20_000) + 0.5) / 20_000


def check_coverage(result, source):
    return (
        result.alphabet_low <= source.alphabet <= (result.alphabet_high or math.inf),
        result.entropy_low <= source.entropy <= result.entropy_high,
    )


@pytest.mark.parametrize(
    ("weights", "error"),
    [
        pytest.param(np.ones(20_000), 0.015, id="uniform"),
        pytest.param(np.where(QUANTILES < 0.6, 1, 5), 0.04, id="steps"),
        pytest.param(3 + 2 * np.tanh(6 * QUANTILES - 3), 0.04, id="s-curve"),
        pytest.param(1 / QUANTILES, 0.06, id="zipf"),
        pytest.param((QUANTILES / (1 - QUANTILES)) ** 0.5, 0.04, id="log-logistic"),
    ],
)
def test_errors_are_small_and_intervals_hold(weights, error):
    source, rng = Source(weights), np.random.default_rng(0)
    results = [estimate(source.fingerprint(40_000, rng)) for _ in range(60)]
    assert np.mean([abs(result.alphabet / 20_000 - 1) for result in results]) < error
    assert np.mean([check_coverage(result, source) for result in results], axis=0).min() >= 0.88
    assert np.median([result.entropy_high - result.entropy_low for result in results]) < 0.08


def test_the_support_interval_finds_the_ends_of_a_large_sample():
    source = Source.quantised(lambda w: 1 + 3 * w, 10**6, alpha=0.25)
    result = estimate(source.fingerprint(10**6, np.random.default_rng(0)))
    assert (result.support_lower, result.support_upper) == pytest.approx(
        source.compute_support(10**6), rel=0.05
    )


def test_a_heavy_tail_has_no_upper_bound_until_its_lowest_rate_is_observed():
    source, rng = Source.zipf(50_000), np.random.default_rng(0)
    assert estimate(source.fingerprint(50_000, rng)).alphabet_high is None
    assert 50_000 <= estimate(source.fingerprint(5_000_000, rng)).alphabet_high < 50_020


@pytest.mark.parametrize("count", [2, 3, 10])
def test_a_polling_loop_has_no_unseen_symbols(count):
    assert estimate({count: 10_000}).alphabet == pytest.approx(10_000, abs=5)


@pytest.mark.parametrize("source", [Source.uniform(20_000), Source.zipf(50_000)], ids=["uniform", "zipf"])
def test_a_stationary_series_stays_inside_its_own_intervals(source):
    rng, counter, series = np.random.default_rng(0), SymbolCounter(), [None]
    for _ in range(60):
        counter.update(source.draw(2000, rng))
        series.append(estimate(counter, start=series[-1]))
    for before, after in pairwise(series[1:]):
        assert before.alphabet_low <= after.alphabet <= (before.alphabet_high or math.inf)
        assert before.entropy_low <= after.entropy <= before.entropy_high


@pytest.mark.parametrize("rate", [2, 40])
def test_intervals_allow_for_the_sampling_of_symbols(rate):
    rng, source, covered = np.random.default_rng(0), Source(np.append(np.ones(100_000), 50_000)), []
    for _ in range(60):
        counts = rng.poisson(rate, rng.binomial(100_000, 0.05))
        counts, symbols = np.unique(counts[counts > 0], return_counts=True)
        cells = np.append(counts, rng.poisson(50_000 * rate)), np.append(20 * symbols, 1)
        result = estimate(Fingerprint.from_arrays(*cells, sampling_rate=0.05, exact_from=1000))
        assert result.alphabet == pytest.approx(100_000, rel=0.08)
        covered.append(check_coverage(result, source))
    assert np.mean(covered, axis=0).min() >= 0.88


def generate_sampled_estimates(source, rate, samples):
    """Estimates from counters that kept this share of the symbols, a different choice each time."""
    rng = np.random.default_rng(0)
    for sample in range(samples):
        counter = SymbolCounter()
        counter.update(source.draw(60_000, rng) + sample * source.alphabet)
        with counter.lock_table() as table:
            table.subsample_symbols(int(rate * 2**32))
        yield estimate(counter), estimate(counter.fingerprint)


def test_the_exact_number_of_events_corrects_a_sample_of_symbols():
    source = Source(np.append(np.ones(30_000), 15_000))
    results = list(generate_sampled_estimates(source, 0.05, 30))
    corrected, bare = np.mean([[abs(r.entropy - source.entropy) for r in pair] for pair in results], axis=0)
    assert corrected < bare / 2
    assert [result.events for result, _ in results] == pytest.approx([60_000] * 30, rel=1e-3)
    assert np.mean([check_coverage(result, source) for result, _ in results], axis=0).min() >= 0.88


def test_intervals_allow_for_unsampled_frequent_symbols():
    source = Source.zipf(30_000, 0.7)
    covered = [check_coverage(result, source) for result, _ in generate_sampled_estimates(source, 0.01, 60)]
    assert np.mean(covered, axis=0).min() >= 0.88


@pytest.mark.parametrize("events_per_symbol", [10, 20, 40])
def test_the_entropy_interval_holds_when_the_rates_are_near_the_cutoff(events_per_symbol):
    source, rng = Source.zipf(50_000, 0.5), np.random.default_rng(0)
    results = [estimate(source.fingerprint(50_000 * events_per_symbol, rng)) for _ in range(30)]
    assert np.mean([check_coverage(result, source)[1] for result in results]) >= 0.88


@pytest.mark.parametrize(
    "weights",
    [
        pytest.param(np.ones(20_000), id="uniform"),
        pytest.param(np.where(QUANTILES < 0.6, 1, 5), id="steps"),
        pytest.param(1 + 3 * QUANTILES, id="ramp"),
        pytest.param(1 / QUANTILES, id="zipf"),
        pytest.param(np.linspace(1, 3, 50), id="nothing rare"),
    ],
)
def test_the_intervals_of_the_support_bounds_hold(weights):
    source, rng = Source(weights), np.random.default_rng(0)
    lower, upper = source.compute_support(40_000)
    results = [estimate(source.fingerprint(40_000, rng)) for _ in range(30)]
    assert np.mean([r.support_lower_low <= lower <= r.support_lower_high for r in results]) >= 0.85
    assert np.mean([r.support_upper_low <= upper <= r.support_upper_high for r in results]) >= 0.85
    assert np.median([r.support_upper_high / r.support_upper_low for r in results]) < 2.5


def test_a_few_frequent_symbols_do_not_exclude_a_rare_one():
    # A fourth symbol of probability 0.5% is absent from 198 events in 37% of samples.
    result = estimate({66: 3})
    assert (result.alphabet_low, result.alphabet, result.alphabet_high) == (3, 3, 4)
    assert result.new_symbols_interval(10_000)[1] >= 1
