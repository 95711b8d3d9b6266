"""The messages of alerts. They hold numbers only, never a value from the input."""

import math

from streamrare.alerts.rule import DAY_SECONDS, HOUR_SECONDS, Reason, Transition

_COMMON_MESSAGES = {
    Reason.HISTORY_EXPIRED: "The history is empty, so new values have nothing to be compared with.",
    Reason.RULE_REMOVED: "The rule is no longer configured.",
    Reason.SERIES_REMOVED: "The series is idle or no longer monitored.",
}
_OPERATOR_WORDS = {">": "above", ">=": "at or above", "<": "below", "<=": "at or below"}


def format_message(rule_name: str, transition: Transition) -> str:
    """Return the `message` of the alert record for a transition of the rule `rule_name`."""
    if transition.reason in _COMMON_MESSAGES:
        return _COMMON_MESSAGES[transition.reason]
    if formatter := _FORMATTERS.get(rule_name):
        return formatter(transition, transition.observed or 0, transition.expected or 0)
    return _format_threshold(rule_name, transition)


def _format_growth(transition: Transition, observed: float, expected: float) -> str:
    duration, event_count = _format_duration(transition.seconds), transition.event_count
    if transition.is_firing:
        summary = f"{_format_count(observed, 'never-seen value')} in the last {duration}"
        if transition.reason is Reason.NO_BASELINE:
            return f"A new field has a different value in nearly every event: {summary}."
        if transition.subject:
            return (
                f"In one part of the log, {summary}, where {event_count:,} sampled events "
                f"usually bring {_format_number(expected)}."
            )
        if expected < 1:
            return f"{summary}, where {event_count:,} events usually bring none."
        return (
            f"{summary}, {_format_number(observed / expected)} times the {_format_number(expected)} "
            f"that {event_count:,} events usually bring."
        )
    if transition.reason is Reason.SUPERSEDED:
        return "A larger growth of the whole field has followed this one."
    if transition.observed is None:
        return "The field is no longer new, and its rate of new values is now taken as normal."
    total = f"{observed:,.0f} came in {duration}, where about {_format_number(expected)} were expected"
    if transition.reason is Reason.ACCEPTED:
        return f"The higher rate of new values has lasted and is now taken as normal: {total}."
    return f"New values are back at their usual rate: {total}."


def _format_entropy(transition: Transition, observed: float, expected: float) -> str:
    if transition.reason is Reason.ACCEPTED:
        return f"After {_format_duration(transition.seconds)} the current entropy is taken as normal."
    if transition.reason is Reason.RECOVERED:
        return f"Entropy is back at {observed:.2f} nats, near its usual {expected:.2f}."
    verb, comparative = ("rose", "more") if observed > expected else ("fell", "fewer")
    return (
        f"Entropy {verb} to {observed:.2f} nats from its usual {expected:.2f}: the window's "
        f"{transition.event_count:,} events are spread over {comparative} values, in effect "
        f"{_format_number(math.exp(observed))} instead of {_format_number(math.exp(expected))}."
    )


def _format_new_error(transition: Transition, observed: float, expected: float) -> str:
    if transition.reason is Reason.SUPERSEDED:
        return "Another new kind of error has followed this one."
    if not transition.is_firing:
        return "The error is no longer new. It may still be occurring."
    return f"A never-seen kind of error has occurred at least {_format_count(observed, 'time')}."


def _format_silence(transition: Transition, observed: float, expected: float) -> str:
    if transition.reason is Reason.RECOVERED:
        return f"Lines are arriving again after {_format_duration(observed)} of silence."
    summary = f"No line has arrived for {_format_duration(observed)}"
    if transition.reason is Reason.NO_BASELINE:
        return f"{summary}, since the monitor started."
    if not expected:
        return f"{summary}, on an input that usually has some in every step."
    return f"{summary}, on an input that usually pauses for less than {_format_duration(expected)}."


def _format_unusable_lines(transition: Transition, observed: float, expected: float) -> str:
    line_count = transition.event_count
    summary = (
        f"{observed:,.0f} of the {line_count:,} lines in the last {_format_duration(transition.seconds)} "
        f"({observed / line_count:.0%}) could not be counted"
    )
    return {
        Reason.DETECTED: f"{summary}, against at most {expected / line_count:.0%} usually.",
        Reason.NO_BASELINE: f"No line has been usable so far: {summary}.",
        Reason.RECOVERED: f"Lines are usable again: {summary}.",
        Reason.ACCEPTED: f"The share of unusable lines has lasted and is now taken as normal: {summary}.",
    }[transition.reason]


def _format_threshold(rule_name: str, transition: Transition) -> str:
    field, operator, _ = rule_name.split()
    value, words = transition.observed, _OPERATOR_WORDS[operator]
    text = "unknown" if value is None else f"{value:,.0f}" if value >= 100_000 else f"{value:,.6g}"
    comparison = f"{words} the limit of" if transition.is_firing else f"no longer {words}"
    return f"The value of {field} is {text}, {comparison} {transition.expected:,.15g}."


_FORMATTERS = {
    "alphabet_growth": _format_growth,
    "entropy_shift": _format_entropy,
    "new_error": _format_new_error,
    "silence": _format_silence,
    "unusable_lines": _format_unusable_lines,
}


def _format_duration(seconds: float) -> str:
    """
    >>> [_format_duration(seconds) for seconds in (1, 90, 3600, 9000)]
    ['1 second', '90 seconds', '60 minutes', '2.5 hours']
    """
    units = (("day", DAY_SECONDS), ("hour", HOUR_SECONDS), ("minute", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("second", 1))
    return _format_count(seconds / length, name)


def _format_count(count: float, noun: str) -> str:
    text = _format_number(count)
    return f"{text} {noun}{'s' * (text != '1')}"


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{round(number, 1):g}"
