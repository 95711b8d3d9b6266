"""Renaming the keys of a stored struct."""

from typing import Any

type KeyMap = dict[str, str | tuple[str, KeyMap] | None]
"""From each old key to its new name, to that name and the map of its value, or to None to drop it."""


def rename_keys(stored: dict[str, Any], key_map: KeyMap) -> dict[str, Any]:
    renamed = {}
    for key, value in stored.items():
        match key_map.get(key, key):
            case str(name):
                renamed[name] = value
            case (name, value_map):
                renamed[name] = value and rename_keys(value, value_map)
    return renamed
