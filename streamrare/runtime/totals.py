"""`estimate` and `merge`: whole inputs, stored states or a fingerprint as one set of counts."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from streamrare.config.settings import MonitorConfig, RunConfig
from streamrare.errors import InputError
from streamrare.estimates.estimate import estimate
from streamrare.formats.batch import Selection
from streamrare.monitor.summary import build_estimate_record
from streamrare.monitor.totals import TotalCounts, TotalResult
from streamrare.runtime.reader import build_source_options
from streamrare.runtime.runner import ProgressCallback, iter_rows
from streamrare.sources.registry import open_source
lazy from streamrare.checkpoint.compatibility import find_mismatch
lazy from streamrare.checkpoint.schema import CheckpointState
lazy from streamrare.checkpoint.store import CheckpointStore, load_state
lazy from streamrare.formats.fingerprints import read_fingerprint


def get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def count_inputs(config: RunConfig, progress: ProgressCallback) -> TotalCounts:
    totals = TotalCounts(config)
    with closing(iter_rows(config, progress)) as batches:
        for rows in batches:
            totals.add_rows(rows)
    return totals


def estimate_fingerprint(config: RunConfig) -> TotalResult:
    """Fit counts that were made elsewhere."""
    monitor, *others = config.monitors
    with closing(open_source(config.input, build_source_options(config))) as source:
        partition, *more = source.list_partitions()
        if more or others or monitor.selection != Selection() or config.state:
            raise InputError(
                "A fingerprint has no symbols to join, select or save: give one file, "
                "with no --field, --group-by, --where or --state."
            )
        data = b"".join(bytes(chunk.data) for chunk in iter(partition.read_chunk, None))
    fit = estimate(read_fingerprint(data, partition.name), **monitor.fit)
    return TotalResult(build_estimate_record(fit, monitor.name, None, get_current_time()), fit)


def merge_states(config: RunConfig) -> tuple[RunConfig, TotalCounts]:
    """Join the state directories in `config.input`. Returns `config` with their monitors, and the counts."""
    directories = [Path(name).expanduser() for name in config.input]
    if len({directory.resolve() for directory in directories}) < len(directories):
        raise InputError("A state is named twice, which would count each of its events twice.")
    totals, signatures = None, {}
    for directory in directories:
        state = load_state(directory)
        if totals is None:
            signatures = state.signatures
            config = replace(
                config, monitors=tuple(_build_monitor(config, *item) for item in signatures.items())
            )
            totals = TotalCounts(config)
        if state.signatures.keys() != signatures.keys():
            actual, expected = (", ".join(names) for names in (state.signatures, signatures))
            raise InputError(f"{directory} monitors {actual}, but {directories[0]} monitors {expected}.")
        for name, signature in signatures.items():
            if mismatch := find_mismatch(state.signatures[name], signature, ignored=("every", "count-field")):
                raise InputError(f"{directory} was made with {mismatch} as {directories[0]} was.")
        totals.merge_state(state.monitor)
    assert totals is not None
    return config, totals


def _build_monitor(config: RunConfig, name: str, signature: dict[str, str]) -> MonitorConfig:
    """Stored counts need no selection, except to tell whether they have fields or groups."""
    field, group_by = (tuple(filter(None, [signature[key]])) for key in ("field", "group-by"))
    return replace(config.monitors[0], name=name, selection=Selection(field, group_by), signature=signature)


def check_state_is_new(directory: Path) -> None:
    with closing(CheckpointStore(directory)) as store:
        if store.has_state():
            raise InputError(f"{directory} already holds a state: name a new directory.")


def save_totals(totals: TotalCounts, config: RunConfig, directory: Path) -> None:
    with closing(CheckpointStore(directory)) as store:
        store.save_state(CheckpointState(signatures=config.signatures, monitor=totals.snapshot()))
