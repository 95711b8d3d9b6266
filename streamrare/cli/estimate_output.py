"""Printing the results of `estimate` and `merge`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec

from streamrare.config.settings import RunConfig
from streamrare.estimates.result import Estimate
from streamrare.monitor.totals import TotalResult
lazy from streamrare.escaping import escape_for_message
lazy from streamrare.fitting.distances import kolmogorov_smirnov
lazy from streamrare.runtime.outputs import Outputs
lazy from streamrare.sinks.sink import RuntimeMetrics
lazy from streamrare.sinks.summary import print_summary
lazy from streamrare.sinks.text import format_series_name

_GOOD_TURING_COUNTS = range(6)
_LABELS = {
    "good_turing": "Good-Turing, counts 0 to 5",
    "fitted_good_turing": "The same, fitted",
    "kolmogorov_smirnov": "Kolmogorov-Smirnov distance",
}


def print_results(
    config: RunConfig,
    results: Sequence[TotalResult],
    *,
    json: bool,
    forecast: int | None,
    details: bool,
    skipped: Mapping[str, str] = {},
) -> None:
    """Write `results` to `config.output`, and print them. `skipped` maps a field to its kind."""
    records = [result.record for result in results]
    extras = [_compute_extras(result.fit, forecast, details=details) for result in results]
    if config.output:
        with ExitStack() as stack:
            Outputs(config, RuntimeMetrics(), stack).write(records)
    if "-" in config.output:
        return
    if json:
        rows = [record.to_dict() | values for record, values in zip(records, extras, strict=True)]
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(rows))
        sys.stdout.buffer.flush()
        return
    lines: dict[str, str] = {}
    for record, values in zip(records, extras, strict=True):
        prefix = f"{format_series_name(record.monitor, record.group)}: " * (len(records) > 1)
        if values.pop("forecast_events", None) is not None:
            expected, low, high = (values.pop(f"forecast_new_symbols{end}") for end in ("", "_low", "_high"))
            interval = f" ({_format_value(low)} to {_format_value(high)})" * (low is not None)
            lines[f"{prefix}New symbols in {forecast:,} more events"] = _format_value(expected) + interval
        lines |= {
            prefix + _LABELS.get(key, key.replace("_", " ").capitalize()): _format_value(value)
            for key, value in values.items()
        }
    if skipped:
        lines["Not estimated"] = ", ".join(
            f"{escape_for_message(name)} ({kind})" for name, kind in skipped.items()
        )
    print_summary(records, lines)


def _compute_extras(fit: Estimate, forecast: int | None, *, details: bool) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    if forecast is not None:
        low, high = fit.new_symbols_interval(forecast) or (None, None)
        extras |= {
            "forecast_events": forecast,
            "forecast_new_symbols": fit.new_symbols(forecast),
            "forecast_new_symbols_low": low,
            "forecast_new_symbols_high": high,
        }
    if details:
        extras |= {
            "log_probability": fit.log_probability,
            "relative_entropy": fit.relative_entropy,
            "good_turing": list(map(fit.good_turing, _GOOD_TURING_COUNTS)),
            "fitted_good_turing": list(map(fit.fitted_good_turing, _GOOD_TURING_COUNTS)),
            "visit_length": fit.visit_length,
            "log_likelihood": fit.log_likelihood,
            "optimality_gap": fit.optimality_gap,
            "kolmogorov_smirnov": kolmogorov_smirnov(fit.fingerprint, fit.measure) if fit.events else None,
        }
    return extras


def _format_value(value: list[float | None] | float | None) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
