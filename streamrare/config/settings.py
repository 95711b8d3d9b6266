"""The validated configuration of a run, in plain units."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from streamrare.alerts.settings import AlertSettings
from streamrare.formats.batch import InputOptions, Selection
from streamrare.units import DAY_MS, HOUR_MS, MINUTE_MS, Span

type Signature = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class MonitorConfig:
    name: str
    selection: Selection = field(default_factory=Selection)
    every: Span = Span(MINUTE_MS)
    window: Span | None = Span(HOUR_MS)
    """None is cumulative."""
    remember: Span = Span(7 * DAY_MS)
    max_groups: int = 2000
    fit: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of `estimate`."""
    alerts: AlertSettings = field(default_factory=AlertSettings)
    examples: bool = True
    parent: str | None = None
    """For a field that `--field '*'` discovered, the name of the monitor that accounts for the lines."""
    signature: Signature = field(default_factory=dict)
    """The options that give stored counts their meaning, by their command-line names."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    monitors: tuple[MonitorConfig, ...]
    input: tuple[str, ...] = ()
    input_options: InputOptions = field(default_factory=InputOptions)
    disorder: int | None = None
    """Milliseconds; None for 5 s or half the shortest step, whichever is less."""
    since: int | None = None
    until: int | None = None
    """With `since`, the range of event times to read, in epoch milliseconds."""
    max_memory: int = 1 << 30
    start: Literal["beginning", "end"] = "beginning"
    state: Path | None = None
    output: tuple[str, ...] = ()
    overwrite: bool = False
    metrics: str | None = None
    notify: tuple[str, ...] = ()
    notify_values: bool = False

    @property
    def signatures(self) -> dict[str, Signature]:
        return {monitor.name: monitor.signature for monitor in self.monitors}

    @property
    def step_lengths_ms(self) -> list[int]:
        """The steps of the monitors that step by time."""
        return [monitor.every.amount for monitor in self.monitors if monitor.every.timed]

    @property
    def is_stdout_only(self) -> bool:
        return set(self.output) <= {"-"} and not (self.metrics or self.notify)

    @property
    def state_directory(self) -> Path | None:
        """For `watch`: `state`, or else a directory beside the first output file."""
        file = next((Path(path).expanduser() for path in self.output if path != "-"), None)
        default = (
            file.with_name(f"{file.name}.state") if file and file.name and file.parent.is_dir() else None
        )
        return self.state or default
