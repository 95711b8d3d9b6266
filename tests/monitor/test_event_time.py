import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare.config.loader import load_config
from streamrare.formats.batch import NO_TIME, Projection, read_no_context
from streamrare.monitor.event_time import EventTimeMerger
from streamrare.monitor.rows import Rows, attach_keys

CONFIG = load_config({"every": "10s", "window": "30s"})


def merge_rows(times, cuts):
    """Return each row's step, symbol and status, with a snapshot and a restore after every chunk."""
    merger, released = EventTimeMerger(CONFIG), []
    for indices in np.split(np.arange(len(times)), sorted(cuts)):
        symbols = pa.array(map(b"%d".__mod__, indices), pa.binary())
        projection = Projection(symbols, None, np.zeros(len(indices), np.uint8))
        merger.add_rows("a", Rows({"symbols": projection}, times[indices], indices, (read_no_context,)))
        if (clock := merger.clocks.get("a", NO_TIME)) != NO_TIME:
            merger.advance_watermark(clock - merger.disorder_ms)
        released.append(merger.pop_ready_rows())
        merger = EventTimeMerger(CONFIG, merger.snapshot())
    merger.release_all(1_800_000_000_000)
    released.append(merger.pop_ready_rows())
    return [
        (int(time) // 10_000, int(symbol["text"]), int(status))
        for rows in filter(None, released)
        for projection in rows.projections.values()
        for time, symbol, status in zip(
            rows.times, attach_keys(projection.symbols).to_pylist(), projection.statuses, strict=True
        )
    ]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 4, 50]), st.sampled_from([0] * 6 + [-3, -20, -99, 99, 10**9, None])),
        max_size=60,
    ),
    st.lists(st.integers(0, 60), max_size=12),
)
def test_rows_come_out_once_in_step_order_wherever_the_chunks_are_cut(moves, cuts):
    clock = 1_700_000_000 + np.cumsum([gap for gap, _ in moves])
    times = np.array(
        [NO_TIME if e is None else 1000 * (t + e) for t, (_, e) in zip(clock, moves, strict=True)], np.int64
    )
    expected = merge_rows(times, [])
    assert sorted(symbol for _, symbol, _ in expected) == list(range(len(times)))
    assert [step for step, *_ in expected] == sorted(step for step, *_ in expected)
    assert merge_rows(times, cuts) == expected
