"""The root of the stored schema. Any change to a StoredStruct, or to the hash, needs a new FORMAT_VERSION."""

from typing import Any

from streamrare.monitor.state import MonitorState
from streamrare.stored import StoredStruct

FORMAT_VERSION = 2


class CheckpointState(StoredStruct, kw_only=True):
    signatures: dict[str, dict[str, str]]
    """By configured monitor. A key is absent if the release that wrote the state did not record it."""
    monitor: MonitorState
    options: dict[str, Any] | None = None
    """The arguments of a `Monitor`; None in the state of a command."""
    source: bytes | None = None
    decoder: bytes | None = None
    delays: dict[str, int] = {}
    """By partition, how many milliseconds after their event time its lines arrive."""
    outputs: dict[str, bytes] = {}
    notifier: bytes | None = None
    unsent_alerts: list[dict[str, Any]] = []
    """Alert records that the notifier has not been given yet."""
