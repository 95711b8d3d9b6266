"""The layout of a counting table's payload: a count in the low 44 bits, and 20 block marks above it.

A mark is set if the symbol occurs in that block of events.
"""

import numpy as np

from streamrare.errors import InputError

BLOCK_COUNT = 20
MARK_SHIFT = np.uint64(64 - BLOCK_COUNT)
COUNT_MASK = np.uint64(2 ** (64 - BLOCK_COUNT) - 1)
MARKS = np.uint64(1) << np.arange(BLOCK_COUNT, dtype=np.uint64) + MARK_SHIFT
MAX_EVENTS = int(COUNT_MASK)


def check_event_count(event_count: float) -> None:
    """Raise InputError if one symbol's count could overflow its payload."""
    if event_count > MAX_EVENTS:
        raise InputError(f"A counter or window holds at most {MAX_EVENTS:,} events, got {event_count:,.0f}.")
