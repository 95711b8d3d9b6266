import uuid
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import RowStatus

TABLE = pa.table(
    {
        "id": [1, 2, None, 2**60],
        "user": pa.array(["a", None, "b", "a"]).dictionary_encode(),
        "request": [{"path": "/x", "n": 1}, None, {"path": "/y", "n": 2}, {"path": None, "n": 3}],
        "log.level": pa.array(["i", "w", "i", "e"], pa.string_view()),
        "seen": pa.array([datetime(2024, 1, 1, 12, 0, n) for n in range(3)] + [None], pa.timestamp("ns")),
        "share": [0.5, float("nan"), 2.0, None],
        "tags": [["a", "b"], [], None, ["c"]],
        "uuid": pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.uuid()),
    }
)
MISSING = RowStatus.MISSING


def create_ipc_writer(open_writer):
    def write_table(table, path):
        with open_writer(path, table.schema) as writer:
            writer.write_table(table, 2)

    return write_table


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=2),
    "arrow file": create_ipc_writer(pa.ipc.new_file),
    "arrow stream": create_ipc_writer(pa.ipc.new_stream),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    path = tmp_path / "table"
    WRITERS[request.param](TABLE, path)
    return path


def test_columns_of_every_kind(decode_file, path):
    assert decode_file(path, "ID").rows == [b"1", b"2", MISSING, b"%d" % 2**60]
    assert decode_file(path, "user").rows == [b"a", MISSING, b"b", b"a"]
    assert decode_file(path, "request.path").rows == [b"/x", MISSING, b"/y", MISSING]
    assert decode_file(path, "log.level", "id").rows == [b"i | 1", b"w | 2", MISSING, b"e | %d" % 2**60]
    assert decode_file(path, "share").rows == [b"0.5", MISSING, b"2", MISSING]
    assert decode_file(path, "tags").rows == [b'["a","b"]', b"[]", MISSING, b'["c"]']
    assert decode_file(path, "uuid").rows[1] == str(uuid.UUID(int=1)).encode()


def test_filters_groups_and_times(decode_file, path):
    result = decode_file(path, "id", group_by=("user",), where="request.n < 3", timed=True, timezone="+01:00")
    assert (result.rows, result.groups) == ([b"1", RowStatus.FILTERED, MISSING, RowStatus.FILTERED], [b"a"])
    assert result.instants == [*(f"2024-01-01 11:00:0{n}.000" for n in range(3)), None]


def test_an_unknown_column_lists_the_others(decode_file, path):
    with pytest.raises(InputError, match=r"its fields are id, user, request\.path"):
        decode_file(path, "nope")


@pytest.mark.parametrize("row_group_size", [1000, 70_000, 300_000])
def test_row_groups_come_in_order(decode_file, tmp_path, row_group_size):
    values = [str(n // 1000) for n in range(220_000)]
    pq.write_table(pa.table({"a": [{"b": value} for value in values]}), tmp_path / "a", row_group_size)
    assert decode_file(tmp_path / "a").rows == [value.encode() for value in values]


def test_all_fields_of_a_file_omit_its_time(decode_file, path):
    result = decode_file(path, "*", timed=True)
    assert result.records[1] == {
        "id": 2,
        "log.level": "w",
        "tags": b"[]",
        "uuid": str(uuid.UUID(int=1)).encode(),
    }


def test_the_schema_may_change_between_calls(create_decoder):
    decoder, result = create_decoder("user.id", timed=True)
    for columns in (
        {"other": [1]},
        {"user": [{"id": 7}], "time": [None]},
        {"user": [{"id": 8}], "time": ["2024-03-25T14:05:06Z"]},
        {"time": [1711375507], "user.id": ["7"]},
    ):
        result.add_batch(decoder.decode_table(pa.record_batch(columns)))
        assert (decoder.get_problem() is None) == ("other" not in columns)
    assert result.rows == [MISSING, b"7", b"8", b"7"]
    assert result.times[-2:] == [1711375506000, 1711375507000]


def test_the_context_of_a_table_is_text(create_decoder):
    decoder, _ = create_decoder("user", timed=True)
    batch = decoder.decode_table(TABLE.select(["id", "user", "request", "log.level", "seen"]).to_batches()[0])
    assert batch.select_rows(slice(2, 4)).read_context([0]).to_pylist() == [
        {"id": None, "user": b"b", "request.path": b"/y", "request.n": b"2", "log.level": b"i"}
    ]
