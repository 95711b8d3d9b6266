"""Contrast two samples of rows: which `field = value` conditions set the target apart from the baseline?"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from streamrare.alerts.row_context import read_row_contexts, redact_context
from streamrare.records import Condition
from streamrare.redaction import REDACTED, mask_value

MAX_CONDITIONS = 3
_MIN_TARGET_COUNT, _MIN_BASELINE_ROW_COUNT = 3, 20
_MIN_SHARE_DIFFERENCE, _MIN_SHARE_RATIO = 0.15, 1.8
_SIGNIFICANCE_LEVEL = 0.01
"""For all the conditions of one contrast together."""
_MIN_EQUIVALENT_OVERLAP, _MIN_RELATIVE_COVERAGE = 0.85, 0.8
_MEASUREMENT_PENALTY, _RARE_SHARE = 0.2, 0.05
_MAX_ENUMERATION_SIZE, _MAX_ENUMERATION_VALUE_LENGTH = 32, 64
_MIN_SHAPE_SHARE = 0.5

_TIMESTAMP = re.compile(r"\d\d:\d\d:\d\d(?![:\da-f]{2})|^[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?$")
_NUMBER = re.compile(r"[+-]?\d+(?:\.\d+)?")
_IDENTIFIER_FIELD = re.compile(r"(?:id|port|code|status)$", re.IGNORECASE)
_PERSONAL_FIELD = re.compile(
    r"user|login|account|customer|mail|phone|client|addr|(?:first|last|full)_?name", re.I
)
_PERSONAL_SHAPES = ("<ipv4>", "<ipv6>", "<email>", "<uuid>", "<hex>")

type Row = Mapping[str, str]
"""The redacted values of one event, by field."""


class _Candidate(NamedTuple):
    condition: Condition
    target_mask: int
    """Bit i is set if target row i satisfies the condition."""
    baseline_mask: int


class Contrast(NamedTuple):
    conditions: list[Condition]
    """Up to MAX_CONDITIONS that do not repeat one another, the best first."""
    signature: list[tuple[str, str]]
    """The field and value of every significant condition, redundant ones included."""


def find_conditions(
    target: pa.RecordBatch, baseline: pa.RecordBatch, *, excluded_fields: Collection[str] = ()
) -> list[Condition]:
    """Return up to three significant, non-redundant conditions that are more common in `target`.

    Args:
        target: A sample of the rows to explain. A few hundred rows are enough.
        baseline: A sample of ordinary rows. Its columns may differ from those of `target`.
        excluded_fields: Fields that no condition may use, such as the one that grew.

    Returns:
        The conditions with their values redacted, the best first. Empty when nothing stands out.
    """
    samples = ([redact_context(row) for row in read_row_contexts(rows)] for rows in (target, baseline))
    return contrast_rows(*samples, excluded_fields=excluded_fields).conditions


def contrast_rows(
    target: Sequence[Row],
    baseline: Sequence[Row],
    *,
    excluded_fields: Collection[str] = (),
    leading_field: str | None = None,
) -> Contrast:
    """Contrast two samples of redacted rows. Conditions on `leading_field` are ranked before the others."""
    if len(baseline) < _MIN_BASELINE_ROW_COUNT:
        return Contrast([], [])
    target_masks, baseline_masks = _index_rows(target), _index_rows(baseline)
    test_count = sum(map(len, target_masks.values()))
    min_log_ratio = math.log(max(test_count, 1) / _SIGNIFICANCE_LEVEL)
    all_targets, all_baselines = (1 << len(target)) - 1, (1 << len(baseline)) - 1
    candidates = []
    for field in target_masks.keys() - excluded_fields:
        for value, mask in target_masks[field].items():
            baseline_mask = baseline_masks[field].get(value, 0)
            is_significant = _is_significant(mask, all_targets, baseline_mask, all_baselines, min_log_ratio)
            if is_significant and value != REDACTED and not _TIMESTAMP.search(value):
                shares = mask.bit_count() / len(target), baseline_mask.bit_count() / len(baseline)
                is_enumeration = _is_enumeration(field, value, target_masks[field], baseline_masks[field])
                condition = Condition(field, value, round(shares[0], 3), round(shares[1], 3), is_enumeration)
                candidates.append(_Candidate(condition, mask, baseline_mask))
    candidates.sort(
        key=lambda each: (each.condition.field != leading_field, *_rank_condition(each.condition))
    )
    signature = [(each.condition.field, each.condition.value) for each in candidates]
    return Contrast(_select_conditions(candidates, len(target)), signature)


def find_dominant_shape(values: Sequence[str]) -> tuple[str, float] | None:
    """Return the masked form that at least half of `values` have, and its share.

    >>> find_dominant_shape(["/orders/17", "/orders/4711", "/orders/8", "/health"])
    ('/orders/<digits>', 0.75)
    """
    if not values:
        return None
    [(shape, count)] = Counter(map(mask_value, values)).most_common(1)
    is_dominant = count >= _MIN_SHAPE_SHARE * len(values) and shape != "<text>"
    return (shape, round(count / len(values), 3)) if is_dominant else None


def _index_rows(rows: Sequence[Row]) -> defaultdict[str, dict[str, int]]:
    """Return, by field and value, the bit mask of the rows that have that value."""
    masks: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for index, row in enumerate(rows):
        bit = 1 << index
        for field, value in row.items():
            masks[field][value] = masks[field].get(value, 0) | bit
    return masks


def _is_significant(
    mask: int, all_targets: int, baseline_mask: int, all_baselines: int, min_log_ratio: float
) -> bool:
    """Test the effect size, then the likelihood ratio of two binomials against one (a G-test)."""
    count, size = mask.bit_count(), all_targets.bit_count()
    baseline_count, baseline_size = baseline_mask.bit_count(), all_baselines.bit_count()
    share, baseline_share = count / size, baseline_count / baseline_size
    if count < _MIN_TARGET_COUNT or share < max(
        baseline_share + _MIN_SHARE_DIFFERENCE, baseline_share * _MIN_SHARE_RATIO
    ):
        return False
    separate = _compute_log_likelihood(count, size) + _compute_log_likelihood(baseline_count, baseline_size)
    return separate - _compute_log_likelihood(count + baseline_count, size + baseline_size) >= min_log_ratio


def _compute_log_likelihood(count: int, size: int) -> float:
    return sum(part * math.log(part / size) for part in (count, size - count) if part)


def _is_measurement(condition: Condition) -> bool:
    """Whether the value is a quantity, such as a response size, which is rarely a cause."""
    is_number = _NUMBER.fullmatch(condition.value) is not None
    return is_number and not condition.is_enumeration and not _IDENTIFIER_FIELD.search(condition.field)


def _rank_condition(condition: Condition) -> tuple[float, int, str, str]:
    gain = condition.share - condition.baseline_share - _MEASUREMENT_PENALTY * _is_measurement(condition)
    return -round(gain, 3), len(condition.value), condition.field, condition.value


def _select_conditions(candidates: list[_Candidate], target_row_count: int) -> list[Condition]:
    """Keep a candidate if it explains further rows, or adds a fact about most of the explained ones."""
    selected: list[_Candidate] = []
    covered = 0
    for candidate in candidates:
        mask = candidate.target_mask
        explains_more = (mask & ~covered).bit_count() >= _MIN_SHARE_DIFFERENCE * target_row_count
        describes_covered = (
            (mask & covered).bit_count() >= _MIN_RELATIVE_COVERAGE * covered.bit_count()
            and not _is_measurement(candidate.condition)
            and not any(_is_equivalent(candidate, other) for other in selected)
        )
        if explains_more or describes_covered:
            selected.append(candidate)
            covered |= mask
    return [each.condition for each in selected[:MAX_CONDITIONS]]


def _is_equivalent(first: _Candidate, second: _Candidate) -> bool:
    """Whether two conditions hold in nearly the same rows of each sample.

    Conditions that are both rare in the baseline cannot be told apart by their rows. They are equivalent if
    one value contains the other, as a URL contains its path.
    """

    def compute_overlap(mask: int, other: int) -> float:
        return (mask & other).bit_count() / (mask | other).bit_count()

    if compute_overlap(first.target_mask, second.target_mask) < _MIN_EQUIVALENT_OVERLAP:
        return False
    if max(first.condition.baseline_share, second.condition.baseline_share) < _RARE_SHARE:
        shorter, longer = sorted((first.condition.value, second.condition.value), key=len)
        return shorter in longer
    return compute_overlap(first.baseline_mask, second.baseline_mask) >= _MIN_EQUIVALENT_OVERLAP


def _is_enumeration(
    field: str, value: str, target_masks: dict[str, int], baseline_masks: dict[str, int]
) -> bool:
    """Whether `field` has a small, closed set of values that do not identify a person."""
    counts = [mask.bit_count() for mask in baseline_masks.values()]
    return (
        len(target_masks.keys() | baseline_masks.keys()) <= _MAX_ENUMERATION_SIZE
        and sum(counts) >= _MIN_BASELINE_ROW_COUNT * max(counts.count(1), 1)
        and len(value) <= _MAX_ENUMERATION_VALUE_LENGTH
        and not _PERSONAL_FIELD.search(field)
        and not any(shape in mask_value(value) for shape in _PERSONAL_SHAPES)
    )
