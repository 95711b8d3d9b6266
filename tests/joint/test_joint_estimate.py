import itertools
import math
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from streamrare import JointCounter, add_constant, estimate_joint
from streamrare.errors import InputError

X = [7, 7, 7, 7, 7, 8, 8, 9, None, None]
Y = [200, 200, 200, 500, None, 404, None, None, 302, None]


def list_rows(joint):
    return sorted(joint.table().to_pylist(), key=lambda row: (row["x"], row["y"] is None, row["y"]))


def test_minimax_matches_a_worked_example():
    joint = estimate_joint(X, Y, estimator="minimax")
    assert (joint.events, joint.labelled, joint.distinct, joint.labels) == (8, 5, 3, 3)
    expected = [
        ("7", "200", 3, 1, 11 / 18, 5 / 8),
        ("7", "500", 1, 1, 5 / 18, 5 / 8),
        ("7", None, 0, 1, 2 / 18, 5 / 8),
        ("8", "404", 1, 1, 2 / 3, 2 / 8),
        ("8", None, 0, 2, 1 / 6, 2 / 8),
        ("9", None, 0, 3, 1 / 3, 1 / 8),
    ]
    for row, (x, y, events, labels, conditional, marginal) in zip(list_rows(joint), expected, strict=True):
        assert list(row.values()) == pytest.approx(
            [x, y, events, labels, conditional, conditional * marginal]
        )
        label = y or {"7": 404, "8": 200, "9": "500"}[x]
        assert joint.marginal(x) == marginal
        assert joint.conditional(int(x), label) == pytest.approx(conditional)
        assert joint.probability(x, label) == pytest.approx(conditional * marginal)


def test_unseen_values_have_probability_zero():
    joint = estimate_joint(X, Y, estimator="minimax")
    assert joint.probability(6, 200) == joint.probability(7, 302) == joint.marginal("007") == 0
    assert joint.conditional(6, 200) == 1 / 3


@pytest.mark.parametrize("truth", [(1, 0, 0), (0.7, 0.2, 0.1), (1 / 3, 1 / 3, 1 / 3)])
@pytest.mark.parametrize("labelled", [1, 2, 5])
def test_the_squared_error_is_the_same_on_every_source(truth, labelled):
    risk = 0
    for labels in itertools.combinations_with_replacement(range(3), labelled):
        joint = estimate_joint(
            ["x"] * (labelled + 2), [*labels, None, None], labels=range(3), estimator="minimax"
        )
        probability = stats.multinomial.pmf(np.bincount(labels, minlength=3), labelled, truth)
        risk += probability * sum((joint.probability("x", y) - truth[y]) ** 2 for y in range(3))
    assert risk == pytest.approx((1 - 1 / 3) / (math.sqrt(labelled) + 1) ** 2)


def convert_to_strings(values):
    return [None if value is None else str(value) for value in values]


LAYOUTS = {
    "text": convert_to_strings,
    "mixed": lambda values: [str(v) if i % 2 and v else v for i, v in enumerate(values)],
    "generator": iter,
    "numpy with NaN": lambda values: np.array(values, float),
    "pandas": lambda values: pd.Series(values, index=range(10, 0, -1)),
    "categorical": lambda values: pd.Series(convert_to_strings(values), dtype="category"),
    "polars": lambda values: pl.Series(convert_to_strings(values)),
    "polars categorical": lambda values: pl.Series(convert_to_strings(values), dtype=pl.Categorical),
    "sliced": lambda values: pa.array(["pad", *convert_to_strings(values)], pa.binary())[1:],
    "chunked": lambda values: pa.chunked_array([values[:3], [], values[3:]], pa.int16()),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "stream": lambda values: pa.table({"column": values}).to_reader(4),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_table(layout):
    expected = list_rows(estimate_joint(X, Y))
    assert list_rows(estimate_joint(layout(X), Y)) == expected
    assert list_rows(estimate_joint(LAYOUTS["chunked"](X), layout(Y))) == expected


def test_bytes_that_are_not_text_stay_distinct():
    joint = estimate_joint([b"\xff", b"\xfe", b"\xff"], [b"\x80", "ok", None], estimator="empirical")
    assert joint.probability(b"\xff", b"\x80") == 2 / 3
    assert {row["x"] for row in list_rows(joint)} == {b"\xff", b"\xfe"}


@pytest.mark.parametrize("batch_size", [9_999, 600_000])
def test_a_large_stream_matches_a_plain_count(batch_size):
    rng = np.random.default_rng(0)
    x, y, is_unlabelled = (
        rng.zipf(1.2, 600_000) % 50_000,
        rng.integers(9, size=600_000),
        rng.random(600_000) < 0.3,
    )
    counter = JointCounter()
    for start in range(0, len(x), batch_size):
        counter.update(
            x[start : start + batch_size], pa.array(y, mask=is_unlabelled)[start : start + batch_size]
        )
    table = (
        pl.from_arrow(counter.estimate(estimator="minimax").table())
        .cast({"x": str, "y": str})
        .cast({"x": int, "y": int})
    )
    pairs, labelled = (
        Counter(zip(x[~is_unlabelled].tolist(), y[~is_unlabelled].tolist(), strict=True)),
        np.bincount(x[~is_unlabelled]),
    )
    seen = table.drop_nulls()
    assert {(x, y): events for x, y, events, *_ in seen.rows()} == pairs
    m = labelled[seen["x"]]
    expected = np.bincount(x)[seen["x"]] / len(x) * (seen["events"].to_numpy() + m**0.5 / 9) / (m + m**0.5)
    np.testing.assert_allclose(seen["probability"], expected)
    assert (table["labels"] * table["probability"]).sum() == pytest.approx(1)


def test_memory_is_proportional_to_the_pairs_and_not_the_grid():
    estimate_joint(X, Y).table()
    values = np.arange(100_000)
    tracemalloc.start()
    table = estimate_joint(values, values).table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 200_000
    assert peak < 400 * len(values)


def test_an_estimate_does_not_change_with_later_events():
    counter = JointCounter()
    counter.update(X, Y)
    earlier = counter.estimate()
    counter.update([7, 10], [200, 418])
    assert counter.estimate().probability(10, 418) > 0
    assert earlier.probability(10, 418) == 0
    assert list_rows(earlier) == list_rows(estimate_joint(X, Y))


@pytest.mark.parametrize(("labels", "undeclared"), [([200, "404", 500, 503, 503], 0), (4, 1 / 12)])
def test_declared_labels_get_their_share(labels, undeclared):
    joint = estimate_joint(X, Y, labels=labels, estimator="minimax")
    assert joint.labels == 4
    assert joint.conditional(7, 503) == pytest.approx(1 / 12)
    assert joint.conditional(7, 999) == pytest.approx(undeclared)


@pytest.mark.parametrize(
    ("estimator", "seen", "unseen"),
    [
        ("laplace", 4 / 7, 1 / 7),
        ("krichevsky-trofimov", 7 / 11, 1 / 11),
        ("empirical", 3 / 4, 0),
        (add_constant(2), 5 / 10, 2 / 10),
        (lambda counts, events, labels: counts**2 + 1, 10 / 13, 1 / 13),
    ],
)
def test_other_estimators(estimator, seen, unseen):
    joint = estimate_joint(X, Y, estimator=estimator)
    assert (joint.conditional(7, 200), joint.conditional(7, 404)) == pytest.approx((seen, unseen))
    assert joint.conditional(9, 200) == 1 / 3


def test_the_default_implies_the_true_share_of_a_rare_label():
    generator = np.random.default_rng(0)
    paths = generator.zipf(1.1, 200_000) % 20_000
    statuses = generator.choice([200, 301, 404, 500], len(paths), p=[0.9, 0.05, 0.045, 0.005])
    joint = estimate_joint(paths, pa.array(statuses, mask=generator.random(len(paths)) > 0.02))
    table = pl.from_arrow(joint.table())
    assert table["probability"].sum() == pytest.approx(1)
    assert table.filter(y="500")["probability"].sum() == pytest.approx(0.005, abs=0.003)


@pytest.mark.parametrize(("seen_count", "label_count"), [(3, 3), (3, 5), (30, 32)])
def test_pooled_conditionals_match_the_formula_and_the_table(seen_count, label_count):
    x = [0] * 20 + [1] * seen_count + [2]
    y = [0] * 19 + [1, *range(seen_count), None]
    joint, pairs = estimate_joint(x, y, labels=range(label_count)), Counter(zip(x, y, strict=True))
    for value, labelled in enumerate((20, seen_count, 0)):
        pooled = (np.bincount(y[:-1], minlength=label_count) + 1 / label_count) / len(y)
        root, counts = (
            math.sqrt(labelled) or 1,
            np.array([pairs[value, label] for label in range(label_count)]),
        )
        expected = (counts + root * pooled) / (labelled + root)
        assert [joint.conditional(value, label) for label in range(label_count)] == pytest.approx(expected)
        rows = [row for row in list_rows(joint) if row["x"] == str(value)]
        assert sum(row["labels"] for row in rows) == label_count
        assert sum(row["labels"] * row["conditional"] for row in rows) == pytest.approx(1)
        assert all(row["conditional"] == pytest.approx(expected[int(row["y"])]) for row in rows if row["y"])


@pytest.mark.parametrize("split", [0, 3, 6])
def test_merged_and_unpickled_counters_equal_one_pass(split):
    first, second = JointCounter(), JointCounter()
    first.update(X[:split], Y[:split])
    second.update(X[split:], Y[split:])
    earlier, earlier_rows = second.estimate(), list_rows(second.estimate())
    second.merge(pickle.loads(pickle.dumps(first)))
    assert list_rows(second.estimate()) == list_rows(estimate_joint(X, Y))
    assert list_rows(earlier) == earlier_rows
    restored = pickle.loads(pickle.dumps(second))
    restored.update(X, Y)
    assert list_rows(restored.estimate()) == list_rows(second.merge(second).estimate())
    assert restored.estimate().events == 16


def test_without_labels_only_the_marginal_is_known():
    joint = estimate_joint(["a", "b"], [None, None])
    assert (joint.marginal("a"), joint.probability("a", "ok"), len(joint.table())) == (0.5, 0, 0)
    assert estimate_joint(["a", "b"], [None, None], labels=["ok", "bad"]).probability("a", "ok") == 0.25


def test_an_empty_input_gives_an_empty_table():
    joint = estimate_joint([], [])
    assert (joint.events, joint.probability("a", "b"), len(joint.table())) == (0, 0, 0)


def test_columns_of_unequal_length_count_nothing():
    counter = JointCounter()
    with pytest.raises(InputError, match="x has 2 rows and y has 1"):
        counter.update([1, 2], [1])
    assert counter.estimate().events == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate_joint(iter([1, 2]), iter([1])), "y ended before x"),
        (lambda: estimate_joint("ab", "cd"), "not a single str"),
        (lambda: estimate_joint(pa.table({"a": [1], "b": [2]}), [1]), "one column each"),
        (lambda: estimate_joint(X, Y, labels=[200, 404]), "'500' occurs but is not among"),
        (lambda: estimate_joint(X, Y, labels=2), "the 3 seen"),
        (lambda: estimate_joint(X, Y, estimator="best"), "one of pooled, minimax"),
        (lambda: estimate_joint(X, Y, estimator=lambda counts, *_: -counts).table(), "not negative"),
        (lambda: estimate_joint(X, Y, estimator=lambda counts, *_: 0 * counts).table(), "weight 0"),
        (lambda: estimate_joint(X, Y).probability(7, None), "marginal"),
        (lambda: JointCounter().merge(3), "must be a JointCounter"),
        (lambda: add_constant(-1), "not negative"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
