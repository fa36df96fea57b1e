"""Progress lines for long work."""

import logging
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Logs `task: 12 of 50 unit, 00:30 left` now and then, and nothing for work that ends soon.

    Jobs write to logs, where tqdm's own bar would leave a line at every redraw.
    """

    def __init__(self, log: logging.Logger, task: str, unit: str, total: int | None = None) -> None:
        self._log, self._task, self._unit, self._total, self._done = log, task, unit, total, 0
        self._started = self._last_line = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        if (now := time.monotonic()) - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            form = "{n:,} of {total:,} {unit}, {remaining} left" if self._total else "{n:,} {unit}"
            meter = tqdm.format_meter(
                self._done, self._total or 0, now - self._started, unit=self._unit, bar_format=form
            )
            self._log.info("%s: %s", self._task, meter)
