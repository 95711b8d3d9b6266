import io
import re

import pytest
import rich
from rich.console import Console

from streamrare.escaping import escape_controls
from streamrare.records import RuleStatus
from streamrare.sinks.sink import RuntimeMetrics
from streamrare.sinks.summary import print_summary
from streamrare.sinks.terminal import LiveTable

MARKUP_AND_CONTROLS = "[/bold]\x1b]0;title\x07\x9b2J:smile:"


@pytest.fixture
def read_screen(monkeypatch):
    """Returns what has been printed so far, without styles and with single spaces."""
    console = Console(
        file=io.StringIO(), force_terminal=True, width=80, height=24, _environ={"TERM": "xterm"}
    )
    monkeypatch.setattr(rich, "get_console", lambda: console)
    return lambda: " ".join(re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", console.file.getvalue()).split())


def show_records(records, **metrics):
    table = LiveTable(RuntimeMetrics(**metrics))
    table.write(records)
    table.close()


def test_escape_controls_keeps_other_unicode():
    assert escape_controls("é日本\x1b[2J\r\n\x9b\u202e") == r"é日本\x1b[2J\r\n\x9b\u202e"


def test_one_series_shows_its_recent_steps(read_screen, make_estimate):
    last = make_estimate(30, alphabet_high=None, malformed=1200, sampling_rate=0.25)
    show_records([*map(make_estimate, range(30)), last], line_count=5000, backlog_bytes=3_000_000)
    assert "00:29:00 29 800 1,234 (1,100 to 1,400) 7 (5) 6.25" in read_screen()
    assert "00:30:00 30 800 at least 1,100" in read_screen()
    assert "00:05:00" not in read_screen()
    assert "Lines not counted: 1,200 malformed" in read_screen()
    assert "25% of the values" in read_screen()
    assert "5,000 lines read, 3.0 MB still to read" in read_screen()


def test_many_groups_show_the_largest(read_screen, make_estimate):
    show_records(
        [
            make_estimate(1, events=0, missing=3),
            *(make_estimate(1, group=f"g{n}", distinct=n) for n in range(40)),
        ]
    )
    assert re.search("g39 .* g38 .* and 30 more", read_screen())
    assert "3 without the field" in read_screen()


def test_a_narrow_terminal_cuts_names_and_never_digits(read_screen, make_estimate):
    large = {"events": 10**7, "alphabet": 2e5, "alphabet_low": 1e5, "alphabet_high": 3e5}
    show_records([make_estimate(1, group="service" * 9 + end, **large) for end in "12"])
    assert "…ervice2 10,000,000 800 200,000 (100,000 to 300,000) 7 (5)" in read_screen()


def test_every_alert_of_a_replay_is_printed(read_screen, make_alert):
    show_records(
        [
            make_alert(step, "resolved" if step % 2 else "firing", message=f"Change {step}.")
            for step in range(61)
        ]
    )
    assert all(f"Change {step}." in read_screen() for step in range(61))
    assert "Firing alphabet_growth in client: Change 60." in read_screen()


def test_values_stay_text(read_screen, make_estimate, make_alert):
    records = [make_estimate(1, group=MARKUP_AND_CONTROLS), make_estimate(1, group="b")]
    show_records([*records, make_alert(group=MARKUP_AND_CONTROLS, examples=[MARKUP_AND_CONTROLS])])
    print_summary(records[:1], {MARKUP_AND_CONTROLS: MARKUP_AND_CONTROLS})
    print_summary(records)
    assert not set(read_screen()) & set("\x1b\x07\x9b😄")
    assert r"[/bold]\x1b]0;title\x07\x9b2J:smile:" in read_screen()


def test_the_summary_of_one_series_is_in_words(read_screen, make_estimate):
    print_summary([make_estimate(2000, alphabet_high=None)], {"New in 10 more events": "1"})
    assert "Seen + unseen at least 1,100" in read_screen()
    assert "Rarest value about 1 event in 4,000" in read_screen()
    assert "New in 10 more events 1" in read_screen()


def test_rules_that_cannot_fire_yet_are_shown_as_learning(read_screen, make_estimate):
    show_records([])
    status = RuleStatus(monitor="client", rule="alphabet_growth", is_ready=False, seconds_until_ready=700)
    show_records([make_estimate(1)], rule_statuses=[status])
    assert "learning, ready in about 12 minutes" in read_screen()
    assert "No alert is firing" not in read_screen()


def test_fields_are_ranked_by_growth_above_the_explanation(read_screen, make_estimate, explained_alert):
    scores = {"agent": 0.0, "client": 0.2, "url": 9.0, "status": 0.6}
    statuses = [
        RuleStatus(monitor=name, rule="r", is_ready=True, growth_score=scores[name]) for name in scores
    ]
    records = [make_estimate(1, monitor=name) for name in ("*", *scores)]
    show_records([*records, explained_alert], rule_statuses=statuses)
    assert re.search("client 0.2 .* url 9.0 .* status 0.6 .* agent 0.0 .* `user = alice`", read_screen())
    assert "*" not in read_screen()


def test_the_summary_of_many_fields_keeps_their_order(read_screen, make_estimate):
    print_summary(
        [make_estimate(9, monitor=name, distinct=len(name), malformed=3) for name in ("id", "route")]
    )
    assert re.search("Field .* id 9 2 .* route 9 5 .* 3 malformed", read_screen())
