"""Detecting the layers of a partition from its first lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from streamrare.formats.envelopes import (
    DISTINCT_PREFIXES,
    ENVELOPES,
    GENERIC_PREFIXES,
    EnvelopeKind,
    EnvelopeState,
)
from streamrare.formats.fields import find_message_field
from streamrare.formats.header import detect_header, normalize_name
from streamrare.formats.layers import DecodeRequest, LayerDecoder
from streamrare.formats.lines import Lines, convert_to_lines, split_lines
from streamrare.formats.log_formats import LogFormat, detect_log_format, resembles_access_log
from streamrare.formats.multiline import EXCEPTION_TYPE
from streamrare.formats.parsers import DELIMITED_FORMATS, HEADER_FORMATS, PLAIN_FORMATS
from streamrare.formats.plan import DecodePlan
from streamrare.formats.signatures import NUMBERED_CONTAINER
from streamrare.formats.state import DetectedFormat, ParserState

SAMPLE_BYTES = 64 << 10
SAMPLE_LINE_COUNT = 1000
MAX_ENVELOPE_COUNT = 4
START_UP_FORMATS = ("lines", "application", "nginx-error")
"""A program's start-up output can be in these, before its records in another format."""
_SIGNATURE_BYTES = 4096
_NO_BREAK_HEADER = r".{0,18}\xc2\xa0|((?!: ).){0,80}?(\]:\xc2\xa0|\xc2\xa0\S{1,60}\]:)"
"""A no-break space in the date, or beside `program[pid]:`."""
_KEYED_SIGNATURES = {
    "jsonl": r'\s*\{\s*"',
    "logfmt": r'\s*[\w.@/-]+=("(\\.|[^"\\])*"|\S*)[\s,;]\s*[\w.@/-]+=',
}
_ANY_PAIR = r"(.*[\s,;])?[A-Za-z_][\w.-]*=[^\s=]"
_LOG_FORMAT_HINT = r'\d{10}\.\d+ |.*?(HTTP/\d|:\d\d:\d\d\S*( [-+]\d+)?\]|\d#\d+: |"[A-Z]{3,7} )'
"""Every built-in log format matches this. It spares other inputs the compilation of the field scanner."""
_STACK_TRACE_LINE = re.compile(rb"\s|Traceback|goroutine|[}\]]")


@dataclass(frozen=True, slots=True)
class Detection:
    format: DetectedFormat
    record_count: int
    """How many lines of the sample support it."""
    is_majority: bool = True
    lacks_fields: bool = False
    """Whether the lines may be start-up output, since they have none of the required fields."""


class _Sample:
    """The first lines of an input, inside some `envelopes`."""

    def __init__(self, lines: Lines, envelopes: Sequence[str] = ()) -> None:
        self.lines, self.envelopes = lines, list(envelopes)
        self.texts = [lines.get_text(row) for row in np.flatnonzero(lines.statuses == 0).tolist()]

    @cached_property
    def _abridged_texts(self) -> list[bytes]:
        """Docker writes its keys on both sides of a line of any length, so a signature sees both ends."""
        return [
            t if len(t) <= _SIGNATURE_BYTES else t[: _SIGNATURE_BYTES - 500] + t[-500:] for t in self.texts
        ]

    def count_matches(self, signature: str) -> int:
        return sum(map(bool, map(re.compile(signature.encode()).match, self._abridged_texts)))

    def is_majority(self, line_count: int) -> bool:
        return 2 * line_count >= max(len(self.texts), 1)

    def unwrap_envelope(self, name: str) -> _Sample:
        lines = self.lines.copy()
        ENVELOPES[name].unwrap_lines(lines, EnvelopeState())
        if name == "docker":
            lines.strip_ansi_sequences()
        lines.trim_blanks()
        return _Sample(lines, [*self.envelopes, name])


def detect_format(text: bytes, input_name: str, plan: DecodePlan) -> Detection:
    """Return the format of most lines of `text`.

    The fields of `plan` never change how a line is read. They only select among the formats of different
    lines, where most lines are start-up output without those fields, and confirm a doubtful table header.
    """
    lines = split_lines(text)
    lines = lines.select_rows(np.arange(min(len(lines), SAMPLE_LINE_COUNT)))
    lines.trim_blanks()
    raw_texts = [b"" if lines.statuses[row] else lines.get_text(row) for row in range(len(lines))]
    lines.strip_ansi_sequences()
    lines.trim_blanks()
    detector = _Detector(text, plan)
    if plan.format in DELIMITED_FORMATS:
        return detector.detect_table(raw_texts, input_name, None) or Detection(DetectedFormat(plan.format), 0)
    sample = detector.unwrap_runtime(_Sample(lines))
    detection = detector.select_format(sample)
    if detection.format.format in HEADER_FORMATS:
        detection.format.has_no_break_spaces = (
            b"\xc2\xa0" in text and sample.count_matches(_NO_BREAK_HEADER) > 0
        )
    if (
        plan.format is None
        and not sample.envelopes
        and not (detection.record_count and text.startswith(b"{"))
    ):
        return detector.detect_table(raw_texts, input_name, detection) or detection
    return detection


class _Detector:
    def __init__(self, text: bytes, plan: DecodePlan) -> None:
        self._text, self._plan = text, plan

    def unwrap_runtime(self, sample: _Sample) -> _Sample:
        """Return `sample` inside its container runtime's envelope, if it has one."""
        for name, envelope in ENVELOPES.items():
            if envelope.kind == EnvelopeKind.RUNTIME and sample.is_majority(
                sample.count_matches(envelope.signature)
            ):
                inner = sample.unwrap_envelope(name)
                # Any table may have a bar after its first column.
                if (
                    name != "compose"
                    or sample.count_matches(NUMBERED_CONTAINER)
                    or any(self._generate_formats(inner))
                ):
                    return inner
        return sample

    def select_format(self, sample: _Sample) -> Detection:
        plan = self._plan
        plain_format = DetectedFormat(plan.format or "lines", sample.envelopes)
        if plan.format in PLAIN_FORMATS:
            return Detection(plain_format, len(sample.texts))
        others = []
        for detection in self._generate_formats(sample):
            if plan.format not in (None, detection.format.format, *detection.format.payloads):
                continue
            detection = self._add_fields(detection)
            is_start_up = detection.format.format in START_UP_FORMATS and not self._has_required_field(
                detection
            )
            if detection.is_majority and not is_start_up:
                return detection
            others.append(detection)
        majority = next((detection for detection in others if detection.is_majority), None)
        if majority:
            others = [other for other in others if other.format.format not in (*HEADER_FORMATS, "logfmt")]
        elif plan.format in (None, "logfmt") and (pair_count := sample.count_matches(_ANY_PAIR)):
            others.append(
                self._add_fields(Detection(DetectedFormat("logfmt", sample.envelopes), pair_count, False))
            )
        others.sort(key=lambda other: -other.record_count)
        if plan.required_fields and (chosen := next(filter(self._has_required_field, others), None)):
            return chosen
        if majority:
            return replace(majority, lacks_fields=True)
        # A keyed record may lack a field that later ones have.
        credible = (o for o in others if plan.format or (plan.required_fields and o.format.format == "jsonl"))
        return next(credible, None) or self._select_plain(sample, plain_format)

    def _select_plain(self, sample: _Sample, detected: DetectedFormat) -> Detection:
        """Return the result for a `sample` in which no format was found."""
        plan = self._plan
        if sample.is_majority(sample.count_matches(ENVELOPES["kubectl"].signature)):
            detected.envelopes = [*detected.envelopes, "kubectl"]
        envelope_fields = {"log"} if "docker" in detected.envelopes else set()
        envelope_fields.update(field for name in detected.envelopes for field in ENVELOPES[name].fields)
        is_sufficient = envelope_fields.issuperset(map(normalize_name, plan.required_fields))
        if plan.format and not (plan.format == "jsonl" and "docker" in detected.envelopes and is_sufficient):
            return self._add_fields(Detection(detected, 0))
        is_sufficient &= not (plan.uses_format_fields and resembles_access_log(sample.lines))
        return Detection(DetectedFormat("lines", detected.envelopes), len(sample.texts) * is_sufficient)

    def _generate_formats(self, sample: _Sample) -> Iterator[Detection]:
        """Yield the formats that some lines of `sample` are in, in order of precedence."""
        is_behind_word = any(name in GENERIC_PREFIXES for name in sample.envelopes)
        names = list(HEADER_FORMATS if is_behind_word else ENVELOPES)
        names = names if len(sample.envelopes) < MAX_ENVELOPE_COUNT else []
        yield from self._generate_enveloped_formats(
            sample, [name for name in names if name in DISTINCT_PREFIXES]
        )
        for name, record_count in self._generate_payloads(sample):
            if not (is_behind_word and name == "logfmt"):
                yield Detection(
                    DetectedFormat(name, sample.envelopes), record_count, sample.is_majority(record_count)
                )
        yield from self._generate_enveloped_formats(
            sample, [name for name in names if name not in DISTINCT_PREFIXES]
        )

    def _generate_enveloped_formats(self, sample: _Sample, names: list[str]) -> Iterator[Detection]:
        is_behind_grep = any(name.startswith("grep") for name in sample.envelopes)
        for name in names:
            kind = ENVELOPES[name].kind
            if name in sample.envelopes or (kind == EnvelopeKind.RUNTIME and not is_behind_grep):
                continue
            record_count = sample.count_matches(ENVELOPES[name].signature)
            if kind == EnvelopeKind.HEADER and record_count:
                yield self._detect_header(sample, name, record_count)
            elif sample.is_majority(record_count):
                yield from self._generate_formats(sample.unwrap_envelope(name))

    def _generate_payloads(self, sample: _Sample) -> Iterator[tuple[str, int]]:
        """Yield each payload format that lines of `sample` are in, with the number of those lines."""
        plan = self._plan
        stated_format = plan.parsers.log_formats.get(plan.format or "")
        if stated_format and (record_count := stated_format.count_plausible(sample.lines)):
            yield stated_format.name, record_count
        if record_count := sample.count_matches(_KEYED_SIGNATURES["jsonl"]):
            yield "jsonl", record_count
        if (
            not stated_format
            and record_count < len(sample.texts)
            and sample.count_matches(_LOG_FORMAT_HINT)
            and (detected := detect_log_format(sample.lines))
        ):
            log_format, record_count = detected
            yield log_format.name, record_count
        if record_count := sample.count_matches(_KEYED_SIGNATURES["logfmt"]):
            yield "logfmt", record_count

    def _detect_header(self, sample: _Sample, name: str, record_count: int) -> Detection:
        messages = sample.unwrap_envelope(name)
        is_majority = sample.is_majority(record_count)
        if name == "application":
            has_time = messages.lines.field_spans["application.time"][:, 1] != 0
            messages = _Sample(messages.lines.select_rows(np.flatnonzero(has_time)), messages.envelopes)
            trace_count = sum(
                bool(_STACK_TRACE_LINE.match(t) or EXCEPTION_TYPE.match(t[:300])) for t in sample.texts
            )
            share = 5 if has_time[np.argmax(sample.lines.statuses == 0)] else 2
            is_majority = share * record_count >= len(sample.texts) - trace_count
            if not set(sample.envelopes).isdisjoint(GENERIC_PREFIXES):
                level_count = np.count_nonzero(messages.lines.field_spans["application.level"][:, 1])
                is_majority &= messages.is_majority(int(level_count))
        detected = DetectedFormat(name, sample.envelopes)
        self._detect_payloads(detected, "message", messages)
        if (
            name == "syslog"
            and not (detected.is_payload_dominant and detected.payloads[0] != "logfmt")
            and self._plan.format != "syslog"
        ):
            inner_count = messages.count_matches(ENVELOPES["application"].signature)
            if inner_count == len(messages.texts) > 0 and "application" not in sample.envelopes:
                detected = self._detect_header(messages, "application", inner_count).format
        return Detection(detected, record_count, is_majority)

    def _detect_payloads(self, detected: DetectedFormat, message_field: str, messages: _Sample) -> None:
        """Record in `detected` the formats of its `messages`."""
        counts = dict(self._generate_payloads(messages))
        if detected.format in HEADER_FORMATS and not messages.is_majority(max(counts.values(), default=0)):
            counts["logfmt"] = messages.count_matches(_ANY_PAIR)
        # A few pairs in free text, or a few records in another record's message, are no schema.
        payloads = [
            name
            for name in sorted(counts, key=lambda name: -counts[name])
            if messages.is_majority(counts[name]) or (name != "logfmt" and detected.format in HEADER_FORMATS)
        ]
        if not payloads and detected.format not in HEADER_FORMATS:
            return
        detected.message_field, detected.payloads = message_field, payloads
        if not payloads:
            return
        is_stated = self._plan.format == detected.format and detected.format in HEADER_FORMATS
        detected.is_payload_dominant = messages.is_majority(counts[payloads[0]]) and not is_stated
        columns = self._plan.parsers.scan_messages(messages.lines, payloads, [], True)
        log_format = self._plan.parsers.log_formats.get(payloads[0])
        detected.payload_fields = list(dict.fromkeys([*(log_format.fields if log_format else ()), *columns]))
        if detected.is_payload_dominant:
            detected.frequent_payload_fields = [
                name
                for name, column in columns.items()
                if messages.is_majority(len(column) - column.null_count)
            ]
        if log_format:
            detected.implausible_fields = log_format.list_implausible_fields(messages.lines)

    def _add_fields(self, detection: Detection) -> Detection:
        """Complete `detection` with the fields of its records, and the payloads in their message."""
        detected = detection.format
        log_format: LogFormat | None = self._plan.parsers.log_formats.get(detected.format)
        if detected.format in (*HEADER_FORMATS, *PLAIN_FORMATS):
            return detection
        decoder, request = LayerDecoder(detected, self._plan), DecodeRequest(state=ParserState(line_count=0))
        lines = decoder.unwrap_runtime(self._text, request.envelope_state)
        if detected.table_layout:
            request.names = list(filter(None, [find_message_field(detected.fields)]))
            columns = decoder.decode_lines(lines, request)
        else:
            decoder.decode_lines(lines, request)
            columns = self._plan.parsers.get_scanner(detected.format)(lines, [], True)
            detected.fields = list(dict.fromkeys([*(log_format.fields if log_format else ()), *columns]))
        if log_format:
            detected.implausible_fields = log_format.list_implausible_fields(lines)
        elif message_field := find_message_field(list(columns)):
            self._detect_payloads(detected, message_field, _Sample(convert_to_lines(columns[message_field])))
        return detection

    def _has_required_field(self, detection: Detection) -> bool:
        """Return whether the plan requires no field, or one of those that it requires has a value."""
        names = set(map(normalize_name, self._plan.required_fields))
        schema = LayerDecoder(detection.format, self._plan).build_schema(self._text, "", None)
        columns = [name for name in schema.fields if normalize_name(name) in names]
        columns += self._plan.required_fields if schema.is_open else []
        samples = map(schema.read_sample, columns)
        return not names or any(sample.null_count < len(sample) for sample in samples)

    def detect_table(
        self, texts: list[bytes], input_name: str, alternative: Detection | None
    ) -> Detection | None:
        """Return the table that `texts` begin, unless the `alternative` is more probable."""
        plan = self._plan
        suffixes = {suffix[1:].lower() for suffix in PurePath(input_name).suffixes}
        format_name = plan.format or next((name for name in DELIMITED_FORMATS if name in suffixes), None)
        header = detect_header(texts, format_name or "csv", plan.required_fields)
        if header is None:
            return None
        layout, line_count = header.layout, sum(map(bool, texts))
        is_plain = alternative is None or alternative.format.format == "lines" or not alternative.is_majority
        is_regular = len(layout.fields) > 1 and header.fit > 0.9 and header.has_name_cells
        # Text with a comma in each line is no table for a selection that needs only lines.
        uses_fields = bool(plan.required_fields) or plan.uses_format_fields
        is_evident = (
            is_regular
            and layout.preamble_line_count == 1
            and (header.required_count or (uses_fields and line_count > 2))
        )
        if not (
            header.is_certain
            or is_evident
            or (format_name and is_regular)
            or (is_plain and (format_name or header.required_count))
        ):
            return None
        detected = DetectedFormat(layout.format_name, fields=layout.fields, table_layout=layout)
        return self._add_fields(Detection(detected, line_count))
