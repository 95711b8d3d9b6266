"""Compressed input, detected by its first bytes."""

import re
from collections.abc import Callable
from typing import Any
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zlib
lazy from compression import zstd

lazy from isal import igzip, isal_zlib

from streamrare.errors import InputError

MAGIC_BYTES = 10
_INPUT_BYTES = 128 << 10
_MAGIC_PATTERNS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstd.ZstdDecompressor(),
    "bzip2": lambda: bz2.BZ2Decompressor(),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}


class TruncatedArchiveError(InputError):
    """Compressed data stop before their end, perhaps because they are still being written."""


class _MultiStreamReader:
    """Decompresses concatenated streams, with NUL padding between them.

    `BZ2File` and `LZMAFile` report the end of the file at padding and at a later stream that is damaged.
    """

    def __init__(self, file: Any, create_decompressor: Callable[[], Any]) -> None:
        self._file, self._create_decompressor = file, create_decompressor
        self._decompressor = create_decompressor()

    def read1(self, size: int) -> bytes:
        while True:
            block = b""
            if self._decompressor.eof:
                block = self._decompressor.unused_data.lstrip(b"\0")
                while not block:
                    if not (block := self._file.read(_INPUT_BYTES)):
                        return b""
                    block = block.lstrip(b"\0")
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (block := self._file.read(_INPUT_BYTES)):
                raise EOFError
            output: bytes = self._decompressor.decompress(block, size)
            if output:
                return output


def detect_compression(first_bytes: bytes) -> str | None:
    """Return the name of the compression format that `first_bytes` show, or None for plain text."""
    return next((name for name, magic in _MAGIC_PATTERNS.items() if re.match(magic, first_bytes)), None)


def open_compressed(file: Any, compression: str, name: str, is_live: bool = False) -> Callable[[int], bytes]:
    """Decompress a binary file object.

    Args:
        file: The compressed bytes.
        compression: What `detect_compression` returned.
        name: The input's name, for messages.
        is_live: Return output as soon as its input has arrived.

    Returns:
        A function that reads at most the given number of bytes, and raises InputError for damaged data.
    """
    reader: Any
    if compression != "gzip":
        reader = _MultiStreamReader(file, _DECOMPRESSORS[compression])
    elif is_live:
        # isal is four times as fast, but returns nothing until its buffer is full.
        reader = gzip.GzipFile(fileobj=file, mode="rb")
    else:
        reader = igzip.open(file)  # type: ignore[no-untyped-call]

    def read_bytes(size: int) -> bytes:
        try:
            block: bytes = reader.read1(size)
        except EOFError:
            raise TruncatedArchiveError(
                f"{name} is truncated: its compressed data stop before their end."
            ) from None
        except (OSError, zlib.error, isal_zlib.error, zstd.ZstdError, lzma.LZMAError) as error:  # type: ignore[misc]
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{name} is damaged and cannot be decompressed: {error}") from None
        return block

    return read_bytes
