"""The tapering schedules of "Canonical Estimation in a Rare-Events Regime", and its support interval."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from streamrare.errors import InputError
from streamrare.fitting.measure import MixingMeasure

type Quantity = Literal["alphabet", "entropy", "other"]

# On [1/D, D] the Lipschitz constant of 1/x is D², and that of log x is D.
_LIPSCHITZ_POWERS = {"alphabet": 2, "entropy": 1, "other": None}


@dataclass(frozen=True, slots=True)
class Taper:
    """What is known about a source, and so to which interval rates are clipped before integrating.

    A known bound is used as it is (Lemma 2). A missing one is 1/D or D, where D grows with the number
    of events n (Lemma 3): n^s for entropy and n^(s/2) for the alphabet when s is known, and otherwise
    exp √log n, which suits every s and every function that grows like a power.

    >>> Taper(lower=0.5, rate=0.25).compute_bounds(10**8, "alphabet")
    (0.5, 10.0)
    """

    lower: float | None = None
    """No symbol has a probability under lower / events."""
    upper: float | None = None
    """No symbol has a probability over upper / events."""
    rate: float | None = None
    """s: the fit approaches the truth faster than n^−s in Wasserstein distance."""

    def __post_init__(self) -> None:
        for name, value in (("lower", self.lower), ("upper", self.upper), ("rate", self.rate)):
            if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
                raise InputError(f"A taper's {name} must be a finite number greater than 0, got {value!r}.")
        if self.lower and self.upper and self.lower > self.upper:
            raise InputError(f"A taper's lower must be at most its upper, got {self.lower} and {self.upper}.")
        if self.rate and self.rate > 1:
            raise InputError(f"A taper's rate, the s in n^−s, must be at most 1, got {self.rate}.")

    def compute_bounds(self, events: int, quantity: Quantity = "other") -> tuple[float, float]:
        """Return the lowest and the highest rate at which the integrand of `quantity` is evaluated."""
        if quantity not in _LIPSCHITZ_POWERS:
            raise InputError(f"quantity must be one of {', '.join(_LIPSCHITZ_POWERS)}, got {quantity!r}.")
        n, power = max(events, 1), _LIPSCHITZ_POWERS[quantity]
        bound = n ** (self.rate / power) if self.rate and power else math.exp(math.sqrt(math.log(n)))
        return _fill_missing_bounds(self, bound)


def apply_taper(
    measure: MixingMeasure, taper: Taper | None, events: int, quantity: Quantity
) -> MixingMeasure:
    """Return `measure` with its atoms clipped to the taper's bounds for `quantity`."""
    if taper is None:
        return measure
    return MixingMeasure(measure.atoms.clip(*taper.compute_bounds(events, quantity)), measure.weights)


def compute_lemma_support(
    measure: MixingMeasure, events: int, taper: Taper | None = None
) -> tuple[float, float]:
    """Return the support interval by Lemma 6: (∫ x^−q)^(−1/q) and (∫ x^q)^(1/q) of the tapered rate x.

    The lemma has q = log n / log log n and D = n^(s/2q). By its remarks a known bound replaces 1/D or
    D, two known bounds allow q = (s/2) log n / log(upper / lower), and 1 / √log log n stands in for an
    unknown s/2. Both ends approach the truth from inside, very slowly.
    """
    taper = taper or Taper()
    # Below n = e^e, about 15, the schedules are not monotonic, and then undefined.
    log_n = math.log(max(events, math.exp(math.e)))
    half_rate = taper.rate / 2 if taper.rate else 1 / math.sqrt(math.log(log_n))
    q = log_n / math.log(log_n)
    low, high = _fill_missing_bounds(taper, math.exp(half_rate * log_n / q))
    if low == high:
        return low, high
    if taper.lower and taper.upper:
        q = half_rate * log_n / math.log(high / low)

    has_weight = measure.weights > 0
    log_rates = np.log(measure.atoms[has_weight].clip(low, high))
    log_weights = np.log(measure.weights[has_weight] / measure.weights.sum())
    lower, upper = (math.exp(np.logaddexp.reduce(log_weights + p * log_rates) / p) for p in (-q, q))
    return min(lower, upper), upper


def _fill_missing_bounds(taper: Taper, bound: float) -> tuple[float, float]:
    """Return the known bounds, with 1/`bound` or `bound` for a missing one, which never crosses the other."""
    low = taper.lower or min(1 / bound, taper.upper or math.inf)
    return float(low), float(taper.upper or max(bound, low))
