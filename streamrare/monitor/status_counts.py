"""Rows by RowStatus, in each step and over the window."""

from collections import deque
from operator import add, sub

import numpy as np
from numpy.typing import NDArray

from streamrare.counting.fingerprint import Int64Array
from streamrare.counting.rows import subtract_previous
from streamrare.formats.batch import RowStatus

STATUS_COUNT = len(RowStatus)


def count_statuses(statuses: NDArray[np.uint8], start: int, row_ends: Int64Array) -> Int64Array:
    """Return one row of status counts for each step, given the steps' ends in `statuses` from `start` on."""
    statuses = statuses[start : row_ends[-1]]
    counts = np.zeros((len(row_ends), STATUS_COUNT), np.int64)
    counts[:, 0] = subtract_previous(row_ends, start)
    if np.count_nonzero(statuses):
        uncounted = np.flatnonzero(statuses != 0)
        cells = row_ends.searchsorted(start + uncounted, "right") * STATUS_COUNT + statuses[uncounted]
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        counts[:, 0] -= counts[:, 1:].sum(axis=1)
    return counts


class StatusWindow:
    """The steps in the window that had uncounted rows. Results share `totals`, so it is never modified."""

    def __init__(self, state: list[tuple[int, list[int]]]) -> None:
        self._steps = deque(state)
        self.totals = [sum(counts[status] for _, counts in state) for status in range(STATUS_COUNT)]

    def snapshot(self) -> list[tuple[int, list[int]]]:
        return list(self._steps)

    def add_step(self, counts: list[int], position: int, window_start: int) -> None:
        steps = self._steps
        if sum(counts) > counts[0]:
            self.totals = list(map(add, self.totals, counts, strict=True))
            if steps and steps[-1][0] == position:
                counts = list(map(add, counts, steps.pop()[1], strict=True))
            steps.append((position, counts))
        while steps and steps[0][0] < window_start:
            self.totals = list(map(sub, self.totals, steps.popleft()[1], strict=True))
