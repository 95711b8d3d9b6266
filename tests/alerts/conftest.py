from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from streamrare.alerts.formatting import format_message
from streamrare.alerts.registry import Scope
from streamrare.alerts.rule import Observation
from streamrare.alerts.rule_set import RuleSet
from streamrare.alerts.settings import AlertSettings
from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.fingerprint import NewSymbolStats
from streamrare.estimates.novelty import forecast_new_symbols
from streamrare.formats.batch import Projection
from streamrare.monitor.alert_series import compute_top_share
from streamrare.monitor.windowing import WindowOperator
from streamrare.records import EstimateRecord
from streamrare.units import Span

MONDAY_SECONDS = 1_767_571_200


class Stream:
    """The observations of consecutive steps of one series."""

    def __init__(self, step_seconds, history_steps=168, window_steps=1, max_memory=1 << 30):
        self.step_seconds, self._observations, self._pending_steps = step_seconds, [], []
        every, window, remember = (
            Span(1000 * step_seconds * count) for count in (1, window_steps, history_steps)
        )
        self._window_seconds = step_seconds * window_steps
        config = MonitorConfig(name="web", every=every, window=window, remember=remember)
        self._operator = WindowOperator(config, MemoryBudget(max_memory))
        self._operator.advance(1000 * MONDAY_SECONDS)

    def count_step(self, symbols):
        """Append a step that the real counting code measures."""
        self._pending_steps.append(np.asarray(symbols, np.int64))

    @property
    def observations(self):
        steps, self._pending_steps = self._pending_steps, []
        if steps:
            start_times = 1000 * self._get_time(len(self._observations) + np.arange(len(steps) + 1))
            times = np.repeat(start_times[:-1], list(map(len, steps)))
            projection = Projection(pa.array(np.concatenate(steps)), None, np.zeros(len(times), np.uint8))
            results, _ = self._operator.count_rows(projection, times)
            for result in results + self._operator.advance(int(start_times[-1])):
                step = result.step
                fields = {"events": step.events, "distinct": step.distinct, "singletons": step.singletons}
                self.add_step(step.new_symbols, top_share=compute_top_share(step), **fields)
        return self._observations

    def add_step(
        self,
        stats=None,
        *,
        line_count=None,
        unusable_line_count=0,
        event_count=0,
        error_templates=(),
        top_share=None,
        **fields,
    ):
        """Append a step with the given statistics and record fields."""
        stats = stats or NewSymbolStats(event_count, 0, 0, 0, 0, 0, 0, (0, 0, 0), 1.0)
        time = self._get_time(len(self._observations) + 1)
        fields = {"events": stats.events, "new_expected": forecast_new_symbols(stats)} | fields
        record = EstimateRecord(time=datetime.fromtimestamp(time, UTC), monitor="web", **fields)
        line_count = stats.events if line_count is None else line_count
        self._observations.append(
            Observation(
                time,
                self.step_seconds,
                record,
                stats,
                line_count,
                unusable_line_count,
                window_seconds=self._window_seconds,
                error_templates=error_templates,
                get_top_share=lambda: top_share,
            )
        )

    def get_transitions(self, *rules, **settings):
        """Return (step index, rule name, transition) for each change of state."""
        rule_set = RuleSet(AlertSettings(rules, **settings), Scope.SYMBOLS | Scope.LINES)
        return [
            (index, *change)
            for index, observation in enumerate(self.observations)
            for change in rule_set.evaluate_step(observation)
        ]

    def get_transition_steps(self, rule, **settings):
        """Return the indices of the steps in which `rule` alternately fires and resolves."""
        return [index for index, _, _ in self.get_transitions(rule, **settings)]

    def get_messages(self, *rules, **settings):
        return [
            format_message(name, transition)
            for _, name, transition in self.get_transitions(*rules, **settings)
        ]

    def _get_time(self, step_index):
        return MONDAY_SECONDS + self.step_seconds * step_index


@pytest.fixture(scope="session")
def create_stream():
    return Stream


@pytest.fixture
def rng():
    return np.random.default_rng(7)
