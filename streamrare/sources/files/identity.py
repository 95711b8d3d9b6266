"""Identifying a file by its content, since names change and inodes are reused."""

import hashlib
import itertools
import re
from dataclasses import replace

from streamrare.sources.files.log_file import LogFile
from streamrare.sources.lines import EDGE_BYTES, Cursor, select_padded_codec
from streamrare.sources.partition import HEAD_BYTES, MAX_LINE_BYTES
from streamrare.sources.state import ContentOffset

HASH_BYTES = 8
DISTINCTIVE_BYTES = 1024
_PREFIX_LINE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


def hash_bytes(content: bytes) -> bytes:
    """Return a hash of `HASH_BYTES` bytes."""
    return hashlib.blake2b(content, digest_size=HASH_BYTES).digest()


def compute_prefix_hashes(content: bytes) -> bytes:
    """Hash increasing numbers of first lines. The result for a prefix of `content` is a prefix of this."""
    head = content[:EDGE_BYTES]
    ends = [newline.end() for newline in itertools.islice(re.finditer(b"\n", head), _PREFIX_LINE_COUNTS[-1])]
    lengths = [ends[count - 1] for count in _PREFIX_LINE_COUNTS if count <= len(ends)]
    if len(head) == EDGE_BYTES:
        lengths.append(EDGE_BYTES)
    return b"".join(hash_bytes(head[:length]) for length in lengths)


def compute_position(cursor: Cursor) -> ContentOffset:
    """Return the form of `cursor` that is stored, with hashes instead of text."""
    if not cursor.head:
        return ContentOffset()
    return ContentOffset(
        cursor.offset,
        hash_bytes(cursor.head + cursor.tail),
        compute_prefix_hashes(cursor.head),
        len(cursor.head) >= DISTINCTIVE_BYTES,
        cursor.is_in_oversize_line,
    )


def create_cursor(file: LogFile, offset: int) -> Cursor:
    """Return the cursor that reading `file` up to `offset` would give."""
    padding, head = file.read_head()
    if (length := min(EDGE_BYTES, offset - padding)) <= 0:
        return Cursor()
    return Cursor(offset, padding, head[:length], file.read_range(offset - length, length))


def create_end_cursor(file: LogFile, encoding: str | None) -> Cursor:
    """Return the cursor after the last whole line of an uncompressed `file`."""
    size = file.measure_length()
    padding, head = file.read_head()
    codec = select_padded_codec(padding, head, encoding)
    for search_bytes in (HEAD_BYTES, MAX_LINE_BYTES + 1):
        start = codec.align_offset(max(padding, size - search_bytes))
        end = codec.find_last_line_end(file.read_range(start, size - start))
        if end or size - start < search_bytes:
            return create_cursor(file, start + end)
    return replace(create_cursor(file, codec.align_offset(size)), is_in_oversize_line=True)


def restore_cursor(file: LogFile, position: ContentOffset) -> Cursor | None:
    """Return the cursor at `position`, or None if `file` does not hold the content that it identifies."""
    cursor = replace(create_cursor(file, position.offset), is_in_oversize_line=position.is_in_oversize_line)
    return cursor if compute_position(cursor) == position else None


def is_cursor_valid(file: LogFile, cursor: Cursor) -> bool:
    """Return False once `file` was truncated, even if it has grown past `cursor` again."""
    return file.is_compressed or (
        file.read_range(cursor.padding, len(cursor.head)) == cursor.head
        and file.read_range(cursor.offset - len(cursor.tail), len(cursor.tail)) == cursor.tail
    )


def is_copy(copy: LogFile, original: LogFile) -> bool:
    """Return whether `original` begins with all of `copy`. Compressed files are compared by their heads."""
    (padding, head), (original_padding, original_head) = copy.read_head(), original.read_head()
    if padding != original_padding or not original_head.startswith(head):
        return False
    if copy.is_compressed or original.is_compressed:
        return True
    return is_cursor_valid(original, create_cursor(copy, copy.measure_length()))
