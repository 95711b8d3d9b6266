import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from streamrare.counting.fingerprint import NewSymbolStats
from streamrare.estimates.novelty import forecast_new_symbols
from streamrare.simulate import Source

STEP = 5000


def build_expected_stats(source, steps, events):
    """With the expected numbers of symbols, so that only the forecast's own error is left."""
    present = 1 - (1 - source.probabilities) ** STEP
    rare = tuple(round(binom.pmf(k, steps, present).sum()) for k in (1, 2, 3))
    return NewSymbolStats(events, 0, 0, steps, steps * STEP, 0, 0, rare, 1.0)


@pytest.mark.parametrize("source", [Source.uniform(100_000), Source.zipf(100_000)], ids=["uniform", "zipf"])
@pytest.mark.parametrize(
    ("steps", "events", "error"),
    [(4, STEP, 0.03), (24, 50, 0.01), (24, 3 * STEP, 0.01), (24, 72 * STEP, 0.1)],
)
def test_the_forecast_is_the_true_expectation(source, steps, events, error):
    truth = source.new_symbols(steps * STEP, events)
    assert forecast_new_symbols(build_expected_stats(source, steps, events)) == pytest.approx(
        truth, rel=error
    )


def test_no_history_is_no_forecast_and_a_saturated_alphabet_brings_nothing():
    assert forecast_new_symbols(NewSymbolStats(10, 10, 10, 0, 0, 0, 0, (0, 0, 0), 1.0)) is None
    assert forecast_new_symbols(build_expected_stats(Source.uniform(200), 24, STEP)) == 0


@settings(derandomize=True, max_examples=300)
@given(
    st.tuples(*[st.integers(0, 10**9)] * 3),
    st.integers(1, 10**6),
    st.integers(1, 10**12),
    st.integers(0, 10**10),
)
def test_the_forecast_is_increasing_and_at_most_the_events(rare, steps, span_events, events):
    less, more = (
        forecast_new_symbols(NewSymbolStats(size, 0, 0, steps, span_events, 0, 0, rare, 1.0))
        for size in (events, 2 * events)
    )
    assert np.isfinite(more)
    assert 0 <= less <= min(events, more * (1 + 1e-9))
