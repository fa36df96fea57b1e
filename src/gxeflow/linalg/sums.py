"""Sums over samples of g × f and g² × f, for many columns g and a fixed matrix of weights f."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.columns import CodedColumns, Columns, DenseColumns
from gxeflow.linalg.design_matrix import SAMPLE_MULTIPLE, DesignMatrix
from gxeflow.linalg.kernels.packing import MISSING
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.workspace import Workspace

SLICES = 5  # of eight bits each: a weight is kept to 2⁻³⁸ of its column's largest
INTEGER_SAMPLES = {"cpu": 8256, "cuda": 131072}
FLOAT_SAMPLES = {"cpu": 2048, "cuda": 16384}


@dataclass(frozen=True)
class Sums:
    """Each is [columns of g, weights], for g less its whole-number `shift`.

    `linear` and `quadratic` are over the observed entries. The other two sum the weights of the missing ones.
    """

    shift: Tensor
    linear: Tensor
    quadratic: Tensor
    linear_gaps: Tensor
    quadratic_gaps: Tensor


class WeightedSums:
    """Coded columns are multiplied with int8 slices of the weights, so their sums do not depend on any order."""

    def __init__(self, weights: Tensor, n_linear: int, workspace: Workspace) -> None:
        """`weights` is [samples, k]: the first `n_linear` go with g, and the others with g²."""
        self._weights, self._workspace = weights, workspace
        self._parts = slice(0, n_linear), slice(n_linear, weights.shape[1])
        self._sliced: list[tuple[Tensor, Tensor]] = []

    def __call__(self, source: Columns, shift: Tensor) -> Sums:
        shift = shift.to(source.device)
        if isinstance(source, CodedColumns):
            linear, quadratic, gaps = self._of_codes(source, shift)
        else:
            assert isinstance(source, DenseColumns)
            linear, quadratic, gaps = self._of_values(source, shift)
        return Sums(shift.to(gaps.device), linear, quadratic, gaps[:, self._parts[0]], gaps[:, self._parts[1]])

    def _of_codes(self, source: CodedColumns, shift: Tensor) -> list[Tensor]:
        levels = torch.arange(4, dtype=torch.float64, device=source.device) - shift[:, None]
        levels[:, MISSING] = 0
        designs = [
            DesignMatrix([CodedColumns(source.codes, part, False)], self._workspace) for part in (levels, levels**2)
        ]
        if self._workspace.has_integer_products:
            self._sliced = self._sliced or [_slices(self._weights[:, part]) for part in self._parts]
            sums = [_sliced_product(design, *sliced) for design, sliced in zip(designs, self._sliced, strict=True)]
        else:
            pairs = zip(designs, self._parts, strict=True)
            sums = [design.project(self._weights[:, part]) * design.n_samples for design, part in pairs]
        offsets, gaps = (part.to(self._weights.device).long() for part in source.codes.gaps())
        return [*sums, torch.nn.functional.embedding_bag(gaps, self._weights, offsets[:-1], mode="sum")]

    def _of_values(self, source: DenseColumns, shift: Tensor) -> list[Tensor]:
        weights, shift = self._weights, shift.to(self._weights.device)
        sums = [weights.new_zeros((len(source), width)) for width in (*map(length, self._parts), weights.shape[1])]
        for samples in spans(source.n_samples, FLOAT_SAMPLES[weights.device.type]):
            tile = source.values[:, samples].to(weights.device) - shift[:, None]
            if (gaps := tile.isnan()).any():
                sums[2] += gaps.double() @ weights[samples]
                tile.masked_fill_(gaps, 0)
            sums[0] += tile @ weights[samples, self._parts[0]]
            sums[1] += tile.square_() @ weights[samples, self._parts[1]]
        return sums


def _slices(weights: Tensor) -> tuple[Tensor, Tensor]:
    """(int8 [SLICES × k, samples], units [SLICES, k]), padded, with each weight the sum of its slices' units."""
    n_samples, k = weights.shape
    shape = (round_up(SLICES * k, PANEL_MULTIPLE), round_up(n_samples, SAMPLE_MULTIPLE))
    slices = torch.zeros(shape, dtype=torch.int8, device=weights.device)
    # A power of two keeps weights of 0 and 1, and so the counts that they give, exact.
    exponents = torch.frexp(torch.maximum(weights.amax(0), -weights.amin(0))).exponent.tolist()
    unit = weights.new_tensor([2.0 ** (exponent + 2 - 8 * SLICES) for exponent in exponents])
    for samples in spans(n_samples, FLOAT_SAMPLES[weights.device.type]):
        whole = (weights[samples] / unit).round_().long()
        for index in range(SLICES):
            digit = ((whole + 128) & 255) - 128
            slices[index * k : (index + 1) * k, samples] = digit.to(torch.int8).T
            whole = (whole - digit) >> 8
    return slices, torch.stack([unit * 256**index for index in range(SLICES)])


def _sliced_product(design: DesignMatrix, slices: Tensor, units: Tensor) -> Tensor:
    shape = (round_up(design.n_columns, PANEL_MULTIPLE), len(slices))
    total = torch.zeros(shape, dtype=torch.int32, device=slices.device)  # two million samples × 4 × 128 still fit
    for samples, tile in design.tiles(torch.int8, INTEGER_SAMPLES[slices.device.type]):
        total += torch._int_mm(tile, slices[:, samples.start : samples.start + tile.shape[1]].T)
    return (total[: design.n_columns, : units.numel()].view(-1, *units.shape) * units).sum(1)
