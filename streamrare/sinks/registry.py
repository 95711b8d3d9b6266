"""From `--output` to a sink. A new file format is one entry of `_SINKS_BY_SUFFIX`."""

import sys
from collections.abc import Callable
from pathlib import Path

from streamrare.errors import InputError
from streamrare.sinks import files
from streamrare.sinks.encodings import CsvEncoding, JsonLinesEncoding
from streamrare.sinks.line_file import LineFile
from streamrare.sinks.sink import RuntimeMetrics, Sink
from streamrare.sinks.stdout import BufferedStdout, Stdout
lazy from streamrare.sinks.parquet import ParquetDirectory
lazy from streamrare.sinks.prometheus import PromFile
lazy from streamrare.sinks.terminal import LiveTable

_SINKS_BY_SUFFIX: dict[str, Callable[[files.OutputOptions], Sink]] = {
    ".jsonl": lambda options: LineFile(options, JsonLinesEncoding),
    ".csv": lambda options: LineFile(options, CsvEncoding),
    ".parquet": lambda options: ParquetDirectory(options),
    ".prom": lambda options: PromFile(options),
}


def open_output(
    path: str,
    *,
    is_live: bool,
    metrics: RuntimeMetrics,
    state: bytes | None = None,
    overwrite: bool = False,
    is_only_output: bool = False,
) -> Sink:
    """Open the sink for one `--output`.

    Args:
        path: A file, whose suffix selects the format, or `-`: a table on a terminal, else JSON lines.
        is_live: Whether this is `watch`, which appends to an existing series.
        metrics: Shown by the terminal and by `.prom` files.
        state: The sink's snapshot in the checkpoint. Records that it wrote after that are dropped.
        overwrite: Whether to replace an existing series.
        is_only_output: Whether the run has no other output, metrics endpoint or notification target.
            If so, a closed standard output ends the run, and an unread one blocks it.

    Raises:
        InputError: `path` has an unknown suffix, is not a series, is locked, or needs `overwrite`.
        RunError: It cannot be written.
    """
    if path == "-":
        if sys.stdout.isatty():
            return LiveTable(metrics, state, is_live=is_live)
        if is_live and not is_only_output:
            return BufferedStdout(sys.stdout.fileno())
        return Stdout(is_required=is_only_output)
    file_path = Path(path).expanduser()
    create_sink = _SINKS_BY_SUFFIX.get(file_path.suffix.lower())
    if create_sink is None:
        raise InputError(
            f"Cannot tell what to write to {path!r}: end it in {', '.join(_SINKS_BY_SUFFIX)}, or use -"
        )
    files.require_parent_directory(file_path)
    with files.translate_write_errors(file_path):
        return create_sink(files.OutputOptions(file_path, is_live, overwrite, state, metrics))
