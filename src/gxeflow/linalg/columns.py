"""Columns of a design in compact form. Each kind makes its entries for some samples on demand, one column to a row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import length, spans
from gxeflow.errors import InputError
from gxeflow.linalg.kernels import kernels_for, take_columns
from gxeflow.linalg.packing import COUNT_BITS, COUNT_MASK, MAX_SAMPLES, MISSING, NO_DOSAGE, SAMPLES_PER_WORD

SAME_CODES = (0, 1, 2, MISSING)
WORDS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 23}


@dataclass(frozen=True, eq=False)
class Codes:
    """Columns of 0, 1, 2 or missing, at two bits an entry.

    `words` is int64 [columns, words]. Each row ends in unused zero bits, so a kernel may read position n too.
    """

    words: Tensor
    n_samples: int

    @classmethod
    def gather(
        cls,
        pieces: Iterable[tuple[Tensor, Tensor]],
        shape: tuple[int, int],
        device: torch.device,
        recoding: tuple[int, int, int, int] = SAME_CODES,
    ) -> "Codes":
        """Build from runs of columns, each as (bytes of four samples, the samples to take, in order)."""
        n_samples, n_columns = shape
        if n_samples > MAX_SAMPLES:
            raise InputError(f"at most {MAX_SAMPLES:,} samples can be analysed together, not {n_samples:,}")
        words = torch.empty((n_columns, n_samples // SAMPLES_PER_WORD + 1), dtype=torch.int64, device=device)
        table = sum(code << 2 * old for old, code in enumerate(recoding))
        done = 0
        for packed, samples in pieces:
            chosen = samples.to(device, torch.int32)
            for part in spans(len(packed), max(1, WORDS_AT_ONCE[device.type] * 32 // packed.shape[1])):
                source = packed[part].to(device)
                kernels_for(device).take_samples(words[done : done + len(source)], source, chosen, table)
                done += len(source)
        return cls(words, n_samples)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def device(self) -> torch.device:
        return self.words.device

    def take(self, samples: Tensor) -> "Codes":
        return Codes.gather([(self.words.view(torch.uint8), samples)], (len(samples), len(self)), self.device)

    @cached_property
    def by_half(self) -> Tensor:
        """The codes as int32 [runs of 16 samples, columns], in which one sample's lie together."""
        return self.words.view(torch.int32).T.contiguous()

    @cached_property
    def counts(self) -> Tensor:
        """How many samples have each code, as float64 [columns, 4]."""
        count_codes = kernels_for(self.device).count_codes
        runs = spans(len(self), max(1, WORDS_AT_ONCE[self.device.type] // self.words.shape[1]))
        packed = torch.cat([count_codes(self.words[run]).sum(1) for run in runs])
        nonzero = torch.stack([packed >> COUNT_BITS * code & COUNT_MASK for code in range(3)], dim=1)
        return torch.cat([self.n_samples - nonzero.sum(1, keepdim=True), nonzero], dim=1).double()

    @cached_property
    def mean(self) -> Tensor:
        """The mean of each column's observed entries, or 0 if it has none."""
        counts = self.counts
        return (counts[:, 1] + 2 * counts[:, 2]) / (self.n_samples - counts[:, MISSING]).clamp_min(1)

    @cached_property
    def gaps(self) -> tuple[Tensor, Tensor]:
        """The missing entries as (offsets, samples): column j is missing at `samples[offsets[j]:offsets[j + 1]]`."""
        offsets = torch.nn.functional.pad(self.counts[:, MISSING].long().cumsum(0), (1, 0))
        return offsets, kernels_for(self.device).list_gaps(self.words, offsets)


class Columns(Protocol):
    @property
    def device(self) -> torch.device: ...

    @property
    def n_samples(self) -> int: ...

    def __len__(self) -> int: ...

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        """Write the chosen entries to the start of each row of the contiguous `out`, on this device.

        `samples` starts at a multiple of 32.
        """


@dataclass(frozen=True, eq=False)
class CodedColumns:
    """Columns of codes with a value for each code: column j is `levels[j, code]`.

    It is `linear` if those are a line through 0, 1, 2 and the codes' mean.
    """

    codes: Codes
    levels: Tensor
    linear: bool

    @classmethod
    def imputed(cls, codes: Codes) -> "CodedColumns":
        levels = torch.arange(4, dtype=torch.float64, device=codes.device).repeat(len(codes), 1)
        levels[:, MISSING] = codes.mean
        return cls(codes, levels, linear=True)

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def n_samples(self) -> int:
        return self.codes.n_samples

    def __len__(self) -> int:
        return len(self.codes)

    def fill(self, out: Tensor, samples: slice, columns: slice, weights: Tensor | None = None) -> None:
        kernels_for(self.device).expand(out, self.codes.words[columns], self.levels[columns], samples, weights)


@dataclass(frozen=True, eq=False)
class DenseColumns:
    """Columns held as plain values [columns, samples]. A NaN reads as its column's entry of `means`."""

    values: Tensor
    means: Tensor | None = None

    @classmethod
    def imputed(cls, values: Tensor) -> "DenseColumns":
        means = []
        for run in spans(len(values), max(1, (1 << 22) // values.shape[1])):
            part = values[run].double()
            mean = part.nanmean(1).nan_to_num()
            # A mean that misses one of the values only by rounding is that value, so that those entries centre to 0.
            distance, nearest = (part - mean[:, None]).abs_().nan_to_num_(torch.inf).min(1)
            rounding = 1e-14 * part.abs().nan_to_num_().amax(1)
            means.append(torch.where(distance <= rounding, part.gather(1, nearest[:, None])[:, 0], mean))
        return cls(values, torch.cat(means))

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def n_samples(self) -> int:
        return self.values.shape[1]

    def __len__(self) -> int:
        return len(self.values)

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        target = out[:, : length(samples)].copy_(self.values[columns, samples])
        if self.means is not None:
            torch.where(target.isnan(), self.means[columns, None].to(out.dtype), target, out=target)


@dataclass(frozen=True, eq=False)
class DosageColumns:
    """Values from 0 to 2 in whole steps. Column j reads as (value − `shift[j]`) to the `power`, or `gap[j]` if missing.

    `rows` is int16 [columns, samples + 1]: (value − 1) × unit or `NO_DOSAGE` for each sample, and then the unit.
    """

    rows: Tensor
    gap: Tensor
    shift: Tensor
    power: int = 1

    @classmethod
    def of(cls, rows: Tensor) -> "DosageColumns":
        return cls(rows, *torch.zeros((2, len(rows)), dtype=torch.float64, device=rows.device))

    @classmethod
    def imputed(cls, rows: Tensor) -> "DosageColumns":
        """Columns in which a missing dosage reads as the column's mean.

        The sums are of whole numbers, so a constant column has exactly its value for a mean.
        """
        plain, means = cls.of(rows), []
        for run in whole_columns(plain):
            steps, units = rows[run, :-1], rows[run, -1].double()
            n_gaps = (steps == NO_DOSAGE).sum(1)
            total, count = steps.sum(1) - NO_DOSAGE * n_gaps, plain.n_samples - n_gaps
            means.append(((total.double() / count + units) / units).nan_to_num())
        return cls(rows, torch.cat(means), plain.shift)

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def n_samples(self) -> int:
        return self.rows.shape[1] - 1

    @property
    def units(self) -> Tensor:
        return self.rows[:, -1].double()

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def gaps(self) -> tuple[Tensor, Tensor]:
        """The missing entries, in the form of `Codes.gaps`. Imputed data have few or none."""
        counts, found = torch.zeros(len(self) + 1, dtype=torch.int64, device=self.device), []
        for some in (self.rows.amin(1) == NO_DOSAGE).nonzero()[:, 0].split(length(whole_columns(self)[0])):
            is_missing = self.rows[some] == NO_DOSAGE
            counts[some + 1] = is_missing.sum(1)
            found.append(is_missing.nonzero()[:, 1].int())
        return counts.cumsum(0), torch.cat(found)

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        chosen = (part[columns] for part in (self.rows, self.shift, self.gap))
        kernels_for(self.device).expand_dosages(out, *chosen, self.power, samples)


@dataclass(frozen=True, eq=False)
class ScaledColumns:
    """The columns (base × weights − centre) / scale, with one weight a sample, and one centre and scale a column."""

    base: Columns
    weights: Tensor | None = None
    centre: Tensor | None = None
    scale: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.base.device

    @property
    def n_samples(self) -> int:
        return self.base.n_samples

    def __len__(self) -> int:
        return len(self.base)

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        if out.dtype != torch.float64 and self.centre is not None:  # centring cancels digits
            for run in spans(len(out), max(1, len(out) // 8)):
                chosen = slice(columns.start + run.start, columns.start + run.stop)
                out[run, : length(samples)] = read(self, samples, chosen)
            return
        target, weights = (
            out[:, : length(samples)],
            None if self.weights is None else self.weights[samples].to(out.dtype).contiguous(),
        )
        if isinstance(self.base, CodedColumns):  # in one pass
            self.base.fill(out, samples, columns, weights)
        else:
            self.base.fill(out, samples, columns)
            if weights is not None:
                target *= weights
        if self.centre is not None:
            target -= self.centre[columns, None]
        if self.scale is not None:
            target /= self.scale[columns, None].to(out.dtype)


def read(source: Columns, samples: slice, columns: slice, dtype: torch.dtype = torch.float64) -> Tensor:
    """The chosen entries as a new [columns, samples] tensor."""
    out = torch.empty((length(columns), length(samples)), dtype=dtype, device=source.device)
    source.fill(out, samples, columns)
    return out


def read_filled(
    source: Columns, chosen: Tensor, shift: Tensor, fill: Tensor, samples: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Read [chosen columns, samples] of imputed data, less each one's `shift`, with `fill` for a missing entry."""
    chosen, shift, fill = (part.to(source.device) for part in (chosen, shift, fill))
    samples = None if samples is None else samples.to(source.device)
    if isinstance(source, DenseColumns):
        values = (source.values[chosen] if samples is None else source.values[chosen[:, None], samples]) - shift[
            :, None
        ]
        return torch.where(values.isnan(), fill[:, None], values).to(dtype)
    if isinstance(source, DosageColumns):
        rows = source.rows[chosen]
        rows = rows if samples is None else torch.cat([take_columns(rows, samples), rows[:, -1:]], dim=1)
        return _read_all(DosageColumns(rows, fill, shift), dtype)
    assert isinstance(source, CodedColumns)
    codes, levels = Codes(source.codes.words[chosen], source.n_samples), filled_levels(source, chosen, shift, fill)
    return _read_all(CodedColumns(codes if samples is None else codes.take(samples), levels, linear=False), dtype)


def filled_levels(source: CodedColumns, chosen: Tensor, shift: Tensor, fill: Tensor) -> Tensor:
    """Give each code's value in the chosen columns, as `read_filled` reads it."""
    levels = source.levels[chosen] - shift[:, None]
    levels[:, MISSING] = fill
    return levels


def _read_all(source: Columns, dtype: torch.dtype) -> Tensor:
    return read(source, slice(0, source.n_samples), slice(0, len(source)), dtype)


def whole_columns(source: Columns) -> list[slice]:
    """Runs of columns that are small enough to `read` for all samples."""
    entries = 1 << (24 if source.device.type == "cuda" else 21)
    return spans(len(source), max(1, entries // source.n_samples))


def moments(source: Columns) -> tuple[Tensor, Tensor]:
    """Each column's mean, and its sum of squares about that mean, which is 0 for a constant column."""
    if isinstance(source, CodedColumns):
        counts, levels = source.codes.counts, source.levels
        # A line through the codes has the imputed level as its exact mean.
        mean = levels[:, MISSING] if source.linear else (counts * levels).sum(1) / source.n_samples
        squares = (counts * (levels - mean[:, None]) ** 2).sum(1)
    else:
        known = (
            source.gap
            if isinstance(source, DosageColumns)
            else source.means
            if isinstance(source, DenseColumns)
            else None
        )
        mean, squares = torch.empty((2, len(source)), dtype=torch.float64, device=source.device)
        for run in whole_columns(source):
            values = read(source, slice(0, source.n_samples), run)
            mean[run] = values.mean(1) if known is None else known[run]
            squares[run] = values.sub_(mean[run, None]).square_().sum(1)
    return mean, torch.where(squares > 1e-26 * source.n_samples * mean**2, squares, 0)


def count_observed(source: Columns) -> Tensor:
    """How many of each column's entries were not imputed."""
    if isinstance(source, ScaledColumns):
        return count_observed(source.base)
    if isinstance(source, CodedColumns):
        return source.n_samples - source.codes.counts[:, MISSING]
    if isinstance(source, DosageColumns):
        return source.n_samples - source.gaps[0].diff().double()
    assert isinstance(source, DenseColumns)
    return source.n_samples - torch.cat([source.values[run].isnan().sum(1) for run in whole_columns(source)]).double()


def rescaled(source: Columns, centre: Tensor, scale: Tensor) -> Columns:
    """The columns (source − centre) / scale. An infinite scale makes a column zero."""
    if isinstance(source, CodedColumns):
        return CodedColumns(source.codes, (source.levels - centre[:, None]) / scale[:, None], source.linear)
    if isinstance(source, ScaledColumns) and source.centre is None and source.scale is None:
        return ScaledColumns(source.base, source.weights, centre, scale)
    return ScaledColumns(source, None, centre, scale)


def standardised(source: Columns) -> Columns:
    """The columns scaled to mean 0 and, with divisor n − 1, variance 1. A constant column becomes zero."""
    mean, squares = moments(source)
    # The last bit decides ties between products, and only NumPy rounds it alike for every device.
    deviation = torch.from_numpy(np.sqrt(squares.cpu().numpy() / (source.n_samples - 1))).to(source.device)
    return rescaled(source, mean, deviation.where(squares > 0, torch.inf))
