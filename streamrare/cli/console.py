"""Diagnostics and progress, on stderr."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

lazy import rich.console
lazy import rich.progress

lazy from streamrare.escaping import escape_controls

_PROGRESS_DELAY_SECONDS = 0.5


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a live display redirects it.
        with contextlib.suppress(OSError):
            print(f"streamrare: {escape_controls(record.getMessage())}", file=sys.stderr)


@contextlib.contextmanager
def show_progress(*, is_enabled: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback that shows a bar on a terminal, once a read has lasted _PROGRESS_DELAY_SECONDS."""
    is_enabled, started_at = is_enabled and sys.stderr.isatty(), time.monotonic()
    with contextlib.ExitStack() as stack:
        bar: rich.progress.Progress | None = None

        def update_bar(done: int, total: int | None) -> None:
            nonlocal bar
            if bar is None and is_enabled and time.monotonic() - started_at > _PROGRESS_DELAY_SECONDS:
                console = rich.console.Console(stderr=True)
                bar = stack.enter_context(
                    rich.progress.Progress(console=console, transient=True, redirect_stdout=False)
                )
                bar.add_task("Reading")
            if bar:
                bar.update(bar.task_ids[0], completed=done, total=total or None)

        yield update_bar
