"""Event time against the wall clock in `watch`, on a simulated clock."""

import json
import random
from collections import Counter
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from streamrare.config.loader import load_config
from streamrare.formats.batch import Projection, read_no_context
from streamrare.monitor.event_time import EventTimeMerger
from streamrare.monitor.rows import Rows
from streamrare.runtime.reader import PartitionRows, PartitionStatus, ReadResult
from streamrare.runtime.watermark import WatermarkGenerator

START = 1_767_225_600
OPTIONS = {"field": "id", "every": "10s", "window": "10s"}


def append_events(path, times):
    with path.open("a") as file:
        file.writelines(
            f"{json.dumps({'time': START + time, 'id': f'{path.name}{time}'})}\n" for time in times
        )


def schedule_writes(path, seconds, *, skew=0, interval=1):
    """Write one event a second, in batches, dated `skew` seconds away from the wall clock."""
    return [
        (end, lambda _, end=end: append_events(path, range(end - interval + skew, end + skew)))
        for end in range(seconds.start + interval, seconds.stop + 1, interval)
    ]


def get_step_counts(records, name="events"):
    """Return the value of `name` by the end of each whole step, in seconds from START."""
    times = [datetime.fromisoformat(record["time"]).timestamp() - START for record in records]
    return {
        t: r[name] for t, r in zip(times, records, strict=True) if r["type"] == "estimate" and t % 10 == 0
    }


def test_lines_from_the_future_count_now_and_close_nothing(tmp_path, watch_simulated, caplog):
    log = tmp_path / "app.log"
    actions = [*schedule_writes(log, range(60)), (25.5, lambda _: append_events(log, [86_400] * 10))]
    append_events(log, range(-20, 0))
    records = watch_simulated(START, 68, actions, **OPTIONS)
    assert get_step_counts(records) == dict.fromkeys(range(-10, 61, 10), 10) | {30: 20}
    assert ["app.log has event times" in message for message in caplog.messages] == [True]


def test_a_file_with_a_fast_clock_does_not_make_another_late(tmp_path, watch_simulated, caplog):
    actions = schedule_writes(tmp_path / "a.log", range(60)) + schedule_writes(
        tmp_path / "b.log", range(60), skew=7200
    )
    records = watch_simulated(START, 80, actions, **OPTIONS | {"input": "*.log"})
    counts = get_step_counts(records)
    assert (sum(counts.values()), max(counts), sum(get_step_counts(records, "late").values())) == (120, 70, 0)
    assert [counts[end] for end in (30, 40, 50)] == [20] * 3
    assert ["b.log" in message for message in caplog.messages if "ahead" in message] == [True]


def test_a_state_that_ran_ahead_recovers(tmp_path, watch_simulated):
    append_events(log := tmp_path / "app.log", range(3600, 3610))
    old_count = len(watch_simulated(START + 3610, 20, **OPTIONS))
    records = watch_simulated(START, 48, schedule_writes(log, range(40)), **OPTIONS)[old_count:]
    assert {end: count for end, count in get_step_counts(records).items() if end > 0} == dict.fromkeys(
        (10, 20, 30, 40), 10
    )


@pytest.mark.parametrize(("jump", "duration"), [(86_400, 2), (-86_400, 2), (2, 1000), (-2, 1000)])
def test_a_jump_of_the_machines_clock_does_not_stop_the_records(tmp_path, watch_simulated, jump, duration):
    def set_clock(offset):
        return lambda clock: setattr(clock, "system_offset", START + offset)

    actions = [*schedule_writes(tmp_path / "app.log", range(90)), (20, set_clock(jump))]
    actions += [(20 + duration, set_clock(0))] * (duration < 90)
    counts = get_step_counts(watch_simulated(START, 99, actions, **OPTIONS))
    assert {end: count for end, count in counts.items() if end > 0} == dict.fromkeys(range(10, 91, 10), 10)


@pytest.mark.parametrize("interval", [1, 20])
@pytest.mark.parametrize("has_live_neighbour", [False, True])
def test_the_delay_of_a_shipper_is_learned(tmp_path, watch_simulated, interval, has_live_neighbour):
    append_events(tmp_path / "a.log", range(-600, -300))
    actions = schedule_writes(tmp_path / "a.log", range(100), skew=-300, interval=interval)
    if has_live_neighbour:
        append_events(tmp_path / "b.log", range(-600, 0))
        actions += schedule_writes(tmp_path / "b.log", range(100))
    records = watch_simulated(START, 102, actions, **OPTIONS | {"input": "*.log"})
    counts = get_step_counts(records)
    # The first batch is what shows how long the shipper holds lines.
    exact = {count for end, count in counts.items() if interval == 1 or not -300 < end <= -270}
    assert (exact, max(counts)) == ({10 + 10 * has_live_neighbour}, -210)
    assert [record for record in records if record["type"] == "alert"] == []


def test_a_delayed_shipper_that_starts_on_an_empty_file_and_then_dies(tmp_path, watch_simulated):
    (log := tmp_path / "app.log").touch()
    records = watch_simulated(START, 400, schedule_writes(log, range(30, 330), skew=-300), **OPTIONS)
    assert [record["events"] for record in records if record.get("events")] == [10] * 30
    assert [(record["rule"], record["state"]) for record in records if "rule" in record] == [
        ("silence", "firing")
    ]


@pytest.mark.parametrize("seed", range(2))
def test_skewed_jumping_and_stalling_partitions_match_a_recount(tmp_path, watch_simulated, seed):
    """Each writer has its own delay and rate, writes bursts of future lines, and stalls as it has before."""
    rng, actions, expected, future_count = random.Random(seed), [], Counter(), 0
    for number in range(3):
        path, delay, stall = tmp_path / f"{number}.log", rng.choice([0, 3, 40, 200]), rng.choice([1, 4])
        append_events(path, backlog := range(-400, -delay))
        expected.update(time // 10 * 10 + 10 for time in backlog)
        pending = []
        for second in range(300):
            pending += [second - delay] * rng.randrange(4)
            if second % stall == 0 or second == 299:
                expected.update(time // 10 * 10 + 10 for time in pending)
                future = [rng.choice([7200, 86_400, 10**8])] * (
                    rng.randrange(12) if rng.random() < 0.02 else 0
                )
                future_count += len(future)
                actions.append(
                    (second + 1, lambda _, path=path, times=pending + future: append_events(path, times))
                )
                pending = []
    options = OPTIONS | {"input": "*.log", "where": f"time < {START + 1000}"}
    restart = rng.randrange(50, 250)
    watch_simulated(START, restart, [action for action in actions if action[0] <= restart], **options)
    later = [(second - restart, action) for second, action in actions if second > restart]
    records = watch_simulated(START + restart, 530 - restart, later, **options)
    assert {end: count for end, count in get_step_counts(records).items() if count} == expected
    assert sum(get_step_counts(records, "filtered").values()) == future_count
    assert not any(get_step_counts(records, "late").values())


def test_a_file_with_a_slow_clock_does_not_delay_another(tmp_path, watch_simulated, caplog):
    append_events(tmp_path / "a.log", range(-10, 0))
    actions = schedule_writes(tmp_path / "a.log", range(60))
    actions += schedule_writes(tmp_path / "b.log", range(5, 60), skew=-5 * 3600)
    records = watch_simulated(START, 68, actions, **OPTIONS | {"input": "*.log"})
    assert [get_step_counts(records)[end] for end in (30, 40, 50, 60)] == [20] * 4
    assert ["b.log" in message for message in caplog.messages] == [True]


def test_the_delay_of_a_shipper_that_joins_later_is_learned(tmp_path, watch_simulated):
    append_events(tmp_path / "a.log", range(-10, 0))
    actions = schedule_writes(tmp_path / "a.log", range(130))
    actions += schedule_writes(tmp_path / "b.log", range(20, 130), skew=-40)
    counts = get_step_counts(watch_simulated(START, 131, actions, **OPTIONS | {"input": "*.log"}))
    assert {end: count for end, count in counts.items() if end > 30} == dict.fromkeys(range(40, 81, 10), 20)


def test_a_copy_of_an_old_log_becomes_silent_and_loses_nothing_if_it_grows(tmp_path, watch_simulated):
    old = -400 * 86_400
    append_events(log := tmp_path / "app.log", range(old, old + 25))
    actions = [(30, lambda _: append_events(log, range(old + 30, old + 50)))]
    counts = get_step_counts(watch_simulated(START, 60, actions, **OPTIONS))
    assert {end - old: count for end, count in counts.items() if count} == {
        10: 10,
        20: 10,
        30: 5,
        40: 10,
        50: 10,
    }
    assert counts[20] == 0


def create_rows(time_ms):
    projection = Projection(pa.array(range(10)), None, np.zeros(10, np.uint8))
    return Rows({"id": projection}, np.full(10, time_ms), np.arange(10), (read_no_context,))


def test_the_lag_of_an_overloaded_monitor_is_not_taken_for_a_delay():
    start = 1000 * START
    merger = EventTimeMerger(load_config({"field": "id"}))
    generator = WatermarkGenerator(merger, start, {}, has_rows=False)
    for second in range(600):  # it keeps up for 10 seconds, and then reads at half the writer's pace
        now = start + 1000 * second
        part = PartitionRows("a", "a", create_rows(now - 500 * max(second - 10, 0)), now, now)
        status = PartitionStatus.CURRENT if second <= 10 else PartitionStatus.BUSY
        result = ReadResult([part], {"a": status}, polled_ms=now)
        generator.add_result(result)
        generator.advance_watermark(result)
    assert generator.get_expected_lag() - merger.disorder_ms <= 2000


def test_a_stalled_partition_holds_the_others_for_a_bounded_time():
    config, start = load_config({"field": "id"}), 1000 * START
    merger = EventTimeMerger(config)
    generator = WatermarkGenerator(merger, start, {}, has_rows=False)
    result = ReadResult(statuses={"stalled": PartitionStatus.STALLED, "current": PartitionStatus.CURRENT})
    for key, age in (("stalled", 6 * 3_600_000), ("current", 0)):
        result.parts.append(PartitionRows(key, key, create_rows(start - age), start, start - age))
    result.polled_ms = start
    generator.add_result(result)
    lags = []
    for minutes in (0, 14, 16):
        result.polled_ms = start + 60_000 * minutes
        generator.advance_watermark(result)
        lags.append(round((result.polled_ms - merger.watermark) / 60_000))
    assert lags == [360, 374, 0]
