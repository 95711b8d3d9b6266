"""The prefixes that container runtimes and tools put before a program's line."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.spans import (
    EQUALS,
    MALFORMED,
    PLAIN,
    RETURN,
    SPACE,
    Bytes,
    Spans,
    find_either,
    get_bounds,
    load_byte,
    peek_byte,
    skip_spaces,
    starts_with,
    store_span,
    to_byte_array,
)
from streamrare.jit import jit_kernel

STDOUT, STDERR = to_byte_array(b" stdout "), to_byte_array(b" stderr ")
PARTIAL, FULL = to_byte_array(b"PF")
BRACE, CLOSING_BRACE = to_byte_array(b"{}")
EMPTY_LIST = to_byte_array(b" []")
TIME, STREAM = PLAIN, PLAIN + 1


@jit_kernel
def scan_cri(data: Bytes, lines: Spans, statuses: Bytes, values: Spans, is_partial: Bytes) -> None:
    """Store the time and the stream of `time stream P|F text`, and narrow each line to its text."""
    for row in range(len(lines)):
        start, end = get_bounds(lines, row)
        end -= end > start and load_byte(data, end - 1) == RETURN
        stop = find_either(data, start, end, SPACE, SPACE)
        tag = stop + len(STDOUT)
        flag = peek_byte(data, tag, end)
        if (starts_with(data, stop, end, STDOUT) or starts_with(data, stop, end, STDERR)) and flag in (
            PARTIAL,
            FULL,
        ):
            store_span(values, TIME, row, start, stop, PLAIN)
            store_span(values, STREAM, row, stop + 1, tag - 1, PLAIN)
            is_partial[row] = flag == PARTIAL
            lines[row, 0] = min(find_either(data, tag, end, SPACE, SPACE) + 1, end)
            lines[row, 1] = end
        elif not statuses[row]:
            statuses[row] = MALFORMED


@jit_kernel
def narrow_to_objects(data: Bytes, lines: Spans, statuses: Bytes) -> None:
    """Narrow each line to the JSON object that follows other text and ends it. Mark the others MALFORMED."""
    for row in range(len(lines)):
        start, end = get_bounds(lines, row)
        if end - start > len(EMPTY_LIST) and starts_with(data, end - len(EMPTY_LIST), end, EMPTY_LIST):
            end -= len(EMPTY_LIST)  # Monolog's empty `extra`
        index = end
        if end > start and load_byte(data, end - 1) == CLOSING_BRACE:
            index = find_either(data, start, end, BRACE, BRACE)
        if start < index < end and load_byte(data, index - 1) != EQUALS:
            lines[row, 0], lines[row, 1] = index, end
        else:
            statuses[row] = MALFORMED


@jit_kernel
def scan_prefix(
    data: Bytes, lines: Spans, literals: Bytes, offsets: NDArray[np.int64], values: Spans
) -> None:
    """Match literals with one word between each two, store the words, and narrow each line to the remainder.

    Literal i is `literals[offsets[i]:offsets[i + 1]]`. A space that does not end its literal matches a run of
    spaces. A line that does not match is unchanged.
    """
    for row in range(len(lines)):
        index, end = get_bounds(lines, row)
        is_match = True
        for slot in range(len(values) + 1):
            for position in range(offsets[slot], offsets[slot + 1]):
                if literals[position] != SPACE or index < end:  # a final space may have been trimmed
                    is_match &= peek_byte(data, index, end) == literals[position]
                    index = min(index + 1, end)
                if literals[position] == SPACE and position + 1 < offsets[slot + 1]:
                    index = skip_spaces(data, index, end)
            if is_match and slot < len(values):
                index = skip_spaces(data, index, end) if slot else index
                stop = find_either(data, index, end, literals[offsets[slot + 1]], SPACE)
                store_span(values, slot, row, index, stop, PLAIN)
                is_match, index = stop > index, stop
        if is_match:
            lines[row, 0] = index
        else:
            for slot in range(len(values)):
                values[slot, row, 0] = values[slot, row, 1] = 0
