"""One series for each value of `--group-by`, up to a cap."""

import logging
from collections.abc import Callable, Iterator

import numpy as np

from streamrare.arrow_text import Column, get_texts
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MIN_SERIES_BYTES, MemoryBudget, MemoryConsumer
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import HashTable
from streamrare.counting.hashing import DictionaryKeys, hash_encoded_symbols, hash_symbols
from streamrare.counting.payload import check_event_count
from streamrare.counting.state import GroupState, WindowOperatorState
from streamrare.counting.table import Entries
from streamrare.counting.total_series import TotalSeries
from streamrare.formats.batch import Projection, RowStatus
from streamrare.monitor.status_counts import count_statuses
from streamrare.redaction import is_secret_field, redact_group

OVERFLOW = "(other)"
_MAX_NAME_LENGTH = 200
_BUFFERED_ROWS_PER_GROUP = 512
"""Rows are buffered until each group has about this many, which amortises the call to its series."""
_MAX_BUFFERED_ROWS = 1 << 19


def select_counted_rows(
    projection: Projection,
) -> tuple[UInt64Array | DictionaryKeys, UInt64Array | None, Int64Array]:
    """Return the keys, weights and indices of the rows that have events."""
    is_counted = projection.statuses == int(RowStatus.COUNTED)
    if projection.weights is not None:
        is_counted &= projection.weights > 0
    keys = (
        hash_encoded_symbols(projection.symbols)
        if projection.keys is None
        else np.require(projection.keys, np.uint64, ["C", "W"])
    )
    if is_counted.all():
        indices = np.arange(len(is_counted))
    else:
        keys = keys[indices := np.flatnonzero(is_counted)]
    if projection.weights is None:
        return keys, None, indices
    weights = projection.weights[indices].astype(np.uint64)
    check_event_count(weights.sum(dtype=np.float64))
    return keys, weights, indices


def split_by_group(group_numbers: np.ndarray) -> Iterator[tuple[int, Int64Array]]:
    """Yield each group number that occurs, with its rows in order."""
    order = group_numbers.argsort(kind="stable")
    sizes = np.bincount(group_numbers)
    numbers, start = np.flatnonzero(sizes), 0
    for number, end in zip(numbers.tolist(), sizes[numbers].cumsum().tolist(), strict=True):
        yield number, order[start:end]
        start = end


class Group[S]:
    __slots__ = ("key", "name", "number", "series")

    def __init__(self, name: str | None, key: int, number: int, series: S) -> None:
        self.name, self.key, self.number, self.series = name, key, number, series


class GroupRegistry[S: MemoryConsumer]:
    """The groups in order of creation. An ungrouped monitor has the one group None; key 0 is OVERFLOW's."""

    def __init__(self, config: MonitorConfig, budget: MemoryBudget, create_series: Callable[[], S]) -> None:
        self._config, self._budget, self._create_series = config, budget, create_series
        self.max_groups = min(config.max_groups, budget.cap // MIN_SERIES_BYTES)
        self.groups: list[Group[S]] = []
        """Each group's number is its index here."""
        self._by_key: dict[int, Group[S]] = {}
        self._names: set[str | None] = set()
        self._number_table: HashTable | None = None
        """From a group's key to its number plus 1."""
        self._has_warned = False

    def add_group(self, name: str | None, key: int, series: S) -> Group[S]:
        if key and (name in self._names or name == OVERFLOW):
            name = f"{name} #{key:x}"  # two values with the same display text stay two groups
        group = self._by_key[key] = Group(name, key, len(self.groups), series)
        self.groups.append(group)
        self._names.add(name)
        self._number_table = None
        self._budget.reserve_memory(series)
        return group

    def get_group(self, name: str | None, key: int) -> Group[S]:
        """Return the group with `key`, creating it if needed, or OVERFLOW if that would exceed the cap."""
        if key and key not in self._by_key and len(self.groups) - (0 in self._by_key) >= self.max_groups:
            name, key = OVERFLOW, 0
            if not self._has_warned:
                self._has_warned = True
                option = "--max-groups" if self.max_groups == self._config.max_groups else "--max-memory"
                logging.getLogger(__name__).warning(
                    f"{self._config.name} has more than {self.max_groups:,} groups, the most that {option} "
                    f"allows: the rest are counted together as {OVERFLOW}."
                )
        return self._by_key.get(key) or self.add_group(name, key, self._create_series())

    def remove_groups(self, groups: list[Group[S]]) -> None:
        for group in groups:
            self._budget.release_memory(group.series)
            self._names.remove(self._by_key.pop(group.key).name)
        self.groups, self._number_table = list(self._by_key.values()), None
        for number, group in enumerate(self.groups):
            group.number = number

    def assign_groups(self, keys: UInt64Array, column: Column, indices: Int64Array) -> np.ndarray:
        """Return the group number of each of `keys`, the hashes of `column[indices]`, creating new groups."""
        numbers = self._get_numbers(keys)
        if len(unknown := np.flatnonzero(numbers == 0)):
            if len(self.groups) <= self.max_groups or 0 not in self._by_key:
                firsts = unknown[np.sort(np.unique(keys[unknown], return_index=True)[1])]
                firsts = firsts[: max(self.max_groups - len(self.groups), 0) + 2]
                for text, key in zip(get_texts(column, indices[firsts]), keys[firsts].tolist(), strict=True):
                    self.get_group(self._format_name(text), key)
                numbers = self._get_numbers(keys)
            if overflow := self._by_key.get(0):
                numbers[numbers == 0] = overflow.number + 1
        return (numbers - np.uint64(1)).astype(np.uint16 if len(self.groups) < 1 << 16 else np.int64)

    def _get_numbers(self, keys: UInt64Array) -> UInt64Array:
        if self._number_table is None:
            known = np.array([group.key for group in self.groups], np.uint64)
            self._number_table = HashTable(
                Entries(known[known != 0], np.flatnonzero(known).astype(np.uint64) + 1)
            )
        return self._number_table.get_payloads(keys)

    def _format_name(self, value: bytes) -> str:
        secret_field = next(filter(is_secret_field, self._config.selection.group_by), "")
        name = redact_group(value.decode(errors="backslashreplace"), secret_field)
        return name[:_MAX_NAME_LENGTH] + "…" * (len(name) > _MAX_NAME_LENGTH)


class TotalGroups:
    """One monitor's cumulative counts over a whole input, with no steps."""

    def __init__(self, config: MonitorConfig, budget: MemoryBudget, *, lines_only: bool = False) -> None:
        """With `lines_only`, there are no series and only `status_counts` are kept."""
        self._lines_only = lines_only
        self._registry = GroupRegistry(config, budget, lambda: TotalSeries(budget))
        self.status_counts = np.zeros(len(RowStatus), np.int64)
        """The rows so far. Of merged states, only the uncounted ones are complete."""
        self._buffered: list[tuple[UInt64Array, UInt64Array | None, np.ndarray]] = []
        self._buffered_row_count = 0
        if not (config.selection.group_by or lines_only):
            self._registry.get_group(None, 0)

    def add_rows(self, projection: Projection) -> Int64Array:
        """Count the rows, and return how many had each RowStatus."""
        if not self._lines_only:
            self._count_symbols(projection)
        status_counts: Int64Array = count_statuses(
            projection.statuses, 0, np.array([len(projection.statuses)])
        )[0]
        self.status_counts += status_counts
        return status_counts

    def merge_state(self, state: WindowOperatorState) -> None:
        """Add the windows of a stored operator or of another `snapshot`, whose arrays are modified."""
        self._flush_rows()
        for counts in (state.status_counts, *(counts for _, counts in state.window_status_counts)):
            self.status_counts += counts or 0
        for group in state.groups:
            self._registry.get_group(group.name, group.key).series.merge_state(group.series)

    def list_series(self) -> list[tuple[str | None, TotalSeries]]:
        self._flush_rows()
        return [(group.name, group.series) for group in self._registry.groups]

    def snapshot(self) -> WindowOperatorState:
        """Return the state of a cumulative WindowOperator that has yet to open a step."""
        self._flush_rows()
        groups = [
            GroupState(group.name, group.key, group.series.snapshot()) for group in self._registry.groups
        ]
        return WindowOperatorState(groups, [(0, [0, *self.status_counts[1:].tolist()])])

    def _count_symbols(self, projection: Projection) -> None:
        keys, weights, indices = select_counted_rows(projection)
        if projection.groups is None:
            self._registry.groups[0].series.count_keys(keys, weights)
        elif len(indices):
            group_keys = hash_symbols(projection.groups)[indices]
            numbers = self._registry.assign_groups(group_keys, projection.groups, indices)
            self._buffered.append((np.asarray(keys), weights, numbers))
            self._buffered_row_count += len(numbers)
            if self._buffered_row_count >= min(
                _BUFFERED_ROWS_PER_GROUP * len(self._registry.groups), _MAX_BUFFERED_ROWS
            ):
                self._flush_rows()

    def _flush_rows(self) -> None:
        buffered, self._buffered, self._buffered_row_count = self._buffered, [], 0
        if not buffered:
            return
        keys, weights = np.concatenate([keys for keys, _, _ in buffered]), None
        if any(weights is not None for _, weights, _ in buffered):
            weights = np.concatenate([np.ones_like(k) if w is None else w for k, w, _ in buffered])
        for number, rows in split_by_group(np.concatenate([numbers for _, _, numbers in buffered])):
            self._registry.groups[number].series.count_keys(
                keys[rows], None if weights is None else weights[rows]
            )
