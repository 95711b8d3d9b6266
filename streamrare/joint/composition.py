"""The joint composition: q(x, y) = (share of all events that have x) × q(y | the labelled events with x)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from streamrare.counting.fingerprint import Int64Array, UInt64Array
from streamrare.errors import InputError
from streamrare.fitting.measure import Float64Array
from streamrare.joint.dictionary import MAX_CODE_COUNT, SymbolDictionary, hash_values
from streamrare.joint.smoothing import Estimator, resolve_estimator, shrink_counts

LABEL_BITS = 32
LABEL_MASK = 2**LABEL_BITS - 1
_BLOCK_ROWS = 1 << 18
_MAX_LISTED_LABELS = 16


@dataclass(frozen=True, slots=True, eq=False)
class JointCounts:
    """The contents of a joint counter at one time."""

    x_dictionary: SymbolDictionary
    y_dictionary: SymbolDictionary
    x_events: Int64Array
    """By the code of x, labelled or not."""
    pairs: Int64Array
    """The code of x above `LABEL_BITS` bits of the code of y, ascending."""
    pair_events: Int64Array


class JointEstimate:
    """The estimated distribution of (x, y), computed on demand from the seen pairs.

    The labels that were not seen with an x share the rest of its probability in proportion to a base
    distribution: that of all labels for the estimator "pooled", and the uniform one otherwise.
    """

    events: int
    labelled: int
    distinct: int
    """The number of values of x seen."""
    labels: int
    """The number of values that y can take. With none, every joint and conditional probability is 0."""

    def __init__(
        self, counts: JointCounts, labels: int | Iterable[Any] | None, estimator: str | Estimator
    ) -> None:
        resolved = resolve_estimator(estimator)
        self._counts, self._estimator = counts, resolved if callable(resolved) else None
        self.events, self.labelled = int(counts.x_events.sum()), int(counts.pair_events.sum())
        self.distinct = len(counts.x_events)
        self.labels, self._declared_keys = _resolve_labels(counts.y_dictionary, labels)

    def probability(self, x: Any, y: Any) -> float:
        """Return q(x, y)."""
        return self.marginal(x) * self.conditional(x, y)

    def marginal(self, x: Any) -> float:
        """Return the share of all events, labelled or not, that have this `x`."""
        code = self._counts.x_dictionary.find_code(x)
        return 0.0 if code is None else int(self._counts.x_events[code]) / self.events

    def conditional(self, x: Any, y: Any) -> float:
        """Return q(y | x): the base distribution if `x` never had a label, and 0 if `y` is not a label."""
        counts = self._counts
        x_code, y_code = counts.x_dictionary.find_code(x), counts.y_dictionary.find_code(y)
        if y_code is None and not self._is_unseen_label(y):
            return 0.0
        base = float(self._base_shares[-1 if y_code is None else y_code])
        if x_code is None:
            return base
        rows, conditionals, base_weights = self._compute_conditionals(x_code, x_code + 1)
        matches = conditionals[counts.pairs[rows] & LABEL_MASK == y_code]
        return float(matches[0] if len(matches) else base_weights[0] * base)

    def table(self) -> pa.Table:
        """Return one row per seen pair, then rows for the labels that were not seen with each x.

        A row stands for `labels` pairs with this mean `conditional` and joint `probability`, so
        Σ labels × probability is 1. `events` is the count of the pair. Under "pooled", each label has its
        own row if at most 16 were seen, or if it has a sixteenth of the labelled events. The remaining labels
        of an x share one row with a null y.
        """
        counts, base = self._counts, self._base_shares
        marginals = counts.x_events / max(self.events, 1)
        x_texts, y_texts = counts.x_dictionary.decode_values(), counts.y_dictionary.decode_values()
        y_type = np.min_scalar_type(-1 - len(y_texts))
        min_share = 1 / _MAX_LISTED_LABELS if len(y_texts) > _MAX_LISTED_LABELS else 0
        listed = np.flatnonzero((base[:-1] >= min_share) & (self._estimator is None))

        def build_batch(x: Any, y: Any, events: Any, labels: Any, conditional: Any) -> pa.RecordBatch:
            columns = {
                "x": pa.DictionaryArray.from_arrays(x.astype(np.int32), x_texts, safe=False),
                "y": pa.DictionaryArray.from_arrays(y, y_texts, safe=False),
                "events": events,
                "labels": labels,
                "conditional": conditional,
                "probability": marginals[x] * conditional,
            }
            return pa.record_batch(columns)

        # Blocks keep an estimator's temporary arrays small, and share one column of ones.
        seen_batches, base_weights, seen_shares = [], *np.empty((2, self.distinct))
        ones = np.ones(min(len(counts.pairs), _BLOCK_ROWS + len(y_texts)), np.int32)
        for first, end in pairwise(np.union1d(counts.pairs[::_BLOCK_ROWS] >> LABEL_BITS, [0, self.distinct])):
            rows, conditionals, base_weights[first:end] = self._compute_conditionals(first, end)
            x, y = counts.pairs[rows] >> LABEL_BITS, counts.pairs[rows] & LABEL_MASK
            seen_shares[first:end] = np.bincount(x - first, base[y], end - first)
            events = counts.pair_events[rows]
            seen_batches.append(build_batch(x, y.astype(y_type), events, ones[: len(x)], conditionals))

        other_counts = (self.labels - np.diff(self._find_pair_offsets(0, self.distinct))).astype(np.int32)
        other_shares, unseen_batches = 1 - seen_shares, []
        for y_code in listed:
            pairs = np.arange(self.distinct) << LABEL_BITS | y_code
            (x,) = (counts.pairs.take(counts.pairs.searchsorted(pairs), mode="clip") != pairs).nonzero()
            other_counts[x] -= 1
            other_shares[x] -= base[y_code]
            y, labels = np.full(len(x), y_code, y_type), np.ones(len(x), np.int32)
            unseen_batches.append(build_batch(x, y, np.zeros_like(x), labels, base_weights[x] * base[y_code]))
        (x,) = other_counts.nonzero()
        nulls = pa.array(np.zeros(len(x), y_type), mask=np.ones(len(x), bool))
        conditionals = base_weights[x] * other_shares[x].clip(0) / other_counts[x]
        unseen_batches.append(build_batch(x, nulls, np.zeros_like(x), other_counts[x], conditionals))
        return pa.Table.from_batches(seen_batches + unseen_batches)

    def __repr__(self) -> str:
        return (
            f"<JointEstimate: {self.events:,} events, {self.labelled:,} labelled, "
            f"{self.distinct:,} values of x, {self.labels:,} labels>"
        )

    @cached_property
    def _base_shares(self) -> Float64Array:
        """The base probability of each seen label by code, then that of one label that was never seen."""
        counts, uniform = self._counts, 1 / max(self.labels, 1)
        if self._estimator:
            return np.full(len(counts.y_dictionary) + 1, uniform)
        label_events = np.bincount(
            counts.pairs & LABEL_MASK, counts.pair_events, len(counts.y_dictionary) + 1
        )
        return (label_events + uniform) / (self.labelled + 1)

    def _is_unseen_label(self, y: Any) -> bool:
        if self._declared_keys is None:
            return self.labels > len(self._counts.y_dictionary)
        return bool(np.isin(hash_values([y]), self._declared_keys).any())

    def _find_pair_offsets(self, first: int, end: int) -> Int64Array:
        """Return the index in `pairs` at which each code of x from `first` to `end` inclusive starts."""
        return self._counts.pairs.searchsorted(np.arange(first, end + 1) << LABEL_BITS)

    def _compute_conditionals(self, first: int, end: int) -> tuple[slice, Float64Array, Float64Array]:
        """For a range of x codes, return the rows of their pairs and q(y | x) of each.

        The third result holds, for each x, the factor from an unseen label's base probability to q(y | x).
        """
        offsets = self._find_pair_offsets(first, end)
        rows, pair_counts = slice(offsets[0], offsets[-1]), np.diff(offsets)
        (labelled,) = pair_counts.nonzero()
        pair_counts, starts = pair_counts[labelled], offsets[labelled] - offsets[0]
        counts = self._counts.pair_events[rows].astype(np.float64)
        events, base_weights = np.add.reduceat(counts, starts), np.ones(end - first)
        if self._estimator is None:
            base_weights[labelled] = shrink_counts(np.zeros_like(events), events, 1.0)
            targets = self._base_shares[self._counts.pairs[rows] & LABEL_MASK]
            return rows, shrink_counts(counts, events.repeat(pair_counts), targets), base_weights

        seen_weights = self._compute_weights(self._estimator, counts, events.repeat(pair_counts))
        unseen_weights = self._compute_weights(self._estimator, np.zeros_like(events), events)
        totals = np.add.reduceat(seen_weights, starts) + unseen_weights * (self.labels - pair_counts)
        if not totals.all():
            raise InputError("estimator returned the weight 0 for every label.")
        base_weights[labelled] = unseen_weights * self.labels / totals
        return rows, seen_weights / totals.repeat(pair_counts), base_weights

    def _compute_weights(
        self, estimator: Estimator, counts: Float64Array, events: Float64Array
    ) -> Float64Array:
        weights = np.asarray(estimator(counts, events, max(self.labels, 1)), np.float64)
        if weights.shape != counts.shape or not (weights.min(initial=0) >= 0 and weights.sum() < np.inf):
            raise InputError("estimator must return one finite weight that is not negative for each count.")
        return weights


def _resolve_labels(
    seen: SymbolDictionary, labels: int | Iterable[Any] | None
) -> tuple[int, UInt64Array | None]:
    """Return the number of labels, and their hashes if `labels` lists them."""
    if labels is None:
        return len(seen), None
    if isinstance(labels, Integral):
        if not max(len(seen), 1) <= int(labels) <= MAX_CODE_COUNT:
            raise InputError(
                f"labels must be at least 1 and the {len(seen):,} seen, and under 2**31, got {labels}."
            )
        return int(labels), None
    keys = np.unique(hash_values(labels))
    undeclared = np.flatnonzero(~np.isin(seen.keys, keys))
    if len(undeclared):
        text = seen.decode_values()[undeclared[0]].as_py()
        raise InputError(f"The label {text[:100]!r} occurs but is not among the declared labels.")
    return len(keys), keys
