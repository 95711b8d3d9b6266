"""The rates of all symbols: the posterior of the rare ones, and the counts of the frequent ones."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint
from streamrare.fitting.bursts import compute_ramp
from streamrare.fitting.frequent_kernels import (
    compute_entropy_variance,
    compute_max_rate_bound,
    denoise_counts,
)
from streamrare.fitting.measure import Float64Array, sum_products
from streamrare.fitting.model_averaging.entropy_correction import correct_entropy
from streamrare.fitting.model_averaging.mode_kernels import (
    ENTROPY,
    LOG_HIGHEST_RATE,
    LOG_LOWEST_RATE,
    LOG_NEW_SYMBOLS,
)
from streamrare.fitting.model_averaging.observations import (
    Observations,
    build_block_observations,
    build_event_observations,
)
from streamrare.fitting.model_averaging.posterior import fit_posterior

_EMPTY = np.empty(0)
_SPANNING_CORRECTION_ERROR = 0.25
"""The relative error of the correction for visits that span two blocks."""
_SUPPORT_MODEL_ERROR = 0.05
"""The error of the logarithm of a fitted support bound, for a distribution outside every family."""


@dataclass(frozen=True, slots=True, eq=False)
class Component:
    """One weighted fit of a model average: to the events, or to the blocks."""

    weight: float
    observations: Observations
    points: Float64Array


@dataclass(slots=True, eq=False, kw_only=True)
class ModelAverage:
    """`symbols[i]` symbols, seen or unseen, have the rate `rates[i]`.

    `unseen[i]` unseen symbols have the rate `visit_rates[i]`, which counts a burst as one event.
    """

    rates: Float64Array
    symbols: Float64Array
    visit_rates: Float64Array = field(default_factory=_EMPTY.copy)
    unseen: Float64Array = field(default_factory=_EMPTY.copy)
    unseen_count: float = 0.0
    unseen_probability: float = 0.0
    """The total probability of the unseen symbols, with all events of their visits."""
    visit_length: float = 1.0
    unseen_stddev: float = 0.0
    """Of log(1 + the unseen count), in sampled symbols."""
    entropy: float
    entropy_stddev: float
    max_entropy_excess: float = 0.0
    """How far `entropy` is too high if visit lengths vary by symbol, and not from visit to visit."""
    heavy_tail_weight: float = 0.0
    """The posterior probability of the families with a power-law tail."""
    skew: float = 0.0
    """From 0 to 1, as the posterior moves from the bounded families to the skewed ones."""
    support_lower: float
    support_upper: float
    support_lower_stddev: float
    """Of the logarithm, as is `support_upper_stddev`."""
    support_upper_stddev: float
    components: tuple[Component, ...] = ()


def fit_model_average(
    fingerprint: Fingerprint, blocks: BlockIncidence | None, burst_weight: float, start: ModelAverage | None
) -> ModelAverage:
    """Fit a sample of at least one event.

    Args:
        fingerprint: The counts.
        blocks: The order of arrival, if known.
        burst_weight: 0 fits the events, 1 fits the blocks, and a value in between mixes the two fits.
        start: An earlier result, which changes only the cost.
    """
    if blocks is None or not burst_weight:
        return _fit_observations(build_event_observations(fingerprint), fingerprint, 1.0, start)
    by_block = _fit_observations(
        build_block_observations(fingerprint, blocks), fingerprint, burst_weight, start
    )
    if burst_weight == 1:
        return by_block
    by_event = _fit_observations(build_event_observations(fingerprint), fingerprint, 1 - burst_weight, start)
    mixed: dict[str, Any] = {}
    for name in (attribute.name for attribute in fields(ModelAverage)):
        first, second = getattr(by_event, name), getattr(by_block, name)
        if name not in ("rates", "visit_rates", "components"):
            first, second = (1 - burst_weight) * first, burst_weight * second
        mixed[name] = np.concatenate((first, second)) if isinstance(first, np.ndarray) else first + second
    return ModelAverage(**mixed)


def compute_forecast_stddev(average: ModelAverage, sampling_rate: float, horizon: float) -> float:
    """Return the posterior standard deviation of log(1 + the new symbols in `horizon` further samples)."""
    stddev = 0.0
    for component in average.components:
        posterior = fit_posterior(component.observations, sampling_rate, component.points, horizon)
        spanning_error = _SPANNING_CORRECTION_ERROR * component.observations.inferred_share
        stddev += component.weight * math.sqrt(posterior.variances[LOG_NEW_SYMBOLS] + spanning_error**2)
    return stddev


def _fit_observations(
    observations: Observations, fingerprint: Fingerprint, weight: float, start: ModelAverage | None
) -> ModelAverage:
    events, overlap = float(fingerprint.events), observations.overlap
    cells, counts, frequent = observations.cells, observations.frequent_counts, observations.frequent_symbols
    if not np.count_nonzero(cells):
        return _build_from_counts(counts, frequent, events)
    points = None
    for component in start.components if start else ():
        if bool(component.observations.overlap) == bool(overlap):
            points = component.points
    posterior = fit_posterior(observations, fingerprint.sampling_rate, points)
    visit_rates, symbols, unseen, crossing_events = posterior.nodes
    means, variances = posterior.means, posterior.variances

    visit_length = 1.0
    if overlap:
        _remove_most_frequent(visit_rates, symbols, cells.sum() + frequent.sum() - fingerprint.distinct)
        visits = float(symbols @ visit_rates)
        visits = max(visits - crossing_events.sum(), visits / 2)
        visit_length = float(max((events - sum_products(counts, frequent)) / visits, 1.0))
    frequent_rates = counts / visit_length
    denoise_counts(
        counts / visit_length, frequent, visit_rates, crossing_events, len(cells) - 1.0, frequent_rates
    )
    frequent_rates *= visit_length
    # The rare symbols have the events that the frequent ones do not: at least 1, which rounding can lose
    # beside counts of 2**53.
    rare_events = max(events - sum_products(frequent_rates, frequent), 1.0)
    rate_scale = rare_events / float(symbols @ visit_rates)
    rates = np.concatenate((visit_rates * rate_scale, frequent_rates))
    symbols = np.concatenate((symbols, frequent))
    if len(counts) and not overlap:
        correct_entropy(rates, symbols, fingerprint, float(crossing_events.sum()))

    unseen_probability = rate_scale * float(unseen @ visit_rates) / events
    spanning_error = _SPANNING_CORRECTION_ERROR * observations.inferred_share
    rare_log_rate = math.log(rare_events * posterior.sampling_rate) - means[ENTROPY]
    entropy_variance = (
        (rare_events / events) ** 2 * variances[ENTROPY]
        + compute_entropy_variance(counts, frequent, events, visit_length, rare_log_rate)
        + (spanning_error * unseen_probability / 2) ** 2
    )
    upper = min(visit_length * math.exp(means[LOG_HIGHEST_RATE]), float(fingerprint.counts[-1]))
    upper_stddev = math.sqrt(variances[LOG_HIGHEST_RATE] + _SUPPORT_MODEL_ERROR**2)
    if (bound := compute_max_rate_bound(fingerprint.counts, fingerprint.symbols, visit_length)) > upper:
        selection_bias = math.log(fingerprint.counts[-1] / bound)
        upper, upper_stddev = bound, math.sqrt((2 * visit_length - 1) / bound + selection_bias**2 / 4)
    return ModelAverage(
        rates=rates,
        symbols=symbols,
        visit_rates=visit_rates,
        unseen=unseen,
        unseen_count=float(unseen.sum()),
        unseen_probability=unseen_probability,
        visit_length=visit_length,
        unseen_stddev=math.sqrt(variances[LOG_NEW_SYMBOLS] + spanning_error**2),
        entropy=_compute_entropy(rates, symbols, events),
        entropy_stddev=math.sqrt(entropy_variance),
        max_entropy_excess=_compute_length_divergence(observations, fingerprint) if overlap else 0.0,
        heavy_tail_weight=posterior.heavy_tail_weight,
        skew=compute_ramp(posterior.skewed_weight, 0.4, 0.9),
        support_lower=min(visit_length * math.exp(means[LOG_LOWEST_RATE]), upper),
        support_upper=upper,
        support_lower_stddev=math.sqrt(variances[LOG_LOWEST_RATE] + _SUPPORT_MODEL_ERROR**2),
        support_upper_stddev=upper_stddev,
        components=(Component(weight, observations, posterior.points),),
    )


def _build_from_counts(counts: Float64Array, symbols: Float64Array, events: float) -> ModelAverage:
    """Return the average of a sample with no rare symbol, which has no unseen symbol either."""
    rates = counts.copy()
    denoise_counts(counts, symbols, _EMPTY, _EMPTY, 0.0, rates)
    lower, upper = float(rates.min()), float(rates.max())
    return ModelAverage(
        rates=rates,
        symbols=symbols,
        entropy=_compute_entropy(rates, symbols, events),
        entropy_stddev=math.sqrt(compute_entropy_variance(counts, symbols, events, 1.0, 0.0)),
        support_lower=lower,
        support_upper=upper,
        support_lower_stddev=lower**-0.5,
        support_upper_stddev=upper**-0.5,
    )


def _compute_entropy(rates: Float64Array, symbols: Float64Array, events: float) -> float:
    masses = rates * symbols
    return max(math.log(events) - sum_products(masses, np.log(rates)) / float(masses.sum()), 0.0)


def _compute_length_divergence(observations: Observations, fingerprint: Fingerprint) -> float:
    """Return the plug-in entropy of the rare symbols' incidences less that of their events, per event."""
    counts, symbols = fingerprint.counts, fingerprint.symbols.astype(float)
    symbols[counts.searchsorted(observations.frequent_counts)] -= observations.frequent_symbols
    if (rare_events := sum_products(counts, symbols)) < 1:
        return 0.0
    levels, cells = np.arange(1.0, len(observations.cells)), observations.cells[1:]
    incidence_entropy = _compute_entropy(levels, cells, float(levels @ cells))
    event_entropy = _compute_entropy(counts.astype(float), symbols, rare_events)
    return max(incidence_entropy - event_entropy, 0.0) * rare_events / fingerprint.events


def _remove_most_frequent(rates: Float64Array, symbols: Float64Array, excess: float) -> None:
    """Subtract the `excess` symbols of highest rate from `symbols`: they are among the frequent ones."""
    if excess > 1e-6:
        order = (-rates).argsort()
        symbols[order] = np.minimum(symbols[order], np.maximum(symbols[order].cumsum() - excess, 0))
