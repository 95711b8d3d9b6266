"""OpenTelemetry's JSON encoding (OTLP), flattened so that attributes are fields."""

from typing import Any

import msgspec

RECORD_PATHS = (["resourcelogs", "scopelogs", "logrecords"], ["resourcespans", "scopespans", "spans"])
"""The keys that lead to the records, in lower case and without underscores."""
CONTEXT_KEYS = ("resource", "scope")
"""The siblings of those keys that describe the records after them."""

_ERRORS = (msgspec.DecodeError, RecursionError, AttributeError, KeyError, TypeError)


def _convert_value(value: dict[str, Any] | None) -> Any:
    """Return the JSON value that an AnyValue stands for."""
    for kind, content in (value or {}).items():
        if kind.startswith("kvlist"):
            return _convert_attributes(content.get("values"))
        return list(map(_convert_value, content.get("values", ()))) if kind.startswith("array") else content
    return None


def _convert_attributes(attributes: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {attribute["key"]: _convert_value(attribute.get("value")) for attribute in attributes or ()}


def _flatten_object(text: bytes) -> dict[str, Any]:
    fields = msgspec.json.decode(text.decode(errors="replace"))
    if isinstance(fields.get("body"), dict):
        fields["body"] = _convert_value(fields["body"])
    if fields.get("timeUnixNano") in (None, 0, "0") and "observedTimeUnixNano" in fields:
        fields["timeUnixNano"] = fields["observedTimeUnixNano"]
    return _convert_attributes(fields.pop("attributes", None)) | dict(fields)


def flatten_context(key: str, text: bytes) -> bytes:
    """Return the fields that the `resource` or `scope` object `text` gives its records, as JSON members."""
    try:
        fields = _flatten_object(text)
        return msgspec.json.encode({key: fields} if key == "scope" and fields else fields)[1:-1]
    except _ERRORS:
        return b""


def flatten_record(text: bytes, contexts: list[bytes]) -> bytes:
    """Return the record `text` as a flat JSON line after the members `contexts`; unchanged if invalid."""
    try:
        members = msgspec.json.encode(_flatten_object(text))[1:-1]
    except _ERRORS:
        return text + b"\n"
    return b"{%b}\n" % b",".join(filter(None, [*contexts, members]))
