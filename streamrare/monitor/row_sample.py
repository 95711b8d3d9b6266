"""A bounded uniform sample of rows, with all their fields, from which `compare` explains a change."""

import numpy as np
from numpy.typing import NDArray

from streamrare.monitor.rows import Rows, concat_rows

SAMPLE_SIZE = 20_000


class RowSample:
    """Keeps the rows with the lowest random priorities, so that samples merge."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._parts: list[tuple[NDArray[np.float64], Rows]] = []
        self._threshold, self._row_count = 1.0, 0

    def add_rows(self, rows: Rows) -> None:
        priorities = self._rng.random(len(rows))
        if len(rows) > SAMPLE_SIZE:
            self._threshold = min(self._threshold, _find_threshold(priorities))
        if len(kept := np.flatnonzero(priorities < self._threshold)):
            self._add_part(priorities[kept], rows.select_rows(kept).detach_context())

    def merge(self, other: RowSample) -> None:
        self._threshold = min(self._threshold, other._threshold)
        for part in other._parts:
            self._add_part(*part)

    def get_rows(self) -> Rows | None:
        if not self._parts:
            return None
        self._compact_parts()
        return self._parts[0][1]

    def _add_part(self, priorities: NDArray[np.float64], rows: Rows) -> None:
        self._parts.append((priorities, rows))
        self._row_count += len(rows)
        if self._row_count > 2 * SAMPLE_SIZE:
            self._compact_parts()

    def _compact_parts(self) -> None:
        priorities = np.concatenate([priorities for priorities, _ in self._parts])
        if len(priorities) > SAMPLE_SIZE:
            self._threshold = min(self._threshold, _find_threshold(priorities))
        kept = np.flatnonzero(priorities < self._threshold)
        rows = concat_rows([rows for _, rows in self._parts]).select_rows(kept).detach_context()
        self._parts, self._row_count = [(priorities[kept], rows)], len(kept)


def _find_threshold(priorities: NDArray[np.float64]) -> float:
    return float(np.partition(priorities, SAMPLE_SIZE)[SAMPLE_SIZE])
