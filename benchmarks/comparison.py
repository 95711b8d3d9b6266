"""How often `compare` rejects "same source" at the 5% level.

Usage: python benchmarks/comparison.py [STREAM.parquet ...]

Each file has a column `symbol`, in order of arrival. Its first 100,000 events are cut into chunks, which are
dealt at random to the two samples, so that both have one source and real bursts.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from streamrare.counting.counter import SymbolCounter
from streamrare.estimates.comparison import compare

TRIAL_COUNT = 50
generator = np.random.default_rng(7)

type Samples = tuple[np.ndarray, np.ndarray]


def measure_rejections(name: str, draw_samples: Callable[[], Samples]) -> None:
    rejected_count = growing_count = 0
    for _ in range(TRIAL_COUNT):
        counters = SymbolCounter(), SymbolCounter()
        for counter, values in zip(counters, draw_samples(), strict=True):
            counter.update(values)
        result = compare(*counters)
        rejected_count += result.p_value is not None and result.p_value < 0.05
        growing_count += result.is_growing
    print(
        f"{name:40} rejected {rejected_count / TRIAL_COUNT:4.0%}  growing {growing_count / TRIAL_COUNT:4.0%}"
    )


def draw_events(alphabet: int, has_visits: bool) -> np.ndarray:
    """About 20,000 events of a uniform source. Visits overlap, and have a log-normal length."""
    if not has_visits:
        return generator.integers(alphabet, size=20_000)
    lengths = np.ceil(generator.lognormal(1, 1.1, 3700)).astype(int)
    times = np.repeat(np.arange(len(lengths)), lengths) + generator.exponential(10, lengths.sum())
    return np.repeat(generator.integers(alphabet, size=len(lengths)), lengths)[times.argsort()]


def draw_pair(second_alphabet: int, has_visits: bool) -> Samples:
    return draw_events(3000, has_visits), draw_events(second_alphabet, has_visits)


def deal_chunks(symbols: np.ndarray, chunk_count: int, first_count: int) -> Samples:
    chunks = np.array_split(symbols, chunk_count)
    shuffled = [chunks[index] for index in generator.permutation(chunk_count)]
    return np.concatenate(shuffled[:first_count]), np.concatenate(shuffled[first_count:])


def take_consecutive(symbols: np.ndarray) -> Samples:
    size = len(symbols) // 10
    start = generator.integers(len(symbols) - 2 * size)
    return symbols[start : start + size], symbols[start + size : start + 2 * size]


def main() -> None:
    for has_visits in (False, True):
        for alphabet in (3000, 3900):
            name = f"{'visits' if has_visits else 'independent'}, 3000 to {alphabet} symbols"
            measure_rejections(name, partial(draw_pair, alphabet, has_visits))
    for path in map(Path, sys.argv[1:]):
        symbols = pq.read_table(path)["symbol"].to_numpy()[:100_000]
        measure_rejections(f"{path.stem}, dealt 30:30", partial(deal_chunks, symbols, 60, 30))
        measure_rejections(f"{path.stem}, dealt 180:20", partial(deal_chunks, symbols, 200, 180))
        measure_rejections(f"{path.stem}, consecutive tenths", partial(take_consecutive, symbols))


if __name__ == "__main__":
    main()
