import gzip
import json
import os
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.config.loader import load_config
from streamrare.errors import InputError, RunError
from streamrare.monitor.comparison import compare_periods
from streamrare.runtime.comparison import count_periods
from streamrare.runtime.dask import count_on_cluster

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")


@pytest.fixture(scope="module")
def workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as local, distributed.Client(local) as client:
        yield local.scheduler_address, list(client.run(os.getpid).values())


@pytest.fixture
def archive(tmp_path):
    ids = np.random.default_rng(0).zipf(1.2, 90_000).tolist()
    lines = [f'{{"id": {symbol}, "odd": {symbol % 2}}}\n' for symbol in ids]
    (tmp_path / "a.log").write_text("".join(lines[:50_000]) + "junk\n")
    (tmp_path / "b.gz").write_bytes(gzip.compress("".join(lines[50_000:60_000]).encode()))
    rest = ids[60_000:]
    pq.write_table(
        pa.table({"id": rest, "odd": [s % 2 for s in rest]}), tmp_path / "c.parquet", row_group_size=5000
    )
    return str(tmp_path / "*"), ids


def test_a_cluster_counts_as_one_process_does_even_when_a_worker_dies(workers, archive):
    (address, pids), (files, ids) = workers, archive

    def kill_worker(done, _):
        if done == 3:
            os.kill(pids[0], 9)

    config = load_config({"input": files, "field": "id", "group_by": "odd"})
    even, odd, rest = count_on_cluster(config, address, kill_worker, part_bytes=50_000).compute_results(
        datetime.now(UTC)
    )
    for parity, result in enumerate([even, odd]):
        assert result.record.group == str(parity)
        assert result.fit.fingerprint == Counter(Counter(s for s in ids if s % 2 == parity).values())
    assert rest.record.malformed == 1


def test_every_field_is_counted_on_a_cluster(workers, archive):
    config = load_config({"input": archive[0], "field": "*"})
    counters = count_on_cluster(config, workers[0], lambda *_: None, part_bytes=400_000).list_counters()
    assert (counters["id", None].distinct, counters["odd", None].events) == (len(set(archive[1])), 90_000)


def test_a_wrong_field_is_named(workers, archive):
    with pytest.raises(InputError, match="odd"):
        count_on_cluster(load_config({"input": archive[0], "field": "user"}), workers[0], lambda *_: None)


def test_an_address_that_is_no_cluster_is_named(archive):
    with pytest.raises(RunError, match="nonsense"):
        count_on_cluster(load_config({"input": archive[0], "field": "id"}), "nonsense://x", lambda *_: None)


def test_a_comparison_on_a_cluster_is_explained(workers, tmp_path):
    for name, leak_interval in (("before", 10**9), ("after", 10)):
        rows = (
            {"id": -n, "host": "b"} if n % leak_interval == 1 else {"id": n % 50, "host": "a"}
            for n in range(2, 5000)
        )
        (tmp_path / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    config = load_config({"input": [str(tmp_path / "before"), str(tmp_path / "after")], "field": "id"})
    (result,) = compare_periods(*count_periods(config, None, workers[0], lambda *_: None))
    assert (result.new, result.explanation[0].field, result.explanation[0].value) == (499, "host", "b")
