import itertools
import json
from collections import Counter
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.config.loader import load_config
from streamrare.errors import InputError
from streamrare.runtime.replay import run_replay

START = 1_700_000_040
UNCOUNTED_STATUSES = ("filtered", "missing", "malformed", "oversize", "late")


@pytest.fixture
def replay_logs(tmp_path, read_records):
    """Replay logs of (seconds, symbol, group) or raw lines. A record's `at` is its time in seconds."""
    names = itertools.count()

    def format_line(event):
        if isinstance(event, str):
            return event
        return json.dumps({"time": START + event[0], "id": event[1], "group": event[2:] and event[2]})

    def run(*logs, kind="estimate", **options):
        paths = [tmp_path / f"{next(names)}.log" for _ in logs]
        for path, events in zip(paths, logs, strict=True):
            path.write_text("".join(f"{format_line(event)}\n" for event in events))
        output = tmp_path / f"{next(names)}.jsonl"
        run_replay(
            load_config({"input": list(map(str, paths)), "field": "id", "output": str(output)} | options)
        )
        records = read_records(output, kind)
        return [
            record | {"at": datetime.fromisoformat(record["time"]).timestamp() - START} for record in records
        ]

    return run


def get_values(records, *names):
    return [
        record[names[0]] if len(names) == 1 else tuple(record[name] for name in names) for record in records
    ]


def generate_events(events, seconds, seed=0):
    rng = np.random.default_rng(seed)
    return list(
        zip(
            np.sort(rng.integers(0, seconds, events)).tolist(),
            rng.integers(0, 2000, events).tolist(),
            strict=True,
        )
    )


def test_each_record_covers_its_window_even_when_lines_are_a_little_out_of_order(replay_logs):
    events = generate_events(20_000, 1800)
    jitter = np.random.default_rng(1).uniform(0, 5, len(events))
    records = replay_logs(
        [events[i] for i in np.argsort(jitter + [t for t, _ in events])], window="5m", remember="10m"
    )
    assert get_values(records, "at") == list(range(60, 1801, 60))
    for record in records:
        end = record["at"]
        counts = Counter(symbol for time, symbol in events if end - 300 <= time < end)
        step, known = (
            {s for t, s in events if a <= t < b} for a, b in ((end - 60, end), (end - 660, end - 60))
        )
        assert (record["events"], record["distinct"]) == (counts.total(), len(counts))
        assert (record["singletons"], record["new_seen"]) == (
            list(counts.values()).count(1),
            len(step - known),
        )


def test_a_straggler_counts_in_the_open_step_and_only_one_older_than_the_window_is_late(replay_logs):
    steady = [(time, "a") for time in range(0, 600, 10)]
    records = replay_logs([*steady[:50], (300, "straggler"), (100, "late"), *steady[50:]], window="5m")
    assert get_values(records, "events", "late")[-3:] == [(30, 0), (31, 1), (31, 1)]


@pytest.mark.parametrize("index", [0, 1, 30, 59, 60])
@pytest.mark.parametrize("outliers", [[2_400_000_000], [40_000_000] * 3])
def test_an_outlier_time_is_counted_and_closes_nothing(replay_logs, index, outliers):
    events = [(time, "a") for time in range(0, 600, 10)]
    outliers = outliers[: 1 if index == 60 else None]
    events[index:index] = [(time, "outlier") for time in outliers]
    records = replay_logs(events)
    assert get_values(records, "at") == list(range(60, 601, 60))
    assert get_values(records, "events", "late")[-1] == (60 + len(outliers), 0)


@pytest.mark.parametrize(("index", "outliers"), [(0, 2_400_000_000), (100, 3 * 86_400)])
def test_a_run_of_outlier_times_does_not_make_the_rest_late(replay_logs, index, outliers):
    events = [(time, "a") for time in range(300)]
    events[index:index] = [(outliers, "outlier")] * 20
    records = replay_logs(events)
    assert get_values(records, "at") == list(range(60, 301, 60))
    assert get_values(records, "events", "late")[-1] == (320, 0)


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+02:00", "9999-12-31T23:59:59Z"])
def test_a_placeholder_is_no_time(replay_logs, time):
    placeholders = [json.dumps({"time": time, "id": "a"})] * 20
    assert get_values(replay_logs([*placeholders, (1, "b")], time_field="time"), "at", "events") == [(60, 21)]
    with pytest.raises(InputError, match="time"):
        replay_logs(placeholders)


def test_an_unsorted_input_gives_the_records_of_the_sorted_one(replay_logs):
    events = generate_events(3000, 1800)
    expected = replay_logs(events, window="5m")
    assert replay_logs(events[::-1], window="5m") == expected
    shuffled = [events[index] for index in np.random.default_rng(0).permutation(len(events))]
    counts = ("at", "events", "distinct", "new_seen", "late")
    for unsorted in (shuffled, events[2000:] + events[:2000]):
        assert get_values(replay_logs(unsorted, window="5m"), *counts) == get_values(expected, *counts)


def test_since_and_until_select_a_range_of_event_times(replay_logs):
    events = [(time, "a") for time in range(600)]
    records = replay_logs(events, since=START + 120, until="2023-11-14T22:19:00Z", window="1m")
    assert get_values(records, "at", "events") == [(180, 60), (240, 60), (300, 60)]


def test_a_silence_of_very_many_steps_is_crossed_and_forgets_nothing_early(replay_logs):
    bursts = [(start, n) for start in (0, 2 * 86_400) for n in range(10)]
    records = replay_logs(bursts, every="1s", window="all")
    assert len(records) < 10
    assert get_values(records, "at", "events", "new_seen")[-1] == (2 * 86_400 + 1, 20, 0)


def test_a_first_line_from_1970_does_not_start_the_series_there(replay_logs):
    records = replay_logs(
        [(1000 - START, "zero"), *((time, "a") for time in range(0, 120, 10))], time_field="time"
    )
    assert get_values(records, "at", "events") == [(60, 7), (120, 13)]


def test_a_silence_yields_empty_steps_and_one_of_years_is_crossed_quickly(replay_logs):
    bursts = [(start + n, n) for start in (0, 600, 63_072_000) for n in range(10)]
    records = replay_logs(bursts, window="2m")
    assert get_values(records, "events")[:12] == [10, 10] + [0] * 8 + [10, 10]
    assert records[2]["alphabet"] is None
    assert len(records) < 20
    assert get_values(records, "at", "events", "new_seen")[-1] == (63_072_060, 10, 10)


def test_files_advance_together_in_whatever_order_they_are_named(replay_logs):
    events = generate_events(30_000, 3600)
    parts = [events[:9000], events[9000::2], events[9001::2]]
    whole = replay_logs(events, window="10m")
    assert replay_logs(*parts, window="10m") == whole
    assert replay_logs(*parts[::-1], window="10m") == whole


@pytest.mark.parametrize(("lines", "options"), [(3, {}), (500_000, {"format": "jsonl"})])
def test_a_junk_file_among_the_logs_changes_no_step(replay_logs, lines, options):
    log, junk = [(time, "a") for time in range(0, 120, 10)], ["not a record"] * lines
    for logs in ((log, junk), (junk, log)):
        records = replay_logs(*logs, **options)
        assert get_values(records, "at", "events") == [(60, 6), (120, 12)]
        assert records[-1]["malformed"] == lines


def test_the_file_that_lacks_event_times_is_named(replay_logs):
    with pytest.raises(InputError, match=r"1\.log has no event time"):
        replay_logs([(0, "a")], ['{"id": "b"}'])


def test_a_wrong_call_overwrites_nothing(replay_logs, tmp_path):
    series = tmp_path / "kept.jsonl"
    replay_logs([(0, "a")], output=str(series))
    before = series.read_text()
    with pytest.raises(InputError, match="typo"):
        replay_logs([(0, "a")], output=str(series), overwrite=True, field="typo")
    assert series.read_text() == before != ""


def test_steps_by_events_follow_the_order_of_the_file(replay_logs):
    events = generate_events(2500, 100)[::-1]
    records = replay_logs([*events[:500], "junk", *events[500:]], every="1000events", window="2000events")
    expected = [events[:1000], events[:2000], events[1000:]]
    assert get_values(records, "events", "distinct") == [
        (len(events_in_window), len({s for _, s in events_in_window})) for events_in_window in expected
    ]
    assert get_values(records, "malformed") == [1, 1, 0]


def test_every_line_is_accounted_for(replay_logs):
    lines = [(0, "a", "x"), "{cut", '{"group": "x"}', (1, "b", "y"), "", (70, "c", "x"), "null"]
    record = replay_logs(lines, where="group = x", window="all")[-1]
    assert [record[name] for name in ("events", *UNCOUNTED_STATUSES)] == [2, 1, 1, 2, 0, 0]


def test_groups_have_their_own_series_and_idle_ones_expire(replay_logs):
    events = [(t, t % 7, "busy") for t in range(0, 600, 5)]
    records = replay_logs(
        [(0, "a", "brief"), (0, "b", "brief"), "junk", *events], group_by="group", window="1m", remember="3m"
    )
    by_group = {name: [r for r in records if r["group"] == name] for name in ("busy", "brief", None)}
    assert get_values(by_group["busy"], "events", "distinct", "malformed") == [(12, 7, 0)] * 10
    assert get_values(by_group["brief"], "events") == [2, 0]
    assert get_values(by_group[None], "at", "events", "malformed") == [(60, 0, 1)]


def test_groups_past_the_cap_share_one_series_and_one_message(replay_logs, caplog):
    events = [(n // 100, n, f"g{n % 5000}") for n in range(10_000)]
    last = [r for r in replay_logs(events, group_by="group", max_groups=3) if r["at"] == 120]
    assert get_values(last, "group", "events") == [("g0", 2), ("g1", 2), ("g2", 2), ("(other)", 9994)]
    assert caplog.text.count("more than 3 groups") == 1


def generate_growth(share=0.3):
    rng = np.random.default_rng(4)
    return [
        (t, f"/reset?token={rng.integers(10**9)}" if t >= 3000 and rng.random() < share else f"/page/{s}")
        for t, s in generate_events(30_000, 3600)
    ]


def test_growth_fires_once_with_examples_that_keep_no_query_values(replay_logs):
    (alert,) = replay_logs(generate_growth(), kind="alert", rule="alphabet_growth")
    assert (alert["state"], alert["examples"][0]) == ("firing", "/reset?token=")
    assert 3000 < alert["at"] <= 3120
    assert replay_logs(generate_growth(), kind="alert", examples=False)[0]["examples"] == []


def test_alerts_keep_working_while_symbols_are_sampled(tmp_path, read_records):
    rng = np.random.default_rng(5)
    times = np.repeat(np.arange(60) * 60 + START, 30_000)
    symbols = rng.integers(0, 300_000, len(times))
    symbols += (
        (times >= START + 3000) * (rng.random(len(times)) < 0.2) * rng.integers(10**6, 10**12, len(times))
    )
    pq.write_table(pa.table({"time": times, "id": symbols}), path := tmp_path / "events.parquet")
    output = tmp_path / "series.jsonl"
    run_replay(
        load_config(
            {"input": str(path), "field": "id", "output": str(output), "max_memory": "4MiB", "window": "20m"}
        )
    )
    before = read_records(output)[49]
    assert before["sampling_rate"] < 0.2
    assert before["alphabet_low"] < 300_000 < before["alphabet_high"]
    growth = [alert["time"] for alert in read_records(output, "alert") if alert["rule"] == "alphabet_growth"]
    assert growth == [read_records(output)[50]["time"]]


def test_string_views_out_of_order(tmp_path, read_records):
    table = pa.table(
        {"time": [START, START + 61, START + 59], "id": pa.array(["a", "b", "c"], pa.string_view())}
    )
    with pa.ipc.new_file(path := tmp_path / "events.arrow", table.schema) as file:
        file.write_table(table)
    run_replay(load_config({"input": str(path), "field": "id", "output": str(tmp_path / "out.jsonl")}))
    assert get_values(read_records(tmp_path / "out.jsonl"), "distinct") == [2, 3]


def test_monitors_with_different_steps_share_one_read(tmp_path, read_records, replay_logs):
    events = generate_events(5000, 1800)
    separate = [replay_logs(events, every=every, name=every) for every in ("2m", "3m")]
    (config := tmp_path / "two.toml").write_text(
        'field = "id"\n[monitor.2m]\nevery = "2m"\n[monitor.3m]\nevery = "3m"'
    )
    run_replay(
        load_config({"input": str(tmp_path / "0.log"), "output": str(tmp_path / "both.jsonl")}, config)
    )
    both = read_records(tmp_path / "both.jsonl")
    for records in separate:
        together = [record for record in both if record["monitor"] == records[0]["monitor"]]
        assert get_values(together, "time", "events", "alphabet") == get_values(
            records, "time", "events", "alphabet"
        )


def test_an_input_with_no_time_or_without_the_field_is_refused(replay_logs):
    with pytest.raises(InputError, match="no event time"):
        replay_logs(['{"id": 1}'])
    with pytest.raises(InputError, match="group"):
        replay_logs([(0, "a")], field="user")


def test_disorder_beyond_the_lookahead_is_sorted_too(tmp_path, read_records):
    times = np.roll(np.arange(1_500_000) // 2500, 1_200_000)
    pq.write_table(pa.table({"time": START + times, "id": times}), path := tmp_path / "events.parquet")
    options = {"input": str(path), "field": "id", "output": str(tmp_path / "out.jsonl"), "window": "1m"}
    run_replay(load_config(options))
    assert (
        get_values(read_records(tmp_path / "out.jsonl"), "events", "distinct", "late")
        == [(150_000, 60, 0)] * 10
    )
