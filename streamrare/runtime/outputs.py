"""The sinks of a run."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError
from streamrare.records import Record
from streamrare.sinks.registry import open_output
from streamrare.sinks.sink import RuntimeMetrics, Sink
lazy from streamrare.sinks.prometheus import serve_metrics

_METRICS_KEY = "/metrics"


class Outputs:
    """Opens the sinks, which `stack` closes. With `states`, which may be empty, series are appended to."""

    def __init__(
        self,
        config: RunConfig,
        metrics: RuntimeMetrics,
        stack: ExitStack,
        states: Mapping[str, bytes] | None = None,
    ) -> None:
        self._sinks: dict[str, Sink] = {}
        """By a key that is the same in the next run."""
        if config.metrics and states is not None:
            self._sinks[_METRICS_KEY] = serve_metrics(config.metrics, metrics, states.get(_METRICS_KEY))
            stack.callback(self._sinks[_METRICS_KEY].close)
        input_paths = [Path(path).expanduser().resolve() for path in config.input if path != "-"]
        for path in config.output or ("-",):
            key = path if path == "-" else str(Path(path).expanduser().resolve())
            if Path(key) in input_paths:
                raise InputError(f"{path} is an input, so it cannot be an output as well.")
            if key not in self._sinks:
                self._sinks[key] = open_output(
                    path,
                    is_live=states is not None,
                    metrics=metrics,
                    state=states.get(key) if states else None,
                    overwrite=config.overwrite,
                    is_only_output=config.is_stdout_only,
                )
                stack.callback(self._sinks[key].close)

    def write(self, records: Sequence[Record]) -> None:
        for sink in self._sinks.values():
            sink.write(records)

    def snapshot(self) -> dict[str, bytes]:
        return {key: sink.snapshot() for key, sink in self._sinks.items()}
