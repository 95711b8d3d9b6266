"""Scanner primitives: searching within a line, and storing the span of a value.

A span is three integers: start, end and how the text is escaped. One that ends at 0 is an absent value.
Constants are NumPy scalars because numba compiles a function anew for each plain literal passed to it.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamrare.formats.batch import RowStatus
from streamrare.jit import jit_inline

type Bytes = NDArray[np.uint8]
type Spans = NDArray[np.int32]

PLAIN, BACKSLASHED, DOUBLED_QUOTES, SPACED_JSON = cast(list[int], list(np.arange(4)))
TAB, NEWLINE, RETURN, SPACE, QUOTE, BACKSLASH, COMMA, DASH, DOT, COLON, EQUALS, OPEN, CLOSE = cast(
    list[int], list(np.frombuffer(b'\t\n\r "\\,-.:=[]', np.uint8))
)
MALFORMED = int(RowStatus.MALFORMED)
NO_ROW = 255
"""A status that drops the row: the line is blank, a header or a comment."""

BLOCK = 32
_BLOCK_TYPE = ir.VectorType(ir.IntType(8), BLOCK)
BLANKS = sum(1 << code for code in b" \t\r")


def _emit_address(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: Any) -> Any:
    """Emit the address of `array[index:index + length]`, with a bounds check under NUMBA_BOUNDSCHECK."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for edge in (index, builder.add(index, length)):
            cgutils.do_boundscheck(context, builder, edge, builder.add(view.nitems, index.type(1)))
    return builder.gep(view.data, [index])


def _emit_block(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    address = _emit_address(context, builder, kind, array, index, index.type(BLOCK))
    return builder.load(builder.bitcast(address, _BLOCK_TYPE.as_pointer()), align=1)


def _emit_comparison_mask(builder: Any, operator: str, left: Any, right: Any) -> Any:
    mask = builder.bitcast(builder.icmp_unsigned(operator, left, right), ir.IntType(BLOCK))
    return builder.zext(mask, ir.IntType(64))


def _type_match_block(_: Any, data: Any, index: Any, code: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_BLOCK_TYPE(None), values[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BLOCK)(None))
        return _emit_comparison_mask(
            builder, "==", _emit_block(context, builder, data, *values[:2]), broadcast
        )

    return types.int64(data, types.int64, types.uint8), generate_code


def _type_match_digits(_: Any, data: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        digits = builder.sub(_emit_block(context, builder, data, *values), _BLOCK_TYPE([ord("0")] * BLOCK))
        return _emit_comparison_mask(builder, "<", digits, _BLOCK_TYPE([10] * BLOCK))

    return types.int64(data, types.int64), generate_code


def _type_compare_blocks(_: Any, left: Any, left_index: Any, right: Any, right_index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        blocks = (
            _emit_block(context, builder, left, *values[:2]),
            _emit_block(context, builder, right, *values[2:]),
        )
        return _emit_comparison_mask(builder, "==", *blocks)

    return types.int64(left, types.int64, right, types.int64), generate_code


def _type_copy_bytes(_: Any, target: Any, to: Any, source: Any, start: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        into = _emit_address(context, builder, target, values[0], values[1], values[4])
        origin = _emit_address(context, builder, source, values[2], values[3], values[4])
        cgutils.raw_memcpy(builder, into, origin, values[4], 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64, types.int64), generate_code


def _type_load_byte(_: Any, data: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, data, values[0], values[1], values[1].type(1))
        return builder.zext(builder.load(address), ir.IntType(64))

    return types.int64(data, types.int64), generate_code


load_byte = cast(Callable[[Bytes, int], int], intrinsic(_type_load_byte))
"""`load_byte(data, i)`: `data[i]` with no test for a negative index. The caller checks bounds."""

load_integer = cast(Callable[[NDArray[np.int32], int], int], load_byte)
"""`load_integer(array, i)`: likewise, the non-negative element at the flat index `i`."""

match_block = cast(Callable[[Bytes, int, int], int], intrinsic(_type_match_block))
"""`match_block(data, i, code)`: one bit for each of the BLOCK bytes from `data[i]`.
The caller checks bounds."""

match_digits = cast(Callable[[Bytes, int], int], intrinsic(_type_match_digits))
"""`match_digits(data, i)`: like `match_block`, for the ASCII digits."""

compare_blocks = cast(Callable[[Bytes, int, Bytes, int], int], intrinsic(_type_compare_blocks))
"""`compare_blocks(left, i, right, j)`: one bit for each equal byte. The caller checks bounds."""

copy_bytes = cast(Callable[[Bytes, int, Bytes, int, int], None], intrinsic(_type_copy_bytes))
"""`copy_bytes(target, to, source, start, length)`. The caller checks bounds."""

count_trailing_zeros = cast(Callable[[int], int], trailing_zeros)


@jit_inline
def get_bounds(lines: Spans, row: int) -> tuple[int, int]:
    return lines[row, 0] + 0, lines[row, 1] + 0  # the sum widens them to 64 bits


@jit_inline
def find_either(data: Bytes, index: int, end: int, one: int, other: int) -> int:
    """Return the index of the first `one` or `other` in `data[index:end]`, or `end`."""
    while index < end and index + BLOCK <= len(data):
        found = match_block(data, index, one) | match_block(data, index, other)
        if found:
            return min(index + count_trailing_zeros(found), end)
        index += BLOCK
    while index < end and load_byte(data, index) != one and load_byte(data, index) != other:
        index += 1
    return min(index, end)


@jit_inline
def peek_byte(data: Bytes, index: int, end: int) -> int:
    """Return `data[index]`, or 0 from `end` on."""
    return load_byte(data, index) if index < end else 0


@jit_inline
def is_digit(code: int) -> bool:
    return 48 <= code <= 57


@jit_inline
def skip_digits(data: Bytes, index: int, end: int) -> int:
    if index + BLOCK <= len(data):
        index = min(index + count_trailing_zeros(~match_digits(data, index)), max(index, end))
    while is_digit(peek_byte(data, index, end)):
        index += 1
    return index


@jit_inline
def skip_spaces(data: Bytes, index: int, end: int) -> int:
    while index < end and load_byte(data, index) == SPACE:
        index += 1
    return index


@jit_inline
def skip_blanks(data: Bytes, index: int, end: int) -> int:
    """Return the index after any spaces, tabs and carriage returns."""
    while index < end and load_byte(data, index) <= SPACE and BLANKS >> load_byte(data, index) & 1:
        index += 1
    return index


@jit_inline
def starts_with(data: Bytes, index: int, end: int, text: Bytes) -> bool:
    same = 0
    while same < len(text) and index + same < end and load_byte(data, index + same) == load_byte(text, same):
        same += 1
    return same == len(text)


@jit_inline
def find_closing_quote(data: Bytes, index: int, end: int) -> tuple[int, int]:
    """Return the index of the next unescaped quote (or `end`), and the escape style of the text before it."""
    style = PLAIN
    while True:
        index = find_either(data, index, end, QUOTE, BACKSLASH)
        if index == end or load_byte(data, index) == QUOTE:
            return index, style
        style = BACKSLASHED
        index += 2


@jit_inline
def is_letter(code: int) -> bool:
    return 97 <= code | 32 <= 122


@jit_inline
def store_span(values: Spans, slot: int, row: int, start: int, end: int, style: int) -> None:
    """Store a span, unless `slot` is -1."""
    if slot >= 0:
        values[slot, row, 0] = start
        values[slot, row, 1] = end
        values[slot, row, 2] = style


@jit_inline
def store_nonempty_span(
    data: Bytes, values: Spans, slot: int, row: int, start: int, end: int, style: int
) -> None:
    """Store a span, unless it is empty or `-`."""
    if slot >= 0 and end > start and (end > start + 1 or load_byte(data, start) != DASH):
        store_span(values, slot, row, start, end, style)


def to_byte_array(text: bytes | memoryview) -> Bytes:
    """Return `text` as a read-only array, the type that kernels are compiled for."""
    return np.frombuffer(text, np.uint8)
