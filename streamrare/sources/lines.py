"""Splitting bytes into chunks of whole lines, in bounded memory."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from streamrare.errors import InputError
from streamrare.sources.encoding import BOM_BYTES, TextCodec, select_codec
from streamrare.sources.partition import HEAD_BYTES, MAX_LINE_BYTES, Chunk

CHUNK_BYTES = 3 << 20
EDGE_BYTES = 4096
"""The length of `Cursor.head` and `Cursor.tail`."""
_TOTAL_CHUNK_BYTES = 128 << 20

type BlockReader = Callable[[int, int], bytes]
"""Takes (offset, known_bytes). Returns bytes from `offset`: more than `known_bytes`, except at the end."""


class ChunkBudget:
    """Limits the chunk size when many partitions are read in turn, since a merge buffers a chunk of each."""

    def __init__(self) -> None:
        self.active_keys: set[str] = set()
        """The partitions that have returned a chunk and have not reached their end."""

    def get_chunk_bytes(self) -> int:
        return max(HEAD_BYTES, min(CHUNK_BYTES, _TOTAL_CHUNK_BYTES // max(1, len(self.active_keys))))


@dataclass(frozen=True, slots=True)
class Cursor:
    """A read offset, with the first and last bytes before it, which identify the content."""

    offset: int = 0
    padding: int = 0
    """The number of NUL bytes before `head`."""
    head: bytes = b""
    tail: bytes = b""
    is_in_oversize_line: bool = False

    def advance_over(self, block: bytes, length: int, is_in_oversize_line: bool = False) -> Cursor:
        """Return the cursor after the first `length` bytes of `block`."""
        start = 0 if self.head else min(length, count_leading_nuls(block))
        padding = self.padding if self.head else self.offset + start
        head = self.head + block[start : min(length, start + EDGE_BYTES - len(self.head))]
        tail = self.tail + block[max(start, length - EDGE_BYTES) : length]
        return Cursor(self.offset + length, padding, head, tail[-EDGE_BYTES:], is_in_oversize_line)


class ForwardBuffer:
    """A `BlockReader` over bytes that can be read only once. `offset` never decreases."""

    def __init__(self, read_bytes: Callable[[int], bytes]) -> None:
        self._read_bytes = read_bytes
        self._buffer = b""
        self.offset = 0

    def read_block(self, offset: int, known_bytes: int, size: int = CHUNK_BYTES) -> bytes:
        while (end := self.offset + len(self._buffer)) < offset:
            self.offset, self._buffer = end, self._read_bytes(min(offset - end, CHUNK_BYTES))
            if not self._buffer:
                return b""
        self.offset, self._buffer = offset, self._buffer[offset - self.offset :]
        # Buffered lines must not wait for a pipe's next write.
        if len(self._buffer) <= known_bytes or b"\n" not in self._buffer:
            self._buffer += self._read_bytes(max(size, known_bytes))
        return self._buffer


def count_leading_nuls(block: bytes) -> int:
    """Return the number of NUL bytes at the start of `block`."""
    if not block.startswith(b"\0"):
        return 0
    # The comparison is many times faster than lstrip over a block that holds nothing else.
    return len(block) if block == bytes(len(block)) else len(block) - len(block.lstrip(b"\0"))


def select_padded_codec(padding: int, head: bytes, encoding: str | None) -> TextCodec:
    """Return the codec of an input that begins with `padding` NUL bytes and then `head`."""
    return select_codec(bytes(min(padding, BOM_BYTES)) + head[:BOM_BYTES], encoding)


def read_lines(
    read_block: BlockReader, cursor: Cursor, name: str, encoding: str | None, is_final: bool
) -> tuple[Chunk | None, Cursor]:
    """Read the whole lines after `cursor`.

    Args:
        read_block: Reads the input. Offsets count its bytes, before any change of encoding.
        cursor: Where to begin.
        name: The input's name, for messages.
        encoding: The encoding of an input that has no byte-order mark.
        is_final: The input cannot grow, so its end also ends a line.

    Returns:
        The lines, or None if there is no whole line, and the cursor after them.

    Raises:
        InputError: The lines end in a bare carriage return.
    """
    is_first = not cursor.head
    known_bytes = 0
    while block := read_block(cursor.offset, known_bytes):
        codec = select_padded_codec(cursor.padding, cursor.head or block, encoding)
        if not cursor.offset:
            _reject_bare_carriage_returns(block, name, is_final)
        if cursor.is_in_oversize_line:
            return _read_fragment(block, cursor, codec, is_first)
        if length := codec.align_offset(count_leading_nuls(block)):
            cursor, known_bytes = cursor.advance_over(block, length), 0
        elif len(block) > MAX_LINE_BYTES and not 0 < codec.find_first_line_end(block) <= MAX_LINE_BYTES + 1:
            return _read_fragment(block[:MAX_LINE_BYTES], cursor, codec, is_first)
        elif end := codec.find_last_line_end(block):
            return Chunk(_extract_lines(block, end, codec), is_first), cursor.advance_over(block, end)
        elif len(block) > known_bytes:
            known_bytes = len(block)
        elif is_final:
            line = codec.convert_to_utf8(block).rstrip(b"\0") + b"\n"
            return Chunk(memoryview(line), is_first), cursor.advance_over(block, len(block))
        else:
            break
    return None, cursor


def _read_fragment(
    block: bytes, cursor: Cursor, codec: TextCodec, is_first: bool
) -> tuple[Chunk | None, Cursor]:
    """Return the part of an oversize line that `block` begins with, and the cursor after it."""
    line_end = codec.find_first_line_end(block)
    if not (length := line_end or codec.find_last_character_end(block)):
        return None, cursor
    fragment = codec.convert_to_utf8(block[:length])
    chunk = Chunk(memoryview(b""), is_first, oversize=int(not cursor.is_in_oversize_line), fragment=fragment)
    return chunk, cursor.advance_over(block, length, is_in_oversize_line=not line_end)


def _extract_lines(block: bytes, end: int, codec: TextCodec) -> memoryview:
    """Return `block[:end]` in UTF-8, without the NUL bytes that a power failure leaves between lines."""
    if codec.encoding:
        block = codec.convert_to_utf8(block[:end])
        end = len(block)
    lines = memoryview(block)[:end]
    return lines if block.find(0, 0, end) < 0 else memoryview(re.sub(rb"\n\0+", b"\n", lines))


def _reject_bare_carriage_returns(block: bytes, name: str, is_final: bool) -> None:
    # A bounded input that fits in one line is passed on as one, for the decoder to split.
    if (
        len(block) > (MAX_LINE_BYTES if is_final else HEAD_BYTES)
        and b"\n" not in block
        and block.find(b"\r", 0, -1) >= 0
    ):
        raise InputError(f"The lines of {name} end in a bare carriage return: save it with LF or CRLF.")
