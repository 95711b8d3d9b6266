"""The loops that keep the histograms of a counting table current.

`cells[side, k]` counts the symbols with k events: side 0 in the sample, side 1 outside it. Cell 0 is
decremented for each symbol. The last cell takes all larger counts, and `frequent` lists the keys of those
symbols after its element 0, which is their number. `levels` counts the sampled symbols by their number of
blocks, or under ADJACENT_LEVEL, and `discovery` by their first block.
"""

import numpy as np
from numpy import uint64 as u64

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.payload import BLOCK_COUNT, COUNT_MASK, MARK_SHIFT
from streamrare.counting.table_kernels import find_slot
from streamrare.jit import count_bits, jit_inline, jit_kernel

ADJACENT_LEVEL = BLOCK_COUNT + 1
"""The level of a symbol that occurs in two adjacent blocks and no other."""
LEVEL_COUNT = ADJACENT_LEVEL + 1
SUMMARY_HEADER_LENGTH = LEVEL_COUNT + BLOCK_COUNT
_ZERO, _ONE = u64(0), u64(1)


@jit_inline
def _get_level(payload: u64, is_ring: bool) -> u64:
    marks = payload >> MARK_SHIFT
    next_marks = marks >> _ONE | (marks & u64(is_ring)) << u64(BLOCK_COUNT - 1)
    block_count = u64(count_bits(marks, marks))
    is_adjacent = (block_count == u64(2)) & (marks & next_marks != _ZERO)
    return block_count + u64(ADJACENT_LEVEL - 2) * u64(is_adjacent)


@jit_inline
def move_symbol(
    key: u64, old: u64, new: u64, threshold: int,
    cells: Int64Array, frequent: UInt64Array, levels: Int64Array, discovery: Int64Array,
) -> None:  # fmt: skip
    """Account for a payload that changed from `old` to `new`. An empty `discovery` means a ring of marks."""
    side, last_cell = u64(np.uint32(key) > threshold), u64(cells.shape[1] - 1)
    old_count, new_count = old & COUNT_MASK, new & COUNT_MASK
    cells[side, min(old_count, last_cell)] -= 1
    cells[side, min(new_count, last_cell)] += 1
    if (old_count < last_cell) & (new_count >= last_cell) and frequent[0] + _ONE < u64(len(frequent)):
        frequent[0] += _ONE
        frequent[frequent[0]] = key
    is_ring, weight = len(discovery) == 0, np.int64(side == _ZERO)
    levels[_get_level(old, is_ring)] -= weight
    levels[_get_level(new, is_ring)] += weight
    if not is_ring:
        marks = new >> MARK_SHIFT
        discovery[u64(min(count_bits(~marks, marks - _ONE), BLOCK_COUNT - 1))] += weight * (old == _ZERO)


@jit_inline
def _sort_even_elements(values: Int64Array, start: int, end: int) -> None:
    """Shellsort `values[start:end:2]`. numba's own sort would take seconds to compile."""
    gap = end - start
    while gap > 2:
        gap = 2 * (gap // 6 + 1)
        for index in range(start + gap, end, 2):
            value, hole = values[index], index
            while hole >= start + gap and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value


@jit_inline
def write_summary(
    slots: UInt64Array, salt: u64, threshold: int, cells: Int64Array, frequent: UInt64Array,
    levels: Int64Array, block_events: Int64Array, first_block: int, output: Int64Array, end: int,
) -> int:  # fmt: skip
    """Append a summary to `output[:end]`, and return its new end.

    A summary is the symbols of each level, the events of each block from `first_block` on, and then pairs
    (count, symbols). Large counts may repeat. Counts ascend unless some are negated, which marks
    symbols outside the sample.
    """
    for level in range(LEVEL_COUNT):
        output[end + level] = levels[level]
    for block in range(BLOCK_COUNT):
        output[end + LEVEL_COUNT + block] = block_events[(first_block + block) % BLOCK_COUNT]
    end += SUMMARY_HEADER_LENGTH
    for side in range(2):
        remaining, count = -cells[side, 0] - cells[side, -1], 1
        while remaining > 0 and count < cells.shape[1] - 1:
            if cells[side, count]:
                output[end], output[end + 1] = count * (1 - 2 * side), cells[side, count]
                remaining -= cells[side, count]
                end += 2
            count += 1
    for index in range(1, np.int64(frequent[0]) + 1):
        count = int(np.int64(slots[find_slot(slots, salt, frequent[index]), 1] & COUNT_MASK))
        output[end], output[end + 1] = -count if np.uint32(frequent[index]) > threshold else count, 1
        end += 2
    _sort_even_elements(output, end - 2 * int(np.int64(frequent[0])), end)
    return end


@jit_kernel
def summarize_counts(
    slots: UInt64Array, salt: u64, threshold: int, cells: Int64Array, frequent: UInt64Array,
    levels: Int64Array, block_events: Int64Array, first_block: int, output: Int64Array,
) -> int:  # fmt: skip
    return write_summary(
        slots, salt, threshold, cells, frequent, levels, block_events, first_block, output, 0
    )


@jit_kernel
def record_updates(
    keys: UInt64Array, old_payloads: UInt64Array, operands: UInt64Array, threshold: int,
    cells: Int64Array, frequent: UInt64Array, levels: Int64Array, discovery: Int64Array,
) -> None:  # fmt: skip
    """Account for `operands` that were applied on top of `old_payloads`. A single operand serves all keys."""
    stride = int(len(operands) > 1)
    for row in range(len(keys)):
        old, operand = old_payloads[row], operands[u64(row * stride)]
        new = old + (operand & COUNT_MASK) | operand & ~COUNT_MASK
        move_symbol(keys[row], old, new, threshold, cells, frequent, levels, discovery)


@jit_kernel
def remap_marks(payloads: UInt64Array, stride: int, mark_tables: UInt64Array) -> None:
    """Renumber the blocks in every `stride`-th word. Each row of `mark_tables` translates ten marks."""
    for row in range(stride - 1, len(payloads), stride):
        payload = payloads[u64(row)]
        marks = payload >> MARK_SHIFT
        marks = mark_tables[0, marks & u64(1023)] | mark_tables[1, marks >> u64(10)]
        payloads[u64(row)] = payload & COUNT_MASK | marks << MARK_SHIFT
