"""Linkage disequilibrium along one chromosome: pruning by it, and how much of it crosses a border."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers, spans

LD_SAMPLES = 20_000  # r² from this many has a standard error of 0.005 at most
FLANK = 200  # variants on each side of a border
TAGGED_R2 = 0.2
VARIANTS_AT_ONCE = 512

Singles = NDArray[np.float32]
# Gives the values [variants, samples] at ascending places, with NaN for a missing call.
Reader = Callable[[Integers], Singles]


def prune(read: Reader, frequency: Floats, *, window: int, step: int, r2: float) -> Flags:
    """Which variants stay, so that no two in one window exceed `r2`. Of such a pair, the rarer goes.

    Windows have `window` variants, and start at every multiple of `step`.
    """
    minor, kept = np.minimum(frequency, 1 - frequency).round(12), np.ones(len(frequency), dtype=bool)
    places, held = np.empty(0, dtype=np.int64), None
    for run in spans(len(frequency), VARIANTS_AT_ONCE):
        fresh = np.arange(run.start, run.stop)
        rows = _unit_rows(read(fresh))
        near = kept[places] & (places // step * step + window > run.start)
        places, held = np.concatenate([places[near], fresh]), rows if held is None else np.vstack([held[near], rows])
        linked = np.square(rows @ held.T) > r2
        linked &= (places < fresh[:, None]) & (fresh[:, None] < places // step * step + window)
        for row in np.flatnonzero(linked.any(1)):
            partners = places[linked[row]]
            if len(partners := partners[kept[partners]]):
                kept[partners if minor[fresh[row]] > minor[partners].max() else fresh[row]] = False
    return kept


def weakest_border(read: Reader, border: int, reach: int, n_variants: int) -> int:
    """The border within `reach` across which r² sums to the least, over pairs at most a flank apart."""
    places = np.arange(max(0, border - reach - FLANK), min(n_variants, border + reach + FLANK))
    rows = _unit_rows(read(places))
    # Chance alone gives each pair 1 / n, which would favour borders with few pairs.
    pairs = np.tril(np.triu(np.square(rows @ rows.T, dtype=np.float64) - 1 / rows.shape[1], 1), FLANK)
    crossing = np.cumsum(pairs.sum(1) - pairs.sum(0))
    candidates = np.arange(border - reach, border + reach + 1)
    return int(candidates[crossing[candidates - 1 - places[0]].argmin()])


def tagged_across(read: Reader, before: Integers, after: Integers) -> Floats:
    """The largest r² across a border, for each variant near it that is in LD with one on the other side."""
    left, right = _unit_rows(read(before[-FLANK:])), _unit_rows(read(after[:FLANK]))
    r2 = np.square(left @ right.T, dtype=np.float64)
    largest = np.concatenate([r2.max(1), r2.max(0)])
    return largest[largest > max(TAGGED_R2, 40 / left.shape[1])]  # the second is beyond chance in a small cohort


def _unit_rows(values: Singles) -> Singles:
    """Centre each row and scale it to length 1, a missing call counting as the mean.

    A constant variant becomes zero.
    """
    missing = np.isnan(values)
    values = np.where(missing, np.float32(0), values)
    values -= (values.sum(1, dtype=np.float64) / np.maximum(1, (~missing).sum(1))).astype(np.float32)[:, None]
    values[missing] = 0
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    values /= np.where(lengths > 0, lengths, 1)[:, None]
    return values
