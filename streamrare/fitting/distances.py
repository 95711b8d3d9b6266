"""The two distances in which the rates of convergence are stated."""

import numpy as np
lazy from scipy import special, stats

from streamrare.counting.fingerprint import Fingerprint
from streamrare.errors import InputError
from streamrare.fitting.measure import Float64Array, MixingMeasure

# Between two mixtures, cells are tried at this many points per unit of √k.
_CELLS_PER_ROOT = 50


def wasserstein(first: MixingMeasure, second: MixingMeasure) -> float:
    """Return ∫ |F(x; first) − F(x; second)| dx, between two mixing measures.

    Raises:
        InputError: An argument is empty or not a mixing measure.

    >>> wasserstein(MixingMeasure.from_weights([1], [1]), MixingMeasure.from_weights([1, 3], [1, 1]))
    1.0
    """
    for measure in (first, second):
        if not (isinstance(measure, MixingMeasure) and len(measure.atoms)):
            raise InputError("The Wasserstein distance is between two non-empty mixing measures.")
    return float(stats.wasserstein_distance(first.atoms, second.atoms, first.weights, second.weights))


def kolmogorov_smirnov(first: Fingerprint | MixingMeasure, second: Fingerprint | MixingMeasure) -> float:
    """Return sup_k |F(k; first) − F(k; second)|, between two distributions of a count.

    A fingerprint stands for its Good-Turing measure φ, and a mixing measure for its Poisson mixture λ.
    The result is exact, except that between two mixtures it can be 10⁻⁴ short at counts over 600.

    Raises:
        InputError: An argument is empty, or neither a fingerprint nor a mixing measure.
    """
    for distribution in (first, second):
        if not (
            len(distribution.atoms)
            if isinstance(distribution, MixingMeasure)
            else isinstance(distribution, Fingerprint) and distribution
        ):
            raise InputError(
                "The Kolmogorov-Smirnov distance is between fingerprints or mixing measures, neither empty."
            )
    cells = _list_candidate_cells(first, second)
    return float(np.abs(_compute_cdf(first, cells) - _compute_cdf(second, cells)).max())


def _list_candidate_cells(*distributions: Fingerprint | MixingMeasure) -> Float64Array:
    """Return the cells where the supremum can be: beside a step of a fingerprint, or else near an atom."""
    if counts := [
        distribution.counts for distribution in distributions if isinstance(distribution, Fingerprint)
    ]:
        cells = np.concatenate(counts)[:, None] - np.array([1.0, 2.0])
    else:
        atoms = np.concatenate(
            [distribution.atoms for distribution in distributions if isinstance(distribution, MixingMeasure)]
        )
        roots = np.unique(np.sqrt(atoms).round())
        cells = np.round((roots[:, None] + np.arange(-4, 4, 1 / _CELLS_PER_ROOT)) ** 2)
    return np.unique(cells.clip(0))


def _compute_cdf(distribution: Fingerprint | MixingMeasure, cells: Float64Array) -> Float64Array:
    if isinstance(distribution, MixingMeasure):
        return np.array([special.pdtr(k, distribution.atoms) @ distribution.weights for k in cells])
    events = np.append(0, np.cumsum(distribution.counts * distribution.symbols))
    return np.asarray(events[distribution.counts.searchsorted(cells + 1, "right")] / distribution.events)
