"""Replace a file so that a reader, or a crash, finds either the old content or the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def get_temp_path(path: Path) -> Path:
    """Return the hidden name beside `path` under which its new content is written."""
    return path.with_name(f".{path.name}.tmp")


@contextmanager
def write_atomically(
    path: Path, *, mode: int, sync: bool = True, temp_path: Path | None = None
) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is renamed to `path` when the block ends without an exception.

    Args:
        path: The file to create or replace. It must have one writer at a time.
        mode: Its permission bits, exactly: the umask does not apply.
        sync: Whether to flush the content and the rename to disk before returning.
        temp_path: The temporary file, on the same file system. By default `get_temp_path(path)`.

    Raises:
        OSError: The file cannot be written. The temporary file is removed.
    """
    temp_path = temp_path or get_temp_path(path)
    temp_path.unlink(missing_ok=True)  # left by a crash, possibly with another mode
    try:
        with open(temp_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            if sync:
                os.fsync(file)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)
    if sync:
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
