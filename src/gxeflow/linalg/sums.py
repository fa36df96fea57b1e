"""Sums over samples of g × f and g² × f, for many columns g and a fixed matrix of weights f."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gxeflow.arrays import round_up, spans
from gxeflow.linalg.columns import CodedColumns, Columns, DenseColumns
from gxeflow.linalg.design_matrix import SAMPLE_MULTIPLE, DesignMatrix
from gxeflow.linalg.kernels import kernels_for
from gxeflow.linalg.kernels.packing import MISSING
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.workspace import HOST, Workspace

# The int8 slices that hold a weight: one in float64 to 2⁻³⁸ of its column's largest, and a `coarsened` one exactly.
SLICES = {torch.float64: 5, torch.float32: 4}
COARSE_BITS = 20  # below a column's root mean square. Sums in float32 are about as precise
INTEGER_SAMPLES = {"cpu": 8256, "cuda": 131072}
FLOAT_SAMPLES = {"cpu": 2048, "cuda": 16384}
SLICED_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 25}


@dataclass(frozen=True)
class Sums:
    """Each is [columns of g, weights]: the sums over the observed entries, and of the missing ones' weights."""

    observed: Tensor
    gaps: Tensor


def coarsened(weights: Tensor) -> tuple[Tensor, Tensor]:
    """[samples, k] in float32 and whole steps, and each column's step.

    They are rounded up or down at random, so that the errors cancel in any sum, even where many weights are equal.
    """
    typical = torch.linalg.vector_norm(weights, dim=0) / len(weights) ** 0.5
    steps = torch.maximum(_powers_of_two(typical, -COARSE_BITS), _steps(weights, SLICES[torch.float32]))
    chances = torch.rand((len(weights), 1), generator=torch.Generator().manual_seed(0)).to(weights.device)
    return (weights / steps).add_(chances).floor_().mul_(steps).float(), steps


class WeightedSums:
    """Of g less its whole-number shift, to the `power` 1 or 2, times weights [samples, k] in float64 or `coarsened`.

    Coded columns are multiplied with int8 slices of the weights, so their sums do not depend on any order.
    """

    def __init__(self, weights: Tensor, power: int, workspace: Workspace) -> None:
        self._weights, self._power, self._workspace = weights, power, workspace

    @cached_property
    def _sliced(self) -> tuple[Tensor, Tensor]:
        return _slices(self._weights)

    @cached_property
    def _packed(self) -> tuple[Any, Tensor]:
        slices, units = _slices(self._weights)
        return kernels_for(HOST).Avx2Slices(slices[: round_up(units.numel(), 16)]), units

    def __call__(self, source: Columns, shift: Tensor) -> Sums:
        if isinstance(source, CodedColumns):
            return self._of_codes(source, shift.to(source.device))
        assert isinstance(source, DenseColumns)
        return self._of_values(source, shift.to(self._weights.device))

    def _of_codes(self, source: CodedColumns, shift: Tensor) -> Sums:
        weights, levels = self._weights, torch.arange(4, dtype=torch.float64, device=source.device) - shift[:, None]
        levels[:, MISSING] = 0
        offsets, gaps = (part.to(weights.device).long() for part in source.codes.gaps)
        of_gaps = torch.nn.functional.embedding_bag(gaps, weights, offsets[:-1], mode="sum")
        levels.pow_(self._power)
        if self._workspace.has_integer_products:
            return Sums(self._by_torch(source, levels), of_gaps)
        if self._workspace.arithmetic == "avx2":
            return Sums(self._by_avx2(source, levels), of_gaps)
        return Sums(self._design(source, levels).project(weights, weights.dtype) * source.n_samples, of_gaps)

    def _design(self, source: CodedColumns, levels: Tensor) -> DesignMatrix:
        return DesignMatrix([CodedColumns(source.codes, levels, False)], self._workspace)

    def _by_torch(self, source: CodedColumns, levels: Tensor) -> Tensor:
        slices, units = self._sliced
        shape = (round_up(len(source), PANEL_MULTIPLE), len(slices))
        total = torch.zeros(shape, dtype=torch.int32, device=slices.device)  # two million samples × 4 × 128 still fit
        for samples, tile in self._design(source, levels).tiles(torch.int8, INTEGER_SAMPLES[slices.device.type]):
            total += torch._int_mm(tile, slices[:, samples.start : samples.start + tile.shape[1]].T)
        return _joined(total[: len(source)], units)

    def _by_avx2(self, source: CodedColumns, levels: Tensor) -> Tensor:
        packed, units = self._packed
        total = -packed.excess.repeat(len(source), 1)
        for samples, tile in self._design(source, levels + packed.offset).tiles(torch.int8, INTEGER_SAMPLES["cpu"]):
            packed.add(total, tile, samples.start)
        return _joined(total, units)

    def _of_values(self, source: DenseColumns, shift: Tensor) -> Sums:
        weights = self._weights
        observed, of_gaps = shift.new_zeros((2, len(source), weights.shape[1]))
        for samples in spans(source.n_samples, FLOAT_SAMPLES[weights.device.type]):
            tile, own = source.values[:, samples].to(weights.device) - shift[:, None], weights[samples].double()
            if (gaps := tile.isnan()).any():
                of_gaps += gaps.double() @ own
                tile.masked_fill_(gaps, 0)
            observed += tile.pow_(self._power) @ own
        return Sums(observed, of_gaps)


def _steps(weights: Tensor, n_slices: int) -> Tensor:
    """A power of two keeps weights of 0 and 1, and so the counts that they give, exact."""
    return _powers_of_two(torch.maximum(weights.amax(0), -weights.amin(0)) * (1 - 2.0**-23), 2 - 8 * n_slices)


def _powers_of_two(sizes: Tensor, shift: int) -> Tensor:
    """The least above each size, times 2 to the `shift`. A card's own power function is not exact."""
    exponents = torch.frexp(sizes).exponent.tolist()
    return torch.tensor([2.0 ** (exponent + shift) for exponent in exponents], dtype=torch.float64, device=sizes.device)


def _slices(weights: Tensor) -> tuple[Tensor, Tensor]:
    """(int8 [slices × k, samples], units [slices, k]), padded, with each weight the sum of its slices' units."""
    (n_samples, k), count = weights.shape, SLICES[weights.dtype]
    shape = (round_up(count * k, PANEL_MULTIPLE), round_up(n_samples, SAMPLE_MULTIPLE))
    slices, steps = torch.zeros(shape, dtype=torch.int8, device=weights.device), _steps(weights, count)
    for samples in spans(n_samples, max(1, SLICED_AT_ONCE[weights.device.type] // k)):
        whole = (weights[samples] / steps).round_().long()
        for index in range(count):
            digit = whole.to(torch.int8)  # the lowest byte, from −128 to 127
            slices[index * k : (index + 1) * k, samples] = digit.T
            whole.sub_(digit).bitwise_right_shift_(8)
    return slices, torch.stack([steps * 256**index for index in range(count)])


def _joined(by_slice: Tensor, units: Tensor) -> Tensor:
    sums = units.new_zeros((len(by_slice), units.shape[1]))
    for part, unit in zip(by_slice.split(units.shape[1], dim=1), units, strict=False):
        sums.addcmul_(part, unit)
    return sums
