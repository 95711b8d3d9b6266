"""The counted rows of a batch, and the steps that they fall into."""

from typing import Any, NamedTuple

import numpy as np

from streamrare.counting.examples import ExampleReader
from streamrare.counting.fingerprint import Int64Array, UInt64Array


class CountedRows(NamedTuple):
    """Rows that have events. `keys[i]` and `weights[i]` belong to row `indices[i]` of the batch."""

    keys: UInt64Array
    weights: UInt64Array | None
    indices: Int64Array
    read_examples: ExampleReader | None
    """Takes row indices of the batch. None if no examples are captured."""

    def select_rows(self, rows: Any) -> CountedRows:
        weights = None if self.weights is None else self.weights[rows]
        return CountedRows(self.keys[rows], weights, self.indices[rows], self.read_examples)

    def sum_events(self, row_ends: Int64Array) -> Int64Array:
        """Return the events before each of `row_ends`."""
        return (
            row_ends if self.weights is None else np.append(0, self.weights.view(np.int64).cumsum())[row_ends]
        )


NO_ROWS = CountedRows(np.empty(0, np.uint64), None, np.empty(0, np.int64), None)


class StepSchedule(NamedTuple):
    """Consecutive steps to close, one element each."""

    batch_ends: Int64Array
    """The end of the step's rows in the batch."""
    positions: Int64Array
    """The step's position, on the scale that the window slides along."""
    window_starts: Int64Array
    """The least position that is in the window together with the step."""
    buckets: Int64Array
    """Rows of the step's time bucket and the oldest bucket that it remembers."""

    def select_steps(self, steps: slice) -> StepSchedule:
        return StepSchedule(
            self.batch_ends[steps], self.positions[steps], self.window_starts[steps], self.buckets[steps]
        )


def subtract_previous(totals: Int64Array, first: int = 0) -> Int64Array:
    """As `np.diff(totals, prepend=first)`, which is ten times as slow on a short array."""
    differences = totals.copy()
    differences[1:] -= totals[:-1]
    differences[0] -= first
    return differences
