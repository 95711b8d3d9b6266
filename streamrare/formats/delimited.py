"""Tables: CSV, TSV, and Zeek and W3C logs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrare.arrow_text import Columns
from streamrare.formats.columns import gather_spans
from streamrare.formats.header import TableLayout, parse_fields_directive
from streamrare.formats.kernels.delimited import LIKE_ROWS, RAGGED, STRAY_QUOTE, UNFINISHED, scan_delimited
from streamrare.formats.kernels.spans import NO_ROW, to_byte_array
from streamrare.formats.lines import Lines

MAX_ROW_LINES = 10_000
_WARNINGS = {
    STRAY_QUOTE: "a row with a stray quote is malformed; double a quote inside a quoted cell, and close it",
    LIKE_ROWS: "a quoted cell holds lines that look like rows; they count as one, so look for a stray quote",
    RAGGED: "a row with more or fewer cells than the header is malformed",
}


@dataclass(frozen=True, slots=True)
class TableScan:
    columns: Columns
    unfinished_row: bytes
    """The lines of a last row whose quote is still open. They belong before the next chunk."""
    warnings: list[str]
    layout: TableLayout
    """The layout for the next chunk, which a `#Fields` line may have changed."""


def scan_table(
    lines: Lines, names: Sequence[str], layout: TableLayout, lines_read: int | None, is_last: bool
) -> TableScan:
    """Decode the rows of a table. A row with several lines widens the span of its first, and drops the rest.

    Args:
        lines: The lines. Their statuses are updated.
        names: The columns to return. One that the layout lacks is null.
        layout: From `detect_header`, or from the scan of the previous chunk.
        lines_read: How many lines of the input precede these, or None if the preamble cannot be among them.
        is_last: Nothing follows, so an open quote is a stray one.

    Returns:
        The binary columns, and what the next call needs.
    """
    if lines_read is not None:
        lines.statuses[: max(layout.preamble_line_count - lines_read, 0)] = NO_ROW
    values = np.zeros((len(names), len(lines.spans), 3), np.int32)
    outcomes = np.zeros(UNFINISHED, bool)
    sections = _find_sections(lines, layout) if layout.has_directives else {0: layout}
    for (start, layout), stop in zip(sections.items(), [*list(sections)[1:], len(lines.spans)], strict=True):
        finished_count = _scan_section(lines, start, stop, names, layout, is_last, values, outcomes)
    unfinished_row = b""
    if finished_count < len(lines.spans):
        unfinished_row = lines.data[lines.spans[finished_count, 0] :].tobytes()
        lines.statuses[finished_count:] = NO_ROW
    if layout.has_directives and len(lines.data):
        values[(values[..., 1] - values[..., 0] == 1) & (lines.data[values[..., 0]] == ord("-"))] = 0
    columns = {name: gather_spans(lines.data, spans) for name, spans in zip(names, values, strict=True)}
    return TableScan(
        columns, unfinished_row, [text for outcome, text in _WARNINGS.items() if outcomes[outcome]], layout
    )


def _find_sections(lines: Lines, layout: TableLayout) -> dict[int, TableLayout]:
    """Return the layout from each row on at which it changes, as it does when a server is reconfigured."""

    def get_text(row: int) -> bytes:
        return lines.data[lines.spans[row, 0] : lines.spans[row, 1]].tobytes()

    rows = np.flatnonzero((lines.statuses == 0) & (lines.spans[:, 1] > lines.spans[:, 0]))
    is_directive = lines.data[lines.spans[rows, 0]] == ord("#")
    sections = {0: layout}
    for row in rows[is_directive].tolist():
        if (declared := parse_fields_directive(get_text(row))) and declared.fields != layout.fields:
            sections[row] = layout = declared
    # CloudFront separates the names with spaces and the cells with tabs.
    data_rows = rows[~is_directive]
    for start, layout in sections.items():
        for row in data_rows[np.searchsorted(data_rows, start) :][:1]:
            if layout.separator == " " and get_text(row).count(b"\t") >= len(layout.fields) - 1:
                sections[start] = TableLayout(layout.fields, "\t", has_directives=True)
    return sections


def _scan_section(
    lines: Lines,
    start: int,
    stop: int,
    names: Sequence[str],
    layout: TableLayout,
    is_last: bool,
    values: NDArray[np.int32],
    outcomes: NDArray[np.bool_],
) -> int:
    slots = np.full(len(layout.fields), -1)
    columns = {name: column for column, name in reversed(list(enumerate(layout.fields)))}
    for slot, name in enumerate(names):
        if name in columns:
            slots[columns[name]] = slot
    return scan_delimited(
        lines.data,
        lines.spans[:stop],
        start,
        lines.statuses,
        np.uint8(ord(layout.separator)),  # type: ignore[arg-type]
        to_byte_array(layout.header_line),
        slots,
        1 if layout.has_directives else MAX_ROW_LINES,
        not is_last,
        values,
        outcomes,
    )
