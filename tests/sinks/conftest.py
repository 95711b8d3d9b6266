import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from streamrare.records import AlertRecord, Condition, EstimateRecord
from streamrare.sinks.registry import open_output
from streamrare.sinks.sink import RuntimeMetrics

START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def make_estimate():
    """The record of a step, recognisable by its `events`."""

    def make_record(step, **fields):
        defaults = {
            "time": START + timedelta(minutes=step),
            "monitor": "client",
            "events": step,
            "distinct": 800,
            "singletons": 300,
            "alphabet": 1234.5,
            "alphabet_low": 1100.0,
            "alphabet_high": 1400.0,
            "entropy": 6.25,
            "entropy_low": 6.2,
            "entropy_high": 6.3,
            "support_lower": 0.5,
            "support_upper": 40.0,
            "unseen_mass": 0.125,
            "new_seen": 7,
            "new_expected": 5.2,
            "atoms": [0.5, 40.0],
            "weights": [0.75, 0.25],
        }
        return EstimateRecord(**defaults | fields)

    return make_record


@pytest.fixture
def make_alert():
    def make_record(step=0, state="firing", **fields):
        defaults = {
            "time": START + timedelta(minutes=step),
            "monitor": "client",
            "rule": "alphabet_growth",
            "state": state,
            "message": "412 new values where 36 were expected.",
        }
        return AlertRecord(**defaults | fields)

    return make_record


@pytest.fixture
def open_sink():
    """Opens outputs as `watch` does, and closes them afterwards."""
    sinks = []

    def open_path(path, **options):
        sinks.append(open_output(str(path), **{"is_live": True, "metrics": RuntimeMetrics()} | options))
        return sinks[-1]

    yield open_path
    for sink in sinks:
        sink.close()


@pytest.fixture
def find_program():
    def find_path(*names):
        return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")

    return find_path


@pytest.fixture
def start_server(tmp_path, find_free_port, wait_until):
    """Starts Prometheus or Alertmanager on loopback and returns its URL."""
    processes = []

    def start_process(*command, port=None):
        address = f"127.0.0.1:{port or find_free_port()}"
        with (tmp_path / "server.log").open("a") as log:
            process = subprocess.Popen(
                [*command, f"--web.listen-address={address}"], cwd=tmp_path, stderr=log
            )
        processes.append(process)

        def is_ready():
            assert process.poll() is None, (tmp_path / "server.log").read_text()
            try:
                return httpx.get(f"http://{address}/-/ready").is_success
            except httpx.TransportError:
                return False

        wait_until(is_ready)
        return f"http://{address}"

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def explained_alert(make_alert):
    conditions = [
        Condition("version", "cart-2.0", 1, 0, is_enumeration=True),
        Condition("service", "cart", 1, 0.17, is_enumeration=True),
        Condition("user", "alice", 0.6, 0.01),
    ]
    details = {"shape": "/cart/orders/<digits>", "shape_share": 0.98, "related": ["url"]}
    return make_alert(
        observed=412, expected=36, examples=["/cart/orders/4711"], explanation=conditions, **details
    )
