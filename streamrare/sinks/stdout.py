"""JSON lines on a standard output that is not a terminal."""

import logging
import os
import select
import sys
import threading
from collections.abc import Sequence

from streamrare.diagnostics import WarningLog
from streamrare.records import Record
from streamrare.sinks.encodings import encode_json_lines
from streamrare.sinks.files import translate_write_errors

logger = logging.getLogger(__name__)

MAX_BUFFER_BYTES = 1 << 20
STALL_TIMEOUT_SECONDS = 1.0
_CLOSED_WARNING = "Standard output is closed: continuing with the other outputs"


class Stdout:
    """Blocks until the reader takes the records. If `is_required`, a closed pipe raises an error."""

    def __init__(self, *, is_required: bool) -> None:
        self._is_required = is_required
        self._is_closed = False

    def write(self, records: Sequence[Record]) -> None:
        if self._is_closed:
            return
        try:
            with translate_write_errors("standard output"):
                sys.stdout.buffer.write(encode_json_lines(records))
                sys.stdout.buffer.flush()
        except BrokenPipeError:
            if self._is_required:
                raise
            self._is_closed = True
            logger.warning(_CLOSED_WARNING)
            with open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), sys.stdout.fileno())  # else the flush at exit fails again

    def snapshot(self) -> bytes:
        return b""

    def close(self) -> None:
        pass


class BufferedStdout:
    """Writes on a thread. A slow reader gets every record; one that has stalled loses the newest."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._buffer = bytearray()
        self._is_stalled = self._is_closed = False
        self._changed = threading.Condition()
        self._warnings = WarningLog(__name__)
        threading.Thread(target=self._drain_buffer, name="stdout", daemon=True).start()

    def write(self, records: Sequence[Record]) -> None:
        with self._changed:
            if records and self._wait_for_reader(MAX_BUFFER_BYTES):
                self._buffer += encode_json_lines(records)
                self._changed.notify_all()

    def snapshot(self) -> bytes:
        return b""

    def close(self) -> None:
        with self._changed:
            self._wait_for_reader(0)
            self._is_closed = True
            self._changed.notify_all()

    def _wait_for_reader(self, max_bytes: int) -> bool:
        """Wait until at most `max_bytes` are buffered. Return False if the reader has stalled or left."""
        while len(self._buffer) > max_bytes and not self._is_closed:
            if self._is_stalled or not self._changed.wait(STALL_TIMEOUT_SECONDS):
                self._is_stalled = True
                self._warnings.warn_once("Standard output is not being read: dropping records from it")
                return False
        return not self._is_closed

    def _drain_buffer(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._buffer or self._is_closed)
                if self._is_closed:
                    return
                # A pipe takes PIPE_BUF bytes atomically, so the exit cannot leave half a line in it.
                data = self._buffer[: self._buffer.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF]
            try:
                select.select([], [self._descriptor], [])  # the descriptor may be non-blocking
                written_bytes = os.write(self._descriptor, data)
            except OSError:
                logger.warning(_CLOSED_WARNING)
                written_bytes, self._is_closed = 0, True
            with self._changed:
                del self._buffer[:written_bytes]
                self._is_stalled = False
                self._changed.notify_all()
