import http.server
import json
import socket
import subprocess
import sys
import threading
import time

import pytest

from streamrare.config.loader import load_config
from streamrare.runtime.clock import Clock
from streamrare.runtime.watch import run_watch

COMMAND = [sys.executable, "-m", "streamrare"]


@pytest.fixture
def run_command(tmp_path):
    """Run the command in the test's directory, and check its exit code."""

    def run_process(*arguments, stdin="", code=0):
        process = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=180,
        )
        assert process.returncode == code, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_process


@pytest.fixture
def start_watch(tmp_path):
    """Start `streamrare watch` in the test's directory. Its stderr goes to the file `stderr` there."""
    started = []

    def start_process(*arguments, **options):
        with (tmp_path / "stderr").open("a") as errors:
            command = [*COMMAND, "watch", *map(str, arguments)]
            started.append(subprocess.Popen(command, cwd=tmp_path, stderr=errors, **options))
        return started[-1]

    yield start_process
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def find_free_port():
    def find_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find_port


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)
        return result

    return poll_condition


@pytest.fixture
def read_records():
    """The whole records of one type in a .jsonl file that may be growing."""

    def read_file(path, record_type="estimate"):
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [record for record in map(json.loads, lines) if record_type in (record["type"], None)]

    return read_file


class ScriptedClock(Clock):
    """Simulated time that passes only while the runner sleeps, and runs each action when its time comes."""

    def __init__(self, start, actions=()):
        self.elapsed, self.system_offset = 0.0, start
        self.stop = threading.Event()
        self.actions = sorted(actions, key=lambda action: action[0])
        super().__init__()

    def read_system_time(self):
        return self.system_offset + self.elapsed

    def get_monotonic_time(self):
        return self.elapsed

    def sleep(self, seconds):
        self.elapsed += seconds
        while self.actions and self.actions[0][0] <= self.elapsed:
            self.actions.pop(0)[1](self)
        if not self.actions:
            self.stop.set()


@pytest.fixture
def watch_simulated(tmp_path, monkeypatch, read_records):
    """Watch in the test's directory from the epoch time `start`, for `seconds` of simulated time.

    `actions` are pairs of elapsed seconds and a function of the clock. Returns all records of the series.
    """
    monkeypatch.chdir(tmp_path)

    def run(start, seconds, actions=(), config=None, **options):
        clock = ScriptedClock(start, [*actions, (seconds, lambda _: None)])
        options = {"input": "app.log", "output": "series.jsonl", "state": "state"} | options
        if config:
            (tmp_path / "config.toml").write_text(config)
        run_watch(load_config(options, config and tmp_path / "config.toml"), clock.stop, clock)
        return read_records(tmp_path / "series.jsonl", None)

    return run


@pytest.fixture
def webhook():
    """The URL of a loopback HTTP server, and the list of the request bodies that it has received."""
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", bodies
        server.shutdown()
