"""What sinks store in a checkpoint."""

from datetime import datetime

import msgspec

from streamrare.records import AlertRecord, EstimateRecord
from streamrare.stored import StoredStruct


class Segment(StoredStruct):
    """A byte range of a line file, from `start`, that one writer appended without interruption."""

    start: int
    name: str


class LineFileState(StoredStruct):
    writer: str
    segment: Segment = msgspec.field(name="stretch")  # the key in the files that release 0.1.0 wrote
    size: int
    checksum: int
    history_end_times: dict[str, datetime] = {}


class ParquetState(StoredStruct):
    writer: str
    part_number: int = msgspec.field(name="part")
    row_count: int = msgspec.field(name="rows")
    history_end_times: dict[str, datetime] = {}


class LatestRecordsState(StoredStruct):
    alerts: list[AlertRecord] = []
    estimates: list[EstimateRecord] = []
    step_times: dict[str, list[datetime]] = {}


class SentAlert(StoredStruct):
    """An alert that a receiver has been sent as firing. Times are in seconds since the epoch."""

    alert: AlertRecord
    min_end_time: float = 0
    """If it was delivered late, it stays active at the receiver until then."""
    end_time: float | None = None
    """None while it is firing."""


class Outbox(StoredStruct):
    """The alerts that one receiver has been sent, and the transitions that it has yet to be sent."""

    sent: list[SentAlert] = []
    pending: list[AlertRecord] = []


class NotifierState(StoredStruct):
    send_values: bool = False
    has_caught_up: bool = False
    held: list[AlertRecord] = []
    outboxes: dict[str, Outbox] = {}
