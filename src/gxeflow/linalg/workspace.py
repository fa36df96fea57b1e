"""The devices, the layout and the journal that one computation works with."""

from dataclasses import dataclass, field

import torch

from gxeflow.linalg import kernels
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import Layout, plan_cpu
from gxeflow.linalg.processor import Arithmetic, cpu_arithmetic, cpu_has_integer_products

HOST = torch.device("cpu")


@dataclass(frozen=True)
class Workspace:
    """Tiles of X and the vectors of CG live on the first device; panels of A may live on any."""

    devices: tuple[torch.device, ...]
    layout: Layout
    journal: Journal = field(default_factory=Journal)
    forced_arithmetic: Arithmetic | None = None

    @classmethod
    def on_cpu(cls, n_columns: int, journal: Journal | None = None) -> "Workspace":
        return cls((HOST,), plan_cpu(n_columns), journal or Journal())

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def data_device(self) -> torch.device:
        """Where the compact data is kept and expanded into tiles."""
        return self.device if self.layout.data_resident and kernels.available(self.device) else HOST

    @property
    def has_integer_products(self) -> bool:
        if self.device.type == "cuda":
            return True
        return self.forced_arithmetic == "integer" if self.forced_arithmetic else cpu_has_integer_products()

    @property
    def rough_dtype(self) -> torch.dtype:
        """For products of which three or four digits are enough."""
        return torch.float16 if self.arithmetic == "float16" else torch.float32

    @property
    def arithmetic(self) -> Arithmetic:
        """For a Gram of real values."""
        return self.forced_arithmetic or ("float16" if self.device.type == "cuda" else cpu_arithmetic())
