"""The states in format-*/ open whole and continue. These generators made their logs: never change them."""

import json
import pickle
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from streamrare.checkpoint.store import load_state

FIXTURES = Path(__file__).parent
START = 1_767_225_600


def generate_service_events(end_seconds, growth_seconds=None):
    """Yield 20 events a minute. From `growth_seconds`, half of the ids are new."""
    rng = random.Random(2)
    messages = ("served request {} in time", "cache miss for shard {}", "login of {} accepted")
    for second in range(0, end_seconds, 3):
        symbol, kind, is_new = int(rng.random() * 300), int(rng.random() * 3), rng.random() < 0.5
        is_new &= growth_seconds is not None and second >= growth_seconds
        message = messages[kind].format(("ann", "bo", "cy")[symbol % 3] if kind == 2 else symbol)
        yield {
            "time": START + second,
            "id": f"/reset/{second}?token=hunter{second}" if is_new else f"user-{symbol}",
            "service": "ab"[second % 2],
            "msg": message,
        }


def generate_sparse_events(end_seconds):
    """Yield 400 events a second from 60,000 ids."""
    rng = random.Random(3)
    for tick in range(400 * end_seconds):
        yield {"time": START + tick // 400, "id": int(rng.random() * 60_000)}


def generate_firing_events(end_seconds):
    """Yield two events a second. From minute 38, half of the ids are new."""
    rng = random.Random(1)
    for tick in range(2 * end_seconds):
        is_known = tick < 2 * 38 * 60 or rng.random() < 0.5
        symbol = int(rng.random() * 60) if is_known else f"user-{tick}"
        yield {"time": START + tick // 2, "id": symbol, "service": "ab"[tick % 2]}


@pytest.fixture
def resume(tmp_path, watch_simulated):
    """Continue a fixture's state on `events`, until the step that ends at `end_seconds` has closed."""

    def run(name, events, end_seconds, config, **options):
        (tmp_path / "state").mkdir()
        shutil.copy(FIXTURES / name / "checkpoint", tmp_path / "state")
        (tmp_path / "app.log").write_text("".join(f"{json.dumps(event)}\n" for event in events))
        records = watch_simulated(START + end_seconds - 1, 10, config=config, **options)
        return [record for record in records if record["type"] == "alert" or record["time"].endswith(":00Z")]

    return run


def get_last_estimates(records):
    return {(r["monitor"], r["group"]): r for r in records if r["type"] == "estimate"}


def test_a_firing_alert_stays_firing_and_the_counts_continue(resume):
    config = (
        'field = "id"\nrule = "alphabet_growth"\n[monitor.total]\nwindow = "all"\n'
        '[monitor.recent]\ngroup-by = "service"\nwindow = "30m"'
    )
    events = list(generate_firing_events(2700))
    records = resume("format-1/firing", events, 2700, config)
    for monitor, service, since in (("total", None, 0), ("recent", "a", 900), ("recent", "b", 900)):
        inside = [e for e in events if e["time"] >= START + since and service in (None, e["service"])]
        counts, record = (
            Counter(event["id"] for event in inside),
            get_last_estimates(records)[monitor, service],
        )
        assert (record["events"], record["distinct"]) == (len(inside), len(counts))
        assert record["new_seen"] == sum(e["time"] >= START + 2640 and counts[e["id"]] == 1 for e in inside)
    assert [record for record in records if record["type"] == "alert"] == []


def test_trained_rules_fire_at_once_and_nothing_known_is_new(resume, tmp_path, webhook, monkeypatch):
    url, received = webhook
    monkeypatch.setenv("STREAMRARE_WEBHOOK_URL", url)
    config = (
        '[monitor.id]\nfield = "id"\nthreshold = "distinct > 100"\n'
        '[monitor.by-service]\nfield = "id"\ngroup-by = "service"\n[monitor.template]\nfield = "template"'
    )
    stop, end = 32 * 3600, 32 * 3600 + 900
    events = list(generate_service_events(end, growth_seconds=stop + 60))
    records = resume("format-1/trained", events, end, config, notify="webhook")
    estimates = [record for record in records if record["type"] == "estimate"]
    assert [record["new_seen"] for record in estimates if record["time"] == estimates[0]["time"]] == [0] * 4
    assert not any(record["new_seen"] for record in estimates if record["monitor"] == "template")
    window = Counter(event["id"] for event in events[-1200:])
    last = get_last_estimates(records)["id", None]
    assert (last["events"], last["distinct"]) == (1200, len(window))
    alerts = [record for record in records if record["type"] == "alert" and record["monitor"] == "id"]
    assert [(alert["rule"], alert["state"]) for alert in alerts] == [("alphabet_growth", "firing")]
    assert alerts[0]["time"] <= "2026-01-02T08:10"
    assert json.loads(received[0])["rule"] == "distinct > 100"
    assert b"hunter" not in (tmp_path / "state" / "checkpoint").read_bytes()


def test_a_state_of_every_field_continues_with_its_baselines(resume):
    config = (FIXTURES / "format-2/fields/config.toml").read_text()
    stop, end = 32 * 3600, 32 * 3600 + 900
    events = list(generate_service_events(end, growth_seconds=stop + 60))
    records = resume("format-2/fields", events, end, config)
    estimates = [record for record in records if record["type"] == "estimate"]
    assert {record["new_seen"] for record in estimates if record["time"] == estimates[0]["time"]} == {0}
    last = get_last_estimates(records)
    for series, inside in (
        (("total", None), events),
        (("fields:id", None), events[-1200:]),
        (("by-service", "a"), [event for event in events[-1200:] if event["service"] == "a"]),
    ):
        assert (last[series]["events"], last[series]["distinct"]) == (
            len(inside),
            len({e["id"] for e in inside}),
        )
    alerts = [record for record in records if record["type"] == "alert" and record["monitor"] == "fields:id"]
    assert [(alert["rule"], alert["state"]) for alert in alerts] == [("alphabet_growth", "firing")]


def test_sampled_counts_continue(resume):
    config = 'field = "id"\n[monitor.total]\nwindow = "all"\n[monitor.recent]\nwindow = "3m"'
    events = list(generate_sparse_events(360))
    last = get_last_estimates(resume("format-1/sampled", events, 360, config, max_memory="1MiB"))
    for name, inside in (("total", events), ("recent", events[-400 * 180 :])):
        assert last[name, None]["sampling_rate"] < 1
        assert last[name, None]["events"] == len(inside)
        assert last[name, None]["distinct"] == pytest.approx(len({event["id"] for event in inside}), rel=0.08)


def test_every_kind_of_series_is_appended_to(resume, tmp_path, run_command):
    duckdb = pytest.importorskip("duckdb")
    shutil.copytree(
        FIXTURES / "format-1/series",
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("checkpoint"),
    )
    outputs = ["series.jsonl", "series.csv", "series.parquet"]
    resume(
        "format-1/series",
        generate_service_events(900),
        900,
        'field = "id"\nthreshold = "distinct > 100"',
        output=outputs,
    )
    for name in outputs:
        query = f"select events from '{name}' where type = 'estimate' and second(time) = 0 order by time"
        assert duckdb.sql(query).fetchall() == [(20 * minute,) for minute in range(1, 16)]


def test_merge_reads_an_old_state(run_command):
    record = json.loads(run_command("merge", FIXTURES / "format-1/series", "--json").stdout)
    assert record["events"] == 180  # the nine closed steps


@pytest.mark.parametrize(
    "directory", sorted(FIXTURES.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_fixture_opens(directory):
    state = load_state(directory)
    assert state.signatures
    assert state.signatures.keys() <= state.monitor.streams.keys()
    assert state.source


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/counter.pickle")), ids=lambda path: path.parent.name)
def test_every_pickled_counter_continues(path):
    counter = pickle.loads(path.read_bytes())
    counter.update(range(2000))
    counts = Counter(n * n % 1009 for n in range(3000)) + Counter(range(2000))
    assert counter.fingerprint == Counter(counts.values())
