"""Arrow arrays of any layout as 64-bit keys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import cast_to_text, join_texts, view_integers
from streamrare.counting import hash_kernels
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.errors import InputError

_OFFSET_TYPES: dict[int, np.dtype[Any]] = {
    pa.binary().id: np.dtype(np.int32),
    pa.string().id: np.dtype(np.int32),
    pa.large_binary().id: np.dtype(np.int64),
    pa.large_string().id: np.dtype(np.int64),
}
_BYTE = np.dtype(np.uint8)
_MAX_VIEW_BUFFERS = 8
"""With more, one pass per buffer would cost more than a copy."""


@dataclass(frozen=True, slots=True)
class DictionaryKeys:
    """Represents the array `keys[codes]` where keys are few, so that each is looked up only once."""

    keys: UInt64Array
    codes: Int64Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> DictionaryKeys:
        return DictionaryKeys(self.keys, self.codes[rows])

    def __array__(self, *_: Any, **__: Any) -> UInt64Array:
        return self.keys.take(self.codes, mode="clip")

    def aggregate_keys(self) -> tuple[UInt64Array, UInt64Array]:
        """Return the keys that occur, and their counts."""
        codes, counts = self.codes.view(), np.zeros(len(self.keys), np.uint64)
        codes.flags.writeable = False
        hash_kernels.count_codes(codes, counts)
        return self.keys[counts != 0], counts[counts != 0]


def hash_encoded_symbols(symbols: pa.Array[Any]) -> UInt64Array | DictionaryKeys:
    """As `hash_symbols`, but a small dictionary stays encoded."""
    if isinstance(symbols, pa.DictionaryArray) and 0 < 4 * len(symbols.dictionary) < len(symbols):
        return DictionaryKeys(hash_symbols(symbols.dictionary), view_integers(symbols.indices))
    return hash_symbols(symbols)


def hash_symbols(symbols: pa.Array[Any]) -> UInt64Array:
    """Return one key per row, equal for rows of equal text. The key of a null is arbitrary."""
    keys = np.empty(len(symbols), np.uint64)
    write_keys(symbols, keys)
    return keys


def write_keys(symbols: pa.Array[Any], keys: UInt64Array) -> None:
    """As `hash_symbols`, into `keys`, which has one element per row."""
    kind = symbols.type
    if (offset_type := _OFFSET_TYPES.get(kind.id)) and len(keys):
        _, offsets, data = symbols.buffers()
        hash_kernels.hash_texts(_view_buffer(data), _view_buffer(offsets, offset_type), symbols.offset, keys)
    elif symbols.null_count == len(keys):
        keys.fill(1)
    elif pa.types.is_integer(kind):
        hash_kernels.hash_integers(view_integers(symbols), pa.types.is_signed_integer(kind), keys)
    elif kind in (pa.binary_view(), pa.string_view()):
        _write_view_keys(symbols, keys)
    elif isinstance(symbols, pa.DictionaryArray):
        if len(symbols.dictionary) > 2 * len(keys) and symbols.dictionary.type.id in _OFFSET_TYPES:
            write_keys(symbols.dictionary_decode(), keys)
        else:
            hash_symbols(symbols.dictionary).take(view_integers(symbols.indices), mode="clip", out=keys)
    else:
        try:
            text = (
                join_texts(symbols.flatten())
                if isinstance(symbols, pa.StructArray)
                else cast_to_text(symbols)
            )
        except pa.ArrowException:
            raise InputError(f"A value of type {kind} cannot be a symbol: convert it to text.") from None
        write_keys(text, keys)


def combine_column_keys(symbols: pa.StructArray) -> UInt64Array:
    """Return the composite keys that counters pickled by release 0.1.0 hold."""
    keys = np.ones(len(symbols), np.uint64)
    for column in symbols.flatten():
        hash_kernels.combine_keys(keys, hash_symbols(column))
    return keys


def _write_view_keys(symbols: pa.Array[Any], keys: UInt64Array) -> None:
    _, view_buffer, *data_buffers = symbols.buffers()
    views = _view_buffer(view_buffer)[16 * symbols.offset : 16 * (symbols.offset + len(keys))]
    hash_kernels.hash_views(views, views, -1, keys)
    if data_buffers:
        words = views.view(np.int32).reshape(-1, 4)
        used = words[:, 2][words[:, 0] > 12]
        first, last = max(used.min(initial=len(data_buffers)), 0), used.max(initial=-1)
        numbers = range(first, min(last + 1, len(data_buffers)))
        if len(numbers) > _MAX_VIEW_BUFFERS:
            write_keys(symbols.cast(pa.large_binary()), keys)
            return
        for number in numbers:
            hash_kernels.hash_views(views, _view_buffer(data_buffers[number]), number, keys)


def _view_buffer(buffer: pa.Buffer | None, dtype: np.dtype[Any] = _BYTE) -> Any:
    """The view is always read-only, so that each kernel is compiled once."""
    memory: Any = buffer or b""
    view: Any = np.frombuffer(memory, dtype, len(memory) // dtype.itemsize)
    view.setflags(False)  # write=False, which is slower as a keyword
    return view
