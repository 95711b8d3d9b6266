"""Rare symbols are fitted and frequent ones are counted, so a fit's cost is bounded."""

import math
from dataclasses import dataclass

import numpy as np

from streamrare.counting.fingerprint import Fingerprint
from streamrare.fitting.frequent_kernels import denoise_counts
from streamrare.fitting.measure import Float64Array, MixingMeasure, compute_poisson_pmf, sum_products

CUTOFF = 64
LOW_CUTOFF = 22
"""For fits that sparse, noisy cells would bias or slow down."""


@dataclass(frozen=True, slots=True, eq=False)
class CensoredFingerprint:
    """A fingerprint of at least one event, censored at a count.

    A fit matches `good_turing`, and treats `frequent_mass` as one more cell. It needs no atom over
    `max_rate`. `add_frequent_atoms` then replaces the mass of that cell with the counts themselves.
    """

    rare: Float64Array
    """`rare[k - 1]` symbols were seen k times, for k from 1 to `cutoff`."""
    frequent_counts: Float64Array
    frequent_symbols: Float64Array
    events: int

    @property
    def cutoff(self) -> int:
        return len(self.rare)

    @property
    def max_rate(self) -> float:
        """A rate at which a symbol is almost surely frequent."""
        return self.cutoff + 10 * math.sqrt(self.cutoff)

    @property
    def good_turing(self) -> Float64Array:
        """φ_k = (k + 1)·f_(k+1) / n, for k from 0 to `cutoff` − 1."""
        return self.rare * np.arange(1, self.cutoff + 1) / self.events

    @property
    def frequent_mass(self) -> float:
        """The share of events whose symbol is frequent: 1 − Σ φ_k."""
        return sum_products(self.frequent_counts, self.frequent_symbols) / self.events

    def add_frequent_atoms(self, fitted: MixingMeasure) -> MixingMeasure:
        """Return the measure of all symbols, which is `fitted` itself if no symbol is frequent."""
        if not len(self.frequent_counts):
            return fitted
        probabilities = compute_poisson_pmf(np.arange(self.cutoff + 1), fitted.atoms)
        weights = fitted.weights * probabilities.sum(axis=0)
        weights[weights < 1e-9 / self.events] = 0
        crossing_events = self.events * fitted.weights * probabilities[-1]
        atoms, rates = np.array(fitted.atoms, float), self.frequent_counts.copy()
        denoise_counts(
            self.frequent_counts, self.frequent_symbols, atoms, crossing_events, float(self.cutoff), rates
        )
        return MixingMeasure.from_weights(
            np.concatenate((fitted.atoms, rates)),
            np.concatenate((weights, rates * self.frequent_symbols / self.events)),
        )


def censor_fingerprint(fingerprint: Fingerprint, cutoff: int = CUTOFF) -> CensoredFingerprint:
    """Separate the counts up to `cutoff` from the larger ones."""
    counts, symbols = fingerprint.counts, fingerprint.symbols
    end = counts.searchsorted(cutoff, "right")
    rare = np.zeros(cutoff)
    rare[counts[:end] - 1] = symbols[:end]
    return CensoredFingerprint(
        rare, counts[end:].astype(float), symbols[end:].astype(float), fingerprint.events
    )
