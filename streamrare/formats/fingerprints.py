"""Fingerprints that were counted elsewhere: how many symbols were seen exactly k times."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.encoding import reject_binary_input

MAX_EVENTS = 2**62
_CELL = re.compile(r"""[^\s,;:|="']+""")
_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?")
_THOUSANDS = re.compile(r"\d{1,3}\.\d{3}")
_K_NAMES = ("k", "j", "r", "times", "multiplicity")


def read_fingerprint(data: bytes, name: str) -> dict[int, int]:
    """Parse rows of `k f_k` below any title or header, or a JSON object {k: f_k}.

    Args:
        data: The whole input.
        name: The input's name, for error messages.

    Returns:
        The nonzero f_k, by ascending k.

    Raises:
        InputError: `data` is not a fingerprint, or stands for more than MAX_EVENTS events.
    """
    reject_binary_input(data[:8], name)
    text = data.decode("utf-8-sig", errors="replace")
    cells: dict[int, int] = {}
    for location, pair in (
        _parse_json_pairs(text, name) if text.lstrip().startswith("{") else _parse_rows(text)
    ):
        source = f"{name}, {location}"
        if len(pair) != 2:
            raise InputError(
                f"{source}: expected two numbers in plain digits, k and how many symbols were seen k times, "
                f"but found {escape_for_message(' '.join(pair))}"
            )
        k, symbols = (_parse_count(cell, source) for cell in pair)
        if k in cells:
            raise InputError(f"{source}: k = {k} is given twice; k comes first, then its number of symbols")
        if k == 0 and symbols:
            raise InputError(f"{source}: symbols seen 0 times cannot be known; leave that row out")
        cells[k] = symbols
    if not cells:
        raise InputError(
            f"{name} holds no fingerprint: expected rows of k and how many symbols were seen k times"
        )
    if sum(k * symbols for k, symbols in cells.items()) > MAX_EVENTS:
        raise InputError(f"{name} stands for more than 2^62 events")
    return {k: symbols for k, symbols in sorted(cells.items()) if symbols}


def _parse_count(cell: str, source: str) -> int:
    if _THOUSANDS.fullmatch(cell):
        raise InputError(f"{source}: {cell} could be a fraction or thousands; write it with digits only")
    if not _NUMBER.fullmatch(cell) or (number := Decimal(cell)) < 0 or number != int(number):
        raise InputError(f"{source}: {escape_for_message(cell)} is not a whole number of 0 or more")
    return int(number)


def _parse_json_pairs(text: str, name: str) -> list[tuple[str, list[str]]]:
    try:
        pairs = json.loads(text, object_pairs_hook=list, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    return [(f"key {escape_for_message(key)}", [key.strip(), str(value).strip()]) for key, value in pairs]


def _parse_rows(text: str) -> Iterator[tuple[str, list[str]]]:
    lines = ((f"line {n}", line.partition("#")[0]) for n, line in enumerate(text.splitlines(), 1))
    rows = [(location, cells) for location, line in lines if (cells := _CELL.findall(line))]
    start = next((index for index, (_, cells) in enumerate(rows) if not _is_heading(cells)), len(rows))
    header = [cell.lower() for cell in rows[start - 1][1]] if start else []
    # A line in the position of the row for k = 1 that ends in a number is a damaged row, not a title.
    if header and _NUMBER.fullmatch(header[-1]) and start < len(rows) and rows[start][1][0] != "1":
        yield rows[start - 1]
    k = next((column for column, name in enumerate(header) if name in _K_NAMES), None)
    for location, cells in rows[start:]:
        if k is not None and len(cells) == len(header) > 1:
            cells = [cells[k], cells[k + 1 if k + 1 < len(cells) else k - 1]]
        yield location, cells


def _is_heading(cells: list[str]) -> bool:
    """Return whether the row begins with a word, or with a number and only words: `2024 bird survey`."""
    if not re.match(r"[-+.]?\d", cells[0]):
        return True
    return len(cells) > 2 and not any(map(_NUMBER.fullmatch, cells[1:]))
