"""`joint`: the distribution of two fields, of which only some lines carry the second."""

import csv
import logging
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any

import typer
lazy import numpy as np
lazy import pyarrow as pa

from streamrare.cli.console import show_progress
from streamrare.cli.options import Json, add_options, load_command_config
from streamrare.config import schema
from streamrare.errors import InputError
lazy from streamrare.cli.joint_output import print_json, print_table
lazy from streamrare.config.settings import RunConfig
lazy from streamrare.escaping import escape_for_message
lazy from streamrare.formats.batch import Projection, RowStatus
lazy from streamrare.joint.counter import JointCounter
lazy from streamrare.joint.smoothing import resolve_estimator
lazy from streamrare.runtime.runner import iter_rows

_TABLE_ROWS = 20

Label = Annotated[
    list[str],
    typer.Option(metavar="NAME", help="The field that only some lines carry.", rich_help_panel="Input"),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B,...|N",
        help="The values a label can take, or their number.",
        show_default="those seen",
        rich_help_panel="Fit",
    ),
]
Estimator = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="pooled, minimax, laplace, krichevsky-trofimov or empirical.",
        rich_help_panel="Fit",
    ),
]
Top = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Only the likeliest rows, in order.",
        show_default=f"{_TABLE_ROWS}, or all as JSON",
        rich_help_panel="Output",
    ),
]


@add_options(schema.SelectionArguments, schema.InputArguments, schema.RangeArguments, exclude={"config"})
def run_joint_command(
    *, label: Label, labels: Labels = None, estimator: Estimator = "pooled", top: Top = None,
    json: Json = False, **options: Any,
) -> None:  # fmt: skip
    """Estimate how a field and a label go together, when only some lines have the label."""
    config = load_command_config(options)
    smoothing = resolve_estimator(estimator.strip().lower().replace("_", "-"))
    (by_field,) = config.monitors
    by_label = replace(
        by_field, name=f"{by_field.name} label", selection=replace(by_field.selection, field=tuple(label))
    )
    counter = _count_pairs(replace(config, monitors=(by_field, by_label)))
    result = counter.estimate(labels=_parse_labels(labels) if labels else None, estimator=smoothing)
    if json:
        print_json(result, top)
    else:
        print_table(result, top or _TABLE_ROWS, by_field.name, "+".join(label))


def _parse_labels(texts: list[str]) -> int | list[str]:
    try:
        values = [value.strip() for row in csv.reader(texts, skipinitialspace=True) for value in row]
    except csv.Error:
        raise InputError("--labels takes values with commas between them, on one line.") from None
    if len(values) == 1 and values[0].isdecimal():
        return int(values[0])
    return [value for value in values if value]


def _count_pairs(config: RunConfig) -> JointCounter:
    counter, status_counts = JointCounter(), np.zeros(len(RowStatus), np.int64)
    with show_progress() as progress, closing(iter_rows(config, progress)) as batches:
        for rows in batches:
            values, labels = rows.projections.values()
            if values.fields is not None or labels.fields is not None:
                names = ", ".join(map(escape_for_message, values.fields or labels.fields or ()))
                raise InputError(f"Name one field each with --field and --label, out of {names}.")
            counter.update(_mask_uncounted(values), _mask_uncounted(labels))
            status_counts += np.bincount(values.statuses, minlength=len(RowStatus))
    unusable = (RowStatus.MISSING, RowStatus.MALFORMED, RowStatus.OVERSIZE)
    if counts := [
        f"{status_counts[status]:,} {status.name.lower()}" for status in unusable if status_counts[status]
    ]:
        logging.getLogger(__name__).warning("Lines not counted: %s.", ", ".join(counts))
    return counter


def _mask_uncounted(projection: Projection) -> pa.Array[Any]:
    """Return the symbols, with a null in each row that is not counted."""
    symbols, is_uncounted = projection.symbols, projection.statuses != RowStatus.COUNTED
    if not is_uncounted.any():
        return symbols
    return pa.StructArray.from_arrays([symbols], ["symbol"], mask=pa.array(is_uncounted)).flatten()[0]
