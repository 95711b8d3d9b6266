"""Count events of which only some carry a label, for "On Semi-Supervised Estimation of Distributions"."""

import threading
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import Column, get_validity_mask
from streamrare.counting.columns import iter_arrow_chunks
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hashing import hash_symbols
from streamrare.errors import InputError
from streamrare.joint.composition import LABEL_BITS, LABEL_MASK, JointCounts, JointEstimate
from streamrare.joint.dictionary import DictionaryEncoder, SymbolDictionary
from streamrare.joint.pair_counts import PairCounts
from streamrare.joint.smoothing import POOLED, Estimator, EstimatorName
from streamrare.prefetch import prefetch_items

_SLICE_ROWS = 1 << 16


def estimate_joint(
    x: Any,
    y: Any,
    *,
    labels: int | Iterable[Any] | None = None,
    estimator: EstimatorName | Estimator = POOLED,
) -> JointEstimate:
    """Estimate the joint distribution of `x` and `y`, where `y` is null in the events that have no label.

    The arguments and errors are those of `JointCounter.update` and `JointCounter.estimate`.

    >>> joint = estimate_joint(["/cart", "/cart", "/cart", "/home"], ["timeout", None, None, "ok"])
    >>> joint.probability("/cart", "timeout"), joint.probability("/cart", "ok")
    (0.5625, 0.1875)
    """
    counter = JointCounter()
    counter.update(x, y)
    return counter.estimate(labels=labels, estimator=estimator)


class JointCounter:
    """Counts each x and each pair (x, y), in memory proportional to the distinct pairs. It can be pickled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._x_encoder, self._y_encoder = DictionaryEncoder(), DictionaryEncoder()
        self._x_events = np.zeros(0, np.int64)
        self._pairs = PairCounts()

    def update(self, x: Any, y: Any) -> None:
        """Count the rows of two columns: Arrow arrays or streams, NumPy, pandas, Polars, or lists.

        Args:
            x: The values. A value is identified by its text, and a row with a null is skipped.
            y: The labels. A row with a null or NaN is unlabelled.

        Raises:
            InputError: If the columns differ in length, or either is not a single column.
        """
        if isinstance(x, Sized) and isinstance(y, Sized) and len(x) != len(y):
            raise InputError(
                f"x has {len(x):,} rows and y has {len(y):,}: give y a null for each missing label."
            )
        slices = ((xs, hash_symbols(xs), ys, hash_symbols(ys)) for xs, ys in _iter_aligned_slices(x, y))
        is_large = isinstance(x, Sized) and len(x) > 4 * _SLICE_ROWS
        with self._lock:
            for hashed in prefetch_items(slices) if is_large else slices:
                self._count_slice(*hashed)

    def merge(self, other: JointCounter) -> Self:
        """Add the events of `other`, which is not modified.

        Returns:
            This counter.

        Raises:
            InputError: If `other` is not a `JointCounter`.
        """
        if not isinstance(other, JointCounter):
            raise InputError(f"other must be a JointCounter, got a {type(other).__name__}.")
        self._add_counts(other._copy_counts())
        return self

    def estimate(
        self, *, labels: int | Iterable[Any] | None = None, estimator: EstimatorName | Estimator = POOLED
    ) -> JointEstimate:
        """Estimate from the events so far. Later updates do not change the result.

        Args:
            labels: The values that y can take, or their number. By default they are those seen.
            estimator: "pooled" shrinks each x's labels toward the distribution of all labels, and "minimax"
                toward the uniform one. See `smoothing` for the other names and for a function.

        Raises:
            InputError: If `estimator` is unknown, or a label that was seen is not among `labels`.
        """
        return JointEstimate(self._copy_counts(), labels, estimator)

    def __getstate__(self) -> dict[str, Any]:
        counts = self._copy_counts()
        return {
            "x_values": counts.x_dictionary.values,
            "y_values": counts.y_dictionary.values,
            "x_events": counts.x_events,
            "pairs": counts.pairs,
            "pair_events": counts.pair_events,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        JointCounter.__init__(self)
        xs, ys = (SymbolDictionary(hash_symbols(state[key]), state[key]) for key in ("x_values", "y_values"))
        self._add_counts(JointCounts(xs, ys, state["x_events"], state["pairs"], state["pair_events"]))

    def _copy_counts(self) -> JointCounts:
        with self._lock:
            xs, ys = self._x_encoder.build_dictionary(), self._y_encoder.build_dictionary()
            return JointCounts(xs, ys, self._x_events[: len(xs)].copy(), *self._pairs.flush_counts())

    def _add_counts(self, counts: JointCounts) -> None:
        with self._lock:
            x_codes = self._encode_x(counts.x_dictionary.values, counts.x_dictionary.keys, None)
            y_codes = self._y_encoder.encode_symbols(counts.y_dictionary.values, counts.y_dictionary.keys)
            self._x_events[x_codes] += counts.x_events
            pairs = x_codes[counts.pairs >> LABEL_BITS] << LABEL_BITS | y_codes[counts.pairs & LABEL_MASK]
            self._pairs.add_counts(pairs, counts.pair_events)

    def _encode_x(self, x: Column, keys: UInt64Array, rows: Int64Array | None) -> Int64Array:
        codes = self._x_encoder.encode_symbols(x, keys, rows)
        if self._x_encoder.size > len(self._x_events):
            self._x_events = np.append(self._x_events, np.zeros(self._x_encoder.size, np.int64))
        return codes

    def _count_slice(self, x: Column, x_keys: UInt64Array, y: Column, y_keys: UInt64Array) -> None:
        rows = np.flatnonzero(get_validity_mask(x)) if x.null_count else None
        x_codes = self._encode_x(x, x_keys, rows)
        np.add.at(self._x_events, x_codes, 1)
        if y.null_count:
            labelled = np.flatnonzero(get_validity_mask(y) if rows is None else get_validity_mask(y)[rows])
            x_codes, rows = x_codes[labelled], labelled if rows is None else rows[labelled]
        self._pairs.add_events(x_codes << LABEL_BITS | self._y_encoder.encode_symbols(y, y_keys, rows))


def _iter_aligned_slices(x: Any, y: Any) -> Iterator[tuple[Column, Column]]:
    """Yield slices of equal length, however the two columns are chunked."""
    x_chunks, y_chunks = _iter_column_chunks(x), _iter_column_chunks(y)
    xs, ys = next(x_chunks, None), next(y_chunks, None)
    while xs is not None and ys is not None:
        # A dictionary is hashed again for each slice, so a slice is at least as long as it.
        dictionary_size = max(len(c.dictionary) if isinstance(c, pa.DictionaryArray) else 0 for c in (xs, ys))
        row_count = min(len(xs), len(ys), max(_SLICE_ROWS, dictionary_size))
        yield xs[:row_count], ys[:row_count]
        xs = xs[row_count:] if row_count < len(xs) else next(x_chunks, None)
        ys = ys[row_count:] if row_count < len(ys) else next(y_chunks, None)
    if xs is not None or ys is not None:
        shorter, longer = ("x", "y") if xs is None else ("y", "x")
        raise InputError(f"{shorter} ended before {longer}; the rows up to its end were counted.")


def _iter_column_chunks(values: Any) -> Iterator[Column]:
    for chunk in iter_arrow_chunks(values):
        if isinstance(chunk, pa.StructArray):
            raise InputError(f"x and y must be one column each, got {chunk.type.num_fields}.")
        if len(chunk):
            yield chunk
