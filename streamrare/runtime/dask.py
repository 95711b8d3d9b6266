"""Counting an archive on a Dask cluster: one task per part of a file, merged in a tree."""

import copy
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

lazy import distributed

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError, RunError, require_extra
from streamrare.monitor.row_sample import RowSample
from streamrare.monitor.state import DiscoveryState, MonitorState
from streamrare.monitor.totals import TotalCounts
from streamrare.runtime.clock import Clock
from streamrare.runtime.reader import BatchReader, build_source_options
from streamrare.runtime.runner import NoUsableRowsError, ProgressCallback, iter_rows
from streamrare.sources.files.parts import split_file
from streamrare.sources.files.paths import expand_inputs, is_pipe

PART_BYTES = 256 << 20
_FAN_IN = 4
_CONNECT_TIMEOUT_SECONDS = 15

type _Discoveries = dict[str, DiscoveryState] | None
type _Part = tuple[RunConfig, tuple[int, int] | None]


@dataclass(frozen=True)
class _PartialCounts:
    state: MonitorState
    problem: str | None
    """Set if lines were read and none had what the options ask for."""
    is_usable: bool
    sample: RowSample | None


def count_on_cluster(
    config: RunConfig,
    address: str,
    progress: ProgressCallback,
    part_bytes: int = PART_BYTES,
    *,
    discoveries: _Discoveries = None,
    sample: RowSample | None = None,
) -> TotalCounts:
    """Count the inputs, and add a sample of their rows to `sample`. `discoveries` are fields known already.

    Tasks have no side effects, so Dask can repeat those of a worker that dies.
    """
    require_extra("dask", "distributed")
    build_source_options(config)  # rejects an empty input list
    parts = [part for path in expand_inputs(config.input) for part in _split_input(config, path, part_bytes)]
    try:
        with distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS) as client:
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
            level = leaves = [
                client.submit(_count_part, *part, discoveries, sample and RowSample(seed), pure=False)
                for seed, part in enumerate(parts)
            ]
            while len(level) > 1:
                level = [
                    client.submit(_merge_counts, config, *children, pure=False)
                    for children in batched(level, _FAN_IN, strict=False)
                ]
            completed = distributed.as_completed(leaves)
            del leaves  # so that the workers can drop a part once it is merged
            for done_count, _ in enumerate(completed, 1):
                progress(done_count, len(parts))
            counts: _PartialCounts = level[0].result()
    except InputError:
        raise
    except Exception as error:  # the cluster relays any failure on any of its machines
        raise RunError(f"The Dask cluster at {address} failed: {error or type(error).__name__}") from None
    if counts.problem and not counts.is_usable:
        raise InputError(counts.problem)
    if sample and counts.sample:
        sample.merge(counts.sample)
    totals = TotalCounts(config)
    totals.merge_state(counts.state)
    return totals


def _split_input(config: RunConfig, path: str, part_bytes: int) -> list[_Part]:
    """The ranges are fixed here, so that every task sees the same end of a growing file."""
    if is_pipe(path):
        raise InputError("Dask workers cannot read a pipe: name files that they can all open.")
    config = replace(config, input=(str(Path(path).absolute()),))
    ranges = split_file(config.input[0], part_bytes, build_source_options(config))
    if len(ranges) > 1:
        with closing(BatchReader(config, Clock())) as reader:
            while not ((result := reader.read_batches()).parts or result.has_ended):
                pass
            if not reader.decoder.is_splittable():
                ranges = [None]
    return [(config, part) for part in ranges]


def _count_part(
    config: RunConfig, part: tuple[int, int] | None, discoveries: _Discoveries, sample: RowSample | None
) -> _PartialCounts:
    totals, problem, sample = TotalCounts(config, copy.deepcopy(discoveries)), None, copy.deepcopy(sample)
    try:
        for rows in iter_rows(config, part=part):
            totals.add_rows(rows)
            if sample:
                sample.add_rows(rows)
    except NoUsableRowsError as error:
        problem = str(error)
    return _PartialCounts(totals.snapshot(), problem, totals.row_count > 0 and not problem, sample)


def _merge_counts(config: RunConfig, *parts: Any) -> _PartialCounts:
    totals, sample = TotalCounts(config), parts[0].sample and RowSample()
    for part in parts:
        totals.merge_state(part.state)
        if sample:
            sample.merge(part.sample)
    problem = next(filter(None, (part.problem for part in parts)), None)
    return _PartialCounts(totals.snapshot(), problem, any(part.is_usable for part in parts), sample)
