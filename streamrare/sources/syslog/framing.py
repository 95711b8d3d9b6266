"""Splitting a TCP stream into syslog messages, by either framing of RFC 6587."""

import re

MAX_MESSAGE_BYTES = 64 << 10

# The priority's bracket tells an octet count from a line that begins with a number.
_OCTET_COUNT = re.compile(rb"([1-9]\d{0,9}) (?=<)")
_TRAILER_BEFORE_OCTET_COUNT = re.compile(rb"\n[1-9]\d{0,9} <")


class FrameParser:
    """The messages of one connection. Each has an octet count before it, or LF or NUL after it."""

    def __init__(self) -> None:
        self._pending = b""
        self._skip_bytes = 0
        """What is left of an oversize message that has an octet count."""
        self._is_in_oversize_line = False

    def parse_block(self, block: bytes) -> tuple[list[bytes], int]:
        """Return the messages that `block` completes, and the number dropped for their size."""
        buffer = self._pending + block
        trailers = buffer.replace(b"\0", b"\n")
        index, self._skip_bytes = self._skip_bytes, 0
        if self._is_in_oversize_line:
            if not (index := trailers.find(b"\n") + 1):
                return [], 0
            self._is_in_oversize_line = False
        messages: list[bytes] = []
        oversize_count = 0
        while index < len(buffer):
            if header := _OCTET_COUNT.match(buffer, index):
                start, length = header.end(), int(header[1])
                if length > MAX_MESSAGE_BYTES:
                    oversize_count += 1
                elif start + length > len(buffer):
                    break
                else:
                    messages.append(buffer[start : start + length].rstrip(b"\r\n\0"))
                index = start + length
                continue
            boundary = _TRAILER_BEFORE_OCTET_COUNT.search(trailers, index)
            if (end := boundary.start() if boundary else trailers.rfind(b"\n", index)) < 0:
                if len(buffer) - index > MAX_MESSAGE_BYTES:
                    self._is_in_oversize_line, index = True, len(buffer)
                    oversize_count += 1
                break
            lines = list(filter(None, trailers[index:end].split(b"\n")))
            messages += (accepted := [line for line in lines if len(line) <= MAX_MESSAGE_BYTES])
            oversize_count += len(lines) - len(accepted)
            index = end + 1
        self._pending, self._skip_bytes = buffer[index:], max(0, index - len(buffer))
        return messages, oversize_count

    def has_partial_message(self) -> bool:
        """Return whether a message has begun and not ended."""
        return bool(self._pending)

    def flush_last_line(self) -> list[bytes]:
        """Return the message that the end of the stream completes: one with no octet count or trailer."""
        if not self._pending or _OCTET_COUNT.match(self._pending):
            return []
        message, self._pending = self._pending, b""
        return [message]
