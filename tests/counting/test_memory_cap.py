import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from streamrare import estimate
from streamrare.counting.budget import MemoryBudget
from streamrare.counting.hashing import hash_symbols
from streamrare.counting.total_series import TotalSeries
from streamrare.simulate import Source


def count_total(symbols, budget):
    series = TotalSeries(budget)
    series.count_keys(hash_symbols(pa.array(symbols)))
    assert series.estimate_bytes() <= budget.used_bytes <= budget.cap
    return series.counter


def test_memory_stays_flat_under_endless_churn(create_driver):
    driver, sizes = create_driver(window=10, remember=50), []
    for index in range(1500):
        driver.count_rows(np.arange(200 * index, 200 * index + 300), index)
        sizes.append(driver.budget.used_bytes)
    assert max(sizes[750:]) <= max(sizes[:750]) < 1 << 20


@pytest.mark.parametrize("frequent_from", [0, 0.5])
def test_a_capped_total_keeps_alphabet_and_entropy(frequent_from):
    rng = np.random.default_rng(2)
    symbols = rng.integers(1, 500_001, 2_000_000)
    symbols[(rng.random(len(symbols)) < 0.3) & (np.arange(len(symbols)) >= frequent_from * len(symbols))] = 0
    share = np.mean(symbols == 0)
    fingerprint = count_total(symbols, MemoryBudget(2 << 20)).fingerprint
    result = estimate(fingerprint)
    assert result.sampling_rate < 0.2
    assert result.alphabet == pytest.approx(500_000, rel=0.03)
    entropy = -share * np.log(share) - (1 - share) * np.log((1 - share) / 500_000)
    assert result.entropy == pytest.approx(entropy, abs=0.05)
    assert max(fingerprint) == pytest.approx(np.sum(symbols == 0), rel=0.001)


def test_a_capped_skewed_total_keeps_its_entropy():
    source = Source.zipf(1_000_000)
    symbols = source.draw(2_000_000, np.random.default_rng(3))
    result = estimate(count_total(symbols, MemoryBudget(2 << 20)))
    assert result.sampling_rate < 0.5
    assert result.distinct == pytest.approx(len(np.unique(symbols)), rel=0.02)
    assert result.entropy == pytest.approx(source.entropy, abs=0.1)


def test_sampling_ends_after_an_explosion_and_readmitted_symbols_are_not_new(create_driver):
    usual, driver = np.arange(3000), create_driver(window=4, remember=12, cap=4 << 20)
    steps = driver.count_steps(
        np.append(usual, np.arange(60_000) + 10**6 * index) if 10 <= index < 15 else usual
        for index in range(70)
    )
    assert steps[14].sampling_rate < 0.3
    assert steps[14].distinct == pytest.approx(243_000, rel=0.05)
    assert steps[14].new_symbols.new == pytest.approx(60_000, rel=0.08)
    assert [step.new_symbols.new for step in steps[15:]] == [0] * 55
    assert (steps[-1].get_snapshot().fingerprint, steps[-1].new_symbols.sampling_rate) == ({4: 3000}, 1)


def test_the_largest_series_is_reduced_first():
    budget = MemoryBudget(4 << 20)
    small, large = count_total(np.arange(5000), budget), count_total(np.arange(1_000_000), budget)
    assert small.fingerprint == {1: 5000}
    assert large.fingerprint.sampling_rate < 1


def test_sampled_counters_merge_at_the_lower_threshold():
    first = count_total(np.arange(400_000), MemoryBudget(1 << 20))
    second = count_total(np.arange(200_000, 600_000), MemoryBudget(4 << 20))
    merged = second.merge(first).fingerprint
    assert merged.sampling_rate == first.fingerprint.sampling_rate
    assert dict(merged) == pytest.approx({1: 400_000, 2: 200_000}, rel=0.03)


def test_as_many_busy_groups_as_the_cap_allows_stay_within_it(create_driver):
    """Each group has the 64 KiB that 2,000 have under 128 MiB."""
    group_count, cap, step_rows = 16, 1 << 20, 16 * 60
    create_driver(is_grouped=True, cap=cap).count_rows(
        np.arange(50_000), np.arange(50_000) // 9000, [0] * 50_000
    )
    driver = create_driver(is_grouped=True, cap=cap)
    tracemalloc.start()  # after the kernels have loaded
    try:
        for minute in range(70):
            driver.results, driver.is_new = [], []
            symbols = np.arange(step_rows) + minute * step_rows
            driver.count_rows(symbols, minute, groups=symbols % group_count)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.3 * cap
    assert sum(r.step.distinct for r in driver.results if r.step) == pytest.approx(60 * step_rows, rel=0.1)
