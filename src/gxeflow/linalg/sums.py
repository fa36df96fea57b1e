"""Sums over samples of g × f and g² × f, for many columns g and a fixed matrix of weights f."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gxeflow.arrays import round_up, spans
from gxeflow.linalg.columns import CodedColumns, Columns, DenseColumns, DosageColumns
from gxeflow.linalg.design_matrix import SAMPLE_MULTIPLE, DesignMatrix
from gxeflow.linalg.kernels import kernels_for, multiply_bytes, short_products
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.packing import MISSING, NO_DOSAGE
from gxeflow.linalg.workspace import HOST, Workspace

MOST_SLICES = 5  # of int8, which hold a weight to 2⁻³⁸ of its column's largest
SMALL_UNIT, WIDE_BITS = 255, 15  # a chunk's products of dosages in so many steps, and slices of so many bits, fit int32
INTEGER_SAMPLES = {"cpu": 8256, "cuda": 131072}
DIGIT_SAMPLES = 131008  # the products of so many digits and slices fit int32
EXACT_IN_FLOAT32 = 512  # so many whole weights of two bytes add up exactly
FLOAT_SAMPLES = {"cpu": 2048, "cuda": 16384}
SLICED_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 25}


@dataclass(frozen=True)
class Sums:
    """The weighted sums over the observed entries, and the sums of the missing entries' weights.

    Each is [columns of g, weights].
    """

    observed: Tensor
    gaps: Tensor


class WeightedSums:
    """Sums g less its whole-number shift, to the `power` 1 or 2, times fixed weights.

    The weights [samples, k] are in float64, or are whole numbers in float32.

    Coded columns are multiplied with int8 slices of the weights, so their sums do not depend on any order. So are
    dosages: on a card by their digits, and on a processor whole, though it is faster with their squares in float64.
    """

    def __init__(self, weights: Tensor, power: int, workspace: Workspace) -> None:
        self._weights, self._power, self._workspace = weights, power, workspace
        self._shorts_by_bits: dict[int, _Shorts] = {}
        self._is_sliced = workspace.data_device.type == "cuda"
        if self._is_sliced:  # a card keeps only the slices, which take less room and are faster to read
            self._by_sample, self._weights = self._slices.T.contiguous(), weights[:0].clone()

    @cached_property
    def _slicing(self) -> "_Slicing":
        return _Slicing(self._weights)

    @cached_property
    def _slices(self) -> Tensor:
        return self._slicing.cut(self._weights)

    @cached_property
    def _tabled(self) -> Any:
        return kernels_for(HOST).TabledSlices(self._slicing.cut(self._weights)[: len(self._slicing)], self._power)

    @cached_property
    def _as_rows(self) -> Any:
        return kernels_for(HOST).FewRows(self._weights.T.double())

    def __call__(self, source: Columns, shift: Tensor) -> Sums:
        if isinstance(source, CodedColumns):
            return self._of_codes(source, shift.to(source.device))
        if isinstance(source, DosageColumns):
            return self._of_dosages(source, shift.to(source.device))
        assert isinstance(source, DenseColumns)
        return self._of_values(source, shift.to(self._weights.device))

    def _of_codes(self, source: CodedColumns, shift: Tensor) -> Sums:
        weights, levels = self._weights, torch.arange(4, dtype=torch.float64, device=source.device) - shift[:, None]
        levels[:, MISSING] = 0
        of_gaps = self._of_gaps(*source.codes.gaps)
        levels.pow_(self._power)
        if self._workspace.arithmetic == "avx2":
            return Sums(self._slicing.joined(self._tabled.multiply(source.codes.words, shift)), of_gaps)
        if self._workspace.has_integer_products:
            return Sums(self._by_torch(source, levels), of_gaps)
        return Sums(self._design(source, levels).project(weights, weights.dtype) * source.n_samples, of_gaps)

    def _of_gaps(self, offsets: Tensor, gaps: Tensor) -> Tensor:
        if self._is_sliced:
            return self._slicing.joined(kernels_for(offsets.device).sum_listed_rows(self._by_sample, offsets, gaps))
        offsets, gaps = (part.to(self._weights.device).long() for part in (offsets, gaps))
        starts = offsets[:-1]
        if not len(gaps):
            return self._weights.new_zeros((len(starts), self._weights.shape[1]))
        if self._weights.dtype == torch.float64:
            return torch.nn.functional.embedding_bag(gaps, self._weights, starts, mode="sum")
        parts = torch.cat([starts, torch.arange(0, len(gaps), EXACT_IN_FLOAT32, device=starts.device)]).unique()
        found = torch.nn.functional.embedding_bag(gaps, self._weights, parts, mode="sum").double()
        columns = torch.searchsorted(starts, parts, right=True) - 1
        return found.new_zeros((len(starts), found.shape[1])).index_add_(0, columns, found)

    def _of_dosages(self, source: DosageColumns, shift: Tensor) -> Sums:
        shifted = replace(source, gap=torch.zeros_like(shift), shift=shift, power=self._power)
        if self._workspace.device.type == "cuda" or self._workspace.forced_arithmetic == "integer":
            return Sums(self._by_digits(shifted), self._of_gaps(*source.gaps))
        if self._workspace.has_short_products:
            return (self._by_shorts if self._power == 1 else self._of_squares)(source, shift)
        observed = DesignMatrix([shifted], self._workspace).project(self._weights, self._weights.dtype)
        return Sums(observed * source.n_samples, self._of_gaps(*source.gaps))

    def _by_shorts(self, source: DosageColumns, shift: Tensor) -> Sums:
        bits = WIDE_BITS if source.units.max() <= SMALL_UNIT else 8
        if bits not in self._shorts_by_bits:
            self._shorts_by_bits[bits] = _Shorts.of(self._weights, bits)
        slicing, packed, totals = self._shorts_by_bits[bits]
        of_gaps, shorts = self._of_gaps(*source.gaps), short_products()
        rows = source.rows.masked_fill(source.rows == NO_DOSAGE, 0) if len(source.gaps[1]) else source.rows
        found = shorts.multiply_rows(shorts.Rows.exact(rows, source.n_samples), packed, torch.float64)
        about_one = slicing.joined(found).div_(source.units[:, None])
        return Sums(about_one.addcmul_(1 - shift[:, None], totals - of_gaps), of_gaps)

    def _of_squares(self, source: DosageColumns, shift: Tensor) -> Sums:
        found = self._as_rows.sums_of_squares(source.rows, source.units * (1 - shift))
        return Sums(found / source.units.square()[:, None], self._of_gaps(*source.gaps))

    def _by_digits(self, source: DosageColumns) -> Tensor:
        slices, digits = self._slices, _Digits.of(source)
        total = slices.new_zeros((len(source), self._weights.shape[1]), dtype=torch.float64)
        for digit in digits:
            for samples, tile in DesignMatrix([digit], self._workspace).tiles(torch.int8, DIGIT_SAMPLES):
                found = multiply_bytes(tile, slices[:, samples.start : samples.start + tile.shape[1]])
                total.add_(self._slicing.joined(found[: len(source)]), alpha=256**digit.number)
        return total.mul_((digits[0].signs / source.units**source.power).to(total.device)[:, None])

    def _design(self, source: CodedColumns, levels: Tensor) -> DesignMatrix:
        return DesignMatrix([CodedColumns(source.codes, levels, False)], self._workspace)

    def _by_torch(self, source: CodedColumns, levels: Tensor) -> Tensor:
        slices = self._slices
        shape = (round_up(len(source), PANEL_MULTIPLE), len(slices))
        total = torch.zeros(shape, dtype=torch.int32, device=slices.device)  # two million samples × 4 × 128 still fit
        for samples, tile in self._design(source, levels).tiles(torch.int8, INTEGER_SAMPLES[slices.device.type]):
            total += multiply_bytes(tile, slices[:, samples.start : samples.start + tile.shape[1]])
        return self._slicing.joined(total[: len(source)])

    def _of_values(self, source: DenseColumns, shift: Tensor) -> Sums:
        weights = self._weights
        # A card's sums in float32 run over more samples, and are no faster.
        dtype = torch.float64 if weights.is_cuda else torch.promote_types(weights.dtype, source.values.dtype)
        observed, of_gaps = shift.new_zeros((2, len(source), weights.shape[1]))
        for samples in spans(source.n_samples, FLOAT_SAMPLES[weights.device.type]):
            tile = source.values[:, samples].to(weights.device, dtype, copy=True).sub_(shift.to(dtype)[:, None])
            own = (self._slicing.joined(self._by_sample[samples]) if self._is_sliced else weights[samples]).to(dtype)
            if tile.sum().isnan():
                of_gaps += tile.isnan().to(dtype) @ own
                tile.nan_to_num_(0)
            observed += (tile.square_() if self._power == 2 else tile) @ own
        return Sums(observed, of_gaps)


@dataclass(frozen=True, eq=False)
class _Digits:
    """One digit in base 256 of the steps in dosages, times each column's sign."""

    source: DosageColumns
    offsets: Tensor
    signs: Tensor
    number: int

    @classmethod
    def of(cls, source: DosageColumns) -> list["_Digits"]:
        """Split dosages into as many digits as they need.

        Digits reach further below zero than above it, so with the signs two of them hold PLINK 2's steps.
        """
        offsets, unit = (source.units * (1 - source.shift)).long(), int(source.units.max())
        signs = torch.where((source.shift == 0) | (source.power == 2), -1, 1)
        count = next(count for count in range(1, 6) if (2 * unit) ** source.power <= 128 * (256**count // 255))
        return [cls(source, offsets, signs, number) for number in range(count)]

    @property
    def device(self) -> torch.device:
        return self.source.device

    @property
    def n_samples(self) -> int:
        return self.source.n_samples

    def __len__(self) -> int:
        return len(self.source)

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        chosen = (part[columns] for part in (self.source.rows, self.offsets, self.signs))
        kernels_for(self.device).dosage_digits(out, *chosen, self.source.power, self.number, samples)


class _Shorts(NamedTuple):
    """Slices that are packed for products in int16, and the sums of the weights that they hold."""

    slicing: "_Slicing"
    packed: Any
    totals: Tensor

    @classmethod
    def of(cls, weights: Tensor, bits: int) -> "_Shorts":
        slices = (slicing := _Slicing(weights, bits)).cut(weights)[: len(slicing)]
        packed = short_products().Rows.exact(slices.short(), len(weights)).packed()
        return cls(slicing, packed, slicing.joined(torch.stack([row.sum() for row in slices])[None]))


class _Slicing:
    """How each column of weights is cut into slices, which are its digits of so many `bits` in units of its step.

    Whole numbers get only as many as they need. The slices of all columns' lowest digits come first, and so on.
    """

    def __init__(self, weights: Tensor, bits: int = 8) -> None:
        self._bits, base = bits, 1 << bits
        sizes = torch.maximum(weights.amax(0), -weights.amin(0)).double()
        is_whole = sizes < 2**23
        if weights.dtype == torch.float64:
            is_whole &= weights.frac().abs_().amax(0) == 0
        # A card's own power function is not exact.
        exponents = torch.frexp(sizes * (1 - 2.0**-23)).exponent.tolist()
        steps = sizes.new_tensor([2.0 ** (exponent + 2 - 8 * MOST_SLICES) for exponent in exponents])
        self._steps = steps.masked_fill(is_whole, 1)
        reaches = ((base // 2 - 1) * (base**count // (base - 1)) for count in range(1, -(-8 * MOST_SLICES // bits)))
        beyond = [(sizes / self._steps > reach).nonzero()[:, 0] for reach in reaches]
        self._columns = [torch.arange(len(sizes), device=sizes.device), *(own for own in beyond if len(own))]

    def __len__(self) -> int:
        return sum(map(len, self._columns))

    def cut(self, weights: Tensor) -> Tensor:
        """Give the slices [slices, samples], padded."""
        n_samples, k = weights.shape
        shape = (round_up(len(self), PANEL_MULTIPLE), round_up(n_samples, SAMPLE_MULTIPLE))
        slices = torch.zeros(shape, dtype=torch.int8 if self._bits == 8 else torch.int16, device=weights.device)
        spare = 8 * slices.itemsize - self._bits
        by_digit = slices[: len(self)].split(list(map(len, self._columns)))
        for samples in spans(n_samples, max(1, SLICED_AT_ONCE[weights.device.type] // k)):
            whole = (weights[samples] / self._steps).round_().long()
            for columns, out in zip(self._columns, by_digit, strict=True):
                digit = whole.to(slices.dtype) << spare >> spare  # the lowest bits, with the sign of the last
                out[:, samples] = digit.T[columns]
                whole.sub_(digit).bitwise_right_shift_(self._bits)
        return slices

    def joined(self, by_slice: Tensor) -> Tensor:
        """Turn the sums [rows, slices] into those of the weights."""
        lowest, *higher = by_slice[:, : len(self)].split(list(map(len, self._columns)), dim=1)
        sums = lowest.double()
        for number, (columns, part) in enumerate(zip(self._columns[1:], higher, strict=True), 1):
            sums.index_add_(1, columns, part.double(), alpha=1 << self._bits * number)
        return sums.mul_(self._steps)
