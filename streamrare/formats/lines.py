"""A chunk as lines: the value that envelopes and scanners work on."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import Column, Columns, cast_to_text, get_binary_buffers, take_rows
from streamrare.formats.batch import RowIndices
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels.lines import find_newlines, trim_lines
from streamrare.formats.kernels.spans import Bytes, Spans, to_byte_array

_ANSI_SEQUENCE = r"\r?\x1b(?:\[[0-?]*[ -/]*[@-~]|\([0-~])"


@dataclass(slots=True)
class Lines:
    """Spans of a read-only buffer. Each layer narrows the spans, and sets the status of unusable lines."""

    data: Bytes
    spans: Spans
    statuses: Bytes
    has_escapes: bool = False
    """Whether the data may hold ANSI escape sequences."""
    columns: Columns = field(default_factory=dict)
    """Fields of the envelopes, by `envelope.field`."""
    field_spans: dict[str, Spans] = field(default_factory=dict)
    """More of them, as spans of `data`, to be gathered only if they are used."""
    repeats: NDArray[np.int64] | None = None
    """How many events each line stands for, if any stands for several."""

    def __len__(self) -> int:
        return len(self.spans)

    def trim_blanks(self) -> None:
        trim_lines(self.data, self.spans, self.statuses)

    def get_text(self, row: int) -> bytes:
        return self.data[self.spans[row, 0] : self.spans[row, 1]].tobytes()

    def allocate_spans(self, field_count: int) -> Spans:
        """Return the output array of a scanner, with every field absent from every line."""
        return np.zeros((field_count, len(self), 3), np.int32)

    def gather_field(self, key: str) -> Column:
        """Return the envelope's field `key` as a column."""
        return self.columns[key] if key in self.columns else gather_spans(self.data, self.field_spans[key])

    def append_data(self, text: bytes | bytearray) -> int:
        """Replace the buffer by a copy that ends in `text`, and return the index of `text`."""
        start = len(self.data)
        self.data = to_byte_array(b"".join((self.data.data, text)))
        return start

    def replace_text(self, column: Column) -> None:
        """Make the values of `column` the text of the lines. A null is an empty line."""
        self.data, offsets = get_binary_buffers(cast_to_text(column))
        self.spans = np.zeros((len(column), 3), np.int32)
        self.spans[:, 0], self.spans[:, 1] = offsets[:-1], offsets[1:]

    def strip_ansi_sequences(self) -> None:
        """Remove colours and cursor movements. Call it before any field is stored as spans."""
        if self.has_escapes:
            self.replace_text(
                pc.replace_substring_regex(gather_spans(self.data, self.spans), _ANSI_SEQUENCE, "")
            )
            self.has_escapes = False

    def replace_no_break_spaces(self) -> None:
        """Replace each by a space. Call it before any field is stored as spans."""
        self.replace_text(pc.replace_substring(gather_spans(self.data, self.spans), "\xa0", " "))

    def copy(self) -> Lines:
        """Return lines that a layer can modify without changing these."""
        return replace(
            self,
            spans=self.spans.copy(),
            statuses=self.statuses.copy(),
            columns=dict(self.columns),
            field_spans=dict(self.field_spans),
        )

    def select_rows(self, rows: RowIndices) -> Lines:
        return Lines(
            self.data,
            self.spans[rows],
            self.statuses[rows],
            self.has_escapes,
            {key: take_rows(column, rows) for key, column in self.columns.items()},
            {key: spans[rows] for key, spans in self.field_spans.items()},
        )


def split_lines(text: memoryview | bytes) -> Lines:
    """Return every line of `text` that a newline ends, untrimmed."""
    data = np.frombuffer(memoryview(text).toreadonly(), np.uint8)
    newlines = np.empty(len(data) // 32 + 128, np.int32)
    index, count, has_escapes = find_newlines(data, 0, newlines, 0)
    while index < len(data):
        newlines = np.concatenate([newlines, np.empty(3 * len(newlines), np.int32)])
        index, count, has_more_escapes = find_newlines(data, index, newlines, count)
        has_escapes |= has_more_escapes
    spans = np.zeros((count, 3), np.int32)
    spans[:, 1] = newlines[:count]
    np.add(newlines[:count][:-1], 1, out=spans[1:, 0])
    return Lines(data, spans, np.zeros(count, np.uint8), has_escapes)


def convert_to_lines(column: Column) -> Lines:
    """Return the values of `column` as trimmed lines. A null or blank value is NO_ROW."""
    lines = Lines(to_byte_array(b""), np.zeros((0, 3), np.int32), np.zeros(len(column), np.uint8))
    lines.replace_text(column)
    lines.trim_blanks()
    return lines
