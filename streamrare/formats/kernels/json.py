"""The scanner of JSON lines: it validates each line and emits the entries of `key_table`."""

from streamrare.formats.kernels.key_table import (
    CHILD_LINK,
    FLAGS,
    HAS_REQUESTED_CHILD,
    NODE_SIZE,
    ROOT,
    SIBLING_LINK,
    UNKNOWN,
    Integers,
    append_entry,
    follow_link,
    intern_key,
    store_link,
)
from streamrare.formats.kernels.spans import (
    CLOSE,
    COLON,
    COMMA,
    DASH,
    DOT,
    MALFORMED,
    PLAIN,
    QUOTE,
    SPACE,
    SPACED_JSON,
    Bytes,
    Spans,
    find_closing_quote,
    get_bounds,
    is_digit,
    load_byte,
    peek_byte,
    skip_blanks,
    skip_digits,
    starts_with,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

OPEN_OBJECT, EXPONENT, PLUS = b"{e+"
DIGITS = to_byte_array(b"0123456789")
TRUE, FALSE, NULL, NAN, INFINITY = map(to_byte_array, (b"true", b"false", b"null", b"NaN", b"Infinity"))
FRAME_SIZE = 6
"""Integers on the stack for each level of nesting."""


@jit_inline
def _skip_scalar(data: Bytes, start: int, end: int) -> tuple[int, bool]:
    """Return the end of a number or keyword (`start` if there is none), and whether it is not null."""
    index = start + (peek_byte(data, start, end) == DASH)
    if is_digit(peek_byte(data, index, end)):
        index = skip_digits(data, index + 1, end)
        if peek_byte(data, index, end) == DOT:
            index = skip_digits(data, index + 1, end)
        if peek_byte(data, index, end) | 32 == EXPONENT:
            sign = peek_byte(data, index + 1, end)
            index = skip_digits(data, index + (1 + (sign == PLUS) + (sign == DASH)), end)
        return index if is_digit(load_byte(data, index - 1)) else start, True
    if starts_with(data, index, end, INFINITY):
        return index + len(INFINITY), True
    if starts_with(data, start, end, TRUE):
        return start + len(TRUE), True
    if starts_with(data, start, end, FALSE):
        return start + len(FALSE), True
    if starts_with(data, start, end, NULL):
        return start + len(NULL), False
    return start + len(NAN) * starts_with(data, start, end, NAN), False


@jit_inline
def _scan_object(
    data: Bytes,
    index: int,
    end: int,
    collect_leaves: bool,
    nodes: Integers,
    buckets: Integers,
    paths: Bytes,
    stack: Integers,
    entries: Integers,
    count: int,
) -> int:
    """Append the entries of one line. Return the new entry count, or -1 unless it is one whole object."""
    # The open container has a closing byte, a node (UNKNOWN if it is not tracked) and an element count.
    depth = closer = element_count = index * 0
    parent = node = ROOT
    while True:
        first, link = peek_byte(data, index, end), SIBLING_LINK
        if first == QUOTE:
            stop, style = find_closing_quote(data, index + 1, end)
            count = append_entry(entries, count, nodes, node, collect_leaves, index + 1, stop, style)
            index = stop + 1
        elif first | 32 == OPEN_OBJECT:  # or a bracket
            if depth == len(stack):
                return -1
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = closer, parent, element_count
            stack[depth, 3], stack[depth, 4], stack[depth, 5] = collect_leaves, node, index
            collect_leaves &= first == OPEN_OBJECT
            parent = node if collect_leaves or nodes[node, FLAGS] & HAS_REQUESTED_CHILD else UNKNOWN
            closer, element_count, link = first + 2, 0, CHILD_LINK
            depth += 1
            index += 1
        elif first <= SPACE and skip_blanks(data, index, end) > index:
            index = skip_blanks(data, index, end)
            continue
        else:
            stop, is_valid = _skip_scalar(data, index, end)
            if stop == index:
                return -1
            count = append_entry(
                entries, count, nodes, node, collect_leaves, index * is_valid, stop * is_valid, PLAIN
            )
            index = stop

        # Close containers, up to the next value.
        while True:
            is_first, link, context = (
                link == CHILD_LINK,
                node * NODE_SIZE + link,
                parent << 1 | (closer != CLOSE),
            )
            length, node = follow_link(data, index, end, nodes, link, context)
            if length:
                index += length
                break
            start, index = index, skip_blanks(data, index, end)
            if peek_byte(data, index, end) == closer:
                depth, index = depth - 1, index + 1
                if depth == 0:
                    return count if skip_blanks(data, index, end) == end else -1
                collect_leaves, node, link = stack[depth, 3] != 0, stack[depth, 4] + 0, SIBLING_LINK
                is_leaf = collect_leaves and (is_first or closer == CLOSE)
                count = append_entry(
                    entries, count, nodes, node, is_leaf, stack[depth, 5] + 0, index, SPACED_JSON
                )
                closer, parent, element_count = stack[depth, 0], stack[depth, 1] + 0, stack[depth, 2]
                continue
            if not is_first and peek_byte(data, index, end) != COMMA:
                return -1
            index, node = skip_blanks(data, index + (not is_first), end), UNKNOWN
            if closer == CLOSE:
                if parent != UNKNOWN and element_count < len(DIGITS):
                    node = intern_key(
                        DIGITS, element_count, element_count + 1, PLAIN, parent, nodes, buckets, paths
                    )
                element_count += 1
                break
            stop, style = find_closing_quote(data, index + 1, end)
            colon = skip_blanks(data, stop + 1, end)
            if peek_byte(data, index, end) != QUOTE or peek_byte(data, colon, end) != COLON:
                return -1
            if parent != UNKNOWN:
                node = intern_key(data, index + 1, stop, style, parent, nodes, buckets, paths)
            index = skip_blanks(data, colon + 1, end)
            store_link(data, start, index, nodes, link, context, node)
            break


@jit_kernel
def scan_json_lines(
    data: Bytes,
    lines: Spans,
    statuses: Bytes,
    collect_leaves: bool,
    nodes: Integers,
    buckets: Integers,
    paths: Bytes,
    entries: Integers,
    row_ends: Integers,
    stack: Integers,
) -> None:
    """Emit the requested values of each line and, with `collect_leaves`, every leaf. A list is one leaf."""
    count = row_ends[0] = len(lines) * 0
    for row in range(len(lines)):
        if not statuses[row]:
            start, end = get_bounds(lines, row)
            start = skip_blanks(data, start, end)
            new_count = -1
            if peek_byte(data, start, end) == OPEN_OBJECT:
                new_count = _scan_object(
                    data, start, end, collect_leaves, nodes, buckets, paths, stack, entries, count
                )
            if new_count < 0:
                statuses[row] = MALFORMED
            count = max(count, new_count)
        row_ends[row + 1] = count
