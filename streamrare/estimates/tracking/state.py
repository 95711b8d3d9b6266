"""The stored schema of a tracker."""

import numpy as np

from streamrare.stored import StoredStruct


class HistoryState(StoredStruct):
    """See `history.HistorySample`."""

    entries: np.ndarray
    thresholds: list[int]
    open_entries: np.ndarray
    open_threshold: int


class TrackedEstimate(StoredStruct):
    """The source at the end of a step. The fields are those of `EstimateRecord`. Never modified."""

    alphabet: float
    alphabet_low: float
    alphabet_high: float | None
    entropy: float
    entropy_low: float
    entropy_high: float
    support_lower: float
    support_upper: float
    unseen_mass: float
    atoms: list[float]
    weights: list[float]


class Schedule(StoredStruct):
    """What decides the time of the next bucket and fit. Durations are in windows."""

    age: float = 0.0
    bucket_duration: float = 0.0
    time_since_fit: float = 0.0
    time_since_update: float = 0.0
    time_since_empty: float = 0.0
    horizon_bucket_count: float = 0.0
    """How many buckets the next fit covers."""
    conflict_duration: float = 0.0
    """For how long the windows have contradicted the learned shape."""
    previous_events: int = 0


class WindowFit(StoredStruct):
    """The last fit of a window by itself, with that window's counts."""

    estimate: TrackedEstimate
    events: int
    distinct: int
    added_events: int = 0
    """The events of the steps since."""


class TrackerState(StoredStruct):
    """See `tracker.SourceTracker`."""

    history: HistoryState
    schedule: Schedule
    model: dict[str, float]
    """The fields of `dtypes.MODEL_DTYPE`."""
    windows: dict[str, np.ndarray]
    """The fields of `dtypes.WINDOW_DTYPE`: the current window, then one per bucket by age."""
    curves: np.ndarray
    estimate: TrackedEstimate | None
    window_fit: WindowFit | None
