"""The interface of a rule: an `Observation` goes in at each step, and a `Transition` may come out."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

import msgspec

from streamrare.alerts.state import RuleState
from streamrare.alerts.strata import StratumCounts
from streamrare.counting.fingerprint import NewSymbolStats
from streamrare.records import EstimateRecord

HOUR_SECONDS, DAY_SECONDS, WEEK_SECONDS = 3600, 86_400, 604_800


class ErrorTemplate(NamedTuple):
    """A template that is new in about the last hour."""

    key: int
    occurrence_count: int
    """Its error-level rows so far, up to a small cap."""


class Observation(msgspec.Struct, frozen=True, gc=False):
    """One series at the end of one step."""

    time: float
    """The end of the step, in seconds since the epoch."""
    seconds: float
    """The time since the end of the series' previous step."""
    record: EstimateRecord
    new_symbols: NewSymbolStats
    line_count: int
    """Lines that the whole monitor read in this step."""
    unusable_line_count: int
    """Those of `line_count` that were missing, malformed, oversize or late."""
    is_idle: bool = False
    """The series is a group whose window has emptied. Its next step is the next one with events."""
    window_seconds: float = math.inf
    """Infinite for a window that is cumulative or counted in events."""
    field_count: int = 1
    """The discovered fields that share one false-alert budget with this series, itself included."""
    error_templates: Sequence[ErrorTemplate] = ()
    get_top_share: Callable[[], float | None] = float
    """Returns the most frequent symbol's share of the latest events, or None if they are too few."""
    count_strata: Callable[[], StratumCounts | None] | None = None
    """Given if this step completes a block of the sample of discovered fields."""
    is_late_field: bool = False
    """The series is a discovered field that the log did not have at first."""
    is_instance_field: bool = False
    """The symbols name pods or hosts, whose number follows the traffic."""


class Reason(Enum):
    """Why a rule changes state. With the rule's name, it selects the message."""

    DETECTED = auto()
    NO_BASELINE = auto()
    """The rule fires on an input that has never been healthy."""
    RECOVERED = auto()
    ACCEPTED = auto()
    """The anomaly has lasted long enough to become the baseline."""
    SUPERSEDED = auto()
    """The rule fires again for another subject, in the same step or the next."""
    HISTORY_EXPIRED = auto()
    RULE_REMOVED = auto()
    SERIES_REMOVED = auto()


class Transition(NamedTuple):
    """A rule starts or stops firing."""

    reason: Reason
    observed: float | None = None
    expected: float | None = None
    score: float = 0.0
    """The rule's test statistic divided by its decision threshold."""
    seconds: float = 0.0
    """The length of the period that `observed` covers."""
    event_count: int = 0
    """The events or lines in that period."""
    subject: int | None = None
    """The key of the symbol or the stratum that the alert is about, if it is about one."""

    @property
    def is_firing(self) -> bool:
        return self.reason in (Reason.DETECTED, Reason.NO_BASELINE)


class Readiness(NamedTuple):
    is_ready: bool = True
    seconds_until_ready: float | None = None
    growth_score: float | None = None


class Rule(Protocol):
    """A detector for one series. Its constructor takes its parameters and, optionally, its `state`."""

    @property
    def state(self) -> RuleState:
        """All that the rule has learned. The rule updates it in place."""

    def evaluate_step(self, observation: Observation, is_firing: bool) -> Transition | None:
        """Learn from one step.

        Args:
            observation: The step.
            is_firing: Whether the rule's latest transition was a firing one.

        Returns:
            The change of state that this step causes, if any.
        """

    def get_readiness(self, step_seconds: float) -> Readiness:
        """Return whether the rule can fire, given that steps are `step_seconds` long."""
