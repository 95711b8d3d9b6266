"""What the file sinks share: options, an exclusive lock, and error messages."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streamrare.errors import InputError, RunError
from streamrare.sinks.sink import RuntimeMetrics

SERIES_MODE = 0o640
"""Records hold values from the input, so other users cannot read them."""


@dataclass(frozen=True, slots=True)
class OutputOptions:
    """The arguments of `open_output`, for a file."""

    path: Path
    is_live: bool
    overwrite: bool
    state: bytes | None
    metrics: RuntimeMetrics


class NotASeriesError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists and is not a series that streamrare can add to: choose another name")


class SeriesExistsError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} already holds a series: choose another name, or pass --overwrite")


@contextmanager
def translate_write_errors(path: Path | str) -> Iterator[None]:
    """Raise an `OSError` as a `RunError` that names `path`. `BrokenPipeError` passes through."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}") from error


def require_parent_directory(path: Path) -> None:
    """Raise `InputError` if the directory of the output `path` does not exist."""
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist")


def is_same_file(descriptor: int, path: Path) -> bool:
    """Return False if the open file has been moved from `path`, deleted or replaced."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def open_locked(path: Path, flags: int) -> int:
    """Open a file or directory with an exclusive lock, which ends with the process.

    Raises:
        InputError: Another writer holds the lock.
    """
    descriptor = os.open(path, flags, SERIES_MODE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not is_same_file(descriptor, path):
            raise BlockingIOError  # its writer replaced it between open and flock
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"{path} already has a writer: give each process its own output") from None
    return descriptor


def revoke_world_access(descriptor: int) -> None:
    """Clear the permissions of other users on an output that is overwritten, if this user owns it."""
    status = os.fstat(descriptor)
    if status.st_uid == os.geteuid():
        os.fchmod(descriptor, status.st_mode & 0o7770)
