"""The devices, the placement and the journal that one computation works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from gxeflow.linalg import kernels
from gxeflow.linalg.hardware import Arithmetic, cpu_arithmetic, cpu_has_avx2, cpu_has_integer_products
from gxeflow.linalg.memory import Placement, place_on_cpu

State = Mapping[str, Any]


HOST = torch.device("cpu")


class Journal:
    """Keeps the state of long work, so that it can be resumed.

    This one keeps nothing; a job replaces it with one that writes to disk.
    """

    def resume(self, name: str) -> State | None:
        """The state that an interrupted run saved under `name`, as NumPy values."""
        return None

    def track(self, name: str, snapshot: Callable[[], State]) -> None:
        """Offer a state of tensors and numbers, which must be consistent at every later `tick`."""

    def forget(self, name: str) -> None:
        """Withdraw a state that is no longer needed."""

    def tick(self, task: str, done: int, total: int) -> None:
        """Report progress, at a moment when the tracked states may be saved."""

    def save_if_due(self) -> None:
        """Mark a moment when the tracked states may be saved, with no progress to report."""


@dataclass(frozen=True)
class Workspace:
    """Where and how one computation runs.

    Tiles of X and the vectors of CG live on the first device; panels of A may live on any.
    """

    devices: tuple[torch.device, ...]
    placement: Placement
    journal: Journal = field(default_factory=Journal)
    forced_arithmetic: Arithmetic | None = None

    @classmethod
    def on_cpu(cls, n_columns: int, journal: Journal | None = None) -> "Workspace":
        return cls((HOST,), place_on_cpu(n_columns), journal or Journal())

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def data_device(self) -> torch.device:
        """Where the compact data is kept and expanded into tiles."""
        return self.device if self.placement.data_resident and kernels.available(self.device) else HOST

    @property
    def has_integer_products(self) -> bool:
        if self.device.type == "cuda":
            return True
        return self.forced_arithmetic == "integer" if self.forced_arithmetic else cpu_has_integer_products()

    @property
    def has_short_products(self) -> bool:
        """Whether the products in int16 can be used."""
        return self.device.type == "cpu" and self.arithmetic != "float32" and cpu_has_avx2()

    @property
    def rough_dtype(self) -> torch.dtype:
        """The type for products of which three or four digits are enough."""
        return torch.float16 if self.arithmetic == "float16" else torch.float32

    @property
    def arithmetic(self) -> Arithmetic:
        """The arithmetic in which a Gram of real values is summed."""
        return self.forced_arithmetic or ("float16" if self.device.type == "cuda" else cpu_arithmetic())


def to_host(values: torch.Tensor) -> torch.Tensor:
    """Copy into pinned memory, which a card fills far faster."""
    return torch.empty_like(values, device=HOST, pin_memory=True).copy_(values) if values.is_cuda else values
