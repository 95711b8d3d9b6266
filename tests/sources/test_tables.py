import io
import random
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.errors import InputError
from streamrare.sources.files.parts import split_file
from streamrare.sources.registry import SourceOptions, open_source

ROW_COUNT = 300_000
TABLE = pa.table(
    {
        "index": np.arange(ROW_COUNT),
        "user": pa.array(np.arange(ROW_COUNT) % 7).cast(pa.string()),
        "http": pa.StructArray.from_arrays(
            [np.arange(ROW_COUNT) % 5, np.ones(ROW_COUNT)], ["status", "size"]
        ),
    }
)


def encode_table(table, kind, segment_rows=None):
    file = io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, file, row_group_size=segment_rows)
    else:
        with (pa.ipc.new_file if kind == "file" else pa.ipc.new_stream)(file, table.schema) as writer:
            writer.write_table(table, segment_rows)
    return file.getvalue()


@pytest.mark.parametrize("segment_rows", [9000, 70_000, ROW_COUNT])
@pytest.mark.parametrize("kind", ["parquet", "file"])
def test_only_selected_columns_are_read_and_the_others_on_demand(kind, segment_rows, write_file):
    path = str(write_file(encode_table(TABLE, kind, segment_rows)))
    chunks = []
    for part in split_file(path, 1 << 20, SourceOptions()):
        [partition] = open_source([path], SourceOptions(part=part)).list_partitions()
        header = partition.read_chunk()
        assert (header.first, len(header.table), header.table.schema) == (True, 0, TABLE.schema)
        assert partition.read_sample(("user",))["user"].to_pylist() == TABLE["user"][:1000].to_pylist()
        partition.select_columns([("index",), ("http", "status")])
        chunks += iter(partition.read_chunk, None)
    assert {tuple(chunk.table.schema.names) for chunk in chunks} == {("index", "http")}
    assert np.array_equal(np.concatenate([chunk.table["index"] for chunk in chunks]), np.arange(ROW_COUNT))
    generator = random.Random(1)
    for chunk in generator.sample(chunks, len(chunks)):
        for indices in ([], [len(chunk.table) - 1, 0, 0, generator.randrange(len(chunk.table))]):
            expected = [
                TABLE.slice(chunk.table["index"][index].as_py(), 1).to_pylist()[0] for index in indices
            ]
            assert chunk.read_rows(np.array(indices, np.intp)).to_pylist() == expected


@pytest.mark.parametrize("method", ["write_ipc", "write_parquet"])
def test_the_column_types_of_polars_are_read_on_demand(method, tmp_path):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"index": [0, 1], "text": ["x" * 20, None], "tags": [["a"], []]})
    frame = frame.with_columns(kind=polars.col("text").cast(polars.Categorical))
    getattr(frame, method)(tmp_path / "table")
    [partition] = open_source([str(tmp_path / "table")], SourceOptions()).list_partitions()
    partition.read_chunk()
    partition.select_columns([("index",)])
    assert partition.read_chunk().read_rows(np.array([1, 0])).to_pylist() == frame.reverse().to_dicts()


def test_concatenated_arrow_streams_are_all_read(write_file, read_chunks):
    tables = [pa.table({"a": [1, 2]}), pa.table({"a": [3]}).slice(0, 0), pa.table({"b": ["x"], "a": [4]})]
    chunks = list(read_chunks(write_file(b"".join(encode_table(table, "stream") for table in tables))))
    assert [value for chunk in chunks for value in chunk.table["a"].to_pylist()] == [1, 2, 4]
    assert [chunk.table.schema.names for chunk in chunks if chunk.first] == [["a"], ["a"], ["b", "a"]]


def test_int96_timestamps_are_utc(tmp_path, read_chunks):
    times = pa.array([datetime(2027, 1, 5, 10), datetime(9999, 12, 31)], pa.timestamp("us"))
    table = pa.table({"time": times, "event": pa.StructArray.from_arrays([times], ["time"])})
    pq.write_table(table, tmp_path / "spark", use_deprecated_int96_timestamps=True, store_schema=False)
    header, chunk = read_chunks(tmp_path / "spark")
    expected = [datetime(2027, 1, 5, 10, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    assert chunk.table.to_pylist() == [{"time": time, "event": {"time": time}} for time in expected]
    assert header.table.schema == chunk.table.schema


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_truncated_table_is_rejected(kind, write_file, read_chunks):
    with pytest.raises(InputError, match=r"Cannot read .* as (parquet|arrow)"):
        list(read_chunks(write_file(encode_table(TABLE.slice(0, 100), kind)[:-100])))


def test_a_table_cannot_be_followed(write_file, follow_inputs):
    with pytest.raises(InputError, match="cannot grow"):
        follow_inputs(write_file(encode_table(TABLE.slice(0, 1), "parquet")))
