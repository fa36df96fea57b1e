"""Which of the cohorts' scans are of one trait and exposure, and whether they can be pooled."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from gxeflow.errors import InputError
from gxeflow.genotypes.variants import HUMAN
from gxeflow.pooling.reading import batches, moved, numbers
from gxeflow.pooling.scans import CohortScan, scans_in
from gxeflow.wording import counted, significant

# Cohorts that are further apart than these, in the exposure's deviation and in its mean, seem to use other units.
MOST_SD_RATIO, MOST_SDS_APART = 2, 5
ASSEMBLIES = {"36": "NCBI36", "18": "NCBI36", "37": "GRCh37", "19": "GRCh37", "38": "GRCh38"}
UNNAMED = "trait"


@dataclass(frozen=True)
class Pool:
    """The scans of one trait, exposure and contrast, in the order of their cohorts."""

    trait: str
    scans: list[CohortScan]

    @cached_property
    def first(self) -> CohortScan:
        """The scan whose names the results take."""
        return min(self.scans, key=lambda scan: scan.is_gem)

    @property
    def name(self) -> str:
        return f"{self.trait} × {self.first.exposure}"

    @property
    def has_main_effect(self) -> bool:
        return all(scan.has_main_effect for scan in self.scans)

    @cached_property
    def exposure(self) -> tuple[float, float]:
        """The exposure's mean and standard deviation over all the cohorts, or NaN if none says."""
        known = [(scan.n_samples, scan.mean, scan.sd) for scan in self.scans if scan.mean is not None]
        if not known:
            return np.nan, np.nan
        sizes, means, sds = np.array(known).T
        mean = sizes @ means / sizes.sum()
        return float(mean), float(np.sqrt(((sizes - 1) @ sds**2 + sizes @ (means - mean) ** 2) / (sizes.sum() - 1)))


def find_pools(paths: Sequence[Path], notes: list[str], *, same_units: bool, autosomes: int | None) -> list[Pool]:
    """A pool for each trait and exposure that two cohorts or more have. `notes` gets the other scans."""
    if len(paths) < 2:
        raise InputError("pooling needs the results of two cohorts or more")
    found_in = [[_with_sample_facts(scan) if scan.is_gem else scan for scan in scans_in(path)] for path in paths]
    for path in (second for first, second in combinations(paths, 2) if first.samefile(second)):
        raise InputError("is named twice", file=path)
    shared = os.path.commonpath([os.path.abspath(path.parent) for path in paths])  # noqa: PTH100, which keeps links
    names = (os.path.relpath(path, shared) for path in paths)
    scans = [replace(scan, cohort=name) for own, name in zip(found_in, names, strict=True) for scan in own]
    autosomes = autosomes or max(scan.autosomes for scan in scans)
    scans = [replace(scan, autosomes=autosomes) if scan.is_gem else scan for scan in scans]
    found: dict[tuple[str, str], list[CohortScan]] = {}
    for scan in scans:
        found.setdefault((_trait_of(scan, scans), scan.exposure.casefold()), []).append(scan)
    pools = []
    for (trait, _), own in found.items():
        if len({scan.cohort for scan in own}) < 2:
            notes.append(f"{trait} × {own[0].exposure} is not pooled, since only {own[0].cohort} has it")
            continue
        for one, other in combinations(own, 2):
            for cause in _objections(one, other, same_units) if one.cohort != other.cohort else ():
                raise InputError(
                    f"{one.cohort} and {other.cohort} cannot be pooled: {cause}", place=f"{trait} × {one.exposure}"
                )
        pools += [
            Pool(trait, [scan for scan in own if scan.contrast == name])
            for name in dict.fromkeys(scan.contrast for scan in own)
        ]
    if not pools:
        listed = (
            f"{scan.cohort} has {scan.trait or 'a trait'} × {scan.exposure}"
            for scan in {one.cohort: one for one in scans}.values()
        )
        raise InputError(f"the cohorts share no trait and exposure by name: {'; '.join(listed)}")
    return pools


def _trait_of(scan: CohortScan, scans: Sequence[CohortScan]) -> str:
    """The name of a scan's trait.

    GEM names only a binary trait. Any other is that of the other cohorts, or one of theirs in the file's name.
    """
    if scan.trait is not None:
        return scan.trait
    known = {one.trait for one in scans if one.trait and one.exposure.casefold() == scan.exposure.casefold()}
    named = [name for name in known if re.search(rf"(^|[._ -]){re.escape(name)}([._ -]|$)", scan.path.name)]
    if len(known) > 1 and not named:
        cause = f"does not say which trait it is of; put one of {', '.join(sorted(known)[:5])} in its name"
        raise InputError(cause, file=scan.path)
    return max(named or known or [UNNAMED], key=len)


@np.errstate(all="ignore")
def _with_sample_facts(scan: CohortScan) -> CohortScan:
    """Complete a scan from GEM with what its first rows tell of the samples and the exposure.

    A main effect is most precise at the exposure's mean, and its error there is the deviation times the interaction's.
    """
    with closing(batches(scan, scan.columns, block_bytes=1 << 20)) as parts:
        if not (rows := next(parts, None)) or not (sizes := np.nan_to_num(numbers(rows, "n"), posinf=0)).any():
            raise InputError("has no variant with a number of samples", file=scan.path)
    fullest, strata = int(np.argmax(sizes)), scan.details["strata"]
    counts = {name: np.nan_to_num(numbers(rows, name)[fullest]) for name in strata}
    n_cases = int(sum(counts[name] for name, (_, is_case) in strata.items() if is_case)) or None
    scan = replace(scan, n_samples=int(sizes[fullest]), n_cases=n_cases)
    if scan.has_main_effect:
        kind = "model_" if "model_cov_g_gxe" in scan.columns else ""
        se_g, se, cov = (numbers(rows, kind + name) for name in ("se_g", "standard_error", "cov_g_gxe"))
        mean = float(np.nanmedian(-cov / se**2))
        scan = replace(scan, mean=mean, sd=float(np.nanmedian(moved(se, se_g, se, se, cov, mean)[1] / se)))
    if scan.levels and sum(counts.values()):
        values, weights = [float(level) for level, _ in strata.values()], list(counts.values())
        mean, sd = float(np.average(values, weights=weights)), float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))
        was_centred = scan.mean is not None and abs(scan.mean) < abs(mean) / 2 > sd / 10
        scan = replace(scan, mean=mean, sd=sd, centre=mean * was_centred)
    return scan if scan.levels and len(scan.levels) == 2 else replace(scan, levels=scan.levels and [])


def _assembly(name: str) -> str:
    found = re.fullmatch(r"(?i)(?:GRCh|hg|b|build|NCBI) ?(\d\d)(?:\.p\d+)?", name.strip())
    return ASSEMBLIES.get(found[1], name) if found else name.strip().casefold()


def _objections(one: CohortScan, other: CohortScan, same_units: bool) -> Iterator[str]:
    has_gem = one.is_gem or other.is_gem
    if filecmp.cmp(one.path, other.path, shallow=False):
        yield "their files are the same"
    if set(one.checksums) & set(other.checksums) and len({*one.checksums, *other.checksums}) > 1:
        yield "a cohort is in both, as it has been pooled already"
    if one.assembly and other.assembly and _assembly(one.assembly) != _assembly(other.assembly):
        yield f"their assemblies differ, {one.assembly} and {other.assembly}; lift one over"
    if (one.autosomes > HUMAN) != (other.autosomes > HUMAN):
        yield "only one takes chromosomes 23 to 25 for X, Y and MT; set `autosomes` alike"
    if {one.is_binary, other.is_binary} == {True, False}:
        yield "the trait is binary in one, and quantitative in the other"
    if one.details.get("scale", "raw") != other.details.get("scale", "raw") and not has_gem:
        yield "the trait is rank-normalised in only one; set `scan.scale` alike"
    if bool(one.contrast) != bool(other.contrast) or not _same_levels(one, other):
        coded = " and ".join(
            f"as [{', '.join(scan.levels)}]" if scan.levels else "as a number" for scan in (one, other)
        )
        yield f"the exposure is coded differently, {coded}; `tables.reference` chooses which level comes first"
    spreads = [(scan.mean, scan.sd) for scan in (one, other) if scan.mean is not None and scan.sd]
    if len(spreads) == 2 and not same_units and not (one.levels and other.levels):
        means, sds = np.array(spreads).T
        if sds.max() > MOST_SD_RATIO * sds.min() or np.ptp(means) > MOST_SDS_APART * sds.max():
            spelt = " and ".join(f"{significant(mean)} ± {significant(sd)}" for mean, sd in spreads)
            centred = ", or GEM was not run with `--center 0`" if has_gem else ""
            yield (
                f"the exposure is {spelt}, so it seems to be coded differently or in other units{centred}; "
                "`--same-units` overrules this"
            )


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


def doubts(pool: Pool) -> Iterator[str]:
    """Yield warnings of what was assumed in order to pool the scans."""
    for scan in pool.scans:
        if scan.trait is None and pool.trait != UNNAMED and pool.trait not in scan.path.name:
            yield f"{scan.cohort} does not name its trait, and is taken to be of {pool.trait}"
    words = next((scan.levels for scan in pool.scans if scan.levels and not scan.is_gem), None)
    if words and any(scan.is_gem for scan in pool.scans) and not words[0].lstrip("-").replace(".", "").isdecimal():
        yield f"GEM's files are taken to code {words[0]!r} as 0 and {words[1]!r} as 1"
    if lacking := [scan for scan in pool.scans if not scan.has_main_effect and not scan.contrast]:
        yield (
            f"{counted(len(lacking), 'cohort')}, such as {lacking[0].cohort}, gave no main effect for this exposure "
            "alone, so there is no joint test; run GEM with one exposure and `--output-style meta`"
        )
    for name in ("conditioned_on", "adjusted_interactions"):
        if len({frozenset(scan.details.get(name, ())) for scan in pool.scans if not scan.is_gem}) > 1:
            yield f"the cohorts' models differ in `{name}` of their metadata, so their effects may not be of one thing"
