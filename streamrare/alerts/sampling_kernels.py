"""Reservoir sampling within each step."""

import numpy as np
from numpy.typing import NDArray

from streamrare.jit import jit_kernel


@jit_kernel
def fill_reservoirs(
    positions: NDArray[np.int64],
    is_eligible: NDArray[np.bool_],
    step_length: int,
    capacity: int,
    cursor: NDArray[np.int64],
    slots: NDArray[np.int64],
) -> int:
    """Give each step a reservoir of up to `capacity` consecutive slots, and fill it (Vitter's algorithm R).

    The pseudo-random choice depends only on a row's rank in its step, so batch boundaries do not affect it.

    Args:
        positions: The time or the event index of each row.
        is_eligible: Which rows are sampled from.
        step_length: In the unit of `positions`.
        capacity: The number of rows to keep per step.
        cursor: The open step's start, its eligible row count and its first slot's ordinal. Updated in place.
        slots: Receives the row index and the step start of each slot, from the open step's first slot on.

    Returns:
        The number of slots in use.
    """
    step_start, rank, first_ordinal = cursor[0], cursor[1], cursor[2]
    offset = 0
    for row in range(len(positions)):
        if not is_eligible[row]:
            continue
        if positions[row] >= step_start + step_length:
            step_start = positions[row] - positions[row] % step_length
            offset += min(rank, capacity)
            rank = 0
        slot = rank
        rank += 1
        if slot >= capacity:
            mixed = np.uint64(rank + 7919 * (first_ordinal + offset)) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            slot = np.int64(((mixed >> np.uint64(32)) * np.uint64(rank)) >> np.uint64(32))
        if slot < capacity:
            slots[offset + slot, 0], slots[offset + slot, 1] = row, step_start
    cursor[0], cursor[1], cursor[2] = step_start, rank, first_ordinal + offset
    return int(offset + min(rank, capacity))
