"""Format 1 to format 2: input positions."""

import msgspec

from streamrare.checkpoint.migrations.keys import KeyMap, rename_keys

_TAILER_KEYS: KeyMap = {
    "began": "start_time",
    "targets": "link_targets",
    "bare": "unsuffixed_logs",
    "tracks": "checkpoints",
}
_CHECKPOINT_KEYS: KeyMap = {
    "family": "log_name",
    "mark": "position",
    "rest": "closed_stat",
    "sealed": "is_sealed",
}
_POSITION_KEYS: KeyMap = {
    "edges": "head_tail_hash",
    "openings": "prefix_hashes",
    "distinctive": "is_distinctive",
    "dropping": "is_in_oversize_line",
}


def migrate_positions(stored: bytes) -> bytes:
    """Convert `Source.snapshot()`."""
    if not stored:
        return stored
    state = msgspec.msgpack.decode(stored)
    if files := state.get("files"):
        files["tracks"] = [
            rename_keys(
                track | {"mark": rename_keys(track.get("mark", {}), _POSITION_KEYS)}, _CHECKPOINT_KEYS
            )
            for track in files.get("tracks", [])
        ]
        state["files"] = rename_keys(files, _TAILER_KEYS)
    state["kafka"] = {key: {"next_offset": offset} for key, offset in state.get("kafka", {}).items()}
    return msgspec.msgpack.encode(state)
