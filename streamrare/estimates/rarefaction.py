"""The distinct symbols in a random part of the sample."""

import math

import numpy as np
lazy from scipy.special import gammaln

from streamrare.estimates.fit import Fit
from streamrare.estimates.intervals import Z_95
from streamrare.fitting.measure import Float64Array, sum_products

_MAX_HYPERGEOMETRIC_SIZE = 1e7
"""Beyond this size differences of log Γ lose precision, and the binomial limit is accurate."""


def compute_rarefaction(fit: Fit, share: float) -> tuple[float, float, float, float]:
    """Rarefy to `share` of the events, from 0 up to but excluding 1, without replacement.

    Bursty events are drawn in whole blocks, so that a visit is not split.

    Returns:
        The expected distinct count, the ends of its 95% range, and its derivative in `share`.
    """
    fingerprint = fit.fingerprint
    counts, symbols = fingerprint.counts.astype(float), fingerprint.symbols.astype(float)
    size = float(fingerprint.events)
    if fit.blocks and fit.order.burst_weight > 0.5:
        size = float(len(fit.blocks.block_events))
        counts, symbols = np.arange(1, size + 1), fit.blocks.incidence[1:].astype(float)
        symbols *= fingerprint.distinct / symbols.sum()
    absent = _compute_absence(counts, size, share)
    distinct = sum_products(symbols, 1 - absent)
    step = min(1e-4, 1 - share)
    slope = sum_products(symbols, absent - _compute_absence(counts, size, share + step)) / step

    # The variance under independent selection of events, less the part that the fixed subsample size removes.
    variance = sum_products(symbols, absent * (1 - absent))
    variance -= (
        sum_products(symbols * counts, absent) ** 2 * share / (1 - share) / sum_products(symbols, counts)
    )
    margin = Z_95 * math.sqrt(max(variance, 0.0) / fingerprint.sampling_rate)
    return distinct, max(distinct - margin, 0.0), min(distinct + margin, float(fingerprint.distinct)), slope


def _compute_absence(counts: Float64Array, size: float, share: float) -> Float64Array:
    """Return the probability that a symbol in `counts` of `size` units is in none of `share` of them."""
    if size > _MAX_HYPERGEOMETRIC_SIZE:
        return np.power(1 - share, counts)
    remaining = size * (1 - share) + 1
    # 1 / Γ is 0 at 0, so the probability falls continuously to 0 for a symbol that cannot be avoided.
    log_ratio = gammaln(remaining) - gammaln(np.maximum(remaining - counts, 0))
    probabilities: Float64Array = np.exp(log_ratio + gammaln(size + 1 - counts) - gammaln(size + 1))
    return probabilities
