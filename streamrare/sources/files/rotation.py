"""The names of rotated files."""

import functools
import re
from pathlib import PurePath

# kubelet compresses 0.log.20270105-100000 into 0.log.20270105-100000.tmp, and then renames that to .gz.
_COMPRESSION_SUFFIX = re.compile(r"(\.(gz|zst|zstd|bz2|xz)(\.tmp)?|(?<=\d{8}-\d{6})\.tmp)$")
_DATE = r"[._-]\d{4}[._-]?\d\d[._-]?\d\d[\d._:TZ+-]*?"
_EXTENSION = r"(?=\.[A-Za-z]\w*$)"
_ROTATION_SUFFIX = re.compile(rf"(?<=.)({_DATE}$|\.\d[\d._-]*$|\.old$|\.bak$|{_DATE}{_EXTENSION})")
_INNER_NUMBER = re.compile(rf"(?<=.)\.\d+{_EXTENSION}")


def strip_compression_suffix(name: str) -> str:
    """Return `app.log.2` for `app.log.2.gz`."""
    return _COMPRESSION_SUFFIX.sub("", name)


def strip_rotation_suffix(name: str) -> str:
    """Return `app.log` for `app.log.2.gz`, `app.log-20270105` and `app-2027-01-05.log`."""
    return _ROTATION_SUFFIX.sub("", strip_compression_suffix(name), count=1)


@functools.lru_cache(maxsize=1 << 14)
def get_log_name(name: str) -> str:
    """Like `strip_rotation_suffix`, and also for `app.1.log`, which may be the log of another process."""
    return _INNER_NUMBER.sub("", strip_rotation_suffix(name))


def get_rotation_order(path: str) -> tuple[object, ...]:
    """Return a sort key: each log's copies by ascending date or descending number, then the log itself."""
    directory, file_name = str(PurePath(path).parent), PurePath(path).name
    name, log_name = strip_compression_suffix(file_name), strip_rotation_suffix(file_name)
    numbered = re.fullmatch(r"\.(\d{1,5})", name.removeprefix(log_name))
    age = int(numbered[1]) if numbered else 0
    return (
        _split_numbers(directory),
        _split_numbers(log_name),
        file_name == log_name,
        -age,
        _split_numbers(name),
    )


def _split_numbers(text: str) -> list[str | int]:
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", text))]
