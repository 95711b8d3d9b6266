"""Patterns on the field scanner, against RE2 alone."""

import os
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streamrare.errors import InputError
from streamrare.formats import patterns
from streamrare.formats.patterns import MIN_SCANNER_ROWS, Pattern

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "100"))
ATOMS = [
    "a",
    "b",
    "ab",
    " ",
    "-",
    r"\.",
    ".",
    r"\w",
    r"\S",
    r"\d",
    "[^ ]",
    "[a-b1]",
    "[]a]",
    "[[:alpha:]]",
    r"\x61",
    "{",
    r"\\",
]
RARE_ATOMS = [
    "^",
    "$",
    r"\b",
    r"\B",
    r"\z",
    r"\pL",
    "é",
    "(?i)",
    r"\Qa.\E",
    r"\141",
    "a{,2}",
    "b{01}",
    r"\n",
    r"\C",
]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{2,}?", "{0}"]


def generate_expression(generator, depth=0):
    parts = []
    for _ in range(generator.randint(depth == 0, 4)):
        if depth < 2 and generator.random() < 0.35:
            body = "|".join(
                generate_expression(generator, depth + 1) for _ in range(generator.choice([1, 1, 2, 3]))
            )
            opening = generator.choice(["(", "(?:", f"(?P<g{generator.getrandbits(40)}>"])
            parts.append(f"{opening}{body}){generator.choice(['', '', '', '', '?', '??', '{2}', '+'])}")
        elif generator.random() < 0.1:
            parts.append(generator.choice(RARE_ATOMS))
        else:
            parts.append(generator.choice(ATOMS) + generator.choice(REPEATS))
    return "".join(parts)


def assert_matches_like_re2(expression, column):
    pattern = Pattern(expression)
    subject = column if expression.isascii() and r"\p" not in expression else column.view(pa.string())
    reference = pc.extract_regex(subject, pattern.expression)
    matches, groups = pattern.extract_groups(column)
    assert matches.is_valid().equals(reference.is_valid()), expression
    assert pattern.search(column).equals(pc.match_substring_regex(subject, pattern.expression)), expression
    for name, group in zip(pattern.groups, reference.flatten(), strict=True):
        assert groups[name].to_pylist() == [value or None for value in group.cast(pa.binary()).to_pylist()], (
            expression
        )


def test_random_patterns_match_like_re2():
    generator = random.Random(1)
    texts = [
        "".join(generator.choices("aaabb  1-.{\\\nAé", k=generator.choice([0, 2, 6, 12, 70]))).encode()
        for _ in range(MIN_SCANNER_ROWS)
    ]
    column = pa.array([b"skipped", *texts, None], pa.binary())[1:]
    for _ in range(2 * ROUNDS):
        prefix, body, suffix = (generate_expression(generator, depth) for depth in (1, 0, 1))
        assert_matches_like_re2(f"{prefix}(?P<value>{body}){suffix}", column)


@pytest.mark.parametrize(
    "expression",
    [
        r"Invalid user (?P<user>\S+) from",
        r"(?:Failed|Accepted) \w+ for (?:invalid user )?(?P<user>.+?) from (?P<address>[\d.]+)",
        r"(?P<address>(?:\d{1,3}\.){3}\d{1,3})\b",
        r"^(?P<word>\w+) .*port (?P<port>\d+)$",
    ],
)
def test_usual_patterns_run_on_the_scanner_alone(expression, monkeypatch):
    texts = [
        b"Invalid user \xff from 10.0.0.1 port 22",
        b"Failed password for invalid user a b from 10.0.0.2",
        b"Bye",
    ]
    column = pa.array(texts * MIN_SCANNER_ROWS)
    assert_matches_like_re2(expression, column)
    pattern = Pattern(expression)
    monkeypatch.setattr(patterns.pc, "extract_regex", None)
    assert pattern.extract_groups(column)[0].null_count < len(column)


def test_an_exponential_pattern_falls_back_to_re2():
    column = pa.array([b"a" * 100, b"a" * 40 + b"b"] * MIN_SCANNER_ROWS)
    assert_matches_like_re2("a?" * 40 + "(?P<run>a{40})[bc]", column)


def test_an_invalid_pattern_is_refused():
    with pytest.raises(InputError, match="not valid RE2"):
        Pattern("(?<=a)b")
