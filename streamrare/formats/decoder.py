"""The entry point of this package: chunks of lines and record batches in, batches of named columns out."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamrare.errors import InputError
from streamrare.formats.batch import Batch, InputOptions, Selection, create_unusable_batch, fill_missing_times
from streamrare.formats.batch_builder import DecodeContext
from streamrare.formats.held_text import redact_state
from streamrare.formats.plan import TABLE_FORMATS, DecodePlan
from streamrare.formats.reader import PartitionReader
from streamrare.formats.state import DecoderState, ParserState
from streamrare.formats.tables import TableDecoder
from streamrare.sources.partition import MAX_LINE_BYTES, Chunk, Partition
lazy from streamrare.sources.table_files import SAMPLE_ROWS
lazy from streamrare.sources.tables import TablePartition


class Decoder:
    """Decodes every partition of an input for all its monitors, parsing each line once.

    It is for one thread at a time, except as `is_thread_safe` allows. Any thread may use its batches.

    Args:
        options: How to read the input.
        selections: What each monitor takes from a row.
        state: The result of `snapshot`, to resume from.

    Raises:
        InputError: If an option is invalid or `state` is damaged.
    """

    def __init__(
        self, options: InputOptions, selections: Sequence[Selection], state: bytes | None = None
    ) -> None:
        try:
            self._state = msgspec.msgpack.decode(state, type=DecoderState) if state else DecoderState()
        except msgspec.DecodeError as error:
            raise InputError(f"The saved state of the input's format is damaged: {error}") from None
        plan = DecodePlan(options, selections)
        if self._state.has_legacy_lines and not (plan.required_fields or plan.selects_all_fields):
            plan.format = plan.format or "lines"
        self._context = DecodeContext(plan, self._state)
        self._readers: dict[str, PartitionReader] = {}
        self._table_decoders: dict[str | None, TableDecoder] = {}
        self._table_row_count = 0

    def decode_chunk(self, partition: Partition, chunk: Chunk) -> Batch:
        """Return the rows of the next `chunk` of `partition`, except a record that may continue.

        Raises:
            InputError: If the input is unreadable or lacks a field, and no row of any input was parsed.
        """
        if chunk.first:
            self._readers.pop(partition.key, None)
            self._table_decoders.pop(partition.key, None)
            self._state.partitions[partition.key] = ParserState(line_count=0)
        if chunk.table is not None:
            return self._decode_table_chunk(partition, chunk, chunk.table)
        if (format_name := self._context.plan.format) in (*TABLE_FORMATS, "fingerprint"):
            raise InputError(f"The {format_name} format is read from a finished file, not line by line")
        return self._get_reader(partition).decode_chunk(chunk)

    def flush_partition(self, partition: Partition) -> Batch | None:
        """Return the multi-line record that is held for the idle `partition`, if there is one."""
        if partition.key not in self._state.partitions:
            return None
        return self._get_reader(partition).flush_record()

    def finish_partition(self, partition: Partition) -> Batch | None:
        """Return all that is held for `partition`, which has ended, and delete its state."""
        batch = self._get_reader(partition).flush_all()
        del self._readers[partition.key], self._state.partitions[partition.key]
        self._table_decoders.pop(partition.key, None)
        return batch

    def decode_table(self, table: pa.RecordBatch) -> Batch:
        """Return the rows of `table`, whose schema may differ from call to call. Does no I/O.

        A field that `table` lacks is null; `get_problem` reports one that has never had a value.
        """
        if not len(table):
            return create_unusable_batch(np.zeros(0, np.uint8))
        decoder = self._table_decoders.get(None)
        # The first rows may be too few, or have only nulls, to show which field is the event time.
        is_provisional = decoder and decoder.lacks_event_time and self._table_row_count < SAMPLE_ROWS
        self._table_row_count += len(table)
        if decoder is None or is_provisional or decoder.schema != table.schema:
            decoder = TableDecoder(self._context, self._state.table, table, "the table", "arrow", time.time)
            self._table_decoders[None] = decoder
        return decoder.decode_rows(table)

    def snapshot(self) -> bytes:
        """Return the state from which a new decoder continues after the chunks decoded so far."""
        partitions = {key: redact_state(state) for key, state in self._state.partitions.items()}
        return msgspec.msgpack.encode(msgspec.structs.replace(self._state, partitions=partitions))

    def is_splittable(self) -> bool:
        """Return whether the input read so far could be cut at any line, and each part decoded alone."""
        return all(reader.is_splittable() for reader in self._readers.values())

    def is_thread_safe(self, partition: Partition) -> bool:
        """Return whether further chunks of `partition` may go to `decode_chunk` concurrently, in any order.

        That holds after detection, if each line stands alone and its times state a year and a zone.
        """
        return partition.key in self._readers and self._readers[partition.key].is_stateless()

    def describe_input(self) -> dict[str, str]:
        """Return `format`, `fields`, `symbol`, and any `envelope` and `time` of the last input detected."""
        return dict(self._context.description)

    def get_problem(self) -> str | None:
        """Return why the rows read so far cannot be what the options refer to, or None."""
        context, state = self._context, self._state
        if context.has_read_rows and not state.has_parsed_rows:
            return (
                context.parse_problem or f"Every line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            )
        excluded = state.seen_fields | context.deferred_fields if self._readers else state.seen_fields
        return next((text for name, text in context.field_problems.items() if name not in excluded), None)

    def _get_reader(self, partition: Partition) -> PartitionReader:
        reader = self._readers.get(partition.key)
        if reader is None or reader.partition is not partition:
            state = self._state.partitions.setdefault(partition.key, ParserState())
            reader = self._readers[partition.key] = PartitionReader(self._context, partition, state)
        return reader

    def _decode_table_chunk(self, partition: Any, chunk: Chunk, table: pa.RecordBatch) -> Batch:
        is_file = isinstance(partition, TablePartition)
        decoder = self._table_decoders.get(partition.key)
        if decoder is None or (not is_file and decoder.schema != table.schema):
            decoder = self._table_decoders[partition.key] = TableDecoder(
                self._context,
                self._state.partitions.setdefault(partition.key, ParserState()),
                table,
                partition.name,
                partition.format if is_file else "table",
                partition.get_modified_time,
                partition.path or partition.name,
                partition.read_sample if is_file else None,
            )
            if is_file:
                partition.select_columns(decoder.list_column_paths())
        batch = decoder.decode_rows(table, chunk.read_rows)
        return fill_missing_times(batch, chunk.times) if self._context.plan.options.timed else batch
