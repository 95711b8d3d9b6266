"""A series as a directory of Parquet files, which pandas and DuckDB read as one table.

A Parquet file cannot be appended to, so the newest part is replaced whole by each write until it is full.
Full parts are never merged: no reader, and no crash, can then find a record twice or a file missing.
A part's name holds its writer's id, so a rollback to a checkpoint keeps the parts of other writers.
A series keeps the columns of its first part, because readers expect one schema.
"""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamrare.atomic_file import get_temp_path, write_atomically
from streamrare.errors import InputError
from streamrare.records import Record
from streamrare.sinks import files
from streamrare.sinks.encodings import adapt_to_columns
from streamrare.sinks.history_filter import HistoryFilter
from streamrare.sinks.schema import SCHEMA, convert_to_table
from streamrare.sinks.state import ParquetState

PART_ROWS = 4_000
PART_SPAN = timedelta(hours=1)
"""A part is full when it has both, which bounds the number of files however many groups there are."""
MAX_PART_ROWS = 200_000

_TEXT_COLUMNS = [field.name for field in SCHEMA if field.type == pa.string()]
_PART_NAME = re.compile(r"(\d{8})-([0-9a-f]{8})\.parquet")


class _Layout(NamedTuple):
    """The content of a file, and the byte range of its rows."""

    content: bytes
    start: int
    end: int


def _is_full(rows: pa.Table) -> bool:
    times = rows["time"]
    return len(times) >= MAX_PART_ROWS or (
        len(times) >= PART_ROWS and times[-1].as_py() - times[0].as_py() >= PART_SPAN
    )


def _encode_part(rows: pa.Table, previous: _Layout | None) -> _Layout:
    """Leave the previous version's rows where they were, as unused bytes before or after the new ones.

    DuckDB reads a file's footer and then opens it again for the rows, by when it may have been replaced.
    """
    stream = pa.BufferOutputStream()
    with pq.ParquetWriter(
        stream, rows.schema, use_dictionary=_TEXT_COLUMNS, write_statistics=["time", *_TEXT_COLUMNS]
    ) as writer:
        if previous and previous.start < 1.5 * (previous.end - previous.start):
            stream.write(previous.content[stream.tell() : previous.end])
        start = stream.tell()
        writer.write_table(rows)
        end = stream.tell()
        if previous:
            stream.write(previous.content[end : previous.end])
    return _Layout(stream.getvalue().to_pybytes(), start, end)


class ParquetDirectory:
    def __init__(self, options: files.OutputOptions) -> None:
        self._path = path = options.path
        self._writer = secrets.token_hex(4)
        self._part_number = 0
        self._rows = SCHEMA.empty_table()
        self._layout: _Layout | None = None
        self._history = HistoryFilter(path)
        self._descriptor = self._open_directory()
        try:
            if options.state:
                self._roll_back(msgspec.json.decode(options.state, type=ParquetState))
            elif options.overwrite:
                files.revoke_world_access(self._descriptor)
                for part in self._list_parts():
                    (path / part.string).unlink()
            elif not options.is_live and any(
                pq.read_metadata(path / part.string).num_rows for part in self._list_parts()
            ):
                raise files.SeriesExistsError(path)
            else:
                self._history.scan_records(self._read_tail_keys())
            self.write([])
        except BaseException as error:
            self.close()
            if isinstance(error, pa.ArrowInvalid):
                raise InputError(f"{path} holds a damaged file: {error}") from error
            raise

    def write(self, records: Sequence[Record]) -> None:
        records = self._history.filter_records(records)
        with files.translate_write_errors(self._path):
            if not files.is_same_file(self._descriptor, self._path):
                moved, self._descriptor = self._descriptor, self._open_directory()
                os.close(moved)
            if not self._get_part_path().exists() or (records and _is_full(self._rows)):
                parts = self._list_parts()
                self._part_number = 1 + max([self._part_number, *(int(part[1]) for part in parts)])
                names = pq.read_schema(self._path / parts[0].string).names if parts else SCHEMA.names
                self._save_part(_convert_records(records, names))
            elif records:
                new_rows = _convert_records(records, self._rows.column_names)
                self._save_part(pa.concat_tables([self._rows, new_rows]), self._layout)

    def snapshot(self) -> bytes:
        return msgspec.json.encode(
            ParquetState(self._writer, self._part_number, len(self._rows), self._history.end_times)
        )

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _open_directory(self) -> int:
        if self._path.exists() and not self._path.is_dir():
            raise files.NotASeriesError(self._path)
        self._path.mkdir(0o750, exist_ok=True)
        if not self._list_parts() and any(self._path.glob("[!._]*")):
            raise files.NotASeriesError(self._path)
        return files.open_locked(self._path, os.O_RDONLY)

    def _list_parts(self) -> list[re.Match[str]]:
        names = sorted(entry.name for entry in self._path.iterdir())
        return [part for name in names if (part := _PART_NAME.fullmatch(name))]

    def _read_tail_keys(self) -> Iterator[tuple[str, datetime]]:
        tables: list[pa.Table] = []
        for part in reversed(self._list_parts()):
            tables.insert(0, pq.ParquetFile(self._path / part.string).read(["monitor", "time"]))
            if sum(map(len, tables)) >= PART_ROWS:
                break
        return ((row["monitor"], row["time"]) for table in tables for row in table.to_pylist())

    def _get_part_path(self) -> Path:
        return self._path / f"{self._part_number:08}-{self._writer}.parquet"

    def _save_part(self, rows: pa.Table, previous: _Layout | None = None) -> None:
        rows = rows.combine_chunks()
        layout = _encode_part(rows, None if _is_full(rows) else previous)
        # The temporary file is outside the directory, where Polars would reject a file of another type.
        temp_path = get_temp_path(self._path.resolve())
        mode = os.fstat(self._descriptor).st_mode & 0o664  # whoever can list the directory can read its parts
        with write_atomically(self._get_part_path(), mode=mode, temp_path=temp_path) as file:
            file.write(layout.content)
        self._rows, self._layout = rows, layout

    def _roll_back(self, state: ParquetState) -> None:
        self._writer, self._part_number = state.writer, state.part_number
        self._history.end_times = state.history_end_times
        for part in self._list_parts():
            if part[2] == self._writer and int(part[1]) > self._part_number:
                (self._path / part.string).unlink()
        if self._get_part_path().exists():
            rows = pq.ParquetFile(self._get_part_path()).read().slice(0, state.row_count)
            self._save_part(rows.cast(_convert_records([], rows.column_names).schema))
        # If another run has written since, continue after its parts, so that the names stay in time order.
        if any(int(part[1]) > self._part_number for part in self._list_parts()):
            self._part_number += 1


def _convert_records(records: Sequence[Record], column_names: list[str]) -> pa.Table:
    if unknown := set(column_names) - set(SCHEMA.names):
        raise InputError(f"A Parquet output has the unknown column {min(unknown)!r}: choose another name")
    return convert_to_table(adapt_to_columns(records, column_names)).select(column_names)
