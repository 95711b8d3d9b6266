"""Multi-line records of application logs: a line with a header, and the stack trace that follows it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import (
    Column,
    Columns,
    assemble_array,
    build_binary_array,
    cast_to_text,
    coalesce_columns,
    get_true_mask,
    take_rows,
)
from streamrare.formats.batch import RowStatus
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels.spans import NO_ROW, Spans
from streamrare.formats.lines import Lines
from streamrare.formats.state import HeldText, ParserState

MAX_CONTINUATION_BYTES = 256 << 10
EXCEPTION_TYPE = re.compile(
    rb"""(?: \s*Caused[ ]by:[ ] | Exception[ ]in[ ]thread[ ]"[^"]*"[ ]
    | \s*--->[ ] | Unhandled[ ]exception\.[ ] | [ ]{0,6} )
    ( (?:[A-Za-z_][\w$]*+(?:\.|::|\\))++ [A-Z][\w$]*+
    | (?:[A-Z]\w*)? (?:Exception|Error|Interrupt|Exit|Timeout|Iteration)
    | panic
    ) (?: : | $ | [ ][(\[] )""",
    re.VERBOSE,
)
_MAX_TYPE_BYTES = 300
_TRACE_TYPE = re.compile(
    rb"\n" + EXCEPTION_TYPE.pattern.replace(rb"\s*", rb"[ \t]*"), re.VERBOSE | re.MULTILINE
)
TRACE_FIELDS = (
    *("stack_trace", "stacktrace", "stack", "exception", "exc_info", "@x"),
    *("error.stack_trace", "error.stack", "err.stack", "exception.stacktrace"),
)
"""The keys under which JSON loggers write a stack trace."""


class Records:
    """The lines of one chunk, grouped into records.

    The constructor sets the statuses of continuation lines: NO_ROW within a record, OVERSIZE past its
    limit, and MALFORMED before the first record.

    Args:
        lines: The lines, after the application header was scanned.
        line_spans: Their spans with the header.
        state: Has the size of the previous chunk's last record; updated in place.
    """

    def __init__(self, lines: Lines, line_spans: Spans, state: ParserState) -> None:
        self._lines = replace(lines, spans=line_spans)
        is_usable = lines.statuses == 0
        is_first = is_usable & (lines.field_spans["application.time"][:, 1] != 0)
        self._first_rows = first_rows = np.flatnonzero(is_first)
        rows = np.flatnonzero(is_usable & ~is_first)
        owners = np.append(-1, first_rows)[np.searchsorted(first_rows, rows)]
        totals = np.append(0, np.cumsum(line_spans[rows, 1] - line_spans[rows, 0]))
        byte_counts = totals[1:] - totals[np.searchsorted(owners, owners)]
        byte_counts[owners < 0] += state.continuation_byte_count or 0
        is_within_limit = byte_counts <= MAX_CONTINUATION_BYTES
        lines.statuses[rows] = np.where(is_within_limit, NO_ROW, RowStatus.OVERSIZE)
        if state.continuation_byte_count is None:
            lines.statuses[rows[owners < 0]] = RowStatus.MALFORMED
        if len(first_rows):
            state.continuation_byte_count = 0
        if (
            len(rows)
            and state.continuation_byte_count is not None
            and owners[-1] == np.append(-1, first_rows)[-1]
        ):
            state.continuation_byte_count = int(byte_counts[-1])
        self._is_last_open = (
            len(first_rows) > 0 and (state.continuation_byte_count or 0) <= MAX_CONTINUATION_BYTES
        )
        is_member = is_within_limit & (owners >= 0)
        self._continuation_rows, self._owner_rows = rows[is_member], owners[is_member]

    def hold_last_record(self, held: HeldText) -> None:
        """Move the last record to `held`, since the next chunk may continue it."""
        if not self._is_last_open:
            return
        lines, first_row = self._lines, int(self._first_rows[-1])
        rows = [first_row, *self._continuation_rows[self._owner_rows == first_row].tolist()]
        held.record_lines = list(map(lines.get_text, rows))
        held.record_fields = {key: column[first_row].as_py() for key, column in lines.columns.items()}
        lines.statuses[first_row] = NO_ROW

    def join_lines(self) -> Column:
        """Return, in the first row of each record, all its lines."""
        lines = self._lines
        if not len(self._continuation_rows):
            return gather_spans(lines.data, lines.spans)
        rows = np.sort(np.append(self._first_rows, self._continuation_rows))
        line_counts = np.bincount(np.append(self._first_rows, self._owner_rows), minlength=len(lines))
        offsets = assemble_array(
            pa.int32(), len(lines) + 1, None, np.append(0, line_counts.cumsum()).astype(np.int32)
        )
        groups: Any = pa.ListArray.from_arrays(offsets, gather_spans(lines.data, lines.spans[rows]))  # type: ignore[call-overload]
        joined: Any = pc.binary_join(groups, build_binary_array([b"\n"])[0])
        return cast_to_text(joined)

    def extract_exception_types(self) -> Column:
        """Return, in the first row of each record, its first exception type, and its last if that differs."""
        lines, types_by_row = self._lines, dict[int, list[bytes]]()
        texts = gather_spans(lines.data, lines.spans[self._continuation_rows])
        is_frame = pc.match_substring_regex(texts, r"^\s+(at |File |from |\.\.\. )")
        candidates = np.flatnonzero(~get_true_mask(is_frame))
        candidate_texts: Any = take_rows(texts, candidates).to_pylist()
        for owner_row, text in zip(self._owner_rows[candidates].tolist(), candidate_texts, strict=True):
            if match := EXCEPTION_TYPE.match(text[:_MAX_TYPE_BYTES]):
                types_by_row.setdefault(owner_row, []).append(match[1])
        values = list(map(_join_types, types_by_row.values()))
        indices: NDArray[np.intp] = np.zeros(len(lines), np.intp)
        indices[list(types_by_row)] = np.arange(1, len(values) + 1)
        return take_rows(build_binary_array([None, *values]), indices)


def _join_types(types: list[bytes]) -> bytes | None:
    return b" ".join(dict.fromkeys(types[:1] + types[-1:])) or None


def extract_trace_types(columns: Columns, row_count: int) -> Column:
    """Return the exception types, as those of `Records`, of the stack traces in TRACE_FIELDS of `columns`."""
    traces = [columns[n] for n in TRACE_FIELDS if n in columns and columns[n].null_count < row_count]
    if not traces:
        return pa.nulls(row_count, pa.binary())
    encoded: Any = coalesce_columns(*traces).dictionary_encode()
    types = [_join_types(_TRACE_TYPE.findall(b"\n" + trace)) for trace in encoded.dictionary.to_pylist()]
    return build_binary_array(types).take(encoded.indices)


def prepend_held_record(lines: Lines, held: HeldText) -> None:
    """Move the record in `held` to the beginning of `lines`."""
    texts, held.record_lines = held.record_lines, []
    values, held.record_fields = held.record_fields, {}
    if not texts:
        return
    spans = np.zeros((len(texts), 3), np.int32)
    spans[:, 1] = lines.append_data(b"".join(texts)) + np.cumsum(list(map(len, texts)))
    spans[:, 0] = spans[:, 1] - list(map(len, texts))
    lines.spans = np.concatenate([spans, lines.spans])
    lines.statuses = np.concatenate([np.zeros(len(texts), np.uint8), lines.statuses])
    for key, column in lines.columns.items():
        lines.columns[key] = pa.concat_arrays([build_binary_array([values.get(key)] * len(texts)), column])
