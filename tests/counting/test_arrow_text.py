from datetime import datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pytest

from streamrare.arrow_text import cast_to_text, get_texts

NOON = datetime(2020, 1, 10, 12)


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1e10, -0.0, 2.5, 2.0**63], pa.float64(), ["10000000000", "0", "2.5", "9.223372036854776e+18"]),
        ([0.1, 16.0], pa.float32(), ["0.1", "16"]),
        (
            [NOON, NOON.replace(microsecond=10)],
            pa.timestamp("ns"),
            ["2020-01-10 12:00:00", "2020-01-10 12:00:00.00001"],
        ),
        ([NOON], pa.timestamp("ms", "UTC"), ["2020-01-10 12:00:00Z"]),
        ([NOON.replace(microsecond=500_000)], pa.timestamp("us", "+01:00"), ["2020-01-10 13:00:00.5+0100"]),
        ([time(10), time(10, 0, 0, 250_000)], pa.time64("us"), ["10:00:00", "10:00:00.25"]),
        ([timedelta(seconds=2)], pa.duration("s"), ["2000000000"]),
        ([True], pa.bool_(), ["true"]),
        (["é", ""], pa.string_view(), ["é", ""]),
        (["a", "b", "a"], pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"]),
    ],
    ids=str,
)
def test_the_text_of_a_value_is_canonical(values, kind, expected):
    column, texts = pa.array([values[0], None, *values], kind)[1:], [text.encode() for text in expected]
    assert cast_to_text(column).to_pylist() == [None, *texts]
    assert get_texts(column, np.arange(len(values), 0, -1)) == texts[::-1]
