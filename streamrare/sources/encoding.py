"""Text encodings: finding line ends in encoded bytes, and converting whole lines to UTF-8."""

import codecs
import functools
from dataclasses import dataclass

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message

BOM_BYTES = 4
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: None,
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ENCODINGS_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


@dataclass(frozen=True, slots=True)
class TextCodec:
    """An encoding. Every `block` that its methods take begins at the start of a code unit."""

    encoding: str | None = None
    """None leaves the bytes unchanged."""
    newline: bytes = b"\n"
    """One code unit."""

    def find_first_line_end(self, block: bytes) -> int:
        """Return the index after the first newline in `block`, or 0 if it has none."""
        index = block.find(self.newline)
        while index > 0 and index % len(self.newline):
            index = block.find(self.newline, index + 1)
        return index + len(self.newline) if index >= 0 else 0

    def find_last_line_end(self, block: bytes) -> int:
        """Return the index after the last newline in `block`, or 0 if it has none."""
        index = block.rfind(self.newline)
        while index > 0 and index % len(self.newline):
            index = block.rfind(self.newline, 0, index + len(self.newline) - 1)
        return index + len(self.newline) if index >= 0 else 0

    def align_offset(self, offset: int) -> int:
        """Round `offset` down to the start of a code unit."""
        return offset - offset % len(self.newline)

    def convert_to_utf8(self, block: bytes) -> bytes:
        """Convert `block`. Undecodable bytes become escapes, so that distinct values stay distinct."""
        if self.encoding is None:
            return block
        return block.decode(self.encoding, "backslashreplace").encode(errors="backslashreplace")

    def find_last_character_end(self, block: bytes) -> int:
        """Return the length of `block` without an incomplete last character."""
        if self.encoding is None:
            return len(block)
        decoder = codecs.getincrementaldecoder(self.encoding)("ignore")
        decoder.decode(block)
        return len(block) - len(decoder.getstate()[0])


def select_codec(first_bytes: bytes, encoding: str | None) -> TextCodec:
    """Return the codec that a byte-order mark in `first_bytes` selects, or else that of `encoding`.

    Raises:
        InputError: `encoding` is not the name of a text encoding.
    """
    marked = (name for mark, name in _ENCODINGS_BY_BOM.items() if first_bytes.startswith(mark))
    return _create_codec(next(marked, encoding))


@functools.cache
def _create_codec(encoding: str | None) -> TextCodec:
    if encoding is None:
        return TextCodec()
    try:
        name = codecs.lookup(encoding).name
        name = _ENCODINGS_WITHOUT_BOM.get(name, name)
        codec = TextCodec(name, "\n".encode(name))
        if codec.convert_to_utf8(codec.newline) == b"\n":
            return codec
    except LookupError, ValueError:
        pass
    raise InputError(
        f"--encoding must name a text encoding such as cp1252 or utf-16, got {escape_for_message(encoding)}"
    )
