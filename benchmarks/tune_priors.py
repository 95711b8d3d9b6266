"""Fit the priors of the default method to real symbol frequencies, and validate them on held-out data.

    python benchmarks/tune_priors.py DATA_DIRECTORY

DATA_DIRECTORY/GROUP/NAME.txt is one population: the count of each symbol, one per line, as
`sort | uniq -c | awk '{print $1}'` prints it. Related populations share a GROUP, and are held out together.

The loss is the mean absolute error of the alphabet size, the entropy and three forecasts, on samples of the
populations and of the simulated sources of accuracy.py. It is minimized by iteratively reweighted least
squares, with a ridge penalty toward the current priors. The script prints the leave-one-group-out errors,
and the table for streamrare/fitting/model_averaging/families.py.
"""

import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import EVENTS, LOADS, SHAPES, build_source, print_table

from streamrare import Fingerprint, estimate
from streamrare.fitting.model_averaging import families
from streamrare.fitting.model_averaging.density_kernels import POINT_MASSES, RAMP

HORIZONS = (1, 4, 9)
SAMPLES_PER_POPULATION = 10
SAMPLE_SHARES = (0.02, 0.5)
"""The range of a sample's events, as a share of the population's."""
LOSS_WEIGHTS = {"real": 0.65, "bounded": 0.25, "skewed": 0.1}
RIDGE_PENALTY = 0.002
FINITE_DIFFERENCE_STEP = 0.2
ITERATION_COUNT = 2
INITIAL_FAMILIES = dict(families.FAMILIES)


class Case(NamedTuple):
    kind: str
    group: str
    fingerprint: Fingerprint
    truths: list[float]


def draw_case(kind, group, probabilities, events, rng):
    counts = rng.multinomial(events, probabilities)
    log_misses = np.log1p(-probabilities[counts == 0])
    new_symbols = [-np.expm1(horizon * events * log_misses).sum() for horizon in HORIZONS]
    fingerprint = Fingerprint.from_arrays(*np.unique(counts[counts > 0], return_counts=True))
    return Case(kind, group, fingerprint, [len(counts), -probabilities @ np.log(probabilities), *new_symbols])


def draw_cases(data_directory, rng):
    for path in sorted(data_directory.glob("*/*.txt")):
        counts = np.loadtxt(path)
        for share in np.geomspace(*SAMPLE_SHARES, SAMPLES_PER_POPULATION):
            yield draw_case("real", path.parent.name, counts / counts.sum(), round(share * counts.sum()), rng)
    for name, shapes in SHAPES.items():
        for shape, events, load in product(shapes.values(), EVENTS, LOADS):
            probabilities = build_source(shape, round(events / load)).probabilities
            for _ in range(4 if events == min(EVENTS) else 1):
                yield draw_case(name.partition(",")[0], "", probabilities, events, rng)


def build_families(offsets):
    """Shift the log weight, and each prior mean and log standard deviation, of the skewed families.

    The bounded families occur only in the few simulated shapes, to which their priors would overfit.
    """
    shifted = dict(INITIAL_FAMILIES)
    for name, family in INITIAL_FAMILIES.items():
        if family.shape not in (POINT_MASSES, RAMP):
            priors = [
                (mean + stddev * next(offsets), stddev * np.exp(next(offsets) / 2)) if stddev else (mean, 0)
                for mean, stddev in family.priors
            ]
            shifted[name] = family._replace(log_weight=family.log_weight + 2 * next(offsets), priors=priors)
    return shifted


def count_parameters():
    offsets = iter(np.zeros(1000))
    build_families(offsets)
    return 1000 - len(list(offsets))


def compute_errors(offsets, cases):
    """Return the signed errors, one row per case: in nats for the entropy, and log ratios otherwise."""
    families.FAMILY_ARRAYS = families.pack_families(build_families(iter(offsets)).values())
    results = [estimate(case.fingerprint) for case in cases]
    values = np.array(
        [[r.alphabet, r.entropy, *(r.new_symbols(t * r.events) for t in HORIZONS)] for r in results]
    )
    truths = np.array([case.truths for case in cases])
    errors = np.log1p(values) - np.log1p(truths)
    errors[:, 1] = values[:, 1] - truths[:, 1]
    return errors


def solve_offsets(errors, jacobian, loss_weights, start):
    """Minimize the penalized absolute loss of the errors, linearized at `start`."""
    errors, jacobian = (
        (loss_weights * errors).ravel(),
        (loss_weights[..., None] * jacobian).reshape(-1, len(start)),
    )
    offsets, floor = start, 0.05 * np.abs(errors).mean()
    for _ in range(15):
        weighted = jacobian.T / (np.abs(errors + jacobian @ (offsets - start)) + floor)
        matrix = weighted @ jacobian + 2 * RIDGE_PENALTY * np.eye(len(start))
        offsets = np.linalg.solve(matrix, weighted @ (jacobian @ start - errors))
    return offsets


def main(data_directory):
    cases = list(draw_cases(data_directory, np.random.default_rng(0)))
    kinds, groups = np.array([case[:2] for case in cases]).T
    if "real" not in kinds:
        sys.exit(f"{data_directory} has no file that matches GROUP/NAME.txt")
    offsets = np.zeros(count_parameters())
    initial_errors = errors = compute_errors(offsets, cases)
    loss_weights = np.zeros_like(errors)
    for kind, weight in LOSS_WEIGHTS.items():
        loss_weights[kinds == kind] = weight / np.abs(errors[kinds == kind]).sum(axis=0) / errors.shape[1]

    held_out_errors = errors.copy()
    for iteration in range(ITERATION_COUNT):
        steps = FINITE_DIFFERENCE_STEP * np.eye(len(offsets))
        jacobian = np.stack([compute_errors(offsets + step, cases) - errors for step in steps], axis=-1)
        jacobian /= FINITE_DIFFERENCE_STEP
        for group in set(groups[kinds == "real"]) if iteration == ITERATION_COUNT - 1 else ():
            is_held_out = groups == group
            fold_offsets = solve_offsets(errors, jacobian, loss_weights * ~is_held_out[:, None], offsets)
            held_out_errors[is_held_out] = compute_errors(
                fold_offsets, [c for c in cases if c.group == group]
            )
        offsets = solve_offsets(errors, jacobian, loss_weights, offsets)
        errors = compute_errors(offsets, cases)

    stages = {"before": initial_errors, "after": errors, "held out": held_out_errors}
    rows = [
        (kind, stage, *np.abs(stages[stage][kinds == kind]).mean(axis=0).round(4))
        for kind, stage in product(LOSS_WEIGHTS, stages)
        if kind == "real" or stage != "held out"
    ]
    print_table(("Sources", "Priors", "Alphabet", "Entropy", *(f"t = {t}" for t in HORIZONS)), rows)
    for name, family in build_families(iter(offsets)).items():
        priors = [tuple(pair) for pair in np.round(family.priors, 2).tolist()]
        print(f"{name}: {family.log_weight:.1f}, {priors}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
