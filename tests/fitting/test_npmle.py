import numpy as np
import pytest
from scipy import stats

from streamrare import Fingerprint, estimate
from streamrare.fitting.censoring import censor_fingerprint
from streamrare.fitting.measure import MixingMeasure
from streamrare.fitting.npmle import Likelihood, fit_npmle
from streamrare.simulate import Source

SOURCES = {
    "uniform": Source.uniform(20_000),
    "steps": Source(np.repeat([1, 4, 12], 4000)),
    "zipf": Source.zipf(50_000),
}


@pytest.fixture(params=SOURCES)
def censored(request):
    return censor_fingerprint(SOURCES[request.param].fingerprint(30_000, np.random.default_rng(0)))


def compute_cell_probabilities(rates):
    return np.vstack((stats.poisson.pmf(np.arange(64)[:, None], rates), stats.poisson.sf(63, rates)))


def test_no_rate_could_raise_the_likelihood(censored):
    fitted, shares = fit_npmle(censored), np.append(censored.good_turing, censored.frequent_mass)
    mixture = compute_cell_probabilities(fitted.atoms) @ fitted.weights
    ratios = np.divide(shares, mixture, out=np.zeros(65), where=shares > 0)
    assert (ratios @ compute_cell_probabilities(np.linspace(0, 15, 5000) ** 2)).max() < 1 + 1e-8


def test_the_optimality_gap_bounds_the_suboptimality_of_em(censored):
    atoms, shares = np.linspace(0.1, 11, 60) ** 2, np.append(censored.good_turing, censored.frequent_mass)
    probabilities, weights = compute_cell_probabilities(atoms), np.full(60, 1 / 60)
    for _ in range(200):
        weights *= shares / (probabilities @ weights + 1e-300) @ probabilities
    likelihood, by_em = Likelihood(censored), MixingMeasure.from_weights(atoms, weights)
    assert (
        0
        < likelihood.compute_value(fit_npmle(censored)) - likelihood.compute_value(by_em)
        <= likelihood.compute_gap(by_em)
    )


@pytest.mark.parametrize("atoms", [[0.0], [1e-6], [1, 2], [1e9]])
def test_any_start_reaches_the_same_likelihood(censored, atoms):
    likelihood, start = Likelihood(censored), MixingMeasure.from_weights(atoms, np.ones(len(atoms)))
    assert likelihood.compute_value(fit_npmle(censored, start)) == pytest.approx(
        likelihood.compute_value(fit_npmle(censored)), abs=1e-9
    )


def test_one_cell_is_fitted_by_one_rate():
    measure = fit_npmle(censor_fingerprint(Fingerprint({4: 100})))
    assert measure.integrate(lambda rates: abs(rates - 3)) < 1e-3


def test_the_optimality_gap_is_zero_only_at_the_maximum():
    fingerprint = SOURCES["steps"].fingerprint(30_000, np.random.default_rng(1))
    best, other = estimate(fingerprint, "npmle"), estimate(fingerprint)
    assert best.optimality_gap < 1e-6 < other.optimality_gap
    assert 0 < best.log_likelihood - other.log_likelihood <= other.optimality_gap
