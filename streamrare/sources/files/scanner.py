"""Listing the files that inputs name, and the rotated copies beside them."""

import fnmatch
import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

from streamrare.sources.files.paths import expand_glob
from streamrare.sources.files.rotation import get_log_name, strip_compression_suffix, strip_rotation_suffix
from streamrare.sources.state import FileStat


class MatchKind(IntEnum):
    """How a file's name matches an input, the closest first."""

    DIRECT = auto()
    ROTATED = auto()
    """It is the name of a rotated copy of a file that the input names."""
    SAME_STEM = auto()
    """Only the first word matches. The file is read only if it continues content that was being read."""


class ScannedFile(NamedTuple):
    """A regular file as one scan found it."""

    path: str
    stat: FileStat
    device: int
    log_name: str
    match_kind: MatchKind
    origin: str
    """The input, or the target of a symbolic link, that matched."""
    is_rotated: bool = False
    """It is an earlier part of a log, not the file that the log is written to."""
    is_superseded: bool = False
    """The writer has written to the next file."""


class _NameMatch(NamedTuple):
    path: str
    log_name: str
    kind: MatchKind
    origin: str
    is_link: bool


type _Patterns = dict[str, dict[str, str]]
"""By directory and name pattern, the origin of the pattern."""
type _MatchCache = dict[tuple[str, bool], tuple[object, list[_NameMatch]]]


class FileScanner:
    """Lists the files that may have to be followed.

    Args:
        inputs: Paths and globs.
        link_targets: Where symbolic links have pointed. Their rotated copies are beside the target.
        unsuffixed_logs: The log names that were seen as a file name with no date or number.
        ignored_paths: Files and directories to leave out.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        link_targets: Iterable[str],
        unsuffixed_logs: Iterable[str],
        ignored_paths: Iterable[str],
    ) -> None:
        self.inputs = {str(Path(name).absolute()): name for name in inputs}
        self.link_targets = set(link_targets)
        self.unsuffixed_logs = set(unsuffixed_logs)
        self.current_link_targets: set[str] = set()
        self.entry_count = 0
        """The number of directory entries in the last scan."""
        self._ignored_prefixes = tuple(f"{os.path.realpath(path)}/" for path in ignored_paths)
        self._cache: _MatchCache = {}

    def scan_directories(self) -> list[ScannedFile]:
        """Return each file once, under the name that matches an input most closely."""
        previous_cache, self._cache, self.entry_count = self._cache, {}, 0
        matches = list(self._match_directories(self._expand_input_directories(), False, previous_cache))
        self.current_link_targets = {
            os.path.realpath(match.path)
            for match in matches
            if match.is_link and match.kind is MatchKind.DIRECT
        }
        self.link_targets |= self.current_link_targets
        target_patterns: _Patterns = defaultdict(dict)
        for target in self.link_targets:
            directory, name = os.path.split(target)
            target_patterns[directory][name] = target
        matches += self._match_directories(target_patterns, True, previous_cache)

        files: dict[tuple[int, int], ScannedFile] = {}
        for path, log_name, kind, origin, is_link in sorted(matches, key=lambda match: match.kind):
            try:
                status = os.stat(path)  # noqa: PTH116
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                log_name = get_log_name(Path(path).resolve().name) if is_link else log_name
                file = ScannedFile(path, FileStat.from_status(status), status.st_dev, log_name, kind, origin)
                files.setdefault((status.st_dev, status.st_ino), file)
        return self._mark_rotated_files(list(files.values()))

    def _mark_rotated_files(self, files: list[ScannedFile]) -> list[ScannedFile]:
        """A dated or numbered direct match is a separate log, unless it has one of `unsuffixed_logs`."""
        names = [file.path.rpartition("/")[2] for file in files]
        logs = [
            file
            for file, name in zip(files, names, strict=True)
            if file.match_kind is MatchKind.DIRECT and name == get_log_name(name)
        ]
        self.unsuffixed_logs &= {file.log_name for file in files}
        self.unsuffixed_logs |= {file.log_name for file in logs}
        nonempty_logs = {file.log_name for file in logs if file.stat.size}

        def is_rotated(file: ScannedFile, name: str) -> bool:
            return file.match_kind is not MatchKind.DIRECT or (
                name != get_log_name(name)
                and (file.log_name in self.unsuffixed_logs or name != strip_compression_suffix(name))
            )

        return [
            file._replace(is_rotated=True, is_superseded=file.log_name in nonempty_logs)
            if is_rotated(file, name)
            else file
            for file, name in zip(files, names, strict=True)
        ]

    def _expand_input_directories(self) -> _Patterns:
        patterns: _Patterns = defaultdict(dict)
        for origin, pattern in self.inputs.items():
            parent, name = os.path.split(f"{pattern}/*" if pattern.endswith("**") else pattern)
            # With no directory before it, ** would leave out the current directory.
            for directory in expand_glob(parent if parent.startswith("/") else f"./{parent}"):
                patterns[str(Path(directory).absolute())][name] = origin
        return patterns

    def _match_directories(
        self, patterns_by_directory: _Patterns, are_link_targets: bool, previous_cache: _MatchCache
    ) -> Iterator[_NameMatch]:
        for directory, patterns in patterns_by_directory.items():
            try:
                with os.scandir(directory) as iterator:
                    entries = [(entry.name, entry.is_symlink()) for entry in iterator]
            except OSError:
                # A directory may allow opening its files and forbid listing them.
                entries = [(name, False) for name in patterns]
            self.entry_count += len(entries)
            cache_key, matches = previous_cache.get((directory, are_link_targets), (None, []))
            if cache_key != (entries, patterns):
                real_path = os.path.realpath(directory)
                included = [
                    entry
                    for entry in entries
                    if not f"{real_path}/{entry[0]}/".startswith(self._ignored_prefixes)
                ]
                matches = list(_match_names(directory, included, patterns, are_link_targets))
            self._cache[directory, are_link_targets] = (entries, patterns), matches
            yield from matches


def _match_names(
    directory: str, entries: list[tuple[str, bool]], patterns: dict[str, str], are_link_targets: bool
) -> Iterator[_NameMatch]:
    names = {name for name, _ in entries}
    globs = [pattern for pattern in patterns if glob.escape(pattern) != pattern and pattern not in names]

    def find_origin(name: str) -> str | None:
        origins = (
            patterns[pattern]
            for pattern in globs
            if fnmatch.fnmatchcase(name, pattern) and (pattern[0] == "." or not name.startswith("."))
        )
        return patterns.get(name) or next(origins, None)

    stems = {_get_stem(name): origin for name in names | set(patterns) if (origin := find_origin(name))}
    for name, is_link in entries:
        if origin := find_origin(name):
            # A link's target is a direct match only through the link, while the link points at it.
            kind = MatchKind.SAME_STEM if are_link_targets else MatchKind.DIRECT
        elif origin := find_origin(strip_compression_suffix(name)) or find_origin(
            strip_rotation_suffix(name)
        ):
            kind = MatchKind.ROTATED
        elif origin := stems.get(_get_stem(name)):
            kind = MatchKind.SAME_STEM
        else:
            continue
        yield _NameMatch(f"{directory.rstrip('/')}/{name}", get_log_name(name), kind, origin, is_link)


def _get_stem(name: str) -> str:
    return re.split(r"(?<=.)[._-]", name, maxsplit=1)[0]
