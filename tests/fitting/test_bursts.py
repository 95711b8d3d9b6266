import numpy as np
import pytest

from streamrare import SymbolCounter
from streamrare.fitting.bursts import compute_burst_weight, compute_visit_incidence
from streamrare.fitting.partitioning import has_contiguous_symbols
from streamrare.fitting.shuffle_kernels import SIZE_BIN_COUNT, compute_shuffle_moments
from streamrare.simulate import Source


def count_symbols(symbols):
    counter = SymbolCounter()
    counter.update(symbols)
    return counter


@pytest.mark.parametrize("sizes", [[200, 200], [3, 50, 347], [4] * 100, [1, 1, 2, 20, 21, 355]])
def test_the_expectations_are_those_of_real_shuffles(sizes):
    rng, counts, symbols = np.random.default_rng(0), np.array([1, 2, 5, 100]), np.array([80, 60, 20, 1])
    events, blocks = (
        np.repeat(np.arange(161), counts.repeat(symbols)),
        np.repeat(np.arange(len(sizes)), sizes),
    )
    incidences = np.array(
        [np.bincount(np.unique(rng.permutation(events) * 100 + blocks) // 100) for _ in range(1500)]
    )
    single_block, totals = (incidences == 1).sum(axis=1), incidences.sum(axis=1)
    moments = compute_shuffle_moments(counts, symbols, np.array(sizes), np.zeros((2, SIZE_BIN_COUNT)))
    assert moments[0] == pytest.approx(single_block.mean(), abs=0.3)
    assert moments[2] == pytest.approx(totals.mean(), abs=0.7)
    assert moments[1] > 0.85 * single_block.var()
    assert moments[3] > 0.85 * totals.var()


@pytest.mark.parametrize(("length", "expected"), [(1, 0), (1.1, 1), (10, 1)])
@pytest.mark.parametrize("source", [Source.uniform(5000), Source.zipf(5000), Source.uniform(500)])
def test_short_bursts_are_distinguished_from_independent_events(source, length, expected):
    counter = count_symbols(source.bursts(20_000, np.random.default_rng(0), length))
    assert compute_burst_weight(counter.fingerprint, counter.block_incidence) == expected


def test_a_visit_that_spans_two_blocks_counts_once():
    rng = np.random.default_rng(0)
    symbols, starts = rng.integers(0, 20_000, 20_000), np.arange(20_000)
    sequential = count_symbols(symbols.repeat(3)).block_incidence
    interleaved = count_symbols(
        symbols.repeat(3)[(starts[:, None] + [0, 200, 400]).ravel().argsort()]
    ).block_incidence
    assert interleaved.incidence[1] < 0.8 * sequential.incidence[1]
    assert compute_visit_incidence(interleaved)[1:4] == pytest.approx(sequential.incidence[1:4], rel=0.12)


def test_sorted_symbols_are_contiguous():
    symbols = Source.uniform(300).bursts(10_000, np.random.default_rng(0))
    assert has_contiguous_symbols(count_symbols(np.sort(symbols)).block_incidence)
    assert not has_contiguous_symbols(count_symbols(symbols).block_incidence)
