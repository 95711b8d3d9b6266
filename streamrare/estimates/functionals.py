"""The second stage of an estimate: the point estimates, as functionals of the fitted measure."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from streamrare.estimates.fit import Fit
from streamrare.estimates.forecast import Forecast
from streamrare.estimates.taper import Taper, apply_taper, compute_lemma_support
from streamrare.fitting.censoring import CUTOFF
from streamrare.fitting.measure import MixingMeasure

type SupportMethod = Literal["fitted", "lemma"]
SUPPORT_METHODS: tuple[SupportMethod, ...] = get_args(SupportMethod.__value__)

_NEGLIGIBLE_UNSEEN = 0.015


@dataclass(slots=True, eq=False, kw_only=True)
class Functionals:
    """The attributes of `Estimate` with the same names, and the forecast."""

    alphabet: float
    entropy: float
    support_lower: float
    support_upper: float
    unseen_mass: float
    unseen_probability: float
    """The total probability of the unseen symbols, which is over `unseen_mass` for bursty events."""
    visit_length: float
    taper: Taper | None
    forecast: Forecast


def compute_functionals(
    fit: Fit, taper: Taper | None = None, support: SupportMethod = "fitted"
) -> Functionals:
    """Return the point estimates of `fit`. `taper` and `support` are the arguments of `estimate`."""
    events = fit.fingerprint.events
    if fit.fingerprint.distinct == 1:
        return _build_single_symbol_functionals(float(events), taper)
    if fit.method == "auto":
        functionals = _compute_posterior_means(fit, taper)
    else:
        functionals = _compute_plugin_estimates(fit, taper)
    if support == "lemma":
        functionals.support_lower, functionals.support_upper = compute_lemma_support(
            fit.measure, events, taper
        )
    return functionals


def _build_single_symbol_functionals(events: float, taper: Taper | None) -> Functionals:
    """One symbol is the whole alphabet until a second is seen. The intervals hold the uncertainty."""
    return Functionals(
        alphabet=1.0,
        entropy=0.0,
        support_lower=events,
        support_upper=events,
        unseen_mass=0.0,
        unseen_probability=0.0,
        visit_length=1.0,
        taper=taper,
        forecast=Forecast(np.empty(0), np.empty(0)),
    )


def _compute_posterior_means(fit: Fit, taper: Taper | None) -> Functionals:
    average = fit.average
    alphabet, entropy = fit.fingerprint.distinct + average.unseen_count, average.entropy
    if taper:
        alphabet, entropy = _integrate_tapered(fit, taper)
    forecast = Forecast(average.visit_rates, average.unseen, fit.order.trend)
    return Functionals(
        alphabet=alphabet,
        entropy=entropy,
        support_lower=average.support_lower,
        support_upper=average.support_upper,
        unseen_mass=min(forecast.predict_discovery_rate(0.0) / fit.fingerprint.events, 1.0),
        unseen_probability=average.unseen_probability,
        visit_length=average.visit_length,
        taper=taper,
        forecast=forecast,
    )


def _compute_plugin_estimates(fit: Fit, known_taper: Taper | None) -> Functionals:
    """Return the paper's estimates: tapered integrals against the measure, for independent events."""
    events, taper = fit.fingerprint.events, known_taper or _choose_default_taper(fit)
    alphabet, entropy = _integrate_tapered(fit, taper)
    lower, upper = _find_significant_support(apply_taper(fit.measure, taper, events, "other"), events)
    upper = min(upper, float(fit.fingerprint.counts[-1]))
    clipped = apply_taper(fit.measure, taper, events, "alphabet")
    unseen = events * clipped.weights * np.exp(-clipped.atoms) / clipped.atoms
    if not known_taper and alphabet == fit.fingerprint.distinct:
        # ∫ 1/x was at most the distinct count, so the fit has missed the singletons. Use Chao's lower bound.
        singletons, doubletons = fit.fingerprint.get(1, 0), fit.fingerprint.get(2, 0)
        alphabet += singletons * (singletons - 1) / (2 * (doubletons + 1))
    unseen_mass = float(fit.measure.compute_pmf(1)[0])
    return Functionals(
        alphabet=alphabet,
        entropy=entropy,
        support_lower=min(lower, upper, events / alphabet),
        support_upper=upper,
        unseen_mass=unseen_mass,
        unseen_probability=unseen_mass,
        visit_length=1.0,
        taper=taper,
        forecast=Forecast(clipped.atoms, unseen),
    )


def _integrate_tapered(fit: Fit, taper: Taper) -> tuple[float, float]:
    """Return the alphabet size n ∫ 1/x, at least the distinct count, and the entropy log n − ∫ log x."""
    events, distinct, measure = fit.fingerprint.events, float(fit.fingerprint.distinct), fit.measure
    clipped = apply_taper(measure, taper, events, "alphabet")
    alphabet = max(events * clipped.integrate(np.reciprocal), distinct)
    if fit.average.unseen_count < _NEGLIGIBLE_UNSEEN and (clipped.atoms == measure.atoms).all():
        alphabet = distinct  # no symbol is rare, so the count is exact and the integral is not
    entropy = max(math.log(events) - apply_taper(measure, taper, events, "entropy").integrate(np.log), 0.0)
    return alphabet, min(entropy, math.log(alphabet)) if alphabet == distinct else entropy


def _choose_default_taper(fit: Fit) -> Taper:
    """Return the paper's schedule, from below only, since frequent symbols are counted.

    The bound is lower where the sample is so sparse that most unseen symbols would be clipped.
    """
    events, average = fit.fingerprint.events, fit.average
    lower = Taper().compute_bounds(events)[0]
    if average.unseen_probability and average.unseen_count > 1:
        lower = min(lower, events * average.unseen_probability / average.unseen_count / 2)
    return Taper(lower, float(events))


def _find_significant_support(measure: MixingMeasure, events: int) -> tuple[float, float]:
    """Return the outermost atoms, ignoring those lighter than the noise of φ: they are fit artifacts."""
    # The noise is that of the fitted part, however many events the counted symbols have.
    fitted_events = max(events * measure.integrate(lambda rates: rates <= CUTOFF), 1.0)
    noise = min(math.sqrt(fitted_events), fitted_events / 4) / events
    first, last = measure.weights.cumsum()[:-1].searchsorted((noise, 1 - noise))
    is_counted = (measure.atoms > CUTOFF) & (2 * events * measure.weights > measure.atoms)
    return float(measure.atoms[first]), float(measure.atoms[is_counted].max(initial=measure.atoms[last]))
