"""The minimum-distance fit with any number of atoms: a convex problem, solved by least squares.

The noisiest cell often determines the least distance alone, and many measures attain it. Their alphabet
sizes differ widely, so χ² breaks the tie, with a weight too small to affect the precision.
"""

import math

import numpy as np
lazy from scipy.optimize import nnls

from streamrare.fitting.censoring import CensoredFingerprint
from streamrare.fitting.local_maxima import find_local_maxima, interpolate_maxima
from streamrare.fitting.measure import Float64Array, compute_poisson_pmf
from streamrare.fitting.min_distance.sup_norm import MIN_POSITION, Atoms, SupNormProblem, convert_to_rates

_SPACING = 0.02
_MAX_ITERATIONS = 100
_SIDES = np.array([[1.0], [-1.0]])
_MIN_GAIN = 3e-14
"""Smaller gains are rounding error."""
_MIN_PRECISION = math.sqrt(32 * _MIN_GAIN)
"""The error in the distance that ignoring such a gain can cause."""


def fit_least_squares(censored: CensoredFingerprint, problem: SupNormProblem, start: Atoms) -> Atoms | None:
    """Minimize penalty·d² + Σ (error beyond ±d)² + penalty²·χ². For a small penalty that minimizes d.

    Each iteration solves that for a few positions and corners, then adds the positions where mass would
    lower it and the corners whose error exceeds d. Return None if the precision is not attained.
    """
    corners, heights, precision = problem.corners.astype(int), problem.heights, problem.precision
    if precision < _MIN_PRECISION:
        return None
    cells = np.arange(corners[-1] + 1)
    events = censored.rare[cells] * (cells + 1)
    chi_square_weights = 1 / np.sqrt(events + cells + 1)
    chi_square_weights /= np.linalg.norm(chi_square_weights)
    grid = np.arange(0, problem.max_position + _SPACING, _SPACING)
    on_grid = compute_poisson_pmf(cells, convert_to_rates(grid))

    positions, errors = start[0].clip(MIN_POSITION), problem.compute_errors(*start)
    is_constrained = find_local_maxima(_SIDES * errors) & (_SIDES * errors > np.abs(errors).max() / 2)
    for _ in range(_MAX_ITERATIONS):
        side, corner = is_constrained.nonzero()
        penalty = precision / 8 / max(np.abs(errors).max(), precision)
        rows = np.vstack(
            ((cells <= corners[corner, None]) * _SIDES[side], np.diag(penalty * chi_square_weights))
        )
        target = rows @ events / events.sum()
        probabilities = compute_poisson_pmf(cells, convert_to_rates(positions))
        weights, distance, residuals = _solve_restricted(
            problem, rows @ probabilities, target, len(side), penalty
        )
        errors = (probabilities @ weights).cumsum()[corners] - heights
        positions, weights = positions[weights > 0], weights[weights > 0]

        dual_variables = residuals[:-1] @ rows
        new_positions = interpolate_maxima(grid, dual_variables @ on_grid).clip(MIN_POSITION)
        gains = (
            dual_variables @ compute_poisson_pmf(cells, convert_to_rates(new_positions))
            + residuals[-1] / problem.total
        )
        is_violated = _SIDES * errors > distance + precision / 4
        if not is_violated.any() and gains.max() < _MIN_GAIN:
            order = positions.argsort()
            return problem.normalize_mass(positions[order], weights[order])
        is_constrained |= is_violated & find_local_maxima(_SIDES * errors)
        positions = np.append(positions, new_positions[gains > 0])
    return None


def _solve_restricted(
    problem: SupNormProblem, columns: Float64Array, target: Float64Array, bounded: int, penalty: float
) -> tuple[Float64Array, float, Float64Array]:
    """Return the weights, d, and the residuals of the rows and of the total mass.

    The first `bounded` rows count only where they exceed their target by more than d.
    """
    rows, atoms = columns.shape
    # The unknowns are the weights, the slack of each bounded row, the mass beyond the cutoff, and d.
    design = np.zeros((rows + 2, atoms + bounded + 2))
    design[:rows, :atoms] = columns
    design[:bounded, atoms:-2], design[:bounded, -1] = np.eye(bounded), -1
    design[-2, :atoms], design[-2, -2] = 1 / problem.total, problem.is_censored
    design[-1, -1] = math.sqrt(penalty)
    target = np.append(target, (1, 0))
    solution = nnls(design, target, maxiter=100 * len(target))[0]
    return solution[:atoms], float(solution[-1]), (target - design @ solution)[:-1]
