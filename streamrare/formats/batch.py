"""The options of the decoder, and the batches and projections that it produces."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import Column, Columns, take_rows

NO_TIME = -(2**63)
ALL_FIELDS, KEYS_FIELD, TEMPLATE_FIELD = "*", "keys", "template"

type RowIndices = NDArray[np.integer]
type ContextReader = Callable[[RowIndices], pa.RecordBatch | None]


class RowStatus(IntEnum):
    """Whether a row is counted, or the reason why it is not."""

    COUNTED = 0
    FILTERED = 1
    MISSING = 2
    MALFORMED = 3
    OVERSIZE = 4
    LATE = 5


@dataclass(frozen=True, slots=True)
class InputOptions:
    """How to read an input, for all the monitors on it."""

    format: str | None = None
    pattern: str | None = None
    time_field: str | None = None
    timezone: str | None = None
    timed: bool = False
    """Whether to decode event times."""
    date_order: str | None = None
    """How to read 01/02/2024 where the input does not show it: `day-first` or `month-first`."""
    log_format: str | None = None
    """An nginx `log_format` or Apache `LogFormat` string."""
    encoding: str | None = None
    count_field: str | None = None
    """The field that holds how many events each row stands for."""


@dataclass(frozen=True, slots=True)
class Selection:
    """What one monitor takes from each row."""

    field: tuple[str, ...] = ()
    group_by: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    pattern: str | None = None


@dataclass(frozen=True, slots=True)
class Projection:
    """The columns of one selection. A row whose status is not COUNTED may hold any value."""

    symbols: Column
    """Any string, binary, integer or dictionary layout; for the field `keys`, lists of binary."""
    groups: Column | None
    statuses: NDArray[np.uint8]
    weights: NDArray[np.int64] | None = None
    """How many events each row stands for; None means one."""
    keys: NDArray[np.uint64] | None = None
    """The hashes of the symbols, if already computed. `symbols` then only supplies the text of examples."""
    fields: Columns | None = None
    """For a selection of all fields, each field's column by name. `symbols` is then null."""

    def select_rows(self, rows: slice | RowIndices) -> Projection:
        """Return the projection of `rows`, a contiguous slice or an array of indices."""
        return Projection(
            _select_values(self.symbols, rows),
            None if self.groups is None else _select_values(self.groups, rows),
            self.statuses[rows],
            None if self.weights is None else self.weights[rows],
            None if self.keys is None else self.keys[rows],
            self.fields and {name: _select_values(column, rows) for name, column in self.fields.items()},
        )


def read_no_context(row_indices: RowIndices) -> None:
    """The `ContextReader` of an unstructured input."""


@dataclass(frozen=True, slots=True)
class Batch:
    """One row per event or unusable line, in the input's order."""

    columns: pa.RecordBatch
    """The columns that some selection uses, under the keys that `Projector` looks up."""
    statuses: NDArray[np.uint8]
    times: NDArray[np.int64] | None = None
    """Epoch milliseconds, NO_TIME in a row that has none. None when the input has no event time."""
    weights: NDArray[np.int64] | None = None
    """How many events each row stands for; None means one."""
    read_context: ContextReader = field(default=read_no_context, compare=False)
    """Decodes all fields of the given rows as binary columns, on any thread. None if there are no fields."""

    def __len__(self) -> int:
        return len(self.statuses)

    def get_columns(self) -> Columns:
        """Return `columns` by key."""
        return dict(zip(self.columns.schema.names, self.columns.columns, strict=True))

    def select_rows(self, rows: slice | RowIndices) -> Batch:
        """Return the batch of `rows`, a contiguous slice or an array of indices."""
        read_context, row_count = self.read_context, len(self)

        def read_selected_context(row_indices: RowIndices) -> pa.RecordBatch | None:
            if isinstance(rows, slice):
                return read_context(np.asarray(row_indices) + rows.indices(row_count)[0])
            return read_context(rows[row_indices])

        return Batch(
            build_record_batch(
                {key: _select_values(column, rows) for key, column in self.get_columns().items()}
            ),
            self.statuses[rows],
            None if self.times is None else self.times[rows],
            None if self.weights is None else self.weights[rows],
            read_selected_context,
        )


def build_record_batch(columns: Columns) -> pa.RecordBatch:
    """Return the `columns`, which must be equally long, as a record batch."""
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def create_unusable_batch(statuses: NDArray[np.uint8]) -> Batch:
    """Return a batch with no columns, whose rows have `statuses`, none of them COUNTED."""
    return Batch(build_record_batch({}), statuses)


def fill_missing_times(batch: Batch, transport_times: NDArray[np.int64] | None) -> Batch:
    """Return `batch` with `transport_times` in the parsed rows that have no time of their own."""
    if transport_times is None:
        return batch
    times = np.where(batch.statuses == 0, transport_times, NO_TIME)
    return replace(
        batch, times=times if batch.times is None else np.where(batch.times == NO_TIME, times, batch.times)
    )


def mark_rows(statuses: NDArray[np.uint8], is_rejected: NDArray[np.bool_], status: int) -> None:
    """Set `status` in the rejected rows that are still COUNTED: a row keeps its first status."""
    statuses += (is_rejected & (statuses == 0)) * np.uint8(status)


def _select_values(column: Column, rows: slice | RowIndices) -> Column:
    return column[rows] if isinstance(rows, slice) else take_rows(column, rows)
