import csv
import io
import re
from html.parser import HTMLParser
from itertools import pairwise

import msgspec
import pandas as pd
import pytest

from streamrare.errors import InputError
from streamrare.records import EstimateRecord
from streamrare.report import page as page_module
from streamrare.report.page import write_report
from streamrare.report.reader import read_series
from streamrare.sinks.schema import convert_to_table

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.size = path.stat().st_size
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture
def save_series(tmp_path, open_sink):
    def save_records(records, name="series.jsonl"):
        sink = open_sink(tmp_path / name, overwrite=True)
        sink.write(records)
        sink.close()
        return tmp_path / name

    return save_records


@pytest.fixture
def render_page(tmp_path, save_series):
    pytest.importorskip("matplotlib")

    def render_records(records, name="series.jsonl"):
        write_report(save_series(records, name), tmp_path / "page.html")
        return Page(tmp_path / "page.html")

    return render_records


@pytest.fixture
def records(make_estimate, make_alert):
    return [
        make_estimate(1),
        make_estimate(2, group="é;b", alphabet_high=None),
        make_alert(2, examples=["a,b", '"c"']),
    ]


def convert_to_rows(records):
    return [msgspec.structs.asdict(record) for record in records]


def read_rows(path, like):
    rows = read_series(path).to_pylist()
    return [{name: row[name] for name in one.__struct_fields__} for row, one in zip(rows, like, strict=True)]


@pytest.mark.parametrize("name", ["s.jsonl", "s.csv", "s.parquet"])
def test_a_series_reads_back_as_written(save_series, records, name):
    assert read_rows(save_series(records, name), records) == convert_to_rows(records)


def resave_csv(text, edit=lambda row: row, **dialect):
    copy = io.StringIO()
    csv.writer(copy, **dialect).writerows(map(edit, csv.reader(text.splitlines())))
    return copy.getvalue()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeffMy series\n\n" + resave_csv(text) + ",,,\n",
        lambda text: resave_csv(text, quoting=csv.QUOTE_ALL, delimiter="\t").rstrip("\r\n"),
        lambda text: resave_csv(text, lambda row: row[::-1]),
        lambda text: resave_csv(
            text, lambda row: [re.sub(r"^(\d+)\.", r"\1,", c) for c in row], delimiter=";"
        ),
        lambda text: text.replace("alphabet_low", "Alphabet Low").replace("T00", " 00").replace('Z"', '"'),
    ],
    ids=["title", "tabs", "reordered", "decimal comma", "retyped"],
)
def test_a_series_saved_by_a_spreadsheet_reads_the_same(save_series, records, resave):
    path = save_series(records, "s.csv")
    path.write_text(resave(path.read_text()))
    assert read_rows(path, records) == convert_to_rows(records)


def test_a_parquet_series_saved_by_pandas_reads_the_same(tmp_path, save_series, records):
    pd.read_parquet(save_series(records, "s.parquet")).to_parquet(tmp_path / "one.parquet")
    assert read_rows(tmp_path / "one.parquet", records) == convert_to_rows(records)


@pytest.mark.parametrize("name", ["s.jsonl", "s.csv"])
def test_a_line_still_being_written_is_left_out(save_series, records, name):
    path = save_series(records, name)
    path.write_bytes(path.read_bytes()[:-9])
    assert read_rows(path, records[:2]) == convert_to_rows(records[:2])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.jsonl", None, "No such file"),
        ("s.jsonl", "", "no records yet"),
        ("s.jsonl", '\n{"user": "a"}\n', "Line 2 of .* not a streamrare record"),
        ("s.csv", "a,b\n1,2\n", "names the columns type, time and monitor"),
        ("s.csv", "type,time,monitor\n", "no column group"),
        ("s.parquet", "text", "Cannot read"),
        ("access.log", "", r"ends in \.jsonl, \.csv, \.parquet"),
    ],
)
def test_anything_else_is_refused_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        write_report(tmp_path / name, tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_the_series(save_series, records):
    series = save_series(records)
    with pytest.raises(InputError, match=r"\.html"):
        write_report(series, series)
    assert read_rows(series, records) == convert_to_rows(records)


def test_the_page_shows_the_plots_and_pairs_the_alerts(render_page, make_estimate, make_alert):
    alerts = [make_alert(1, "resolved"), make_alert(10), make_alert(20, "resolved"), make_alert(40)]
    result = render_page([*map(make_estimate, range(50)), *alerts])
    for words in (
        "95% interval",
        "distinct seen",
        "forecast",
        "Entropy",
        "rarest",
        "atoms",
        "Shaded while firing",
    ):
        assert words in result.text
    assert "1,234 (1,100 to 1,400)" in result.text
    assert "3 alerts , 1 still firing" in result.text
    assert "2026-01-01 00:10:00 UTC to 2026-01-01 00:20:00 UTC" in result.text
    assert "before this series to 2026-01-01 00:01:00 UTC" in result.text
    assert all(link.startswith("#") for link in result.links)


def test_values_stay_text(render_page, make_estimate, make_alert):
    value = '"><script>$\\frac{$</script>'
    result = render_page(
        [make_estimate(1, group=value), make_alert(group=value, examples=[value], message=value)]
    )
    assert "script" not in result.tags
    assert result.text.count(value) == 4


def test_groups_that_fired_are_plotted_first_and_all_are_listed(
    render_page, make_estimate, make_alert, monkeypatch
):
    monkeypatch.setattr(page_module, "MAX_PLOT_COUNT", 2)
    groups = [make_estimate(1, group=f"g{size}", distinct=size) for size in range(5)]
    result = render_page(
        [*groups, make_estimate(1, events=0, missing=9), make_alert(1, group="g1")], "s.parquet"
    )
    assert re.findall(r"\[(g\d)\] in the window", result.text) == ["g1", "g4"]
    assert "The first 2 of 5 are plotted" in result.text
    assert "[g0]" in result.text


def test_a_long_series_makes_a_small_page_that_keeps_a_spike(render_page, make_estimate):
    result = render_page(
        [make_estimate(step, new_seen=900_000 if step == 7777 else step % 9) for step in range(10_000)]
    )
    assert result.size < 300_000
    assert re.search("[5-9]00k", result.text)


def test_a_series_with_nothing_to_plot_still_makes_a_page(render_page, make_estimate, make_alert):
    empty = [EstimateRecord(time=make_estimate(step).time, monitor="quiet") for step in range(3)]
    assert render_page(empty).tags.count("svg") == 1
    assert "still firing" in render_page([make_alert()]).text


def test_the_page_leads_with_the_growing_field_and_its_explanation(
    render_page, make_estimate, make_alert, explained_alert, monkeypatch
):
    monkeypatch.setattr(page_module, "MAX_PLOT_COUNT", 0)
    sizes = {"agent": 900, "status": 5, "url": 20, "client": 10}
    estimates = [make_estimate(1, monitor=name, distinct=size) for name, size in sizes.items()]
    result = render_page([*estimates, explained_alert, make_alert(monitor="status", rule="entropy_shift")])
    assert re.search("client 1 11.4× .* status 1 .* url related .* agent .* version = cart-2.0", result.text)


@pytest.mark.parametrize("day_count", [12, 20, 38, 70])
def test_date_labels_do_not_overlap(day_count, make_estimate):
    charts = pytest.importorskip("streamrare.report.charts")
    records = [make_estimate(1440 * day) for day in range(52, 52 + day_count)]
    svg = charts.render_chart(convert_to_table(records), [])
    labels = re.findall(r'x="([\d.]+)" y="([\d.]+)"[^>]*>[A-Z][a-z]{2} \d\d<', svg)
    gaps = [float(b[0]) - float(a[0]) for a, b in pairwise(labels) if a[1] == b[1]]
    assert min(map(abs, gaps)) > 34  # the width of a label, in points
