"""Syslog headers: those of files and of journalctl, and those of RFC 3164 and RFC 5424."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.application import LEVELS
from streamrare.formats.kernels.leading_time import SLASH, is_listed_word, skip_timestamp
from streamrare.formats.kernels.lines import BYTE_ORDER_MARK
from streamrare.formats.kernels.spans import (
    CLOSE,
    COLON,
    DASH,
    DOT,
    EQUALS,
    MALFORMED,
    OPEN,
    PLAIN,
    QUOTE,
    SPACE,
    Bytes,
    Spans,
    find_closing_quote,
    find_either,
    get_bounds,
    is_digit,
    is_letter,
    load_byte,
    peek_byte,
    skip_digits,
    skip_spaces,
    starts_with,
    store_nonempty_span,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

FIELDS = ("time", "host", "program", "pid", "message")
TIME, HOST, PROGRAM, PID, MESSAGE = (PLAIN + slot for slot in range(len(FIELDS)))
LESS, GREATER, AT_SIGN = to_byte_array(b"<>@")
VERSION, CEE_COOKIE, REPEATED, TIMES, LAST_REPEATED = map(
    to_byte_array, (b"1 ", b"@cee:", b"message repeated ", b" times: [", b"last message repeated ")
)


@jit_inline
def _find_word(data: Bytes, index: int, end: int) -> tuple[int, int]:
    start = skip_spaces(data, index, end)
    return start, find_either(data, start, end, SPACE, SPACE)


@jit_inline
def _parse_count(data: Bytes, index: int, end: int) -> tuple[int, int]:
    """Return a number, capped to prevent overflow, and its end."""
    count = 0
    while is_digit(peek_byte(data, index, end)):
        count = min(count * 10 + load_byte(data, index) - 48, 1 << 40)
        index += 1
    return count, index


@jit_inline
def _skip_structured_data(data: Bytes, index: int, end: int) -> int:
    """Return the index after RFC 5424's structured data, which some senders omit."""
    if peek_byte(data, index, end) == DASH and peek_byte(data, index + 1, end) <= SPACE:
        return index + 1
    bracket = find_either(data, index, end, CLOSE, CLOSE)
    if find_either(data, index, bracket, EQUALS, AT_SIGN) == bracket:
        return index
    while peek_byte(data, index, end) == OPEN:
        index = find_either(data, index, end, QUOTE, CLOSE)
        while peek_byte(data, index, end) == QUOTE:
            index, _ = find_closing_quote(data, index + 1, end)
            index = find_either(data, index + 1, end, QUOTE, CLOSE)
        index += 1
    return min(index, end)


@jit_inline
def _scan_tag(data: Bytes, start: int, stop: int, values: Spans, row: int) -> int:
    """Store `program[pid]:` if the word from `start` to `stop` begins with it, and return the tag's end."""
    delimiter = find_either(data, start, stop, OPEN, COLON)
    if delimiter == stop:
        return start
    last = load_byte(data, stop - 1)
    if load_byte(data, delimiter) == COLON and last == COLON:
        delimiter = find_either(data, delimiter, stop - 1, OPEN, OPEN)
    tag_end = delimiter + 1
    if load_byte(data, delimiter) == OPEN:
        bracket = find_either(data, delimiter, stop, CLOSE, CLOSE)
        if peek_byte(data, bracket + 1, stop) != COLON and last != COLON and last != CLOSE:
            return start
        store_nonempty_span(data, values, PID, row, delimiter + 1, bracket, PLAIN)
        tag_end = bracket + 2 if peek_byte(data, bracket + 1, stop) == COLON else stop
    elif tag_end < stop and (not is_letter(load_byte(data, start)) or load_byte(data, tag_end) == SLASH):
        return start  # a time of day or a URL
    store_nonempty_span(data, values, PROGRAM, row, start, delimiter, PLAIN)
    return tag_end


@jit_kernel
def _scan_other_tag(data: Bytes, start: int, stop: int, end: int, values: Spans, row: int) -> int:
    """Like `_scan_tag`, for a tag after `facility.level`, or RFC 5424's columns without its version."""
    word, word_end = _find_word(data, stop, end)
    dot = find_either(data, start, stop, DOT, DOT)
    if is_listed_word(data, dot + 1, stop, LEVELS):
        return _scan_tag(data, word, word_end, values, row)
    digits_start = word + (peek_byte(data, word, end) == DASH)
    is_pid = word_end == skip_digits(data, digits_start, end)
    is_iso_time = peek_byte(data, values[TIME, row, 0] + 4, end) == DASH
    if is_pid and is_iso_time and is_letter(peek_byte(data, start, end)):
        _, message_id_end = _find_word(data, word_end, end)
        index = skip_spaces(data, message_id_end, end)
        header_end = _skip_structured_data(data, index, end)
        if header_end > index:
            store_nonempty_span(data, values, PROGRAM, row, start, stop, PLAIN)
            store_nonempty_span(data, values, PID, row, word, word_end, PLAIN)
            return header_end
    return start


@jit_kernel
def scan_syslog(
    data: Bytes, lines: Spans, statuses: Bytes, values: Spans, repeats: NDArray[np.int64]
) -> None:
    """Store the header's fields, and narrow each line to its payload.

    `repeats` holds ones, and gets N for `message repeated N times` and -N for `last message repeated N`.
    """
    for row in range(len(lines)):
        if statuses[row]:
            continue
        start, end = get_bounds(lines, row)
        if peek_byte(data, start, end) == LESS:
            start = find_either(data, start, end, GREATER, GREATER) + 1
        if starts_with(data, start, end, VERSION):
            index = start + 1
            for slot in range(MESSAGE + 1):  # the message id is where FIELDS has the message
                start, index = _find_word(data, index, end)
                if slot < MESSAGE:
                    store_nonempty_span(data, values, slot, row, start, index, PLAIN)
            index = skip_spaces(data, _skip_structured_data(data, skip_spaces(data, index, end), end), end)
            index += len(BYTE_ORDER_MARK) * starts_with(data, index, end, BYTE_ORDER_MARK)
        else:
            index = skip_timestamp(data, start, end)
            if index == start:
                statuses[row] = MALFORMED
                continue
            store_nonempty_span(data, values, TIME, row, start, index, PLAIN)
            start = skip_spaces(data, index + (peek_byte(data, index, end) == COLON), end)
            stop = find_either(data, start, end, SPACE, OPEN)
            if load_byte(data, stop - 1) != COLON and peek_byte(data, stop, end) != OPEN:
                store_nonempty_span(data, values, HOST, row, start, stop, PLAIN)
                start = stop
            start, stop = _find_word(data, start, end)
            index = _scan_tag(data, start, stop, values, row)
            if index == start:
                index = _scan_other_tag(data, start, stop, end, values, row + 0)
            index = skip_spaces(data, index, end)
        if starts_with(data, index, end, REPEATED):
            count, stop = _parse_count(data, index + len(REPEATED), end)
            if count and starts_with(data, stop, end, TIMES):
                repeats[row] = count
                index = skip_spaces(data, stop + len(TIMES), end)
                end -= end > index and load_byte(data, end - 1) == CLOSE
                while end > index and load_byte(data, end - 1) == SPACE:
                    end -= 1
        elif starts_with(data, index, end, LAST_REPEATED):
            count, _ = _parse_count(data, index + len(LAST_REPEATED), end)
            repeats[row] = -count if count else 1
        store_nonempty_span(data, values, MESSAGE, row, index, end, PLAIN)
        if starts_with(data, index, end, CEE_COOKIE):
            index = skip_spaces(data, index + len(CEE_COOKIE), end)
        lines[row, 0], lines[row, 1] = index, end
