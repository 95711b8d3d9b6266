"""Bounded samples of rows, which depend neither on batch boundaries nor on a snapshot and restore.

Each step keeps a reservoir, and its rows get consecutive ordinals. Whether a row is retained is a function
of its ordinal and the latest evaluated one. Fields are decoded only for the rows that outlive their batch.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.alerts.row_context import (
    read_row_contexts,
    redact_cached,
    redact_context,
)
from streamrare.alerts.state import RowSampleState, StoredRow
from streamrare.arrow_text import Column, cast_to_text, take_rows
from streamrare.counting.examples import MAX_RAW_BYTES, RawExample, redact_example
from streamrare.counting.hashing import hash_symbols
from streamrare.formats.batch import ContextReader, Projection
lazy from streamrare.alerts.sampling_kernels import fill_reservoirs

_GOLDEN_RATIO = 0.6180339887498949
"""The fractional parts of its multiples are spread evenly, also over rows that repeat with a period."""


class SampledRow(msgspec.Struct):
    """A row whose fields may be undecoded, and whose values may be unredacted."""

    position: int
    key: int
    symbol: RawExample | None
    group: RawExample | None
    read_context: ContextReader | None = None
    """None once `context` is decoded."""
    row_index: int = 0
    context: dict[str, RawExample] = {}
    redacted: StoredRow | None = None


class RowBatch(NamedTuple):
    """The rows of one batch that one monitor counted."""

    field: str
    projection: Projection
    positions: NDArray[np.int64]
    """Epoch milliseconds, or event indices where steps are counted in events."""
    is_counted: NDArray[np.bool_]
    is_new: NDArray[np.bool_]
    read_context: ContextReader | None
    row_indices: NDArray[np.intp] | None
    """The index that `read_context` takes for each row. None means the row's own."""

    def compute_keys(self, rows: NDArray[np.intp]) -> NDArray[np.uint64]:
        projection = self.projection
        return (
            hash_symbols(take_rows(projection.symbols, rows))
            if projection.keys is None
            else projection.keys[rows]
        )

    def build_rows(self, rows: NDArray[np.intp], positions: NDArray[np.int64]) -> Iterable[SampledRow]:
        def capture_values(column: Column | None, field: str) -> Iterable[RawExample | None]:
            if column is None or column.null_count == len(column):
                return repeat(None)
            values: list[Any] = cast_to_text(take_rows(column, rows)).to_pylist()
            return [
                redact_example(value, field) if value and len(value) > MAX_RAW_BYTES else value
                for value in values
            ]

        symbols = self.projection.symbols
        return map(
            SampledRow,
            positions.tolist(),
            repeat(0) if symbols.null_count == len(symbols) else self.compute_keys(rows).tolist(),
            capture_values(symbols, self.field),
            capture_values(self.projection.groups, ""),
            repeat(self.read_context),
            (rows if self.row_indices is None else self.row_indices[rows]).tolist(),
        )


def decode_rows(rows: Iterable[SampledRow]) -> None:
    """Decode the fields of `rows` with one call per batch, and release those batches."""
    rows_by_reader: defaultdict[ContextReader, list[SampledRow]] = defaultdict(list)
    for row in rows:
        if row.read_context:
            rows_by_reader[row.read_context].append(row)
            row.read_context = None
    for read_context, pending in rows_by_reader.items():
        indices = sorted({row.row_index for row in pending})
        if (decoded := read_context(np.array(indices, np.intp))) is not None and decoded.num_rows:
            contexts = dict(zip(indices, read_row_contexts(decoded), strict=True))
            for row in pending:
                row.context = contexts[row.row_index]


def redact_rows(rows: list[SampledRow], field: str) -> list[StoredRow]:
    """Return `rows` decoded and redacted. `field` names their symbols."""
    decode_rows(rows)
    for row in rows:
        if row.redacted is None:
            symbol = None if row.symbol is None else redact_cached(row.symbol, field)
            group = None if row.group is None else redact_cached(row.group, "")
            row.redacted = StoredRow(row.position, row.key, symbol, group, redact_context(row.context))
            row.symbol, row.context = None, {}
    return [row.redacted for row in rows if row.redacted]


def restore_row(stored: StoredRow) -> SampledRow:
    return SampledRow(stored.position, stored.key, None, None, redacted=stored)


class RowSample:
    """
    Args:
        state: The result of `snapshot`.
    """

    def __init__(self, state: RowSampleState) -> None:
        self._empty = msgspec.structs.replace(state, rows={})
        self._cursor = np.array([state.step_start, state.step_row_count, state.step_ordinal], np.int64)
        self._rows = {ordinal: restore_row(row) for ordinal, row in state.rows.items()}
        self._evicted_end: int | None = None

    def snapshot(self, field: str) -> RowSampleState:
        step_start, row_count, ordinal = self._cursor.tolist()
        rows = dict(zip(self._rows, redact_rows(list(self._rows.values()), field), strict=True))
        return msgspec.structs.replace(
            self._empty, step_start=step_start, step_row_count=row_count, step_ordinal=ordinal, rows=rows
        )

    def add_rows(self, batch: RowBatch, is_eligible: NDArray[np.bool_], step_length: int) -> None:
        capacity, first_ordinal = self._empty.rows_per_step, int(self._cursor[2])
        slots = np.empty((len(is_eligible) + capacity, 2), np.int64)
        slots[:capacity] = -1
        slot_count = fill_reservoirs(batch.positions, is_eligible, step_length, capacity, self._cursor, slots)
        if len(filled := np.flatnonzero(slots[:slot_count, 0] >= 0)):
            rows = batch.build_rows(slots[filled, 0], slots[filled, 1])
            self._rows.update(zip((filled + first_ordinal).tolist(), rows, strict=True))

    def select_rows(self, end: int) -> list[SampledRow]:
        """Evict the rows that are no longer retained, and return the others before `end`, oldest first.

        `end` is the position up to which steps are evaluated. It must not decrease.
        """
        self._evicted_end = end
        latest = next((ordinal for ordinal in reversed(self._rows) if self._rows[ordinal].position < end), 0)
        recent_count, min_priority = self._empty.recent_row_count, self._empty.min_priority
        self._rows = {
            ordinal: row
            for ordinal, row in self._rows.items()
            if (latest - ordinal) * max(ordinal * _GOLDEN_RATIO % 1, min_priority) < recent_count
        }
        return [row for ordinal, row in self._rows.items() if ordinal <= latest]

    def list_rows(self, end: int) -> list[SampledRow]:
        """Return every retained row, including those from `end` on."""
        if end != self._evicted_end:
            self.select_rows(end)
        return list(self._rows.values())
