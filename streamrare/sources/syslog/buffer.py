"""Received messages, queued between the listener's threads and the reader."""

import contextlib
import logging
import socket
import threading
from collections import Counter
from typing import NamedTuple

import numpy as np

from streamrare.diagnostics import WarningLog
from streamrare.sources.lines import CHUNK_BYTES
from streamrare.sources.messages import join_messages
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES, Chunk, Partition

BUFFER_BYTES = 16 << 20
MAX_HOSTS = 1024
"""Further hosts share one partition."""
HOST_RETENTION_SECONDS = 3600.0
_ENTRY_OVERHEAD_BYTES = 200
_MAX_SMALL_CHUNKS_PER_SECOND = 200
"""Over all hosts, since decoding has a fixed cost for each chunk."""
_MAX_UNBATCHED_HOSTS = 50

DROP_DESCRIPTIONS = {
    "udp_overflow": "UDP messages arrive faster than they are counted, and some are dropped: use TCP",
    "connection_refused": "a connection was closed because too many are open",
    "incomplete_message": "a connection ended within a message, which is dropped",
}

logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    lines: bytes
    line_count: int
    oversize_count: int
    receive_time: float


class HostPartition(Partition):
    """The messages from one address. Each host has its own clock, delay and format."""

    is_repeatable = False

    def __init__(self, buffer: MessageBuffer, host: str) -> None:
        self.key = f"{buffer.name}/{host}"
        self.name = f"syslog from {host}"
        self.entries: list[_Entry] = []
        self.connections: set[socket.socket] = set()
        self.receive_time = self.read_time = 0.0
        self._buffer = buffer
        self._head = b""
        self._is_current = False

    def read_chunk(self) -> Chunk | None:
        with self._buffer.condition:
            entries = self._buffer.pop_entries(self)
            self._is_current = not (entries or self.entries or any(map(_has_unread_bytes, self.connections)))
        if not entries:
            return None
        blocks, line_counts, oversize_counts, receive_times = zip(*entries, strict=True)
        data = b"".join(blocks)
        self._head += data[: HEAD_BYTES - len(self._head)]
        times_ms = np.repeat((1000 * np.array(receive_times)).astype(np.int64), line_counts)
        return Chunk(memoryview(data), oversize=sum(oversize_counts), times=times_ms)

    def is_current(self) -> bool:
        return self._is_current

    def read_head(self) -> bytes:
        return self._head

    def get_modified_time(self) -> float:
        return self.receive_time


def _has_unread_bytes(connection: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        return bool(connection.recv(1, socket.MSG_PEEK))
    return False


class MessageBuffer:
    """The partitions of the listener `name`, which share `BUFFER_BYTES`. For any thread."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        self.name = name
        self.size = 0
        self.is_stopped = False
        self.received_byte_count = 0
        self.drop_counts = Counter(dict.fromkeys(DROP_DESCRIPTIONS, 0))
        self.condition = threading.Condition()
        """Guards the partitions and their connections, and is notified when `size` decreases."""
        self._options = options
        self._partitions: dict[str, HostPartition] = {}
        self._warnings = WarningLog(__name__)

    def is_full(self, factor: int = 1) -> bool:
        """Return whether `size` has reached `factor` times `BUFFER_BYTES`."""
        return self.size >= factor * BUFFER_BYTES

    def get_partition(self, host: str) -> HostPartition:
        """Return the partition of `host`, creating it if necessary. Call this with `condition` held."""
        if host not in self._partitions and len(self._partitions) >= MAX_HOSTS:
            host = "other hosts"
        if (partition := self._partitions.get(host)) is None:
            partition = self._partitions[host] = HostPartition(self, host)
            partition.receive_time = self._options.clock()
            logger.info("Receiving %s", partition.name)
        return partition

    def add_messages(self, partition: HostPartition, messages: list[bytes], oversize_count: int = 0) -> None:
        """Queue `messages` in `partition`, even if the buffer is full."""
        if not (messages or oversize_count):
            return
        lines = join_messages(messages, self._options.encoding)
        entry = _Entry(lines, len(messages), oversize_count, self._options.clock())
        with self.condition:
            partition.entries.append(entry)
            partition.receive_time = entry.receive_time
            self.size += len(lines) + _ENTRY_OVERHEAD_BYTES
            self.received_byte_count += len(lines)

    def pop_entries(self, partition: HostPartition) -> list[_Entry]:
        """Remove and return the oldest entries of `partition`, up to about `CHUNK_BYTES`."""
        with self.condition:
            count = size = 0
            while count < len(partition.entries) and size < CHUNK_BYTES:
                size += len(partition.entries[count].lines) + _ENTRY_OVERHEAD_BYTES
                count += 1
            if size < HEAD_BYTES and self._is_batching(partition):
                return []
            entries = partition.entries[:count]
            del partition.entries[:count]
            self.size -= size
            if count:
                partition.read_time = self._options.clock()
                self.condition.notify_all()
        return entries

    def _is_batching(self, partition: HostPartition) -> bool:
        """Return whether a few messages should wait for more, because `partition` was read recently."""
        host_count = len(self._partitions)
        if self.is_stopped or host_count <= _MAX_UNBATCHED_HOSTS:
            return False
        return abs(self._options.clock() - partition.read_time) < host_count / _MAX_SMALL_CHUNKS_PER_SECOND

    def count_drops(self, reason: str, count: int = 1) -> None:
        """Add `count` drops for `reason`, a key of `DROP_DESCRIPTIONS`."""
        with self.condition:
            self.drop_counts[reason] += count
            self._warnings.warn_once(f"{self.name}: {DROP_DESCRIPTIONS[reason]}.")

    def list_partitions(self) -> list[Partition]:
        """Return the partitions of the hosts that are connected or sent within `HOST_RETENTION_SECONDS`."""
        cutoff_time = self._options.clock() - HOST_RETENTION_SECONDS
        with self.condition:
            self._partitions = {
                host: partition
                for host, partition in self._partitions.items()
                if partition.entries or partition.connections or partition.receive_time > cutoff_time
            }
            return list(self._partitions.values())
