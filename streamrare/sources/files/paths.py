"""Resolving the paths and globs that name inputs."""

import contextlib
import glob
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamrare.errors import InputError
from streamrare.sources.compression import TruncatedArchiveError
from streamrare.sources.files.log_file import LogFile
from streamrare.sources.files.rotation import get_rotation_order, strip_compression_suffix

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def translate_os_errors(name: str) -> Iterator[None]:
    """Raise InputError for an OSError in reading the input `name`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def is_pipe(path: str) -> bool:
    """Return whether `path` can be read only once: standard input, a named pipe, `<(...)` or a terminal."""
    return path in ("-", "/dev/stdin") or Path(path).is_fifo() or Path(path).is_char_device()


def get_display_name(path: str) -> str:
    """Return the name of `path` in messages."""
    return "standard input" if path == "-" else path


def expand_home(name: str) -> str:
    """Expand `~/`, which no shell has done in a quoted glob or a configuration file."""
    return f"{Path.home()}{name[1:]}" if name.startswith("~/") else name


def is_glob(pattern: str) -> bool:
    """Return whether `pattern` has wildcards and is not itself the name of a file."""
    return glob.escape(pattern) != pattern and not Path(pattern).exists()


def expand_glob(pattern: str) -> list[str]:
    """Return the paths that `pattern` matches, or `pattern` itself if it is no glob."""
    return glob.glob(pattern, recursive=True) if is_glob(pattern) else [pattern]  # noqa: PTH207


def reject_directory(path: str) -> None:
    """Raise InputError if `path` is a directory."""
    if path != "-" and Path(path).is_dir():
        raise InputError(f"{path} is a directory: name the files in it, as in '{Path(path, '*')}'.")


def expand_inputs(inputs: Sequence[str]) -> list[str]:
    """Return the files that `inputs` name, each once, and those of a glob with the oldest rotation first.

    Raises:
        InputError: A file is unreadable, or a glob matches none.
    """
    paths: dict[object, str] = {}
    for name in inputs:
        matches = [expand_home(name)]
        if is_glob(matches[0]):
            files = (path for path in expand_glob(matches[0]) if Path(path).is_file())
            if not (matches := sorted(files, key=get_rotation_order)):
                raise InputError(f"No file matches {name}.")
        for path in matches:
            paths.setdefault(_identify_file(path), path)
    return _drop_compression_duplicates(list(paths.values()))


def _identify_file(path: str) -> object:
    """Return the same value for every name of one file, which must be readable."""
    if path == "-":
        return path
    reject_directory(path)
    with translate_os_errors(path):
        status = Path(path).stat()
        if not is_pipe(path):
            Path(path).open("rb").close()
    return status.st_dev, status.st_ino


def _drop_compression_duplicates(paths: list[str]) -> list[str]:
    """While a file is being compressed, its lines exist under two names."""
    remaining = dict.fromkeys(paths)
    for path in paths:
        plain_path = strip_compression_suffix(path)
        if plain_path != path and plain_path in remaining and not (is_pipe(path) or is_pipe(plain_path)):
            with translate_os_errors(path):
                if duplicate := _select_duplicate(path, plain_path):
                    logger.info("Skipping %s: %s and %s hold the same lines", duplicate, plain_path, path)
                    del remaining[duplicate]
    return list(remaining)


def _select_duplicate(compressed_path: str, plain_path: str) -> str | None:
    """Return the one of the two files whose content is a prefix of the other's, if either's is."""
    with (
        contextlib.closing(LogFile(compressed_path)) as compressed,
        contextlib.closing(LogFile(plain_path)) as plain,
    ):
        offset = 0
        try:
            while block := compressed.read_block(offset, 0):
                if (plain_block := plain.read_range(offset, len(block))) != block:
                    return plain_path if block.startswith(plain_block) else None
                offset += len(block)
        except TruncatedArchiveError:
            pass
        return compressed_path
