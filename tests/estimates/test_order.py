"""Estimates that use the order of arrival."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare import Fingerprint, SymbolCounter, estimate
from streamrare.counting.fingerprint import BlockIncidence, CountSnapshot
from streamrare.simulate import Source

UNIFORM = Source.uniform(5000)


def count_symbols(symbols):
    counter = SymbolCounter()
    counter.update(symbols)
    return counter


def build_window_snapshot(symbols, step_count, rng):
    """Return the snapshot of a sliding window of unequal steps, which are joined into at most 16 blocks."""
    boundaries = np.sort(rng.integers(0, len(symbols), step_count - 1))
    steps = boundaries.searchsorted(np.arange(len(symbols)), "right")
    _, blocks, block_events = np.unique(
        steps // math.ceil(step_count / 16), return_inverse=True, return_counts=True
    )
    masks = np.zeros(symbols.max() + 1, np.int64)
    np.bitwise_or.at(masks, symbols, 1 << blocks)
    masks = masks[masks > 0]
    incidence = np.bincount(np.bitwise_count(masks), minlength=len(block_events) + 1)
    adjacent = int((masks == 3 * (masks & -masks)).sum())
    return CountSnapshot(
        count_symbols(symbols).fingerprint, BlockIncidence(block_events, incidence, None, adjacent)
    )


@pytest.mark.parametrize("concurrent", [1, 200])
@pytest.mark.parametrize("source", [UNIFORM, Source.zipf(5000, 0.5)], ids=["uniform", "zipf"])
def test_visits_from_a_fixed_alphabet(source, concurrent):
    symbols = source.bursts(150_000, np.random.default_rng(0), 10, concurrent)
    counter = count_symbols(symbols[:75_000])
    result = estimate(counter)
    assert result.singletons < 20
    assert estimate(counter.fingerprint).alphabet < 4000
    assert result.alphabet == pytest.approx(5000, rel=0.12)
    assert result.alphabet_low <= 5000 <= (result.alphabet_high or math.inf)
    assert result.entropy_low <= source.entropy <= result.entropy_high
    assert result.visit_length == pytest.approx(10, rel=0.05)
    assert result.fitted_good_turing(0) == pytest.approx(source.unseen_mass(7500), rel=0.1)
    assert result.unseen_mass == pytest.approx(source.unseen_mass(7500) / 10, rel=0.1)
    assert result.new_symbols(75_000) == pytest.approx(len(set(symbols.tolist())) - result.distinct, rel=0.15)


@pytest.mark.parametrize("steps", [2, 3, 10, 60, 300])
def test_visits_in_a_window_of_unequal_steps(steps):
    rng = np.random.default_rng(0)
    result = estimate(build_window_snapshot(UNIFORM.bursts(50_000, rng), steps, rng))
    assert result.distinct < result.alphabet_low <= 5000 <= (result.alphabet_high or math.inf)
    assert result.alphabet == pytest.approx(5000, rel=0.1 if steps >= 10 else 1)


@pytest.mark.parametrize("steps", [None, 2, 60, 2000])
@pytest.mark.parametrize("source", [UNIFORM, Source.zipf(50_000)], ids=["uniform", "zipf"])
def test_independent_events_give_the_estimate_of_the_fingerprint(source, steps):
    rng = np.random.default_rng(0)
    symbols = source.draw(30_000, rng)
    snapshot = build_window_snapshot(symbols, steps, rng) if steps else count_symbols(symbols)
    ordered, bare = estimate(snapshot), estimate(snapshot.fingerprint)
    assert repr(ordered) == repr(bare)
    assert ordered.new_symbols(50_000) == bare.new_symbols(50_000)


def test_a_flood_from_one_symbol_is_not_taken_for_one_visit():
    rng = np.random.default_rng(0)
    symbols = np.append(UNIFORM.bursts(50_000, rng), np.full(10_000, 7))
    result = estimate(count_symbols(symbols))
    assert result.support_upper == pytest.approx(10_000, rel=0.01)
    assert result.entropy == pytest.approx(5 / 6 * math.log(6000) + math.log(6) / 6, abs=0.1)


def test_a_drifting_source_is_forecast_by_its_discovery_curve():
    rng = np.random.default_rng(0)
    symbols = (np.arange(100_000) ** 0.8).astype(int) + rng.integers(0, 400, 100_000)
    result = estimate(count_symbols(symbols[:50_000]))
    assert result.alphabet_high is None
    assert result.new_symbols(50_000) == pytest.approx(len(set(symbols.tolist())) - result.distinct, rel=0.15)


def test_a_complete_cycle_has_no_new_symbols():
    result = estimate(count_symbols(np.tile(np.arange(5000), 3)))
    assert result.new_symbols(15_000) < 2
    assert 5000 <= result.alphabet_high < 5010


def test_a_sorted_file_is_not_treated_as_single_visits():
    result = estimate(count_symbols(np.repeat(np.arange(200), 500)))
    assert (result.alphabet, result.alphabet_low, result.alphabet_high) == (200, 200, None)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(1, 3) | st.integers(1, 500)), min_size=1, max_size=60),
    st.none() | st.integers(1, 50),
)
def test_any_order_gets_ordered_finite_numbers(visits, steps):
    symbols = np.repeat(*np.transpose(visits))
    result = estimate(
        build_window_snapshot(symbols, steps, np.random.default_rng(0)) if steps else count_symbols(symbols)
    )
    assert result.distinct <= result.alphabet_low <= result.alphabet <= (result.alphabet_high or 1e300)
    assert 0 <= result.entropy_low <= result.entropy <= result.entropy_high < math.inf
    assert 0 < result.support_lower <= result.support_upper < math.inf
    assert 0 <= result.new_symbols(100) < math.inf
    for events in (100, math.inf):
        low, high = result.new_symbols_interval(events)
        assert 0 <= low <= result.new_symbols(events) <= high
    assert result.alphabet == pytest.approx(result.events * result.integrate(np.reciprocal), rel=1e-4)


def test_unseen_mass_is_the_share_of_the_next_events_that_are_new():
    rng = np.random.default_rng(0)
    # Visitors who mostly come once, so that most of the probability is on symbols not yet seen.
    symbols = Source.zipf(100_000, 0.6).bursts(66_000, rng, length=20, concurrent=5)
    result = estimate(count_symbols(symbols[:60_000]))
    assert result.fitted_good_turing(0) > 0.7
    assert result.unseen_mass == pytest.approx((len(set(symbols.tolist())) - result.distinct) / 6000, rel=0.1)


def test_ids_that_are_used_once_keep_arriving_in_a_window():
    result = estimate(build_window_snapshot(np.arange(2000).repeat(3), 10, np.random.default_rng(0)))
    assert (result.unseen_mass, result.new_symbols(3000)) == pytest.approx((1 / 3, 1000))
    assert result.alphabet_high is None


def test_empty_cells_after_the_correction_for_spanning_visits_do_not_break_the_fit():
    cells = {1: 95, 2: 28, 3: 15, 4: 13, 5: 7, 8: 9, 13: 7, 20: 7, 37: 3, 261: 1, 528: 1}
    block_events = np.array([94, 45, 103, 86, 120, 116, 70, 92, 110, 94, 56, 75, 135, 102, 116, 71])
    incidence = np.array([0, 131, 19, 15, 6, 3, 2, 5, 1, 2, 0, 0, 0, 0, 0, 0, 2])
    result = estimate(CountSnapshot(Fingerprint(cells), BlockIncidence(block_events, incidence, None, 3)))
    assert 186 < result.alphabet_low < result.alphabet < 5000


@pytest.mark.parametrize("visit_blocks", [1.5, 2, 4])
@pytest.mark.parametrize("step_count", [None, 160])
def test_visits_longer_than_a_block_widen_the_intervals(visit_blocks, step_count):
    rng = np.random.default_rng(0)
    symbols = UNIFORM.bursts(60_000, rng, 10, concurrent=visit_blocks * 2000 / 16)[20_000:40_000]
    result = estimate(
        build_window_snapshot(symbols, step_count, rng) if step_count else count_symbols(symbols)
    )
    assert result.alphabet_low <= 5000
    assert result.alphabet_high is None
    assert result.entropy_low <= UNIFORM.entropy <= result.entropy_high


def test_the_entropy_interval_allows_for_visit_lengths_that_vary_by_symbol():
    lengths, visits = np.resize([20, 2, 2, 2, 2], 5000), UNIFORM.draw(5000, np.random.default_rng(0))
    result = estimate(count_symbols(visits.repeat(lengths[visits])))
    assert result.entropy_low <= Source(lengths).entropy <= result.entropy_high
