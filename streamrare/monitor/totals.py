"""Counts of whole inputs, with no steps: what `estimate` and `compare` count, and `merge` joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec
import numpy as np

from streamrare.config.settings import MonitorConfig, RunConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.counter import SymbolCounter
from streamrare.estimates.estimate import Estimate, estimate
from streamrare.formats.batch import NO_TIME, RowStatus
from streamrare.monitor.groups import TotalGroups
from streamrare.monitor.routing import RowRouter, is_parent
from streamrare.monitor.rows import Rows, is_list_column
from streamrare.monitor.summary import build_estimate_record
from streamrare.records import EstimateRecord
lazy from streamrare.monitor.list_symbols import flatten_lists
lazy from streamrare.monitor.state import DiscoveryState, MonitorState, StreamState


@dataclass(frozen=True, slots=True)
class TotalResult:
    record: EstimateRecord
    fit: Estimate


class TotalCounts:
    def __init__(self, config: RunConfig, discoveries: dict[str, DiscoveryState] | None = None) -> None:
        self._budget = MemoryBudget(config.max_memory)
        self.router = RowRouter(config, discoveries)
        self._groups: dict[str, TotalGroups] = {}
        self.row_count = 0

    def add_rows(self, rows: Rows) -> None:
        self.row_count += len(rows)
        for routed in self.router.route_rows(rows) if len(rows) else ():
            projection = routed.select_rows()
            if is_list_column(projection.symbols):
                projection = flatten_lists(
                    projection, np.zeros(len(projection.statuses), np.int64)
                ).projection
            self._get_groups(routed.config).add_rows(projection)

    def merge_state(self, state: MonitorState) -> None:
        """Add the counts of the windows in `state`."""
        self.router.merge_state(state.discoveries)
        for name, config in self.router.list_monitors().items():
            if name in state.streams:
                self._get_groups(config).merge_state(state.streams[name].counts)

    def snapshot(self) -> MonitorState:
        streams = {
            name: StreamState(self._get_groups(config).snapshot(), NO_TIME, 0)
            for name, config in self.router.list_monitors().items()
        }
        return MonitorState(streams, self.router.snapshot())

    def list_counters(self) -> dict[tuple[str, str | None], SymbolCounter]:
        """Return the counter of each series, by monitor name and group."""
        return {
            (name, group): series.counter
            for name, config in self.router.list_monitors().items()
            if not is_parent(config)
            for group, series in self._get_groups(config).list_series()
        }

    def compute_results(self, time: datetime) -> list[TotalResult]:
        """Fit every series. Discovered fields come first, the largest alphabet first."""
        configured, discovered = list[list[TotalResult]](), list[list[TotalResult]]()
        for config in self.router.list_monitors().values():
            results = list(self._fit_monitor(config, time))
            (discovered if config.parent else configured).append(results)
        discovered.sort(key=lambda results: -sum(result.record.alphabet or 0 for result in results))
        return [result for results in (*discovered, *configured) for result in results]

    def _fit_monitor(self, config: MonitorConfig, time: datetime) -> Iterator[TotalResult]:
        """The lines that were not counted are reported with the group None."""
        groups = self._get_groups(config)
        uncounted = {status.name.lower(): int(groups.status_counts[status]) for status in list(RowStatus)[1:]}
        counters = (
            {} if is_parent(config) else {name: series.counter for name, series in groups.list_series()}
        )
        if any(uncounted.values()) or not (counters or (is_parent(config) and len(self._groups) > 1)):
            counters.setdefault(None, SymbolCounter())
        for name in sorted(counters, key=lambda name: (name is None, name)):
            fit = estimate(counters[name], **config.fit)
            record = build_estimate_record(fit, config.name, name, time)
            counts = {"events": counters[name].events} | (uncounted if name is None else {})
            yield TotalResult(msgspec.structs.replace(record, **counts), fit)

    def _get_groups(self, config: MonitorConfig) -> TotalGroups:
        if config.name not in self._groups:
            self._groups[config.name] = TotalGroups(config, self._budget, lines_only=is_parent(config))
        return self._groups[config.name]
