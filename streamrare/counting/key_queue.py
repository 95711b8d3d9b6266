"""Overlaps hashing and inserting: keys collect in one buffer while a thread inserts those of another."""

from concurrent.futures import Future

import numpy as np

from streamrare.counting.count_table import CountTable
from streamrare.counting.fingerprint import UInt64Array
from streamrare.counting.hash_table import MIN_PARALLEL_KEYS
from streamrare.counting.threads import submit_call

MAX_QUEUED_KEYS = 1 << 19
_MAX_SIZE_RATIO = 2.25
"""A read shrinks a table only above this multiple of its usual size, since more updates may follow."""


class KeyQueue:
    """Inserts keys into `table` in order. Not thread-safe.

    The buffer grows with the keys queued since the last flush, and a thread exits soon after it has no full
    buffer to insert, so a small or idle queue holds no resources.
    """

    def __init__(self, table: CountTable) -> None:
        self._table = table
        self._buffer = self._spare_buffer = np.empty(0, np.uint64)
        self._length = 0
        self._insertion: Future[None] | None = None

    def reserve_keys(self, key_count: int) -> UInt64Array:
        """Return space for up to MAX_QUEUED_KEYS keys, which `commit_keys` then appends."""
        if self._length + key_count > len(self._buffer):
            if self._length + key_count > MAX_QUEUED_KEYS:
                self._submit_buffer()
            if (length := self._length + key_count) > len(self._buffer):
                queued, self._buffer = self._buffer, np.empty(min(4 * length, MAX_QUEUED_KEYS), np.uint64)
                self._buffer[: self._length] = queued[: self._length]
        return self._buffer[self._length : self._length + key_count]

    def commit_keys(self, key_count: int) -> None:
        self._length += key_count

    def flush_keys(self) -> None:
        """Return once all keys are in the table. After an interrupt, those that are not stay queued."""
        if self._length >= MIN_PARALLEL_KEYS:  # inserted out of order, so an interrupt must not reach it
            self._submit_buffer()
        if self._insertion:
            self._wait_for_insertion()
            self._table.trim_capacity(_MAX_SIZE_RATIO)
        if self._length:
            keys, events_before = self._buffer[: self._length], self._table.events
            try:
                self._table.count_keys(keys)
            except KeyboardInterrupt:
                self._table.repair_totals()
                raise
            finally:
                self._buffer = keys[self._table.events - events_before :].copy()
                self._length = len(self._buffer)
        self._buffer = self._spare_buffer = np.empty(0, np.uint64)

    def _submit_buffer(self) -> None:
        self._wait_for_insertion()
        keys, self._length = self._buffer[: self._length], 0
        self._buffer, self._spare_buffer = self._spare_buffer, self._buffer
        self._insertion = submit_call(self._insert_keys, keys)

    def _insert_keys(self, keys: UInt64Array) -> None:
        if 2 * len(keys) > MAX_QUEUED_KEYS:
            if not self._table.entry_count:  # the forecast needs some counts
                self._table.count_keys(keys[:MIN_PARALLEL_KEYS])
                keys = keys[MIN_PARALLEL_KEYS:]
            self._table.reserve_for_stream(keys)
        self._table.count_keys(keys)

    def _wait_for_insertion(self) -> None:
        if self._insertion:
            self._insertion.result()
            self._insertion = None
