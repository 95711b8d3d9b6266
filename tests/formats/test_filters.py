import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import RowStatus

TABLE = "id,status,method,the path\na,200,GET,/x\nb,503,POST,/api/v1\nc,99,GET,/a b\nd,n/a,,/é\n"


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("status>=500", "b"),
        ("status < 200.5", "ac"),
        ("method = GET", "ac"),
        ('status == "200"', "a"),
        ("method != GET", "bd"),
        ("method = ''", "d"),
        ("method < POST", "ac"),
        ("'the path' ~ ^/(api|x)", "ab"),
        (r'`the path` !~ "\d"', "acd"),
        ("'the path' ~ ^/[éè]$", "d"),
        ("'The Path' = '/a b'", "c"),
        ("status in (200, '99')", "ac"),
        ("status NOT IN [200,99]", "bd"),
        ("id = a or id = b and status > 500", "ab"),
        ("(id = a or id = b) and status > 500", "b"),
        ("not (id=a||id=b)&&method=GET", "c"),
        (("method = GET", "status > 100"), "a"),
    ],
)
def test_filters(decode, where, ids):
    assert decode(TABLE, "id", where=where).rows == [
        n.encode() if n in ids else RowStatus.FILTERED for n in "abcd"
    ]


@pytest.mark.parametrize(
    "where",
    [
        "",
        "status",
        "status >",
        "a = b c",
        "(a = b",
        "a in b",
        "a = 'b",
        "a === b",
        "a ~ '(?=b)'",
        "(" * 999,
        "f(x)",
    ],
)
def test_a_syntax_error_is_explained(decode, where):
    with pytest.raises(InputError, match=r"expected|not valid RE2"):
        decode(TABLE, "id", where=where)


ACCESS_LOG = "".join(
    f'10.0.0.{index} - - [{time}] "GET / HTTP/1.1" 200 1\n'
    for index, time in enumerate(
        (
            "29/Feb/2016:10:00:00 +0000",
            "27/Mar/2016:00:30:00 +0100",
            "27/Mar/2016:00:00:00 +0000",
            "01/Apr/2016:10:00:00 +0000",
        )
    )
)


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize(
    ("where", "timezone", "expected"),
    [
        ("time >= 2016-03-27", None, "123"),
        ("time >= 2016-03-27T00:00Z", None, "23"),
        ("time >= 2016-03-27", "UTC", "23"),
        ("time >= 2016-03-27", "Europe/Paris", "123"),
        ("time < 2016-03", "UTC", "0"),
        ("time > '27/Mar/2016:00:00:00 +0000'", "UTC", "3"),
        ("time <= 1459036800", "UTC", "012"),
        ("time = 2016-03-26T23:30:00Z", "UTC", "1"),
        ("not time >= 2016-03-01 or time >= '2016-04-01 09:00'", "UTC", "03"),
    ],
)
def test_times_are_compared_as_times(decode, where, timezone, expected, is_timed):
    symbols = decode(ACCESS_LOG, where=where, timezone=timezone, timed=is_timed).symbols
    assert symbols == [f"10.0.0.{index}".encode() for index in expected]


def test_a_time_of_day_is_compared_with_its_date(decode):
    text = "id,date,time\na,2024-03-01,23:00:00\nb,2024-03-02,01:00:00\nc,2024-03-02,\n"
    assert decode(text, "id", where="time >= '2024-03-01 23:30'", name="a.csv").symbols == [b"b"]


def test_a_version_is_compared_as_text(decode):
    assert decode("id,v\na,1.10.20\nb,1.10.22\n", "id", where="v > 1.10.21", name="a.csv").symbols == [b"b"]


def test_the_event_time_is_not_ordered_against_text(decode):
    with pytest.raises(InputError, match="event time time with banana, which is not a time"):
        decode(ACCESS_LOG, where="time >= banana")
    text = "id,date,time\na,2024-03-01,09:00:00\nb,2024-03-02,11:00:00\n"
    assert decode(text, "id", where="time >= 10:00", name="a.csv").symbols == [b"b"]
