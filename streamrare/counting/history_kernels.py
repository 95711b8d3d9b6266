"""The loops behind `SymbolHistory`.

A payload holds the time buckets of a symbol's last four incidences, the newest in the lowest bits.
`recent[d, b]` counts bucket b among the last d + 1 incidences of each trusted symbol.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.table_kernels import find_slot, prefetch_slot
from streamrare.jit import jit_inline, jit_kernel

INCIDENCE_DEPTH = 4
STEPS, EVENTS, INCIDENCES, THRESHOLD_REDUCTION = range(4)
"""The rows of `bucket_totals`."""
STATS_LENGTH = 8
_BUCKET_BITS = u64(16)


@jit_inline
def _get_bucket(payload: u64, depth: int) -> u64:
    return (payload >> _BUCKET_BITS * u64(depth)) & u64(0xFFFF)


@jit_inline
def _sum_row(table: Int64Array, row: int, first_bucket: int, last_bucket: int) -> int:
    total = 0
    for bucket in range(first_bucket, last_bucket + 1):
        total += table[row, u64(bucket)]
    return total


@jit_kernel
def record_steps(
    slots: UInt64Array, salt: u64, keys: UInt64Array, is_new: NDArray[np.bool_], entry: int,
    entry_ends: Int64Array, step_totals: Int64Array, buckets: Int64Array, base_bucket: int,
    admission_threshold: int, trust_threshold: int, bucket_totals: Int64Array, recent: Int64Array,
    stats: Int64Array,
) -> int:  # fmt: skip
    """Record the incidences `keys[entry:]` step by step, set `is_new`, and return the slots claimed.

    A row of `buckets` is a step's own bucket and the oldest that it remembers. A row of `step_totals` is its
    events and distinct symbols, or zeros while it stays open. A row of `stats` receives the history before
    the step (steps, events, incidences, distinct, symbols in one, two and three steps), then its new symbols.
    """
    claimed_count = 0
    for step in range(len(entry_ends)):
        bucket, oldest = buckets[step, 0] - base_bucket, buckets[step, 1] - base_bucket
        for row in range(3):
            stats[step, row] = _sum_row(bucket_totals, row, oldest, bucket)
        previous = current = 0
        for depth in range(INCIDENCE_DEPTH):  # second differences give the symbols with exactly d incidences
            following = _sum_row(recent, depth, oldest, bucket)
            stats[step, 3 + depth] = 2 * current - previous - following if depth else following
            previous, current = current, following
        new_count = 0
        while entry < entry_ends[step]:
            prefetch_slot(slots, salt, keys, entry)
            key = keys[entry]
            is_new[entry] = False
            if np.uint32(key) <= admission_threshold:
                slot = find_slot(slots, salt, key)
                claimed_count += int(slots[slot, 0] != key)
                payload = slots[slot, 1]
                slots[slot, 0], slots[slot, 1] = key, payload << _BUCKET_BITS | u64(bucket)
                if np.uint32(key) <= trust_threshold:
                    for depth in range(INCIDENCE_DEPTH):
                        recent[depth, _get_bucket(payload, depth)] -= 1
                        recent[depth, u64(bucket)] += 1
                    is_new[entry] = _get_bucket(payload, 0) < u64(oldest)
                    new_count += int(is_new[entry])
            entry += 1
        stats[step, STATS_LENGTH - 1] = new_count
        bucket_totals[STEPS, bucket] += step_totals[step, 0] > 0
        bucket_totals[EVENTS, bucket] += step_totals[step, 0]
        bucket_totals[INCIDENCES, bucket] += step_totals[step, 1]
    return claimed_count


@jit_kernel
def remap_buckets(
    slots: UInt64Array,
    targets: Int64Array,
    admission_threshold: int,
    trust_threshold: int,
    recent: Int64Array,
) -> None:
    """Renumber bucket b as `targets[b]`, drop the incidences that map to 0, and fill the empty `recent`."""
    for slot in range(len(slots)):
        sample_bits, old, payload = np.uint32(slots[slot, 0]), slots[slot, 1], u64(0)
        for depth in range(INCIDENCE_DEPTH if sample_bits <= admission_threshold else 0):
            bucket = targets[min(_get_bucket(old, depth), u64(len(targets) - 1))]
            if bucket == 0:
                break
            payload |= u64(bucket) << _BUCKET_BITS * u64(depth)
            for deeper in range(depth, INCIDENCE_DEPTH if sample_bits <= trust_threshold else 0):
                recent[deeper, bucket] += 1
        slots[slot, 1] = payload
