"""The minimum-distance fit: the Poisson mixture closest to the Good-Turing measure in sup norm."""

import math
from collections.abc import Iterator
from itertools import product
from numbers import Integral, Real

import numpy as np

from streamrare.counting.fingerprint import Fingerprint
from streamrare.errors import InputError
from streamrare.fitting.censoring import CUTOFF, LOW_CUTOFF, CensoredFingerprint, censor_fingerprint
from streamrare.fitting.measure import MixingMeasure
from streamrare.fitting.min_distance.least_squares import fit_least_squares
from streamrare.fitting.min_distance.sup_norm import (
    Atoms,
    LocalOptimum,
    SupNormProblem,
    convert_to_positions,
    convert_to_rates,
)

MIN_PRECISION = 1e-9
_INITIAL_ATOMS = 3
_MAX_START_ATOMS = 12
_MAX_RESTARTS = 100
_MIN_CUTOFF = 12
_MIN_REFIT_CUTOFF = 3


def fit_min_distance(
    fingerprint: Fingerprint,
    start: MixingMeasure | None = None,
    max_atoms: int | None = None,
    precision: float = 1e-5,
) -> MixingMeasure:
    """Return a measure Q within `precision` of the least sup_k |F(k; π(Q)) − F(k; φ)| for `max_atoms` atoms.

    With no count over the cutoff that is the paper's Definition 8, and the result has at
    most `max_atoms` atoms. Otherwise the supremum runs over the cells under the cutoff, the precision
    is relative to their mass, and `max_atoms` limits the fitted atoms: each frequent count adds its own.

    `start` is an earlier fit, already scaled to this many events. It only saves time.

    Raises:
        InputError: `max_atoms` or `precision` is out of range.
    """
    if max_atoms is not None and not (isinstance(max_atoms, Integral) and max_atoms >= 1):
        raise InputError(f"max_atoms must be an integer from 1, got {max_atoms!r}.")
    if not (isinstance(precision, Real) and MIN_PRECISION <= precision <= 1):
        raise InputError(f"precision must be between {MIN_PRECISION} and 1, got {precision!r}.")
    if not fingerprint.events:
        return MixingMeasure(np.empty(0), np.empty(0))
    cutoff = CUTOFF if max_atoms else _choose_cutoff(fingerprint)
    while True:
        censored = censor_fingerprint(fingerprint, cutoff)
        measure = _fit_censored(censored, start, max_atoms, precision)
        if max_atoms or cutoff <= _MIN_REFIT_CUTOFF or not _misses_singletons(censored, measure):
            return censored.add_frequent_atoms(measure)
        cutoff = max(min(cutoff, int(fingerprint.counts[-1])) // 2, _MIN_REFIT_CUTOFF)


def _fit_censored(
    censored: CensoredFingerprint, start: MixingMeasure | None, max_atoms: int | None, precision: float
) -> MixingMeasure:
    atoms, weights = np.empty(0), np.empty(0)
    if censored.rare.any():
        problem = SupNormProblem.from_censored(censored, precision)
        best = (
            None
            if max_atoms
            else fit_least_squares(censored, problem, next(_generate_starts(censored, start, None)))
        )
        best = best or _search_optimum(
            problem, _generate_starts(censored, start, max_atoms), max_atoms or censored.cutoff
        )
        atoms, weights = convert_to_rates(best[0]), best[1] * censored.good_turing.sum()
    return MixingMeasure(atoms, weights)


def _misses_singletons(censored: CensoredFingerprint, measure: MixingMeasure) -> bool:
    """Return whether the fit predicts too few singletons, because their mass is within the noise of φ.

    In a small sample a few symbols near the cutoff determine the sup distance, and any φ_0 under it is free.
    """
    singletons = float(censored.rare[0])
    errors = censored.events * (measure.compute_pmf(censored.cutoff) - censored.good_turing).cumsum()
    noise = math.sqrt(censored.rare @ np.arange(1, censored.cutoff + 1) ** 2)
    return bool(max(singletons, np.abs(errors).max()) < noise and -errors[0] > math.sqrt(singletons) / 2)


def _choose_cutoff(fingerprint: Fingerprint) -> int:
    """Return the largest count to fit.

    One symbol seen k times is a step of k / n in φ, and any mixture misses it by half of that. Where that
    exceeds the noise of φ, 1 / √n, it would determine the distance alone, so the symbol is counted.
    """
    counts = fingerprint.counts
    cutoff = CUTOFF if counts[-1] <= CUTOFF else LOW_CUTOFF
    events = (counts * fingerprint.symbols) @ (counts <= cutoff)
    return min(cutoff, max(math.isqrt(4 * int(events)), _MIN_CUTOFF))


def _generate_starts(
    censored: CensoredFingerprint, start: MixingMeasure | None, max_atoms: int | None
) -> Iterator[Atoms]:
    good_turing = censored.good_turing
    if start is not None:
        rare = (start.atoms <= censored.cutoff) & (start.weights > 0)
        if rare.any():
            weights = start.weights[rare] / start.weights[rare].sum()
            atom_limit = min(max_atoms or censored.cutoff, _MAX_START_ATOMS)
            yield _reduce_atoms((convert_to_positions(start.atoms[rare]), weights), atom_limit)
    (cells,) = good_turing.nonzero()
    atom_limit = min(max_atoms or _INITIAL_ATOMS, _MAX_START_ATOMS)
    yield _reduce_atoms(
        (convert_to_positions(cells.astype(float)), good_turing[cells] / good_turing.sum()), atom_limit
    )


def _search_optimum(problem: SupNormProblem, starts: Iterator[Atoms], max_atoms: int) -> Atoms:
    """Minimize from each start in turn, until a lower bound proves that the result is within the precision.

    As with sums of exponentials, a local optimum is global. But Poisson tails are so thin that the
    gradient can be 0 to machine precision, so a minimization that stalls is restarted from other points.
    """
    optima, bound = [], 0.0
    for start in starts:
        best, restarts = None, iter([start])
        for _ in range(_MAX_RESTARTS):
            if not (restart := next(restarts, None)):
                break
            optimum = problem.minimize_locally(*restart)
            new_bound, new_position = problem.compute_lower_bound(optimum, max_atoms)
            bound = max(bound, new_bound)
            if not best or optimum.distance < best.distance - problem.precision / 100:
                best, restarts = optimum, _generate_restarts(optimum, new_position, max_atoms)
                optima.append(best)
            if best.distance <= bound + problem.precision / 2:
                return best.positions, best.weights
    best = min(optima, key=lambda optimum: optimum.distance)
    return best.positions, best.weights


def _generate_restarts(best: LocalOptimum, new_position: float, max_atoms: int) -> Iterator[Atoms]:
    """Yield `best` with an atom at `new_position`, with each pair merged, and with each atom shifted."""
    index = int(best.positions.searchsorted(new_position))
    share = min(best.distance, 0.5)
    extended = (
        np.insert(best.positions, index, new_position),
        np.insert(best.weights * (1 - share), index, share),
    )
    atoms = len(best.positions)
    if atoms < max_atoms:
        yield extended
    yield from (_merge_adjacent_atoms(extended, left) for left in range(atoms))
    for shift, moved in product((1, -1, 2, -2, 3, -3), np.eye(atoms)):
        yield best.positions + shift * moved, best.weights


def _reduce_atoms(start: Atoms, atoms: int) -> Atoms:
    """Merge the adjacent atoms that move the least mass, until at most `atoms` are left."""
    while len(start[0]) > atoms:
        positions, weights = start
        moved = np.diff(positions) / (1 / weights[1:] + 1 / weights[:-1])
        start = _merge_adjacent_atoms(start, int(moved.argmin()))
    return start


def _merge_adjacent_atoms(start: Atoms, left: int) -> Atoms:
    positions, weights = (np.delete(column, left) for column in start)
    pair = slice(left, left + 2)
    weights[left] = math.fsum(start[1][pair])
    positions[left] = start[0][pair] @ start[1][pair] / weights[left]
    return positions, weights
