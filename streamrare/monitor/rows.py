"""A batch as every monitor of a run sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import Column, Columns, assemble_array, cast_to_text, get_validity_mask, take_rows
from streamrare.config.settings import RunConfig
from streamrare.counting.hashing import hash_symbols
from streamrare.errors import InputError
from streamrare.formats.batch import (
    NO_TIME,
    Batch,
    ContextReader,
    Projection,
    RowIndices,
    RowStatus,
    build_record_batch,
)
from streamrare.formats.projection import Projector

HASHED_TYPE = pa.struct({"key": pa.uint64(), "text": pa.binary()})
"""A column restored from a state: the hash of each value, and text that may be redacted or absent."""
DEFAULT_FIELD = "symbols"
_ROW_BITS = 40


@dataclass(frozen=True, slots=True)
class Rows:
    projections: dict[str, Projection]
    """By monitor name."""
    times: NDArray[np.int64]
    """Epoch milliseconds, NO_TIME in a row that has none."""
    origins: NDArray[np.int64]
    """For each row, an index into `context_readers` above the low _ROW_BITS, and its index there in them."""
    context_readers: tuple[ContextReader, ...]
    has_time_field: bool = True

    def __len__(self) -> int:
        return len(self.times)

    @property
    def is_usable(self) -> NDArray[np.bool_]:
        """Which rows were parsed, whether or not a monitor counts them."""
        return next(iter(self.projections.values())).statuses < int(RowStatus.MALFORMED)

    def select_rows(self, rows: slice | RowIndices) -> Rows:
        projections = {name: projection.select_rows(rows) for name, projection in self.projections.items()}
        return replace(self, projections=projections, times=self.times[rows], origins=self.origins[rows])

    def detach_context(self) -> Rows:
        """Decode the context now, so that the result can be pickled and keeps no chunk of the input alive."""
        batch = self.read_context(origins := np.arange(len(self)))
        columns = {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
        return replace(self, origins=origins, context_readers=(partial(take_context, columns),))

    def sort_by(self, keys: NDArray[np.int64]) -> Rows:
        return self if (keys[1:] >= keys[:-1]).all() else self.select_rows(keys.argsort(kind="stable"))

    def read_context(self, row_indices: RowIndices) -> pa.RecordBatch | None:
        """Decode all fields of these rows; see `Batch.read_context`."""
        reader_indices, source_rows = np.divmod(self.origins[row_indices], 1 << _ROW_BITS)
        readers = np.unique(reader_indices).tolist()
        if len(readers) <= 1:
            return self.context_readers[readers[0]](source_rows) if readers else None
        order = reader_indices.argsort(kind="stable")
        groups = np.split(source_rows[order], reader_indices[order].searchsorted(readers[1:]))
        parts = zip(groups, (self.context_readers[index] for index in readers), strict=True)
        batches = [(len(rows), read_context(rows)) for rows, read_context in parts]
        columns = _concat_fields(
            [
                {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
                for _, batch in batches
            ],
            [row_count for row_count, _ in batches],
        )
        return take_context(columns, order.argsort())


class RowProjector:
    """Applies every monitor's selection, and the time range, to decoded batches."""

    def __init__(self, config: RunConfig) -> None:
        self._projectors = {m.name: Projector(m.selection, config.input_options) for m in config.monitors}
        self._since, self._until = config.since, config.until

    def project_batch(self, batch: Batch) -> Rows:
        projections = {name: projector.project_batch(batch) for name, projector in self._projectors.items()}
        times = np.broadcast_to(np.int64(NO_TIME), len(batch)) if batch.times is None else batch.times
        rows = Rows(projections, times, np.arange(len(batch)), (batch.read_context,), batch.times is not None)
        if self._since is None and self._until is None:
            return rows
        if batch.times is None and rows.is_usable.any():
            raise InputError("The input has no event time to select a range by: name it with --time-field.")
        times = fill_missing_times(times)
        since, until = (
            NO_TIME if self._since is None else self._since,
            2**62 if self._until is None else self._until,
        )
        return rows.select_rows(np.flatnonzero((times >= since) & (times < until)))


def take_context(columns: Columns, row_indices: RowIndices) -> pa.RecordBatch | None:
    """The ContextReader of fields that are already decoded."""
    selected = {name: take_rows(column, row_indices) for name, column in columns.items()}
    return build_record_batch(selected) if selected else None


def fill_missing_times(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each row with no time that of the nearest row before it, or else after it."""
    has_time = times != NO_TIME
    if has_time.all():
        return times
    return times[np.maximum.accumulate(np.where(has_time, np.arange(len(times)), has_time.argmax()))]


def concat_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    projections = {
        name: _concat_projections([part.projections[name] for part in parts]) for name in parts[0].projections
    }
    readers: list[ContextReader] = []
    origins = []
    for part in filter(len, parts):
        first, last = int(part.origins.min()) >> _ROW_BITS, int(part.origins.max()) >> _ROW_BITS
        origins.append(part.origins + (len(readers) - first << _ROW_BITS))
        readers += part.context_readers[first : last + 1]  # so that a consumed chunk is released
    times = np.concatenate([part.times for part in parts])
    has_time_field = any(part.has_time_field for part in parts)
    return Rows(projections, times, np.concatenate(origins or [times]), tuple(readers), has_time_field)


def get_fields(projection: Projection) -> Columns:
    """The columns of a selection of all fields. A format with a default symbol offers only that."""
    return {DEFAULT_FIELD: projection.symbols} if projection.fields is None else projection.fields


def wrap_numbers(values: NDArray[np.integer]) -> Any:
    """Return `values` as an Arrow array. `pyarrow.array` would import pandas."""
    return assemble_array(pa.from_numpy_dtype(values.dtype), len(values), None, np.ascontiguousarray(values))


def attach_keys(column: Column, text: Column | None = None) -> Column:
    """Return `column` as HASHED_TYPE, by default with its own text."""
    if column.type == HASHED_TYPE:
        return column
    keys = wrap_numbers(hash_symbols(column))
    text = cast_to_text(column) if text is None else text
    return pa.StructArray.from_arrays([keys, text], fields=list(HASHED_TYPE), mask=column.is_null())


def is_list_column(column: Column) -> bool:
    return pa.types.is_list(column.type.value_type if pa.types.is_dictionary(column.type) else column.type)


def encode_lists(column: Any) -> Any:
    """Return a list column as a dictionary array with 32-bit indices."""
    if isinstance(column, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), column.dictionary)
    indices = np.arange(len(column), dtype=np.int32)
    return pa.DictionaryArray.from_arrays(indices, column, mask=~get_validity_mask(column))


def _concat_projections(parts: list[Projection]) -> Projection:
    lengths = [len(part.statuses) for part in parts]
    weights = [
        np.ones(len(part.statuses), np.int64) if part.weights is None else part.weights
        for part in parts
        if any(other.weights is not None for other in parts)
    ]
    has_fields = any(part.fields is not None for part in parts)
    return Projection(
        pa.nulls(sum(lengths), pa.binary())
        if has_fields
        else _concat_columns([p.symbols for p in parts], lengths),
        None if parts[0].groups is None else _concat_columns([part.groups for part in parts], lengths),
        np.concatenate([part.statuses for part in parts]),
        np.concatenate(weights) if weights else None,
        fields=_concat_fields([get_fields(part) for part in parts], lengths) if has_fields else None,
    )


def _concat_fields(parts: list[Columns], lengths: list[int]) -> Columns:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: _concat_columns([part.get(name) for part in parts], lengths) for name in names}


def _concat_columns(columns: list[Any], lengths: list[int]) -> Column:
    """Concatenate columns of any layouts, of which None stands for nulls."""
    present = {index: c for index, c in enumerate(columns) if c is not None and c.null_count < len(c)}
    types = {column.type for column in present.values()}
    if any(map(is_list_column, present.values())):
        present = {index: encode_lists(column) for index, column in present.items()}
    elif HASHED_TYPE in types:
        present = {index: attach_keys(column) for index, column in present.items()}
    elif len(types) > 1 or any(map(pa.types.is_dictionary, types)):
        present = {index: cast_to_text(column) for index, column in present.items()}
    column_type = next((column.type for column in present.values()), pa.binary())
    arrays = [
        present[index] if index in present else pa.nulls(length, column_type)
        for index, length in enumerate(lengths)
    ]
    return _concat_dictionaries(arrays) if pa.types.is_dictionary(column_type) else pa.concat_arrays(arrays)


def _concat_dictionaries(columns: list[Any]) -> Column:
    """Arrow cannot unify dictionaries of lists, so they are appended to each other."""
    codes, dictionaries, offset = [], [], 0
    for column in columns:
        used_codes = column.indices.dictionary_encode()
        dictionaries.append(column.dictionary.take(used_codes.dictionary))
        new_codes = np.arange(offset, offset + len(used_codes.dictionary), dtype=np.int32)
        codes.append(wrap_numbers(new_codes).take(used_codes.indices))
        offset += len(used_codes.dictionary)
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(codes), pa.concat_arrays(dictionaries))
