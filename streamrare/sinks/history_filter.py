"""Keep a `watch` that starts without a checkpoint from appending its input's history to a series again."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from streamrare.diagnostics import WarningLog
from streamrare.records import EstimateRecord, Record


class HistoryFilter:
    """Drops each monitor's records up to the time of its last record in the series."""

    def __init__(self, path: Path) -> None:
        self.end_times: dict[str, datetime] = {}
        """By monitor, until it has a later record. The sink stores it."""
        self._path = path
        self._warnings = WarningLog(__name__)

    def scan_records(self, records: Iterable[tuple[str, datetime]]) -> None:
        """Take the monitor and time of the series' last records. One dated in the future is no bound."""
        now = datetime.now(UTC)
        self.end_times = {monitor: time for monitor, time in records if time <= now}

    def filter_records(self, records: Sequence[Record]) -> Sequence[Record]:
        if not self.end_times:
            return records
        kept = []
        for record in records:
            end_time = self.end_times.get(record.monitor)
            if end_time is None or record.time > end_time:
                kept.append(record)
                if isinstance(record, EstimateRecord):
                    self.end_times.pop(record.monitor, None)
        if len(kept) < len(records):
            self._warnings.warn_once(f"{self._path} already holds these steps: appending only later ones")
        return kept
