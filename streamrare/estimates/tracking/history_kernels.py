"""Kernels over a sorted array of history entries.

An entry is one word: 44 bits of the symbol's key, the age of its bucket, and its count in that bucket. The
key's low half, which decides whether a symbol is sampled, is in the top bits, so a sample is a prefix.
"""

import numpy as np

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.jit import jit_kernel

MAX_AGE = 127
_MAX_COUNT, _AGE_MASK = np.uint64(2**13 - 1), np.uint64(MAX_AGE)
_AGE_SHIFT, _KEY_SHIFT, _HALF_SHIFT = np.uint64(13), np.uint64(20), np.uint64(32)


@jit_kernel
def pack_entries(keys: UInt64Array, counts: UInt64Array, threshold: int, packed: UInt64Array) -> int:
    """Write the keys whose low half is at most `threshold` to `packed`, at age 0. Return their number."""
    size = 0
    for index in range(len(keys)):
        rotated = keys[index] << _HALF_SHIFT | keys[index] >> _HALF_SHIFT
        packed[size] = rotated >> _KEY_SHIFT << _KEY_SHIFT | min(counts[index], _MAX_COUNT)
        size += int(np.int64(rotated >> _HALF_SHIFT) <= threshold)
    return size


@jit_kernel
def combine_duplicates(entries: UInt64Array, threshold: int, max_size: int) -> tuple[int, int]:
    """Sum the counts of equal keys in place, and keep the first `max_size` keys up to `threshold`.

    Returns the number of entries kept and the threshold up to which they are complete.
    """
    size = 0
    for entry in entries:
        if np.int64(entry >> _HALF_SHIFT) > threshold:
            break
        if size and entry >> _KEY_SHIFT == entries[size - 1] >> _KEY_SHIFT:
            count = (entries[size - 1] & _MAX_COUNT) + (entry & _MAX_COUNT)
            entries[size - 1] = entry & ~_MAX_COUNT | min(count, _MAX_COUNT)
        elif size == max_size:
            return size, max(int(np.int64(entry >> _HALF_SHIFT)) - 1, 0)
        else:
            entries[size] = entry
            size += 1
    return size, threshold


@jit_kernel
def merge_bucket(entries: UInt64Array, bucket: UInt64Array, merged: UInt64Array) -> int:
    """Increment the age of `entries`, drop those over `MAX_AGE` and insert `bucket`. Return the new size."""
    size = index = 0
    for entry in entries:
        if np.int64(entry >> _AGE_SHIFT & _AGE_MASK) < MAX_AGE:
            aged = entry + (np.uint64(1) << _AGE_SHIFT)
            while index < len(bucket) and bucket[index] < aged:
                merged[size] = bucket[index]
                size, index = size + 1, index + 1
            merged[size] = aged
            size += 1
    for entry in bucket[index:]:
        merged[size] = entry
        size += 1
    return size


@jit_kernel
def aggregate_symbols(
    entries: UInt64Array,
    threshold: int,
    block_of_age: Int64Array,
    masks: Int64Array,
    counts: Int64Array,
    block_events: Int64Array,
) -> int:
    """For each symbol up to `threshold`, write the bit mask of its blocks and its count in them.

    Ages beyond `block_of_age`, or with a negative block, are skipped. Returns the number of symbols.
    """
    size, previous_key = 0, ~np.uint64(0)
    for entry in entries:
        if np.int64(entry >> _HALF_SHIFT) > threshold:
            break
        age = np.int64(entry >> _AGE_SHIFT & _AGE_MASK)
        if age < len(block_of_age) and block_of_age[age] >= 0:
            if entry >> _KEY_SHIFT != previous_key:
                masks[size] = counts[size] = 0
                size, previous_key = size + 1, entry >> _KEY_SHIFT
            masks[size - 1] |= 1 << block_of_age[age]
            counts[size - 1] += np.int64(entry & _MAX_COUNT)
            block_events[block_of_age[age]] += np.int64(entry & _MAX_COUNT)
    return size
