"""Loops that torch cannot fuse: Numba on the CPU, Triton on CUDA. Both have the same ones for making tiles.

They work on `words`: int64 [columns, words], each holding the 2-bit codes of 32 samples.
"""

import importlib
import logging
from collections.abc import Sequence
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from gxeflow.linalg.hardware import cpu_has_avx2

log = logging.getLogger(__name__)

HOPPER = 9  # its compute capability
SHORTS_FROM = 32  # rows, from which rounding a matrix to int16 pays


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


def take_columns(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.index_select(1, columns) if rows.is_cuda else kernels_for(rows.device).take_columns(rows, columns)


def _suit_shorts(left: Tensor, right: Tensor) -> bool:
    is_large = min(*left.shape, *right.shape) >= SHORTS_FROM
    return is_large and not left.is_cuda and left.dtype == torch.float32 and cpu_has_avx2()


def multiply_roughly(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices. Large ones of float32 on a CPU get about four digits, in half the time or less."""
    return short_products().multiply(left, right) if _suit_shorts(left, right) else left @ right


def sum_squares_roughly(left: Tensor, right: Tensor, sizes: Sequence[int]) -> Tensor:
    """Sum the squares of that product down runs of so many rows, as [runs, columns]."""
    if _suit_shorts(left, right):
        return short_products().sum_squares(left, right, sizes)
    return torch.stack([rows.sum(0) for rows in (left @ right).square_().split(list(sizes))])


def multiply_halves(left: Tensor, right: Tensor) -> Tensor:
    """Multiply matrices of float16, or stacks of them. Their sums could overflow, so they are given in float32."""
    if not left.is_cuda:
        return left.float() @ right.float()
    return (torch.bmm if left.dim() > 2 else torch.mm)(left, right, out_dtype=torch.float32)


@cache
def is_hopper(device: torch.device) -> bool:
    """Whether this is an H100 or H200, for which some kernels are tuned."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == HOPPER and available(device)


def multiply_bytes(left: Tensor, right: Tensor) -> Tensor:
    """Multiply `left` by the transposed `right` in int32, for int8 rows that start at multiples of 16 bytes.

    On an H100 or H200, torch's product reaches 920 Top/s and the kernel 1,300.
    """
    if is_hopper(left.device):
        return kernels_for(left.device).multiply_bytes(left, right)
    return torch._int_mm(left, right.T)


def tilted_sums(
    loadings: Tensor, rows: Tensor, tilts: Tensor, links: Tensor, *, with_cumulant: bool, are_counts: bool = False
) -> Tensor:
    """Give K′, K″ and perhaps K in float64, as [2 or 3, rows], for some rows z of `loadings` at their `tilts`.

    K is the cumulant generating function of Σ z (y − μ), for independent y of 0 or 1 whose logits are the `links`, or
    for Poisson counts whose log means are.
    """
    if loadings.is_cuda and available(loadings.device):
        return kernels_for(loadings.device).tilted_sums(loadings, rows, tilts, links, with_cumulant, are_counts)
    z = loadings[rows]
    if are_counts:
        means, rise = links.exp(), (moved := z * tilts[:, None]).expm1()
        return torch.stack([(z * rise) @ means, (rise + 1).mul_(z.square_()) @ means, (rise - moved) @ means]).double()
    chances, shifted, found = links.sigmoid(), torch.addcmul(links, z, tilts[:, None]), list[Tensor]()
    if with_cumulant:
        after, before = (torch.nn.functional.softplus(one, threshold=40) for one in (shifted, links))
        found.append(after.sub_(before).addcmul_(z * chances, tilts[:, None], value=-1).sum(1))
    tilted = shifted.sigmoid_()
    slope = (tilted - chances).mul_(z).sum(1)
    return torch.stack(
        [slope, tilted.addcmul_(tilted, tilted.clone(), value=-1).mul_(z.square_()).sum(1), *found]
    ).double()


def row_products(left: Tensor, right: Tensor) -> Tensor:
    """Give left right′ in float64 for each of some matrices [matrices, a few rows, samples].

    A batched matrix product is slow for so few rows.
    """
    if left.is_cuda and left.dtype == torch.float32 and available(left.device):
        return kernels_for(left.device).row_products(left, right)
    return torch.stack([(row[:, None] * right).sum(2) for row in left.unbind(1)], 1).double()
