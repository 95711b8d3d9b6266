"""What changed between two samples of symbols."""

import math
from typing import Any

import msgspec
import numpy as np

from streamrare.counting.counter import SymbolCounter
from streamrare.counting.overlap import CounterOverlap, join_counters
from streamrare.counting.sampling import is_sampled
from streamrare.errors import InputError
from streamrare.estimates import comparison_statistics as statistics
from streamrare.estimates.estimate import Estimate, estimate
from streamrare.records import Condition

GROWTH_THRESHOLD = 4.0
"""The `growth_score` from which a field is reported as growing."""
_FORECAST_RELATIVE_STDDEV = 0.15


class SampleSummary(msgspec.Struct, frozen=True):
    """The figures of one sample, as in an estimate record. The estimates of an empty sample are None."""

    events: int
    distinct: int
    alphabet: float | None
    alphabet_low: float | None
    alphabet_high: float | None
    entropy: float | None
    entropy_low: float | None
    entropy_high: float | None


class Comparison(msgspec.Struct, frozen=True, kw_only=True, tag="comparison"):
    """The result of `compare`. The command adds `monitor`, `group` and the fields from `explanation` on."""

    monitor: str = ""
    group: str | None = None
    growth_score: float
    """Standard deviations by which `new` exceeds `new_forecast`, or 0."""
    shared: int
    new: int
    """Symbols that only the second sample holds."""
    vanished: int
    """Symbols that only the first sample holds."""
    shared_expected: float
    new_expected: float
    vanished_expected: float
    """With the two above, what splitting the pooled events at random, in bursts, would give."""
    new_forecast: float
    """The new symbols that the first sample's own discovery rate and turnover account for."""
    alphabet_change: float | None
    entropy_change: float | None
    divergence: float | None
    """From 0 for one distribution to 1 for disjoint ones. None if a sample is empty."""
    p_value: float | None
    """Of the hypothesis that both samples have one source. None if a sample is empty."""
    sampling_rate: float
    before: SampleSummary
    after: SampleSummary
    explanation: list[Condition] = []
    shape: str | None = None
    shape_share: float | None = None
    examples: list[str] = []

    @property
    def is_growing(self) -> bool:
        return self.growth_score >= GROWTH_THRESHOLD

    def to_dict(self) -> dict[str, Any]:
        """Return the keys and values of this comparison's JSON line, `type` included."""
        values: dict[str, Any] = msgspec.to_builtins(self)
        return values


def _build_joint_counts(overlap: CounterOverlap) -> statistics.JointCounts:
    """Keep the sampled symbols alone: the counts of heavy hitters outside the sample are approximate."""
    is_exact = is_sampled(overlap.keys, round(overlap.sampling_rate * 2**32) - 1)
    first_events, second_events = overlap.block_events.astype(float)
    return statistics.JointCounts(
        overlap.counts.T[is_exact].astype(float),
        overlap.marks.T[is_exact].astype(np.uint32),
        (first_events, second_events),
        overlap.sampling_rate,
        all(overlap.is_ordered),
    )


def _forecast_new_symbols(before: Estimate, joint: statistics.JointCounts) -> float:
    """Return the new symbols that are no growth: those of further sampling, or those that replace others.

    Under replacement, the second sample has as many symbols as the first source gives in as many events.
    """
    first_events, second_events = joint.sample_events.tolist()
    expected_distinct = statistics.compute_rarefied_distinct(joint)
    expected_distinct += before.new_symbols(max(0, second_events - first_events)) or 0
    replaced = expected_distinct - np.count_nonzero(joint.counts.all(axis=1)) / joint.sampling_rate
    return float(max(before.new_symbols(second_events) or 0, replaced))


def _compute_change(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else after - before


def compare(before: SymbolCounter, after: SymbolCounter) -> Comparison:
    """Compare two samples of symbols, such as a field before and after a deploy.

    Args:
        before: The first sample.
        after: The second sample, of any size. Neither counter is changed.

    Raises:
        InputError: An argument is not a `SymbolCounter`.

    >>> before, after = SymbolCounter(), SymbolCounter()
    >>> before.update([n % 50 for n in range(2000)])
    >>> after.update([n % 50 if n % 11 else -n for n in range(2000)])
    >>> result = compare(before, after)
    >>> result.shared, result.new, result.vanished, result.is_growing
    (50, 181, 0, True)
    """
    for name, counter in (("before", before), ("after", after)):
        if not isinstance(counter, SymbolCounter):
            raise InputError(f"{name} must be a SymbolCounter, got a {type(counter).__name__}")
    joint = _build_joint_counts(join_counters(before, after))
    fits = [estimate(counter if joint.is_ordered else counter.fingerprint) for counter in (before, after)]
    first, second = (
        SampleSummary(*(getattr(fit, name) for name in SampleSummary.__struct_fields__)) for fit in fits
    )
    absent_counts = np.count_nonzero(joint.counts == 0, axis=0)
    new, vanished, total = (
        round(count / joint.sampling_rate) for count in (*absent_counts, len(joint.counts))
    )
    vanished_expected, new_expected, forecast = float(vanished), float(new), 0.0
    if has_both_samples := bool(first.events and second.events and total):
        vanished_expected, new_expected = map(float, statistics.compute_expected_exclusive(joint))
        forecast = _forecast_new_symbols(fits[0], joint)
    stddev = math.sqrt((forecast + 1) / joint.sampling_rate + (_FORECAST_RELATIVE_STDDEV * forecast) ** 2)
    growth_score = max(0.0, (new - forecast) / stddev)
    return Comparison(
        growth_score=growth_score,
        shared=round(np.count_nonzero(joint.counts.all(axis=1)) / joint.sampling_rate),
        new=new,
        vanished=vanished,
        shared_expected=max(0.0, total - new_expected - vanished_expected),
        new_expected=new_expected,
        vanished_expected=vanished_expected,
        new_forecast=forecast,
        alphabet_change=_compute_change(first.alphabet, second.alphabet),
        entropy_change=_compute_change(first.entropy, second.entropy),
        divergence=statistics.compute_divergence(joint) if has_both_samples else None,
        p_value=statistics.compute_p_value(joint, growth_score) if has_both_samples else None,
        sampling_rate=joint.sampling_rate,
        before=first,
        after=second,
    )
