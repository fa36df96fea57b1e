"""The GPUs, the processor and the threads that this process may use, found without importing torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Literal

import pynvml

EMULATION_VARIABLE = "GXEFLOW_EMULATE_GPUS"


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


def visible_card_sizes() -> list[int]:
    """The memory of each visible card in bytes. NVML ignores CUDA_VISIBLE_DEVICES, so it is applied here."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        names = named_cards()
        if names is None:
            names = [str(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [size for name in names if (size := _card_size(name))]
    finally:
        pynvml.nvmlShutdown()


def _card_size(name: str) -> int | None:
    try:
        if name.isdigit():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(name))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(name)
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    except pynvml.NVMLError:
        return None


@cache
def _features() -> set[str]:
    """Where torch is held to AVX2, so is everything else."""
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()
    return features & {"avx2"} if os.environ.get("ATEN_CPU_CAPABILITY") == "avx2" else features


def cpu_has_integer_products() -> bool:
    """Without VNNI, torch's int8 product is a plain loop, far slower than float32."""
    return "avx512_vnni" in _features()


def cpu_has_avx2() -> bool:
    return "avx2" in _features()


def cpu_arithmetic() -> Arithmetic:
    """On matrix units one bfloat16 product beats three of int8. On vector units it is the other way round."""
    if _features() & {"amx_bf16", "bf16"}:
        return "bfloat16"
    if cpu_has_integer_products():
        return "integer"
    return "avx2" if cpu_has_avx2() else "float32"


@cache
def shared_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
