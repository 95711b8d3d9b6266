import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamrare import SymbolCounter, estimate
from streamrare.errors import InputError
from streamrare.estimates.tables import estimate_table
from streamrare.simulate import Source

RNG = np.random.default_rng(0)
COLUMNS = {
    "service": RNG.choice(["cart", "auth", None], 3000).tolist(),
    "user": [f"u{symbol}" for symbol in Source.uniform(400).bursts(3000, RNG)],
    "status": RNG.choice([200, 404, 500], 3000).tolist(),
}


def estimate_values(values, counts=None):
    counter = SymbolCounter()
    counter.update(values, counts=counts)
    return {name: value for name, value in estimate(counter).to_dict().items() if name != "method"}


def build_categorical_frame(columns):
    return pd.DataFrame(columns, index=range(7, 3007)).astype("category")


@pytest.mark.parametrize(
    "build_table", [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame, build_categorical_frame]
)
def test_each_group_and_field_gets_the_estimate_of_its_own_rows_in_order(build_table):
    expected = [
        {"service": service, "field": field}
        | estimate_values(
            [v for v, s in zip(COLUMNS[field], COLUMNS["service"], strict=True) if s == service]
        )
        for service in dict.fromkeys(COLUMNS["service"])
        for field in ("user", "status")
    ]
    assert estimate_table(build_table(COLUMNS), group_by="service").to_pylist() == expected


def test_without_groups_every_column_is_estimated():
    expected = [{"field": name} | estimate_values(values) for name, values in COLUMNS.items()]
    assert estimate_table(pl.DataFrame(COLUMNS)).to_pylist() == expected


def test_several_group_columns_keep_their_types():
    rows = estimate_table(COLUMNS, "user", group_by=["status", "service"]).to_pylist()
    assert {(row["status"], row["service"]) for row in rows} == set(
        zip(COLUMNS["status"], COLUMNS["service"], strict=True)
    )
    assert sum(row["events"] for row in rows) == 3000


def test_a_count_field_weights_the_rows():
    (row,) = estimate_table({"user": ["a", "b"], "hits": [100, 3]}, count_field="hits").to_pylist()
    assert row == {"field": "user"} | estimate_values(["a", "b"], [100, 3])
    assert row["events"] == 103


def test_an_empty_table_has_the_same_schema():
    table = pa.table(COLUMNS)
    empty = estimate_table(table[:0], group_by="service")
    assert (len(empty), empty.schema) == (0, estimate_table(table, group_by="service").schema)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ([1, 2], {}, "table must be"),
        (pd.Series([1]), {}, "table must be"),
        (COLUMNS, {"field": "usr"}, "no column 'usr'.*'user'"),
        ({"a": [1], "b": [1, 2]}, {}, "equal lengths"),
        ({"a": 1}, {}, "list of values"),
        ({"a": [1], "events": [2]}, {"group_by": "events"}, "result column"),
        ({"a": [1], "b": [[1]]}, {"group_by": "b"}, "cannot be grouped"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "distinct names"),
    ],
)
def test_a_wrong_call_names_its_cause(table, options, cause):
    with pytest.raises(InputError, match=cause):
        estimate_table(table, **options)
