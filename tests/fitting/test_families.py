import numpy as np
import pytest
from scipy import integrate, optimize, stats

from streamrare.fitting.censoring import LOW_CUTOFF
from streamrare.fitting.model_averaging import density_kernels
from streamrare.fitting.model_averaging.cell_kernels import (
    PROBABILITY,
    TABLE_COLUMNS,
    compute_log_scale,
    predict_cells,
)
from streamrare.fitting.model_averaging.density_kernels import NODE_COUNT, discretize_distribution
from streamrare.fitting.model_averaging.families import FAMILIES, FAMILY_ARRAYS
from streamrare.fitting.model_averaging.mode_kernels import ITERATIONS
from streamrare.fitting.model_averaging.observations import build_event_observations
from streamrare.fitting.model_averaging.posterior import fit_posterior
from streamrare.simulate import Source


def predict_probabilities(name, parameters, overlap=0.0, last_cell=12, log_scale=0.0):
    shape, size, _ = FAMILY_ARRAYS.layouts[list(FAMILIES).index(name)]
    rates, log_weights = np.zeros((2, NODE_COUNT))
    theta, table = np.append(parameters, np.zeros(10)), np.zeros((last_cell + 1, TABLE_COLUMNS))
    node_count = discretize_distribution.py_func(shape, size, theta, log_scale, rates, log_weights)
    predict_cells.py_func(rates, log_weights, node_count, overlap, np.zeros(NODE_COUNT), table)
    return table[:, PROBABILITY]


@pytest.fixture(autouse=True)
def interpreted_helpers(monkeypatch):
    """An inlined function can be called from Python only as its source."""
    for name in ("_compute_soft_minimum", "_compute_tail_length"):
        monkeypatch.setattr(density_kernels, name, getattr(density_kernels, name).py_func)


@pytest.fixture(scope="module")
def log_normal_sample():
    rng = np.random.default_rng(0)
    return build_event_observations(Source(rng.lognormal(0, 1, 5000)).fingerprint(8000, rng))


@pytest.fixture(scope="module")
def log_normal_posterior(log_normal_sample):
    return fit_posterior(log_normal_sample, 1.0, None)


def compute_mixture_density(rate):
    return stats.lognorm.pdf(rate, 0.5, scale=0.5) + 0.3 * stats.lognorm.pdf(rate, 0.5, scale=3)


@pytest.mark.parametrize(
    ("name", "parameters", "density", "ends"),
    [
        ("linear ramp", np.log([0.5, np.log(6), 1]), lambda _: 1, (0.5, 3)),
        ("log-normal", np.log([1.5, 0.8]), stats.lognorm(0.8, scale=1.5).pdf, (0, 80)),
        ("gamma", np.log([2, 0.5]), stats.gamma(4, scale=0.5).pdf, (0, 80)),
        ("generalized gamma", np.log([2, 0.7, np.e]), stats.weibull_min(1 / 0.7, scale=2).pdf, (0, 80)),
        ("power law", [np.log(0.1), 1.2], stats.pareto(1.2, scale=0.1).pdf, (0.1, 80)),
        ("truncated power law", [np.log(0.1), 0.5, np.log(np.log(50))], lambda rate: rate**-1.5, (0.1, 5)),
        ("two log-normals", np.log([0.5, np.log(6), 0.3, 0.5]), compute_mixture_density, (0, 80)),
    ],
)
def test_a_family_predicts_the_cells_of_its_distribution(name, parameters, density, ends):
    cells = integrate.quad_vec(
        lambda x: density(x) * stats.poisson.pmf(np.arange(13), x), *ends, epsrel=1e-5
    )[0]
    assert predict_probabilities(name, parameters) == pytest.approx(cells / cells[1:].sum(), rel=2e-3)


def test_observations_in_blocks_are_binomial():
    cells = stats.binom.pmf(np.arange(13), 16, 1 - np.exp(-5 / 16))
    assert predict_probabilities("one rate", [np.log(5)], 1 / 16) == pytest.approx(cells / cells[1:].sum())


def test_of_two_unequal_blocks_the_last_cell_holds_the_rest():
    first, second = np.exp(-2 * np.array([0.7, 0.3]))
    cells = np.array([first * second, first + second - 2 * first * second, (1 - first) * (1 - second)])
    assert predict_probabilities("one rate", [np.log(2)], 0.58, last_cell=2) == pytest.approx(
        cells / cells[1:].sum(), rel=0.05
    )


def test_the_mode_is_the_one_that_a_general_optimizer_finds(log_normal_sample, log_normal_posterior):
    cells, index = log_normal_sample.cells, list(FAMILIES).index("log-normal")
    means, deviations = FAMILY_ARRAYS.priors[index, :, :2]
    log_scale = compute_log_scale.py_func(cells, 0.0)

    def compute_cost(point):
        predicted = predict_probabilities(
            "log-normal", means + deviations * point, 0.0, LOW_CUTOFF, log_scale
        )
        return point @ point / 2 - cells[1:] @ np.log(predicted[1:])

    expected = optimize.minimize(compute_cost, [0, 0], method="Nelder-Mead").x
    assert log_normal_posterior.points[index, :2] == pytest.approx(expected, abs=1e-3)


def test_a_warm_start_takes_fewer_iterations(log_normal_sample, log_normal_posterior):
    warm = fit_posterior(log_normal_sample, 1.0, log_normal_posterior.points)
    assert warm.means[ITERATIONS] < log_normal_posterior.means[ITERATIONS] / 2
