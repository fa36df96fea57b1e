"""The hardware that a study is planned for, and the checks that it is there."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any

from gxeflow.errors import DeviceError
from gxeflow.linalg import hardware, support
from gxeflow.linalg.memory import GB, Problem, gpus_needed

if TYPE_CHECKING:
    from gxeflow.linalg.allocation import Allocation


@dataclass(frozen=True)
class Hardware:
    """What solves are sized for. `card_bytes` is 0 if they run on the CPU, and `local_cards` also on a cluster.

    `limit_gb` is the most of a card that the user lets a job take.
    """

    card_bytes: int = 0
    most_gpus: int = 0
    local_cards: int = 0
    limit_gb: float | None = None

    @property
    def on_gpu(self) -> bool:
        return self.card_bytes > 0

    def gpus_for(self, problems: Iterable[Problem]) -> int:
        """Count the fewest cards that serve for each of the problems."""
        if not self.on_gpu:
            return 0
        return max(gpus_needed(problem, self.card_bytes, self.most_gpus) for problem in set(problems))

    def allocate(self, gpus: int | None = None) -> AbstractContextManager["Allocation"]:
        """Hold some cards: by default one, if the study uses any."""
        from gxeflow.linalg.allocation import hold_cards  # it imports torch

        count = int(self.on_gpu) if gpus is None else gpus
        return hold_cards(count, emulated_bytes=self.card_bytes, limit_gb=self.limit_gb)


def choose_hardware(config: Mapping[str, Any], *, on_cluster: bool) -> Hardware:
    if config["device"] == "cpu" or (config["device"] == "auto" and not on_cluster and not _can_use_cards()):
        return Hardware()
    # The submitting host's card, if it has one, says nothing about the cluster's.
    sizes = [] if on_cluster else hardware.visible_card_sizes()
    card_bytes = min(sizes, default=int(config["slurm"]["gpu_memory_gb"] * GB))
    if config["gpu_memory_gb"] is not None:
        card_bytes = int(config["gpu_memory_gb"] * GB)
    count = len(hardware.named_cards() or []) if hardware.emulating() and not on_cluster else len(sizes)
    return Hardware(max(card_bytes, 1), config["slurm"]["gpus_per_node"], count, config["gpu_memory_gb"])


def require_local_cards(*, own_torch: bool = True) -> None:
    """Spare the user the CPU jobs of a run whose solves are bound to fail."""
    if not (hardware.named_cards() if hardware.emulating() else hardware.visible_card_sizes()):
        raise DeviceError(
            "key `device`: is cuda, but no GPU is visible on this machine; "
            "check CUDA_VISIBLE_DEVICES, or set `device: cpu`"
        )
    if own_torch:
        support.require_support(hardware.visible_cards(), hardware.driver_cuda())


def require_cluster_cards(site: Mapping[str, Any]) -> None:
    """Refuse cards that torch cannot use, as far as the name of their model tells. Each job checks its own."""
    support.require_support(support.cards_named(f"{site['gpu_model']} {site['gpu_constraint']}"), None)


def _can_use_cards() -> bool:
    if hardware.emulating():
        return bool(hardware.named_cards())
    return bool(hardware.visible_card_sizes()) and not metadata.version("torch").endswith("+cpu")
