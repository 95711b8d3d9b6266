"""The samples of one monitor, and the explanations of its alerts."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamrare.alerts.error_templates import ErrorTemplateTracker, remove_values
from streamrare.alerts.explanation import Contrast, contrast_rows, find_dominant_shape
from streamrare.alerts.row_context import redact_cached
from streamrare.alerts.rule import Transition
from streamrare.alerts.sampling import RowBatch, RowSample, SampledRow, redact_rows
from streamrare.alerts.state import (
    ErrorTemplatesState,
    ExplainerState,
    RowSampleState,
    StoredRow,
    StrataSampleState,
)
from streamrare.alerts.strata import Block, StrataSample, is_in_stratum
from streamrare.formats.batch import ALL_FIELDS
from streamrare.units import HOUR_MS, Span

_NEW_ROWS = RowSampleState(rows_per_step=64, recent_row_count=128, min_priority=1.0)
_GROUPED_NEW_ROWS = RowSampleState(rows_per_step=512, recent_row_count=1024, min_priority=1.0)
_ORDINARY_ROWS = RowSampleState(rows_per_step=64, recent_row_count=72, min_priority=0.001)
"""About 570 rows: the latest 72, then 50 for each doubling of age."""
_RECENT_ROW_COUNT = 64
_MIN_COMPARABLE_ROW_COUNT = 30
_TEMPLATE_HORIZON_STEPS = 60
_METRIC_FIELD = "metric"
"""In a Prometheus scrape, the metric that carries a growing label is the first thing to name."""


class Explanation(NamedTuple):
    contrast: Contrast = Contrast([], [])
    shape: str | None = None
    shape_share: float | None = None


class Explainer:
    """Positions are epoch milliseconds, or indices of counted rows where steps are counted in events."""

    def __init__(self, state: ExplainerState) -> None:
        self._state = msgspec.structs.replace(
            state, new_rows=None, ordinary_rows=None, error_templates=None, strata=None
        )
        self._strata = StrataSample(state.strata) if state.strata else None
        self.block: Block | None = None
        """The block of the strata sample that the step being evaluated completes."""
        self.field = state.field
        self._new_rows = RowSample(state.new_rows) if state.new_rows else None
        self._ordinary_rows = RowSample(state.ordinary_rows) if state.ordinary_rows else None
        self.templates = state.error_templates and ErrorTemplateTracker(
            _copy_templates(state.error_templates)
        )

    def snapshot(self) -> ExplainerState:
        self.list_rows()
        return msgspec.structs.replace(
            self._state,
            new_rows=self._new_rows and self._new_rows.snapshot(self.field),
            ordinary_rows=self._ordinary_rows and self._ordinary_rows.snapshot(self.field),
            error_templates=self.templates and _copy_templates(self.templates.state),
            strata=self._strata and self._strata.snapshot(),
        )

    @property
    def end(self) -> int:
        """The position up to which steps are evaluated."""
        return self._state.evaluated_position

    def get_start_delay_ms(self, parent: Explainer) -> int:
        """Return the time from the first step of `parent` to that of this monitor."""
        return (self._state.first_step_end_ms or 0) - (parent._state.first_step_end_ms or 0)

    def advance_position(self, end_ms: int, row_count: int) -> None:
        """Record that the step which ends at `end_ms`, with `row_count` counted rows, is being evaluated."""
        state = self._state
        if state.is_timed and end_ms < state.evaluated_position:  # event time was reset
            self._new_rows = self._ordinary_rows = self.templates = self._strata = None
        if self.templates:
            self.templates.evict_templates(state.evaluated_position)
        state.evaluated_position = end_ms if state.is_timed else state.evaluated_position + row_count
        if state.first_step_end_ms is None:
            state.first_step_end_ms = end_ms
        self.block = self._strata.pop_block(end_ms) if self._strata else None

    def remove_values(self) -> None:
        self._new_rows = self._ordinary_rows = None
        for template in self.templates.state.templates if self.templates else ():
            template.error_rows = list(map(remove_values, template.error_rows))

    def list_rows(self) -> list[SampledRow]:
        """Evict the rows that are no longer retained, and return the others."""
        samples = [sample for sample in (self._new_rows, self._ordinary_rows) if sample]
        return [row for sample in samples for row in sample.list_rows(self.end)]

    def add_rows(
        self,
        batch: RowBatch,
        every: Span,
        *,
        keep_values: bool,
        parent: Explainer | None,
        has_templates: bool,
    ) -> None:
        """Sample the rows of a batch, whose `positions` are their times.

        Args:
            batch: The rows.
            every: The length of a step.
            keep_values: Whether values from the input may be kept.
            parent: Given for a discovered field. It samples the ordinary rows and the strata.
            has_templates: Whether to track new templates for `new_error`.
        """
        state = self._state
        if not state.is_timed:
            batch = batch._replace(positions=state.observed_count + np.cumsum(batch.is_counted) - 1)
            state.observed_count += int(np.count_nonzero(batch.is_counted))
        elif batch.positions.min() < self.end:  # such rows count in the open step
            batch = batch._replace(positions=np.maximum(batch.positions, self.end))
        if self.field == ALL_FIELDS and state.is_timed and not state.group_fields:
            self._strata = self._strata or StrataSample(StrataSampleState())
            self._strata.add_rows(batch, every.amount)
        elif parent and parent._strata:
            parent._strata.add_field(batch)
        if keep_values and not parent:
            self._ordinary_rows = self._ordinary_rows or RowSample(_ORDINARY_ROWS)
            self._ordinary_rows.add_rows(batch, batch.is_counted, every.amount)
        if keep_values and batch.is_new.any():
            is_grouped = batch.projection.groups is not None
            self._new_rows = self._new_rows or RowSample(_GROUPED_NEW_ROWS if is_grouped else _NEW_ROWS)
            self._new_rows.add_rows(batch, batch.is_new, every.amount)
        if has_templates:
            self.templates = self.templates or ErrorTemplateTracker(ErrorTemplatesState())
            horizon = max(_TEMPLATE_HORIZON_STEPS * every.amount, HOUR_MS * state.is_timed)
            self.templates.add_rows(batch, horizon, keep_values=keep_values)

    def explain_growth(self, transition: Transition, group: str | None, parent: Explainer) -> Explanation:
        """Contrast one event of each new value in the period of `transition` with earlier ordinary events."""
        start = self._get_start(transition.seconds, transition.event_count)
        sampled = self._new_rows.select_rows(self.end) if self._new_rows else []
        rows = redact_rows([row for row in sampled if row.position >= start], self.field)
        rows = list({row.key: row for row in rows if row.group == redact_group(group)}.values())
        if stratum := transition.subject:
            rows = [row for row in rows if is_in_stratum(row.context, stratum)] or rows
        baseline_end = parent._get_start(transition.seconds, transition.event_count)
        contrast = self._contrast_rows(rows, parent._select_baseline(baseline_end, group))
        shape = find_dominant_shape([row.symbol for row in rows if row.symbol is not None])
        return Explanation(contrast, *shape or ())

    def explain_entropy(self, transition: Transition, group: str | None, parent: Explainer) -> Explanation:
        """Contrast the latest events with those before the window, with the monitor's own values first."""
        field = self.field
        rows = parent._select_baseline(parent.end, group)
        recent = [row for row in rows[-_RECENT_ROW_COUNT:] if row.group == redact_group(group)]
        if not recent:
            return Explanation()
        end = min(parent._get_start(transition.seconds, transition.event_count), recent[0].position)
        earlier = [row for row in rows if row.position < end]
        if len(earlier) < _MIN_COMPARABLE_ROW_COUNT:  # a cumulative window has nothing before it
            earlier = [row for row in rows if row.position < recent[0].position]
        samples = (
            [row.context if row.symbol is None else row.context | {field: row.symbol} for row in sample]
            for sample in (recent, earlier)
        )
        return Explanation(
            contrast_rows(*samples, excluded_fields=self._state.group_fields, leading_field=field)
        )

    def explain_error(self, transition: Transition, group: str | None, parent: Explainer) -> Explanation:
        """Name the new template, and contrast its rows with earlier ordinary events."""
        assert self.templates
        template = next(each for each in self.templates.state.templates if each.key == transition.subject)
        rows = self.templates.select_rows(template, self.end, redact_group(group))
        baseline_end = (
            template.start if self._state.is_timed else parent._get_start(0, self.end - template.start)
        )
        contrast = self._contrast_rows(rows, parent._select_baseline(baseline_end, group))
        return Explanation(contrast, rows[0].symbol)

    def _get_start(self, seconds: float, event_count: int) -> int:
        return self.end - (round(1000 * seconds) if self._state.is_timed else event_count)

    def _contrast_rows(self, rows: list[StoredRow], baseline: list[StoredRow]) -> Contrast:
        """A field that repeats the symbol, as a constant message repeats its template, explains nothing."""
        copies = (
            [field for field, value in rows[0].context.items() if value == rows[0].symbol] if rows else []
        )
        copies = [field for field in copies if all(row.context.get(field) == row.symbol for row in rows)]
        excluded_fields = [self.field, *self._state.group_fields, *copies]
        return contrast_rows(
            [row.context for row in rows],
            [row.context for row in baseline],
            excluded_fields=excluded_fields,
            leading_field=_METRIC_FIELD,
        )

    def _select_baseline(self, end: int, group: str | None) -> list[StoredRow]:
        """Return the ordinary rows before `end`: those of `group`, or all if it has too few."""
        sampled = self._ordinary_rows.select_rows(self.end) if self._ordinary_rows else []
        rows = redact_rows([row for row in sampled if row.position < end], self.field)
        group_name = redact_group(group)
        group_rows = [row for row in rows if row.group == group_name]
        return group_rows if len(group_rows) >= _MIN_COMPARABLE_ROW_COUNT else rows


def redact_group(group: str | None) -> str | None:
    """Return the name of a group as sampled rows hold it."""
    return None if group is None else redact_cached(group.encode(), "")


def _copy_templates(state: ErrorTemplatesState) -> ErrorTemplatesState:
    templates = [msgspec.structs.replace(each, error_rows=list(each.error_rows)) for each in state.templates]
    return msgspec.structs.replace(state, templates=templates)
