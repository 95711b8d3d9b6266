"""The sup-norm distance from a Poisson mixture to the Good-Turing measure: local minimization and bounds.

An atom of rate x sits at the position u with x = u·(u + 1). On that scale a Poisson distribution has about
the same width at every rate, and a nonzero derivative at 0.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy from scipy import optimize, special

from streamrare.fitting.censoring import CensoredFingerprint
from streamrare.fitting.local_maxima import find_local_maxima
from streamrare.fitting.measure import Float64Array

# Not zero, so that 1/x and log x stay finite.
MIN_POSITION = 1e-12
# SLSQP's first steps are as long as the gradient. A large scale makes them those of a linear program.
_OBJECTIVE_SCALE = 100.0
_MAX_ITERATIONS = 500
# The largest move of an atom per solve. A longer one can end where the gradient is 0.
_TRUST_RADIUS = 1.5

type Atoms = tuple[Float64Array, Float64Array]
"""Positions, and their weights."""


def convert_to_rates(positions: Float64Array) -> Float64Array:
    return positions * (positions + 1)


def convert_to_positions(rates: Float64Array) -> Float64Array:
    return rates / (np.sqrt(rates + 0.25) + 0.5)


@dataclass(frozen=True, slots=True, eq=False)
class LocalOptimum:
    positions: Float64Array
    weights: Float64Array
    errors: Float64Array
    dual_variables: Float64Array
    """The Lagrange multiplier of each corner, signed as its error. Their sizes sum to at most 1."""

    @property
    def distance(self) -> float:
        return float(np.abs(self.errors).max())


@dataclass(frozen=True, slots=True, eq=False)
class SupNormProblem:
    """F(k; φ) at the cells on either side of each of its steps, where a supremum is reached.

    Heights and weights are in units of the rare mass, so a heavy hitter cannot shrink the rest under
    the precision.
    """

    corners: Float64Array
    heights: Float64Array
    total: float
    """The mass of all events. Weights sum to it, or to less when the rest may lie beyond the cutoff."""
    is_censored: bool
    max_position: float
    precision: float

    @classmethod
    def from_censored(cls, censored: CensoredFingerprint, precision: float) -> Self:
        heights, is_censored = censored.good_turing.cumsum(), censored.frequent_mass > 0
        (steps,) = censored.rare.nonzero()
        last = censored.cutoff - 1 if is_censored else steps[-1]
        corners = np.unique(np.concatenate((steps, np.maximum(steps - 1, 0), [last])))
        highest = min(math.sqrt(last) + 3, math.sqrt(censored.max_rate))
        total = 1 / heights[-1] if is_censored else 1.0
        return cls(
            corners.astype(float), heights[corners] / heights[-1], total, is_censored, highest, precision
        )

    def minimize_locally(self, positions: Float64Array, weights: Float64Array) -> LocalOptimum:
        """Move atoms and weights together, to a local optimum."""
        positions = positions.clip(MIN_POSITION, self.max_position)
        for _ in range(math.ceil(self.max_position / _TRUST_RADIUS)):
            optimum, is_at_boundary = self._solve_trust_region(positions, weights)
            if not is_at_boundary:
                break
            positions, weights = optimum.positions, optimum.weights
        return optimum

    def compute_lower_bound(self, optimum: LocalOptimum, atoms: int) -> tuple[float, float]:
        """Return a lower bound on the distance with `atoms` atoms, and the best position to add one."""
        # Weak duality: for every measure, the distance is at least dual_variables · errors.
        cost, position = self._minimize_dual_cost(optimum.dual_variables)
        least_cost = self.total * min(cost, 0) if self.is_censored else cost
        bound = max(least_cost - float(optimum.dual_variables @ self.heights), 0)

        # Two m-atom mixtures cross at most 2m − 2 times, or once more if their masses differ. So if the
        # errors of at least some size change sign more often, no distance is under that size.
        size = optimum.distance - self.precision / 4
        signs = np.sign(optimum.errors[np.abs(optimum.errors) >= size])
        if np.count_nonzero(np.diff(signs)) > 2 * atoms - 2 + self.is_censored:
            bound = max(bound, size)
        return bound, position

    def _minimize_dual_cost(self, dual_variables: Float64Array) -> tuple[float, float]:
        """Return the minimum of Σ_k dual_k · F(k; u) and its position u, by refining the minima of a grid."""
        is_active = dual_variables != 0

        def compute_costs(positions: Float64Array) -> Any:
            return (
                special.pdtr(self.corners[is_active], convert_to_rates(positions)[..., None])
                @ dual_variables[is_active]
            )

        step = 0.05
        positions = np.arange(0, self.max_position + step, step)
        positions = positions[find_local_maxima(-compute_costs(positions))]
        while step**2 > self.precision / 10:
            step /= 8
            around = np.maximum(positions[:, None] + step * np.arange(-8, 9), 0)
            positions = around[np.arange(len(around)), compute_costs(around).argmin(axis=1)]
        costs = compute_costs(positions)
        return float(costs.min()), float(positions[costs.argmin()])

    def compute_errors(self, positions: Float64Array, weights: Float64Array) -> Float64Array:
        """Return the mixture's distribution function less that of φ, at each corner."""
        errors: Float64Array = (
            special.pdtr(self.corners[:, None], convert_to_rates(positions)) @ weights - self.heights
        )
        return errors

    def normalize_mass(self, positions: Float64Array, weights: Float64Array) -> Atoms:
        """Scale `weights` to satisfy the mass constraint exactly: a solver satisfies it approximately."""
        if not self.is_censored or weights.sum() > self.total:
            weights = weights * (self.total / weights.sum())
        return positions, weights

    def _solve_trust_region(
        self, positions: Float64Array, weights: Float64Array
    ) -> tuple[LocalOptimum, bool]:
        """Minimize d over z = (positions, weights, d), subject to |error| ≤ d, within the trust region.

        Return the result, and whether an atom reached the boundary of the region.
        """
        m, k = len(positions), self.corners[:, None]
        log_factorials, mass = special.gammaln(k + 1), np.repeat([0.0, 1.0, 0.0], [m, m, 1])

        def compute_slack(z: Float64Array) -> Float64Array:
            errors = self.compute_errors(z[:m], z[m:-1])
            return np.concatenate((z[-1] - errors, z[-1] + errors))

        def compute_slack_jacobian(z: Float64Array) -> Float64Array:
            u, w, x = z[:m], z[m:-1], convert_to_rates(z[:m])
            probabilities = np.exp(special.xlogy(k, x) - x - log_factorials)
            slopes = np.hstack((-probabilities * w * (2 * u + 1), special.pdtr(k, x)))
            return np.hstack((np.vstack((-slopes, slopes)), np.ones((2 * len(k), 1))))

        objective = np.append(np.zeros(2 * m), _OBJECTIVE_SCALE)
        ranges = (positions[:, None] + [-_TRUST_RADIUS, _TRUST_RADIUS]).clip(MIN_POSITION, self.max_position)
        constraints: Any = [
            {
                "type": "ineq" if self.is_censored else "eq",
                "fun": lambda z: self.total - mass @ z,
                "jac": lambda z: -mass,
            },
            {"type": "ineq", "fun": compute_slack, "jac": compute_slack_jacobian},
        ]
        minimize: Any = optimize.minimize  # no overload of its stubs takes this call
        result = minimize(
            lambda z: objective @ z,
            np.concatenate((positions, weights, [np.abs(self.compute_errors(positions, weights)).max()])),
            jac=lambda z: objective,
            method="SLSQP",
            bounds=ranges.tolist() + [(0, math.inf)] * (m + 1),
            constraints=constraints,
            options={"ftol": self.precision / 1000, "maxiter": _MAX_ITERATIONS},
        )
        is_at_boundary = bool(np.any(np.abs(result.x[:m] - positions) > 0.999 * _TRUST_RADIUS))
        # A failed step can leave no weight anywhere.
        if np.isfinite(result.x).all() and result.x[m:-1].sum() > 1e-6:
            order = result.x[:m].argsort()
            order = order[result.x[m:-1][order] > 1e-13]
            positions, weights = result.x[:m][order].clip(MIN_POSITION), result.x[m:-1][order]
        positions, weights = self.normalize_mass(positions, weights)
        above, below = np.nan_to_num(result.multipliers[1:], posinf=0, neginf=0).reshape(2, -1)
        dual_variables = (above - below) / (np.abs(above - below).sum() or 1)
        return LocalOptimum(
            positions, weights, self.compute_errors(positions, weights), dual_variables
        ), is_at_boundary
