"""The decoder on corrupted lines at the edge of readable memory.

To check every index too: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) FUZZ_ROUNDS=5000 pytest THIS_FILE
"""

import csv
import ctypes
import io
import json
import mmap
import os
import random
import re

import pytest

from streamrare.formats.batch import RowStatus
from streamrare.sources.partition import Chunk

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
ACCESS = rb'10.0.0.2 - a b [10/Oct/2023:13:55:36 -0700] "GET /a?\x22 HTTP/1.1" 200 1 "-" "c\"d" rt=1'
JSON = rb'{"a": {"b": [1, "x\ud83d\ude00\n", {}]}, "c": -1.5e3, "d": null, "ts": "2024-03-05 1:00:00.5 PM"}'
TIME = b"2024-03-05T10:00:00.000000000Z "
SEED_LINES = {
    "access": [ACCESS],
    "jsonl": [JSON],
    "nested": [json.dumps({"msg": JSON.decode()}).encode()],
    "logfmt": [rb'ts=1711375506.5 a="x \" \u00e9" b c=1'],
    "syslog": [
        b"Mar  5 10:00:00 web a[1]: message repeated 2 times: [ x]",
        b'<3>1 2024-03-05T10:00:00Z h p 1 - [a b="c"] @cee: {"a": 1}',
        b"Tue 2024-03-05 10:00:00 CET h last message repeated 2",
        b"Mar  5 10:00:00 h nginx:" + ACCESS,
    ],
    "application": [
        b"2024-03-05 10:00:00,123 +01:00 INFO 1 --- [[a] b] c.D : e",
        b"I0305 10:00:00.000000 1 a.go:1] a=1",
        b"I, [2024-03-05T10:00:00 #1] INFO -- : a",
        b'1709632800.5\tinfo\ta.go:1\tb\t{"a": 1}',
        b"[Tue Mar 05 10:00:00 2024] [core:error] (1) a",
        b"INFO [main] 240305 100000 1 D a",
        b"Caused by: a.BError: c",
    ],
    "csv": [
        b"a,b,ts",
        b'1, "x,""y""" ,2024-03-05',
        b'"1\n2",,20240305',
        b"1,2,2024-03-05",
        b"1,2,2024-03-05",
    ],
    "tsv": [b"a\tb", b'"1"\t2', b"1\t2"],
    "docker": [rb'{"log":"a=1 b=2\n","stream":"stdout","time":"2024-03-05T10:00:00Z"}'],
    "cri": [TIME + b"stdout F " + JSON, TIME + b"stdout P  "],
    "compose": [b"\x1b[1mweb  |\x1b[0m " + TIME + JSON],
    "prefixes": [b"a.log:[pod/a/b] " + TIME + JSON],
    "stern": [b"a-1 b " + ACCESS],
}


def corrupt_line(line, rng):
    line = bytearray(line)
    for _ in range(rng.randrange(4)):
        index, length = rng.randrange(len(line) + 1), rng.choice([0, 1, 1, 3, 200])
        line[index : index + length] = rng.choices(b'"\\ ,:[]{}=-.0u|(\t\r\0\xff', k=rng.randrange(3))
    return bytes(line[rng.choice([0, 0, 0, rng.randrange(len(line) + 1)]) :])


@pytest.fixture(scope="module")
def copy_to_guard_page():
    """Copy bytes to just before or after a page whose reading is a segmentation fault."""
    page_size = mmap.PAGESIZE
    memory = mmap.mmap(-1, 4 * page_size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for offset in (0, 3 * page_size):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + offset), ctypes.c_size_t(page_size), 0) == 0
        )

    def copy_bytes(data, is_at_end):
        start = 3 * page_size - len(data) if is_at_end else page_size
        memory[start : start + len(data)] = data
        return memoryview(memory)[start : start + len(data)]

    return copy_bytes


@pytest.mark.parametrize("seed", SEED_LINES)
def test_corrupted_lines_decode_the_same_in_any_chunks(
    seed, copy_to_guard_page, create_partition, create_decoder
):
    rng, seed_lines = random.Random(seed), SEED_LINES[seed]
    head = b"\n".join([*seed_lines * 6, b""])
    text = b"".join(corrupt_line(rng.choice(seed_lines), rng) + b"\n" for _ in range(5 * ROUNDS))

    def decode_chunks(chunks):
        decoder, result = create_decoder("*", timed=True, timezone="Europe/Paris", date_order="day-first")
        partition = create_partition(head)
        result.add_batch(decoder.decode_chunk(partition, Chunk(memoryview(b"\n" * 70_000))))  # ends detection
        for data in chunks:
            result.add_batch(decoder.decode_chunk(partition, Chunk(data)))
        result.add_batch(decoder.finish_partition(partition))
        return result.records, result.statuses, list(filter(None, result.times))

    expected = decode_chunks([memoryview(text)])
    assert len(expected[0]) > ROUNDS / 2
    lines = (line + b"\n" for line in text.split(b"\n")[:-1])
    assert decode_chunks(copy_to_guard_page(line, rng.random() < 0.7) for line in lines) == expected


def generate_text(rng):
    return "".join(rng.choices('ab ,;"\\/\n\té😀{', k=rng.choice([1, 3, 40])))


def generate_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 4 else 3)
    if kind < 3:
        return [generate_text(rng), rng.randrange(-(10**20), 10**20), rng.choice([None, True, 1.5e300])][kind]
    if kind == 3:
        return [generate_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return {rng.choice(["a", "b", "ab"]): generate_value(rng, depth + 1) for _ in range(rng.randrange(4))}


def compute_expected_value(line):
    try:
        record = json.loads(line, strict=False, parse_int=str, parse_float=str)
    except ValueError:
        return RowStatus.MALFORMED
    if not isinstance(record, dict):
        return RowStatus.MALFORMED
    value = record.get("a")
    value = value.get("b") if isinstance(value, dict) else None
    if isinstance(value, list | dict):
        return "container"
    if isinstance(value, bool):
        return json.dumps(value).encode()
    return RowStatus.MISSING if value is None else value.encode(errors="surrogatepass")


def test_json_agrees_with_the_standard_library(decode_once):
    rng, lines = random.Random(1), []
    for _ in range(30 * ROUNDS):
        record = {
            "b": generate_value(rng),
            "a": rng.choice([{"b": generate_value(rng)}, generate_value(rng)]),
        }
        line = json.dumps(
            record, ensure_ascii=rng.random() < 0.5, separators=rng.choice([",:", (" , ", " : ")])
        )
        cut = rng.choice([m.start() for m in re.finditer(r"[][{}:,]", line)])
        lines.append(rng.choice([line, line, line[: cut + 1], line[:cut] + line[cut + 1 :]]))
    for line, row in zip(lines, decode_once("\n".join(lines), "a.b", format="jsonl").rows, strict=True):
        expected = compute_expected_value(line)
        if expected == "container":
            assert json.loads(row) == json.loads(line)["a"]["b"]
        else:
            assert row == expected, line


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_csv_agrees_with_the_standard_library(decode_once, quoting):
    rng, file = random.Random(2), io.StringIO()
    rows = [[f"x{generate_text(rng)}x" for _ in range(3)] for _ in range(30 * ROUNDS)]
    csv.writer(file, quoting=quoting).writerows([list("abc"), *rows])
    for column, name in enumerate("abc"):
        result = decode_once(file.getvalue(), name, format="csv", lines_per_chunk=97)
        assert result.rows == [row[column].encode() for row in rows]
