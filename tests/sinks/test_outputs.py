import csv
import io
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from streamrare.errors import InputError, RunError
from streamrare.records import Condition
from streamrare.report.reader import read_series
from streamrare.sinks import parquet, stdout

for_each_series = pytest.mark.parametrize("name", ["series.jsonl", "series.csv", "series.parquet"])
for_each_file = pytest.mark.parametrize(
    "name", ["series.jsonl", "series.csv", "series.parquet", "series.prom"]
)
for_each_line_file = pytest.mark.parametrize("name", ["series.jsonl", "series.csv"])


@pytest.fixture
def path(tmp_path, name):
    return tmp_path / name


@pytest.fixture
def write_steps(make_estimate):
    def write_records(sink, *numbers):
        sink.write([make_estimate(step) for step in numbers])
        return sink

    return write_records


def read_steps(path):
    """As pandas reads them, so that a torn line or a second header fails."""
    if ".parquet" in path.name:
        return pd.read_parquet(path)["events"].tolist()
    frame = pd.read_csv(path) if ".csv" in path.name else pd.read_json(path, lines=True)
    return list(frame.get("events", []))


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


@for_each_series
def test_duckdb_reads_both_kinds_of_record_while_the_writer_runs(path, open_sink, make_estimate, make_alert):
    open_sink(path).write(
        [make_estimate(3, group='web, "eu"'), make_alert(3), make_estimate(4, alphabet_high=None)]
    )
    rows = duckdb.connect().sql(f"""select type, epoch(time), "group", alphabet_high, state from '{path}'""")
    assert rows.fetchall() == [
        ("estimate", 1767225780, 'web, "eu"', 1400, None),
        ("alert", 1767225780, None, None, "firing"),
        ("estimate", 1767225840, None, None, None),
    ]


@for_each_series
def test_a_restart_appends(path, open_sink, write_steps):
    write_steps(open_sink(path), 1, 2).close()
    write_steps(open_sink(path), 3)
    assert read_steps(path) == [1, 2, 3]


@for_each_series
def test_a_replay_replaces_a_series_only_when_told_to(path, open_sink, write_steps):
    open_sink(path, is_live=False).close()
    write_steps(open_sink(path, is_live=False), 1).close()
    with pytest.raises(InputError, match="--overwrite"):
        open_sink(path, is_live=False)
    assert read_steps(path) == [1]
    write_steps(open_sink(path, is_live=False, overwrite=True), 2)
    assert read_steps(path) == [2]


@for_each_file
@pytest.mark.parametrize("content", [b'{"type":"login","user":"a"}', b"type,time\n1,2\n", b"PAR1\0\0"])
def test_any_other_file_is_refused_untouched(path, open_sink, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a series"):
        open_sink(path, overwrite=True)
    assert path.read_bytes() == content


@for_each_file
def test_a_directory_of_other_files_is_refused(path, open_sink):
    path.mkdir()
    (path / "part-0.parquet").touch()
    with pytest.raises(InputError, match="not a series"):
        open_sink(path, overwrite=True)


@pytest.mark.parametrize(
    ("name", "cause"), [("series.txt", r"\.jsonl, \.csv"), ("no/a.csv", "does not exist")]
)
def test_a_wrong_name_is_reported_with_its_cause(path, open_sink, cause):
    with pytest.raises(InputError, match=cause):
        open_sink(path)


@for_each_file
def test_a_second_writer_is_refused(path, open_sink, write_steps):
    first = write_steps(open_sink(path), 1)
    with pytest.raises(InputError, match="already has a writer"):
        open_sink(path, overwrite=True)
    first.close()
    open_sink(path)


@for_each_series
@pytest.mark.parametrize("saved", [(), (1, 2)])
def test_what_followed_the_checkpoint_is_dropped_at_every_restart(path, open_sink, write_steps, saved):
    sink = write_steps(open_sink(path), *saved)
    state = sink.snapshot()
    for _ in range(3):
        write_steps(write_steps(sink, 3), 4, 5).snapshot()  # of a checkpoint that was never saved
        sink.close()
        sink = open_sink(path, state=state)
        assert read_steps(path) == list(saved)
    write_steps(sink, 3)
    assert read_steps(path) == [*saved, 3]


@for_each_line_file
def test_a_write_cut_at_any_byte_is_dropped(path, open_sink, write_steps):
    sink = write_steps(open_sink(path), 1)
    state, before = sink.snapshot(), path.read_bytes()
    for length in range(0, 270, 7):
        write_steps(sink, 2, 3).close()
        os.truncate(path, len(before) + length)
        sink = open_sink(path, state=state)
        assert path.read_bytes() == before


@for_each_line_file
@pytest.mark.parametrize(("cut", "expected"), [(20, [1, 3]), (1, [1, 2, 3])])
def test_without_a_checkpoint_a_torn_line_is_repaired(path, open_sink, write_steps, cut, expected):
    write_steps(open_sink(path), 1, 2).close()
    os.truncate(path, path.stat().st_size - cut)
    write_steps(open_sink(path), 3)
    assert read_steps(path) == expected


@for_each_series
def test_records_of_another_run_are_kept_by_a_rollback(path, open_sink, write_steps):
    sink = write_steps(open_sink(path), 1)
    state = sink.snapshot()
    sink.close()
    write_steps(open_sink(path), 70, 71).close()
    write_steps(open_sink(path, state=state), 2)
    assert read_steps(path) == [1, 70, 71, 2]


@for_each_line_file
@pytest.mark.parametrize("is_running", [True, False])
def test_records_added_by_hand_are_kept_by_a_rollback(path, open_sink, write_steps, is_running):
    sink = write_steps(open_sink(path), 1)
    state = sink.snapshot()
    write_steps(sink, 2)
    append_bytes(path, path.read_bytes().splitlines(keepends=True)[-1])
    if is_running:
        write_steps(sink, 3)
    sink.close()
    open_sink(path, state=state)
    assert read_steps(path) == [1, 2, 2]


@for_each_series
@pytest.mark.parametrize("saved", [(), (1,)])
@pytest.mark.parametrize("other", [(7,), (7, 8), (7, 8, 9)])
def test_a_series_that_replaced_the_file_is_kept(path, open_sink, write_steps, saved, other):
    sink = write_steps(open_sink(path), *saved)
    state = sink.snapshot()
    write_steps(sink, 2).close()
    other_path = path.with_stem("other")
    write_steps(open_sink(other_path), *other).close()
    if path.is_dir():
        shutil.rmtree(path)
    other_path.copy(path)
    open_sink(path, state=state)
    assert read_steps(path) == list(other)


@for_each_series
@pytest.mark.parametrize("is_running", [True, False])
def test_a_rollback_after_a_rotation_spares_the_rotated_copy(path, open_sink, write_steps, is_running):
    sink = write_steps(open_sink(path), 1)
    state = sink.snapshot()
    rotated = path.rename(f"{path}.1")
    if not is_running:
        sink.close()
        sink = open_sink(path, state=state)
    write_steps(sink, 2).close()
    write_steps(open_sink(path, state=state), 2)
    assert (read_steps(rotated), read_steps(path)) == ([1], [2])


@for_each_line_file
@pytest.mark.parametrize("method", ["create", "nocreate", "copytruncate"])
def test_logrotate(path, open_sink, write_steps, find_program, method):
    sink = write_steps(open_sink(path), 1, 2)
    config = path.with_name("logrotate.conf")
    config.write_text(f"{path} {{\nrotate 1\n{method}\n}}\n")
    config.chmod(0o644)
    subprocess.run([find_program("logrotate"), "--force", "--state", f"{config}.state", config], check=True)
    write_steps(sink, 3)
    assert (read_steps(path.with_name(f"{path.name}.1")), read_steps(path)) == ([1, 2], [3])


@for_each_series
def test_a_full_disk_is_reported_and_leaves_complete_records(path, open_sink, write_steps):
    write_steps(open_sink(path), 1).close()
    script = f"""
import resource, datetime
from streamrare.records import EstimateRecord
from streamrare.sinks.registry import open_output
sink = open_output({str(path)!r}, is_live=True, metrics=None)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
sink.write([EstimateRecord(time=datetime.datetime.now(datetime.UTC), monitor="m")] * 100)
"""
    stderr = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True).stderr
    assert stderr.splitlines()[-1].endswith(f"{RunError.__name__}: Cannot write {path}: File too large")
    assert read_steps(path) == [1]


WRITER = """
import datetime, itertools, pathlib, sys
from streamrare.records import EstimateRecord
from streamrare.sinks.registry import open_output
if sys.argv[1].endswith("parquet"):
    from streamrare.sinks import parquet
    parquet.MAX_PART_ROWS = 50
checkpoint, draft = pathlib.Path("checkpoint"), pathlib.Path("draft")
start, _, state = checkpoint.read_bytes().partition(b" ") if checkpoint.exists() else (0, b"", None)
sink = open_output(sys.argv[1], is_live=True, metrics=None, state=state)
now = datetime.datetime.now(datetime.UTC)
for step in itertools.count(int(start), 5):
    if step % 20 == 0:
        draft.write_bytes(b"%d %s" % (step, sink.snapshot()))
        draft.replace(checkpoint)
    sink.write([EstimateRecord(time=now, monitor="m", events=step + i) for i in range(5)])
    if step == int(start):
        print(flush=True)
"""


@for_each_series
def test_kill_9_leaves_every_record_once(path, open_sink):
    delays = random.Random(1)
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, path], cwd=path.parent, stdout=subprocess.PIPE
        ) as writer:
            assert writer.stdout.readline()
            time.sleep(delays.uniform(0.01, 0.05))
            writer.kill()
        steps = read_series(path)["events"].to_pylist()
        assert steps == list(range(len(steps)))
    saved, _, state = path.with_name("checkpoint").read_bytes().partition(b" ")
    open_sink(path, state=state)
    assert read_steps(path) == list(range(int(saved)))


def test_an_empty_parquet_series_is_readable(tmp_path, open_sink):
    open_sink(tmp_path / "s.parquet")
    assert duckdb.connect().sql(f"select count(*) from '{tmp_path}/s.parquet'").fetchall() == [(0,)]
    assert pl.read_parquet(tmp_path / "s.parquet").is_empty()


@pytest.mark.parametrize(("groups", "step", "sizes"), [(1, 60, [10, 10, 5]), (20, 5, [260, 240])])
def test_a_parquet_part_fills_by_rows_and_by_time(
    tmp_path, open_sink, make_estimate, monkeypatch, groups, step, sizes
):
    monkeypatch.setattr(parquet, "PART_ROWS", 10)
    sink = open_sink(tmp_path / "s.parquet")
    for index in range(25):
        sink.write([make_estimate(index * step, group=str(group)) for group in range(groups)])
    assert [len(pl.read_parquet(part)) for part in sorted((tmp_path / "s.parquet").iterdir())] == sizes


def test_a_parquet_footer_still_finds_its_rows_after_the_next_write(tmp_path, open_sink, write_steps):
    sink = write_steps(open_sink(tmp_path / "s.parquet"), *range(50))
    [part] = (tmp_path / "s.parquet").iterdir()
    first_size = part.stat().st_size
    for step in range(50, 70):
        footer = pq.read_metadata(part)
        write_steps(sink, step)
        assert pq.ParquetFile(part, metadata=footer).read()["events"].to_pylist() == list(range(step))
    assert part.stat().st_size < 4 * first_size


def test_a_spreadsheet_finds_no_formula_and_the_report_finds_the_value(
    tmp_path, open_sink, make_estimate, make_alert
):
    groups = ["=1+1", "+1", "-1+1", "@SUM(A1)", "a;=1+1;b", 'a;"=1', "'quoted", "-", "-5", "", " x", None]
    path = tmp_path / "s.csv"
    open_sink(path).write(
        [*(make_estimate(1, group=group) for group in groups), make_alert(examples=["x;=1", "\r\n=1"])]
    )
    lines = path.read_text().splitlines()
    assert len(lines) == len(groups) + 2
    for delimiter in ",;":
        cells = {cell for row in csv.reader(lines, delimiter=delimiter) for cell in row}
        assert {cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))} <= {"-", "-5"}
    table = read_series(path)
    assert table["group"].to_pylist() == [*groups, None]
    assert table["examples"][-1].as_py() == ["x;=1", r"\r\n=1"]


def test_a_pipe_gets_json_lines(open_sink, make_estimate, make_alert, capfd):
    open_sink("-", is_live=False).write([make_estimate(1), make_alert(examples=["\x1b[2J"])])
    first, second = map(json.loads, capfd.readouterr().out.splitlines())
    assert (first["type"], first["time"], first["alphabet"]) == ("estimate", "2026-01-01T00:01:00Z", 1234.5)
    assert second["examples"] == ["\x1b[2J"]


def test_a_closed_pipe_is_left_to_the_command(open_sink, write_steps, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe))
        with pytest.raises(BrokenPipeError):
            write_steps(open_sink("-", is_only_output=True), 1)


@pytest.fixture
def stdout_reader(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as input_file, os.fdopen(writer, "w") as output_file:
        yield input_file, lambda: monkeypatch.setattr(sys, "stdout", output_file)
        input_file.close()


@pytest.mark.parametrize("is_live", [True, False])
def test_a_closed_stdout_beside_other_outputs_is_one_warning(
    stdout_reader, open_sink, write_steps, caplog, is_live
):
    reader, redirect_stdout = stdout_reader
    redirect_stdout()
    reader.close()
    write_steps(write_steps(open_sink("-", is_live=is_live), 1), 2).close()
    assert caplog.messages == ["Standard output is closed: continuing with the other outputs"]


def test_an_unread_stdout_does_not_block_watch(stdout_reader, open_sink, write_steps, caplog, monkeypatch):
    reader, redirect_stdout = stdout_reader
    redirect_stdout()
    monkeypatch.setattr(stdout, "STALL_TIMEOUT_SECONDS", 0.05)
    sink = open_sink("-")
    for _ in range(10):
        write_steps(sink, *range(1000))
    sink.close()
    assert caplog.messages == ["Standard output is not being read: dropping records from it"]
    assert os.read(reader.fileno(), 1 << 20).endswith(b"}\n")


def test_a_slow_reader_of_stdout_gets_every_record(stdout_reader, open_sink, write_steps, monkeypatch):
    reader, redirect_stdout = stdout_reader
    redirect_stdout()
    monkeypatch.setattr(stdout, "STALL_TIMEOUT_SECONDS", 60)
    lines = []
    thread = threading.Thread(
        target=lambda: lines.extend(reader.readline() for _ in range(9000)), daemon=True
    )
    thread.start()
    sink = open_sink("-")
    for start in range(0, 9000, 3000):
        write_steps(sink, *range(start, start + 3000))
    sink.close()
    thread.join()
    assert [json.loads(line)["events"] for line in lines] == list(range(9000))


@for_each_file
@pytest.mark.parametrize("umask", [0, 0o077])
def test_only_a_prom_file_is_world_readable(path, open_sink, write_steps, umask):
    previous = os.umask(umask)
    try:
        write_steps(open_sink(path), 1).snapshot()
    finally:
        os.umask(previous)
    assert {entry.stat().st_mode & 0o7 for entry in path.parent.rglob("*")} == {4 * (path.suffix == ".prom")}


@for_each_series
def test_a_new_state_does_not_append_the_history_again(path, open_sink, write_steps, make_estimate, caplog):
    first = write_steps(open_sink(path), 1, 2, 3)
    first.write([make_estimate(99, time=datetime(2200, 1, 1, tzinfo=UTC))])
    first.close()
    second = write_steps(open_sink(path), 1)
    assert len(caplog.messages) == 1
    state = second.snapshot()
    second.close()
    third = write_steps(open_sink(path, state=state), 2, 3, 4)
    third.write([make_estimate(1, monitor="other")])
    assert read_steps(path) == [1, 2, 3, 99, 4, 1]


@for_each_series
def test_a_series_of_release_0_1_stays_one_table(path, open_sink, make_estimate, explained_alert):
    (Path(__file__).parents[1] / "checkpoint/format-1/series" / path.name).copy(path)
    old_rows = read_series(path).to_pylist()
    open_sink(path).write([make_estimate(1), explained_alert])
    *rows, _, alert = read_series(path).to_pylist()
    assert rows == old_rows
    assert "cart-2.0" in str(alert)
    read_polars = {".jsonl": pl.read_ndjson, ".csv": pl.read_csv, ".parquet": pl.read_parquet}[path.suffix]
    assert len(read_steps(path)) == len(read_polars(path)) == len(old_rows) + 2
    assert duckdb.connect().sql(f"select count(message) from '{path}'").fetchall()[0][0] >= 1


@for_each_series
def test_an_explanation_reads_back_as_written(path, open_sink, explained_alert):
    explained_alert.explanation.append(Condition("=field", "a;=1\x9b\u2028\n'", 0.5, 0.25))
    open_sink(path).write([explained_alert])
    [row] = read_series(path).to_pylist()
    assert {name: row[name] for name in ("explanation", "shape", "related", "observed")}.items() <= (
        explained_alert.to_dict().items()
    )
