import pytest

from streamrare.config.loader import load_config
from streamrare.errors import InputError
from streamrare.units import DAY_MS, HOUR_MS, Span, parse_size, parse_span

TWO_MONITORS = """
input = "access.log"
every = "5m"
max-memory = "64MiB"

[[monitor]]
field = "client"

[[monitor]]
name = "paths"
field = ["method", "path"]
group-by = "status"
window = "all"
"""


@pytest.fixture
def load_toml(tmp_path):
    def load_text(text, encoding="utf-8", **options):
        (path := tmp_path / "streamrare.toml").write_bytes(text.encode(encoding))
        return load_config(options, path)

    return load_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90s", Span(90_000)),
        ("1H 30min", Span(5_400_000)),
        ("2w", Span(14 * DAY_MS)),
        ("0.5 seconds", Span(500)),
    ]
    + [(text, Span(5000, "events")) for text in ("5000events", "5,000 Events", "5k events", "5_000events")],
)
def test_spans_as_people_type_them(text, expected):
    assert parse_span(text) == expected


@pytest.mark.parametrize(
    "text", ["", "5", "0s", "-1m", "1 month", "1,5h", "m", "1e99d", "999999999w", "0events"]
)
def test_other_spans_are_refused(text):
    with pytest.raises(InputError):
        parse_span(text)


def test_sizes():
    assert [parse_size(text) for text in ("1GiB", "2 mb", "3M", "4096")] == [
        2**30,
        2 * 10**6,
        3 * 2**20,
        4096,
    ]


def test_the_top_gives_defaults_and_options_override_it(load_toml):
    config = load_toml(TWO_MONITORS, every="1h", field=None)
    clients, paths = config.monitors
    assert (config.input, config.max_memory) == (("access.log",), 64 << 20)
    assert (clients.name, clients.every, clients.window) == ("client", Span(HOUR_MS), Span(HOUR_MS))
    assert (paths.selection.field, paths.selection.group_by, paths.window) == (
        ("method", "path"),
        ("status",),
        None,
    )


def test_a_file_saved_on_windows_or_typed_in_another_style_means_the_same(load_toml):
    other = (
        TWO_MONITORS.replace("group-by", "Group_By")
        .replace("[[monitor]]", "[[Monitors]]")
        .replace("\n", "\r\n")
    )
    assert load_toml(other, "utf-8-sig") == load_toml(TWO_MONITORS)
    assert load_toml('input = "a"\n[monitor.ips]\nfield = "client"').monitors[0].name == "ips"


def test_the_default_window_holds_at_least_one_step():
    assert load_config({"input": "a", "every": "1d"}).monitors[0].window == Span(DAY_MS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("group-by", "groupby", r"monitor 2 \(paths\), groupby: unknown key; did you mean group-by"),
        ('"5m"', "5", "every: '5' needs a unit"),
        ('"5m"', "5m", "line 3"),
        ('"all"', '"1m"', r"monitor 2 \(paths\): window \(1m\) is shorter than one step"),
        ('"client"', "[7]", "monitor 1, field: expected text"),
        ('name = "paths"', 'name = "client"', "also called 'client'"),
        ('window = "all"', 'state = "x"', "monitor 2 .*state: .*above the first table"),
        ('window = "all"', 'where = "status >"', "monitor 2 .*where: "),
        ('window = "all"', 'pattern = "(?P<a>"', "monitor 2 .*pattern: "),
        ('window = "all"', 'threshold = "alfabet > 1"', "monitor 2 .*threshold: "),
        ('window = "all"', "max-atoms = 2", "monitor 2 .*min-distance"),
        ('every = "5m"', 'timezone = "Mars/Base"', "timezone: "),
        ('every = "5m"', 'format = "xml"', "format: "),
        ('"64MiB"', '"64"', "max-memory: expected at least 1MiB"),
        ('"5m"', "[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_names_its_key_and_table(load_toml, old, new, message):
    with pytest.raises(InputError, match=message):
        load_toml(TWO_MONITORS.replace(old, new))


def test_utf_16_is_refused_with_the_remedy(load_toml):
    with pytest.raises(InputError, match="UTF-8"):
        load_toml(TWO_MONITORS, "utf-16")
