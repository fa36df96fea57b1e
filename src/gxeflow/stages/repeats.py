"""Variants that stand in two genotype files, as when a glob catches a filtered copy too."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np

from gxeflow.io.variants import Variants
from gxeflow.io.wording import counted
from gxeflow.model.arrays import Integers
from gxeflow.planning.plan import Plan
from gxeflow.stages.block_file import Pieces


def repeat_warnings(plan: Plan, chromosomes: Iterable[Pieces], variants: Mapping[str, Variants]) -> list[str]:
    counts: Counter[tuple[str, str]] = Counter()
    for pieces in chromosomes:
        for one, other in combinations(sorted(pieces), 2):
            counts[one, other] += _count_shared((variants[one], pieces[one]), (variants[other], pieces[other]))
    return [
        f"{plan.sources[one].path} and {plan.sources[other].path} share {counted(count, 'variant')}, by position and "
        "alleles: each is tested twice, and its variance can be counted twice; name each variant in only one file"
        for (one, other), count in counts.items()
        if count
    ]


def _count_shared(*sides: tuple[Variants, Integers]) -> int:
    positions = [variants.position[chosen] for variants, chosen in sides if variants.position is not None]
    if len(positions) < 2 or positions[0].max() < positions[1].min() or positions[1].max() < positions[0].min():
        return 0
    common = np.intersect1d(positions[0], positions[1])
    one, other = (
        _sites(variants, chosen[np.isin(own, common[common > 0])])
        for (variants, chosen), own in zip(sides, positions, strict=True)
    )
    return len(one & other)


def _sites(variants: Variants, chosen: Integers) -> set[frozenset[object]]:
    """Whichever allele is counted."""
    known = (variants.position, variants.counted_allele, variants.other_allele)
    return set(map(frozenset, zip(*(column[chosen].tolist() for column in known if column is not None), strict=True)))
