import multiprocessing
import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare import Fingerprint, SymbolCounter, estimate
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.hash_table import HashTable
from streamrare.counting.hashing import hash_symbols
from streamrare.counting.total_series import TotalSeries
from streamrare.errors import InputError

RELEASED_PICKLE = Path(__file__).parents[1] / "checkpoint/format-1/counter.pickle"


def count_fingerprint(symbols):
    return dict(Counter(Counter(s for s in symbols if s is not None).values()))


def count_batches(*batches):
    counter = SymbolCounter()
    for batch in batches:
        counter.update(batch)
    return counter


def draw_skewed(event_count, seed=0):
    return np.random.default_rng(seed).zipf(1.2, event_count) % 10**9


WORDS = [None if n % 11 == 0 else "é" * (n % 23) + str(n % 7) for n in draw_skewed(3000).tolist()]
TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
]


@pytest.mark.parametrize("kind", TEXT_TYPES, ids=str)
def test_every_text_layout_sliced_and_chunked_with_nulls(kind):
    array = pa.array(WORDS).cast(kind)
    chunked = pa.chunked_array([array[5:700], array[700:700], array[700:2990]])
    assert count_batches(chunked, WORDS[:9]).fingerprint == count_fingerprint(WORDS[5:2990] + WORDS[:9])


def test_views_spread_over_many_buffers():
    parts = [pa.array([f"a rather long value {n % 17}"] * n, pa.string_view()) for n in range(40)]
    for subset in (parts[:5], parts):
        joined = pa.concat_arrays(subset)
        assert count_batches(joined).fingerprint == count_fingerprint(joined.to_pylist())


@pytest.mark.parametrize("kind", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_an_integer_is_its_text(kind):
    limits = np.iinfo(kind)
    values = [limits.min, limits.max, 0, 1, 9, 10, 42, limits.max // 10, limits.min // 10]
    text_keys = hash_symbols(pa.array(map(str, values)))
    assert hash_symbols(pa.array([None, *values], kind)[1:]).tolist() == text_keys.tolist()


def test_texts_that_only_resemble_an_integer_stay_apart():
    texts = [
        "7",
        "07",
        "007",
        "+7",
        "-7",
        "7 ",
        " 7",
        "7.0",
        "0",
        "-0",
        "00",
        "-",
        "",
        "7\0",
        "=",
        "7:",
        "7/",
    ]
    texts += [str(2**64 + n) for n in (-1, 0, 7)] + ["-1", str(10**20 + 7), "12345678:", "123456789"]
    assert count_batches(texts).fingerprint == {1: len(texts)}


def test_a_key_does_not_depend_on_the_bytes_after_its_text():
    texts = [
        pattern[:length]
        for pattern in ("1234567890" * 4, "-12345678x" * 4, "10.0.0.1/a" * 4, "user-" * 8)
        for length in range(41)
    ]
    expected = [hash_symbols(pa.array([text]))[0] for text in texts]
    assert hash_symbols(pa.array(texts)).tolist() == expected


def test_similar_texts_do_not_collide_and_their_keys_are_evenly_spread():
    texts = [b"\0" * n + bytes([b]) + b"\0" * m for n in range(36) for m in range(18) for b in range(1, 256)]
    keys = hash_symbols(pa.array(texts))
    assert len(np.unique(keys)) == len(texts)
    for symbols in (keys, hash_symbols(pa.array(np.arange(len(texts)) << 20))):
        assert np.mean(symbols.astype(np.uint32) < 2**32 // 20) == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        lambda words: np.array(words, object),
        lambda words: pa.array(words).dictionary_encode(),
        lambda words: pa.array(words).dictionary_encode("encode"),
        lambda words: pa.compute.run_end_encode(pa.array(words)),
        lambda words: pa.record_batch({"s": words}),
        lambda words: pa.table({"s": words}).to_reader(100),
        pd.Series,
        lambda words: pd.Series(words, dtype="category"),
        lambda words: pd.DataFrame({"s": words}, index=np.arange(len(words))[::-1] * 2),
        pl.Series,
        lambda words: pl.Series(words, dtype=pl.Categorical),
        lambda words: pl.DataFrame({"s": words}),
    ],
)
def test_every_container_gives_the_same_counts(convert):
    assert count_batches(convert(WORDS)).fingerprint == count_fingerprint(WORDS)


def test_mixed_values_are_keyed_by_their_text():
    values = [
        42,
        "42",
        b"42",
        42.0,
        float("nan"),
        None,
        2**70,
        str(2**70),
        b"\xff",
        "\udcff",
        2**53 + 1,
        2**53,
    ]
    assert count_batches(values).fingerprint == {4: 1, 2: 2, 1: 2}
    assert count_batches(pd.Series([1, None, 1]), [1]).fingerprint == {3: 1}


def test_rows_of_several_columns_are_composite_symbols():
    table = pa.table({"a": ["ab", "a", "ab", "c", None], "b": ["c", "bc", "c", "ab", "c"]})
    assert count_batches(table).fingerprint == {1: 2, 2: 1}


@pytest.mark.parametrize(
    "batch", ["text", 7, None, np.zeros((2, 2)), [[1], [2]], [object()], pa.table({"a": [[1]]})]
)
def test_an_invalid_batch_is_rejected(batch):
    with pytest.raises(InputError):
        count_batches(batch)


@pytest.mark.parametrize("cells", [{0: 5}, {1: -1}, {1.5: 2}, {"1": 2}, {2**62: 4}, {1: float("nan")}])
def test_impossible_fingerprints_are_rejected(cells):
    with pytest.raises(InputError):
        Fingerprint(cells)


@pytest.mark.parametrize("alphabet", [1, 500, 10**9])
@pytest.mark.parametrize("encode", [lambda column: column, pa.Array.dictionary_encode])
def test_a_large_batch_with_nulls_is_counted_as_small_batches_are(alphabet, encode):
    symbols = draw_skewed(700_000)
    column = pa.array(symbols % alphabet, mask=symbols % 7 == 3)
    whole = count_batches([1, 2, 3], pa.chunked_array([encode(column[:1001]), encode(column[1001:])]))
    split = count_batches(
        [1, 2, 3], *(column[start : start + 50_000] for start in range(0, len(column), 50_000))
    )
    assert whole.fingerprint == split.fingerprint
    assert repr(whole.block_incidence) == repr(split.block_incidence)


def test_heavy_hitters_and_growth_in_one_large_batch():
    symbols = draw_skewed(900_000)
    assert count_batches(symbols).fingerprint == count_fingerprint(symbols.tolist())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 60), max_size=150), max_size=8))
def test_the_fingerprint_is_current_after_each_update_and_merge(batches):
    updated, merged, seen = SymbolCounter(), SymbolCounter(), []
    for batch in batches:
        updated.update(batch)
        merged.merge(count_batches(batch))
        seen += batch
        assert updated.fingerprint == merged.fingerprint == count_fingerprint(seen)
        assert merged.block_incidence.block_events.sum() == len(seen)
        assert (
            merged.block_incidence.incidence.sum() == merged.block_incidence.discovery.sum() == len(set(seen))
        )


@pytest.mark.parametrize("batch_count", [1, 3, 400])
@pytest.mark.parametrize("encode", [pa.array, lambda subset: pa.array(subset).dictionary_encode()])
def test_the_order_of_arrival_does_not_depend_on_the_batches(batch_count, encode):
    symbols = draw_skewed(5000) % 1000
    incidence = count_batches(*map(encode, np.array_split(symbols, batch_count))).block_incidence
    blocks = {}
    for index, symbol in enumerate(symbols.tolist()):
        blocks.setdefault(symbol, set()).add(index // 256)
    assert incidence.block_events.tolist() == [256] * 19 + [136]
    assert incidence.incidence.tolist() == np.bincount(list(map(len, blocks.values()))).tolist()
    assert incidence.discovery.tolist() == np.bincount(list(map(min, blocks.values()))).tolist()
    assert incidence.adjacent == sum(len(b) == 2 and max(b) - min(b) == 1 for b in blocks.values())


def test_a_counter_survives_pickling_and_merging_with_itself():
    counter = pickle.loads(pickle.dumps(count_batches(WORDS)))
    assert counter.merge(counter).fingerprint == count_fingerprint(WORDS * 2)


def test_a_counter_pickled_by_the_first_release_loads_and_continues():
    counter, symbols = pickle.loads(RELEASED_PICKLE.read_bytes()), [n * n % 1009 for n in range(3000)]
    assert repr(counter.get_snapshot()) == repr(count_batches(symbols).get_snapshot())
    counter.update(range(2000))
    assert counter.fingerprint == count_fingerprint([*symbols, *range(2000)])


def test_composite_keys_of_the_first_release_stay_valid_and_do_not_mix_with_new_ones():
    table, state = pa.table({"a": ["x"], "b": [1]}), count_batches(["placeholder"]).snapshot()
    state.entries.keys[0] = 0xCA5BFC4034BF1974  # the key that release 0.1.0 gives this row
    released = SymbolCounter(type(state)(state.entries, state.block_events, state.threshold, 0))
    released = pickle.loads(pickle.dumps(released))
    released.update(table)
    assert released.fingerprint == {2: 1}
    with pytest.raises(InputError, match="keys differ"):
        released.merge(count_batches(table))


def test_a_composite_symbol_is_the_text_that_the_command_counts():
    table = pa.table({"a": ["x", "p|q"], "b": [1, 2]})
    assert count_batches(table, ["x | 1", "p||q | 2"]).fingerprint == {2: 2}


def test_a_large_id_is_the_same_symbol_in_a_column_with_a_null():
    ids = [10**10, 10**15 + 1, -(10**12), 0]
    counter = count_batches(
        ids, pd.Series([*ids, None]), pl.Series(ids, dtype=pl.Float64), [float(n) for n in ids]
    )
    assert counter.fingerprint == {4: 4}
    assert count_batches(np.array([0.5, 1e300, np.inf, 3]), ["0.5", "1e+300", "inf", "3"]).fingerprint == {
        2: 4
    }


@pytest.mark.parametrize("zone", [None, "UTC", "Etc/UTC", "Asia/Kolkata"])
def test_a_timestamp_is_the_same_symbol_in_every_unit(zone):
    times = [datetime(2020, 1, 1, 0, 0, 10), datetime(2020, 1, 1, 0, 0, 10, 50_000), datetime(2020, 1, 1)]
    arrays = [pa.array(times, pa.timestamp(unit, zone)) for unit in ("ms", "us", "ns")]
    assert count_batches(*arrays, arrays[0][2:].cast(pa.timestamp("s", zone))).fingerprint == {3: 2, 4: 1}


@pytest.mark.parametrize(
    "convert",
    [
        lambda words: (Counter(words),),
        lambda words: (dict(Counter(words), unused=0),),
        lambda words: (list(Counter(words)), list(Counter(words).values())),
        lambda words: (pa.array(words).dictionary_encode(), np.ones(len(words))),
        lambda words: (pd.Series(words).value_counts(),),
        lambda words: (pd.Series(words, dtype="category").value_counts(dropna=False),),
        lambda words: (pd.DataFrame({"word": words}).value_counts(),),
        lambda words: (pl.Series("word", words).value_counts(),),
        lambda words: (pa.array(words).value_counts(),),
    ],
)
def test_weighted_input_counts_as_its_events(convert):
    counter = SymbolCounter()
    counter.update(*convert(WORDS))
    assert counter.fingerprint == count_fingerprint(WORDS)
    counter.update(WORDS)
    assert counter.fingerprint == count_fingerprint(WORDS * 2)


def test_value_counts_of_consecutive_integers_and_of_pairs_are_weighted():
    assert count_batches(pd.Series([0, 0, 0, 1, 1, 2]).value_counts()).fingerprint == {1: 1, 2: 1, 3: 1}
    pairs = pd.DataFrame({"a": ["x", "x"], "b": [1, 1]})
    assert count_batches(pairs, pairs.value_counts(), Counter({("x", 1): 3})).fingerprint == {7: 1}


def test_a_column_that_is_merely_named_count_is_not_weighted():
    frame = pd.DataFrame({"count": [5, 5, 7, 9]})
    assert count_batches(frame["count"]).fingerprint == {1: 2, 2: 1}
    with pytest.raises(InputError, match="counts or symbols"):
        count_batches(frame[frame["count"] != 7]["count"])


def test_weighted_input_is_estimated_from_its_fingerprint_alone():
    counter = count_batches(Counter(np.random.default_rng(0).integers(0, 5000, 10_000).tolist()))
    assert counter.block_incidence is None
    assert estimate(counter).alphabet == estimate(counter.fingerprint).alphabet


@pytest.mark.parametrize(
    "counts", [[1], [1, -1], [1, 0.5], [1, None], ["a", "b"], [1, 2**60], [1, np.inf], 3]
)
def test_invalid_counts_are_rejected_and_nothing_is_counted(counts):
    counter = SymbolCounter()
    with pytest.raises(InputError):
        counter.update(["a", "b"], counts=counts)
    assert counter.events == 0


def test_the_result_of_merging_does_not_depend_on_order_or_grouping():
    shards = [count_batches(shard) for shard in np.split(draw_skewed(9000), [0, 7, 2500])]

    def merge_counters(*counters):
        merged = SymbolCounter()
        for counter in counters:
            merged.merge(counter)
        return merged

    merged = [merge_counters(*order) for order in permutations(shards)]
    merged += [
        merge_counters(merge_counters(a, b), merge_counters(c, d)) for a, b, c, d in permutations(shards)
    ]
    assert len({repr(counter.get_snapshot()) for counter in merged}) == 1
    for counter in (restored := pickle.loads(pickle.dumps(merged[0])), merged[1]):
        counter.update(draw_skewed(30_000, 1))
    assert repr(restored.get_snapshot()) == repr(merged[1].get_snapshot())


def test_shards_that_are_partitioned_by_symbol_merge_to_the_estimate_of_one_pass():
    symbols, merged = np.random.default_rng(0).integers(0, 5000, 10_000), SymbolCounter()
    for shard in range(16):
        merged.merge(count_batches(symbols[symbols % 16 == shard]))
    assert estimate(merged).alphabet == pytest.approx(estimate(count_batches(symbols)).alphabet, rel=0.03)


def test_a_table_large_enough_for_two_threads_matches_a_recount():
    rng = np.random.default_rng(4)
    symbols = np.where(
        rng.random(1_500_000) < 0.2, rng.integers(0, 20, 1_500_000), rng.integers(0, 10**6, 1_500_000)
    )
    snapshot = count_batches(*np.split(symbols, 30)).get_snapshot()
    assert snapshot.fingerprint == Counter(np.unique(symbols, return_counts=True)[1].tolist())
    marks = np.zeros(10**6, np.int64)
    np.bitwise_or.at(marks, symbols, 1 << (np.arange(len(symbols)) >> 17))
    assert (
        snapshot.block_incidence.incidence[1:].tolist() == np.bincount(np.bitwise_count(marks))[1:].tolist()
    )


def test_excess_capacity_of_one_series_is_freed_before_another_is_sampled():
    budget = MemoryBudget(112 << 20)
    first, second = TotalSeries(budget), TotalSeries(budget)
    first.count_keys(hash_symbols(pa.array(np.arange(500_000))))
    assert first.estimate_bytes() > 100 * 500_000
    second.count_keys(hash_symbols(pa.array(np.arange(2_000_000))))
    assert first.estimate_bytes() + second.estimate_bytes() <= budget.used_bytes <= budget.cap
    assert (first.counter.fingerprint, second.counter.fingerprint) == ({1: 500_000}, {1: 2_000_000})
    assert not budget.is_cap_reached


def test_a_read_frees_the_capacity_reserved_for_a_stream():
    counter = count_batches(np.arange(1_200_000) % 40_000)
    with counter.lock_table() as table:
        assert table.estimate_bytes() < 50 * 40_000
    assert counter.fingerprint == {30: 40_000}


def test_the_threads_of_an_idle_counter_exit():
    counter = count_batches(np.arange(1_200_000))
    for thread in threading.enumerate():
        if thread.name == "streamrare-counting":
            thread.join(60)
            assert not thread.is_alive()
    assert counter.fingerprint == {1: 1_200_000}


def test_a_buffer_can_be_overwritten_as_soon_as_update_returns():
    symbols, buffer, counter = draw_skewed(900_000), np.empty(30_000, np.int64), SymbolCounter()
    for index, batch in enumerate(np.split(symbols, 30), 1):
        buffer[:] = batch
        counter.update(buffer)
        buffer[:] = 0
        if index in (1, 2, 20):
            assert counter.events == counter.fingerprint.events == index * len(buffer)
    assert counter.fingerprint == count_fingerprint(symbols.tolist())


def test_threads_can_share_a_counter():
    symbols, counter = draw_skewed(900_000), SymbolCounter()

    def update_and_read(index):
        counter.update(symbols[index::60])
        return index % 25 or counter.distinct

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(update_and_read, range(60)))
    assert counter.fingerprint == count_fingerprint(symbols.tolist())


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_process_inherits_every_update():
    context = multiprocessing.get_context("fork")
    distinct, counter = context.Value("q"), count_batches([1])
    assert counter.distinct == 1  # loads the kernels before the fork
    counter.update(np.arange(600_000))
    process = context.Process(target=lambda: setattr(distinct, "value", counter.distinct), daemon=True)
    process.start()
    process.join(60)
    assert distinct.value == 600_000


def test_an_interrupt_in_the_middle_of_an_insertion_leaves_a_consistent_counter(monkeypatch):
    counter, update_payloads = count_batches([1, 2]), HashTable.update_payloads
    assert counter.distinct == 2

    def update_and_interrupt(*arguments):
        monkeypatch.undo()
        update_payloads(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(HashTable, "update_payloads", update_and_interrupt)
    counter.update([2, 3, 4])
    with pytest.raises(KeyboardInterrupt):
        counter.get_snapshot()
    counter.update([4])
    assert (counter.events, counter.fingerprint) == (6, count_fingerprint([1, 2, 2, 3, 4, 4]))
