"""The public cumulative counter."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import get_validity_mask
from streamrare.counting.columns import convert_counts, iter_arrow_chunks, split_counts
from streamrare.counting.count_table import CountTable
from streamrare.counting.fingerprint import BlockIncidence, CountSnapshot, Fingerprint, UInt64Array
from streamrare.counting.hashing import combine_column_keys, hash_encoded_symbols, write_keys
from streamrare.counting.key_queue import MAX_QUEUED_KEYS, KeyQueue
from streamrare.counting.state import CounterState  # pickles of release 0.1.0 import it from this module
from streamrare.errors import InputError

_SLICE_ROWS = MAX_QUEUED_KEYS // 4
_PLAIN_ARRAY_TYPES = frozenset(
    {pa.StringArray, pa.LargeStringArray, pa.BinaryArray, pa.LargeBinaryArray, pa.Int64Array, pa.Int32Array}
)
"""These need no conversion, which would take longer than hashing a small batch."""


class SymbolCounter:
    """Counts symbols, and keeps their fingerprint and a summary of their order current. Thread-safe.

    >>> counter = SymbolCounter()
    >>> counter.update(["a", "b", "a", None, 42, "42"])
    >>> counter.fingerprint
    Fingerprint({1: 1, 2: 2})
    """

    def __init__(self, state: CounterState | None = None) -> None:
        self._lock = threading.RLock()
        self._table = CountTable(state, use_threads=True)
        self._queue = KeyQueue(self._table)

    def update(self, batch: Any, counts: Any = None) -> None:
        """Count a batch of symbols. The caller may reuse its buffers as soon as this returns.

        Args:
            batch: An Arrow array, batch, table or stream, a NumPy, pandas or Polars column or table, or an
                iterable. Nulls are skipped, and the rows of several columns are composite symbols. A Mapping
                such as `Counter`, or the result of `value_counts()`, supplies both symbols and counts.
            counts: How many events each row stands for. Pre-aggregated rows have no order, so estimates
                then use the fingerprint alone.

        Raises:
            InputError: If a value cannot be a symbol, or `counts` are not one non-negative integer per row.
        """
        with self._lock:
            if counts is None and type(batch) in _PLAIN_ARRAY_TYPES and len(batch) <= _SLICE_ROWS:
                self._enqueue_symbols(batch)
                return
            batch, counts = split_counts(batch, counts)
            if counts is not None:
                self._count_weighted(list(iter_arrow_chunks(batch)), counts)
                return
            for chunk in iter_arrow_chunks(batch):
                self._count_chunk(chunk)

    def merge(self, other: SymbolCounter) -> Self:
        """Add the events of `other`. The counts are exact, and the result is the same in any merge order.

        Returns:
            This counter.

        Raises:
            InputError: If `other` is not a SymbolCounter.
        """
        if not isinstance(other, SymbolCounter):
            raise InputError(f"Only another SymbolCounter can be merged, not a {type(other).__name__}.")
        state = other.snapshot()
        with self.lock_table() as table:
            table.merge_state(state)
        return self

    @property
    def events(self) -> int:
        with self.lock_table() as table:
            return table.events

    @property
    def fingerprint(self) -> Fingerprint:
        return self.get_snapshot().fingerprint

    @property
    def distinct(self) -> int:
        return self.fingerprint.distinct

    @property
    def block_incidence(self) -> BlockIncidence | None:
        """The summary of the order of events, or None if it is unknown."""
        return self.get_snapshot().block_incidence

    def get_snapshot(self) -> CountSnapshot:
        """Return the fingerprint and the block incidence at one instant."""
        with self.lock_table() as table:
            return table.summarize_counts().get_snapshot()

    def snapshot(self) -> CounterState:
        """Return a copy of the whole state, which the constructor accepts."""
        with self.lock_table() as table:
            return table.snapshot()

    @contextmanager
    def lock_table(self) -> Iterator[CountTable]:
        """Give this package exclusive access to the counts, with every queued key inserted."""
        with self._lock:
            self._queue.flush_keys()
            try:
                yield self._table
            except KeyboardInterrupt:
                self._table.repair_totals()
                raise

    def __repr__(self) -> str:
        return f"<SymbolCounter: {self.events:,} events, {self.distinct:,} distinct>"

    def __reduce__(self) -> tuple[type[Self], tuple[CounterState]]:
        return type(self), (self.snapshot(),)

    def _count_chunk(self, symbols: pa.Array[Any]) -> None:
        if isinstance(symbols, pa.DictionaryArray) and len(symbols) > min(
            _SLICE_ROWS, len(symbols.dictionary)
        ):
            keys = hash_encoded_symbols(symbols)  # hashes the dictionary once, however many slices there are
            with self.lock_table() as table:
                table.count_keys(keys[get_validity_mask(symbols)] if symbols.null_count else keys)
        else:
            for start in range(0, len(symbols), _SLICE_ROWS):
                self._enqueue_symbols(symbols.slice(start, _SLICE_ROWS))

    def _enqueue_symbols(self, symbols: pa.Array[Any]) -> None:
        keys = self._queue.reserve_keys(key_count := len(symbols))
        self._write_keys(symbols, keys)
        if symbols.null_count:
            key_count -= symbols.null_count
            keys[:key_count] = keys[get_validity_mask(symbols)]
        self._queue.commit_keys(key_count)

    def _write_keys(self, symbols: pa.Array[Any], keys: UInt64Array) -> None:
        if type(symbols) is pa.StructArray:
            self._table.composite_keys = self._table.composite_keys or "joined"
            if self._table.composite_keys == "hashed":
                keys[:] = combine_column_keys(symbols)
                return
        write_keys(symbols, keys)

    def _count_weighted(self, chunks: list[pa.Array[Any]], counts: Any) -> None:
        weights = convert_counts(counts, sum(map(len, chunks)))
        keys, is_counted, start = np.empty(len(weights), np.uint64), weights > 0, 0
        for chunk in chunks:
            rows = slice(start, start := start + len(chunk))
            self._write_keys(chunk, keys[rows])
            is_counted[rows] &= get_validity_mask(chunk)
        with self.lock_table() as table:
            table.count_keys(keys[is_counted], weights[is_counted])
