"""The loops over a hash table with linear probing. A slot is a row (key, payload), empty if the key is 0."""

import numpy as np
from numpy import uint64 as u64

from streamrare.counting.fingerprint import UInt64Array
from streamrare.jit import jit_inline, jit_kernel, multiply_high, prefetch

GUARD_SLOTS = 1 << 12
"""No cluster is this long: at a load of 3/4 the probability is below 10^-60. So threads that start probing
this far from each other's part of a table never touch the same slot."""
_PREFETCH_DISTANCE = 24
_ZERO, _ONE = u64(0), u64(1)


@jit_inline
def find_slot(slots: UInt64Array, salt: u64, key: u64) -> u64:
    """Return the index of the slot that holds `key`, or else of the empty slot where it belongs."""
    slot = u64(multiply_high(key * salt, len(slots)))
    while min(slots[slot, 0] ^ key, slots[slot, 0]) != _ZERO:  # one branch, so at most one misprediction
        slot = (slot + _ONE) * u64(slot + _ONE < u64(len(slots)))
    return slot


@jit_inline
def prefetch_slot(slots: UInt64Array, salt: u64, keys: UInt64Array, index: int) -> None:
    """Prefetch the first four slots that a key a little after `keys[index]` will probe."""
    key = keys[u64(min(index + _PREFETCH_DISTANCE, len(keys) - 1))]
    word = multiply_high(key * salt, len(slots)) << _ONE
    prefetch(slots, word)
    prefetch(slots, word + u64(6))


@jit_kernel
def update_payloads(
    slots: UInt64Array, salt: u64, free_count: int, keys: UInt64Array, operands: UInt64Array, sum_mask: u64,
    old_payloads: UInt64Array,
) -> tuple[int, int]:  # fmt: skip
    """Add the `sum_mask` bits of each operand to its key's payload, and set the other bits in it.

    `operands` and `old_payloads` have one element per key, or one in all. Stops once `free_count` slots have
    been claimed, and returns the numbers of keys processed and of slots claimed.
    """
    operand_stride, old_stride, claimed_count = u64(len(operands) > 1), u64(len(old_payloads) > 1), 0
    for index in range(len(keys)):
        if claimed_count >= free_count:
            return index, claimed_count
        prefetch_slot(slots, salt, keys, index)
        key, operand = keys[index], operands[u64(index) * operand_stride]
        slot = find_slot(slots, salt, key)
        claimed_count += int(slots[slot, 0] != key)
        old_payloads[u64(index) * old_stride] = payload = slots[slot, 1]
        slots[slot, 0], slots[slot, 1] = key, payload + (operand & sum_mask) | operand & ~sum_mask
    return len(keys), claimed_count


@jit_kernel
def read_payloads(slots: UInt64Array, salt: u64, keys: UInt64Array, payloads: UInt64Array) -> None:
    for index in range(len(keys)):
        prefetch_slot(slots, salt, keys, index)
        payloads[index] = slots[find_slot(slots, salt, keys[index]), 1]


@jit_kernel
def partition_keys(
    keys: UInt64Array, salt: u64, guard_hashes: u64, output: UInt64Array, guarded: UInt64Array
) -> tuple[int, int]:
    """Move the keys of the table's first half to `output[:start]`, and of the second to `output[end:]`.

    The `end - start` keys within `guard_hashes` of the end of a half go to `guarded`. Returns (start, end).
    """
    start, end, guarded_count = _ZERO, u64(len(keys)), _ZERO
    for index in range(len(keys)):
        key = keys[index]
        salted = key * salt
        if (salted << _ONE) > ~(guard_hashes << _ONE):
            guarded[guarded_count] = key
            guarded_count += _ONE
        else:
            output[start] = output[end - _ONE] = key
            start += _ONE - (salted >> u64(63))
            end -= salted >> u64(63)
    return int(np.int64(start)), int(np.int64(end))


@jit_kernel
def copy_entries(slots: UInt64Array, keys: UInt64Array, payloads: UInt64Array, erase: bool) -> int:
    """Copy the entries with a non-zero payload into arrays with one spare element, and return how many."""
    entry_count = 0
    for slot in range(len(slots)):
        keys[u64(entry_count)], payloads[u64(entry_count)] = slots[slot, 0], slots[slot, 1]
        entry_count += int(slots[slot, 1] != _ZERO)
        if erase:
            slots[slot, 0] = slots[slot, 1] = _ZERO
    return entry_count
