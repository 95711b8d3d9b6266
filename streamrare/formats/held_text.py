"""Keeping the text of incomplete records out of the stored state, and recovering it from the input."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from streamrare.formats.state import HeldText, ParserState
from streamrare.redaction import REDACTED, is_secret_field, redact_value

_ATTRIBUTE = re.compile(
    rb'("key":\s*"([^"]*+)",\s*"value":\s*\{\s*"\w+":\s*)("(?:[^"\\]|\\.)*+"?|\d+)',
)
"""An OTLP attribute, whose name is no JSON key."""


def _redact_text(text: bytes) -> bytes:
    redacted = redact_value(text).encode()
    # Invalid UTF-8 alone is no reason to change the text.
    return text if redacted == text.decode(errors="backslashreplace").encode() else redacted


def _redact_attribute(attribute: re.Match[bytes]) -> bytes:
    is_secret = is_secret_field(attribute[2].decode(errors="replace"))
    return attribute[1] + msgspec.json.encode(REDACTED) if is_secret else attribute[0]


def _redact_json_value(value: object, name: str = "") -> object:
    if value is not None and is_secret_field(name):
        return REDACTED
    if isinstance(value, dict):
        return {key: _redact_json_value(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return [_redact_json_value(element, name) for element in value]
    return redact_value(value, name) if isinstance(value, str) else value


def _redact_members(members: bytes) -> bytes:
    """Redact JSON `members` value by value, since every record that inherits them must stay valid JSON."""
    try:
        return msgspec.json.encode(_redact_json_value(msgspec.json.decode(b"{%b}" % members)))[1:-1]
    except msgspec.DecodeError, RecursionError:
        return b""


def redact_state(state: ParserState) -> ParserState:
    """Return a copy of `state` without credential-like parts."""
    held, export = state.held, state.json_export
    held = replace(
        held,
        table_row=_redact_text(held.table_row),
        fragments={stream: text and _redact_text(text) for stream, text in held.fragments.items()},
        record_lines=list(map(_redact_text, held.record_lines)),
    )
    if export:
        contexts = list(map(_redact_members, export.contexts))
        pending = _redact_text(_ATTRIBUTE.sub(_redact_attribute, export.pending))
        export = replace(export, pending=pending, contexts=contexts)
    return replace(state, held=held, json_export=export)


def _select_original(stored: bytes, candidates: Iterable[bytes | None]) -> bytes:
    return next((text for text in candidates if text and _redact_text(text) == stored), stored)


def recover_held_text(held: HeldText, preceding_text: bytes, preceding_held: HeldText) -> None:
    """Replace the redacted text in `held` by the original, where the input still shows it.

    Args:
        held: The restored state; updated in place.
        preceding_text: The input's text before the position at which reading resumes.
        preceding_held: What decoding `preceding_text` leaves held.
    """
    if held.table_row:
        last_lines = preceding_text.split(b"\n")[-1 - held.table_row.count(b"\n") :]
        held.table_row = _select_original(held.table_row, [b"\n".join(last_lines)])
    for stream, text in held.fragments.items():
        held.fragments[stream] = text and _select_original(text, [preceding_held.fragments.get(stream)])
    if list(map(_redact_text, preceding_held.record_lines)) == held.record_lines:
        held.record_lines = preceding_held.record_lines
