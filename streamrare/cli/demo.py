"""`demo`: watch a simulated log, in which traffic triples and later a deploy leaks ids into a field."""

import logging
import tempfile
import threading
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from streamrare.cli.options import load_command_config
from streamrare.cli.watch import install_stop_handler
lazy from streamrare.cli.demo_log import DemoLog
lazy from streamrare.runtime.replay import run_replay
lazy from streamrare.runtime.watch import run_watch

_HISTORY_STEPS = 40
"""The log starts with this much of the past, from which the rules learn their baselines."""


class _Phase(NamedTuple):
    step_count: int
    traffic_factor: int
    is_deployed: bool
    description: str


_PHASES = (
    _Phase(4, 1, False, "Six services write one JSON log. Every field is monitored, with no configuration."),
    _Phase(
        7, 3, False, "Traffic triples. More users are seen, but from the same population: no alert is due."
    ),
    _Phase(7, 1, True, "Traffic is back to normal, and one service is deployed."),
)


def run_demo_command(
    pace: Annotated[float, typer.Option(min=1, max=10, help="Run this many times as fast.")] = 1,
    output: Annotated[list[str] | None, typer.Option(metavar="PATH", help="As for watch.")] = None,
) -> None:
    """Watch a simulated log: traffic triples with no alert, then a deploy raises one that names its cause."""
    stop, step_ms = install_stop_handler(), round(1000 / pace)
    with tempfile.TemporaryDirectory() as directory:
        log = DemoLog(Path(directory, "services.jsonl"), step_ms / 1000)
        options = {
            "input": str(log.path),
            "field": "*",
            "every": f"{step_ms}ms",
            "window": f"{5 * step_ms}ms",
        }
        # Compile the kernels before the clock matters.
        for index in range(3):
            log.write_step(time.time() - (3 - index) * log.step_seconds, 1, is_deployed=False)
        run_replay(load_command_config(options | {"output": f"{directory}/warm-up.jsonl"}))
        log.path.unlink()
        start = (time.time() // log.step_seconds + 1) * log.step_seconds
        for age in range(_HISTORY_STEPS, 0, -1):
            log.write_step(start - age * log.step_seconds, 1, is_deployed=False)
        writer = threading.Thread(target=_write_phases, args=(log, start, stop))
        writer.start()
        try:
            run_watch(load_command_config(options | {"output": output, "state": f"{directory}/state"}), stop)
        finally:
            stop.set()
            writer.join()


def _write_phases(log: DemoLog, step_start: float, stop: threading.Event) -> None:
    for phase in _PHASES:
        for index in range(phase.step_count):
            if stop.wait(step_start - time.time()):
                return
            if not index:
                logging.getLogger(__name__).warning(phase.description)
            log.write_step(step_start, phase.traffic_factor, is_deployed=phase.is_deployed)
            step_start += log.step_seconds
    stop.wait(step_start - time.time())
    stop.set()
