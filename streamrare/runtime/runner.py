"""The one read loop: a reader thread keeps ahead of the command that consumes its results."""

import threading
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError
from streamrare.monitor.rows import Rows
from streamrare.prefetch import prefetch_items
from streamrare.runtime.clock import Clock
from streamrare.runtime.reader import POLL_SECONDS, BatchReader, ReadResult

type ProgressCallback = Callable[[int, int | None], None]

_MIN_WAIT_SECONDS = 0.01


class NoUsableRowsError(InputError):
    """The whole input was read, and no row had what the options ask for."""


def ignore_progress(done: int, total: int | None) -> None:
    """The ProgressCallback of a caller that shows none."""


class Runner:
    """Yields the reader's results until the input ends or, after `stop` is set, is drained."""

    def __init__(
        self,
        reader: BatchReader,
        clock: Clock,
        stop: threading.Event | None = None,
        *,
        takes_snapshots: bool = False,
    ) -> None:
        self.paused: Collection[str] = ()
        """The partitions to leave unread. The consumer may replace it at any time."""
        self._reader, self._clock, self._takes_snapshots = reader, clock, takes_snapshots
        self._stop, self._is_closed = stop or threading.Event(), False

    def iter_results(self) -> Generator[ReadResult]:
        return prefetch_items(self._read_input(), self._close)

    def _close(self) -> None:
        self._is_closed = True
        self._reader.source.stop()

    def _read_input(self) -> Iterator[ReadResult]:
        wait_seconds, is_stopping = _MIN_WAIT_SECONDS, False
        while not self._is_closed:
            if self._stop.is_set() and not is_stopping:
                is_stopping = True
                self._reader.stop()
            result = self._reader.read_batches(() if is_stopping else self.paused)
            if self._takes_snapshots and (result.parts or result.has_ended):
                result.state = self._reader.snapshot()
            yield result
            if result.has_ended or (is_stopping and result.is_idle):
                return
            wait_seconds = _MIN_WAIT_SECONDS if result.parts else min(2 * wait_seconds, POLL_SECONDS)
            if result.is_idle:
                self._clock.sleep(wait_seconds)


def iter_rows(
    config: RunConfig, progress: ProgressCallback = ignore_progress, *, part: tuple[int, int] | None = None
) -> Generator[Rows]:
    """Yield all the rows of bounded inputs, in the order of reading.

    Raises:
        NoUsableRowsError: After the last row, if none had what the options ask for.
    """
    clock, problem = Clock(), None
    with (
        closing(BatchReader(config, clock, part=part)) as reader,
        closing(Runner(reader, clock).iter_results()) as results,
    ):
        for result in results:
            yield from (part.rows for part in result.parts)
            progress(*result.progress)
            problem = result.problem
    if problem:
        raise NoUsableRowsError(problem)
