"""The state directory: one checkpoint file that is replaced atomically, and a lock."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from streamrare.atomic_file import write_atomically
from streamrare.checkpoint.archive import read_state, write_state
from streamrare.checkpoint.schema import CheckpointState
from streamrare.errors import InputError, RunError

_FILE_NAME = "checkpoint"


class CheckpointStore:
    """Holds an exclusive lock on `directory` until it is closed."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._path = directory, directory / _FILE_NAME
        with self._translate_errors():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            self._lock_descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"Another streamrare is using the state in {directory}.") from None

    def has_state(self) -> bool:
        return self._path.exists()

    def save_state(self, state: CheckpointState) -> int:
        """Return the number of bytes written."""
        with self._translate_errors(), write_atomically(self._path, mode=0o600) as file:
            write_state(state, file)
            return file.tell()

    def close(self) -> None:
        os.close(self._lock_descriptor)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError, NotADirectoryError:
            raise InputError(f"--state needs a directory, and {self.directory} cannot be one.") from None
        except OSError as error:
            raise RunError(
                f"Cannot save the state in {self.directory}: {error.strerror}. The last one is intact."
            ) from None


def load_state(directory: Path) -> CheckpointState:
    """Read the state in `directory`, or a checkpoint file, even while its owner runs."""
    try:
        with (directory / _FILE_NAME if directory.is_dir() else directory).open("rb") as file:
            return read_state(file, f"The state in {directory}")
    except OSError as error:
        raise InputError(f"Cannot read a state from {directory}: {error.strerror}.") from None
