"""Decoding the layers of a detected format into one flat set of named columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import cache

import numpy as np

from streamrare.arrow_text import Column, Columns, coalesce_columns, take_rows
from streamrare.formats.columns import gather_spans
from streamrare.formats.delimited import scan_table
from streamrare.formats.envelopes import ENVELOPES, EnvelopeKind, EnvelopeState
from streamrare.formats.fields import EXCEPTION, LINE, InputSchema, find_message_field
from streamrare.formats.header import normalize_name
from streamrare.formats.keyed import KEYS
from streamrare.formats.lines import Lines, convert_to_lines, split_lines
from streamrare.formats.multiline import TRACE_FIELDS, Records, extract_trace_types, prepend_held_record
from streamrare.formats.parsers import DELIMITED_FORMATS, HEADER_FORMATS, KEYED_SCANNERS, PLAIN_FORMATS
from streamrare.formats.plan import DecodePlan
from streamrare.formats.state import DetectedFormat, ParserState

MAX_PINNED_FIELDS = 100
"""So many of the first records' fields are always decoded for `*`, however many other keys appear."""
_SYSLOG_OWN_FIELDS = ("host", "program", "pid")
"""A payload's field of the same name does not hide these."""


@dataclass(slots=True)
class DecodeRequest:
    """The columns to decode from one chunk, and the state that the chunk continues."""

    names: Sequence[str] = ()
    all_fields: bool = False
    state: ParserState = field(default_factory=ParserState)
    envelope_state: EnvelopeState = field(default_factory=EnvelopeState)
    is_last: bool = True
    """Whether a record cannot continue in the next chunk."""
    warnings: list[str] = field(default_factory=list)
    """Receives the causes of malformed lines that are not evident from the line."""


class LayerDecoder:
    """Decodes lines in one detected format. It has no state of its own.

    A field keeps its plain name in the innermost layer that regularly has it. It is `envelope.name` in an
    outer layer, and `message.name` in a payload.
    """

    def __init__(self, detected: DetectedFormat, plan: DecodePlan) -> None:
        self.detected, self._parsers = detected, plan.parsers
        self._has_header = detected.format in HEADER_FORMATS
        self._log_format = plan.parsers.log_formats.get(detected.format)
        layers = [*detected.envelopes, *[detected.format] * self._has_header]
        is_runtime = [ENVELOPES[layer].kind == EnvelopeKind.RUNTIME for layer in layers]
        runtime_count = max((index + 1 for index in range(len(layers)) if is_runtime[index]), default=0)
        self._outer_layers, self._inner_layers = layers[:runtime_count], layers[runtime_count:]
        self.has_multiline_records = detected.format == "application" and "syslog" not in layers

        inner_names = set(detected.frequent_payload_fields if self._has_header else detected.fields)
        self._envelope_keys: dict[str, str] = {}
        """By column name, the key of an envelope's field in `Lines`."""
        for layer in reversed(layers):
            keys = {}
            for name in ENVELOPES[layer].fields:
                is_hidden = name in inner_names and not (self._has_header and name in _SYSLOG_OWN_FIELDS)
                keys[f"{layer}.{name}" if is_hidden or name in self._envelope_keys else name] = (
                    f"{layer}.{name}"
                )
            self._envelope_keys = keys | self._envelope_keys

    def unwrap_runtime(self, text: memoryview | bytes, envelope_state: EnvelopeState) -> Lines:
        """Split `text` into lines, and remove the envelopes of container runtimes."""
        lines = split_lines(text)
        for layer in self._outer_layers:
            if layer != "docker":
                lines.strip_ansi_sequences()
            ENVELOPES[layer].unwrap_lines(lines, envelope_state)
        return lines

    def decode_lines(self, lines: Lines, request: DecodeRequest) -> Columns:
        """Decode the result of `unwrap_runtime`, and leave `lines` narrowed to their payloads."""
        state, names = request.state, request.names
        if self.detected.format not in (*PLAIN_FORMATS, *DELIMITED_FORMATS) or self.detected.envelopes:
            lines.strip_ansi_sequences()
        if self.detected.has_no_break_spaces:
            lines.replace_no_break_spaces()
        lines.trim_blanks()
        prepend_held_record(lines, state.held)
        line_spans = lines.spans.copy() if self._inner_layers else lines.spans
        for layer in self._inner_layers:
            ENVELOPES[layer].unwrap_lines(lines, request.envelope_state)
        columns: Columns = {}
        if self.has_multiline_records:
            records = Records(lines, line_spans, state)
            if not request.is_last and (LINE in names or EXCEPTION in names):
                records.hold_last_record(state.held)
            if LINE in names:
                columns[LINE] = records.join_lines()
            if EXCEPTION in names:
                columns[EXCEPTION] = records.extract_exception_types()
        if EXCEPTION in names and not self.has_multiline_records:
            # A scan of all fields finds the stack traces without their names.
            trace_names = () if request.all_fields else TRACE_FIELDS
            columns |= self.scan_fields(lines, replace(request, names=[*names, *trace_names]))
            columns[EXCEPTION] = extract_trace_types(columns, len(lines))
        else:
            columns |= self.scan_fields(lines, request)
        if LINE in names and LINE not in columns:
            is_usable = lines.statuses == 0
            columns[LINE] = gather_spans(
                lines.data, line_spans if is_usable.all() else line_spans * is_usable[:, None]
            )
        return columns

    def scan_fields(self, lines: Lines, request: DecodeRequest) -> Columns:
        """Return the fields of all layers, from `lines` that are narrowed to their payloads."""
        columns = {
            name: lines.gather_field(key)
            for name, key in self._envelope_keys.items()
            if request.all_fields or name in request.names
        }
        names = [name for name in request.names if name not in columns and name not in (LINE, EXCEPTION)]
        if self._has_header:
            return columns | self._scan_message(lines, "message", names, request.all_fields)
        if self.detected.format in PLAIN_FORMATS:
            return columns
        return columns | self._scan_record(lines, names, request)

    def _scan_record(self, lines: Lines, names: list[str], request: DecodeRequest) -> Columns:
        """Scan a payload that is the whole line, then any payloads inside its string fields."""
        detected = self.detected
        nested_names: dict[str, list[str]] = {}
        if request.all_fields and detected.message_field:
            nested_names[detected.message_field] = []
        for name in names:
            prefixes = (name[:index] for index, character in enumerate(name) if character == ".")
            carrier = next((prefix for prefix in prefixes if prefix in detected.fields), None)
            if carrier and name not in detected.fields:
                nested_names.setdefault(carrier, []).append(name)
        own_names = [
            *names,
            *nested_names,
            *(detected.fields[:MAX_PINNED_FIELDS] if request.all_fields else ()),
        ]
        own_names = list(dict.fromkeys(own_names))
        if detected.format in DELIMITED_FORMATS:
            columns = self._scan_table(lines, detected.fields if request.all_fields else own_names, request)
        else:
            columns = self._parsers.get_scanner(detected.format)(lines, own_names, request.all_fields)
        for carrier, inner_names in nested_names.items():
            messages = convert_to_lines(columns[carrier])
            for name, column in self._scan_message(
                messages, carrier, inner_names, request.all_fields
            ).items():
                columns[name] = coalesce_columns(columns[name], column) if name in columns else column
        return columns

    def _scan_table(self, lines: Lines, names: Sequence[str], request: DecodeRequest) -> Columns:
        state = request.state
        layout = state.table_layout or self.detected.table_layout
        names = [name for name in dict.fromkeys(names) if name in self.detected.fields]
        if layout is None:
            return {}
        scan = scan_table(lines, names, layout, state.line_count, request.is_last)
        state.held.table_row, state.table_layout = scan.unfinished_row, scan.layout
        request.warnings += scan.warnings
        return scan.columns

    def _scan_message(self, messages: Lines, carrier: str, names: list[str], all_fields: bool) -> Columns:
        """Scan the payloads in the field `carrier`."""
        detected = self.detected
        payloads = detected.payloads if carrier == detected.message_field else []
        is_own_name = self._has_header and detected.payload_fields.__contains__
        inner_names = {
            name: name if is_own_name and is_own_name(name) else name.removeprefix(f"{carrier}.")
            for name in names
        }
        inner = self._parsers.scan_messages(messages, payloads, list(inner_names.values()), all_fields)
        columns = (
            {self._name_payload_field(name, carrier): inner[name] for name in inner} if all_fields else {}
        )
        return columns | {name: inner[inner_name] for name, inner_name in inner_names.items()}

    def _name_payload_field(self, name: str, carrier: str | None) -> str:
        return name if self._has_header and name not in self._envelope_keys else f"{carrier}.{name}"

    def build_schema(self, sample: bytes, name: str, path: str | None) -> InputSchema:
        """Return the schema of the input `name`, whose first lines are `sample`."""
        detected, layout = self.detected, self.detected.table_layout

        @cache
        def read_sample(column_name: str) -> Column:
            request = DecodeRequest([column_name], state=ParserState(line_count=0))
            lines = self.unwrap_runtime(sample, request.envelope_state)
            column = self.decode_lines(lines, request)[column_name]
            return take_rows(column, np.flatnonzero(lines.statuses == 0))

        names_by_key = {key: column_name for column_name, key in self._envelope_keys.items()}
        payload_names = {
            n: self._name_payload_field(n, detected.message_field) for n in detected.payload_fields
        }
        carrier = names_by_key[f"{detected.format}.message"] if self._has_header else detected.message_field
        dominant_payload = detected.payloads[0] if detected.is_payload_dominant else None
        log_format = self._log_format or self._parsers.log_formats.get(dominant_payload or "")
        inner_message = payload_names.get(find_message_field(detected.frequent_payload_fields) or "")
        hidden_fields = [names_by_key[key] for key in names_by_key if key.endswith(".file")]
        hidden_fields += (
            [carrier]
            if carrier and dominant_payload and (dominant_payload != "logfmt" or inner_message)
            else []
        )
        time_fields = [names_by_key[key] for key in names_by_key if key.endswith(".time")]
        if log_format and "time" in log_format.fields:
            time_fields.append(payload_names.get("time", "time"))
        aliases = {
            normalize_name(inner_name): column_name for inner_name, column_name in payload_names.items()
        }
        aliases |= {a: payload_names.get(n, n) for a, n in (log_format.aliases if log_format else {}).items()}
        aliases |= layout.aliases if layout else {}
        aliases |= names_by_key
        if "docker" in detected.envelopes:
            aliases |= {"log": LINE} | {normalize_name(f"log.{name}"): name for name in detected.fields}

        default_field = None
        if log_format and log_format.default_field and (self._log_format or self._has_header):
            default_field = payload_names.get(log_format.default_field, log_format.default_field)
        elif layout:
            default_field = layout.aliases.get("client")
        elif detected.format == "lines":
            default_field = LINE
        elif detected.format == "syslog" or (self._has_header and dominant_payload != "jsonl"):
            default_field = carrier
        is_keyed = detected.format in KEYED_SCANNERS
        has_keys = is_keyed or (self._has_header and not KEYED_SCANNERS.keys().isdisjoint(detected.payloads))
        shows_payload = self._has_header and dominant_payload not in (None, "logfmt")
        return InputSchema(
            name,
            (dominant_payload if shows_payload else None) or detected.format,
            [*detected.fields, *self._envelope_keys, *payload_names.values()],
            read_sample,
            is_open=is_keyed
            or self._has_header
            or bool(self._log_format and set(detected.fields) - set(self._log_format.fields)),
            default_field=default_field,
            envelopes=[*detected.envelopes, *[detected.format] * shows_payload],
            envelope_fields=list(self._envelope_keys),
            derived_columns=[LINE, *[KEYS] * has_keys, *[EXCEPTION] * self.has_multiline_records],
            has_stack_traces=self.has_multiline_records
            or (detected.format == "jsonl" or (self._has_header and dominant_payload == "jsonl")),
            aliases=aliases,
            message_fields=list(filter(None, (carrier, inner_message))),
            hidden_fields=hidden_fields,
            refused_fields=[payload_names.get(n, n) for n in detected.implausible_fields],
            time_fields=time_fields,
            timezone=UTC if layout and layout.has_directives else None,
            path=path,
            remedy=self._describe_remedy(),
        )

    def _describe_remedy(self) -> str:
        if self.detected.format in DELIMITED_FORMATS:
            return "; if that is a row of data, add a header row that names the columns"
        if self.detected.format in KEYED_SCANNERS:
            return ""
        return "; describe another layout with --log-format or --pattern"
