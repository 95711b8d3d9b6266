"""Sources whose truth is known, for demonstrations, tests and benchmarks.

>>> source = Source.quantised(lambda w: 0.5 + w, events=10_000)
>>> source.alphabet, source.fingerprint(10_000, np.random.default_rng(0)).events
(10000, 10000)
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from streamrare.counting.fingerprint import Fingerprint, Int64Array
from streamrare.errors import InputError
from streamrare.fitting.measure import Float64Array, MixingMeasure


class Source:
    """Draws the symbols 0, 1, 2, ... in proportion to `weights`; the alphabet is those above zero."""

    def __init__(self, weights: ArrayLike) -> None:
        weights = np.asarray(weights, np.float64)
        if weights.ndim != 1 or not np.all(weights >= 0) or not 0 < weights.sum() < math.inf:
            raise InputError("weights must be a list of finite numbers, none negative and not all 0.")
        self.probabilities: Float64Array = weights / weights.sum()

    @classmethod
    def uniform(cls, alphabet: int) -> Self:
        """Return the source of `alphabet` equally likely symbols."""
        return cls.zipf(alphabet, exponent=0)

    @classmethod
    def zipf(cls, alphabet: int, exponent: float = 1.0, shift: float = 0.0) -> Self:
        """Return the source whose symbol of rank r = 1, 2, ... has the weight (r + shift)^−exponent."""
        return cls((np.arange(1.0, alphabet + 1) + shift) ** -exponent)

    @classmethod
    def quantised(cls, density: Callable[[Float64Array], ArrayLike], events: int, alpha: float = 1.0) -> Self:
        """Return the rare-events source that divides a density g on [0, 1] into ⌊alpha · events⌋ equal cells.

        As `events` grows, its mixing measure tends to the distribution of g(W) / alpha, with W drawn from g.
        `density` takes an array and need not be normalised.
        """
        cells = max(0, math.floor(alpha * events))
        centres = np.arange(cells) + 0.5
        integrals = np.zeros(cells)
        for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
            integrals += weight * np.asarray(density((centres + node / 2) / cells))
        return cls(integrals)

    def draw(self, events: int, rng: np.random.Generator) -> Int64Array:
        """Return `events` independent events."""
        # Searching in order and shuffling afterwards avoids a cache miss at every step of every search.
        symbols = self._cumulative.searchsorted(np.sort(rng.random(events)), side="right")
        rng.shuffle(symbols)
        return symbols

    def bursts(
        self, events: int, rng: np.random.Generator, length: float = 10.0, concurrent: float = 1.0
    ) -> Int64Array:
        """Return `events` events in visits, each of one independently drawn symbol.

        A visit has 1 + Poisson(length − 1) events. About `concurrent` visits are interleaved at any time.
        """
        if not (length >= 1 and concurrent >= 1):
            raise InputError(f"length and concurrent must be at least 1, got {length} and {concurrent}.")
        lengths = 1 + rng.poisson(length - 1, math.ceil(events / length))
        while lengths.sum() < events:
            lengths = np.append(lengths, 1 + rng.poisson(length - 1, math.isqrt(events)))
        visits = np.repeat(np.arange(len(lengths)), lengths)[:events]
        times = visits + concurrent * rng.random(events)
        return self.draw(len(lengths), rng)[visits[np.argsort(times, kind="stable")]]

    def fingerprint(self, events: int, rng: np.random.Generator) -> Fingerprint:
        """Draw the fingerprint of `events` independent events, at a cost proportional to the alphabet."""
        counts = rng.multinomial(events, self._positive_probabilities)
        return Fingerprint.from_arrays(*np.unique(counts[counts > 0], return_counts=True))

    @property
    def alphabet(self) -> int:
        return len(self._positive_probabilities)

    @property
    def entropy(self) -> float:
        """In nats."""
        return float(self._positive_probabilities @ np.log(1 / self._positive_probabilities))

    def compute_support(self, events: int) -> tuple[float, float]:
        """Return `events` × the smallest and the largest probability."""
        return float(events * self._positive_probabilities.min()), float(
            events * self._positive_probabilities.max()
        )

    def measure(self, events: int) -> MixingMeasure:
        """Return the distribution of events × the probability of a random event's symbol."""
        probabilities, symbols = np.unique(self._positive_probabilities, return_counts=True)
        return MixingMeasure(events * probabilities, symbols * probabilities)

    def unseen_mass(self, events: int) -> float:
        """Return the expected total probability of the symbols that `events` independent events miss."""
        return float(self._positive_probabilities @ (1 - self._positive_probabilities) ** events)

    def new_symbols(self, events: int, further: int) -> float:
        """Return the expected number of symbols that `events` events miss and `further` more find."""
        missed = 1 - self._positive_probabilities
        return float(missed**events @ (1 - missed**further))

    @cached_property
    def _positive_probabilities(self) -> Float64Array:
        return self.probabilities[self.probabilities > 0]

    @cached_property
    def _cumulative(self) -> Float64Array:
        sums = self.probabilities.cumsum()
        sums /= sums[-1]  # so that rounding leaves no draw beyond the last symbol
        return sums
