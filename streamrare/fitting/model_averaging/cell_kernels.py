"""The cell probabilities of a discretized rate distribution, and the posterior of the rates given the cells.

`cells[k]` symbols were observed k times, for k from 1. `table[k, node]` is proportional to the number of
symbols at that node that are observed k times. `table[k, TOTAL]` is the sum over the nodes, and
`table[k, PROBABILITY]` is that sum divided by the total of the cells from 1.
"""

import math

from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging.density_kernels import NODE_COUNT
from streamrare.jit import jit_inline

TOTAL, PROBABILITY, TABLE_COLUMNS = NODE_COUNT, NODE_COUNT + 1, NODE_COUNT + 2
POSTERIOR_ROWS = 4
RATE, SYMBOLS, UNSEEN_SYMBOLS, CROSSING_EVENTS = range(POSTERIOR_ROWS)
"""The rows of a posterior: the rate of each node, its rare symbols, the unseen ones among them, and the
events by which its symbols that crossed the cutoff overstate their rates."""

SATURATION = 0.8
"""When the last cell is over this share of the blocks, it includes all larger cells."""


@jit_inline
def compute_log_scale(cells: Float64Array, overlap: float) -> float:
    """Return the log of Turing's rate (k + 1)·f_(k+1) / f_k, pooled over k with weights 1 / k³."""
    numerator = denominator = 0.5
    for k in range(1, len(cells)):
        denominator += cells[k] / (k * k * k)
        if k > 1:
            numerator += k * cells[k] / ((k - 1) * (k - 1) * (k - 1)) / (1 - (k - 1) * overlap + 1e-9)
    odds = numerator / denominator
    return math.log(math.log1p(odds * overlap) / overlap if overlap else odds)


@jit_inline
def predict_cells(
    rates: Float64Array,
    log_weights: Float64Array,
    node_count: int,
    overlap: float,
    odds: Float64Array,
    table: Float64Array,
) -> None:
    """Fill `table`. Observations are Poisson, or binomial over 1 / `overlap` blocks if `overlap` > 0.

    `odds` is a scratch array.
    """
    last_cell, max_log_weight = len(table) - 1, -math.inf
    for node in range(node_count):
        max_log_weight = max(max_log_weight, log_weights[node])
    for node in range(node_count):
        table[0, node] = math.exp(log_weights[node] - max_log_weight - rates[node])
        odds[node] = math.expm1(rates[node] * overlap) / overlap if overlap else rates[node]
    for k in range(1, last_cell + 1):
        factor = (1 - (k - 1) * overlap) / k
        for node in range(node_count):
            table[k, node] = table[k - 1, node] * odds[node] * factor
    if last_cell * overlap > SATURATION:
        for node in range(node_count):
            remainder = math.exp(log_weights[node] - max_log_weight) - table[0, node] - table[1, node]
            table[last_cell, node] = max(remainder, 0.0)
    observed_total = 0.0
    for k in range(last_cell + 1):
        total = 1e-250
        if node_count == NODE_COUNT:
            # A constant trip count is unrolled, and the pairs shorten the chain of dependent additions.
            for node in range(0, NODE_COUNT, 4):
                total += (table[k, node] + table[k, node + 1]) + (table[k, node + 2] + table[k, node + 3])
        else:
            for node in range(node_count):
                total += table[k, node]
        table[k, TOTAL] = total
        observed_total += total if k else 0.0
    for k in range(last_cell + 1):
        table[k, PROBABILITY] = table[k, TOTAL] / observed_total


@jit_inline
def compute_posterior(
    cells: Float64Array,
    symbol_count: float,
    overlap: float,
    table: Float64Array,
    node_count: int,
    posterior: Float64Array,
) -> tuple[float, float]:
    """Divide the symbols of each cell, and the unseen ones, among the nodes by Bayes' rule.

    `posterior[RATE]` is an input, and the other rows are filled. `symbol_count` is the sum of `cells`.
    Return the entropy of the rare symbols, and its variance given `table`.
    """
    last_cell = len(cells) - 1
    # An underdispersed source, such as a polling loop, has fewer singletons than any distribution predicts,
    # and proportionally fewer unseen symbols.
    max_singletons = cells[1] + 3 * math.sqrt(cells[1] + 1)
    unseen = table[0, PROBABILITY] * min(max_singletons / table[1, PROBABILITY], symbol_count)
    for node in range(node_count):
        posterior[SYMBOLS, node] = posterior[UNSEEN_SYMBOLS, node] = unseen * table[0, node] / table[0, TOTAL]
    for k in range(1, last_cell + 1):
        if cells[k]:
            factor = cells[k] / table[k, TOTAL]
            for node in range(node_count):
                posterior[SYMBOLS, node] += factor * table[k, node]

    influence, mass, log_moment = posterior[CROSSING_EVENTS], 0.0, 0.0
    for node in range(node_count):
        influence[node] = math.log(posterior[RATE, node])
        mass += posterior[SYMBOLS, node] * posterior[RATE, node]
        log_moment += posterior[SYMBOLS, node] * posterior[RATE, node] * influence[node]
    # The influence of one symbol on the entropy varies within each cell, and the unseen count is random.
    variance = 0.0
    for node in range(node_count):
        influence[node] = posterior[RATE, node] * (influence[node] - 1 - log_moment / mass) / mass
        variance += posterior[SYMBOLS, node] * influence[node] * influence[node]
    for k in range(last_cell + 1):
        if cells[k] or not k:
            mean = 0.0
            for node in range(node_count):
                mean += table[k, node] * influence[node]
            mean /= table[k, TOTAL]
            variance += mean * mean * (-cells[k] if k else unseen * unseen / symbol_count)

    crossing = (
        symbol_count * (1 - last_cell * overlap) * table[last_cell, PROBABILITY] / table[last_cell, TOTAL]
    )
    if last_cell * overlap > SATURATION:
        crossing = 0.0
    for node in range(node_count):
        posterior[CROSSING_EVENTS, node] = crossing * table[last_cell, node] * posterior[RATE, node]
    return math.log(mass) - log_moment / mass, max(variance, 0.0)
