"""Parquet and Arrow IPC files, read a batch at a time and only in the columns needed."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
lazy import pyarrow.parquet as pq

from streamrare.errors import InputError
from streamrare.sources.descriptors import PooledFile
from streamrare.sources.files.paths import is_pipe
from streamrare.sources.lines import CHUNK_BYTES, ChunkBudget

BATCH_ROWS = 1 << 17
SAMPLE_ROWS = 1000
_PREFETCH_CHUNKS = 6
"""The decoded bytes of Parquet that one thread reads ahead, in units of the chunk size."""

type ColumnPath = tuple[str, ...]
"""The names of the structs that contain a column, then its own."""

_executor = ThreadPoolExecutor(2, thread_name_prefix="parquet")


class TableFile(Protocol):
    """A sequence of segments: Parquet's row groups, or Arrow's record batches."""

    schema: pa.Schema
    segment_count: int
    row_offsets: list[int] | None = None
    """The number of rows before each segment, and in all, if the file states them."""

    def read_sample(self, column: ColumnPath) -> pa.RecordBatch | None:
        """Return some first rows of `column`, or None if there are none."""

    def read_batches(self, columns: Sequence[ColumnPath] | None, segments: range) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `segments`, with at least `columns`. None means every column."""

    def open_next_stream(self) -> TableFile | None:
        """Return the table that follows this one in the same file, after all of this one was read."""
        return None

    def close(self) -> None:
        return


class ParquetTable(TableFile):
    """A Parquet file. It is open only while batches are being read."""

    def __init__(self, path: str, status: os.stat_result, budget: ChunkBudget) -> None:
        self._path, self._status, self._budget = path, status, budget
        with PooledFile(path, status) as file:
            self._metadata = metadata = pq.read_metadata(file)  # type: ignore[arg-type]
            leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
            self._leaf_indices = {leaf.path: index for index, leaf in enumerate(leaves)}
            self._int96_paths = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
            self.schema = self._set_int96_zones(self._open_reader(file, []).schema_arrow)
        self.segment_count = metadata.num_row_groups
        self._row_counts = [metadata.row_group(index).num_rows for index in range(self.segment_count)]
        self.row_offsets = list(accumulate(self._row_counts, initial=0))

    def _open_reader(self, file: Any, dictionary_columns: list[str]) -> pq.ParquetFile:
        return pq.ParquetFile(
            file,
            metadata=self._metadata,
            read_dictionary=dictionary_columns,
            pre_buffer=False,
            buffer_size=self._budget.get_chunk_bytes() // 2,
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
        )

    def _set_int96_zones(self, schema: pa.Schema) -> pa.Schema:
        """Spark's INT96 timestamps are in UTC, but Arrow reads them with no zone."""

        def convert_field(field: pa.Field[Any], prefix: str) -> pa.Field[Any]:
            path = prefix + field.name
            if pa.types.is_struct(field.type):
                return field.with_type(pa.struct([convert_field(child, f"{path}.") for child in field.type]))
            return field.with_type(pa.timestamp("us", "UTC")) if path in self._int96_paths else field

        return pa.schema([convert_field(field, "") for field in schema])

    def _merge_small_groups(self, segments: range) -> Iterator[list[int]]:
        groups, row_count = [], 0
        for group in segments:
            groups.append(group)
            row_count += self._row_counts[group]
            if row_count >= BATCH_ROWS // 2 or group == segments[-1]:
                yield groups
                groups, row_count = [], 0

    def _read_groups(
        self, columns: Sequence[ColumnPath] | None, groups: list[int], max_rows: int
    ) -> Iterator[pa.RecordBatch]:
        names = None if columns is None else [".".join(column) for column in columns]
        first_group = self._metadata.row_group(groups[0])
        indices = self._leaf_indices
        chunks = [first_group.column(indices[name]) for name in names or indices if name in indices]
        # A dictionary is faster only if the writer's did not overflow, in which case the column is small.
        dictionary_columns = [
            chunk.path_in_schema
            for chunk in chunks
            if len(groups) == 1
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size < 4 * chunk.num_values
        ]
        group_bytes = max(1, sum(chunk.total_uncompressed_size for chunk in chunks))
        batch_bytes = _PREFETCH_CHUNKS * self._budget.get_chunk_bytes()
        batch_rows = min(max_rows, batch_bytes * max(first_group.num_rows, 1) // group_bytes + 1)
        with PooledFile(self._path, self._status) as file:
            reader = self._open_reader(file, dictionary_columns)
            for batch in reader.iter_batches(batch_rows, groups, names, use_threads=columns is None):
                yield batch.cast(self._set_int96_zones(batch.schema)) if self._int96_paths else batch

    def read_sample(self, column: ColumnPath) -> pa.RecordBatch | None:
        runs = self._merge_small_groups(range(self.segment_count))
        return next((batch for run in runs for batch in self._read_groups([column], run, SAMPLE_ROWS)), None)

    def read_batches(self, columns: Sequence[ColumnPath] | None, segments: range) -> Iterator[pa.RecordBatch]:
        """Decoding is slower than counting, so two threads each decode the start of a row group."""

        def read_groups(groups: list[int]) -> Iterator[pa.RecordBatch]:
            return self._read_groups(columns, groups, BATCH_ROWS)

        def prefetch_groups(groups: list[int]) -> Iterator[pa.RecordBatch]:
            batches, prefetched, size = read_groups(groups), [], 0
            while size < _PREFETCH_CHUNKS * CHUNK_BYTES and (batch := next(batches, None)) is not None:
                prefetched.append(batch)
                size += batch.get_total_buffer_size()
            return chain(prefetched, batches)

        runs = self._merge_small_groups(segments)
        if len(segments) == 1 or len(self._budget.active_keys) > 2:
            return chain.from_iterable(map(read_groups, runs))
        return chain.from_iterable(_executor.map(prefetch_groups, runs, buffersize=2))


class ArrowFileTable(TableFile):
    """An Arrow IPC file. It is open only while batches are being read."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self._path, self._status = path, status
        with PooledFile(path, status) as file:
            reader = pa.ipc.open_file(file)
            self.schema, self.segment_count = reader.schema, reader.num_record_batches

    def read_sample(self, column: ColumnPath) -> pa.RecordBatch | None:
        return next(filter(len, self.read_batches([column], range(self.segment_count))), None)

    def read_batches(self, columns: Sequence[ColumnPath] | None, segments: range) -> Iterator[pa.RecordBatch]:
        indices = sorted({self.schema.get_field_index(column[0]) for column in columns or ()})
        with PooledFile(self._path, self._status) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=indices))
            yield from map(_validate_batch, map(reader.get_batch, segments))


class ArrowStreamTable(TableFile):
    """An Arrow IPC stream. It can be read only once, so it is one segment with all its columns."""

    segment_count = 1

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        reader = pa.ipc.open_stream(file)
        self.schema = reader.schema
        self._batches = map(_validate_batch, filter(len, reader))
        self._first_batch = next(self._batches, None)

    def read_sample(self, column: ColumnPath) -> pa.RecordBatch | None:
        return self._first_batch

    def read_batches(self, columns: Sequence[ColumnPath] | None, segments: range) -> Iterator[pa.RecordBatch]:
        return iter(()) if self._first_batch is None else chain([self._first_batch], self._batches)

    def open_next_stream(self) -> TableFile | None:
        return ArrowStreamTable(self._file) if self._file.peek(1) else None

    def close(self) -> None:
        self._file.close()


def _validate_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the offsets in an IPC file, and so would the kernels."""
    batch.validate(full=True)
    return batch


def open_table(path: str, table_format: str, budget: ChunkBudget) -> TableFile:
    """Open the `parquet` or `arrow` table at `path`, which is `-` for standard input.

    Raises:
        InputError: `path` is a pipe of Parquet.
        OSError, pyarrow.ArrowException: The file is unreadable or damaged.
    """
    if is_pipe(path):
        if table_format == "parquet":
            raise InputError("Parquet cannot be read from a pipe: give the file's path")
        return ArrowStreamTable(open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"))
    status = Path(path).stat()
    if table_format == "parquet":
        return ParquetTable(path, status, budget)
    with PooledFile(path, status) as file:
        is_stream = file.read(6) != b"ARROW1"
    if is_stream:
        return ArrowStreamTable(io.BufferedReader(PooledFile(path, status)))
    return ArrowFileTable(path, status)
