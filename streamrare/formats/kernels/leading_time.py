"""Finding the end of the timestamp that starts a header. Its value is parsed later, as a column."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.dates import ZONE_ABBREVIATIONS, ZONE_AREAS
from streamrare.formats.kernels.spans import (
    CLOSE,
    COLON,
    COMMA,
    DASH,
    DOT,
    SPACE,
    Bytes,
    find_either,
    is_digit,
    is_letter,
    load_byte,
    peek_byte,
    skip_digits,
    to_byte_array,
)
from streamrare.jit import jit_inline

PLUS, SLASH, UNDERSCORE, LETTER_T, LETTER_Z = to_byte_array(b"+/_TZ")
MAX_DATE_BYTES = 36


def pack_words(words: str) -> NDArray[np.int64]:
    """Return the table of the space-separated `words` that `is_listed_word` takes."""
    return np.array([int.from_bytes(word.lower().encode()[-7:]) << 4 | len(word) for word in words.split()])


ZONES, HALF_DAYS = pack_words(" ".join(ZONE_ABBREVIATIONS)), pack_words("am pm")
AREAS = pack_words(ZONE_AREAS.replace("|", " "))


@jit_inline
def is_listed_word(data: Bytes, start: int, end: int, table: NDArray[np.int64]) -> bool:
    """Return whether `data[start:end]`, in any case, is a word of `table`."""
    if not 2 <= end - start <= 15:
        return False
    packed = start * 0
    for index in range(max(start, end - 7), end):
        packed = packed << 8 | load_byte(data, index) | 32
    packed = packed << 4 | end - start
    is_listed = False
    for index in range(len(table)):
        is_listed |= table[index] == packed
    return is_listed


@jit_inline
def skip_letters(data: Bytes, index: int, end: int) -> int:
    """Return the index after any letters. Every byte of a non-ASCII character counts as one."""
    while index < end and (is_letter(load_byte(data, index)) or load_byte(data, index) >= 128):
        index += 1
    return index


@jit_inline
def _skip_suffixes(data: Bytes, index: int, end: int, may_have_zone: bool, may_have_year: bool) -> int:
    """Return the index after any AM or PM, zone, offset and year that follow a time of day as words."""
    while peek_byte(data, index, end) == SPACE:
        start = index + 1
        first = peek_byte(data, start, end)
        if first in (PLUS, DASH):
            stop = skip_digits(data, start + 1, end)
            if stop == start + 3 and peek_byte(data, stop, end) == COLON:
                stop = skip_digits(data, stop + 1, end)
            is_suffix = 5 <= stop - start <= 6 or (
                stop - start == 3 and (first == PLUS or load_byte(data, start + 1) == 48)
            )
        elif is_digit(first):
            stop = skip_digits(data, start, end)
            is_suffix = may_have_year and stop == start + 4 and (first == 49 or first == 50)
            is_suffix &= (
                peek_byte(data, stop, end) != COLON or peek_byte(data, stop + 1, end) <= SPACE
            )  # IPv6
        elif 65 <= first <= 90:
            stop = skip_letters(data, start, end)
            is_suffix = load_byte(data, stop - 1) <= 90 and (
                is_listed_word(data, start, stop, HALF_DAYS)
                or (may_have_zone and is_listed_word(data, start, stop, ZONES))
            )
            if peek_byte(data, stop, end) == SLASH and is_listed_word(data, start, stop, AREAS):
                return find_either(data, stop, end, SPACE, CLOSE)
        else:
            break
        following = peek_byte(data, stop, end)
        if (
            not is_suffix
            or is_digit(following)
            or is_letter(following)
            or following in (DOT, DASH, UNDERSCORE)
        ):
            break
        index = stop
    return index


@jit_inline
def _has_pair(data: Bytes, index: int, end: int, code: int) -> bool:
    """Return whether `code` is at `index` and three bytes later, as in `:00:`."""
    return index + 3 < end and load_byte(data, index) == code and load_byte(data, index + 3) == code


@jit_inline
def skip_timestamp(data: Bytes, start: int, end: int) -> int:
    """Return the index after a date, a time of day and a zone, or an epoch number; `start` if there is none.

    A date is up to three numbers and two words, in any order and with any punctuation. It may be absent.
    """
    index, number_count, word_count = start, start * 0, start * 0
    # The two usual layouts are recognized by their punctuation, which is several times as fast.
    if _has_pair(data, start + 9, end, COLON) and _has_pair(data, start + 3, end, SPACE):
        if peek_byte(data, start + 15, end) == SPACE and peek_byte(data, start + 16, end) >= 97:
            return start + 15
    elif _has_pair(data, start + 13, end, COLON) and _has_pair(data, start + 4, end, DASH):
        index, number_count = start + 11, number_count + 3
    while True:
        code = peek_byte(data, index, end)
        if is_digit(code):
            stop = skip_digits(data, index, end)
            if stop <= index + 2 and peek_byte(data, stop, end) == COLON:
                minute_end = skip_digits(data, stop + 1, end)
                if minute_end == stop + 3 or (
                    minute_end == stop + 2 and peek_byte(data, minute_end, end) == COLON
                ):
                    break
            if (
                stop == start + 13
                and index == start + 7
                and number_count == 1
                and load_byte(data, index - 1) == SPACE
            ):
                return stop  # Hadoop's YYMMDD HHMMSS
            if index == start and stop - start in (10, 13):
                return skip_digits(data, stop + 1, end) if peek_byte(data, stop, end) == DOT else stop
            number_count += 1
        else:
            stop = skip_letters(data, index, end)
            if stop > index:
                word_count += stop > index + 1 or code != LETTER_T
            elif index > start and code in (SPACE, DASH, SLASH, DOT, COMMA, COLON, UNDERSCORE):
                stop += 1
            else:
                return start
        index = stop
        if index - start > MAX_DATE_BYTES or number_count > 3 or word_count > 2:
            return start
    if index > start and not number_count:
        return start
    while peek_byte(data, stop, end) in (COLON, DOT, COMMA) and is_digit(peek_byte(data, stop + 1, end)):
        stop = skip_digits(data, stop + 1, end)
    code = peek_byte(data, stop, end)
    if code == LETTER_Z:
        return stop + 1
    if code in (PLUS, DASH) and is_digit(peek_byte(data, stop + 1, end)):
        stop = skip_digits(data, stop + 1, end)
        if peek_byte(data, stop, end) == COLON and is_digit(peek_byte(data, stop + 1, end)):
            stop = skip_digits(data, stop + 1, end)
        return stop
    return _skip_suffixes(
        data, stop, end, number_count + word_count > 2, number_count == 1 and word_count > 0
    )
