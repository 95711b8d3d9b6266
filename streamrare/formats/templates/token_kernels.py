"""Find the end of a token, and classify it as constant, variable or unknown."""

import string

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.templates.lexicon import (
    EXTENSION,
    HASH_MULTIPLIER,
    KNOWN,
    ROLE_MASK,
    TABLE_SIZE,
    VALUE,
)
from streamrare.jit import jit_inline

type Bytes = NDArray[np.uint8]
type WordTable = NDArray[np.uint64]

CONSTANT, VARIABLE, UNKNOWN = range(3)
LOWER, UPPER, DIGIT, UNDERSCORE, DOT, HYPHEN, SLASH, AT_SIGN, COLON_CLASS, JOINER, BLANK, LIST, CLOSER = (
    1 << bit for bit in range(13)
)
LETTER = LOWER | UPPER
WORD = LETTER | DIGIT | UNDERSCORE
MAX_TOKEN_BYTES = 200
_CONNECTOR = DOT | HYPHEN | SLASH | AT_SIGN | COLON_CLASS | JOINER
_MIN_DERIVED_BYTES = 7


def _build_byte_classes() -> NDArray[np.uint16]:
    classes = np.zeros(256, np.uint16)
    for byte_class, characters in {
        LOWER: string.ascii_lowercase,
        UPPER: string.ascii_uppercase,
        DIGIT: string.digits,
        UNDERSCORE: "_",
        DOT: ".",
        HYPHEN: "-",
        SLASH: "/\\",
        AT_SIGN: "@",
        COLON_CLASS: ":",
        JOINER: "$%+~",
        LIST: " ,:;|-+.#%$/",
        CLOSER: "\"'`()[]{}<>",
    }.items():
        classes[list(characters.encode())] |= byte_class
    classes[[*range(33), 127]] |= BLANK
    classes[0x80:0xE0] |= LOWER  # two-byte characters; scripts with longer ones do not separate their words
    return classes


def _pack_suffixes(suffixes: str) -> NDArray[np.int64]:
    return np.array([(int.from_bytes(s), 256 ** len(s) - 1) for s in suffixes.encode().split()], np.int64)


BYTE_CLASSES = _build_byte_classes()
_DERIVED_SUFFIXES = _pack_suffixes(
    "ed ing ings tion tions sion ment ments able ible ity ness ous ive ful ance ence"
)
_EXCEPTION_SUFFIXES = _pack_suffixes("error ception fault warning")


@jit_inline
def get_class(text: Bytes, index: int) -> int:
    """Return the class bits of a byte. Everything outside `text` is blank."""
    return np.int64(BYTE_CLASSES[text[index]]) if 0 <= index < len(text) else BLANK  # type: ignore[return-value]


@jit_inline
def look_up_roles(table: WordTable, text: Bytes, start: int, end: int) -> int:
    """Return the role bits of a word in any case, or 0 if it is not in the lexicon."""
    word_hash = np.uint64(0)
    for index in range(start, end):
        word_hash = (word_hash + np.uint64(text[index] | 32)) * np.uint64(HASH_MULTIPLIER)
    slot = word_hash >> np.uint64(50)
    while table[slot] and table[slot] ^ word_hash > np.uint64(ROLE_MASK):
        slot = slot + np.uint64(1) & np.uint64(TABLE_SIZE - 1)
    return int(np.int64(table[slot] & np.uint64(ROLE_MASK)))


@jit_inline
def _has_suffix(text: Bytes, start: int, end: int, suffixes: NDArray[np.int64]) -> bool:
    """Compare the end of a word, in any case, with each of `suffixes`."""
    tail, is_found = 0, False
    for index in range(max(start, end - 7), end):
        tail = tail << 8 | text[index] | 32
    for index in range(len(suffixes)):
        is_found |= tail & suffixes[index, 1] == suffixes[index, 0]
    return is_found


@jit_inline
def is_inflected(table: WordTable, text: Bytes, start: int, end: int) -> bool:
    """Return whether a word has an English suffix, or is a known word with one."""
    if end - start >= _MIN_DERIVED_BYTES and _has_suffix(text, start, end, _DERIVED_SUFFIXES):
        return True
    last, has_e = text[end - 1] | 32, text[max(end - 2, start)] | 32 == ord("e")
    is_found = False
    if end - start > 3 and (last == ord("s") or (last == ord("d") and has_e)):
        for stem_end in range(end - 1 - has_e - (has_e and text[end - 3] == text[end - 4]), end):
            is_found |= look_up_roles(table, text, start, stem_end) & KNOWN != 0
    return is_found


@jit_inline
def _is_known(table: WordTable, text: Bytes, start: int, end: int) -> bool:
    has_prefix = end - start > 5 and (text[start] | 32) << 8 | text[start + 1] in (0x756E, 0x7265)  # un, re
    is_found = False
    for stem_start in range(start, start + 1 + 2 * has_prefix, 2):
        is_found = is_found or look_up_roles(table, text, stem_start, end) & KNOWN != 0
    return is_found or is_inflected(table, text, start, end)


@jit_inline
def is_token_start(text: Bytes, index: int) -> bool:
    """Return whether a word, a path or a signed number starts at `index`."""
    current, following = get_class(text, index), get_class(text, index + 1)
    is_prefix = current & (DOT | HYPHEN | JOINER) and not get_class(text, index - 1) & (WORD | CLOSER | DOT)
    is_sign = current & HYPHEN and following & DIGIT
    return bool(current & (WORD | SLASH) or is_sign or (is_prefix and following & (DIGIT | SLASH)))


@jit_inline
def scan_token(text: Bytes, start: int) -> tuple[int, int]:
    """Return the end of the token at `start`, and the union of its bytes' classes.

    A token is words joined by connectors. A key ends at its colon, and a path includes its query.
    """
    index, end, classes, pending = start, start, 0, 0
    while index < len(text):
        current = get_class(text, index)
        if current & WORD:
            end, classes, pending = index + 1, classes | pending | current, 0
        elif current & COLON_CLASS and not (
            classes & (DIGIT | SLASH | COLON_CLASS) or get_class(text, index + 1) & SLASH
        ):
            is_address = index - start <= 4 and get_class(text, index + 3) & COLON_CLASS
            if not (is_address or get_class(text, index + 1) & COLON_CLASS or pending & COLON_CLASS):
                break
            pending |= current
        elif current & SLASH:
            end, classes, pending = index + 1, classes | pending | current, 0
        elif current & _CONNECTOR or (classes & SLASH and not current & (BLANK | CLOSER)):
            pending |= current | JOINER * (not current & _CONNECTOR)
        else:
            break
        index += 1
    return end, classes & ~LIST


@jit_inline
def classify_token(table: WordTable, text: Bytes, start: int, end: int, classes: int, roles: int) -> int:
    """Return CONSTANT, VARIABLE or UNKNOWN for a token by itself. `roles` are those of the whole token."""
    if roles & VALUE or end - start > MAX_TOKEN_BYTES or classes & AT_SIGN or not classes & LETTER:
        return VARIABLE
    if roles & KNOWN:
        return CONSTANT
    if classes & (LETTER | SLASH) == LETTER and _has_suffix(text, start, end, _EXCEPTION_SUFFIXES):
        return CONSTANT
    if classes & DIGIT or (classes & SLASH and (classes & ~(LETTER | SLASH) or end - start > 12)):
        return VARIABLE
    is_error_name = text[start] in (ord("E"), ord("S")) and 5 <= end - start <= 15
    if classes == UPPER and (is_error_name or 2 <= end - start <= 4):
        return CONSTANT

    # Split at connectors and at the capitals of camel case.
    part_start = start
    known_bytes = unknown_bytes = hump_count = part_count = last_start = 0
    for index in range(start + 1, end + 1):
        is_letter, before = get_class(text, index) & LETTER and index < end, get_class(text, index - 1)
        is_hump = is_letter and get_class(text, index) & UPPER and before & LETTER
        is_hump = is_hump and (
            before & LOWER or (get_class(text, index + 1) & LOWER and index - part_start > 1)
        )
        if not before & LETTER:
            part_start = index
        elif is_hump or not is_letter:
            if _is_known(table, text, part_start, index):
                known_bytes += (index - part_start) * (index - part_start > 2)
            else:
                unknown_bytes += index - part_start
            last_start, part_start, part_count = part_start, index, part_count + 1
            hump_count += is_hump != 0

    if classes & SLASH:  # only a pair of words, as in "read/write"
        is_pair = part_count == 2 and not (get_class(text, start) | get_class(text, end - 1)) & SLASH
        return CONSTANT if is_pair and (not unknown_bytes or end - start == 3) else VARIABLE
    if classes & DOT and look_up_roles(table, text, last_start, end) & EXTENSION:
        return VARIABLE
    is_identifier = hump_count or (classes & UNDERSCORE and not classes & DOT)
    if unknown_bytes <= (known_bytes if is_identifier else 0):
        return CONSTANT
    return VARIABLE if classes & DOT or hump_count > 1 else UNKNOWN
