import numpy as np
import pyarrow as pa
import pytest

from streamrare.config.settings import MonitorConfig
from streamrare.counting.budget import MemoryBudget
from streamrare.formats.batch import Projection, Selection
from streamrare.monitor.windowing import WindowOperator
from streamrare.units import MINUTE_MS, Span


class OperatorDriver:
    """Feeds a WindowOperator whose spans are given in minutes, or as a Span."""

    def __init__(self, *, window=60, remember=600, every=1, cap=1 << 30, is_grouped=False, **settings):
        self.budget, self.results, self.is_new = MemoryBudget(cap), [], []
        self._settings = {"selection": Selection(group_by=("g",) * is_grouped), **settings}
        self._spans = {"every": every, "window": window, "remember": remember}
        self.operator = WindowOperator(self._build_config(), self.budget)

    def _build_config(self):
        spans = {k: Span(v * MINUTE_MS) if isinstance(v, int) else v for k, v in self._spans.items()}
        return MonitorConfig(name="m", **spans, **self._settings)

    def restore_operator(self, **spans):
        self._spans |= spans
        state = self.operator.snapshot()
        self.operator.release_memory()
        assert self.budget.used_bytes == 0
        self.operator = WindowOperator(self._build_config(), self.budget, state)

    def count_rows(self, symbols, minutes, groups=None, statuses=None, weights=None):
        row_count = len(symbols)
        projection = Projection(
            pa.array(symbols),
            None if groups is None else pa.array(groups),
            np.zeros(row_count, np.uint8) if statuses is None else np.asarray(statuses, np.uint8),
            None if weights is None else np.asarray(weights, np.int64),
        )
        times = np.zeros(row_count, np.int64) + np.asarray(minutes) * MINUTE_MS
        results, is_new = self.operator.count_rows(projection, times)
        self.results += results
        self.is_new += is_new.tolist()

    def advance_to(self, minute):
        self.results += self.operator.advance(minute * MINUTE_MS)

    def count_steps(self, steps, first_minute=0):
        """Count one list of symbols per minute, and return the counts of those steps."""
        self.advance_to(first_minute)
        start = len(self.results)
        for minute, symbols in enumerate(steps, first_minute):
            self.count_rows(symbols, minute)
            self.advance_to(minute + 1)
        return [result.step for result in self.results[start:]]


@pytest.fixture
def create_driver():
    return OperatorDriver
