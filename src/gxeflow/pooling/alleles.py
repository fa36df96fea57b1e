"""Telling which cohorts' rows are of one variant, and which of those count the other allele.

A variant is a position and two alleles, in either order and on either strand. It takes the alleles of the first cohort
that has it. `strands.py` has A/T and C/G. An insertion and a deletion can have the same alleles at one place,
and are then told apart by their order.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.genotypes.strands import MOST_DIFFERENCE, Witnesses, are_believed, clearly_agree
from gxeflow.pooling.reading import coded
from gxeflow.pooling.spill import position_of

BASES = "ACGT"  # the complement of base k is 3 − k
UNKNOWN_ALLELES = ("", "0", "N")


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
    SetAside.STRAND: "an A/T or C/G variant whose frequencies and neighbours do not tell the strand",
    SetAside.INDEL: "the alleles are in the other order with another frequency, as for an insertion and a deletion",
}


class Aligned(NamedTuple):
    """The `rows` that are used, by variant and then cohort. Each variant's begin at its entry in `starts`.

    The flags are for those rows, and `set_aside` is for all. A row `is_symbolic` if it has alleles like I and D.
    """

    rows: Integers
    starts: Integers
    is_reversed: Flags
    is_flipped: Flags
    is_symbolic: Flags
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
    indels = rows[~is_snp[rows]]
    twin = _twins(
        np.cumsum(_changes(keys[indels], pair[indels])), cohort[indels], is_descending[indels], frequency[indels]
    )
    if twin.any():
        set_aside[indels[twin < 0]] = SetAside.INDEL
        pair *= 2
        pair[indels[twin > 0]] += 1
        rows = np.flatnonzero(set_aside == SetAside.NO)
        rows = rows[np.lexsort((pair[rows], keys[rows]))]
    repeats = ~_changes(keys[rows], pair[rows], cohort[rows])
    set_aside[rows[repeats | np.roll(repeats, -1)]] = SetAside.REPEATED
    rows = rows[set_aside[rows] == SetAside.NO]
    variant = np.maximum.accumulate(np.arange(len(rows)) * _changes(keys[rows], pair[rows]))
    first = rows[variant]

    is_reversed, is_flipped = is_descending[rows] != is_descending[first], is_turned[rows] != is_turned[first]
    own, wanted = np.where(is_reversed, 1 - frequency[rows], frequency[rows]), frequency[first]
    set_aside[rows[~is_snp[rows] & is_reversed & (np.abs(own - wanted) > MOST_DIFFERENCE)]] = SetAside.INDEL
    if not same_strand:
        doubtful, tells = np.flatnonzero(is_palindrome[rows] & (rows != first)), (is_snp & ~is_palindrome)[rows]
        witnesses = Witnesses(variant[tells], cohort[rows[tells]], is_flipped[tells], own[tells])
        stays, turns = (clearly_agree(one, wanted[doubtful]) for one in (own[doubtful], 1 - own[doubtful]))
        believed = are_believed(turns, variant[doubtful], cohort[rows[doubtful]], cohort[first[doubtful]], witnesses)
        set_aside[rows[doubtful[~((stays | turns) & believed)]]] = SetAside.STRAND
        is_reversed[doubtful] ^= turns
        is_flipped[doubtful] = turns

    kept = set_aside[rows] == SetAside.NO
    starts, rows = np.flatnonzero((rows == first)[kept]), rows[kept]
    is_symbol = np.array([bool(name.strip(BASES)) for name in names])
    is_symbolic = (is_symbol[effect] | is_symbol[other])[rows]
    return Aligned(rows, starts, is_reversed[kept], is_flipped[kept], is_symbolic, set_aside)


def _twins(site: Integers, cohort: Integers, is_descending: Flags, frequency: Floats) -> Integers:
    """Say which of two variants each row is of, 0 or 1, where a cohort has a site's alleles in both orders.

    The first such cohort's rows define the two. Another row goes by its order, unless its frequency shows that it
    counts the other allele. It gets −1 if that is in doubt. The rows are sorted by site, and then by cohort.
    """
    found = np.zeros(len(site), np.int64)
    second = np.flatnonzero(~_changes(site, cohort) & _changes(is_descending.astype(np.int64)))
    if not len(second):
        return found
    sites, firsts = np.unique(site[second], return_index=True)
    defining, second = np.empty((len(sites), 2)), second[firsts]
    for row in (second - 1, second):
        defining[np.arange(len(sites)), 1 * is_descending[row]] = frequency[row]
    rows = np.flatnonzero(np.isin(site, sites))
    at, order = np.searchsorted(sites, site[rows]), 1 * is_descending[rows]
    as_given = np.abs(frequency[rows] - defining[at, order])
    as_reversed = np.abs(1 - frequency[rows] - defining[at, 1 - order])
    is_reversed = (as_reversed <= MOST_DIFFERENCE) & (as_given > MOST_DIFFERENCE)
    found[rows] = np.select([as_given <= as_reversed, is_reversed], [order, 1 - order], -1)
    return found


def _alleles(table: pa.Table) -> tuple[Integers, Integers, list[str]]:
    """Each row's two alleles as places in a list of alleles, and that list, which begins with the bases."""
    chunks = [pa.array(list(BASES)), *table["effect_allele"].chunks, *table["other_allele"].chunks]
    codes, names = coded(pa.concat_arrays(chunks))
    return codes[4 : 4 + len(table)], codes[4 + len(table) :], names.tolist()


def _changes(*columns: Integers) -> Flags:
    """Flags for the rows at which any of the columns changes."""
    return np.logical_or.reduce([np.diff(column, prepend=-1) != 0 for column in columns])
