"""The families of rate distributions that `auto` averages over, and their priors.

The priors on the lowest rate act as the paper's taper. benchmarks/tune_priors.py fits the skewed families.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamrare.counting.fingerprint import Int64Array
from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging.density_kernels import (
    GAMMA,
    GENERALIZED_GAMMA,
    LOG_NORMAL_MIXTURE,
    LOG_SERIES,
    POINT_MASSES,
    POWER_LAW,
    RAMP,
    TRUNCATED_POWER_LAW,
)


class Family(NamedTuple):
    shape: int
    min_symbols: int
    """The family is excluded up to this many rare symbols, and has its full weight from twice as many."""
    log_weight: float
    """The logarithm of its unnormalized prior probability."""
    priors: list[tuple[float, float]]
    """The mean and standard deviation of each parameter. A deviation of 0 fixes a trailing parameter."""


# The likeliest families on real data come first, so that the fits of the others can stop early.
FAMILIES = {
    "power law": Family(POWER_LAW, 0, -0.1, [(-2.56, 0.66), (0.56, 0.38)]),
    "perturbed power law": Family(
        LOG_SERIES,
        60,
        1.0,
        [(-1.6, 0.57), (0.9, 0.41), (0.03, 0.54), (-0.33, 1.26), (-0.33, 0.19), (0.08, 0.26)],
    ),
    "log-normal": Family(GENERALIZED_GAMMA, 0, 0.2, [(-1.74, 0.97), (-0.11, 0.38), (0, 0)]),
    "generalized gamma": Family(GENERALIZED_GAMMA, 100, 0.5, [(-0.31, 0.96), (0.18, 0.48), (0.63, 0.8)]),
    "nonparametric": Family(
        LOG_SERIES,
        200,
        0.5,
        [
            (-1.62, 0.62),
            (0.44, 0.55),
            (-0.1, 0.93),
            (0.13, 0.86),
            (0.03, 0.49),
            (-0.15, 0.32),
            (0.04, 0.21),
            (0.08, 0.27),
        ],
    ),
    "gamma": Family(GAMMA, 0, 0.1, [(0.26, 0.97), (-0.29, 0.46)]),
    "two log-normals": Family(
        LOG_NORMAL_MIXTURE, 400, -0.1, [(-1.04, 1.16), (0.8, 0.38), (-1.06, 1.34), (-0.64, 0.31)]
    ),
    "truncated power law": Family(
        TRUNCATED_POWER_LAW, 100, -0.2, [(-1.69, 0.99), (0.29, 0.37), (0.94, 0.41)]
    ),
    "power ramp": Family(RAMP, 100, 0, [(-1, 0.8), (0.6, 0.5), (0.4, 0.6)]),
    "linear ramp": Family(RAMP, 0, 0, [(-0.8, 0.8), (0.5, 0.5), (0, 0)]),
    "four rates": Family(POINT_MASSES, 400, 0, [(-0.9, 1.2), *[(0, 0.5), (-0.5, 1.2)] * 3]),
    "three rates": Family(POINT_MASSES, 100, 0, [(-0.7, 1.2), (0, 0.5), (0, 1.2), (-0.3, 0.5), (0, 1)]),
    "two rates": Family(POINT_MASSES, 0, 0, [(-1, 1.2), (0.3, 0.5), (0, 1.2)]),
    "one rate": Family(POINT_MASSES, 0, 0, [(0, 2)]),
}


class FamilyArrays(NamedTuple):
    """A list of families in the form that the kernels take."""

    layouts: Int64Array
    """For each family: its shape, its number of free parameters, and its `min_symbols`."""
    priors: Float64Array
    """Indexed by family, then 0 for the mean or 1 for the standard deviation, then parameter."""
    log_weights: Float64Array
    traits: Float64Array
    """Row 0 marks the families with a power-law tail, and row 1 those that are skewed."""


def pack_families(families: Iterable[Family]) -> FamilyArrays:
    """Convert `families` to arrays, padding the priors with zeros."""
    families = list(families)
    priors = np.zeros((len(families), 2, max(len(family.priors) for family in families)))
    for prior, family in zip(priors, families, strict=True):
        prior[:, : len(family.priors)] = np.transpose(family.priors)
    layouts = [
        (f.shape, np.count_nonzero(p[1]), f.min_symbols) for f, p in zip(families, priors, strict=True)
    ]
    traits = [(f.shape in (POWER_LAW, LOG_SERIES), f.shape not in (POINT_MASSES, RAMP)) for f in families]
    log_weights = np.array([family.log_weight for family in families], np.float64)
    return FamilyArrays(np.array(layouts, np.int64), priors, log_weights, np.array(traits, np.float64).T)


FAMILY_ARRAYS = pack_families(FAMILIES.values())
