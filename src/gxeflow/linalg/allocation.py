"""The cards that a job works on: checked against its promise, and locked so that local jobs get different ones."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from gxeflow.errors import DeviceError
from gxeflow.linalg import hardware, support
from gxeflow.linalg.memory import GB, RESIDENT_SHARE, SCRATCH_SHARE, Problem, place_on_cards
from gxeflow.linalg.workspace import HOST, Journal, Workspace

log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 0.25
LARGE_PROBLEM_COLUMNS = 6000  # a smaller one takes less time than getting its memory anew
MEMORY_ADVICE = (
    "a solve needs less with a lower `gpu_memory_gb` or `block_size`, and a scan with fewer covariates or "
    "`scan.exposure_by_covariates: false`; `device: cpu` needs no GPU"
)


@dataclass(frozen=True)
class Allocation:
    """The cards that a job holds, with their sizes. With no devices, the work is done on the CPU."""

    devices: tuple[torch.device, ...] = ()
    card_bytes: tuple[int, ...] = ()

    @property
    def device(self) -> torch.device:
        return self.devices[0] if self.devices else HOST

    @property
    def provenance(self) -> dict[str, Any]:
        return {"gpus": len(self.devices), "emulated": HOST in self.devices, "torch": torch.__version__}

    def release_memory(self) -> None:
        """Empty torch's cache on the card.

        A small tensor placed in the last problem's largest block would otherwise pin all of it.
        """
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def workspace(self, problem: Problem, journal: Journal) -> Workspace:
        if not self.devices:
            return Workspace.on_cpu(problem.n_columns, journal)
        if problem.n_columns > LARGE_PROBLEM_COLUMNS:
            self.release_memory()
        placement = place_on_cards(problem, self.card_bytes)
        streamed = placement.homes.count(None)
        log.debug(
            "%d GPU(s) hold A; %d of its %d panels are streamed",
            len(self.devices),
            streamed,
            len(placement.homes),
        )
        return Workspace(self.devices, placement, journal)


@contextmanager
def hold_cards(promised: int, *, emulated_bytes: int, limit_gb: float | None = None) -> Iterator[Allocation]:
    if promised == 0:
        yield Allocation()
        return
    support.require_support(hardware.visible_cards(), hardware.driver_cuda())
    visible = _visible_devices()
    if not visible:
        build = "this torch has no CUDA support" if torch.version.cuda is None else "CUDA finds none"
        raise DeviceError(
            f"this job was promised {promised} GPU(s), but {build} "
            f"(CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r}); `device: cpu` needs no GPU"
        )
    if len(visible) < promised:
        log.warning("Got %d of %d GPUs, so the rest of A will be streamed", len(visible), promised)
    with _locked(list(visible), min(promised, len(visible))) as names:
        log.debug("Using card(s) %s", ", ".join(names))
        devices = tuple(visible[name] for name in names)
        card_bytes = tuple(_usable_bytes(device, emulated_bytes, limit_gb) for device in devices)
        try:
            yield Allocation(devices, card_bytes)
            if devices[0].type == "cuda":
                log.debug("Used at most %.1f GB of a card", torch.cuda.max_memory_allocated(devices[0]) / GB)
        except torch.OutOfMemoryError as error:
            raise DeviceError(f"a GPU of {min(card_bytes) / GB:.3g} GB ran out of memory; {MEMORY_ADVICE}") from error


def _visible_devices() -> dict[str, torch.device]:
    if hardware.emulating():
        return {f"emulated-{name}": HOST for name in hardware.named_cards() or []}
    indices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return {str(torch.cuda.get_device_properties(index).uuid): torch.device("cuda", index) for index in indices}


def _usable_bytes(device: torch.device, emulated_bytes: int, limit_gb: float | None) -> int:
    if device == HOST:
        return emulated_bytes
    free, total = torch.cuda.mem_get_info(device)
    limit = total if limit_gb is None else limit_gb * GB
    return int(min(limit, total, free / (RESIDENT_SHARE + SCRATCH_SHARE)))


@contextmanager
def _locked(names: list[str], count: int) -> Iterator[list[str]]:
    """Wait for `count` of the cards. None is held while waiting, so two jobs cannot block each other."""
    folder = Path(tempfile.gettempdir()) / f"gxeflow-cards-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        with ExitStack() as locks:
            held: list[str] = []
            for name in names:
                try:
                    locks.enter_context(FileLock(folder / name.replace("/", "_"), blocking=False))
                except Timeout:
                    continue
                held.append(name)
                if len(held) == count:
                    yield held
                    return
        time.sleep(SECONDS_BETWEEN_TRIES * (1 + os.getpid() % 7 / 7))
