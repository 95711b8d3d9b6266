"""Which partitions have a leader that responds, according to librdkafka's statistics."""

import msgspec

STATISTICS_INTERVAL_MS = 500
_RESPONSE_TIMEOUT_MS = 5000
"""Beyond `fetch.wait.max.ms`, after which a broker answers a fetch even if it has no message."""


class _Broker(msgspec.Struct):
    nodeid: int
    state: str
    rxidle: int
    """Microseconds since its last response."""


class _Partition(msgspec.Struct):
    partition: int
    leader: int
    broker: int
    """The broker that is fetched from."""


class _Topic(msgspec.Struct):
    partitions: dict[str, _Partition]


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]
    topics: dict[str, _Topic]


class LeaderMonitor:
    """Tracks the leaders of a consumer whose `fetch.wait.max.ms` is `fetch_wait_ms`."""

    def __init__(self, fetch_wait_ms: int) -> None:
        self._timeout_us = 1000 * (fetch_wait_ms + _RESPONSE_TIMEOUT_MS)
        self._leaderless: set[tuple[str, int]] = set()
        self._previously_leaderless: set[tuple[str, int]] = set()

    def update_statistics(self, document: str) -> None:
        """The consumer's `stats_cb`."""
        statistics = msgspec.json.decode(document, type=_Statistics)
        responding_ids = {
            broker.nodeid
            for broker in statistics.brokers.values()
            if broker.nodeid >= 0 and broker.state == "UP" and broker.rxidle < self._timeout_us
        }
        self._previously_leaderless = self._leaderless
        self._leaderless = {
            (name, partition.partition)
            for name, topic in statistics.topics.items()
            for partition in topic.partitions.values()
            if partition.leader < 0 or partition.broker not in responding_ids
        }

    def has_leader(self, topic: str, number: int) -> bool:
        """Return whether the leader responded for two intervals, so that any backlog has begun to arrive."""
        return (topic, number) not in self._leaderless and (topic, number) not in self._previously_leaderless
