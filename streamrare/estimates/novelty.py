"""The never-seen symbols to expect in a step, if its source is that of the history."""

import math

from streamrare.counting.fingerprint import NewSymbolStats


def forecast_new_symbols(stats: NewSymbolStats) -> float | None:
    """Return the expected new symbols in a step of `stats.events` events, or None if the history is empty.

    With f_k symbols in exactly k steps of the history, and a step of t times its events, Good and Toulmin's
    series is f1·t − f2·t² + f3·t³ − ..., which diverges for t > 1. Gamma-distributed rates give an increasing
    curve with the same three terms: the integral of f1·(1 + scale·t)^(−decay / scale).

    >>> stats = NewSymbolStats(1000, 990, 0, 100, 100_000, 99_502, 63_212, (36_972, 18_393, 6038), 1.0)
    >>> round(forecast_new_symbols(stats))
    366
    """
    if not stats.history_events:
        return None
    t = stats.events / stats.history_events
    f1, f2, f3 = stats.history_rare
    if f1 <= 0 or f2 <= 0:
        return float(min(max(f1, 0) * t, stats.events))
    step_count = max(stats.history_steps, 2)
    odds = 2 * f2 / f1 / (step_count - 1)
    decay = step_count * math.log1p(odds)
    scale = max(step_count * math.log1p(3 * f3 / f2 / max(step_count - 2, 1)) - decay, 1e-9)
    log_time, exponent = math.log1p(scale * t) / scale, scale - decay
    integral = math.expm1(exponent * log_time) / exponent if exponent else log_time
    return min(f1 * math.log1p(odds) / odds * integral, float(stats.events))
