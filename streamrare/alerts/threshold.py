"""A rule that compares one numeric field of the record with a limit that the user sets."""

import math
import operator
import re

import msgspec

from streamrare.alerts.rule import Observation, Readiness, Reason, Transition
from streamrare.alerts.state import ThresholdState
from streamrare.errors import InputError
from streamrare.records import EstimateRecord

_LINE_FIELDS = ("filtered", "missing", "malformed", "oversize", "late")
_NUMERIC_FIELDS = tuple(
    field.name
    for field in msgspec.structs.fields(EstimateRecord)
    if field.type in (int, float, int | None, float | None)
)
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_EXPRESSION = re.compile(r"\s*(\w+)\s*([<>]=?)\s*(\S+)\s*")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class ThresholdParameters(msgspec.Struct, frozen=True):
    field: str
    operator: str
    limit: float
    recovery_step_count: int = 3
    """Hysteresis, so that a value near the limit does not fire at every other step."""

    @property
    def rule_name(self) -> str:
        return f"{self.field} {self.operator} {self.limit:.15g}"

    @property
    def is_line_rule(self) -> bool:
        return self.field in _LINE_FIELDS


class ThresholdRule:
    """`observed` is the field's value, and `expected` the limit."""

    def __init__(self, parameters: ThresholdParameters, state: ThresholdState | None = None) -> None:
        self._parameters = parameters
        self.state = state or ThresholdState()

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        state, parameters = self.state, self._parameters
        # The zeros of a series that has never had an event are not measurements.
        state.has_events = state.has_events or observation.record.events > 0
        value = getattr(observation.record, parameters.field)
        is_crossed = (
            value is not None
            and (state.has_events or parameters.is_line_rule)
            and _OPERATORS[parameters.operator](value, parameters.limit)
        )
        state.normal_step_count = 0 if is_crossed or not is_firing else state.normal_step_count + 1
        if is_crossed and not is_firing:
            return Transition(Reason.DETECTED, value, parameters.limit, score=1.0)
        if state.normal_step_count >= (1 if observation.is_idle else parameters.recovery_step_count):
            return Transition(Reason.RECOVERED, value, parameters.limit)
        return None

    def get_readiness(self, step_seconds: float) -> Readiness:
        return Readiness()


def parse_threshold(expression: str) -> ThresholdParameters:
    """Parse the value of `--threshold`.

    Raises:
        InputError: `expression` is not a numeric field, an operator and a finite number.

    >>> parse_threshold("Alphabet>5,000").rule_name
    'alphabet > 5000'
    """
    if not (match := _EXPRESSION.fullmatch(expression)):
        raise InputError(
            "--threshold must be a field, one of > >= < <=, and a number, as in 'alphabet > 5000', "
            f"got {expression!r}."
        )
    field, operator_text, number = match.groups()
    if field.lower() not in _NUMERIC_FIELDS:
        raise InputError(
            f"--threshold {expression!r} names no numeric field: choose from {', '.join(_NUMERIC_FIELDS)}."
        )
    try:
        limit = float(number.replace(",", "") if _GROUPED_NUMBER.fullmatch(number) else number)
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise InputError(f"--threshold {expression!r} must end in a plain number, such as 5000 or 0.25.")
    return ThresholdParameters(field.lower(), operator_text, limit)
