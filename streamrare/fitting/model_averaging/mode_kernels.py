"""The posterior mode of each family by damped Fisher scoring, and Laplace's approximation around it.

The likelihood is that of the cells given their total, so frequent symbols do not enter it. A `point` holds
a family's parameters in standard deviations of their normal prior. The matrices are so small that a LAPACK
call would cost more than the arithmetic, and would load SciPy.
"""

import math

from streamrare.counting.fingerprint import Int64Array
from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging.cell_kernels import (
    POSTERIOR_ROWS,
    PROBABILITY,
    RATE,
    SYMBOLS,
    UNSEEN_SYMBOLS,
    compute_log_scale,
    compute_posterior,
    predict_cells,
)
from streamrare.fitting.model_averaging.density_kernels import (
    LOG_NORMAL_MIXTURE,
    POINT_MASSES,
    discretize_distribution,
)
from streamrare.jit import jit_inline, jit_kernel

FUNCTIONAL_COUNT = 4
SUMMARY_COLUMNS = 2 * FUNCTIONAL_COUNT + 3
LOG_NEW_SYMBOLS, ENTROPY, LOG_LOWEST_RATE, LOG_HIGHEST_RATE = range(FUNCTIONAL_COUNT)
VARIANCE = FUNCTIONAL_COUNT
COST, DEVIANCE, ITERATIONS = range(2 * FUNCTIONAL_COUNT, SUMMARY_COLUMNS)
"""The columns of a summary. A functional's variance is at `VARIANCE + functional`. COST is −log evidence."""

WORKSPACE_ROWS, MATRIX_COUNT = 8, 5
MAX_LOG_EVIDENCE_GAP = 14.0
"""A family whose cost exceeds the least by this much has no weight, and needs no exact mode."""
_FINITE_DIFFERENCE_STEP = 1e-6
_MAX_STEP_LENGTH = 1.5
_MAX_ITERATIONS = 100
_COLD_START_TOLERANCE = 0.003
"""For the families that never start warm, so that no warm fit has to agree with a cold one."""
_MAX_START_DISTANCE = 1.0
"""A warm start is used if it is within this many squared standard deviations of a mode."""


@jit_kernel
def fit_families(
    cells: Float64Array,
    overlap: float,
    horizon: float,
    layouts: Int64Array,
    priors: Float64Array,
    log_prior_weights: Float64Array,
    points: Float64Array,
    posteriors: Float64Array,
    summaries: Float64Array,
    table: Float64Array,
    workspace: Float64Array,
    matrices: Float64Array,
) -> None:
    """Move each family's point to its posterior mode, and fill its posterior and its summary.

    LOG_NEW_SYMBOLS is log(1 + the new symbols in `horizon` further samples); `horizon` may be infinite.
    `table`, `workspace` and `matrices` are scratch arrays: allocating in a kernel is slow to compile.
    """
    log_weights, theta, trial, gradient = workspace[0], workspace[1], workspace[2], workspace[3]
    step, probabilities, odds = workspace[4], workspace[5], workspace[7]
    information, factor, scores, jacobian = matrices[0], matrices[1], matrices[2], matrices[3]
    posterior, functionals = matrices[4], workspace[6]
    log_scale, symbol_count, least_cost = compute_log_scale(cells, overlap), 0.0, math.inf
    for k in range(1, len(cells)):
        symbol_count += cells[k]

    for family in range(len(layouts)):
        shape, size, min_symbols = layouts[family, 0], layouts[family, 1], layouts[family, 2]
        point, summary = points[family], summaries[family]
        summary[COST] = math.inf
        if symbol_count <= min_symbols:
            continue
        # Mixtures have many local modes, and the one that is found must not depend on the start.
        is_mixture = (shape == POINT_MASSES) | (shape == LOG_NORMAL_MIXTURE)
        # In squared standard deviations. Small windows are refitted most often, and are the least certain.
        tolerance = _COLD_START_TOLERANCE if is_mixture else 1e-6 + 0.02 / (symbol_count + 20)
        for i in range(len(point)):
            trial[i] = 0.0 if is_mixture else point[i]
        cost, penalty, damping, predicted_gain = math.inf, 0.0, 0.0, 0.0
        is_accepted = is_at_mode = False
        lowest = highest = 0

        # Each pass evaluates `trial`, and then one finite difference for each parameter. The last pass is at
        # the mode, and differentiates the functionals. One call site keeps the compile time short.
        while True:
            for parameter in range(-1, size):
                for i in range(len(point)):
                    offset = _FINITE_DIFFERENCE_STEP if i == parameter else 0.0
                    theta[i] = priors[family, 0, i] + priors[family, 1, i] * (trial[i] + offset)
                node_count = discretize_distribution(
                    shape, size, theta, log_scale, posterior[RATE], log_weights
                )
                predict_cells(posterior[RATE], log_weights, node_count, overlap, odds, table)

                if is_at_mode:
                    entropy, variance = compute_posterior(
                        cells, symbol_count, overlap, table, node_count, posterior
                    )
                    if parameter < 0:
                        lowest = _find_extreme_node(posterior, 0, node_count - 1)
                        highest = _find_extreme_node(posterior, node_count - 1, 0)
                        summary[VARIANCE + ENTROPY] = variance
                        for row in range(POSTERIOR_ROWS):
                            for node in range(node_count):
                                posteriors[family, row, node] = posterior[row, node]
                    functionals[LOG_NEW_SYMBOLS] = _compute_log_new_symbols(posterior, node_count, horizon)
                    functionals[ENTROPY] = entropy
                    functionals[LOG_LOWEST_RATE] = math.log(posterior[RATE, lowest])
                    functionals[LOG_HIGHEST_RATE] = math.log(posterior[RATE, highest])
                    for i in range(FUNCTIONAL_COUNT):
                        if parameter < 0:
                            summary[i] = functionals[i]
                        else:
                            jacobian[i, parameter] = (functionals[i] - summary[i]) / _FINITE_DIFFERENCE_STEP
                elif parameter >= 0:
                    score = _compute_score(
                        cells, symbol_count, table, probabilities, parameter, scores, information
                    )
                    gradient[parameter] = score - point[parameter]
                else:
                    trial_penalty = 0.0
                    for i in range(size):
                        trial_penalty += trial[i] * trial[i] / 2
                    trial_cost = _compute_half_deviance(cells, symbol_count, table) + trial_penalty
                    damping = damping / 4 if cost - trial_cost > predicted_gain / 3 else 4 * damping + 1
                    is_accepted = trial_cost < cost
                    if not is_accepted:
                        break
                    cost, penalty = trial_cost, trial_penalty
                    for i in range(size):
                        point[i] = trial[i]
                    for k in range(len(cells)):
                        probabilities[k] = table[k, PROBABILITY]

            _factorize_cholesky(information, size, 0.0, factor)
            if is_at_mode:
                for i in range(FUNCTIONAL_COUNT):
                    summary[VARIANCE + i] += _solve_lower_triangular(factor, size, jacobian[i], step)
                break
            summary[ITERATIONS] += 1
            distance = _solve_lower_triangular(factor, size, gradient, step)
            if summary[ITERATIONS] == 1 and penalty and distance > _MAX_START_DISTANCE:
                # A distant start could lead to another mode than a cold start does.
                cost = math.inf
                for i in range(size):
                    trial[i] = 0.0
                continue
            is_at_mode = distance < tolerance or damping > 1e14 or summary[ITERATIONS] >= _MAX_ITERATIONS
            if not is_at_mode and cost - 10 * distance <= least_cost + MAX_LOG_EVIDENCE_GAP:
                _factorize_cholesky(information, size, damping, factor)
                predicted_gain = _propose_step(factor, size, gradient, step, point, trial)
                continue

            is_at_mode, summary[DEVIANCE] = True, 2 * (cost - penalty)
            cost -= log_prior_weights[family] + math.log(min(symbol_count / min_symbols - 1, 1.0))
            for i in range(size):
                cost += math.log(factor[i, i])
                trial[i] = point[i]
            summary[COST], least_cost = cost, min(least_cost, cost)
            if not cost <= least_cost + MAX_LOG_EVIDENCE_GAP:
                for i in range(size):
                    point[i] = 0.0
                break


@jit_inline
def _compute_half_deviance(cells: Float64Array, symbol_count: float, table: Float64Array) -> float:
    total = 0.0
    for k in range(1, len(cells)):
        if cells[k]:
            total += cells[k] * math.log(cells[k] / (symbol_count * table[k, PROBABILITY]))
    return total


@jit_inline
def _compute_log_new_symbols(posterior: Float64Array, node_count: int, horizon: float) -> float:
    total = 0.0
    for node in range(node_count):
        found_share = -math.expm1(-horizon * posterior[RATE, node]) if horizon < math.inf else 1.0
        total += posterior[UNSEEN_SYMBOLS, node] * found_share
    return math.log1p(total)


@jit_inline
def _compute_score(
    cells: Float64Array,
    symbol_count: float,
    perturbed_table: Float64Array,
    probabilities: Float64Array,
    parameter: int,
    scores: Float64Array,
    information: Float64Array,
) -> float:
    """Return the log likelihood's derivative in `parameter`, and fill its row of both matrices."""
    derivative = 0.0
    for k in range(1, len(cells)):
        scores[parameter, k] = (
            perturbed_table[k, PROBABILITY] / probabilities[k] - 1
        ) / _FINITE_DIFFERENCE_STEP
        derivative += (cells[k] - symbol_count * probabilities[k]) * scores[parameter, k]
    for other in range(parameter + 1):
        value = 0.0
        for k in range(1, len(cells)):
            value += probabilities[k] * scores[parameter, k] * scores[other, k]
        information[parameter, other] = symbol_count * value
    return derivative


@jit_inline
def _factorize_cholesky(matrix: Float64Array, size: int, damping: float, factor: Float64Array) -> None:
    """Fill the Cholesky `factor` of `matrix` + (1 + `damping`)·I, from the lower triangle of `matrix`."""
    for i in range(size):
        for j in range(i + 1):
            value = matrix[i, j]
            for m in range(j):
                value -= factor[i, m] * factor[j, m]
            factor[i, j] = math.sqrt(max(value, 0.0) + 1 + damping) if i == j else value / factor[j, j]


@jit_inline
def _solve_lower_triangular(
    factor: Float64Array, size: int, vector: Float64Array, out: Float64Array
) -> float:
    """Solve factor·out = vector. Return |out|², the variance of a quantity whose gradient is `vector`."""
    squared_norm = 0.0
    for i in range(size):
        value = vector[i]
        for m in range(i):
            value -= factor[i, m] * out[m]
        out[i] = value / factor[i, i]
        squared_norm += out[i] * out[i]
    return squared_norm


@jit_inline
def _propose_step(
    factor: Float64Array,
    size: int,
    gradient: Float64Array,
    step: Float64Array,
    point: Float64Array,
    out: Float64Array,
) -> float:
    """Set `out` to `point` plus Newton's step, limited to `_MAX_STEP_LENGTH`. Return the predicted gain."""
    gain, length = _solve_lower_triangular(factor, size, gradient, step) / 2, _MAX_STEP_LENGTH
    for reverse_index in range(size):
        i = size - 1 - reverse_index
        for m in range(i + 1, size):
            step[i] -= factor[m, i] * step[m]
        step[i] /= factor[i, i]
        length = max(length, abs(step[i]))
    for i in range(size):
        out[i] = point[i] + step[i] * _MAX_STEP_LENGTH / length
    return gain * _MAX_STEP_LENGTH / length


@jit_inline
def _find_extreme_node(posterior: Float64Array, node: int, last_node: int) -> int:
    """Return the first node from `node` toward `last_node` where the cumulative symbol count reaches 0.3."""
    cumulative = posterior[SYMBOLS, node]
    while cumulative < 0.3 and node != last_node:
        node += 1 if node < last_node else -1
        cumulative += posterior[SYMBOLS, node]
    return node
