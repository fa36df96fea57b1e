"""Variants that are centred within each of some runs of samples, and their weighted sums there."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gxeflow.arrays import Flags, Floats, Integers, length, round_up, spans
from gxeflow.files.jit import compiled
from gxeflow.genotypes.encoding import VALUE_OF_CODE, unpack_some

ENTRIES_IN_CACHE, TILE_SAMPLES = 1 << 15, 512
COMPILE_FROM_ENTRIES = 1 << 18
LANES = 64  # variants that a loop takes in one step
ALL_MISSING = 0b01010101  # a byte of calls


class Moments(NamedTuple):
    """Z′r as [variants, runs], and for each weight Z′WZ [weights, variants, runs] and Z′WX […, columns of X]."""

    scores: Floats
    squares: Floats
    products: Floats

    @classmethod
    def zeros(cls, n_weights: int, n_variants: int, n_runs: int, n_columns: int) -> "Moments":
        shape = n_weights, n_variants, n_runs
        return cls(np.zeros(shape[1:]), np.zeros(shape), np.zeros((*shape, n_columns)))


def in_pieces(runs: Sequence[slice], step: int) -> list[tuple[int, slice]]:
    """Cut each run's samples into pieces, and give those with the run's number."""
    return [
        (number, slice(run.start + own.start, run.start + own.stop))
        for number, run in enumerate(runs)
        for own in spans(length(run), step)
    ]


class Centred:
    """`values` is [variants, samples], with NaN for a gap. Z has a column for each variant in each of the `runs`.

    A gap counts as the run's mean. Any `doses` multiply each sample only after the centring, so that Z does not go
    with sex.
    """

    def __init__(self, values: NDArray[Any], runs: Sequence[slice], doses: Floats | None = None) -> None:
        self._values, self.runs, self.doses = values, runs, doses

    @property
    def values(self) -> NDArray[Any]:
        return self._values

    def one(self, variant: int) -> "Centred":
        return Centred(self.values[variant : variant + 1], self.runs, self.doses)

    def totals(self, is_chosen: Flags | None = None) -> Floats:
        """Count the samples that have a value, or the chosen ones among them, and add those up: [2, variants, runs]."""
        parts = (
            self.values[:, run] if is_chosen is None else self.values[:, run][:, is_chosen[run]] for run in self.runs
        )
        add_up = compiled(_totals, any_order=True) if self.values.size >= COMPILE_FROM_ENTRIES else _totals_in_numpy
        return np.stack(list(map(add_up, parts)), 2)

    @cached_property
    def counts_and_means(self) -> tuple[Floats, Floats]:
        counts, totals = self.totals()
        return counts, totals / counts.clip(1)

    def written_out(self, dtype: DTypeLike = float, samples: slice = slice(0, None)) -> NDArray[Any]:
        z = np.empty((values := self.values[:, samples]).shape, dtype)
        for run, mean in zip(self.runs, self.counts_and_means[1].T, strict=True):
            own = slice(max(0, run.start - samples.start), max(0, run.stop - samples.start))
            np.subtract(values[:, own], mean[:, None].astype(dtype), out=z[:, own])
        np.copyto(z, 0, where=np.isnan(values))
        return z if self.doses is None else z * self.doses[samples]

    def moments(self, x: Floats, weights: Floats, residual: Floats) -> Moments:
        """`x` is [samples, columns], and `weights` [weights, samples]."""
        z = self.written_out()
        found = Moments.zeros(len(weights), len(z), len(self.runs), x.shape[1])
        for run, some in in_pieces(self.runs, ENTRIES_IN_CACHE // len(z) + 1):
            weighted = z[:, some] * weights[:, None, some]
            found.scores[:, run] += z[:, some] @ residual[some]
            found.squares[..., run] += np.vecdot(weighted, z[:, some])
            found.products[:, :, run] += weighted @ x[some]
        return found


class CentredCalls(Centred):
    """The same for `packed` hard calls, of the samples at some `places`. A negative place is a gap.

    A biobank has a hundred thousand leads. A compiled loop takes many at once for each sample, and writes none out.
    """

    def __init__(
        self, packed: NDArray[np.uint8], places: Integers, runs: Sequence[slice], doses: Floats | None = None
    ) -> None:
        has_gaps = places.min() < 0
        self._packed = np.pad(packed, ((0, 0), (0, 1)), constant_values=ALL_MISSING) if has_gaps else packed
        self._places, self.runs, self.doses = np.where(places < 0, 4 * packed.shape[1], places), runs, doses

    @cached_property
    def values(self) -> NDArray[Any]:
        return unpack_some(self._packed, self._places)

    @cached_property
    def _by_byte(self) -> NDArray[np.uint8]:
        return compiled(_transposed)(self._packed, round_up(len(self._packed) + 1, LANES))

    def one(self, variant: int) -> Centred:
        return Centred(unpack_some(self._packed[variant : variant + 1], self._places), self.runs, self.doses)

    def totals(self, is_chosen: Flags | None = None) -> Floats:
        places = (self._places[run] if is_chosen is None else self._places[run][is_chosen[run]] for run in self.runs)
        counts = np.stack([compiled(_count_codes)(self._by_byte, own) for own in places], 2)
        return np.tensordot([~np.isnan(VALUE_OF_CODE), np.nan_to_num(VALUE_OF_CODE)], counts[:, : len(self._packed)], 1)

    def moments(self, x: Floats, weights: Floats, residual: Floats) -> Moments:
        """Z′WX only adjusts a variant, and is summed in float32. So X's columns must be nearly orthogonal."""
        doses, means = np.ones(len(x)) if self.doses is None else self.doses, self.counts_and_means[1].T
        count, width = len(self._packed), self._by_byte.shape[1]
        # Values less the whole number nearest their mean are exact in float32, and their sums hardly cancel.
        usual, rests = np.ones((len(means), width), np.float32), np.zeros((len(means), width))
        usual[:, :count], rests[:, :count] = np.rint(means), means - np.rint(means)
        of_narrow, sizes = np.array([residual * doses, *(weights[[0, -1]] * doses**2)]), weights.mean(1).clip(1e-300)
        of_wide, tile = weights * doses / sizes[:, None], np.empty((TILE_SAMPLES, width), np.float32)
        narrow, wide = np.zeros((len(means), 3, width)), np.zeros((len(means), len(weights), x.shape[1], width))
        for run, some in in_pieces(self.runs, TILE_SAMPLES):
            own, fill = tile[: length(some)], compiled(_fill_tile, any_order=True)
            fill(own, narrow[run], self._by_byte, self._places[some], usual[run], rests[run], of_narrow, some.start)
            weighted = (of_wide[:, None, some] * x[some].T).astype(np.float32)
            wide[run] += np.dot(weighted.reshape(-1, len(own)), own).reshape(wide.shape[1:])
        # The columns that pad the variants come to 1 for every sample, and so sum the weights themselves.
        products = (wide - wide[..., -1:] * rests[:, None, None])[..., :count].transpose(1, 3, 0, 2)
        scores, *squares = narrow[:, : 1 + len(weights), :count].transpose(1, 2, 0)
        return Moments(scores, np.array(squares), products * sizes[:, None, None, None])


def _totals_in_numpy(values: NDArray[Any]) -> Floats:
    return np.array([(~np.isnan(values)).sum(1), np.nansum(values, 1, float)])


def _totals(values: NDArray[Any]) -> Floats:
    totals = np.zeros((2, len(values)))
    for variant in range(len(values)):
        own, count, total = values[variant], 0, 0.0
        for at in range(len(own)):
            count += own[at] == own[at]
            total += own[at] if own[at] == own[at] else 0.0
        totals[0, variant], totals[1, variant] = count, total
    return totals


def _transposed(packed: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    out = np.zeros((packed.shape[1], width), np.uint8)
    for first in range(0, len(out), 64):
        part = out[first : first + 64]
        for variant in range(len(packed)):
            own = packed[variant, first : first + 64]
            for at in range(len(own)):
                part[at, variant] = own[at]
    return out


def _count_codes(by_byte: NDArray[np.uint8], places: Integers) -> NDArray[np.int32]:
    """Count each variant's four codes at some samples, as [4, variants]."""
    low, high, both = np.zeros((3, by_byte.shape[1]), np.int32)
    for place in places:
        row, shift = by_byte[place >> 2], np.int32(2 * (place & 3))
        for variant in range(len(row)):
            code = np.int32(row[variant]) >> shift
            low[variant] += code & 1
            high[variant] += code >> 1 & 1
            both[variant] += code & code >> 1 & 1
    return np.stack((np.int32(len(places)) - low - high + both, low - both, high - both, both))


def _fill_tile(
    tile: NDArray[np.float32],
    sums: Floats,
    by_byte: NDArray[np.uint8],
    places: Integers,
    usual: NDArray[np.float32],
    rests: Floats,
    by_sample: Floats,
    first: int,
) -> None:
    """Write some samples' values less the `usual` to the `tile`, and add to each variant's score and two squares.

    The means exceed the usual values by the `rests`. `by_sample` has the weights, and these samples' begin at `first`.
    """
    scores, squares, noises, of_gaps = sums[0], sums[1], sums[2], rests.astype(np.float32)
    for at in range(len(places)):
        row, out, shift = by_byte[places[at] >> 2], tile[at], np.int32(2 * (places[at] & 3))
        for variant in range(len(row)):
            code, gap = np.int32(np.int32(row[variant]) >> shift & 3), of_gaps[variant]
            value = np.float32(np.int32(2 - code + (code >> 1))) - usual[variant]
            out[variant] = gap if code == 1 else value
        of_score, of_square, of_noise = by_sample[0, first + at], by_sample[1, first + at], by_sample[2, first + at]
        for variant in range(len(row)):
            z = out[variant] - rests[variant]
            scores[variant] += z * of_score
            squares[variant] += z * z * of_square
            noises[variant] += z * z * of_noise
