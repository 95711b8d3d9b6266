"""Properties of every method."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from streamrare import Fingerprint, SymbolCounter
from streamrare.errors import InputError
from streamrare.estimates.estimate import METHODS, estimate
from streamrare.estimates.taper import Taper, compute_lemma_support
from streamrare.simulate import Source

STEPS = Source(np.repeat([1, 4], 20_000))
SAMPLE = Fingerprint({k: round(20_000 * stats.poisson.pmf(k, [1, 4]).sum()) for k in range(1, 20)})
"""What an average sample from STEPS looks like."""
EVENTS = SAMPLE.events
NUMBERS = (
    "alphabet", "alphabet_low", "entropy", "entropy_low", "entropy_high", "support_lower", "support_upper",
    "unseen_mass", "relative_entropy",
)  # fmt: skip

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.dictionaries(
        st.integers(1, 8) | st.integers(1, 100) | st.integers(1, 10**9),
        st.integers(1, 5) | st.integers(1, 10**8),
        min_size=1,
        max_size=6,
    )
)
def test_any_fingerprint_gets_ordered_finite_numbers(method, cells):
    result = estimate(cells, method)
    for name in NUMBERS:
        assert type(getattr(result, name)) is float
        assert 0 <= getattr(result, name) < math.inf
    assert result.distinct <= result.alphabet_low <= result.alphabet <= (result.alphabet_high or math.inf)
    assert result.entropy_low <= result.entropy <= result.entropy_high
    assert 0 < result.support_lower <= result.support_upper
    assert 0 == result.new_symbols(0) <= result.new_symbols(10) <= result.new_symbols(10**12) < math.inf
    assert result.measure.weights.sum() == pytest.approx(1)
    assert (np.diff(result.measure.atoms) >= 0).all()


@every_method
def test_an_empty_stream_has_no_estimates(method):
    result = estimate(SymbolCounter(), method)
    assert (result.events, result.distinct, result.singletons) == (0, 0, 0)
    assert {getattr(result, name) for name in (*NUMBERS, "alphabet_high", "optimality_gap")} == {None}
    assert result.new_symbols(10) is result.integrate(np.log) is result.good_turing() is None
    assert estimate(SAMPLE, method, result).alphabet == estimate(SAMPLE, method).alphabet


@every_method
@pytest.mark.parametrize("events", [1, 5, 10**9])
def test_one_symbol_is_an_alphabet_of_one(method, events):
    result = estimate({events: 1}, method)
    assert (result.alphabet, result.entropy, result.support_upper) == (1, 0, events)


@every_method
def test_singletons_give_only_a_lower_bound(method):
    result = estimate({1: 1000}, method)
    assert result.alphabet_high is None
    # No repeat in 1,000 draws has a chance of 2.5% from 135,000 equal symbols, and of 50% from 720,000.
    assert 100_000 < result.alphabet_low < 720_000
    assert "at least" in repr(result)


@every_method
@pytest.mark.parametrize("events", [10**4, 10**6])
def test_with_nothing_rare_the_alphabet_is_the_count(method, events):
    result = estimate(Source.uniform(200).fingerprint(events, np.random.default_rng(0)), method)
    assert (result.alphabet_low, result.alphabet, result.alphabet_high) == pytest.approx((200,) * 3, abs=0.5)
    assert result.entropy == pytest.approx(math.log(200), abs=0.01)


@every_method
def test_a_heavy_hitter_does_not_change_the_fit_of_the_rare_symbols(method):
    result = estimate(dict(SAMPLE) | {9 * EVENTS: 1}, method)
    assert result.alphabet == pytest.approx(estimate(SAMPLE, method).alphabet, rel=0.01)
    assert result.entropy == pytest.approx(stats.entropy([0.9, 0.1]) + 0.1 * STEPS.entropy, abs=0.002)
    assert result.support_upper == pytest.approx(9 * EVENTS, rel=1e-3)
    assert estimate(dict(SAMPLE) | {10**12: 1}, method).support_lower == pytest.approx(1, rel=0.35)


@every_method
@pytest.mark.parametrize("cells", [{1: 5, 64: 1}, {1: 1, 60: 1}, {50: 2}, {30: 3}, {44: 9, 50: 5, 63: 6}])
def test_the_numbers_are_those_of_a_possible_source(method, cells):
    result = estimate(cells, method)
    assert result.entropy <= math.log(result.alphabet) + 1e-9
    assert result.support_lower <= result.events / result.alphabet + 1e-9
    assert result.support_upper <= max(cells) + 1e-9


@every_method
def test_every_canonical_quantity_is_near_its_truth(method):
    result, truth = estimate(SAMPLE, method), STEPS.measure(EVENTS)
    assert result.alphabet == pytest.approx(40_000, rel=0.05)
    assert result.alphabet_low <= 40_000 <= result.alphabet_high
    assert result.entropy_low <= STEPS.entropy <= result.entropy_high
    assert result.log_probability == pytest.approx(-STEPS.entropy, abs=0.01)
    assert (result.support_lower, result.support_upper) == pytest.approx((1, 4), rel=0.35)
    assert result.unseen_mass == pytest.approx(STEPS.unseen_mass(EVENTS), rel=0.03)
    assert result.new_symbols(EVENTS) == pytest.approx(STEPS.new_symbols(EVENTS, EVENTS), rel=0.06)
    assert result.integrate(np.sqrt) == pytest.approx(0.2 * 1 + 0.8 * 2, rel=0.01)
    assert result.integrate(math.sqrt) == pytest.approx(result.integrate(np.sqrt))
    for count in range(4):
        assert result.good_turing(count) == (count + 1) * SAMPLE[count + 1] / EVENTS
        assert result.fitted_good_turing(count) == pytest.approx(truth.compute_pmf(4)[count], rel=0.04)


@every_method
@pytest.mark.parametrize("source", [STEPS, Source.zipf(40_000), Source.uniform(1000)])
def test_relative_entropy_is_that_of_the_sample(method, source):
    counts = np.random.default_rng(0).multinomial(EVENTS, source.probabilities)
    result = estimate(dict(zip(*np.unique(counts[counts > 0], return_counts=True), strict=True)), method)
    assert result.relative_entropy == pytest.approx(stats.entropy(counts, source.probabilities), rel=0.2)


@every_method
def test_the_estimates_are_integrals_against_one_measure(method):
    result = estimate(Source.zipf(40_000).fingerprint(EVENTS, np.random.default_rng(0)), method)
    assert result.alphabet == pytest.approx(EVENTS * result.integrate(np.reciprocal))
    assert result.entropy == pytest.approx(math.log(EVENTS) - result.integrate(np.log))


@every_method
@pytest.mark.parametrize("earlier", METHODS)
def test_a_start_from_any_method_ends_where_a_cold_fit_does(method, earlier):
    previous = estimate(Source.zipf(500).fingerprint(3000, np.random.default_rng(0)), earlier)
    cold, warm = estimate(SAMPLE, method), estimate(SAMPLE, method, previous)
    assert warm.alphabet == pytest.approx(cold.alphabet, rel=0.03 if method == "min-distance" else 1e-3)
    assert warm.entropy == pytest.approx(cold.entropy, abs=0.005)


@pytest.mark.parametrize("cells", [{1: 5600, 3: 8, 5: 6}, {1: 1620, 2: 624, 3: 246, 4: 57, 5: 11, 6: 4}])
def test_a_start_from_another_source_does_not_lead_to_another_mode(cells):
    rng, cold = np.random.default_rng(0), estimate(cells)
    for _ in range(60):
        other = Source.zipf(rng.integers(10, 3000), rng.uniform(0, 1.5)).fingerprint(3000, rng)
        assert estimate(cells, start=estimate(other)).alphabet == pytest.approx(cold.alphabet, rel=0.002)


@every_method
def test_a_taper_clips_the_rates_and_the_lemma_is_chosen_by_name(method):
    taper = Taper(lower=2, upper=3)
    result = estimate(SAMPLE, method, taper=taper, support="lemma")
    assert result.integrate(lambda rates: (rates < 2) | (rates > 3)) == 0
    assert result.alphabet == pytest.approx(EVENTS * (0.2 / 2 + 0.8 / 3), rel=0.02)
    assert (result.support_lower, result.support_upper) == compute_lemma_support(
        result.measure, EVENTS, taper
    )


def test_the_text_and_html_representations():
    result = estimate(Fingerprint({5000: 200}))
    assert repr(result).startswith("<Estimate: events 1,000,000; distinct 200; alphabet 200 (200 to 200); ")
    assert ">5.298 nats (5.298 to 5.298)</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: estimate(["a", "b"]), "count the symbols first"),
        (lambda: estimate({"a": 3}), "non-negative integers"),
        (lambda: estimate(SAMPLE, "chao"), "auto, npmle, min-distance"),
        (lambda: estimate(SAMPLE, start=3), "earlier estimate"),
        (lambda: estimate(SAMPLE, max_atoms=3), "min-distance"),
        (lambda: estimate(SAMPLE, "min-distance", max_atoms=0), "atoms"),
        (lambda: estimate(SAMPLE, taper=(1, 2)), "Taper"),
        (lambda: estimate(SAMPLE, support="wide"), "lemma"),
        (lambda: estimate(SAMPLE).new_symbols(-1), "further events"),
        (lambda: estimate(SAMPLE).integrate(3), "function"),
        (lambda: estimate(SAMPLE).good_turing(0.5), "whole number"),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
