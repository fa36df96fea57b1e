"""Which GPUs this process may use, found without importing torch."""

import os

import pynvml

EMULATION_VARIABLE = "GXEFLOW_EMULATE_GPUS"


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
