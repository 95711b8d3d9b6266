import json
import random
from collections import Counter

import pytest

from streamrare.config.loader import load_config
from streamrare.monitor.discovery import MAX_NEW_FIELDS_PER_HOUR
from streamrare.runtime.replay import run_replay

START = 1_767_225_600


def generate_rows(minutes, modify=lambda row, minute, rng: None):
    rng = random.Random(0)
    for tick in range(100 * minutes):
        row = {
            "time": START + tick * 0.6,
            "service": rng.choice(["cart", "search"]),
            "labels": {"route": f"/page/{rng.randrange(30)}"},
            "duration_ms": rng.randrange(900),
            "load": round(rng.random(), 4),
            "received": f"2026-01-01T00:00:{tick % 60:02}Z",
            "trace_id": f"{rng.getrandbits(64):016x}",
            "nonce": f"{rng.getrandbits(64):016x}",
            "session": f"{rng.randrange(200) * 2654435761 + 10**15:016x}",
            "msg": f"served in {rng.randrange(50)} ms",
        }
        modify(row, tick // 100, rng)
        yield row


@pytest.fixture
def replay_rows(tmp_path, read_records):
    def run(rows, **options):
        (tmp_path / "app.log").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        run_replay(
            load_config({"input": str(tmp_path / "app.log"), "output": str(tmp_path / "out.jsonl")} | options)
        )
        return read_records(tmp_path / "out.jsonl"), read_records(tmp_path / "out.jsonl", "alert")

    return run


@pytest.mark.parametrize("options", [{"field": "*"}, {}])
def test_every_field_is_monitored_except_times_measurements_and_ids(replay_rows, options):
    def add_late_field(row, minute, rng):
        if minute >= 40 and rng.random() < 0.2:
            row["coupon"] = rng.choice("abc")

    rows = list(generate_rows(50, add_late_field))
    estimates, alerts = replay_rows(rows, **options)
    last = {record["monitor"]: record for record in estimates if record["time"] == estimates[-1]["time"]}
    assert last.keys() == {"service", "labels.route", "session", "msg", "coupon", "template", "keys"}
    for name in ("service", "session", "coupon"):
        counts = Counter(row[name] for row in rows if name in row)
        assert (last[name]["events"], last[name]["distinct"], last[name]["missing"]) == (
            counts.total(),
            len(counts),
            0,
        )
    assert (last["keys"]["events"], last["keys"]["distinct"]) == (sum(map(len, rows)), 11)
    assert last["template"]["distinct"] == 1
    assert alerts == []


def test_a_field_that_becomes_an_id_is_the_alert(replay_rows):
    def leak_ids(row, minute, rng):
        if minute >= 45 and row["service"] == "cart":
            row["labels"]["route"] = f"/orders/{rng.getrandbits(40)}"

    _, alerts = replay_rows(generate_rows(52, leak_ids), field="*")
    assert [(alert["monitor"], alert["explanation"][0]["value"]) for alert in alerts] == [
        ("labels.route", "cart")
    ]


@pytest.mark.parametrize("alphabet", ["0123456789", "ghijklmnopqrstuvwxyz"])
def test_a_key_explosion_is_one_alert_and_not_a_monitor_per_key(replay_rows, alphabet):
    def leak_keys(row, minute, rng):
        if minute >= 130 and rng.random() < 0.3:
            row["ctx_" + "".join(rng.choices(alphabet, k=8))] = 1

    estimates, alerts = replay_rows(generate_rows(140, leak_keys), field="*")
    assert [alert["monitor"] for alert in alerts] == ["keys"]
    leaked_monitors = {record["monitor"] for record in estimates if record["monitor"].startswith("ctx_")}
    assert len(leaked_monitors) <= MAX_NEW_FIELDS_PER_HOUR * alphabet.isalpha()


def test_estimate_ranks_the_fields_and_check_says_why(tmp_path, run_command):
    rows = list(generate_rows(12))
    (tmp_path / "app.log").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    records = list(map(json.loads, run_command("estimate", "app.log", "--json").stdout.splitlines()))
    expected = [
        ("session", len({row["session"] for row in rows})),
        ("msg", 50),
        ("labels.route", 30),
        ("keys", 10),
    ]
    assert [(record["monitor"], record["distinct"]) for record in records] == [
        *expected,
        ("service", 2),
        ("template", 1),
    ]
    output = run_command("check", "app.log").stdout
    for fact in (
        "labels.route: 30 distinct",
        "nonce: every event has its own value",
        "load: its values are measurements",
    ):
        assert fact in output
