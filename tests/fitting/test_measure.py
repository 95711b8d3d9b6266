import numpy as np
import pytest
from scipy import stats

from streamrare.fitting.censoring import censor_fingerprint
from streamrare.fitting.measure import MixingMeasure
from streamrare.simulate import Source


def test_atoms_are_sorted_and_weights_scaled():
    measure = MixingMeasure.from_weights([2, 7, 0.5], [3, 0, 1])
    assert measure.atoms.tolist() == [0.5, 2]
    assert measure.weights.tolist() == [0.25, 0.75]


def test_the_pmf_is_a_mixture_of_poissons():
    counts = np.arange(40)
    expected = 0.2 * (counts == 0) + 0.8 * stats.poisson.pmf(counts, 9)
    assert MixingMeasure.from_weights([0, 9], [0.2, 0.8]).compute_pmf(40) == pytest.approx(expected)


def test_summarize_atoms_preserves_the_mass_and_the_mean():
    measure = Source.zipf(5000).measure(10**4)
    atoms, weights = measure.summarize_atoms(12)
    assert len(atoms) == len(weights) <= 12
    assert atoms == sorted(atoms)
    assert sum(weights) == pytest.approx(1, abs=1e-3)
    assert np.dot(atoms, weights) == pytest.approx(measure.atoms @ measure.weights, rel=1e-3)


def test_summarize_atoms_only_rounds_a_small_measure():
    assert MixingMeasure.from_weights([1 / 3, 2], [1, 1]).summarize_atoms() == ([0.3333, 2], [0.5, 0.5])
    assert MixingMeasure.from_weights([], []).summarize_atoms() == ([], [])


@pytest.mark.parametrize("rate", [55, 64, 75, 500])
def test_censoring_adds_no_bias_at_any_rate(rate):
    source, events = Source.uniform(200_000), 200_000 * rate
    censored = censor_fingerprint(source.fingerprint(events, np.random.default_rng(0)))
    measure = censored.add_frequent_atoms(source.measure(events))
    assert censored.good_turing.sum() + censored.frequent_mass == pytest.approx(1)
    assert events * measure.integrate(np.reciprocal) == pytest.approx(200_000, rel=0.004)
    assert measure.integrate(np.log) == pytest.approx(np.log(rate), abs=0.003)
