"""What the cohorts' rows show against pooling them, whatever their metadata say.

Each objection needs strong evidence, which true effects, LD and another ancestry do not give.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr

from gxeflow.arrays import Floats, Integers
from gxeflow.genotypes.strands import clearly_agree
from gxeflow.genotypes.variants import HUMAN
from gxeflow.pooling.alleles import Aligned
from gxeflow.pooling.matching import Pool
from gxeflow.pooling.objections import MOST_SD_RATIO, refuse
from gxeflow.pooling.spill import Spilled
from gxeflow.pooling.weighting import Effects
from gxeflow.wording import significant

# Errors of log odds show a spread of 1 / √(p (1 − p)): 2 if half are cases, and 10 if 1% are.
SPREADS_OF_LOG_ODDS, LEAST_OF_LOG_ODDS = (1.8, 12), 1
SAME_SIZE = 0.02  # the share by which the parts of one cohort may differ in their samples
STRONG_Z, LOCUS_BITS, FEWEST_LOCI = 4, 20, 8
FEWEST_MIRRORED, MOST_EXCEPTIONS = 30, 0.1
FEWEST_NULL, LEAST_FREQUENCY, GROUPS = 50, 0.01, 50
ONE_HAPLOTYPE = 0.72  # (mean |z|)² / mean z² is 2 / π for normal z, and nears 1 if all are in LD with each other
LEAST_OVERLAP, OVERLAP_P = 0.05, 1e-6


class Sample(NamedTuple):
    """Some variants in the genome's order, with each cohort's aligned numbers as [cohorts, variants], or NaN."""

    keys: Integers
    beta: Floats
    se: Floats
    frequency: Floats

    @classmethod
    def of(
        cls, keys: Integers, cohort: Integers, aligned: Aligned, used: Effects, n_cohorts: int, n_wanted: int
    ) -> "Sample":
        """Take about `n_wanted` of a stretch's variants, and those with a strong interaction in two cohorts."""
        rows, starts = aligned.rows, aligned.starts
        variant = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
        is_strong = np.bincount(variant, np.abs(used.beta) > STRONG_Z * used.standard_error) > 1
        is_taken = is_strong | (np.arange(len(starts)) % max(1, len(starts) // n_wanted) == 0)
        own, numbers = np.flatnonzero(is_taken[variant]), np.full((3, n_cohorts, is_taken.sum()), np.nan, np.float32)
        columns = used.beta, used.standard_error, used.effect_allele_frequency
        numbers[:, cohort[rows[own]], is_taken.cumsum()[variant[own]] - 1] = [column[own] for column in columns]
        return cls(keys[rows[starts[is_taken]]], *numbers)

    @classmethod
    def joined(cls, samples: list["Sample"]) -> "Sample":
        return cls(*map(np.hstack, zip(*samples, strict=True)))

    def of_pair(self, one: int, other: int) -> "Sample":
        """Keep two cohorts, and the variants that both have."""
        shared = np.flatnonzero(np.isfinite(self.beta[one] + self.beta[other]))
        return Sample(self.keys[shared], *(own[[[one], [other]], shared].astype(float) for own in self[1:]))


def compare_files(pool: Pool, cohorts: Sequence[Spilled], options: Mapping[str, Any]) -> None:
    """Raise any objection that needs no variant to be aligned."""
    for one, other in combinations(cohorts, 2):
        refuse(one.scan, other.scan, pool.name, _file_objections(one, other, options))


def compare_rows(pool: Pool, sample: Sample, options: Mapping[str, Any]) -> None:
    """Raise any objection from the variants that two cohorts share."""
    for (first, one), (second, other) in combinations(enumerate(pool.scans), 2):
        # Errors that genomic control has widened make true effects look like shared noise.
        is_controlled = any(scan.details.get("genomic_control") for scan in (one, other))
        own = {**options, "distinct_samples": options["distinct_samples"] or is_controlled}
        refuse(one, other, pool.name, _row_objections(sample.of_pair(first, second), own))


def _file_objections(one: Spilled, other: Spilled, options: Mapping[str, Any]) -> Iterator[str]:
    yield from _assemblies(one, other)
    if not options["distinct_samples"]:
        yield from _parts_of_one_cohort(one, other)
    if not options["same_units"]:
        yield from _trait_units(one, other)
    doses = {own.scan.details.get("x_males", 2) for own in (one, other)}
    has_x = all(
        {"X", *(["23"] if own.scan.autosomes <= HUMAN else [])} & {*own.chromosomes.values()} for own in (one, other)
    )
    if len(doses) > 1 and has_x and not (one.scan.is_gem or other.scan.is_gem or options["same_model"]):
        yield "a male's allele on X counts twice in only one; set `scan.x_males` alike, or give `--same-model`"


def _assemblies(one: Spilled, other: Spilled) -> Iterator[str]:
    shared = sorted(one.named.keys() & other.named.keys())
    if 2 * len(apart := [name for name in shared if one.named[name] != other.named[name]]) > max(4, len(shared)):
        yield (
            f"their assemblies seem to differ: {len(apart):,} of {len(shared):,} rs numbers are at other positions, "
            f"such as {apart[0]} at {one.named[apart[0]]:,} and {other.named[apart[0]]:,}; lift one over"
        )


def _parts_of_one_cohort(one: Spilled, other: Spilled) -> Iterator[str]:
    sizes = [own.scan.n_samples or 0 for own in (one, other)]
    if not (one.n_rows and other.n_rows) or np.ptp(sizes) > SAME_SIZE * max(sizes):
        return
    if not any(
        first <= other.extents[code][1] and other.extents[code][0] <= last
        for code, (first, last) in one.extents.items()
        if code in other.extents
    ):
        yield (
            f"they seem to be parts of one cohort, with {max(sizes):,} samples and no stretch of the genome in common; "
            "name a cohort's parts alike but for chr1, chr2 and so on, or join GEM's files with `cat`; "
            "`--distinct-samples` overrules this"
        )


def _trait_units(one: Spilled, other: Spilled) -> Iterator[str]:
    spreads, kinds = np.array([one.trait_spread, other.trait_spread]), [one.scan.is_binary, other.scan.is_binary]
    if one.scan.is_unitless or other.scan.is_unitless:  # the errors of log ratios go with the share of cases
        for own in (one, other):
            if own.scan.is_binary is None and own.trait_spread < LEAST_OF_LOG_ODDS:
                yield (
                    f"the trait is binary, but the errors of {own.scan.cohort} are too small for log odds, as from a "
                    "linear model; `--same-units` overrules this"
                )
        return
    low, high = SPREADS_OF_LOG_ODDS
    may_be_log_odds = kinds == [None, None] and low <= spreads.min() and spreads.max() <= high
    if spreads.max() > MOST_SD_RATIO * spreads.min() and not may_be_log_odds:
        spelt = " and ".join(map(significant, spreads.tolist()))
        yield (
            f"by their errors, the trait's standard deviation is {spelt}, so it seems to be in other units or on "
            "another scale; `--same-units` overrules this"
        )


def _row_objections(pair: Sample, options: Mapping[str, Any]) -> Iterator[str]:
    one, other = pair.frequency
    n_mirrored, n_alike = clearly_agree(1 - one, other).sum(), clearly_agree(one, other).sum()
    if n_mirrored >= FEWEST_MIRRORED and n_alike <= MOST_EXCEPTIONS * n_mirrored:
        yield (
            f"the effect allele's frequency in one is the other allele's in the other, for {n_mirrored:,} of "
            f"{n_mirrored + n_alike:,} variants; correct the headers of the alleles, or the column of frequencies"
        )
    z = pair.beta / pair.se
    is_strong = (np.abs(z) > STRONG_Z).all(0)
    loci, signs = pair.keys[is_strong] >> LOCUS_BITS, np.sign(z[:, is_strong].prod(0))
    n_opposed, n_agreed = (len(np.unique(loci[signs == sign])) for sign in (-1, 1))
    if n_opposed >= FEWEST_LOCI and n_agreed <= MOST_EXCEPTIONS * n_opposed and not options["same_units"]:
        yield (
            f"their interactions have opposite signs at {n_opposed:,} of the {n_opposed + n_agreed:,} loci where both "
            "are strong, so the exposure or the trait seems to be coded in reverse; `--same-units` overrules this"
        )
    if not options["distinct_samples"] and (correlation := shared_noise(pair)):
        yield (
            "they seem to share samples or relatives: at variants with no effect their interactions have a correlation "
            f"of {correlation:.2f}, so pooled p-values would be too small; leave the shared samples out of one; "
            "`--distinct-samples` overrules this"
        )


def shared_noise(pair: Sample) -> float:
    """Give the correlation of two cohorts' noise, or 0 unless it is certain and matters.

    True effects correlate the estimates too, but never bring them closer than their errors allow. So the standardised
    difference has a variance of 1 or more in distinct samples, and under 1 in shared ones. It is independent of the
    pooled z, by which the null variants can therefore be chosen.
    """
    z, size = pair.beta / pair.se, np.hypot(*pair.se)
    difference, pooled = (pair.beta[0] - pair.beta[1]) / size, (z * pair.se[::-1]).sum(0) / size
    is_null = (np.abs(pooled) < STRONG_Z) & (np.abs(pair.frequency - 0.5) <= 0.5 - LEAST_FREQUENCY).all(0)
    if (count := int(is_null.sum())) < FEWEST_NULL:
        return 0
    squares, pooled = difference[is_null] ** 2, pooled[is_null]
    if min(1 - squares.mean(), np.mean(pooled**2) - 1) < LEAST_OVERLAP:  # errors that are too wide shrink both
        return 0
    if np.abs(pooled).mean() ** 2 > ONE_HAPLOTYPE * np.mean(pooled**2):
        return 0
    independent = min(count, *map(_independent_variants, (squares, pooled**2)))
    if chdtr(independent, independent * squares.mean()) > OVERLAP_P:
        return 0
    return float(z[:, is_null].prod(0).sum() / np.linalg.norm(z[:, is_null], axis=1).prod())


def _independent_variants(squares: Floats) -> float:
    """Count the independent χ² that these are worth under LD, by the spread of the means of consecutive groups."""
    means = np.array([part.mean() for part in np.array_split(squares, min(GROUPS, len(squares) // 5))])
    if not (total := (spread := means - means.mean()) @ spread):
        return np.inf
    carried = max(0, spread[1:] @ spread[:-1] / total)  # LD that reaches from one group into the next
    return 2 * means.mean() ** 2 * len(means) * (len(means) - 1) / total * (1 - carried) / (1 + carried)
