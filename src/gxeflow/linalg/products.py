"""Summing X′X over tiles, on one triangle, in each kind of arithmetic."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from gxeflow.arrays import round_up, spans
from gxeflow.linalg.design_matrix import BAND_ROWS, DesignMatrix
from gxeflow.linalg.kernels import kernels_for, multiply_halves, short_products
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.steps import Steps
from gxeflow.linalg.workspace import HOST, Workspace

# Samples in a tile. Float32 sums lose digits over longer runs; int32 sums are exact.
# On the CPU, rows a power of two apart would evict each other from the cache.
FLOAT_SAMPLES = {"cpu": 8256, "cuda": 16384}
COUNT_SAMPLES = {"cpu": 16448, "cuda": 65536}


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


def sum_cheaply(design: DesignMatrix, name: str, *, has_ridge: bool) -> tuple[SymmetricMatrix, Tensor]:
    """An approximate Gram, and for each column the sum of squares of its rounding to fixed point.

    Floating-point formats round each entry in proportion to itself, which is too little to count.
    """
    arithmetic, samples = design.workspace.arithmetic, FLOAT_SAMPLES[design.workspace.device.type]
    if design.held is not None:
        return _sum_held(design, design.held, samples), torch.zeros(design.n_columns, device=design.held.device)
    if arithmetic == "float16":
        return _sum(design, name, torch.float16, samples)
    if has_ridge and _sums_in_shorts(design.workspace) and (steps := Steps.of(design)):
        total, noise = _sum(design, name, torch.float32, samples, steps.others)
        steps.add_gram(total)
        return total, noise
    with _float32_products_in("bf16" if arithmetic == "bfloat16" else "ieee"):
        return _sum(design, name, torch.float32, samples)


def _sums_in_shorts(workspace: Workspace) -> bool:
    return workspace.has_short_products and workspace.arithmetic != "bfloat16"


def _sum_held(design: DesignMatrix, held: Tensor, at_once: int) -> SymmetricMatrix:
    """It takes too little time to be worth saving."""
    total = SymmetricMatrix(design.n_columns, design.workspace)
    for rows, panel in total:
        for band in spans(len(panel), BAND_ROWS):
            upto = held[: round_up(rows.start + band.stop, PANEL_MULTIPLE)]
            design.add_products(panel[band, : len(upto)], upto[rows.start + band.start :], upto, at_once)
    return total


def _sum(
    design: DesignMatrix, name: str, dtype: torch.dtype, most_samples: int, runs: Sequence[slice] | None = None
) -> tuple[SymmetricMatrix, Tensor]:
    workspace, done = design.workspace, 0
    total = SymmetricMatrix(design.n_columns, workspace)
    noise = torch.zeros(design.n_columns, dtype=torch.float64)
    name = f"{name} in {dtype}, {workspace.arithmetic}, panels of {workspace.placement.panel_rows}"
    if saved := workspace.journal.resume(name):
        total.restore(saved)
        noise, done = torch.from_numpy(saved["noise"]), int(saved["done"])
    workspace.journal.track(name, lambda: {"done": done, "noise": noise, **total.snapshot()})
    if dtype == torch.float32 and _sums_in_shorts(workspace):
        add_on_cpu = short_products().add_gram
    elif dtype == torch.int8 and workspace.arithmetic == "avx2":
        add_on_cpu = kernels_for(HOST).add_gram_of_counts
    else:
        add_on_cpu = _LibraryProducts().add
    bytes_per_entry = dtype.itemsize * (2 if workspace.has_short_products else 1)
    for samples, tile in design.tiles(dtype, most_samples, runs=runs, start=done, bytes_per_entry=bytes_per_entry):
        if tile.is_cuda:
            _add_on_card(total, tile)
        else:
            noise += add_on_cpu(total, tile)[: design.n_columns]
        done = samples.stop
        workspace.journal.tick("X′X", done, design.n_samples)
    workspace.journal.forget(name)
    return total, noise.to(workspace.device)


def _add_on_card(total: SymmetricMatrix, tile: Tensor) -> None:
    for rows, panel in total:
        upto = tile[: round_up(rows.stop, PANEL_MULTIPLE)]
        if tile.dtype == torch.float16:
            block = multiply_halves(upto[rows.start :], upto.T)
        else:
            block = (torch._int_mm if tile.dtype == torch.int8 else torch.mm)(upto[rows.start :], upto.T)
        panel += block[: len(panel), : rows.stop].to(panel.device)


class _LibraryProducts:
    """Adds up the Gram of tiles with torch's products on the CPU.

    It reuses its buffer, since fresh memory can cost more than the products that fill it.
    """

    def __init__(self) -> None:
        self._buffer = torch.empty(0)

    def add(self, total: SymmetricMatrix, tile: Tensor) -> Tensor:
        """Add a tile's Gram to `total`, and return each row's sum of squared roundings, which is zero."""
        is_integer, size = tile.dtype == torch.int8, max(panel.numel() for _, panel in total)
        if len(self._buffer) < size:
            self._buffer = torch.empty(size, dtype=torch.int32 if is_integer else tile.dtype)
        for rows, panel in total:
            block = self._buffer[: panel.numel()].view(panel.T.shape)
            # The library repacks its second operand at every call, so that is the small one.
            (torch._int_mm if is_integer else torch.mm)(tile[: rows.stop], tile[rows].T, out=block)
            kernels_for(HOST).add_transposed(panel, block)
        return torch.zeros(len(tile), dtype=torch.float64)


@contextmanager
def _float32_products_in(precision: str) -> Iterator[None]:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = previous
