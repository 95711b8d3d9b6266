"""Estimators of one variable's distribution, which the joint estimate applies to the labels of each x."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Final, Literal

import numpy as np
from numpy.typing import ArrayLike

from streamrare.errors import InputError
from streamrare.fitting.measure import Float64Array

type Estimator = Callable[[Float64Array, Float64Array, int], ArrayLike]
"""(count of a label, event count of its sample, number of labels) -> the label's weight.

The first two are arrays of one length. A count may be 0; an event count never is. The weights of one
sample's labels are normalized afterwards.
"""
type EstimatorName = Literal["pooled", "minimax", "laplace", "krichevsky-trofimov", "empirical"]

POOLED: Final = "pooled"
"""The default: `shrink_counts` toward the distribution of all labels, which is not a function of one x."""


def shrink_counts(counts: Float64Array, events: Float64Array, targets: Float64Array | float) -> Float64Array:
    """Return (T + √m·π) / (m + √m) for the `counts` T of m `events`, and the `targets` π."""
    root = np.sqrt(events)
    return (counts + root * targets) / (events + root)


def compute_minimax_weights(counts: Float64Array, events: Float64Array, label_count: int) -> Float64Array:
    """Shrink toward 1 / k. The expected squared error is (1 − 1/k) / (√m + 1)² on every source."""
    return shrink_counts(counts, events, 1 / label_count)


def add_constant(constant: float) -> Estimator:
    """Return the estimator (T + c) / (m + c·k), which suits Kullback-Leibler loss.

    Args:
        constant: c. It is 1 for Laplace's estimator and ½ for Krichevsky and Trofimov's.

    Raises:
        InputError: If `constant` is negative or not a finite number.
    """
    if not (isinstance(constant, Real) and 0 <= constant < math.inf):
        raise InputError(f"constant must be a finite number that is not negative, got {constant!r}.")
    return lambda counts, events, label_count: (counts + constant) / (events + constant * label_count)


ESTIMATORS: dict[str, Estimator | Literal["pooled"]] = {
    POOLED: POOLED,
    "minimax": compute_minimax_weights,
    "laplace": add_constant(1),
    "krichevsky-trofimov": add_constant(0.5),
    "empirical": add_constant(0),
}


def resolve_estimator(estimator: str | Estimator) -> Estimator | Literal["pooled"]:
    """Return the entry of `ESTIMATORS` for a name, or a function as it is."""
    if callable(estimator):
        return estimator
    if not isinstance(estimator, str) or estimator not in ESTIMATORS:
        raise InputError(f"estimator must be one of {', '.join(ESTIMATORS)}, got {estimator!r}.")
    return ESTIMATORS[estimator]
