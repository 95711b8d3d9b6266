"""`compare`: what changed between two inputs, or at a time."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import msgspec

from streamrare.cli.console import show_progress
from streamrare.cli.options import READ_GROUPS, DaskAddress, Json, add_options, load_command_config
from streamrare.config import schema
from streamrare.errors import InputError
lazy from streamrare.formats.timestamps import parse_time_argument
lazy from streamrare.monitor.comparison import compare_periods
lazy from streamrare.report.comparison import write_comparison_page
lazy from streamrare.report.markup import check_page_path
lazy from streamrare.runtime.comparison import count_periods
lazy from streamrare.sinks.comparison import print_comparisons, rank_comparisons

SplitTime = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Compare the lines before this time with the rest.", rich_help_panel="Time"
    ),
]
Page = Annotated[
    Path | None, typer.Option(metavar="PAGE", help="Also write an HTML page.", rich_help_panel="Output")
]


@add_options(
    *READ_GROUPS, schema.RangeArguments, schema.AlertArguments, schema.LimitArguments,
    exclude={"rule", "sensitivity", "threshold"}, inputs="Two files or quoted globs; with --at, one or more.",
    metavar="BEFORE AFTER",
)  # fmt: skip
def run_compare_command(
    *, at: SplitTime = None, json: Json = False, output: Page = None, dask: DaskAddress = None, **options: Any
) -> None:
    """Show which fields changed between two inputs or periods, and why."""
    if not (options["field"] or options["pattern"] or options["config"]):
        options["field"] = ["*"]
    config = load_command_config(options)
    if at is None and len(config.input) != 2:
        raise InputError(
            f"compare takes two inputs, or one with --at TIME, got {len(config.input)}: quote a glob."
        )
    if output:
        check_page_path(output)
    zone, date_order = config.input_options.timezone, config.input_options.date_order
    with show_progress() as progress:
        periods = count_periods(
            config, None if at is None else parse_time_argument(at, zone, date_order), dask, progress
        )
    comparisons = rank_comparisons(compare_periods(*periods))
    before_name, after_name = config.input if at is None else (f"before {at}", f"from {at}")
    if output:
        write_comparison_page(comparisons, before_name, after_name, output)
    if json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(comparisons))
        sys.stdout.buffer.flush()
    else:
        print_comparisons(comparisons, before_name, after_name)
