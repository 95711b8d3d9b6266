"""Time each feature beside its peers in one run, and print the table of docs/performance.md.

Words select the rows whose names contain one of them. The inputs take 8 GB.
"""

import argparse
import compileall
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

lazy import psutil
lazy from distributed import LocalCluster

BENCHMARK_DIRECTORY = Path(__file__).parent
STREAMRARE = [sys.executable, "-m", "streamrare"]
ENGINES = ("ClickHouse", "DuckDB", "Polars")
LOG_FORMAT = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $bytes_sent '
    '"$http_referer" "$http_user_agent"'
)
STARTUP_SCRIPTS = {
    "Polars": """import sys, polars as pl
rows = pl.scan_csv(sys.argv[1], separator=" ", has_header=False, quote_char=None, infer_schema=False)
print(rows.select(pl.first().n_unique()).collect().item())""",
    "ClickHouse": """import sys, chdb
rows = f"file('{sys.argv[1]}', LineAsString)"
print(chdb.query(f"select uniqExact(substringIndex(line, ' ', 1)) from {rows}"))""",
}


class Case(NamedTuple):
    job: str
    """A `prepare_JOB` function of contenders.py."""
    input_name: str
    peers: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class Result(NamedTuple):
    seconds: float
    peak_mib: int
    answer: object = None


CASES = {
    **{
        f"`update`, 8M {kind} in batches of {batch_size:,}, {distinct} distinct": Case(
            "update", f"{kind}-{alphabet_size}.arrow", ENGINES, (str(batch_size),)
        )
        for kind, batch_size in (("strings", 50_000), ("strings", 1000), ("integers", 50_000))
        for distinct, alphabet_size in (("3,000", 3000), ("1.6M", 1_600_000), ("4.4M", 6_000_000))
        if (kind, distinct) != ("integers", "1.6M")
    },
    "`update`, 8M strings at once, 4.4M distinct": Case("update", "strings-6000000.arrow", ENGINES),
    "`estimate`, access log, 4M lines, by client": Case("estimate", "large.log", ENGINES),
    "`estimate`, access log by agent": Case("estimate", "large.log", ENGINES, ("agent",)),
    "`estimate`, access log with `--where`": Case(
        "estimate", "large.log", ENGINES, ("client", "--where", "status >= 400")
    ),
    "`estimate`, logfmt, 4M lines": Case("estimate", "large.logfmt", ENGINES),
    "`estimate`, JSON, 4M lines": Case("estimate", "large.jsonl", ENGINES),
    "`estimate`, CSV, 4M lines": Case("estimate", "large.csv", ENGINES),
    "`estimate`, Parquet, 4M rows": Case("estimate", "large.parquet", ENGINES),
    "`estimate`, syslog with `--pattern`, 4M lines": Case(
        "estimate", "large.syslog", ("ClickHouse",), ("user",)
    ),
    "`estimate`, gzip, 1M lines": Case("estimate", "medium.gz", ENGINES),
    "`estimate`, Parquet with 20M symbols": Case(
        "estimate", "twenty-million.parquet", ("ClickHouse", "Polars")
    ),
    "`estimate`, 20M symbols capped at 64 MiB": Case(
        "estimate", "twenty-million.parquet", (), ("client", "--max-memory=64MiB")
    ),
    **{
        f"`estimate`, 1M records, format: {description}": Case("estimate", f"medium.{layout}", (), options)
        for description, layout, options in (
            ("`--log-format`", "log", ("client", "--log-format", LOG_FORMAT)),
            ("ALB", "alb", ()),
            ("nginx error log", "error", ()),
            ("W3C", "w3c", ("c-ip",)),
            ("access log in syslog", "relayed", ()),
            ("JSON in CRI", "cri", ()),
            ("CloudTrail", "cloudtrail", ()),
            ("OTLP", "otlp", ()),
            ("application log, by template", "app", ("template",)),
        )
    },
    "`replay`, access log, 1M events a step, 3-step window": Case("replay", "large.log", ("DuckDB",)),
    "`replay`, the same as Parquet": Case("replay", "large.parquet", ("DuckDB",)),
    "`replay --field '*'`, 1M JSON lines of 20 fields": Case("fields", "medium.wide", ("ClickHouse",)),
    "`replay`, 54,000 steps of 4 events": Case(
        "command", "blog.log", ("baseline",), ("replay", "--field", "client")
    ),
    "`replay --field '*'`, 54,000 steps": Case(
        "command", "blog.log", ("baseline",), ("replay", "--field", "*")
    ),
    "`replay`, one step of 1,000 series, 2M events": Case(
        "command", "services.parquet", (), ("replay", "--field", "client", "--group-by", "service")
    ),
    "`Monitor.update`, 4M rows in batches of 50,000": Case("monitor", "large.parquet"),
    "`watch`, catching up on the access log": Case("watch", "large.log"),
    "`compare`, every field of 1M access lines": Case(
        "command", "medium.log", (), ("compare", "--at", "2026-01-01T00:03:00Z")
    ),
    "`report`, 54,000 records": Case("report", "blog.log"),
    "`estimate_joint`, 10M events, 1M × 100 values, 1% labelled": Case(
        "joint", "labelled-1.arrow", ("Polars",)
    ),
    "`estimate_joint`, the same, all labelled": Case("joint", "labelled-100.arrow", ("Polars",)),
}


def run_process(*command, environment=None):
    """Return the output as the answer. Keep this process small: a child's peak starts at its parent's."""
    start_time = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} ended with the wait status {status}")
    return Result(time.perf_counter() - start_time, usage.ru_maxrss >> 10, output)


def ensure_input(name):
    if not (arguments.data / name).exists():
        run_process(sys.executable, BENCHMARK_DIRECTORY / "inputs.py", arguments.data, name)
    return arguments.data / name


@cache
def run_contender(job, contender, input_name, options):
    path = ensure_input(input_name)
    small_path = path if path.suffix == ".arrow" else ensure_input(f"small{path.suffix}")
    environment = os.environ | {"PYTHONPATH": str(arguments.baseline)} if contender == "baseline" else None
    command = (
        sys.executable,
        BENCHMARK_DIRECTORY / "contenders.py",
        job,
        contender,
        path,
        small_path,
        *options,
    )
    result = run_process(*command, environment=environment)
    seconds, answer = json.loads(result.answer)
    return Result(seconds, result.peak_mib, answer)


def print_row(name, result, peer_results=None):
    cells = [name, f"{result.seconds:.3g} s", f"{result.peak_mib:,}", "", "", ""]
    if peer_results:
        peer, fastest = min(peer_results.items(), key=lambda item: item[1].seconds)
        cells[3:] = (
            f"{peer} {fastest.seconds:.3g} s",
            f"{fastest.peak_mib:,}",
            f"{fastest.seconds / result.seconds:.2f}×",
        )
    print(f"| {' | '.join(cells)} |", flush=True)


def measure_case(name):
    job, input_name, peers, options = CASES[name]
    result = run_contender(job, "streamrare", input_name, options)
    # The peers of `update` get the whole table at once, and a baseline version one field in place of all.
    peer_options = (
        () if job == "update" else tuple("client" if option == "*" else option for option in options)
    )
    peers = [peer for peer in peers if peer != "baseline" or arguments.baseline]
    peer_results = {peer: run_contender(job, peer, input_name, peer_options) for peer in peers}
    if any(peer_result.answer != result.answer for peer_result in peer_results.values()):
        raise RuntimeError(f"the answers differ: {result} against {peer_results}")
    print_row(name, result, peer_results)


def measure_startup(name):
    path = ensure_input("small.log")
    commands = {peer: [sys.executable, "-c", script, path] for peer, script in STARTUP_SCRIPTS.items()}
    commands["streamrare"] = [*STREAMRARE, "estimate", path, "--field", "client"]
    results = {
        contender: min(run_process(*command) for _ in range(4)) for contender, command in commands.items()
    }
    print_row(name, results.pop("streamrare"), results)


def measure_idle_watch(name):
    command = [*STREAMRARE, "watch", ensure_input("small.log"), "--field", "client"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(5)
        initial_seconds = sum(process.cpu_times())
        time.sleep(15)
        print_row(name, Result(sum(process.cpu_times()) - initial_seconds, process.memory_info().rss >> 20))
        process.terminate()


def measure_cluster(name):
    os.environ.update(MALLOC_MMAP_THRESHOLD_="33554432", MALLOC_TRIM_THRESHOLD_="67108864")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        options = "client", f"--dask={cluster.scheduler_address}"
        print_row(name, run_contender("estimate", "streamrare", "large.jsonl", options))


ROWS = dict.fromkeys(CASES, measure_case) | {
    "`estimate`, 2,000 lines, from start to answer": measure_startup,
    "`watch`, processor time in 15 idle seconds": measure_idle_watch,
    "`estimate --dask`, JSON, 4M lines, 2 workers": measure_cluster,
}


def print_table():
    """Print each selected row, and return the number of rows that failed."""
    compileall.compile_dir(Path(importlib.util.find_spec("streamrare").origin).parent, quiet=1)
    run_process(*STREAMRARE, "compile")
    print("| Work | streamrare | MiB | Fastest peer | MiB | Lead |\n|---|--:|--:|--:|--:|--:|")
    failure_count = 0
    for name, measure_row in ROWS.items():
        if any(word in name for word in arguments.words):
            try:
                measure_row(name)
            except RuntimeError as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                failure_count += 1
    return failure_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a directory in which to keep the inputs for the next run")
    parser.add_argument(
        "--baseline", type=Path, help="a checkout of another version, as the peer of small steps"
    )
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments.data = (arguments.data or Path(temporary_directory)).resolve()
        arguments.data.mkdir(parents=True, exist_ok=True)
        sys.exit(bool(print_table()))
