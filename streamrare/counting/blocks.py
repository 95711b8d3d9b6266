"""The assignment of a cumulative counter's events to blocks, and the renumbering of block marks."""

import numpy as np

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.histogram_kernels import remap_marks
from streamrare.counting.payload import BLOCK_COUNT
from streamrare.counting.threads import map_pair

_MERGED_BLOCK_COUNT = BLOCK_COUNT // 2
_MARK_BITS = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(np.uint64)


def compute_block_shift(position: int) -> int:
    """Return log2 of the least block size that fits `position` events into BLOCK_COUNT blocks."""
    return (max(position - 1, 0) // BLOCK_COUNT).bit_length()


def get_merged_position(event_count: int) -> int:
    """Return the block position after a merge: ten full blocks, of about a tenth of `event_count` each."""
    return _MERGED_BLOCK_COUNT << compute_block_shift(event_count * 3 // 2)


def remap_blocks(
    payloads: UInt64Array,
    stride: int,
    block_events: Int64Array,
    targets: Int64Array,
    *,
    use_threads: bool = False,
) -> Int64Array:
    """Renumber block b as `targets[b]` in every `stride`-th word of `payloads`, and sum its events."""
    marks = (1 << targets).astype(np.uint64).reshape(2, 1, 10)
    mark_tables = np.bitwise_or.reduce(_MARK_BITS * marks, axis=2)
    if use_threads:
        halves = np.split(payloads, [len(payloads) // (2 * stride) * stride])
        map_pair(lambda half: remap_marks(half, stride, mark_tables), *halves)
    else:
        remap_marks(payloads, stride, mark_tables)
    return np.bincount(targets, block_events, BLOCK_COUNT).astype(np.int64)


def normalize_blocks(
    payloads: UInt64Array, stride: int, block_events: Int64Array, first_block: int = 0
) -> Int64Array:
    """Renumber each block by the tenth of the events in which its middle lies, as `remap_blocks` does.

    Shards of any size then have blocks of the same relative size, which a merge overlays.
    """
    sizes = np.roll(block_events, -first_block)
    tenths = (2 * sizes.cumsum() - sizes) * _MERGED_BLOCK_COUNT // max(2 * int(sizes.sum()), 1)
    return remap_blocks(payloads, stride, block_events, np.roll(tenths, first_block))
