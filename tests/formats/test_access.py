import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import RowStatus

TIME = "[10/Oct/2023:13:55:36 -0700]"
LINE = f'10.0.0.1 - ann {TIME} "GET /a/b?x=1 HTTP/1.1" 200 2326 "http://example.org/" "curl/8 (x)"'


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("client", b"10.0.0.1"),
        ("user", b"ann"),
        ("method", b"GET"),
        ("path", b"/a/b"),
        ("url", b"/a/b?x=1"),
        ("protocol", b"HTTP/1.1"),
        ("status", b"200"),
        ("bytes", b"2326"),
        ("referrer", b"http://example.org/"),
        (" Agent ", b"curl/8 (x)"),
        ("line", LINE.encode()),
    ],
)
def test_each_field_is_decoded(decode, field, value):
    assert decode(LINE, field).rows == [value]


@pytest.mark.parametrize(
    ("prefix", "client", "user"),
    [
        ("2001:db8::1 - -", b"2001:db8::1", RowStatus.MISSING),
        ("10.0.0.1, 10.0.0.2, 10.0.0.3 - bo", b"10.0.0.1", b"bo"),
        ('"10.0.0.1, 10.0.0.2" 10.0.0.3 - -', b"10.0.0.1", RowStatus.MISSING),
        ('"10.0.0.1" 10.0.0.3 - -', b"10.0.0.1", RowStatus.MISSING),
        ('"-" 10.0.0.3 - -', b"10.0.0.3", RowStatus.MISSING),
        ("unknown, 10.0.0.2 - -", b"10.0.0.2", RowStatus.MISSING),
        ("shop.example.org:443 10.0.0.1 - bo", b"10.0.0.1", b"bo"),
        ("host-a - ann [x] lee", b"host-a", b"ann [x] lee"),
        ("10.0.0.1 ident bo", b"10.0.0.1", b"bo"),
        ('10.0.0.1 - ""', b"10.0.0.1", RowStatus.MISSING),
    ],
)
def test_client_and_user_are_found_before_the_time(decode, prefix, client, user):
    line = f'{prefix} {TIME} "GET / HTTP/1.1" 200 1'
    assert decode(line).rows == [client]
    assert decode(line, "user").rows == [user]


@pytest.mark.parametrize(
    ("request_", "url"),
    [
        ("", RowStatus.MISSING),
        ("-", RowStatus.MISSING),
        (r"\x16\x03\x01 \x00", RowStatus.MISSING),
        ("GET /old", b"/old"),
        ("GET /a b HTTP/2", b"/a b"),
        (r"GET /\"q\x22\\ HTTP/1.0", b'/"q"\\'),
    ],
)
def test_an_invalid_request_leaves_the_other_fields_readable(decode, request_, url):
    line = rf'::1 - - {TIME} "{request_}" 400 0 "-" "a \"b\" c" "extra"'
    assert decode(line, "url").rows == [url]
    assert decode(line, "status", "agent").rows == [b'400 | a "b" c']


def test_a_truncated_line_keeps_only_its_whole_fields(decode):
    text = "\n".join([LINE, LINE[:-4], LINE[:20], LINE])
    assert decode(text, "agent").rows == [
        b"curl/8 (x)",
        RowStatus.MISSING,
        RowStatus.MALFORMED,
        b"curl/8 (x)",
    ]


def test_an_unknown_field_is_refused_at_once(decode):
    with pytest.raises(InputError, match="no field ip: its fields are client, user"):
        decode(LINE, "ip")


def test_the_time_has_its_offset(decode):
    assert decode(LINE, timed=True).instants == ["2023-10-10 20:55:36.000"]


@pytest.mark.parametrize(
    "prefix",
    [
        "web1 - ",
        "17:",
        "INFO:werkzeug:",
        "\r\x1b[2Kweb-1  | ",
        "2023-10-10 13:55:36,000 - werkzeug - INFO - ",
    ],
)
@pytest.mark.parametrize("format_name", [None, "access"])
def test_the_client_is_the_address_after_a_prefix(decode, prefix, format_name):
    assert decode(f"{prefix}{LINE}\n" * 3, "client", format=format_name).rows == [b"10.0.0.1"] * 3


@pytest.mark.parametrize(
    ("line", "field"),
    [
        (f'{TIME} shop.example.org 10.0.0.1 "GET / HTTP/1.1" 200 1', "client"),
        (f'10.0.0.1 - - {TIME} 200 "GET / HTTP/1.1" 512', "status"),
        (f'10.0.0.1 - - {TIME} "GET / HTTP/1.1" 200 0.004 512', "bytes"),
        (f'10.0.0.1 - - {TIME} "GET / HTTP/1.1" 200 512 "-" "shop.example.org" "curl/8"', "agent"),
    ],
)
def test_a_field_whose_column_has_moved_is_refused(decode_once, line, field):
    try:
        message = decode_once(f"{line}\n" * 5, field).problem
    except InputError as error:
        message = str(error)
    assert "--log-format" in message
