"""Samples that belong together in groups, which stand at the end of a design's rows in the order of their sizes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gxeflow.arrays import Floats, Integers, length

if TYPE_CHECKING:
    from torch import Tensor


class Run(NamedTuple):
    """Groups of one `size` that follow each other: their samples, and their `numbers` among all of that size."""

    size: int
    samples: slice
    numbers: slice

    def of(self, values: "Tensor", first: int = 0) -> "Tensor":
        """A view [..., groups, size] of `values` [..., samples], which begin at the sample `first`."""
        return values[..., self.samples.start - first : self.samples.stop - first].unflatten(-1, (-1, self.size))


@dataclass(frozen=True, eq=False)
class Groups:
    """How the samples fall into groups.

    There are `counts[s]` groups of s samples, for s from 2. The samples before them stand alone.
    """

    n_samples: int
    counts: Integers

    @cached_property
    def n_alone(self) -> int:
        return self.n_samples - int(self.counts @ np.arange(len(self.counts)))

    @cached_property
    def borders(self) -> Integers:
        """Where each group or lone sample begins, and where the last ends."""
        sizes = np.repeat(np.arange(len(self.counts)), self.counts)
        return np.concatenate([np.arange(self.n_alone + 1), self.n_alone + sizes.cumsum()])

    @cached_property
    def runs(self) -> list[Run]:
        runs, start = [], self.n_alone
        for size in np.flatnonzero(self.counts).tolist():
            count = int(self.counts[size])
            runs.append(Run(size, slice(start, start := start + size * count), slice(0, count)))
        return runs

    def within(self, samples: slice) -> Iterator[Run]:
        """Yield the runs of groups that lie in `samples`, which must not cut through a group."""
        for size, whole, _ in self.runs:
            own = slice(max(whole.start, samples.start), min(whole.stop, samples.stop))
            if length(own) > 0:
                yield Run(size, own, slice((own.start - whole.start) // size, (own.stop - whole.start) // size))

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.borders[:-1], axis=-1) if self.runs else values

    def dealt(self, n_bins: int) -> Integers:
        """Deal the groups and the lone samples into bins in turn, and give each sample's bin."""
        return np.repeat(np.arange(len(self.borders) - 1) % n_bins, np.diff(self.borders))

    def binned(self, values: "Tensor", n_bins: int) -> "Tensor":
        """Add up `values` [rows, samples] in the bins that `dealt` gives."""
        import torch

        even = self.n_alone // n_bins * n_bins
        bins = np.repeat(np.arange(len(self.borders) - 1 - even) % n_bins, np.diff(self.borders[even:]))
        sums = values[:, :even].unflatten(1, (even // n_bins, n_bins)).sum(1)
        return sums.index_add_(1, torch.from_numpy(bins).to(values.device, non_blocking=True), values[:, even:])

    def unparted(self, tiles: Iterable[tuple[slice, "Tensor"]]) -> Iterator[tuple[slice, "Tensor"]]:
        """Yield the tiles [rows, samples] cut anew, so that each group lies in one. A tile may overwrite the last."""
        import torch

        begun: list[Tensor] = []
        for samples, tile in tiles:
            if samples.stop <= self.n_alone:
                yield samples, tile[:, : length(samples)]
                continue
            after, before = np.searchsorted(self.borders, [samples.start, samples.stop + 1]) - [0, 1]
            first, last = int(self.borders[after]), int(self.borders[before])
            if first > samples.stop:
                begun.append(tile[:, : length(samples)].clone())
                continue
            if begun:
                yield (
                    slice(int(self.borders[after - 1]), first),
                    torch.cat([*begun, tile[:, : first - samples.start]], 1),
                )
            if last > first:
                yield slice(first, last), tile[:, first - samples.start : last - samples.start]
            begun = [tile[:, last - samples.start : length(samples)].clone()] if last < samples.stop else []
