"""How inputs are to be read."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class SourceOptions:
    """The arguments of `open_source` that apply to all inputs."""

    follow: bool = False
    """Wait for more rows at the end of an input."""
    start: Literal["beginning", "end"] = "beginning"
    """Where to follow from if there is no stored state."""
    clock: Callable[[], float] = time.time
    """Returns epoch seconds."""
    ignore: Sequence[str] = ()
    """The files and directories that no followed glob matches: those that the command itself writes."""
    part: tuple[int, int] | None = None
    """Read only this range of the one input file, as `split_file` returns it."""
    encoding: str | None = None
    """The codec of text that has no byte-order mark. None passes the bytes on unchanged."""
    format: str | None = None
    """The canonical name of the input's format. With None, tables are detected by their first bytes."""
    step_seconds: float = 60.0
    """The interval between scrapes."""
