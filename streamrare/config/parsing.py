"""Parsers for option values, which arrive as command-line text, TOML values or Python arguments."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import msgspec

from streamrare import units
from streamrare.errors import InputError

type Parser[T] = Callable[[Any], T]


def _build_type_parser[T](value_type: type[T], description: str) -> Parser[T]:
    def parse_value(value: Any) -> T:
        try:
            return msgspec.convert(value, value_type, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"expected {description}, got {value!r}") from None

    return parse_value


parse_text = _build_type_parser(str, "text in quotes")
parse_flag = _build_type_parser(bool, "true or false")
parse_float = _build_type_parser(float, "a number")
parse_integer = _build_type_parser(int, "an integer")


def parse_texts(value: Any) -> tuple[str, ...]:
    """Accept one text or a list of them."""
    return tuple(map(parse_text, value if isinstance(value, list | tuple) else [value]))


def parse_scalar(value: Any) -> str:
    """Accept text, or a number or a date that TOML read because it had no quotes."""
    return str(value) if type(value) in (int, float) or hasattr(value, "isoformat") else parse_text(value)


def parse_path(value: Any) -> Path:
    return Path(value if isinstance(value, os.PathLike) else parse_text(value)).expanduser()


def parse_span(value: Any) -> units.Span:
    return units.parse_span(parse_scalar(value))


def parse_window(value: Any) -> units.Span | None:
    """Return None for `all`."""
    return None if parse_scalar(value).strip().lower() == "all" else parse_span(value)


def parse_duration(value: Any) -> int:
    return units.parse_duration(parse_scalar(value))


def parse_size(value: Any) -> int:
    return units.parse_size(parse_scalar(value))


def build_choice_parser(*choices: str) -> Parser[str]:
    def parse_choice(value: Any) -> str:
        if (choice := parse_text(value).strip().lower().replace("_", "-")) not in choices:
            raise InputError(f"expected one of {', '.join(choices)}, got {value!r}")
        return choice

    return parse_choice


def build_range_parser(parse: Parser[int], minimum: int, maximum: int, description: str) -> Parser[int]:
    def parse_bounded(value: Any) -> int:
        if not minimum <= (number := parse(value)) <= maximum:
            raise InputError(f"expected {description}, got {value!r}")
        return number

    return parse_bounded


def add_validation[T](parse: Parser[T], validate: Callable[[T], object]) -> Parser[T]:
    """Have the stage that uses a value reject it now, while the message can still name its key."""

    @functools.wraps(parse)
    def parse_valid(value: Any) -> T:
        validate(parsed := parse(value))
        return parsed

    return parse_valid
