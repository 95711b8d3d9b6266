import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from streamrare.cli.joint import run_joint_command
from streamrare.errors import InputError

EVENTS = (
    [("/cart", "ok")] * 3 + [("/cart", "timeout"), ("/home", "ok")] + [("/cart", None), ("/faq", None)] * 2
)
EVENTS += [("/home", None)]
# (x, y): events, labels, conditional, probability
EXPECTED = {
    ("/cart", "ok"): [3, 1, 4 / 6, 0.4],
    ("/cart", "timeout"): [1, 1, 2 / 6, 0.2],
    ("/home", "ok"): [1, 1, 0.75, 0.15],
    ("/faq", None): [0, 2, 0.5, 0.1],
    ("/home", None): [0, 1, 0.25, 0.05],
}
FIELDS = ("--field", "route", "--label", "outcome", "--estimator", "minimax")


def run_joint(*arguments):
    app = typer.Typer()
    app.command()(run_joint_command)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_rows(*arguments):
    actual = map(json.loads, run_joint(*arguments, "--json").splitlines())
    return {(row.pop("x"), row.pop("y")): pytest.approx(list(row.values())) for row in actual}


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "app.log"
    path.write_text(
        "".join(json.dumps({"route": x} | ({"outcome": y} if y else {})) + "\n" for x, y in EVENTS)
    )
    return path


def test_a_line_without_the_label_is_an_unlabelled_event(log):
    assert get_rows(log, *FIELDS) == EXPECTED


def test_other_formats_give_the_same_rows(tmp_path):
    (table := tmp_path / "app.csv").write_text(
        "route;outcome\r\n" + "".join(f"{x};{y or ''}\r\n" for x, y in EVENTS)
    )
    assert get_rows(table, *FIELDS) == EXPECTED

    lines = "".join(f"GET {x}{f' -> {y}' if y else ''}\n" for x, y in EVENTS)
    (compressed := tmp_path / "app.log.gz").write_bytes(gzip.compress(lines.encode()))
    assert (
        get_rows(compressed, *FIELDS, "--pattern", r"GET (?P<route>\S+)(?: -> (?P<outcome>\w+))?") == EXPECTED
    )

    parquet = tmp_path / "app.parquet"
    pq.write_table(pa.table(list(zip(*EVENTS, strict=True)), names=["route", "outcome"]), parquet)
    assert get_rows(parquet, *FIELDS) == EXPECTED


def test_unusable_and_filtered_lines_are_left_out(log, caplog):
    with log.open("a") as file:
        file.write('{"outcome": "lost"}\n{"route": "/cut", "outc\n{"route": "/ping", "outcome": "pong"}\n')
    assert get_rows(log, *FIELDS, "--where", "route != /ping") == EXPECTED
    assert "1 malformed" in caplog.text


def test_top_gives_the_likeliest_in_order(log):
    assert list(get_rows(log, *FIELDS, "--top", 3)) == list(EXPECTED)[:3]
    assert list(get_rows(log, *FIELDS, "--top", 99)) == list(EXPECTED)


@pytest.mark.parametrize(
    "labels",
    [["--labels", "ok, timeout,crash"], ["--labels", "3"], ["--labels=ok", '--labels=timeout,"a,b"']],
)
def test_declared_labels_and_another_estimator(log, labels):
    actual = get_rows(log, *FIELDS, *labels, "--estimator", "Laplace")
    assert actual["/cart", None] == [0, 1, 1 / 7, 0.6 / 7]


def test_the_table_names_the_fields_and_the_totals(log):
    lines = [line.split() for line in run_joint(log, *FIELDS).splitlines()]
    assert lines[0] == ["route", "outcome", "Seen", "Conditional", "Probability"]
    assert lines[1] == ["/cart", "ok", "3", "0.667", "0.400"]
    assert " ".join(lines[4]) == "/faq (mean of 2 others) 0 0.500 0.100"
    assert " ".join(lines[6]).startswith("Events: 10, of which 5 labelled.")


def test_values_stay_text(tmp_path):
    (log := tmp_path / "app.log").write_bytes(b"route=[bold]\x07 outcome=\xff\nroute=a outcome=\xfe\n" * 3)
    output = run_joint(log, *FIELDS, "--format", "logfmt")
    assert r"[bold]\x07" in output
    assert {y for _, y in get_rows(log, *FIELDS, "--format", "logfmt")} == {r"\xff", r"\xfe", None}


def test_an_empty_file_has_no_rows(tmp_path):
    (log := tmp_path / "app.log").touch()
    assert get_rows(log, *FIELDS, "--top", 5) == {}
    assert "Events: 0" in run_joint(log, *FIELDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--field", "route", "--label", "result"], "its fields are .*outcome"),
        ([*FIELDS, "--labels", "ok,crash"], "'timeout' occurs"),
        ([*FIELDS, "--estimator", "best"], "minimax"),
    ],
)
def test_a_wrong_call_names_its_cause(log, arguments, message):
    with pytest.raises(InputError, match=message):
        run_joint(log, *arguments)
