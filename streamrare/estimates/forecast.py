"""The never-seen symbols that further events will bring, by the fitted measure and by Heaps' law."""

import math
from dataclasses import dataclass

import numpy as np

from streamrare.estimates.heaps_law import NO_TREND, HeapsLawFit
from streamrare.fitting.measure import Float64Array


@dataclass(frozen=True, slots=True, eq=False)
class Forecast:
    """`unseen[i]` unseen symbols each occur at the rate `rates[i]` per sample.

    A `horizon` is a number of further events, as a multiple of the sample's. The forecast is the geometric
    mean of the fixed source's and the trend's, by the trend's weight.
    """

    rates: Float64Array
    unseen: Float64Array
    trend: HeapsLawFit = NO_TREND

    def predict_new_symbols(self, horizon: float) -> float:
        """Return the expected number of new symbols within `horizon`."""
        fixed, drifting = self._predict_components(horizon)
        return self._combine_components(fixed, drifting)

    def predict_discovery_rate(self, horizon: float) -> float:
        """Return the derivative of `predict_new_symbols` at `horizon`."""
        trend = self.trend
        fixed_rate = float(
            self.unseen @ (self.rates * np.exp(-horizon * self.rates) if horizon else self.rates)
        )
        drifting_rate = trend.discovery_rate * math.pow(1 + horizon, trend.exponent - 1)
        if not horizon or trend.weight in (0, 1):
            return self._combine_components(fixed_rate, drifting_rate)
        fixed, drifting = self._predict_components(horizon)
        if not (fixed and drifting):
            return 0.0
        log_slope = (1 - trend.weight) * fixed_rate / fixed + trend.weight * drifting_rate / drifting
        return self._combine_components(fixed, drifting) * log_slope

    def _predict_components(self, horizon: float) -> tuple[float, float]:
        trend = self.trend
        growth = float(np.expm1(trend.exponent * np.log1p(horizon))) / trend.exponent
        drifting = trend.discovery_rate * growth if trend.discovery_rate else 0.0
        return float(self.unseen @ -np.expm1(-horizon * self.rates)), drifting

    def _combine_components(self, fixed: float, drifting: float) -> float:
        factor = math.pow(fixed, 1 - self.trend.weight)
        return factor and factor * math.pow(drifting, self.trend.weight)  # 0 × infinity is 0 here
