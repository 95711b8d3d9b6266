import gzip
import itertools
import json
import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter

import pytest

from streamrare.checkpoint.store import load_state
from streamrare.errors import InputError

CUMULATIVE = ("--format", "lines", "--window", "all", "--every", "200ms", "--output", "out.jsonl")


def append_lines(path, lines):
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def generate_history(end, minutes, growing):
    """A log that ends at `end`, with new ids in the minutes named."""
    rng, lines = random.Random(0), []
    for minute in range(minutes):
        for n in range(300):
            symbol = (
                f"secret-{rng.getrandbits(40)}" if minute in growing and n % 3 == 0 else rng.randrange(500)
            )
            lines.append(json.dumps({"time": end - 60 * (minutes - minute) + n // 5, "id": symbol}))
    return lines


@pytest.fixture
def wait_for_events(tmp_path, read_records, wait_until):
    def wait_for_count(events):
        return wait_until(
            lambda: [r for r in read_records(tmp_path / "out.jsonl")[-1:] if r["events"] >= events]
        )[0]

    return wait_for_count


def stop_process(process, number=signal.SIGTERM):
    process.send_signal(number)
    assert process.wait(120) == 0


def test_a_growing_file_is_followed_and_a_restart_carries_on(
    tmp_path, start_watch, wait_for_events, read_records
):
    append_lines(log := tmp_path / "app.log", range(100))
    process = start_watch(log, *CUMULATIVE)
    wait_for_events(100)
    append_lines(log, range(50, 150))
    wait_for_events(200)
    stop_process(process, signal.SIGINT)
    before = (tmp_path / "out.jsonl").read_text()
    append_lines(log, range(140, 160))
    process = start_watch(log, *CUMULATIVE)
    wait_for_events(220)
    stop_process(process)
    records = read_records(tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text().startswith(before)
    assert [records[-1][name] for name in ("events", "distinct", "singletons")] == [220, 160, 100]
    assert len({record["time"] for record in records}) == len(records)
    state = tmp_path / "out.jsonl.state"
    assert [path.stat().st_mode & 0o077 for path in (state, *state.iterdir())] == [0, 0]


def test_progress_in_a_backlog_is_saved_and_a_stop_leaves_the_rest(
    tmp_path, start_watch, wait_until, read_records
):
    start, step_count = 1_700_000_040, 12_000
    for name, width in (("a.log", 10), ("b.log", 300)):
        events = ({"time": start + 60 * n, "id": n % 50, "pad": "x" * width} for n in range(step_count))
        append_lines(tmp_path / name, map(json.dumps, events))
        os.utime(tmp_path / name, (start + 60 * step_count,) * 2)
    arguments = ("a.log", "b.log", "--field", "id", "--window", "1m", "--output", "out.jsonl")
    series, state = tmp_path / "out.jsonl", tmp_path / "out.jsonl.state"
    process = start_watch(*arguments)
    wait_until(lambda: series.exists() and series.stat().st_size)
    stop_process(process)
    saved_time = load_state(state).monitor.streams["id"].last_time
    assert 1000 * start < saved_time
    process = start_watch(*arguments)
    wait_until(lambda: load_state(state).monitor.streams["id"].last_time > 1000 * (start + 60 * step_count))
    stop_process(process)
    steps = [r for r in read_records(series) if r["time"].endswith(":00Z") and r["events"]]
    assert [(r["events"], r["late"]) for r in steps] == [(2, 0)] * step_count


def test_a_pipe_that_starts_late_and_pauses_gives_the_records_of_replay(
    tmp_path, run_command, start_watch, wait_until
):
    lines = [f"{line}\n" for line in generate_history(int(time.time()), 70, range(50, 54))]
    (tmp_path / "app.log").write_text("".join(lines))
    expected = run_command("replay", "app.log", "--field", "id").stdout
    assert '"firing"' in expected
    process = start_watch("-", "--field", "id", "--output", "out.jsonl", stdin=subprocess.PIPE, text=True)
    wait_until((tmp_path / "out.jsonl.state" / "checkpoint").exists)
    for part in (lines[:10_295], lines[10_295:]):
        time.sleep(1.5)
        process.stdin.writelines(part)
        process.stdin.flush()
    process.communicate(timeout=120)
    assert (tmp_path / "out.jsonl").read_text() == expected


def test_every_alert_of_a_trickling_pipe_is_delivered(
    tmp_path, start_watch, webhook, wait_until, read_records
):
    url, received = webhook
    options = (
        "--format",
        "lines",
        "--every",
        "100ms",
        "--threshold",
        "new_seen>0",
        "--rule",
        "none",
        "--notify",
        "webhook",
    )
    environment = os.environ | {"STREAMRARE_WEBHOOK_URL": url}
    process = start_watch(
        "-", *options, "--output", "out.jsonl", stdin=subprocess.PIPE, text=True, env=environment
    )
    for tick in itertools.count():
        print(tick // 8, file=process.stdin, flush=True)
        time.sleep(0.1)
        if len(read_records(tmp_path / "out.jsonl", "alert")) >= 8 or process.poll() is not None:
            break
    process.communicate(timeout=120)
    alerts = read_records(tmp_path / "out.jsonl", "alert")
    assert len(alerts) >= 8
    assert [(a["time"], a["state"]) for a in map(json.loads, received)] == [
        (a["time"], a["state"]) for a in alerts
    ]


def test_another_pattern_is_refused_and_another_window_keeps_the_history(tmp_path, watch_simulated):
    start = 1_700_000_040
    lines = [f"time={start + n} user=u{n % 100} address=a{n}" for n in range(900)]
    append_lines(tmp_path / "app.log", lines[:600])
    options = {"pattern": r"user=(?P<who>\w+)", "field": "who"}
    watch_simulated(start + 600, 1, **options, window="5m")
    with pytest.raises(InputError, match="was made with pattern"):
        watch_simulated(start + 601, 1, pattern=r"address=(?P<who>\w+)", field="who")
    append_lines(tmp_path / "app.log", lines[600:])
    records = watch_simulated(start + 900, 8, **options, window="2m", remember="1d")
    steps = [record for record in records if record["time"].endswith(":00Z")]
    assert [(record["events"], record["new_seen"]) for record in steps[-6:]] == [(120, 0)] * 6
    assert len({record["time"] for record in steps}) == len(steps) == 15


def test_kills_and_rotations_lose_and_repeat_nothing(
    tmp_path, start_watch, wait_for_events, read_records, wait_until
):
    """STREAMRARE_KILLS=100 makes this a soak test."""
    rng, log, symbols = random.Random(1), tmp_path / "app.log", Counter()
    checkpoint = tmp_path / "out.jsonl.state" / "checkpoint"

    def write_lines():
        lines = [f"symbol-{rng.randrange(50_000)}" for _ in range(500)]
        symbols.update(lines)
        append_lines(log, lines)

    write_lines()
    for kill in range(int(os.environ.get("STREAMRARE_KILLS", "4"))):
        launched = time.time()
        process = start_watch(log, *CUMULATIVE)
        wait_until(lambda since=launched: checkpoint.exists() and checkpoint.stat().st_mtime > since)
        for _ in range(rng.randrange(1, 30)):
            write_lines()
            time.sleep(0.05)
        process.kill()
        process.wait()
        write_lines()
        rotated = log.with_name(f"app.log-2027{kill // 28 + 1:02}{kill % 28 + 1:02}")
        if kill % 2:
            rotated.with_name(f"{rotated.name}.gz").write_bytes(gzip.compress(log.read_bytes()))
            log.write_text("")
        else:
            log.rename(rotated)
        write_lines()
    process = start_watch(log, *CUMULATIVE)
    wait_for_events(symbols.total())
    stop_process(process)
    records = read_records(tmp_path / "out.jsonl")
    expected = [symbols.total(), len(symbols), list(symbols.values()).count(1)]
    assert [records[-1][name] for name in ("events", "distinct", "singletons")] == expected
    assert len({record["time"] for record in records}) == len(records)


def test_history_notifies_only_of_what_still_fires_and_a_kill_does_not_repeat_it(
    tmp_path, start_watch, webhook, wait_until, read_records
):
    url, received = webhook
    environment = os.environ | {"STREAMRARE_WEBHOOK_URL": url}
    append_lines(
        tmp_path / "app.log", generate_history(int(time.time()), 400, [50, 51, 52, *range(394, 400)])
    )
    arguments = (
        "app.log",
        "--field",
        "id",
        "--rule",
        "alphabet_growth",
        "--notify",
        "webhook",
        "--output",
        "out.jsonl",
    )
    checkpoint = tmp_path / "out.jsonl.state" / "checkpoint"
    process = start_watch(*arguments, env=environment)
    wait_until(lambda: received)
    delivered_at = time.time()
    wait_until(
        lambda: checkpoint.stat().st_mtime > delivered_at or b"firing" not in load_state(checkpoint).notifier
    )
    process.kill()
    process.wait()
    launched = time.time()
    process = start_watch(*arguments, env=environment)
    wait_until(lambda: checkpoint.stat().st_mtime > launched)
    stop_process(process)
    assert [alert["state"] for alert in read_records(tmp_path / "out.jsonl", "alert")] == [
        "firing",
        "resolved",
        "firing",
    ]
    assert len(received) == 1
    assert "firing" in received[0]
    assert "secret" not in received[0]


def test_a_second_watcher_and_other_settings_are_refused(tmp_path, start_watch, wait_for_events, run_command):
    append_lines(tmp_path / "app.log", ['{"a": 1, "b": 2}'])
    arguments = ("app.log", "--every", "200ms", "--output", "out.jsonl", "--field")
    process = start_watch(*arguments, "a")
    wait_for_events(1)
    assert "Another streamrare" in run_command("watch", *arguments, "a", code=2).stderr
    stop_process(process)
    saved = (checkpoint := tmp_path / "out.jsonl.state" / "checkpoint").read_bytes()
    assert "field 'a', not 'b'" in run_command("watch", *arguments, "b", code=2).stderr
    assert checkpoint.read_bytes() == saved


def test_a_mistyped_field_is_named_and_does_not_block_the_next_try(
    tmp_path, start_watch, wait_for_events, wait_until
):
    append_lines(tmp_path / "app.log", ['{"user": 1}'])
    arguments = ("app.log", "--every", "200ms", "--output", "out.jsonl", "--field")
    process = start_watch(*arguments, "usr")
    wait_until(lambda: "user" in (tmp_path / "stderr").read_text())
    stop_process(process)
    start_watch(*arguments, "user")
    assert wait_for_events(1)["events"] == 1


def test_a_full_disk_is_named_and_the_last_state_survives(tmp_path, start_watch, wait_for_events):
    append_lines(log := tmp_path / "app.log", range(10))
    process = start_watch(log, *CUMULATIVE)
    wait_for_events(10)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    append_lines(log, range(10, 100_000))
    assert process.wait(120) == 1
    assert "Cannot save the state" in (tmp_path / "stderr").read_text()
    append_lines(log, [0])
    start_watch(log, *CUMULATIVE)
    assert [wait_for_events(100_001)[name] for name in ("events", "distinct")] == [100_001, 100_000]


def test_a_glob_does_not_read_the_watchs_own_output(tmp_path, start_watch, read_records, wait_until):
    append_lines(tmp_path / "app.jsonl", ["one line"])
    start_watch("*.jsonl", *CUMULATIVE)
    wait_until(lambda: len(read_records(tmp_path / "out.jsonl")) > 8)
    assert read_records(tmp_path / "out.jsonl")[-1]["events"] == 1


def test_a_stop_is_obeyed_while_the_only_output_is_unread(tmp_path, start_watch, wait_until):
    append_lines(
        tmp_path / "app.log", (json.dumps({"time": 1_700_000_000 + n, "id": n}) for n in range(3000))
    )
    process = start_watch("app.log", "--field", "id", "--every", "1s", stdout=subprocess.PIPE)
    process.stdout.read(1)
    process.terminate()
    assert process.wait(60) == 1
    assert "not being read" in (tmp_path / "stderr").read_text()
