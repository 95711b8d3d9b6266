"""`estimate` and `merge`: one answer for whole inputs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from streamrare.cli.console import show_progress
from streamrare.cli.options import READ_GROUPS, DaskAddress, Json, add_options, load_command_config
from streamrare.config import schema
from streamrare.errors import InputError
lazy from streamrare.cli.estimate_output import print_results
lazy from streamrare.config.settings import RunConfig
lazy from streamrare.monitor.totals import TotalCounts
lazy from streamrare.runtime import totals
lazy from streamrare.runtime.dask import count_on_cluster

_RESULT_GROUPS = (schema.OutputArguments, schema.LimitArguments, schema.FitArguments)

NewState = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the counts here, for merge.", rich_help_panel="Output"),
]
Forecast = Annotated[
    int | None,
    typer.Option(
        metavar="EVENTS",
        help="Add the new symbols to expect in this many more events.",
        rich_help_panel="Output",
    ),
]
Details = Annotated[
    bool,
    typer.Option(
        "--details",
        help="Add the other canonical quantities and the fit's diagnostics.",
        rich_help_panel="Output",
    ),
]


@add_options(*READ_GROUPS, schema.RangeArguments, *_RESULT_GROUPS)
def run_estimate_command(
    *, json: Json = False, forecast: Forecast = None, details: Details = False, state: NewState = None,
    dask: DaskAddress = None, **options: Any,
) -> None:  # fmt: skip
    """Estimate the alphabet, entropy and support of whole files."""
    # The outputs and the state in a configuration file belong to its watch.
    config = replace(
        load_command_config(options),
        output=tuple(options["output"] or ()),
        state=state and state.expanduser(),
    )
    if (config.input_options.format or "").lower() == "fingerprint":
        print_results(
            config, [totals.estimate_fingerprint(config)], json=json, forecast=forecast, details=details
        )
        return
    if config.state:
        totals.check_state_is_new(config.state)
    with show_progress() as progress:
        counts = count_on_cluster(config, dask, progress) if dask else totals.count_inputs(config, progress)
    _report_totals(config, counts, json=json, forecast=forecast, details=details)


@add_options(
    *_RESULT_GROUPS, inputs="Directories that --state filled.", metavar="STATE...", exclude={"config"}
)
def run_merge_command(
    *,
    json: Json = False,
    forecast: Forecast = None,
    details: Details = False,
    state: NewState = None,
    **options: Any,
) -> None:
    """Join stored states, and estimate from their windows together."""
    if not options["input"]:
        raise InputError("Name the state directories to merge.")
    config = load_command_config(options | {"state": state})
    if config.state:
        totals.check_state_is_new(config.state)
    config, counts = totals.merge_states(config)
    _report_totals(config, counts, json=json, forecast=forecast, details=details)


def _report_totals(
    config: RunConfig, counts: TotalCounts, *, json: bool, forecast: int | None, details: bool
) -> None:
    """Print the estimates of `counts`, and store `counts` in `config.state` if it is set."""
    results = counts.compute_results(totals.get_current_time())
    skipped = counts.router.list_skipped_fields()
    print_results(config, results, json=json, forecast=forecast, details=details, skipped=skipped)
    if config.state:
        totals.save_totals(counts, config, config.state)
