"""The scanner of table rows, which a quoted cell may extend over several lines."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.spans import (
    DOUBLED_QUOTES,
    MALFORMED,
    NO_ROW,
    PLAIN,
    QUOTE,
    SPACE,
    TAB,
    Bytes,
    Spans,
    find_either,
    get_bounds,
    load_byte,
    peek_byte,
    skip_spaces,
    starts_with,
    store_span,
)
from streamrare.jit import jit_inline, jit_kernel
from streamrare.sources.partition import MAX_LINE_BYTES

WHOLE, LIKE_ROWS, EMPTY, RAGGED, STRAY_QUOTE, UNFINISHED = range(6)
HASH = ord("#")


@jit_inline
def _find_cell_end(data: Bytes, index: int, end: int) -> tuple[int, int]:
    """Return the index of the next undoubled quote (or `end`), and the style of the text before it."""
    style = PLAIN
    while True:
        index = find_either(data, index, end, QUOTE, QUOTE)
        if peek_byte(data, index + 1, end) != QUOTE:
            return index, style
        style = DOUBLED_QUOTES
        index += 2


@jit_inline
def _count_separators(data: Bytes, index: int, end: int, separator: int) -> int:
    count = 0
    while index < end:
        index = find_either(data, index, end, separator, separator) + 1
        count += index <= end
    return count


@jit_inline
def _scan_row(
    data: Bytes,
    lines: Spans,
    row: int,
    separator: int,
    slots: NDArray[np.int64],
    max_row_lines: int,
    has_more_input: bool,
    values: Spans,
) -> tuple[int, int]:
    """Return the outcome of the row that begins in line `row`, and its last line."""
    index, end = get_bounds(lines, row)
    last_row = row
    column = filled_count = 0
    outcome = WHOLE
    while index <= end:
        start = index = skip_spaces(data, index, end)
        is_quoted = False
        if peek_byte(data, index, end) == QUOTE:
            _, limit = get_bounds(lines, min(row + max_row_lines, len(lines)) - 1)
            stop, style = _find_cell_end(data, start + 1, limit)
            if stop == limit and has_more_input and len(lines) - row < max_row_lines:
                if limit - lines[row, 0] <= MAX_LINE_BYTES:
                    return UNFINISHED, row
            elif stop < limit and stop - lines[row, 0] <= MAX_LINE_BYTES:
                closing_row = last_row
                while lines[closing_row, 1] <= stop:
                    closing_row += 1
                _, limit = get_bounds(lines, closing_row)
                after = stop + 1 if separator == SPACE else skip_spaces(data, stop + 1, limit)
                # Two stray quotes in one column enclose a whole row's separators for each line.
                resembles_rows = closing_row > last_row and (
                    _count_separators(data, start, stop, separator)
                    == (closing_row - last_row) * (len(slots) - 1)
                )
                if (after == limit or load_byte(data, after) == separator) and not (
                    resembles_rows and separator == TAB
                ):
                    outcome = LIKE_ROWS if resembles_rows else outcome
                    style = DOUBLED_QUOTES if closing_row > last_row else style
                    is_quoted, start, index, end, last_row = True, start + 1, after, limit, closing_row
            # Most writers of tabs or of W3C logs quote nothing, so there a quote is ordinary text.
            if not is_quoted and separator != TAB and max_row_lines > 1:
                return STRAY_QUOTE, row
        if not is_quoted:
            stop = index = find_either(data, start, end, separator, separator)
            style = PLAIN
        if stop > start:
            if column >= len(slots):
                return RAGGED, row
            filled_count += 1
            if slots[column] >= 0:
                while not is_quoted and load_byte(data, stop - 1) == SPACE:
                    stop -= 1
                store_span(values, slots[column], row, start, stop, style)
        column += 1
        index += 1
    if not filled_count:
        return EMPTY, last_row
    return (outcome, last_row) if column >= len(slots) else (RAGGED, row)


@jit_kernel
def scan_delimited(
    data: Bytes,
    lines: Spans,
    row: int,
    statuses: Bytes,
    separator: int,
    header: Bytes,
    slots: NDArray[np.int64],
    max_row_lines: int,
    has_more_input: bool,
    values: Spans,
    outcomes: NDArray[np.bool_],
) -> int:
    """Scan from `row` on. Return the number of finished lines; the rest begin a row with an open quote.

    `slots` has one element per column, and `outcomes` one per outcome. A line that starts with # is a comment
    if it is no whole row, and always in a log, which has a `max_row_lines` of 1.
    """
    while row < len(lines):
        start, end = get_bounds(lines, row)
        last_row = row
        if statuses[row]:
            pass
        elif (
            start == end
            or (max_row_lines == 1 and load_byte(data, start) == HASH)
            or (end - start == len(header) and starts_with(data, start, end, header))
        ):
            statuses[row] = NO_ROW
        else:
            outcome, last_row = _scan_row(
                data, lines, row, separator, slots, max_row_lines, has_more_input, values
            )
            if outcome == UNFINISHED:
                break
            if outcome == EMPTY or (outcome > EMPTY and load_byte(data, start) == HASH):
                statuses[row] = NO_ROW
            elif outcome > EMPTY:
                statuses[row] = MALFORMED
            outcomes[outcome] |= statuses[row] != NO_ROW
            lines[row, 1] = lines[last_row, 1]
            for inner_row in range(row + 1, last_row + 1):
                statuses[inner_row] = NO_ROW
                lines[inner_row, 0] = lines[inner_row, 1]
        row = last_row + 1
    return row
