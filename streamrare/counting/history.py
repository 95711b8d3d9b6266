"""Which symbols occurred within `remember`, in one slot each however long that is.

The history is divided into at most TIME_BUCKET_COUNT time buckets. An incidence is a step that holds a
symbol, and a symbol keeps only the buckets of its last four. That is enough to tell new symbols from known
ones, and to count the symbols that occur in exactly one, two and three steps.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamrare.counting import history_kernels
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import SALT, HashTable
from streamrare.counting.history_kernels import EVENTS, INCIDENCE_DEPTH, STATS_LENGTH, THRESHOLD_REDUCTION
from streamrare.counting.sampling import MAX_THRESHOLD, get_sampling_rate
from streamrare.counting.state import HistoryState

TIME_BUCKET_COUNT = 200
MAX_BUCKETS_PER_CALL = 50
"""How far the last step of one call may be from the first."""
_COLUMN_COUNT = 256
"""Buckets are numbered from 1 above a base, which moves up when the columns run out."""
_NO_BUCKET = -(2**62)


class SymbolHistory:
    """Symbols up to the admission threshold are recorded. Only those that were admitted throughout the
    history are trusted to be new or known, so a threshold that rises again makes no symbol look new.
    """

    def __init__(self, state: HistoryState | None = None) -> None:
        self._table = HashTable(state.entries if state else None)
        self._recent = np.zeros((INCIDENCE_DEPTH, _COLUMN_COUNT), np.int64)
        self._bucket_totals = np.zeros((4, _COLUMN_COUNT), np.int64)
        self._base_bucket, self._bucket, self._oldest_bucket = _NO_BUCKET, 1, 1
        self._admission_threshold = self._trust_threshold = MAX_THRESHOLD
        if state:
            self._bucket_totals = state.bucket_totals.reshape(4, _COLUMN_COUNT).copy()
            self._base_bucket, self._bucket = state.base_bucket, state.bucket
            self._oldest_bucket, self._admission_threshold = state.oldest_bucket, state.admission_threshold
            self._evict_expired()

    def snapshot(self) -> HistoryState:
        return HistoryState(
            self._table.copy_entries(),
            self._bucket_totals.flatten(),
            self._base_bucket,
            self._bucket,
            self._oldest_bucket,
            self._admission_threshold,
        )

    def record_steps(
        self,
        keys: UInt64Array,
        is_new: NDArray[np.bool_],
        first_entry: int,
        entry_ends: Int64Array,
        step_totals: Int64Array,
        buckets: Int64Array,
        threshold: int,
    ) -> Int64Array:
        """Return the `stats` of `history_kernels.record_steps`, which describes the arguments."""
        self._advance_buckets(buckets.item(0, 0), buckets.item(0, 1), buckets.item(-1, 0), threshold)
        if (key_count := int(entry_ends[-1]) - first_entry) > self._table.free_count:
            if self._count_live() < self._table.occupied_count:
                self._evict_expired(compact=False)
            self._table.reserve_slots(key_count, self._count_live())
        stats = np.empty((len(entry_ends), STATS_LENGTH), np.int64)
        self._table.occupied_count += history_kernels.record_steps(
            self._table.slots, SALT, keys, is_new, first_entry, entry_ends, step_totals, buckets,
            self._base_bucket, self._admission_threshold, self._trust_threshold,
            self._bucket_totals, self._recent, stats,
        )  # fmt: skip
        if len(buckets) > 1:
            self._advance_buckets(buckets.item(-1, 0), buckets.item(-1, 1), buckets.item(-1, 0), threshold)
        return stats

    def rescale_buckets(self, convert: Callable[[Int64Array], Int64Array], bucket: int, oldest: int) -> None:
        """Change to another bucket width, in which the open step has `bucket` and remembers from `oldest`."""
        if self._base_bucket != _NO_BUCKET:
            targets = convert(self._base_bucket + np.arange(_COLUMN_COUNT)).clip(oldest - 1, bucket)
            self._remap_buckets(targets - (oldest - 1), bucket, oldest)
            self._table.compact_slots()

    def subsample_symbols(self, threshold: int) -> None:
        self._admission_threshold = min(self._admission_threshold, threshold)
        self._record_threshold()
        self._evict_expired()

    def get_last_active_bucket(self) -> int:
        """Return the bucket of the last step that had events, or if there is none, one that has expired."""
        active = self._bucket_totals[EVENTS].nonzero()[0]
        return self._base_bucket + (int(active[-1]) if len(active) else 0)

    @property
    def sampling_rate(self) -> float:
        return get_sampling_rate(self._trust_threshold)

    @property
    def entry_count(self) -> int:
        return self._table.occupied_count

    def estimate_bytes(self, key_count: int = 0) -> int:
        live_count = self._count_live() if key_count > self._table.free_count else None
        return self._table.estimate_bytes(key_count, live_count) + 2 * self._recent.nbytes

    def _advance_buckets(self, bucket: int, oldest: int, last_bucket: int, threshold: int) -> None:
        has_moved = bucket - self._base_bucket != self._bucket
        is_same_step = last_bucket == bucket and oldest - self._base_bucket == self._oldest_bucket
        if is_same_step and not has_moved and threshold == self._admission_threshold:
            return
        self._bucket, self._oldest_bucket = bucket - self._base_bucket, oldest - self._base_bucket
        self._admission_threshold = threshold
        if last_bucket - self._base_bucket >= _COLUMN_COUNT:
            self._evict_expired()
        if threshold != MAX_THRESHOLD or self._trust_threshold != MAX_THRESHOLD:
            self._record_threshold()
            if self._find_lowest_threshold() != self._trust_threshold:
                self._evict_expired()
        if has_moved and self._table.is_sparse(2 * self._count_live()):
            self._evict_expired()

    def _count_live(self) -> int:
        """Return an upper bound of the symbols that an eviction would keep."""
        if self._trust_threshold != self._admission_threshold:
            return self._table.occupied_count
        return int(self._recent[0, self._oldest_bucket :].sum())

    def _record_threshold(self) -> None:
        reductions = self._bucket_totals[THRESHOLD_REDUCTION]
        reductions[self._bucket] = max(reductions[self._bucket], MAX_THRESHOLD - self._admission_threshold)

    def _find_lowest_threshold(self) -> int:
        return MAX_THRESHOLD - int(self._bucket_totals[THRESHOLD_REDUCTION, self._oldest_bucket :].max())

    def _evict_expired(self, *, compact: bool = True) -> None:
        """Drop the incidences that are expired or not admitted, and renumber the oldest bucket as 1."""
        targets = (np.arange(_COLUMN_COUNT) - (self._oldest_bucket - 1)).clip(0)
        self._remap_buckets(
            targets, self._base_bucket + self._bucket, self._base_bucket + self._oldest_bucket
        )
        if compact:
            self._table.compact_slots()

    def _remap_buckets(self, targets: Int64Array, bucket: int, oldest: int) -> None:
        targets[0] = 0
        totals, self._bucket_totals = self._bucket_totals, np.zeros_like(self._recent)
        for row, reducer in enumerate((np.add, np.add, np.add, np.maximum)):
            reducer.at(self._bucket_totals[row], targets, totals[row])
        self._bucket_totals[:, 0] = 0
        self._base_bucket, self._bucket, self._oldest_bucket = oldest - 1, bucket - oldest + 1, 1
        self._trust_threshold = self._find_lowest_threshold()
        self._recent.fill(0)
        history_kernels.remap_buckets(
            self._table.slots, targets, self._admission_threshold, self._trust_threshold, self._recent
        )
