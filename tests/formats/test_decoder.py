import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import InputOptions, RowStatus, Selection
from streamrare.formats.decoder import Decoder
from streamrare.formats.projection import Projector
from streamrare.sources.partition import Chunk

ACCESS = b'::1 - - [10/Oct/2023:13:55:36 -0700] "GET /a HTTP/1.1" 200 1\n'


def test_lines_are_bytes(decode):
    assert decode(b"\xef\xbb\xbfa\r\n\n \t\n\xff\n\xfe \n-\n").rows == [b"a", b"\xff", b"\xfe", b"-"]


def test_a_first_line_longer_than_the_head(decode):
    value = "x" * (3 << 20)
    assert decode(f'{{"b":"{value}","a":1}}\n{{"a":2}}', "a").rows == [b"1", b"2"]
    assert decode(f'{value}\n{{"a":2}}', "a").rows == [RowStatus.MALFORMED, b"2"]


def test_a_long_banner_does_not_hide_the_format(decode_once):
    result = decode_once("starting up\n" * 9000 + '{"a":1}\n' * 3, "a")
    assert (result.symbols, result.statuses, result.problem) == (
        [b"1"] * 3,
        {RowStatus.MALFORMED: 9000},
        None,
    )


def test_different_parts_never_make_the_same_composite(decode_once):
    parts = ["".join(letters) for length in range(4) for letters in product("a| ", repeat=length)]
    text = "\n".join(json.dumps({"a": a, "b": b}) for a, b in product(parts, parts))
    assert len(set(decode_once(text, "a", "b").symbols)) == len(parts) ** 2


def test_a_value_is_the_same_in_every_format(decode):
    value, table = 'é "x", \\y', io.StringIO()
    csv.writer(table).writerows([("k", "n"), (value, 1)])
    for text in (json.dumps({"k": value}), f"k={json.dumps(value)} n=1", table.getvalue()):
        assert decode(text, "k").rows == [value.encode()]


def test_the_regex_format(decode):
    options = {"format": "regex", "pattern": r"^(?P<time>\S+) (\w+) (?<user>.*)", "timed": True}
    result = decode(b"1711375506 in \xffann\nnonsense\n1711375507 out bo", **options)
    assert result.rows == [b"\xffann", RowStatus.MALFORMED, b"bo"]
    assert result.times == [1711375506000, None, 1711375507000]
    assert "pattern finds no user" in decode("nonsense", **options).problem


@pytest.mark.parametrize(
    ("text", "fields", "options", "message"),
    [
        ("a\nb\n", ("user",), {}, "no format that is recognised, so it has no field user"),
        ("a\nb\n", ("user",), {"format": "jsonl"}, "No line of input reads as jsonl: the first is a"),
        ("\x1b[2Ja\n", (), {"format": "access"}, "the first is \\x1b[2Ja"),
        ("a,b\n", ("user",), {"format": "csv"}, "its fields are a, b"),
    ],
)
def test_nothing_parsed_is_a_problem(decode, text, fields, options, message):
    assert message in decode(text, *fields, **options).problem


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("a,b\n1,2\n".encode("utf-16-be"), {}, "--encoding utf-16-be"),
        ("a,Société\n1,2\n".encode("cp1252"), {"group_by": ("Société",)}, "--encoding"),
        ("a,b\n1,Café\n".encode("cp1252"), {"where": "b = Café"}, "--encoding"),
        (b"PK\x03\x04", {}, "spreadsheet"),
        (b"a", {"format": "xml"}, "choose from jsonl"),
        (b"a", {"format": "regex"}, "needs --pattern"),
        (b"a", {"pattern": "(a)"}, "names no group"),
        (b"a", {"pattern": "(?P<a>"}, "not valid RE2"),
        (b"a", {"state": b"\xc1"}, "damaged"),
    ],
)
def test_refusals_name_the_cause(decode, data, options, message):
    with pytest.raises(InputError, match=message):
        decode(data, **options)


def test_the_template_is_made_from_the_message(decode):
    messages = ["login failed for ann from 10.0.0.1", "disk 3 is full", "login failed for bo from 10.0.0.2"]
    text = "\n".join(json.dumps({"msg": message, "n": 1}) for message in messages * 2)
    login = b"login failed for <*> from <*>"
    assert decode(text, "template").rows == [login, b"disk <*> is full", login] * 2


def test_asking_for_lines_gets_every_line(decode):
    names = [b"Lee, Ann", b"Ray, Bo", b"Poe, Cy"]
    assert decode(b"\n".join(names), "line").rows == names


def create_chunk(data, **options):
    return Chunk(memoryview(data), **options)


def test_a_live_input_that_begins_with_a_malformed_line(create_partition, create_decoder):
    (decoder, result), partition = create_decoder("path"), create_partition(b"")
    for line in (b"starting\n", ACCESS):
        partition.data += line
        result.add_batch(decoder.decode_chunk(partition, create_chunk(line, first=partition.data == line)))
    assert (result.rows, decoder.get_problem()) == ([RowStatus.MALFORMED, b"/a"], None)


def test_a_rotated_file_that_begins_with_a_malformed_line(create_partition, create_decoder):
    decoder, result = create_decoder()
    result.add_batch(decoder.decode_chunk(create_partition(ACCESS), create_chunk(ACCESS, first=True)))
    rotated = create_partition(b"junk\n", key="new")
    result.add_batch(decoder.decode_chunk(rotated, create_chunk(b"junk\n", first=True)))
    result.add_batch(decoder.decode_chunk(rotated, create_chunk(ACCESS)))
    assert result.rows == [b"::1", RowStatus.MALFORMED, b"::1"]


def test_each_partition_has_its_own_header_even_from_the_middle(create_partition, create_decoder):
    decoder, result = create_decoder("a", format="csv")
    for head, text in ((b"Title\na,b\n1,2\n", b"3,4\n"), (b"b;a\n1;2\n", b"3;4\n")):
        result.add_batch(decoder.decode_chunk(create_partition(head, key=head.decode()), create_chunk(text)))
    assert result.rows == [b"3", b"4"]


def test_oversize_lines_are_rows(create_partition, create_decoder):
    (decoder, result), partition = (
        create_decoder(group_by=("status",), timed=True),
        create_partition(b"x" * 70_000),
    )
    result.add_batch(decoder.decode_chunk(partition, create_chunk(b"", oversize=1)))
    assert "longer than the limit" in decoder.get_problem()
    result.add_batch(decoder.decode_chunk(partition, create_chunk(ACCESS, oversize=2)))
    assert result.rows == [*[RowStatus.OVERSIZE] * 3, b"::1"]
    assert decoder.get_problem() is None


def test_monitors_share_one_batch(create_partition):
    selections = [
        Selection(("a",), where=("b = 1",)),
        Selection(("b",), ("c",)),
        Selection(pattern=r'"a":(?P<n>\d)'),
        Selection(("n",), pattern=r'"b":(?P<n>\d)'),
    ]
    data = b'{"a":5,"b":1}\n{"a":6,"b":2,"c":"g"}\n'
    batch = Decoder(InputOptions(), selections).decode_chunk(
        create_partition(data), create_chunk(data, first=True)
    )
    projections = [Projector(selection, InputOptions()).project_batch(batch) for selection in selections]
    assert [b"".join(p.symbols.to_pylist()) for p in projections] == [b"56", b"12", b"56", b"12"]
    assert [p.statuses.tolist() for p in projections] == [
        [0, RowStatus.FILTERED],
        [RowStatus.MISSING, 0],
        [0, 0],
        [0, 0],
    ]


@pytest.mark.parametrize("fields", [("*",), ()])
def test_all_fields_include_nested_and_late_ones_but_no_time(decode, fields):
    text = '{"ts":1711375506,"msg":"took 3 ms","a":{"b":1}}\n' * 6 + '{"ts":1711375507,"late":"x"}\njunk\n'
    result = decode(text, *fields, timed=True)
    assert result.records[0].keys() == {"msg", "a.b", "template", "keys"}
    assert result.records[0]["keys"] == [b"ts", b"msg", b"a.b"]
    assert result.records[-1] == {"late": b"x", "keys": [b"ts", b"late"]}
    assert result.statuses == {RowStatus.MALFORMED: 1}


def test_a_count_field_gives_the_weights(decode):
    result = decode("a,n\nv,3\nw,2.0\nx,0\ny,-1\nz,1.5\nz,many\nz,\n", name="a.csv", count_field="n")
    assert result.rows == [b"v", b"w", RowStatus.FILTERED, *[RowStatus.MALFORMED] * 4]
    assert result.weights == [3, 2]


@pytest.mark.parametrize(
    "text",
    [
        b'{"ts":1711375506,"a":"1","b":"x"}\n\n{"ts":1711375507,"a":"2","b":"y\\nz"}\n',
        b'ts,a,b\n1711375506,1,x\n1711375507,2,"y\nz"\n',
    ],
)
def test_the_context_has_the_other_fields_of_the_selected_rows(create_partition, create_decoder, text):
    decoder, _ = create_decoder("a", timed=True)
    batch = decoder.decode_chunk(create_partition(text, "a.csv"), create_chunk(text, first=True))
    assert batch.columns.num_columns == 1
    assert batch.select_rows(np.array([1, 0])).read_context([0]).to_pylist() == [{"a": b"2", "b": b"y\nz"}]


def test_plain_lines_have_no_context(create_partition, create_decoder):
    batch = create_decoder()[0].decode_chunk(create_partition(b"a\n"), create_chunk(b"a\n", first=True))
    assert batch.read_context([0]) is None


def test_the_transport_time_stands_in_for_a_missing_time(create_partition, create_decoder):
    text = b'{"a":1,"ts":1711375506}\n\n{"a":2}\n'
    decoder, result = create_decoder("a", timed=True)
    chunk = create_chunk(text, first=True, times=np.array([10, 20, 30]))
    assert result.add_batch(decoder.decode_chunk(create_partition(text), chunk)).times == [1711375506000, 30]


SECRET = "Zx81kQhunter2"
OTLP_BEGINNING = (
    '{"resourceLogs": [{"resource": {"attributes": [{"key": "password", "value": {"stringValue": "'
    + SECRET
    + '"}}]},\n"scopeLogs": [{"logRecords": [{"body": {"stringValue": "a"}},\n'
)


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (f"Mar  5 10:00:00 web app: plain {SECRET}\n", "message"),
        (f"2024-03-05 10:00:00 ERROR login with password={SECRET} failed\n", "line"),
        (f"2024-03-05T10:00:00Z stdout F a\n2024-03-05T10:00:00Z stdout P GET /?token={SECRET}\n", "line"),
        (f'a,b\n1,2\n3,"password={SECRET}\n', "b"),
        (OTLP_BEGINNING, "body"),
        (f'[{{"a": 1}},\n{{"password": "{SECRET}",\n', "a"),
    ],
)
def test_the_state_holds_no_secret(create_partition, create_decoder, text, field):
    decoder, _ = create_decoder(field)
    batch = decoder.decode_chunk(create_partition(text.encode()), create_chunk(text.encode(), first=True))
    assert not batch.statuses.any()
    assert SECRET.encode() not in decoder.snapshot()


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (f"2024-03-05 10:00:00 ERROR password={SECRET}\n\tat a.B.c(B.java)\n", "line"),
        (f"2024-03-05T10:00:00Z stdout P /?token={SECRET}\n2024-03-05T10:00:00Z stdout F &a\n", "line"),
        (f'a,b\n1,2\n3,"password={SECRET}\nmore"\n', "b"),
    ],
)
def test_redacted_text_is_recovered_from_the_input_after_a_restart(decode, text, field):
    assert SECRET.encode() in decode(text, field).rows[-1]


def test_errors_do_not_echo_secrets(decode):
    assert SECRET not in decode(f"GET /login?token={SECRET}", "a", format="jsonl").problem
    assert SECRET not in decode(f'{{"a":1,"t":"password={SECRET}"}}', "a", timed=True, time_field="t").problem


def test_independent_chunks_decode_concurrently(create_partition, create_decoder):
    texts = [ACCESS.replace(b"/a", b"/%d" % index) * 500 for index in range(20)]
    (decoder, result), partition = create_decoder("path", timed=True), create_partition(texts[0])
    assert not decoder.is_thread_safe(partition)
    decoder.decode_chunk(partition, create_chunk(texts[0], first=True))
    assert decoder.is_thread_safe(partition)
    with ThreadPoolExecutor(2) as pool:
        for batch in pool.map(lambda text: decoder.decode_chunk(partition, create_chunk(text)), texts):
            result.add_batch(batch)
    assert result.rows == [b"/%d" % index for index in range(20) for _ in range(500)]


@pytest.mark.parametrize(
    ("line", "is_timed", "is_splittable"),
    [
        (ACCESS.replace(b" -0700", b""), True, True),
        (b"Mar  5 10:00:00 web a: b\n", False, False),
        (b"a,b\n", False, False),
    ],
)
def test_dependent_chunks_are_not_thread_safe(
    create_partition, create_decoder, line, is_timed, is_splittable
):
    (decoder, _), partition = create_decoder(timed=is_timed), create_partition(line * 9)
    decoder.decode_chunk(partition, create_chunk(line * 9, first=True))
    assert (decoder.is_thread_safe(partition), decoder.is_splittable()) == (False, is_splittable)
