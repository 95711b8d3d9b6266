"""The commands over more files than the process may open."""

import json
import resource
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FILE_COUNT, DESCRIPTOR_LIMIT = 150, 100


def limit_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT))


def write_logs(directory, start):
    """Write files whose times overlap, each longer than a first chunk, so that all are read in turn."""
    for number in range(FILE_COUNT):
        times = [(start + timedelta(seconds=40 * index)).isoformat() for index in range(10)]
        rows = [{"time": time, "user": f"{number} {time}", "padding": "x" * 15_000} for time in times]
        (directory / f"{number}.log").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        pq.write_table(pa.Table.from_pylist(rows), directory / f"{number}.parquet")


@pytest.mark.parametrize("pattern", ["*.log", "*.parquet"])
def test_replay_reads_every_file(tmp_path, read_records, pattern):
    write_logs(tmp_path, datetime(2026, 1, 1, tzinfo=UTC))
    command = [
        sys.executable,
        "-m",
        "streamrare",
        "replay",
        pattern,
        "--field",
        "user",
        "--output",
        "out.jsonl",
    ]
    subprocess.run(command, cwd=tmp_path, preexec_fn=limit_descriptors, check=True)
    assert read_records(tmp_path / "out.jsonl")[-1]["distinct"] == 10 * FILE_COUNT


def test_watch_reads_every_file(tmp_path, start_watch, wait_until, read_records):
    write_logs(tmp_path, datetime.now(UTC) - timedelta(minutes=9))
    options = ["--field", "user", "--every", "2s", "--output", "out.jsonl", "--state", "state"]
    start_watch("*.log", *options, preexec_fn=limit_descriptors)
    wait_until(
        lambda: any(record["distinct"] == 10 * FILE_COUNT for record in read_records(tmp_path / "out.jsonl"))
    )
    assert "open files" not in (tmp_path / "stderr").read_text()
