"""A CUSUM for each stratum, of the share of its rows that bring a new value.

On a field with many new values, growth in one service is within the noise of the total. The rows outside
the stratum are the control, so a change that affects all the rows, such as lower traffic, is no evidence.
"""

import math

from streamrare.alerts.growth.parameters import StratumParameters
from streamrare.alerts.state import RunTotals, StratumState
from streamrare.alerts.statistics import update_ewma
from streamrare.alerts.strata import StratumCounts


def update_strata(
    strata: dict[int, StratumState], counts: StratumCounts, parameters: StratumParameters, *, is_frozen: bool
) -> None:
    """Add one block to `strata`, in place. With `is_frozen`, the baselines do not learn."""
    _, total_row_count, total_new_count, row_counts, new_counts = counts
    min_count, decay = parameters.min_row_count, 1 - 1 / parameters.memory_block_count
    # This is below the largest increment, so that growth does not raise its own baseline.
    max_learning_cusum = parameters.decision_threshold / (parameters.min_block_count + 1)
    keys = {key for key, count in row_counts.items() if min_count <= count < total_row_count and key}
    for key, stratum in strata.items():
        stratum.idle_block_count += 1
        if stratum.cusum:
            keys.add(key)
    for key in keys:
        stratum = strata.get(key) or strata.setdefault(key, StratumState())
        row_count, new_count = row_counts.get(key, 0), new_counts.get(key, 0)
        tested_count, stratum.idle_block_count = stratum.block_count - parameters.warm_up_block_count + 1, 0
        squared_residual = 0.0
        if tested_count > 0:
            squared_residual = _test_stratum(stratum, counts, row_count, new_count, parameters, is_frozen)
        if is_frozen or stratum.cusum >= max_learning_cusum:
            continue
        if tested_count > 0:
            limit = parameters.max_squared_residual * max(stratum.dispersion, 1)
            weight = 1 / min(tested_count + 1, parameters.memory_block_count)
            stratum.dispersion = update_ewma(stratum.dispersion, min(squared_residual, limit), weight)
        stratum.block_count += 1
        stratum.row_count = decay * stratum.row_count + row_count
        stratum.new_count = decay * stratum.new_count + new_count
        stratum.other_row_count = decay * stratum.other_row_count + total_row_count - row_count
        stratum.other_new_count = decay * stratum.other_new_count + total_new_count - new_count
    if len(strata) > parameters.max_stratum_count:

        def get_priority(key: int) -> tuple[bool, float, int]:
            stratum = strata[key]
            return stratum.cusum > 0, stratum.block_count / (stratum.idle_block_count + 1), key

        for key in sorted(strata, key=get_priority)[: -parameters.max_stratum_count * 3 // 4]:
            del strata[key]


def find_growing_stratum(strata: dict[int, StratumState], parameters: StratumParameters) -> int | None:
    """If a stratum is at the threshold, return the key of the one that accounts best for the excess.

    That may be another one: a frequent user of the affected region can be significant before the region is.
    """
    if not any(stratum.cusum >= parameters.decision_threshold for stratum in strata.values()):
        return None
    runs = {key: each.run for key, each in strata.items() if each.cusum > parameters.decision_threshold / 5}
    scores = (
        (max(run.new_count - run.expected_count, 0) ** 3 / (run.new_count + 1), key)
        for key, run in runs.items()
    )
    return max(scores)[1]


def has_outside_growth(
    strata: dict[int, StratumState], key: int, counts: StratumCounts, parameters: StratumParameters
) -> bool:
    """Whether the rows of one block that are outside the stratum `key` bring more new values than usual."""
    rate = strata[key].other_new_count / strata[key].other_row_count
    limit = parameters.min_outside_ratio * rate * (counts.row_count - counts.row_counts.get(key, 0))
    return counts.new_count - counts.new_counts.get(key, 0) > limit + 2 * math.sqrt(limit + 1)


def _test_stratum(
    stratum: StratumState,
    counts: StratumCounts,
    row_count: int,
    new_count: int,
    parameters: StratumParameters,
    is_frozen: bool,
) -> float:
    """Update the CUSUM and the run of `stratum`, and return the block's squared Pearson residual."""
    other_row_count, other_new_count = counts.row_count - row_count, counts.new_count - new_count
    odds = _compute_odds(stratum.new_count, stratum.row_count)
    other_odds = _compute_odds(other_new_count, other_row_count)
    odds *= max(other_odds / _compute_odds(stratum.other_new_count, stratum.other_row_count), 1)
    rate, other_rate = odds / (1 + odds), other_odds / (1 + other_odds)

    # Missing rows count as known values, as when a health check stops. Further rows may have moved here
    # from other strata, as in a failover, and keep the rate of those.
    usual_count = other_row_count * stratum.row_count / stratum.other_row_count
    trial_count = max(row_count, usual_count - math.sqrt(usual_count), 1)
    rate += max(other_rate - rate, 0) * max(1 - usual_count / trial_count, 0)

    expected_count, ratio = rate * trial_count, parameters.odds_ratio
    log_ratio = new_count * math.log(ratio) - trial_count * math.log1p(rate * (ratio - 1))
    limit = parameters.decision_threshold / parameters.min_block_count
    is_idle = row_count < parameters.min_row_count or (is_frozen and new_count <= expected_count)
    slack = parameters.idle_slack if is_idle else parameters.slack
    increment = min(max(log_ratio / max(stratum.dispersion, 1) - slack, -limit), limit)
    stratum.cusum = min(max(stratum.cusum + increment, 0.0), parameters.decision_threshold)
    run = stratum.run
    if stratum.cusum:
        stratum.run = RunTotals(
            run.seconds + counts.seconds,
            run.event_count + row_count,
            run.new_count + new_count,
            run.expected_count + expected_count,
        )
    elif run.seconds:
        stratum.run = RunTotals()
    return (new_count - expected_count) ** 2 / (expected_count * (1 - rate) + 0.5)


def _compute_odds(new_count: float, row_count: float) -> float:
    return (new_count + 1) / (row_count - new_count + 1)
