"""The first occurrences of new templates, from which the rule `new_error` gets its counts."""

import re

import numpy as np

from streamrare.alerts.rule import ErrorTemplate
from streamrare.alerts.sampling import RowBatch, redact_rows
from streamrare.alerts.state import ErrorTemplatesState, NewTemplateState, StoredRow

_MAX_OCCURRENCES, _MAX_TEMPLATES_PER_HORIZON = 16, 256

_LEVEL_FIELD = re.compile(r"(?:^|[._@])(?:log_?)?(?:level|lvl|severity)(?:_?(?:name|text))?$", re.IGNORECASE)
_ERROR_LEVEL = re.compile(r"(?:err|fatal|ftl|crit|d?panic|alert|emerg|severe).*|[ef]|[56]0", re.IGNORECASE)
_ERROR_TEXT = re.compile(
    r"error|exception|fatal|panic|critical|traceback|fail|segfault|deadlock", re.IGNORECASE
)


def is_error(row: StoredRow) -> bool:
    """Whether the level of `row` is error or above. Without a level, its template's words decide."""
    levels = [value for field, value in row.context.items() if _LEVEL_FIELD.search(field)]
    return any(map(_ERROR_LEVEL.fullmatch, levels)) if levels else bool(_ERROR_TEXT.search(row.symbol or ""))


class ErrorTemplateTracker:
    """Follows each new template for `horizon`, in the unit of the rows' positions."""

    def __init__(self, state: ErrorTemplatesState) -> None:
        self.state = state

    def add_rows(self, batch: RowBatch, horizon: int, *, keep_values: bool) -> None:
        self._admit_templates(batch, horizon)
        open_templates = [each for each in self.state.templates if each.occurrence_count < _MAX_OCCURRENCES]
        if not open_templates:
            return
        counted_rows = np.flatnonzero(batch.is_counted)
        keys = batch.compute_keys(counted_rows)
        is_tracked = np.isin(keys, np.array([each.key for each in open_templates], np.uint64))
        counted_rows, keys = counted_rows[is_tracked], keys[is_tracked]
        positions = batch.positions[counted_rows]
        owners, rows = [], []
        for template in open_templates:
            is_occurrence = (
                (keys == template.key) & (positions >= template.start) & (positions < template.end)
            )
            occurrences = counted_rows[is_occurrence][: _MAX_OCCURRENCES - template.occurrence_count].tolist()
            template.occurrence_count += len(occurrences)
            owners += [template] * len(occurrences)
            rows += occurrences
        if rows:
            sampled = list(batch.build_rows(np.array(rows), batch.positions[rows]))
            for template, row in zip(owners, redact_rows(sampled, batch.field), strict=True):
                if is_error(row):
                    template.error_rows.append(row if keep_values else remove_values(row))

    def count_errors(self, end: int, group: str | None) -> list[ErrorTemplate]:
        """Return the new templates of `group` with their error rows before the position `end`."""
        return [
            ErrorTemplate(template.key, len(rows))
            for template in self.state.templates
            if template.error_rows and (rows := self.select_rows(template, end, group))
        ]

    def evict_templates(self, end: int) -> None:
        templates = self.state.templates
        while templates and templates[0].end <= end:
            del templates[0]

    @staticmethod
    def select_rows(template: NewTemplateState, end: int, group: str | None) -> list[StoredRow]:
        return [row for row in template.error_rows if row.position < end and row.group == group]

    def _admit_templates(self, batch: RowBatch, horizon: int) -> None:
        state, rows = self.state, np.flatnonzero(batch.is_new)
        if not len(rows):
            return
        ends = {template.key: template.end for template in state.templates}
        for key, position in zip(
            batch.compute_keys(rows).tolist(), batch.positions[rows].tolist(), strict=True
        ):
            if position // horizon > state.period:
                state.period, state.period_template_count = position // horizon, 0
            if state.period_template_count < _MAX_TEMPLATES_PER_HORIZON and position >= ends.get(
                key, position
            ):
                state.period_template_count += 1
                ends[key] = position + horizon
                state.templates.append(NewTemplateState(key, position, position + horizon))


def remove_values(row: StoredRow) -> StoredRow:
    return StoredRow(row.position, row.key, None, row.group, {})
