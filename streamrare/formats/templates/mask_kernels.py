"""Write the template of each message, in one pass over its tokens."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.templates.lexicon import (
    ACCOUNT,
    GRAMMAR,
    MESSAGE_KEY,
    OWNER_KEY,
    PREPOSITION,
    SECRET_KEY,
    UNIT,
)
from streamrare.formats.templates.token_kernels import (
    BLANK,
    CONSTANT,
    LETTER,
    LIST,
    MAX_TOKEN_BYTES,
    UNKNOWN,
    VARIABLE,
    WORD,
    Bytes,
    WordTable,
    classify_token,
    get_class,
    is_inflected,
    is_token_start,
    look_up_roles,
    scan_token,
)
from streamrare.jit import jit_inline, jit_kernel

MAX_MESSAGE_BYTES, MAX_TEMPLATE_BYTES = 4096, 400
MAX_OUTPUT_BYTES = MAX_TEMPLATE_BYTES + MAX_TOKEN_BYTES
_SPACE, _NEWLINE, _EQUALS, _COLON, _LESS_THAN, _STAR, _GREATER_THAN = b" \n=:<*>"
_QUOTES, _KEY_ENDINGS = tuple(b"\"'`"), tuple(b"=([")
_MIN_FOREIGN_WORDS = 3


@jit_inline
def _get_byte(text: Bytes, index: int) -> int:
    return np.int64(text[index]) if 0 <= index < len(text) else 0  # type: ignore[return-value]


@jit_inline
def _find_closing_quote(text: Bytes, start: int) -> int:
    """Return the index after the quoted string at `start`, or 0 if it is not closed."""
    index = start + 1
    while index < len(text):
        is_match = text[index] == text[start] or (text[start] == ord("`") and text[index] == ord("'"))
        if is_match and not get_class(text, index + 1) & WORD:
            return index + 1
        index += 1 + (text[index] == ord("\\"))
    return 0


@jit_inline
def _mask_message(table: WordTable, text: Bytes, output: Bytes, keeps_unknown: bool) -> tuple[int, bool]:
    """Write a template to `output`. Return its size, and whether most of the words were unknown."""
    index = size = known_count = unknown_count = 0
    key_roles = 0  # of the previous token, if only a space, a colon or an equals sign follows it
    separator = 0
    mask_end = -1  # where the last mask ends in `output`, if only list punctuation follows it
    message_quote = 0  # the quote that opened a nested message
    has_closing_quotes = True
    while index < len(text) and size < MAX_TEMPLATE_BYTES:
        byte, current = _get_byte(text, index), get_class(text, index)
        end, kind, roles = index + 1, CONSTANT, 0
        if byte == _NEWLINE and size:
            break
        if current & BLANK:
            if size and output[size - 1] != _SPACE:
                output[size] = _SPACE
                size += 1
            separator *= separator != _EQUALS or _get_byte(text, index - 2) == _SPACE
            index += 1
            continue

        if is_token_start(text, index):
            end, classes = scan_token(text, index)
            roles = look_up_roles(table, text, index, end) if not classes & ~LETTER else 0
            kind = classify_token(table, text, index, end, classes, roles)
            following = _get_byte(text, end)
            is_label = following == _COLON and (not size or is_token_start(text, end + 1))
            if kind == UNKNOWN and (following in _KEY_ENDINGS or is_label):
                kind = CONSTANT
            known_count += kind == CONSTANT
            unknown_count += kind == UNKNOWN
            is_name = key_roles & OWNER_KEY and not roles & GRAMMAR and following != _EQUALS
            if (
                (separator == _EQUALS and not key_roles & MESSAGE_KEY)
                or (separator == _COLON and key_roles & (SECRET_KEY | OWNER_KEY) and not roles & GRAMMAR)
                or (is_name and not is_inflected(table, text, index, end))
                or (key_roles & PREPOSITION and roles & ACCOUNT and not _is_owner_key(text, end, roles))
                or (roles & UNIT and mask_end == size - 1 and following != _EQUALS)
                or (kind == UNKNOWN and not keeps_unknown)
            ):
                kind = VARIABLE
        elif (
            byte == _LESS_THAN and _get_byte(text, end) == _STAR and _get_byte(text, end + 1) == _GREATER_THAN
        ):
            end, kind = end + 2, VARIABLE
        elif byte in _QUOTES and not get_class(text, index - 1) & WORD and byte != message_quote:
            if not size or (separator and key_roles & MESSAGE_KEY):
                message_quote = byte
            elif has_closing_quotes:
                closed = _find_closing_quote(text, index)
                has_closing_quotes = closed > 0
                end, kind = max(closed, end), VARIABLE if closed else CONSTANT
        elif byte == message_quote and not get_class(text, end) & WORD:
            message_quote = 0
        elif byte >= 0xE0:
            while end < index + 4 and _get_byte(text, end) >> 6 == 2:  # continuation bytes
                end += 1

        if kind == VARIABLE:
            if mask_end < 0:
                output[size], output[size + 1], output[size + 2] = _LESS_THAN, _STAR, _GREATER_THAN
                mask_end = size + 3
            size = mask_end
        else:
            for source in range(index, end):
                output[size] = text[source]
                size += 1
            if end - index > 1 or not current & LIST:
                mask_end = -1
        if byte in (_EQUALS, _COLON) and kind == CONSTANT:
            separator = byte
        else:
            key_roles, separator = roles * (kind != VARIABLE), 0
        index = end
    size -= size > 0 and output[size - 1] == _SPACE
    return size, unknown_count > known_count and (unknown_count >= _MIN_FOREIGN_WORDS or not known_count)


@jit_inline
def _is_owner_key(text: Bytes, end: int, roles: int) -> bool:
    """Tell "for user ann" from "for user from"."""
    is_from = _get_byte(text, end + 1) == ord("f") and _get_byte(text, end + 5) == _SPACE
    return roles & OWNER_KEY != 0 and not (is_from and _get_byte(text, end + 4) == ord("m"))


@jit_kernel
def mask_messages(
    table: WordTable,
    data: Bytes,
    offsets: NDArray[np.int32],
    output: Bytes,
    output_offsets: NDArray[np.int32],
) -> None:
    """Write the template of each message. `output` has room for three times each, or `MAX_OUTPUT_BYTES`.

    A message whose words are mostly unknown is in another language, and is masked again with them kept.
    """
    position = output_offsets[0] = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : min(offsets[row + 1], offsets[row] + MAX_MESSAGE_BYTES)]
        size = 0
        for attempt in range(2):
            size, is_foreign = _mask_message(table, text, output[position:], attempt == 1)
            if not is_foreign:
                break
        position += size
        output_offsets[row + 1] = position
