"""`estimate`: the three stages that every method passes through."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

from streamrare.counting.fingerprint import CountSnapshot, Fingerprint
from streamrare.errors import InputError
from streamrare.estimates.fit import DEFAULT_PRECISION, METHODS, Method, fit_measure
from streamrare.estimates.functionals import SUPPORT_METHODS, SupportMethod, compute_functionals
from streamrare.estimates.intervals import compute_intervals
from streamrare.estimates.result import Estimate
from streamrare.estimates.taper import Taper
from streamrare.fitting.measure import MixingMeasure

__all__ = ["METHODS", "Estimate", "Method", "SupportMethod", "estimate"]


class SnapshotProvider(Protocol):
    """A counter: `SymbolCounter`, or anything else that can give its counts at one instant."""

    def get_snapshot(self) -> CountSnapshot: ...


def estimate(
    source: SnapshotProvider | CountSnapshot | Mapping[int, int],
    method: Method = "auto",
    start: Estimate | None = None,
    *,
    max_atoms: int | None = None,
    precision: float = DEFAULT_PRECISION,
    taper: Taper | None = None,
    support: SupportMethod = "fitted",
) -> Estimate:
    """Fit a mixing measure, and estimate the alphabet size, the entropy and the support bounds from it.

    Args:
        source: A counter, whose order of arrival "auto" uses too, or a fingerprint {count: symbols}.
        method: "auto" averages families of distributions. "npmle" and "min-distance" are the paper's fits.
        start: An earlier result for the same stream. It changes only the cost of the fit.
        max_atoms: The largest number of atoms of "min-distance"; None for no limit.
        precision: How far "min-distance" may be from the least distance.
        taper: Known bounds on the rates, to which the measure is clipped before it is integrated.
        support: "lemma" takes the support bounds from Lemma 6 of the paper.

    Returns:
        The estimates with their 95% intervals. With no events they are None.

    Raises:
        InputError: An argument has the wrong type or value.

    >>> result = estimate({1: 2221, 2: 1702, 3: 859, 4: 273, 5: 115, 6: 16, 7: 5})
    >>> result.distinct, round(result.alphabet, -2), round(result.entropy, 1)
    (5191, 6700.0, 8.8)
    """
    _validate_arguments(method, start, max_atoms, taper, support)
    snapshot = _get_snapshot(source)
    if not snapshot.fingerprint.events:
        return Estimate(
            fingerprint=snapshot.fingerprint, method=method, measure=MixingMeasure.from_weights([], [])
        )

    fit = fit_measure(snapshot, method, start.fit if start else None, max_atoms, precision)
    functionals = compute_functionals(fit, taper, support)
    intervals = compute_intervals(fit, functionals)
    return Estimate(
        fingerprint=fit.fingerprint,
        method=method,
        measure=fit.measure,
        alphabet=functionals.alphabet,
        alphabet_low=intervals.alphabet[0],
        alphabet_high=intervals.alphabet[1] if intervals.alphabet[1] < math.inf else None,
        entropy=functionals.entropy,
        entropy_low=intervals.entropy[0],
        entropy_high=intervals.entropy[1],
        support_lower=functionals.support_lower,
        support_lower_low=intervals.support_lower[0],
        support_lower_high=intervals.support_lower[1],
        support_upper=functionals.support_upper,
        support_upper_low=intervals.support_upper[0],
        support_upper_high=intervals.support_upper[1],
        unseen_mass=functionals.unseen_mass,
        visit_length=functionals.visit_length,
        taper=functionals.taper,
        fit=fit,
        functionals=functionals,
    )


def _validate_arguments(method: Any, start: Any, max_atoms: Any, taper: Any, support: Any) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, got {method!r}.")
    if max_atoms is not None and method != "min-distance":
        raise InputError(f"max_atoms applies only to the method min-distance, got the method {method}.")
    if start is not None and not isinstance(start, Estimate):
        raise InputError(f"start must be an earlier estimate, got {type(start).__name__}.")
    if taper is not None and not isinstance(taper, Taper):
        raise InputError(f"taper must be a Taper(lower, upper, rate), got {type(taper).__name__}.")
    if not isinstance(support, str) or support not in SUPPORT_METHODS:
        raise InputError(f"support must be 'fitted' or 'lemma', got {support!r}.")


def _get_snapshot(source: Any) -> CountSnapshot:
    if isinstance(source, CountSnapshot):
        return source
    if isinstance(source, Mapping):
        return CountSnapshot(source if isinstance(source, Fingerprint) else Fingerprint(source))
    if hasattr(source, "get_snapshot") and isinstance(snapshot := source.get_snapshot(), CountSnapshot):
        return snapshot
    raise InputError(
        f"source must be a SymbolCounter or a fingerprint, got {type(source).__name__}: "
        "count the symbols first, with SymbolCounter().update(symbols)."
    )
