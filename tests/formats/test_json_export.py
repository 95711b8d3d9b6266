import json
import random

import msgspec
import pytest

from streamrare.formats.json_export import JsonExportState, detect_json_export, split_json_export
from streamrare.sources.partition import HEAD_BYTES, MAX_LINE_BYTES, Chunk

RECORDS = [{"n": index, "text": 'a "}{" \\ é]', "items": [{"x": 1}, {"y": [[], {}]}]} for index in range(4)]
LINES = list(map(json.dumps, RECORDS))
MALFORMED = "malformed"


def parse_line(line):
    try:
        return json.loads(line)
    except ValueError:
        return MALFORMED


def split_into_fragments(data, fragment_size):
    state, output, oversize_count = detect_json_export(data[:HEAD_BYTES]), b"", 0
    for start in [*range(0, len(data), fragment_size), len(data)]:
        text, count = split_json_export(data[start : start + fragment_size], state, start == len(data))
        output, oversize_count = output + text, oversize_count + count
        assert len(state.pending) <= MAX_LINE_BYTES
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=JsonExportState)
    return list(map(parse_line, output.split(b"\n")[:-1])), oversize_count


def read_records(text):
    """Return the records, which must not depend on where the input is cut or the state is restored."""
    data = text.encode()
    records, _ = split_into_fragments(data, len(data))
    assert split_into_fragments(data, 1) == split_into_fragments(data, 7) == (records, 0)
    return records


EXPORTS = {
    "array": json.dumps(RECORDS),
    "pretty array": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "arrays": f"{json.dumps(RECORDS[:1])}\n[]\n{json.dumps(RECORDS[1:])}\n",
    "concatenated": "".join(LINES),
    "commas": ",\n".join(LINES),
    "pretty objects": "\n".join(json.dumps(record, indent="\t") for record in RECORDS),
    "cloudtrail": json.dumps({"Records": RECORDS}),
    "cloudtrail files": "".join(json.dumps({"Records": part}) for part in ([], RECORDS[:1], RECORDS[1:])),
    "cloudwatch": "\n".join(
        json.dumps({"filters": ["a"], "logEvents": [record], "z": 1}) for record in RECORDS
    ),
    "api page": json.dumps(
        {"kind": "List", "meta": {"items": [1]}, "items": RECORDS, "next": None}, indent=1
    ),
    "search result": json.dumps({"took": 3, "hits": {"total": {"value": 4}, "hits": RECORDS}}),
}


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_records(text):
    assert read_records(text) == RECORDS


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        LINES[0] + "\n",
        '{"a":1\n{"a":2}\n',
        "[2024-01-01] {}",
        "[1,2]",
        '{"a":{"Records":[{}]}}\n',
        "",
    ],
)
def test_other_input_is_no_export(text):
    assert detect_json_export(text.encode()) is None


@pytest.mark.parametrize(
    "damage", ['{"n": 1', '{"n": 1,', '{"n": "cut\n', '{"n": [1', "a banner\n", '"text"\n', "}"]
)
def test_damage_costs_one_malformed_line(damage):
    assert read_records("".join([*LINES[:2], damage, *LINES[2:]])) == [*RECORDS[:2], MALFORMED, *RECORDS[2:]]


def test_a_comment_before_an_export_is_one_malformed_line():
    assert read_records("// exported today\n" + EXPORTS["array"]) == [MALFORMED, *RECORDS]


def test_a_truncated_export_keeps_its_whole_records():
    assert read_records(json.dumps({"Records": RECORDS})[:-20]) == [*RECORDS[:3], MALFORMED]


def test_an_object_that_is_no_wrapper_is_malformed():
    assert read_records(EXPORTS["cloudtrail"] + '{"error": "throttled"}') == [*RECORDS, MALFORMED]


def test_a_record_past_the_line_limit_is_dropped():
    data = json.dumps([RECORDS[0], {"text": "}" * (MAX_LINE_BYTES + (3 << 20))}, RECORDS[1]]).encode()
    assert split_into_fragments(data, 2 << 20) == (RECORDS[:2], 1)


def build_attributes(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def test_otlp_attributes_are_fields():
    tags = {"arrayValue": {"values": [{"boolValue": True}]}}
    body = {"kvlistValue": {"values": build_attributes(tags=tags)}}
    records = [
        {
            "timeUnixNano": "1",
            "body": {"stringValue": "a"},
            "attributes": build_attributes(code={"intValue": "7"}),
        },
        {"observedTimeUnixNano": "2", "body": body},
    ]
    resources = [
        {
            "resource": {"attributes": build_attributes(service={"stringValue": "shop"})},
            "scopeLogs": [{"scope": {"name": "db"}, "logRecords": records[:1]}, {"logRecords": records[:1]}],
            "schemaUrl": "x",
        },
        {"scopeLogs": [{"scope": {}, "logRecords": records[1:]}]},
    ]
    first = {"service": "shop", "code": "7", "timeUnixNano": "1", "body": "a"}
    assert read_records(json.dumps({"resourceLogs": resources}) + "\n") == [
        first | {"scope": {"name": "db"}},
        first,
        {"observedTimeUnixNano": "2", "timeUnixNano": "2", "body": {"tags": [True]}},
    ]


@pytest.mark.parametrize("name", ["pretty array", "concatenated", "cloudwatch", "search result"])
def test_damaged_exports_give_the_same_records_however_they_are_cut(name):
    generator = random.Random(name)
    for _ in range(100):
        data = bytearray(EXPORTS[name].encode())
        for _ in range(3):
            index = generator.randrange(60, len(data))
            data[index : index + generator.randrange(3)] = generator.choices(
                b'{}[]",:\\\n a', k=generator.randrange(3)
            )
        if detect_json_export(bytes(data)):
            assert split_into_fragments(bytes(data), 5) == split_into_fragments(bytes(data), len(data)), data


@pytest.mark.parametrize(
    "text",
    [
        '{"a":1}\n{"a":2}{"a":3}{"a":4}\n',
        '{"took":3,"hits":{"hits":[{"a":1,"b":"x"},{"a":2,"b":"x"},{"a":3},{"a":4}]}}\n',
    ],
)
def test_an_export_that_begins_like_json_lines(decode, text):
    assert decode(text, "a").rows == [b"1", b"2", b"3", b"4"]


def test_an_open_otlp_batch_is_stored_redacted_and_stays_readable(create_decoder, create_partition):
    def encode_attributes(**values):
        return json.dumps([{"key": key, "value": {"stringValue": value}} for key, value in values.items()])

    resource = encode_attributes(service="shop", db_password="hunter2", url="https://ann:hunter2@db/")
    head = f'{{"resourceLogs":[{{"resource":{{"attributes":{resource}}},"scopeLogs":[{{"logRecords":[\n'
    head += f'{{"body":{{"stringValue":"a"}}}},{{"attributes":{encode_attributes(token="hunter2")},\n'
    tail = '"body":{"stringValue":"b"}}]}]}]}\n'
    partition = create_partition((head + tail).encode())
    decoder, _ = create_decoder("service", "body")
    decoder.decode_chunk(partition, Chunk(memoryview(head.encode()), first=True))
    assert b"hunter2" not in decoder.snapshot()
    decoder, result = create_decoder("service", "body", state=decoder.snapshot())
    result.add_batch(decoder.decode_chunk(partition, Chunk(memoryview(tail.encode()))))
    assert result.rows == [b"shop | b"]


def test_records_under_a_retired_otlp_key_are_reported(decode):
    text = '{"resourceLogs":[{"instrumentationLibraryLogs":[{"logs":[{"name":"a"}]}]}]}'
    assert "reads as" in decode(text, "name", format="jsonl").problem
