"""Loops that torch cannot fuse: Numba on the CPU, Triton on CUDA. Both have the same ones for making tiles.

They work on `words`: int64 [columns, words], each holding the 2-bit codes of 32 samples.
"""

import importlib
import logging
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from gxeflow.linalg.hardware import cpu_has_avx2

log = logging.getLogger(__name__)

HOPPER = 9  # its compute capability
SHORTS_FROM = 64  # rows, from which rounding a matrix to int16 pays


def kernels_for(device: torch.device) -> ModuleType:
    return importlib.import_module(f"{__name__}.{device.type}")


def short_products() -> ModuleType:
    """The CPU's products in int16. They are imported on use, as Numba takes long to load."""
    return importlib.import_module("gxeflow.linalg.shorts")


@cache
def available(device: torch.device) -> bool:
    """Whether the kernels run on this device.

    Triton needs a recent card and a C compiler. Without them, tiles are expanded on the CPU.
    """
    if device.type == "cpu":
        return True
    try:
        kernels_for(device).count_codes(torch.zeros((1, 2), dtype=torch.int64, device=device))
    except Exception as error:  # Triton reports a missing compiler in many ways
        log.warning("Triton does not run here, so the CPU will feed the GPU, slowly: %s", error)
        return False
    return True


def multiply_roughly(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices. Large ones of float32 on a CPU get about four digits, in half the time or less."""
    if (
        left.is_cuda
        or left.dtype != torch.float32
        or min(*left.shape, *right.shape) < SHORTS_FROM
        or not cpu_has_avx2()
    ):
        return left @ right
    return short_products().multiply(left, right)


def multiply_bytes(left: Tensor, right: Tensor) -> Tensor:
    """Multiply `left` by the transposed `right` in int32, for int8 rows that start at multiples of 16 bytes.

    On an H100 or H200, torch's product reaches 920 Top/s and the kernel 1,300.
    """
    if left.is_cuda and torch.cuda.get_device_capability(left.device)[0] == HOPPER and available(left.device):
        return kernels_for(left.device).multiply_bytes(left, right)
    return torch._int_mm(left, right.T)
