"""Copying a span while decoding its escapes. No value grows."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.spans import (
    BACKSLASH,
    BACKSLASHED,
    BLOCK,
    DOUBLED_QUOTES,
    NEWLINE,
    PLAIN,
    QUOTE,
    RETURN,
    SPACE,
    SPACED_JSON,
    Bytes,
    Spans,
    copy_bytes,
    find_either,
    load_byte,
    load_integer,
    peek_byte,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

_LETTERS = dict(zip(b'"\\/abfnrtv', b'"\\/\a\b\f\n\r\t\v', strict=True))
ESCAPED = to_byte_array(bytes(_LETTERS.get(code, 0) for code in range(256)))
HEX = to_byte_array(
    bytes(int(chr(code), 16) if code in b"0123456789abcdefABCDEF" else 16 for code in range(256))
)
LETTER_U, LETTER_X = b"ux"


@jit_inline
def _parse_hexadecimal(data: Bytes, start: int, stop: int, end: int) -> int:
    """Return the number in `data[start:stop]`, or -1."""
    number = 0
    while start < stop:
        digit = load_byte(HEX, peek_byte(data, start, end))
        if digit == 16:
            return -1
        number = number * 16 + digit
        start += 1
    return number


@jit_inline
def _parse_code_point(data: Bytes, index: int, end: int) -> int:
    if peek_byte(data, index, end) == BACKSLASH and peek_byte(data, index + 1, end) == LETTER_U:
        return _parse_hexadecimal(data, index + 2, index + 6, end)
    return -1


@jit_inline
def _write_utf8(text: Bytes, offset: int, point: int) -> int:
    if point < 0x80:
        text[offset] = point
        return offset + 1
    continuation_count = 1 + (point >= 0x800) + (point >= 0x10000)
    text[offset] = (0xFF80 >> continuation_count) & 0xFF | point >> 6 * continuation_count
    while continuation_count:
        continuation_count -= 1
        offset += 1
        text[offset] = 0x80 | (point >> 6 * continuation_count) & 0x3F
    return offset + 1


@jit_inline
def _decode_escape(data: Bytes, index: int, end: int, text: Bytes, offset: int) -> tuple[int, int]:
    """Decode one escape of JSON, Go, nginx or Apache. An unknown one is copied."""
    point = _parse_code_point(data, index, end)
    if point >= 0:
        low = _parse_code_point(data, index + 6, end)
        if 0xD800 <= point < 0xDC00 <= low < 0xE000:
            point = 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00
            index += 6
        return index + 6, _write_utf8(text, offset, point)
    letter = peek_byte(data, index + 1, end)
    code = _parse_hexadecimal(data, index + 2, index + 4, end) if letter == LETTER_X else -1
    if code >= 0:
        text[offset] = code
        return index + 4, offset + 1
    code = load_byte(ESCAPED, letter)
    text[offset] = code if code else BACKSLASH
    return index + (2 if code else 1), offset + 1


@jit_kernel
def unescape_span(data: Bytes, index: int, end: int, style: int, text: Bytes, offset: int) -> int:
    """Write the value in `data[index:end]` to `text` at `offset`, and return the offset after it."""
    is_quoted = follows_backslash = False
    while index < end:
        code = load_byte(data, index)
        if style == BACKSLASHED:
            if code == BACKSLASH:
                index, offset = _decode_escape(data, index, end, text, offset)
            else:
                length = find_either(data, index, end, BACKSLASH, BACKSLASH) - index
                copy_bytes(text, offset, data, index, length)
                index, offset = index + length, offset + length
            continue
        index += 1
        if style == DOUBLED_QUOTES and index < end:
            if code == RETURN and load_byte(data, index) == NEWLINE:
                continue
            index += code == QUOTE
        elif style == SPACED_JSON:
            is_quoted ^= code == QUOTE and not follows_backslash
            follows_backslash = code == BACKSLASH and not follows_backslash
            if code <= SPACE and not is_quoted:
                continue
        text[offset] = code
        offset += 1
    return offset


@jit_inline
def copy_value(data: Bytes, start: int, end: int, style: int, text: Bytes, offset: int) -> int:
    """Like `unescape_span`, but fast for plain values. It may write up to BLOCK bytes past the value."""
    if style != PLAIN:
        return unescape_span(data, start, end, style, text, offset)
    if end - start <= BLOCK and start + BLOCK <= len(data):
        copy_bytes(text, offset, data, start, BLOCK)
    else:
        copy_bytes(text, offset, data, start, end - start)
    return offset + end - start


@jit_kernel
def measure_spans(spans: Spans) -> tuple[int, int]:
    """Return the total length of `spans`, and how many are absent."""
    total = null_count = 0
    for row in range(len(spans)):
        total += load_integer(spans, 3 * row + 1) - load_integer(spans, 3 * row)
        null_count += load_integer(spans, 3 * row + 1) == 0
    return total, null_count


@jit_kernel
def copy_values(data: Bytes, spans: Spans, text: Bytes, offsets: NDArray[np.int32]) -> None:
    """Fill the text and the offsets of an Arrow binary array."""
    offset = offsets[0] = len(spans) * 0
    for row in range(len(spans)):
        start, end, style = (
            load_integer(spans, 3 * row),
            load_integer(spans, 3 * row + 1),
            load_integer(spans, 3 * row + 2),
        )
        offset = offsets[row + 1] = copy_value(data, start, end, style, text, offset)
