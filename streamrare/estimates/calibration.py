"""Under a memory cap the symbols are sampled, but the events are still counted exactly.

A sample with too few or too many of the more frequent symbols has the wrong total of events. Reweighting
it to the exact total removes most of the sampling error of the entropy.
"""

import math
from dataclasses import replace

import numpy as np

from streamrare.counting.fingerprint import BlockIncidence, Fingerprint, Int64Array
from streamrare.fitting.measure import sum_products

_MAX_EVENT_RATIO = 4.0
"""A sample whose total of events is wrong by more than this factor is too small to reweight."""


def get_sampled_symbols(fingerprint: Fingerprint) -> Int64Array:
    """Return the cells that were scaled up from the sample, with 0 for the exact ones."""
    return fingerprint.symbols * (fingerprint.counts < fingerprint.exact_from)


def calibrate_sample(
    fingerprint: Fingerprint, blocks: BlockIncidence
) -> tuple[Fingerprint, BlockIncidence] | None:
    """Weight each sampled cell k by e^(tilt·k), so that the events total those of `blocks`.

    Returns None if the symbols were not sampled, or the sample is too small.
    """
    if fingerprint.exact_from == 1:
        return None
    end = fingerprint.counts.searchsorted(fingerprint.exact_from)
    counts, symbols = fingerprint.counts[:end], fingerprint.symbols[:end].astype(float)
    events = sum_products(counts, symbols)
    target_events = events + int(blocks.block_events.sum()) - fingerprint.events
    if not events / _MAX_EVENT_RATIO < target_events < events * _MAX_EVENT_RATIO:
        return None
    for _ in range(8):
        tilt = math.log(target_events / events) * events / sum_products(counts * symbols, counts)
        symbols *= np.exp(min(tilt, 1 / counts[-1]) * counts)
        events = sum_products(counts, symbols)
    cells = np.append(np.rint(symbols).astype(np.int64).clip(1), fingerprint.symbols[end:])
    tilted = Fingerprint.from_arrays(
        fingerprint.counts, cells, fingerprint.sampling_rate, fingerprint.exact_from
    )
    scale = tilted.distinct / fingerprint.distinct
    incidence = np.rint(blocks.incidence * scale).astype(np.int64)
    return tilted, replace(blocks, incidence=incidence, adjacent=round(blocks.adjacent * scale))
