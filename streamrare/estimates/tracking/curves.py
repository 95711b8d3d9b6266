"""What a window is expected to show at each exposure, for a source of a fitted shape.

Exposure is the log of a factor on the rates of all symbols. More traffic from the same symbols raises it,
and more symbols of the same kind leave it unchanged. Each curve is tabulated on one grid of exposures.
"""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamrare.fitting.measure import Float64Array, compute_poisson_pmf

GRID_STEP, GRID_SIZE, MAX_EXPOSURE = 0.25, 49, 6.0
CURVE_COUNT = 6
LOG_SEEN, LOG_REPEATS, RECAPTURE, SINGLETON_SHARE, VISIT_SLOPE, ENTROPY_BIAS = range(CURVE_COUNT)
"""The rows of the curves:

- the log of the share of the alphabet that the window holds;
- the log of its events per distinct symbol;
- the square root of the share of its symbols that another window holds;
- the share of its symbols with one event;
- the share with one visit, which is the slope of `LOG_SEEN`;
- the bias of its plug-in entropy, per distinct symbol and event.
"""

_EXPOSURES = np.linspace(-MAX_EXPOSURE, MAX_EXPOSURE, GRID_SIZE)
_MAX_LOG_RATE, _RATE_COUNT = 14.0, 113
_SHIFT_PENALTY = 0.02**2


@cache
def _tabulate_symbol_terms() -> Float64Array:
    """Return each expectation for one symbol, indexed by (term, exposure, log rate)."""
    limit = _MAX_LOG_RATE + MAX_EXPOSURE
    rates = np.exp(np.linspace(-limit, limit, _RATE_COUNT + GRID_SIZE - 1))
    seen, counts = -np.expm1(-rates), np.arange(1, 100)
    bias = (counts * np.log(counts)) @ compute_poisson_pmf(counts, rates) - rates * np.log(rates)
    terms = np.array([seen, rates, seen**2, rates * np.exp(-rates), np.where(rates < 30, bias, 0.5)])
    return sliding_window_view(terms, _RATE_COUNT, axis=1).copy()


def build_curves(
    visit_rates: Float64Array, symbol_counts: Float64Array, exposures: Float64Array, log_seen: float
) -> tuple[Float64Array, float]:
    """Tabulate the curves of a shape, aligned with the windows that it was fitted to.

    Args:
        visit_rates: The expected visits per window of each class of symbols.
        symbol_counts: The number of symbols in each class.
        exposures: The estimated exposure of each window.
        log_seen: The mean log of the share of the alphabet that those windows held.

    Returns:
        The curves, and the log of the factor on `visit_rates` at exposure 0.
    """
    positions = ((np.log(visit_rates) + _MAX_LOG_RATE) / GRID_STEP).clip(0, _RATE_COUNT - 1.001)
    indices = positions.astype(np.intp)
    upper_parts = symbol_counts * (positions - indices)
    histogram = np.bincount(indices, symbol_counts - upper_parts, _RATE_COUNT)
    histogram += np.bincount(indices + 1, upper_parts, _RATE_COUNT)
    seen, visits, recaptured, single, bias = _tabulate_symbol_terms() @ (histogram / histogram.sum())
    slope = single / seen
    curves = np.array(
        [np.log(seen), np.log(visits / seen), np.sqrt(recaptured / seen), slope, slope, bias / seen]
    )
    # Match the mean log of the distinct count. Where it hardly depends on exposure, match the events.
    shift = initial_shift = -math.log(np.exp(exposures).mean())
    for _ in range(4):
        error = log_seen - evaluate_curve(curves[LOG_SEEN], exposures + shift).mean()
        gradient = evaluate_curve(slope, exposures + shift).mean()
        score = error * gradient - _SHIFT_PENALTY * (shift - initial_shift)
        shift += min(max(score / (gradient**2 + _SHIFT_PENALTY), -1), 1)
    return np.array([evaluate_curve(curve, _EXPOSURES + shift) for curve in curves]), shift


def evaluate_curve(curve: Float64Array, exposures: Float64Array) -> Float64Array:
    """Return the values of `curve` at `exposures`."""
    return np.interp(exposures, _EXPOSURES, curve)
