"""Telling which cohorts' rows are of one variant, and which of those count the other allele.

A variant is a position and two alleles, in either order and on either strand. It takes the alleles of the first cohort
that has it. A/T and C/G read the same on both strands, so those are aligned by their frequencies.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.pooling.reading import coded
from gxeflow.pooling.spill import position_of

BASES = "ACGT"  # the complement of base k is 3 − k
UNKNOWN_ALLELES = ("", "0", "N")
CLEAR_BELOW = 0.4  # a minor allele's frequency, if it is to tell the strand
MOST_DIFFERENCE = 0.2  # between two cohorts' frequencies, if they are to agree


class SetAside(IntEnum):
    NO = 0
    UNPLACED = 1
    NO_ESTIMATE = 2
    REPEATED = 3
    STRAND = 4
    INDEL = 5


REASONS = {
    SetAside.UNPLACED: "it lacks a position or two alleles",
    SetAside.NO_ESTIMATE: "it lacks an effect, an error or a frequency from 0 to 1",
    SetAside.REPEATED: "the cohort has these alleles at this position more than once",
    SetAside.STRAND: "an A/T or C/G variant whose frequencies do not tell the strand",
    SetAside.INDEL: "the alleles are in the other order with another frequency, as for an insertion and a deletion",
}


class Aligned(NamedTuple):
    """The `rows` that are used, by variant and then cohort. Each variant's begin at its entry in `starts`.

    The flags are for those rows, and `set_aside` is for all.
    """

    rows: Integers
    starts: Integers
    is_reversed: Flags
    is_flipped: Flags
    disagrees: Flags
    set_aside: Integers


def align(table: pa.Table, cohort: Integers, frequency: Floats, has_estimate: Flags, *, same_strand: bool) -> Aligned:
    keys, (effect, other, names) = table["key"].to_numpy(), _alleles(table)
    is_snp = (effect < 4) & (other < 4)
    is_palindrome, is_unknown = is_snp & (effect + other == 3), np.isin(names, UNKNOWN_ALLELES)
    # On the strand that has an A, or for C/G on either, each pair of alleles has one spelling.
    is_turned = is_snp & ~is_palindrome & ((effect == 3) | (other == 3)) & (not same_strand)
    effect, other = (np.where(is_turned, 3 - own, own) for own in (effect, other))
    pair, is_descending = np.minimum(effect, other) * len(names) + np.maximum(effect, other), effect > other
    set_aside = np.where(has_estimate, SetAside.NO, SetAside.NO_ESTIMATE)
    set_aside[(position_of(keys) == 0) | is_unknown[effect] | is_unknown[other] | (effect == other)] = SetAside.UNPLACED

    rows = np.flatnonzero(set_aside == SetAside.NO)
    rows = rows[np.lexsort((pair[rows], keys[rows]))]
    repeats = ~_changes(keys[rows], pair[rows], cohort[rows])
    set_aside[rows[repeats | np.roll(repeats, -1)]] = SetAside.REPEATED
    rows = rows[set_aside[rows] == SetAside.NO]
    first = rows[np.maximum.accumulate(np.arange(len(rows)) * _changes(keys[rows], pair[rows]))]

    is_reversed, is_flipped = is_descending[rows] != is_descending[first], is_turned[rows] != is_turned[first]
    own, wanted = np.where(is_reversed, 1 - frequency[rows], frequency[rows]), frequency[first]
    is_doubtful = is_palindrome[rows] & (rows != first) & (not same_strand)
    # Only cohorts with some variant on the other strand are taken to have these there. Frequencies differ by ancestry.
    n_cohorts = cohort[-1] + 1
    both = cohort[rows] * n_cohorts + cohort[first]
    has_flips = np.bincount(both[is_flipped], minlength=n_cohorts**2) > 0
    turns = is_doubtful & has_flips[both] & ((own > 0.5) != (wanted > 0.5))
    is_reversed, is_flipped, own = is_reversed ^ turns, is_flipped | turns, np.where(turns, 1 - own, own)
    is_clear = (np.abs(own - 0.5) > 0.5 - CLEAR_BELOW) & (np.abs(wanted - 0.5) > 0.5 - CLEAR_BELOW)
    disagrees = np.abs(own - wanted) > MOST_DIFFERENCE
    set_aside[rows[is_doubtful & (disagrees | ~is_clear)]] = SetAside.STRAND
    set_aside[rows[~is_snp[rows] & is_reversed & disagrees]] = SetAside.INDEL

    kept = set_aside[rows] == SetAside.NO
    starts = np.flatnonzero((rows == first)[kept])
    return Aligned(rows[kept], starts, is_reversed[kept], is_flipped[kept], disagrees[kept], set_aside)


def _alleles(table: pa.Table) -> tuple[Integers, Integers, list[str]]:
    """Each row's two alleles as places in a list of alleles, and that list, which begins with the bases."""
    chunks = [pa.array(list(BASES)), *table["effect_allele"].chunks, *table["other_allele"].chunks]
    codes, names = coded(pa.concat_arrays(chunks))
    return codes[4 : 4 + len(table)], codes[4 + len(table) :], names.tolist()


def _changes(*columns: Integers) -> Flags:
    """Flags for the rows at which any of the columns changes."""
    return np.logical_or.reduce([np.diff(column, prepend=-1) != 0 for column in columns])
