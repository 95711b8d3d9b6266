"""What a monitor writes. Flat, so that one schema serves JSON lines, CSV, Parquet and Prometheus."""

from datetime import datetime
from typing import Any, Literal

import msgspec


class _Record(msgspec.Struct):
    def to_dict(self) -> dict[str, Any]:
        """Return the keys and values of this record's JSON line, `type` included."""
        values: dict[str, Any] = msgspec.to_builtins(self)
        return values


class Condition(msgspec.Struct, frozen=True):
    """`field = value` holds in `share` of an alert's events, and in `baseline_share` of ordinary ones."""

    field: str
    value: str
    share: float
    baseline_share: float
    is_enumeration: bool = False
    """The field has few values, such as a service or a status, so a notification may show this one."""


class EstimateRecord(_Record, tag="estimate", kw_only=True):
    """One series at the end of one step. An unknown value is None; counts cover the window."""

    time: datetime
    monitor: str
    group: str | None = None
    events: int = 0
    distinct: int = 0
    singletons: int = 0
    alphabet: float | None = None
    alphabet_low: float | None = None
    alphabet_high: float | None = None
    entropy: float | None = None
    entropy_low: float | None = None
    entropy_high: float | None = None
    support_lower: float | None = None
    support_upper: float | None = None
    unseen_mass: float | None = None
    new_seen: int | None = None
    new_expected: float | None = None
    method: str = "auto"
    sampling_rate: float = 1.0
    filtered: int = 0
    missing: int = 0
    malformed: int = 0
    oversize: int = 0
    late: int = 0
    atoms: list[float] = []
    """With `weights`, an outline of the fitted measure in at most 12 points."""
    weights: list[float] = []


class AlertRecord(_Record, tag="alert", kw_only=True):
    """A rule changing state. `message` holds numbers only; values from the input are in `examples`."""

    time: datetime
    monitor: str
    group: str | None = None
    rule: str
    state: Literal["firing", "resolved"]
    message: str
    examples: list[str] = []
    observed: float | None = None
    expected: float | None = None
    """With `observed`, the numbers behind `message`."""
    explanation: list[Condition] = []
    """Up to three conditions, the best first."""
    shape: str | None = None
    """The masked form that most of the new values have, such as `/cart/orders/<digits>`, or a new
    template's text. Notifications show it."""
    shape_share: float | None = None
    related: list[str] = []
    """Other monitors that the same incident affects."""


class RuleStatus(msgspec.Struct, frozen=True, kw_only=True):
    """The current condition of one rule of one series. Live outputs show it; it is not part of a series."""

    monitor: str
    group: str | None = None
    rule: str
    is_ready: bool
    """False while the rule learns its baseline and cannot fire."""
    seconds_until_ready: float | None = None
    """An estimate at the current rate of events. None when it is ready, or when there is no estimate."""
    growth_score: float | None = None
    """The evidence of growth divided by the decision threshold: 0 is none, and the rule fires at 1.

    None for a rule that does not measure growth.
    """


type Record = EstimateRecord | AlertRecord
