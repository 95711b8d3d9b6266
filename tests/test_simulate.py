import math

import numpy as np
import pytest
from scipy import stats

from streamrare.errors import InputError
from streamrare.simulate import Source


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_draws_follow_the_weights_in_no_order(rng):
    symbols = Source([0, 1, 2, 0, 5, 0]).draw(80_000, rng)
    assert symbols.dtype == np.int64
    assert np.unique(symbols).tolist() == [1, 2, 4]
    first_half = np.bincount(symbols[:40_000])[[1, 2, 4]]
    assert stats.chisquare(first_half, [5_000, 10_000, 25_000]).pvalue > 0.001


def test_truths_of_a_small_source():
    source = Source([2, 1, 0, 1])
    assert source.alphabet == 3
    assert source.entropy == pytest.approx(1.5 * math.log(2))
    assert source.compute_support(8) == (2, 4)
    assert source.unseen_mass(1) == pytest.approx(5 / 8)
    assert source.new_symbols(1, 1) == pytest.approx(5 / 8)
    assert source.measure(8).atoms.tolist() == [2, 4]
    assert source.measure(8).weights.tolist() == [0.5, 0.5]


def test_zipf_weights():
    assert Source.zipf(3).probabilities == pytest.approx(np.array([6, 3, 2]) / 11)
    assert Source.zipf(2, exponent=2, shift=1).probabilities == pytest.approx(np.array([9, 4]) / 13)


def test_cells_hold_the_integral_of_the_density():
    source = Source.quantised(lambda w: w**2, events=5, alpha=0.7)
    assert source.probabilities == pytest.approx(np.array([1, 7, 19]) / 27)


def test_the_support_of_a_quantised_source_is_the_range_of_its_density_over_alpha():
    source = Source.quantised(lambda w: 0.5 + w, events=10_000, alpha=2)
    assert source.compute_support(10_000) == pytest.approx((0.25, 0.75), abs=1e-4)


def test_a_drawn_fingerprint_has_poisson_cells(rng):
    fingerprint = Source.uniform(100_000).fingerprint(200_000, rng)
    assert fingerprint.events == 200_000
    cells = [fingerprint[k] for k in (1, 2, 3)]
    assert cells == pytest.approx(100_000 * stats.poisson.pmf([1, 2, 3], 2), rel=0.02)


def test_a_fingerprint_of_a_trillion_events_needs_no_events(rng):
    assert Source.uniform(10).fingerprint(10**12, rng).distinct == 10


def test_new_symbols_are_what_further_draws_find(rng):
    source = Source.zipf(50_000)
    seen, later = source.draw(50_000, rng), source.draw(100_000, rng)
    assert len(np.setdiff1d(later, seen)) == pytest.approx(source.new_symbols(50_000, 100_000), rel=0.03)


@pytest.mark.parametrize(("concurrent", "repeats"), [(1, 0.9), (50, 0.018)])
def test_visits_repeat_a_symbol_and_interleave(rng, concurrent, repeats):
    symbols = Source.uniform(10**6).bursts(100_000, rng, length=10, concurrent=concurrent)
    assert len(symbols) == 100_000
    assert len(np.unique(symbols)) == pytest.approx(10_000, rel=0.03)
    assert np.mean(symbols[1:] == symbols[:-1]) == pytest.approx(repeats, rel=0.15)


@pytest.mark.parametrize("events", [0, 1, 7])
def test_bursts_have_exactly_the_events_asked_for(rng, events):
    assert len(Source.uniform(5).bursts(events, rng, length=3)) == events


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1, 2], [1, math.nan], [math.inf], [[1, 2]]])
def test_impossible_weights_are_refused(weights):
    with pytest.raises(InputError, match="weights"):
        Source(weights)
