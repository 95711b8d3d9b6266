"""The header of an application's log line: a time, a level, a thread and a logger, before the message."""

from streamrare.formats.kernels.leading_time import (
    is_listed_word,
    pack_words,
    skip_letters,
    skip_timestamp,
)
from streamrare.formats.kernels.spans import (
    CLOSE,
    COLON,
    COMMA,
    DASH,
    DOT,
    EQUALS,
    OPEN,
    PLAIN,
    SPACE,
    TAB,
    Bytes,
    Spans,
    find_either,
    get_bounds,
    is_digit,
    load_byte,
    peek_byte,
    skip_blanks,
    skip_digits,
    skip_spaces,
    starts_with,
    store_nonempty_span,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

FIELDS = ("time", "level", "thread", "logger", "message")
TIME, LEVEL, THREAD, LOGGER, MESSAGE = (PLAIN + slot for slot in range(len(FIELDS)))
LEVEL_NAMES = (
    "trace debug info information notice warn warning error err severe fatal critical crit alert emerg panic "
    "dpanic verbose fine finer finest success trc dbg inf wrn ftl vrb log detail hint statement context note"
)
LEVELS = pack_words(LEVEL_NAMES)
LETTER_LEVELS = sum(1 << code - 64 for code in b"VDIWEF")
PIPE, BRACE, PARENTHESIS, CLOSING_PARENTHESIS, CLOSING_BRACE, LESS = to_byte_array(b"|{()}<")
RUBY_PREFIX, SPRING_RULE = to_byte_array(b", ["), to_byte_array(b" --- ")
MAX_TOKEN_COUNT = 8


@jit_inline
def _is_letter_level(code: int) -> bool:
    return 64 < code <= 90 and LETTER_LEVELS >> code - 64 & 1 != 0


@jit_inline
def _skip_separators(data: Bytes, index: int, end: int) -> int:
    """Return the index after blanks, bars and colons, and dashes that stand alone."""
    while index < end:
        code, stop = load_byte(data, index), index + 1
        if code == DASH:
            while peek_byte(data, stop, end) == DASH:
                stop += 1
            if peek_byte(data, stop, end) > SPACE:
                break
        elif code == COLON:
            if peek_byte(data, stop, end) == COLON:  # an IPv6 address
                break
        elif code not in (SPACE, TAB, PIPE, COMMA):
            break
        index = stop
    return index


@jit_inline
def _find_closing_bracket(data: Bytes, start: int, end: int) -> int:
    """Return the index of the bracket that closes the one at `start`, or `end`."""
    index, depth = start, start * 0
    while index < end:
        depth += 1 if load_byte(data, index) == OPEN else -1
        if not depth:
            break
        index = find_either(data, index + 1, end, OPEN, CLOSE)
    return index


@jit_inline
def _scan_prefix(data: Bytes, start: int, end: int, values: Spans, row: int) -> int:
    """Store a level that precedes the time, and return where the time would start, with any bracket."""
    if _is_letter_level(peek_byte(data, start, end)):
        if starts_with(data, start + 1, end, RUBY_PREFIX):
            return start + 3
        if skip_digits(data, start + 1, end) - start in (5, 9):  # klog and glog
            store_nonempty_span(data, values, LEVEL, row, start, start + 1, PLAIN)
            return start + 1
    stop = skip_digits(data, start, end)
    if stop > start and peek_byte(data, stop, end) == COLON and 65 <= peek_byte(data, stop + 1, end) <= 90:
        return min(stop + 3, end)  # Redis's PID:ROLE
    word = start + (peek_byte(data, start, end) == OPEN)
    stop = skip_letters(data, word, end)
    if not is_listed_word(data, word, stop, LEVELS):
        return start
    store_nonempty_span(data, values, LEVEL, row, word, stop, PLAIN)
    stop = skip_spaces(data, stop, end)
    start = _skip_separators(data, stop + (peek_byte(data, stop, end) == CLOSE), end)
    stop = _find_closing_bracket(data, start, end) if peek_byte(data, start, end) == OPEN else end
    if stop < end and is_digit(peek_byte(data, stop + 2, end)) and not is_digit(load_byte(data, start + 1)):
        store_nonempty_span(data, values, THREAD, row, start + 1, stop, PLAIN)  # Cassandra's
        return stop + 2
    return start


@jit_inline
def _scan_brackets(data: Bytes, start: int, stop: int, values: Spans, row: int) -> None:
    """Store the text between brackets as the level (`[INFO ]`, `[core:error]`) or else as the thread."""
    while stop > start and load_byte(data, stop - 1) == SPACE:
        stop -= 1
    start = skip_spaces(data, start, stop)
    colon = find_either(data, start, stop, COLON, COLON)
    word = colon + 1 if colon < stop else start
    if not values[LEVEL, row, 1] and is_listed_word(data, word, stop, LEVELS):
        store_nonempty_span(data, values, LEVEL, row, word, stop, PLAIN)
    elif not values[THREAD, row, 1]:
        store_nonempty_span(data, values, THREAD, row, start, stop, PLAIN)


@jit_inline
def _scan_tokens(data: Bytes, index: int, end: int, values: Spans, row: int) -> tuple[int, bool]:
    """Store the tokens between the time and the message.

    Returns where the message starts, and whether a skipped token is a key=value pair.
    """
    message = index = _skip_separators(data, index, end)
    has_pairs, logger, logger_end = False, index * 0, index * 0
    for _ in range(MAX_TOKEN_COUNT):
        first, has_level = peek_byte(data, index, end), values[LEVEL, row, 1] != 0
        if index == end or (first == BRACE and (has_level or peek_byte(data, index + 1, end) < 97)):
            break
        if first == OPEN:
            stop = _find_closing_bracket(data, index, end)
            if stop + 1 >= end:
                break
            _scan_brackets(data, index + 1, stop, values, row)
            has_pairs |= find_either(data, index, stop, EQUALS, EQUALS) < stop
            is_adjacent, index = index == message, _skip_separators(data, stop + 1, end)
            if is_adjacent or values[LEVEL, row, 1]:
                message = index
            continue
        letters_end, stop = skip_letters(data, index, end), index
        is_qualified = False
        while stop < end and load_byte(data, stop) not in (SPACE, TAB, PIPE):
            is_qualified |= load_byte(data, stop) == DOT
            stop += 1
            if load_byte(data, stop - 1) == COLON:
                is_qualified |= peek_byte(data, stop, end) == COLON
                if peek_byte(data, stop, end) == OPEN and not has_level:  # Amazon RDS's user@db:[pid]:
                    break
        following = _skip_separators(data, stop, end)
        has_colon = load_byte(data, stop - 1) == COLON
        is_delimited = following > skip_spaces(data, stop, end)
        if has_level:
            is_process_id = skip_digits(data, index, end) == stop and starts_with(
                data, stop, end, SPRING_RULE
            )
            is_process_id |= (
                first == PARENTHESIS
                and peek_byte(data, skip_digits(data, index + 1, end), end) == CLOSING_PARENTHESIS
            )
            is_process_id |= first == LESS and is_digit(peek_byte(data, index + 1, end))  # Erlang's
            if first == PARENTHESIS and load_byte(data, index - 2) == CLOSE:  # JBoss's [logger] (thread)
                stop = find_either(data, index, end, CLOSING_PARENTHESIS, CLOSING_PARENTHESIS)
                if peek_byte(data, stop + 1, end) == SPACE:
                    is_process_id, following = True, _skip_separators(data, stop + 1, end)
                elif not is_process_id:
                    break
            precedes_thread = peek_byte(data, following, end) == OPEN and not values[THREAD, row, 1]
            is_logger = is_delimited or (is_qualified and (has_colon or precedes_thread))
            is_logger &= not is_digit(first)
            is_logger &= following < end and (
                peek_byte(data, following, end) != BRACE or load_byte(data, following - 1) != TAB
            )
            if is_process_id:
                message = index = following
                continue
            if is_logger and not logger_end and find_either(data, index, stop, EQUALS, EQUALS) == stop:
                logger, logger_end, message = index, stop - has_colon, following
                if precedes_thread:
                    index = following
                    continue
            break
        if (
            has_colon
            and peek_byte(data, letters_end, end) == DOT
            and is_listed_word(data, letters_end + 1, stop - 1, LEVELS)
        ):
            logger, logger_end, index, letters_end = (
                index,
                letters_end,
                letters_end + 1,
                stop - 1,
            )  # Monolog's channel.LEVEL:
        is_word = letters_end == stop or load_byte(data, letters_end) in (COLON, OPEN)
        is_capital = letters_end > index and load_byte(data, letters_end - 1) <= 90
        if is_word and (
            (
                is_listed_word(data, index, letters_end, LEVELS)
                and (is_capital or is_delimited or index == message)
            )
            or (stop == index + 1 and _is_letter_level(first) and index > message)
        ):
            store_nonempty_span(data, values, LEVEL, row, index, letters_end, PLAIN)
            message = index = _skip_separators(data, letters_end, end)
            continue
        if (
            letters_end == stop
            and not is_delimited
            and peek_byte(data, following, end) != OPEN
            and following == stop + 1
        ):
            break  # prose
        if find_either(data, index, stop, EQUALS, EQUALS) < stop:
            has_pairs = True
        elif letters_end > index:
            logger, logger_end = index, stop - has_colon
        index = following
    if values[LEVEL, row, 1]:
        store_nonempty_span(data, values, LOGGER, row, logger, logger_end, PLAIN)
    elif values[THREAD, row, 1] > message:
        values[THREAD, row, 0] = values[THREAD, row, 1] = 0
    return message, has_pairs


@jit_kernel
def scan_application(data: Bytes, lines: Spans, statuses: Bytes, values: Spans, is_time_only: bool) -> None:
    """Store the header's fields and narrow each line to its payload. A line with no header is unchanged.

    With `is_time_only`, the header is a time and nothing else.
    """
    for row in range(len(lines)):
        if statuses[row]:
            continue
        line_start, end = get_bounds(lines, row)
        start = line_start if is_time_only else _scan_prefix(data, line_start, end, values, row)
        is_klog = start == line_start + 1
        is_bracketed = peek_byte(data, start, end) == OPEN
        start += is_bracketed
        stop = skip_timestamp(data, start, end)
        is_epoch = skip_digits(data, start, end) - start >= 10
        message = index = stop
        has_pairs = False
        if stop > start:
            if is_klog or is_bracketed:
                index = find_either(data, stop, end, CLOSE, CLOSE)
                word = _skip_separators(data, stop, index)
                if is_klog:
                    word = find_either(data, word, index, SPACE, SPACE) + 1
                    store_nonempty_span(data, values, LOGGER, row, word, index, PLAIN)
                elif index < end and is_listed_word(data, word, skip_letters(data, word, index), LEVELS):
                    store_nonempty_span(
                        data, values, LEVEL, row, word, skip_letters(data, word, index), PLAIN
                    )
                index = index + 1 if index < end else stop
            message = index + (peek_byte(data, index, end) == SPACE)
            if is_klog:
                message = skip_blanks(data, index, end)
            elif not is_time_only:
                message, has_pairs = _scan_tokens(data, index, end, values, row)
        if stop == start or (is_epoch and not is_time_only and not values[LEVEL, row, 1]):
            for slot in range(len(values)):
                values[slot, row, 0] = values[slot, row, 1] = 0
            continue
        store_nonempty_span(data, values, TIME, row, start, stop, PLAIN)
        lines[row, 0] = index if has_pairs else message
        if (
            not is_time_only and load_byte(data, end - 1) == CLOSING_BRACE
        ):  # zap's TAB and JSON after the message
            tab = find_either(data, message, end, TAB, TAB)
            if peek_byte(data, tab + 1, end) == BRACE:
                lines[row, 0], end = tab + 1, tab
        store_nonempty_span(data, values, MESSAGE, row, message, end, PLAIN)
