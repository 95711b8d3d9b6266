"""The loop that slides a window over a run of steps.

The window is a queue of steps, and a parallel queue of their entries. A block is a run of consecutive steps,
long enough to hold a whole visit. Block numbers, and so the marks, form a ring.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.histogram_kernels import move_symbol, write_summary
from streamrare.counting.payload import BLOCK_COUNT, COUNT_MASK, MARK_SHIFT
from streamrare.counting.table_kernels import find_slot, prefetch_slot
from streamrare.jit import jit_inline, jit_kernel

POSITION, EVENTS, ENTRY_COUNT, THRESHOLD, ERROR_BOUND, BLOCK = range(6)
"""The columns of `steps`. A position is on whichever scale the window slides along."""
STEP_COLUMN_COUNT = 6
FIRST_STEP, STEP_END, FIRST_ENTRY, ENTRY_END, FLAGGED_STEP_END, BLOCK_POSITION = range(6)
"""The elements of `cursors`. `is_last` is valid for the steps before FLAGGED_STEP_END."""
_TARGET_BLOCK_COUNT = 16
_CLOSED_BLOCK_POSITION = -(2**63)


@jit_inline
def _get_mark(block: int) -> u64:
    return u64(1) << u64(block) + MARK_SHIFT


@jit_inline
def _flag_last_entries(
    slots: UInt64Array, salt: u64, steps: Int64Array, keys: UInt64Array, is_last: NDArray[np.bool_],
    cursors: Int64Array,
) -> None:  # fmt: skip
    """Flag each symbol's last entry in the oldest block, which takes the block's mark with it on expiry."""
    step, entry_end = cursors[FIRST_STEP], cursors[FIRST_ENTRY]
    block = steps[step, BLOCK]
    while step < cursors[STEP_END] and steps[step, BLOCK] == block:
        entry_end += steps[step, ENTRY_COUNT]
        step += 1
    cursors[FLAGGED_STEP_END], mark = step, _get_mark(block)
    if step == cursors[STEP_END]:
        cursors[BLOCK_POSITION] = _CLOSED_BLOCK_POSITION
    for entry in range(entry_end - 1, cursors[FIRST_ENTRY] - 1, -1):  # a cleared mark means "already seen"
        slot = find_slot(slots, salt, keys[entry])
        is_last[entry] = slots[slot, 1] & mark != u64(0)
        slots[slot, 1] &= ~mark
    for entry in range(cursors[FIRST_ENTRY], entry_end):
        if is_last[entry]:
            slots[find_slot(slots, salt, keys[entry]), 1] |= mark


@jit_inline
def _assign_block(steps: Int64Array, cursors: Int64Array, position: int, window_start: int) -> int:
    """Return the block of a step that is about to be appended."""
    block = 0
    if cursors[FIRST_STEP] < cursors[STEP_END]:
        block = int(steps[cursors[STEP_END] - 1, BLOCK])
        is_full = cursors[BLOCK_POSITION] < position - (position - window_start) // _TARGET_BLOCK_COUNT
        if not is_full or (block + 2) % BLOCK_COUNT == steps[cursors[FIRST_STEP], BLOCK]:
            return block
        block = (block + 1) % BLOCK_COUNT
    cursors[BLOCK_POSITION] = position
    return block


@jit_inline
def _drop_infrequent_keys(slots: UInt64Array, salt: u64, frequent: UInt64Array, last_cell: int) -> None:
    kept_count = 0
    for index in range(1, np.int64(frequent[0]) + 1):
        if slots[find_slot(slots, salt, frequent[index]), 1] & COUNT_MASK >= u64(last_cell):
            kept_count += 1
            frequent[kept_count] = frequent[index]
    frequent[0] = kept_count


@jit_kernel
def slide_window(
    slots: UInt64Array, salt: u64, steps: Int64Array, keys: UInt64Array, counts: UInt64Array,
    is_last: NDArray[np.bool_], cursors: Int64Array, block_events: Int64Array,
    threshold: int, cells: Int64Array, frequent: UInt64Array, levels: Int64Array, discovery: Int64Array,
    new_steps: Int64Array, window_starts: Int64Array, totals: Int64Array, summaries: Int64Array,
) -> int:  # fmt: skip
    """For each of `new_steps`, expire the steps before its window start, then append it unless it is empty.

    The new entries already follow ENTRY_END. A summary is appended to `summaries` whenever the window has
    changed. A row of `totals` receives the window's events, sampled symbols and sampled singletons, and the
    end of `summaries`. Returns the number of slots claimed.
    """
    claimed_count = summary_end = 0
    for index in range(len(new_steps)):
        has_changed = False
        while (
            cursors[FIRST_STEP] < cursors[STEP_END]
            and steps[cursors[FIRST_STEP], POSITION] < window_starts[index]
        ):
            step, first_entry = cursors[FIRST_STEP], cursors[FIRST_ENTRY]
            if step >= cursors[FLAGGED_STEP_END]:
                _flag_last_entries(slots, salt, steps, keys, is_last, cursors)
            mark = _get_mark(steps[step, BLOCK])
            for entry in range(first_entry, first_entry + steps[step, ENTRY_COUNT]):
                prefetch_slot(slots, salt, keys, entry)
                slot = find_slot(slots, salt, keys[entry])
                old = slots[slot, 1]
                slots[slot, 1] = new = old - (counts[entry] | mark * u64(is_last[entry]))
                move_symbol(keys[entry], old, new, threshold, cells, frequent, levels, discovery)
            block_events[steps[step, BLOCK]] -= steps[step, EVENTS]
            cursors[FIRST_STEP], cursors[FIRST_ENTRY] = step + 1, first_entry + steps[step, ENTRY_COUNT]
            has_changed = True
        if has_changed:
            _drop_infrequent_keys(slots, salt, frequent, cells.shape[1] - 1)
        if new_steps[index, EVENTS]:
            step, first_entry = cursors[STEP_END], cursors[ENTRY_END]
            block = _assign_block(steps, cursors, new_steps[index, POSITION], window_starts[index])
            for column in range(BLOCK):
                steps[step, column] = new_steps[index, column]
            steps[step, BLOCK], mark = block, _get_mark(block)
            for entry in range(first_entry, first_entry + steps[step, ENTRY_COUNT]):
                prefetch_slot(slots, salt, keys, entry)
                slot = find_slot(slots, salt, keys[entry])
                claimed_count += int(slots[slot, 0] != keys[entry])
                old = slots[slot, 1]
                slots[slot, 0], slots[slot, 1] = keys[entry], old + counts[entry] | mark
                move_symbol(keys[entry], old, slots[slot, 1], threshold, cells, frequent, levels, discovery)
            block_events[block] += steps[step, EVENTS]
            cursors[STEP_END], cursors[ENTRY_END] = step + 1, first_entry + steps[step, ENTRY_COUNT]
            has_changed = True
        if has_changed:
            first_block = steps[cursors[FIRST_STEP], BLOCK] if cursors[FIRST_STEP] < cursors[STEP_END] else 0
            summary_end = write_summary(
                slots,
                salt,
                threshold,
                cells,
                frequent,
                levels,
                block_events,
                first_block,
                summaries,
                summary_end,
            )
        totals[index, 0] = 0
        for block in range(BLOCK_COUNT):
            totals[index, 0] += block_events[block]
        totals[index, 1], totals[index, 2], totals[index, 3] = -cells[0, 0], cells[0, 1], summary_end
    return claimed_count
