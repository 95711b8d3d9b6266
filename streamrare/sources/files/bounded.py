"""A file that is read once, to its end."""

import contextlib
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from streamrare.sources.composite import FinitePartition
from streamrare.sources.files.identity import create_cursor
from streamrare.sources.files.log_file import LogFile, convert_head
from streamrare.sources.files.paths import translate_os_errors
from streamrare.sources.lines import ChunkBudget, Cursor, read_lines
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES, Chunk, Progress

logger = logging.getLogger(__name__)
_executor = ThreadPoolExecutor(thread_name_prefix="read")


class FilePartition(FinitePartition):
    """The lines of the file at `path`, or of its byte range `options.part`.

    A merge by time reads the first chunk of every partition before it continues any. So the first chunk is
    small, and the file is closed after it, which frees a decompressor's buffers.
    """

    def __init__(self, path: str, options: SourceOptions, budget: ChunkBudget) -> None:
        with translate_os_errors(path):
            self._status = Path(path).stat()
        self._start = options.part[0] if options.part else 0
        self._end = options.part[1] if options.part else None
        self.key = f"file:{path}:{self._start}"
        self.name = path
        self.path = str(Path(path))
        self._encoding = options.encoding
        self._budget = budget
        self._total_bytes = (self._status.st_size if self._end is None else self._end) - self._start
        self._read_bytes = 0
        self._file: LogFile | None = None
        self._prefetched: Future[Chunk | None] | None = None
        self._cursor: Cursor | None = None

    def read_chunk(self) -> Chunk | None:
        if self.has_ended:
            return None
        is_first = self._cursor is None
        chunk = self._prefetched.result() if self._prefetched else self._read_next_chunk()
        if chunk is None:
            logger.debug("Reached the end of %s", self.name)
            self._read_bytes = self._total_bytes
            self.close()
        elif is_first:
            logger.info("Reading %s", self.name)
            self._budget.active_keys.add(self.key)
            self._close_file()
        elif self._prefetched or self._read_bytes < self._total_bytes:
            self._prefetched = _executor.submit(self._read_next_chunk)
        return chunk

    def _read_next_chunk(self) -> Chunk | None:
        size = self._budget.get_chunk_bytes() if self._cursor else HEAD_BYTES
        with translate_os_errors(self.name):
            file = self._file = self._file or LogFile(self.name, self._status)

            def read_block(offset: int, known_bytes: int) -> bytes:
                block = file.read_block(offset, known_bytes, size)
                return block if self._end is None else block[: self._end - offset]

            cursor = self._cursor or (create_cursor(file, self._start) if self._start else Cursor())
            chunk, self._cursor = read_lines(read_block, cursor, self.name, self._encoding, is_final=True)
            self._read_bytes = min(
                self._total_bytes, file.get_stored_offset(self._cursor.offset) - self._start
            )
            return chunk

    def is_current(self) -> bool:
        return self.has_ended

    def read_head(self) -> bytes:
        with translate_os_errors(self.name), contextlib.closing(LogFile(self.name, self._status)) as file:
            return convert_head(*file.read_head(), self._encoding)

    def get_modified_time(self) -> float:
        return self._status.st_mtime

    def get_progress(self) -> Progress:
        return self._read_bytes, self._total_bytes

    def _close_file(self) -> None:
        if self._prefetched:
            self._prefetched.exception()
        if self._file:
            self._file.close()
        self._file = self._prefetched = None

    def close(self) -> None:
        self.has_ended = True
        self._close_file()
        self._cursor = None
        self._budget.active_keys.discard(self.key)
