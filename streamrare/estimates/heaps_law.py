"""Heaps' law, distinct ∝ events^exponent: the discovery curve of a source that drifts."""

from dataclasses import dataclass

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence
from streamrare.fitting.bursts import compute_ramp, compute_visit_incidence
from streamrare.fitting.measure import Float64Array

# One segment of a real stream predicts the exponent of the next poorly, so the prior is narrow and the
# likelihood is tempered.
_EXPONENTS = np.linspace(0.3, 1.1, 33)
_LOG_PRIOR = -(((_EXPONENTS - 0.75) / 0.07) ** 2) / 2
_LOG_PRIOR -= np.logaddexp.reduce(_LOG_PRIOR)
_LIKELIHOOD_POWER = 0.3
_FIXED_SOURCE_DISPERSIONS = np.array([0.01, 0.05])[:, None]
_DRIFT_DISPERSIONS = np.array([0.05, 0.15, 0.45])[:, None, None]
"""The coefficients of variation of a block's expected discoveries, beyond Poisson noise."""


@dataclass(frozen=True, slots=True)
class HeapsLawFit:
    """After t times the sample's events, symbols are discovered at `discovery_rate`·t^(`exponent` − 1)."""

    discovery_rate: float = 0.0
    exponent: float = 1.0
    weight: float = 0.0
    """From 0, when a fixed source explains the discovery curve, to 1, when only Heaps' law does."""
    is_drifting: bool = False
    """Whether a fixed source is rejected, so that the alphabet has no upper bound."""


NO_TREND = HeapsLawFit()


def fit_heaps_law(blocks: BlockIncidence, sampling_rate: float, burst_weight: float) -> HeapsLawFit:
    """Fit Heaps' law to the discovery curve, and compare its evidence with that of a fixed source."""
    if blocks.discovery is None or len(blocks.discovery) < 4:
        return NO_TREND
    discoveries = blocks.discovery.astype(float) * sampling_rate
    times = np.concatenate(([0], blocks.block_events.cumsum())) / blocks.block_events.sum()
    shares = times[1:] - times[:-1]

    # For exchangeable blocks, the probability that all j blocks of a symbol come after a time is a product.
    block_count, indices = 1 / (shares @ shares), np.arange(len(shares))
    factors = (((1 - times[:, None]) * block_count - indices) / np.maximum(block_count - indices, 1e-9)).clip(
        0, 1
    )
    undiscovered = factors.cumprod(axis=1) @ compute_visit_incidence(blocks)[1:] * sampling_rate
    expected = undiscovered[:-1] - undiscovered[1:]
    fixed_evidence = _compute_log_likelihood(discoveries, expected, _FIXED_SOURCE_DISPERSIONS).max()

    curves, recency = times ** _EXPONENTS[:, None], np.sqrt(times[1:] + times[:-1])
    increments = curves[:, 1:] - curves[:, :-1]
    scales = recency @ discoveries / (increments @ recency)
    log_likelihoods = _compute_log_likelihood(discoveries, scales[:, None] * increments, _DRIFT_DISPERSIONS)
    drift_evidence = np.logaddexp.reduce(log_likelihoods + _LOG_PRIOR, axis=None) - np.log(
        len(_DRIFT_DISPERSIONS)
    )
    log_ratio = float(drift_evidence - fixed_evidence)
    weights = _LIKELIHOOD_POWER * log_likelihoods + _LOG_PRIOR
    weights = np.exp(weights - weights.max()).sum(axis=0)
    weights /= weights.sum()
    exponent = float(weights @ _EXPONENTS)

    # The recent blocks limit the rate, for a stream that has almost stopped finding symbols.
    is_recent = times[1:] > 0.7
    rate = float(min(weights @ scales * exponent, 2 * discoveries[is_recent].sum() / shares[is_recent].sum()))
    weight = max(burst_weight * compute_ramp(log_ratio, -2, 1), compute_ramp(log_ratio, 6, 10))
    return HeapsLawFit(rate / sampling_rate, exponent, weight, log_ratio > 6 and rate > 0)


def _compute_log_likelihood(
    observed: Float64Array, expected: Float64Array, dispersion: Float64Array
) -> Float64Array:
    """Return that of overdispersed Poisson counts, on Anscombe's scale, without the first block."""
    variance = 1 + dispersion**2 * expected
    terms = 4 * (np.sqrt(observed + 0.375) - np.sqrt(expected + 0.375)) ** 2 / variance + np.log(variance)
    total: Float64Array = -terms[..., 1:].sum(axis=-1) / 2
    return total
