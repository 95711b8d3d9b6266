"""Showing the result of `joint`."""

import sys
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import rich
lazy from rich.table import Column, Table
lazy from rich.text import Text

from streamrare.escaping import shorten_text
from streamrare.joint.composition import JointEstimate

_BATCH_ROWS = 1 << 14
_MAX_VALUE_WIDTH = 60


class _Row(msgspec.Struct, gc=False):
    x: str
    y: str | None
    events: int
    labels: int
    conditional: float
    probability: float


def print_json(result: JointEstimate, top: int | None) -> None:
    encoder = msgspec.json.Encoder()
    for rows in _iter_rows(result, top):
        sys.stdout.buffer.write(encoder.encode_lines(rows))
    sys.stdout.buffer.flush()


def print_table(result: JointEstimate, top: int, field: str, label: str) -> None:
    names = (Column(Text(shorten_text(name, _MAX_VALUE_WIDTH)), overflow="fold") for name in (field, label))
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("Seen", "Conditional", "Probability"))
    table = Table(*names, *numbers, box=None, pad_edge=False)
    for rows in _iter_rows(result, top):
        for row in rows:
            others = "(the other label)" if row.labels == 1 else f"(mean of {row.labels:,} others)"
            table.add_row(
                Text(shorten_text(row.x, _MAX_VALUE_WIDTH)),
                Text(others, "dim") if row.y is None else Text(shorten_text(row.y, _MAX_VALUE_WIDTH)),
                *(f"{row.events:,}", f"{row.conditional:#.3g}", f"{row.probability:#.3g}"),
            )
    summary = (
        f"Events: {result.events:,}, of which {result.labelled:,} labelled. "
        f"Distinct values: {result.distinct:,}. Labels: {result.labels:,}."
    )
    if table.row_count:
        rich.get_console().print(table)
    rich.get_console().print(Text(summary))
    if table.row_count == top:
        rich.get_console().print(Text(f"These are the {top:,} likeliest rows; --top sets how many.", "dim"))


def _iter_rows(result: JointEstimate, top: int | None) -> Iterator[list[_Row]]:
    table = result.table()
    if top:
        # Batch by batch first, since taking rows from a whole table copies all of it.
        candidates = [_select_top_rows(batch, top) for batch in table.to_batches()]
        table = _select_top_rows(pa.Table.from_batches(candidates, table.schema), top)
    for batch in table.to_batches(_BATCH_ROWS):
        x, y, *numbers = batch.columns
        yield list(
            map(
                _Row,
                _decode_texts(x),
                _decode_texts(y),
                *(column.to_pylist() for column in numbers),
                strict=True,
            )
        )


def _select_top_rows(rows: Any, top: int) -> Any:
    if not len(rows):
        return rows
    return rows.take(pc.select_k_unstable(rows, min(top, len(rows)), [("probability", "descending")]))


def _decode_texts(column: Any) -> list[Any]:
    values = column.dictionary_decode().cast(pa.large_binary()).to_pylist()
    return [None if value is None else value.decode(errors="backslashreplace") for value in values]
