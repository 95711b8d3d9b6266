"""One consumer for the topics of a `kafka://` URL, and a `Partition` for each of their partitions."""

import logging
import time
from collections import defaultdict
from typing import Any

import numpy as np
lazy from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from streamrare.diagnostics import WarningLog
from streamrare.errors import InputError, RunError, require_extra
from streamrare.sources.composite import InputReader
from streamrare.sources.kafka.leaders import STATISTICS_INTERVAL_MS, LeaderMonitor
from streamrare.sources.kafka.position import FetchPhase, PartitionPosition
from streamrare.sources.kafka.settings import load_user_properties, parse_kafka_url
from streamrare.sources.messages import join_messages
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES, MAX_LINE_BYTES, Chunk, Partition, Progress
from streamrare.sources.state import KafkaCheckpoint, SourceState

CONNECT_TIMEOUT_SECONDS = 10.0
REFRESH_INTERVAL_SECONDS = 30.0
STALL_TIMEOUT_SECONDS = 300.0
"""After this long without a message, a partition's backlog no longer delays the other partitions."""
BUFFER_BYTES = 64 << 20
"""Shared among the partitions, for the messages that arrive while another partition is being read."""
_READ_TIMEOUT_SECONDS = 0.1
_STALL_WARNING_SECONDS = 10.0

_DEFAULT_PROPERTIES = {
    "group.id": "streamrare",
    "client.id": "streamrare",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32 << 10,
}
_REQUIRED_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "statistics.interval.ms": STATISTICS_INTERVAL_MS,
    "log_level": 0,
}

logger = logging.getLogger(__name__)


class KafkaPartition(Partition):
    """Partition `number` of `topic`, from `checkpoint` on."""

    def __init__(
        self, reader: KafkaReader, key: str, topic: str, number: int, checkpoint: KafkaCheckpoint
    ) -> None:
        self.key = key
        self.name = f"partition {number} of {topic}"
        self.address = TopicPartition(topic, number)
        self.checkpoint = checkpoint
        """The position after the chunks returned. `position` is after the buffered messages."""
        self.position = PartitionPosition(self.name, checkpoint)
        self.is_at_end = False
        """The last message received was the last in the log."""
        self.is_paused = False
        self.buffered_bytes = 0
        self._reader = reader
        self._values: list[bytes] = []
        self._times_ms: list[int] = []
        self._oversize_count = 0
        self._is_first = not checkpoint.next_offset
        self._head = b""
        self._stall_start_time: float | None = None
        self._has_warned_of_stall = False

    def buffer_messages(self, messages: list[Any]) -> None:
        """Add new `messages` to the next chunk."""
        values = [message.value() or b"" for message in messages]
        times_ms = [message.timestamp()[1] for message in messages]
        self.position.advance_over(messages, max(times_ms))
        self.buffered_bytes += (size := sum(map(len, values))) + len(values)
        if size > MAX_LINE_BYTES:
            indices = [index for index, value in enumerate(values) if len(value) <= MAX_LINE_BYTES]
            self._oversize_count += len(values) - len(indices)
            values, times_ms = [values[index] for index in indices], [times_ms[index] for index in indices]
        self._values += values
        self._times_ms += times_ms

    def read_chunk(self) -> Chunk | None:
        reader = self._reader
        if reader.is_stopped:
            return None
        reader.poll_consumer()
        deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
        while self._is_backlog_expected() and time.monotonic() < deadline:
            reader.receive_messages(0.02)
        self.checkpoint = self.position.checkpoint
        if not self.buffered_bytes:
            return Chunk(memoryview(b"")) if self._is_backlog_expected() else None
        data = join_messages(self._values, reader.options.encoding)
        times_ms = np.array(self._times_ms, np.int64)
        times_ms[times_ms <= 0] = 1000 * reader.options.clock()  # the message has no timestamp
        chunk = Chunk(memoryview(data), self._is_first, self._oversize_count, times_ms)
        self._head += data[: HEAD_BYTES - len(self._head)]
        reader.release_buffer(self)
        self._values, self._times_ms, self._oversize_count, self._is_first = [], [], 0, False
        return chunk

    def _is_backlog_expected(self) -> bool:
        if self.buffered_bytes or self.is_at_end:
            self._stall_start_time, self._has_warned_of_stall = None, False
            return False
        now = self._reader.options.clock()
        self._stall_start_time = self._stall_start_time or now
        stall_seconds = abs(now - self._stall_start_time)
        if stall_seconds >= _STALL_WARNING_SECONDS and not (self._has_warned_of_stall or self._has_leader()):
            self._has_warned_of_stall = True
            logger.warning("Waiting for the leader of %s, which may hold unread messages.", self.name)
        return stall_seconds < STALL_TIMEOUT_SECONDS

    def _has_leader(self) -> bool:
        return self._reader.leaders.has_leader(self.address.topic, self.address.partition)

    def is_current(self) -> bool:
        return self.is_at_end and not self.buffered_bytes and self._has_leader()

    def read_head(self) -> bytes:
        """Return the first lines of this run, since the first messages of a partition expire."""
        return self._head

    def get_modified_time(self) -> float:
        time_ms = self.position.checkpoint.max_time_ms
        return time_ms / 1000 if time_ms else self._reader.options.clock()


class KafkaReader(InputReader):
    """Reads every partition of the topics in `url`, from the positions in `state`.

    Raises:
        InputError: `url` or a property is invalid, or the kafka extra is not installed.
        RunError: The cluster cannot be reached.
    """

    def __init__(self, url: str, options: SourceOptions, state: SourceState) -> None:
        require_extra("kafka", "confluent_kafka")
        self._brokers, self._topics = parse_kafka_url(url)
        self.options = options
        self.is_stopped = False
        self._stored_checkpoints = state.kafka
        self._partitions: dict[tuple[str | None, int | None], KafkaPartition] = {}
        self._warnings = WarningLog(__name__)
        self._last_error: str | None = None
        self._is_connected = False
        self._read_byte_count = 0
        self._receive_time = 0.0
        self._consumer, self.leaders = self._create_consumer()
        try:
            self._discover_partitions(options.start == "end", CONNECT_TIMEOUT_SECONDS)
        except KafkaException as error:
            self._consumer.poll(0)
            self._consumer.close()
            cause = self._last_error or error.args[0].str()
            raise RunError(f"Cannot read from Kafka at {self._brokers}: {cause}") from None
        self._is_connected = True

    def _create_consumer(self) -> tuple[Consumer, LeaderMonitor]:
        user_properties = load_user_properties()
        properties: dict[str, Any] = {**_DEFAULT_PROPERTIES, **user_properties, **_REQUIRED_PROPERTIES}
        try:
            leaders = LeaderMonitor(int(properties["fetch.wait.max.ms"]))
            callbacks = {"error_cb": self._handle_client_error, "stats_cb": leaders.update_statistics}
            return Consumer({**properties, **callbacks, "bootstrap.servers": self._brokers}), leaders
        except ValueError:
            cause = "fetch.wait.max.ms must be an integer"
        except KafkaException as error:
            cause = error.args[0].str()
            for value in sorted(filter(None, user_properties.values()), key=len, reverse=True):
                cause = cause.replace(value, "...")
        raise InputError(f"The Kafka settings are invalid: {cause}")

    def _handle_client_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
        else:
            self._report_outage(self._last_error)

    def _report_outage(self, cause: str | None) -> None:
        if self._is_connected:
            self._is_connected = False
            logger.warning("Kafka at %s cannot be reached, and is being retried: %s", self._brokers, cause)

    def _discover_partitions(self, starts_at_end: bool, timeout_seconds: float) -> None:
        self._refresh_time = self.options.clock()
        for topic in self._topics:
            cluster = self._consumer.list_topics(topic, timeout_seconds)
            if error := cluster.topics[topic].error:
                if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise KafkaException(error)
                self._warnings.warn_once(f"Waiting for the Kafka topic {topic}: {error.str()}.", key=topic)
            for number in sorted(cluster.topics[topic].partitions):
                if (topic, number) in self._partitions:
                    continue
                key = f"kafka:{cluster.cluster_id}/{topic}/{number}"
                checkpoint = self._stored_checkpoints.get(key, KafkaCheckpoint())
                if starts_at_end:
                    offsets = self._consumer.get_watermark_offsets(
                        TopicPartition(topic, number), timeout_seconds
                    )
                    checkpoint = KafkaCheckpoint(offsets[1], max_time_ms=int(1000 * self._refresh_time))
                partition = self._partitions[topic, number] = KafkaPartition(
                    self, key, topic, number, checkpoint
                )
                logger.info("Following %s from offset %d", partition.name, checkpoint.next_offset)
                self._assign_partition(partition, partition.position.get_fetch_offset())

    def _assign_partition(self, partition: KafkaPartition, offset: int) -> None:
        address = partition.address
        self._consumer.incremental_assign(
            [TopicPartition(address.topic, address.partition, offset or OFFSET_BEGINNING)]
        )

    def list_partitions(self) -> list[Partition]:
        interval_seconds = REFRESH_INTERVAL_SECONDS if self._partitions else 1.0
        if not self.is_stopped and abs(self.options.clock() - self._refresh_time) >= interval_seconds:
            try:
                self._discover_partitions(starts_at_end=False, timeout_seconds=1.0)
            except KafkaException as error:
                self._report_outage(error.args[0].str())
            self.poll_consumer()
        return list(self._partitions.values())

    def poll_consumer(self) -> None:
        """Receive what has arrived, unless that was just done for another partition."""
        if time.monotonic() - self._receive_time > 0.005:
            self.receive_messages(0)

    def receive_messages(self, timeout_seconds: float) -> None:
        """Move the messages that arrive within `timeout_seconds` to the buffers of their partitions."""
        new_messages: dict[KafkaPartition, list[Any]] = defaultdict(list)
        reading = FetchPhase.READING
        for message in self._consumer.consume(10_000, timeout_seconds):
            partition = self._partitions.get((message.topic(), message.partition()))
            if message.error() or partition is None:
                if partition in new_messages:
                    self._buffer_messages(partition, new_messages.pop(partition))
                self._handle_event(partition, message)
            elif partition.position.phase is reading or partition.position.is_new_message(message):
                new_messages[partition].append(message)
        for partition, messages in new_messages.items():
            self._buffer_messages(partition, messages)
        for partition in self._partitions.values():
            if partition.position.phase is FetchPhase.DIVERGED:
                logger.info("Reading %s again from its oldest message, to find the new ones", partition.name)
                self._consumer.incremental_unassign([partition.address])
                self._assign_partition(partition, 0)
                partition.position.phase, partition.is_at_end = FetchPhase.SKIPPING, False
        self._receive_time = time.monotonic()

    def _buffer_messages(self, partition: KafkaPartition, messages: list[Any]) -> None:
        self._is_connected = True
        partition.buffer_messages(messages)
        # Under steady traffic no fetch is empty, so there is no end-of-partition event.
        end_offset = self._consumer.get_watermark_offsets(partition.address, cached=True)[1]
        partition.is_at_end = 0 <= end_offset <= partition.position.checkpoint.next_offset
        if (
            partition.buffered_bytes > BUFFER_BYTES // max(4, len(self._partitions))
            and not partition.is_paused
        ):
            self._consumer.pause([partition.address])
            partition.is_paused = True

    def _handle_event(self, partition: KafkaPartition | None, message: Any) -> None:
        error = message.error()
        if partition and error.code() == KafkaError._PARTITION_EOF:
            partition.is_at_end = True
            partition.position.handle_end_of_log(message.offset())
        elif partition and error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            partition.position.phase = FetchPhase.DIVERGED
        elif error:
            self._warnings.warn_once(f"Kafka at {self._brokers} reports: {error.str()}", key=error.code())

    def release_buffer(self, partition: KafkaPartition) -> None:
        """Record that the buffered messages of `partition` were returned, and let it fetch more."""
        self._read_byte_count += partition.buffered_bytes
        partition.buffered_bytes = 0
        if partition.is_paused:
            self._consumer.resume([partition.address])
            partition.is_paused = False

    def get_progress(self) -> Progress:
        return self._read_byte_count, None

    def update_state(self, state: SourceState) -> None:
        state.kafka |= {partition.key: partition.checkpoint for partition in self._partitions.values()}

    def stop(self) -> None:
        self.is_stopped = True

    def close(self) -> None:
        self.stop()
        self._consumer.close()
