"""Which of the cohorts' scans are of one trait and exposure."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gxeflow.arrays import Floats
from gxeflow.errors import InputError
from gxeflow.pooling.objections import coded_words, refuse, stated_objections
from gxeflow.pooling.parts import joined
from gxeflow.pooling.reading import batches, moved, numbers
from gxeflow.pooling.scans import CohortScan, scans_in
from gxeflow.pooling.weighting import pooled_moments
from gxeflow.wording import counted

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
        return pooled_moments(*np.array(known).T, ddof=1)


def cohort_names(paths: Sequence[Path]) -> list[str]:
    """Name the cohorts by what their paths do not share."""
    for path in (second for first, second in combinations(paths, 2) if first.samefile(second)):
        raise InputError("is named twice", file=path)
    shared = os.path.commonpath([os.path.abspath(path.parent) for path in paths])  # noqa: PTH100, which keeps links
    return [os.path.relpath(path, shared) for path in paths]


def find_pools(
    paths: Sequence[Path], notes: list[str], options: Mapping[str, Any], autosomes: int | None
) -> list[Pool]:
    """A pool for each trait and exposure that two cohorts or more have. `notes` gets the other scans."""
    found_in = [[_with_sample_facts(scan) if scan.is_gem else scan for scan in scans_in(path)] for path in paths]
    names = cohort_names(paths)
    scans = [replace(scan, cohort=name) for own, name in zip(found_in, names, strict=True) for scan in own]
    autosomes = autosomes or max(scan.autosomes for scan in scans)
    scans = [replace(scan, autosomes=autosomes) if scan.is_gem else scan for scan in scans]
    found: dict[tuple[str, str], list[CohortScan]] = {}
    for scan in scans:
        found.setdefault((_trait_of(scan, scans), scan.exposure.casefold()), []).append(scan)
    pools = []
    for (trait, _), files in found.items():
        own = joined(files)
        if len(own) == 1 and len(own[0].parts) == len(scans):
            raise InputError(f"pooling needs two cohorts or more, and these are the parts of one, {own[0].cohort}")
        if len({scan.cohort for scan in own}) < 2:
            notes.append(f"{trait} × {own[0].exposure} is not pooled, since only {own[0].cohort} has it")
            continue
        pairs = [(one, other) for one, other in combinations(own, 2) if one.cohort != other.cohort]
        for one, other in [*pairs, *((scan, part) for scan in own for part in scan.other_parts)]:
            refuse(one, other, f"{trait} × {one.exposure}", stated_objections(one, other, options))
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
        if not (rows := next(parts, None)) or not (sizes := _placed_sizes(rows)).any():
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
    else:
        scan = replace(scan, sd=float(np.nanmedian(numbers(rows, "se_marginal") / numbers(rows, "standard_error"))))
    if scan.levels and sum(counts.values()):
        values, weights = [float(level) for level, _ in strata.values()], list(counts.values())
        mean, sd = float(np.average(values, weights=weights)), float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))
        was_centred = scan.mean is not None and abs(scan.mean) < abs(mean) / 2 > sd / 10
        scan = replace(scan, mean=mean, sd=sd, centre=mean * was_centred)
    return scan if scan.levels and len(scan.levels) == 2 else replace(scan, levels=scan.levels and [])


def _placed_sizes(rows: pa.RecordBatch) -> Floats:
    """Give each row's samples, or 0 for a row that names no variant, such as a spreadsheet's totals."""
    has_allele = rows["effect_allele"].is_valid().to_numpy(zero_copy_only=False)
    return np.nan_to_num(numbers(rows, "n"), posinf=0) * (has_allele | ~has_allele.any())


def readings(pool: Pool) -> Iterator[str]:
    """Yield notes on how the cohorts' files were read."""
    for scan in pool.scans:
        if scan.other_parts:
            yield f"{counted(len(scan.parts), 'file')} are the parts of one cohort, {scan.cohort}"
        if scan.trait is None and pool.trait != UNNAMED and pool.trait not in scan.path.name:
            yield f"{scan.cohort} does not name its trait, and is taken to be of {pool.trait}"
    if words := coded_words(pool.scans):
        yield f"GEM's files are taken to code {words[0]!r} as 0 and {words[1]!r} as 1"
