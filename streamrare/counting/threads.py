"""Threads for kernels that release the GIL. Each exits after a short idle timeout.

`ThreadPoolExecutor` would keep idle threads, and rejects new work once the main thread has ended. A thread
per call would block the caller until a core is free to start it.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

_IDLE_TIMEOUT_SECONDS = 0.02


class _ThreadPool:
    """Has a thread for every pending call, so a call may wait for another."""

    def __init__(self) -> None:
        self.unfinished: set[Future[Any]] = set()
        self._pending: dict[Future[Any], Callable[[], Any]] = {}
        self._condition = threading.Condition()
        self._idle_count = 0

    def submit_call[R](self, function: Callable[[], R]) -> Future[R]:
        future: Future[R] = Future()
        with self._condition:
            self._pending[future] = function
            self.unfinished.add(future)
            self._condition.notify()
            needs_thread = self._idle_count < len(self._pending)
        if needs_thread:
            try:
                threading.Thread(target=self._run_worker, name="streamrare-counting").start()
            except RuntimeError:  # the process cannot have another thread
                self.run_pending(future)
        return future

    def run_pending(self, future: Future[Any]) -> None:
        """Run the call of `future` on this thread, unless another thread has started it."""
        with self._condition:
            function = self._pending.pop(future, None)
        if function:
            self._resolve_future(future, function)

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._idle_count += 1
                self._condition.wait_for(lambda: self._pending, _IDLE_TIMEOUT_SECONDS)
                self._idle_count -= 1
                if not self._pending:
                    return
                call = self._pending.popitem()
            self._resolve_future(*call)
            del call  # its arguments may be large arrays

    def _resolve_future(self, future: Future[Any], function: Callable[[], Any]) -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            self.unfinished.discard(future)


def _reset_pool() -> None:
    global _pool
    _pool = _ThreadPool()


_pool = _ThreadPool()
# Without the wait, a child would inherit a half-updated table.
os.register_at_fork(before=lambda: wait(_pool.unfinished.copy()), after_in_child=_reset_pool)


def submit_call[T, R](function: Callable[[T], R], argument: T) -> Future[R]:
    """Call `function(argument)` on another thread."""
    return _pool.submit_call(lambda: function(argument))


def map_pair[T, R](function: Callable[[T], R], first: T, second: T) -> tuple[R, R]:
    """Call `function` on both arguments: at once if another core is free, else in turn."""
    future = submit_call(function, first)
    try:
        second_result = function(second)
        _pool.run_pending(future)
        return future.result(), second_result
    finally:
        wait([future])  # after an exception or an interrupt, the other call must not outlive this one
