"""The stored state of a Monitor. Times are epoch milliseconds."""

import numpy as np

from streamrare.counting.state import WindowOperatorState
from streamrare.monitor.alerting import AlertEvaluatorState
from streamrare.monitor.estimation import EstimatorState
from streamrare.stored import StoredStruct


class StoredProjection(StoredStruct):
    columns: bytes
    """An Arrow IPC stream: the group, and the hashes and redacted text of the symbol or of each field."""
    statuses: np.ndarray
    has_fields: bool


class StoredRows(StoredStruct):
    projections: dict[str, StoredProjection]
    times: np.ndarray
    weights: np.ndarray | None
    context: bytes | None
    """An Arrow IPC stream: all fields of the first rows, redacted."""


class MergerState(StoredStruct):
    clocks: dict[str, int]
    unconfirmed: dict[str, StoredRows]
    """By partition, the rows from a time jump on, which wait for more rows to confirm it."""
    buffered: list[tuple[str, StoredRows]]
    watermark: int
    event_time: int


class FieldProfile(StoredStruct):
    """What is known of a discovered field."""

    kind: str
    """`symbol` if it is monitored, or else `time`, `measurement` or `id`."""
    last_time: int
    candidate: str | None = None
    """The kind that the field changes to if its first values confirm it."""
    sample_keys: np.ndarray | None = None
    """While there is a candidate, the hashes of those values."""


class DiscoveryState(StoredStruct):
    profiles: dict[str, FieldProfile]
    admission_hour: int | None
    admission_allowance: int


class StreamState(StoredStruct):
    counts: WindowOperatorState
    last_time: int
    offset_ms: int


class MonitorState(StoredStruct):
    streams: dict[str, StreamState]
    discoveries: dict[str, DiscoveryState]
    merger: MergerState | None = None
    estimator: EstimatorState | None = None
    alerts: AlertEvaluatorState | None = None
