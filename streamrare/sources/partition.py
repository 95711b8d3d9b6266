"""The interface of every source. A partition is one ordered sequence of lines, such as a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

lazy import numpy as np
lazy import pyarrow as pa
lazy from numpy.typing import NDArray

MAX_LINE_BYTES = 16 << 20
HEAD_BYTES = 64 << 10

type Progress = tuple[int, int | None]
"""The stored bytes read, and their total if it is known."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """Whole lines, decompressed and in UTF-8, each ending in a newline; or the rows of a table.

    `data` is read-only, and its buffer is never reused. A chunk has no rows when there is only `oversize`
    to report, or when the partition has a backlog that has not arrived yet.
    """

    data: memoryview
    first: bool = False
    """`data` begins at the partition's first byte, so it holds any byte-order mark, title or header."""
    oversize: int = 0
    """The number of lines longer than the limit that were dropped just before these."""
    times: NDArray[np.int64] | None = None
    """Per row, the transport's timestamp in epoch milliseconds: the event time of a row that has none."""
    table: pa.RecordBatch | None = None
    """Rows that are already structured. `data` is then empty."""
    read_rows: Callable[[NDArray[np.intp]], pa.RecordBatch] | None = None
    """Reads every column of the rows at these indices of `table`, from any thread. None if it has all."""
    fragment: bytes = b""
    """The next bytes of an oversize line, for a format that can split it. The first have `oversize` set."""


class Partition(Protocol):
    """One ordered sequence of lines or rows."""

    key: str
    """Identifies the partition across renames and restarts, and is never reused."""
    name: str
    """The name to show in a message."""
    path: str | None = None
    """The path of a regular file. It stays the same when a followed file is rotated."""
    is_pipe: bool = False
    """Its writer may have a backlog that cannot be detected."""
    is_repeatable: bool = True
    """A later run can read the same rows again."""

    def read_chunk(self) -> Chunk | None:
        """Return the next rows, or None if there are none now.

        Raises:
            InputError: The input is unreadable or damaged.
        """

    def is_current(self) -> bool:
        """Return whether, at the last `read_chunk`, everything written was known to have been read."""

    def read_head(self) -> bytes:
        """Return about the first 64 KiB of text, wherever reading began. Valid after the first chunk."""

    def read_preceding(self) -> bytes:
        """Return up to about 64 KiB of the text that ends where this run resumed, if it is available."""
        return b""

    def get_modified_time(self) -> float:
        """Return the epoch seconds of the last write, which give a year to timestamps that have none."""


class Source(Protocol):
    """All the inputs of a command. For one thread at a time."""

    def list_partitions(self) -> list[Partition]:
        """Return the partitions that may still yield rows, oldest first.

        A rotated file that is written to after it was closed returns under its old key.
        """

    def has_ended(self) -> bool:
        """Return whether no more rows can come."""

    def get_progress(self) -> Progress:
        """Return the stored bytes read, and their total if it is known."""

    def get_drop_counts(self) -> dict[str, int]:
        """Return, by reason, what was lost before reaching a partition since the source was opened."""

    def snapshot(self) -> bytes:
        """Return the state from which `open_source` resumes just after the chunks returned so far."""

    def stop(self) -> None:
        """Accept no more input. Partitions return what could not be read again later, and then None."""

    def close(self) -> None:
        """Release every descriptor and thread."""
