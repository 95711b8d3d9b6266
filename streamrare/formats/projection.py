"""From a batch to one monitor's symbols, groups and row statuses."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import (
    Column,
    Columns,
    get_validity_mask,
    join_texts,
    view_numbers,
)
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import (
    ALL_FIELDS,
    NO_TIME,
    Batch,
    InputOptions,
    Projection,
    RowStatus,
    Selection,
    mark_rows,
)
from streamrare.formats.filters import Filter, TimeReference
from streamrare.formats.header import normalize_name
from streamrare.formats.patterns import Pattern
from streamrare.formats.timestamps import is_time_name

DISCOVERED_PREFIX = "discovered:"
"""Starts the key of each column that a batch has for the selections of all fields."""


class Projector:
    """One selection, compiled. It has no mutable state, so any thread may use it.

    It also defines the keys under which the decoder stores the selection's columns in a `Batch`.

    Args:
        selection: The fields, groups, filters and pattern of one monitor.
        options: The input's options, of which the pattern and the time options apply.

    Raises:
        InputError: If a filter or a pattern is invalid, or `*` is combined with another field.
    """

    def __init__(self, selection: Selection, options: InputOptions) -> None:
        self.selects_all_fields = ALL_FIELDS in selection.field
        if (self.selects_all_fields and len(selection.field) > 1) or ALL_FIELDS in selection.group_by:
            raise InputError("'*' is valid only as the single value of --field")
        self.symbol_names = () if self.selects_all_fields else selection.field
        self.group_names = selection.group_by
        self.filters = [Filter(text, options) for text in selection.where]
        expressions = dict.fromkeys(filter(None, (selection.pattern, options.pattern)))
        self.patterns = [compile_pattern(expression) for expression in expressions]
        """The selection's pattern, then the input's."""
        self._pattern_groups = {
            normalize_name(group) for pattern in self.patterns for group in pattern.groups
        }
        self._time_name = normalize_name(options.time_field or "")
        self._scope = repr(list(expressions))
        """Distinguishes equal group names in the patterns of different selections."""
        self.default_key = f"default:{self._scope}{[*self.group_names, *self.list_filter_names()]}"
        self.match_key = f"match:{self._scope}"

    @property
    def uses_default_field(self) -> bool:
        return not self.symbol_names and not self.selects_all_fields

    def list_filter_names(self) -> list[str]:
        """Return the field names in the filters."""
        time_names = [
            reference.name for row_filter in self.filters for reference in row_filter.time_references
        ]
        return [name for row_filter in self.filters for name in row_filter.names] + time_names

    def get_value_key(self, name: str) -> str:
        """Return the key of the column for the field `name`."""
        return (
            f"group:{self._scope}{name}" if normalize_name(name) in self._pattern_groups else f"field:{name}"
        )

    def get_time_key(self, reference: TimeReference) -> str:
        """Return the key of the column that holds a field as epoch milliseconds."""
        return f"time:{reference.ignores_offset}:{self.get_value_key(reference.name)}"

    def project_batch(self, batch: Batch) -> Projection:
        """Filter `batch` and compute its symbols and groups. A column that it lacks counts as null."""
        columns, statuses = batch.get_columns(), batch.statuses.copy()
        null_column = pa.nulls(len(batch), pa.binary())

        def get_values(name: str) -> Column:
            return columns.get(self.get_value_key(name), null_column)

        def get_times(reference: TimeReference) -> NDArray[np.int64]:
            column = columns.get(self.get_time_key(reference))
            return np.full(len(batch), NO_TIME) if column is None else view_numbers(column, np.int64)

        if self.match_key in columns:
            mark_rows(statuses, ~get_validity_mask(columns[self.match_key]), RowStatus.MALFORMED)
        for row_filter in self.filters:
            mark_rows(statuses, ~row_filter.evaluate(get_values, get_times), RowStatus.FILTERED)
        if self.symbol_names:
            symbols: Column | None = _join_parts([get_values(name) for name in self.symbol_names])
        else:
            symbols = columns.get(self.default_key) if self.uses_default_field else None
        groups = _join_parts([get_values(name) for name in self.group_names]) if self.group_names else None
        for column in (symbols, groups):
            if column is not None and (column.null_count or isinstance(column, pa.DictionaryArray)):
                mark_rows(statuses, ~get_validity_mask(column), RowStatus.MISSING)
        if symbols is not None:
            return Projection(symbols, groups, statuses, batch.weights)
        fields = self._select_discovered_fields(columns)
        is_undecided = self.uses_default_field and batch.statuses.all()
        return Projection(
            null_column, groups, statuses, batch.weights, fields=None if is_undecided else fields
        )

    def _select_discovered_fields(self, columns: Columns) -> Columns:
        fields = {
            key.removeprefix(DISCOVERED_PREFIX): column
            for key, column in columns.items()
            if key.startswith(DISCOVERED_PREFIX)
        }
        fields |= {
            group: columns[key]
            for group in self.list_free_groups()
            if (key := self.get_value_key(group)) in columns
        }
        group_names = set(map(normalize_name, self.group_names))
        return {name: column for name, column in fields.items() if normalize_name(name) not in group_names}

    def list_free_groups(self) -> list[str]:
        """Return the pattern groups that can be symbols: all but those that hold the event time."""
        groups = (group for pattern in self.patterns for group in pattern.groups)
        return [
            group for group in groups if not is_time_name(group) and normalize_name(group) != self._time_name
        ]


@lru_cache(64)
def compile_pattern(expression: str) -> Pattern:
    """Compile the value of `--pattern`.

    Raises:
        InputError: If `expression` is invalid or has no named group.
    """
    pattern = Pattern(expression)
    if not pattern.groups:
        raise InputError(
            f"The pattern {escape_for_message(expression)} names no group: "
            "write the field like (?P<user>\\w+)"
        )
    return pattern


def _join_parts(parts: list[Column]) -> Column:
    return parts[0] if len(parts) == 1 else join_texts(parts)
