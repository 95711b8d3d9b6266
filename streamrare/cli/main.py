"""The entry point: process set-up, and how a failure ends."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

from streamrare.errors import InputError, RunError
lazy from streamrare.cli.app import app
lazy from streamrare.cli.console import StderrHandler

_INTERRUPTED_EXIT_CODE = 130


def main() -> None:
    interrupts = _handle_interrupts()
    try:
        _prepare_process()
        app(prog_name="streamrare")
    except BaseException as error:
        if interrupts:  # an import that is interrupted may raise any exception
            sys.exit(_INTERRUPTED_EXIT_CODE)
        if not isinstance(error, InputError | RunError | OSError | MemoryError):
            raise
        logging.getLogger("streamrare").error(str(error) or "Out of memory: lower --max-memory.")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # avoids a full collection at exit


def _handle_interrupts() -> list[int]:
    """Return a list that records each SIGINT."""
    interrupts: list[int] = []

    def raise_interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    def exit_if_interrupted(unraisable: Any) -> None:
        if interrupts:  # raised in a callback of the compiler, which would discard it
            os._exit(_INTERRUPTED_EXIT_CODE)
        sys.__unraisablehook__(unraisable)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, raise_interrupt)
    sys.unraisablehook = exit_if_interrupted
    return interrupts


def _prepare_process() -> None:
    # The fits are tiny: a pool of BLAS threads would only cost start-up time and idle CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up creates some 200,000 long-lived objects; collecting among them would be a tenth of its time.
    gc.set_threshold(500_000)
    # The descriptor of a closed standard stream would otherwise go to the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a symbol's characters
    logger = logging.getLogger("streamrare")
    logger.addHandler(StderrHandler())
    logger.propagate = False
