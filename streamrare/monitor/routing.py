"""From rows to the monitors that count them, those of discovered fields included."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrare.arrow_text import view_numbers
from streamrare.config.settings import MonitorConfig, RunConfig
from streamrare.formats.batch import ALL_FIELDS, Projection, RowStatus
from streamrare.monitor.rows import DEFAULT_FIELD, HASHED_TYPE, Rows, get_fields
lazy from streamrare.monitor.discovery import FieldDiscovery
lazy from streamrare.monitor.field_kinds import SYMBOL
lazy from streamrare.monitor.state import DiscoveryState


@dataclass(frozen=True, slots=True)
class RoutedRows:
    config: MonitorConfig
    projection: Projection
    row_indices: NDArray[np.intp] | None = None
    """The rows that this monitor counts; None means all. A field's monitor skips those without its field."""

    def select_rows(self) -> Projection:
        return self.projection if self.row_indices is None else self.projection.select_rows(self.row_indices)


def is_parent(config: MonitorConfig) -> bool:
    """Whether the monitor only accounts for lines, and leaves the symbols to one monitor per field."""
    return config.selection.field == (ALL_FIELDS,)


class RowRouter:
    def __init__(self, config: RunConfig, state: dict[str, DiscoveryState] | None = None) -> None:
        self._configured = {monitor.name: monitor for monitor in config.monitors}
        state = state or {}
        self.discoveries = {
            name: FieldDiscovery(state.get(name))
            for name, monitor in self._configured.items()
            if is_parent(monitor) or name in state
        }
        """By the name of a configured monitor."""
        self._field_configs: dict[tuple[str, str], MonitorConfig] = {}

    def snapshot(self) -> dict[str, DiscoveryState]:
        return {name: discovery.snapshot() for name, discovery in self.discoveries.items()}

    def merge_state(self, state: dict[str, DiscoveryState]) -> None:
        """Adopt the fields that another run discovered. Where the two disagree, a field is not monitored."""
        for name, discovery in state.items():
            profiles = self.discoveries.setdefault(name, FieldDiscovery()).profiles
            profiles |= {
                field: profile
                for field, profile in discovery.profiles.items()
                if field not in profiles or profile.kind != SYMBOL
            }

    def list_monitors(self) -> dict[str, MonitorConfig]:
        """Return the monitors that exist now, by name."""
        configs: list[MonitorConfig] = []
        for name, monitor in self._configured.items():
            if name in self.discoveries:
                fields = (ALL_FIELDS, *self.discoveries[name].list_monitored_fields())
                configs += filter(None, (self._get_field_config(name, field) for field in fields))
            else:
                configs.append(monitor)
        self._field_configs = {
            key: c for key, c in self._field_configs.items() if any(c is o for o in configs)
        }
        return {config.name: config for config in configs}

    def list_skipped_fields(self) -> dict[str, str]:
        """Return the kind of each discovered field that is not monitored."""
        profiles = (item for discovery in self.discoveries.values() for item in discovery.profiles.items())
        return {field: profile.kind for field, profile in profiles if profile.kind != SYMBOL}

    def route_rows(self, rows: Rows) -> Iterator[RoutedRows]:
        for name, monitor in self._configured.items():
            projection = rows.projections[name]
            if projection.fields is not None and name not in self.discoveries:
                self.discoveries[name] = FieldDiscovery()  # no field is named, and the format has no default
            if name not in self.discoveries:
                yield RoutedRows(monitor, _detach_keys(projection))
                continue
            fields, projection = get_fields(projection), replace(projection, fields=None)
            if parent := self._get_field_config(name, ALL_FIELDS):
                yield RoutedRows(parent, projection)
            is_counted = projection.statuses == int(RowStatus.COUNTED) if projection.statuses.any() else None
            for field, indices in self.discoveries[name].select_rows(fields, is_counted, rows.times):
                if config := self._get_field_config(name, field):
                    yield RoutedRows(
                        config, _detach_keys(replace(projection, symbols=fields[field])), indices
                    )

    def _get_field_config(self, name: str, field: str) -> MonitorConfig | None:
        """Return None for a field whose name a configured monitor has taken."""
        if (name, field) not in self._field_configs:
            monitor = self._configured[name]
            parent = ALL_FIELDS if name == DEFAULT_FIELD else name
            field_name = field if parent == ALL_FIELDS else f"{parent}:{field}"
            if field != ALL_FIELDS and field_name != name and field_name in self._configured:
                return None
            self._field_configs[name, field] = replace(
                monitor,
                name=parent if field == ALL_FIELDS else field_name,
                selection=replace(monitor.selection, field=(field,)),
                parent=None if field == ALL_FIELDS else parent,
            )
        return self._field_configs[name, field]


def _detach_keys(projection: Projection) -> Projection:
    symbols: Any = projection.symbols
    if symbols.type != HASHED_TYPE:
        return projection
    return replace(
        projection, symbols=symbols.field("text"), keys=view_numbers(symbols.field("key"), np.uint64)
    )
