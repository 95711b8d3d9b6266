"""The sockets of a `syslog://` input, each protocol read by one thread."""

import contextlib
import logging
import selectors
import socket
import struct
import sys
import threading
import time
from collections import defaultdict
from urllib.parse import urlsplit

from streamrare.errors import InputError, RunError
from streamrare.sources.composite import InputReader
from streamrare.sources.descriptors import get_descriptor_limit
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import Partition, Progress
from streamrare.sources.state import SourceState
from streamrare.sources.syslog.buffer import HostPartition, MessageBuffer
from streamrare.sources.syslog.framing import MAX_MESSAGE_BYTES, FrameParser

MAX_CONNECTIONS = 1024
DRAIN_TIMEOUT_SECONDS = 1.0
"""How long a stop continues to read what the senders have already sent."""
_POLL_SECONDS = 0.1
_BLOCKED_WAIT_SECONDS = 0.01
_TCP_BUFFER_BYTES = 256 << 10
_MIN_READ_BYTES = 64 << 10
_UDP_BUFFER_BYTES = 8 << 20
_UDP_BATCH_BYTES = 64 << 10
_UDP_OVERFILL_FACTOR = 2
"""UDP may fill the buffer beyond the limit of TCP, whose senders can wait."""
_DRAIN_OVERFILL_FACTOR = 8
_SO_MEMINFO = 55
_MEMINFO = struct.Struct("9I")
"""Linux's statistics of a socket. The last is the number of dropped datagrams."""

logger = logging.getLogger(__name__)


class SyslogListener(InputReader):
    """Listens at `url` on TCP and UDP. It has no position, so it ignores `state`.

    Raises:
        InputError: `url` is not `syslog://[HOST]:PORT`.
        RunError: The address cannot be bound.
    """

    def __init__(self, url: str, options: SourceOptions, state: SourceState) -> None:
        host, port = _parse_syslog_url(url)
        self._buffer = MessageBuffer(url, options)
        try:
            self._tcp_socket, self._udp_socket = _bind_sockets(host, port)
        except OSError as error:
            raise RunError(f"Cannot listen at {url}: {error.strerror}.") from None
        logger.info("Listening for syslog at %s, port %d, on TCP and UDP", host, port)
        self._max_connections = min(MAX_CONNECTIONS, get_descriptor_limit() // 4)
        self._connections: dict[socket.socket, tuple[HostPartition, FrameParser]] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._tcp_socket, selectors.EVENT_READ)
        self._kernel_drop_count = 0
        self._drain_deadline: float | None = None
        self._threads = [
            threading.Thread(target=target, name="syslog", daemon=True)
            for target in (self._serve_tcp, self._serve_udp)
        ]
        for thread in self._threads:
            thread.start()

    def _is_stopping(self) -> bool:
        return self._drain_deadline is not None

    def _has_drain_expired(self) -> bool:
        return self._drain_deadline is not None and (
            time.monotonic() > self._drain_deadline or self._buffer.is_full(_DRAIN_OVERFILL_FACTOR)
        )

    def _serve_tcp(self) -> None:
        with self._selector:
            while not self._is_stopping():
                self._poll_connections()
            self._accept_connections()
            self._selector.unregister(self._tcp_socket)
            self._tcp_socket.close()
            for connection in self._connections:
                # A sender that sees this FIN queues its further messages for the next connection.
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            while self._connections and self._poll_connections() and not self._has_drain_expired():
                pass
            for connection in list(self._connections):
                self._close_connection(connection)

    def _poll_connections(self) -> bool:
        """Read each ready connection once, and return whether there was any."""
        events = self._selector.select(_POLL_SECONDS)
        is_blocked = bool(events)
        for key, _ in events:
            if key.data is None:
                self._accept_connections()
            elif size := self._get_read_size(self._connections[key.data][0]):
                with self._buffer.condition:
                    self._read_connection(key.data, size)
            else:
                continue
            is_blocked = False
        if is_blocked:
            with self._buffer.condition:
                self._buffer.condition.wait(_BLOCKED_WAIT_SECONDS)
        return bool(events)

    def _get_read_size(self, partition: HostPartition) -> int:
        """Return 0 to leave a connection unread, so that TCP's flow control blocks its sender.

        A host with nothing queued is always read: the runner may wait for it before reading the others.
        """
        if not self._buffer.is_full() or self._is_stopping():
            return _TCP_BUFFER_BYTES
        return 0 if partition.entries else _MIN_READ_BYTES

    def _accept_connections(self) -> None:
        for _ in range(MAX_CONNECTIONS):
            try:
                connection, address = self._tcp_socket.accept()
            except BlockingIOError:
                return
            except OSError as error:
                logger.debug("Cannot accept a syslog connection: %s", error.strerror)
                time.sleep(_POLL_SECONDS)
                return
            if len(self._connections) >= self._max_connections:
                self._buffer.count_drops("connection_refused")
                connection.close()
                continue
            logger.debug("Accepted a syslog connection from %s", address[0])
            connection.setblocking(False)
            with self._buffer.condition:
                partition = self._buffer.get_partition(address[0])
                partition.connections.add(connection)
            self._connections[connection] = partition, FrameParser()
            self._selector.register(connection, selectors.EVENT_READ, connection)

    def _read_connection(self, connection: socket.socket, size: int) -> None:
        partition, parser = self._connections[connection]
        try:
            block = connection.recv(size)
        except BlockingIOError:
            return
        except OSError:
            self._close_connection(connection)
            return
        if block:
            self._buffer.add_messages(partition, *parser.parse_block(block))
        else:
            self._buffer.add_messages(partition, parser.flush_last_line())
            self._close_connection(connection)

    def _close_connection(self, connection: socket.socket) -> None:
        partition, parser = self._connections.pop(connection)
        logger.debug("Closing a connection of %s", partition.name)
        if parser.has_partial_message():
            self._buffer.count_drops("incomplete_message")
        self._selector.unregister(connection)
        with self._buffer.condition:
            partition.connections.remove(connection)
        connection.close()

    def _serve_udp(self) -> None:
        with self._udp_socket, selectors.DefaultSelector() as selector:
            selector.register(self._udp_socket, selectors.EVENT_READ)
            while not self._is_stopping():
                if selector.select(_POLL_SECONDS):
                    self._read_datagrams()
            while self._read_datagrams() and not self._has_drain_expired():
                pass

    def _read_datagrams(self) -> bool:
        """Read a batch of datagrams, and return whether there was any."""
        messages_by_host = defaultdict(list)
        size = 0
        with contextlib.suppress(OSError):
            while size < _UDP_BATCH_BYTES:
                datagram, address = self._udp_socket.recvfrom(MAX_MESSAGE_BYTES)
                size += len(datagram) + 1
                if message := datagram.rstrip(b"\r\n\0"):
                    messages_by_host[address[0]].append(message)
        for host, messages in messages_by_host.items():
            if self._buffer.is_full(_UDP_OVERFILL_FACTOR):
                self._buffer.count_drops("udp_overflow", len(messages))
            else:
                with self._buffer.condition:
                    self._buffer.add_messages(self._buffer.get_partition(host), messages)
        self._count_kernel_drops()
        return bool(size)

    def _count_kernel_drops(self) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, struct.error):
                total = _MEMINFO.unpack(
                    self._udp_socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
                )[-1]
                if count := (total - self._kernel_drop_count) % (1 << 32):
                    self._kernel_drop_count = total
                    self._buffer.count_drops("udp_overflow", count)

    def list_partitions(self) -> list[Partition]:
        return self._buffer.list_partitions()

    def get_progress(self) -> Progress:
        return self._buffer.received_byte_count, None

    def get_drop_counts(self) -> dict[str, int]:
        return dict(self._buffer.drop_counts)

    def stop(self) -> None:
        """Close the sockets, after moving what they hold to the partitions."""
        with self._buffer.condition:
            self._drain_deadline = self._drain_deadline or time.monotonic() + DRAIN_TIMEOUT_SECONDS
            self._buffer.is_stopped = True
            self._buffer.condition.notify_all()
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        self.stop()


def _parse_syslog_url(url: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.port and not ("@" in url or parts.path.strip("/") or parts.query or parts.fragment):
            return (parts.hostname or "127.0.0.1").encode("idna").decode(), parts.port
    raise InputError("A syslog input is written syslog://HOST:PORT, or syslog://:PORT for loopback.")


def _bind_sockets(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    """Return a listening TCP socket and a UDP socket, on IPv4 if `host` has such an address."""
    addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    with contextlib.ExitStack() as rollback:
        tcp_socket = rollback.enter_context(socket.socket(family, socket.SOCK_STREAM))
        udp_socket = rollback.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # accepted sockets inherit it
        for endpoint, buffer_bytes in ((tcp_socket, _TCP_BUFFER_BYTES), (udp_socket, _UDP_BUFFER_BYTES)):
            with contextlib.suppress(OSError):  # Linux caps the size, and other systems reject it
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
            endpoint.setblocking(False)
            endpoint.bind(address)
        tcp_socket.listen(MAX_CONNECTIONS)
        rollback.pop_all()
    return tcp_socket, udp_socket
