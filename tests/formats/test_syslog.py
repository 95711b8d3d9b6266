import pytest

from streamrare.formats.batch import RowStatus
from streamrare.formats.batch_builder import MIN_SYSLOG_ROWS
from streamrare.formats.syslog import MAX_REPEAT_COUNT, MAX_REPEATED_BYTES
from streamrare.sources.partition import Chunk


@pytest.mark.parametrize(
    "line",
    [
        "Mar  5 10:00:00 web sshd[12]: it: works",
        "<34>Mar 5 10:00:00.000 web sshd[12]: it: works",
        "Mar 05 2024 10:00:00 web sshd[12]: it: works",
        "2024-03-05T11:00:00.000123+01:00 web sshd[12]: it: works",
        "2024-03-05 10:00:00 web sshd[12]: it: works",
        "Tue 2024-03-05 11:00:00 CET web sshd[12]: it: works",
        "mars 05 10:00:00 web sshd[12]: it: works",
        "<34>Mar  5 10:00:00 web sshd[12]:it: works",
        "<34>1 2024-03-05T10:00:00Z web sshd 12 ID7 - it: works",
        "<34>1 2024-03-05T10:00:00Z web sshd 12 ID7 it: works",
        "1 2024-03-05T10:00:00Z web sshd 12 - - it: works",
        '<34>1 2024-03-05T10:00:00Z web sshd 12 - [a b="\\"] "][c] \ufeffit: works',
    ],
)
def test_dialects(decode, line):
    result = decode(line, "host", "program", "pid", "message", timed=True, timezone="UTC")
    assert result.rows == [b"web | sshd | 12 | it: works"]
    assert result.instants == ["2024-03-05 10:00:00.000"]


def test_a_repeated_message_is_that_many_events(decode):
    text = (
        "Mar  5 10:00:00 web a: one\n"
        "Mar  5 10:00:01 web b: message repeated 3 times: [ two]\n"
        "junk\n"
        "Mar  5 10:00:02 web last message repeated 2 times\n"
    )
    result = decode(text, "program", "message", group_by=("host",), timed=True, timezone="UTC")
    assert result.rows == [b"a | one", *[b"b | two"] * 3, RowStatus.MALFORMED, *[b"b | two"] * 2]
    assert result.groups == [b"web"] * 6
    assert [time and time % 60_000 for time in result.times] == [0, 1000, 1000, 1000, None, 2000, 2000]


def test_repeats_have_a_limit(decode):
    lines = (
        f"Mar  5 10:00:01 web b: message repeated {count} times: [ x]"
        for count in (MAX_REPEAT_COUNT + 1, "9" * 30)
    )
    assert decode("\n".join(lines)).rows == [RowStatus.OVERSIZE] * 2


def test_a_pattern_sees_the_message(decode):
    text = "Mar  5 10:00:00 web sshd[1]: Invalid user bo from ::1\nMar  5 10:00:00 web cron[2]: hello"
    assert decode(text, pattern=r"^Invalid (user) (?P<user>\S+)").rows == [b"bo", RowStatus.MISSING]
    assert decode(text, pattern=r"\[(?P<n>\d+)\]").rows == [b"1", b"2"]


def test_a_very_long_message_is_not_copied(decode):
    message = "x" * (MAX_REPEATED_BYTES + 1)
    text = f"Mar  5 10:00:01 web b: {message}\nMar  5 10:00:02 web last message repeated 1 time"
    assert decode(text).rows == [message.encode(), RowStatus.OVERSIZE]


def test_last_message_repeated_is_per_host(decode):
    text = (
        "Mar  5 10:00:00 a x[1]: one\n"
        "Mar  5 10:00:01 b y[2]: two\n"
        "Mar  5 10:00:02 a last message repeated 2 times\n"
        "Mar  5 10:00:03 c last message repeated 1 time\n"
        "Mar  5 10:00:04 a z: three\n"
        "Mar  5 10:00:05 b last message repeated 1 time\n"
    )
    assert decode(text, "host", "program", "message").rows == [
        *(b"a | x | one", b"b | y | two", b"a | x | one", b"a | x | one"),
        *(RowStatus.MISSING, b"a | z | three", b"b | y | two"),
    ]


def test_a_repeated_message_has_its_payload(decode):
    text = "Mar  5 10:00:00 a x: user=ann id=1\nMar  5 10:00:02 a last message repeated 2 times\n"
    assert decode(text, "user").rows == [b"ann"] * 3


def test_a_bracketed_message_is_no_structured_data(decode):
    assert decode("<34>1 2024-03-05T10:00:00Z web app 1 - [INFO] up").rows == [b"[INFO] up"]


def test_the_programs_of_one_file_have_different_payloads(decode_once):
    text = (
        "Mar  5 10:00:00 web cron[1]: started\n" * 4
        + 'Mar  5 10:00:01 web nginx: 10.0.0.1 - - [05/Mar/2024:10:00:01 +0000] "GET / HTTP/1.1" 200 1\n'
        + 'Mar  5 10:00:02 web api: {"client": "10.0.0.2", "host": "shop"}\n'
        + "Mar  5 10:00:03 web ftpd: login client=10.0.0.3\n"
    )
    assert decode_once(text, "client").rows == [
        *[RowStatus.MISSING] * 4,
        b"10.0.0.1",
        b"10.0.0.2",
        b"10.0.0.3",
    ]
    assert decode_once(text, "host", "message.host").symbols == [b"web | shop"]
    assert decode_once(text).symbols[0] == b"started"


def test_a_payload_that_the_first_lines_lack(decode_once):
    text = "<78>Mar  5 10:00:00 web cron[1]: started\n" * 2000
    text += '<134>Mar  5 10:00:01 web nginx: ::1 - - [05/Mar/2024:10:00:01 +0000] "GET / HTTP/1.1" 200 1\n'
    assert decode_once(text, "client").symbols == [b"::1"]


def test_the_first_repeat_finds_its_message_in_an_earlier_large_chunk(decode_once):
    text = "Mar  5 10:00:00 a x: one\n" + "Mar  5 10:00:01 b y: two\n" * 3999
    text += "Mar  5 10:00:02 a last message repeated 1 time"
    assert decode_once(text, lines_per_chunk=2000).rows[-1] == b"one"


@pytest.mark.parametrize(
    "line",
    [
        "Mar  5 10:00:00 web1 auth.info sshd[41]: started",
        "Mar  5 10:00:00 2001:db8::1 sshd[41]: started",
        "2024-03-05T10:00:00Z 2001:db8::1 sshd[41]: started",
        "2024-03-05T10:00:00Z web1 sshd 41 - - started",
        '2024-03-05T10:00:00Z web1 sshd 41 ID7 [a@1 b="c"] started',
        "Mar\xa05\xa010:00:00\xa0web1\xa0sshd[41]:\xa0started",
        "Mar  5 10:00:00 web1\xa0sshd[41]: started",
    ],
)
def test_header_variations(decode, line):
    text = f"{line}\n2024-03-05T10:00:00Z web1 sshd[41]: started\n" * 2
    result = decode(text, "program", "pid", "message", timed=True, timezone="UTC")
    assert result.rows == [b"sshd | 41 | started"] * 4
    assert result.instants == ["2024-03-05 10:00:00.000"] * 4


def test_a_no_break_space_in_a_message_is_kept(decode):
    assert decode("Mar  5 10:00:00 web1 shop[41]: 5\xa0kg").rows == ["5\xa0kg".encode()]


@pytest.mark.parametrize("line_count", [1, MIN_SYSLOG_ROWS])
def test_a_field_is_not_reported_missing_after_a_few_lines(create_decoder, create_partition, line_count):
    text = b"Mar  5 10:00:00 web1 CRON[41]: (root) CMD (true)\n" * line_count
    (decoder, _), partition = create_decoder("client"), create_partition(text)
    decoder.decode_chunk(partition, Chunk(memoryview(text), first=True))
    assert (decoder.get_problem() is None) == (line_count < MIN_SYSLOG_ROWS)
    decoder.finish_partition(partition)
    assert "has a value for client" in decoder.get_problem()
