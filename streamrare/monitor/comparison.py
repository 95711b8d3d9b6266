"""Comparing two sets of counts series by series, and explaining those that grew."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrare.alerts.explanation import find_conditions, find_dominant_shape
from streamrare.arrow_text import get_texts
from streamrare.counting.counter import SymbolCounter
from streamrare.counting.hashing import hash_symbols
from streamrare.counting.overlap import join_counters
from streamrare.estimates.comparison import Comparison, compare
from streamrare.monitor.list_symbols import flatten_lists
from streamrare.monitor.routing import RoutedRows
from streamrare.monitor.row_sample import RowSample
from streamrare.monitor.rows import Rows, is_list_column
from streamrare.monitor.totals import TotalCounts
from streamrare.redaction import redact_group, redact_value

_MAX_CONTRASTED_ROWS = 1000
_EXAMPLE_COUNT, _MAX_EXAMPLE_LENGTH = 5, 200


@dataclass(frozen=True, slots=True)
class Period:
    counts: TotalCounts
    sample: RowSample

    def add_rows(self, rows: Rows) -> None:
        self.counts.add_rows(rows)
        self.sample.add_rows(rows)


def compare_periods(before: Period, after: Period) -> list[Comparison]:
    """Return one comparison per series. A field that either period does not monitor has none."""
    skipped = before.counts.router.list_skipped_fields() | after.counts.router.list_skipped_fields()
    first, second = before.counts.list_counters(), after.counts.list_counters()
    baseline, rows = before.sample.get_rows(), after.sample.get_rows()
    routed = {part.config.name: part for part in after.counts.router.route_rows(rows)} if rows else {}
    comparisons = []
    for name, group in dict.fromkeys([*first, *second]):
        if name in skipped:
            continue
        counters = first.get((name, group)) or SymbolCounter(), second.get((name, group)) or SymbolCounter()
        result = msgspec.structs.replace(compare(*counters), monitor=name, group=group)
        if result.is_growing and rows and baseline and name in routed and routed[name].config.examples:
            overlap = join_counters(*counters)
            result = _explain_growth(
                result, overlap.keys[overlap.counts[0] == 0], routed[name], rows, baseline
            )
        comparisons.append(result)
    return comparisons


def _explain_growth(
    result: Comparison, new_keys: NDArray[np.uint64], routed: RoutedRows, rows: Rows, baseline: Rows
) -> Comparison:
    projection, selection = routed.select_rows(), routed.config.selection
    row_indices = np.arange(len(rows)) if routed.row_indices is None else routed.row_indices
    if is_list_column(projection.symbols):
        lists = flatten_lists(projection, None)
        projection, row_indices = lists.projection, row_indices[lists.source_rows]
    keys = hash_symbols(projection.symbols) if projection.keys is None else projection.keys
    new_items = np.flatnonzero(np.isin(keys, new_keys) & (projection.statuses == 0))
    if projection.groups is not None:
        names = (
            redact_group(text.decode(errors="backslashreplace"), " ".join(selection.group_by))
            for text in get_texts(projection.groups, new_items)
        )
        new_items = new_items[np.fromiter((name == result.group for name in names), bool)]
    new_items = _thin_evenly(new_items)
    values = [redact_value(text, result.monitor) for text in get_texts(projection.symbols, new_items)]
    shape, shape_share = find_dominant_shape(values) or (None, None)
    examples = [value[:_MAX_EXAMPLE_LENGTH] for value in dict.fromkeys(values)][-_EXAMPLE_COUNT:]
    result = msgspec.structs.replace(result, shape=shape, shape_share=shape_share, examples=examples)
    target = rows.read_context(np.unique(row_indices[new_items]))
    is_ordinary = next(iter(baseline.projections.values())).statuses == 0
    ordinary = baseline.read_context(_thin_evenly(np.flatnonzero(is_ordinary)))
    if target is None or ordinary is None:
        return result
    conditions = find_conditions(
        target, ordinary, excluded_fields=(*selection.field, *selection.group_by, "file")
    )
    return msgspec.structs.replace(result, explanation=conditions)


def _thin_evenly(indices: NDArray[np.intp]) -> NDArray[np.intp]:
    return indices[:: len(indices) // _MAX_CONTRASTED_ROWS + 1]
