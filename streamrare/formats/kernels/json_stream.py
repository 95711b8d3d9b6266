"""Finding the ends of JSON values in a stream that is cut anywhere, and copying each value as one line."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.spans import (
    BACKSLASH,
    CLOSE,
    COLON,
    COMMA,
    NEWLINE,
    OPEN,
    QUOTE,
    SPACE,
    Bytes,
    copy_bytes,
    find_either,
    load_byte,
)
from streamrare.jit import jit_kernel

OPEN_OBJECT, CLOSE_OBJECT = b"{}"
DEPTH, OBJECT_BITS, PREVIOUS, STRING_STATE = CURSOR_FIELDS = range(4)
"""A cursor: the nesting depth, a bit for each level that is an object, the last byte, and a string state."""
OUTSIDE, IN_STRING, AFTER_BACKSLASH = range(3)
_TRACKED_DEPTH_MASK = (1 << 61) - 1


@jit_kernel
def copy_json_values(
    data: Bytes, index: int, cursor: NDArray[np.int64], is_single: bool, text: Bytes
) -> tuple[int, int]:
    """Copy the container at `index` and, unless `is_single`, the objects after it. Return the index and size.

    A newline follows each finished value, so `text` needs twice the remaining size of `data`. A damaged
    value ends at a line break in a string, or before a `{` that cannot be a part of it.
    """
    depth, object_bits, previous, string_state = cursor[0], cursor[1], cursor[2], cursor[3]
    size = index * 0
    while index < len(data):
        code = load_byte(data, index)
        is_damaged = False
        if string_state != OUTSIDE:
            is_damaged = code == NEWLINE
            if string_state == IN_STRING and code != QUOTE and code != BACKSLASH and not is_damaged:
                stop = find_either(data, index, len(data), QUOTE, BACKSLASH)
                stop = find_either(data, index, stop, NEWLINE, NEWLINE)
                copy_bytes(text, size, data, index, stop - index)
                index, size = stop, size + stop - index
                continue
            if string_state == AFTER_BACKSLASH:
                string_state = IN_STRING
            else:
                string_state = OUTSIDE if code == QUOTE else AFTER_BACKSLASH
        elif depth == 0 and code != OPEN_OBJECT and not is_single:
            if code > SPACE and code != COMMA and code != OPEN and code != CLOSE:
                break
            index += 1
            continue
        elif code <= SPACE:
            text[size] = SPACE
            size += size == 0 or text[size - 1] != SPACE
            index += 1
            continue
        elif code | 32 == OPEN_OBJECT:  # or a bracket
            follows_delimiter = (previous == COLON) | (previous == OPEN) or (
                previous == COMMA and not object_bits & 1
            )
            is_damaged = depth > 0 and code == OPEN_OBJECT and not follows_delimiter
            depth, object_bits = depth + 1, (object_bits << 1 | (code == OPEN_OBJECT)) & _TRACKED_DEPTH_MASK
        elif code | 32 == CLOSE_OBJECT:
            depth, object_bits = depth - 1, object_bits >> 1
        elif code == QUOTE:
            string_state = IN_STRING
        if is_damaged:
            depth, string_state = 0, OUTSIDE
        else:
            text[size] = previous = code
            index, size = index + 1, size + 1
        if depth == 0:
            text[size] = NEWLINE
            size += 1
            if is_single:
                break
    cursor[0], cursor[1], cursor[2], cursor[3] = depth, object_bits, previous, string_state
    return index, size
