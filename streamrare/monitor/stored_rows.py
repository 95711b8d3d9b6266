"""Buffered rows in a state: the hashes that counting needs, and no raw value."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import Column, Columns, cast_to_text
from streamrare.config.settings import MonitorConfig
from streamrare.formats.batch import Projection, RowStatus, build_record_batch
from streamrare.monitor.rows import HASHED_TYPE, Rows, attach_keys, is_list_column, take_context
from streamrare.monitor.state import StoredProjection, StoredRows
from streamrare.redaction import redact_column

_GROUP, _SYMBOL, _FIELD_PREFIX = "groups", "symbols", "field:"


def store_rows(rows: Rows, monitors: Sequence[MonitorConfig], max_text_rows: int) -> StoredRows:
    """Keep the redacted text and context of the first `max_text_rows` rows."""
    projections = {}
    for monitor in monitors:
        projection = rows.projections[monitor.name]
        text_count = max_text_rows * monitor.examples
        columns = {_SYMBOL: hash_column(projection.symbols, " ".join(monitor.selection.field), text_count)}
        for name, column in (projection.fields or {}).items():
            columns[_FIELD_PREFIX + name] = hash_column(column, name, text_count)
        if projection.groups is not None:
            columns[_GROUP] = cast_to_text(projection.groups)
        has_fields = projection.fields is not None
        projections[monitor.name] = StoredProjection(encode_columns(columns), projection.statuses, has_fields)
    context = None
    if max_text_rows and any(monitor.examples for monitor in monitors):
        batch = rows.read_context(np.arange(min(len(rows), max_text_rows)))
        if batch is not None and batch.num_columns:
            context = encode_columns({name: redact_column(batch[name], name) for name in batch.schema.names})
    return StoredRows(projections, np.ascontiguousarray(rows.times), projection.weights, context)


def restore_rows(stored: StoredRows, monitors: Sequence[MonitorConfig]) -> Rows:
    """A monitor that was added since the rows were stored sees them as filtered."""
    row_count, projections = len(stored.times), {}
    for monitor in monitors:
        if projection := stored.projections.get(monitor.name):
            columns = decode_columns(projection.columns)
            symbols, groups = columns.pop(_SYMBOL), columns.pop(_GROUP, None)
            fields = {name.removeprefix(_FIELD_PREFIX): column for name, column in columns.items()}
            projections[monitor.name] = Projection(
                symbols,
                groups,
                projection.statuses,
                stored.weights,
                fields=fields if projection.has_fields else None,
            )
        else:
            nulls = pa.nulls(row_count, pa.binary())
            statuses = np.full(row_count, RowStatus.FILTERED, np.uint8)
            projections[monitor.name] = Projection(
                nulls, nulls if monitor.selection.group_by else None, statuses
            )
    context = decode_columns(stored.context) if stored.context else {}
    context = {name: _pad_column(column, row_count) for name, column in context.items()}
    return Rows(projections, stored.times, np.arange(row_count), (partial(take_context, context),))


def hash_column(column: Any, field: str, text_count: int) -> Column:
    """Return `column` as HASHED_TYPE, with the redacted text of its first `text_count` rows."""
    if is_list_column(column):  # the key paths of a record are field names, and not values
        return column  # type: ignore[no-any-return]
    text = column.field("text") if column.type == HASHED_TYPE else column
    text = _pad_column(redact_column(text[:text_count], field), len(column))
    if column.type == HASHED_TYPE:
        return pa.StructArray.from_arrays(
            [column.field("key"), text], fields=list(HASHED_TYPE), mask=column.is_null()
        )
    return attach_keys(column, text)


def encode_columns(columns: Columns) -> bytes:
    batch, sink = build_record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue().to_pybytes()


def decode_columns(data: bytes) -> Columns:
    batch = pa.ipc.open_stream(data).read_next_batch()
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _pad_column(column: Column, length: int) -> Column:
    return pa.concat_arrays([cast_to_text(column), pa.nulls(length - len(column), pa.binary())])
