"""Durations, numbers of events and sizes, as people type them."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from streamrare.errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND_MS, MINUTE_MS, HOUR_MS, DAY_MS = 1000, 60_000, 3_600_000, 86_400_000
_UNIT_MS = {
    name: length
    for length, names in (
        (7 * DAY_MS, "w week weeks"),
        (DAY_MS, "d day days"),
        (HOUR_MS, "h hr hrs hour hours"),
        (MINUTE_MS, "m min mins minute minutes"),
        (SECOND_MS, "s sec secs second seconds"),
        (1, "ms"),
    )
    for name in names.split()
}
_NUMBER = r"(\d{1,15}(?:\.\d+)?)"
_MAX_DURATION_MS = 100 * 365 * DAY_MS


class Span(NamedTuple):
    """A length of stream, in milliseconds or in events."""

    amount: int
    unit: Literal["ms", "events"] = "ms"

    @property
    def timed(self) -> bool:
        return self.unit == "ms"

    def __str__(self) -> str:
        if not self.timed:
            return f"{self.amount}events"
        name = next(name for name in ("d", "h", "m", "s", "ms") if not self.amount % _UNIT_MS[name])
        return f"{self.amount // _UNIT_MS[name]}{name}"


def parse_duration(text: str) -> int:
    """Return milliseconds.

    >>> parse_duration("1h30m"), parse_duration("1.5 Hours")
    (5400000, 5400000)
    """
    normalized = text.lower().replace(" ", "")
    parts = re.findall(rf"{_NUMBER}([a-z]+)", normalized)
    if normalized != "0" and not (
        parts and "".join(map("".join, parts)) == normalized and all(u in _UNIT_MS for _, u in parts)
    ):
        raise InputError(f"{text!r} is not a duration such as 30s, 5m, 1h or 7d")
    if (total := round(sum(float(number) * _UNIT_MS[unit] for number, unit in parts))) > _MAX_DURATION_MS:
        raise InputError(f"{text!r} is longer than the limit of 100 years")
    return total


def parse_span(text: str) -> Span:
    if match := re.fullmatch(rf"{_NUMBER}([km]?)events?", re.sub(r"[ _]|,(?=\d{3})", "", text.lower())):
        result = Span(round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]), "events")
    elif re.fullmatch(_NUMBER, text.strip()) and float(text):
        raise InputError(f"{text!r} needs a unit, as in {text}s or {text}events")
    else:
        result = Span(parse_duration(text))
    if not 0 < result.amount < 2**62:
        raise InputError(f"must be greater than 0 and at most 10^18 events, got {text!r}")
    return result


def parse_size(text: str) -> int:
    """Return bytes.

    >>> parse_size("64MiB"), parse_size("1.5 GB"), parse_size("1g")
    (67108864, 1500000000, 1073741824)
    """
    match = re.fullmatch(rf"{_NUMBER} ?(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a size such as 512MiB or 2GiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return round(float(match[1]) * float((1000 if match[3] == "b" else 1024) ** power))
