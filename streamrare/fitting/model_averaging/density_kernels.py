"""Rate distributions, each discretized to at most `NODE_COUNT` rates with log weights.

The parameters `theta` are unbounded. `theta[0]` is a log rate relative to `log_scale`, the logarithm of a
typical rare rate. Continuous distributions use Gauss-Legendre nodes, so they are smooth in their bounds.
"""

import math

import numpy as np

from streamrare.fitting.measure import Float64Array
from streamrare.jit import jit_inline

POINT_MASSES, LOG_NORMAL_MIXTURE, RAMP, GENERALIZED_GAMMA = range(4)
GAMMA, POWER_LAW, TRUNCATED_POWER_LAW, LOG_SERIES = range(4, 8)
NODE_COUNT = 24


def _compute_quadrature() -> tuple[Float64Array, Float64Array]:
    """Return Gauss-Legendre nodes and log weights on [0, 1], by the Golub-Welsch algorithm."""
    order = np.arange(1, NODE_COUNT)
    roots, vectors = np.linalg.eigh(np.diag(order / np.sqrt(4 * order**2 - 1), -1))
    return (roots + 1) / 2, np.log(vectors[0] ** 2)


_NODES, _LOG_QUADRATURE_WEIGHTS = _compute_quadrature()
_LOG_NODES = np.log(_NODES)
_MAX_LOG_DEPTH = 9.0
"""A distribution without a lower bound is truncated this far under `log_scale`."""
_MAX_LOG_RATE = 4.1
"""A symbol with a larger log rate is never rare."""


@jit_inline
def discretize_distribution(
    shape: int,
    parameter_count: int,
    theta: Float64Array,
    log_scale: float,
    rates: Float64Array,
    log_weights: Float64Array,
) -> int:
    """Fill `rates`, ascending, and the unnormalized `log_weights` of symbols. Return the node count."""
    location = min(log_scale + theta[0], _MAX_LOG_RATE)
    if shape == POINT_MASSES:
        # After the first mass, each has two parameters: log(gap in log rate), and a log weight ratio.
        rates[0], log_weights[0] = math.exp(location), 0.0
        for node in range(1, parameter_count // 2 + 1):
            location += math.exp(theta[2 * node - 1])
            rates[node] = math.exp(_compute_soft_minimum(location, _MAX_LOG_RATE + 1))
            log_weights[node] = log_weights[node - 1] + theta[2 * node]
        return parameter_count // 2 + 1

    width = math.exp(theta[1])
    if shape == RAMP:
        # low + (high − low)·u^power for uniform u, from log low, log log(high / low) and log power.
        low, power = math.exp(location), math.exp(theta[2])
        high = math.exp(max(_compute_soft_minimum(location + width, _MAX_LOG_RATE + 1), location))
        for node in range(NODE_COUNT):
            rates[node] = low + (high - low) * math.exp(power * _LOG_NODES[node])
            log_weights[node] = _LOG_QUADRATURE_WEIGHTS[node]
        return NODE_COUNT

    is_gamma = (shape == GAMMA) | (shape == GENERALIZED_GAMMA)
    skew, second_location = width if shape == GAMMA else theta[2], location + width
    low, high = location, location + math.exp(theta[2]) if shape == TRUNCATED_POWER_LAW else 2 * _MAX_LOG_RATE
    if is_gamma:
        low = max(location - width * _compute_tail_length(-skew), log_scale - _MAX_LOG_DEPTH)
        high = location + width * _compute_tail_length(skew)
    elif shape == LOG_NORMAL_MIXTURE:
        width = math.exp(theta[3])
        low, high = max(location - 4.5 * width, log_scale - _MAX_LOG_DEPTH), second_location + 5.5 * width

    # The nodes are spaced in rate^(1/4), where both Poisson noise and a power law are smooth.
    first_root = math.exp(low / 4)
    root_range = math.exp(max(_compute_soft_minimum(high, _MAX_LOG_RATE), low + 1e-3) / 4) - first_root
    for node in range(NODE_COUNT):
        root = first_root + root_range * _NODES[node]
        log_rate = 4 * math.log(root)
        z = (log_rate - location) / width
        if is_gamma:
            # Prentice's form: log-normal at skew 0, gamma at skew = width, Weibull at skew 1.
            log_density = (
                -z * z / 2 if abs(skew) < 1e-6 else (skew * z - math.expm1(skew * z)) / (skew * skew)
            )
        elif shape == LOG_NORMAL_MIXTURE:
            second_z = (log_rate - second_location) / width
            first, second = -z * z / 2, theta[2] - second_z * second_z / 2
            log_density = max(first, second) + math.log1p(math.exp(-abs(first - second)))
        else:
            # A power law of exponent theta[1], times exp of a Chebyshev series with coefficients theta[3:].
            log_density, offset = -theta[1] * (log_rate - location), log_rate - log_scale - 1
            argument = offset / math.sqrt(4 + offset * offset)
            previous, chebyshev = 1.0, argument
            for term in range(3, parameter_count):
                previous, chebyshev = chebyshev, 2 * argument * chebyshev - previous
                log_density += theta[term] * chebyshev
        rates[node] = root * root * root * root
        log_weights[node] = _LOG_QUADRATURE_WEIGHTS[node] - log_rate / 4 + log_density
    if shape == LOG_SERIES:
        # A point mass at the lowest rate: e^theta[2] times the density per unit of log rate beside it.
        node_width = (
            4 * root_range * math.exp(_LOG_QUADRATURE_WEIGHTS[1]) / (first_root + root_range * _NODES[1])
        )
        log_weights[0] = math.log(math.exp(log_weights[0]) + math.exp(theta[2] + log_weights[1]) / node_width)
    return NODE_COUNT


@jit_inline
def _compute_tail_length(skew: float) -> float:
    """Return the distance over the mode, in widths, where a generalized gamma density is negligible."""
    return math.log1p(skew * (5.5 + 12 * skew)) / skew if skew > 1e-6 else 5.5 - 3 * skew * (1 - 3 * skew)


@jit_inline
def _compute_soft_minimum(value: float, limit: float) -> float:
    """Return a differentiable min(value, limit): Fisher scoring stalls at a kink."""
    overlap = max(0.6 - abs(value - limit), 0.0)
    return min(value, limit) - overlap * overlap / 2.4
