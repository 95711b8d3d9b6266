"""The stored read positions of all inputs. They hold hashes of log text, never the text."""

import os
from typing import NamedTuple

import msgspec

from streamrare.errors import InputError
from streamrare.stored import StoredStruct


class FileStat(NamedTuple):
    """The attributes of a file that survive a rename and change with every write."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> FileStat:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class ContentOffset(StoredStruct, omit_defaults=True):
    """How much of a file was read, with the hashes that identify that content under any name."""

    offset: int = 0
    head_tail_hash: bytes = b""
    """A hash of the first and the last bytes read."""
    prefix_hashes: bytes = b""
    """Hashes of increasing numbers of first lines, which identify a copy shorter than `offset`."""
    is_distinctive: bool = False
    """Enough was read that no other log would hold the same bytes by chance."""
    is_in_oversize_line: bool = False


class FileCheckpoint(StoredStruct, omit_defaults=True):
    """The position in one file's content, through every rename, copy and compression."""

    serial: int
    path: bytes
    log_name: bytes
    """The file name without its rotation suffix."""
    original_path: bytes = b""
    """`Partition.path`."""
    inode: int = 0
    modified_ns: int = 0
    """The file's modification time when `position` was reached."""
    position: ContentOffset = msgspec.field(default_factory=ContentOffset)
    closed_stat: FileStat | None = None
    """The file's attributes when it was closed with nothing left to read."""
    is_sealed: bool = False
    """The closed file is compressed, so its content cannot grow."""
    missing_since: float | None = None


class TailerState(StoredStruct, omit_defaults=True):
    """The positions in all followed files."""

    start_time: float
    """The epoch seconds of the first start."""
    next_serial: int = 0
    inputs: list[bytes] = msgspec.field(default_factory=list)
    link_targets: list[bytes] = msgspec.field(default_factory=list)
    unsuffixed_logs: list[bytes] = msgspec.field(default_factory=list)
    """The log names that were seen as a file name with no date or number."""
    checkpoints: list[FileCheckpoint] = msgspec.field(default_factory=list)


class KafkaCheckpoint(StoredStruct, omit_defaults=True):
    """The position in one Kafka partition, with what shows whether its log is still the same."""

    next_offset: int = 0
    last_message_hash: bytes | None = None
    first_offset: int = 0
    first_message_hash: bytes | None = None
    """Of the message at `first_offset`, if that was the oldest in the log when reading began."""
    max_time_ms: int | None = None
    """The highest timestamp before `next_offset`."""


class SourceState(StoredStruct, omit_defaults=True):
    """The content of `Source.snapshot()`."""

    files: TailerState | None = None
    kafka: dict[str, KafkaCheckpoint] = msgspec.field(default_factory=dict)
    """By partition key."""
    scrape_times: dict[str, float] = msgspec.field(default_factory=dict)
    """By partition key, the epoch seconds of the last scrape, so that a restart repeats none in its step."""

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> SourceState:
        try:
            return msgspec.msgpack.decode(stored, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"The stored input positions are damaged: {error}") from None
