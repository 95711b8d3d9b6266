"""The content of a file by offset, whether or not it is compressed."""

import contextlib
import os

from streamrare.sources.compression import MAGIC_BYTES, detect_compression, open_compressed
from streamrare.sources.descriptors import PooledFile
from streamrare.sources.lines import CHUNK_BYTES, ForwardBuffer, count_leading_nuls, select_padded_codec
from streamrare.sources.partition import HEAD_BYTES


class LogFile:
    """An open regular file. Offsets count decompressed bytes. The arguments are those of `PooledFile`."""

    def __init__(self, path: str, expected: os.stat_result | None = None) -> None:
        self._file = PooledFile(path, expected)
        try:
            self._compression = detect_compression(self._file.read(MAGIC_BYTES))
        except OSError:
            self._file.close()
            raise
        self._buffer: ForwardBuffer | None = None
        self._cached_head: tuple[int, bytes] | None = None

    @property
    def is_compressed(self) -> bool:
        return self._compression is not None

    def update_path(self, path: str, is_rotated: bool) -> bool:
        return self._file.update_path(path, is_rotated)

    def get_status(self) -> os.stat_result:
        return self._file.get_status()

    def get_stored_offset(self, offset: int) -> int:
        """Return about how many stored bytes precede `offset`, which is where the last read ended."""
        return self._file.tell() if self.is_compressed else offset

    def read_block(self, offset: int, known_bytes: int, size: int = CHUNK_BYTES) -> bytes:
        """A `BlockReader` that reads about `size` bytes beyond `known_bytes`."""
        if self._compression is None:
            self._file.seek(offset)
            block = self._file.read(known_bytes + max(size, known_bytes))
            # The file may have been empty when it was opened.
            self._compression = None if offset else detect_compression(block)
            if self._compression is None:
                return block
        if self._buffer is None or offset < self._buffer.offset:
            self._file.seek(0)
            self._buffer = ForwardBuffer(open_compressed(self._file, self._compression, self._file.path))
        return self._buffer.read_block(offset, known_bytes, size)

    def read_range(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end."""
        block = b""
        while len(block) < size and len(more := self.read_block(offset, len(block), size)) > len(block):
            block = more
        return block[:size]

    def read_head(self) -> tuple[int, bytes]:
        """Return the number of leading NUL bytes, and up to `HEAD_BYTES` after them."""
        if self._cached_head:
            return self._cached_head
        padding = self.find_data_start()
        while (head := self.read_range(padding, HEAD_BYTES)).startswith(b"\0"):
            padding += count_leading_nuls(head)
        if self.is_compressed:
            self._cached_head, self._buffer = (padding, head), None
        return padding, head

    def find_data_start(self) -> int:
        """Return the length of a leading hole, which truncation leaves if the writer lacks O_APPEND."""
        if not self.is_compressed:
            with contextlib.suppress(OSError):
                return self._file.seek(0, os.SEEK_DATA)
        return 0

    def measure_length(self) -> int:
        """Return the length of the content, decompressing all of it if necessary."""
        if not self.is_compressed:
            return self.get_status().st_size
        offset = 0
        while block := self.read_block(offset, 0):
            offset += len(block)
        return offset

    def close(self) -> None:
        self._buffer = None
        self._file.close()


def convert_head(padding: int, head: bytes, encoding: str | None) -> bytes:
    """Convert a result of `LogFile.read_head` to UTF-8, without a last line that the limit has cut."""
    codec = select_padded_codec(padding, head, encoding)
    if codec.encoding is None:
        return head
    block = bytes(padding - codec.align_offset(padding)) + head
    end = codec.find_last_line_end(block) if len(head) == HEAD_BYTES else 0
    return codec.convert_to_utf8(block[: end or None])
