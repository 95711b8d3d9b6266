"""Following one file's content, in whichever file holds it now."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from streamrare.errors import InputError
from streamrare.sources.files.identity import compute_position, is_cursor_valid
from streamrare.sources.files.log_file import LogFile, convert_head
from streamrare.sources.files.rotation import strip_rotation_suffix
from streamrare.sources.files.scanner import ScannedFile
from streamrare.sources.lines import ChunkBudget, Cursor, read_lines, select_padded_codec
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES, Chunk, Partition
from streamrare.sources.state import FileCheckpoint, FileStat

ROTATE_WAIT_SECONDS = 5.0
"""A file that was deleted, or superseded by the next one, has ended after this long without a write."""
MOVED_WAIT_SECONDS = 300.0
"""Any other file that was moved has ended after this long without a write."""

logger = logging.getLogger(__name__)


class TailedFile(Partition):
    """A partition whose file is open, closed until it changes, or missing.

    Args:
        checkpoint: Where to resume. It is updated in place.
        options: Gives the clock and the encoding.
        budget: Shared by the partitions of one tailer.
        report_error: Called when the file cannot be read.
    """

    def __init__(
        self,
        checkpoint: FileCheckpoint,
        options: SourceOptions,
        budget: ChunkBudget,
        report_error: Callable[[TailedFile, Exception], None],
    ) -> None:
        self.key = f"file:{checkpoint.serial}"
        self.name = os.fsdecode(checkpoint.path)
        self.path = os.fsdecode(checkpoint.original_path) or None
        self.log_name = os.fsdecode(checkpoint.log_name)
        self.checkpoint = checkpoint
        self.file: LogFile | None = None
        self.scanned: ScannedFile | None = None
        """Its file in the last scan."""
        self.file_id = (0, 0)
        """The device and inode of `file`."""
        self.stat = FileStat(0, 0, 0)
        self.is_drained = False
        """Its file was deleted, and read to the end."""
        self.is_stopped = False
        self.read_byte_count = 0
        self._clock, self._encoding = options.clock, options.encoding
        self._budget = budget
        self._report_error = report_error
        self._cursor = self._stored_cursor = self._resume_cursor = Cursor()
        self._exhausted_stat: FileStat | None = None
        """`stat` at the last read that found no line."""
        self._change_time = 0.0

    def attach_file(self, scanned: ScannedFile, file: LogFile, cursor: Cursor) -> None:
        """Continue in `file` at `cursor`."""
        self.close()
        logger.info("Following %s from byte %d", scanned.path, cursor.offset)
        self.file, self.file_id, self.stat = file, (scanned.device, scanned.stat.inode), scanned.stat
        self._cursor, self._exhausted_stat, self._change_time = cursor, None, self._clock()
        self.checkpoint.closed_stat, self.checkpoint.is_sealed, self.is_drained = None, False, False
        self.checkpoint.modified_ns, self._resume_cursor = scanned.stat.modified_ns, cursor
        self.update_location(scanned)

    def update_location(self, scanned: ScannedFile | None) -> None:
        """Record where a scan found the file, or with None that it did not."""
        if self.scanned and not self.scanned.is_rotated and (scanned is None or scanned.is_rotated):
            self._change_time = self._clock()
        self.scanned = scanned
        if scanned is None:
            return
        checkpoint = self.checkpoint
        checkpoint.inode, checkpoint.missing_since = scanned.stat.inode, None
        if (self.name, self.log_name) != (scanned.path, scanned.log_name):
            if self.name:
                logger.info("The content of %s is now in %s", self.name, scanned.path)
            self.name, self.log_name = scanned.path, scanned.log_name
            checkpoint.path, checkpoint.log_name = os.fsencode(scanned.path), os.fsencode(scanned.log_name)

    def assign_path(self, is_relative: bool) -> None:
        """Set `path` to where the log is written, relative to the working directory if `is_relative`."""
        path = Path(self.name)
        if self.scanned and self.scanned.is_rotated:
            path = path.with_name(strip_rotation_suffix(path.name))
        self.path = str(path.relative_to(Path.cwd()) if is_relative else path)
        self.checkpoint.original_path = os.fsencode(self.path)

    def snapshot(self) -> FileCheckpoint:
        """Return `checkpoint`, with its position after the chunks returned so far."""
        if self.file and self._stored_cursor is not self._cursor:
            self.checkpoint.position, self._stored_cursor = compute_position(self._cursor), self._cursor
        return self.checkpoint

    def has_changed(self) -> bool:
        """Return whether the open file may hold bytes that have not been seen."""
        try:
            return (
                self.file is not None and FileStat.from_status(self.file.get_status()) != self._exhausted_stat
            )
        except OSError:
            return True

    def verify_file(self) -> bool:
        """Return True, or detach the file and return False if it no longer holds the content read."""
        if self.file is None:
            return True
        try:
            self.file.get_status()  # raises if the descriptor was given up and the file has moved
            if is_cursor_valid(self.file, self._cursor):
                return True
            logger.info("%s was truncated", self.name)
            self.checkpoint.inode = 0
        except OSError as error:
            self._report_error(self, error)
        self.close()
        self.scanned = None
        return False

    def read_chunk(self) -> Chunk | None:
        if self.file is None or self.is_stopped:
            return None
        try:
            status = self.file.get_status()
            stat = (status.st_ino, status.st_size, status.st_mtime_ns)
            if stat != self.stat:
                self.stat, self._change_time = FileStat(*stat), self._clock()
            elif stat == self._exhausted_stat and self.scanned and not self.scanned.is_rotated:
                return None
            return self._read_next_chunk(self.file, is_deleted=not status.st_nlink)
        except InputError as error:
            self.close_until_changed()
            self._report_error(self, error)
        except OSError as error:
            self.close()
            self._report_error(self, error)
        return None

    def _read_next_chunk(self, file: LogFile, is_deleted: bool) -> Chunk | None:
        scanned = self.scanned
        idle_seconds = self._clock() - self._change_time if scanned is None or scanned.is_rotated else 0
        has_ended = file.is_compressed or idle_seconds >= (
            ROTATE_WAIT_SECONDS if is_deleted else MOVED_WAIT_SECONDS
        )
        is_final = has_ended or (
            idle_seconds >= ROTATE_WAIT_SECONDS and scanned is not None and scanned.is_superseded
        )
        if (
            self.stat == self._exhausted_stat
            and not has_ended
            and not (is_final and self.count_unread_bytes())
        ):
            return None

        start = self._cursor if self._cursor.head else Cursor(hole := file.find_data_start(), padding=hole)
        size = self._budget.get_chunk_bytes() if self.read_byte_count else HEAD_BYTES
        chunk, cursor = read_lines(
            lambda offset, known_bytes: file.read_block(offset, known_bytes, size),
            start,
            self.name,
            self._encoding,
            is_final,
        )
        # Checked after reading: a truncation at any earlier moment makes these the wrong bytes.
        if not self.verify_file() or not is_cursor_valid(file, cursor):
            return None
        if chunk is not None:
            self.checkpoint.modified_ns = file.get_status().st_mtime_ns
            self.read_byte_count += cursor.offset - start.offset
            self._cursor = cursor
            self._budget.active_keys.add(self.key)
            return chunk
        self._budget.active_keys.discard(self.key)
        self._exhausted_stat = self.stat
        if has_ended:
            logger.info("Finished %s at byte %d", self.name, self._cursor.offset)
            if is_deleted:
                self.close()
                self.is_drained, self.checkpoint.inode = True, 0
            else:
                self.close_until_changed(is_sealed=file.is_compressed)
        return None

    def is_current(self) -> bool:
        if self.file is None:
            return self.is_drained or self.checkpoint.closed_stat is not None
        return self.stat == self._exhausted_stat

    def count_unread_bytes(self) -> int:
        """Return the number of stored bytes after the cursor, as of the last read."""
        return max(0, self.stat.size - self.file.get_stored_offset(self._cursor.offset)) if self.file else 0

    def read_stored_head(self) -> tuple[int, bytes]:
        """Like `LogFile.read_head`, and still valid after a truncation."""
        try:
            if self.file and (result := self.file.read_head())[1].startswith(self._cursor.head):
                return result
        except OSError, InputError:
            pass
        return self._cursor.padding, self._cursor.head

    def read_head(self) -> bytes:
        return convert_head(*self.read_stored_head(), self._encoding)

    def read_preceding(self) -> bytes:
        cursor = self._resume_cursor
        block = cursor.tail
        if self.file and not self.file.is_compressed:
            size = min(HEAD_BYTES, cursor.offset - cursor.padding)
            with contextlib.suppress(OSError):
                block = (
                    longer
                    if (longer := self.file.read_range(cursor.offset - size, size)).endswith(block)
                    else block
                )
        codec = select_padded_codec(cursor.padding, cursor.head, self._encoding)
        # A first code unit can begin with NUL bytes, which the cursor has counted as padding.
        return codec.convert_to_utf8(bytes(-len(block) % len(codec.newline)) + block)

    def get_modified_time(self) -> float:
        return self.stat.modified_ns / 1e9

    def close_until_changed(self, is_sealed: bool = False) -> None:
        """Close the file until a scan finds that its size or modification time has changed."""
        self.close()
        self.checkpoint.closed_stat, self.checkpoint.is_sealed = self.stat, is_sealed
        self._cursor = Cursor()

    def close(self) -> None:
        if self.file:
            self.snapshot()
            self.file.close()
            self.file = None
            self._budget.active_keys.discard(self.key)
