"""Warnings that would otherwise repeat for every batch."""

import logging


class WarningLog:
    """Logs each distinct warning once, and at most `max_count` of them."""

    def __init__(self, logger_name: str, max_count: int = 100) -> None:
        self._logger, self._max_count = logging.getLogger(logger_name), max_count
        self._keys: set[object] = set()

    def warn_once(self, message: str, key: object = None) -> None:
        """Log `message`, unless a warning with the same `key` (by default the message) was logged."""
        key = message if key is None else key
        if key not in self._keys and len(self._keys) < self._max_count:
            self._keys.add(key)
            self._logger.warning("%s", message)
