"""Variants that are centred within each of some runs of samples, and their weighted sums there.

A biobank has tens of thousands of leads. Most samples have a variant's commonest value, so a compiled loop visits only
the others, and the centred values are never written out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.jit import compiled

COMPILE_FROM_ENTRIES = 1 << 18
SAMPLES_IN_CACHE = 512
AT_ONCE = 4  # samples, for each pass over a variant's sums


class Moments(NamedTuple):
    """Z′r as [variants, runs], and for each weight Z′WZ [weights, variants, runs] and Z′WX […, columns of X]."""

    scores: Floats
    squares: Floats
    products: Floats


@dataclass(frozen=True)
class Centred:
    """`values` is [variants, samples], with NaN for a gap. Z has a column for each variant in each of the `runs`.

    A gap counts as the run's mean. Any `doses` multiply each sample only after the centring, so that Z does not go
    with sex.
    """

    values: NDArray[Any]
    runs: Sequence[slice]
    doses: Floats | None = None

    @cached_property
    def _gaps(self) -> tuple[Integers, Integers]:
        return np.divmod(np.flatnonzero(np.isnan(self.values)), self.values.shape[1])

    def called(self, is_chosen: Flags | None = None) -> Integers:
        """Count the samples that have a value, or the chosen ones among them, as [variants, runs]."""
        if is_chosen is None:
            return self._counts_and_totals[0].astype(np.int64)
        (variants, samples), n_runs = self._gaps, len(self.runs)
        cells = variants * n_runs + np.searchsorted([run.stop for run in self.runs], samples, side="right")
        lacking = np.bincount(cells[is_chosen[samples]], minlength=len(self.values) * n_runs).reshape(-1, n_runs)
        return np.array([np.count_nonzero(is_chosen[run]) for run in self.runs]) - lacking

    @cached_property
    def _counts_and_totals(self) -> Floats:
        total = compiled(_totals, any_order=True) if self._is_large else _totals_in_numpy
        return np.stack([total(self.values, run.start, run.stop) for run in self.runs], 2)

    @cached_property
    def means(self) -> Floats:
        return self._counts_and_totals[1] / self._counts_and_totals[0].clip(1)

    @property
    def _is_large(self) -> bool:
        return self.values.size >= COMPILE_FROM_ENTRIES

    def written_out(self, dtype: DTypeLike = float) -> NDArray[Any]:
        z = np.empty(self.values.shape, dtype)
        for run, mean in zip(self.runs, self.means.T, strict=True):
            np.subtract(self.values[:, run], mean[:, None].astype(dtype), out=z[:, run])
        z[self._gaps] = 0
        return z if self.doses is None else z * self.doses

    def moments(self, x: Floats, weights: Floats, residual: Floats) -> Moments:
        """`x` is [samples, columns], and `weights` [1 or 2, samples]."""
        if not self._is_large:
            z, found = self.written_out(), list[tuple[Floats, ...]]()
            for run in self.runs:
                weighted = z[:, run] * weights[:, None, run]
                found.append((z[:, run] @ residual[run], np.vecdot(weighted, z[:, run]), weighted @ x[run]))
            return Moments(*(np.stack(own, min(2, own[0].ndim)) for own in zip(*found, strict=True)))
        doses = np.ones(len(x)) if self.doses is None else self.doses
        by_sample = np.array([residual * doses, *(weights[[0, -1]] * doses**2), *(weights[[0, -1]] * doses)])
        narrow = np.zeros((len(self.runs), 3, len(self.values)))
        wide = np.zeros((len(self.runs), 2, len(self.values), x.shape[1]))
        for run, means, *sums in zip(self.runs, np.ascontiguousarray(self.means.T), narrow, wide, strict=True):
            compiled(_add_moments, any_order=True)(*sums, self.values, run.start, run.stop, means, by_sample, x)
            sums[1] -= (means - np.rint(means))[:, None] * np.dot(by_sample[3:, run], x[run])[:, None]
        narrow, wide = np.moveaxis(narrow, 0, 2), np.moveaxis(wide, 0, 2)
        return Moments(narrow[0], narrow[1 : 1 + len(weights)], wide[: len(weights)])


def _totals_in_numpy(values: NDArray[Any], start: int, stop: int) -> Floats:
    return np.array([(~np.isnan(own := values[:, start:stop])).sum(1), np.nansum(own, 1, float)])


def _totals(values: NDArray[Any], start: int, stop: int) -> Floats:
    totals = np.zeros((2, len(values)))
    for variant in range(len(values)):
        own, count, total = values[variant, start:stop], 0, 0.0
        for at in range(len(own)):
            count += own[at] == own[at]
            total += own[at] if own[at] == own[at] else 0.0
        totals[0, variant], totals[1, variant] = count, total
    return totals


def _add_moments(
    narrow: Floats,
    wide: Floats,
    values: NDArray[Any],
    start: int,
    stop: int,
    means: Floats,
    by_sample: Floats,
    x: Floats,
) -> None:
    """Add to the scores and squares, and to the products with X of the values less the whole number nearest the mean.

    `by_sample` has the weights of the scores, of the two squares and of the two products.
    """
    places = np.zeros(SAMPLES_IN_CACHE + AT_ONCE, np.uint32)
    filled, sizes = np.zeros(SAMPLES_IN_CACHE), np.zeros(SAMPLES_IN_CACHE + AT_ONCE)
    for first in range(start, stop, SAMPLES_IN_CACHE):
        some = slice(first, min(first + SAMPLES_IN_CACHE, stop))
        of_score, of_square, of_noise = by_sample[0, some], by_sample[1, some], by_sample[2, some]
        plain, mixed, rows = by_sample[3, some], by_sample[4, some], x[some]
        for variant in range(len(values)):
            own, mean, usual = values[variant, some], means[variant], np.rint(means[variant])
            score = square = noise = 0.0
            for at in range(len(own)):
                value = own[at] if own[at] == own[at] else mean
                z, filled[at] = value - mean, value - usual
                score, square, noise = (
                    score + z * of_score[at],
                    square + z * z * of_square[at],
                    noise + z * z * of_noise[at],
                )
            narrow[0, variant] += score
            narrow[1, variant] += square
            narrow[2, variant] += noise
            count = np.uint64(0)
            for at in range(len(own)):
                places[count], sizes[count] = at, filled[at]
                count += np.uint64(filled[at] != 0)
            for beyond in range(AT_ONCE):
                places[int(count) + beyond], sizes[int(count) + beyond] = 0, 0
            for at in range(0, int(count), AT_ONCE):
                a, b, c, d = places[at], places[at + 1], places[at + 2], places[at + 3]
                za, zb, zc, zd = sizes[at], sizes[at + 1], sizes[at + 2], sizes[at + 3]
                pa, pb, pc, pd = za * plain[a], zb * plain[b], zc * plain[c], zd * plain[d]
                ma, mb, mc, md = za * mixed[a], zb * mixed[b], zc * mixed[c], zd * mixed[d]
                for k in range(x.shape[1]):
                    xa, xb, xc, xd = rows[a, k], rows[b, k], rows[c, k], rows[d, k]
                    wide[0, variant, k] += pa * xa + pb * xb + pc * xc + pd * xd
                    wide[1, variant, k] += ma * xa + mb * xb + mc * xc + md * xd
