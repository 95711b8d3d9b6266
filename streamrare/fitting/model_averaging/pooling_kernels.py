"""The families' posteriors and summaries, averaged by their evidence."""

import math

from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging.cell_kernels import POSTERIOR_ROWS, RATE, SYMBOLS
from streamrare.fitting.model_averaging.mode_kernels import COST, MAX_LOG_EVIDENCE_GAP, SUMMARY_COLUMNS
from streamrare.jit import jit_kernel


@jit_kernel
def pool_families(
    posteriors: Float64Array,
    summaries: Float64Array,
    sampling_rate: float,
    weights: Float64Array,
    moments: Float64Array,
    pooled: Float64Array,
) -> int:
    """Fill the zeroed `weights`, `moments` and `pooled` posterior. Return the node count of `pooled`.

    `moments` has three rows for the summary columns: the mean, the tempered mean, and the tempered
    between-model variance. Tempered weights are the square root of the evidence: no family is exactly true,
    so the evidence overstates the certainty about which is best.
    """
    least_cost, total, tempered_total, node_count = math.inf, 0.0, 0.0, 0
    for family in range(len(summaries)):
        least_cost = min(least_cost, summaries[family, COST])
    for family in range(len(summaries)):
        if summaries[family, COST] <= least_cost + MAX_LOG_EVIDENCE_GAP:
            weights[family] = math.exp(least_cost - summaries[family, COST])
            total += weights[family]
    for family in range(len(summaries)):
        weights[family] /= total
        tempered_total += math.sqrt(weights[family])
        if weights[family]:
            for column in range(SUMMARY_COLUMNS):
                moments[0, column] += weights[family] * summaries[family, column]

    for family in range(len(summaries)):
        if not weights[family]:
            continue
        tempered_weight = math.sqrt(weights[family]) / tempered_total
        for column in range(SUMMARY_COLUMNS):
            offset = summaries[family, column] - moments[0, column]
            moments[1, column] += tempered_weight * summaries[family, column]
            moments[2, column] += tempered_weight * offset * offset
        for node in range(posteriors.shape[2]):
            if weights[family] * posteriors[family, SYMBOLS, node] > 1e-9:
                for row in range(POSTERIOR_ROWS):
                    pooled[row, node_count] = posteriors[family, row, node] * weights[family] / sampling_rate
                pooled[RATE, node_count] = posteriors[family, RATE, node]
                node_count += 1
    return node_count
