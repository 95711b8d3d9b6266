"""Standard input and named pipes. A thread reads ahead, so that the writer is not blocked."""

import contextlib
import fcntl
import logging
import os
import queue
import select
import threading
import time
import uuid

from streamrare.errors import RunError
from streamrare.sources.composite import FinitePartition
from streamrare.sources.compression import MAGIC_BYTES, detect_compression, open_compressed
from streamrare.sources.files.paths import get_display_name, translate_os_errors
from streamrare.sources.lines import Cursor, ForwardBuffer, read_lines
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES, Chunk, Progress

_BATCHING_SECONDS = 0.02
_BACKLOG_TIMEOUT_SECONDS = 0.1
"""How long to wait for the next chunk at the start, and after one large enough to suggest a backlog."""
_PIPE_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class _DescriptorReader:
    """The bytes of a descriptor, which appear to end once `is_stopped` is set."""

    def __init__(self, descriptor: int) -> None:
        self.is_stopped = False
        self.read_byte_count = 0
        self._peeked = b""
        self._has_ended = False
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError, AttributeError):  # only Linux can resize a pipe
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def read(self, size: int) -> bytes:
        """Wait for a byte, then read for `_BATCHING_SECONDS`, so that small writes make few chunks."""
        if self._peeked:
            block, self._peeked = self._peeked[:size], self._peeked[size:]
            return block
        while not (self.is_stopped or self._has_ended or self._poll.poll(100)):
            pass
        blocks = []
        deadline = time.monotonic() + _BATCHING_SECONDS
        while size and not (self.is_stopped or self._has_ended):
            blocks.append(block := os.read(self._descriptor, min(size, _PIPE_BYTES)))
            self._has_ended = not block
            self.read_byte_count += len(block)
            size -= len(block)
            remaining_seconds = deadline - time.monotonic()
            if size and (remaining_seconds <= 0 or not self._poll.poll(1000 * remaining_seconds)):
                break
        return b"".join(blocks)

    def readinto(self, buffer: memoryview) -> int:
        block = self.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def peek_first_bytes(self) -> bytes:
        """Return enough bytes to detect compression, without delaying a short first line."""
        block = b""
        while len(block) < MAGIC_BYTES and b"\n" not in block and (more := self.read(HEAD_BYTES)):
            block += more
        self._peeked = block
        return block


class PipePartition(FinitePartition):
    """With `options.follow`, `read_chunk` returns None when no line is ready. Otherwise it blocks."""

    is_pipe = True
    is_repeatable = False

    def __init__(self, path: str, options: SourceOptions) -> None:
        self.key = f"pipe:{uuid.uuid4().hex}"
        self.name = get_display_name(path)
        self._options = options
        self._head = b""
        self._timeout_seconds = _BACKLOG_TIMEOUT_SECONDS
        self._chunks: queue.Queue[Chunk | Exception | None] = queue.Queue(maxsize=4)
        # A named pipe that is open for writing too does not end when its writers close it.
        is_persistent = options.follow and not path.startswith(("/dev/", "/proc/"))
        with translate_os_errors(self.name):
            flags = os.O_NONBLOCK | (os.O_RDWR if is_persistent and os.access(path, os.W_OK) else os.O_RDONLY)
            self._descriptor = os.dup(0) if path in ("-", "/dev/stdin") else os.open(path, flags)
        self._reader = _DescriptorReader(self._descriptor)
        threading.Thread(target=self._prefetch_chunks, name="pipe", daemon=True).start()

    def _prefetch_chunks(self) -> None:
        failure: Exception | None = None
        try:
            buffer = ForwardBuffer(
                open_compressed(self._reader, compression, self.name, self._options.follow)
                if (compression := detect_compression(self._reader.peek_first_bytes()))
                else self._reader.read
            )
            cursor = Cursor()
            while True:
                chunk, cursor = read_lines(
                    buffer.read_block, cursor, self.name, self._options.encoding, is_final=True
                )
                if chunk is None:
                    break
                self._head += (chunk.fragment or chunk.data)[: HEAD_BYTES - len(self._head)]
                self._chunks.put(chunk)
        except OSError as error:
            failure = RunError(f"Cannot read {self.name}: {error.strerror}.")
        except Exception as error:
            # Stopping truncates compressed data, which is no fault of the input.
            failure = None if self._reader.is_stopped else error
        os.close(self._descriptor)
        with contextlib.suppress(queue.ShutDown):
            self._chunks.put(failure)

    def read_chunk(self) -> Chunk | None:
        if self.has_ended:
            return None
        is_blocking = not self._options.follow or self._reader.is_stopped
        try:
            item = self._chunks.get(timeout=None if is_blocking else self._timeout_seconds)
        except queue.Empty:
            self._timeout_seconds = 0
            return None
        if isinstance(item, Chunk):
            self._timeout_seconds = (
                _BACKLOG_TIMEOUT_SECONDS if len(item.fragment or item.data) >= HEAD_BYTES else 0
            )
            return item
        self.has_ended = True
        if item:
            raise item
        logger.info("Reached the end of %s", self.name)
        return None

    def is_current(self) -> bool:
        return False

    def read_head(self) -> bytes:
        return self._head

    def get_modified_time(self) -> float:
        return self._options.clock()

    def get_progress(self) -> Progress:
        return self._reader.read_byte_count, None

    def stop(self) -> None:
        self._reader.is_stopped = True

    def close(self) -> None:
        self.stop()
        self.has_ended = True
        self._chunks.shutdown(immediate=True)
