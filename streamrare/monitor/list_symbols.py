"""Counting a field whose value is a list, as `keys` is: each item is one event."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import take_rows, view_numbers
from streamrare.formats.batch import Projection, RowStatus
from streamrare.monitor.rows import encode_lists, wrap_numbers


@dataclass(frozen=True, slots=True)
class FlattenedLists:
    projection: Projection
    """One row per item. A list that repeats within a step is flattened once, with a weight."""
    source_rows: NDArray[np.intp]
    """For each item, the first row that has it in its step."""
    _run_of_row: NDArray[np.intp]
    _run_of_item: NDArray[np.intp]

    def map_new_items(self, is_new: NDArray[np.bool_]) -> tuple[Any, NDArray[np.bool_]]:
        """Return one item per original row, a new one if it has any, and which of those are new."""
        item_of_run = np.zeros(int(self._run_of_row.max()) + 1, np.int32)
        item_of_run[self._run_of_item] = np.arange(len(is_new))
        item_of_run[self._run_of_item[is_new]] = np.flatnonzero(is_new)
        items = item_of_run[self._run_of_row]
        return pa.DictionaryArray.from_arrays(wrap_numbers(items), self.projection.symbols), is_new[items]


def flatten_lists(projection: Projection, steps: NDArray[np.int64] | None) -> FlattenedLists:
    """Flatten `projection.symbols`. `steps` numbers each row's step; with None, no two rows are combined."""
    lists = encode_lists(projection.symbols)
    is_counted = projection.statuses == 0
    offsets = view_numbers(lists.dictionary.offsets, np.int32).astype(np.intp)
    # An uncounted row or an empty list becomes one null item, so that every row is accounted for.
    starts, lengths = np.append(offsets[:-1], -1), np.append(np.diff(offsets), 0)
    codes = np.where(is_counted, view_numbers(lists.indices, np.int32), len(lists.dictionary))
    statuses = np.where(is_counted & (lengths[codes] == 0), np.uint8(RowStatus.MISSING), projection.statuses)
    starts[lengths == 0], lengths = -1, np.maximum(lengths, 1)
    first_rows = run_of_row = np.arange(len(codes))
    if steps is not None and projection.groups is None and not statuses.any():
        runs = (steps - steps[0]) * len(lists.dictionary) + codes
        encoded = wrap_numbers(runs).dictionary_encode()
        run_of_row = view_numbers(encoded.indices, np.int32).astype(np.intp)
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(run_of_row), prepend=-1))
    weights = np.bincount(run_of_row, projection.weights).astype(np.int64)
    starts, lengths = starts[codes[first_rows]], lengths[codes[first_rows]]
    run_of_item = np.repeat(np.arange(len(first_rows)), lengths)
    items = np.arange(len(run_of_item)) + (starts - np.cumsum(lengths) + lengths)[run_of_item]
    values = lists.dictionary.values
    values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    source_rows = first_rows[run_of_item]
    flattened = Projection(
        take_rows(values, items % len(values)),
        None if projection.groups is None else take_rows(projection.groups, source_rows),
        statuses[source_rows],
        weights[run_of_item],
    )
    return FlattenedLists(flattened, source_rows, run_of_row, run_of_item)
