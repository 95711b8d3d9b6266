from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from streamrare.counting.budget import MemoryBudget
from streamrare.counting.hashing import hash_symbols
from streamrare.counting.overlap import join_counters
from streamrare.counting.total_series import TotalSeries


def count_symbols(symbols, cap=1 << 30):
    series = TotalSeries(MemoryBudget(cap))
    series.count_keys(hash_symbols(pa.array(symbols, pa.int64())))
    return series.counter


def compute_joint_fingerprint(overlap):
    cells = Counter()
    for counts, weight in zip(overlap.counts.T.tolist(), overlap.weights, strict=True):
        cells[tuple(counts)] += weight
    return cells


@pytest.mark.parametrize("sizes", [(5000, 3000), (0, 40), (0, 0)])
def test_the_joint_fingerprint_matches_a_recount(sizes):
    rng = np.random.default_rng(0)
    samples = [rng.zipf(1.3, size) % 4000 for size in sizes]
    first, second = (Counter(sample.tolist()) for sample in samples)
    overlap = join_counters(*map(count_symbols, samples))
    assert compute_joint_fingerprint(overlap) == Counter((first[s], second[s]) for s in first | second)
    assert overlap.block_events.sum(axis=1).tolist() == list(sizes)
    assert np.bitwise_count(overlap.marks[0]).sum() == len(
        {(s, index // 256) for index, s in enumerate(samples[0])}
    )


def test_sampled_counters_join_at_the_lower_threshold_and_keep_their_heavy_hitters():
    first = count_symbols(np.r_[np.arange(400_000), np.arange(-9, 0).repeat(5000)], 1 << 20)
    second = count_symbols(np.r_[np.arange(300_000, 500_000), np.arange(-9, 0).repeat(2000)], 2 << 20)
    overlap = join_counters(first, second)
    cells = compute_joint_fingerprint(overlap)
    assert overlap.sampling_rate == first.fingerprint.sampling_rate < second.fingerprint.sampling_rate < 1
    assert [cells[1, 0], cells[1, 1], cells[0, 1]] == pytest.approx([300_000, 100_000, 100_000], rel=0.05)
    assert overlap.counts[:, overlap.weights == 1] == pytest.approx(np.tile([[5000], [2000]], 9), rel=0.01)
