"""A journal that writes a job's state at intervals and when it is told to end, so that a rerun goes on from it."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from gxeflow.errors import InputError, PreemptedError
from gxeflow.files.hdf5 import create_file, open_file
from gxeflow.linalg.workspace import Journal, State
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import DesignModel

log = logging.getLogger(__name__)

KIND = "state"
SECONDS_BETWEEN_LINES = 10
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class SavedState(Journal):
    def __init__(self, path: Path, interval_seconds: float) -> None:
        self._path, self._interval = path, interval_seconds
        self._tracked: dict[str, Callable[[], State]] = {}
        self._unclaimed = self._read() if path.exists() else {}
        self._last_save = self._last_line = time.monotonic()
        self.told_to_end = False

    def resume(self, name: str) -> State | None:
        if name in self._unclaimed:
            log.info("Going on from the saved state")
            log.debug("It is that of %s", name)
        return self._unclaimed.pop(name, None)

    def track(self, name: str, snapshot: Callable[[], State]) -> None:
        self._tracked[name] = snapshot

    def forget(self, name: str) -> None:
        self._tracked.pop(name, None)

    def forget_all(self) -> None:
        self._tracked.clear()

    def tick(self, task: str, done: int, total: int) -> None:
        if time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s: %d%%", task, 100 * done // total)
        self.save_if_due()

    def end_if_told(self) -> None:
        """End the job now that some work is done and stored, if it was told to, so that it begins no other."""
        if self.told_to_end:
            raise PreemptedError("the job was told to end; its finished blocks are kept")

    def save_if_due(self) -> None:
        if self.told_to_end:
            self._write()
            raise PreemptedError("the job was told to end; its state is saved, and a rerun will go on from it")
        if time.monotonic() - self._last_save >= self._interval:
            self._write()
            self._last_save = time.monotonic()

    def _write(self) -> None:
        states = self._unclaimed | {name: snapshot() for name, snapshot in self._tracked.items()}
        with create_file(self._path, KIND) as file:
            for name, state in states.items():
                group = file.create_group(name)
                for key, value in state.items():
                    group[key] = value.cpu().numpy() if isinstance(value, torch.Tensor) else value

    def _read(self) -> dict[str, State]:
        try:
            with open_file(self._path, KIND) as file:
                return {name: {key: value[()] for key, value in group.items()} for name, group in file.items()}
        except (InputError, OSError) as error:
            log.warning("Starting afresh: %s", error)
            return {}


@contextmanager
def saved_state(scope: Scope, model: DesignModel, *work: object) -> Iterator[SavedState]:
    """Yield the journal of some `work` on a model. Its file has the work's key, and so never meets other inputs."""
    path = scope.paths.saved_state(model.key, digest(*work))
    journal = SavedState(path, 60 * scope.checkpoint_minutes)

    def end_at_next_tick(*_: object) -> None:
        journal.told_to_end = True

    previous = {number: signal.signal(number, end_at_next_tick) for number in ENDING_SIGNALS}
    try:
        yield journal
    finally:
        journal.forget_all()  # A refers back to its journal, so it would stay on the card until a garbage collection
        for number, handler in previous.items():
            signal.signal(number, handler)
    path.unlink(missing_ok=True)
