"""`estimate_table`: one estimate for each column of a table, and for each group of its rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import take_rows
from streamrare.counting.columns import convert_values
from streamrare.counting.counter import SymbolCounter
from streamrare.errors import InputError
from streamrare.estimates.estimate import Method, estimate
from streamrare.estimates.result import COUNT_FIELDS, ESTIMATE_FIELDS

_SCHEMA = pa.schema(
    [
        ("field", pa.string()),
        *((name, pa.int64()) for name in COUNT_FIELDS),
        *((name, pa.float64()) for name in (*ESTIMATE_FIELDS, "sampling_rate")),
    ]
)
"""The method is an argument, and "method" is a likely name for a `group_by` column, so it is left out."""


def estimate_table(
    table: Any,
    field: str | Iterable[str] | None = None,
    *,
    group_by: str | Iterable[str] = (),
    count_field: str | None = None,
    method: Method = "auto",
) -> pa.Table:
    """Estimate each column of a table separately, within each group of rows.

    Args:
        table: An Arrow table or record batch, a pandas or Polars DataFrame, or a dict of columns.
        field: The columns to estimate; by default all but `group_by` and `count_field`.
        group_by: The columns whose values define the groups. A null is a value too.
        count_field: A column with the number of events that each row stands for.
        method: The `method` of `estimate`.

    Returns:
        An Arrow table with one row per group and field, groups in order of first occurrence. Its columns
        are those of `group_by`, then `field`, then the numbers of `Estimate.to_dict`.

    Raises:
        InputError: `table` is not a table, or a named column is missing or cannot be counted.

    >>> rows = {"service": ["cart", "cart", "auth"], "user": ["ann", "bob", "ann"]}
    >>> estimate_table(rows, group_by="service").select(["service", "field", "distinct"]).to_pylist()
    [{'service': 'cart', 'field': 'user', 'distinct': 2}, {'service': 'auth', 'field': 'user', 'distinct': 1}]
    """
    columns = _list_columns(table)
    group_names = _list_names(group_by)
    count_names = [] if count_field is None else [count_field]
    if field is None:
        field = [name for name in columns if name not in group_names + count_names]
    field_names = _list_names(field)
    for name in group_names:
        if name in _SCHEMA.names:
            raise InputError(f"The group_by column {name!r} has the name of a result column: rename it.")
    arrays = {name: _convert_column(columns, name) for name in (*group_names, *count_names, *field_names)}
    if len({len(array) for array in arrays.values()}) > 1:
        raise InputError("The columns of table must have equal lengths.")

    rows, first_rows = [], []
    for indices in _split_groups({name: arrays[name] for name in group_names}):
        selected = {
            name: array if indices is None else take_rows(array, indices) for name, array in arrays.items()
        }
        for name in field_names:
            counter = SymbolCounter()
            counter.update(selected[name], counts=None if count_field is None else selected[count_field])
            rows.append({"field": name} | estimate(counter, method).to_dict())
            first_rows.append(0 if indices is None else indices[0])
    result = pa.Table.from_pylist(rows, _SCHEMA)
    for position, name in enumerate(group_names):
        result = result.add_column(position, name, arrays[name].take(pa.array(first_rows, pa.int64())))
    return result


def _list_names(names: str | Iterable[str]) -> list[str]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    return list(dict.fromkeys(map(str, names))) if is_list else [str(names)]


def _list_columns(table: Any) -> dict[str, Any]:
    if hasattr(table, "items") and getattr(table, "ndim", 2) == 2:  # pandas would export its index too
        pairs = [(str(name), column) for name, column in table.items()]
    else:
        try:
            table = pa.table(table)
        except pa.ArrowException, TypeError, ValueError:
            raise InputError(
                f"table must be an Arrow, pandas or Polars table, got {type(table).__name__}."
            ) from None
        pairs = list(zip(table.column_names, table.columns, strict=True))
    if len(columns := dict(pairs)) < len(pairs):
        raise InputError("The columns of table must have distinct names.")
    return columns


def _convert_column(columns: dict[str, Any], name: str) -> pa.Array[Any]:
    if name not in columns:
        raise InputError(f"table has no column {name!r}. Its columns are {', '.join(map(repr, columns))}.")
    column = columns[name]
    if not hasattr(column, "__len__") or isinstance(column, str | bytes):
        raise InputError(f"The column {name!r} must be a list of values, got {type(column).__name__}.")
    if not isinstance(column, pa.ChunkedArray):
        column = convert_values(column)
    # Arrow cannot take rows from a view type, and 32-bit offsets could overflow in one array.
    if column.type in (pa.string(), pa.string_view()):
        column = column.cast(pa.large_string())
    elif column.type in (pa.binary(), pa.binary_view()):
        column = column.cast(pa.large_binary())
    array: pa.Array[Any] = column.combine_chunks()
    return array


def _split_groups(keys: dict[str, pa.Array[Any]]) -> Iterator[NDArray[np.int64] | None]:
    """Yield the ascending row indices of each group, or only None if there are no `keys`."""
    if not keys:
        yield None
        return
    table = pa.table([*keys.values(), np.arange(len(next(iter(keys.values()))))], [*keys, "field"])
    try:
        groups = table.group_by(list(keys), use_threads=False).aggregate([("field", "list")])
    except pa.ArrowException as error:
        raise InputError(f"The rows cannot be grouped by {', '.join(keys)}: {error}") from None
    yield from sorted((rows.values.to_numpy() for rows in groups.column(len(keys))), key=lambda rows: rows[0])
