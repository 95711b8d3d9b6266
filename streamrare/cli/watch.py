"""`watch` and `replay`."""

import logging
import os
import select
import signal
import sys
import threading
import time
from typing import Any

from streamrare.cli.console import show_progress
from streamrare.cli.options import READ_GROUPS, add_options, load_command_config
from streamrare.config import schema
lazy from streamrare.runtime.replay import run_replay
lazy from streamrare.runtime.watch import run_watch

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STDOUT_TIMEOUT_SECONDS = 3
_MONITOR_GROUPS = (
    schema.StepArguments,
    schema.OutputArguments,
    schema.AlertArguments,
    schema.LimitArguments,
    schema.FitArguments,
)


def install_stop_handler() -> threading.Event:
    """The first SIGINT or SIGTERM sets the returned event; a second one ends the process at once."""
    stop = threading.Event()

    def request_stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, request_stop)
    return stop


@add_options(
    *READ_GROUPS, schema.WatchArguments, *_MONITOR_GROUPS, exclude={"overwrite"},
    inputs="Files, quoted globs, -, or a kafka://, syslog:// or prometheus:// URL.",
)  # fmt: skip
def run_watch_command(**options: Any) -> None:
    """Follow live inputs, refit at every step, and alert."""
    stop = install_stop_handler()
    config = load_command_config(options)
    if config.is_stdout_only:
        threading.Thread(target=_exit_if_stdout_blocks, args=(stop,), daemon=True).start()
    run_watch(config, stop)


def _exit_if_stdout_blocks(stop: threading.Event) -> None:
    """The only output blocks the run while nobody reads it, but must not block a stop."""
    stop.wait()
    while select.select([], [sys.stdout], [], _STDOUT_TIMEOUT_SECONDS)[1]:
        time.sleep(0.1)
    logging.getLogger(__name__).error("Stopping at the last checkpoint: standard output is not being read.")
    os._exit(1)


@add_options(*READ_GROUPS, schema.RangeArguments, *_MONITOR_GROUPS)
def run_replay_command(**options: Any) -> None:
    """Write the records and alerts that watch would have, from whole files at full speed."""
    config = load_command_config(options)
    has_live_table = "-" in (config.output or ("-",)) and sys.stdout.isatty()
    with show_progress(is_enabled=not has_live_table) as progress:
        run_replay(config, progress)
