import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from streamrare import Fingerprint, MixingMeasure, estimate, wasserstein
from streamrare.errors import InputError
from streamrare.fitting.min_distance.fit import fit_min_distance
from streamrare.fitting.min_distance.sup_norm import SupNormProblem
from streamrare.simulate import Source

PRECISION = 1e-5


def compute_good_turing_cdf(fingerprint, cells):
    return np.cumsum([(k + 1) * fingerprint.get(k + 1, 0) for k in range(cells)]) / fingerprint.events


def compute_distance(fingerprint, measure):
    cells = np.arange(max(fingerprint) + 50)
    mixture = stats.poisson.cdf(cells[:, None], measure.atoms) @ measure.weights
    return np.abs(mixture - compute_good_turing_cdf(fingerprint, len(cells))).max()


def search_distance(fingerprint, atoms):
    """The best of some 20,000 measures, in a global search that knows nothing of the problem."""
    target = compute_good_turing_cdf(fingerprint, max(fingerprint))[:, None]
    k = np.arange(len(target))[:, None, None]

    def compute_distances(z):
        rates, weights = z[:atoms] ** 2, np.diff(np.sort(z[atoms:], axis=0), axis=0, prepend=0, append=1)
        probabilities = np.exp(k * np.log(rates) - rates - special.gammaln(k + 1))
        return np.abs((probabilities * weights).sum(axis=1).cumsum(axis=0) - target).max(axis=0)

    bounds = [(1e-4, math.sqrt(len(target)) + 1)] * atoms + [(0, 1)] * (atoms - 1)
    return optimize.differential_evolution(
        compute_distances, bounds, strategy="randtobest1bin", vectorized=True, updating="deferred", rng=0,
        popsize=10, recombination=0.95, tol=0, atol=1e-6, maxiter=400, polish=False,
    ).fun  # fmt: skip


def draw_fingerprint(seed):
    """By turns a sample of a few rates, scattered counts, and noise that no mixture resembles."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        rates = np.exp(rng.uniform(-1.5, 3, rng.integers(1, 6)))
        weights = rates.repeat(np.ceil(10 ** rng.uniform(2, 4) / rates).astype(int))
        return Source(weights).fingerprint(int(weights.sum()), rng)
    counts = rng.choice(np.arange(1, 40), 4) if seed % 3 == 1 else range(1, rng.integers(3, 15))
    return Fingerprint({k: rng.integers(1, 300) for k in counts})


ZERO_GRADIENT_CASES = [
    {1: 19, 2: 11, 3: 7, 4: 2, 10: 1, 11: 1, 12: 2, 14: 1, 16: 1, 19: 1, 21: 2, 28: 1, 30: 1},
    {1: 600, 20: 45, 60: 25},
]


@pytest.mark.parametrize("atoms", [1, 2, 3])
@pytest.mark.parametrize("cells", [*map(draw_fingerprint, range(15)), *ZERO_GRADIENT_CASES])
def test_a_global_search_improves_the_fit_by_less_than_its_precision(cells, atoms):
    fingerprint = Fingerprint(cells)
    measure = fit_min_distance(fingerprint, None, atoms, PRECISION)
    assert len(measure.atoms) <= atoms
    assert measure.weights.sum() == pytest.approx(1)
    assert compute_distance(fingerprint, measure) <= search_distance(fingerprint, atoms) + PRECISION


@pytest.mark.parametrize("precision", [PRECISION, 1e-8])
@pytest.mark.parametrize("seed", range(9))
def test_without_a_limit_it_matches_the_linear_programme_over_a_fine_grid(seed, precision):
    fingerprint = draw_fingerprint(seed)
    target = compute_good_turing_cdf(fingerprint, max(fingerprint))
    grid = special.pdtr(np.arange(len(target))[:, None], np.linspace(0, 8, 500) ** 2)
    least = optimize.linprog(
        np.append(np.zeros(500), 1),
        np.hstack((np.vstack((grid, -grid)), -np.ones((2 * len(target), 1)))),
        np.append(target, -target),
        [np.append(np.ones(500), 0)],
        [1],
    ).fun
    assert (
        compute_distance(fingerprint, fit_min_distance(fingerprint, precision=precision)) <= least + precision
    )


def test_one_atom_for_one_repeated_symbol_splits_the_error_evenly():
    # F(0) = e^-x is too high and F(1) = (1 + x)·e^-x too low, by the same amount.
    rate = optimize.brentq(lambda x: (2 + x) * math.exp(-x) - 1, 0, 5)
    assert fit_min_distance(Fingerprint({2: 1}), None, 1, 1e-9).atoms == pytest.approx([rate], abs=1e-7)


@pytest.mark.parametrize("atoms", [1, 2, 3, None])
@pytest.mark.parametrize("rates", [[0.01], [0.5, 2], [55, 60], [1e6], np.geomspace(1e-3, 1e4, 300)])
def test_a_warm_start_reaches_the_distance_of_a_cold_start(rates, atoms):
    start = MixingMeasure.from_weights(rates, np.ones(len(rates)))
    for fingerprint in map(draw_fingerprint, range(6)):
        warm, cold = (fit_min_distance(fingerprint, first, atoms) for first in (start, None))
        assert compute_distance(fingerprint, warm) == pytest.approx(
            compute_distance(fingerprint, cold), abs=PRECISION
        )


def test_a_warm_start_saves_local_minimizations(monkeypatch):
    fingerprint = Source.zipf(20_000, shift=500).fingerprint(100_000, np.random.default_rng(0))
    descents, minimize_locally = [], SupNormProblem.minimize_locally
    monkeypatch.setattr(
        SupNormProblem, "minimize_locally", lambda *call: descents.append(call) or minimize_locally(*call)
    )
    cold = fit_min_distance(fingerprint, precision=1e-7)
    cold_descents = len(descents)
    fit_min_distance(fingerprint, cold, precision=1e-7)
    assert len(descents) - cold_descents == 1 < cold_descents


def test_the_alphabet_does_not_depend_on_the_start_under_near_ties():
    rng, source = np.random.default_rng(0), Source.zipf(10_000)
    warm = None
    for _ in range(6):
        fingerprint = source.fingerprint(10_000, rng)
        warm = estimate(fingerprint, "min-distance", warm)
        assert warm.alphabet == pytest.approx(estimate(fingerprint, "min-distance").alphabet, rel=0.01)


@pytest.mark.parametrize("count", [20, 60, 64, 65])
def test_a_dominant_symbol_does_not_bias_the_unseen_mass(count):
    result = estimate({1: 10, 2: 3, count: 1}, "min-distance")
    assert result.unseen_mass == pytest.approx(10 / result.events, rel=0.1)


@pytest.fixture(scope="module")
def two_rates():
    source = Source(np.repeat([0.5, 3], [600_000, 100_000]))
    return source.fingerprint(600_000, np.random.default_rng(0)), source.measure(600_000)


def test_it_recovers_two_rates(two_rates):
    fingerprint, truth = two_rates
    assert wasserstein(fit_min_distance(fingerprint, None, 2), truth) < 0.02


@pytest.mark.parametrize("count", [1000, 10**9, 10**15])
def test_a_heavy_hitter_adds_an_atom_and_changes_no_other(two_rates, count):
    fingerprint, _ = two_rates
    alone = fit_min_distance(fingerprint, None, 2)
    measure = fit_min_distance(Fingerprint({**fingerprint, count: 1}), None, 2)
    assert measure.atoms == pytest.approx([*alone.atoms, count], rel=0.01)
    events = fingerprint.events + count
    assert measure.weights * events == pytest.approx([*alone.weights * fingerprint.events, count], rel=0.01)


@pytest.mark.parametrize(
    ("source", "events"), [(Source.zipf(20_000), 10**6), (Source.uniform(5000), 325_000)]
)
def test_counts_on_both_sides_of_the_cutoff_give_the_right_entropy(source, events):
    measure = fit_min_distance(source.fingerprint(events, np.random.default_rng(0)))
    assert math.log(events) - measure.integrate(np.log) == pytest.approx(source.entropy, abs=0.01)


def test_with_nothing_rare_the_counts_are_the_answer():
    measure = fit_min_distance(Fingerprint({10**6: 3}), None, 1)
    assert 3e6 * measure.integrate(np.reciprocal) == pytest.approx(3)


def test_no_events_have_no_atoms():
    assert not len(fit_min_distance(Fingerprint()).atoms)


def test_singletons_alone_give_a_positive_rate_near_zero():
    (rate,) = fit_min_distance(Fingerprint({1: 1000})).atoms
    assert 0 < rate < PRECISION


@pytest.mark.parametrize(
    ("atoms", "precision"), [(0, 1e-4), (-1, 1e-4), (1.5, 1e-4), ("2", 1e-4), (2, 0), (2, math.nan), (2, "x")]
)
def test_impossible_settings_are_refused(atoms, precision):
    with pytest.raises(InputError, match=r"(max_atoms|precision) must be"):
        fit_min_distance(Fingerprint({1: 5}), None, atoms, precision)


@pytest.mark.parametrize("max_atoms", [None, 3])
@pytest.mark.parametrize(
    "cells",
    [
        {1: 12, 2: 5, 5: 3, 6: 2, 8: 1, 11: 2, 13: 1},
        {1: 12, 2: 2, 3: 1, 5: 2, 6: 2, 7: 1, 8: 1, 9: 2, 14: 1, 19: 1, 21: 1},
    ],
)
def test_a_small_sample_with_many_singletons_has_unseen_symbols(cells, max_atoms):
    result = estimate(cells, "min-distance", max_atoms=max_atoms)
    assert result.alphabet > 26 + 10
    if max_atoms is None:
        assert result.unseen_mass == pytest.approx(12 / result.events, rel=0.4)
