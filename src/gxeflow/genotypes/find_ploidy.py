"""Finding a file's haploid stretches: from its own marks, or else from the samples' sexes and how it codes them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers, consecutive_runs, evenly_spaced
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.moments import Moments
from gxeflow.genotypes.ploidy import FEWEST_HAPLOID, HaploidStretch
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.sex import TELLING, find_males
from gxeflow.genotypes.variants import PARTLY_HAPLOID, Variants

# The last position of PAR1 and the first of PAR2. They only say where the coding may change; the file says if it does.
GRCH37_PARS, GRCH38_PARS, GRCH37_LENGTH = (2_699_520, 154_931_044), (2_781_479, 155_701_383), 155_270_560
PROBED_VARIANTS, COMPARED_VARIANTS, FEWEST_DIPLOID = 9, 200, 20
ABOVE_ONE = 1.1  # beyond any rounding


def with_found_ploidy(
    file: Genotypes,
    pages: Iterable[tuple[int, Variants]],
    stated: Callable[[], Floats],
    is_dropped: Callable[[Variants], Flags] | None = None,
) -> Genotypes:
    """Give the file with its haploid stretches. `stated` gives the `maleness` of each of its samples."""
    found: dict[str, list[tuple[Integers, Integers]]] = {}
    for start, page in pages if file.allele_counts else ():
        for name in page.chromosomes.intersection(PARTLY_HAPLOID):
            own = np.flatnonzero((page.chromosome == name) & ~(is_dropped(page) if is_dropped else page.is_withdrawn))
            positions = np.zeros_like(own) if page.position is None else page.position[own]
            found.setdefault(name, []).append((start + own, positions))
    stretches: list[HaploidStretch] = []
    for name, parts in sorted(found.items()):
        places, positions = map(np.concatenate, zip(*parts, strict=True))
        if len(places) and name == "X":
            stretches += _on_x(file, places, positions, stated)
        elif len(places):
            everyone = np.ones(file.n_samples, dtype=bool)
            are_single = _Coding.of(file, places, everyone).is_single
            stretches.append(HaploidStretch(name, _borders(places), everyone, are_single))
    # Hard calls have no imputation quality, so their ploidy matters only where they must be doubled.
    return file.with_ploidy([one for one in stretches if one.are_single or file.encoding is not Encoding.CALLS])


def _on_x(
    file: Genotypes, places: Integers, positions: Integers, stated: Callable[[], Floats]
) -> Iterator[HaploidStretch]:
    last, first = GRCH38_PARS if positions.max() > GRCH37_LENGTH else GRCH37_PARS
    thirds = (places[own] for own in ((last < positions) & (positions < first), positions <= last, positions >= first))
    parts = list(filter(len, thirds))
    marks = [_marked(file, own) for own in parts]
    if any(own.mean() >= FEWEST_HAPLOID for own in marks):
        for own, is_haploid in zip(parts, marks, strict=True):
            if is_haploid.mean() >= FEWEST_HAPLOID:
                yield HaploidStretch("X", _borders(own), is_haploid, are_single=False)
        return
    sexes = stated()
    on_x = VariantSet.unscreened("", file, parts[0])
    males = find_males([on_x], {"": np.arange(file.n_samples)}, sexes, is_by_key=False)
    is_male = males.is_male if males.are_known else sexes == 1
    are_stated = (sexes[is_male] == 1).sum() > is_male.sum() / 2
    for own in parts if is_male.any() else ():
        coding = _Coding.of(file, own, is_male)
        if coding.has_diploid:
            # A doubled copy has twice the variance of two copies. Choosing samples by their calls also gives them more.
            is_doubled = coding.spread > np.sqrt(2) * coding.diploid_spread and (are_stated or coding.is_overdispersed)
        else:
            is_doubled = coding.is_overdispersed or (are_stated and own is parts[0])
        if coding.is_single or is_doubled:
            yield HaploidStretch("X", _borders(own), is_male, coding.is_single)


def _marked(file: Genotypes, places: Integers) -> Flags:
    """Flag the samples that the file marks as haploid at most of these variants."""
    marks = [file.marked_haploid(int(places[at])) for at in evenly_spaced(len(places), PROBED_VARIANTS)]
    return np.mean(marks, axis=0) > 0.5


@dataclass(frozen=True)
class _Coding:
    """How a file codes the samples that may have one copy, beside the others, summed over some variants.

    The samples together are `overdispersed` if they vary more than diploid ones can.
    """

    is_single: bool
    has_diploid: bool
    spread: float
    diploid_spread: float
    is_overdispersed: bool

    @classmethod
    def of(cls, file: Genotypes, places: Integers, is_haploid: Flags) -> "_Coding":
        some = VariantSet.unscreened("", file, places[evenly_spaced(len(places), COMPARED_VARIANTS)])
        found = np.zeros(8)
        for values in some.values({"": np.arange(file.n_samples)}):
            groups = values[:, is_haploid], values[:, ~is_haploid], values
            one, two, both = (Moments.of_values(np.ascontiguousarray(own)) for own in groups)
            homozygotes = (groups[0] > ABOVE_ONE).sum(1), one.count * (both.mean / 2) ** 2
            spreads = one.variance, two.variance, both.variance, both.mean * (1 - both.mean / 2)
            found += np.nansum([*homozygotes, one.mean, two.mean, *spreads], axis=1)
        seen, expected, mean, diploid_mean, spread, diploid_spread, whole_spread, most_spread = found.tolist()
        has_diploid = int((~is_haploid).sum()) >= FEWEST_DIPLOID and diploid_spread > 0
        # Poorly imputed dosages also stay under 1, but keep their mean.
        is_single = expected > TELLING and seen < 0.01 * expected and (mean < 0.75 * diploid_mean or not has_diploid)
        return cls(is_single, has_diploid, spread, diploid_spread, whole_spread > 1.1 * most_spread)


def _borders(places: Integers) -> Integers:
    return np.array([run[1:] for run in consecutive_runs(places)]).ravel()
