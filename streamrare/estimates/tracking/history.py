"""A bounded hash sample of a series' recent symbols, with their counts in each time bucket."""

import math
from functools import cache

import numpy as np

from streamrare.counting.fingerprint import (
    BlockIncidence,
    CountSnapshot,
    Fingerprint,
    Int64Array,
    UInt64Array,
)
from streamrare.estimates.tracking.history_kernels import (
    MAX_AGE,
    aggregate_symbols,
    combine_duplicates,
    merge_bucket,
    pack_entries,
)
from streamrare.estimates.tracking.state import HistoryState

MAX_BUCKET_COUNT = MAX_AGE + 1
_KEY_RANGE = 2**32
_BLOCK_COUNT = 16
_MAX_PENDING_STEPS, _MAX_PENDING_KEYS = 16, 256
_NO_ENTRIES = np.empty(0, np.uint64)
_IS_IN_QUARTER = np.arange(16)[:, None] >> np.arange(4) & 1


class HistorySample:
    """Each bucket keeps the symbols with the lowest hashes. Age 0 is the last closed bucket."""

    def __init__(self, state: HistoryState | None = None) -> None:
        state = state or HistoryState(_NO_ENTRIES, [], _NO_ENTRIES, _KEY_RANGE - 1)
        self._entries, self._open_entries = state.entries.copy(), state.open_entries.copy()
        self._open_threshold, self._thresholds = state.open_threshold, list(state.thresholds)
        self._pending_keys: list[UInt64Array] = []
        self._pending_counts: list[UInt64Array] = []
        self._pending_key_count, self._bucket_capacity = 0, len(self._open_entries)

    def snapshot(self) -> HistoryState:
        self.flush_steps()
        return HistoryState(self._entries, self._thresholds, self._open_entries, self._open_threshold)

    @property
    def nbytes(self) -> int:
        """The size of the closed buckets, which does not depend on when snapshots are taken."""
        return self._entries.nbytes

    def add_step(self, keys: UInt64Array, counts: UInt64Array, sampling_rate: float, capacity: int) -> None:
        """Add a step's distinct keys to the open bucket, which keeps at most `capacity` symbols."""
        if capacity != self._bucket_capacity:
            self.flush_steps()
            self._bucket_capacity = capacity
        if sampling_rate < 1:
            self._open_threshold = min(self._open_threshold, _get_threshold(sampling_rate))
        self._pending_keys.append(keys)
        self._pending_counts.append(counts)
        self._pending_key_count += len(keys)
        if len(self._pending_keys) >= _MAX_PENDING_STEPS or self._pending_key_count > min(
            capacity, _MAX_PENDING_KEYS
        ):
            self.flush_steps()

    def close_bucket(self) -> None:
        """Close the open bucket, and drop the oldest beyond `MAX_BUCKET_COUNT`."""
        self.flush_steps()
        merged = np.empty(len(self._entries) + len(self._open_entries), np.uint64)
        self._entries = merged[: merge_bucket(self._entries, self._open_entries, merged)]
        self._thresholds = [self._open_threshold, *self._thresholds[:MAX_AGE]]
        self._open_entries, self._open_threshold = _NO_ENTRIES, _KEY_RANGE - 1

    def count_recaptures(self, length: int, gap: int) -> tuple[int, int, int]:
        """Count the sampled symbols of the last `length` buckets, of as many before a `gap`, and of both."""
        masks = self._aggregate_blocks(_get_pair_blocks(length, gap))[0]
        _, recent_only, earlier_only, both = np.bincount(masks, minlength=4).tolist()
        return recent_only + both, earlier_only + both, both

    def measure_turnover(self, volumes: np.ndarray) -> tuple[float, float]:
        """Return the log of the overlap of adjacent quarters over that of distant ones, and its deviation.

        It is 0 for a fixed alphabet. The cross ratio cancels the volume of each quarter, and one bucket
        between quarters is skipped, since a visit may span a boundary.

        Args:
            volumes: The relative volume of each bucket by age, or 0 to skip it.
        """
        quarters = _split_evenly(volumes, 4)
        quarters[1:][quarters[1:] != quarters[:-1]] = -1
        symbol_counts = np.bincount(self._aggregate_blocks(quarters)[0], minlength=16)
        overlaps = (_IS_IN_QUARTER.T * symbol_counts) @ _IS_IN_QUARTER + 1
        signs = {(0, 1): 1, (2, 3): 1, (0, 3): -1, (1, 2): -1}
        influence = sum(
            sign * _IS_IN_QUARTER[:, i] * _IS_IN_QUARTER[:, j] / overlaps[i, j]
            for (i, j), sign in signs.items()
        )
        variance = float(symbol_counts @ np.square(influence)) + 4 / float(overlaps.min()) ** 2
        return sum(sign * math.log(overlaps[pair]) for pair, sign in signs.items()), math.sqrt(variance)

    def build_snapshot(self, volumes: np.ndarray) -> tuple[CountSnapshot, float]:
        """Return the unscaled counts of the sample in the last `len(volumes)` buckets, and its rate."""
        masks, counts, block_events = self._aggregate_blocks(_split_evenly(volumes, _BLOCK_COUNT))
        block_events = block_events[block_events > 0][::-1].copy()
        incidence = np.bincount(np.bitwise_count(masks), minlength=len(block_events) + 1)
        adjacent_count = int(np.count_nonzero(masks == 3 * (masks & -masks)))
        fingerprint = Fingerprint.from_arrays(*np.unique(counts, return_counts=True))
        snapshot = CountSnapshot(fingerprint, BlockIncidence(block_events, incidence, None, adjacent_count))
        return snapshot, (min(self._thresholds[: len(volumes)]) + 1) / _KEY_RANGE

    def count_symbols(self, bucket_count: int, sampling_rate: float) -> int:
        """Count the symbols of the last `bucket_count` buckets in the sample of rate `sampling_rate`."""
        return len(self._aggregate_blocks(np.zeros(bucket_count, np.int64), sampling_rate)[0])

    def _aggregate_blocks(
        self, block_of_age: Int64Array, sampling_rate: float = 1.0
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        masks, counts = np.empty((2, len(self._entries)), np.int64)
        block_events = np.zeros(_BLOCK_COUNT, np.int64)
        threshold = min(_get_threshold(sampling_rate), *self._thresholds[: len(block_of_age)])
        size = aggregate_symbols(self._entries, threshold, block_of_age, masks, counts, block_events)
        return masks[:size], counts[:size], block_events

    def flush_steps(self) -> None:
        """Merge the added steps into the open bucket, which releases the arrays that they are views of."""
        if not self._pending_keys:
            return
        keys, counts = np.concatenate(self._pending_keys), np.concatenate(self._pending_counts)
        self._pending_keys, self._pending_counts, self._pending_key_count = [], [], 0
        packed = np.empty(len(keys), np.uint64)
        size = pack_entries(keys, counts, self._open_threshold, packed)
        entries = np.concatenate((self._open_entries, packed[:size]))
        entries.sort()
        size, self._open_threshold = combine_duplicates(entries, self._open_threshold, self._bucket_capacity)
        self._open_entries = entries[:size].copy()


def _get_threshold(sampling_rate: float) -> int:
    return round(sampling_rate * _KEY_RANGE) - 1


@cache
def _get_pair_blocks(length: int, gap: int) -> Int64Array:
    return np.repeat([0, -1, 1], [length, gap, length])


def _split_evenly(volumes: np.ndarray, block_count: int) -> Int64Array:
    """Number at most `block_count` runs of buckets with equal total volume. A bucket of volume 0 gets -1."""
    used = volumes[volumes > 0]
    totals = used.cumsum()
    blocks = ((totals - used / 2) * (block_count / totals[-1])).astype(np.int64)
    block_of_age = np.full(len(volumes), -1)
    block_of_age[volumes > 0] = np.concatenate(([0], (blocks[1:] != blocks[:-1]).cumsum()))
    return block_of_age
