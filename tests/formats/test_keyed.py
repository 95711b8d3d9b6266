import json

import pytest

from streamrare.formats.batch import RowStatus
from streamrare.formats.keyed import (
    KEYS,
    MAX_DISCOVERED_FIELDS,
    MAX_NESTING,
    MAX_PATH_BYTES,
    scan_json,
    scan_pairs,
)
from streamrare.formats.lines import split_lines


def test_a_symbol_is_its_text(decode):
    values = [
        "42",
        '"42"',
        '"é"',
        r'"\u00e9"',
        r'"\ud83d\ude00"',
        "9007199254740993",
        "true",
        '""',
        '[1, "a b"]',
    ]
    result = decode("\n".join(f'{{"a": {value}}}' for value in values), "a")
    assert [row.decode() for row in result.rows] == [
        *("42", "42", "é", "é", "😀", "9007199254740993", "true", "", '[1,"a b"]')
    ]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        (r'{"a":"say \x22hi\x22"}', b'say "hi"'),
        (b'{"a":"\xff\xfe"}', b"\xff\xfe"),
        ('{"a":1,"a":2}', b"2"),
        ('{"b":{"a":1},"c":"\\"a\\":1"}', RowStatus.MISSING),
        ('{"a":null}', RowStatus.MISSING),
        ('{"a":NaN}', RowStatus.MISSING),
        ("{}", RowStatus.MISSING),
        *(
            (line, RowStatus.MALFORMED)
            for line in ("null", "[1]", '{"a":"x', '{"a":1', '{"a":1,}', '{"a":tru}')
        ),
        *(
            (line, RowStatus.MALFORMED)
            for line in ('{"a":1}{"a":2}', '{"a" 1}', '{"a":[1}]', '{"a":}', "text")
        ),
    ],
)
def test_a_malformed_line_does_not_affect_its_neighbours(decode, line, row):
    line = line if isinstance(line, bytes) else line.encode()
    assert decode(b'{"a":"x"}\n' + line + b'\n{"a":"y"}', "a").rows == [b"x", row, b"y"]


def test_a_path_is_found_however_it_is_nested(decode):
    records = [{"a": {"b": {"c": 1}}}, {"a.b.c": 2}, {"a": {"b.c": 3}}, {"a.b": {"c": 4}}, {"a": {"c": 5}}]
    assert decode("\n".join(map(json.dumps, records)), "a.b.c").rows == [
        b"1",
        b"2",
        b"3",
        b"4",
        RowStatus.MISSING,
    ]


def test_a_digit_indexes_a_list(decode):
    assert decode('{"a":[{"b":1},{"b":2}],"c":["x"]}', "a.1.b", "c.0").rows == [b"2 | x"]


def test_a_key_may_be_escaped(decode):
    assert decode('{"clé":1}\n{"cl\\u00e9":2}\n{"cl\\u00E9":3}', "clé").rows == [b"1", b"2", b"3"]


def test_an_exact_name_precedes_a_normalized_one(decode):
    assert decode('{"ID":1,"id":2," User ":3}', "id", "user").rows == [b"2 | 3"]


def test_nesting_has_a_limit(decode):
    lines = [f'{{"a":1,"b":{"[" * depth}{"]" * depth}}}' for depth in (MAX_NESTING - 1, MAX_NESTING, 100_000)]
    assert decode("\n".join(lines), "a").rows == [b"1", RowStatus.MALFORMED, RowStatus.MALFORMED]


def test_a_field_that_never_occurs_is_reported_with_those_that_do(decode):
    result = decode('{"a":1,"b":{"c":2}}\n' * 9, "user")
    assert result.statuses == {RowStatus.MISSING: 9}
    assert "has a value for user: its fields are a, b.c" in result.problem
    assert "has a value for lvl" in decode('{"a":1}', "a", where="lvl = x").problem
    assert decode('{"a":1}\n' * 9 + '{"user":1}', "user").problem is None


def test_without_a_field_every_key_is_selected(decode):
    assert decode('{"a":1,"b":2}\n' * 9).records[0].keys() == {"a", "b", "keys"}
    assert decode('{"a":1}').rows == [b"1"]


def test_logfmt_values_are_unquoted(decode):
    text = 'at=1 k="a \\"b\\" k=c" z=1\nat=2 k=C:\\new\nat=3 k= z=1\n'
    text += 'plain words\nat=4 k="open\nINFO kk=1 k=a=b\tz=2'
    assert decode(text, "k").rows == [
        b'a "b" k=c',
        b"C:\\new",
        RowStatus.MISSING,
        *[RowStatus.MALFORMED] * 2,
        b"a=b",
    ]


def scan_text(scanner, text, *names, all_fields=True):
    columns = scanner(split_lines(text.encode() + b"\n"), names, all_fields)
    for column in columns.values():
        column.validate(full=True)
    return {name: column.to_pylist() for name, column in columns.items()}


def test_all_fields_are_the_leaves():
    text = (
        '{"a":{"b":1,"c":{}},"l":[1, {"x":2}],"n":null}\n{"z":1\n{"a.b":"\\u00e9","late":true,"late":false}'
    )
    assert scan_text(scan_json, text, KEYS) == {
        "a.b": [b"1", None, "é".encode()],
        "a.c": [b"{}", None, None],
        "l": [b'[1,{"x":2}]', None, None],
        "late": [None, None, b"false"],
        KEYS: [[b"a.b", b"a.c", b"l", b"n"], [], [b"a.b", b"late"]],
    }


def test_requested_containers_and_elements_are_not_keys():
    columns = scan_text(scan_json, '{"a":{"b":[5,6]}}', "a", "a.b.1", "absent", KEYS, all_fields=False)
    assert columns == {"a": [b'{"b":[5,6]}'], "a.b.1": [b"6"], "absent": [None], KEYS: [[b"a.b"]]}


def test_the_number_of_requested_fields_is_not_limited():
    record = {f"key{index}": index for index in range(1000)}
    columns = scan_text(scan_json, json.dumps(record), *record, all_fields=False)
    assert columns == {name: [b"%d" % value] for name, value in record.items()}


@pytest.mark.parametrize(
    ("scanner", "template"), [(scan_json, '{{"id{0}":1,"level":"x"{1}}}'), (scan_pairs, "id{0}=1 level=x{1}")]
)
def test_a_key_explosion_does_not_displace_ordinary_or_requested_fields(scanner, template):
    last = ',"rare":1' if scanner is scan_json else " rare=1"
    text = "\n".join(template.format(index, last * (index == 4999)) for index in range(5000))
    columns = scan_text(scanner, text, "rare", KEYS)
    assert len(columns) == MAX_DISCOVERED_FIELDS + 2
    assert columns["level"] == [b"x"] * 5000
    assert columns["rare"] == [None] * 4999 + [b"1"]
    assert [keys[0] for keys in columns[KEYS]] == [b"id%d" % index for index in range(5000)]
    assert scan_text(scanner, text, "rare", all_fields=False) == {"rare": columns["rare"]}


def test_a_long_path_is_truncated_unless_requested():
    key = "k" * 5000
    text = json.dumps({key: {"a": 1}})
    assert list(scan_text(scan_json, text)) == [key[:MAX_PATH_BYTES]]
    assert scan_text(scan_json, text, f"{key}.a") == {f"{key}.a": [b"1"]}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[35]: user=ann,db=,client=::1 LOG:  ready", {"user": "ann", "client": "::1"}),
        ("user=Ann, app=SQL Tool 2, db=crm,", {"user": "Ann", "app": "SQL Tool 2", "db": "crm"}),
        ('a="x, y"; token=YQ==; url=/p?q=1;b=2', {"a": "x, y", "token": "YQ==", "url": "/p?q=1", "b": "2"}),
        ("a=1 | b=2|c=3", {"a": "1", "b": "2", "c": "3"}),
        ("done {user=ann, ids=[1]}", {"user": "ann", "ids": "[1]"}),
        ("tags=a,b dn=CN=x,OU=y size=w,h=2", {"tags": "a,b", "dn": "CN=x,OU=y", "size": "w,h=2"}),
        ("dn=CN=x,OU=y a=1", {"dn": "CN=x,OU=y", "a": "1"}),
        ("GET /search?q=1&page=2 took=5", {"took": "5"}),
    ],
)
def test_pairs_are_split_at_their_separator(line, expected):
    columns = scan_text(scan_pairs, "\n".join([line] * 4))
    assert columns == {name: [value.encode()] * 4 for name, value in expected.items()}


def test_a_million_pairs_in_one_word_are_decoded():
    assert scan_text(scan_pairs, "a=1," * 1_000_000 + "b=2 c") == {"a": [b"1"], "b": [b"2"]}


@pytest.mark.parametrize(
    "message",
    [
        "Login(user=ann, n=1)",
        "Login(n=1, user=ann)",
        "[41]:user=ann,n=1",
        "login of user=ann, second attempt",
    ],
)
def test_punctuation_around_a_pair_is_no_part_of_it(decode, message):
    assert decode(message, "user", format="logfmt").rows == [b"ann"]
