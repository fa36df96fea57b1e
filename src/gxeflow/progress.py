"""Progress lines for long work."""

import logging
import time

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Logs `task: 12,000 of 50,000 unit` now and then, and nothing for work that ends soon."""

    def __init__(self, log: logging.Logger, task: str, unit: str, total: int | None = None) -> None:
        self._log, self._task, self._done = log, task, 0
        self._ending = unit if total is None else f"of {total:,} {unit}"
        self._last_line = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        if time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self._log.info("%s: %s %s", self._task, f"{self._done:,}", self._ending)
