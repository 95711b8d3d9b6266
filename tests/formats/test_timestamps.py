import json
import re
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare.errors import InputError
from streamrare.formats.timestamps import parse_time_argument


def build_json_lines(*times, name="ts"):
    return "\n".join(json.dumps({name: time, "a": 1}) for time in times)


def build_syslog_lines(*times):
    return "\n".join(f"{time} web app: hello" for time in times)


@pytest.mark.parametrize(
    "written",
    [
        *(
            "2024-03-25T14:05:06Z",
            "2024-03-25t14:05:06.000z",
            "2024-03-25 16:05:06+02",
            "2024-03-25 19:35:06 +0530",
        ),
        *("2024-03-25 15:05:06", "2024/03/25 15:05:06,000", "25.03.2024 15:05:06", "25/03/2024 15:05:06"),
        *(
            "3/25/2024 3:05:06 PM",
            "3/25/24 3:05:06 p.m.",
            "March 25, 2024 at 3:05:06pm",
            "25-Mar-24 15:05:06",
        ),
        *("Mon, 25 Mar 2024 14:05:06 GMT", "Mon Mar 25 15:05:06 2024", "Mon Mar 25 15:05:06 CET 2024"),
        *("2024-03-25 10:05:06 EDT", "2024-03-25 14:05:06 +0000 UTC m=+0.1", "25/Mar/2024:09:05:06 -0500"),
        *("25/Mär/2024:15:05:06 +0100", "lun. 25 mars 2024 15:05:06", "2024-03-26 01:05:06 AEDT"),
        *("20240325T140506Z", "20240325150506", "2024-03-25T15:05:06+01:00[Europe/Paris]", "1711375506"),
        *(1711375506, 1711375506.0, 1711375506000, 1711375506000000, 1711375506000000000, "1.711375506e9"),
    ],
)
def test_notations(decode_once, written):
    result = decode_once(build_json_lines(written, written), "a", timed=True, timezone="europe/paris")
    assert result.instants == ["2024-03-25 14:05:06.000"] * 2


def test_noon_midnight_and_a_bare_date(decode):
    text = build_json_lines(
        "2024-03-25 12:00 AM", "2024-03-25 12:00 PM", "2024-03-25", "2024-03-25", "2024-03-25 1:00"
    )
    result = decode(text, "a", timed=True, timezone="UTC")
    assert [instant[11:16] for instant in result.instants] == ["00:00", "12:00", "00:00", "00:00", "01:00"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(10**11, 4 * 10**12), st.integers(-700, 800)), min_size=1))
def test_iso_times_agree_with_datetime(decode_once, instants):
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    written = [
        (epoch + timedelta(milliseconds=ms)).astimezone(timezone(timedelta(minutes=offset))).isoformat()
        for ms, offset in instants
    ]
    assert decode_once(build_json_lines(*written), "a", timed=True).times == [ms for ms, _ in instants]


@pytest.mark.parametrize(
    "unreadable", [None, "", "soon", "2024-02-30 10:00", "2024-03-25 10:61", "10:00:00", "9" * 40]
)
def test_a_row_with_no_readable_time_still_counts(decode, unreadable):
    result = decode(build_json_lines(1711375506, unreadable, 1711375507), "a", timed=True)
    assert (result.rows, result.times) == ([b"1"] * 3, [1711375506000, None, 1711375507000])


def test_yearless_dates_cross_new_year(decode):
    modified_time = datetime(2025, 1, 1, 12, tzinfo=UTC).timestamp()
    text = build_syslog_lines("Dec 31 23:59:59", "Jan  1 00:00:01", "Dec 31 23:59:58", "Jan  9 00:00:00")
    result = decode(text, timed=True, timezone="UTC", modified_time=modified_time)
    assert [time[:10] for time in result.instants] == ["2024-12-31", "2025-01-01", "2024-12-31", "2025-01-09"]


def test_end_of_daylight_saving_time(decode):
    text = build_syslog_lines(
        *(
            f"Oct 29 {time_of_day}:00"
            for time_of_day in ("01:59", "02:10", "02:50", "02:49", "02:05", "02:55", "03:00")
        )
    )
    result = decode(text, timed=True, timezone="Europe/Paris")
    assert [time[11:16] for time in result.instants] == [
        "23:59",
        "00:10",
        "00:50",
        "00:49",
        "01:05",
        "01:55",
        "02:00",
    ]


def test_start_of_daylight_saving_time_in_the_local_zone(decode, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Chicago")
        time.tzset()
        result = decode(
            build_json_lines("2024-03-10 01:59", "2024-03-10 03:00", "2024-03-10 03:01 CDT"), "a", timed=True
        )
    time.tzset()
    assert [instant[11:16] for instant in result.instants] == ["07:59", "08:00", "08:01"]


def test_the_order_of_day_and_month_is_never_guessed(decode):
    options = {"timed": True, "timezone": "UTC"}
    with pytest.raises(InputError, match=r"01/02/2024 10:00 could have .* --date-order"):
        decode(build_json_lines("01/02/2024 10:00"), "a", **options)
    assert (
        decode(build_json_lines("01/02/2024"), "a", date_order="day-first", **options).instants[0][:10]
        == "2024-02-01"
    )
    assert (
        decode(build_json_lines("01/02/2024", "01/13/2024"), "a", **options).instants[0][:10] == "2024-01-02"
    )


def test_a_duration_is_not_taken_for_the_time(decode):
    text = json.dumps({"time": 0.25, "@timestamp": "nonsense", "Created_At": 1711375506, "a": 1})
    assert decode(text, "a", timed=True).description["time"] == "Created_At"
    assert decode(build_json_lines(0.25), "a", timed=True).times == []
    assert decode(build_json_lines(0.25), "a", timed=True, time_field="ts").times == [250]


def test_a_named_time_that_is_never_readable_is_reported(decode):
    assert (
        "soon is not an epoch number"
        in decode(build_json_lines("soon"), "a", timed=True, time_field="ts").problem
    )


def test_an_unknown_zone_is_refused(decode):
    for zone in ("Mars/Olympus", "../etc", "Europe"):
        with pytest.raises(InputError, match="Unknown time zone"):
            decode("a", timezone=zone)


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        ("2024-03-25 10:00:00 CST", "--timezone"),
        ("25/Xyz/2024:10:00:00 +0000", "xyz in .* no known month"),
    ],
)
def test_an_unreadable_time_names_its_cause(decode, value, remedy):
    assert re.search(remedy, decode(build_json_lines(value), "a", timed=True, timezone="UTC").problem)


def test_an_ambiguous_zone_is_read_with_the_remedy(decode):
    result = decode(build_json_lines("2024-01-25 10:00:00 CST"), "a", timed=True, timezone="America/Chicago")
    assert (result.instants, result.problem) == (["2024-01-25 16:00:00.000"], None)


@pytest.mark.parametrize(
    ("header", "row", "time_field"),
    [
        ("Date,Time", "2024-03-25,14:05:06", None),
        ("time,x,date", "2:05:06 PM,1,25.03.2024", None),
        ("date,time", "2024-03-25,14:05:06", "date"),
        ("date,time", "2024-03-25,14:05:06", "time"),
        ("Datum,Uhrzeit", "25.03.2024,14:05:06", None),
        ("start_date,duration,start_time", "2024-03-25,00:00:09,14:05:06", None),
        ("expires,seen", "2030-01-01T00:00:00Z,2024-03-25T14:05:06Z", None),
        ("EndTimestamp,StartTimestamp", "1711375599000,1711375506000", None),
        ("date,logged", "2024-03-25,2024-03-25 14:05:06", None),
        ("Date,Time", "20240325,140506", None),
        ("Date,Time", "45376,2:05:06 PM", None),
        ("Date,Time", "45376,0.586875", None),
        ("Logged At", '"45376,586875"', None),
        ("timestamp", "45376.58687500", None),
    ],
)
def test_the_event_time_is_found_in_a_table(decode, header, row, time_field):
    text = f"a,{header}\n1,{row}\n2,{row}\n"
    result = decode_table_text(decode, text, time_field)
    assert result.instants == ["2024-03-25 14:05:06.000"] * 2


def decode_table_text(decode, text, time_field=None):
    return decode(text, "a", name="a.csv", timed=True, timezone="UTC", time_field=time_field)


def test_an_id_is_not_taken_for_an_epoch(decode):
    text = "a,account,order_id\n1,1711375506,1711375501\n2,1611375507,1711375502\n3,1811375500,1711375503\n"
    assert decode_table_text(decode, text).times == []


def test_time_arguments():
    assert parse_time_argument("2024-03-25 15:05:06", "Europe/Paris") == 1711375506000
    assert parse_time_argument("1711375506", None) == 1711375506000
    assert parse_time_argument("2024-03", "UTC") == 1709251200000
    for text in ("yesterday", "2024", "10:00"):
        with pytest.raises(InputError, match="is not a time"):
            parse_time_argument(text, "UTC")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date,time", "2024-03-25 00:00:00,14:05:06"),
        ("date,time", "25.03.2024,14.05.06"),
        ("Date,Time,TimeZone", "03/25/2024,07:05:06,PDT"),
        ("time", "2024-03-25 15:05:06 Europe/Paris"),
        ("time", "2024-03-25 14:5:6"),
        ("time", "/Date(1711375506000)/"),
    ],
)
def test_times_in_exports(decode, header, row):
    result = decode(f"user,{header}\nann,{row}\nbo,{row}\n", "user", timed=True, timezone="UTC")
    assert result.instants == ["2024-03-25 14:05:06.000"] * 2


def test_each_row_may_name_its_own_zone(decode):
    zones = ["15:00 Europe/Paris", "10:00 America/New_York", "14:00", "14:00 Europe/Nowhere"]
    text = "".join(f'{{"a":1,"time":"2024-03-25 {zone}"}}\n' for zone in zones)
    assert decode(text, "a", timed=True, timezone="UTC").instants == ["2024-03-25 14:00:00.000"] * 3 + [None]


@pytest.mark.parametrize(
    "line",
    [
        "[03.25 14:05:06] browser.exe opened a connection",
        '[GIN] 2024/03/25 - 14:05:06 | 200 | GET "/"',
        "41 rack-7 power failure 1711375506 1 supply is offline",
        "type=USER_LOGIN msg=audit(1711375506.000:41): pid=1 res=success",
    ],
)
def test_a_time_within_a_line(decode, line):
    result = decode(f"{line}\n" * 5, "line", timed=True, timezone="UTC")
    assert result.instants == ["2024-03-25 14:05:06.000"] * 5


@pytest.mark.parametrize(
    "lines",
    [
        [f"order 1{digit}11375506 was paid" for digit in range(9)],
        ["listening since 2024-03-25 14:05:06", *["ready"] * 5],
        ["user=ann expires=2024-03-25T14:05:06Z"] * 5,
    ],
)
def test_other_values_within_a_line_are_no_event_time(decode, lines):
    assert not decode("\n".join(lines), "line", timed=True).times
