"""Read a series, also one that is being written or that a spreadsheet has saved."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.records import Record
from streamrare.sinks.encodings import unescape_cell
from streamrare.sinks.schema import SCHEMA, convert_to_table

logger = logging.getLogger(__name__)

_BATCH_RECORDS = 2000
_HEADER = re.compile(r"(?=.*\btype\b)(?=.*\btime\b)(?=.*\bmonitor\b).*?([,;\t|])", re.IGNORECASE)
# The other columns may be absent, and are then unknown. Without these, the plots would mislead.
_REQUIRED_COLUMNS = ("type", "time", "monitor", "group", "events", "distinct", "alphabet", "alphabet_high")

_TEXT_COLUMNS = ("monitor", "rule", "message", "shape")
_LIST_COLUMNS = tuple(field.name for field in SCHEMA if pa.types.is_list(field.type))
_FLOAT_COLUMNS = tuple(field.name for field in SCHEMA if field.type == pa.float64())


class _MissingColumnError(Exception):
    pass


def _require_columns(names: Sequence[str]) -> None:
    if missing := [name for name in _REQUIRED_COLUMNS if name not in names]:
        raise _MissingColumnError(f"it has no column {missing[0]}")


def _read_text_table(path: Path, parse_records: Callable[[Iterator[str]], Iterator[Record]]) -> pa.Table:
    line_number, line = 0, ""

    def count_lines(file: Iterable[str]) -> Iterator[str]:
        nonlocal line_number, line
        for line in file:
            line_number += 1
            yield line

    def read_records(file: Iterable[str]) -> Iterator[Record]:
        try:
            yield from parse_records(count_lines(file))
        except (ValueError, csv.Error, RecursionError) as error:
            if line_number == 1 or line.endswith("\n"):
                cause = escape_for_message(str(error), 200)
                raise InputError(
                    f"Line {line_number} of {path} is not a streamrare record: {cause}"
                ) from None
            logger.warning("Leaving out the unfinished last line of %s", path)

    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        batches = batched(read_records(file), _BATCH_RECORDS, strict=False)
        return pa.concat_tables([SCHEMA.empty_table(), *map(convert_to_table, batches)])


def _parse_json_records(lines: Iterator[str]) -> Iterator[Record]:
    decoder = msgspec.json.Decoder(Record, strict=False)
    return (decoder.decode(line) for line in lines if not line.isspace())


def _parse_csv_record(names: Sequence[str], cells: Sequence[str | None], has_decimal_comma: bool) -> Record:
    if len(cells) != len(names):
        raise ValueError(f"it has {len(cells)} cells under {len(names)} headings")
    row = dict(zip(names, cells, strict=True))
    fields: dict[str, object] = {name: text for name, cell in row.items() if cell and (text := cell.strip())}
    for name in _TEXT_COLUMNS:
        if name in fields:
            fields[name] = unescape_cell(str(fields[name]))
    # We write nothing for no group and "" for an empty one, but a spreadsheet may quote every cell.
    if (group := row["group"]) is not None and (group or None in cells):
        fields["group"] = unescape_cell(group)
    for name in _LIST_COLUMNS:
        if name in fields:
            fields[name] = msgspec.json.decode(unescape_cell(str(fields[name])))
    if has_decimal_comma:
        fields |= {name: str(fields[name]).replace(",", ".") for name in _FLOAT_COLUMNS if name in fields}
    record: Record = msgspec.convert(fields, Record, strict=False)
    return record


def _parse_csv_records(lines: Iterator[str]) -> Iterator[Record]:
    header = next(filter(None, map(_HEADER.match, lines)), None)
    if header is None:
        raise _MissingColumnError("no line of UTF-8 text names the columns type, time and monitor")
    rows = csv.reader(
        chain([header.string], lines),
        delimiter=header[1],
        quoting=csv.QUOTE_NOTNULL,
        skipinitialspace=True,
        strict=True,
    )
    headings = next(rows)
    names = ["_".join(re.findall(r"[a-z]+", (heading or "").lower())) for heading in headings]
    _require_columns(names)
    for cells in rows:
        # Series joined with `cat` repeat their header.
        if any(cell and cell.strip() for cell in cells) and cells != headings:
            yield _parse_csv_record(names, cells, has_decimal_comma=header[1] == ";")


def _read_parquet_table(path: Path) -> pa.Table:
    parts = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    tables = [SCHEMA.empty_table()]
    for part in parts:
        with part.open("rb") as file:
            table = pq.ParquetFile(file).read()
        _require_columns(table.column_names)
        known = [field for field in SCHEMA if field.name in table.column_names]
        tables.append(table.select([field.name for field in known]).cast(pa.schema(known)))
    return pa.concat_tables(tables, promote_options="default")


_READERS_BY_SUFFIX: dict[str, Callable[[Path], pa.Table]] = {
    ".jsonl": lambda path: _read_text_table(path, _parse_json_records),
    ".csv": lambda path: _read_text_table(path, _parse_csv_records),
    ".parquet": _read_parquet_table,
}


def read_series(path: Path) -> pa.Table:
    """Return every record of `path` in the order written. `series.csv.1` is read as CSV.

    Raises:
        InputError: `path` cannot be read or is not a series.
    """
    suffixes = re.findall(r"\.[a-z]+", path.name.lower())
    reader = _READERS_BY_SUFFIX.get(suffixes[-1] if suffixes else "")
    if reader is None:
        raise InputError(f"Cannot tell how to read {path}: a series ends in {', '.join(_READERS_BY_SUFFIX)}")
    try:
        return reader(path)
    except _MissingColumnError as error:
        raise InputError(f"{path} is not a streamrare series: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}") from None
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path}: {escape_for_message(str(error), 200)}") from None
