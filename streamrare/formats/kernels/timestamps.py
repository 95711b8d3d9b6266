"""The part of a time that changes from row to row: an epoch number, or the time of day within a date."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.batch import NO_TIME
from streamrare.formats.kernels.spans import (
    COLON,
    COMMA,
    DOT,
    Bytes,
    is_digit,
    load_byte,
    peek_byte,
    skip_spaces,
)
from streamrare.jit import jit_inline, jit_kernel, load_word


@jit_inline
def _is_equal(text: Bytes, start: int, other_start: int, length: int) -> bool:
    offset = 0
    while offset + 8 <= length:
        if load_word(text, start + offset) != load_word(text, other_start + offset):
            return False
        offset += 8
    if offset:
        return bool(load_word(text, start + length - 8) == load_word(text, other_start + length - 8))
    while offset < length and load_byte(text, start + offset) == load_byte(text, other_start + offset):
        offset += 1
    return offset == length


@jit_inline
def _parse_digits(text: Bytes, index: int, end: int) -> tuple[int, int]:
    number = 0
    while index < end and is_digit(load_byte(text, index)):
        number = number * 10 + load_byte(text, index) - 48
        index += 1
    return number, index


@jit_inline
def _parse_fraction(text: Bytes, index: int, end: int) -> tuple[int, int]:
    """Return the milliseconds in `.123456`, `,123` or `:123`, and its end."""
    if (
        index + 1 >= end
        or load_byte(text, index) not in (DOT, COMMA, COLON)
        or not is_digit(load_byte(text, index + 1))
    ):
        return 0, index
    milliseconds, stop = _parse_digits(text, index + 1, min(index + 4, end))
    if (
        load_byte(text, index) != COLON
    ):  # after a colon comes a count of milliseconds, which may lack leading zeros
        for _ in range(stop, index + 4):
            milliseconds *= 10
    while is_digit(peek_byte(text, stop, end)):
        stop += 1
    return milliseconds, stop


@jit_inline
def _parse_epoch(text: Bytes, start: int, end: int) -> int:
    """Return seconds, milli-, micro- or nanoseconds, by their number of digits, as milliseconds; or -1."""
    number, index = _parse_digits(text, start, min(start + 19, end))
    digit_count = index - start
    milliseconds, index = _parse_fraction(text, index, end)
    if index < end or digit_count < 9 or digit_count == 14 or number < 0:  # 14 digits are YYYYMMDDHHMMSS
        return -1
    if digit_count <= 11:
        return number * 1000 + milliseconds
    return number if digit_count <= 13 else number // 1000 if digit_count <= 16 else number // 1_000_000


@jit_inline
def _parse_time_of_day(text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return `H:MM[:SS[.fff]]` as milliseconds, or -1, and its end. Hour 12 before AM or PM is 0."""
    hour, index = _parse_digits(text, start, end)
    if index == start or index > start + 2 or hour > 24 or peek_byte(text, index, end) != COLON:
        return -1, index
    minute, stop = _parse_digits(text, index + 1, end)
    is_unpadded = stop == index + 2 and peek_byte(text, stop, end) == COLON
    if (stop != index + 3 and not is_unpadded) or minute > 59:
        return -1, index
    second = milliseconds = 0
    if peek_byte(text, stop, end) == COLON:
        second, index = _parse_digits(text, stop + 1, end)
        if not stop + 2 <= index <= stop + 3 or second > 60:
            return -1, index
        milliseconds, stop = _parse_fraction(text, index, end)
    if hour >= 12:
        index = skip_spaces(text, stop, end)
        if peek_byte(text, index, end) | 32 in (97, 112) and peek_byte(text, index + 1, end) | 32 in (
            109,
            46,
        ):
            hour -= 12
    return ((hour * 60 + minute) * 60 + second) * 1000 + milliseconds, stop


@jit_inline
def _find_time_of_day(text: Bytes, start: int, end: int) -> int:
    """Return the index of the first one or two digits before a colon, or `end`."""
    index = start
    while index < end:
        _, stop = _parse_digits(text, index, end)
        if index < stop <= index + 2 and peek_byte(text, stop, end) == COLON:
            return index
        index = stop + 1
    return end


@jit_kernel
def scan_times_of_day(
    text: Bytes, offsets: NDArray[np.int32], times: NDArray[np.int64], runs: NDArray[np.int32]
) -> int:
    """Fill `times`, and split the rows into runs that have the same text before and after the time of day.

    A run is its first row, then the start and the end of that prefix and of that suffix. In a run of epoch
    numbers all four are -1. Returns the number of runs.
    """
    run_count = 0
    prefix = prefix_length = suffix = suffix_length = len(text) * 0 - 2
    for row in range(len(times)):
        start, end = offsets[row] + 0, offsets[row + 1] + 0
        if (
            row
            and start - offsets[row - 1] == end - start
            and _is_equal(text, offsets[row - 1] + 0, start, end - start)
        ):
            times[row] = times[row - 1]
            continue
        time_ms = stop = -1
        if 0 < prefix_length < end - start and _is_equal(text, prefix, start, prefix_length):
            time_ms, stop = _parse_time_of_day(text, start + prefix_length, end)
            if time_ms >= 0 and end - stop == suffix_length and _is_equal(text, suffix, stop, suffix_length):
                times[row] = time_ms
                continue
        times[row] = NO_TIME
        if start == end:
            continue
        time_ms = _parse_epoch(text, start, end)
        if time_ms >= 0:
            times[row] = time_ms
            if prefix == -1:
                continue
            prefix, prefix_length, suffix, suffix_length = -1, 0, -1, 0
        else:
            index = _find_time_of_day(text, start, end)
            time_ms, stop = _parse_time_of_day(text, index, end) if index < end else (0, end)
            if time_ms < 0:
                continue
            times[row] = time_ms
            is_same_date = index == end and prefix_length == end - start and not suffix_length
            if is_same_date and _is_equal(text, prefix, start, index - start):
                continue
            prefix, prefix_length, suffix, suffix_length = start, index - start, stop, end - stop
        runs[run_count, 0], runs[run_count, 1], runs[run_count, 2] = row, prefix, prefix + prefix_length
        runs[run_count, 3], runs[run_count, 4] = suffix, suffix + suffix_length
        run_count += 1
    return run_count
