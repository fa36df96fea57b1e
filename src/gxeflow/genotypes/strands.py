"""The strand of A/T and C/G variants, which read the same on both.

Frequencies suggest a strand, but they differ by ancestry too. So the other SNPs that two cohorts share, whose letters
tell the strand, say whether the suggestion can be believed: which strands occur nearby, and how often frequencies would
have misled.
"""

from typing import NamedTuple

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers

CLEAR_BELOW = 0.4  # a minor allele's frequency, if it is to tell the strand
MOST_DIFFERENCE = 0.2  # between two cohorts' frequencies, if they are to agree
NEIGHBOURS, FEWEST_ALIKE = 20, 4  # so many of the nearest SNPs are asked, and so many must be on the suggested strand
MOST_RISK = 1e-3  # of a wrong sign


class Witnesses(NamedTuple):
    """The SNPs whose letters tell the strand, with their frequencies once aligned. Variants are numbered in order."""

    variant: Integers
    cohort: Integers
    is_flipped: Flags
    frequency: Floats

    def shared(self, one: int, other: int) -> tuple[Integers, Flags, float]:
        """Give two cohorts' shared variants, which are on opposite strands, and how often frequencies mislead."""
        left, right = np.flatnonzero(self.cohort == one), np.flatnonzero(self.cohort == other)
        left, right = (
            own[np.isin(self.variant[own], self.variant[rest], kind="table")]
            for own, rest in ((left, right), (right, left))
        )
        own, wanted = self.frequency[left], self.frequency[right]
        misleading = clearly_agree(1 - own, wanted).sum() / max(1, clearly_agree(own, wanted).sum())
        return self.variant[left], self.is_flipped[left] != self.is_flipped[right], misleading


def clearly_agree(one: Floats, other: Floats) -> Flags:
    """Say where two frequencies are close, on one side of a half, and far enough from it to tell the alleles apart."""
    is_low, is_high = np.maximum(one, other) < CLEAR_BELOW, np.minimum(one, other) > 1 - CLEAR_BELOW
    return (is_low | is_high) & (np.abs(one - other) <= MOST_DIFFERENCE)


def are_believed(turns: Flags, variant: Integers, cohort: Integers, first: Integers, witnesses: Witnesses) -> Flags:
    """Say which suggestions the SNPs nearby bear out. A row `turns` if it seems not to be on the strand of `first`."""
    believed = ~turns
    if not witnesses.is_flipped.any():
        return believed
    pairs = cohort * (width := first.max(initial=0) + 1) + first
    for pair in np.unique(pairs).tolist():
        own, (places, is_opposite, misleading) = pairs == pair, witnesses.shared(*divmod(pair, width))
        start = (np.searchsorted(places, variant[own]) - NEIGHBOURS // 2).clip(0, max(0, len(places) - NEIGHBOURS))
        totals = np.r_[0, is_opposite.cumsum()]
        n_opposite = totals[np.minimum(start + NEIGHBOURS, len(places))] - totals[start]
        n_alike = np.where(turns[own], n_opposite, NEIGHBOURS - n_opposite)
        # Lone flips may be anywhere, even where no neighbour is one.
        lone = np.count_nonzero(np.diff(is_opposite)) / 2 / max(1, len(places))
        n_unlike = np.maximum(NEIGHBOURS - n_alike, NEIGHBOURS * lone)
        believed[own] = (n_alike >= FEWEST_ALIKE) & (misleading * n_unlike <= MOST_RISK * n_alike)
    return believed
