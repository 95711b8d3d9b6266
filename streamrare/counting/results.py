"""What a series reports when a step closes."""

import msgspec
import numpy as np

from streamrare.counting.examples import RawExample
from streamrare.counting.fingerprint import CountSnapshot, Int64Array, NewSymbolStats
from streamrare.counting.summary import EMPTY_SUMMARY, CountSummary
from streamrare.counting.table import Entries


class StepCounts(msgspec.Struct, frozen=True, gc=False):
    """One series at the end of one step. The first four fields cover the window."""

    events: int
    distinct: int
    singletons: int
    sampling_rate: float
    is_window_changed: bool
    window_summary: CountSummary
    new_symbols: NewSymbolStats
    entries: Entries
    """The step's keys and counts, in order of first occurrence. Under sampling, the sample and some of the
    most frequent symbols outside it."""
    raw_examples: list[RawExample]
    """The step's last few new symbols. Pass them through `redact_examples` before storing or showing them."""

    def get_snapshot(self) -> CountSnapshot:
        """Return the window as of this step: the same object for as long as the window is unchanged."""
        return self.window_summary.get_snapshot()

    def get_cells(self) -> Int64Array:
        """Return the window's rows (count, symbols) by ascending count, much faster than a snapshot."""
        return self.window_summary.get_cells()


NO_ENTRIES = Entries(np.empty(0, np.uint64), np.empty(0, np.uint64))
EMPTY_STEP = StepCounts(
    0, 0, 0, 1.0, False, EMPTY_SUMMARY, NewSymbolStats(0, 0, 0, 0, 0, 0, 0, (0, 0, 0), 1.0), NO_ENTRIES, []
)
