"""The posterior of the rare symbols' rates, averaged over the families."""

import math
from dataclasses import dataclass

import numpy as np

from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging import families
from streamrare.fitting.model_averaging.cell_kernels import POSTERIOR_ROWS, TABLE_COLUMNS
from streamrare.fitting.model_averaging.density_kernels import NODE_COUNT
from streamrare.fitting.model_averaging.mode_kernels import (
    DEVIANCE,
    FUNCTIONAL_COUNT,
    MATRIX_COUNT,
    SUMMARY_COLUMNS,
    VARIANCE,
    WORKSPACE_ROWS,
    fit_families,
)
from streamrare.fitting.model_averaging.observations import Observations
from streamrare.fitting.model_averaging.pooling_kernels import pool_families

_MAX_EFFECTIVE_SYMBOLS = 3e6
"""More rare symbols are weighted as this many: no family is accurate to a finer precision."""
_MAX_DISPERSION = 4.0
"""Variances are multiplied by the deviance per cell, up to this factor."""


@dataclass(slots=True, eq=False)
class Posterior:
    nodes: Float64Array
    """The rows RATE, SYMBOLS, UNSEEN_SYMBOLS and CROSSING_EVENTS of `cell_kernels`."""
    means: list[float]
    """Of the functionals of `mode_kernels`, for the sampled symbols."""
    variances: list[float]
    """Within the families plus between them."""
    heavy_tail_weight: float
    skewed_weight: float
    sampling_rate: float
    """The factor by which the cells were scaled before the fit."""
    points: Float64Array
    """The mode of each family: a warm start for the next fit."""


def fit_posterior(
    observations: Observations, sampling_rate: float, start: Float64Array | None, horizon: float = math.inf
) -> Posterior:
    """Fit every family to at least one rare symbol, and average the fits by their evidence.

    Args:
        observations: The cells to fit.
        sampling_rate: The share of symbols that was counted.
        start: The `points` of an earlier posterior, which is not modified; None for a cold start.
        horizon: The number of further samples of equal size for the functional LOG_NEW_SYMBOLS.
    """
    cells = observations.cells
    layouts, priors, log_weights, traits = families.FAMILY_ARRAYS
    family_count, _, parameter_count = priors.shape
    sampling_rate = float(min(sampling_rate, _MAX_EFFECTIVE_SYMBOLS / cells.sum()))
    points = np.zeros((family_count, parameter_count)) if start is None else start.copy()
    posteriors = np.zeros((family_count, POSTERIOR_ROWS, NODE_COUNT))
    summaries = np.zeros((family_count, SUMMARY_COLUMNS))
    fit_families(
        cells * sampling_rate, observations.overlap, horizon, layouts, priors, log_weights, points,
        posteriors, summaries, np.zeros((len(cells), TABLE_COLUMNS)), np.zeros((WORKSPACE_ROWS, NODE_COUNT)),
        np.zeros((MATRIX_COUNT, parameter_count, NODE_COUNT)),
    )  # fmt: skip
    weights, moments = np.zeros(family_count), np.zeros((3, SUMMARY_COLUMNS))
    nodes = np.empty((POSTERIOR_ROWS, family_count * NODE_COUNT))
    node_count = pool_families(posteriors, summaries, sampling_rate, weights, moments, nodes)

    means, tempered_means, between_model_variances = moments.tolist()
    dispersion = min(max(means[DEVIANCE] / int(np.count_nonzero(cells)), 1.0), _MAX_DISPERSION)
    variances = [
        between_model_variances[functional] + dispersion * tempered_means[VARIANCE + functional]
        for functional in range(FUNCTIONAL_COUNT)
    ]
    heavy_tail_weight, skewed_weight = (traits @ weights).tolist()
    nodes = nodes[:, :node_count].copy()
    return Posterior(nodes, means, variances, heavy_tail_weight, skewed_weight, sampling_rate, points)
