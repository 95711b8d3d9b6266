"""The loops behind `StepBuffer`.

`index` is a linear-probing table of entry numbers plus `base`. A slot that refers to an entry of an earlier
step counts as empty, so the table is never cleared between steps.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from streamrare.counting.examples import EXAMPLE_COUNT
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.jit import jit_kernel, multiply_high, prefetch


@jit_kernel
def aggregate_rows(
    keys: UInt64Array, weights: UInt64Array, row_ends: Int64Array, row: int, step: int, step_start: int,
    salt: u64, index: NDArray[np.int32], base: int, entry_keys: UInt64Array, entry_counts: UInt64Array,
    entry_count: int, row_entries: Int64Array, entry_ends: Int64Array,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Sum the weights by step and key, from `row` of `step`, whose first entry is number `step_start`.

    A single weight serves all rows. Stops if the entry arrays are full. Returns `row`, `step`, `step_start`
    and `entry_count` to continue from.
    """
    stride = int(len(weights) > 1)
    while step < len(row_ends):
        while row < row_ends[step]:
            prefetch(index, multiply_high(keys[u64(min(row + 16, len(keys) - 1))] * salt, len(index)))
            key = keys[u64(row)]
            slot = u64(multiply_high(key * salt, len(index)))
            entry = index[slot] - base
            while entry >= step_start and entry_keys[u64(entry)] != key:
                slot = (slot + u64(1)) * u64(slot + u64(1) < u64(len(index)))
                entry = index[slot] - base
            if entry < step_start:
                if entry_count == len(entry_keys):
                    return row, step, step_start, entry_count
                entry = entry_count
                index[slot], entry_keys[u64(entry)], entry_counts[u64(entry)] = entry + base, key, 0
                entry_count += 1
            entry_counts[u64(entry)] += weights[u64(row * stride)]
            row_entries[u64(row)] = entry
            row += 1
        entry_ends[step] = step_start = entry_count
        step += 1
    return row, step, step_start, entry_count


@jit_kernel
def mark_new_rows(
    row_entries: Int64Array, is_new_entry: NDArray[np.bool_], next_entry: int, row_ends: Int64Array,
    batch_indices: Int64Array, is_new_row: NDArray[np.bool_], example_ends: Int64Array,
) -> None:  # fmt: skip
    """Set `is_new_row` at each row's batch index. Entries from number `next_entry` on began in these rows.

    Overwrites `row_entries` with the batch indices at which each step's last few new entries began.
    """
    first_row = end = 0
    for step in range(len(row_ends)):
        start = end
        for row in range(first_row, row_ends[step]):
            entry, batch_index = row_entries[u64(row)], batch_indices[u64(row)]
            is_new_row[u64(batch_index)] = is_new = is_new_entry[u64(entry)]
            row_entries[u64(end)] = batch_index
            end += int(is_new & (entry == next_entry))
            next_entry += int(entry == next_entry)
        excess = max(end - start - EXAMPLE_COUNT, 0)
        example_ends[step] = end = end - excess
        for position in range(start, end):
            row_entries[position] = row_entries[position + excess]
        first_row = row_ends[step]
