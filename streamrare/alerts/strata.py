"""Counting rows and new values by stratum: the rows in which one discovered field has one value.

The sample holds hashes only. It depends neither on batch boundaries nor on a snapshot and restore.
"""

import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.alerts.sampling import RowBatch
from streamrare.alerts.state import StrataSampleState
from streamrare.arrow_text import get_validity_mask
from streamrare.counting.hashing import hash_symbols

_INTERVALS_PER_STEP, _MIN_INTERVAL_MS = 256, 200
_MIN_BLOCK_MS, _MIN_BLOCK_ROW_COUNT = 270_000, 100


class StratumCounts(NamedTuple):
    """The rows of one block that have one field. The counters are keyed by stratum."""

    seconds: float
    row_count: int
    new_count: int
    row_counts: Mapping[int, int]
    new_counts: Mapping[int, int]


def compute_stratum_keys(field: str, value_keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return a positive key for each stratum of `field`, given the hashes of its values."""
    return ((value_keys >> np.uint64(2)).view(np.int64) ^ zlib.crc32(field.encode())) | 1


def is_in_stratum(context: Mapping[str, str], stratum: int) -> bool:
    """Whether a row with the fields `context` belongs to `stratum`. A redacted value never matches."""
    return any(_compute_stratum_key(*item) == stratum for item in context.items())


@lru_cache(maxsize=2048)
def _compute_stratum_key(field: str, value: str) -> int:
    return int(compute_stratum_keys(field, hash_symbols(pa.array([value], pa.string())))[0])


class Block:
    """The sampled rows of consecutive steps. `columns` is as in `StrataSampleState`."""

    def __init__(self, seconds: float, columns: dict[str, list[int]]) -> None:
        self._seconds, self._columns = seconds, columns

    def count_strata(self, field: str) -> StratumCounts | None:
        """Return the counts for the new values of `field`, or None if no row has that field."""
        if (column := self._columns.get(field)) is None:
            return None
        new_rows = {key: row for key, row in zip(column, self._rows, strict=True) if key < 0}
        absent_count = column.count(0)
        return StratumCounts(
            self._seconds,
            len(column) - absent_count,
            len(new_rows),
            Counter(chain.from_iterable(compress(self._rows, column))) if absent_count else self._row_counts,
            Counter(chain.from_iterable(new_rows.values())),
        )

    @cached_property
    def _rows(self) -> list[tuple[int, ...]]:
        return list(zip(*(map(abs, column) for column in self._columns.values()), strict=True))

    @cached_property
    def _row_counts(self) -> Counter[int]:
        return Counter(chain.from_iterable(self._rows))


class StrataSample:
    """The first row of each short interval of time, with the key of each of its discovered fields."""

    def __init__(self, state: StrataSampleState) -> None:
        self._state = _copy_state(state)
        self._batch_indices = np.empty(0, np.intp)
        """The rows that were sampled from the latest batch."""

    def snapshot(self) -> StrataSampleState:
        return _copy_state(self._state)

    def add_rows(self, batch: RowBatch, step_ms: int) -> None:
        """Sample the rows of the parent's `batch`. `add_field` then fills in their fields."""
        state, rows = self._state, np.flatnonzero(batch.is_counted)
        intervals = batch.positions[rows] // max(step_ms // _INTERVALS_PER_STEP, _MIN_INTERVAL_MS)
        self._batch_indices = rows = rows[intervals != np.append(state.last_interval, intervals[:-1])]
        if len(rows):
            state.last_interval = int(intervals[-1])
            state.times += batch.positions[rows].tolist()
            for column in state.columns.values():
                column += [0] * len(rows)

    def add_field(self, batch: RowBatch) -> None:
        """Fill in one field of the rows that `add_rows` sampled last."""
        state, rows, symbols = self._state, self._batch_indices, batch.projection.symbols
        if not len(rows):
            return
        is_present = np.ones(len(rows), np.bool_)
        if batch.row_indices is not None:
            rows = batch.row_indices.searchsorted(rows).clip(max=len(batch.row_indices) - 1)
            is_present = batch.row_indices[rows] == self._batch_indices
        if symbols.null_count:
            is_present &= get_validity_mask(symbols)[rows]
        if is_present.any():
            keys = compute_stratum_keys(batch.field, batch.compute_keys(rows)) * is_present
            if batch.field not in state.columns:
                state.columns[batch.field] = [0] * len(state.times)
            state.columns[batch.field][-len(rows) :] = np.where(batch.is_new[rows], -keys, keys).tolist()

    def pop_block(self, end_ms: int) -> Block | None:
        """Remove and return the rows before `end_ms`, if they are enough and span enough time."""
        state = self._state
        count = bisect_left(state.times, end_ms)
        if count < _MIN_BLOCK_ROW_COUNT or end_ms - state.times[0] < _MIN_BLOCK_MS:
            return None
        columns = {field: head for field, column in state.columns.items() if any(head := column[:count])}
        block = Block((end_ms - state.times[0]) / 1000, columns)
        for column in (state.times, *state.columns.values()):
            del column[:count]
        state.columns = {field: column for field, column in state.columns.items() if any(column)}
        return block


def _copy_state(state: StrataSampleState) -> StrataSampleState:
    columns = {field: list(state.columns[field]) for field in sorted(state.columns)}
    return StrataSampleState(state.last_interval, list(state.times), columns)
