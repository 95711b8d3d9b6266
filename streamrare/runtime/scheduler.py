"""Running the refit job on a schedule, on a thread of its own."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger


class RefitScheduler:
    """Calls `job` every `interval_seconds` and on request, never twice at once."""

    def __init__(self, job: Callable[[], None], interval_seconds: float) -> None:
        self._job, self._lock = job, threading.Lock()
        self._failure: BaseException | None = None
        # It would warn of each tick that it skips while the job is still running.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(timezone=UTC)
        trigger = IntervalTrigger(seconds=interval_seconds, timezone=UTC)
        self._scheduled = self._scheduler.add_job(
            self._run_job, trigger, coalesce=True, misfire_grace_time=None
        )
        self._scheduler.start()

    def request_run(self) -> None:
        """Have the job start now. This also corrects the schedule after the system clock was set back."""
        self.raise_failure()
        if not self._lock.locked():
            self._scheduled.modify(next_run_time=datetime.now(UTC))

    def run_now(self) -> None:
        """Run the job on the calling thread."""
        self._run_job()
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._scheduler.shutdown()

    def _run_job(self) -> None:
        with self._lock:
            try:
                if not self._failure:
                    self._job()
            except BaseException as error:  # the scheduler would only log it
                self._failure = error
