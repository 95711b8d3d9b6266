"""The immutable values that counting passes to the estimators."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.errors import InputError

type Int64Array = NDArray[np.int64]
type UInt64Array = NDArray[np.uint64]


class Fingerprint(Mapping[int, int]):
    """{k: the number of symbols seen exactly k times}. Immutable.

    >>> fingerprint = Fingerprint({1: 812, 2: 301})
    >>> fingerprint.events, fingerprint.distinct
    (1414, 1113)
    """

    __slots__ = ("counts", "distinct", "events", "exact_from", "sampling_rate", "symbols")

    counts: Int64Array
    """The values of k, ascending."""
    symbols: Int64Array
    """How many symbols have each count; never zero."""
    events: int
    distinct: int
    sampling_rate: float
    """The share of symbols that was counted. The cells are already scaled up by it."""
    exact_from: int
    """Under sampling, the cells from this count up hold every symbol and are not scaled."""

    def __init__(self, cells: Mapping[int, int] | None = None) -> None:
        pairs = sorted((_parse_count(k), _parse_count(n)) for k, n in (cells or {}).items() if n != 0)
        if pairs and pairs[0][0] == 0:
            raise InputError("A fingerprint starts at count 1: the unseen symbols are what gets estimated.")
        if sum(k * symbols for k, symbols in pairs) >= 2**63:
            raise InputError("A fingerprint holds fewer than 2**63 events.")
        self._set_cells(*np.array(pairs, np.int64).reshape(-1, 2).T.copy())

    @classmethod
    def from_arrays(
        cls, counts: Int64Array, symbols: Int64Array, sampling_rate: float = 1.0, exact_from: int = 1
    ) -> Self:
        """Wrap the arrays without copying or validating them."""
        fingerprint = cls.__new__(cls)
        fingerprint._set_cells(counts, symbols)
        fingerprint.sampling_rate, fingerprint.exact_from = sampling_rate, exact_from
        return fingerprint

    def _set_cells(self, counts: Int64Array, symbols: Int64Array) -> None:
        self.counts, self.symbols = counts, symbols
        self.events, self.distinct = int(counts @ symbols), int(symbols.sum())
        self.sampling_rate, self.exact_from = 1.0, 1

    def __getitem__(self, count: int) -> int:
        index = self.counts.searchsorted(count)
        if index == len(self.counts) or self.counts[index] != count:
            raise KeyError(count)
        return int(self.symbols[index])

    def __iter__(self) -> Iterator[int]:
        return map(int, self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return f"Fingerprint({dict(self)})"


def _parse_count(number: float) -> int:
    try:
        if number >= 0 and number == int(number):
            return int(number)
    except TypeError, OverflowError:
        pass
    raise InputError(f"A fingerprint holds non-negative integers, got {number!r}.")


@dataclass(frozen=True, slots=True)
class BlockIncidence:
    """The order of arrival, summarised over consecutive blocks of events.

    A cumulative counter has 10 to 20 equal blocks by event index, the last one partly filled. A sliding
    window has about 16 runs of steps, which may be unequal. Under sampling the numbers of symbols are
    scaled up, as the fingerprint's are.
    """

    block_events: Int64Array
    """Events in each block, oldest first; never zero."""
    incidence: Int64Array
    """`incidence[j]` symbols occur in exactly j blocks; `incidence[0]` is 0."""
    discovery: Int64Array | None = None
    """Symbols that first occur in each block. None for a sliding window."""
    adjacent: int = 0
    """Of the symbols in exactly two blocks, those whose blocks are adjacent."""
    is_merged: bool = False
    """The shards have no common order, so block j of 10 holds the j-th tenth of each of them."""


@dataclass(frozen=True, slots=True)
class CountSnapshot:
    """A counter or a window at one instant: the whole input of an estimate."""

    fingerprint: Fingerprint
    block_incidence: BlockIncidence | None = None
    """None if the order of the events is unknown, as for weighted input."""


class NewSymbolStats(msgspec.Struct, frozen=True, gc=False):
    """One step compared with the history before it. Each symbol counts once per step.

    Under sampling the numbers of symbols are scaled up by `sampling_rate`.
    """

    events: int
    distinct: int
    new: int
    """Symbols of this step that the history does not hold."""
    history_steps: int
    """Steps of the history that had events."""
    history_events: int
    history_incidences: int
    """The sum of `distinct` over the history's steps."""
    history_distinct: int
    history_rare: tuple[int, int, int]
    """Symbols that occur in exactly one, two and three of the history's steps."""
    sampling_rate: float
