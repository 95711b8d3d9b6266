"""The nonparametric maximum-likelihood mixing measure, by constrained Newton steps.

It maximises Σ φ_k log λ_k(Q) over all Q, with the frequent symbols as one last cell. Q is the maximum
exactly when the gradient Σ φ_k·Poisson(k; x) / λ_k is at most 1 at every rate x, and the largest excess
over 1 bounds how far the likelihood is from its maximum.
"""

import math

import numpy as np
lazy from scipy.optimize import nnls
lazy from scipy.special import gammainc

from streamrare.fitting.censoring import CensoredFingerprint
from streamrare.fitting.local_maxima import compute_vertex_offset, interpolate_maxima
from streamrare.fitting.measure import Float64Array, MixingMeasure, compute_poisson_pmf

_TOLERANCE = 1e-10
"""The likelihood is so flat that with a larger tolerance the alphabet size depends on the start."""
_MAX_ITERATIONS = 60
# An atom at zero is allowed; this value replaces it, so that 1/x and log x stay finite.
_MIN_RATE = 1e-12


class Likelihood:
    """The Good-Turing measure of one fingerprint, and how well a mixing measure explains it."""

    def __init__(self, censored: CensoredFingerprint) -> None:
        shares = np.append(censored.good_turing, censored.frequent_mass)
        self._cutoff = censored.cutoff
        self._counts = np.flatnonzero(shares[:-1])
        self.shares: Float64Array = shares[shares > 0]
        # Poisson noise is ½ wide in √x at every rate, so the gradient has no finer features than that.
        max_rate = censored.max_rate if shares[-1] else self._counts[-1] + 1
        self._roots = np.linspace(0, math.sqrt(max_rate), 40 + int(25 * math.sqrt(max_rate)))
        self._grid = self.compute_probabilities(self._roots**2)

    def compute_probabilities(self, rates: Float64Array) -> Float64Array:
        """Return the probability of each occupied cell (rows) at each rate (columns)."""
        probabilities = compute_poisson_pmf(self._counts, rates)
        if len(self.shares) > len(self._counts):
            return np.concatenate((probabilities, gammainc(self._cutoff, rates)[None]))
        return probabilities

    def compute_mixture(self, measure: MixingMeasure) -> Float64Array:
        return np.maximum(self.compute_probabilities(measure.atoms) @ measure.weights, 1e-300)

    def compute_value(self, measure: MixingMeasure) -> float:
        """Return Σ φ_k log λ_k."""
        return float(self.shares @ np.log(self.compute_mixture(measure)))

    def compute_gap(self, measure: MixingMeasure) -> float:
        return max(float(self.find_gradient_maxima(self.compute_mixture(measure))[1].max()) - 1, 0.0)

    def find_gradient_maxima(self, mixture: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the rates at which the gradient has a local maximum, and its values there."""
        ratios = self.shares / mixture
        roots = interpolate_maxima(self._roots, ratios @ self._grid)
        for width in (self._roots[1] / 2, self._roots[1] / 25):
            around = np.concatenate((roots - width, roots, roots + width))
            roots += width * compute_vertex_offset(
                *(ratios @ self.compute_probabilities(around**2)).reshape(3, -1)
            )
        rates = np.maximum(np.minimum(roots, self._roots[-1]) ** 2, _MIN_RATE)
        return rates, ratios @ self.compute_probabilities(rates)


def fit_npmle(censored: CensoredFingerprint, start: MixingMeasure | None = None) -> MixingMeasure:
    """Return the maximum, before `censored.add_frequent_atoms`. `start` is scaled to its events."""
    likelihood = Likelihood(censored)
    measure = _build_start(censored, likelihood, start)
    for _ in range(_MAX_ITERATIONS):
        mixture = likelihood.compute_mixture(measure)
        rates, gradients = likelihood.find_gradient_maxima(mixture)
        if gradients.max() <= 1 + _TOLERANCE:
            break
        measure = _take_newton_step(likelihood, measure, mixture, rates[gradients > 1])
    return measure


def _build_start(
    censored: CensoredFingerprint, likelihood: Likelihood, start: MixingMeasure | None
) -> MixingMeasure:
    """Return `start`, plus an atom for each cell that it does not explain."""
    counts = np.append(np.arange(censored.cutoff), censored.max_rate)
    shares = np.append(censored.good_turing, censored.frequent_mass)
    atoms = np.maximum(counts[shares > 0], 0.3)
    if start is None or not len(start.atoms):
        return MixingMeasure.from_weights(atoms, likelihood.shares)
    start = MixingMeasure(start.atoms.clip(_MIN_RATE, censored.max_rate), start.weights)
    unexplained = likelihood.shares * (likelihood.shares > 10 * likelihood.compute_mixture(start))
    return MixingMeasure.from_weights(np.append(start.atoms, atoms), np.append(start.weights, unexplained))


def _take_newton_step(
    likelihood: Likelihood, measure: MixingMeasure, mixture: Float64Array, candidates: Float64Array
) -> MixingMeasure:
    """Reweight the atoms and the candidates by the quadratic approximation of the likelihood."""
    atoms = np.append(measure.atoms, candidates)
    old = np.append(measure.weights, np.zeros(len(candidates)))
    relative = likelihood.compute_probabilities(atoms) / mixture[:, None]
    # Minimising |S·w − 2| on the simplex is, up to scale, one non-negative least squares problem.
    design = np.vstack(((relative - 2) * np.sqrt(likelihood.shares)[:, None], np.ones(len(atoms))))
    target = np.append(np.zeros(len(mixture)), 1)
    new = nnls(design, target, maxiter=100 * len(atoms))[0]
    new /= new.sum()
    change, step = relative @ (new - old), 1.0
    # A cell of few events has little weight in the approximation, so its probability could fall to 0.
    while step > 1e-6 and (
        step * change.min() < -0.9 or likelihood.shares @ np.log1p(step * change) < -1e-15
    ):
        step /= 2
    return MixingMeasure.from_weights(atoms, old + step * (new - old))
