"""Prometheus's text format as Arrow batches, with one row for each series."""

import io
from collections.abc import Iterator

import msgspec
import pyarrow as pa
from prometheus_client.parser import text_fd_to_metric_families

from streamrare.sources.prometheus.client import ScrapeError

MAX_SERIES_BYTES = 64 << 10
_BATCH_ROWS = 1 << 14
_BATCH_CELLS = 1 << 20
"""Limits rows times columns, where there are very many label names."""


def parse_exposition(body: io.BytesIO) -> Iterator[pa.RecordBatch]:
    """Yield the series in `body` as the columns `metric`, `series` and `labels.NAME`.

    Raises:
        ScrapeError: A line is malformed or too long.
    """
    rows: list[dict[str, str]] = []
    column_names: dict[str, None] = {}
    for row in _parse_series(body):
        rows.append(row)
        column_names.update(dict.fromkeys(row))
        if len(rows) >= _BATCH_ROWS or len(rows) * len(column_names) >= _BATCH_CELLS:
            yield _build_batch(rows, list(column_names))
            rows, column_names = [], {}
    if rows:
        yield _build_batch(rows, list(column_names))


def _parse_series(body: io.BytesIO) -> Iterator[dict[str, str]]:
    for line_number, line in enumerate(body, 1):
        if (line := line.strip()).startswith(b"#"):
            continue  # given a TYPE, the parser renames counters and buffers whole families
        if len(line) > MAX_SERIES_BYTES:
            raise ScrapeError(f"line {line_number} exceeds the limit of {MAX_SERIES_BYTES >> 10} KiB")
        try:
            families = list(text_fd_to_metric_families(io.StringIO(line.decode(errors="backslashreplace"))))
        except ValueError, LookupError:
            raise ScrapeError(f"line {line_number} is not in Prometheus's text format") from None
        for family in families:
            for sample in family.samples:
                # An empty label is the same as an absent one, and the order of labels has no meaning.
                labels = sorted(label for label in sample.labels.items() if label[1])
                selector = ",".join(
                    [f"{name}={msgspec.json.encode(value).decode()}" for name, value in labels]
                )
                row = {"metric": sample.name, "series": f"{sample.name}{{{selector}}}"}
                yield row | {f"labels.{name}": value for name, value in labels}


def _build_batch(rows: list[dict[str, str]], column_names: list[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(rows, pa.schema([(name, pa.string()) for name in column_names]))
