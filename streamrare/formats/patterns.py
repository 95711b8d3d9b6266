"""Regular expressions with RE2's semantics, in time linear in the text.

The field scanner runs a pattern of the common subset. RE2, through Arrow, runs the other patterns on the rows
that have their required literal, and the rows on which the scanner reaches its retry limit.
"""

import re
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import (
    Column,
    Columns,
    assemble_array,
    build_binary_array,
    cast_to_text,
    get_binary_buffers,
    get_true_mask,
    get_validity_mask,
    take_rows,
)
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels.spans import MALFORMED, NO_ROW
from streamrare.formats.pattern_compiler import BRACKET_CLASS, compile_pattern
from streamrare.formats.scanner_program import Program

MIN_SCANNER_ROWS = 1000
"""RE2 takes a shorter column whole, so a small input never waits for the scanner to compile."""
MAX_RETRIES = 12
_UNDECIDED = NO_ROW
_UNNAMED_GROUP = re.compile(rf"(\\.|{BRACKET_CLASS})|\((?!\?)", re.DOTALL)


@cache
def _get_byte_class(atom: str) -> frozenset[int]:
    every_byte = build_binary_array([bytes([code]) for code in range(256)])
    return frozenset(np.flatnonzero(get_true_mask(pc.match_substring_regex(every_byte, atom))).tolist())


def _build_boolean_array(values: NDArray[np.bool_], validity: NDArray[np.bool_]) -> Column:
    return assemble_array(
        pa.bool_(), len(values), *(np.packbits(bits, bitorder="little") for bits in (validity, values))
    )


class Pattern:
    """A compiled regular expression.

    Args:
        expression: In RE2's syntax.

    Raises:
        InputError: `expression` is not valid.
    """

    def __init__(self, expression: str) -> None:
        # Arrow refuses groups that have no name.
        self.expression = _UNNAMED_GROUP.sub(lambda match: match[1] or "(?:", expression)
        # Matching bytes lets `.` pass over invalid UTF-8; only a pattern that needs characters gets them.
        self._is_binary = expression.isascii() and not re.search(r"\\[pP]|\\x\{", expression)
        try:
            matches: Any = pc.extract_regex(self._cast_subject(build_binary_array([b""])), self.expression)
        except (pa.ArrowInvalid, UnicodeError) as error:
            reason = str(error).removeprefix("Invalid regular expression: ")
            raise InputError(
                f"The pattern {escape_for_message(expression)} is not valid RE2, which has no look-around "
                f"and no back-references: {escape_for_message(reason)}"
            ) from None
        self.groups: list[str] = [group.name for group in matches.type]

    def search(self, column: Column) -> Column:
        """Return whether each row of `column` holds a match, or null where the row is null."""
        column = cast_to_text(column)
        is_match, undecided_rows, _ = self._scan_column(column)
        if len(undecided_rows):
            subject = self._cast_subject(self._select_rows(column, undecided_rows))
            is_match[undecided_rows] = get_true_mask(pc.match_substring_regex(subject, self.expression))
        return _build_boolean_array(is_match, get_validity_mask(column))

    def extract_groups(self, column: Column) -> tuple[Column, Columns]:
        """Return a column that is null where a row has no match, and each group, null where it is empty."""
        column = cast_to_text(column)
        is_match, undecided_rows, groups = self._scan_column(column)
        if len(undecided_rows):
            matches: Any = pc.extract_regex(
                self._cast_subject(self._select_rows(column, undecided_rows)), self.expression
            )
            is_match[undecided_rows] = get_validity_mask(matches)
            rows = np.arange(len(column))
            rows[undecided_rows] = len(column) + np.arange(len(undecided_rows))
            for name, group in dict(zip(self.groups, matches.flatten(), strict=True)).items():
                text: Any = cast_to_text(group)
                text = pc.if_else(
                    pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type)
                )
                is_whole = len(text) == len(column)
                groups[name] = text if is_whole else take_rows(pa.concat_arrays([groups[name], text]), rows)
        return _build_boolean_array(is_match, is_match), groups

    def _cast_subject(self, column: Column) -> Any:
        return column if self._is_binary else column.view(pa.string())

    @staticmethod
    def _select_rows(column: Column, rows: NDArray[np.intp]) -> Column:
        return column if len(rows) == len(column) else take_rows(column, rows)

    @cached_property
    def _programs(self) -> tuple[Program | None, Program | None]:
        """The prefilter and the whole pattern, where they exist."""
        compiled = compile_pattern(self.expression, _get_byte_class, self._is_binary)
        has_unique_groups = len(set(self.groups)) == len(self.groups)
        return (
            Program(compiled.prefilter, ()) if compiled.prefilter else None,
            Program(compiled.instructions, self.groups)
            if compiled.instructions and has_unique_groups
            else None,
        )

    def _scan_column(self, column: Column) -> tuple[NDArray[np.bool_], NDArray[np.intp], Columns]:
        """Return which rows the scanner matched, the rows left to RE2, and the scanner's groups."""
        groups: Columns = dict.fromkeys(self.groups, pa.nulls(len(column), pa.binary()))
        prefilter, program = self._programs if len(column) >= MIN_SCANNER_ROWS else (None, None)
        if not prefilter and not program:
            return np.zeros(len(column), bool), np.arange(len(column)), groups
        data, offsets = get_binary_buffers(column)
        spans = np.zeros((len(column), 3), np.int32)
        spans[:, 0], spans[:, 1] = offsets[:-1], offsets[1:]
        statuses = ~get_validity_mask(column) * np.uint8(MALFORMED)
        if prefilter:
            prefilter.match_spans(data, spans, statuses, MAX_RETRIES)
        if not program:
            return np.zeros(len(column), bool), np.flatnonzero(statuses == 0), groups
        captures = program.match_spans(data, spans, statuses, MAX_RETRIES, _UNDECIDED)
        groups = {name: gather_spans(data, group_spans) for name, group_spans in captures.items()}
        return statuses == 0, np.flatnonzero(statuses == _UNDECIDED), groups
