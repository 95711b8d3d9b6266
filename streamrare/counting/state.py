"""What a checkpoint or a pickle holds of the counts."""

from typing import Literal

import numpy as np

from streamrare.counting.table import Entries
from streamrare.stored import StoredStruct
from streamrare.units import Span

type EventOrder = Literal["sequential", "merged", "unknown"]
type CompositeKeys = Literal["hashed", "joined"]


class CounterState(StoredStruct):
    """Pickles hold these fields by position, and those of release 0.1.0 hold only the first four."""

    entries: Entries
    block_events: list[int]
    threshold: int
    count_error_bound: int
    order: EventOrder = "sequential"
    composite_keys: CompositeKeys | None = "hashed"
    """How rows of several columns were keyed; None if there were none."""
    block_position: int | None = None
    """The index that assigns the next event to a block; None if it equals the event count."""


class WindowState(StoredStruct):
    steps: np.ndarray
    """The rows of `SlidingWindow`'s step table, flattened."""
    entries: Entries
    """The entries of all steps, oldest first."""
    block_position: int
    """The position of the newest block's first step."""


class HistoryState(StoredStruct):
    entries: Entries
    bucket_totals: np.ndarray
    """Steps, events, incidences and threshold reduction of each time bucket, flattened."""
    base_bucket: int
    """`bucket` and `oldest_bucket` are relative to it."""
    bucket: int
    oldest_bucket: int
    admission_threshold: int


class OpenStepState(StoredStruct):
    entries: Entries
    is_new: np.ndarray
    history_stats: list[int]
    """The history when the step opened: steps, events, incidences, distinct, and the three rare counts."""
    events: int
    new: float
    count_error_bound: int
    examples: list[str]
    """Redacted."""


class SeriesState(StoredStruct):
    """Exactly one of `counter` and `window` is set. A series with no steps has only `counter`."""

    counter: CounterState | None = None
    window: WindowState | None = None
    history: HistoryState | None = None
    open_step: OpenStepState | None = None
    threshold: int | None = None


class GroupState(StoredStruct):
    name: str | None
    key: int
    series: SeriesState


class WindowOperatorState(StoredStruct):
    groups: list[GroupState]
    window_status_counts: list[tuple[int, list[int]]]
    """The position and the status counts of each step in the window that had uncounted rows."""
    status_counts: list[int] = []
    """Rows of the open step."""
    start_ms: int | None = None
    """When the open step began."""
    latest_ms: int | None = None
    active_ms: int | None = None
    """The end of the last step that had rows."""
    closed_events: int = 0
    open_events: int = 0
    window: Span | None = None
    remember: Span | None = None
    """With `window`, the scales of the stored positions and time buckets. None if there are no steps."""

    @property
    def has_events(self) -> bool:
        totals = any(group.series.history is None for group in self.groups)
        return bool(self.closed_events or self.open_events or totals)
