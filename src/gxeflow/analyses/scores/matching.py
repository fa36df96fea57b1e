"""Which of a study's variants a score lists, and for which of their alleles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gxeflow.analyses.scores.weights import Weights, read_weights
from gxeflow.arrays import Flags, Floats, Integers, evenly_spaced
from gxeflow.errors import InputError
from gxeflow.genotypes.blocks import VariantSet, take_across
from gxeflow.genotypes.index import N_BASES, UNKNOWN, VariantIndex, allele_codes
from gxeflow.genotypes.strands import Witnesses, are_believed, clearly_agree
from gxeflow.wording import counted

LEAST_MATCHED = 0.5  # of the squared weights
MOST_WITNESSES = 2000  # whose frequencies are read
# Gives the counted allele's frequency of some variants, which are ascending and distinct.
Frequencies = Callable[[Integers], Floats]


@dataclass(frozen=True)
class Matched:
    """A score as `constant` + Σ slope × count, for some ascending `variants`; or why it cannot be used."""

    variants: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    slopes: Floats = field(default_factory=lambda: np.empty(0))
    constant: float = 0
    weight_matched: float = 0
    note: str = ""
    refusal: str | None = None


def matched_or_refused(path: Path, assembly: str, index: VariantIndex, blocks: Sequence[VariantSet]) -> Matched:
    """Match a file. A fault in it stops only its own score."""
    try:
        if not all(block.block.allele_counts for block in blocks):
            raise InputError("its weights are for copies of an allele, which the genotypes do not count", file=path)
        return match(path, assembly, index, lambda variants: _frequencies(blocks, variants))
    except InputError as error:
        return Matched(refusal=str(error))


def match(path: Path, assembly: str, index: VariantIndex, frequencies: Frequencies | None) -> Matched:
    """Match by ID, and the rest by position. Without `frequencies`, A/T and C/G variants are taken as they stand."""
    listed = read_weights(path, assembly)
    effect, other = allele_codes(listed.effect), allele_codes(listed.other)
    pairs = _agreeing(*index.named(listed.ids), effect, other, index)
    theirs, ours = listed.positions[pairs[0]], index.positions(pairs[1])
    # Where the IDs show that the positions are another assembly's, a variant at the same one is there by chance.
    is_known = (theirs > 0) & (ours > 0)
    is_shifted = bool(2 * np.count_nonzero(is_known & (theirs != ours)) > is_known.sum())
    if not is_shifted:
        rest = listed.positions * (np.bincount(pairs[0], minlength=len(effect)) == 0)
        pairs = np.hstack([pairs, _agreeing(*index.within(listed.chromosomes, rest, rest), effect, other, index)])
    pairs = pairs[:, listed.additive[pairs[0]]]
    rows, variants, ways = pairs[:, np.argsort(pairs[1], kind="stable")]
    signs, is_flipped = 1 - 2 * (ways % 2), ways >= 2

    counts_base, is_used = index.counted[variants] < N_BASES, np.ones(len(rows), bool)
    is_palindrome = counts_base & (index.counted[variants] + index.other[variants] == 3) & (index.other[variants] >= 0)
    if frequencies:
        stated = np.where(signs > 0, listed.frequencies[rows], 1 - listed.frequencies[rows])
        tells = counts_base & (index.other[variants] < N_BASES) & ~is_palindrome
        is_used, turns = _by_strand(variants, stated, is_palindrome, tells, is_flipped, frequencies)
        signs, is_flipped = np.where(turns, -signs, signs), is_flipped | turns
    is_copy, is_disputed = _repeats(2 * variants + (signs > 0), listed.weights[rows])
    left_out = {
        "absent, failing FILTER, or with other alleles": int(listed.additive.sum()) - len(rows),
        "A/T or C/G, with no frequency to tell the strand": int((~is_used).sum()),
        "copies of another row": int((is_used & is_copy).sum()),
        "one allele's rows that disagree": int((is_used & is_disputed).sum()),
        "not additive, or with no weight": int((~listed.additive).sum()),
    }
    is_used &= ~(is_copy | is_disputed)
    weights, distinct_weights = listed.weights[rows[is_used]], np.delete(listed.weights, rows[is_copy])
    share = float(weights @ weights / (distinct_weights @ distinct_weights))
    note = _described(listed, len(weights), share, left_out, int(is_flipped[is_used].sum()), is_shifted=is_shifted)
    if share < LEAST_MATCHED:
        advice = "check that it is on the genotypes' assembly; array data lack most of a score's variants"
        raise InputError(f"{note}. A score needs {LEAST_MATCHED:.0%}: {advice}", file=path)
    distinct, places = np.unique(variants[is_used], return_inverse=True)
    slopes, constant = np.bincount(places, signs[is_used] * weights), 2 * weights[signs[is_used] < 0].sum()
    return Matched(distinct, slopes.astype(float), float(constant), share, note)


def _repeats(alleles: Integers, weights: Floats) -> tuple[Flags, Flags]:
    """Say which rows repeat an allele's first row, and which are of an allele whose rows have different weights."""
    _, firsts, own = np.unique(alleles, return_index=True, return_inverse=True)
    is_disputed = np.bincount(own, weights != weights[firsts][own])[own] > 0
    return (firsts[own] != np.arange(len(own))) & ~is_disputed, is_disputed


def _agreeing(rows: Integers, variants: Integers, effect: Integers, other: Integers, index: VariantIndex) -> Integers:
    """Give the rows and variants whose alleles agree, and how: as they stand, swapped, or so on the other strand.

    A row keeps a variant only if no other agrees with it as well.
    """
    effect, other, counted_allele, uncounted = effect[rows], other[rows], index.counted[variants], index.other[variants]

    def agree(first: Integers, second: Integers, one: Integers, two: Integers) -> Flags:
        return (first == one) & (first != UNKNOWN) & ((second == two) | (second == UNKNOWN) | (two == UNKNOWN))

    is_snp = np.logical_and.reduce([(own >= 0) & (own < N_BASES) for own in (effect, other, counted_allele, uncounted)])
    ways = [agree(effect, other, counted_allele, uncounted), agree(effect, other, uncounted, counted_allele)]
    ways += [
        is_snp & agree(3 - effect, 3 - other, *own)
        for own in ((counted_allele, uncounted), (uncounted, counted_allele))
    ]
    way, best = np.select(ways, range(4), 4), np.full(rows.max(initial=0) + 1, 3)
    np.minimum.at(best, rows, way)
    is_kept = way == best[rows]
    is_kept &= np.bincount(rows[is_kept], minlength=len(best))[rows] == 1
    return np.array([rows, variants, way])[:, is_kept]


def _by_strand(
    variants: Integers, theirs: Floats, is_palindrome: Flags, tells: Flags, is_flipped: Flags, frequencies: Frequencies
) -> tuple[Flags, Flags]:
    """Say which rows can be used, and which A/T and C/G variants are on the other strand, as `meta` would."""
    doubtful, witnesses = np.flatnonzero(is_palindrome & ~np.isnan(theirs)), np.flatnonzero(tells)
    is_used, turns, ours = ~is_palindrome, np.zeros(len(variants), bool), np.full(len(variants), np.nan)
    if not len(doubtful):
        return is_used, turns
    read = np.r_[
        doubtful, witnesses[evenly_spaced(len(witnesses), MOST_WITNESSES)] if is_flipped.any() else doubtful[:0]
    ]
    distinct, places = np.unique(variants[read], return_inverse=True)
    ours[read] = frequencies(distinct)[places]
    stays, turns[doubtful] = (clearly_agree(own, ours[doubtful]) for own in (theirs[doubtful], 1 - theirs[doubtful]))
    sides = np.repeat([1, 0], len(witnesses))
    seen = Witnesses(
        np.tile(witnesses, 2),
        sides,
        sides * np.tile(is_flipped[witnesses], 2) > 0,
        np.r_[theirs[witnesses], ours[witnesses]],
    )
    believed = are_believed(turns[doubtful], doubtful, np.ones_like(doubtful), np.zeros_like(doubtful), seen)
    is_used[doubtful] = (stays | turns[doubtful]) & believed
    return is_used, turns


def _frequencies(blocks: Sequence[VariantSet], variants: Integers) -> Floats:
    means = []
    for part in take_across(blocks, variants):
        for key, places in part.pieces.items():
            if (file := part.files[key]).moments:
                means.append(file.moments.mean[places])
            else:
                runs = VariantSet.unscreened(key, file, places).values({key: np.arange(file.n_samples)})
                means += [np.nansum(run, 1) / (~np.isnan(run)).sum(1).clip(1) for run in runs]
    return np.concatenate(means) / 2


def _described(
    listed: Weights, n_used: int, share: float, left_out: dict[str, int], n_flipped: int, *, is_shifted: bool
) -> str:
    parts = [
        f"{n_used:,} of its {counted(len(listed.weights), 'variant')} are used, with {share:.0%} of its squared weights"
    ]
    parts += [f"{count:,} left out as {reason}" for reason, count in left_out.items() if count]
    parts += [f"{n_flipped:,} taken from the other strand"] * bool(n_flipped) + [listed.reading] * bool(listed.reading)
    return "; ".join(parts + ["matched by ID alone, as its positions are another assembly's"] * bool(is_shifted))
