"""From a buffer to the spans of its lines."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.spans import (
    BLOCK,
    NEWLINE,
    NO_ROW,
    RETURN,
    SPACE,
    Bytes,
    Spans,
    count_trailing_zeros,
    get_bounds,
    load_byte,
    match_block,
    skip_blanks,
    starts_with,
    to_byte_array,
)
from streamrare.jit import count_bits, jit_kernel

BYTE_ORDER_MARK = to_byte_array(b"\xef\xbb\xbf")
(ESCAPE,) = to_byte_array(b"\x1b")


@jit_kernel
def find_newlines(data: Bytes, index: int, newlines: NDArray[np.int32], count: int) -> tuple[int, int, bool]:
    """Append to `newlines[:count]` until it is nearly full.

    Returns the index up to which `data` was read, the new count, and whether an ESC byte was passed.
    """
    escapes = 0
    while index + 2 * BLOCK <= len(data) and count + 2 * BLOCK <= len(newlines):
        mask = match_block(data, index, NEWLINE) | match_block(data, index + BLOCK, NEWLINE) << BLOCK
        escapes |= match_block(data, index, ESCAPE) | match_block(data, index + BLOCK, ESCAPE)
        match_count = count_bits(mask, mask)
        # Writing one index unconditionally avoids an unpredictable branch.
        newlines[count] = index + count_trailing_zeros(mask)
        for extra in range(1, match_count):
            mask &= mask - 1
            newlines[count + extra] = index + count_trailing_zeros(mask)
        count += match_count
        index += 2 * BLOCK
    while index < len(data) and count + 2 * BLOCK <= len(newlines):
        newlines[count] = index
        count += load_byte(data, index) == NEWLINE
        escapes |= load_byte(data, index) == ESCAPE
        index += 1
    return index, count, escapes != 0


@jit_kernel
def trim_lines(data: Bytes, lines: Spans, statuses: Bytes) -> None:
    """Drop a byte-order mark, trailing spaces and the line ending, and mark blank lines as NO_ROW."""
    for row in range(len(lines)):
        start, end = get_bounds(lines, row)
        if starts_with(data, start, end, BYTE_ORDER_MARK):
            start += len(BYTE_ORDER_MARK)
        while end > start and load_byte(data, end - 1) in (RETURN, SPACE, NEWLINE):
            end -= 1
        if skip_blanks(data, start, end) == end and not statuses[row]:
            statuses[row] = NO_ROW
        lines[row, 0] = start
        lines[row, 1] = end
