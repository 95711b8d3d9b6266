"""The notice that kernels are being compiled, and `compile`, which compiles them all ahead of time."""

import atexit
import functools
import logging
import sys
from typing import Any
lazy import subprocess

lazy import numba.core.event

lazy from streamrare.cli.compile_samples import run_samples


@functools.cache
def announce_compilation(*, has_steps: bool) -> None:
    class Announcer(numba.core.event.Listener):  # type: ignore[misc]
        has_announced = False

        def on_start(self, _: Any) -> None:
            if not self.has_announced:
                self.has_announced = True
                logging.getLogger(__name__).warning("Compiling kernels, which is needed only the first time.")
                _start_second_compiler(has_steps=has_steps)

        def on_end(self, _: Any) -> None:
            pass

    numba.core.event.register("numba:compile", Announcer())


def _start_second_compiler(*, has_steps: bool) -> None:
    """Compile the later stages into the cache on another core, while this process compiles the decoders."""
    function = "run_monitor_sample" if has_steps else "run_estimate_sample"
    script = f"from streamrare.cli.compile_samples import {function}; {function}()"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, "-P", "-c", script], **streams)  # type: ignore[call-overload]
    atexit.register(process.kill)


def compile_kernels() -> None:
    """Compile everything now, so that no later run has to: for images and read-only installs."""
    _start_second_compiler(has_steps=True)
    run_samples()
