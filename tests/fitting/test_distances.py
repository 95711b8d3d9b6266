import math

import numpy as np
import pytest
from scipy import stats

from streamrare import Fingerprint, MixingMeasure, kolmogorov_smirnov, wasserstein
from streamrare.errors import InputError

CELLS = np.arange(700)


def draw_distribution(rng, kind):
    """A law and its distribution function at every cell."""
    if kind is MixingMeasure:
        measure = MixingMeasure.from_weights(np.exp(rng.uniform(-3, 6, 3)), rng.random(3))
        return measure, stats.poisson.cdf(CELLS[:, None], measure.atoms) @ measure.weights
    counts = np.ceil(np.exp(rng.uniform(-1, 6, 8))).astype(int)
    others_like_each_event = counts.repeat(counts) - 1
    fingerprint = Fingerprint(dict(zip(*np.unique(counts, return_counts=True), strict=True)))
    return fingerprint, (others_like_each_event <= CELLS[:, None]).mean(axis=1)


@pytest.mark.parametrize("first", [Fingerprint, MixingMeasure])
@pytest.mark.parametrize("second", [Fingerprint, MixingMeasure])
def test_kolmogorov_smirnov_is_the_largest_gap_over_all_cells(first, second):
    rng = np.random.default_rng(0)
    for _ in range(20):
        (one, one_cdf), (other, other_cdf) = draw_distribution(rng, first), draw_distribution(rng, second)
        assert kolmogorov_smirnov(one, other) == pytest.approx(np.abs(one_cdf - other_cdf).max(), abs=1e-12)


def test_huge_rates_cost_no_more_than_small_ones():
    near, far = MixingMeasure.from_weights([1e12], [1]), MixingMeasure.from_weights([1e12 + 1e6], [1])
    assert kolmogorov_smirnov(near, far) == pytest.approx(math.erf(0.5 / math.sqrt(2)), abs=1e-4)
    assert kolmogorov_smirnov(Fingerprint({10**12: 1}), near) == pytest.approx(0.5, abs=1e-5)


def test_wasserstein_is_mass_times_distance_moved():
    first, second = (
        MixingMeasure.from_weights([1, 4], [0.5, 0.5]),
        MixingMeasure.from_weights([1, 2, 4], [0.25, 0.5, 0.25]),
    )
    assert wasserstein(first, second) == pytest.approx(0.25 * 1 + 0.25 * 2)


@pytest.mark.parametrize("distance", [wasserstein, kolmogorov_smirnov])
@pytest.mark.parametrize("other", [MixingMeasure(np.empty(0), np.empty(0)), Fingerprint(), [1.0]])
def test_an_empty_distribution_or_a_wrong_type_is_refused(distance, other):
    with pytest.raises(InputError, match="distance is between"):
        distance(MixingMeasure.from_weights([1], [1]), other)
