"""A `prometheus://` input: one scrape in each step."""

import logging
import threading
from collections import deque
from concurrent.futures import Future, wait

import numpy as np
import pyarrow as pa

from streamrare.errors import InputError, RunError
from streamrare.sources.composite import InputReader
from streamrare.sources.files.identity import hash_bytes
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import Chunk, Partition, Progress
from streamrare.sources.prometheus.client import (
    ScrapeError,
    download_metrics,
    load_authorization,
    parse_prometheus_url,
)
from streamrare.sources.prometheus.exposition import parse_exposition
from streamrare.sources.state import SourceState

MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 10.0, 60.0
"""Between these, the timeout of a download is one step."""
MAX_TABLE_BYTES = 1 << 30
_READ_TIMEOUT_SECONDS = 0.1

logger = logging.getLogger(__name__)


class PrometheusScraper(InputReader, Partition):
    """Scrapes `url` at the start of each step. It is its own only partition.

    A failed scrape is counted and leaves its step empty. It raises RunError only if no scrape of `url` has
    ever succeeded, in this run or in `state`.

    Raises:
        InputError: `url` or the credentials are malformed.
    """

    is_repeatable = False

    def __init__(self, url: str, options: SourceOptions, state: SourceState) -> None:
        self._url = parse_prometheus_url(url)
        load_authorization()
        logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, whose query may be secret
        self.key = f"prometheus:{hash_bytes(str(self._url).encode()).hex()}"
        self.name = str(self._url.copy_with(query=None, fragment=None))
        self._options = options
        self._read_scrape_time = self._scrape_time = state.scrape_times.get(self.key)
        """The start of the last scrape that succeeded, and of the last that began."""
        self._scrape: Future[list[pa.RecordBatch]] | None = None
        self._batches: deque[pa.RecordBatch] = deque()
        self._read_byte_count = 0
        self._drop_counts = {"scrape_failed": 0, "scrape_missed": 0}
        self._has_scraped = self._is_failing = self._is_stopped = False

    def _count_due_steps(self) -> int:
        """Return the number of steps begun since the last scrape: negative if the clock was set back."""
        if self._scrape_time is None:
            return 1
        step_seconds = self._options.step_seconds
        return int(self._options.clock() // step_seconds - self._scrape_time // step_seconds)

    def _start_due_scrape(self) -> None:
        step_count = self._count_due_steps()
        # A small correction of the clock must not cause a second scrape in one step.
        if self._scrape or self._batches or self._is_stopped or step_count in (0, -1):
            return
        if self._has_scraped:
            self._drop_counts["scrape_missed"] += max(0, step_count - 1)
        self._has_scraped, self._scrape_time, self._scrape = True, self._options.clock(), Future()
        threading.Thread(target=self._run_scrape, args=[self._scrape], name="scrape", daemon=True).start()

    def _run_scrape(self, result: Future[list[pa.RecordBatch]]) -> None:
        timeout_seconds = min(MAX_TIMEOUT_SECONDS, max(MIN_TIMEOUT_SECONDS, self._options.step_seconds))
        try:
            batches, size = [], 0
            for batch in parse_exposition(download_metrics(self._url, timeout_seconds)):
                if self._is_stopped:
                    return
                batches.append(batch)
                if (size := size + batch.nbytes) > MAX_TABLE_BYTES:
                    raise ScrapeError(f"its series exceed the limit of {MAX_TABLE_BYTES >> 20} MiB in memory")
            result.set_result(batches)
        except Exception as error:
            result.set_exception(error)

    def _finish_scrape(self, scrape: Future[list[pa.RecordBatch]]) -> None:
        self._scrape = None
        try:
            self._batches.extend(scrape.result())
        except (ScrapeError, InputError) as error:
            message = f"Cannot scrape {self.name}: {str(error).rstrip('.')}."
            if self._read_scrape_time is None:
                raise RunError(message) from None
            self._drop_counts["scrape_failed"] += 1
            logger.log(
                logging.DEBUG if self._is_failing else logging.WARNING,
                "%s It is retried at each step.",
                message,
            )
            self._is_failing = True
            return
        logger.debug("Scraped %d series from %s", sum(map(len, self._batches)), self.name)
        self._read_scrape_time, self._is_failing = self._scrape_time, False

    def list_partitions(self) -> list[Partition]:
        self._start_due_scrape()
        return [self]

    def read_chunk(self) -> Chunk | None:
        self._start_due_scrape()
        if self._scrape and not self._is_stopped:
            if not wait([self._scrape], _READ_TIMEOUT_SECONDS).done:
                return Chunk(memoryview(b""))
            self._finish_scrape(self._scrape)
        if not self._batches:
            return None
        batch = self._batches.popleft()
        self._read_byte_count += batch.nbytes
        times_ms = np.full(len(batch), int(1000 * self.get_modified_time()), np.int64)
        return Chunk(memoryview(b""), times=times_ms, table=batch)

    def is_current(self) -> bool:
        return not (self._scrape or self._batches)

    def read_head(self) -> bytes:
        return b""

    def get_modified_time(self) -> float:
        return self._scrape_time or self._options.clock()

    def get_progress(self) -> Progress:
        return self._read_byte_count, None

    def get_drop_counts(self) -> dict[str, int]:
        return dict(self._drop_counts)

    def update_state(self, state: SourceState) -> None:
        if self._read_scrape_time is not None:
            state.scrape_times[self.key] = self._read_scrape_time

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
