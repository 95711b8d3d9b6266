"""Command-line options, generated from the configuration schema."""

import inspect
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from streamrare.config import schema
from streamrare.config.parsing import parse_flag, parse_texts
lazy from streamrare.cli.compile import announce_compilation
lazy from streamrare.config.loader import load_config
lazy from streamrare.config.settings import RunConfig

_PANELS = {
    schema.SelectionArguments: "Input",
    schema.InputArguments: "Input",
    schema.CountingArguments: "Input",
    schema.RangeArguments: "Time",
    schema.StepArguments: "Time",
    schema.OutputArguments: "Output",
    schema.WatchArguments: "Live operation",
    schema.AlertArguments: "Alerts",
    schema.LimitArguments: "Limits",
    schema.FitArguments: "Fit",
}
READ_GROUPS = (schema.SelectionArguments, schema.InputArguments, schema.CountingArguments)


def _set_verbosity(count: int) -> None:
    if count:
        logging.getLogger("streamrare").setLevel(logging.INFO if count == 1 else logging.DEBUG)


Verbose = Annotated[
    int,
    typer.Option(
        "--verbose", "-v", count=True, callback=_set_verbosity, metavar="", show_default=False,
        help="Log file, partition and field events; -vv adds debugging detail.",
    ),
]  # fmt: skip
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="TOML with these options' names, for several monitors.", rich_help_panel="Input"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON records.", rich_help_panel="Output")]
DaskAddress = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Count on a Dask cluster.", rich_help_panel="Limits")
]


def add_options[F: Callable[..., None]](
    *groups: type,
    inputs: str = "Files, quoted globs, or - for stdin.",
    metavar: str = "INPUT...",
    exclude: Collection[str] = (),
) -> Callable[[F], F]:
    """Give a command the options of these schema groups, which it receives in its `**options`."""

    def extend_signature(command: F) -> F:
        argument = typer.Argument(metavar=metavar, help=inputs, show_default=False)
        annotations: dict[str, Any] = {"input": Annotated[list[str] | None, argument]}
        annotations |= {} if "config" in exclude else {"config": ConfigFile}
        for group in groups:
            for name, option in schema.list_options(group).items():
                if name not in exclude:
                    annotations[name] = _build_annotation(option, _PANELS[group])
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter(name, keyword, default=None, annotation=a) for name, a in annotations.items()
        ]
        parameters += [p for p in inspect.signature(command).parameters.values() if p.kind is keyword]
        parameters.append(inspect.Parameter("verbose", keyword, default=0, annotation=Verbose))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return extend_signature


def _build_annotation(option: schema.Option, panel: str) -> Any:
    parse = getattr(option.parse, "__wrapped__", option.parse)
    value_type = bool if parse is parse_flag else list[str] if parse is parse_texts else str
    details = typer.Option(
        metavar=option.metavar, help=option.help, show_default=option.default or False, rich_help_panel=panel
    )
    return Annotated[value_type | None, details]


def load_command_config(options: dict[str, Any]) -> RunConfig:
    """Validate the `**options` of a command, together with its `--config` file."""
    announce_compilation(has_steps="every" in options)
    values = {name: value for name, value in options.items() if name not in ("config", "verbose")}
    return load_config(values, options.get("config"))
