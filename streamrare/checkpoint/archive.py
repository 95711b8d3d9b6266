"""A state as bytes.

The container is a zip archive, for its checksums. `format` holds the version, `state` the structure as
MessagePack, and `arrays` the raw bytes of the arrays that the structure refers to, in order of appearance.
"""

import zipfile
from typing import IO, Any

import msgspec
import numpy as np

from streamrare.checkpoint.schema import FORMAT_VERSION, CheckpointState
from streamrare.errors import InputError
lazy from streamrare.checkpoint.migrations import format_1

_BLOCK_BYTES = 1 << 20
_DTYPES = {"<u8", "<i8", "<f8", "|u1"}


def write_state(state: CheckpointState, file: IO[bytes]) -> None:
    arrays: list[np.ndarray] = []

    def encode_array(array: np.ndarray) -> tuple[str, int]:
        assert array.ndim == 1 and array.dtype.str in _DTYPES  # noqa: PT018
        arrays.append(np.ascontiguousarray(array))
        return array.dtype.str, len(array)

    structure = msgspec.msgpack.encode(state, enc_hook=encode_array)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("format"), str(FORMAT_VERSION))
        archive.writestr(zipfile.ZipInfo("state"), structure)
        with archive.open(zipfile.ZipInfo("arrays"), "w", force_zip64=True) as member:
            for array in arrays:
                member.write(array.view(np.uint8).data)


def read_state(file: IO[bytes], description: str) -> CheckpointState:
    """Decode a state of any released format. `description` names it in a message.

    Raises:
        InputError: The state is damaged, or from a newer release.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            if (version := int(archive.read("format"))) > FORMAT_VERSION:
                raise InputError(
                    f"{description} is from a newer streamrare (format {version}): upgrade this one."
                )
            structure = archive.read("state")
            with archive.open("arrays") as arrays:
                if version == FORMAT_VERSION:
                    return msgspec.msgpack.decode(
                        structure, type=CheckpointState, dec_hook=lambda _, shape: _read_array(arrays, *shape)
                    )
                stored = _resolve_arrays(msgspec.msgpack.decode(structure), arrays)
                return msgspec.convert(format_1.migrate_state(stored), CheckpointState)
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError) as error:
        raise InputError(
            f"{description} is damaged ({error}). It was left as it is: "
            "restore it, or move it away to start anew."
        ) from None


def _resolve_arrays(node: Any, member: IO[bytes]) -> Any:
    """Replace each array reference in an untyped structure by its array."""
    match node:
        case [str(dtype), int(length)] if dtype in _DTYPES:
            return _read_array(member, dtype, length)
        case list():
            return [_resolve_arrays(item, member) for item in node]
        case dict():
            return {key: _resolve_arrays(item, member) for key, item in node.items()}
    return node


def _read_array(member: IO[bytes], dtype: str, length: int) -> Any:
    if dtype not in _DTYPES:
        raise ValueError(f"unknown array type {dtype}")
    array = np.empty(length, dtype)
    data = array.view(np.uint8).data
    for start in range(0, len(data), _BLOCK_BYTES):
        data[start : start + _BLOCK_BYTES] = member.read(min(_BLOCK_BYTES, len(data) - start))
    return array
