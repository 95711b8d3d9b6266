"""The time source that the runner is given, so that a test can supply another."""

import time

_JUMP_SECONDS = 1.0
_JUMP_CONFIRMATION_SECONDS = 15.0


class Clock:
    """The wall clock, except that a jump counts only once it has lasted.

    A clock that is briefly wrong would otherwise close steps that are still open.
    """

    def __init__(self) -> None:
        self._offset = self.read_system_time() - self.get_monotonic_time()
        self._jumped_at: float | None = None

    def get_time(self) -> float:
        """Return epoch seconds."""
        now = self.get_monotonic_time()
        offset, jumped_at = self.read_system_time() - now, self._jumped_at or now
        is_accepted = (
            abs(offset - self._offset) < _JUMP_SECONDS or now - jumped_at > _JUMP_CONFIRMATION_SECONDS
        )
        self._offset, self._jumped_at = (offset, None) if is_accepted else (self._offset, jumped_at)
        return now + self._offset

    def read_system_time(self) -> float:
        return time.time()

    def get_monotonic_time(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
