"""Field discovery: which fields of a log get a monitor under `--field '*'`."""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.arrow_text import Column, Columns, cast_to_text, get_validity_mask, take_rows
from streamrare.diagnostics import WarningLog
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import KEYS_FIELD, NO_TIME, TEMPLATE_FIELD
from streamrare.monitor.field_kinds import (
    CONFIRMATION_COUNTS,
    SYMBOL,
    classify_field,
    is_confirmed,
    is_generated_name,
)
from streamrare.monitor.rows import HASHED_TYPE, attach_keys
from streamrare.monitor.state import DiscoveryState, FieldProfile
from streamrare.units import DAY_MS, HOUR_MS

MAX_FIELD_COUNT = 200
MAX_NEW_FIELDS_PER_HOUR = 20
"""After the first hour of event time. It keeps a key explosion from filling MAX_FIELD_COUNT at once."""
_MAX_NAME_LENGTH = 200

_logger = logging.getLogger(__name__)


class FieldDiscovery:
    def __init__(self, state: DiscoveryState | None = None) -> None:
        state = state or DiscoveryState({}, None, MAX_FIELD_COUNT)
        self.profiles = state.profiles
        self._admission_hour, self._allowance = state.admission_hour, state.admission_allowance
        self._warnings = WarningLog(__name__)

    def snapshot(self) -> DiscoveryState:
        profiles = {name: msgspec.structs.replace(profile) for name, profile in self.profiles.items()}
        return DiscoveryState(profiles, self._admission_hour, self._allowance)

    def list_monitored_fields(self) -> list[str]:
        return [name for name, profile in self.profiles.items() if profile.kind == SYMBOL]

    def select_rows(
        self, fields: Columns, is_counted: NDArray[np.bool_] | None, times: NDArray[np.int64]
    ) -> Iterator[tuple[str, NDArray[np.intp] | None]]:
        """Yield each monitored field that has values here, with the rows to count; None means all of them.

        `is_counted` marks the lines that passed the filter; None means all. A field that these rows confirm
        as an id or a measurement is yielded with the rows up to the confirmation.
        """

        def find_rows(name: str) -> NDArray[np.intp] | None:
            if is_counted is None and not fields[name].null_count:
                return None
            has_value = get_validity_mask(fields[name])
            return np.flatnonzero(has_value if is_counted is None else has_value & is_counted)

        candidates = [name for name in fields if name not in self.profiles and _is_admissible(name)]
        first_rows = {
            name: 0 if rows is None else int(rows[0])
            for name in candidates
            if (rows := find_rows(name)) is None or len(rows)
        }
        for name in sorted(first_rows, key=lambda name: (first_rows[name], name)):
            self._admit_field(name, fields[name][first_rows[name] :][:1], int(times[first_rows[name]]))
        for name, profile in self.profiles.items():
            if name not in fields or ((rows := find_rows(name)) is not None and not len(rows)):
                continue
            profile.last_time = int(times[-1 if rows is None else rows[-1]])
            if profile.kind == SYMBOL:
                if profile.candidate:
                    rows = _test_candidate(name, profile, fields[name], rows)
                yield name, rows

    def _admit_field(self, name: str, first_value: Any, time: int) -> None:
        if time != NO_TIME:
            if self._admission_hour is None:
                self._admission_hour = (time + HOUR_MS) // HOUR_MS
            elif time // HOUR_MS > self._admission_hour:
                self._admission_hour, self._allowance = time // HOUR_MS, MAX_NEW_FIELDS_PER_HOUR
            if len(self.profiles) >= MAX_FIELD_COUNT and self._allowance:
                oldest = min(self.profiles, key=lambda name: self.profiles[name].last_time)
                if self.profiles[oldest].last_time < time - DAY_MS:
                    del self.profiles[oldest]
        is_derived = name in (KEYS_FIELD, TEMPLATE_FIELD)
        if not is_derived and (len(self.profiles) >= MAX_FIELD_COUNT or self._allowance <= 0):
            self._warnings.warn_once(
                f"At most {MAX_FIELD_COUNT} fields are monitored, and {MAX_NEW_FIELDS_PER_HOUR} new ones an "
                "hour. The names of the others are counted by the monitor `keys`."
            )
            return
        self._allowance -= 1
        kind, candidate = (SYMBOL, None) if is_derived else classify_field(name, _get_text(first_value))
        self.profiles[name] = FieldProfile(kind, time, candidate)
        _logger.info("Found the field %s, of kind %s.", escape_for_message(name), kind)


def _is_admissible(name: str) -> bool:
    return len(name) <= _MAX_NAME_LENGTH and not is_generated_name(name)


def _get_text(column: Any) -> str:
    value = cast_to_text(column.field("text") if column.type == HASHED_TYPE else column)[0].as_py()
    return (value or b"")[:_MAX_NAME_LENGTH].decode(errors="replace")


def _test_candidate(
    name: str, profile: FieldProfile, column: Column, rows: NDArray[np.intp] | None
) -> NDArray[np.intp] | None:
    """Add to the profile's sample, decide once it is full, and return the rows that still count."""
    assert profile.candidate
    earlier = np.empty(0, np.uint64) if profile.sample_keys is None else profile.sample_keys
    sample_size = CONFIRMATION_COUNTS[profile.candidate]
    sampled_rows = (np.arange(len(column)) if rows is None else rows)[: sample_size - len(earlier)]
    hashed: Any = attach_keys(take_rows(column, sampled_rows))
    profile.sample_keys = np.concatenate([earlier, np.array(hashed.field("key").to_pylist(), np.uint64)])
    if len(profile.sample_keys) < sample_size:
        return rows
    if is_confirmed(profile.candidate, profile.sample_keys):
        profile.kind, rows = profile.candidate, sampled_rows
        _logger.info(
            "The field %s is of kind %s, and no longer monitored.", escape_for_message(name), profile.kind
        )
    profile.candidate = profile.sample_keys = None
    return rows
