"""Finding the fields that hold the event time of an input."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamrare.arrow_text import Column, build_binary_array, cast_to_text, get_binary_buffers
from streamrare.formats.dates import ZONE_ABBREVIATIONS, ZONE_AREAS
from streamrare.formats.fields import LINE, Field, FieldResolver
from streamrare.formats.parsers import DELIMITED_FORMATS
from streamrare.formats.projection import compile_pattern
from streamrare.formats.timestamps import (
    ABSOLUTE_TIMES,
    TIME_NAMES,
    TimeKind,
    classify_times,
    strip_punctuation,
)

type TimeSource = tuple[Field, ...]
"""One field that holds a whole time, or a date field, a time-of-day field and any zone field."""

MAX_CANDIDATE_COUNT = 200
_NAME_HINT = re.compile(
    r"(?i:time|date|epoch|stamp)|(?i:(?:^|[\W_])(?:ts|at|when|zeit\w*|datum)$)|[a-z](?:At|Ts)$"
)
_OTHER_INSTANT = re.compile(r"(?i)expir|birth|dob$|due|deadline|until|valid|not_?(after|before)|^exp$")
_LATER_INSTANT = re.compile(r"(?i)end|stop|finish|updat|modif|observ|ingest")
_DURATION = re.compile(r"(?i)dur|elapsed|length|taken")
COMPACT_TIME_OF_DAY = r"^([01]\d|2[0-3])\.?([0-5]\d)\.?([0-5]\d)$"
_MIDNIGHT = r"[T ](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$"
_ZONE = rf"^([A-Z]{{3,5}}|(UTC|GMT)?[-+]\d\d?(:?\d\d)?|({ZONE_AREAS})/\S+)$"
_EMBEDDED_TIMES = {
    "lines": (
        r"(?P<time>\d{4}[-/]\d\d[-/]\d\d(T| | - )\d\d:\d\d:\d\d([.,]\d+)?"
        rf"(Z| ?[-+]\d\d:?\d\d| ({'|'.join(ZONE_ABBREVIATIONS).upper()})\b)?)",
        r"^(\S+ +){0,5}?(?P<time>1\d{9}(\.\d+)?)( +\S+){2}",
    ),
    "logfmt": (r"msg=audit\((?P<time>1\d{9}\.\d+):",),
}
"""By format, patterns of a time that is no field: ISO 8601, an epoch number in the first words, auditd's."""
_MIN_EMBEDDED_TIME_COUNT = 5
_MAX_EPOCH_RANGE_MS = 5 * 365 * 86_400_000
_WHOLE_TIMES = (*ABSOLUTE_TIMES, TimeKind.LOCAL)


class TimeFieldFinder:
    """Selects time fields by the format's definition, by name, and by the values of the first rows."""

    def __init__(self, resolver: FieldResolver) -> None:
        self._resolver, self._schema = resolver, resolver.schema
        patterns = resolver.plan.patterns
        self._groups = [resolver.resolve_name(group, [p]) for p in patterns for group in p.groups]
        self._fields = [Field(name) for name in self._schema.fields[:MAX_CANDIDATE_COUNT] if name]
        self.classify_field = cache(self._classify_field)

    def find_sources(self) -> list[TimeSource]:
        """Return the source of the event time, then its fallbacks for rows in which it has no value."""
        plan = self._resolver.plan
        if plan.time_field:
            return [self.complete_source(self._resolver.resolve_name(plan.time_field, plan.patterns))]
        groups, named_fields = _sort_by_usual_name(self._groups), _sort_by_usual_name(self._fields)
        defined = [
            (Field(name),)
            for name in self._schema.time_fields
            if self.classify_field(Field(name)) != TimeKind.TIME_OF_DAY
        ][:1]
        kind = self.classify_field(defined[0][0]) if defined else None
        if groups and not (kind == TimeKind.ZONED and self._schema.envelopes):
            return [self.complete_source(groups[0]), *defined]
        if defined:
            # A header without a year or a zone is less reliable than a payload that states both.
            others = [] if kind in ABSOLUTE_TIMES else [*map(Field, self._schema.time_fields), *named_fields]
            return [
                *[(field,) for field in others if self.classify_field(field) in ABSOLUTE_TIMES][:1],
                *defined,
            ]
        source = next(self._generate_candidates(named_fields), None)
        return [source] if source else []

    def list_named_times(self) -> list[Field]:
        """Return the fields that have a usual name of the event time, and hold times."""
        return [
            field for field in _sort_by_usual_name(self._fields) if self.classify_field(field) in _WHOLE_TIMES
        ]

    def complete_source(self, field: Field) -> TimeSource:
        """Return `field`, with the field that supplies its date or its time of day if it has only one."""
        if self._is_date(field):
            pairs = [
                (field, other) for other in self._list_siblings(field) if self._is_time_of_day(other, field)
            ]
        elif self.classify_field(field) in (TimeKind.TIME_OF_DAY, TimeKind.NONE):
            dates = filter(self._is_date, self._list_siblings(field))
            pairs = [(other, field) for other in dates if self._is_time_of_day(field, other)]
        else:
            pairs = []
        # `start_date` belongs with `start_time`. A duration such as 00:03:10 belongs with no date.
        order = self._list_siblings(field)
        related = [(date, time) for date, time in pairs if _get_stem(date.name) == _get_stem(time.name)] + [
            (date, time)
            for date, time in pairs
            if not _DURATION.search(time.name)
            and (not _get_stem(time.name) or order.index(time) == order.index(date) + 1)
        ]
        if not related:
            return (field,)
        following = order[order.index(related[0][1]) + 1 :][:1]
        zones = [
            f for f in following if re.search("(?i)zone|^tz$", f.name) and self._has_values_like(f, _ZONE)
        ]
        return (*related[0], *zones)

    def is_serial(self, field: Field) -> bool:
        """Return whether `field` holds spreadsheet day numbers, which only a spreadsheet's export does."""
        return self._schema.format in DELIMITED_FORMATS and self.classify_field(field) == TimeKind.SERIAL

    def _list_siblings(self, field: Field) -> list[Field]:
        siblings = self._groups if field.pattern else self._fields
        return siblings if field in siblings else []

    def _is_date(self, field: Field) -> bool:
        if self.is_serial(field):
            return bool(_NAME_HINT.search(field.name)) and self._has_values_like(field, r"^\d+$")
        kind = self.classify_field(field)
        return kind == TimeKind.DATE or (kind == TimeKind.LOCAL and self._has_values_like(field, _MIDNIGHT))

    def _is_time_of_day(self, field: Field, date_field: Field) -> bool:
        """Only a field named time may hold HHMMSS, HH.MM.SS, or a spreadsheet's fraction of a day."""
        if field == date_field or self.classify_field(field) == TimeKind.TIME_OF_DAY:
            return field != date_field
        pattern = r"^0([.,]\d+)?$" if self.is_serial(date_field) else COMPACT_TIME_OF_DAY
        return strip_punctuation(field.name) == "time" and self._has_values_like(field, pattern)

    def _has_values_like(self, field: Field, pattern: str) -> bool:
        sample = cast_to_text(self._resolver.read_sample(field))
        return bool(pc.all(pc.match_substring_regex(sample, pattern)).as_py())

    def _generate_candidates(self, named_fields: list[Field]) -> Iterator[TimeSource]:
        """Yield the possible sources, the most probable first."""
        yield from self._generate_whole_times(named_fields)
        other_fields = [
            field
            for field in self._fields
            if field not in named_fields and not _OTHER_INSTANT.search(field.name)
        ]
        other_fields.sort(key=_rank_unknown_name)
        yield from self._generate_whole_times(filter(self._is_credible, other_fields))
        hinted_fields = [*named_fields, *(field for field in other_fields if _NAME_HINT.search(field.name))]
        yield from ((field,) for field in hinted_fields if self.is_serial(field))
        yield from ((field,) for field in named_fields if self.classify_field(field) == TimeKind.DATE)
        yield from ((field,) for field in self._fields if self._is_typed_time(field))
        # Selecting an unreadable time makes the decoder report why it is unreadable.
        yield from ((field,) for field in hinted_fields if self.classify_field(field) == TimeKind.UNREADABLE)
        patterns = () if self._resolver.plan.format else _EMBEDDED_TIMES.get(self._schema.format, ())
        embedded = (Field(LINE, compile_pattern(pattern), "time") for pattern in patterns)
        yield from ((field,) for field in embedded if self._is_credible_in_line(field))

    def _generate_whole_times(self, fields: Iterable[Field]) -> Iterator[TimeSource]:
        for source in map(self.complete_source, fields):
            if len(source) > 1 or self.classify_field(source[0]) in _WHOLE_TIMES:
                yield source

    def _is_typed_time(self, field: Field) -> bool:
        return pa.types.is_timestamp(self._resolver.read_sample(field).type)

    def _is_credible(self, field: Field) -> bool:
        """Return whether a field with an unknown name may be the event time: an id can resemble an epoch."""
        sample = self._resolver.read_sample(field)
        if 2 * sample.null_count > len(sample):
            return False
        if self.classify_field(field) != TimeKind.EPOCH or _NAME_HINT.search(field.name):
            return True
        epochs = classify_times(sample)[1]
        steps = np.sign(np.diff(epochs))
        is_ordered = abs(steps.sum()) >= 0.8 * np.count_nonzero(steps) > 0
        is_recent = epochs.min() > 1.42e12 and epochs.max() < 2.2e12  # from 2015 to 2039
        return bool(is_ordered and is_recent and not re.search(r"(?i)id$|number|phone", field.name))

    def _is_credible_in_line(self, field: Field) -> bool:
        """Return whether nearly every line has a time in `field`. Random ids span decades as epochs."""
        sample = self._resolver.read_sample(field)
        kind, epochs = classify_times(sample)
        is_narrow = kind != TimeKind.EPOCH or np.ptp(epochs) < _MAX_EPOCH_RANGE_MS
        is_frequent = len(sample) >= max(10 * sample.null_count, _MIN_EMBEDDED_TIME_COUNT)
        return bool(is_frequent and kind in _WHOLE_TIMES and is_narrow)

    def _classify_field(self, field: Field) -> TimeKind:
        return classify_times(self._resolver.read_sample(field))[0]


def _sort_by_usual_name(fields: list[Field]) -> list[Field]:
    """Return those of `fields` whose name is in TIME_NAMES, in that order."""
    return [field for name in TIME_NAMES for field in fields if strip_punctuation(field.name) == name]


def _get_stem(name: str) -> str:
    return re.sub("date|time|day|clock|of", "", strip_punctuation(name))


def _rank_unknown_name(field: Field) -> tuple[int, bool, bool]:
    """Prefer a top-level field, then the name of a time, then the beginning of an interval."""
    return field.name.count("."), not _NAME_HINT.search(field.name), bool(_LATER_INSTANT.search(field.name))


def join_time_parts(parts: list[Column]) -> Column:
    """Return the columns of a `TimeSource` as one column of times."""
    if len(parts) == 1:
        return parts[0]
    dates, times, *zones = map(cast_to_text, parts)
    if (get_binary_buffers(dates)[0] == ord(":")).any():
        dates = pc.replace_substring_regex(dates, _MIDNIGHT, "")
    if np.count_nonzero(get_binary_buffers(times)[0] == ord(":")) < 2 * (len(times) - times.null_count):
        times = pc.replace_substring_regex(times, COMPACT_TIME_OF_DAY, r"\1:\2:\3")
    joined: Column = pc.binary_join_element_wise(dates, times, *zones, build_binary_array([b" "])[0])
    return joined
