"""Small inputs that together call every kernel with every signature that a command uses."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamrare.config.loader import load_config
from streamrare.counting.counter import SymbolCounter
from streamrare.estimates.comparison import compare
from streamrare.estimates.estimate import METHODS, estimate
from streamrare.joint.counter import estimate_joint
from streamrare.monitor.monitor import Monitor
from streamrare.monitor.rows import wrap_numbers
from streamrare.runtime.replay import run_replay
from streamrare.runtime.runner import ignore_progress
from streamrare.runtime.totals import count_inputs
from streamrare.simulate import Source

_TIME, _START_SECONDS = "2026-01-01T00:00:00Z", 1_767_225_600
_LOG_SAMPLES = (
    '192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET /\\x22 HTTP/1.1" 200 1 "-" "-" rt=1\n',
    "Jan  1 00:00:00 host program[1]: text\n",
    "2026-01-01 00:00:00,123 ERROR [main] text\n",
    f'{{"time": "{_TIME}", "a": "\\u00e9"}}\n{{"time": {_START_SECONDS}, "a": 1}}\n',
    f'[\n{{"time": "{_TIME}",\n"a": 1}}]\n',
    f'{{"log": "a=b c=d\\n", "stream": "stdout", "time": "{_TIME}"}}\n',
    f"{_TIME} stdout F a=b c=d\n",
    f'[pod/web/app] {{"time": "{_TIME}", "a": 1}}\n',
    f'time={_TIME} a="b c" d=e\n',
    f'time,a\n{_TIME},"b ""c"""\n{_TIME},d\n',
)


def run_estimate_sample() -> None:
    estimate({1: 30, 2: 10, 3: 4})  # first, since the other process needs the fitting kernels last
    counter = SymbolCounter()
    counter.update(Source.uniform(100).bursts(1000, np.random.default_rng(0)))
    estimate(counter)


def run_monitor_sample() -> None:
    run_estimate_sample()
    rows = np.arange(12_000)
    monitor = Monitor(field="id", every="10s", window="1m")
    monitor.update(
        pa.table({"time": wrap_numbers(_START_SECONDS + rows // 20), "id": wrap_numbers(rows**2 % 4001)})
    )


def run_samples() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sample.log")

        def replay_text(text: str, **options: str) -> None:
            path.write_text(text)
            options |= {"input": str(path), "output": f"{path}.jsonl"}
            config = load_config({"field": "*", "overwrite": True} | options)
            run_replay(config)
            count_inputs(config, ignore_progress).list_counters()

        for text in _LOG_SAMPLES:
            replay_text(text)
        replay_text(_LOG_SAMPLES[1], field="word", pattern=r"(?P<word>\w+)t")
        rows = ({"time": _START_SECONDS + n // 20, "id": n * n % 4001, "group": n % 2} for n in range(12_000))
        events = "".join(f"{json.dumps(row)}\n" for row in rows)
        replay_text(events, every="10s", window="1m", remember="2m")
        replay_text(events, field="id", group_by="group", window="all")
    _count_arrays()


def _count_arrays() -> None:
    counter, other = SymbolCounter(), SymbolCounter()
    for text_type in (pa.string(), pa.large_string(), pa.string_view()):
        counter.update(pa.array([str(n * n % 97) for n in range(200)], text_type))
    counter.update(pa.array(["a"] * 9).dictionary_encode())
    counter.update(Source.uniform(100).bursts(1000, np.random.default_rng(0)))
    for alphabet_size in (10, 1 << 20):
        other.update(np.arange(1 << 20) % alphabet_size)
    other.update(["a"], counts=[2])
    for method in METHODS:
        estimate(counter, method)
    compare(counter, other.merge(counter))
    estimate_joint(["a", "b"], ["c", None]).probability("a", "c")
