import io
import json
import pickle
import subprocess
import sys
import zipfile
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare import Monitor
from streamrare.config.loader import load_config
from streamrare.errors import InputError
from streamrare.runtime.replay import run_replay

START = 1_767_225_600


def build_events(minutes=70):
    """Return 200 events a minute, slightly out of order. From minute 60, `cart` leaks ids into `route`."""
    rng, count = np.random.default_rng(0), 200 * minutes
    seconds = np.sort(rng.uniform(0, 60 * minutes, count)) + rng.uniform(0, 3, count)
    services = rng.choice(["cart", "search", "billing"], count)
    is_leak = (seconds > 3600) & (services == "cart") & (rng.random(count) < 0.5)
    return pa.table(
        {
            "time": pa.array((1000 * (START + seconds)).astype(np.int64), pa.timestamp("ms", "UTC")),
            "service": services,
            "route": np.where(
                is_leak,
                [f"/orders/{n}" for n in rng.integers(0, 10**9, count)],
                [f"/page/{n}" for n in rng.integers(0, 50, count)],
            ),
            "user": pa.array(10**10 + rng.zipf(1.3, count) % 3000, mask=rng.random(count) < 0.1),
        }
    )


def feed_monitor(batches, *, restore=False, **options):
    monitor, records = Monitor(**options), []
    for batch in batches:
        records += monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot()) if restore else monitor
    return [record.to_dict() for record in records + monitor.finish()]


def split_table(table, size):
    return [table.slice(start, size) for start in range(0, len(table), size)]


@pytest.mark.parametrize(
    "options",
    [
        {"field": "route"},
        {"field": "user", "group_by": "service", "window": "10m"},
        {"field": "*"},
        {"field": ["service", "route"], "where": "service != search", "every": "500events"},
    ],
    ids=str,
)
def test_any_batching_gives_the_records_of_replay(tmp_path, read_records, options):
    table = build_events()
    pq.write_table(table, tmp_path / "events.parquet")
    run_replay(
        load_config(
            {"input": str(tmp_path / "events.parquet"), "output": str(tmp_path / "out.jsonl")} | options
        )
    )
    expected = read_records(tmp_path / "out.jsonl", None)
    if options["field"] in ("route", "*"):
        (alert,) = [record for record in expected if record["type"] == "alert"]
        assert (alert["monitor"], alert["explanation"][0]["value"]) == ("route", "cart")
    assert feed_monitor([table], **options) == expected
    assert feed_monitor([part.to_pandas() for part in split_table(table, 777)], **options) == expected
    assert feed_monitor([pl.from_arrow(part) for part in split_table(table, 131)], **options) == expected
    assert feed_monitor(split_table(table, 403), restore=True, **options) == expected


def test_single_rows_and_an_index_of_times():
    table = build_events(3)
    expected = feed_monitor([table], field="route")
    assert feed_monitor([[row] for row in table.to_pylist()], field="route") == expected
    assert feed_monitor([table.to_pandas().set_index("time")], field="route") == expected
    counts = Counter(table["route"].to_pylist())
    assert (expected[-1]["events"], expected[-1]["distinct"]) == (600, len(counts))


def test_a_reused_buffer_does_not_change_buffered_rows():
    monitor, times, ids, records = Monitor(field="id"), np.zeros(20, np.int64), np.zeros(20, np.int64), []
    for second in range(125):
        times[:], ids[:] = START + second, second
        records += monitor.update(pa.table({"time": times, "id": ids}))
    assert [record.distinct for record in records + monitor.finish()] == [60, 120, 125]


def test_advance_closes_steps_by_the_callers_clock():
    monitor = Monitor(field="id", window="2m")
    assert monitor.advance(START + 10) == []
    assert monitor.update(pd.DataFrame({"id": ["a", "b", "a"]})) == []
    records = monitor.advance(datetime.fromtimestamp(START + 185, UTC))
    assert [(record.time.minute, record.events) for record in records] == [(1, 3), (2, 3), (3, 0)]


def test_a_pickled_monitor_continues():
    monitor = Monitor(field="id")
    monitor.update({"time": [START, START + 1], "id": ["a", "b"]})
    assert pickle.loads(pickle.dumps(monitor)).finish() == monitor.finish()


@pytest.mark.parametrize("examples", [True, False])
def test_a_snapshot_holds_no_credential_and_without_examples_no_value(examples):
    monitor = Monitor(field="url", examples=examples)
    urls = [f"https://ann:hunter2@example.org/visible/{n}?token=s3cr3t{n}" for n in range(64)]
    monitor.update({"time": range(START, START + 64), "url": urls, "password": ["letmein"] * 64})
    with zipfile.ZipFile(io.BytesIO(monitor.snapshot())) as archive:
        data = archive.read("state") + archive.read("arrays")
    assert [word in data for word in (b"hunter2", b"s3cr3t", b"letmein", b"visible")] == [False] * 3 + [
        examples
    ]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Monitor(feild="id"), "no option 'feild'"),
        (lambda: Monitor(every="0s"), "every: must be greater than 0"),
        (lambda: Monitor(field="id").update({"id": [1]}), "time_field"),
        (lambda: Monitor(field="id").update("text"), "table"),
        (lambda: Monitor(field="id").advance("noon"), "now must be"),
        (lambda: Monitor.restore(b"junk"), "damaged"),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_field_that_never_occurs_is_named():
    monitor = Monitor(field="usr")
    monitor.update({"time": [START], "user": ["ann"]})
    with pytest.raises(InputError, match="user"):
        monitor.finish()


def test_mypy_rejects_a_mistyped_method(tmp_path, request):
    lines = ["from streamrare import Monitor, estimate", 'Monitor(field="a", method="npmle")']
    lines += ['Monitor(method="nplme")', 'estimate({1: 2}, method="nplme")', "Monitor(feild='a')"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--output=json",
        "--follow-imports=silent",
        tmp_path / "program.py",
    ]
    output = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True).stdout
    assert {json.loads(line)["line"] for line in output.splitlines() if line} == {3, 4, 5}


def test_nested_polars_columns_are_fields():
    rows = [{"time": START + n, "request": {"path": f"/{n % 3}"}, "tags": [f"t{n % 2}"]} for n in range(70)]
    records = feed_monitor([pl.DataFrame(rows)], restore=True, field="*")
    assert {record["monitor"]: record["distinct"] for record in records} == {"request.path": 3, "tags": 2}
