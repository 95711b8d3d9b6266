"""The protocol of a sink, and the runtime metrics that live sinks show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from streamrare.records import Record, RuleStatus


class Sink(Protocol):
    """Used by one thread at a time."""

    def write(self, records: Sequence[Record]) -> None:
        """Make `records` visible to readers. With none, refresh what depends on `RuntimeMetrics`."""

    def snapshot(self) -> bytes:
        """Sync to disk and return the state. Reopening with it drops the records written after it."""

    def close(self) -> None:
        """Flush and release the output. Calling it again has no effect."""


@dataclass(slots=True)
class RuntimeMetrics:
    """The condition of the process. The runner keeps it current, and sinks read it from any thread."""

    line_count: int = 0
    unusable_line_count: int = 0
    """Lines that were missing the field, malformed, oversize or late, since the process started."""
    input_drop_counts: Mapping[str, int] = field(default_factory=dict)
    """Messages that a source dropped, by reason. Replaced whole."""
    failed_delivery_count: int = 0
    dropped_notification_count: int = 0
    """The notifier keeps this and `failed_delivery_count`."""
    backlog_bytes: int = 0
    lag_seconds: float = 0.0
    """How far the open step is behind the wall clock."""
    refit_seconds: float = 0.0
    """The duration of the last scheduled refit."""
    counting_bytes: int = 0
    is_caught_up: bool = True
    """False while the records being written describe a backlog and not the present."""
    rule_statuses: Sequence[RuleStatus] = ()
    """Replaced whole, never modified."""
