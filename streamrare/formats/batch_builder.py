"""From the columns of one input to a `Batch`: derived fields, event times and weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import (
    Column,
    Columns,
    assemble_array,
    build_binary_array,
    cast_to_text,
    get_validity_mask,
)
from streamrare.diagnostics import WarningLog
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import NO_TIME, Batch, ContextReader, RowStatus, build_record_batch, mark_rows
from streamrare.formats.event_time import TimeFieldFinder, TimeSource, join_time_parts
from streamrare.formats.fields import EXCEPTION, LINE, Field, FieldResolver, InputSchema, format_names
from streamrare.formats.keyed import KEYS
from streamrare.formats.numeric import parse_numbers
from streamrare.formats.patterns import Pattern
from streamrare.formats.plan import DecodePlan
from streamrare.formats.projection import DISCOVERED_PREFIX, Projector
from streamrare.formats.state import DecoderState, ParserState, TimestampParserState
from streamrare.formats.templates.legacy import LegacyMatcher
from streamrare.formats.timestamps import ABSOLUTE_TIMES, Times, TimestampParser, detect_day_first

MAX_COUNT = 1 << 53
MIN_SYSLOG_ROWS = 100
"""An open syslog partition needs so many rows to show that none of its programs writes a field."""
_EVENT_TIME = "\0time"


@dataclass
class DecodeContext:
    """What the readers of all partitions share."""

    plan: DecodePlan
    state: DecoderState
    has_read_rows: bool = False
    parse_problem: str | None = None
    """The message to show if no row is ever parsed."""
    field_problems: dict[str, str] = field(default_factory=dict)
    """By field name, the message to show if the field never has a value."""
    deferred_fields: set[str] = field(default_factory=set)
    """Those of `field_problems` that a syslog's further programs may still supply."""
    description: dict[str, str] = field(default_factory=dict)
    warnings: WarningLog = field(default_factory=lambda: WarningLog(__name__))

    @cached_property
    def template_matcher(self) -> LegacyMatcher:
        return LegacyMatcher(self.state.legacy_templates)


@dataclass(slots=True)
class _DerivedColumns:
    """Computes each derived column of one chunk at most once."""

    columns: Columns
    row_count: int
    context: DecodeContext
    time_parsers: dict[TimeSource, TimestampParser]
    _results: dict[object, Any] = field(default_factory=dict)

    def _compute_once[T](self, key: object, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        result: T = self._results[key]
        return result

    def extract_groups(self, pattern: Pattern, column: str) -> tuple[Column, Columns]:
        return self._compute_once((pattern, column), lambda: pattern.extract_groups(self.columns[column]))

    def compute_values(self, used: Field) -> Column:
        if used.constant is not None:
            return _repeat_value(used.constant, self.row_count)
        column, exceptions = self.columns[used.column], self.columns.get(EXCEPTION)
        if used.is_template:
            return self._compute_once(
                used, lambda: self.context.template_matcher.compute_symbols(column, exceptions)
            )
        return self.extract_groups(used.pattern, used.column)[1][used.group] if used.pattern else column

    def parse_times(self, source: TimeSource) -> Times:
        parts = list(map(self.compute_values, source))
        return self._compute_once(
            source, lambda: self.time_parsers[source].parse_column(join_time_parts(parts))
        )


class BatchBuilder:
    """The decode plan, resolved against the schema of one input.

    Attributes:
        required_columns: The columns that `build_batch` needs.
        needs_all_fields: Whether it also needs every other field of the input.

    Raises:
        InputError: If the input lacks a field that the plan names.
    """

    def __init__(
        self,
        context: DecodeContext,
        schema: InputSchema,
        state: ParserState,
        get_modified_time: Callable[[], float],
    ) -> None:
        self._context, self._schema, self._state = context, schema, state
        self._get_modified_time, plan = get_modified_time, context.plan
        self._resolver = resolver = FieldResolver(plan, schema)
        self._time_finder = TimeFieldFinder(resolver)
        self._fields_by_key: dict[str, Field] = {}
        self._time_sources_by_key: dict[str, TimeSource] = {}
        self._matches_by_key: dict[str, Projector] = {}
        self._expected_fields: list[Field] = []
        """Those whose permanent absence is an error."""
        self._row_count = 0
        self.needs_all_fields = False
        symbol_labels = [self._add_selection(projector) for projector in plan.projectors]
        count_name = plan.options.count_field
        self._count_field = resolver.resolve_name(count_name, plan.patterns) if count_name else None

        self._time_sources = self._time_finder.find_sources() if plan.options.timed else []
        self.lacks_event_time = plan.options.timed and not self._time_sources
        time_sources = [*self._time_sources, *self._time_sources_by_key.values()]
        self._time_parsers = {source: self._create_time_parser(source) for source in time_sources}
        self._hidden_columns = self._list_hidden_columns() if self.needs_all_fields else None
        if self.needs_all_fields:
            self._fields_by_key |= {DISCOVERED_PREFIX + f.name: f for f in resolver.list_derived_fields()}

        fields = [*self._fields_by_key.values(), *(part for source in time_sources for part in source)]
        fields += [self._count_field] if self._count_field else []
        columns = [used.column for used in fields if used.constant is None]
        columns += [LINE] if self._matches_by_key else []
        if any(used.is_template for used in fields):
            columns += [EXCEPTION] if schema.has_stack_traces else []
        self.required_columns = list(dict.fromkeys(columns))
        self._known_names = format_names(resolver.list_names(plan.patterns))
        context.description = self._describe_input(symbol_labels)

    def has_absolute_times(self) -> bool:
        """Return whether all times parsed so far were independent of the rows before them."""
        states = (self._state.event_time, *self._state.other_times.values())
        return all(
            state.last_yearless_ordinal is None and state.is_day_first is None for state in states
        ) and all(
            self._time_finder.classify_field(source[0]) in ABSOLUTE_TIMES and not source[0].ignores_offset
            for source in self._time_parsers
        )

    def _add_selection(self, projector: Projector) -> str:
        """Resolve the fields of one selection, and return the description of its symbol."""
        resolver, schema = self._resolver, self._schema

        def add_field(name: str) -> Field:
            resolved = resolver.resolve_name(name, projector.patterns)
            return self._fields_by_key.setdefault(projector.get_value_key(name), resolved)

        symbol_fields = [add_field(name) for name in projector.symbol_names]
        if projector.uses_default_field and (default_field := resolver.resolve_default(projector)):
            symbol_fields = [self._fields_by_key.setdefault(projector.default_key, default_field)]
        if not symbol_fields:
            self.needs_all_fields = True
            for group in projector.list_free_groups():
                add_field(group)
        self._expected_fields += [*symbol_fields, *map(add_field, projector.group_names)]
        for row_filter in projector.filters:
            filter_fields = [add_field(name) for name in row_filter.names]
            for name, value in row_filter.text_bounds.items():
                if (add_field(name),) in self._time_finder.find_sources():
                    raise InputError(
                        f"--where compares the event time {escape_for_message(name)} with "
                        f"{escape_for_message(value)}, which is not a time: "
                        "write it like 2024-01-31 or '2024-01-31 08:00'"
                    )
            for reference in row_filter.time_references:
                filter_fields.append(resolver.resolve_name(reference.name, projector.patterns))
                source = self._time_finder.complete_source(filter_fields[-1])
                source = tuple(replace(part, ignores_offset=reference.ignores_offset) for part in source)
                self._time_sources_by_key[projector.get_time_key(reference)] = source
            # A filter on a column that exists is valid even while the column is empty.
            self._expected_fields += [used for used in filter_fields if schema.is_open or used.pattern]
        if schema.format == "regex":
            self._matches_by_key[projector.match_key] = projector
        return " + ".join(symbol.name for symbol in symbol_fields) or "every field"

    def _create_time_parser(self, source: TimeSource) -> TimestampParser:
        plan, state = self._context.plan, self._state
        time_state = state.event_time
        if [source] != self._time_sources[-1:]:
            key = source[0].name + "\0local" * source[0].ignores_offset
            time_state = state.other_times.setdefault(key, TimestampParserState())
        if time_state.is_day_first is None:
            time_state.is_day_first = plan.is_day_first
        if time_state.is_day_first is None:
            time_state.is_day_first = detect_day_first(self._resolver.read_sample(source[0]))
        is_serial = self._time_finder.is_serial(source[0])
        if is_serial:
            name = escape_for_message(source[0].name)
            self._context.warnings.warn_once(
                f"{self._schema.name}: reading {name} as spreadsheet day numbers"
            )
        if source[0].pattern not in (None, *plan.patterns):
            example = escape_for_message(self._resolver.read_sample(source[0]).drop_null()[0].as_py())
            self._context.warnings.warn_once(
                f"{self._schema.name}: reading the event time from within each line, as in {example}"
            )
        timezone = plan.timezone if source[0].ignores_offset else self._schema.timezone or plan.timezone
        # log4j writes yy/MM/dd.
        is_year_first = self._schema.format == "application" and plan.is_day_first is None
        return TimestampParser(
            timezone, time_state, self._get_modified_time, is_serial, is_year_first, source[0].ignores_offset
        )

    def _list_hidden_columns(self) -> set[str]:
        """Return the columns that are neither monitored by `*` nor part of a row's context."""
        schema, finder = self._schema, self._time_finder
        fields = [*finder.list_named_times(), *(part for source in finder.find_sources() for part in source)]
        fields += [self._count_field] if self._count_field else []
        own_columns = (hidden.column for hidden in fields if not hidden.pattern)
        return {
            LINE,
            KEYS,
            EXCEPTION,
            "",
            *schema.time_fields,
            *schema.hidden_fields,
            *schema.refused_fields,
            *own_columns,
        }

    def _describe_input(self, symbol_labels: list[str]) -> dict[str, str]:
        schema = self._schema
        description = {
            "format": schema.format,
            "fields": self._known_names,
            "symbol": format_names(symbol_labels),
        }
        if schema.envelopes:
            description["envelope"] = ", ".join(schema.envelopes)
        if self._context.plan.options.timed:
            labels = (" + ".join(part.name for part in source) for source in self._time_sources)
            description["time"] = format_names(labels) or "none: time of arrival"
        return description

    def build_batch(
        self, columns: Columns, statuses: NDArray[np.uint8], read_fields: Callable[[Any], Columns] | None
    ) -> Batch:
        """Return the batch of one chunk.

        Args:
            columns: At least `required_columns`.
            statuses: The rows' statuses, which the batch takes over.
            read_fields: Decodes all fields of the rows at the given indices. None if there are no fields.
        """
        derived = _DerivedColumns(columns, len(statuses), self._context, self._time_parsers)
        compute_values, parse_times = derived.compute_values, derived.parse_times
        weights = _parse_counts(compute_values(self._count_field), statuses) if self._count_field else None
        values = {key: compute_values(used) for key, used in self._fields_by_key.items()}
        if self._hidden_columns is not None and self.needs_all_fields:
            visible = {name: column for name, column in columns.items() if name not in self._hidden_columns}
            values = {DISCOVERED_PREFIX + name: column for name, column in visible.items()} | values
        values = {k: cast_to_text(v) if pa.types.is_timestamp(v.type) else v for k, v in values.items()}
        for key, source in self._time_sources_by_key.items():
            values[key] = assemble_array(pa.int64(), len(statuses), None, parse_times(source))
        for key, projector in self._matches_by_key.items():
            values[key] = derived.extract_groups(projector.patterns[-1], LINE)[0]

        times = None
        for source in self._time_sources:
            times = (
                parse_times(source)
                if times is None
                else np.where(times == NO_TIME, parse_times(source), times)
            )
        if times is not None and statuses.any():
            times = np.where(statuses != 0, NO_TIME, times)
        if not statuses.all():
            self._context.state.has_parsed_rows = True
            self._check_fields(compute_values, statuses)
            self._check_times(compute_values, times)
        return Batch(
            build_record_batch(values), statuses, times, weights, self._create_context_reader(read_fields)
        )

    def _create_context_reader(self, read_fields: Callable[[Any], Columns] | None) -> ContextReader:
        def read_context(row_indices: Any) -> pa.RecordBatch | None:
            if read_fields is None:
                return None
            if self._hidden_columns is None:
                self._hidden_columns = self._list_hidden_columns()
            columns = read_fields(np.asarray(row_indices, np.int64))
            for name, origin in self._resolver.origin_fields.items():
                if name != "file" and origin.constant:
                    columns.setdefault(name, _repeat_value(origin.constant, len(row_indices)))
            visible = {
                name: cast_to_text(c) for name, c in columns.items() if name not in self._hidden_columns
            }
            return build_record_batch(visible) if visible else None

        return read_context

    def _check_fields(self, compute_values: Callable[[Field], Column], statuses: NDArray[np.uint8]) -> None:
        """Record which expected fields have had a value, and the message for each of the others."""
        seen_fields, schema = self._context.state.seen_fields, self._schema
        self._row_count += len(statuses)
        for expected in self._expected_fields:
            name = expected.name
            if name in seen_fields:
                continue
            if schema.format == "syslog" and self._row_count < MIN_SYSLOG_ROWS:
                self._context.deferred_fields.add(name)
            else:
                self._context.deferred_fields.discard(name)
            if (get_validity_mask(compute_values(expected)) & (statuses == 0)).any():
                seen_fields.add(name)
            elif expected.pattern:
                self._context.field_problems[name] = (
                    f"The pattern finds no {name} in any line of {schema.name}"
                )
            else:
                self._context.field_problems[name] = (
                    f"No row of {schema.name}, read as {schema.format}, has a value for "
                    f"{escape_for_message(name)}: its fields are {self._known_names}{schema.remedy}"
                )

    def _check_times(self, compute_values: Callable[[Field], Column], times: Times | None) -> None:
        """Record that an event time was read, or why none was."""
        context = self._context
        if times is None or _EVENT_TIME in context.state.seen_fields:
            return
        if (times != NO_TIME).any():
            context.state.seen_fields.add(_EVENT_TIME)
            return
        source = self._time_sources[0]
        examples = cast_to_text(join_time_parts([*map(compute_values, source)])).drop_null()
        prefix = f"No row of {self._schema.name} has a time in {escape_for_message(source[0].name)}: "
        if len(examples):
            context.field_problems[_EVENT_TIME] = prefix + self._time_parsers[source].explain_failure(
                examples[0].as_py()
            )
        elif context.plan.time_field:
            context.field_problems[_EVENT_TIME] = f"{prefix}its fields are {self._known_names}"


def _repeat_value(value: bytes, row_count: int) -> Column:
    indices = assemble_array(pa.int32(), row_count, None, np.zeros(row_count, np.int32))
    return pa.DictionaryArray.from_arrays(indices, build_binary_array([value]))


def _parse_counts(column: Column, statuses: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return each row's weight. A count that is no whole number is MALFORMED, and 0 is FILTERED."""
    counts = parse_numbers(column)
    mark_rows(
        statuses, ~((counts >= 0) & (counts <= MAX_COUNT) & (counts == np.floor(counts))), RowStatus.MALFORMED
    )
    mark_rows(statuses, counts == 0, RowStatus.FILTERED)
    return np.where(statuses == 0, counts, 1).astype(np.int64)
