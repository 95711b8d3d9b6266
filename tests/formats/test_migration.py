"""Decoder states that release 0.1.0 wrote, in hexadecimal, each with the text that it had read."""

import msgspec
import pytest

from streamrare.checkpoint.migrations.format_1.formats import migrate_decoder
from streamrare.sources.partition import Chunk

STATES = {
    "csv": (
        "84a56c616e657381a36b657984a66c61796f757485a6666f726d6174a3637376a66669656c647392a27473a161a97365"
        "70617261746f72a13ba6686561646572c40474733b61a8707265616d626c6502aa6c696e65735f7265616407a86f7065"
        "6e5f726f77c41730312f30322f323032342031303a30303b226f70656e0aa863616c656e64617281a96461795f666972"
        "7374c3a6706172736564c3aa73747275637475726564c3a47365656e92a50074696d65a161"
    ),
    "cri": (
        "84a56c616e657381a36b657985a66c61796f757483a6666f726d6174a56a736f6e6ca8656e76656c6f7065a3637269a6"
        "6669656c647391a161aa6c696e65735f7265616406a9667261676d656e747381a67374646f7574c4057b2261223aad66"
        "7261676d656e745f74696d65c414323032342d30332d30355431303a30303a30305aa863616c656e64617281a7737461"
        "72746564c3a6706172736564c3aa73747275637475726564c3a47365656e92a50074696d65a161"
    ),
    "syslog": (
        "84a56c616e657381a36b657984a66c61796f757481a6666f726d6174a67379736c6f67aa6c696e65735f7265616401ac"
        "6c6173745f6d65737361676581a76d657373616765c40568656c6c6fa863616c656e64617282a3646179ce000b4645a7"
        "73746172746564c3a6706172736564c3aa73747275637475726564c3a47365656e92a50074696d65a76d657373616765"
    ),
}
CSV = b"Title\nts;a\n" + b"13/01/2024 10:00;x\n" * 5 + b'01/02/2024 10:00;"open\n'
CRI = b'2024-03-05T10:00:00Z stdout F {"a":1}\n' * 5 + b'2024-03-05T10:00:00Z stdout P {"a":\n'
SYSLOG = b"Dec 31 23:59:59 web app: hello\n"


@pytest.mark.parametrize(
    ("name", "read_text", "next_text", "field", "symbol", "instant"),
    [
        ("csv", CSV, b'end"\n', "a", b"open\nend", "2024-02-01 10:00:00"),
        ("cri", CRI, b"2024-03-05T10:00:01Z stdout F 2}\n", "a", b"2", "2024-03-05 10:00:01"),
        (
            "syslog",
            SYSLOG,
            b"Jan  1 00:00:01 web last message repeated 1 time\n",
            "message",
            b"hello",
            "2024-01-01 00:00:01",
        ),
    ],
)
def test_decoding_continues_within_a_record(
    create_decoder, create_partition, name, read_text, next_text, field, symbol, instant
):
    state = migrate_decoder(bytes.fromhex(STATES[name]))
    decoder, result = create_decoder(field, state=state, timed=True, timezone="UTC")
    partition = create_partition(read_text + next_text, offset=len(read_text), modified_time=2e9)
    result.add_batch(decoder.decode_chunk(partition, Chunk(memoryview(next_text))))
    assert (result.rows, result.instants) == ([symbol], [f"{instant}.000"])


def test_an_application_log_that_was_counted_by_line_still_is(decode_once):
    state = migrate_decoder(msgspec.msgpack.encode({"parsed": True}))
    assert decode_once("2024-03-05 10:00:00 INFO up", state=state).rows == [b"2024-03-05 10:00:00 INFO up"]
