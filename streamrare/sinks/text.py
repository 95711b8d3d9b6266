"""Records as text, for the terminal, the report and notifications."""

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby

import msgspec

from streamrare.escaping import escape_controls, shorten_text
from streamrare.records import AlertRecord, Condition, EstimateRecord
from streamrare.redaction import mask_value, mask_values, redact_group, redact_value

_MAX_VALUE_CHARACTERS = 200
_MAX_RELATED_COUNT = 8


def format_series_name(monitor: str, group: str | None) -> str:
    """Return `monitor`, or `monitor [group]`."""
    name = escape_controls(monitor)
    return name if group is None else f"{name} [{shorten_text(group, 80)}]"


def format_number(value: float | None, format_spec: str) -> str:
    """Format `value`, or return a dash if it is unknown."""
    return "–" if value is None else format(value, format_spec)


def format_probability(value: float | None) -> str:
    """Return a percentage that is 0.0% only if `value` is 0."""
    return "<0.1%" if value is not None and 0 < value < 0.0005 else format_number(value, ".1%")


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the regular plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_timestamp(time: datetime) -> str:
    """Format a time in UTC, to the second."""
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def format_duration(seconds: float) -> str:
    """Round a duration to one unit.

    >>> format_duration(700), format_duration(0.2), format_duration(20_000)
    ('12 minutes', '1 second', '6 hours')
    """
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return format_count(round(seconds / length), unit)
    return format_count(max(1, round(seconds)), "second")


def format_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Format an estimated count with its interval. With no `high`, it is only a lower bound."""
    if value is None or low is None:
        return "–"
    if high is None:
        return f"at least {low:,.0f}"
    return f"{value:,.0f}" + f" ({low:,.0f} to {high:,.0f})" * (f"{low:.0f}" != f"{high:.0f}")


def format_alphabet(record: EstimateRecord) -> str:
    """Format the alphabet size of `record` with its interval."""
    return format_interval(record.alphabet, record.alphabet_low, record.alphabet_high)


def format_against_expected(observed: float | None, expected: float | None) -> str:
    """Return `observed (expected)`, or `observed` alone if there is no forecast."""
    text = format_number(observed, ",.0f")
    return text if observed is None or expected is None else f"{text} ({expected:,.0f})"


def format_alert_subject(alert: AlertRecord) -> str:
    """Return `rule in series`."""
    return f"{escape_controls(alert.rule)} in {format_series_name(alert.monitor, alert.group)}"


def _format_share(share: float) -> str:
    return "All" if share >= 1 else f"{min(share, 0.99):.0%}"


def _format_condition(condition: Condition) -> str:
    value = shorten_text(condition.value, _MAX_VALUE_CHARACTERS) or '""'
    return f"`{shorten_text(condition.field, 80)} = {value}` (usually {condition.baseline_share:.0%})"


def format_conditions(conditions: Iterable[Condition]) -> str:
    """Return one sentence for each run of conditions with the same share."""
    return " ".join(
        f"{share} have {' and '.join(map(_format_condition, run))}."
        for share, run in groupby(conditions, lambda condition: _format_share(condition.share))
    )


def format_shape(shape: str | None, share: float | None) -> str:
    """Return a sentence on the form that `share` of the new values have. A template has no share."""
    if not shape:
        return ""
    code = f"`{shorten_text(shape, _MAX_VALUE_CHARACTERS)}`"
    return f"New: {code}." if share is None else f"{_format_share(share)} are like {code}."


def format_explanation(alert: AlertRecord) -> str:
    """Return the shape, the conditions and the related monitors as sentences. Code is in backticks."""
    sentences = [format_shape(alert.shape, alert.shape_share), format_conditions(alert.explanation)]
    if alert.related:
        names = ", ".join(shorten_text(name, 80) for name in alert.related[:_MAX_RELATED_COUNT])
        omitted_count = len(alert.related) - _MAX_RELATED_COUNT
        sentences.append(f"Also affected: {names}{f' and {omitted_count} more' * (omitted_count > 0)}.")
    return " ".join(filter(None, sentences))


def redact_alert(alert: AlertRecord) -> AlertRecord:
    """Return `alert` without credentials in its group, shape, examples and conditions. Idempotent."""
    return msgspec.structs.replace(
        alert,
        group=alert.group and redact_group(alert.group),
        shape=alert.shape and redact_value(alert.shape),
        examples=[redact_value(example, alert.monitor) for example in alert.examples],
        explanation=[
            msgspec.structs.replace(condition, value=redact_value(condition.value, condition.field))
            for condition in alert.explanation
        ],
    )


def mask_alert(alert: AlertRecord) -> AlertRecord:
    """Return `alert` as it may leave the machine: redacted, and with shapes for all but enumerations."""
    redacted = redact_alert(alert)
    return msgspec.structs.replace(
        redacted,
        examples=mask_values(alert.examples),
        explanation=[
            condition
            if condition.is_enumeration
            else msgspec.structs.replace(condition, value=mask_value(condition.value))
            for condition in redacted.explanation
        ],
    )
