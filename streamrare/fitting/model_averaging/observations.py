"""The independent observations that the model average is fitted to.

For independent events an observation is an event. For bursty events it is an incidence: a block of events
that holds the symbol at least once.
"""

from dataclasses import dataclass

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint
from streamrare.fitting.bursts import compute_visit_incidence
from streamrare.fitting.censoring import LOW_CUTOFF, censor_fingerprint
from streamrare.fitting.frequent_kernels import select_frequent_symbols
from streamrare.fitting.measure import Float64Array
from streamrare.fitting.model_averaging.cell_kernels import SATURATION

_MAX_RARE_VISITS = 24.0
"""A symbol with the events of this many typical visits is frequent, however few blocks hold it."""


@dataclass(frozen=True, slots=True, eq=False)
class Observations:
    cells: Float64Array
    """`cells[k]` rare symbols were observed k times; `cells[0]` is 0."""
    overlap: float
    """The probability that two visits fall in one block; 0 for independent events."""
    frequent_counts: Float64Array
    """With `frequent_symbols`, the part of the fingerprint that is counted and not fitted."""
    frequent_symbols: Float64Array
    inferred_share: float = 0.0
    """The share of `cells[1]` that was inferred from visits that span two blocks."""


def build_event_observations(fingerprint: Fingerprint) -> Observations:
    censored = censor_fingerprint(fingerprint, LOW_CUTOFF)
    cells = np.concatenate(([0.0], censored.rare))
    return Observations(cells, 0.0, censored.frequent_counts, censored.frequent_symbols)


def build_block_observations(fingerprint: Fingerprint, blocks: BlockIncidence) -> Observations:
    shares = blocks.block_events / blocks.block_events.sum()
    overlap = float(shares @ shares)
    incidence = compute_visit_incidence(blocks)
    # An incidence near the block count does not identify a rate, and is sensitive to unequal block sizes.
    last_cell = min(max(int(0.75 / overlap), 2), LOW_CUTOFF)
    cells = np.zeros(last_cell + 1)
    cells[: min(len(incidence), last_cell + 1)] = incidence[: last_cell + 1]
    if last_cell * overlap > SATURATION:
        cells[last_cell] = incidence[last_cell:].sum()

    counts, frequent = fingerprint.counts, np.zeros(len(fingerprint))
    rare_count = round(float(cells.sum()), 6)
    select_frequent_symbols(counts, fingerprint.symbols, incidence, rare_count, _MAX_RARE_VISITS, frequent)
    indices = frequent.nonzero()
    inferred_share = float((cells[1] - blocks.incidence[1]) / (cells[1] + 1))
    return Observations(cells, overlap, counts[indices].astype(float), frequent[indices], inferred_share)
