import gzip
import json
import subprocess
import sys

import pytest

LOG = "".join(
    f'192.0.2.{n % 7} - - [01/Jan/2026:00:{n // 60:02}:{n % 60:02} +0000] "GET /{n}" {200 + n % 2} 1\n'
    for n in range(200)
)


def parse_counts(output):
    return [
        (record["group"], record["events"], record["distinct"])
        for record in map(json.loads, output.splitlines())
    ]


@pytest.fixture(autouse=True)
def log(tmp_path):
    (tmp_path / "access.log").write_text(LOG)


def test_estimate_reads_files_gzip_and_stdin_together(tmp_path, run_command):
    (tmp_path / "old.gz").write_bytes(gzip.compress(LOG.encode()))
    process = run_command("estimate", "access.log", "old.gz", "-", "--field", "client", "--json", stdin=LOG)
    assert parse_counts(process.stdout) == [(None, 600, 7)]


@pytest.mark.parametrize(("above", "newline"), [("", "\r"), ("Who,,What\n", "\n")])
@pytest.mark.parametrize("rows", [5, 20_000])
def test_a_table_as_spreadsheets_save_it(tmp_path, run_command, above, newline, rows):
    lines = ["team,user,amount", *(f"red,u{n % 3},{n}" for n in range(rows))]
    (tmp_path / "sheet.csv").write_text(above + newline.join(lines) + newline)
    process = run_command("estimate", "sheet.csv", "--field", "user", "--json")
    assert parse_counts(process.stdout) == [(None, rows, 3)]


def test_letters_that_the_locale_lacks_are_escaped(run_command, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zo\\xeb" in run_command("check", "-", stdin="Zoë\n").stdout


def test_a_name_that_is_not_utf8_is_escaped(run_command):
    process = run_command("estimate", "access.log", "--name", "caf\udce9", "--json")
    assert json.loads(process.stdout)["monitor"] == "caf\\udce9"


def test_estimate_answers_in_words_with_a_forecast(run_command):
    process = run_command("estimate", "access.log", "--field", "path", "--forecast", 100, "--details")
    assert "at least" in process.stdout
    assert "in 100 more events" in process.stdout


def test_an_empty_input_has_null_estimates(run_command):
    record = json.loads(run_command("estimate", "-", "--json").stdout)
    assert (record["events"], record["alphabet"], record["entropy"]) == (0, None, None)


def test_a_fingerprint_made_elsewhere(run_command):
    options = ("--format", "fingerprint", "--method", "npmle", "--details", "--json")
    record = json.loads(run_command("estimate", "-", *options, stdin="k,symbols\n1,812\n2,301\n3,70").stdout)
    assert (record["events"], record["distinct"], record["method"]) == (1624, 1183, "npmle")
    assert record["good_turing"][0] == 812 / 1624
    assert record["optimality_gap"] < 1e-6


def test_merge_joins_the_states_of_estimate_and_watch(tmp_path, run_command):
    options = ("--field", "path", "--group-by", "status", "--state")
    run_command("estimate", "access.log", *options, "a")
    run_command("watch", "-", *options, "b", stdin=LOG.replace("GET /1", "GET /x"))
    assert parse_counts(run_command("merge", "a", "b", "--json", "--state", "c").stdout) == [
        ("200", 200, 155),
        ("201", 200, 156),
    ]
    assert parse_counts(run_command("merge", "c", "a", "--json").stdout) == [
        ("200", 300, 155),
        ("201", 300, 156),
    ]
    run_command("estimate", "access.log", "--field", "client", "--name", "path", "--state", "d")
    assert "field 'client', not 'path'" in run_command("merge", "a", "d", code=2).stderr
    assert "already holds a state" in run_command("merge", "a", "--state", "b", code=2).stderr


def test_check_shows_what_would_be_counted(tmp_path, run_command):
    (tmp_path / "one.toml").write_text(
        'input = "access.log"\nfield = "client"\nwhere = "status = 200"\noutput = "out.jsonl"'
    )
    output = run_command("check", "--config", "one.toml").stdout
    for fact in ("access", "100 counted, 100 filtered", "7 distinct", "192.0.2.0", "2026-01-01 00:03:19"):
        assert fact in output
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("estimate nothing.log", "nothing.log"),
        ("estimate access.log --field cleint", "client"),
        ("replay access.log --every 5", "--every"),
        ("replay access.log --output access.log", "is an input"),
        ("watch access.log --state access.log", "needs a directory"),
        ("watch --config nothing.toml", "nothing.toml"),
        ("merge nothing", "nothing"),
        ("estimate", "Name an input"),
        ("estimate access.log --since noonish", "--since"),
    ],
)
def test_a_wrong_call_gets_one_sentence(run_command, arguments, cause):
    process = run_command(*arguments.split(), code=2)
    (sentence,) = [line for line in process.stderr.splitlines() if "Compiling" not in line]
    assert cause in sentence
    assert not process.stdout


def test_help_loads_no_numerical_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamrare", "watch", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "pyarrow", "scipy"}


def test_the_demo_stays_quiet_when_traffic_triples_and_names_the_deploy(run_command):
    records = list(map(json.loads, run_command("demo", "--pace", 2).stdout.splitlines()))
    users = [record for record in records if record["monitor"] == "user"]
    busiest = max(users, key=lambda record: record["events"])
    assert busiest["events"] > 2.5 * users[20]["events"]
    (alert,) = [record for record in records if record.get("rule") == "alphabet_growth"]
    assert (alert["monitor"], alert["explanation"][0]["value"]) == ("route", "cart-2.0")
    assert alert["time"][:19] >= busiest["time"][:19]


def test_merge_refuses_states_of_different_patterns(run_command):
    run_command("estimate", "access.log", "--pattern", r"^(?P<who>\S+)", "--state", "a")
    run_command("estimate", "access.log", "--pattern", r"GET (?P<who>\S+)", "--state", "b")
    assert "was made with pattern" in run_command("merge", "a", "b", code=2).stderr


@pytest.mark.parametrize("command", ["estimate --json", "replay --output - --output out.jsonl", "check"])
def test_a_closed_stdout_is_no_failure(tmp_path, command):
    script = f'"$0" -m streamrare {command} access.log >&-'
    process = subprocess.run(
        ["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, "Traceback" in process.stderr) == (0, False)
    assert "out.jsonl" not in command or len((tmp_path / "out.jsonl").read_text().splitlines()) == 4


def test_verbose_logs_the_files(run_command):
    assert "access.log" in run_command("estimate", "access.log", "-v").stderr
    assert "access.log" not in run_command("estimate", "access.log").stderr
