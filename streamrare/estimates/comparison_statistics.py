"""Two-sample statistics on the joint counts and block incidences of symbols.

If two samples have one source, a symbol's c events split as Binomial(c, n₂ / (n₁ + n₂)). Real events come in
bursts, which that law ignores, so the unit of evidence here is the block of consecutive events.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

type Float64Array = NDArray[np.float64]

_PERMUTATION_COUNT = 3999
_MAX_TESTED_SYMBOLS = 50_000
_DEPENDENT_LAG = 2
"""Blocks this close may share a burst, so their similarity is no evidence."""
_MIN_BURST_SIZE = 1.5
_MIN_ASSUMED_BURST_SIZE = 12
_MAX_SHARE_DRIFT = 0.35
"""The relative standard deviation of a frequent symbol's share, in an alphabet of mostly rare ones."""
_MIN_BLOCK_COUNT = 4
_MAX_BLOCK_COUNT = 64


@dataclass(frozen=True)
class JointCounts:
    """Column 0 of `counts` and `marks` is the first sample, and column 1 the second. Rows are symbols."""

    counts: Float64Array
    marks: NDArray[np.uint32]
    """Bit i is set if the symbol occurs in the sample's block i."""
    block_events: tuple[Float64Array, Float64Array]
    """The events in each block, by bit. A block may be empty."""
    sampling_rate: float
    has_arrival_order: bool

    @cached_property
    def sample_events(self) -> Float64Array:
        return np.array([events.sum() for events in self.block_events])

    @cached_property
    def shares(self) -> Float64Array:
        return self.sample_events / self.sample_events.sum()

    @cached_property
    def totals(self) -> Float64Array:
        return self.counts[:, 0] + self.counts[:, 1]

    @cached_property
    def burst_marks(self) -> NDArray[np.uint32]:
        """`marks`, except that for a symbol in few blocks a run of them is one burst, in its first block."""
        is_sparse = 4 * np.bitwise_count(self.marks).sum(axis=1, keepdims=True) <= len(self.block_sizes)
        return np.where(is_sparse, self.marks & ~(self.marks << 1), self.marks)

    @cached_property
    def incidences(self) -> NDArray[np.intp]:
        """The number of `burst_marks` of each symbol, in both samples."""
        return np.bitwise_count(self.burst_marks).sum(axis=1, dtype=np.intp)

    @cached_property
    def block_sizes(self) -> Float64Array:
        """The events in each non-empty block of both samples."""
        return np.concatenate([events[events > 0] for events in self.block_events])

    @cached_property
    def is_second(self) -> NDArray[np.bool_]:
        """For each of `block_sizes`, whether it belongs to the second sample."""
        return np.arange(len(self.block_sizes)) >= np.count_nonzero(self.block_events[0])

    @cached_property
    def is_ordered(self) -> bool:
        """False for pre-aggregated or sorted input, whose blocks say nothing about bursts.

        There a symbol's blocks are contiguous and few, although it recurs in the other sample.
        """
        if not self.has_arrival_order or min(map(np.count_nonzero, self.block_events)) < _MIN_BLOCK_COUNT:
            return False
        run_counts = np.bitwise_count(self.marks & ~(self.marks << 1))
        shared_count = np.count_nonzero(self.counts.all(axis=1))
        repeated_counts = np.count_nonzero(self.counts > 1, axis=0)
        recurrence_counts = np.count_nonzero(run_counts > 1, axis=0)
        is_partitioned = np.bitwise_count(self.marks).sum(axis=0) < np.count_nonzero(self.marks, axis=0) + 20
        is_sorted = is_partitioned & (recurrence_counts == 0) & (repeated_counts > 0)
        return not (is_sorted.any() and shared_count > 0.1 * repeated_counts.min())

    @cached_property
    def burst_size(self) -> float:
        """The mean size of the burst that a random event belongs to, from symbols in few blocks."""
        event_count = weighted_size = 1.0
        for side, events in enumerate(self.block_events if self.is_ordered else ()):
            incidences, counts = np.bitwise_count(self.marks[:, side]), self.counts[:, side]
            is_sparse = (incidences > 0) & (2 * incidences <= np.count_nonzero(events))
            burst_counts = solve_rates(events[events > 0])[incidences[is_sparse]] * events.sum()
            event_count += counts[is_sparse].sum()
            weighted_size += (counts[is_sparse] ** 2 / burst_counts).sum()
        return max(1.0, weighted_size / event_count)

    def unpack_marks(self, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return whether each symbol of `rows` occurs in each of `block_sizes`."""
        sides = enumerate(self.block_events)
        return (
            np.hstack(
                [self.burst_marks[rows, side, None] >> np.flatnonzero(events) & 1 for side, events in sides]
            )
            > 0
        )


def solve_rates(block_sizes: Float64Array) -> Float64Array:
    """Return, at index m, the Poisson rate per event at which a symbol is expected in m blocks."""
    targets = np.arange(len(block_sizes) + 1).clip(max=len(block_sizes) - 0.5)
    rates: Float64Array = targets / block_sizes.sum()
    for _ in range(60):  # Newton's method, which rises monotonically on this concave function
        absences = np.exp(-np.outer(rates, block_sizes))
        rates += (targets - (1 - absences).sum(axis=1)) / (absences @ block_sizes)
    return rates


def _sum_odds_products(odds: Float64Array) -> Float64Array:
    """Return, at index m, the sum of the products of `odds` over all sets of m non-adjacent blocks."""
    current: Float64Array = np.eye(1, _MAX_BLOCK_COUNT + 1)[0]
    previous = current
    for block_odds in odds:
        previous, current = current, current + block_odds * np.roll(previous, 1)
    return current


def compute_expected_exclusive(joint: JointCounts) -> tuple[float, float]:
    """Return how many symbols one source would put only in the first sample, and only in the second."""
    if joint.burst_size < _MIN_BURST_SIZE:
        first, second = ((share**joint.totals).sum() for share in joint.shares)
        return first / joint.sampling_rate, second / joint.sampling_rate
    symbol_counts, expected = np.bincount(joint.incidences), np.zeros(2)
    for incidence, rate in enumerate(solve_rates(joint.block_sizes)[: len(symbol_counts)]):
        if incidence:
            # Given the incidence, a set of blocks has a probability proportional to the product of its odds.
            odds = np.expm1((rate * joint.block_sizes).clip(max=15))
            first, second = (_sum_odds_products(odds[side]) for side in (~joint.is_second, joint.is_second))
            total = np.convolve(first, second)[incidence]
            if total > 0:
                expected += symbol_counts[incidence] * np.array([first[incidence], second[incidence]]) / total
    return expected[0] / joint.sampling_rate, expected[1] / joint.sampling_rate


def compute_rarefied_distinct(joint: JointCounts) -> float:
    """Return the distinct symbols of the first sample, cut to the size of the second if that is smaller."""
    events, counts = joint.block_events[0], joint.counts[:, 0]
    if joint.burst_size >= _MIN_BURST_SIZE:
        incidences = np.bitwise_count(joint.burst_marks[:, 0])
        burst_counts = solve_rates(events[events > 0])[incidences] * events.sum()
        counts = np.where(incidences < np.count_nonzero(events), np.minimum(counts, burst_counts), counts)
    omitted_share = max(0, 1 - joint.sample_events[1] / joint.sample_events[0])
    return float((1 - omitted_share**counts).sum() / joint.sampling_rate)


def compute_divergence(joint: JointCounts) -> float:
    """Estimate the Henze-Penrose divergence: the deficit of same-symbol pairs of events across the samples.

    Symbols that occur in one burst have no such pair, and are pooled into one symbol.
    """
    is_sparse = (joint.burst_size >= _MIN_BURST_SIZE) & (joint.incidences < len(joint.block_sizes))
    burst_counts = np.where(is_sparse, joint.incidences, joint.totals)
    is_single = burst_counts == 1
    counts = np.vstack([joint.counts[~is_single], joint.counts[is_single].sum(axis=0)])
    burst_counts = np.append(burst_counts[~is_single], is_single.sum())
    counts, burst_counts = counts[burst_counts > 1], burst_counts[burst_counts > 1]
    if not len(counts):
        return 0.0
    pair_weight = (counts.prod(axis=1) / counts.sum(axis=1) / (1 - 1 / burst_counts)).sum()
    return float(np.clip(1 - pair_weight / (counts.sum() * joint.shares.prod()), 0, 1))


def compute_split_p_value(joint: JointCounts) -> float:
    """Pearson's test of the binomial split, for independent events."""
    is_repeated, variance = joint.totals > 1, joint.shares.prod()
    totals = joint.totals[is_repeated]
    if not len(totals):
        return 1.0
    statistic = ((joint.counts[is_repeated, 1] - totals * joint.shares[1]) ** 2 / (totals * variance)).sum()
    # The gamma distribution with the statistic's exact mean and variance.
    scale = (2 + (1 - 6 * variance) / (totals * variance)).mean()
    return float(special.gammaincc(len(totals) / scale, statistic / scale))


def compute_frequency_p_value(joint: JointCounts) -> float:
    """Simes's test that no symbol which is in most blocks of a sample has changed its share.

    The bursts of such a symbol cannot be seen in its marks, so its variance is assumed to be high.
    """
    block_counts = np.array(list(map(np.count_nonzero, joint.block_events)))
    is_frequent = (4 * np.bitwise_count(joint.marks) >= 3 * block_counts).any(axis=1)
    if not is_frequent.any():
        return 1.0
    totals, share = joint.totals[is_frequent], joint.shares[1]
    counts, expected = joint.counts[is_frequent], np.outer(totals, joint.shares)
    deviances = 2 * special.xlogy(counts, counts / expected).sum(axis=1)
    burst_size = 2 * max(joint.burst_size, _MIN_ASSUMED_BURST_SIZE)  # doubled for heavy-tailed bursts
    drift = _MAX_SHARE_DRIFT * (1 - is_frequent.mean())
    dispersions = burst_size + drift**2 * totals * share * (1 - share)
    p_values = np.sort(special.chdtrc(1, deviances.clip(0) / dispersions))
    return float((p_values * len(p_values) / np.arange(1, len(p_values) + 1)).min())


def compute_richness_p_value(joint: JointCounts) -> float:
    """Welch's test that both samples bring as many symbols per event, each symbol split by its events."""
    weights = joint.counts / joint.totals[:, None]
    means = weights.sum(axis=0) / joint.sample_events
    binomial_variance = (1 / joint.totals).sum() / joint.sample_events.prod()
    variance, degrees_of_freedom = binomial_variance, 1e6
    if joint.is_ordered:
        variances, block_counts = np.zeros(2), np.zeros(2)
        for side, events in enumerate(joint.block_events):
            marks, blocks = joint.marks[:, side], np.flatnonzero(events)
            shares = weights[:, side] / np.bitwise_count(marks).clip(1)
            residuals = (
                np.array([shares @ (marks >> block & 1) for block in blocks]) - means[side] * events[blocks]
            )
            residuals = np.add.reduceat(
                residuals, np.arange(0, len(blocks) - 1, 2)
            )  # neighbours are dependent
            block_counts[side] = len(residuals)
            variances[side] = residuals.var(ddof=1) * len(residuals) / events.sum()
        # The smaller sample may have missed the bursts that the larger one shows.
        variances = np.maximum(variances, variances[joint.sample_events.argmax()]) / joint.sample_events
        # Spreading a symbol evenly over its blocks hides the variance of the frequent ones.
        is_frequent = joint.incidences > 2
        hidden = np.minimum(
            joint.burst_size / joint.totals[is_frequent], 1 / joint.incidences[is_frequent]
        ).sum()
        variance = max(variances.sum() + hidden / joint.sample_events.prod(), binomial_variance)
        degrees_of_freedom = variance**2 / ((variances**2 / (block_counts - 1)).sum() + variance**2 / 1e6)
    return float(2 * special.stdtr(degrees_of_freedom, -abs(means[1] - means[0]) / np.sqrt(variance)))


def compute_membership_p_value(joint: JointCounts) -> float:
    """A permutation test that blocks share more symbols within their sample than with the other one."""
    block_count = len(joint.block_sizes)
    incidences = np.bitwise_count(joint.marks).sum(axis=1)
    is_tested = (joint.incidences > 1) & (incidences < block_count)
    smaller, larger = sorted(events.max() for events in joint.block_events)
    if larger > 1.5 * smaller:  # leave out the symbols that are in most large blocks and few small ones
        is_tested &= solve_rates(joint.block_sizes)[incidences] * larger < np.log(2)
    rows = np.flatnonzero(is_tested)
    rows = rows[:: -(-len(rows) // _MAX_TESTED_SYMBOLS) or 1]
    incidences, residuals = incidences[rows], joint.unpack_marks(rows).astype(float)
    # Blocks of one size resemble each other by their size alone, so compare symbols of equal incidence.
    for incidence in np.unique(incidences):
        residuals[incidences == incidence] -= residuals[incidences == incidence].mean(axis=0)
    residuals /= np.sqrt((residuals**2).sum(axis=1, keepdims=True)) + 1e-12
    residuals /= np.sqrt((residuals**2).sum(axis=0)) + 1e-12
    indices = np.arange(block_count)
    lags = abs(indices[:, None] - indices)
    similarities = residuals.T @ residuals
    # Similarity that only decays with the distance between blocks is turnover within one source.
    lag_means = np.bincount(lags.ravel(), similarities.ravel()) / np.bincount(lags.ravel())
    similarities = (similarities - lag_means[lags]) * (lags > _DEPENDENT_LAG)
    labels = np.tile(joint.is_second - joint.is_second.mean(), (1 + _PERMUTATION_COUNT, 1))
    labels[1:] = np.random.default_rng(0).permuted(labels[1:], axis=1)
    statistics = ((labels @ similarities) * labels).sum(axis=1)
    return float(np.mean(statistics >= statistics[0] - 1e-12))


def compute_p_value(joint: JointCounts, growth_score: float) -> float:
    """Return the p-value of "one source": the tests above and the growth score, by Bonferroni's method.

    The score sees an explosion that fills too few blocks for the other tests. Its null distribution has heavy
    tails, so it is read as Student's t with 3 degrees of freedom.
    """
    tests = [compute_richness_p_value]
    tests += (
        [compute_frequency_p_value, compute_membership_p_value]
        if joint.is_ordered
        else [compute_split_p_value]
    )
    p_values = [float(special.stdtr(3, -growth_score)), *(test(joint) for test in tests)]
    return min(1.0, len(p_values) * min(p_values))
