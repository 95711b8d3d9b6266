"""`AlertEvaluator`, driven by a window operator."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from streamrare.alerts.settings import AlertSettings
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.estimates.novelty import forecast_new_symbols
from streamrare.formats.batch import Projection, Selection
from streamrare.monitor.alerting import AlertEvaluator
from streamrare.monitor.windowing import WindowOperator
from streamrare.records import EstimateRecord
from streamrare.units import MINUTE_MS, Span

KNOWN_SYMBOLS = np.arange(1000) % 50


class Driver:
    def __init__(self, group_by=(), **settings):
        selection = Selection(field=("id",), group_by=group_by)
        self.config = MonitorConfig(
            name="id", selection=selection, window=Span(5 * MINUTE_MS), alerts=AlertSettings(**settings)
        )
        self.operator, self.evaluator = WindowOperator(self.config, MemoryBudget(1 << 30)), AlertEvaluator()
        self.minute, self.decoded_row_counts = 0, []

    def run_step(self, symbols):
        """Count one batch as one step, and return its alerts."""
        row_count = len(symbols)
        groups = pa.array(["a"] * row_count, pa.string()) if self.config.selection.group_by else None
        projection = Projection(pa.array(symbols, pa.int64()), groups, np.zeros(row_count, np.uint8))
        times = np.full(row_count, self.minute * MINUTE_MS)
        results, is_new = self.operator.count_rows(projection, times)
        self.evaluator.observe_rows(
            self.config, projection, times, is_new, lambda rows: self._read_context(rows)
        )
        self.minute += 1
        results += self.operator.advance(self.minute * MINUTE_MS)
        return self.evaluator.evaluate_steps([(result, self._build_record(result)) for result in results])

    def get_growth_status(self):
        return next(status for status in self.evaluator.list_statuses() if status.rule == "alphabet_growth")

    def _read_context(self, rows):
        self.decoded_row_counts.append(len(rows))
        return pa.record_batch({"service": [b"cart"] * len(rows)})

    def _build_record(self, result):
        step = result.step
        fields = (
            {"events": step.events, "new_expected": forecast_new_symbols(step.new_symbols)} if step else {}
        )
        return EstimateRecord(
            time=datetime.fromtimestamp(result.end_ms / 1000, UTC), monitor="id", group=result.group, **fields
        )


def start_growth(driver):
    for _ in range(30):
        assert driver.run_step(KNOWN_SYMBOLS) == []
    return driver.run_step(np.append(KNOWN_SYMBOLS, 1000 + np.arange(500)))


def list_changes(alerts):
    return [(alert.rule, alert.state) for alert in alerts]


def test_status_counts_down_to_readiness_and_then_scores_growth():
    driver = Driver()
    for _ in range(10):
        driver.run_step(KNOWN_SYMBOLS)
    assert not driver.get_growth_status().is_ready
    assert driver.get_growth_status().seconds_until_ready == pytest.approx(12 * 60)
    for _ in range(12):
        driver.run_step(KNOWN_SYMBOLS)
    assert (driver.get_growth_status().is_ready, driver.get_growth_status().growth_score) == (True, 0)
    assert driver.run_step(np.append(KNOWN_SYMBOLS, 1000 + np.arange(5))) == []
    assert 0 < driver.get_growth_status().growth_score < 1
    assert driver.run_step(np.append(KNOWN_SYMBOLS, 2000 + np.arange(500)))
    assert driver.get_growth_status().growth_score >= 1


def test_each_batch_is_decoded_once_for_few_rows_and_the_state_is_bounded():
    driver = Driver()
    for step in range(300):
        driver.run_step(1000 * step + np.arange(1000))
    state = driver.evaluator.snapshot().explainers["id"]
    assert len(driver.decoded_row_counts) == 300
    assert max(driver.decoded_row_counts) <= 128
    assert len(state.new_rows.rows) + len(state.ordinary_rows.rows) < 750


def test_examples_are_the_latest_new_values():
    [alert] = start_growth(Driver())
    assert (alert.observed, alert.examples) == (500, ["1495", "1496", "1497", "1498", "1499"])


def test_idle_group_resolves_except_for_a_threshold_that_still_holds():
    driver = Driver(
        group_by=("service",), rules=("alphabet_growth",), thresholds=("events < 10", "events > 5200")
    )
    assert list_changes(start_growth(driver)) == [("events > 5200", "firing"), ("alphabet_growth", "firing")]
    alerts = [alert for _ in range(10) for alert in driver.run_step([])]
    assert sorted(list_changes(alerts)) == [
        ("alphabet_growth", "resolved"),
        ("events < 10", "firing"),
        ("events > 5200", "resolved"),
    ]


@pytest.mark.parametrize("is_restored", [False, True])
def test_removing_a_monitor_resolves_its_alerts_and_drops_its_state(is_restored):
    driver = Driver()
    [alert] = start_growth(driver)
    evaluator = AlertEvaluator(driver.evaluator.snapshot()) if is_restored else driver.evaluator
    assert list_changes(evaluator.remove_monitor("id", alert.time)) == [("alphabet_growth", "resolved")]
    assert evaluator.list_monitors() == set()
