import numpy as np
import pyarrow as pa
import pytest

from streamrare.alerts.explanation import find_conditions, find_dominant_shape

SERVICES = np.array(["cart", "search", "billing", "catalog"])


def draw_rows(rng, row_count, **overrides):
    service = overrides.get("service", rng.choice(SERVICES, row_count))
    service = np.broadcast_to(service, row_count)
    columns = {
        "service": service,
        "version": [f"{name}-1.0" for name in service],
        "pod": [f"{name}-{rng.integers(3)}" for name in service],
        "status": rng.choice(["200", "404", "500"], row_count, p=[0.9, 0.05, 0.05]),
        "client": [f"10.0.{high}.{low}" for high, low in rng.integers(0, 256, (row_count, 2))],
        "region": rng.choice(["eu", "us"], row_count),
    } | overrides
    return pa.record_batch(
        {name: np.broadcast_to(values, row_count).tolist() for name, values in columns.items()}
    )


def list_pairs(conditions):
    return [(condition.field, condition.value) for condition in conditions]


@pytest.mark.parametrize("row_count", [0, 3, 10, 200])
def test_samples_of_one_source_have_no_conditions(rng, row_count):
    results = [find_conditions(draw_rows(rng, row_count), draw_rows(rng, 100)) for _ in range(30)]
    assert results == [[]] * 30


def test_shares_are_those_of_the_two_samples(rng):
    target, baseline = draw_rows(rng, 100, status=["404"] * 70 + ["200"] * 30), draw_rows(rng, 500)
    [condition] = find_conditions(target, baseline)
    assert (condition.field, condition.value, condition.share) == ("status", "404", 0.7)
    assert condition.baseline_share == baseline["status"].to_pylist().count("404") / 500


def test_equivalent_conditions_and_refinements_are_dropped(rng):
    conditions = find_conditions(draw_rows(rng, 200, service="cart"), draw_rows(rng, 400))
    assert list_pairs(conditions) == [("service", "cart")]


def test_new_version_comes_before_its_service(rng):
    conditions = find_conditions(draw_rows(rng, 200, service="cart", version="cart-2.0"), draw_rows(rng, 400))
    assert list_pairs(conditions) == [("version", "cart-2.0"), ("service", "cart")]


def test_two_separate_causes_are_both_named(rng):
    target = draw_rows(rng, 100, client=["192.0.2.1"] * 60 + ["192.0.2.2"] * 40)
    assert list_pairs(find_conditions(target, draw_rows(rng, 400))) == [
        ("client", "192.0.2.1"),
        ("client", "192.0.2.2"),
    ]


def test_excluded_fields_times_and_secrets_are_not_conditions(rng):
    target = draw_rows(
        rng, 100, status="404", time="27/Mar/2016:11:00:03 +0000", ts="1459076403", password="hunter2"
    )
    assert find_conditions(target, draw_rows(rng, 400), excluded_fields=["status"]) == []


def test_values_are_redacted(rng):
    target = draw_rows(rng, 100, referrer="https://example.org/login?token=hunter2")
    assert list_pairs(find_conditions(target, draw_rows(rng, 400))) == [
        ("referrer", "https://example.org/login?token=")
    ]


@pytest.mark.parametrize(
    ("field", "values", "expected"),
    [
        ("level", ["error", "info", "warn"], True),
        ("peer", ["10.0.0.1", "10.0.0.2", "10.0.0.3"], False),
        ("user", ["ann", "bob", "eve"], False),
        ("tenant", [f"tenant-{index}" for index in range(100)], False),
    ],
)
def test_only_small_impersonal_fields_are_enumerations(rng, field, values, expected):
    target, baseline = (
        draw_rows(rng, 50, **{field: values[0]}),
        draw_rows(rng, 400, **{field: rng.choice(values, 400)}),
    )
    assert [condition.is_enumeration for condition in find_conditions(target, baseline)] == [expected]


def test_nulls_and_other_column_types_are_accepted():
    target = pa.record_batch({"code": pa.array([7, 7, 7, None] * 10), "flag": pa.nulls(40)})
    baseline = pa.record_batch({"code": pa.array(["1", "2"] * 50).dictionary_encode()})
    [condition] = find_conditions(target, baseline)
    assert (condition.value, condition.share, condition.baseline_share) == ("7", 0.75, 0)


def test_mixed_values_have_no_dominant_shape():
    assert find_dominant_shape(["17", "/orders/17", "10.0.0.1"]) is None
    assert find_dominant_shape([]) is None
