"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from streamrare.report.page import write_report


def run_report_command(
    series: Annotated[Path, typer.Argument(help="A .jsonl, .csv or .parquet series.")],
    output: Annotated[Path, typer.Option(metavar="PAGE", help="The HTML page to write.")],
) -> None:
    """Plot a series and its alerts on one self-contained page."""
    write_report(series, output)
