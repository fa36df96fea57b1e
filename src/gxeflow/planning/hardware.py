"""Deciding whether solves go to GPUs, and of what size."""

from importlib import metadata

from gxeflow.config import Config
from gxeflow.errors import DeviceError
from gxeflow.linalg import cards
from gxeflow.linalg.memory import GB
from gxeflow.planning.plan import Hardware


def choose_hardware(config: Config, *, on_cluster: bool) -> Hardware:
    if config["device"] == "cpu" or (config["device"] == "auto" and not on_cluster and not _can_use_cards()):
        return Hardware(0, 0)
    if config["gpu_memory_gb"] is not None:
        card_bytes = int(config["gpu_memory_gb"] * GB)
    else:
        # The submitting host's card, if it has one, says nothing about the cluster's.
        sizes = [] if on_cluster else cards.visible_card_sizes()
        card_bytes = min(sizes, default=int(config["slurm"]["gpu_memory_gb"] * GB))
    return Hardware(max(card_bytes, 1), config["slurm"]["gpus_per_node"])


def require_local_cards() -> None:
    """Spare the user the CPU jobs of a run whose solves are bound to fail."""
    if not (cards.named_cards() if cards.emulating() else cards.visible_card_sizes()):
        raise DeviceError(
            "key `device`: is cuda, but no GPU is visible on this machine; "
            "check CUDA_VISIBLE_DEVICES, or set `device: cpu`"
        )


def _can_use_cards() -> bool:
    if cards.emulating():
        return bool(cards.named_cards())
    return bool(cards.visible_card_sizes()) and not metadata.version("torch").endswith("+cpu")
