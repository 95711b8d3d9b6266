"""Parquet and Arrow inputs as partitions."""

import bisect
import contextlib
import functools
import logging
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import pyarrow as pa
lazy from numpy.typing import NDArray

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.sources.composite import FinitePartition
from streamrare.sources.files.paths import get_display_name, is_pipe, translate_os_errors
from streamrare.sources.lines import ChunkBudget
from streamrare.sources.partition import Chunk, Progress
lazy from streamrare.sources.table_files import BATCH_ROWS, SAMPLE_ROWS, ColumnPath, TableFile, open_table

_FORMATS_BY_MAGIC = {b"PAR1": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}

logger = logging.getLogger(__name__)


def detect_table_format(path: str, stated_format: str | None) -> str | None:
    """Return `parquet` or `arrow` if `stated_format` says so, or without one the first bytes of `path`."""
    if stated_format is not None:
        return stated_format if stated_format in _FORMATS_BY_MAGIC.values() else None
    try:
        # Reading a pipe would consume its first bytes.
        if is_pipe(path):
            return None
        with Path(path).open("rb", buffering=0) as file:
            start = file.read(8)
    except OSError:
        return None
    is_binary = min(start, default=255) < 32 and b"\n" not in start[4:5]
    return next(
        (name for magic, name in _FORMATS_BY_MAGIC.items() if is_binary and start.startswith(magic)), None
    )


@contextlib.contextmanager
def translate_table_errors(name: str, table_format: str) -> Iterator[None]:
    """Raise InputError for any failure to read the input `name` as `table_format`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"Cannot read {name} as {table_format}: {escape_for_message(reason, 200)}") from None


def _create_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    types: list[Any] = schema.types
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in types], schema=schema)


class TablePartition(FinitePartition):
    """A table, as chunks with `Chunk.table`.

    A chunk with `first` has the full schema and no rows. It is the decoder's turn to call `read_sample` and
    `select_columns`. Another such chunk precedes each further stream of concatenated Arrow streams.

    Args:
        path: The file, or `-` for standard input.
        table_format: `parquet` or `arrow`.
        part: The range of row groups or record batches to read, or None for all.
        budget: Shared by the partitions of one source.
    """

    def __init__(
        self, path: str, table_format: str, part: tuple[int, int] | None, budget: ChunkBudget
    ) -> None:
        self.key = f"table:{path}:{part[0] if part else 0}"
        self.name = get_display_name(path)
        self.is_pipe = is_pipe(path)
        self.is_repeatable = not self.is_pipe
        self.path = None if self.is_pipe else str(Path(path))
        self.format = table_format
        self._budget = budget
        with translate_os_errors(self.name):
            self._status = None if self.is_pipe else Path(path).stat()
        self._table: TableFile | None = None
        self._columns: Sequence[ColumnPath] | None = None
        self._read_fraction = 0.0
        self._chunks = self._generate_chunks(path, part)

    def read_sample(self, column: ColumnPath) -> pa.RecordBatch | None:
        """Return up to 1,000 first rows with at least `column`, or None if the table has no rows."""
        with translate_table_errors(self.name, self.format):
            batch = self._table.read_sample(column) if self._table else None
        return None if batch is None else batch.slice(0, SAMPLE_ROWS)

    def select_columns(self, columns: Sequence[ColumnPath]) -> None:
        """Let the chunks that follow the schema leave out all but `columns`."""
        self._columns = list(columns) or None

    def _generate_chunks(self, path: str, part: tuple[int, int] | None) -> Generator[Chunk]:
        self._table = open_table(path, self.format, self._budget)
        logger.info("Reading %s as %s", self.name, self.format)
        self._budget.active_keys.add(self.key)
        while table := self._table:
            self._columns = None
            yield Chunk(memoryview(b""), first=True, table=_create_empty_batch(table.schema))
            yield from self._read_segments(table, range(*part) if part else range(table.segment_count))
            if (next_table := table.open_next_stream()) is None:
                return
            self._table = next_table

    def _read_segments(self, table: TableFile, segments: range) -> Iterator[Chunk]:
        row_reader = _RowReader(table, segments, self.name, self.format)
        offsets = table.row_offsets
        row_count = 0
        for batch in table.read_batches(self._columns, segments):
            is_complete = self._columns is None or batch.schema == table.schema
            row_reader.record_batch_start(row_count)
            for start in range(0, len(batch), BATCH_ROWS):
                read_rows = (
                    None if is_complete else functools.partial(row_reader.read_rows, row_count + start)
                )
                yield Chunk(memoryview(b""), table=batch.slice(start, BATCH_ROWS), read_rows=read_rows)
            row_count += len(batch)
            if offsets:
                self._read_fraction = row_count / max(1, offsets[segments.stop] - offsets[segments.start])

    def read_chunk(self) -> Chunk | None:
        if self.has_ended:
            return None
        with translate_table_errors(self.name, self.format):
            chunk = next(self._chunks, None)
        if chunk is None:
            self._read_fraction = 1.0
            self.close()
        return chunk

    def is_current(self) -> bool:
        return self.has_ended and not self.is_pipe

    def read_head(self) -> bytes:
        return b""

    def get_modified_time(self) -> float:
        return self._status.st_mtime if self._status else time.time()

    def get_progress(self) -> Progress:
        if self._status is None:
            return 0, None
        return int(self._read_fraction * self._status.st_size), self._status.st_size

    def close(self) -> None:
        self.has_ended = True
        self._budget.active_keys.discard(self.key)
        self._chunks.close()
        if self._table:
            self._table.close()
        self._table = None


class _RowReader:
    """Reads all columns of given rows. Calls in ascending order decode each segment at most once."""

    def __init__(self, table: TableFile, segments: range, name: str, table_format: str) -> None:
        self._table, self._segments, self._name, self._format = table, segments, name, table_format
        offsets = (table.row_offsets or [])[segments.start : segments.stop]
        self._segment_starts = [offset - offsets[0] for offset in offsets]
        self._lock = threading.Lock()
        self._segment_index = -1
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch: pa.RecordBatch | None = None
        self._batch_start = self._batch_end = 0

    def record_batch_start(self, row_index: int) -> None:
        """An Arrow file does not state its row offsets, but each of its batches is a segment."""
        if self._table.row_offsets is None:
            self._segment_starts.append(row_index)

    def read_rows(self, chunk_start: int, row_indices: NDArray[np.intp]) -> pa.RecordBatch:
        rows, order = np.unique(np.asarray(row_indices, np.int64) + chunk_start, return_inverse=True)
        if not len(rows):
            return _create_empty_batch(self._table.schema)
        parts = []
        with self._lock, translate_table_errors(self._name, self._format):
            while len(rows):
                batch = self._seek_batch(int(rows[0]))
                count = np.searchsorted(rows, self._batch_end)
                parts.append(_take_rows(batch, rows[:count] - self._batch_start).cast(self._table.schema))
                rows = rows[count:]
            return _take_rows(pa.concat_batches(parts), order)

    def _seek_batch(self, row_index: int) -> pa.RecordBatch:
        segment_index = bisect.bisect_right(self._segment_starts, row_index) - 1
        if segment_index != self._segment_index or row_index < self._batch_start:
            self._segment_index, self._batch = segment_index, None
            self._batches = self._table.read_batches(None, self._segments[segment_index : segment_index + 1])
            self._batch_start = self._batch_end = self._segment_starts[segment_index]
        while self._batch is None or row_index >= self._batch_end:
            self._batch = next(self._batches)
            self._batch_start, self._batch_end = self._batch_end, self._batch_end + len(self._batch)
        return self._batch


def _take_rows(batch: pa.RecordBatch, indices: NDArray[np.intp]) -> pa.RecordBatch:
    try:
        return batch.take(indices)
    except pa.ArrowNotImplementedError:  # for string views, which Polars writes
        return pa.concat_batches([batch.slice(index, 1) for index in indices.tolist()])
