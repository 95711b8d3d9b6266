"""The scanner of key=value pairs: logfmt, and pairs joined by commas, semicolons or bars."""

from typing import cast

from streamrare.formats.kernels.key_table import (
    NODE_SIZE,
    ROOT,
    SIBLING_LINK,
    Integers,
    append_entry,
    follow_link,
    intern_key,
    store_link,
)
from streamrare.formats.kernels.spans import (
    BLOCK,
    CLOSE,
    COLON,
    COMMA,
    EQUALS,
    MALFORMED,
    PLAIN,
    QUOTE,
    SPACE,
    TAB,
    Bytes,
    Spans,
    find_closing_quote,
    find_either,
    get_bounds,
    load_byte,
    match_block,
    peek_byte,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

PAIR_CONTEXT = ROOT + 1
SEMICOLON, BAR = cast(list[int], list(to_byte_array(b";|")))
_BRACKETS = dict(zip(b"([{", b")]}", strict=True))
CLOSERS = to_byte_array(bytes(_BRACKETS.get(code, 0) for code in range(256)))
IS_BRACKET = to_byte_array(bytes(code in b"()[]{}" for code in range(256)))
IS_KEY_BYTE = to_byte_array(bytes(code > 32 and code not in b'"=?&,;|' for code in range(256)))


@jit_inline
def _is_separator(code: int) -> bool:
    return (code == COMMA) | (code == SEMICOLON) | (code == BAR)


@jit_kernel
def _skip_brackets(data: Bytes, start: int, end: int, closer: int) -> tuple[int, int]:
    """Return the start and the closer of the key in `Login(user` or `[41]:user`. `a[0]` is a whole key."""
    bracket = end - 1
    while bracket > start and not load_byte(IS_BRACKET, load_byte(data, bracket)):
        bracket -= 1
    code = load_byte(data, bracket)
    if load_byte(CLOSERS, code) and bracket + 1 < end:
        return bracket + 1, load_byte(CLOSERS, code)
    if code == CLOSE and bracket + 2 < end and load_byte(data, bracket + 1) == COLON:
        return bracket + 2, 0
    return start, closer


@jit_inline
def _find_key(data: Bytes, index: int, end: int) -> tuple[int, int, int]:
    """Return the bounds of the next key (or `end`), and the closer of a bracket before it (or 0)."""
    while index < end:
        closer = load_byte(CLOSERS, load_byte(data, index))
        start = index = index + (closer != 0)
        while load_byte(IS_KEY_BYTE, peek_byte(data, index, end)):
            index += 1
        code = peek_byte(data, index, end)
        if index > start and code == EQUALS:
            key_start, key_closer = _skip_brackets(data, start, index, closer + index * 0)
            return key_start, index, key_closer
        index = 1 + (
            index if code <= SPACE or _is_separator(code) else find_either(data, index, end, SPACE, TAB)
        )
    return end, end, 0


@jit_inline
def _find_separator(data: Bytes, start: int, stop: int, end: int) -> int:
    """Return the index of the separator before the next key, or `end`. A `=` before `stop` may be text."""
    while True:
        equals = index = find_either(data, start, end, EQUALS, EQUALS)
        if equals == end:
            return end
        while index > start and load_byte(IS_KEY_BYTE, load_byte(data, index - 1)):
            index -= 1
        has_key = index < equals
        while index > start and load_byte(data, index - 1) == SPACE:
            index -= 1
        if has_key and index > start and _is_separator(load_byte(data, index - 1)):
            return index - 1
        if equals >= stop:
            return end
        start = equals + 1


@jit_inline
def _may_hold_separator(data: Bytes, start: int, end: int) -> bool:
    """Return False if `data[start:end]` certainly has no `,`, `;` or `|`."""
    if end - start > BLOCK or start + BLOCK > len(data):
        return True
    found = (
        match_block(data, start, COMMA) | match_block(data, start, SEMICOLON) | match_block(data, start, BAR)
    )
    return found & ((1 << end - start) - 1) != 0


@jit_kernel
def scan_pair_lines(
    data: Bytes,
    lines: Spans,
    statuses: Bytes,
    collect_leaves: bool,
    nodes: Integers,
    buckets: Integers,
    paths: Bytes,
    entries: Integers,
    row_ends: Integers,
) -> None:
    """Emit the requested pairs of each line or, with `collect_leaves`, all. Other words are skipped.

    A line needs one pair, and its quotes closed. Punctuation separates the pairs of a line only if it
    follows the first one, so a later logfmt value such as `a=1,b=2` stays whole.
    """
    count = row_ends[0] = len(lines) * 0
    for row in range(len(lines)):
        index, end = get_bounds(lines, row)
        previous, closer, is_punctuated, word_end = ROOT, 0, False, index
        if statuses[row]:
            index = end
        while index < end:
            link = previous * NODE_SIZE + SIBLING_LINK
            length, node = follow_link(data, index, end, nodes, link, PAIR_CONTEXT)
            start = index + length
            if not length:
                key_start, key_end, bracket = _find_key(data, index, end)
                if key_end == end:
                    break
                node, start = (
                    intern_key(data, key_start, key_end, PLAIN, ROOT, nodes, buckets, paths),
                    key_end + 1,
                )
                if bracket:
                    closer = bracket
                else:
                    store_link(data, index, start, nodes, link, PAIR_CONTEXT, node)
            if peek_byte(data, start, end) == QUOTE:
                start += 1
                stop, style = find_closing_quote(data, start, end)
                if stop == end:
                    previous = ROOT
                    break
                index = stop + 1
                is_punctuated |= previous == ROOT and peek_byte(data, index, end) > SPACE
            else:
                if word_end < start:  # searching again for each pair of one long word would be quadratic
                    word_end = find_either(data, start, end, SPACE, TAB)
                stop, style = word_end, PLAIN
                index = stop
                if is_punctuated or (
                    previous == ROOT and _may_hold_separator(data, start, min(stop + 2, end))
                ):
                    separator = _find_separator(data, start, stop * is_punctuated, end)
                    if separator < end and (is_punctuated or separator < stop + 2):
                        index = stop = separator
                        is_punctuated = True
                    code = load_byte(data, stop - 1)
                    ends_clause = code == COMMA and start + 1 < stop < end
                    stop -= ends_clause or (is_punctuated and (code == SPACE or _is_separator(code)))
                if closer and load_byte(data, stop - 1) == closer:
                    stop, closer = stop - 1, 0
            is_valid = stop > start
            count = append_entry(
                entries, count, nodes, node, collect_leaves, start * is_valid, stop * is_valid, style
            )
            previous = node
        if previous == ROOT and not statuses[row]:
            statuses[row] = MALFORMED
            count = row_ends[row] + 0
        row_ends[row + 1] = count
