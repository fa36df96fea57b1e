"""Summing X′X over tiles, on one triangle, in each kind of arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gxeflow.linalg.design import Design
from gxeflow.linalg.kernels import kernels_for
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.spans import round_up
from gxeflow.linalg.workspace import Workspace

# Takes a tile, and returns the function that gives the panel of the tile's Gram for a run of rows.
TileProduct = Callable[[Tensor], Callable[[slice], Tensor]]

# Samples in a tile. Float32 sums lose digits over longer runs; int32 sums are exact.
FLOAT_SAMPLES = {"cpu": 4096, "cuda": 16384}
COUNT_SAMPLES = {"cpu": 16384, "cuda": 65536}


def multiply_counts(left: Tensor, right: Tensor, workspace: Workspace) -> Tensor:
    """left right′, exactly, for int8 entries of magnitude at most 3."""
    if workspace.arithmetic in ("integer", "float16"):
        return torch._int_mm(left, right.T)
    return left.float() @ right.float().T


def sum_counts(design: Design, name: str) -> SymmetricMatrix:
    """The exact Gram of a design whose entries are small integers."""
    workspace = design.workspace
    if workspace.arithmetic not in ("integer", "float16"):
        return _sum(design, name, torch.float32, FLOAT_SAMPLES["cpu"], _plain)

    def product(tile: Tensor) -> Callable[[slice], Tensor]:
        return lambda rows: multiply_counts(tile[rows], tile[: rows.stop], workspace)

    return _sum(design, name, torch.int8, COUNT_SAMPLES[workspace.device.type], product)


def sum_exactly(design: Design, name: str) -> SymmetricMatrix:
    return _sum(design, name, torch.float64, FLOAT_SAMPLES[design.workspace.device.type], _plain)


def sum_cheaply(design: Design, name: str) -> tuple[SymmetricMatrix, Tensor]:
    """An approximate Gram, and for each column the sum of squares of its rounding to fixed point.

    Floating-point formats round each entry in proportion to itself, which is too little to count.
    """
    workspace = design.workspace
    samples = FLOAT_SAMPLES[workspace.device.type]
    noise = torch.zeros(round_up(design.n_columns, PANEL_MULTIPLE), dtype=torch.float64, device=workspace.device)
    if workspace.arithmetic == "integer":
        total = _sum(design, name, torch.float32, samples, _Sliced(noise), bytes_per_entry=7, noise=noise)
    elif workspace.arithmetic == "float16":
        total = _sum(design, name, torch.float16, samples, _half)
    else:
        with _float32_products_in("bf16" if workspace.arithmetic == "bfloat16" else "ieee"):
            total = _sum(design, name, torch.float32, samples, _plain)
    return total, noise[: design.n_columns]


def _sum(
    design: Design,
    name: str,
    dtype: torch.dtype,
    most_samples: int,
    product: TileProduct,
    *,
    bytes_per_entry: int | None = None,
    noise: Tensor | None = None,
) -> SymmetricMatrix:
    workspace, done = design.workspace, 0
    total = SymmetricMatrix(design.n_columns, workspace)
    noise = torch.zeros(1) if noise is None else noise
    name = f"{name} in {dtype}, {workspace.arithmetic}, panels of {workspace.layout.panel_rows}"
    if saved := workspace.journal.resume(name):
        total.restore(saved)
        noise.copy_(torch.from_numpy(saved["noise"]))
        done = int(saved["done"])
    workspace.journal.track(name, lambda: {"done": done, "noise": noise, **total.snapshot()})
    for samples, tile in design.tiles(dtype, most_samples, start=done, bytes_per_entry=bytes_per_entry):
        panel_of = product(tile)
        for rows, panel in total:
            block = panel_of(slice(rows.start, round_up(rows.stop, PANEL_MULTIPLE)))
            panel += block[: len(panel), : rows.stop].to(panel.device)
        done = samples.stop
        workspace.journal.tick("X′X", done, design.n_samples)
    workspace.journal.forget(name)
    return total


def _plain(tile: Tensor) -> Callable[[slice], Tensor]:
    return lambda rows: tile[rows] @ tile[: rows.stop].T


def _half(tile: Tensor) -> Callable[[slice], Tensor]:
    return lambda rows: torch.mm(tile[rows], tile[: rows.stop].T, out_dtype=torch.float32)


class _Sliced:
    """The exact Gram of a tile rounded to 14 bits, from three int8 products (Karatsuba's identity)."""

    def __init__(self, noise: Tensor) -> None:
        self._noise = noise
        self._buffer = torch.empty(0, dtype=torch.int8)

    def __call__(self, tile: Tensor) -> Callable[[slice], Tensor]:
        if len(self._buffer) < 3 * tile.numel():
            self._buffer = torch.empty(3 * tile.numel(), dtype=torch.int8)
        slices = self._buffer[: 3 * tile.numel()].view(3, *tile.shape)
        steps = kernels_for(tile.device).slice_to_integers(tile, slices)
        self._noise += tile.shape[1] * steps**2 / 12

        def panel_of(rows: slice) -> Tensor:
            high, low, both = (torch._int_mm(part[rows], part[: rows.stop].T) for part in slices)
            block = high.double().mul_(128 * 127).add_(both, alpha=128).sub_(low, alpha=127)
            return block.mul_(steps[rows, None]).mul_(steps[: rows.stop])

        return panel_of


@contextmanager
def _float32_products_in(precision: str) -> Iterator[None]:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = previous
