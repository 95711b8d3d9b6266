"""Following files and globs through rotation, so that every line is read once."""

import contextlib
import logging
import os
from collections.abc import Sequence

from streamrare.diagnostics import WarningLog
from streamrare.errors import InputError
from streamrare.sources.composite import InputReader
from streamrare.sources.files.identity import create_cursor, create_end_cursor
from streamrare.sources.files.matching import FileMatcher, UnmatchedFile
from streamrare.sources.files.paths import expand_glob
from streamrare.sources.files.rotation import get_rotation_order
from streamrare.sources.files.scanner import FileScanner, MatchKind, ScannedFile
from streamrare.sources.files.tailed_file import ROTATE_WAIT_SECONDS, TailedFile
from streamrare.sources.lines import EDGE_BYTES, ChunkBudget, Cursor
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import Partition, Progress
from streamrare.sources.state import FileCheckpoint, FileStat, SourceState, TailerState

MISSING_RETENTION_SECONDS = 24 * 3600.0
"""A missing file may return: its disk was not mounted yet, or it is being compressed elsewhere."""
MAX_MISSING_FILES = 1000

logger = logging.getLogger(__name__)


class FileTailer(InputReader):
    """Follows the files that `inputs` name or match, from the positions in `state`.

    Raises:
        InputError: A file that an input names exactly cannot be read.
    """

    def __init__(self, inputs: Sequence[str], options: SourceOptions, state: TailerState | None) -> None:
        state = state or TailerState(start_time=options.clock())
        self._options, self._clock = options, options.clock
        self._start_time, self._next_serial = state.start_time, state.next_serial
        self._scanner = FileScanner(
            inputs,
            map(os.fsdecode, state.link_targets),
            map(os.fsdecode, state.unsuffixed_logs),
            options.ignore,
        )
        self._known_origins = {os.fsdecode(origin) for origin in state.inputs + state.link_targets}
        self._budget = ChunkBudget()
        self._partitions = [self._create_partition(checkpoint) for checkpoint in state.checkpoints]
        """Those of closed and missing files too."""
        self._active_partitions: list[TailedFile] = []
        self._copies: dict[FileStat, FileStat | None] = {}
        self._warnings = WarningLog(__name__, max_count=10_000)
        self._evicted_byte_count = 0
        self._scan_time = self._scan_interval_seconds = 0.0
        self._is_stopped = False
        self._is_first_scan = True
        try:
            self._scan_files()
        except InputError:
            self.close()
            raise
        self._is_first_scan = False

    def _create_partition(self, checkpoint: FileCheckpoint) -> TailedFile:
        return TailedFile(checkpoint, self._options, self._budget, self._report_read_error)

    def list_partitions(self) -> list[Partition]:
        # The absolute difference, since a clock can be set back.
        if not self._is_stopped and abs(self._clock() - self._scan_time) >= self._scan_interval_seconds:
            self._scan_files()
        return list(self._active_partitions)

    def _scan_files(self) -> None:
        # Truncations are detected before the scan, so that the scan finds their copies complete.
        for partition in self._active_partitions:
            if partition.has_changed():
                partition.verify_file()
        files = self._scanner.scan_directories()
        unmatched = self._locate_partitions(files)
        detached = [partition for partition in self._partitions if not (partition.file or partition.scanned)]
        is_any_newly_detached = any(partition.checkpoint.missing_since is None for partition in detached)
        unmatched = [scanned for scanned in unmatched if is_any_newly_detached or self._may_be_new(scanned)]
        if unmatched or is_any_newly_detached:
            with contextlib.closing(
                FileMatcher(unmatched, self._partitions, self._report_open_error)
            ) as matcher:
                self._match_files(matcher, detached, files)
        if detached:
            self._evict_missing_partitions()
        self._active_partitions = [
            partition
            for partition in self._partitions
            if partition.file or (partition.checkpoint.missing_since is None and not partition.is_current())
        ]
        for partition in self._active_partitions:
            if partition.path is None and partition.scanned:
                pattern = self._scanner.inputs.get(partition.scanned.origin, "/")
                partition.assign_path(is_relative=not pattern.startswith("/"))
        self._update_origins(files)
        self._scan_time = self._clock()
        # Scanning takes about the same small share of a core for any number of files.
        self._scan_interval_seconds = min(10.0, 0.2 + 0.005 * len(files) + 0.0005 * self._scanner.entry_count)

    def _locate_partitions(self, files: list[ScannedFile]) -> list[ScannedFile]:
        """Tell each partition where its file is now, and return the other files."""
        by_id = {(scanned.device, scanned.stat.inode): scanned for scanned in files}
        for partition in self._partitions:
            scanned = by_id.get(partition.file_id)
            if (
                scanned
                and partition.file
                and not partition.file.update_path(scanned.path, scanned.is_rotated)
            ):
                partition.close()  # it is then matched by its content
            partition.update_location(by_id.pop(partition.file_id, None) if partition.file else None)
        by_stat = {scanned.stat: scanned for scanned in by_id.values()}
        for partition in self._partitions:
            if closed_stat := partition.checkpoint.closed_stat:
                partition.update_location(by_stat.pop(closed_stat, None))
        matched_stats = {
            partition.scanned.stat if partition.scanned else partition.stat
            for partition in self._partitions
            if partition.scanned or partition.file
        }
        self._copies = {
            copy: original
            for copy, original in self._copies.items()
            if copy in by_stat and (original is None or original in matched_stats)
        }
        return list(by_stat.values())

    def _may_be_new(self, scanned: ScannedFile) -> bool:
        return scanned.match_kind is not MatchKind.SAME_STEM and scanned.stat not in self._copies

    def _match_files(
        self, matcher: FileMatcher, detached: list[TailedFile], files: list[ScannedFile]
    ) -> None:
        # Match partitions by descending offset: a header-only prefix hash matches every file.
        matches = {
            partition: match
            for partition in sorted(detached, key=lambda partition: -partition.checkpoint.position.offset)
            if (match := matcher.find_resume_match(partition)) or partition.checkpoint.missing_since is None
        }
        for partition in self._active_partitions:
            if partition.file and partition.scanned is None:
                matcher.assign_replacement(partition)
        new_files = matcher.claim_new_files(self._may_be_new)
        self._copies |= matcher.copies

        # A conclusion from the absence of a file holds only if no rotation was in progress.
        rotating_logs: set[str] = set()
        if matches or any(candidate.scanned.is_rotated for candidate in new_files):
            rotating_logs = self._find_rotating_logs(files) | matcher.find_truncated_logs()
        for partition, resume_match in matches.items():
            if partition.log_name in rotating_logs and (
                resume_match is None or resume_match[0].scanned.is_rotated
            ):
                logger.debug("Deferring %s to the next scan: a rotation is in progress", partition.name)
                continue
            match resume_match:
                case candidate, Cursor() as cursor:
                    matcher.assign_file(candidate, partition, cursor)
                case candidate, None:
                    partition.checkpoint.closed_stat = candidate.scanned.stat
                    partition.update_location(candidate.scanned)
                case None:
                    self._mark_missing(partition)
        for candidate in sorted(new_files, key=lambda other: get_rotation_order(other.scanned.path)):
            scanned = candidate.scanned
            is_history = self._is_history(scanned)
            if is_history or not (scanned.is_rotated and scanned.log_name in rotating_logs):
                with matcher.catch_errors(candidate):
                    self._add_partition(matcher, candidate, is_history)

    def _find_rotating_logs(self, files: list[ScannedFile]) -> set[str]:
        before, after = (
            {(scanned.log_name, scanned.path, scanned.stat.inode) for scanned in listing}
            for listing in (files, self._scanner.scan_directories())
        )
        return {log_name for log_name, _, _ in before ^ after} | {
            partition.log_name for partition in self._partitions if not partition.verify_file()
        }

    def _is_history(self, scanned: ScannedFile) -> bool:
        """Return whether the present content of a new file is to be skipped."""
        if self._is_first_scan and self._options.start == "end":
            return True
        is_older = scanned.origin in self._scanner.inputs or scanned.stat.modified_ns < self._start_time * 1e9
        return (
            scanned.match_kind is MatchKind.ROTATED and scanned.origin not in self._known_origins and is_older
        )

    def _add_partition(self, matcher: FileMatcher, candidate: UnmatchedFile, is_history: bool) -> None:
        scanned, file = candidate.scanned, candidate.file
        if not is_history:
            cursor = Cursor()
        elif file.is_compressed:
            padding, head = file.read_head()
            cursor = create_cursor(file, padding + min(len(head), EDGE_BYTES))
        elif scanned.is_rotated:
            cursor = create_cursor(file, scanned.stat.size)
        else:
            cursor = create_end_cursor(file, self._options.encoding)
        partition = self._create_partition(FileCheckpoint(self._next_serial, b"", b""))
        self._next_serial += 1
        matcher.assign_file(candidate, partition, cursor)
        if is_history and (scanned.is_rotated or file.is_compressed):
            logger.info("Skipping %s: it was rotated before the first start", scanned.path)
            partition.close_until_changed(is_sealed=file.is_compressed)
        self._partitions.append(partition)

    def _mark_missing(self, partition: TailedFile) -> None:
        checkpoint = partition.checkpoint
        checkpoint.missing_since = self._clock()
        if checkpoint.position.offset and not (checkpoint.closed_stat or partition.is_drained):
            logger.warning(
                "%s was truncated or removed with no copy beside it; any lines not read by then are lost.",
                partition.name,
            )
        else:
            logger.debug("%s no longer exists", partition.name)

    def _evict_missing_partitions(self) -> None:
        missing = [
            partition for partition in self._partitions if partition.checkpoint.missing_since is not None
        ]
        cutoff_time = self._clock() - MISSING_RETENTION_SECONDS
        retained = [
            partition
            for partition in missing
            if partition.checkpoint.position.offset
            and (partition.checkpoint.missing_since or 0) > cutoff_time
        ]
        evicted = set(missing) - set(retained[-MAX_MISSING_FILES:])
        self._evicted_byte_count += sum(partition.read_byte_count for partition in evicted)
        self._partitions = [partition for partition in self._partitions if partition not in evicted]

    def _update_origins(self, files: list[ScannedFile]) -> None:
        scanner = self._scanner
        scanner.link_targets &= (
            scanner.current_link_targets
            | {scanned.origin for scanned in files if scanned.match_kind is MatchKind.ROTATED}
            | {partition.scanned.origin for partition in self._partitions if partition.scanned}
        )
        self._known_origins = scanner.link_targets | set(scanner.inputs)
        if self._is_first_scan:
            matched_origins = {scanned.origin for scanned in files if scanned.match_kind is MatchKind.DIRECT}
            for origin, pattern in scanner.inputs.items():
                if origin not in matched_origins and not any(map(os.path.exists, expand_glob(pattern))):
                    logger.warning("Waiting for %s, which does not exist yet.", pattern)

    def _report_open_error(self, scanned: ScannedFile, error: Exception) -> None:
        # A recent archive that cannot be decompressed is still being written.
        is_recent = abs(self._clock() - scanned.stat.modified_ns / 1e9) < ROTATE_WAIT_SECONDS
        if (
            not (isinstance(error, InputError) and is_recent)
            and scanned.match_kind is not MatchKind.SAME_STEM
        ):
            self._report_error(scanned.path, error, is_fatal=self._is_first_scan)

    def _report_read_error(self, partition: TailedFile, error: Exception) -> None:
        is_fatal = isinstance(error, InputError) and not partition.checkpoint.position.offset
        self._report_error(partition.name, error, is_fatal)

    def _report_error(self, path: str, error: Exception, is_fatal: bool) -> None:
        """Warn, or raise InputError if `is_fatal` and an input names `path` exactly."""
        if isinstance(error, FileNotFoundError):
            return  # it was rotated, and the next scan finds its content
        message = f"Cannot read {path}: {error.strerror}." if isinstance(error, OSError) else str(error)
        if is_fatal and path in self._scanner.inputs:
            raise InputError(message)
        self._warnings.warn_once(message)

    def get_progress(self) -> Progress:
        read_bytes = self._evicted_byte_count + sum(
            partition.read_byte_count for partition in self._partitions
        )
        return read_bytes, read_bytes + sum(
            partition.count_unread_bytes() for partition in self._active_partitions
        )

    def update_state(self, state: SourceState) -> None:
        state.files = TailerState(
            self._start_time,
            self._next_serial,
            sorted(map(os.fsencode, self._scanner.inputs)),
            sorted(map(os.fsencode, self._scanner.link_targets)),
            sorted(map(os.fsencode, self._scanner.unsuffixed_logs)),
            [partition.snapshot() for partition in self._partitions],
        )

    def stop(self) -> None:
        self._is_stopped = True
        for partition in self._partitions:
            partition.is_stopped = True

    def close(self) -> None:
        self.stop()
        for partition in self._partitions:
            partition.close()
