"""Sums of imputed columns times weights, where either few samples or few columns are wanted.

Each column is taken less its `shift`, with `fill` for a missing entry. An H100 never writes hard calls out.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor

from gxeflow.arrays import spans
from gxeflow.linalg.columns import (
    CodedColumns,
    Codes,
    Columns,
    DenseColumns,
    DosageColumns,
    filled_levels,
    read_filled,
)
from gxeflow.linalg.kernels import is_hopper, kernels_for, take_columns
from gxeflow.linalg.packing import MISSING, NO_DOSAGE

SAMPLES_READ_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 28}  # entries, as are the next
COLUMNS_READ_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 28}
SAMPLES_IN_CACHE = 4096
MOST_FUSED_WORDS = 1 << 30  # which the kernel counts in int32


def _is_fused(source: Columns) -> TypeGuard[CodedColumns]:
    return (
        isinstance(source, CodedColumns) and is_hopper(source.device) and source.codes.words.numel() < MOST_FUSED_WORDS
    )


def prepare(source: Columns) -> None:
    """Make now what `add_some_samples` would make on first use, so that several streams may then use it."""
    if _is_fused(source):
        _ = source.codes.by_half


def add_some_samples(
    sums: Tensor, source: Columns, samples: Tensor, weights: Tensor, shift: Tensor, fill: Tensor, scratch_bytes: int
) -> None:
    """Add to `sums` [sets, columns, k] those over each set's `samples`, with its `weights` [samples, k] and `fill`."""
    if _is_fused(source):
        levels = (source.levels - shift[:, None]).repeat(len(samples), 1, 1)
        levels[..., MISSING] = fill
        found = kernels_for(source.device).sum_over_samples(source.codes.by_half, levels, samples, weights, None)
        sums += found.transpose(0, 1)
        return
    entries = min(SAMPLES_READ_AT_ONCE[sums.device.type], scratch_bytes // 16)
    for some in spans(len(shift), max(1, entries // samples.numel())):
        sums[:, some] += _read_some_samples(source, some, samples, shift[some], fill[:, some]).to(sums.device) @ weights


def _read_some_samples(source: Columns, columns: slice, samples: Tensor, shift: Tensor, fill: Tensor) -> Tensor:
    """Read [sets, columns, samples] in float32, for `samples` [sets, a multiple of 32].

    `fill` is [sets, columns].
    """
    samples, shift, fill = (part.to(source.device) for part in (samples, shift, fill))
    if isinstance(source, CodedColumns):  # each column of each set becomes a column of its own
        taken = Codes(source.codes.words[columns], source.n_samples).take(samples.flatten())
        codes = Codes(torch.nn.functional.pad(taken.words[:, :-1].reshape(fill.numel(), -1), (0, 1)), samples.shape[1])
        levels = (source.levels[columns] - shift[:, None])[:, None].repeat(1, len(samples), 1)
        levels[:, :, MISSING] = fill.T
        values = torch.empty((len(shift), *samples.shape), device=source.device)
        every = CodedColumns(codes, levels.flatten(0, 1), linear=False)
        every.fill(values.flatten(0, 1), slice(0, codes.n_samples), slice(0, len(every)))
        return values.transpose(0, 1)
    if isinstance(source, DosageColumns):
        steps = take_columns(source.rows[columns], samples.flatten()).unflatten(1, samples.shape)
        offsets, units = (one.float()[:, None, None] for one in (1 - shift, source.rows[columns, -1]))
        values = steps.float().div_(units).add_(offsets)
        if not len(source.gaps[1]):
            return values.transpose(0, 1)
        is_gap = steps == NO_DOSAGE
    else:
        assert isinstance(source, DenseColumns)
        is_gap = (values := (source.values[columns, samples] - shift[:, None, None]).float()).isnan()
    return torch.where(is_gap, fill.T.float()[..., None], values).transpose(0, 1)


class Factored(NamedTuple):
    """Weights that are each of some `factors` [terms, samples] times each column of a `basis` [samples, k]."""

    factors: Tensor
    basis: Tensor

    def written_out(self) -> Tensor:
        return (self.factors.T[:, :, None] * self.basis[:, None]).flatten(1)

    def sums(self, values: Tensor) -> Tensor:
        if not values.is_cuda and len(runs := spans(len(self.basis), SAMPLES_IN_CACHE)) > 1:
            return reduce(
                torch.add, (Factored(self.factors[:, run], self.basis[run]).sums(values[:, run]) for run in runs)
            )
        if len(values) > self.basis.shape[1] and len(self.factors) > 1:
            return torch.cat([values @ (factor[:, None] * self.basis) for factor in self.factors], 1)
        return ((values[:, None] * self.factors) @ self.basis).flatten(1)


def sum_some_columns(
    source: Columns,
    chosen: Tensor,
    shift: Tensor,
    fill: Tensor,
    samples: Tensor,
    weights: Sequence[Factored],
    scratch_bytes: int,
) -> list[Tensor]:
    """Give the chosen columns' sums over some ascending `samples` in float64, for each of the `weights`."""
    entries = min(COLUMNS_READ_AT_ONCE[samples.device.type], scratch_bytes // 16)

    def fused(some: slice) -> Iterator[Tensor]:
        assert isinstance(source, CodedColumns)
        by_half = Codes(source.codes.words[chosen[some]], source.n_samples).by_half
        levels, add_up = filled_levels(source, chosen[some], shift[some], fill[some]), kernels_for(source.device)
        for factors, basis in weights:
            by_term = (one.expand(len(factors), *one.shape) for one in (levels, samples, basis))
            yield add_up.sum_over_samples(by_half, *by_term, factors).flatten(1)

    def written_out(some: slice) -> Iterator[Tensor]:
        subset = None if len(samples) == source.n_samples else samples
        values = read_filled(source, chosen[some], shift[some], fill[some], subset, torch.float64).to(samples.device)
        return (own.sums(values) for own in weights)

    runs = spans(len(chosen), max(1, entries // len(samples)))
    found = [list((fused if _is_fused(source) else written_out)(some)) for some in runs]
    return found[0] if len(found) == 1 else list(map(torch.cat, zip(*found, strict=True)))
