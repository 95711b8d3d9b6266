"""The decoder's stored state.

Its only input text is a table's header, and the beginning of an incomplete record, which is redacted.
"""

import msgspec

from streamrare.formats.header import TableLayout
from streamrare.formats.json_export import JsonExportState
from streamrare.formats.templates.legacy import LegacyTemplate
from streamrare.stored import StoredStruct


class DetectedFormat(StoredStruct, omit_defaults=True):
    """The layers of one partition's lines."""

    format: str
    """The innermost layer that every record has: a payload, or a header that payloads may follow."""
    envelopes: list[str] = []
    """The layers around it, the outermost first."""
    fields: list[str] = []
    """The fields that a payload has in the first records."""
    table_layout: TableLayout | None = None
    message_field: str | None = None
    """The field of the innermost layer that holds `payloads`."""
    payloads: list[str] = []
    """The formats found in the message, the most frequent first."""
    payload_fields: list[str] = []
    frequent_payload_fields: list[str] = []
    """Those that most messages have."""
    implausible_fields: list[str] = []
    """Fields of a log format in whose position the lines have another column."""
    is_payload_dominant: bool = False
    """Whether most messages are in the first of `payloads`."""
    has_no_break_spaces: bool = False
    """Whether a header has them instead of spaces, as in a log that was copied from a web page."""


class TimestampParserState(StoredStruct, omit_defaults=True):
    """What the earlier times of one field imply for the later ones."""

    last_yearless_ordinal: int | None = None
    """The ordinal of the last date that stated no year."""
    last_repeated_hour_time: int | None = None
    """The last time, in epoch milliseconds, within an hour that daylight saving time repeats."""
    is_day_first: bool | None = None
    has_unambiguous_date: bool = False


class HeldText(StoredStruct, omit_defaults=True):
    """The beginnings of records that the next chunk may complete."""

    table_row: bytes = b""
    """The lines of a CSV row whose quote is still open."""
    fragments: dict[str, bytes | None] = {}
    """By stream, the beginning of a line that a container runtime split; None once it is oversize."""
    fragment_time: bytes | None = None
    record_lines: list[bytes] = []
    """The last record of an application log, which a stack trace may follow."""
    record_fields: dict[str, bytes | None] = {}
    """The envelope's fields in the first of `record_lines`."""


class ParserState(StoredStruct, omit_defaults=True):
    """The state of one partition."""

    detected_format: DetectedFormat | None = None
    line_count: int | None = None
    """The number of lines read, if reading began at the first."""
    has_bare_cr: bool = False
    """Whether lines end in a carriage return alone, as in the CSV of Excel for Mac."""
    json_export: JsonExportState | None = None
    table_layout: TableLayout | None = None
    """The current one, since a directive line can change the detected one."""
    held: HeldText = msgspec.field(default_factory=HeldText)
    continuation_byte_count: int | None = None
    """The size of the last record's stack trace so far. None before the first record."""
    event_time: TimestampParserState = msgspec.field(default_factory=TimestampParserState)
    other_times: dict[str, TimestampParserState] = {}
    """By field name, for the other fields that are parsed as times."""


class DecoderState(StoredStruct, omit_defaults=True):
    partitions: dict[str, ParserState] = {}
    table: ParserState = msgspec.field(default_factory=ParserState)
    """The state of `Decoder.decode_table`."""
    legacy_templates: list[LegacyTemplate] = []
    """The templates of a format-1 state, whose symbols must stay the same."""
    has_legacy_lines: bool = False
    """Whether a format-1 state counted whole lines. Its later files must give the same symbols."""
    has_parsed_rows: bool = False
    has_structured_input: bool = False
    """Whether some partition has had a format with fields."""
    seen_fields: set[str] = set()
    """The required fields that have had a value."""
