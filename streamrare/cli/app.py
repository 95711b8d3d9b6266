"""The table of commands."""

from collections.abc import Callable
from typing import Annotated
lazy import importlib.metadata

import typer

from streamrare.cli import check, compare, compile, demo, estimate, joint, report, watch
from streamrare.cli.options import Verbose

_REUSED_BUFFER_BYTES = 31 << 20

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "watch": watch.run_watch_command,
    "replay": watch.run_replay_command,
    "estimate": estimate.run_estimate_command,
    "compare": compare.run_compare_command,
    "report": report.run_report_command,
    "joint": joint.run_joint_command,
    "merge": estimate.run_merge_command,
    "check": check.run_check_command,
    "demo": demo.run_demo_command,
    "compile": compile.compile_kernels,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("streamrare", importlib.metadata.version("streamrare"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
    verbose: Verbose = 0,
) -> None:
    """Estimate how many values each field of a log has, and alert when that really grows."""
    # Freeing one large block makes glibc reuse freed buffers up to that size, and not map each one anew.
    bytes(_REUSED_BUFFER_BYTES)
