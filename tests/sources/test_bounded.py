import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import threading
import tracemalloc
from compression import zstd
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamrare.errors import InputError
from streamrare.sources.files.parts import split_file
from streamrare.sources.files.paths import expand_inputs
from streamrare.sources.partition import HEAD_BYTES, MAX_LINE_BYTES
from streamrare.sources.registry import SourceOptions, open_source

LONG_TEXT = b"".join(b"%d %s\n" % (number, b"x" * (number % 200)) for number in range(50_000))
SHORT_TEXT = LONG_TEXT[: LONG_TEXT.index(b"\n", 200_000) + 1]
COMPRESSORS = {
    "gzip": lambda text: gzip.compress(text, 1),
    "zstd": zstd.compress,
    "bzip2": lambda text: bz2.compress(text, 1),
    "xz": lambda text: lzma.compress(text, preset=0),
}
# In UTF-16 and UTF-32, these characters hold the bytes of a newline, aligned and not.
UNICODE_TEXT = "user\r\nZoë\n\u0a0a\u0100\u0a00\u0100\u0a41\n\U0001f600\n" * 20_000


@pytest.fixture
def write_fifo(tmp_path):
    def write_content(content):
        os.mkfifo(path := tmp_path / "fifo")
        threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
        return path

    return write_content


@pytest.fixture(params=["write_file", "write_fifo"])
def write_input(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("compression", [None, *COMPRESSORS])
def test_concatenated_streams_read_as_the_plain_text(compression, write_input, read_text):
    text = SHORT_TEXT if compression in ("bzip2", "xz") else LONG_TEXT
    compress = COMPRESSORS.get(compression, bytes)
    assert read_text(write_input(compress(text[:1001]) + compress(text[1001:]))) == text


@pytest.mark.parametrize("padding_bytes", [4, 1 << 20])
@pytest.mark.parametrize("compression", COMPRESSORS)
def test_padding_between_streams_is_skipped(compression, padding_bytes, write_file, read_text):
    content = b"".join(COMPRESSORS[compression](text) + bytes(padding_bytes) for text in (b"a\n", b"b\n"))
    assert read_text(write_file(content)) == b"a\nb\n"


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_truncated_or_damaged_archive_is_rejected(compression, write_file, read_text):
    stream = COMPRESSORS[compression](SHORT_TEXT)
    with pytest.raises(InputError, match="truncated"):
        read_text(write_file(stream[:-20]))
    with pytest.raises(InputError, match="damaged"):
        read_text(write_file(stream[:12] + random.Random(1).randbytes(len(stream))))


@pytest.mark.parametrize("intact_bytes", [0, 2, 12])
@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_damaged_later_stream_is_rejected(compression, intact_bytes, write_file, read_text):
    stream = COMPRESSORS[compression](SHORT_TEXT)
    damaged = stream[:intact_bytes] + b"\xaa" * 20 + stream[intact_bytes + 20 :]
    with pytest.raises(InputError, match=r"damaged|truncated"):
        read_text(write_file(stream + damaged + stream))


def test_standard_input_is_decompressed():
    script = (
        "import sys; from streamrare.sources.registry import SourceOptions, open_source\n"
        "[partition] = open_source(['-'], SourceOptions()).list_partitions()\n"
        "while chunk := partition.read_chunk(): sys.stdout.buffer.write(chunk.data)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=gzip.compress(SHORT_TEXT), capture_output=True
    )
    assert result.stdout == SHORT_TEXT


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", b""),
        (b"a", b"a\n"),
        (b"a\r", b"a\r\n"),
        (b"a\nb", b"a\nb\n"),
        (b"BZh1 is text\n", b"BZh1 is text\n"),
        (b"\0\0\0a\n\0\0b\0c\n\0\0", b"a\nb\0c\n"),
    ],
)
def test_the_last_line_needs_no_newline_and_padding_is_no_line(content, expected, write_file, read_text):
    assert read_text(write_file(content)) == expected


@pytest.mark.parametrize("compress", [bytes, COMPRESSORS["gzip"]])
def test_only_a_line_past_the_limit_is_oversize(compress, write_file, read_chunks):
    longest = b"y" * MAX_LINE_BYTES + b"\n"
    chunks = list(read_chunks(write_file(compress(b"a\n" + longest + b"z" + longest + b"b\n"))))
    assert b"".join(chunk.data for chunk in chunks) == b"a\n" + longest + b"b\n"
    assert b"".join(chunk.fragment for chunk in chunks) == b"z" + longest
    assert sum(chunk.oversize for chunk in chunks) == 1


def test_fragments_of_encoded_text_keep_their_characters_whole(write_input, read_chunks):
    text = "\ufeff" + "\U0001f600" * (MAX_LINE_BYTES // 3)
    chunks = read_chunks(write_input(text.encode("utf-16-le")))
    assert b"".join(chunk.fragment for chunk in chunks) == text.encode()


@pytest.mark.parametrize(("filler", "oversize_count"), [(b"x", 1), (b"\0", 0)])
def test_a_file_with_no_newline_takes_bounded_memory(filler, oversize_count, write_file, read_chunks):
    path = write_file(zstd.compress(filler * MAX_LINE_BYTES) * 20)
    tracemalloc.start()
    try:
        assert sum(chunk.oversize for chunk in read_chunks(path)) == oversize_count
        assert tracemalloc.get_traced_memory()[1] < 6 * MAX_LINE_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("stated_encoding", [None, "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_selects_the_encoding(encoding, stated_encoding, write_input, read_text):
    text = f"\ufeff{UNICODE_TEXT}last"
    assert read_text(write_input(text.encode(encoding)), encoding=stated_encoding) == f"{text}\n".encode()


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "Zoë €\n"), ("shift_jis", "表\n"), ("cp037", "a\nb\n"), ("utf-16-be", UNICODE_TEXT)],
    ids=lambda value: value[:9],
)
def test_the_encoding_option_converts_chunks_and_head(encoding, text, write_file, read_text):
    path = write_file(gzip.compress(text.encode(encoding), 1))
    assert read_text(path, encoding=encoding) == text.encode()
    [partition] = open_source([str(path)], SourceOptions(encoding=encoding)).list_partitions()
    assert partition.read_head().endswith(b"\n")
    assert text.encode().startswith(partition.read_head())


def test_undecodable_bytes_stay_distinct(write_file, read_text):
    assert read_text(write_file(b"\x81\n\x8d\n"), encoding="cp1252") == b"\\x81\n\\x8d\n"


@pytest.mark.parametrize("encoding", ["klingon", "hex", "idna", "", "a\0"])
def test_an_unknown_encoding_is_rejected(encoding, write_file, read_text):
    with pytest.raises(InputError, match="--encoding must"):
        read_text(write_file(b""), encoding=encoding)


def test_bare_carriage_returns_are_rejected_past_the_line_limit(write_file, read_text):
    with pytest.raises(InputError, match="carriage return"):
        read_text(write_file(b"a,b\r" * 5_000_000))


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(["\n", "\n", "a", "\u0a0a\u0100", "d" * 70_000])),
    st.integers(1, 9),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
)
def test_parts_hold_every_line_once(write_file, read_chunks, tokens, part_count, encoding):
    text = "".join(["\ufeff", *tokens])
    path = write_file(text.encode(encoding))
    parts = split_file(str(path), max(1, path.stat().st_size // part_count), SourceOptions())
    chunks = [chunk for part in parts for chunk in read_chunks(path, part=part)]
    assert b"".join(chunk.data for chunk in chunks).decode() == text.removesuffix("\n") + "\n"
    assert [chunk.first for chunk in chunks] == [index == 0 for index in range(len(chunks))]


def test_parts_of_a_growing_file_skip_no_line(write_file, read_text):
    path = write_file(SHORT_TEXT)
    parts = split_file(str(path), 50_000, SourceOptions())
    text = b""
    for part in parts:
        text += read_text(path, part=part)
        with path.open("ab") as file:
            file.write(b"later\n" * 5000)
    assert (len(parts), text) == (5, SHORT_TEXT)


def test_a_later_part_has_the_head_of_the_file(write_file):
    path = str(write_file(LONG_TEXT))
    source = open_source([path], SourceOptions(part=split_file(path, 1 << 20, SourceOptions())[2]))
    assert source.list_partitions()[0].read_head() == LONG_TEXT[:HEAD_BYTES]


def test_compressed_files_and_pipes_are_not_split(write_file):
    assert split_file(str(write_file(gzip.compress(b"a\n" * 100))), 1, SourceOptions()) == [None]
    assert split_file("-", 1, SourceOptions()) == [None]


def test_reading_the_first_chunk_of_many_files_leaves_none_open(write_file):
    lines = [b"%d\n" % number for number in range(50)]
    paths = [str(write_file(gzip.compress(line), f"{index}.gz")) for index, line in enumerate(lines)]
    descriptor_count = len(list(Path("/dev/fd").iterdir()))
    partitions = open_source(paths, SourceOptions()).list_partitions()
    assert [bytes(partition.read_chunk().data) for partition in partitions] == lines
    assert [partition.path for partition in partitions] == paths
    assert len(list(Path("/dev/fd").iterdir())) <= descriptor_count


def test_a_file_that_is_rotated_during_the_read_is_not_confused_with_its_successor(write_file):
    path = write_file(LONG_TEXT)
    [partition] = open_source([str(path)], SourceOptions()).list_partitions()
    path.rename(f"{path}.1")
    write_file(b"new\n")
    with pytest.raises(InputError, match="rotated while"):
        partition.read_chunk()


@pytest.mark.parametrize("suffix", [".tmp", ".gz"])
@pytest.mark.parametrize("written_bytes", [0, 3000, None])
def test_a_rotation_that_is_being_compressed_is_read_once(
    suffix, written_bytes, write_file, read_text, tmp_path
):
    write_file(SHORT_TEXT, "0.log.20270105-100000")
    write_file(gzip.compress(SHORT_TEXT)[:written_bytes], f"0.log.20270105-100000{suffix}")
    write_file(b"new\n", "0.log")
    assert read_text(tmp_path / "*.log*") == SHORT_TEXT + b"new\n"


@pytest.mark.parametrize(("plain", "expected"), [(b"a\n", b"a\nb\n"), (b"a\nc\n", b"a\nb\na\nc\n")])
def test_an_archive_is_read_if_the_plain_file_lacks_its_lines(plain, expected, write_file, read_text):
    assert read_text(write_file(gzip.compress(b"a\nb\n"), "a.gz"), write_file(plain, "a")) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["app.log.10.gz", "app.log.2.gz", "app.log.1", "app.log"],
        ["app.log-20261231.gz", "app.log-20270101", "app.log"],
        ["app-2026-12-31.log.gz", "app-2027-01-01.log", "app.log"],
        ["part-2.csv", "part-10.csv"],
    ],
)
def test_a_glob_gives_the_oldest_rotation_first(names, write_file, tmp_path):
    paths = [str(write_file(b"", name)) for name in names]
    (tmp_path / "directory").mkdir()
    assert expand_inputs([f"{tmp_path}/*"]) == paths


def test_a_file_named_twice_is_read_once(write_file, tmp_path):
    path = write_file(b"", "a[1].log")
    (tmp_path / "link").symlink_to(path)
    assert expand_inputs([str(path), "-", f"{tmp_path}/*", "-"]) == [str(path), "-"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "No such file"),
        (".", "is a directory"),
        ("*.log", "No file matches"),
        ("kafka://127.0.0.1/events", "has no end"),
        ("s3://bucket/key", "Unknown input scheme s3://"),
    ],
)
def test_an_unreadable_input_names_the_cause(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        open_source([name], SourceOptions())
