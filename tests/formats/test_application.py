import json

import pytest

from streamrare.formats.batch import RowStatus
from streamrare.formats.multiline import MAX_CONTINUATION_BYTES
from streamrare.sources.partition import Chunk

JAVA_TRACE = """javax.servlet.ServletException: failed
\tat com.example.Cart.load(Cart.java:31)

Caused by: java.sql.SQLException: pool is closed
\t... 4 more
"""
PYTHON_TRACE = """Traceback (most recent call last):
  File "cart.py", line 3, in load
    raise KeyError(name)
KeyError: 'ann'
"""


@pytest.mark.parametrize(
    ("header", "level"),
    [
        ("2024-03-05 10:00:00,000 ERROR [main] ", "ERROR"),
        ("2024-03-05 10:00:00.000 [main] WARN  com.example.Cart - ", "WARN"),
        ("2024-03-05T11:00:00.000+01:00  INFO 41 --- [shop] [  exec-1] c.e.Cart      : ", "INFO"),
        ("2024-03-05 10:00:00,000 - shop.cart - ERROR - ", "ERROR"),
        ("2024-03-05 10:00:00.000 | DEBUG    | cart:load:12 - ", "DEBUG"),
        ("[2024-03-05 10:00:00,000] INFO ", "INFO"),
        ("[2024-03-05 10:00:00 +0000] [41] [INFO] ", "INFO"),
        ("[2024-03-05T10:00:00,000][WARN ][o.e.c.Cart    ] [node-1] ", "WARN"),
        ("[2024-03-05 10:00:00] production.ERROR: ", "ERROR"),
        ("[2024-03-05 10:00:00,000: WARNING/ForkPoolWorker-1] ", "WARNING"),
        ("[2024-03-05T10:00:00Z INFO  shop::cart] ", "INFO"),
        ("[Tue Mar 05 10:00:00.000000 2024] [core:error] [pid 41:tid 7] ", "error"),
        ("ERROR 2024-03-05 10:00:00,000 ", "ERROR"),
        ("INFO  [main] 2024-03-05 10:00:00,000 Cart.java:12 - ", "INFO"),
        ("[INFO] [2024-03-05 10:00:00] ", "INFO"),
        ("E, [2024-03-05T10:00:00.000000 #41] ERROR -- : ", "ERROR"),
        ("W0305 10:00:00.000000       1 cart.go:12] ", "W"),
        ("2024-03-05T10:00:00.000Z\tinfo\tcart/load.go:12\t", "info"),
        ("2024-03-05T10:00:00.000000Z  INFO shop::cart: ", "INFO"),
        ("1709632800.000\twarn\t", "warn"),
        ("2024-03-05 11:00:00.000 CET [41] ann@shop FATAL:  ", "FATAL"),
        ("2024-03-05T10:00:00.000000Z 8 [Warning] [MY-010055] [Server] ", "Warning"),
        ("2024-03-05 10:00:00.000 +00:00 [ERR] ", "ERR"),
        ("05-Mar-2024 10:00:00.000 SEVERE [main] ", "SEVERE"),
        ("24/03/05 10:00:00 INFO storage.BlockManager: ", "INFO"),
        ("240305 100000 148 INFO dfs.DataNode$PacketResponder: ", "INFO"),
        ("03-05 10:00:00.000  1702  2395 D ", "D"),
        ("\x1b[2m2024-03-05T10:00:00Z\x1b[0m \x1b[32mINF\x1b[0m ", "INF"),
        ("2024-03-05 10:00:00,000 INFO  [com.example.Cart] (default task-7) ", "INFO"),
        ("2024-03-05 10:00:00.000 41 INFO shop.cart [req-7 - -] ", "INFO"),
        ("2024-03-05 10:00:00.000000+00:00 [info] <0.41.0> ", "info"),
        ("[2024-03-05T10:00:00.000+0000] {cart.py:12} INFO - ", "INFO"),
        ("2024-03-05 10:00:00 UTC:10.0.0.3(40001):ann@shop:[41]:LOG:  ", "LOG"),
        ("[05-Mar-2024 11:00:00 Europe/Berlin] ", None),
        ("20240305-10:0:0:0|", None),
        ("2024/03/05 10:00:00 ", None),
        ("41:M 05 Mar 2024 10:00:00.000 ", None),
    ],
)
def test_headers(decode_once, header, level):
    messages = ["Connection error - retrying: 3 of 5", "-5 is out of range", "404 not found"]
    result = decode_once("\n".join(header + message for message in messages), "*", timed=True, timezone="UTC")
    expected = [(level and level.encode(), message.encode()) for message in messages]
    assert [(record.get("level"), record["message"]) for record in result.records] == expected
    assert result.instants == ["2024-03-05 10:00:00.000"] * 3


def test_the_fields_after_a_zap_message(decode):
    text = '2024-03-05T10:00:00.000Z\tINFO\tcart/load.go:12\tloaded\t{"user": "ann"}'
    assert decode(text, "logger", "message", "user").rows == [b"cart/load.go:12 | loaded | ann"]


def test_a_stack_trace_belongs_to_its_record(decode):
    header = "2024-03-05 10:00:00,000 ERROR request failed\n"
    text = "banner\n" + header + JAVA_TRACE + header + header + PYTHON_TRACE
    assert decode(text).rows == [RowStatus.MALFORMED, *[b"request failed"] * 3]
    assert decode(text, "exception").rows[1:] == [
        b"javax.servlet.ServletException java.sql.SQLException",
        RowStatus.MISSING,
        b"KeyError",
    ]
    assert decode(text, "line").rows[-1] == (header + PYTHON_TRACE).strip().encode()
    assert decode(text, pattern=r"Caused by: (?P<cause>[\w.]+)").symbols == [b"java.sql.SQLException"]


def test_each_exception_type_has_its_own_template(decode):
    header = "2024-03-05 10:00:00,000 ERROR could not serve the request for the shopping cart\n"
    types = ["java.io.IOException", "java.lang.OutOfMemoryError", "java.io.IOException"]
    templates = decode("".join(f"{header}{name}: x\n" for name in types) + header, "template").rows
    assert templates[0] == templates[2]
    assert len(set(templates)) == 3
    assert b"OutOfMemoryError" in templates[1]


def test_a_stack_trace_inside_a_container_envelope(decode):
    lines = ("2024-03-05 10:00:00,000 ERROR failed\n" + PYTHON_TRACE).splitlines()
    text = "".join(f"2024-03-05T10:00:0{n}Z stderr F {line}\n" for n, line in enumerate(lines))
    result = decode(text * 2, "stream", "exception", timed=True)
    assert (result.rows, result.instants) == ([b"stderr | KeyError"] * 2, ["2024-03-05 10:00:00.000"] * 2)


@pytest.mark.parametrize("field", ["message", "exception"])
@pytest.mark.parametrize("lines_per_chunk", [None, 3])
def test_the_size_of_a_record_is_bounded(decode_once, field, lines_per_chunk):
    record = "2024-03-05 10:00:00,000 ERROR failed\nKeyError: 1\n"
    text = record * 5 + f" {'x' * (MAX_CONTINUATION_BYTES // 10)}\n" * 12 + record
    result = decode_once(text, field, lines_per_chunk=lines_per_chunk, restart=True)
    assert [isinstance(row, bytes) for row in result.rows] == [True] * 5 + [False] * 3 + [True]
    assert result.statuses == {RowStatus.OVERSIZE: 3}


def test_an_idle_partition_releases_its_last_record(create_decoder, create_partition):
    text = b"2024-03-05 10:00:00,000 ERROR failed\n"
    (decoder, result), partition = create_decoder("line"), create_partition(text)
    assert not result.add_batch(decoder.decode_chunk(partition, Chunk(memoryview(text), first=True))).rows
    assert result.add_batch(decoder.flush_partition(partition)).rows == [text.strip()]
    assert decoder.flush_partition(partition) is None
    assert not len(decoder.decode_chunk(partition, Chunk(memoryview(b"\tat a.B.c(B.java)\n"))))


@pytest.mark.parametrize("text", ["2024-03-05 10:00:00", "2024-03-05 10:00:00 UTC", "1709632800 ann"])
def test_a_list_of_values_is_no_log(decode, text):
    assert decode(f"{text}\n" * 2).rows == [text.encode()] * 2


@pytest.mark.parametrize("message", ['signed in {"user": "ann"}', 'signed in {"user":"ann"} []'])
def test_a_json_object_after_the_message_has_fields(decode, message):
    text = f"[2024-03-05 10:00:00] app.INFO: {message}\n[2024-03-05 10:00:00] app.INFO: user=bo {{}}\n"
    assert decode(text, "user").rows == [b"ann", b"bo"]


@pytest.mark.parametrize(
    ("members", "exception_type"),
    [
        ({"stack_trace": JAVA_TRACE}, b"javax.servlet.ServletException java.sql.SQLException"),
        ({"exc_info": PYTHON_TRACE}, b"KeyError"),
        ({"err": {"stack": "TypeError: x is undefined\n    at load (cart.js:3:1)"}}, b"TypeError"),
    ],
)
def test_a_stack_trace_in_a_json_field_enters_the_template(decode, members, exception_type):
    text = "".join(json.dumps({"msg": "failed"} | extra) + "\n" for extra in ({}, members, {"stack": "eu"}))
    expected = [b"failed", exception_type + b": failed", b"failed"]
    assert decode(text, "template").rows == expected
    assert [record["template"] for record in decode(text, "*").records] == expected
