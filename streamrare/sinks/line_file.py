"""A series in one file, one record per line, that can be rolled back to a checkpoint.

A rollback deletes records, so it needs proof that this writer wrote them. Each write is first logged as an
intent in a hidden file beside the series. If the series does not end as the intent says, another process has
changed it, and it is kept whole. A rotation or a foreign write starts a new segment, and a rollback never
goes past the start of the current segment.
"""

import logging
import mmap
import os
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from streamrare.records import Record
from streamrare.sinks import files
from streamrare.sinks.encodings import Encoding
from streamrare.sinks.history_filter import HistoryFilter
from streamrare.sinks.state import LineFileState, Segment

logger = logging.getLogger(__name__)

_CHECKED_BYTES = 4096
_TAIL_BYTES = 4 << 20
_INTENT_BYTES = 1024
_INTENT_PREFIX_BYTES = 256


class _WriteIntent(msgspec.Struct, rename={"segment": "stretch", "prefix": "opening"}):
    """The latest write, which may be incomplete. The keys are those of release 0.1.0."""

    writer: str
    segment: Segment
    start: int
    end: int
    prefix: bytes


class LineFile:
    def __init__(self, options: files.OutputOptions, encoding_type: type[Encoding]) -> None:
        self._path = options.path
        self._encoding_type = encoding_type
        self._intent_path = self._path.with_name(f".{self._path.name}.writer")
        self._writer: str | None = None  # set once a checkpoint may refer to it
        self._segment = Segment(0, secrets.token_hex(8))
        self._end = -1
        self._history = HistoryFilter(self._path)
        self._descriptor = self._open_file()
        try:
            if options.state:
                self._roll_back(msgspec.json.decode(options.state, type=LineFileState))
            else:
                if options.overwrite:
                    os.ftruncate(self._descriptor, 0)
                    files.revoke_world_access(self._descriptor)
                if not options.is_live and self._get_size() > len(self._encoding.header):
                    raise files.SeriesExistsError(self._path)
                self._intent_path.unlink(missing_ok=True)
                self._follow_rotation()
                self._history.scan_records(self._read_tail_keys())
            self.write([])
        except BaseException:
            self.close()
            raise

    def write(self, records: Sequence[Record]) -> None:
        records = self._history.filter_records(records)
        with files.translate_write_errors(self._path):
            self._follow_rotation()
            if data := (b"" if self._end else self._encoding.header) + self._encoding.encode_records(records):
                self._append_bytes(data)

    def snapshot(self) -> bytes:
        with files.translate_write_errors(self._path):
            self._follow_rotation()
            os.fsync(self._descriptor)
            self._writer = self._writer or secrets.token_hex(8)
            checksum = self._compute_checksum(self._end)
            return msgspec.json.encode(
                LineFileState(self._writer, self._segment, self._end, checksum, self._history.end_times)
            )

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _open_file(self) -> int:
        if self._path.exists() and not self._path.is_file():
            raise files.NotASeriesError(self._path)
        descriptor = files.open_locked(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        try:
            self._detect_encoding(descriptor)
        except files.NotASeriesError:
            os.close(descriptor)
            raise
        return descriptor

    def _detect_encoding(self, descriptor: int) -> None:
        try:
            self._encoding = self._encoding_type(os.pread(descriptor, _CHECKED_BYTES, 0))
        except ValueError:
            raise files.NotASeriesError(self._path) from None

    def _read_tail_keys(self) -> Iterator[tuple[str, datetime]]:
        for line in os.pread(self._descriptor, _TAIL_BYTES, max(0, self._end - _TAIL_BYTES)).splitlines():
            with suppress(ValueError):  # a header, or a partial first line
                yield self._encoding.decode_key(line)

    def _get_size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def _compute_checksum(self, end: int) -> int:
        length = min(end, _CHECKED_BYTES)
        return zlib.crc32(os.pread(self._descriptor, length, end - length))

    def _follow_rotation(self) -> None:
        """Start a new segment if the file was moved, truncated or appended to since the last write."""
        if not files.is_same_file(self._descriptor, self._path):
            logger.info("%s was rotated: starting a new file", self._path)
            os.fsync(self._descriptor)
            rotated, self._descriptor, self._end = self._descriptor, self._open_file(), -1
            os.close(rotated)
        if self._get_size() != self._end:
            self._repair_last_line()
            self._detect_encoding(self._descriptor)
            self._end = self._get_size()
            self._segment = Segment(self._end, secrets.token_hex(8))

    def _repair_last_line(self) -> None:
        """Complete or drop a last line that has no newline."""
        if self._get_size() == 0:
            return
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(b"\n") + 1
            tail = content[start:]
        if tail and self._encoding.is_complete_line(tail):
            os.write(self._descriptor, b"\n")
        elif tail:
            os.ftruncate(self._descriptor, start)

    def _append_bytes(self, data: bytes) -> None:
        end = self._end + len(data)
        if self._writer:
            intent = _WriteIntent(self._writer, self._segment, self._end, end, data[:_INTENT_PREFIX_BYTES])
            # Overwritten in place at a fixed size, so that a kill cannot leave a partial one.
            with os.fdopen(os.open(self._intent_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(msgspec.json.encode(intent).ljust(_INTENT_BYTES))
        try:
            with open(self._descriptor, "ab", closefd=False) as file:
                file.write(data)
        except OSError:
            os.ftruncate(self._descriptor, self._end)
            raise
        self._end = end

    def _find_last_segment(self) -> Segment | None:
        """Return the segment that the file ends with, if it ends as this writer's intent says."""
        try:
            intent = msgspec.json.decode(self._intent_path.read_bytes(), type=_WriteIntent)
        except FileNotFoundError, msgspec.DecodeError:
            return None
        matches_intent = intent.start <= self._get_size() <= intent.end and intent.prefix.startswith(
            os.pread(self._descriptor, len(intent.prefix), intent.start)
        )
        return intent.segment if matches_intent and intent.writer == self._writer else None

    def _roll_back(self, state: LineFileState) -> None:
        self._writer, self._history.end_times = state.writer, state.history_end_times
        size, last_segment = self._get_size(), self._find_last_segment()
        is_intact = size >= state.size and self._compute_checksum(state.size) == state.checksum
        if is_intact and (size == state.size or last_segment == state.segment):
            self._segment, self._end = state.segment, state.size
        elif last_segment and last_segment != state.segment:
            self._segment, self._end = last_segment, last_segment.start
        else:
            if size:
                logger.warning("%s was changed since the checkpoint: keeping all that it holds", self._path)
            return
        os.ftruncate(self._descriptor, self._end)
