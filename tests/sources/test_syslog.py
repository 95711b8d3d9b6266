import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare.errors import InputError, RunError
from streamrare.sources.syslog import buffer, listener
from streamrare.sources.syslog.framing import MAX_MESSAGE_BYTES, FrameParser

RSYSLOGD = shutil.which("rsyslogd", path=f"{os.environ['PATH']}:/usr/sbin")
FRAMINGS = {
    "lf": lambda message: message + b"\n",
    "nul": lambda message: message + b"\0",
    "counted": lambda message: b"%d %b" % (len(message), message),
    "counted with lf": lambda message: b"%d %b\n" % (len(message), message),
}


@pytest.fixture
def port(find_free_port):
    return find_free_port()


@pytest.fixture
def driver(follow_inputs, port):
    return follow_inputs(f"syslog://:{port}")


@pytest.fixture
def connect_sender(port):
    with contextlib.ExitStack() as stack:

        def connect_socket(kind=socket.SOCK_STREAM):
            sender = stack.enter_context(socket.socket(type=kind))
            sender.connect(("127.0.0.1", port))
            return sender

        yield connect_socket


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(FRAMINGS)),
            st.sampled_from([b"<1>", b"<13>12 <a", b"<" * MAX_MESSAGE_BYTES, b"<" * (MAX_MESSAGE_BYTES + 1)]),
        ),
        max_size=8,
    ),
    st.lists(st.sampled_from([1, 2, 5, 30_000, MAX_MESSAGE_BYTES])),
)
def test_messages_do_not_depend_on_the_framing_or_the_block_boundaries(frames, block_sizes):
    stream = b"".join(FRAMINGS[framing](message) for framing, message in frames)
    parser, messages, oversize_count = FrameParser(), [], 0
    for size in [*block_sizes, len(stream)]:
        parsed, dropped_count = parser.parse_block(stream[:size])
        messages, oversize_count, stream = messages + parsed, oversize_count + dropped_count, stream[size:]
    assert messages == [message for _, message in frames if len(message) <= MAX_MESSAGE_BYTES]
    assert oversize_count == len(frames) - len(messages)
    assert not parser.has_partial_message()


def test_each_message_is_one_line_with_its_receive_time(driver, connect_sender):
    sender = connect_sender()
    sender.sendall(b"7 <1>a\nb\n404 not found\n<1>" + b"x" * MAX_MESSAGE_BYTES + b"\n<1>last")
    sender.close()
    driver.wait_for_lines(3)
    connect_sender(socket.SOCK_DGRAM).send(b"<1>c\nd\0")
    assert driver.wait_for_lines(4) == ["<1>a b", "404 not found", "<1>last", "<1>c d"]
    assert (driver.oversize_count, driver.times_ms) == (1, [int(1000 * driver.now)] * 4)
    [partition] = driver.source.list_partitions()
    assert (partition.read_chunk(), partition.is_current()) == (None, True)


def test_each_host_is_a_partition_until_it_has_been_idle_for_an_hour(driver, port, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_HOSTS", 2)
    for number in range(1, 5):
        with socket.create_connection(("127.0.0.1", port), source_address=(f"127.0.0.{number}", 0)) as sender:
            sender.sendall(b"<1>a\n")
        driver.wait_for_lines(number)
    names = [partition.name for partition in driver.source.list_partitions()]
    assert names == [f"syslog from {host}" for host in ("127.0.0.1", "127.0.0.2", "other hosts")]
    driver.now += 3601
    driver.read_until(lambda: not driver.source.list_partitions())


def test_a_host_is_not_current_while_a_message_is_in_its_socket(driver, connect_sender):
    sender = connect_sender()
    sender.sendall(b"<1>a\n")
    driver.wait_for_lines(1)
    [partition] = driver.source.list_partitions()
    for line_count in range(2, 200):
        sender.sendall(b"<1>a\n")
        assert driver.read_chunk(partition) or not partition.is_current()
        while len(driver.lines) < line_count:
            driver.read_chunk(partition)


def test_a_full_buffer_blocks_tcp_senders_and_loses_nothing(driver, port, connect_sender, monkeypatch):
    monkeypatch.setattr(buffer, "BUFFER_BYTES", 10_000)
    lines = [f"<1>{number:0100}" for number in range(200_000)]
    sender = connect_sender()
    thread = threading.Thread(target=sender.sendall, args=["\n".join([*lines, ""]).encode()])
    thread.start()
    thread.join(0.5)
    assert thread.is_alive()
    assert driver.source.get_progress()[0] < 1 << 20
    with socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.2", 0)) as other_sender:
        other_sender.sendall(b"<1>other host\n")
    while not driver.lines:
        for partition in driver.source.list_partitions()[1:]:
            driver.read_chunk(partition)
    assert driver.wait_for_lines(1 + len(lines)) == ["<1>other host", *lines]
    assert not any(driver.source.get_drop_counts().values())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the kernel's drops")
def test_every_udp_message_is_read_or_counted_as_dropped(driver, connect_sender, monkeypatch, caplog):
    monkeypatch.setattr(buffer, "BUFFER_BYTES", 100_000)
    sender = connect_sender(socket.SOCK_DGRAM)
    for _ in range(20_000):
        sender.send(b"<1>" + b"x" * 1000)
    driver.read_until(lambda: len(driver.lines) + driver.source.get_drop_counts()["udp_overflow"] == 20_000)
    assert 0 < len(driver.lines) < 1000
    assert caplog.text.count("dropped") == 1


def test_connections_past_the_limit_are_closed_and_counted(follow_inputs, port, connect_sender, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 2)
    driver = follow_inputs(f"syslog://:{port}")
    senders = [connect_sender() for _ in range(3)]
    assert senders[2].recv(1) == b""
    senders[0].sendall(b"<1>a\n50 <1>incomplete")
    senders[0].close()
    driver.read_until(lambda: driver.source.get_drop_counts()["incomplete_message"])
    assert driver.source.get_drop_counts()["connection_refused"] == 1
    connect_sender().sendall(b"<1>b\n")
    assert driver.wait_for_lines(2) == ["<1>a", "<1>b"]


def test_a_stop_returns_what_200_senders_have_sent(driver, connect_sender, monkeypatch):
    monkeypatch.setattr(listener, "DRAIN_TIMEOUT_SECONDS", 30)
    lines = [f"<1>{number}" for number in range(200)]
    for line in lines:
        connect_sender().sendall(f"{line}\n".encode())
    connect_sender(socket.SOCK_DGRAM).send(b"<1>udp")
    driver.source.stop()
    assert sorted(driver.read_available()) == sorted([*lines, "<1>udp"])


def test_small_chunks_of_many_hosts_are_batched_until_a_stop(driver, port):
    def send_from_each_host():
        expected_bytes = driver.source.get_progress()[0] + 100 * len(b"<1>a\n")
        for number in range(1, 101):
            with socket.create_connection(
                ("127.0.0.1", port), source_address=(f"127.0.1.{number}", 0)
            ) as sender:
                sender.sendall(b"<1>a\n")
        while driver.source.get_progress()[0] < expected_bytes:
            time.sleep(0.005)

    send_from_each_host()
    driver.wait_for_lines(100)
    send_from_each_host()
    assert not any(driver.read_chunk(host) or host.is_current() for host in driver.source.list_partitions())
    driver.now += 0.6
    driver.wait_for_lines(200)
    send_from_each_host()
    driver.source.stop()
    driver.wait_for_lines(300)


def test_the_default_host_is_loopback_only(driver, port):
    # A wildcard listener would make this address of the same machine unavailable too.
    socket.create_server(("127.0.0.2", port)).close()


def test_an_address_in_use_is_an_error(driver, follow_inputs, port):
    with pytest.raises(RunError, match=r"Cannot listen at .*in use"):
        follow_inputs(f"syslog://127.0.0.1:{port}")


@pytest.mark.parametrize("address", ["5514", "", ":0", ":99999", ":x", "[:1", ":5514/path", "a..b:5514"])
def test_a_malformed_url_is_rejected(follow_inputs, address):
    with pytest.raises(InputError, match="syslog://HOST:PORT"):
        follow_inputs(f"syslog://{address}")


@pytest.mark.skipif(not RSYSLOGD, reason="rsyslog is not installed")
@pytest.mark.parametrize(
    "action",
    [
        'protocol="tcp"',
        'protocol="tcp" tcp_framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format"',
        'protocol="udp"',
    ],
)
def test_rsyslog_forwards_every_message(driver, port, tmp_path, action):
    messages = [f"user {number}" for number in range(100 if "udp" in action else 5000)]
    (tmp_path / "app.log").write_text("\n".join([*messages, ""]))
    (tmp_path / "rsyslog.conf").write_text(f"""
        global(workDirectory="{tmp_path}")
        module(load="imfile")
        input(type="imfile" file="{tmp_path}/app.log" tag="app:" ruleset="forward")
        ruleset(name="forward") {{ action(type="omfwd" target="127.0.0.1" port="{port}" {action}) }}
    """)
    with subprocess.Popen(
        [RSYSLOGD, "-n", "-f", tmp_path / "rsyslog.conf", "-i", tmp_path / "pid"]
    ) as rsyslog:
        try:
            lines = driver.wait_for_lines(len(messages))
        finally:
            rsyslog.terminate()
    assert sorted(line[line.index(" user ") + 1 :] for line in lines) == sorted(messages)
    assert all(line.startswith("<133>") for line in lines)
