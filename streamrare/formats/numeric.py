"""Columns of text as numbers."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import Column, cast_to_text, get_validity_mask, view_numbers

NUMBER_PATTERN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def parse_numbers(column: Column) -> NDArray[np.float64]:
    """Return `column` as numbers, with NaN, which fails every comparison, where there is no number."""
    if not pa.types.is_integer(column.type):
        column = cast_to_text(column)
    try:
        column = column.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        is_numeric = pc.match_substring_regex(column, rf"^({NUMBER_PATTERN}|[+-]?(?i:inf|infinity))$")
        column = pc.if_else(is_numeric, column, pa.nulls(len(column), column.type)).cast(pa.float64())
    return np.where(get_validity_mask(column), view_numbers(column, np.float64), np.nan)
