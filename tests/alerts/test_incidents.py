"""Alerts, explanations and incidents through `Monitor`, on a simulated service log."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from streamrare import Monitor
from streamrare.records import AlertRecord

START_SECONDS, ROWS_PER_MINUTE, ONSET_MINUTE = 1_767_571_200, 120, 70
SERVICES = ("cart", "search", "billing", "catalog")


def generate_log(modify_row, minutes=100):
    """`modify_row(row, minutes since the onset, rng)` is called for each row from ONSET_MINUTE on."""
    rng, rows = np.random.default_rng(3), []
    for index, draws in enumerate(rng.integers(0, 60, (minutes * ROWS_PER_MINUTE, 3)).tolist()):
        service, minute = SERVICES[draws[0] % 4], index / ROWS_PER_MINUTE
        row = {
            "time": START_SECONDS + 60 * minute,
            "level": "info",
            "service": service,
            "version": f"{service}-1.0",
            "path": f"/{service}/page{draws[1] % 5}",
            "url": None,
            "agent": f"App/{draws[2]}",
            "message": f"request served in {draws[1] % 3} ms",
        }
        if minute >= ONSET_MINUTE:
            modify_row(row, minute - ONSET_MINUTE, rng)
        rows.append(row | {"url": row["path"] + "?token=hunter2"})
    return pa.Table.from_pylist(rows)


def leak_ids(row, minute, rng):
    if row["service"] == "cart" and minute < 10:
        row.update(version="cart-2.0", path=f"/cart/orders/{rng.integers(10**8)}")


def add_errors(row, minute, rng):
    if row["service"] == "billing" and rng.random() < 0.1:
        row.update(level="error", message=f"deadlock detected while locking row {rng.integers(5)}")
    elif row["service"] == "search" and minute >= 10 and rng.random() < 0.1:
        row.update(level="error", message="cannot allocate memory")


@pytest.fixture(scope="module")
def leak_log():
    return generate_log(leak_ids)


def run_monitor(log, batch_size=1 << 20, restore=False, **options):
    monitor, records = Monitor(time_field="time", **{"field": "*"} | options), []
    for batch in log.to_batches(batch_size):
        records += monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot()) if restore else monitor
    return [record for record in records + monitor.finish() if isinstance(record, AlertRecord)]


def list_firing(alerts):
    return [alert for alert in alerts if alert.state == "firing"]


def list_pairs(alert):
    return [(condition.field, condition.value) for condition in alert.explanation]


def test_one_incident_is_one_explained_alert(leak_log):
    firing, resolved = run_monitor(leak_log)
    assert {firing.monitor, *firing.related} == {"path", "url"}
    assert (resolved.monitor, resolved.rule, resolved.state) == (
        firing.monitor,
        "alphabet_growth",
        "resolved",
    )
    assert (firing.shape, firing.shape_share) == ("/cart/orders/<digits>", 1)
    assert list_pairs(firing) == [("version", "cart-2.0"), ("service", "cart")]
    version, service = firing.explanation
    assert (version.share, version.baseline_share, version.is_enumeration) == (1, 0, True)
    assert service.baseline_share == pytest.approx(0.25, abs=0.08)
    elapsed_seconds = firing.time.timestamp() - START_SECONDS
    leaked_rows = leak_log[: round(elapsed_seconds / 60 * ROWS_PER_MINUTE)]["version"].to_pylist()
    assert firing.observed == leaked_rows.count("cart-2.0")
    assert set(firing.examples) < set(leak_log["path"].to_pylist())


@pytest.mark.parametrize(
    "options",
    [{}, {"field": "path", "every": "120events", "window": "7200events"}],
    ids=["timed", "by events"],
)
def test_alerts_depend_neither_on_batches_nor_on_restores(options):
    log = generate_log(lambda *arguments: (leak_ids(*arguments), add_errors(*arguments)), minutes=85)
    expected = run_monitor(log, **options)
    assert list_firing(expected)[0].explanation
    assert run_monitor(log, batch_size=577, **options) == expected
    assert run_monitor(log, batch_size=1733, restore=True, **options) == expected


def test_incidents_with_different_causes_are_separate_alerts():
    def modify_row(row, minute, rng):
        leak_ids(row, minute, rng)
        if row["service"] == "search":
            row["agent"] = f"App/{rng.integers(10**8)}"

    alerts = {alert.monitor: alert for alert in list_firing(run_monitor(generate_log(modify_row, 80)))}
    assert alerts.keys() == {"path", "agent"}
    assert list_pairs(alerts["agent"]) == [("service", "search")]
    assert alerts["agent"].related == []


def test_suppressed_field_fires_when_it_outlasts_the_incident():
    def modify_row(row, minute, rng):
        if row["service"] == "cart" and minute < 5:
            row["path"] = f"/cart/orders/{rng.integers(10**8)}"
        if row["service"] == "cart" and minute >= 2:
            row["agent"] = f"App/{rng.integers(10**8)}"

    first, second = list_firing(run_monitor(generate_log(modify_row, 130)))
    assert (first.monitor, second.monitor) == ("path", "agent")


def test_group_is_explained_against_its_own_events():
    def modify_row(row, minute, rng):
        if minute >= 30:
            leak_ids(row, minute - 30, rng)

    [alert] = list_firing(run_monitor(generate_log(modify_row, 120), field="path", group_by="service"))
    assert (alert.group, list_pairs(alert)) == ("cart", [("version", "cart-2.0")])


def test_entropy_alert_names_the_value_that_took_over():
    def add_flood(row, minute, rng):
        row.update(agent="curl/8.5", service="cart")

    [alert] = list_firing(run_monitor(generate_log(add_flood), field="agent", window="10m"))
    assert (alert.rule, list_pairs(alert)) == ("entropy_shift", [("agent", "curl/8.5"), ("service", "cart")])


@pytest.mark.parametrize(
    "options", [{}, {"field": "template"}, {"field": "template", "where": "level = error"}]
)
def test_each_new_kind_of_error_is_named(options):
    alerts = [alert for alert in run_monitor(generate_log(add_errors), **options) if alert.rule != "silence"]
    deadlock = "deadlock detected while locking row <*>"
    assert [(alert.rule, alert.state, alert.shape) for alert in alerts] == [
        ("new_error", "firing", deadlock),
        ("new_error", "resolved", deadlock),
        ("new_error", "firing", "cannot allocate memory"),
    ]
    assert "where" in options or list_pairs(alerts[0])[0] == ("level", "error")


def test_routine_changes_do_not_fire():
    def modify_row(row, minute, rng):
        row.update(version=f"{row['service']}-2.0", agent=None)
        if rng.random() < 0.1:
            row["message"] = "error budget recomputed"
        if minute == 5:
            row.update(level="error", message="connection reset by peer")

    assert run_monitor(generate_log(modify_row)) == []


def test_returning_crawler_fires_only_when_it_outgrows_its_first_visit():
    def add_crawler(row, minute, rng):
        if row["service"] == "cart" and (minute < 5 or 83 <= minute < 88 or minute >= 110):
            row.update(agent="ExampleBot/1.0", path=f"/archive/{rng.integers(10**8)}")

    alerts = list_firing(run_monitor(generate_log(add_crawler, 200), field="path"))
    first, second = ((alert.time.timestamp() - START_SECONDS) / 60 - ONSET_MINUTE for alert in alerts)
    assert first < 5
    assert second > 115


@pytest.mark.parametrize("examples", [True, False])
def test_state_and_alerts_hold_no_secret_and_values_only_with_examples(examples):
    log = generate_log(lambda *arguments: (leak_ids(*arguments), add_errors(*arguments)), minutes=78)
    monitor = Monitor(field="*", time_field="time", examples=examples)
    alerts = [record for record in monitor.update(log) if isinstance(record, AlertRecord)]
    assert "new_error" in {alert.rule for alert in alerts}
    with zipfile.ZipFile(io.BytesIO(monitor.snapshot())) as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    for text in (stored.decode("latin-1"), repr(alerts)):
        assert "hunter2" not in text
        assert [value in text for value in ("/cart/orders/", "cart-2.0", "deadlock")] == [examples] * 3
