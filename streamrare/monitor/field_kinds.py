"""Telling the fields worth monitoring from times, measurements and per-event ids."""

import re

import numpy as np
from numpy.typing import NDArray

SYMBOL, TIME, MEASUREMENT, ID = "symbol", "time", "measurement", "id"

CONFIRMATION_COUNTS = {MEASUREMENT: 200, ID: 1000}
"""The number of values after which a candidate kind is confirmed or rejected."""
_MIN_DISTINCT_SHARES = {MEASUREMENT: 0.25, ID: 0.998}

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORDS = frozenset({"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"})
_MEASUREMENT_WORDS = frozenset(
    """
    bytes size length len duration latency elapsed took time taken ms msec millis milliseconds us micros ns
    nanos sec secs seconds rtt ttfb count total amount price ratio percent pct score offset seq sequence
    """.split()  # noqa: SIM905
)
_REQUEST_WORDS = frozenset(
    {"trace", "span", "request", "req", "correlation", "transaction", "event", "parent"}
)
_ID_WORDS = frozenset({"id", "uuid", "guid", "traceparent"})

_TIMESTAMP = re.compile(
    r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ]?|\d\d?[/ ][A-Z][a-z]{2}[/ ]\d{4}[: ]"
    r"|[A-Z][a-z]{2} +\d\d? |\w{3}, .{11} )?"
    r"\d\d:\d\d:\d\d([.,]\d+)? ?(Z|[A-Z]{3,4}|[+-]\d\d:?(\d\d)?)?\]?"
)
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?")
_QUANTITY = re.compile(r"[+-]?\d+(?P<fraction>\.\d+)?([eE][+-]?\d+)?(?P<unit> ?(ns|[µu]s|ms|s|[kKMG]i?B))?")
_OPAQUE = re.compile(r"(?=.*\d)[\w=+-]{12,}|\d{6,}")
_GENERATED_NAME = re.compile(r"\d{4}|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8}|@", re.IGNORECASE)


def classify_field(name: str, value: str) -> tuple[str, str | None]:
    """Return a field's kind by its name and first value, and a kind that further values may confirm.

    A field whose first values are ordinary stays monitored, so one that later becomes an id raises an alert.

    >>> classify_field("duration_ms", "12"), classify_field("status", "200"), classify_field("load", "0.31")
    (('measurement', None), ('symbol', None), ('symbol', 'measurement'))
    >>> classify_field("traceId", "4bf92f3577b34da6"), classify_field("session", "4bf92f3577b34da6")
    (('id', None), ('symbol', 'id'))
    """
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[2])] or [""]
    if _TIMESTAMP.fullmatch(value) or (_EPOCH.fullmatch(value) and _TIME_WORDS.intersection(words)):
        return TIME, None
    if (quantity := _QUANTITY.fullmatch(value)) and words[-1] not in _ID_WORDS:
        if quantity["unit"] or _MEASUREMENT_WORDS.intersection(words):
            return MEASUREMENT, None
        if quantity["fraction"]:
            return SYMBOL, MEASUREMENT
    if _OPAQUE.fullmatch(value):
        path_words = {word.lower() for word in _WORD.findall(name)}
        is_request_id = words[-1] in _ID_WORDS and not _REQUEST_WORDS.isdisjoint(path_words)
        return (ID, None) if is_request_id else (SYMBOL, ID)
    return SYMBOL, None


def is_confirmed(candidate: str, keys: NDArray[np.uint64]) -> bool:
    """Whether the hashes of a field's first values are as diverse as those of the `candidate` kind."""
    return len(np.unique(keys)) >= _MIN_DISTINCT_SHARES[candidate] * len(keys)


def is_generated_name(name: str) -> bool:
    """Whether a key has an id in its name. Such keys are symbols of the field `keys`, and not fields.

    >>> is_generated_name("ctx_48151623"), is_generated_name("http2.p99"), is_generated_name("@version")
    (True, False, False)
    """
    return bool(_GENERATED_NAME.search(name.replace(".@", ".").removeprefix("@")))
