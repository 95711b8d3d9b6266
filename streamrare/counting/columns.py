"""Converts a caller's values and counts to Arrow and NumPy arrays."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamrare.arrow_text import cast_to_text
from streamrare.counting.fingerprint import UInt64Array
from streamrare.counting.payload import check_event_count
from streamrare.errors import InputError


def iter_arrow_chunks(values: Any) -> Iterator[pa.Array[Any]]:
    """Yield the rows in order, with None and NaN as nulls. Several columns make a struct, null if any is."""
    for chunk in _iter_chunks(values):
        yield _normalize_nulls(chunk)


def convert_values(values: Any) -> pa.ChunkedArray[Any]:
    """Return one list, NumPy or pandas column as Arrow. Values of mixed types become their text."""
    array = _convert_sequence(values)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def split_counts(batch: Any, counts: Any) -> tuple[Any, Any]:
    """Separate a Mapping or a `value_counts()` result into values and counts; return others unchanged."""
    if counts is not None:
        return batch, counts
    if isinstance(batch, Mapping):
        values = list(batch)
        if values and all(isinstance(value, tuple) for value in values):
            return _build_table(zip(*values, strict=True)), list(batch.values())
        return values, list(batch.values())
    if hasattr(batch, "iloc") and batch.ndim == 1:
        if _is_value_counts(batch):
            return batch.index.to_frame(), batch
    elif isinstance(batch, pa.StructArray) and batch.type.names == ["values", "counts"]:
        return batch.field("values"), batch.field("counts")
    elif hasattr(batch, "get_column") and batch.width > 1 and str(batch.schema.get("count")) == "UInt32":
        return batch.drop("count"), batch.get_column("count")  # the result of value_counts() in Polars
    return batch, None


def _is_pandas_column(values: Any) -> bool:
    return hasattr(type(values), "is_monotonic_decreasing")  # on an instance, the property would scan it


def _is_value_counts(series: Any) -> bool:
    """pandas names the result of `value_counts()` "count", indexes it by value and sorts it descending."""
    index = series.index
    if series.name != "count" or type(index).__name__ == "RangeIndex" or not index.is_unique:
        return False
    if any(index.names) or index.dtype.kind not in "iu" or series.is_monotonic_decreasing:
        return True
    raise InputError(
        "A Series named 'count' with an integer index may hold counts or symbols: "
        "call update(series.index, counts=series) or update(series.to_numpy())."
    )


def convert_counts(counts: Any, row_count: int) -> UInt64Array:
    """Validate the `counts` of `row_count` values."""
    chunks = list(iter_arrow_chunks(counts))
    arrays = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
    try:
        numbers = np.concatenate([np.empty(0), *(array.astype(np.float64) for array in arrays)])
    except TypeError, ValueError:
        raise InputError("counts must be non-negative integers, got values of another type.") from None
    if len(numbers) != row_count:
        raise InputError(f"counts must have one element per value, got {len(numbers):,} for {row_count:,}.")
    if not (is_valid := (numbers >= 0) & (numbers == np.floor(numbers))).all():
        raise InputError(f"counts must be non-negative integers, got {numbers[~is_valid][0]:g}.")
    check_event_count(numbers.sum())
    return numbers.astype(np.uint64)


def _build_table(columns: Iterable[Any]) -> pa.Table:
    arrays = list(map(_convert_sequence, columns))
    return pa.table(arrays, names=[str(index) for index in range(len(arrays))])


def _iter_chunks(values: Any) -> Iterator[pa.Array[Any]]:
    if isinstance(values, pa.Array):
        yield values
    elif isinstance(values, pa.ChunkedArray):
        yield from values.chunks
    elif isinstance(values, pa.RecordBatch):
        yield values.to_struct_array()
    elif isinstance(values, pa.Table | pa.RecordBatchReader):
        for batch in values.to_batches() if isinstance(values, pa.Table) else values:
            yield batch.to_struct_array()
    elif hasattr(values, "iloc") and values.ndim == 2:  # pandas would export its index as a column
        yield from _iter_chunks(_build_table(column for _, column in values.items()))
    elif isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"Symbols must be one-dimensional, got an array of shape {values.shape}.")
    elif isinstance(values, np.ndarray | list | tuple) or _is_pandas_column(values):
        yield from _iter_chunks(_convert_sequence(values))
    elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        yield from pa.chunked_array(values).chunks
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes):
        for rows in batched(values, 1 << 16, strict=False):
            yield from _iter_chunks(rows)
    else:
        raise InputError(
            f"Expected a batch of symbols, such as a list, not a single {type(values).__name__}."
        )


def _convert_sequence(values: Any) -> Any:
    try:
        array = pa.array(values, from_pandas=True)
        # Arrow would round large integers that share a list with floats, or make True a 1.0.
        if not (pa.types.is_floating(array.type) and isinstance(values, list | tuple)):
            return array
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        pass
    return pa.array([_encode_value(value) for value in values], pa.large_binary())


def _encode_value(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**63):
        return b"%d" % value
    try:
        return cast_to_text(pa.array([value], from_pandas=True))[0].as_py()  # type: ignore[no-any-return]
    except pa.ArrowException, TypeError:
        raise InputError(f"A {type(value).__name__} cannot be a symbol: convert it to text.") from None


def _normalize_nulls(array: pa.Array[Any]) -> pa.Array[Any]:
    """Move every kind of missing value into the array's own validity bitmap."""
    if isinstance(array, pa.StructArray):
        columns = [_normalize_nulls(column) for column in array.flatten()]
        if not columns:
            raise InputError("The table has no column to count.")
        if len(columns) == 1:
            return columns[0]
        is_null = np.logical_or.reduce([np.asarray(column.is_null()) for column in columns])
        return pa.StructArray.from_arrays(
            columns, [f.name for f in array.type], mask=pa.array(is_null, pa.bool_())
        )
    if isinstance(array, pa.DictionaryArray) and array.dictionary.null_count:
        return array.dictionary_decode()
    if isinstance(array, pa.RunEndEncodedArray):
        return _normalize_nulls(pc.run_end_decode(array))
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)  # type: ignore[no-any-return]
    return array
