"""How long computations report progress and offer their state for saving."""

from collections.abc import Callable, Mapping
from typing import Any

State = Mapping[str, Any]


class Journal:
    """The journal that keeps nothing. A job replaces it with one that writes to disk."""

    def resume(self, name: str) -> State | None:
        """The state that an interrupted run saved under `name`, as NumPy values."""
        return None

    def track(self, name: str, snapshot: Callable[[], State]) -> None:
        """Offer a state of tensors and numbers, which must be consistent at every later `tick`."""

    def forget(self, name: str) -> None:
        """Withdraw a state that is no longer needed."""

    def forget_all(self) -> None:
        """Withdraw every state, to begin again another way."""

    def tick(self, task: str, done: int, total: int) -> None:
        """Report progress, at a moment when the tracked states may be saved."""
