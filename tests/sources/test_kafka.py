"""Against librdkafka's mock cluster, which speaks the real protocol on loopback."""

import ctypes
import importlib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from streamrare.checkpoint.store import load_state
from streamrare.errors import InputError, RunError
from streamrare.sources.kafka import reader
from streamrare.sources.state import KafkaCheckpoint, SourceState

confluent_kafka = pytest.importorskip("confluent_kafka")
START_MS = 1_790_000_000_000


class MockCluster:
    """Two brokers, each the leader of one partition of `events`. Only the C API can make them fail."""

    partition_count = 2

    def __init__(self):
        self._library = library = ctypes.CDLL(importlib.import_module("confluent_kafka.cimpl").__file__)
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        configuration = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(configuration, b"log_level", b"0", None, 0)
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, configuration, None, 0))
        self._handle = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 2))
        self._brokers = self.call_mock("cluster_bootstraps").decode()
        self.url = f"kafka://{self._brokers}/events"
        self._create_topic()

    def call_mock(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._handle, *arguments)

    def _create_topic(self):
        assert self.call_mock("topic_create", b"events", self.partition_count, 1) == 0
        for number in range(self.partition_count):
            self.call_mock("partition_set_leader", b"events", number, number + 1)

    def recreate_topic(self):
        assert self.call_mock("topic_delete", b"events") == 0
        self._create_topic()

    def send_messages(self, messages, partition=0, start_ms=START_MS):
        """Send `messages` one second apart."""
        with confluent_kafka.Producer({"bootstrap.servers": self._brokers, "log_level": 0}) as producer:
            producer.list_topics("events", 10)
            for index, message in enumerate(messages):
                producer.produce("events", message, partition=partition, timestamp=start_ms + 1000 * index)
            assert producer.flush(30) == 0

    def close(self):
        self.call_mock("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)


@pytest.fixture
def cluster():
    cluster = MockCluster()
    yield cluster
    cluster.close()


def make_messages(prefix, count):
    return [f"{prefix} {number}" for number in range(count)]


def read_until_current(driver):
    line_count = len(driver.lines)
    driver.read_until(lambda: all(partition.is_current() for partition in driver.source.list_partitions()))
    return driver.lines[line_count:]


def test_a_backlog_is_read_whole_before_a_partition_returns_none(cluster, follow_inputs, monkeypatch):
    monkeypatch.setattr(reader, "BUFFER_BYTES", 4000)
    messages = [make_messages(number, 15_000) for number in range(cluster.partition_count)]
    for number, values in enumerate(messages):
        cluster.send_messages(values, number)
    driver = follow_inputs(cluster.url)
    for partition, expected in zip(driver.source.list_partitions(), messages, strict=True):
        driver.lines.clear()
        while driver.read_chunk(partition):
            pass
        assert driver.lines == expected


def test_every_message_is_read_once_across_a_restart(cluster, follow_inputs, caplog):
    for number in range(2):
        cluster.send_messages(make_messages(number, 500), number)
    driver = follow_inputs(cluster.url)
    while not driver.lines:
        driver.read_chunk(driver.source.list_partitions()[1])
    state = driver.close_source()
    cluster.send_messages(["older timestamp"], 1)
    driver.resume_from(state)
    read_until_current(driver)
    assert sorted(driver.lines) == sorted([*make_messages(0, 500), *make_messages(1, 500), "older timestamp"])
    assert caplog.messages == []


def test_the_end_offset_is_stored_before_any_message(cluster, follow_inputs):
    cluster.send_messages(["old"] * 6)
    driver = follow_inputs(cluster.url, start="end")
    state = driver.close_source()
    cluster.send_messages(["new"] * 4)
    driver.resume_from(state)
    assert read_until_current(driver) == ["new"] * 4


def test_a_message_is_one_line_with_its_timestamp(cluster, follow_inputs, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 100)
    cluster.send_messages(['{\n"a": 1\n}', "b\n", "x" * 101, None, b"\xe9"])
    driver = follow_inputs(cluster.url, encoding="cp1252")
    assert read_until_current(driver) == ['{ "a": 1 }', "b", "", "é"]
    assert driver.times_ms == [START_MS + 1000 * index for index in (0, 1, 3, 4)]
    assert driver.oversize_count == 1


def test_message_timestamps_are_the_event_times_of_values_that_have_none(
    cluster, start_watch, tmp_path, wait_until, read_records
):
    cluster.send_messages(['{"user": "a"}'] * 200, start_ms=1_700_000_040_000)
    start_watch(cluster.url, "--field", "user", "--window", "1m", "--output", "series.jsonl")
    wait_until(lambda: len(read_records(tmp_path / "series.jsonl")) >= 3)
    records = read_records(tmp_path / "series.jsonl")[:3]
    assert [(datetime.fromisoformat(record["time"]), record["events"]) for record in records] == [
        (datetime.fromtimestamp(1_700_000_040 + 60 * step, UTC), 60) for step in (1, 2, 3)
    ]


@pytest.mark.parametrize("start_ms", [START_MS, START_MS + 99_000], ids=["same timestamps", "later"])
@pytest.mark.parametrize("new_count", [0, 4, 9, 10, 25])
def test_a_topic_recreated_during_a_stop_is_read_from_its_start(
    cluster, follow_inputs, caplog, new_count, start_ms
):
    cluster.send_messages(make_messages("old", 10))
    driver = follow_inputs(cluster.url)
    read_until_current(driver)
    state = driver.close_source()
    cluster.recreate_topic()
    cluster.send_messages(make_messages("new", new_count), start_ms=start_ms)
    driver.resume_from(state)
    assert read_until_current(driver) == make_messages("new", new_count)
    assert caplog.text.count("truncated or recreated") == 1


@pytest.mark.parametrize("new_count", [0, 2, 20])
def test_a_truncated_log_is_not_read_again(cluster, follow_inputs, new_count):
    cluster.send_messages(make_messages("old", 10))
    driver = follow_inputs(cluster.url)
    read_until_current(driver)
    state = driver.close_source()
    cluster.recreate_topic()  # with the same first messages, it is the log after a truncation
    cluster.send_messages(make_messages("old", 6))
    cluster.send_messages(make_messages("new", new_count), start_ms=START_MS + 99_000)
    driver.resume_from(state)
    assert read_until_current(driver) == make_messages("new", new_count)
    state = driver.close_source()
    cluster.send_messages(["last"])
    driver.resume_from(state)
    assert read_until_current(driver) == ["last"]


@pytest.mark.parametrize(("oldest_offset", "warning_count"), [(5, 0), (7, 1)])
def test_only_the_expiry_of_unread_messages_is_reported(
    cluster, follow_inputs, caplog, oldest_offset, warning_count
):
    cluster.send_messages(make_messages("old", 5))
    driver = follow_inputs(cluster.url)
    read_until_current(driver)
    state = driver.close_source()
    cluster.send_messages(["new"] * (7 - 5))
    cluster.send_messages(["last"])
    cluster.call_mock("partition_delete_records", b"events", 0, ctypes.c_int64(oldest_offset), None)
    driver.resume_from(state)
    assert read_until_current(driver) == ["new"] * (7 - oldest_offset) + ["last"]
    assert (len(caplog.messages), caplog.text.count("expired")) == (warning_count, warning_count)


def test_a_partition_is_not_current_while_its_leader_is_down(cluster, follow_inputs, caplog):
    cluster.send_messages(["a"], 0)
    cluster.send_messages(["b"], 1)
    cluster.call_mock("broker_set_down", 2)
    driver = follow_inputs(cluster.url)
    available, leaderless = driver.source.list_partitions()
    driver.read_until(available.is_current)
    driver.now += 15
    driver.read_until(lambda: "leader of partition 1" in caplog.text)
    assert (driver.read_chunk(leaderless), leaderless.is_current(), driver.lines) == (True, False, ["a"])
    driver.now += reader.STALL_TIMEOUT_SECONDS
    assert (driver.read_chunk(leaderless), leaderless.is_current()) == (False, False)
    cluster.call_mock("broker_set_up", 2)
    assert read_until_current(driver) == ["b"]

    cluster.call_mock("broker_set_down", 2)
    driver.read_until(lambda: not leaderless.is_current())
    assert available.is_current()


def test_an_outage_is_reported_once_and_is_not_fatal(cluster, follow_inputs, caplog):
    cluster.send_messages(["a"])
    driver = follow_inputs(cluster.url)
    read_until_current(driver)
    cluster.call_mock("broker_set_down", -1)
    driver.read_until(lambda: caplog.messages)
    assert driver.read_available(60) == []
    assert caplog.text.count("being retried") == 1


def test_an_unreachable_cluster_is_named(cluster, follow_inputs, monkeypatch):
    monkeypatch.setattr(reader, "CONNECT_TIMEOUT_SECONDS", 0.5)
    cluster.call_mock("broker_set_down", -1)
    with pytest.raises(RunError, match=r"Cannot read from Kafka at 127\.0\.0\.1"):
        follow_inputs(cluster.url)


@pytest.mark.parametrize(
    "line",
    ["security.protocol=hunter2", "hunter2 on its own", "no.such.name=hunter2", "fetch.wait.max.ms=hunter2"],
)
def test_an_invalid_property_is_rejected_without_its_value(
    line, cluster, follow_inputs, tmp_path, monkeypatch
):
    (tmp_path / "kafka.properties").write_text(f"# comment\n\n{line}\n")
    monkeypatch.setenv("STREAMRARE_KAFKA_CONFIG", str(tmp_path / "kafka.properties"))
    with pytest.raises(InputError) as failure:
        follow_inputs(cluster.url)
    assert "hunter2" not in str(failure.value)


def test_properties_come_from_the_environment(cluster, follow_inputs, monkeypatch):
    monkeypatch.setenv("STREAMRARE_KAFKA_SECURITY_PROTOCOL", "wrong")
    with pytest.raises(InputError, match=r"security\.protocol"):
        follow_inputs(cluster.url)


@pytest.mark.parametrize("replacement", [("//", "//me:hunter2@"), ("/events", "?events")])
def test_a_malformed_url_is_rejected_without_repeating_it(replacement, cluster, follow_inputs):
    with pytest.raises(InputError, match="Kafka") as failure:
        follow_inputs(cluster.url.replace(*replacement))
    assert "hunter2" not in str(failure.value)


def test_offsets_of_state_format_1_are_migrated():
    state = SourceState.decode(load_state(Path(__file__).parents[1] / "checkpoint/format-1/kafka").source)
    assert {key.partition("/")[2]: checkpoint for key, checkpoint in state.kafka.items()} == {
        f"events/{number}": KafkaCheckpoint(next_offset=25) for number in range(4)
    }
