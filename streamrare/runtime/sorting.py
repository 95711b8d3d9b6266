"""Sorting the inputs of a replay that are not in time order, such as a newest-first export."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME
from streamrare.monitor.event_time import EventTimeMerger
from streamrare.monitor.rows import Rows, concat_rows, fill_missing_times
from streamrare.runtime.reader import PartitionRows, ReadResult

LOOKAHEAD_ROWS = 1_000_000
MAX_SORTED_ROWS = 100_000_000
_MAX_DISPLACED_SHARE = 0.1
"""Up to this share of rows may miss their own step: `watch` would count them in the open step too."""

_logger = logging.getLogger(__name__)


class UnsortedInputError(InputError):
    """The input turned out to be unsorted after its first rows were released."""


class PartitionSorter:
    """Passes `results` on. If the first `checked_rows` show an unsorted partition, sorts it whole."""

    def __init__(
        self,
        results: Iterator[ReadResult],
        merger: EventTimeMerger,
        checked_rows: int,
        *,
        is_known_unsorted: bool,
    ) -> None:
        self._results, self._merger, self._is_known_unsorted = results, merger, is_known_unsorted
        self._held: deque[ReadResult] = deque()
        self._row_count, self._is_sorted = 0, False
        self._read_rows(checked_rows)
        if is_known_unsorted or _find_unsorted(self._held, merger):
            self._read_rows(MAX_SORTED_ROWS)
            if not self._held[-1].has_ended:
                raise InputError(
                    f"The input is unsorted and has over {MAX_SORTED_ROWS:,} rows: sort it, oldest first."
                )
            self._held = deque([replace(self._held[-1], parts=self._sort_partitions(self._held))])
            self._is_sorted = True

    def __iter__(self) -> Iterator[ReadResult]:
        while self._held:
            yield self._held.popleft()
            self._check_displaced(self._merger.displaced_count)
            if not self._held:
                self._read_rows(1)

    def check_ahead(self) -> None:
        """Raise UnsortedInputError if the next LOOKAHEAD_ROWS are out of order."""
        self._read_rows(LOOKAHEAD_ROWS)
        partitions = _concat_times(self._held).items()
        counts = (
            self._merger.count_displaced(times, self._merger.clocks.get(key, NO_TIME))
            for key, times in partitions
        )
        self._check_displaced(self._merger.displaced_count + sum(counts))

    def _check_displaced(self, displaced_count: int) -> None:
        if not self._is_sorted and displaced_count > _MAX_DISPLACED_SHARE * self._row_count:
            raise UnsortedInputError(
                f"The input is unsorted within its first {self._row_count:,} rows: sort it, oldest first."
            )

    def _read_rows(self, row_count: int) -> None:
        """Hold results with at least `row_count` more rows, unless the input ends first."""
        target_count = self._row_count + row_count
        while self._row_count < target_count and (result := next(self._results, None)):
            self._held.append(result)
            self._row_count += sum(len(part.rows) for part in result.parts)

    def _sort_partitions(self, results: Iterable[ReadResult]) -> list[PartitionRows]:
        unsorted, parts = _find_unsorted(results, self._merger), []
        for key, chunks in _group_by_partition(results).items():
            if key in unsorted or self._is_known_unsorted:
                _logger.info("%s is not in time order, so it is sorted in memory.", chunks[0].name)
                chunks = [replace(chunks[0], rows=_sort_rows(concat_rows([chunk.rows for chunk in chunks])))]
            parts += chunks
        return parts


def _group_by_partition(results: Iterable[ReadResult]) -> dict[str, list[PartitionRows]]:
    groups: dict[str, list[PartitionRows]] = {}
    for part in (part for result in results for part in result.parts):
        groups.setdefault(part.key, []).append(part)
    return groups


def _concat_times(results: Iterable[ReadResult]) -> dict[str, NDArray[np.int64]]:
    """Return the event times of each partition, without the rows that have none."""
    partitions = _group_by_partition(results).items()
    all_times = {key: np.concatenate([chunk.rows.times for chunk in chunks]) for key, chunks in partitions}
    return {key: times[times != NO_TIME] for key, times in all_times.items()}


def _find_unsorted(results: Iterable[ReadResult], merger: EventTimeMerger) -> set[str]:
    unsorted = set()
    for key, times in _concat_times(results).items():
        backward_count = np.count_nonzero(times[1:] < times[:-1])
        if backward_count > np.count_nonzero(times[1:] > times[:-1]) or (
            backward_count and merger.count_displaced(times, NO_TIME) > _MAX_DISPLACED_SHARE * len(times)
        ):
            unsorted.add(key)
    return unsorted


def _sort_rows(rows: Rows) -> Rows:
    """A row with no time stays beside its predecessor, and a newest-first input is reversed as a whole."""
    times = fill_missing_times(rows.times)
    order = np.arange(len(rows))[:: -1 if (times[1:] <= times[:-1]).all() else 1]
    return rows.select_rows(order[times[order].argsort(kind="stable")])
