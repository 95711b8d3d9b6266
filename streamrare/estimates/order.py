"""What the order of arrival implies: which observations are independent, and whether the source drifts."""

from dataclasses import dataclass, replace

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint
from streamrare.estimates.heaps_law import NO_TREND, HeapsLawFit, fit_heaps_law
from streamrare.fitting.bursts import compute_burst_weight
from streamrare.fitting.partitioning import OrderClass, classify_order, has_contiguous_symbols


@dataclass(frozen=True, slots=True)
class OrderAnalysis:
    burst_weight: float = 0.0
    """From 0, when events are the independent observations, to 1, when visits are."""
    trend: HeapsLawFit = NO_TREND
    alternative_burst_weight: float | None = None
    """The weight under a second explanation of the order, if the data cannot exclude one."""


_INDEPENDENT = OrderAnalysis()


def analyze_order(fingerprint: Fingerprint, blocks: BlockIncidence | None) -> OrderAnalysis:
    """Decide between independent events, visits, a partition by symbol, and ids that are used once."""
    if blocks is None:
        return _INDEPENDENT
    burst_weight = compute_burst_weight(fingerprint, blocks)
    trend = fit_heaps_law(blocks, fingerprint.sampling_rate, burst_weight)
    if not burst_weight:
        return OrderAnalysis(0.0, trend) if trend.weight else _INDEPENDENT

    # A sliding window, which has no discovery curve, is in time order and so cannot be partitioned.
    is_time_ordered = blocks.discovery is None
    order_class = OrderClass.VISITS if is_time_ordered else classify_order(fingerprint, blocks)
    is_partitioned = order_class is OrderClass.PARTITION
    if has_contiguous_symbols(blocks):
        # As visits, such a sample has no finite alphabet. The estimate uses the counts, with no upper bound.
        trend = HeapsLawFit(float(fingerprint.distinct)) if is_time_ordered else trend
        return OrderAnalysis(0.0, replace(trend, weight=float(not is_partitioned), is_drifting=True))
    if is_partitioned:
        return OrderAnalysis(0.0, replace(trend, weight=0.0), burst_weight)
    if order_class is OrderClass.TURNOVER:
        return OrderAnalysis(0.0, trend, burst_weight)
    return OrderAnalysis(burst_weight, trend, 0.0 if order_class is OrderClass.AMBIGUOUS_VISITS else None)
