"""A caller's table as Arrow record batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from streamrare.counting.columns import convert_values
from streamrare.errors import InputError

_MAX_BATCH_ROWS = 1 << 17


def iter_record_batches(table: Any) -> Iterator[pa.RecordBatch]:
    """Yield the rows of an Arrow, pandas or Polars table, a dict of columns or a list of dicts, in order."""
    try:
        if hasattr(table, "iloc") and table.ndim == 2:
            has_time_index = table.index.dtype.kind == "M" and table.index.name not in table.columns
            table = dict((table.reset_index() if has_time_index else table).items())
        if isinstance(table, list):
            names = dict.fromkeys(name for row in table for name in row.keys())  # noqa: SIM118
            table = {name: [row.get(name) for row in table] for name in names}
        if isinstance(table, Mapping):
            table = pa.table({str(name): convert_values(values) for name, values in table.items()})
        batches = [table] if isinstance(table, pa.RecordBatch) else pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, TypeError, AttributeError) as error:
        raise InputError(f"batch must be an Arrow, pandas or Polars table: {error}") from None
    for batch in batches:
        for start in range(0, len(batch), _MAX_BATCH_ROWS):
            part = batch.slice(start, _MAX_BATCH_ROWS)
            # Rows may be buffered, and these columns may be views of NumPy arrays that the caller reuses.
            columns = [pa.concat_arrays([c]) if pa.types.is_primitive(c.type) else c for c in part.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=part.schema)
