"""Sets of variants for `partition`: all of them, the bins of allele frequency, and those that the user's files name."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gxeflow.arrays import Flags
from gxeflow.errors import InputError
from gxeflow.files.opening import reading
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.regions import NotRegionsError, Regions
from gxeflow.genotypes.selection import IdList
from gxeflow.genotypes.variants import HUMAN, Variants, chromosome_order

EVERY_VARIANT = "all"
FREQUENCY_EDGES = (0, 0.01, 0.05, 0.1, 0.2, 0.35, 0.5)
BUILT_IN = (EVERY_VARIANT, *(f"maf {low:g}-{high:g}" for low, high in pairwise(FREQUENCY_EDGES)))


def marks_of(block: VariantSet, named: Flags) -> Flags:
    """Flags [variants, annotations] for the built-in annotations, and then the `named`.

    A bin of frequency includes its upper edge.
    """
    frequency = np.minimum(block.means, 2 - block.means) / 2
    bins = np.searchsorted(FREQUENCY_EDGES[1:-1], frequency - 1e-12)[:, None] == np.arange(len(BUILT_IN) - 1)
    return np.column_stack([np.ones(len(block), dtype=bool), bins & block.block.allele_counts, named])


def named_in(path: Path, parts: Sequence[Variants], autosomes: int = HUMAN) -> Flags:
    """Which of the variants a BED file's regions hold, or a list of IDs names.

    Under another suffix than .bed, a file is a BED file if it reads as one, with some of the variants' chromosomes.
    """
    with reading(path):
        if not path.stat().st_size:
            return np.zeros(sum(map(len, parts)), dtype=bool)
    try:
        return _in_regions(Regions.read(path, autosomes), parts, path)
    except InputError as fault:
        if ".bed" in map(str.lower, path.suffixes[-2:]):
            raise
        listed = IdList.read(path)
        named = np.concatenate([listed.names(part) for part in parts])
        if not named.any() and not isinstance(fault, NotRegionsError):
            raise
        return named


def _in_regions(regions: Regions, parts: Sequence[Variants], path: Path) -> Flags:
    if any(part.chromosome is None or part.position is None for part in parts):
        raise InputError("lists regions, but some genotypes have no positions; see `variants`", file=path)
    known = {str(name) for part in parts for name in np.unique(np.asarray(part.chromosome))}
    if known.isdisjoint(regions.intervals):
        theirs, ours = (", ".join(sorted(names, key=chromosome_order)[:5]) for names in (regions.intervals, known))
        raise InputError(f"none of its chromosomes ({theirs}) is among those of the genotypes ({ours})", file=path)
    return np.concatenate([regions.contain(part, str(path)) for part in parts])
