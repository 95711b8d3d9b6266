"""Text from the input, made safe for a terminal or a message."""

import re

lazy from streamrare.redaction import redact_value

# C0 and C1 controls, line separators, zero-width characters, bidirectional marks and surrogates.
CONTROL_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u2069\ufeff\ud800-\udfff]"
)


def escape_controls(text: str) -> str:
    """Escape each character that could control a terminal or break a line: ESC becomes `\\x1b`."""
    return CONTROL_PATTERN.sub(lambda control: ascii(control[0])[1:-1], text)


def shorten_text(text: str, width: int) -> str:
    """Escape `text` and cut it to `width` in the middle, because names and paths differ at their ends."""
    text = escape_controls(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 + width // 2 - width :]}"


def escape_for_message(value: bytes | str, limit: int = 80) -> str:
    """Redact `value`, truncate it to `limit` characters and escape it, for an error or a warning."""
    text = redact_value(value)
    return escape_controls(text[:limit]) + "…" * (len(text) > limit)
