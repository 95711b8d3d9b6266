"""The third stage of an estimate: 95% intervals.

They come from the model average whatever the method, since they state what the data allow. Each is then
extended to hold the method's own estimate, and the estimate under another explanation of the order.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrare.counting.fingerprint import Fingerprint
from streamrare.estimates.calibration import get_sampled_symbols
from streamrare.estimates.fit import Fit
from streamrare.estimates.forecast import Forecast
from streamrare.estimates.functionals import Functionals
from streamrare.fitting.bursts import has_long_visits
from streamrare.fitting.measure import sum_products
from streamrare.fitting.model_averaging.average import ModelAverage, compute_forecast_stddev

Z_95 = 1.96
_UNSEEN_MODEL_ERRORS = (0.06, 0.3)
"""The error of log(unseen count), downward and upward, for a skewed distribution outside every family."""
_ENTROPY_MODEL_ERROR = 0.015
"""The same for the entropy, in nats per unit of unseen probability."""
_FORECAST_MODEL_ERROR = 0.01
"""The same for the logarithm of a forecast, per unit of log(1 + horizon)."""
_TREND_ERRORS = (0.2, 0.07)
"""The error of the logarithm of a forecast by Heaps' law: a constant, and a slope in log(1 + horizon)."""
_UNSAMPLED_COUNT_RATIO = 3
"""A symbol outside the sample may have this many times the largest sampled count."""
_MAX_UPPER_RATIO = 3.0
"""An upper end over this multiple of the estimate is determined by the priors, and is not reported."""

type Interval = tuple[float, float]


class Intervals(NamedTuple):
    """An infinite upper end means that the data give only a lower bound."""

    alphabet: Interval
    entropy: Interval
    support_lower: Interval
    support_upper: Interval


def compute_intervals(fit: Fit, functionals: Functionals) -> Intervals:
    """Return the intervals of `fit`, each of which holds its value in `functionals`."""
    intervals = _compute_posterior_intervals(fit, fit.average)
    others = intervals
    if fit.alternative:
        others = _compute_posterior_intervals(fit, fit.alternative)
        if others.alphabet[1] > _MAX_UPPER_RATIO * functionals.alphabet:
            others = others._replace(alphabet=(others.alphabet[0], math.inf))
    values = functionals.alphabet, functionals.entropy, functionals.support_lower, functionals.support_upper
    return Intervals(*map(_compute_hull, values, intervals, others, strict=True))


def compute_forecast_interval(fit: Fit, forecast: Forecast, horizon: float) -> Interval:
    """Return the prediction interval of the new symbols in `horizon` times the sample's events."""
    trend, expected = fit.order.trend, forecast.predict_new_symbols(horizon)
    models = [(fit.average, trend.weight)]
    if fit.alternative:
        models.append((fit.alternative, 0.0))
    if trend.is_drifting and not fit.order.burst_weight:
        # The order cannot distinguish a partition of a fixed source from a turnover of symbols.
        models += [(fit.average, 0.0), (fit.average, 1.0)]
    ends = [
        end for model in dict.fromkeys(models) for end in _compute_prediction_interval(fit, *model, horizon)
    ]
    ends.append(min(ends) + _count_undetectable_symbols(fit.fingerprint) * min(horizon, 1))
    max_symbols = horizon * fit.fingerprint.events
    return min(expected, *ends), max(expected, min(max(ends), max_symbols))


def _compute_hull(value: float, first: Interval, second: Interval) -> Interval:
    return min(value, first[0], second[0]), max(value, first[1], second[1])


def _compute_posterior_intervals(fit: Fit, average: ModelAverage) -> Intervals:
    fingerprint = fit.fingerprint
    low, high = _compute_alphabet_interval(average, fingerprint)
    max_entropy_deficit = 0.0
    if fit.blocks and has_long_visits(fit.blocks):
        # The blocks of one visit count as separate visits, so the source is larger than the fit implies.
        incidence = fit.blocks.incidence
        high, max_entropy_deficit = (
            math.inf,
            math.log(incidence @ np.arange(len(incidence)) / incidence.sum()),
        )
    if fit.order.trend.is_drifting:
        high = math.inf

    variance = (
        average.entropy_stddev**2 + (_ENTROPY_MODEL_ERROR * average.skew * average.unseen_probability) ** 2
    )
    if fingerprint.sampling_rate < 1:
        variance += _compute_sampling_variance(fingerprint, fit.is_calibrated)
    margin = Z_95 * math.sqrt(variance)

    lower_factor = math.exp(min(Z_95 * average.support_lower_stddev, 30))
    upper_factor = math.exp(min(Z_95 * average.support_upper_stddev, 30))
    # A skewed distribution has no visible lowest rate, and no rate is over the mean.
    is_unbounded = high == math.inf or (average.skew > 0.5 and average.unseen_count > 0.5)
    mean_rate = fingerprint.events / low
    return Intervals(
        (low, high),
        (
            max(average.entropy - margin - average.max_entropy_excess, 0.0),
            average.entropy + margin + max_entropy_deficit,
        ),
        (
            0.0 if is_unbounded else average.support_lower / lower_factor,
            min(average.support_lower * lower_factor, mean_rate),
        ),
        (
            average.support_upper / upper_factor,
            min(average.support_upper * upper_factor, float(fingerprint.events)),
        ),
    )


def _compute_alphabet_interval(average: ModelAverage, fingerprint: Fingerprint) -> Interval:
    distinct, rate, unseen = fingerprint.distinct, fingerprint.sampling_rate, average.unseen_count
    alphabet = distinct + unseen
    # Even for a known distribution, the numbers of unseen and of sampled symbols are random.
    sampling_variance = int(get_sampled_symbols(fingerprint).sum()) * (1 - rate) / rate if rate < 1 else 0.0
    noise = Z_95 * math.sqrt(
        unseen * alphabet / distinct / rate + sampling_variance * (alphabet / distinct) ** 2
    )
    shifted = unseen + 1 / rate
    skew = average.skew * unseen / shifted
    down = Z_95 * math.hypot(average.unseen_stddev, _UNSEEN_MODEL_ERRORS[0] * skew)
    up = Z_95 * math.hypot(average.unseen_stddev, _UNSEEN_MODEL_ERRORS[1] * skew)
    low = alphabet - math.hypot(shifted * math.expm1(-down), noise)
    low = max(low, distinct - Z_95 * math.sqrt(sampling_variance), 1.0)
    # The upper quantile of a small Poisson count is about 1 more than its standard deviation implies.
    high = alphabet + math.hypot(shifted * math.expm1(min(up, 30)), noise + min(10 * unseen, 1))
    # A power law that is still rising at the lowest counts allows any number of rarer symbols.
    is_rising = average.heavy_tail_weight > 0.2 and unseen > max(
        float(average.unseen @ average.visit_rates), 1
    )
    if is_rising or high > _MAX_UPPER_RATIO * alphabet:
        return float(low), math.inf
    return float(low), max(high, float(distinct + _count_undetectable_symbols(fingerprint)))


def _count_undetectable_symbols(fingerprint: Fingerprint) -> int:
    """Return the 97.5% quantile of the symbols that are too rare to show, by the ranks of the seen ones.

    One more symbol is rarer than all k seen ones with probability 1 / (k + 1). It is unseen only if its rate
    is under 1, which is the less likely the larger the least count. Several such symbols are geometric.
    """
    if fingerprint.distinct >= 40:
        return 0
    probability = 1 / (fingerprint.distinct + 1) / (1 + math.log(fingerprint.counts[0]) / 4)
    return int(math.log(0.025) / math.log(probability))


def _compute_prediction_interval(
    fit: Fit, average: ModelAverage, trend_weight: float, horizon: float
) -> Interval:
    rate, trend = fit.fingerprint.sampling_rate, fit.order.trend
    forecast = Forecast(average.visit_rates, average.unseen, replace(trend, weight=trend_weight))
    expected = forecast.predict_new_symbols(horizon)
    if expected == math.inf:
        return 0.0, math.inf
    log_horizon = math.log1p(min(horizon, 1e6))
    fixed_stddev = math.hypot(
        compute_forecast_stddev(average, rate, horizon), _FORECAST_MODEL_ERROR * average.skew * log_horizon
    )
    trend_stddev = _TREND_ERRORS[0] + _TREND_ERRORS[1] * log_horizon
    margin = Z_95 * math.sqrt((1 - trend_weight) * fixed_stddev**2 + trend_weight * trend_stddev**2)
    shifted, noise = expected + 1 / rate, Z_95 * math.sqrt(expected / rate)
    low = expected - math.hypot(shifted * math.expm1(-margin), noise)
    high = expected + math.hypot(shifted * math.expm1(min(margin, 30)), noise + min(10 * expected, 1))
    return max(low, 0.0), high


def _compute_sampling_variance(fingerprint: Fingerprint, is_calibrated: bool) -> float:
    """Return the variance of the entropy that comes from the choice of sampled symbols."""
    rate, events, sampled = fingerprint.sampling_rate, fingerprint.events, get_sampled_symbols(fingerprint)
    if not sampled.any():
        return 0.0
    # A sample that lacks the more frequent symbols understates its variance, so one such symbol is added.
    unsampled_count = min(
        _UNSAMPLED_COUNT_RATIO * int(fingerprint.counts[sampled > 0][-1]), fingerprint.exact_from
    )
    shares, logs = fingerprint.counts / events, np.log(fingerprint.counts)
    if is_calibrated:
        center = sum_products(sampled * shares**2, logs) / sum_products(sampled, shares**2)
    else:
        center = 1 + sum_products(fingerprint.symbols * shares, logs)
    sum_of_squares = sum_products(sampled, (shares * (center - logs)) ** 2)
    sum_of_squares += (unsampled_count / events * (center - math.log(unsampled_count))) ** 2 / rate
    return sum_of_squares * (1 - rate) / rate
