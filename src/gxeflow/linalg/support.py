"""Whether the installed torch can drive a card, found before any work is done."""

import re
import runpy
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from gxeflow.errors import DeviceError
from gxeflow.linalg.hardware import Card

ALWAYS_BUILT = range(8, 10)  # major capabilities, from the A100 to the H200
OLD_CARDS = {"k80": (3, 7), "m40": (5, 2), "p100": (6, 0), "p40": (6, 1), "v100": (7, 0)}
WAY_OUT = "docs/reference/jobs.md says which torch serves which card; `device: cpu` needs none"


def cards_named(text: str) -> list[Card]:
    return [
        Card(name.upper(), OLD_CARDS[name]) for name in OLD_CARDS if re.search(rf"(?i)(?<![a-z]){name}(?!\d)", text)
    ]


def require_support(cards: Sequence[Card], driver_cuda: int | None) -> None:
    """Raise `DeviceError` if the installed torch cannot drive these cards.

    Importing torch takes seconds, so that is done only for a card that some builds lack.
    """
    if not cards or not (built_for := _cuda_of_torch()):
        return
    if driver_cuda is not None and driver_cuda < int(built_for.partition(".")[0]):
        raise DeviceError(
            f"this torch needs CUDA {built_for}, but the NVIDIA driver runs only CUDA {driver_cuda}; {WAY_OUT}"
        )
    for card in (card for card in cards if card.capability[0] not in ALWAYS_BUILT):
        if not any(_runs_on(name, card.capability) for name in _architectures()):
            raise DeviceError(
                f"this torch, built for CUDA {built_for}, has no code for the {card.name} "
                f"(compute capability {card.capability[0]}.{card.capability[1]}); {WAY_OUT}"
            )


def _cuda_of_torch() -> str | None:
    package = find_spec("torch")
    return (
        runpy.run_path(str(Path(package.origin).with_name("version.py")))["cuda"]
        if package and package.origin
        else None
    )


def _architectures() -> list[str]:
    import torch

    return (torch._C._cuda_getArchFlags() or "").split()  # `get_arch_list` gives none where there is no card


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Whether code that was built for `architecture` runs on a card.

    Machine code runs on later cards of its generation, and `compute_` code on any later card.
    """
    built = divmod(int(re.sub(r"\D", "", architecture)), 10)
    return built <= capability and (architecture.startswith("compute") or built[0] == capability[0])
