"""Refusing a variant that stands in two files, as when a glob catches a filtered copy too."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gxeflow.errors import InputError
from gxeflow.genotypes.variants import UNKNOWN_ALLELE, Variants
from gxeflow.wording import counted


class Stretch(NamedTuple):
    """Some variants of one file on one chromosome, from the position `first` to `last`. They are read on demand."""

    file: str
    first: int
    last: int
    read: Callable[[], Variants]

    @classmethod
    def of(cls, file: str, variants: Variants, read: Callable[[], Variants]) -> "Stretch":
        positions = [0] if variants.position is None else variants.position
        return cls(file, int(np.min(positions)), int(np.max(positions)), read)


def refuse_repeats(stretches: Iterable[Stretch]) -> None:
    """Compare those stretches of one chromosome that overlap."""
    reaching = list[Stretch]()
    for one in sorted((one for one in stretches if one.last > 0), key=lambda one: one.first):
        reaching = [other for other in reaching if other.last >= one.first]
        for other in (other for other in reaching if other.file != one.file):
            if shared := _shared(other.read(), one.read()):
                raise InputError(
                    f"{other.file} and {one.file} share {counted(len(shared), 'variant')} or more, such as "
                    f"{shared[0]}, which would count twice; name only one of them in `genotypes`, or list those "
                    "variants in `qc.drop`"
                )
        reaching.append(one)


def _shared(one: Variants, other: Variants) -> list[str]:
    assert one.position is not None and other.position is not None
    common = np.setdiff1d(np.intersect1d(one.position, other.position), [0])
    ours, theirs = _sites(one.take(np.isin(one.position, common))), _sites(other.take(np.isin(other.position, common)))
    return [name for site, name in ours.items() if site in theirs]


def _sites(variants: Variants) -> dict[tuple[str, int, frozenset[str]], str]:
    """Map each placed variant's site to its ID. Where the alleles are not known, the ID stands for them."""
    assert variants.chromosome is not None and variants.position is not None
    unknown = np.full(len(variants), UNKNOWN_ALLELE)
    alleles = (unknown if column is None else column for column in (variants.counted_allele, variants.other_allele))
    rows = zip(
        *(column.tolist() for column in (variants.chromosome, variants.position, variants.ids, *alleles)), strict=True
    )
    return {
        (chromosome, position, frozenset([name] if UNKNOWN_ALLELE in pair else map(str.upper, pair))): name
        for chromosome, position, name, *pair in rows
        if chromosome != "0"
    }
