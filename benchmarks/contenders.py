"""Time one contender at one job, in a process of its own: JOB CONTENDER FILE SMALL_FILE [OPTION...].

It warms up on the small file, and prints its best time and its answer, the number of distinct symbols.
Each `prepare_JOB` function does the untimed work, and returns the function to time.
"""

import contextlib
import json
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

lazy import duckdb
lazy import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from chdb.session import Session

lazy import streamrare
lazy from streamrare.cli.app import app

MAX_RUNS, MAX_SECONDS = 5, 4
FINGERPRINT_QUERY = """
    select sum(symbols) from (
        select n, count(*) symbols from (select count(*) n from {} where {} group by {}) group by n)"""
LOGIN_PATTERN = r"Invalid user (?P<user>\S+) from"
# A peer reads a log as a table with spaces between the columns, and skips quote handling where it can.
UNQUOTED_COLUMNS = {
    ".logfmt": ["time", "level", "client"],
    ".log": ["client", "identity", "user", "time", "zone", "method", "path", "protocol", "status"],
}
QUOTED_COLUMNS = [
    "client",
    "identity",
    "user",
    "time",
    "zone",
    "request",
    "status",
    "bytes",
    "referrer",
    "agent",
]
CLICKHOUSE_FIELDS = {
    ".log": """substringIndex(line, ' ', 1) client, splitByChar(' ', line, 7)[7] path,
        toUInt16(splitByChar(' ', line, 9)[9]) status, splitByChar('"', line, 6)[6] agent""",
    ".logfmt": "substringIndex(substring(line, position(line, ' client=') + 8, 40), ' ', 1) client",
    ".syslog": r"extract(line, 'Invalid user (\\S+) from') user",
}
CLICKHOUSE_FORMATS = {
    ".jsonl": "JSONEachRow",
    ".wide": "JSONEachRow",
    ".csv": "CSVWithNames",
    ".parquet": "Parquet",
}
catch_up_times = []


def run_command(*arguments):
    """Return the output lines of a streamrare command."""
    with tempfile.TemporaryFile("w+") as output:
        with contextlib.redirect_stdout(output):
            app(list(arguments), standalone_mode=False)
        output.seek(0)
        return output.readlines()


def query_clickhouse(session, query):
    return int(session.query(query, "CSV").bytes().split(b",")[0])


def query_duckdb(rows, query):
    return int(rows.query("rows", query).fetchall()[-1][-1])


def count_with_polars(rows, field="client"):
    return rows.lazy().group_by(field).len("n").group_by("n").len("symbols").collect()["symbols"].sum()


def count_with_streamrare(batches):
    counter = streamrare.SymbolCounter()
    for batch in batches:
        counter.update(batch)
    return counter.fingerprint.distinct


def prepare_update(contender, path, batch_size=8_000_000):
    """The peers keep no running count, so they get the whole table at once, in their own memory format."""
    if contender == "ClickHouse":
        session, name = Session(), f"events_{time.time_ns()}"
        session.query(
            f"create table {name} engine Memory as select assumeNotNull(client) "
            f"client from file('{path}', Arrow)"
        )
        return lambda: query_clickhouse(session, FINGERPRINT_QUERY.format(name, "true", "client"))
    table = pa.ipc.open_file(path).read_all().combine_chunks()
    if contender == "Polars":
        frame = pl.from_arrow(table)
        return lambda: count_with_polars(frame)
    if contender == "DuckDB":
        duckdb.from_arrow(table).to_table(name := f"events_{time.time_ns()}")
        return lambda: query_duckdb(duckdb.table(name), FINGERPRINT_QUERY.format("rows", "true", "client"))
    batches = [batch["client"] for batch in table.to_batches(int(batch_size))]
    return lambda: count_with_streamrare(batches)


def prepare_monitor(_, path):
    batches = pq.read_table(path).combine_chunks().to_batches(50_000)

    def run_monitor():
        monitor = streamrare.Monitor(field="client", time_field="time")
        return sum(len(monitor.update(batch)) for batch in batches) + len(monitor.finish())

    return run_monitor


def prepare_joint(contender, path):
    table = pa.ipc.open_file(path).read_all()
    if contender == "Polars":
        query = pl.from_arrow(table).lazy().group_by("x", "y").len()
        return lambda: query.collect().is_empty()
    return lambda: streamrare.estimate_joint(table["x"], table["y"]) is None


def open_table(contender, path, field="client"):
    """Return the file as a lazy table, from the peer's quickest reader for its format."""
    suffix = Path(path).suffix.replace(".gz", ".log")
    if contender == "ClickHouse" and suffix in CLICKHOUSE_FORMATS:
        return f"file('{path}', {CLICKHOUSE_FORMATS[suffix]})"
    if contender == "ClickHouse":
        return f"(select {CLICKHOUSE_FIELDS[suffix]} from file('{path}', LineAsString))"
    reader = {".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}.get(suffix)
    if reader and contender == "DuckDB":
        return getattr(duckdb, f"read_{reader}")(path)
    if reader:
        return {"json": pl.scan_ndjson, "csv": pl.scan_csv, "parquet": pl.scan_parquet}[reader](path)
    names, quote = (QUOTED_COLUMNS, '"') if field == "agent" else (UNQUOTED_COLUMNS[suffix], "")
    if contender == "DuckDB":
        return duckdb.read_csv(path, sep=" ", header=False, quotechar=quote, names=names)
    rows = pl.scan_csv(path, separator=" ", has_header=False, quote_char=quote or None, infer_schema=False)
    return rows.select(pl.nth(index).alias(name) for index, name in enumerate(names))


def prepare_estimate(contender, path, field="client", *options):
    """Of `options`, the peers apply `--where`, which must then be `status >= 400`."""
    has_filter = "--where" in options
    condition = "status >= 400" if has_filter else "true"
    if field == "user":
        condition, options = "user != ''", ("--pattern", LOGIN_PATTERN, *options)
    if contender == "ClickHouse":
        session, query = Session(), FINGERPRINT_QUERY.format(open_table(contender, path), condition, field)
        return lambda: query_clickhouse(session, query)
    if contender == "DuckDB":
        return lambda: query_duckdb(
            open_table(contender, path, field), FINGERPRINT_QUERY.format("rows", condition, field)
        )
    if contender == "Polars":
        predicate = pl.col("status").cast(int) >= 400 if has_filter else True
        return lambda: count_with_polars(open_table(contender, path, field).filter(predicate), field)
    return lambda: json.loads(run_command("estimate", path, "--field", field, "--json", *options)[0])[
        "distinct"
    ]


def get_last_client_count(lines):
    records = map(json.loads, reversed(lines))
    return next(
        record["distinct"]
        for record in records
        if (record["type"], record["monitor"]) == ("estimate", "client")
    )


def prepare_replay(contender, path):
    """The answer is the number of distinct clients in the last three minutes."""
    if contender != "DuckDB":
        return lambda: get_last_client_count(
            run_command("replay", path, "--field", "client", "--window", "3m")
        )
    event_time = "time" if path.endswith(".parquet") else "strptime(time, '[%d/%b/%Y:%H:%M:%S')"
    query = f"""
        with steps as (select distinct epoch({event_time})::bigint // 60 as step, client from rows)
        select step + age as last, count(distinct client) from steps, range(3) as windows(age)
        where step + age <= (select max(step) from steps) group by last order by last"""
    return lambda: query_duckdb(open_table(contender, path), query)


def prepare_fields(contender, path):
    """Every field, per minute. The answer is the number of distinct clients in the last minute."""
    if contender != "ClickHouse":
        return lambda: get_last_client_count(run_command("replay", path, "--field", "*", "--window", "1m"))
    session = Session()
    query = f"""
        select uniqExact(client), * except client apply uniqExact from {open_table(contender, path)}
        group by toStartOfMinute(parseDateTimeBestEffort(toString(time))) as minute order by minute desc"""
    return lambda: query_clickhouse(session, query)


def prepare_command(_, path, name, *options):
    """Any command, with no answer to compare."""
    return lambda: run_command(name, path, *options) and None


def prepare_watch(_, path):
    """The time runs until the wall clock closes the step after the log's last, once all is read."""

    def run_watch():
        with tempfile.TemporaryDirectory() as output_directory:
            series = Path(output_directory, "series.jsonl")

            def stop_when_caught_up():
                while not (series.exists() and '"events":0' in series.read_text()):
                    time.sleep(0.01)
                catch_up_times.append(time.perf_counter())
                signal.raise_signal(signal.SIGTERM)

            threading.Thread(target=stop_when_caught_up, daemon=True).start()
            run_command("watch", path, "--field", "client", "--window", "3m", "--output", str(series))

    return run_watch


def prepare_report(_, path):
    directory = tempfile.TemporaryDirectory()
    run_command("replay", path, "--field", "client", "--output", f"{directory.name}/series.jsonl")
    return lambda: len(
        run_command("report", f"{directory.name}/series.jsonl", "--output", f"{directory.name}/page.html")
    )


def main():
    job, contender, path, small_path, *options = sys.argv[1:]
    prepare_job = globals()[f"prepare_{job}"]
    if small_path != path:
        prepare_job(contender, small_path, *options)()
    run_job, durations = prepare_job(contender, path, *options), []
    with Path(path).open("rb") as file:  # fills the page cache, which the first contender would pay for
        while file.read(1 << 20):
            pass
    while len(durations) < MAX_RUNS and sum(durations) < MAX_SECONDS:
        start_time = time.perf_counter()
        answer = run_job()
        durations.append((catch_up_times[-1] if catch_up_times else time.perf_counter()) - start_time)
    print(json.dumps([min(durations), answer]))


if __name__ == "__main__":
    main()
