"""The text around a time of day, which changes in few rows: a date before it, and a zone or a year after."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

HOUR_MS = 3_600_000
_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
    "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
)
MONTHS = {
    name[:length]: month
    for names in _MONTH_NAMES
    for month, name in enumerate(names.split(), 1)
    for length in (3, 4, None)
    if name[:length] != "jui"  # the prefix of both juin and juillet
} | {"mrz": 3, "mrt": 3, "maj": 5, "май": 5, "des": 12}
_FILLER_WORD = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|at|st|nd|rd|th|de|[年月日년월일]")
_SUFFIX = re.compile(
    r"""\s* (?:(?P<half>[ap])\.?m\b\.?)? \s* (?P<early_year>\d{4}\b)? \s* (?P<zone>[a-z]{1,5})? \s*
    (?:(?P<sign>[-+−])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?!\d))? \s*
    (?P<year>\d{4}\b)? (?P<rest>.*)""",
    re.VERBOSE | re.DOTALL,
)
# Abbreviations with one meaning. CST, IST and BST have several: they must be those of `--timezone`.
_ZONE_OFFSET_HOURS = {
    abbreviation: hours
    for hours, abbreviations in {
        -10: "hst", -9: "akst", -8: "pst akdt", -7: "mst pdt", -6: "mdt", -5: "est", -4: "edt", -3: "brt",
        0: "z ut utc gmt wet", 1: "west cet wat", 2: "cest eet sast cat", 3: "eest msk eat", 5: "pkt",
        7: "wib", 8: "awst hkt sgt wita", 9: "jst kst wit", 9.5: "acst", 10: "aest", 10.5: "acdt",
        11: "aedt", 12: "nzst", 13: "nzdt",
    }.items()
    for abbreviation in abbreviations.split()
}  # fmt: skip
_REGIONAL_ZONES = (
    "adt art ast bdt brst bst cdt clst clt cot cst gst hdt ict idt irst ist mest met myt ndt npt nst pet pht "
    "sst trt uyt vet"
)
ZONE_ABBREVIATIONS = (*_ZONE_OFFSET_HOURS, *_REGIONAL_ZONES.split())
ZONE_AREAS = "Africa|America|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific"
_IANA_ZONE = re.compile(rf" ((?:{ZONE_AREAS})/[\w/+-]+)".encode())


@dataclass(frozen=True, slots=True)
class Date:
    """A date as it was written."""

    year: int | None
    month: int
    day: int
    shift_ms: int = 0
    """What to add to the time of day, for PM."""
    offset_ms: int | None = None
    """The stated offset from UTC."""
    zone_name: str | None = None
    """An abbreviation whose offset depends on `--timezone`."""
    is_order_ambiguous: bool = False
    """Written like 01/02/2024. `month` is then the first number."""
    may_be_year_first: bool = False
    """Written like 24/01/02."""
    zone: ZoneInfo | None = None
    """The zone that it names, such as Europe/Paris."""


def list_words(prefix: str) -> list[str]:
    """Return the words in the lowercase text before a time of day, without weekdays and fillers."""
    return [word for word in re.findall(r"[^\W\d]+", prefix) if not _FILLER_WORD.fullmatch(word)]


@lru_cache(4096)
def parse_date(prefix: bytes, suffix: bytes, has_time_of_day: bool) -> Date | None:
    """Return the date in the `prefix` and `suffix` of a time of day, or None if they hold none."""
    if name := _IANA_ZONE.search(suffix):
        written = parse_date(prefix, suffix.replace(name[0], b""), has_time_of_day)
        try:
            return written and replace(written, zone=ZoneInfo(name[1].decode()))
        except KeyError, ValueError, OSError:
            return None
    text = prefix.decode(errors="replace").lower().strip()
    tail = _SUFFIX.fullmatch(suffix.decode(errors="replace").lower())
    if tail is None or (tail["rest"].strip(" ]") and not tail["sign"]):
        return None
    if not has_time_of_day and (compact_date := _parse_compact_time(text)):
        return compact_date
    if tail["sign"]:
        offset_ms = (int(tail["hours"]) * 60 + int(tail["minutes"] or 0)) * 60_000
        offset_ms *= 1 if tail["sign"] == "+" else -1
    else:
        offset_ms = round(_ZONE_OFFSET_HOURS.get(tail["zone"], 0) * HOUR_MS)
    has_offset = bool(tail["sign"]) or tail["zone"] in _ZONE_OFFSET_HOURS
    zone = (
        12 * HOUR_MS * (tail["half"] == "p"),
        offset_ms if has_offset else None,
        None if has_offset else tail["zone"],
    )

    digits = re.findall(r"\d+", text) + [year for year in (tail["early_year"], tail["year"]) if year]
    if len(digits) == 1 and len(digits[0]) == 8:
        digits = [digits[0][:4], digits[0][4:6], digits[0][6:]]
    elif has_time_of_day and len(digits) == 1 and re.fullmatch(r"\d{4}", text):  # klog's MMDD
        return Date(None, int(text[:2]), int(text[2:]), *zone)
    is_year_first = bool(digits) and len(digits[0]) == 4
    words = list_words(text)
    if len(words) == 2 or (words and len(digits) == 3 and is_year_first and text.startswith(words[0])):
        words = words[1:]  # a weekday in another language
    match words, [int(number) for number in digits]:
        case [month], [day] if month in MONTHS:
            return Date(None, MONTHS[month], day, *zone)
        case [month], [first, second] if month in MONTHS:
            year, day = (first, second) if is_year_first else (_expand_year(second), first)
            return Date(year, MONTHS[month], day, *zone)
        case [], [year, number, day] if is_year_first:
            return Date(year, number, day, *zone)
        case [], [day, number, year] if re.match(r"\d+\. ?\d+\.", text):
            return Date(_expand_year(year), number, day, *zone)
        case [], [number, day, year] if len(digits[2]) == 4 or "/" in text:
            return Date(
                _expand_year(year),
                number,
                day,
                *zone,
                is_order_ambiguous=True,
                may_be_year_first=all(len(n) == 2 for n in digits),
            )
        case [], [number, day] if has_time_of_day and re.fullmatch(r"\d\d-\d\d|\d+[月월] *\d+", text):
            return Date(None, number, day, *zone)
        case [], [number, day] if has_time_of_day and re.fullmatch(r"\d\d[./]\d\d", text):
            return Date(None, number, day, *zone, is_order_ambiguous=True)
    return None


def _expand_year(year: int) -> int:
    return year if year > 99 else year + (2000 if year < 69 else 1900)


def _parse_compact_time(text: str) -> Date | None:
    """Parse compact ISO 8601, .NET's `/Date(ms)/`, and epoch seconds that are small or have an exponent."""
    try:
        text = re.sub(r"^/date\((\d+)([-+]\d{4})?\)/$", r"\1", text)
        text = re.sub(r"^(\d{6}) (\d{6})$", r"20\1\2", text)
        if re.fullmatch(r"(19|2\d)\d{6}(t?\d{6}.*)?", text):
            instant = datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d)", r"\1T", text).upper())
        else:
            seconds = float(text)
            while 1e11 <= seconds < 1e20:
                seconds /= 1000
            instant = datetime.fromtimestamp(seconds, UTC)
    except ValueError, OverflowError, OSError:
        return None
    time_ms = (
        (instant.hour * 60 + instant.minute) * 60 + instant.second
    ) * 1000 + instant.microsecond // 1000
    offset = instant.utcoffset()
    offset_ms = None if offset is None else round(offset.total_seconds() * 1000)
    return Date(instant.year, instant.month, instant.day, time_ms, offset_ms)
