import math

import pytest

from streamrare import MixingMeasure, Taper
from streamrare.errors import InputError
from streamrare.estimates.taper import compute_lemma_support

TWO_RATES = MixingMeasure.from_weights([0.5, 2], [0.5, 0.5])
SCHEDULES = [Taper(), Taper(rate=0.25), Taper(lower=0.1), Taper(upper=9), Taper(0.1, 9), Taper(0.1, 9, 0.25)]


@pytest.mark.parametrize(
    ("taper", "quantity", "interval"),
    [
        (Taper(0.5, 2), "alphabet", (0.5, 2)),
        (Taper(0.5, 2, rate=0.25), "other", (0.5, 2)),
        (Taper(rate=0.25), "entropy", (0.01, 100)),
        (Taper(rate=0.25), "alphabet", (0.1, 10)),
        (Taper(rate=0.25), "other", (1 / 73.108, 73.108)),
        (Taper(), "entropy", (1 / 73.108, 73.108)),
        (Taper(lower=0.5, rate=0.25), "entropy", (0.5, 100)),
        (Taper(upper=2, rate=0.25), "entropy", (0.01, 2)),
        (Taper(lower=500), "entropy", (500, 500)),
        (Taper(upper=0.001), "entropy", (0.001, 0.001)),
    ],
)
def test_the_interval_at_a_hundred_million_events(taper, quantity, interval):
    assert taper.compute_bounds(10**8, quantity) == pytest.approx(interval, rel=1e-4)


def compute_power_means(low, high, q):
    rates = [min(max(rate, low), high) for rate in (0.5, 2)]
    return [(sum(rate**p for rate in rates) / 2) ** (1 / p) for p in (-q, q)]


def test_the_lemma_and_each_of_its_remarks():
    n, s = 10**6, 0.25
    q = math.log(n) / math.log(math.log(n))
    bound = n ** (s / (2 * q))
    unknown_rate_bound = n ** (1 / (q * math.sqrt(math.log(math.log(n)))))
    expected = {
        Taper(rate=s): compute_power_means(1 / bound, bound, q),
        Taper(0.4, 3, s): compute_power_means(0.4, 3, s / 2 * math.log(n) / math.log(3 / 0.4)),
        Taper(lower=0.4, rate=s): compute_power_means(0.4, bound, q),
        Taper(upper=3, rate=s): compute_power_means(1 / bound, 3, q),
        None: compute_power_means(1 / unknown_rate_bound, unknown_rate_bound, q),
    }
    for taper, bounds in expected.items():
        assert compute_lemma_support(TWO_RATES, n, taper) == pytest.approx(bounds)
    assert compute_lemma_support(TWO_RATES, n, Taper(rate=s)) == pytest.approx((0.82, 1.23), abs=0.01)


@pytest.mark.parametrize("taper", SCHEDULES)
def test_the_lemma_tends_to_the_support_from_inside(taper):
    lower, upper = compute_lemma_support(TWO_RATES, 10**1000, taper)
    assert 0.5 <= lower < 0.51
    assert 1.97 < upper <= 2


@pytest.mark.parametrize("taper", [*SCHEDULES, Taper(2, 2), Taper(2, 2 + 1e-12), Taper(lower=1e6)])
@pytest.mark.parametrize("events", [0, 1, 2, 3, 15, 16, 2**62])
def test_bounds_are_finite_and_ordered_for_any_sample(taper, events):
    lower, upper = compute_lemma_support(MixingMeasure.from_weights([0, 1e15], [1, 1]), events, taper)
    assert 0 < lower <= upper < math.inf
    low, high = taper.compute_bounds(events, "alphabet")
    assert 0 < low <= high < math.inf


@pytest.mark.parametrize(
    "known",
    [
        {"lower": 0},
        {"upper": math.inf},
        {"rate": math.nan},
        {"rate": 2},
        {"lower": "1"},
        {"lower": 3, "upper": 2},
    ],
)
def test_an_invalid_taper_is_refused(known):
    with pytest.raises(InputError, match="A taper's"):
        Taper(**known)


def test_an_unknown_quantity_is_refused():
    with pytest.raises(InputError, match="alphabet, entropy, other"):
        Taper().compute_bounds(10, "size")
