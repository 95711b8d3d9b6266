"""Dictionary encoding: symbols numbered in order of first occurrence, with their text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import Column, cast_to_text, get_validity_mask, take_rows
from streamrare.counting.columns import iter_arrow_chunks
from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.counting.hash_table import HashTable
from streamrare.counting.hashing import hash_symbols
from streamrare.errors import InputError

MAX_CODE_COUNT = 2**31 - 1
_ONE = np.ones(1, np.uint64)


@dataclass(frozen=True, eq=False)
class SymbolDictionary:
    """The hash and the bytes of each symbol, by code."""

    keys: UInt64Array
    values: Column

    def __len__(self) -> int:
        return len(self.keys)

    def find_code(self, value: Any) -> int | None:
        """Return the code of `value`, or None if it is absent."""
        keys = hash_values([value])
        if not len(keys):
            raise InputError("x and y must not be null; marginal(x) gives the probability of x alone.")
        index = self.keys.searchsorted(keys[0], sorter=self._sort_order)
        is_found = index < len(self) and self.keys[self._sort_order[index]] == keys[0]
        return int(self._sort_order[index]) if is_found else None

    def decode_values(self) -> Column:
        """Return the values as strings, or as bytes if any is not UTF-8."""
        try:
            return self.values.cast(pa.large_string())
        except pa.ArrowInvalid:
            return self.values

    @cached_property
    def _sort_order(self) -> Int64Array:
        return self.keys.argsort()


class DictionaryEncoder:
    """Assigns the codes 0, 1, 2, ... to symbols as they occur."""

    def __init__(self) -> None:
        self.size = 0
        self._table = HashTable()  # a payload is the code plus one
        self._keys: list[UInt64Array] = [np.empty(0, np.uint64)]
        self._values: list[Column] = [pa.array([], pa.large_binary())]

    def encode_symbols(
        self, symbols: Column, keys: UInt64Array, rows: Int64Array | None = None
    ) -> Int64Array:
        """Return the codes of `rows`, or of all rows. `keys` holds the hash of every row of `symbols`."""
        keys = keys if rows is None else keys[rows]
        payloads = self._table.get_payloads(keys)
        (unknown_rows,) = (payloads == 0).nonzero()
        if len(unknown_rows):
            if self.size + len(unknown_rows) > MAX_CODE_COUNT:
                raise InputError(f"A joint distribution holds at most {MAX_CODE_COUNT:,} distinct values.")
            new_keys = keys[unknown_rows]
            first_rows = unknown_rows[self._table.update_payloads(new_keys, _ONE, np.uint64(0)) == 0]
            self._keys.append(keys[first_rows])
            values = take_rows(symbols, first_rows if rows is None else rows[first_rows])
            self._values.append(_cast_to_large_text(values))
            self._table.update_payloads(
                self._keys[-1], np.arange(self.size, self.size + len(first_rows), dtype=np.uint64)
            )
            self.size += len(first_rows)
            payloads[unknown_rows] = self._table.get_payloads(new_keys)
        payloads -= _ONE
        return payloads.view(np.int64)

    def build_dictionary(self) -> SymbolDictionary:
        """Return the symbols so far. Later calls of `encode_symbols` do not modify the result."""
        if len(self._keys) > 1:
            self._keys, self._values = [np.concatenate(self._keys)], [pa.concat_arrays(self._values)]
        return SymbolDictionary(self._keys[0], self._values[0])


def hash_values(values: Any) -> UInt64Array:
    """Return the hashes of those `values` that are not null."""
    keys = [hash_symbols(chunk)[get_validity_mask(chunk)] for chunk in iter_arrow_chunks(values)]
    return np.concatenate([np.empty(0, np.uint64), *keys])


def _cast_to_large_text(values: Column) -> Column:
    if isinstance(values, pa.DictionaryArray):  # its dictionary may be far larger than these rows
        values = take_rows(values.dictionary, np.asarray(values.indices))
    return values if values.type == pa.large_binary() else cast_to_text(values).cast(pa.large_binary())
