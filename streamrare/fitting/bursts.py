"""The test for bursts in the order of arrival, and the incidence of the visits that cause them."""

import math
from functools import cache

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint
from streamrare.fitting.measure import Float64Array
from streamrare.fitting.shuffle_kernels import SIZE_BIN_COUNT, compute_shuffle_moments


def compute_ramp(value: float, start: float, end: float) -> float:
    """Return 0 up to `start`, 1 from `end`, and a linear value between: a test with no discontinuity."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def compute_burst_weight(fingerprint: Fingerprint, blocks: BlockIncidence) -> float:
    """Return a weight from 0, if independent events could have this order, to 1, if they could not.

    Bursts give too many one-block symbols, and too small a total incidence.
    """
    if len(blocks.block_events) < 2:
        return 0.0
    single_mean, single_variance, total_mean, total_variance = compute_shuffle_moments(
        fingerprint.counts, fingerprint.symbols, blocks.block_events, np.zeros((2, SIZE_BIN_COUNT))
    )
    rate = fingerprint.sampling_rate
    z_score = _compute_z_score(rate * (int(blocks.incidence[1]) - single_mean), rate * single_variance)
    # Under sampling a heavy hitter is in the fingerprint once, and in the incidence many times or never.
    if rate == 1:
        deficit = total_mean - float(blocks.incidence @ np.arange(len(blocks.incidence)))
        z_score = max(z_score, _compute_z_score(deficit, total_variance))
    return compute_ramp(z_score, 3.0, 4.5)


def _compute_z_score(excess: float, variance: float) -> float:
    # A small count has a longer tail than its variance implies, and a large one exposes the approximations.
    return excess / math.sqrt(variance + abs(excess) / 6 + (0.005 * variance) ** 2 + 1e-9)


def has_long_visits(blocks: BlockIncidence) -> bool:
    """Return whether so many visits span two blocks that some must span more, which no correction removes."""
    incidence = blocks.incidence
    return len(incidence) > 8 and bool(blocks.adjacent > max(0.6 * incidence[1], 0.5 * incidence[2], 10))


def compute_visit_incidence(blocks: BlockIncidence) -> Float64Array:
    """Return the incidence that there would be if no visit spanned two blocks.

    The excess over chance of symbols in two adjacent blocks gives the probability that a visit does.
    """
    incidence = blocks.incidence.astype(float)
    block_count = len(incidence) - 1
    if not blocks.adjacent or block_count < 4:
        return incidence
    shares = blocks.block_events / blocks.block_events.sum()
    adjacent_probability = 2 * float(shares[1:] @ shares[:-1] / (1 - shares @ shares))
    _, once, twice = incidence[:3].tolist()
    span_probability = 0.0
    for _ in range(4):
        # Two visits to adjacent blocks stay in two blocks more often, since one may extend into the other.
        odds = adjacent_probability / ((1 - adjacent_probability) * (1 - span_probability) + 1e-9)
        excess = blocks.adjacent - odds * (twice - blocks.adjacent)
        if excess <= 0:
            return incidence
        excess *= excess**2 / (excess**2 + twice * odds)
        span_probability = excess / (once + excess + 1)

    # transition[k, j] is the probability that visits which start in j blocks occupy k.
    starts = np.arange(block_count + 1)
    extends = span_probability * np.minimum((block_count - starts) / (block_count - 1), 1)
    extra = np.maximum(starts[:, None] - starts, 0)
    transition = _get_binomials(block_count) * extends**extra * (1 - extends) ** np.maximum(starts - extra, 0)
    transition /= transition.sum(axis=0)
    # Richardson-Lucy deconvolution: the exact inverse would turn noise into negative cells.
    corrected: Float64Array = incidence @ transition
    for _ in range(20):
        corrected *= (incidence / (transition @ corrected + 1e-300)) @ transition
    # An empty cell decays without reaching 0, and its ratio to a probability would underflow.
    corrected[corrected < 1e-9] = 0
    return corrected


@cache
def _get_binomials(block_count: int) -> Float64Array:
    """Return the matrix of C(j, k − j), with k as the row."""
    levels = range(block_count + 1)
    return np.array([[math.comb(j, k - j) if k >= j else 0 for j in levels] for k in levels], float)
