"""Measure `streamrare watch` on its network inputs, over loopback. Linux only.

python benchmarks/network_inputs.py [syslog] [prometheus]
"""

import contextlib
import http.server
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

SENDER_COUNT = 200
SERIES_COUNT = 500_000


class WatchProcess:
    """A running `streamrare watch` that writes its series into `directory`."""

    def __init__(self, directory: Path, arguments: list[str]) -> None:
        self._series_path = directory / "series.jsonl"
        command = [
            sys.executable,
            "-m",
            "streamrare",
            "watch",
            *arguments,
            "--output",
            str(self._series_path),
        ]
        self.process = subprocess.Popen(
            [*command, "--state", str(directory / "state")], stdout=subprocess.DEVNULL
        )

    def get_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def get_peak_memory_mib(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10

    def wait_for_events(self, event_count: int, timeout_seconds: float) -> int:
        """Return the number of events in a window, once it reaches `event_count` or the timeout expires."""
        deadline, counted = time.monotonic() + timeout_seconds, 0
        while counted < event_count and time.monotonic() < deadline and self.process.poll() is None:
            time.sleep(0.2)
            lines = self._series_path.read_text().split("\n")[:-1] if self._series_path.exists() else []
            counted = max((json.loads(line).get("events", 0) for line in lines), default=0)
        return counted


@contextlib.contextmanager
def start_watch(*arguments: str) -> Iterator[WatchProcess]:
    with tempfile.TemporaryDirectory() as directory:
        watch = WatchProcess(Path(directory), list(arguments))
        with watch.process:
            try:
                yield watch
            finally:
                watch.process.terminate()


def send_messages(senders: list[socket.socket], framing: str, message_count: int, rate: int | None) -> None:
    """Send `rate` messages a second one at a time, or with None as many as possible in batches of 100."""
    batch_size, start_time = 1 if rate else 100, time.monotonic()
    for round_index in range(message_count // len(senders) // batch_size):
        header = f"<38>1 {datetime.now(UTC).isoformat()} web sshd 12 - -"
        users = range(round_index * batch_size, (round_index + 1) * batch_size)
        messages = [f"{header} Invalid user u{user} from 192.0.2.1 port 22".encode() for user in users]
        block = b"".join(
            b"%d %b" % (len(text), text) if framing == "counted" else text + b"\n" for text in messages
        )
        for sender in senders:
            sender.sendall(block)
        if rate:
            time.sleep(max(0, start_time + (round_index + 1) * len(senders) / rate - time.monotonic()))


def measure_syslog(framing: str, message_count: int, rate: int | None) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        start_watch(f"syslog://:{port}", "--field", "message", "--every", "2s") as watch,
        contextlib.ExitStack() as stack,
    ):
        while watch.process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        senders = []
        for index in range(SENDER_COUNT):
            sender = stack.enter_context(
                socket.socket(type=socket.SOCK_DGRAM if framing == "udp" else socket.SOCK_STREAM)
            )
            sender.bind((f"127.0.1.{index + 1}", 0))
            sender.connect(("127.0.0.1", port))
            senders.append(sender)
        warm_up_count = 5 * SENDER_COUNT
        send_messages(senders, framing, warm_up_count, SENDER_COUNT)
        warm_up_count = watch.wait_for_events(warm_up_count, 60)
        start_cpu_seconds, start_time = watch.get_cpu_seconds(), time.monotonic()
        send_messages(senders, framing, message_count, rate)
        counted = watch.wait_for_events(warm_up_count + message_count, 30) - warm_up_count
        print(
            f"syslog, {framing}, rate {rate or 'unlimited'}: {counted:,} of {message_count:,} counted in "
            f"{time.monotonic() - start_time:.1f} s and "
            f"{watch.get_cpu_seconds() - start_cpu_seconds:.1f} CPU-s, {watch.get_peak_memory_mib()} MiB"
        )


def measure_prometheus() -> None:
    body = "".join(
        f'http_requests_total{{job="api",instance="10.0.0.{index % 200}:9100",method="GET",status="200",'
        f'route="/cart/orders/{index}"}} 1\n'
        for index in range(SERIES_COUNT)
    ).encode()

    class ExporterHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), ExporterHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        time.sleep(-time.time() % 60)  # so that the first scrape has a whole step
        with start_watch(f"prometheus://127.0.0.1:{server.server_port}/metrics", "--field", "*") as watch:
            time.sleep(59)
            cpu_seconds, memory_mib = watch.get_cpu_seconds(), watch.get_peak_memory_mib()
            counted = watch.wait_for_events(SERIES_COUNT, 240)
        print(f"prometheus: {counted:,} series; first step {cpu_seconds:.1f} CPU-s, {memory_mib} MiB")
        server.shutdown()


if __name__ == "__main__":
    names = sys.argv[1:] or ["syslog", "prometheus"]
    if "syslog" in names:
        measure_syslog("lf", 4_000_000, None)
        measure_syslog("counted", 4_000_000, None)
        measure_syslog("lf", 50_000, 5000)
        measure_syslog("udp", 50_000, 5000)
    if "prometheus" in names:
        measure_prometheus()
