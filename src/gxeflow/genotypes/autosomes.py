"""The variants on the autosomes, before any QC, and two parts of them that share no LD."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.genotypes.blocks import VariantSet, take_across
from gxeflow.genotypes.variants import AFTER_AUTOSOMES, PARTLY_HAPLOID

if TYPE_CHECKING:
    from gxeflow.genotypes.reader import Genotypes

MOST_VARIANTS = 400_000
LONG_CHROMOSOME, MANY_VARIANTS = 25_000_000, 10_000  # in bases, or with no positions in variants
END_SHARE, EVEN_ENOUGH = 0.4, 0.2


def diploid_variants(files: Mapping[str, "Genotypes"]) -> list[VariantSet]:
    """Pick the variants on the autosomes or, as PLINK 2 does, in the pseudoautosomal regions."""
    parts = []
    for key, file in files.items():
        by_page = []
        for start, page in file.pages():
            is_haploid = np.isin([""] if page.chromosome is None else page.chromosome, PARTLY_HAPLOID)
            by_page.append(start + np.flatnonzero(~(is_haploid | page.is_withdrawn)))
        parts.append(VariantSet.unscreened(key, file, np.concatenate(by_page)))
    return list(filter(len, parts))


@dataclass(frozen=True)
class Ends:
    """The two ends of the genome: whole chromosomes if that parts it evenly, and else with a gap between them.

    Unless the genome `is_long`, LD may reach from one to the other.
    """

    parts: tuple[Sequence[VariantSet], Sequence[VariantSet]]
    is_long: bool
    has_positions: bool

    @property
    def sizes(self) -> list[int]:
        return [sum(map(len, end)) for end in self.parts]

    @classmethod
    def of(cls, files: Mapping[str, "Genotypes"]) -> "Ends":
        """Take the files of allele counts. One that names no chromosome counts as one of its own."""
        files = {key: file for key, file in files.items() if file.allele_counts}
        step = 1 + sum(file.n_variants for file in files.values()) // MOST_VARIANTS
        parts, names, positions, numbers = [], [np.empty(0, np.int64)], [np.empty(0, np.int64)], dict[str, int]()
        for key, file in files.items():
            for start, page in file.pages():
                rows = np.arange(0, len(page), step)
                own = np.full(len(rows), key) if page.chromosome is None else page.chromosome[rows]
                is_taken = ~(np.isin(own, AFTER_AUTOSOMES) | np.broadcast_to(page.is_withdrawn, len(page))[rows])
                parts.append(VariantSet.unscreened(key, file, start + (rows := rows[is_taken])))
                names.append(np.array([numbers.setdefault(name, len(numbers)) for name in own[is_taken].tolist()], int))
                positions.append(np.zeros_like(rows) if page.position is None else page.position[rows])
        name, position = np.concatenate(names), np.concatenate(positions)
        order, count = np.lexsort((position, name)), len(name)
        borders = 1 + np.flatnonzero(np.diff(name[order]))
        even = borders[np.abs(borders - count / 2) <= EVEN_ENOUGH * count]
        end, start = int(END_SHARE * count), count - int(END_SHARE * count)
        if len(even) and files.keys().isdisjoint(numbers):  # files with no chromosomes may be pieces of one
            end = start = int(even[np.abs(even - count / 2).argmin()])
        first, second = (take_across(parts, np.sort(own)) for own in (order[:end], order[start:]))
        reaches_far = np.ptp(position) > LONG_CHROMOSOME if position.any() else step * count >= MANY_VARIANTS
        return cls((first, second), len(numbers) > 1 or bool(reaches_far), bool(position.any()))
