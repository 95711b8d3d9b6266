"""The mixing measure: the distribution of the rate of a random event's symbol."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Float64Array = NDArray[np.float64]


@dataclass(frozen=True, slots=True, eq=False)
class MixingMeasure:
    """A symbol of probability p has rate n·p in n events; `weights[i]` of the events have rate `atoms[i]`.

    Atoms ascend and weights sum to 1, over all symbols. The measure of no events has no atoms.

    >>> measure = MixingMeasure.from_weights([2.0, 0.5], [3, 1])
    >>> measure.integrate(np.reciprocal)  # symbols per event
    0.875
    """

    atoms: Float64Array
    weights: Float64Array

    @classmethod
    def from_weights(cls, atoms: ArrayLike, weights: ArrayLike) -> Self:
        """Sort `atoms`, drop those with no weight, and normalize `weights` to a sum of 1."""
        atoms, weights = np.asarray(atoms, np.float64), np.asarray(weights, np.float64)
        order = atoms.argsort(kind="stable")
        order = order[weights[order] > 0]
        weights = weights[order]
        return cls(atoms[order], weights / weights.sum())

    def integrate(self, function: Callable[[Float64Array], ArrayLike]) -> float:
        """Return ∫ function dP, untapered. `function` is called once, with the array of all atoms."""
        return sum_products(self.weights, function(self.atoms))

    def compute_pmf(self, cell_count: int) -> Float64Array:
        """Return the Poisson mixture λ_k = ∫ e^-x x^k / k! dP, for k from 0 to `cell_count` − 1."""
        return (compute_poisson_pmf(np.arange(cell_count), self.atoms) * self.weights).sum(axis=1)

    def scale_rates(self, factor: float) -> MixingMeasure:
        """Return the measure of the same source at `factor` times as many events."""
        return MixingMeasure(self.atoms * factor, self.weights)

    def summarize_atoms(self, max_atoms: int = 12) -> tuple[list[float], list[float]]:
        """Return at most `max_atoms` atoms and their weights, to four digits, by binning in log rate."""
        atoms, weights = self.atoms, self.weights
        if len(atoms) > max_atoms:
            logs = np.log(np.maximum(atoms, atoms[-1] * 1e-18))
            first, last = logs[weights.cumsum().searchsorted((1e-4, 1 - 1e-4))]
            bins = np.minimum(
                np.maximum(logs - first, 0) * (max_atoms / (last - first + 1e-9)), max_atoms - 1
            )
            indices = bins.astype(np.intp)
            weights, moments = np.bincount(indices, weights), np.bincount(indices, weights * atoms)
            is_occupied = weights > 0
            weights = weights[is_occupied]
            atoms = moments[is_occupied] / weights
        return _round_significant(atoms), _round_significant(weights)


def sum_products(first: ArrayLike, second: ArrayLike) -> float:
    """Return the dot product. On long arrays `@` starts BLAS threads, which takes milliseconds under load."""
    return float(np.multiply(first, second).sum())


def _round_significant(values: Float64Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def compute_poisson_pmf(counts: NDArray[np.int64], rates: Float64Array) -> Float64Array:
    """Return the probability of each count (rows) at each rate (columns). A rate may be 0."""
    log_rates = np.log(np.maximum(rates, 1e-300))
    probabilities: Float64Array = np.exp(
        counts[:, None] * log_rates - rates - _compute_log_factorials(tuple(counts.tolist()))
    )
    return probabilities


@lru_cache(8)
def _compute_log_factorials(counts: tuple[int, ...]) -> Float64Array:
    return np.array([math.lgamma(k + 1) for k in counts]).reshape(-1, 1)
