"""Reading a configuration file."""

import tomllib
from pathlib import Path
from typing import Any

from streamrare.errors import InputError

_MAX_FILE_BYTES = 1 << 20


def read_config_file(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the top-level keys, and the monitor tables by the label that a message uses for each."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            if len(text := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
                raise InputError("a configuration is at most 1 MiB")
        top_level = tomllib.loads(text)
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeError:
        raise InputError("save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None
    tables = []
    for key in [key for key in top_level if key.lower() in ("monitor", "monitors")]:
        match top_level.pop(key):
            case dict(named) if named and all(isinstance(table, dict) for table in named.values()):
                tables += [{"name": name} | table for name, table in named.items()]
            case dict(table):
                tables.append(table)
            case list(items) if all(isinstance(table, dict) for table in items):
                tables += items
            case _:
                raise InputError(f"{key} must be tables, each under a [[monitor]] line")
    return top_level, {
        f"monitor {number}" + (f" ({table['name']})" if "name" in table else ""): table
        for number, table in enumerate(tables, 1)
    }
