"""Sites with any number of alleles, as VCF, PGEN and BGEN files list them."""

import sys
from array import array
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gxeflow.genotypes.variants import UNKNOWN_ALLELE, Variants, count_by_chromosome, normalise_chromosomes, text_array

_UNNAMED = ("", ".")


class Sites:
    """Collects sites as variants: one for each allele but the first, which is the other allele of them all."""

    def __init__(self) -> None:
        self.n_sites = 0
        self._ids: list[str] = []
        self._chromosomes: list[str] = []
        self._positions = array("q")
        self._counted: list[str] = []
        self._other: list[str] = []

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, chromosome: str, position: int, name: str, alleles: Sequence[str]) -> None:
        first, *rest = (UNKNOWN_ALLELE if allele in _UNNAMED else allele for allele in alleles)
        self.n_sites += 1
        for allele in rest or [UNKNOWN_ALLELE]:
            if name in _UNNAMED:
                self._ids.append(f"{chromosome}:{position}:{first}:{allele}")
            else:
                self._ids.append(f"{name}:{allele}" if len(rest) > 1 else name)
            self._chromosomes.append(sys.intern(chromosome))
            self._positions.append(position)
            self._counted.append(allele)
            self._other.append(first)

    def chromosomes(self) -> dict[str, int]:
        return count_by_chromosome(Counter(self._chromosomes))

    def variants(self) -> Variants:
        return Variants(
            text_array(self._ids),
            normalise_chromosomes(self._chromosomes),
            np.array(self._positions, dtype=np.int64),
            text_array(self._counted),
            text_array(self._other),
        )
