"""Whether a stored state can continue under the present options."""

import logging
from collections.abc import Collection

from streamrare.checkpoint.schema import CheckpointState
from streamrare.checkpoint.store import CheckpointStore, load_state
from streamrare.config.settings import RunConfig, Signature
from streamrare.errors import InputError


def load_compatible_state(store: CheckpointStore, config: RunConfig) -> CheckpointState | None:
    """Return the state to resume from, or None to start anew.

    Raises:
        InputError: The state has counts that mean something else under `config`.
    """
    if not store.has_state():
        return None
    state, expected = load_state(store.directory), config.signatures
    kept_names = sorted(expected.keys() & state.signatures.keys())
    mismatch = next(filter(None, (find_mismatch(state.signatures[n], expected[n]) for n in kept_names)), None)
    if not kept_names:
        stored_name, name = next(iter(state.signatures)), next(iter(expected))
        mismatch = (
            find_mismatch(state.signatures[stored_name], expected[name])
            or f"name {stored_name!r}, not {name!r}"
        )
    if mismatch and not any(stream.counts.has_events for stream in state.monitor.streams.values()):
        return None  # a first run with a mistyped field leaves nothing to protect
    if mismatch:
        raise InputError(
            f"The state in {store.directory} was made with {mismatch}: use the same options, "
            "or start a new series with another --output and --state."
        )
    for name in state.signatures.keys() - kept_names:
        logging.getLogger(__name__).warning("The monitor %s is gone, so its stored counts are dropped.", name)
    return state


def find_mismatch(stored: Signature, expected: Signature, ignored: Collection[str] = ()) -> str | None:
    """Describe the first option that both signatures have with different values."""
    keys = (key for key in expected if key in stored and key not in ignored and stored[key] != expected[key])
    return next((f"{key} {stored[key]!r}, not {expected[key]!r}" for key in keys), None)
