"""The position in one Kafka partition, kept correct when its log is truncated, recreated or expires."""

import logging
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from streamrare.sources.files.identity import hash_bytes
from streamrare.sources.state import KafkaCheckpoint

logger = logging.getLogger(__name__)


class FetchPhase(Enum):
    """What the consumer's messages for a partition are."""

    READING = auto()
    """New messages."""
    VERIFYING = auto()
    """The last message that was read, fetched again to compare its hash."""
    DIVERGED = auto()
    """Messages to discard: the log does not continue at the offset, and the consumer must rewind."""
    SKIPPING = auto()
    """The log from its oldest message, of which those that were read before are discarded."""


class PartitionPosition:
    """Decides which of a partition's messages are new.

    Args:
        name: The partition's name, for warnings.
        checkpoint: The position after the messages read so far.
    """

    def __init__(self, name: str, checkpoint: KafkaCheckpoint) -> None:
        self.checkpoint = checkpoint
        self.phase = FetchPhase.VERIFYING if checkpoint.last_message_hash else FetchPhase.READING
        self._name = name

    def get_fetch_offset(self) -> int:
        """Return the offset to fetch from at the start. 0 means the oldest message."""
        return self.checkpoint.next_offset - (self.phase is FetchPhase.VERIFYING)

    def is_new_message(self, message: Any) -> bool:
        """Return whether `message`, the next one fetched, has not been read before."""
        checkpoint, offset = self.checkpoint, message.offset()
        if self.phase is FetchPhase.VERIFYING:
            is_repeated = offset < checkpoint.next_offset
            has_diverged = is_repeated and _hash_message(message) != checkpoint.last_message_hash
            self.phase = FetchPhase.DIVERGED if has_diverged else FetchPhase.READING
            return not is_repeated
        if self.phase is FetchPhase.SKIPPING:
            is_recreated = (
                checkpoint.first_message_hash is not None
                and offset <= checkpoint.first_offset
                and _hash_message(message) != checkpoint.first_message_hash
            )
            is_older = checkpoint.max_time_ms is not None and message.timestamp()[1] <= checkpoint.max_time_ms
            if is_recreated or not is_older or offset >= checkpoint.next_offset:
                self._continue_at(offset)
        return self.phase is FetchPhase.READING

    def handle_end_of_log(self, end_offset: int) -> None:
        """Record that the fetch has reached the end of the log, at `end_offset`."""
        if self.phase is FetchPhase.VERIFYING:
            self.phase = (
                FetchPhase.DIVERGED if end_offset < self.checkpoint.next_offset else FetchPhase.READING
            )
        elif self.phase is FetchPhase.SKIPPING:
            self._continue_at(end_offset)

    def _continue_at(self, offset: int) -> None:
        expected = self.checkpoint.next_offset
        if offset != expected:
            cause = "its messages have expired" if offset > expected else "it was truncated or recreated"
            logger.warning(
                "Kafka no longer holds offset %d of %s as it was read: %s. Continuing at offset %d.",
                *(expected, self._name, cause, offset),
            )
        self.phase = FetchPhase.READING
        self.checkpoint = (
            replace(self.checkpoint, next_offset=offset, last_message_hash=None)
            if offset
            else KafkaCheckpoint()
        )

    def advance_over(self, messages: list[Any], max_time_ms: int) -> None:
        """Move past new `messages`, whose highest timestamp is `max_time_ms`."""
        checkpoint = self.checkpoint
        if not checkpoint.next_offset:
            checkpoint = KafkaCheckpoint(
                first_offset=messages[0].offset(), first_message_hash=_hash_message(messages[0])
            )
        self.checkpoint = replace(
            checkpoint,
            next_offset=messages[-1].offset() + 1,
            last_message_hash=_hash_message(messages[-1]),
            max_time_ms=max(max_time_ms, checkpoint.max_time_ms or 0),
        )


def _hash_message(message: Any) -> bytes:
    return hash_bytes(b"%d %b %b" % (message.timestamp()[1], message.key() or b"", message.value() or b""))
