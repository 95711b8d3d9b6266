"""The fields of single rows as dictionaries, raw at first and redacted before they are used or stored."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import cast_to_text, get_validity_mask
from streamrare.counting.examples import MAX_RAW_BYTES, RawExample, redact_example

_MAX_FIELD_COUNT = 100

redact_cached = lru_cache(maxsize=8192)(redact_example)


def read_row_contexts(rows: pa.RecordBatch) -> list[dict[str, RawExample]]:
    """Return the non-null values of each row, by field."""
    contexts: list[dict[str, RawExample]] = [{} for _ in range(rows.num_rows)]
    for field, column in zip(rows.schema.names, rows.columns, strict=True):
        column = cast_to_text(column)
        indices = np.flatnonzero(get_validity_mask(column)).tolist()
        values = (column.drop_null() if column.null_count else column).to_pylist()
        for index, value in zip(indices, values, strict=True):
            contexts[index][field] = value if len(value) <= MAX_RAW_BYTES else redact_example(value, field)
    return contexts


def redact_context(context: dict[str, RawExample]) -> dict[str, str]:
    """Return up to _MAX_FIELD_COUNT fields of a row, with their names and values redacted."""
    return {
        redact_cached(field.encode(), ""): redact_cached(context[field], field)
        for field in sorted(context)[:_MAX_FIELD_COUNT]
    }
