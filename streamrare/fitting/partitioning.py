"""The tests for input that is sorted or partitioned by symbol.

Such input confines each symbol to a few blocks, as visits to a much larger alphabet do. A partitioned
sample differs in three ways: even its most frequent symbols are confined, its incidence has a sharp upper
limit, and its counts keep their Poisson shape.
"""

import math
from enum import Enum, auto

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint
from streamrare.fitting.bursts import compute_visit_incidence
from streamrare.fitting.measure import Float64Array, compute_poisson_pmf, sum_products

_MAX_Z_SCORE = 4.0
_MIN_RETURN_SHARE = 0.05
"""With a smaller share of the symbols in several blocks, the order is close to sorted."""
_MAX_AMBIGUOUS_RETURN_SHARE = 0.4
_MIN_CONFINED_SYMBOLS = 5
_MAX_TESTED_COUNT = 500
"""The shape of the counts is tested only up to this count, which bounds the cost."""
_LOG_FACTORIALS = np.log(np.arange(_MAX_TESTED_COUNT + 1).clip(1)).cumsum()


def has_contiguous_symbols(blocks: BlockIncidence) -> bool:
    """Return whether no symbol recurs after a gap: a sorted file, or ids that are each used once."""
    incidence, block_count = blocks.incidence, len(blocks.block_events)
    if block_count < 4 or incidence[2] != blocks.adjacent:
        return False
    # A few adjacent pairs could be chance, unless there is also at most one symbol across each boundary.
    boundary_crossings = int(incidence[1:] @ np.arange(block_count))
    is_conclusive = incidence[2] >= 8 or boundary_crossings < block_count
    return bool(is_conclusive and 2 * (incidence[1] + incidence[2]) > incidence.sum())


class OrderClass(Enum):
    """The explanation of a bursty order."""

    VISITS = auto()
    AMBIGUOUS_VISITS = auto()
    """Visits are likelier, and a partition by symbol is possible."""
    TURNOVER = auto()
    """Each symbol is confined to one period: a partition, or symbols that are replaced over time."""
    PARTITION = auto()


def classify_order(fingerprint: Fingerprint, blocks: BlockIncidence) -> OrderClass:
    """Decide whether the visits or the events of a bursty sample are the independent observations."""
    if len(blocks.block_events) < 4:
        return OrderClass.VISITS
    incidence = compute_visit_incidence(blocks)
    counts, symbol_count = fingerprint.counts, fingerprint.distinct * fingerprint.sampling_rate
    mean = fingerprint.events / fingerprint.distinct
    variance = sum_products(fingerprint.symbols, (counts - mean) ** 2) / fingerprint.distinct

    # Newton's method for the zero-truncated Poisson distribution with the mean of the counts.
    rate = mean
    for _ in range(30):
        rate -= (rate + mean * math.expm1(-rate)) / (1 - mean * math.exp(-rate) + 1e-12)
    poisson_variance = max(mean * (1 + rate - mean), 1e-12)
    z_score = (variance / poisson_variance - 1) / math.sqrt((2 + 1 / poisson_variance) / symbol_count)
    return_share = float(incidence[2:].sum() / incidence.sum())
    is_confined = not blocks.incidence[math.ceil(0.8 * len(blocks.block_events)) :].any()
    is_ambiguous = False
    if z_score < _MAX_Z_SCORE:
        poisson, poisson_visits, _ = _compute_count_deviances(fingerprint, incidence, rate)
        if poisson - poisson_visits < 4:
            return OrderClass.PARTITION
        is_ambiguous = poisson - poisson_visits < 16
    elif return_share < (_MAX_AMBIGUOUS_RETURN_SHARE if is_confined else _MIN_RETURN_SHARE):
        poisson, poisson_visits, geometric_visits = _compute_count_deviances(fingerprint, incidence, rate)
        fits_poisson_visits = poisson_visits < min(2 * len(counts) + poisson / 10, poisson / 2)
        fits_geometric_visits = geometric_visits < min(2 * len(counts) + poisson / 200, poisson / 2)
        has_few_returns = return_share < _MIN_RETURN_SHARE
        # With few returns, visits imply a very large alphabet. Accept that only if they explain the counts.
        if has_few_returns and not (fits_poisson_visits or fits_geometric_visits):
            return _classify_partition(blocks)
        # Geometric counts are also those of a source with exponentially distributed rates.
        is_ambiguous = not fits_poisson_visits and (has_few_returns or not fits_geometric_visits)
    if _has_truncated_tail(incidence, fingerprint):
        return _classify_partition(blocks)
    if is_confined and _has_frequent_symbols(fingerprint, blocks):
        return OrderClass.TURNOVER
    return OrderClass.AMBIGUOUS_VISITS if is_ambiguous else OrderClass.VISITS


def _classify_partition(blocks: BlockIncidence) -> OrderClass:
    """Sorted runs repeat a symbol in distant blocks. Turnover repeats it mostly in adjacent ones."""
    return OrderClass.TURNOVER if 3 * blocks.adjacent > blocks.incidence[2] else OrderClass.PARTITION


def _has_frequent_symbols(fingerprint: Fingerprint, blocks: BlockIncidence) -> bool:
    """Return whether several symbols have enough events to make visits in every block."""
    median_count = fingerprint.counts[fingerprint.symbols.cumsum().searchsorted(fingerprint.distinct / 2)]
    min_count = 2 * len(blocks.block_events) * median_count
    return bool(fingerprint.symbols[fingerprint.counts >= min_count].sum() >= _MIN_CONFINED_SYMBOLS)


def _has_truncated_tail(incidence: Float64Array, fingerprint: Fingerprint) -> bool:
    """Return whether the incidence falls off faster than any mixture of binomial distributions can.

    For such a mixture, the odds (j + 1)·Q_(j+1) / ((blocks − j)·Q_j) never decrease with j.
    """
    cells, block_count = (incidence * fingerprint.sampling_rate).tolist(), len(incidence) - 1
    for j in range(2, math.ceil(0.7 * block_count)):
        if min(cells[j - 1], cells[j]) < 10:
            continue
        expected = cells[j] ** 2 / cells[j - 1] * j / (j + 1) * (block_count - j) / (block_count - j + 1)
        observed = sum(cells[j + 1 :]) + 1
        stddev = math.sqrt(1 / observed + 4 / cells[j] + 1 / cells[j - 1])
        if math.log(0.9 * expected / observed) > _MAX_Z_SCORE * stddev:
            return True
    return False


def _compute_count_deviances(fingerprint: Fingerprint, incidence: Float64Array, rate: float) -> list[float]:
    """Return the deviances of the counts under three models.

    They are independent events at `rate`, visits of 1 + Poisson events, and visits of geometric length.
    The number of visits per symbol is that of `incidence`.
    """
    is_tested = fingerprint.counts <= _MAX_TESTED_COUNT
    counts, symbols = fingerprint.counts[is_tested, None], fingerprint.symbols[is_tested]
    visits, shares = np.arange(1, len(incidence)), incidence[1:] / incidence.sum()
    length = max(fingerprint.events / fingerprint.distinct / float(shares @ visits), 1 + 1e-9)
    repeats, mean_repeats = (counts - visits).clip(0), (length - 1) * visits
    log_poisson_visits = repeats * np.log(mean_repeats) - mean_repeats - _LOG_FACTORIALS[repeats]
    log_geometric_visits = repeats * math.log1p(-1 / length) - visits * math.log(length)
    log_geometric_visits += (
        _LOG_FACTORIALS[counts - 1] - _LOG_FACTORIALS[visits - 1] - _LOG_FACTORIALS[repeats]
    )
    distributions = [
        compute_poisson_pmf(counts[:, 0], np.array([rate]))[:, 0] / -math.expm1(-rate),
        *(
            np.exp(np.where(counts >= visits, logs, -np.inf)) @ shares
            for logs in (log_poisson_visits, log_geometric_visits)
        ),
    ]
    observed = np.log(symbols / fingerprint.distinct)
    return [
        2 * fingerprint.sampling_rate * sum_products(symbols, observed - np.log(probabilities + 1e-300))
        for probabilities in distributions
    ]
