"""Producing the next items on other threads while the caller consumes this one."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import repeat

_PREFETCH_DEPTH = 4


def map_prefetched[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int = 2, stop: Callable[[], None] = lambda: None
) -> Generator[R]:
    """Yield `function(item)` in order, computed a few items ahead. `stop` unblocks a pending call on exit."""
    with ThreadPoolExecutor(threads) as executor:
        try:
            yield from executor.map(function, items, buffersize=_PREFETCH_DEPTH)
        finally:
            stop()


def prefetch_items[T](items: Iterator[T], stop: Callable[[], None] = lambda: None) -> Generator[T]:
    """Yield `items`, none of which may be None, advancing the iterator on another thread."""
    with closing(map_prefetched(lambda _: next(items, None), repeat(None), threads=1, stop=stop)) as results:
        while (item := next(results)) is not None:
            yield item
