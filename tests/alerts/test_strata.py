"""Growth within one stratum, late fields and autoscaling, through `Monitor` on a simulated service log."""

import numpy as np
import pyarrow as pa
import pytest

from streamrare import Monitor
from streamrare.records import AlertRecord

START_SECONDS, ROWS_PER_MINUTE, ONSET_MINUTE = 1_767_571_200, 60, 110
SERVICES = np.array(["cart", "search", "billing", "catalog", "accounts", "shipping"])


class Log:
    """Half of the rows bring a new session. `minutes` is each row's time since the onset."""

    def __init__(self, minute_count=50, rows_per_minute=ROWS_PER_MINUTE):
        self.rng = np.random.default_rng(5)
        self.row_count = (ONSET_MINUTE + minute_count) * rows_per_minute
        self.minutes = np.arange(self.row_count) / rows_per_minute - ONSET_MINUTE
        self.service = self.rng.choice(SERVICES, self.row_count)
        self.session = self.rng.integers(0, 50, self.row_count)
        self.assign_unique_sessions(self.draw_mask(0.5))

    def draw_mask(self, share):
        return self.rng.random(self.row_count) < share

    def assign_unique_sessions(self, mask):
        self.session[mask] = self.rng.integers(10**6, 10**12, mask.sum())

    def get_alerts(self, is_kept=None, batch_size=1 << 20, restore=False, **columns):
        """Return the minute since the onset and the record of each growth alert."""
        columns = {"service": self.service, "session": np.char.add("s-", self.session.astype(str))} | columns
        table = pa.table({"time": START_SECONDS + 60 * (self.minutes + ONSET_MINUTE), **columns})
        monitor, records = Monitor(field="*", time_field="time"), []
        for batch in (table if is_kept is None else table.filter(is_kept)).to_batches(batch_size):
            records += monitor.update(batch)
            monitor = Monitor.restore(monitor.snapshot()) if restore else monitor
        return [
            ((record.time.timestamp() - START_SECONDS) / 60 - ONSET_MINUTE, record)
            for record in records + monitor.finish()
            if isinstance(record, AlertRecord) and record.rule == "alphabet_growth"
        ]


def test_growth_in_one_service_fires_and_resolves_whatever_the_batches():
    log = Log(70)
    log.assign_unique_sessions((log.service == "cart") & (log.minutes >= 0) & (log.minutes < 35))
    (firing_minute, firing), (resolved_minute, resolved) = alerts = log.get_alerts()
    assert 0 < firing_minute <= 20 < 35 < resolved_minute
    assert (firing.monitor, resolved.state) == ("session", "resolved")
    assert [(each.field, each.value) for each in firing.explanation] == [("service", "cart")]
    assert firing.observed / firing.expected == pytest.approx(2, rel=0.25)
    assert log.get_alerts(batch_size=1237, restore=True) == alerts


def test_growth_in_one_service_does_not_hide_a_larger_growth():
    log = Log(60)
    log.session = log.rng.integers(0, 50, log.row_count)
    log.assign_unique_sessions(log.draw_mask(np.where(log.service == "cart", 0.02, 0.25)))
    log.assign_unique_sessions((log.service == "cart") & (log.minutes >= 0) & log.draw_mask(0.25))
    log.assign_unique_sessions(log.minutes >= 45)
    alerts = log.get_alerts()
    assert [alert.state for _, alert in alerts] == ["firing", "resolved", "firing"]
    assert alerts[0][0] < 45 < alerts[2][0] < 55


def test_health_check_that_stops_in_one_service_does_not_fire():
    log = Log(rows_per_minute=120)
    is_health_check = (log.service == "cart") & log.draw_mask(0.6)
    log.session[is_health_check] = 0
    assert log.get_alerts(is_kept=~(is_health_check & (log.minutes >= 0))) == []


def test_traffic_that_moves_to_another_service_does_not_fire():
    log = Log()
    log.session[(log.service == "cart") & log.draw_mask(0.9)] = 0
    log.service[np.isin(log.service, ["search", "billing"]) & (log.minutes >= 0)] = "cart"
    assert log.get_alerts() == []


@pytest.mark.parametrize(
    ("id_minute", "id_share", "expected_count"), [(0, 1, 1), (35, 0.3, 1), (0, 0, 0)], ids=str
)
def test_late_field_fires_only_with_ids(id_minute, id_share, expected_count):
    log = Log()
    is_id = (log.minutes >= id_minute) & log.draw_mask(id_share)
    numbers = np.where(is_id, np.arange(log.row_count), log.rng.integers(0, 3, log.row_count))
    is_absent = (log.minutes < 0) | (log.service != "cart")
    queue = pa.array(np.char.add("q-", numbers.astype(str)), mask=is_absent)
    alerts = log.get_alerts(queue=queue)
    assert log.get_alerts(queue=queue, batch_size=2311, restore=True) == alerts
    assert [(alert.monitor, alert.state) for _, alert in alerts] == [("queue", "firing")] * expected_count
    assert all(0 < minute - id_minute <= 10 for minute, _ in alerts)


@pytest.mark.parametrize(
    ("field", "has_more_traffic", "expected_count"),
    [("pod", True, 0), ("pod", False, 1), ("tenant", True, 1)],
)
def test_instances_may_increase_with_the_traffic(field, has_more_traffic, expected_count):
    log = Log(30, rows_per_minute=300)
    numbers = log.rng.integers(0, 25 + 10 * log.minutes.clip(0, 5).astype(int))
    is_kept = log.draw_mask(1 / 3) | ((log.minutes >= 0) & has_more_traffic)
    alerts = log.get_alerts(is_kept, **{field: np.char.add("web-", numbers.astype(str))})
    assert [alert.monitor for _, alert in alerts if alert.state == "firing"] == [field] * expected_count


def test_label_of_few_series_is_ready_after_30_steps(create_stream):
    stream = create_stream(60)
    for step in range(40):
        stream.count_step(np.arange(20) + 20 * step * (step >= 30))
    assert stream.get_transition_steps("alphabet_growth")[0] in range(30, 34)
