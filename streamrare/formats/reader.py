"""Reading the lines of one partition: detect the format, then decode each chunk into a batch."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import Columns
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import (
    NO_TIME,
    Batch,
    RowIndices,
    RowStatus,
    build_record_batch,
    create_unusable_batch,
    fill_missing_times,
)
from streamrare.formats.batch_builder import BatchBuilder, DecodeContext
from streamrare.formats.containers import flush_fragments
from streamrare.formats.detection import (
    SAMPLE_BYTES,
    SAMPLE_LINE_COUNT,
    START_UP_FORMATS,
    Detection,
    detect_format,
)
from streamrare.formats.encoding import detect_utf8, reject_binary_input
from streamrare.formats.envelopes import EnvelopeState
from streamrare.formats.fields import LINE
from streamrare.formats.held_text import recover_held_text
from streamrare.formats.json_export import detect_json_export, split_json_export
from streamrare.formats.kernels.spans import NO_ROW
from streamrare.formats.layers import DecodeRequest, LayerDecoder
from streamrare.formats.lines import Lines
from streamrare.formats.parsers import DELIMITED_FORMATS, HEADER_FORMATS, KEYED_SCANNERS, PLAIN_FORMATS
from streamrare.formats.state import DetectedFormat, HeldText, ParserState
from streamrare.sources.partition import Chunk, Partition

_log = logging.getLogger(__name__)
MIN_RECORD_COUNT = 5
"""With fewer records, a live input may not have shown its header or its fields yet."""
MAX_PREAMBLE_BYTES = 4 << 20
"""Detection stops after so many bytes without a format."""
_BARE_CR = re.compile(rb"([^\r\n]*\r+[^\r\n]){2}[^\n]*\n?\Z")
_UTF8 = "\0utf-8"


class PartitionReader:
    """Decodes the chunks of one partition in order. Detection repeats until enough lines support a format."""

    def __init__(self, context: DecodeContext, partition: Partition, state: ParserState) -> None:
        self._context, self._plan, self.partition, self._state = context, context.plan, partition, state
        self._envelope_state = EnvelopeState(state.held)
        self._layers = LayerDecoder(DetectedFormat("lines"), self._plan)
        self._builder: BatchBuilder | None = None
        self._undetected_byte_count = 0
        self._is_resuming = state.line_count != 0

    def decode_chunk(self, chunk: Chunk) -> Batch:
        """Return the rows of `chunk`, except a record that may continue."""
        state = self._state
        if not (len(chunk.data) or chunk.oversize or chunk.fragment):
            return create_unusable_batch(np.zeros(0, np.uint8))
        if state.detected_format is None:
            self._detect_framing()
        data, oversize_count = self._split_records(chunk)
        self._check_encoding(data)
        if self._builder is None or state.detected_format is None:
            self._prepare_builder(data)
        # A transport that delimits its messages delivers no record in several of them.
        is_last = chunk.times is not None and self._layers.has_multiline_records
        return self._decode_lines(self._unwrap_runtime(data), is_last, oversize_count, chunk.times)

    def flush_record(self) -> Batch | None:
        """Return the held record of an application log, if there is one."""
        self._envelope_state.last_messages.index_chunks()
        if not self._state.held.record_lines:
            return None
        if self._builder is None:
            self._prepare_builder(b"")
        return self._decode_lines(self._unwrap_runtime(b""), is_last=True)

    def flush_all(self) -> Batch | None:
        """Return all that is held, at the end of the partition."""
        state, data, oversize_count = self._state, b"", 0
        if state.json_export is not None:
            data, oversize_count = split_json_export(b"", state.json_export, is_last=True)
        if not (data or oversize_count or state.held.table_row or state.held.fragments):
            return self.flush_record()
        if self._builder is None:
            self._prepare_builder(data)
        lines = self._unwrap_runtime(data)
        if state.held.fragments:
            lines = flush_fragments(state.held, lines.columns)
        return self._decode_lines(lines, True, oversize_count)

    def is_splittable(self) -> bool:
        """Return whether every line can be decoded without the lines before it."""
        detected = self._state.detected_format
        if detected is None or self._state.json_export is not None or self._state.has_bare_cr:
            return False
        return {detected.format, *detected.envelopes}.isdisjoint(
            ("docker", "cri", *HEADER_FORMATS, *DELIMITED_FORMATS)
        )

    def is_stateless(self) -> bool:
        """Return whether decoding a chunk neither depends on earlier chunks nor affects later ones."""
        return self._builder is not None and self.is_splittable() and self._builder.has_absolute_times()

    def _detect_framing(self) -> None:
        """Detect how records are delimited, if not by newlines."""
        state, head = self._state, self.partition.read_head()
        state.has_bare_cr = bool(_BARE_CR.match(head))
        if state.json_export is None and self._plan.format in (None, "jsonl"):
            state.json_export = detect_json_export(head)

    def _split_records(self, chunk: Chunk) -> tuple[memoryview | bytes, int]:
        """Return the text of `chunk` with one record per line, and the number of oversize records."""
        state = self._state
        if state.json_export is not None:
            return split_json_export(
                chunk.fragment + chunk.data if chunk.fragment else chunk.data, state.json_export
            )
        return bytes(chunk.data).replace(b"\r", b"\n") if state.has_bare_cr else chunk.data, chunk.oversize

    def _check_encoding(self, data: memoryview | bytes) -> None:
        """Report an input that is not UTF-8, if the options have a non-ASCII character to find in it."""
        context = self._context
        if self._plan.is_ascii or _UTF8 in context.state.seen_fields:
            return
        is_utf8 = detect_utf8(bytes(data))
        if is_utf8:
            context.state.seen_fields.add(_UTF8)
        elif is_utf8 is not None:
            context.field_problems[_UTF8] = (
                f"{self.partition.name} is not UTF-8, so a name or a value with a non-ASCII character cannot "
                "match: give its encoding, as in --encoding cp1252"
            )
            if not context.state.has_parsed_rows:
                raise InputError(context.field_problems[_UTF8])

    def _generate_samples(self, data: memoryview | bytes) -> Iterator[bytes]:
        """Yield whole lines from the head and, in case that is all preamble, from both ends of `data`."""
        head = self.partition.read_head()
        reject_binary_input(head, self.partition.name)
        if self._state.json_export and (export_state := detect_json_export(head)):
            head = split_json_export(head, export_state)[0]
        elif self._state.has_bare_cr:
            head = head.replace(b"\r", b"\n")
        if len(head) < SAMPLE_BYTES and head and not head.endswith(b"\n"):
            head += b"\n"
        if head := head[: head.rfind(b"\n") + 1]:
            yield head
        text = bytes(data)
        yield text[: text.find(b"\n", SAMPLE_BYTES) + 1 or None]
        tail = text[text.rfind(b"\n", 0, -SAMPLE_BYTES) + 1 :]
        yield b"\n".join(tail.split(b"\n")[-SAMPLE_LINE_COUNT:])

    def _detect_format(self, data: memoryview | bytes) -> tuple[Detection, bytes]:
        """Return the best detection among the samples, and its sample."""
        plan, results = self._plan, list[tuple[Detection, bytes]]()
        # A rotated file that begins with malformed lines is still in the format of the files before it.
        rejects_plain = (
            plan.uses_format_fields and self._context.state.has_structured_input and not plan.format
        )
        for sample in self._generate_samples(data):
            if self._state.detected_format:
                return Detection(self._state.detected_format, MIN_RECORD_COUNT), sample
            if results and sample == results[0][1]:
                continue
            detection = detect_format(sample, self.partition.name, plan)
            if rejects_plain and detection.format.format == "lines":
                detection = replace(detection, record_count=0)
            if results and detection.format.format in DELIMITED_FORMATS:
                continue  # only the first sample can have a header
            if detection.record_count and not detection.lacks_fields:
                return detection, sample
            results.append((detection, sample))
        return next((result for result in results if result[0].record_count), results[0])

    def _is_final(self, detection: Detection) -> bool:
        """Return whether more lines would not change `detection`."""
        plan, format_name = self._plan, detection.format.format
        has_named_fields = format_name in (*KEYED_SCANNERS, *DELIMITED_FORMATS)
        if self._state.detected_format or self._undetected_byte_count > MAX_PREAMBLE_BYTES:
            return True
        if plan.format and not has_named_fields:
            return True
        may_be_start_up = detection.lacks_fields or (
            plan.selects_all_fields and format_name in (*START_UP_FORMATS, "syslog")
        )
        if may_be_start_up and detection.record_count:
            return self._undetected_byte_count >= SAMPLE_BYTES
        return detection.record_count >= (
            MIN_RECORD_COUNT if has_named_fields or format_name == "application" else 1
        )

    def _prepare_builder(self, data: memoryview | bytes) -> None:
        """Detect the format and resolve the fields. If that fails and is not fatal, there is no builder."""
        context, name = self._context, self.partition.name
        self._builder, is_final = None, True
        self._undetected_byte_count += len(data)
        try:
            detection, sample = self._detect_format(data)
            detected, is_final = detection.format, self._is_final(detection)
            self._layers = LayerDecoder(detected, self._plan)
            if detected.format == "lines" and not self._plan.format and not detection.record_count:
                raise InputError(self._describe_unknown_format())
            schema = self._layers.build_schema(sample, name, self.partition.path or name)
            self._builder = BatchBuilder(context, schema, self._state, self.partition.get_modified_time)
        except InputError as error:
            if is_final and not context.state.has_parsed_rows:
                raise
            if is_final:
                context.warnings.warn_once(f"{error}; its lines count as malformed")
            if data:
                context.parse_problem = str(error)
            return
        if detection.record_count and is_final:
            _log.info("Reading %s as %s", name, " in ".join([schema.format, *reversed(schema.envelopes)]))
            self._state.detected_format = detected
            context.state.has_structured_input |= detected.format != "lines"
        if first_line := sample.strip().partition(b"\n")[0]:
            context.parse_problem = (
                f"No line of {name} reads as {detected.format}: the first is {escape_for_message(first_line)}"
            )
        if self._is_resuming:
            self._is_resuming = False
            self._replay_preceding_text()

    def _describe_unknown_format(self) -> str:
        required_fields = self._plan.required_fields
        missing = f"field {escape_for_message(required_fields[0])}" if required_fields else "fields"
        return (
            f"{self.partition.name} is in no format that is recognised, so it has no {missing}: "
            "give --format, --log-format, or --pattern with named groups, add a header row to a table, "
            "or count whole lines with --field line"
        )

    def _replay_preceding_text(self) -> None:
        """Recover from the input what the stored state omits: each host's last message, and redacted text."""
        detected, held = self._layers.detected, self._state.held
        if held == HeldText() and "syslog" not in (detected.format, *detected.envelopes):
            return
        text = self.partition.read_preceding()
        request = DecodeRequest([LINE], is_last=False)
        request.envelope_state = EnvelopeState(request.state.held, self._envelope_state.last_messages)
        self._layers.decode_lines(self._layers.unwrap_runtime(text, request.envelope_state), request)
        recover_held_text(held, text, request.state.held)

    def _unwrap_runtime(self, data: memoryview | bytes) -> Lines:
        held = self._state.held
        text, held.table_row = held.table_row + data if held.table_row else data, b""
        return self._layers.unwrap_runtime(text, self._envelope_state)

    def _decode_lines(
        self,
        lines: Lines,
        is_last: bool,
        oversize_count: int = 0,
        transport_times: NDArray[np.int64] | None = None,
    ) -> Batch:
        state, builder, layers, line_count = self._state, self._builder, self._layers, len(lines)
        request = DecodeRequest((), False, state, self._envelope_state, is_last)
        if builder:
            request.names, request.all_fields = builder.required_columns, builder.needs_all_fields

        def read_fields(row_indices: RowIndices) -> Columns:
            context_request = DecodeRequest(all_fields=True, state=ParserState(table_layout=table_layout))
            return layers.scan_fields(lines.select_rows(row_indices), context_request)

        columns, table_layout = layers.decode_lines(lines, request), state.table_layout
        if builder:
            has_fields = layers.detected.format not in PLAIN_FORMATS or layers.detected.envelopes
            batch = builder.build_batch(columns, lines.statuses.copy(), read_fields if has_fields else None)
        else:
            batch = create_unusable_batch(
                np.where(lines.statuses, lines.statuses, np.uint8(RowStatus.MALFORMED))
            )
        if self._plan.options.timed and transport_times is not None and len(transport_times):
            # Where rows and lines differ, as with a held row or a JSON export, the first rows share a time.
            indices = np.maximum(np.arange(-len(batch), 0) + len(transport_times), 0)
            batch = fill_missing_times(batch, transport_times[indices])
        if state.line_count is not None:
            state.line_count += line_count - state.held.table_row.count(b"\n")
        for warning in request.warnings:
            self._context.warnings.warn_once(f"{self.partition.name}: {warning}")
        batch = _expand_rows(batch, lines.repeats, oversize_count)
        self._context.has_read_rows |= len(batch) > 0 or (builder is None and bool(table_layout))
        return batch


def _expand_rows(batch: Batch, repeats: NDArray[np.int64] | None, oversize_count: int) -> Batch:
    """Return `oversize_count` oversize rows, then each row of `batch` that is not NO_ROW `repeats` times."""
    is_row = batch.statuses != NO_ROW
    if not oversize_count and repeats is None and is_row.all():
        return batch
    rows = np.flatnonzero(is_row) if repeats is None else np.repeat(np.arange(len(batch)), is_row * repeats)
    if not len(rows):
        oversize_batch = create_unusable_batch(np.full(oversize_count, RowStatus.OVERSIZE, np.uint8))
        return replace(
            oversize_batch, times=None if batch.times is None else np.full(oversize_count, NO_TIME)
        )
    if repeats is None and not oversize_count and rows[-1] - rows[0] + 1 == len(rows):
        return batch.select_rows(slice(int(rows[0]), int(rows[-1]) + 1))
    if len(rows) > 2 * len(batch):
        # A dictionary stores a long message once, however often it is repeated.
        columns = {
            k: c.dictionary_encode() if c.type == pa.binary() else c for k, c in batch.get_columns().items()
        }
        batch = replace(batch, columns=build_record_batch(columns))
    batch = batch.select_rows(np.append(np.full(oversize_count, rows[0]), rows))
    batch.statuses[:oversize_count] = RowStatus.OVERSIZE
    if batch.times is not None:
        batch.times[:oversize_count] = NO_TIME
    return batch
