"""A hash table from 64-bit keys to 64-bit payloads, updated a batch at a time."""

import secrets
from collections.abc import Iterator

import numpy as np

from streamrare.counting import table_kernels
from streamrare.counting.fingerprint import UInt64Array
from streamrare.counting.table import Entries
from streamrare.counting.table_kernels import GUARD_SLOTS
from streamrare.counting.threads import map_pair

SALT = np.uint64(secrets.randbits(64) | 1)
"""Maps keys to different slots in each process, so that no input can be crafted to cluster them.
All tables of a process share it, so copying one into another accesses memory sequentially."""
MIN_PARALLEL_KEYS = 1 << 15
_MIN_PARALLEL_SLOTS = 1 << 19
_SLOT_BYTES = 16
_MIN_CAPACITY = 32
_CHUNK_SLOTS = 1 << 15
_ALL_BITS = np.uint64(2**64 - 1)


def _compute_capacity(entry_count: int) -> int:
    """Tables double up to 128 MiB, and then grow by half, which keeps a symbol at 21 to 32 bytes."""
    return max(_MIN_CAPACITY, 2 * entry_count, min(entry_count * 8 // 3, 1 << 23))


def compute_table_bytes(entry_count: int) -> int:
    """Return the size of a table that has just grown to hold `entry_count` entries."""
    return _SLOT_BYTES * _compute_capacity(entry_count)


class HashTable:
    """Setting a payload to 0 deletes its entry. The slot stays occupied until the next rebuild."""

    __slots__ = ("occupied_count", "slots", "use_threads")

    def __init__(self, entries: Entries | None = None, *, use_threads: bool = False) -> None:
        self.use_threads = use_threads
        self.slots = np.zeros((_MIN_CAPACITY, 2), np.uint64)
        self.occupied_count = 0
        if entries is not None:
            self.reserve_slots(len(entries.keys))
            self.update_payloads(*entries)

    def update_payloads(
        self, keys: UInt64Array, operands: UInt64Array, sum_mask: np.uint64 = _ALL_BITS
    ) -> UInt64Array:
        """Add the `sum_mask` bits of each operand to its key's payload, and set the other bits in it.

        Returns the payloads from before. Call `reserve_slots` first if `keys` come from another table: in
        its order they would cluster in a smaller one.
        """
        old_payloads = np.empty(len(keys), np.uint64)
        start = 0
        while True:
            key_count, claimed_count = table_kernels.update_payloads(
                self.slots,
                SALT,
                self.free_count,
                keys[start:],
                operands[start:] if len(operands) > 1 else operands,
                sum_mask,
                old_payloads[start:],
            )
            self.occupied_count += claimed_count
            if (start := start + key_count) == len(keys):
                return old_payloads
            self.reserve_slots(1)

    def add_operand(self, keys: UInt64Array, operand: UInt64Array, sum_mask: np.uint64) -> None:
        """As `update_payloads` with one operand and no result, which allows any order and two threads."""
        if not (self.is_parallel and len(keys) >= MIN_PARALLEL_KEYS):
            self.update_payloads(keys, operand, sum_mask)
            return
        self.reserve_slots(len(keys))
        output, guarded = np.empty_like(keys), np.empty_like(keys)
        guard_hashes = np.uint64(GUARD_SLOTS * 2**64 // len(self.slots))
        start, end = table_kernels.partition_keys(keys, SALT, guard_hashes, output, guarded)

        def insert_part(part: UInt64Array) -> int:
            return _insert_entries(self.slots, part, operand, sum_mask)

        self.occupied_count += sum(map_pair(insert_part, output[:start], output[end:]))
        self.occupied_count += insert_part(guarded[: end - start])

    def get_payloads(self, keys: UInt64Array) -> UInt64Array:
        """Return each key's payload, or 0 if it is absent."""
        payloads = np.empty(len(keys), np.uint64)
        table_kernels.read_payloads(self.slots, SALT, keys, payloads)
        return payloads

    def copy_entries(self) -> Entries:
        """Return the entries in an unspecified order."""
        return _copy_entries(self.slots, self.occupied_count, erase=False)

    @property
    def free_count(self) -> int:
        """How many keys can be inserted without a rebuild."""
        return len(self.slots) * 3 // 4 - self.occupied_count

    def estimate_bytes(self, key_count: int = 0, live_count: int | None = None) -> int:
        """Return the size after `reserve_slots` with the same arguments."""
        if key_count <= self.free_count:
            return _SLOT_BYTES * len(self.slots)
        return compute_table_bytes((self.occupied_count if live_count is None else live_count) + key_count)

    def reserve_slots(self, key_count: int, live_count: int | None = None) -> None:
        """Ensure capacity for `key_count` new keys. `live_count` is an upper bound of the live entries."""
        if key_count > self.free_count:
            self.resize_slots(self.estimate_bytes(key_count, live_count))

    def resize_slots(self, byte_count: int) -> None:
        """Rebuild the table in `byte_count` bytes, which must be enough for its live entries."""
        self._rebuild_slots(byte_count // _SLOT_BYTES)

    def is_sparse(self, live_count: int) -> bool:
        return 3 * _compute_capacity(live_count) < 2 * len(self.slots)

    def compact_slots(self) -> None:
        """Reclaim the slots of deleted entries, and shrink the table if it is sparse."""
        live_count = int(np.count_nonzero(self.slots[:, 1]))
        self._rebuild_slots(_compute_capacity(live_count) if self.is_sparse(live_count) else len(self.slots))

    @property
    def is_parallel(self) -> bool:
        return self.use_threads and len(self.slots) >= _MIN_PARALLEL_SLOTS

    def _rebuild_slots(self, capacity: int) -> None:
        """Reinsert chunk by chunk, so that no full copy is needed, and in place if `capacity` is the same."""
        old_slots = self.slots
        slots = old_slots if capacity == len(old_slots) else np.zeros((capacity, 2), np.uint64)

        def reinsert_part(part: UInt64Array) -> int:
            chunks = iter_entry_chunks(part, erase=slots is old_slots)
            return sum(_insert_entries(slots, *entries, _ALL_BITS) for entries in chunks)

        if self.is_parallel and capacity > len(old_slots):
            middle, guard = len(old_slots) // 2, 2 * GUARD_SLOTS
            parts = [old_slots[middle - guard : middle], old_slots[-guard:]]
            entry_count = sum(map_pair(reinsert_part, old_slots[: middle - guard], old_slots[middle:-guard]))
        else:
            first_empty = entry_count = 0
            while old_slots[first_empty, 0]:  # in place, a cluster must be visited from its first slot
                first_empty += 1
            parts = [old_slots[first_empty:], old_slots[:first_empty]]
        self.slots, self.occupied_count = slots, entry_count + sum(map(reinsert_part, parts))


def _insert_entries(slots: UInt64Array, keys: UInt64Array, operands: UInt64Array, sum_mask: np.uint64) -> int:
    """Update `slots` that have capacity for all `keys`, and return how many were claimed."""
    unused = np.empty(1, np.uint64)
    return table_kernels.update_payloads(slots, SALT, len(slots), keys, operands, sum_mask, unused)[1]


def iter_entry_chunks(slots: UInt64Array, *, erase: bool = False) -> Iterator[Entries]:
    """Yield the entries of some `slots` in chunks that fit the processor's cache."""
    for start in range(0, len(slots), _CHUNK_SLOTS):
        chunk = slots[start : start + _CHUNK_SLOTS]
        yield _copy_entries(chunk, len(chunk), erase=erase)


def _copy_entries(slots: UInt64Array, max_count: int, *, erase: bool) -> Entries:
    keys, payloads = np.empty(max_count + 1, np.uint64), np.empty(max_count + 1, np.uint64)
    entry_count = table_kernels.copy_entries(slots, keys, payloads, erase)
    return Entries(keys[:entry_count], payloads[:entry_count])
