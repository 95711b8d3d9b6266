"""What `estimate` returns."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pyarrow as pa

from streamrare.counting.fingerprint import Fingerprint
from streamrare.errors import InputError
from streamrare.estimates.fit import Fit, Method
from streamrare.estimates.functionals import Functionals
from streamrare.estimates.intervals import compute_forecast_interval
from streamrare.estimates.taper import Taper, apply_taper
from streamrare.fitting.censoring import censor_fingerprint
from streamrare.fitting.measure import Float64Array, MixingMeasure, compute_poisson_pmf
lazy from streamrare.estimates.rarefaction import compute_rarefaction
lazy from streamrare.fitting.npmle import Likelihood

_CURVE_COLUMNS = ("events", "distinct", "distinct_low", "distinct_high", "coverage")
_MAX_HORIZON = 1e15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate:
    """A fitted measure and the estimates that follow from it.

    `NAME_low` and `NAME_high` are the ends of the 95% interval of `NAME`. With no events, every estimate is
    None, and so is the result of every method that computes one.
    """

    fingerprint: Fingerprint
    method: Method
    measure: MixingMeasure
    alphabet: float | None = None
    """The number of symbols, seen and unseen."""
    alphabet_low: float | None = None
    alphabet_high: float | None = None
    """None when the data give only a lower bound."""
    entropy: float | None = None
    """In nats."""
    entropy_low: float | None = None
    entropy_high: float | None = None
    support_lower: float | None = None
    """Events × the smallest probability of a symbol."""
    support_lower_low: float | None = None
    """0 when the data do not bound the smallest probability from below."""
    support_lower_high: float | None = None
    support_upper: float | None = None
    """Events × the largest probability of a symbol."""
    support_upper_low: float | None = None
    support_upper_high: float | None = None
    unseen_mass: float | None = None
    """The probability that the next event has a never-seen symbol."""
    visit_length: float | None = None
    """Events per burst; 1 when the events look independent, or their order is unknown."""
    taper: Taper | None = None
    fit: Fit | None = None
    """The result of the first stage; internal, like `functionals`."""
    functionals: Functionals | None = None

    @property
    def events(self) -> int:
        return self.fingerprint.events

    @property
    def distinct(self) -> int:
        return self.fingerprint.distinct

    @property
    def singletons(self) -> int:
        return self.fingerprint.get(1, 0)

    @property
    def sampling_rate(self) -> float:
        return self.fingerprint.sampling_rate

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, the estimates, their intervals and the method, as JSON-compatible values."""
        return {
            name: getattr(self, name) for name in (*COUNT_FIELDS, *ESTIMATE_FIELDS, "sampling_rate", "method")
        }

    def new_symbols(self, events: float) -> float | None:
        """Return the expected number of never-seen symbols in `events` further events.

        Raises:
            InputError: `events` is negative or not a number.
        """
        _validate_events(events)
        if not self.functionals:
            return None
        return self.functionals.forecast.predict_new_symbols(events / self.events)

    def new_symbols_interval(self, events: float) -> tuple[float, float] | None:
        """Return the 95% prediction interval of the never-seen symbols in `events` further events.

        It includes both the error of the fit and the randomness of the further events.

        Raises:
            InputError: `events` is negative or not a number.
        """
        _validate_events(events)
        if not (self.fit and self.functionals):
            return None
        return compute_forecast_interval(self.fit, self.functionals.forecast, float(events / self.events))

    def compute_curve(self, events: Iterable[float] | None = None) -> pa.Table:
        """Return the rarefaction and extrapolation curve: the distinct count as a function of the events.

        Args:
            events: The total numbers of events; by default 41 values from 0 to twice the sample's.

        Returns:
            An Arrow table of `events`, `distinct`, its 95% band `distinct_low` and `distinct_high`, and
            `coverage`, the probability that the next event has a seen symbol. It is empty with no events.

        Raises:
            InputError: `events` is not a list of finite numbers from 0.
        """
        if events is None:
            events = (self.events * index / 20 for index in range(41))
        if not isinstance(events, Iterable):
            raise InputError(f"events must be a list of numbers of events, got {events!r}.")
        rows = []
        for total in events:
            _validate_events(total)
            if self.fit and self.functionals:
                rows.append(self._compute_curve_row(self.fit, self.functionals, float(total)))
        columns = np.array(rows, np.float64).reshape(-1, len(_CURVE_COLUMNS)).T
        return pa.table(dict(zip(_CURVE_COLUMNS, map(pa.array, columns), strict=True)))

    def compute_events_for_coverage(self, coverage: float) -> float | None:
        """Return the further events after which the next event has a seen symbol with probability `coverage`.

        The result is 0 if the sample has that coverage already, and infinite if the source never reaches it.

        Raises:
            InputError: `coverage` is not a number from 0 up to but excluding 1.
        """
        if not (isinstance(coverage, Real) and 0 <= coverage < 1):
            raise InputError(f"coverage must be at least 0 and less than 1, got {coverage!r}.")
        if not self.functionals:
            return None
        predict_rate, max_rate = (
            self.functionals.forecast.predict_discovery_rate,
            (1 - coverage) * self.events,
        )
        if predict_rate(0.0) <= max_rate:
            return 0.0
        if predict_rate(_MAX_HORIZON) > max_rate:
            return math.inf
        low, high = 1 / _MAX_HORIZON, _MAX_HORIZON
        while high > low * (1 + 1e-9):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if predict_rate(middle) > max_rate else (low, middle)
        return float(math.ceil(high * self.events))

    def compute_hill_number(self, order: float) -> float | None:
        """Return the Hill number (Σ p^q)^(1 / (1 − q)) of `order` q, unseen symbols included.

        Order 0 is `alphabet`, 1 is exp(`entropy`), 2 is the inverse Simpson index, and infinity is the
        inverse of the largest probability.

        Raises:
            InputError: `order` is negative or not a number.
        """
        if not (isinstance(order, Real) and order >= 0):
            raise InputError(f"order must be a number from 0, got {order!r}.")
        if not self.functionals:
            return None
        if order == 0:
            return self.alphabet
        if abs(order - 1) < 1e-6:
            return math.exp(self.functionals.entropy)
        if order == math.inf:
            return self.events / self.functionals.support_upper
        measure = apply_taper(self.measure, self.taper, self.events, "other")
        terms = np.log(measure.weights) + (float(order) - 1) * np.log(measure.atoms / self.events)
        return math.exp(np.logaddexp.reduce(terms) / (1 - order))

    def integrate(self, function: Callable[[Float64Array], ArrayLike]) -> float | None:
        """Return the mean over events of function(rate), tapered. `function` may take an array or a number.

        Raises:
            InputError: `function` is not callable.
        """
        if not callable(function):
            raise InputError(f"function must be a callable that takes the rate, got {function!r}.")
        if not self.events:
            return None
        measure = apply_taper(self.measure, self.taper, self.events, "other")
        try:
            return measure.integrate(function)
        except TypeError, ValueError:
            return measure.integrate(np.vectorize(function, otypes=[float]))

    @property
    def log_probability(self) -> float | None:
        """Of the observed sequence, per event."""
        return None if self.entropy is None else 0.0 - self.entropy

    @property
    def relative_entropy(self) -> float | None:
        """D(empirical ‖ true), in nats. The other direction is infinite while any symbol is unseen."""
        if self.distinct == 1:
            return 0.0
        return self.integrate(lambda rates: _compute_excess_log_count(rates / (self.visit_length or 1)))

    def good_turing(self, count: int = 0) -> float | None:
        """Return the total probability of the symbols seen `count` times, by Turing's formula.

        Raises:
            InputError: `count` is negative or not an integer.
        """
        _validate_count(count)
        return (count + 1) * self.fingerprint.get(count + 1, 0) / self.events if self.events else None

    def fitted_good_turing(self, count: int = 0) -> float | None:
        """Return the total probability of the symbols seen `count` times, by the fitted measure.

        For bursty events the value at 0 is over `unseen_mass`: only the first event of a visit is new.

        Raises:
            InputError: `count` is negative or not an integer.
        """
        _validate_count(count)
        if not (count and self.events):
            return self.functionals.unseen_probability if self.functionals else None
        return self.measure.integrate(lambda rates: compute_poisson_pmf(np.array([count]), rates))

    @property
    def log_likelihood(self) -> float | None:
        """Σ φ_k log λ_k, which `npmle` maximizes. Counts over 64 form one cell."""
        return self._likelihood.compute_value(self.fit.censored_measure or self.measure) if self.fit else None

    @property
    def optimality_gap(self) -> float | None:
        """No measure has a `log_likelihood` that is higher by more than this. Under 1e-6 for `npmle`."""
        return self._likelihood.compute_gap(self.fit.censored_measure or self.measure) if self.fit else None

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(censor_fingerprint(self.fingerprint))

    def _compute_curve_row(self, fit: Fit, functionals: Functionals, events: float) -> tuple[float, ...]:
        if events < self.events:
            distinct, low, high, slope = compute_rarefaction(fit, events / self.events)
        else:
            horizon, forecast = events / self.events - 1, functionals.forecast
            values = forecast.predict_new_symbols(horizon), *compute_forecast_interval(fit, forecast, horizon)
            distinct, low, high = (self.distinct + value for value in values)
            slope = forecast.predict_discovery_rate(min(horizon, _MAX_HORIZON))
        return events, distinct, low, high, max(1 - slope / self.events, 0.0)

    def __repr__(self) -> str:
        return f"<Estimate: {'; '.join(f'{name} {text}' for name, text in self._format_rows())}>"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        rows = "".join(f"<tr>{cell('th', name)}{cell('td', text)}</tr>" for name, text in self._format_rows())
        return f"<table>{rows}</table>"

    def _format_rows(self) -> list[tuple[str, str]]:
        rows = [("events", f"{self.events:,}"), ("distinct", f"{self.distinct:,}")]
        if self.events:
            bounds = f"at least {self.alphabet_low:,.0f}"
            if self.alphabet_high is not None:
                bounds = f"{self.alphabet_low:,.0f} to {self.alphabet_high:,.0f}"
            rows += [
                ("alphabet", f"{self.alphabet:,.0f} ({bounds})"),
                ("entropy", f"{self.entropy:.3f} nats ({self.entropy_low:.3f} to {self.entropy_high:.3f})"),
                ("support", f"{self.support_lower:.3g} to {self.support_upper:.3g}"),
                ("unseen mass", f"{self.unseen_mass:.3g}"),
            ]
        if self.sampling_rate < 1:
            rows.append(("sampling rate", f"{self.sampling_rate:.3g}"))
        return [*rows, ("method", self.method)]


ESTIMATE_FIELDS = tuple(field.name for field in fields(Estimate) if field.type == float | None)
COUNT_FIELDS = ("events", "distinct", "singletons")


def _compute_excess_log_count(rates: Float64Array) -> Float64Array:
    """Return E log((K + 1) / x) for a Poisson count K of mean x; for large x by its asymptotic series."""
    counts = np.arange(150)
    exact = np.log1p(counts) @ compute_poisson_pmf(counts, rates) - np.log(rates)
    return np.where(rates < 64, exact, 1 / (2 * rates) + 1 / (12 * rates**2))


def _validate_events(events: float) -> None:
    if not (isinstance(events, Real) and events >= 0):
        raise InputError(f"events must be a number of further events, 0 or more, got {events!r}.")


def _validate_count(count: int) -> None:
    if not (isinstance(count, Integral) and 0 <= count < 2**62):
        raise InputError(f"count must be a whole number, 0 or more, got {count!r}.")
