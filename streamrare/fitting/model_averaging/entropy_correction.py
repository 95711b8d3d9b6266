"""The entropy of symbols whose rates are near the cutoff between rare and frequent.

There the fitted families extrapolate beyond their cells, which biases Σ x·log x. The identity
E[k·ψ(k)] = x·log x + x·E1(x), for a Poisson count k of mean x, has no cutoff. It needs the fit only for the
term x·E1(x), which decays as e^−x.
"""

import math

import numpy as np

from streamrare.counting.fingerprint import Fingerprint
from streamrare.fitting.bursts import compute_ramp
from streamrare.fitting.measure import Float64Array

_MAX_CORRECTED_RATE = 100
_MAX_EXPONENT_CHANGE = 0.1

# E1(x) = ∫ exp(−e^u) du from u = log x, by the midpoint rule.
_GRID_STEP = 0.02
_LOG_RATE_GRID = np.arange(-30, 4, _GRID_STEP)
_E1_VALUES = _GRID_STEP * np.exp(-np.exp(_LOG_RATE_GRID + _GRID_STEP / 2))[::-1].cumsum()[::-1]
_DIGAMMA_VALUES = np.append(0, 1 / np.arange(1, _MAX_CORRECTED_RATE)).cumsum() - np.euler_gamma
"""ψ(k), at index k − 1."""


def correct_entropy(
    rates: Float64Array, symbols: Float64Array, fingerprint: Fingerprint, crossing_events: float
) -> None:
    """Raise the moderate `rates` to a power near 1, in place, so that Σ x·log x satisfies the identity.

    The total rate is unchanged. The correction is in proportion to `crossing_events`, the events that noise
    moved over the cutoff: with few of those, the fit alone has the lower variance.
    """
    is_moderate = rates < _MAX_CORRECTED_RATE
    masses = rates * symbols
    moderate_masses = masses[is_moderate]
    moderate_mass = float(moderate_masses.sum())
    weight = compute_ramp(crossing_events / (moderate_mass + 1), 0.001, 0.006)
    # Beside a count of 10¹², rounding would exceed the correction.
    if not weight or moderate_mass < 1e-9 * fingerprint.events:
        return
    counts, log_rates = fingerprint.counts, np.log(rates)
    digamma = np.log(counts) - (0.5 + 1 / (12.0 * counts)) / counts
    tabulated = counts.searchsorted(_MAX_CORRECTED_RATE)
    digamma[:tabulated] = _DIGAMMA_VALUES[counts[:tabulated] - 1]
    # With a fixed number of events, counts are multinomial: that adds ½ to Poisson's identity.
    expected = (digamma * counts * fingerprint.symbols).sum() + 0.5
    error = expected - (masses * (log_rates + np.interp(log_rates, _LOG_RATE_GRID, _E1_VALUES))).sum()
    offsets = log_rates[is_moderate]
    offsets -= moderate_masses @ offsets / moderate_mass
    change = weight * error / (moderate_masses @ offsets**2 + 1e-300)
    factors = np.exp(math.copysign(min(abs(change), _MAX_EXPONENT_CHANGE), change) * offsets)
    rates[is_moderate] *= factors * (moderate_mass / (moderate_masses @ factors))
