"""Opening inputs: paths, and URLs by their scheme."""

import contextlib
import pkgutil
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from streamrare.errors import InputError
from streamrare.sources.composite import CompositeSource, FinitePartition, InputReader, PartitionList
from streamrare.sources.descriptors import raise_descriptor_limit
from streamrare.sources.encoding import select_codec
from streamrare.sources.files.bounded import FilePartition
from streamrare.sources.files.paths import expand_home, expand_inputs, is_pipe, reject_directory
from streamrare.sources.lines import ChunkBudget
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import Source
from streamrare.sources.state import SourceState
from streamrare.sources.tables import TablePartition, detect_table_format
lazy from streamrare.sources.files.tailer import FileTailer
lazy from streamrare.sources.pipe import PipePartition

__all__ = ["SourceOptions", "is_url", "open_source"]

READERS_BY_SCHEME = {
    "kafka": "streamrare.sources.kafka.reader:KafkaReader",
    "syslog": "streamrare.sources.syslog.listener:SyslogListener",
    "prometheus": "streamrare.sources.prometheus.scraper:PrometheusScraper",
    "prometheus+https": "streamrare.sources.prometheus.scraper:PrometheusScraper",
}
"""Each is an `InputReader` class, imported on first use and called with (url, options, state)."""


def is_url(name: str) -> bool:
    """Return whether the input `name` is a URL, which only `SourceOptions.follow` can read."""
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", name) is not None


def open_source(inputs: Sequence[str], options: SourceOptions, state: bytes | None = None) -> Source:
    """Open all inputs as one source.

    Args:
        inputs: Paths, globs, `-` for standard input, and URLs.
        options: How to read them.
        state: The `Source.snapshot()` to resume from, with `options.follow`.

    Returns:
        The source. Without `options.follow`, its partitions are in the order of `inputs`.

    Raises:
        InputError: An input, `options.encoding` or `state` is unusable.
        RunError: A service cannot be reached, or an address cannot be bound.
    """
    select_codec(b"", options.encoding)
    raise_descriptor_limit()
    names = list(dict.fromkeys(map(expand_home, inputs)))
    for scheme in map(_get_scheme, filter(is_url, names)):
        if scheme not in READERS_BY_SCHEME:
            supported = ", ".join(f"{known}://" for known in READERS_BY_SCHEME)
            raise InputError(f"Unknown input scheme {scheme}://: name a file, or use {supported}.")
        if not options.follow:
            raise InputError(f"A {scheme}:// input has no end: read it with streamrare watch.")
    if not options.follow:
        return CompositeSource([_open_bounded(names, options)], SourceState())
    stored = SourceState.decode(state) if state else SourceState()
    readers = []
    with contextlib.ExitStack() as rollback:
        for reader in _open_unbounded(names, options, stored, is_resumed=bool(state)):
            rollback.callback(reader.close)
            readers.append(reader)
        rollback.pop_all()
    return CompositeSource(readers, stored)


def _get_scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def _open_bounded(names: Sequence[str], options: SourceOptions) -> InputReader:
    budget = ChunkBudget()

    def open_partition(path: str) -> FinitePartition:
        if table_format := detect_table_format(path, options.format):
            return TablePartition(path, table_format, options.part, budget)
        return PipePartition(path, options) if is_pipe(path) else FilePartition(path, options, budget)

    return PartitionList([open_partition(path) for path in expand_inputs(names)])


def _open_unbounded(
    names: Sequence[str], options: SourceOptions, state: SourceState, is_resumed: bool
) -> Iterator[InputReader]:
    if is_resumed:
        options = replace(options, start="beginning")
    paths = [name for name in names if not is_url(name)]
    for path in paths:
        reject_directory(path)
        if detect_table_format(path, options.format):
            raise InputError(f"{path} is a Parquet or Arrow table, which cannot grow: use replay.")
    if file_paths := [path for path in paths if not is_pipe(path)]:
        yield FileTailer(file_paths, options, state.files)
    for url in filter(is_url, names):
        yield pkgutil.resolve_name(READERS_BY_SCHEME[_get_scheme(url)])(url, options, state)
    for path in filter(is_pipe, paths):
        yield PartitionList([PipePartition(path, options)])
