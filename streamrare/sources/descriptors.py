"""Keeping any number of files within the process's limit of open descriptors."""

import contextlib
import errno
import io
import os
import resource
import threading
from collections import OrderedDict
from typing import Any

from streamrare.sources.state import FileStat

_UNLIMITED_DESCRIPTORS = 1 << 16

_idle_descriptors: OrderedDict[PooledFile, int] = OrderedDict()
"""Those that no thread is reading from, the least recently used first."""
_lock = threading.RLock()


def raise_descriptor_limit() -> None:
    """Raise the soft limit of open descriptors to the hard limit, where the system allows it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _UNLIMITED_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < target:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))


def get_descriptor_limit() -> int:
    """Return how many descriptors the process may have open."""
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _UNLIMITED_DESCRIPTORS if soft == resource.RLIM_INFINITY else soft


class PooledFile(io.RawIOBase):
    """A read-only file that gives up its descriptor when such files hold half of the process's limit.

    It is then reopened by `path` on demand. That raises FileNotFoundError if `path` names another file by
    then. For one thread at a time.

    Args:
        path: The file to open.
        expected: The status of the file that `path` must name.
    """

    def __init__(self, path: str, expected: os.stat_result | None = None) -> None:
        self.path = path
        self._identity = expected
        self._is_rotated = False
        self._offset = 0
        self._release_descriptor(self._acquire_descriptor())

    def _acquire_descriptor(self) -> int:
        with _lock:
            if (descriptor := _idle_descriptors.pop(self, None)) is not None:
                return descriptor
            while _idle_descriptors and len(_idle_descriptors) >= get_descriptor_limit() // 2:
                file, descriptor = _idle_descriptors.popitem(last=False)
                with contextlib.suppress(OSError):
                    file._identity = os.fstat(descriptor)
                os.close(descriptor)
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._identity = self._verify_identity(os.fstat(descriptor))
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _release_descriptor(self, descriptor: int) -> None:
        with _lock:
            _idle_descriptors[self] = descriptor

    def _verify_identity(self, status: os.stat_result) -> os.stat_result:
        if self._identity and not (
            os.path.samestat(status, self._identity)
            and (not self._is_rotated or FileStat.from_status(status) == FileStat.from_status(self._identity))
        ):
            raise FileNotFoundError(errno.ENOENT, "it was rotated while it was being read")
        return status

    def update_path(self, path: str, is_rotated: bool) -> bool:
        """Record that the file's inode was found at `path`, and return whether it is surely the same file.

        Without a descriptor that keeps the inode allocated, another file may have reused its number. The
        next rotation can even reuse both the number and `path`, so with `is_rotated` any change made while
        there is no descriptor counts as another file.
        """
        self._is_rotated = is_rotated
        if self in _idle_descriptors:
            self.path = path
        return self.path == path

    def get_status(self) -> os.stat_result:
        """Return the file's status, without reopening it."""
        with _lock:
            if (descriptor := _idle_descriptors.get(self)) is not None:
                return os.fstat(descriptor)
        return self._verify_identity(os.stat(self.path))  # noqa: PTH116

    def read(self, size: int = -1) -> bytes:
        size = self.get_status().st_size if size < 0 else size
        descriptor = self._acquire_descriptor()
        try:
            block = os.pread(descriptor, size, self._offset)
        finally:
            self._release_descriptor(descriptor)
        self._offset += len(block)
        return block

    def readinto(self, buffer: Any) -> int:
        block = self.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET:
            self._offset = offset
        elif whence == os.SEEK_CUR:
            self._offset += offset
        else:
            descriptor = self._acquire_descriptor()
            try:
                self._offset = os.lseek(descriptor, offset, whence)
            finally:
                self._release_descriptor(descriptor)
        return self._offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        with _lock:
            if (descriptor := _idle_descriptors.pop(self, None)) is not None:
                os.close(descriptor)
        super().close()
