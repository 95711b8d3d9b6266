"""One cap on the counting state of all series. The largest series is reduced first."""

from collections.abc import Callable
from typing import Protocol

MIN_SERIES_BYTES = 64 << 10
"""The cap divided by it limits the number of series."""
_ENTRY_BYTES = 256
"""About the most that a symbol takes in all the structures of a series."""
_SAMPLE_SIZE_FLOORS = (100, 1000)


class MemoryConsumer(Protocol):
    def estimate_bytes(self, row_count: int = 0) -> int:
        """Return the memory that it would hold after `row_count` rows of new symbols."""

    def reduce_memory(self, min_entry_count: int) -> bool:
        """Drop some entries and return True, unless it has at most `min_entry_count`."""


class MemoryBudget:
    def __init__(self, cap: int) -> None:
        self.cap, self.used_bytes = cap, 0
        self.batch_rows = min(max(cap >> 10, 1 << 9), 1 << 17)
        """The most rows to count at once, so that assuming them all new wastes little of the cap."""
        self.is_cap_reached = False
        self._reserved_bytes: dict[MemoryConsumer, int] = {}
        self._trim_callbacks: dict[MemoryConsumer, Callable[[], None]] = {}

    @property
    def has_headroom(self) -> bool:
        return 2 * self.used_bytes < self.cap

    @property
    def spare_bytes(self) -> int:
        """The most that a consumer may allocate before it is needed. It then calls `register_excess`."""
        return 0 if self.is_cap_reached else (self.cap - self.used_bytes) // 2

    def register_excess(self, consumer: MemoryConsumer, trim_capacity: Callable[[], None]) -> None:
        """Have `trim_capacity` free the unused memory of `consumer` before any entry is dropped."""
        self._trim_callbacks[consumer] = trim_capacity
        self._update_reservation(consumer, 0)

    def reserve_memory(self, consumer: MemoryConsumer, row_count: int = 0) -> None:
        """Call before `consumer` counts `row_count` rows, and with 0 whenever its size may have changed."""
        if row_count and 64 * (self._reserved_bytes.get(consumer, 0) + row_count * _ENTRY_BYTES) < self.cap:
            return  # the growth is at most 1/64 of the cap, which the call afterwards accounts for
        self._update_reservation(consumer, row_count)
        while self.used_bytes > self.cap and self._trim_callbacks:
            oversized, trim_capacity = self._trim_callbacks.popitem()
            trim_capacity()
            self._update_reservation(oversized, row_count if oversized is consumer else 0)
        while self.used_bytes > self.cap:
            largest = max(self._reserved_bytes, key=self._reserved_bytes.__getitem__)
            self.is_cap_reached = True
            if not largest.reduce_memory(self._get_min_entry_count()):
                break
            self._update_reservation(largest, row_count if largest is consumer else 0)

    def release_memory(self, consumer: MemoryConsumer) -> None:
        self.used_bytes -= self._reserved_bytes.pop(consumer, 0)
        self._trim_callbacks.pop(consumer, None)

    def _get_min_entry_count(self) -> int:
        """A small sample is too noisy, so a series goes below 1,000 entries only if its share requires it."""
        lowest, highest = _SAMPLE_SIZE_FLOORS
        return min(max(self.cap // len(self._reserved_bytes) // _ENTRY_BYTES, lowest), highest)

    def _update_reservation(self, consumer: MemoryConsumer, row_count: int) -> None:
        size = consumer.estimate_bytes(row_count)
        self.used_bytes += size - self._reserved_bytes.get(consumer, 0)
        self._reserved_bytes[consumer] = size
