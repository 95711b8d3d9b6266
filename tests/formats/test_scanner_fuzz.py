"""The payload scanners on corrupted lines. A line alone takes scalar paths, and among others vector paths.

To check every index too: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) FUZZ_ROUNDS=5000 pytest THIS_FILE
"""

import json
import os
import random

import pytest

from streamrare.formats.keyed import KEYS, scan_json, scan_pairs
from streamrare.formats.lines import split_lines
from streamrare.formats.log_formats import LOG_FORMATS, compile_log_format

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "100"))
REQUEST = rb'"GET http://h/a?\x22 HTTP/1.1"'
SEEDS = {
    "jsonl": rb'{"a": {"b": [1, {"c": "\u00e9"}], "d": {}},"a.\u0062":-1.5e3, "e":null,"f":[[]],"%b":true}'
    % (b"k" * 300),
    "logfmt": rb'x [a=1, b="c \" d"; e=f=g h|i=] /j?k=l m=n,o',
    "access": b'h:80 [::1]:5 - a b [10/Oct/2023:13:55:36 -0700] %b 200 1 "-" "c\\"d" "1.2.3.4:5, ::1" rt=1'
    % REQUEST,
    "alb": b'h2 2023-10-10T13:55:36Z lb ::1:50 - 0.1 -1 0 200 - 3 1 %b "a" - - arn "t" "h" "-"' % REQUEST,
    "s3": b'o b [10/Oct/2023:13:55:36 +0000] 1.2.3.4 - r op k %b 200 - 1 1 7 - "-" "a" -' % REQUEST,
    "haproxy": b"1.2.3.4:5 [10/Oct/2023:13:55:36.1] f b/s 0/0 200 1 - - -- 2/1 0/0 {a} {b} %b" % REQUEST,
    "istio": b'[2023-10-10T13:55:36Z] %b 200 - v - "-" 0 1 5 4 "-" "a" "i" "h" "u" c l s [::1]:5 - r'
    % REQUEST,
    "squid": b"1696971336.123    23 1.2.3.4 TCP_MISS/200 1 GET http://h/a - DIRECT/- text/html",
    "nginx-error": b"2023/10/10 13:55:36 [error] 4#4: *7 a, b, client: ::1, server: s, request: %b" % REQUEST,
    "$time_local $upstream_addr $host$request_uri $http_user_agent|$remote_addr": (
        b"10/Oct/2023:13:55:36 -0700 a, b : c h/a d e|::1"
    ),
}


def corrupt_line(line, generator):
    line = bytearray(line)
    for _ in range(generator.randrange(3)):
        index, length = generator.randrange(len(line) + 1), generator.choice([0, 1, 1, 3, 500])
        line[index : index + length] = generator.choices(
            b'"\\ ,;:[]{}=-./0u|\t\0\xff', k=generator.randrange(3)
        )
    return bytes(line)


def scan_records(scanner, texts, names):
    """Return each line's values, or None for a malformed one."""
    lines = split_lines(b"".join(text + b"\n" for text in texts))
    columns = scanner(lines, names, True)
    for column in columns.values():
        column.validate(full=True)
    rows = zip(*(column.to_pylist() for column in columns.values()), strict=True)
    records = [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None} for row in rows
    ]
    return [None if status else record for status, record in zip(lines.statuses, records, strict=True)]


@pytest.mark.parametrize("name", SEEDS)
def test_a_corrupted_line_decodes_the_same_alone_and_among_others(name):
    keyed_scanner = {"jsonl": scan_json, "logfmt": scan_pairs}.get(name)
    scanner = keyed_scanner or (LOG_FORMATS.get(name) or compile_log_format(name)).scan_lines
    names = ["a", "a.b.1.c", KEYS] if keyed_scanner else ["client"]
    generator = random.Random(name)
    for _ in range(ROUNDS // 100):
        texts = [corrupt_line(SEEDS[name], generator) for _ in range(200)]
        records = scan_records(scanner, texts, names)
        assert sum(map(bool, records)) > 50
        for text, record in zip(texts, records, strict=True):
            assert scan_records(scanner, [text], names) == [record], text


def generate_object(generator, depth=0):
    scalars = ['x"\\', "é" * 20, "", 12, True, None, [1, {"a": 2}], {}]
    return {
        generator.choice(["a", "b", "ab", "é", 'q"', "long" * 9]): (
            generate_object(generator, depth + 1)
            if depth < 2 and generator.random() < 0.3
            else generator.choice(scalars)
        )
        for _ in range(generator.randint(1, 4))
    }


def iter_leaves(record, prefix=""):
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from iter_leaves(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, separators=",:")
            yield prefix + key, None if value is None else text.encode()


def test_all_fields_are_the_leaves_that_the_standard_library_finds():
    generator = random.Random(1)
    for _ in range(ROUNDS // 5):
        records = [generate_object(generator) for _ in range(40)]
        options = [{}, {"separators": ",:"}, {"separators": (" , ", " :  "), "ensure_ascii": False}]
        texts = [json.dumps(record, **generator.choice(options)).encode() for record in records]
        for record, values in zip(records, scan_records(scan_json, texts, [KEYS]), strict=True):
            leaves = dict(iter_leaves(record))
            assert values.pop(KEYS) == [path.encode() for path in leaves]
            assert values == {path: value for path, value in leaves.items() if value is not None}
