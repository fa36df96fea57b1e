"""Summing X′X over tiles, on one triangle, in each kind of arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gxeflow.arrays import round_up
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.kernels import kernels_for
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.workspace import HOST, Workspace

# Samples in a tile. Float32 sums lose digits over longer runs; int32 sums are exact.
# On the CPU, rows a power of two apart would evict each other from the cache.
FLOAT_SAMPLES = {"cpu": 8256, "cuda": 16384}
COUNT_SAMPLES = {"cpu": 16448, "cuda": 65536}
# Karatsuba's identity: the square of 128 h + l from those of h, l and h + l.
SLICE_WEIGHTS = (128.0 * 127, -127.0, 128.0)


def multiply_counts(left: Tensor, right: Tensor, workspace: Workspace) -> Tensor:
    """Multiply `left` by the transposed `right`, exactly, for int8 entries of magnitude at most 3."""
    return torch._int_mm(left, right.T) if workspace.has_integer_products else left.float() @ right.float().T


def sum_counts(design: DesignMatrix, name: str) -> SymmetricMatrix:
    """The exact Gram of a design whose columns each lie within three neighbouring integers that include 0."""
    workspace = design.workspace
    if workspace.has_integer_products or workspace.arithmetic == "avx2":
        return _sum(design, name, torch.int8, COUNT_SAMPLES[workspace.device.type])[0]
    return _sum(design, name, torch.float32, FLOAT_SAMPLES["cpu"])[0]


def sum_exactly(design: DesignMatrix, name: str) -> SymmetricMatrix:
    return _sum(design, name, torch.float64, FLOAT_SAMPLES[design.workspace.device.type])[0]


def sum_cheaply(design: DesignMatrix, name: str) -> tuple[SymmetricMatrix, Tensor]:
    """An approximate Gram, and for each column the sum of squares of its rounding to fixed point.

    Floating-point formats round each entry in proportion to itself, which is too little to count.
    """
    arithmetic, samples = design.workspace.arithmetic, FLOAT_SAMPLES[design.workspace.device.type]
    if arithmetic == "float16":
        return _sum(design, name, torch.float16, samples)
    with _float32_products_in("bf16" if arithmetic == "bfloat16" else "ieee"):
        return _sum(design, name, torch.float32, samples, sliced=arithmetic == "integer")


def _sum(
    design: DesignMatrix, name: str, dtype: torch.dtype, most_samples: int, *, sliced: bool = False
) -> tuple[SymmetricMatrix, Tensor]:
    workspace, done = design.workspace, 0
    total = SymmetricMatrix(design.n_columns, workspace)
    noise = torch.zeros(design.n_columns, dtype=torch.float64)
    name = f"{name} in {dtype}, {workspace.arithmetic}, panels of {workspace.placement.panel_rows}"
    if saved := workspace.journal.resume(name):
        total.restore(saved)
        noise, done = torch.from_numpy(saved["noise"]), int(saved["done"])
    workspace.journal.track(name, lambda: {"done": done, "noise": noise, **total.snapshot()})
    by_avx2 = workspace.arithmetic == "avx2" and dtype != torch.float64
    own_loops = kernels_for(HOST).TableProducts if dtype == torch.int8 else kernels_for(HOST).Avx2Products
    on_cpu = own_loops() if by_avx2 else _CpuProducts(sliced)
    bytes_per_entry = dtype.itemsize + (3 if sliced else by_avx2 * dtype.itemsize)
    for samples, tile in design.tiles(dtype, most_samples, start=done, bytes_per_entry=bytes_per_entry):
        if tile.is_cuda:
            _add_on_card(total, tile)
        else:
            noise += on_cpu.add(total, tile)[: design.n_columns]
        done = samples.stop
        workspace.journal.tick("X′X", done, design.n_samples)
    workspace.journal.forget(name)
    return total, noise.to(workspace.device)


def _add_on_card(total: SymmetricMatrix, tile: Tensor) -> None:
    for rows, panel in total:
        upto = tile[: round_up(rows.stop, PANEL_MULTIPLE)]
        if tile.dtype == torch.float16:
            block = torch.mm(upto[rows.start :], upto.T, out_dtype=torch.float32)
        else:
            block = (torch._int_mm if tile.dtype == torch.int8 else torch.mm)(upto[rows.start :], upto.T)
        panel += block[: len(panel), : rows.stop].to(panel.device)


class _CpuProducts:
    """Adds up the Gram of tiles on the CPU.

    It reuses its buffers, since fresh memory can cost more than the products that fill it.

    If `sliced`, it takes the exact Gram of the tile rounded to 14 bits, from three int8 products.
    """

    def __init__(self, sliced: bool) -> None:
        self._sliced = sliced
        self._buffers: dict[torch.dtype, Tensor] = {}

    def _buffer(self, dtype: torch.dtype, *shape: int) -> Tensor:
        size = torch.Size(shape).numel()
        if dtype not in self._buffers or len(self._buffers[dtype]) < size:
            self._buffers[dtype] = torch.empty(size, dtype=dtype)
        return self._buffers[dtype][:size].view(shape)

    def add(self, total: SymmetricMatrix, tile: Tensor) -> Tensor:
        """Add a tile's Gram to `total`, and return each row's sum of squared roundings."""
        kernels = kernels_for(tile.device)
        parts, steps = tile[None], torch.ones(len(tile), dtype=torch.float64)
        if self._sliced:
            parts = self._buffer(torch.int8, 3, *tile.shape)
            steps = kernels.slice_to_integers(tile, parts)
        weights, integer = SLICE_WEIGHTS if self._sliced else (1.0,), parts.dtype == torch.int8
        for rows, panel in reversed(list(total)):
            blocks = self._buffer(torch.int32 if integer else parts.dtype, len(parts), rows.stop, len(panel))
            for part, block in zip(parts, blocks, strict=True):
                # The library repacks its second operand at every call, so that is the small one.
                (torch._int_mm if integer else torch.mm)(part[: rows.stop], part[rows].T, out=block)
            kernels.add_transposed(panel, blocks, weights, steps[rows], steps)
        return self._sliced * tile.shape[1] * steps**2 / 12


@contextmanager
def _float32_products_in(precision: str) -> Iterator[None]:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = previous
