"""Records as JSON lines or CSV. In both, one record is exactly one line."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Protocol

import msgspec

from streamrare.escaping import CONTROL_PATTERN, escape_controls
from streamrare.records import AlertRecord, EstimateRecord, Record
from streamrare.sinks.text import format_explanation

COLUMNS = tuple(dict.fromkeys(("type", *EstimateRecord.__struct_fields__, *AlertRecord.__struct_fields__)))

encode_json_lines = msgspec.json.Encoder().encode_lines

# A spreadsheet evaluates a cell that starts like a formula, and in many locales a semicolon starts a cell.
# Escaping the apostrophe too makes the escape reversible. A bare dash or negative number is harmless.
_FORMULA = re.compile(r"""(^|;)(?="*['=+@-])(?!-[\d.]*$)""")
_FORMULA_ESCAPE = re.compile(r"(^|;)'")
_JSON_PREFIXES = (b'{"type":"estimate","time":"', b'{"type":"alert","time":"')
_MAX_KEY_BYTES = 4096
_CSV_HEADER = ",".join(COLUMNS).encode() + b"\n"
_CSV_PREFIX = b"type,time,monitor,group,events,"


class Encoding(Protocol):
    """The format of one open file."""

    header: bytes

    def __init__(self, head: bytes) -> None:
        """Raise `ValueError` unless `head`, the first bytes of the file, is empty or starts a series."""

    def encode_records(self, records: Sequence[Record]) -> bytes: ...

    def is_complete_line(self, line: bytes) -> bool:
        """Return whether `line`, which lacks its newline, is a complete record."""

    def decode_key(self, line: bytes) -> tuple[str, datetime]:
        """Return the monitor and time of the record in `line`, or raise `ValueError`."""


class _RecordKey(msgspec.Struct):
    monitor: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]


class JsonLinesEncoding:
    header = b""

    def __init__(self, head: bytes) -> None:
        if not any(prefix.startswith(head[: len(prefix)]) for prefix in _JSON_PREFIXES):
            raise ValueError("the first line is not a record")

    def encode_records(self, records: Sequence[Record]) -> bytes:
        return encode_json_lines(records)

    def is_complete_line(self, line: bytes) -> bool:
        try:
            msgspec.json.decode(line)
        except ValueError:
            return False
        return True

    def decode_key(self, line: bytes) -> tuple[str, datetime]:
        key = msgspec.json.decode(line, type=_RecordKey)
        return key.monitor, key.time


class CsvEncoding:
    """A file keeps the columns of its header, so one from an earlier release stays a single table."""

    def __init__(self, head: bytes) -> None:
        self.header = _CSV_HEADER if _CSV_HEADER.startswith(head) else head.partition(b"\n")[0] + b"\n"
        self._columns = self.header.decode().strip().split(",")
        if not self.header.startswith(_CSV_PREFIX) or not set(self._columns) <= set(COLUMNS):
            raise ValueError("the first line is not the header of a series")

    def encode_records(self, records: Sequence[Record]) -> bytes:
        rows = map(_convert_to_cells, adapt_to_columns(records, self._columns))
        text = io.StringIO()
        # Quoting every string distinguishes an empty group from no group.
        writer = csv.writer(text, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
        writer.writerows(map(row.get, self._columns) for row in rows)
        return text.getvalue().encode()

    def is_complete_line(self, line: bytes) -> bool:
        try:
            return len(next(csv.reader([line.decode(errors="replace")], strict=True))) == len(self._columns)
        except csv.Error:
            return False

    def decode_key(self, line: bytes) -> tuple[str, datetime]:
        cells = next(csv.reader([line[:_MAX_KEY_BYTES].decode(errors="replace")]), [])
        key = msgspec.convert(dict(zip(self._columns, cells, strict=False)), _RecordKey)
        return unescape_cell(key.monitor), key.time


def adapt_to_columns(records: Sequence[Record], columns: Collection[str]) -> Sequence[Record]:
    """For a series whose `columns` lack `explanation`, append each alert's explanation to its message."""
    if "explanation" in columns:
        return records
    return [
        msgspec.structs.replace(record, message=f"{record.message} {format_explanation(record)}".rstrip())
        if isinstance(record, AlertRecord)
        else record
        for record in records
    ]


def unescape_cell(cell: str) -> str:
    """Remove the apostrophes that keep a spreadsheet from evaluating `cell`."""
    return _FORMULA_ESCAPE.sub(r"\1", cell) if "'" in cell else cell


@lru_cache(maxsize=4096)
def _escape_cell(text: str | None) -> str | None:
    return text and _FORMULA.sub(r"\1'", escape_controls(text))


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _convert_to_cells(record: Record) -> dict[str, object]:
    row = msgspec.structs.asdict(record)
    row["type"] = record.__struct_config__.tag
    row["time"] = msgspec.to_builtins(record.time)
    row["monitor"], row["group"] = _escape_cell(record.monitor), _escape_cell(record.group)
    if isinstance(record, EstimateRecord):
        row["atoms"], row["weights"] = _encode_json(record.atoms), _encode_json(record.weights)
        return row
    row["examples"] = list(map(escape_controls, record.examples))
    row |= {name: _escape_cell(row[name]) for name in ("rule", "message", "shape")}
    for name in ("examples", "explanation", "related"):
        # The escape `\x9b` would not be valid JSON.
        text = CONTROL_PATTERN.sub(lambda control: f"\\u{ord(control[0]):04x}", _encode_json(row[name]))
        row[name] = _escape_cell(text)
    return row
