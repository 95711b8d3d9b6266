import re

import msgspec
import pytest
import rich
from rich.console import Console

from streamrare.counting.counter import SymbolCounter
from streamrare.estimates.comparison import compare
from streamrare.records import Condition
from streamrare.report.comparison import write_comparison_page
from streamrare.sinks.comparison import print_comparisons


@pytest.fixture
def results():
    before, after = SymbolCounter(), SymbolCounter()
    before.update([n % 50 for n in range(2000)])
    after.update([n % 50 if n % 11 else -n for n in range(2000)])
    explanation = [Condition("version", "<script>[/b]\x1b", 1, 0)]
    return [
        msgspec.structs.replace(compare(before, before), monitor="status"),
        msgspec.structs.replace(compare(before, after), monitor="route", explanation=explanation),
    ]


def test_the_terminal_leads_with_the_growing_field(results, monkeypatch, capsys):
    monkeypatch.setattr(rich, "get_console", lambda console=Console(): console)  # noqa: B008
    print_comparisons(results, "old.log", "new.log")
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(
        r"GROWING route 181 new values.* <script>\[/b]\\x1b` \(usually 0%\).* route .* status", text
    )


def test_the_page_leads_with_the_growing_field_and_escapes_values(results, tmp_path):
    write_comparison_page(results, "<script>", "new.log", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert re.search(r"181 new values.*version = &lt;script&gt;.*>route<.*>status<", page, re.DOTALL)
    assert "<script" not in page
