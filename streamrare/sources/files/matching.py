"""Classifying each unmatched file: the continuation of a partition, a copy, or new content."""

import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from streamrare.errors import InputError
from streamrare.sources.files.identity import (
    DISTINCTIVE_BYTES,
    HASH_BYTES,
    compute_prefix_hashes,
    create_cursor,
    is_copy,
    is_cursor_valid,
    restore_cursor,
)
from streamrare.sources.files.log_file import LogFile
from streamrare.sources.files.scanner import MatchKind, ScannedFile
from streamrare.sources.files.tailed_file import TailedFile
from streamrare.sources.lines import EDGE_BYTES, Cursor
from streamrare.sources.state import FileCheckpoint, FileStat

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class UnmatchedFile:
    """An open file that belongs to no partition."""

    scanned: ScannedFile
    file: LogFile
    prefix_hashes: bytes = b""
    is_undecided: bool = True


type ResumeMatch = tuple[UnmatchedFile, Cursor | None]
"""A partition's file, and the cursor to continue from, or None if nothing is left to read."""


def open_scanned_file(scanned: ScannedFile) -> LogFile:
    """Open `scanned.path`, or raise FileNotFoundError if it names another file by now."""
    file = LogFile(scanned.path)
    if file.get_status().st_ino != scanned.stat.inode:
        file.close()
        raise FileNotFoundError
    file.update_path(scanned.path, scanned.is_rotated)
    return file


class FileMatcher:
    """The unmatched files of one scan. Closing it closes those that were assigned to no partition.

    Args:
        files: The files that belong to no partition.
        partitions: All known partitions.
        report_error: Called when one of `files` cannot be read.
    """

    def __init__(
        self,
        files: Sequence[ScannedFile],
        partitions: Sequence[TailedFile],
        report_error: Callable[[ScannedFile, Exception], None],
    ) -> None:
        self.copies: dict[FileStat, FileStat | None] = {}
        """Rotated files with no content of their own, each with its original if it has one."""
        self._report_error = report_error
        self._unmatched: dict[UnmatchedFile, None] = {}
        self._by_prefix: dict[bytes, list[UnmatchedFile]] = defaultdict(list)
        self._originals: dict[tuple[str, bytes], list[tuple[FileStat, LogFile | ScannedFile]]] = defaultdict(
            list
        )
        self._active_logs: list[tuple[UnmatchedFile, Cursor]] = []
        # Active logs first: if one is truncated before it is opened, its copy is complete by then.
        for scanned in sorted(files, key=lambda scanned: scanned.is_rotated):
            self._open_file(scanned)
        for candidate, _ in self._active_logs:
            with self.catch_errors(candidate):
                self._index_candidate(candidate)
        rotated_logs = {scanned.log_name for scanned in files if scanned.is_rotated}
        for partition in partitions:
            if partition.log_name in rotated_logs and partition.file:
                hashes = compute_prefix_hashes(partition.read_stored_head()[1])
                self._index_original(partition.log_name, hashes, partition.stat, partition.file)
            elif partition.log_name in rotated_logs and partition.scanned:
                hashes = partition.checkpoint.position.prefix_hashes
                self._index_original(partition.log_name, hashes, partition.scanned.stat, partition.scanned)

    def _open_file(self, scanned: ScannedFile) -> None:
        try:
            candidate = UnmatchedFile(scanned, open_scanned_file(scanned))
        except OSError as error:
            self._report_error(scanned, error)
            return
        self._unmatched[candidate] = None
        with self.catch_errors(candidate):
            padding, head = candidate.file.read_head()
            if scanned.is_rotated and not head:
                # An empty file cannot be classified yet, and has no line to lose.
                candidate.is_undecided, self.copies[scanned.stat] = False, None
            candidate.prefix_hashes = compute_prefix_hashes(head)
            for prefix in _list_prefixes(candidate.prefix_hashes):
                self._by_prefix[prefix].append(candidate)
            if not scanned.is_rotated:
                cursor = Cursor(padding + len(head), padding, head[:EDGE_BYTES], head[-EDGE_BYTES:])
                self._active_logs.append((candidate, cursor))

    @contextlib.contextmanager
    def catch_errors(self, candidate: UnmatchedFile) -> Iterator[None]:
        """Report a failure to read `candidate`, and leave it for the next scan."""
        try:
            yield
        except (OSError, InputError) as error:
            candidate.is_undecided = False
            self._report_error(candidate.scanned, error)

    def _index_original(
        self, log_name: str, hashes: bytes, stat: FileStat, file: LogFile | ScannedFile
    ) -> None:
        for prefix in _list_prefixes(hashes):
            self._originals[log_name, prefix].append((stat, file))

    def _index_candidate(self, candidate: UnmatchedFile) -> None:
        # The head is read again, since an original must not appear shorter than its copy.
        hashes = compute_prefix_hashes(candidate.file.read_head()[1])
        self._index_original(candidate.scanned.log_name, hashes, candidate.scanned.stat, candidate.file)

    def _claim_content(self, candidate: UnmatchedFile) -> None:
        """From now on, any other file with the content of `candidate` is a copy."""
        candidate.is_undecided = False
        self._index_candidate(candidate)

    def _is_copy(self, candidate: UnmatchedFile) -> bool:
        scanned = candidate.scanned
        if not scanned.is_rotated:
            return False
        for stat, file in self._originals.get((scanned.log_name, candidate.prefix_hashes), ()):
            with contextlib.ExitStack() as stack:
                if isinstance(file, ScannedFile):
                    file = stack.enter_context(contextlib.closing(open_scanned_file(file)))
                if is_copy(candidate.file, file):
                    logger.debug(
                        "Skipping %s: it is a copy of the file with inode %d", scanned.path, stat.inode
                    )
                    self.copies[scanned.stat] = stat
                    return True
        return False

    def assign_file(self, candidate: UnmatchedFile, partition: TailedFile, cursor: Cursor) -> None:
        """Let `partition` continue in `candidate` at `cursor`."""
        candidate.is_undecided = False
        del self._unmatched[candidate]
        partition.attach_file(candidate.scanned, candidate.file, cursor)

    def find_resume_match(self, partition: TailedFile) -> ResumeMatch | None:
        """Claim the file that holds the content that `partition` has read, if there is one."""
        checkpoint, position = partition.checkpoint, partition.checkpoint.position
        candidates = _sort_undecided(
            self._by_prefix.get(position.prefix_hashes, ()) if position.offset else ()
        )
        candidates.sort(
            key=lambda other: (other.scanned.stat.inode != checkpoint.inode, not other.scanned.is_rotated)
        )
        for candidate in candidates:
            with self.catch_errors(candidate):
                is_sealed = _is_sealed_archive(candidate, checkpoint)
                is_plausible = not is_sealed and _is_plausible_location(candidate.scanned, checkpoint)
                cursor = self._find_continuation(candidate, checkpoint) if is_plausible else None
                if is_sealed or cursor:
                    self._claim_content(candidate)
                    return candidate, cursor
        if checkpoint.closed_stat or checkpoint.missing_since is not None:
            return None
        return self._find_short_copy(partition)

    def _find_continuation(self, candidate: UnmatchedFile, checkpoint: FileCheckpoint) -> Cursor | None:
        file = candidate.file
        if not (cursor := restore_cursor(file, checkpoint.position)):
            return None
        if not file.read_range(cursor.offset, 1):
            if file.is_compressed or candidate.scanned.stat.inode == checkpoint.inode:
                return cursor
        elif checkpoint.is_sealed:
            return None
        # A partition that has read only a header also matches the copy of any other partition's file.
        return None if self._is_copy(candidate) else cursor

    def _find_short_copy(self, partition: TailedFile) -> ResumeMatch | None:
        """Return the copy and its end, if `partition` read on between the copy and the truncation."""
        checkpoint = partition.checkpoint

        def get_time_distance(candidate: UnmatchedFile) -> tuple[bool, int]:
            """The copy was made just before the last write that the partition saw."""
            difference_ns = candidate.scanned.stat.modified_ns - checkpoint.modified_ns
            return difference_ns > 0, abs(difference_ns)

        for prefix in reversed(_list_prefixes(checkpoint.position.prefix_hashes)[1:]):
            for candidate in sorted(_sort_undecided(self._by_prefix.get(prefix, ())), key=get_time_distance):
                scanned = candidate.scanned
                is_rotation = scanned.is_rotated and scanned.match_kind is not MatchKind.SAME_STEM
                if (
                    is_rotation
                    and scanned.log_name == partition.log_name
                    and candidate.prefix_hashes == prefix
                ):
                    with self.catch_errors(candidate):
                        # Measured once, before the checks: a copy that is being written grows during them.
                        length = candidate.file.measure_length()
                        if _is_short_copy(candidate, length, checkpoint) and not self._is_copy(candidate):
                            self._claim_content(candidate)
                            return candidate, create_cursor(candidate.file, length)
        return None

    def assign_replacement(self, partition: TailedFile) -> None:
        """Continue in a longer version that has replaced the file of `partition`, as rsync does."""
        candidates = [
            other
            for other in _sort_undecided(self._unmatched)
            if other.scanned.log_name == partition.log_name
        ]
        if any(candidate.scanned.is_rotated for candidate in candidates):
            return
        for candidate in candidates:
            with self.catch_errors(candidate):
                old_file = partition.file
                if (
                    old_file
                    and candidate.scanned.path == partition.name
                    and not old_file.get_status().st_nlink
                ):
                    is_extended = old_file.measure_length() >= DISTINCTIVE_BYTES and is_copy(
                        old_file, candidate.file
                    )
                    if is_extended and (
                        cursor := restore_cursor(candidate.file, partition.snapshot().position)
                    ):
                        self.assign_file(candidate, partition, cursor)

    def claim_new_files(self, is_eligible: Callable[[ScannedFile], bool]) -> list[UnmatchedFile]:
        """Return the remaining files that satisfy `is_eligible` and whose content no other file holds."""
        new_files = []
        for candidate in _sort_undecided(self._unmatched):
            with self.catch_errors(candidate):
                if is_eligible(candidate.scanned) and not self._is_copy(candidate):
                    self._claim_content(candidate)
                    new_files.append(candidate)
        return new_files

    def find_truncated_logs(self) -> set[str]:
        """Return the names of the logs that were truncated or moved while their copies were classified."""
        log_names = set()
        for candidate, cursor in self._active_logs:
            with contextlib.suppress(OSError):
                if candidate not in self._unmatched or is_cursor_valid(candidate.file, cursor):
                    continue
            log_names.add(candidate.scanned.log_name)
        return log_names

    def close(self) -> None:
        for candidate in self._unmatched:
            candidate.file.close()


def _list_prefixes(hashes: bytes) -> list[bytes]:
    return [hashes[:length] for length in range(0, len(hashes) + 1, HASH_BYTES)]


def _sort_undecided(candidates: Iterable[UnmatchedFile]) -> list[UnmatchedFile]:
    """Put originals before their possible copies: plain before compressed, long before short."""
    undecided = (candidate for candidate in candidates if candidate.is_undecided)
    return sorted(
        undecided, key=lambda candidate: (candidate.file.is_compressed, -candidate.scanned.stat.size)
    )


def _is_sealed_archive(candidate: UnmatchedFile, checkpoint: FileCheckpoint) -> bool:
    """Detect an archive that was moved to another disk. It may be unread, so sizes are compared."""
    closed_stat, stat = checkpoint.closed_stat, candidate.scanned.stat
    if not (checkpoint.is_sealed and closed_stat and closed_stat.size == stat.size):
        return False
    return candidate.prefix_hashes == checkpoint.position.prefix_hashes and (
        len(candidate.prefix_hashes) > HASH_BYTES or closed_stat.modified_ns == stat.modified_ns
    )


def _is_short_copy(candidate: UnmatchedFile, length: int, checkpoint: FileCheckpoint) -> bool:
    # If only the first line is known to match, it may be the header of a later file.
    head = candidate.file.read_head()[1]
    is_verified = (
        len(candidate.prefix_hashes) > HASH_BYTES or head.find(b"\n", 0, EDGE_BYTES) == len(head) - 1
    )
    is_older = candidate.scanned.stat.modified_ns <= checkpoint.modified_ns
    return (is_verified or is_older) and length < checkpoint.position.offset


def _is_plausible_location(scanned: ScannedFile, checkpoint: FileCheckpoint) -> bool:
    """A short prefix, such as a header, identifies a file only under a name where it is expected."""
    position = checkpoint.position
    if scanned.stat.inode == checkpoint.inode:
        return True
    if checkpoint.missing_since is not None:
        return scanned.is_rotated and position.is_distinctive
    is_rotation = (
        scanned.is_rotated
        and os.fsencode(scanned.log_name) == checkpoint.log_name
        and (scanned.match_kind is not MatchKind.SAME_STEM or len(position.prefix_hashes) > HASH_BYTES)
    )
    return position.is_distinctive or is_rotation or os.fsencode(scanned.path) == checkpoint.path
