"""Arrow columns as the kernels and the compute functions need them.

Columns are built from buffers here, because `pyarrow.array` imports pandas wherever that is installed.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

type Column = pa.Array[Any]
type Columns = dict[str, Column]


def assemble_array(kind: pa.DataType, length: int, *buffers: Any, null_count: int = -1) -> Column:
    wrapped: list[Any] = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(kind, length, wrapped, null_count)


def build_binary_array(values: list[bytes | None]) -> Column:
    offsets = np.cumsum([0, *(len(value or b"") for value in values)], dtype=np.int32)
    bits = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    return assemble_array(pa.binary(), len(values), bits, offsets, b"".join(filter(None, values)))


def take_rows(column: Column, rows: NDArray[np.integer]) -> Column:
    indices: Any = assemble_array(pa.int64(), len(rows), None, np.ascontiguousarray(rows, np.int64))
    plain_type = _replace_view_types(column.type)
    return (column if plain_type == column.type else column.cast(plain_type)).take(indices)


def coalesce_columns(*columns: Column) -> Column:
    """Return, for each row, the first value of `columns` that is not null."""
    return pc.coalesce(*columns)  # type: ignore[return-value]


@cache
def _replace_view_types(data_type: Any) -> Any:
    """Arrow cannot take rows from string views, which Polars also uses inside structs and lists."""
    if data_type in (pa.string_view(), pa.binary_view()):
        return pa.string() if data_type == pa.string_view() else pa.binary()
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in data_type])
    if (
        pa.types.is_list(data_type)
        or pa.types.is_large_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    ):
        item_type = _replace_view_types(data_type.value_type)
        return data_type if item_type == data_type.value_type else pa.large_list(item_type)
    return data_type


def _unpack_bits(buffer: Any, column: Column) -> NDArray[np.bool_]:
    bits = np.frombuffer(buffer, np.uint8)[column.offset // 8 :]
    skipped = column.offset % 8
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def get_validity_mask(column: Column) -> NDArray[np.bool_]:
    """Which rows are not null."""
    if isinstance(column, pa.DictionaryArray) and column.dictionary.null_count:
        return get_true_mask(column.is_valid())
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return _unpack_bits(column.buffers()[0], column)


def get_true_mask(column: Column) -> NDArray[np.bool_]:
    """A boolean column, with null as false."""
    return _unpack_bits(column.buffers()[1] or b"", column) & get_validity_mask(column)


def view_numbers[T: np.generic](column: Column, kind: type[T]) -> NDArray[T]:
    """A fixed-width column's values. Its null rows hold anything."""
    size = np.dtype(kind).itemsize
    return np.frombuffer(column.buffers()[1] or b"", kind, len(column), column.offset * size)


def view_integers(column: Column) -> NDArray[np.int64]:
    """Return an integer column of any width as read-only int64. Its null rows hold anything."""
    prefix = "i" if pa.types.is_signed_integer(column.type) else "u"
    values = view_numbers(column, np.dtype(f"{prefix}{column.type.byte_width}").type).astype(
        np.int64, copy=False
    )
    values.flags.writeable = False
    return values


def cast_to_text(column: Column) -> Column:
    """Return any column as plain binary. This defines the text of a value, and so which values are equal.

    The text does not depend on the storage type: an integral float has the text of the integer, and a time
    has no trailing zeros whatever its unit.
    """
    kind = column.type
    if kind == pa.binary():
        return column
    if isinstance(column, pa.DictionaryArray):
        return cast_to_text(column.dictionary).take(column.indices)
    if isinstance(column, pa.ExtensionArray):
        return cast_to_text(column.storage)
    if pa.types.is_floating(kind):
        column = _format_floats(column)
    elif pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        column = _format_times(column)
    elif pa.types.is_duration(kind):
        column = column.cast(pa.duration("ns")).cast(pa.string())
    elif not is_text(kind):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def _format_floats(column: Column) -> Any:
    numbers = view_numbers(column.cast(pa.float64()), np.float64)
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    is_integral = (integers == numbers) & (integers != 2**63 - 1) & get_validity_mask(column)
    validity = np.packbits(is_integral, bitorder="little")
    texts = assemble_array(pa.int64(), len(column), validity, integers).cast(pa.string())
    return texts if texts.null_count == column.null_count else pc.coalesce(texts, column.cast(pa.string()))


def _format_times(column: Column) -> Any:
    texts: Any = column.cast(pa.string())
    if column.type.unit == "s":
        return texts
    if not (zone := getattr(column.type, "tz", None)):
        return pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    zone_start = -len("Z" if zone == "UTC" else "+0100")
    times = pc.ascii_rtrim(pc.ascii_rtrim(pc.utf8_slice_codeunits(texts, 0, zone_start), "0"), ".")
    separator = build_binary_array([b""]).view(pa.string())[0]
    return pc.binary_join_element_wise(times, pc.utf8_slice_codeunits(texts, zone_start), separator)


def _escape_bars(text: Column) -> Any:
    data, offsets = get_binary_buffers(text)
    has_bars = (data[offsets[0] : offsets[-1]] == ord("|")).any()
    return pc.replace_substring(text, "|", "||") if has_bars else text


def join_texts(columns: Sequence[Column]) -> Column:
    """Return each row's composite symbol, `a | b`. Bars in a value are doubled, so the join is injective."""
    texts = [_escape_bars(cast_to_text(column)) for column in columns]
    joined: Column = pc.binary_join_element_wise(*texts, build_binary_array([b" | "])[0])
    return joined


def get_texts(column: Column, rows: NDArray[np.integer]) -> list[bytes]:
    """Return the text of a few `rows`, which must not be null."""
    return create_text_reader(column)(rows)


def create_text_reader(column: Column) -> Callable[[NDArray[np.integer]], list[bytes]]:
    """Return `get_texts` for `column`. Each call is cheap if the values are plain binary or string."""
    if isinstance(column, pa.DictionaryArray):
        read_values, codes = create_text_reader(column.dictionary), view_integers(column.indices)
        return lambda rows: read_values(codes[rows])
    if column.type not in (pa.binary(), pa.string()):
        return lambda rows: get_texts(cast_to_text(take_rows(column, rows)), np.arange(len(rows)))
    data, offsets = (array.data for array in get_binary_buffers(column))
    return lambda rows: [data[offsets[row] : offsets[row + 1]].tobytes() for row in rows.tolist()]


def is_text(kind: pa.DataType) -> bool:
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def get_binary_buffers(column: Column) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """A binary column's bytes and offsets, read-only."""
    _, offsets, text = column.buffers()
    data = np.frombuffer(text or b"", np.uint8)
    offset_values = np.frombuffer(offsets or bytes(4), np.int32)[column.offset :][: len(column) + 1]
    data.flags.writeable = offset_values.flags.writeable = False
    return data, offset_values
