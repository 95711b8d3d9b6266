"""The language of `--where`: comparisons of a field with a value, joined by and, or and not."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import (
    Column,
    build_binary_array,
    cast_to_text,
    get_true_mask,
)
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import NO_TIME, InputOptions
from streamrare.formats.numeric import NUMBER_PATTERN, parse_numbers
from streamrare.formats.patterns import Pattern
from streamrare.formats.timestamps import ABSOLUTE_TIMES, Times, classify_times, is_time_name, parse_time

type Mask = NDArray[np.bool_]
type Predicate = Callable[[Callable[[str], Column], Callable[[TimeReference], Times]], Mask]

MAX_DEPTH = 50
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_FIELD = rf"{_QUOTED}|`[^`]*`|[^\s=!<>~(),\"'&|]+"
_LIST_ITEM = rf"{_QUOTED}|[^\s,)\]\"']+"
_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


class TimeReference(NamedTuple):
    """A field that a filter compares as a time."""

    name: str
    ignores_offset: bool
    """Whether the local time that the field shows is compared, and not the instant."""


class Filter:
    """One `--where` expression.

    Attributes:
        names: The fields that it compares as text or numbers.
        time_references: The fields that it compares as times.
        text_bounds: By field, a value that it orders the field against as text.
        evaluate: Returns the mask of the rows that pass. Its arguments get a field's values and times.

    Raises:
        InputError: If `text` is not a valid expression.
    """

    def __init__(self, text: str, options: InputOptions) -> None:
        self.names: list[str] = []
        self.time_references: list[TimeReference] = []
        self.text_bounds: dict[str, str] = {}
        self._text, self._position, self._options = text, 0, options
        self.evaluate = self._parse_disjunction(0)
        if text[self._position :].strip():
            self._raise_syntax_error("and, or, or the end (put a value that has spaces in quotes)")

    def _accept_token(self, pattern: str) -> str | None:
        match = re.compile(rf"\s*({pattern})", re.IGNORECASE | re.DOTALL).match(self._text, self._position)
        if match is None:
            return None
        self._position = match.end()
        return match[1]

    def _expect_token(self, pattern: str, expected: str) -> str:
        token = self._accept_token(pattern) or self._raise_syntax_error(expected)
        if token[0] in "\"'`":
            # Other backslashes stay, for regular expressions and Windows paths.
            return token[1:-1].replace("\\" + token[0], token[0])
        return token

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        remainder = self._text[self._position :].strip()
        location = f"at {escape_for_message(remainder, 30)}" if remainder else "at its end"
        raise InputError(
            f"Cannot read --where {escape_for_message(self._text)}: expected {expected} {location}"
        )

    def _parse_disjunction(self, depth: int) -> Predicate:
        predicates = [self._parse_conjunction(depth)]
        while self._accept_token(r"or\b|\|\|"):
            predicates.append(self._parse_conjunction(depth))
        return _combine_predicates(operator.or_, predicates)

    def _parse_conjunction(self, depth: int) -> Predicate:
        predicates = [self._parse_term(depth)]
        while self._accept_token(r"and\b|&&"):
            predicates.append(self._parse_term(depth))
        return _combine_predicates(operator.and_, predicates)

    def _parse_term(self, depth: int) -> Predicate:
        if depth > MAX_DEPTH:
            self._raise_syntax_error(f"at most {MAX_DEPTH} levels of nesting")
        if self._accept_token(r"not(?=[\s(])|!"):
            return _negate_predicate(self._parse_term(depth + 1))
        if self._accept_token(r"\("):
            predicate = self._parse_disjunction(depth + 1)
            self._expect_token(r"\)", "a closing bracket")
            return predicate
        name = self._expect_token(_FIELD, "a field")
        comparator = self._expect_token(
            r"=~|==?|!=|<>|[<>]=?|!?~|(?:not\s+)?in\b", "one of = != < <= > >= ~ !~ in"
        ).lower()
        predicate = self._parse_comparison(name, comparator)
        return _negate_predicate(predicate) if comparator.startswith(("!", "not", "<>")) else predicate

    def _parse_comparison(self, name: str, comparator: str) -> Predicate:
        if comparator.endswith("in"):
            self._expect_token(r"[(\[]", "a list in brackets")
            values = [self._expect_token(_LIST_ITEM, "a value")]
            while self._accept_token(","):
                values.append(self._expect_token(_LIST_ITEM, "a value"))
            self._expect_token(r"[)\]]", "a comma or a closing bracket")
            return self._compare_membership(name, values)
        # A bare value may hold brackets in pairs, as a regular expression does.
        value = self._expect_token(rf"{_QUOTED}|(?![=<>\"'])(?:(?!&&|\|\|)[^\s()]|\([^\s()]*\))+", "a value")
        if "~" in comparator:
            pattern = Pattern(value)
            return self._compare_values(name, lambda column: get_true_mask(pattern.search(column)))
        if comparator not in _ORDERINGS:
            return self._compare_membership(name, [value])
        compare = getattr(np, _ORDERINGS[comparator])
        if predicate := self._compare_times(name, compare, value):
            return predicate
        if re.fullmatch(NUMBER_PATTERN, value, re.ASCII):
            return self._compare_values(name, lambda column: compare(parse_numbers(column), float(value)))
        self.text_bounds[name] = value
        bound = build_binary_array([value.encode(errors="surrogateescape")])[0]
        return self._compare_values(
            name,
            lambda column: get_true_mask(
                pc.call_function(_ORDERINGS[comparator], [cast_to_text(column), bound])
            ),
        )

    def _compare_membership(self, name: str, values: list[str]) -> Predicate:
        """Match the same text or, for a time in ISO 8601, the same instant. The empty text matches null."""
        encoded: list[bytes | None] = [value.encode(errors="surrogateescape") for value in values]
        choices = build_binary_array([*encoded, None] if "" in values else encoded)
        predicates = [
            self._compare_values(name, lambda column: get_true_mask(pc.is_in(cast_to_text(column), choices)))
        ]
        iso_times = (value for value in values if re.match(r"\d{4}-\d\d-\d\d", value))
        predicates += filter(None, (self._compare_times(name, np.equal, value) for value in iso_times))
        return _combine_predicates(operator.or_, predicates)

    def _compare_values(self, name: str, compare: Callable[[Column], Mask]) -> Predicate:
        self.names.append(name)
        return lambda get_values, _: compare(get_values(name))

    def _compare_times(
        self, name: str, compare: Callable[[Times, int], Mask], value: str
    ) -> Predicate | None:
        """Return the comparison with the time `value`, or None if that is no time."""
        if re.fullmatch(NUMBER_PATTERN, value, re.ASCII) and not (is_time_name(name) and float(value) >= 1e8):
            return None
        # A version such as 1.10.20 is no date: a time has a year of four digits.
        if not re.search(r"\d{4}", value) or (instant := parse_time(value, self._options)) is None:
            return None
        # With no zone in `value` or in the options, the date that the log shows is the one that is meant.
        kind = classify_times(build_binary_array([value.encode(errors="replace")]))[0]
        reference = TimeReference(name, self._options.timezone is None and kind not in ABSOLUTE_TIMES)
        self.time_references.append(reference)
        return lambda _, get_times: compare(times := get_times(reference), instant) & (times != NO_TIME)


def _combine_predicates(combine: Callable[[Mask, Mask], Mask], predicates: list[Predicate]) -> Predicate:
    return lambda *lookups: reduce(combine, (predicate(*lookups) for predicate in predicates))


def _negate_predicate(predicate: Predicate) -> Predicate:
    return lambda *lookups: ~predicate(*lookups)
