"""The GPUs, the processor and the threads that this process may use, found without importing torch."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import pynvml

EMULATION_VARIABLE = "GXEFLOW_EMULATE_GPUS"
NICENESS = 10  # of a job or thread that gives way


Arithmetic = Literal["integer", "avx2", "bfloat16", "float32", "float16"]


def emulating() -> bool:
    return os.environ.get(EMULATION_VARIABLE) == "1"


def named_cards() -> list[str] | None:
    """The entries of CUDA_VISIBLE_DEVICES, or None if it is not set."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return None
    names = [name.strip() for name in setting.split(",")]
    return [name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-"))]


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory_bytes: int = 0


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_cards() -> list[Card]:
    """The cards that this process may use. NVML ignores CUDA_VISIBLE_DEVICES, so it is applied here."""
    with suppress(pynvml.NVMLError), _nvml():
        names = named_cards()
        if names is None:
            names = [str(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [card for name in names if (card := _card(name))]
    return []


def visible_card_sizes() -> list[int]:
    return [card.memory_bytes for card in visible_cards()]


def _card(name: str) -> Card | None:
    with suppress(pynvml.NVMLError):
        handle = whole = (
            pynvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdigit() else pynvml.nvmlDeviceGetHandleByUUID(name)
        )
        if name.startswith("MIG-"):
            whole = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        about = pynvml.nvmlDeviceGetName(whole), pynvml.nvmlDeviceGetCudaComputeCapability(whole)
        return Card(*about, int(pynvml.nvmlDeviceGetMemoryInfo(handle).total))
    return None


def driver_cuda() -> int | None:
    """The latest major version of CUDA that the driver runs."""
    with suppress(pynvml.NVMLError), _nvml():
        return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000
    return None


@cache
def _features() -> set[str]:
    """The processor's feature flags. Where torch is held to AVX2, so is everything else."""
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()
    return features & {"avx2"} if os.environ.get("ATEN_CPU_CAPABILITY") == "avx2" else features


def cpu_has_integer_products() -> bool:
    """Whether the processor has fast int8 products.

    Without VNNI, torch's int8 product is a plain loop, far slower than float32.
    """
    return "avx512_vnni" in _features()


def cpu_has_avx2() -> bool:
    return "avx2" in _features()


def cpu_arithmetic() -> Arithmetic:
    """The fastest arithmetic for a Gram on this processor.

    Real values are multiplied in bfloat16 on matrix units, and in int16 on vector units.
    """
    if _features() & {"amx_bf16", "bf16"}:
        return "bfloat16"
    if cpu_has_integer_products():
        return "integer"
    return "avx2" if cpu_has_avx2() else "float32"


@cache
def shared_pool(threads: int, gives_way: bool = False) -> ThreadPoolExecutor:
    """Give the process's one pool of so many threads. Only Linux can lower the priority of single threads."""
    is_lowered = gives_way and sys.platform == "linux"
    return ThreadPoolExecutor(threads, initializer=partial(os.nice, NICENESS) if is_lowered else None)
