"""Recognizing input that is not UTF-8 text, in order to name the remedy. Nothing is converted here."""

import re

from streamrare.errors import InputError

_BINARY_SIGNATURES = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a spreadsheet or a zip archive: save it as CSV, or unpack it",
    rb"PAR1[\x00-\x1f]": "is Parquet: give the finished file itself to estimate or replay",
    rb"ARROW1\x00|\xff{4}..\x00\x00": "is Arrow data: read it with estimate or replay and --format arrow",
    rb"(\xff\xfe)?([^\0]\0){3}|\xff\xfe.\0": "has NUL bytes, as UTF-16 text does: give --encoding utf-16-le",
    rb"(\0[^\0]){3}|\xfe\xff\0": "has NUL bytes, as UTF-16 text does: give --encoding utf-16-be",
    rb"([^\0]\0{3}){2}": "has NUL bytes, as UTF-32 text does: give --encoding utf-32-le",
    rb"(\0{3}[^\0]){2}": "has NUL bytes, as UTF-32 text does: give --encoding utf-32-be",
}


def reject_binary_input(head: bytes, input_name: str) -> None:
    """Check that the first bytes of an input can be lines of text.

    Raises:
        InputError: If `head` begins a binary format, or text with more than one byte per character.
    """
    for signature, message in _BINARY_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{input_name} {message}")


def detect_utf8(data: bytes) -> bool | None:
    """Return whether `data` has a valid multi-byte character, or None if it is ASCII."""
    text = data.removeprefix(b"\xef\xbb\xbf")
    return None if text.isascii() else not text.decode(errors="ignore").isascii()
