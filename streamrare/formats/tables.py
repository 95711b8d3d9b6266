"""Arrow record batches as batches: columns by dotted name, and values as the text that a log would hold."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamrare.arrow_text import Column, Columns, build_binary_array, cast_to_text, is_text, take_rows
from streamrare.formats.batch import Batch, RowIndices
from streamrare.formats.batch_builder import BatchBuilder, DecodeContext
from streamrare.formats.fields import InputSchema
from streamrare.formats.state import ParserState
from streamrare.sources.table_files import SAMPLE_ROWS, ColumnPath


class TableDecoder:
    """Decodes record batches that all have one schema.

    Args:
        context: The decoder's shared state.
        state: The state of the table's times.
        table: The first batch. Unless there is `read_sample`, it is also the sample.
        name: The table's name in messages.
        format_name: Its format in messages.
        get_modified_time: Returns epoch seconds, to infer the year of times that state none.
        path: The value of the field `file`.
        read_sample: Reads the first rows of one column from a file. The schema is then known to be final.

    Raises:
        InputError: If the schema is final and lacks a field that the plan names.
    """

    def __init__(
        self,
        context: DecodeContext,
        state: ParserState,
        table: pa.RecordBatch,
        name: str,
        format_name: str,
        get_modified_time: Callable[[], float],
        path: str | None = None,
        read_sample: Callable[[ColumnPath], pa.RecordBatch | None] | None = None,
    ) -> None:
        self.schema = table.schema
        column_paths = list(_generate_column_paths(table.schema))
        names = [".".join(column_path) for column_path in column_paths]
        self._paths = dict(zip(names, column_paths, strict=True))
        first_rows = table.slice(0, SAMPLE_ROWS)

        @cache
        def read_column_sample(field_name: str) -> Column:
            sample = read_sample(self._paths[field_name]) if read_sample else first_rows
            if sample is None:
                return build_binary_array([])
            return self._extract_column(sample.slice(0, SAMPLE_ROWS), field_name)

        schema = InputSchema(
            name, format_name, names, read_column_sample, is_open=read_sample is None, path=path
        )
        self._builder = BatchBuilder(context, schema, state, get_modified_time)
        self._names = self._builder.required_columns
        if self._builder.needs_all_fields:
            self._names = list(dict.fromkeys([*names, *self._names]))
        self.lacks_event_time = self._builder.lacks_event_time

    def list_column_paths(self) -> list[ColumnPath]:
        """Return the columns that `decode_rows` needs."""
        return [self._paths[name] for name in self._names if name in self._paths]

    def decode_rows(
        self, table: pa.RecordBatch, read_rows: Callable[[Any], pa.RecordBatch] | None = None
    ) -> Batch:
        """Return the batch of `table`. If that has only some columns, `read_rows` reads all, by row index."""

        def read_fields(row_indices: RowIndices) -> Columns:
            if read_rows:
                rows = read_rows(row_indices)
            else:
                rows = pa.RecordBatch.from_arrays(
                    [take_rows(column, row_indices) for column in table.columns], table.schema.names
                )
            return {name: self._extract_column(rows, name) for name in self._paths}

        columns = {name: self._extract_column(table, name) for name in self._names}
        statuses = np.zeros(len(table), np.uint8)
        return self._builder.build_batch(columns, statuses, read_fields if len(self._paths) > 1 else None)

    def _extract_column(self, table: pa.RecordBatch, name: str) -> Column:
        if name not in self._paths:
            return pa.nulls(len(table), pa.binary())
        outermost_name, *member_names = self._paths[name]
        column: Any = table.column(table.schema.get_all_field_indices(outermost_name)[0])
        for member_name in member_names:
            column = pc.struct_field(column, column.type.get_all_field_indices(member_name)[:1])
        return _normalize_column(column)


def _generate_column_paths(fields: Any, parent: ColumnPath = ()) -> Iterator[ColumnPath]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _generate_column_paths(field.type, (*parent, field.name))
        else:
            yield (*parent, field.name)


def _normalize_column(column: Column) -> Column:
    """Return text, integers and timestamps unchanged, and anything else as the text that a log would hold."""
    data_type = column.type
    if isinstance(column, pa.RunEndEncodedArray):
        return _normalize_column(pc.run_end_decode(column))
    if isinstance(column, pa.ExtensionArray) and data_type != pa.uuid():
        return _normalize_column(column.storage)
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    if pa.types.is_fixed_size_binary(data_type):
        return cast_to_text(column)
    if is_text(value_type) or pa.types.is_integer(value_type) or pa.types.is_timestamp(data_type):
        return column
    if data_type == pa.uuid() or pa.types.is_nested(data_type):
        texts = (None if v is None else msgspec.json.encode(v, enc_hook=str) for v in column.to_pylist())
        return build_binary_array([text and text.removeprefix(b'"').removesuffix(b'"') for text in texts])
    if pa.types.is_floating(data_type):
        column = pc.if_else(pc.is_nan(column), pa.nulls(len(column), data_type), column)
    return cast_to_text(column)
