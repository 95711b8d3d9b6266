"""Columns of times, in any notation, as epoch milliseconds."""

import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from enum import Enum, auto
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import (
    Column,
    build_binary_array,
    cast_to_text,
    get_binary_buffers,
    get_validity_mask,
    view_numbers,
)
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import NO_TIME, InputOptions
from streamrare.formats.dates import HOUR_MS, MONTHS, Date, list_words, parse_date
from streamrare.formats.kernels.timestamps import scan_times_of_day
from streamrare.formats.numeric import parse_numbers
from streamrare.formats.state import TimestampParserState

type Times = NDArray[np.int64]

TIME_NAMES = (
    *("timestamp", "time", "ts", "datetime", "eventtime", "timeiso8601", "timelocal", "asctime", "t", "msec"),
    *("createdat", "created", "starttime", "startutc", "realtimetimestamp", "instant", "date"),
)
_DATE_ORDERS = {"day-first": True, "month-first": False}
_EPOCH = datetime(1970, 1, 1)
_DAY_MS, _QUARTER_HOUR_MS = 24 * HOUR_MS, HOUR_MS // 4
_EPOCH_NUMBER = Date(1970, 1, 1, offset_ms=0)
_MAX_TIME_BYTES = 100
_MIN_TIME_MS, _MAX_TIME_MS = (
    int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 1000 for year in (1000, 9000)
)
"""Times outside this range are placeholders, such as Go's year 1 and SQL's 9999."""
_MAX_DISORDER_MS = 5 * 60_000
"""A larger backward step within a repeated hour is the end of daylight saving time."""
_SERIAL_EPOCH_DAY = 25_569
"""The spreadsheet day number of 1 January 1970."""
_SERIAL = re.compile(rb"(3[7-9]|4\d|50)\d{3}([.,]\d+)?")
"""Spreadsheet day numbers from 2001 to 2039."""
_TIME_OF_DAY = re.compile(rb"(?i)\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*(z|[a-z]{3,5}|[-+][\d:]+)?\s*")
_CLASSIFIED_ROW_COUNT = 50


class TimeKind(Enum):
    """What the values of a column are, as times."""

    ZONED = auto()
    LOCAL = auto()
    EPOCH = auto()
    DATE = auto()
    TIME_OF_DAY = auto()
    SERIAL = auto()
    UNREADABLE = auto()
    """Text with a time of day, and a date in an unknown notation."""
    NONE = auto()


ABSOLUTE_TIMES = (TimeKind.ZONED, TimeKind.EPOCH)


@dataclass(frozen=True, slots=True)
class _DateRuns:
    """A column of times, as runs of rows that share a date."""

    times_of_day: Times
    first_rows: list[int]
    dates: list[Date | None]


def strip_punctuation(name: str) -> str:
    """Return the letters and digits of `name`, in lowercase."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_time_name(name: str) -> bool:
    """Return whether `name` is a usual name of the event time."""
    return strip_punctuation(name) in TIME_NAMES


def parse_timezone(name: str | None) -> tzinfo | None:
    """Parse the value of `--timezone`. None is the machine's zone.

    Raises:
        InputError: If `name` is neither an IANA name nor an offset.
    """
    if name is None or name.strip().lower() == "local":
        return None
    name = name.strip()
    if name.upper() in ("UTC", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?i:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?", name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    for known_name in available_timezones():
        if known_name.lower() == name.lower().replace(" ", "_"):
            return ZoneInfo(known_name)
    raise InputError(
        f"Unknown time zone {escape_for_message(name)}: "
        "give a name like Europe/Paris, UTC, or an offset like +02:00"
    )


def parse_date_order(order: str | None) -> bool | None:
    """Return whether the value of `--date-order` puts the day first, or None if there is no value.

    Raises:
        InputError: If `order` is neither day-first nor month-first.
    """
    if order is not None and order.strip().lower() not in _DATE_ORDERS:
        raise InputError(f"The date order is day-first or month-first, not {escape_for_message(order)}")
    return _DATE_ORDERS.get((order or "").strip().lower())


def parse_time(text: str, options: InputOptions) -> int | None:
    """Return a time that the user typed as epoch milliseconds, or None if `text` is no time.

    Args:
        text: A time in any notation that an input may use, a date, or a month such as 2024-03.
        options: Supplies the time zone and the date order.

    Raises:
        InputError: If the order of the day and the month is ambiguous.
    """
    text += "-01" if re.fullmatch(r"\d{4}-\d\d", text) else ""
    state = TimestampParserState(is_day_first=parse_date_order(options.date_order))
    parser = TimestampParser(parse_timezone(options.timezone), state, time.time)
    instant = int(parser.parse_column(build_binary_array([text.encode(errors="replace")]))[0])
    return None if instant == NO_TIME else instant


def parse_time_argument(text: str, timezone_name: str | None, date_order: str | None = None) -> int:
    """Return the value of an option such as `--since` as epoch milliseconds.

    Raises:
        InputError: If `text` is no time.
    """
    options = InputOptions(timezone=timezone_name, date_order=date_order)
    is_short_number = re.fullmatch(r"[-+]?\d{1,7}(\.\d*)?", text.strip())
    if is_short_number or (instant := parse_time(text.strip(), options)) is None:
        raise InputError(
            f"{escape_for_message(text)} is not a time: write it like 2024-01-31 or '2024-01-31 08:00'"
        )
    return instant


def _split_date_runs(column: Column) -> _DateRuns:
    text, offsets = get_binary_buffers(cast_to_text(column))
    times_of_day, runs = np.empty(len(column), np.int64), np.empty((len(column), 5), np.int32)
    run_count = scan_times_of_day(text, offsets, times_of_day, runs)
    view = text.data

    def parse_run(start: int, prefix_end: int, suffix_start: int, end: int) -> Date | None:
        if start < 0:
            return _EPOCH_NUMBER
        if end - start > _MAX_TIME_BYTES:
            return None
        return parse_date(
            bytes(view[start:prefix_end]), bytes(view[suffix_start:end]), prefix_end < suffix_start
        )

    dates = [parse_run(*bounds) for bounds in runs[:run_count, 1:].tolist()]
    return _DateRuns(times_of_day, runs[:run_count, 0].tolist(), dates)


def classify_times(sample: Column) -> tuple[TimeKind, Times]:
    """Return the most frequent kind among the first values of `sample`, and those that are epoch numbers."""
    if pa.types.is_timestamp(sample.type):
        return TimeKind.ZONED if sample.type.tz else TimeKind.LOCAL, np.empty(0, np.int64)
    first_rows: Any = cast_to_text(sample).to_pylist()
    values = [value for value in first_rows if value not in (None, b"", b"-")][:_CLASSIFIED_ROW_COUNT]
    runs = _split_date_runs(build_binary_array(values))
    dates = dict(zip(runs.first_rows, runs.dates, strict=True))
    kinds, row_date = [], None
    for row, value in enumerate(values):
        row_date = dates.get(row, row_date)
        kinds.append(_classify_value(value, None if runs.times_of_day[row] == NO_TIME else row_date))
    is_epoch = np.array([kind == TimeKind.EPOCH for kind in kinds], bool)
    return Counter(kinds).most_common(1)[0][0] if kinds else TimeKind.NONE, runs.times_of_day[is_epoch]


def _classify_value(value: bytes, parsed_date: Date | None) -> TimeKind:
    if parsed_date is _EPOCH_NUMBER:
        return TimeKind.EPOCH
    if _SERIAL.fullmatch(value):
        return TimeKind.SERIAL
    if _TIME_OF_DAY.fullmatch(value):
        return TimeKind.TIME_OF_DAY
    # A small number is more probably a duration than a time in 1970.
    if parsed_date is None or (parsed_date.year or 1973) <= 1972 or parsed_date.month > 31:
        has_time = len(value) <= _MAX_TIME_BYTES and re.search(rb"\d.*\b\d\d?:\d\d", value)
        return TimeKind.UNREADABLE if has_time else TimeKind.NONE
    if parsed_date.offset_ms is not None:
        return TimeKind.ZONED
    return TimeKind.LOCAL if b":" in value or parsed_date.shift_ms else TimeKind.DATE


def detect_day_first(sample: Column) -> bool | None:
    """Return whether the day precedes the month, or None if no date in `sample` shows it."""
    if pa.types.is_timestamp(sample.type):
        return None
    dates = filter(None, _split_date_runs(sample).dates)
    return next((d.month > 12 for d in dates if d.is_order_ambiguous and max(d.month, d.day) > 12), None)


class TimestampParser:
    """Parses the times of one partition in order: earlier ones determine the year and a repeated hour.

    Args:
        zone: The zone of times that state none. None is the machine's.
        state: What earlier times have shown; updated in place.
        get_modified_time: Returns the input's modification time in epoch seconds, to infer a missing year.
        is_serial: Whether the values are spreadsheet day numbers.
        is_year_first: Whether a date like 24/01/02 begins with its year.
        ignores_offsets: Whether to read a time that states its zone as if it stated none.
    """

    def __init__(
        self,
        zone: tzinfo | None,
        state: TimestampParserState,
        get_modified_time: Callable[[], float],
        is_serial: bool = False,
        is_year_first: bool = False,
        ignores_offsets: bool = False,
    ) -> None:
        self._zone, self._state, self._get_modified_time = zone, state, get_modified_time
        self._is_serial, self._is_year_first = is_serial, is_year_first
        self._ignores_offsets = ignores_offsets

    def parse_column(self, column: Column) -> Times:
        """Return `column` as epoch milliseconds, with NO_TIME for an unreadable value.

        Raises:
            InputError: If the order of the day and the month is ambiguous.
        """
        if pa.types.is_timestamp(column.type):
            times = self._convert_timestamps(column)
        else:
            times = self._parse_serials(column) if self._is_serial else self._parse_text(column)
        times[(times < _MIN_TIME_MS) | (times >= _MAX_TIME_MS)] = NO_TIME
        return times

    def explain_failure(self, value: bytes) -> str:
        """Return why `value` is unreadable, and the remedy."""
        text = escape_for_message(value)
        parsed_date = next(iter(_split_date_runs(build_binary_array([value])).dates), None)
        if parsed_date and parsed_date.zone_name:
            return (
                f"the zone {parsed_date.zone_name.upper()} in {text} is ambiguous or unknown; "
                "name its region with --timezone, as in --timezone America/Chicago"
            )
        if _TIME_OF_DAY.fullmatch(value):
            return f"{text} has no date; name a field that has one with --time-field"
        date_text, *remainder = re.split(
            r"(?<!\d)\d\d?:\d\d", value.decode(errors="replace").lower(), maxsplit=1
        )
        words = list_words(date_text)
        if remainder and words and words[-1] not in MONTHS:
            return (
                f"{escape_for_message(words[-1])} in {text} is no known month name; "
                "write the log with LC_TIME=C, or name another field with --time-field"
            )
        return f"{text} is not an epoch number or like 2024-01-31 08:00; name another field with --time-field"

    def _convert_timestamps(self, column: Column) -> Times:
        zone: Any = column.type.tz
        milliseconds = column.cast(pa.timestamp("ms", zone), safe=False)
        times = np.where(get_validity_mask(milliseconds), view_numbers(milliseconds, np.int64), NO_TIME)
        return times if zone else self._localize_times(times, times != NO_TIME)

    def _parse_serials(self, column: Column) -> Times:
        """Parse day numbers, each perhaps followed by a time of day or a fraction of a day."""
        text = pc.replace_substring_regex(cast_to_text(column), r" 0?[.,]|,", ".")
        days = parse_numbers(pc.replace_substring_regex(text, " .*", "")) - _SERIAL_EPOCH_DAY
        on_epoch_day = pc.replace_substring_regex(text, r"^\S+( 0$)?", "1970-01-01")
        days += (
            np.maximum(TimestampParser(UTC, TimestampParserState(), time.time).parse_column(on_epoch_day), 0)
            / _DAY_MS
        )
        is_valid = np.abs(days) < 1e6
        # A day number is a rounded fraction, which would put 09:00:00 in the minute before.
        times = np.round(np.where(is_valid, days, 0) * (_DAY_MS / 1000)).astype(np.int64) * 1000
        return self._localize_times(np.where(is_valid, times, NO_TIME), is_valid)

    def _parse_text(self, column: Column) -> Times:
        runs = _split_date_runs(column)
        if not runs.first_rows:
            return runs.times_of_day
        run_lengths = np.diff([0, *runs.first_rows[1:], len(column)])
        dates = runs.dates
        if self._ignores_offsets:
            dates = [
                replace(d, offset_ms=None, zone_name=None, zone=None) if d and d is not _EPOCH_NUMBER else d
                for d in dates
            ]
        day_starts = [
            self._compute_day_start(*run, column) for run in zip(dates, runs.first_rows, strict=True)
        ]
        bases = np.repeat(np.array(day_starts, np.int64), run_lengths)
        is_unreadable = (runs.times_of_day == NO_TIME) | (bases == NO_TIME)
        times = runs.times_of_day + bases
        times[is_unreadable] = NO_TIME
        for zone in dict.fromkeys(d.zone for d in dates if d and d.offset_ms is None):
            is_local = [bool(d and d.offset_ms is None and d.zone is zone) for d in dates]
            self._localize_times(times, np.repeat(is_local, run_lengths) & ~is_unreadable, zone)
        return times

    def _compute_day_start(self, written: Date | None, row: int, column: Column) -> int:
        """Return the milliseconds to add to the times of day of the date `written`."""
        if written is None:
            return NO_TIME
        if self._is_year_first and written.may_be_year_first and written.year and written.day <= 12:
            written = replace(
                written,
                year=2000 + written.month,
                month=written.day,
                day=written.year % 100,
                is_order_ambiguous=False,
            )
        state, month, day = self._state, written.month, written.day
        if written.is_order_ambiguous and month != day:
            if state.is_day_first is None and min(month, day) <= 12 < max(month, day):
                state.is_day_first = month > 12
            if state.is_day_first is None and not state.has_unambiguous_date:
                raise InputError(
                    f"The time {escape_for_message(column[row].as_py())} could have its day or its month "
                    "first: say which with --date-order day-first or month-first"
                )
            if state.is_day_first is None:
                return NO_TIME
            if state.is_day_first:
                month, day = day, month
        try:
            resolved = (
                self._infer_year(month, day) if written.year is None else date(written.year, month, day)
            )
            if written.zone_name and written.zone_name not in self._list_zone_names(resolved.year):
                return NO_TIME
        except ValueError, OverflowError:
            return NO_TIME
        state.has_unambiguous_date |= not written.is_order_ambiguous
        return (
            (resolved.toordinal() - _EPOCH.toordinal()) * _DAY_MS
            + written.shift_ms
            - (written.offset_ms or 0)
        )

    def _list_zone_names(self, year: int) -> set[str]:
        seasons = (datetime(year, month, 15, tzinfo=UTC).astimezone(self._zone) for month in (1, 7))
        return {(season.tzname() or "").lower() for season in seasons}

    def _infer_year(self, month: int, day: int) -> date:
        """The first date is the latest up to the modification time; each later one is nearest to the last."""
        previous = self._state.last_yearless_ordinal
        anchor = (
            date.fromordinal(previous)
            if previous
            else (_EPOCH + timedelta(2, self._get_modified_time())).date()
        )
        candidates = []
        for year in range(anchor.year - (1 if previous else 8), anchor.year + 2):
            with suppress(ValueError):
                candidates.append(date(year, month, day))
        if previous:
            resolved = min(candidates, key=lambda candidate: abs(candidate - anchor))
        else:
            resolved = max(candidate for candidate in candidates if candidate <= anchor)
        if previous and abs(resolved - anchor).days > 183:
            raise ValueError("29 February, with no leap year within six months")
        self._state.last_yearless_ordinal = resolved.toordinal()
        return resolved

    @staticmethod
    def _compute_offsets(quarter_hour: int, zone: tzinfo | None) -> tuple[int, int]:
        """Return the zone's offset in a local quarter-hour, in its first and in any second occurrence."""
        local_ms = quarter_hour * _QUARTER_HOUR_MS
        try:
            local_time = (_EPOCH + timedelta(milliseconds=local_ms)).replace(tzinfo=zone)
            first, second = (local_ms - round(local_time.replace(fold=n).timestamp() * 1000) for n in (0, 1))
        except ValueError, OverflowError, OSError:
            return 0, 0
        return first, min(first, second)

    def _localize_times(self, times: Times, is_local: NDArray[np.bool_], zone: tzinfo | None = None) -> Times:
        """Convert the local ones among `times` to UTC, in place, from `zone` or else the parser's zone."""
        zone = zone or self._zone
        if zone is UTC or not is_local.any():
            return times
        values = times[is_local]
        quarter_hours = values // _QUARTER_HOUR_MS
        run_starts = np.append(0, np.flatnonzero(quarter_hours[1:] != quarter_hours[:-1]) + 1)
        run_lengths = np.diff(run_starts, append=len(values))
        distinct, inverse = np.unique(quarter_hours[run_starts], return_inverse=True)
        offsets = [self._compute_offsets(quarter_hour, zone) for quarter_hour in distinct.tolist()]
        first_offsets, second_offsets = np.array(offsets)[inverse].T
        values -= np.repeat(first_offsets, run_lengths)
        if (first_offsets != second_offsets).any():
            folds = np.repeat(first_offsets - second_offsets, run_lengths)
            previous = self._state.last_repeated_hour_time
            for row in np.flatnonzero(folds).tolist():
                if previous is not None and _MAX_DISORDER_MS < previous - values[row] < 2 * folds[row]:
                    values[row] += folds[row]
                previous = int(values[row])
            self._state.last_repeated_hour_time = previous
        times[is_local] = values
        return times
