"""A raw copy of a histogram, which becomes a `CountSnapshot` only if something asks for one."""

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, CountSnapshot, Fingerprint, Int64Array
from streamrare.counting.histogram_kernels import ADJACENT_LEVEL, LEVEL_COUNT, SUMMARY_HEADER_LENGTH
from streamrare.counting.sampling import (
    HEAVY_HITTER_FACTOR,
    MAX_THRESHOLD,
    get_sampling_rate,
    scale_counts,
)
from streamrare.counting.state import EventOrder


class CountSummary:
    """`values` are laid out as `histogram_kernels.write_summary` describes."""

    __slots__ = ("_count_error_bound", "_discovery", "_order", "_snapshot", "_threshold", "_values")

    def __init__(
        self,
        values: Int64Array,
        threshold: int,
        count_error_bound: int,
        order: EventOrder = "sequential",
        discovery: Int64Array | None = None,
    ) -> None:
        self._values, self._threshold, self._count_error_bound = values, threshold, count_error_bound
        self._order, self._discovery = order, discovery
        self._snapshot: CountSnapshot | None = None

    def get_snapshot(self) -> CountSnapshot:
        if self._snapshot is None:
            incidence = None if self._order == "unknown" else self._build_block_incidence()
            self._snapshot = CountSnapshot(self._build_fingerprint(), incidence)
        return self._snapshot

    def get_cells(self) -> Int64Array:
        """Return the fingerprint as rows (count, symbols) by ascending count, which may repeat."""
        if self._threshold == MAX_THRESHOLD:
            return self._values[SUMMARY_HEADER_LENGTH:].reshape(-1, 2)
        fingerprint = self.get_snapshot().fingerprint
        return np.column_stack((fingerprint.counts, fingerprint.symbols))

    def compute_totals(self) -> tuple[int, int, float]:
        """Return the distinct symbols, the singletons and the sampling rate."""
        counts, symbols = self.get_cells().T.tolist()
        return sum(symbols), symbols[0] if counts[:1] == [1] else 0, get_sampling_rate(self._threshold)

    def detach_values(self) -> None:
        """Copy the values, so that a long-lived summary does not retain the array that they are a view of."""
        self._values = self._values.copy()

    def _build_block_incidence(self) -> BlockIncidence:
        block_events = self._values[LEVEL_COUNT:SUMMARY_HEADER_LENGTH]
        blocks, discovery = block_events.nonzero()[0], self._discovery
        levels = scale_counts(self._values[:LEVEL_COUNT], self._threshold).copy()
        adjacent = int(levels[ADJACENT_LEVEL])
        levels[0], levels[2] = 0, levels[2] + adjacent
        return BlockIncidence(
            block_events[blocks],
            levels[: len(blocks) + 1],
            None if discovery is None else scale_counts(discovery[blocks], self._threshold),
            adjacent,
            self._order == "merged",
        )

    def _build_fingerprint(self) -> Fingerprint:
        counts, symbols = self._values[SUMMARY_HEADER_LENGTH:].reshape(-1, 2).T.copy()
        if self._threshold == MAX_THRESHOLD:
            has_repeats = len(counts) > 1 and (counts[1:] == counts[:-1]).any()
            return Fingerprint.from_arrays(
                *(_sum_cells(counts, symbols) if has_repeats else (counts, symbols))
            )
        exact_from = HEAVY_HITTER_FACTOR * max(self._count_error_bound, 1)
        is_sampled = counts > 0
        counts = np.where(is_sampled, counts, self._count_error_bound - counts)
        is_kept = is_sampled | (counts >= exact_from)
        counts, symbols = _sum_cells(counts[is_kept], symbols[is_kept])
        symbols = np.where(counts < exact_from, scale_counts(symbols, self._threshold), symbols)
        return Fingerprint.from_arrays(counts, symbols, get_sampling_rate(self._threshold), exact_from)


def _sum_cells(counts: Int64Array, symbols: Int64Array) -> tuple[Int64Array, Int64Array]:
    unique_counts = np.unique(counts, sorted=True)
    return unique_counts, np.bincount(unique_counts.searchsorted(counts), symbols).astype(np.int64)


EMPTY_SUMMARY = CountSummary(np.zeros(SUMMARY_HEADER_LENGTH, np.int64), MAX_THRESHOLD, 0)
