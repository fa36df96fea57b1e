"""What two scans' descriptions say against pooling them."""

import filecmp
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gxeflow.arrays import Floats
from gxeflow.errors import InputError
from gxeflow.files.text.words import to_number
from gxeflow.genotypes.variants import HUMAN
from gxeflow.pooling.scans import CohortScan
from gxeflow.wording import significant

# Cohorts that are further apart than these, in the exposure's deviation and in its mean, seem to use other units.
MOST_SD_RATIO, MOST_SDS_APART = 2, 5
# Two shares of exposed samples mirror each other if they are this far apart, and add up to 1 within this.
LEAST_APART, MOST_FROM_MIRRORED = 0.3, 0.1
ASSEMBLIES = {"36": "NCBI36", "18": "NCBI36", "37": "GRCh37", "19": "GRCh37", "38": "GRCh38"}


def refuse(one: CohortScan, other: CohortScan, place: str, causes: Iterable[str]) -> None:
    """Raise the first of the objections to pooling two scans, if there is one."""
    for cause in causes:
        raise InputError(f"{one.cohort} and {other.cohort} cannot be pooled: {cause}", place=place)


def _assembly(name: str) -> str:
    found = re.fullmatch(r"(?i)(?:GRCh|hg|b|build|NCBI) ?(\d\d)(?:\.p\d+)?", name.strip())
    return ASSEMBLIES.get(found[1], name) if found else name.strip().casefold()


def stated_objections(one: CohortScan, other: CohortScan, options: Mapping[str, Any]) -> Iterator[str]:
    has_gem = one.is_gem or other.is_gem
    if filecmp.cmp(one.path, other.path, shallow=False):
        yield "their files are the same"
    is_part = any(other is part for part in one.other_parts)
    if set(one.checksums) & set(other.checksums) and len({*one.checksums, *other.checksums}) > 1 and not is_part:
        yield "a cohort is in both, as it has been pooled already"
    if one.assembly and other.assembly and _assembly(one.assembly) != _assembly(other.assembly):
        yield f"their assemblies differ, {one.assembly} and {other.assembly}; lift one over"
    if (one.autosomes > HUMAN) != (other.autosomes > HUMAN):
        yield "only one takes chromosomes 23 to 25 for X, Y and MT; set `autosomes` alike"
    if {one.is_binary, other.is_binary} == {True, False}:
        yield f"the trait is binary in one, and {(other if one.is_binary else one).trait_type} in the other"
    kinds = [scan.trait_type for scan in (one, other)]
    if (one.is_unitless or other.is_unitless) and kinds[0] != kinds[1] and set(kinds) != {None, "binary"}:
        spelt = " and ".join(kind or "GEM's" for kind in kinds)
        yield f"the trait's types differ, {spelt}, and so do its effects' scales; set `trait_types` alike"
    if one.details.get("scale", "raw") != other.details.get("scale", "raw") and not has_gem:
        yield "the trait is rank-normalised in only one; set `scan.scale` alike"
    if bool(one.contrast) != bool(other.contrast) or not _same_levels(one, other):
        coded = " and ".join(
            f"as [{', '.join(scan.levels)}]" if scan.levels else "as a number" for scan in (one, other)
        )
        yield f"the exposure is coded differently, {coded}; `tables.reference` chooses which level comes first"
    if not options["same_units"]:
        yield from _exposure_units(one, other)
    for name, key in (("conditioned_on", "condition"), ("adjusted_interactions", "adjust_exposures")):
        terms = [sorted(scan.details.get(name) or ()) for scan in (one, other)]
        if terms[0] != terms[1] and not has_gem and not is_part and not options["same_model"]:
            spelt = " and ".join(f"[{', '.join(own)}]" for own in terms)
            yield f"their models differ in `{name}`, {spelt}; set `scan.{key}` alike, or give `--same-model`"


def _exposure_units(one: CohortScan, other: CohortScan) -> Iterator[str]:
    means, sds = np.array([(scan.mean, scan.sd or None) for scan in (one, other)], float).T
    if one.levels and other.levels:
        words = coded_words([one, other])
        if words and np.ptp(means) > LEAST_APART and abs(means.sum() - 1) < MOST_FROM_MIRRORED:
            yield (
                f"GEM's 1 would stand for {words[1]!r}, but {means[0]:.0%} and {means[1]:.0%} of their samples have "
                "that, so it seems to be coded in reverse; `tables.reference` chooses the level that is 0, and "
                "`--same-units` overrules this"
            )
    else:
        yield from unlike_spreads(means, sds, ", or GEM was not run with `--center 0`" * (one.is_gem or other.is_gem))


def unlike_spreads(means: Floats, sds: Floats, other_cause: str = "") -> Iterator[str]:
    if sds.max() > MOST_SD_RATIO * sds.min() or np.ptp(means) > MOST_SDS_APART * sds.max():
        spreads = zip(means.tolist(), sds.tolist(), strict=True)
        spelt = " and ".join(f"{significant(mean)} ± {significant(sd)}" for mean, sd in spreads)
        yield (
            f"the exposure is {spelt}, so it seems to be coded differently or in other units{other_cause}; "
            "`--same-units` overrules this"
        )


def coded_words(scans: Sequence[CohortScan]) -> Sequence[str]:
    """Give the levels that GEM's 0 and 1 are taken for, if some scans are GEM's and another's levels are words."""
    words = next((scan.levels for scan in scans if scan.levels and not scan.is_gem), [])
    return words if any(scan.is_gem for scan in scans) and None in map(to_number, words) else []


def _same_levels(one: CohortScan, other: CohortScan) -> bool:
    """Whether two scans' exposures have the same levels.

    GEM takes only numbers, so its 0 and 1 may stand for any two words.
    """
    if one.levels is None or other.levels is None:
        return True
    if one.is_gem or other.is_gem:
        return gem_levels(one.levels) == gem_levels(other.levels)
    return list(one.levels[:1]) == list(other.levels[:1]) and set(one.levels) == set(other.levels)


def gem_levels(levels: Sequence[str]) -> list[float]:
    """The numbers that the levels have in the model."""
    try:
        return list(map(float, levels))
    except ValueError:
        return list(map(float, range(len(levels))))
