"""The outputs of `watch`, through the command."""

import json
import os
import subprocess
import time

import pytest


def write_log(path, start, line_count):
    lines = (
        json.dumps({"time": start + second, "id": f"/reset/s3cr3t{second}"}) for second in range(line_count)
    )
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("stdout_state", ["unread", "closed", "missing"])
def test_stdout_neither_stalls_nor_ends_a_file_output(tmp_path, start_watch, stdout_state):
    write_log(tmp_path / "app.log", 1_767_225_600, 400)
    with (tmp_path / "app.log").open() as log:
        options = (
            {"preexec_fn": lambda: os.close(1)} if stdout_state == "missing" else {"stdout": subprocess.PIPE}
        )
        process = start_watch(
            "-", "--field=id", "--every=1s", "--output=-", "--output=s.jsonl", stdin=log, **options
        )
    if stdout_state == "closed":
        process.stdout.close()
        process.stdout = None
    assert process.wait() == 0
    series, errors = ((tmp_path / name).read_text() for name in ("s.jsonl", "stderr"))
    assert series.count('"estimate"') == 400
    assert stdout_state == "missing" or "Standard output is" in errors
    assert "Traceback" not in errors


def test_a_second_state_adds_no_history_and_nothing_holds_a_secret(tmp_path, watch_simulated):
    now = time.time() // 60 * 60 - 86_400
    write_log(tmp_path / "app.log", now - 600, 600)
    options = {"field": "id", "threshold": ["new_seen>0"], "output": ["series.jsonl", "m.prom"]}
    first = watch_simulated(now, 30, **options)
    assert [record["examples"][0] for record in first if record["type"] == "alert"] == ["/reset/<redacted>"]
    second = watch_simulated(now, 30, state="other", **options)
    assert [record for record in second[len(first) :] if record["time"].endswith(":00Z")] == []
    for name in ("series.jsonl", "m.prom"):
        assert "s3cr3t" not in (tmp_path / name).read_text()
    assert 'streamrare_alert_firing{group="",monitor="id"' in (tmp_path / "m.prom").read_text()
