"""From the closed steps of every series to their estimate records."""

from dataclasses import dataclass
from datetime import timedelta

import msgspec

from streamrare.config.settings import MonitorConfig
from streamrare.counting.fingerprint import CountSnapshot
from streamrare.counting.results import EMPTY_STEP, StepCounts
from streamrare.estimates.estimate import estimate
from streamrare.estimates.novelty import forecast_new_symbols
from streamrare.estimates.tracking.history import MAX_BUCKET_COUNT
from streamrare.estimates.tracking.state import TrackedEstimate, TrackerState
from streamrare.estimates.tracking.tracker import MAX_BUCKET_CAPACITY, SourceTracker
from streamrare.monitor.summary import build_estimate_record
from streamrare.monitor.windowing import WindowResult
from streamrare.records import EstimateRecord
from streamrare.stored import StoredStruct
from streamrare.units import EPOCH

_ENTRY_BYTES = 8
_MIN_BUCKET_CAPACITY = 32
_MONITOR_MEMORY_DIVISOR, _FIELD_MEMORY_DIVISOR = 16, 256
"""The part of the memory cap for the history of one monitor, and of one field that `*` discovered."""


class SeriesTrackerState(StoredStruct):
    monitor: str
    group: str | None
    window: str
    """The window that was tracked. The history is dropped if it changes."""
    tracker: TrackerState


class EstimatorState(StoredStruct):
    series: list[SeriesTrackerState] = msgspec.field(default_factory=list)


@dataclass(slots=True)
class _Series:
    window: str
    tracker: SourceTracker | None
    config: MonitorConfig | None = None
    """The settings that `tracker` was last checked against."""
    fitted_snapshot: CountSnapshot | None = None
    """Without a tracker, the window that `record` describes."""
    record: EstimateRecord | None = None


def _is_tracked(config: MonitorConfig) -> bool:
    """Return whether the source is tracked. Otherwise each record is `estimate` of its window."""
    options = config.fit
    is_default_fit = options.get("method", "auto") == "auto" and options.get("support", "fitted") == "fitted"
    return config.window is not None and is_default_fit and not options.get("taper")


def _compute_elapsed_share(result: WindowResult, step: StepCounts) -> float:
    """Return the length of a step as a share of the window's."""
    every, window = result.monitor.every, result.monitor.window
    assert window is not None
    if window.unit == "events":
        return step.new_symbols.events / window.amount
    return (every.amount if every.unit == "ms" else 1000 * result.duration_seconds) / window.amount


class StepEstimator:
    """Computes the estimate record of each step, and holds the tracker of each series.

    Args:
        state: A result of `snapshot`.
        max_memory: The memory cap in bytes. The history sample of a monitor takes a fixed share of it.
    """

    def __init__(self, state: EstimatorState | None = None, max_memory: int = 1 << 30) -> None:
        self._max_memory = max_memory
        self._monitors: dict[str, dict[str | None, _Series]] = {}
        for stored in state.series if state else ():
            series = _Series(stored.window, SourceTracker(stored.tracker))
            self._monitors.setdefault(stored.monitor, {})[stored.group] = series

    def snapshot(self) -> EstimatorState:
        """Return the state from which the constructor continues with identical records."""
        return EstimatorState(
            [
                SeriesTrackerState(name, group, series.window, series.tracker.snapshot())
                for name, groups in self._monitors.items()
                for group, series in groups.items()
                if series.tracker
            ]
        )

    @property
    def nbytes(self) -> int:
        """The memory that the trackers hold. It takes time in proportion to the number of series."""
        return sum(
            s.tracker.nbytes for groups in self._monitors.values() for s in groups.values() if s.tracker
        )

    def list_monitors(self) -> set[str]:
        """Return the names of the monitors that have a series."""
        return set(self._monitors)

    def remove_monitor(self, name: str) -> None:
        """Drop every series of a monitor."""
        self._monitors.pop(name, None)

    def compute_record(self, result: WindowResult) -> EstimateRecord:
        """Return the record of a step. The steps of each monitor must be passed once each, in order."""
        config, step = result.monitor, result.step or EMPTY_STEP
        filtered, missing, malformed, oversize, late = result.window_status_counts[1:] or (0, 0, 0, 0, 0)
        return msgspec.structs.replace(
            self._estimate_source(result, step),
            time=EPOCH + timedelta(milliseconds=result.end_ms),
            monitor=config.name,
            group=result.group,
            events=step.events,
            new_seen=step.new_symbols.new if result.step else None,
            new_expected=forecast_new_symbols(step.new_symbols),
            filtered=filtered,
            missing=missing,
            malformed=malformed,
            oversize=oversize,
            late=late,
        )

    def _estimate_source(self, result: WindowResult, step: StepCounts) -> EstimateRecord:
        config = result.monitor
        if result.is_expired:
            self._monitors.get(config.name, {}).pop(result.group, None)
        if result.step is None or result.is_expired:
            return _build_record(None, step, config.fit.get("method", "auto"))

        groups = self._monitors.setdefault(config.name, {})
        series = groups.get(result.group)
        if series is None or series.config is not config:
            tracker = series.tracker if series and series.window == str(config.window) else None
            tracker = (tracker or SourceTracker()) if _is_tracked(config) else None
            series = groups[result.group] = _Series(str(config.window), tracker, config)
        if series.tracker:
            history_bytes = self._max_memory // (
                _FIELD_MEMORY_DIVISOR if config.parent else _MONITOR_MEMORY_DIVISOR
            )
            capacity = history_bytes // (len(groups) * MAX_BUCKET_COUNT * _ENTRY_BYTES)
            capacity = min(max(capacity, _MIN_BUCKET_CAPACITY), MAX_BUCKET_CAPACITY)
            elapsed = _compute_elapsed_share(result, step)
            return _build_record(series.tracker.add_step(step, elapsed, capacity), step, "auto")
        snapshot = step.get_snapshot()
        if series.record is None or series.fitted_snapshot is not snapshot:
            # A warm start would make the record depend on when the state was last restored.
            fit = estimate(snapshot, **config.fit)
            series.fitted_snapshot, series.record = snapshot, build_estimate_record(fit, "", None, EPOCH)
        return series.record


def _build_record(tracked: TrackedEstimate | None, step: StepCounts, method: str) -> EstimateRecord:
    return EstimateRecord(
        time=EPOCH,
        monitor="",
        distinct=step.distinct,
        singletons=step.singletons,
        sampling_rate=step.sampling_rate,
        method=method,
        **(msgspec.structs.asdict(tracked) if tracked else {}),
    )
