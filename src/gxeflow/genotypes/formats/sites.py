"""Sites with any number of alleles, as VCF, PGEN and BGEN files list them, and their dosages as variants."""

import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.files.matrix import RUN_VALUES
from gxeflow.genotypes.variants import UNKNOWN_ALLELE, Variants, count_by_chromosome, normalise_chromosomes, text_array

_UNNAMED = ("", ".")
_NO_FAILURE = {"", ".", "PASS", "GENOTYPED", "GENOTYPED_ONLY"}  # Minimac3 marks the typed sites in FILTER

POLYPLOID = "a sample has more than two copies, and only haploid and diploid calls are read"


class Site(NamedTuple):
    """A position with its alleles. `address` is whatever number its format's reader needs to find it again."""

    chromosome: str
    position: int
    name: str
    alleles: Sequence[str]
    address: int = 0
    failed_filter: bool = False


@lru_cache(maxsize=1024)
def fails_filter(field: str) -> bool:
    """Whether a FILTER names a test that its site failed."""
    return not _NO_FAILURE.issuperset(field.upper().split(";"))


class Sites:
    """Collects sites as variants: one for each allele but the first, which is the other allele of them all."""

    def __init__(self, sites: Iterable[Site] = ()) -> None:
        self.n_sites = 0
        self._ids: list[str] = []
        self._chromosomes: list[str] = []
        self._positions = array("q")
        self._counted: list[str] = []
        self._other: list[str] = []
        self._addresses = array("q")
        self._failed = bytearray()
        for site in sites:
            self._add(*site)

    def __len__(self) -> int:
        return len(self._ids)

    def _add(
        self, chromosome: str, position: int, name: str, alleles: Sequence[str], address: int, failed: bool
    ) -> None:
        first, *rest = [UNKNOWN_ALLELE if allele in _UNNAMED else allele for allele in alleles]
        self.n_sites += 1
        for number, allele in enumerate(rest or [UNKNOWN_ALLELE], 1):
            self._addresses.extend((address, number))
            if name in _UNNAMED:
                self._ids.append(f"{chromosome}:{position}:{first}:{allele}")
            else:
                self._ids.append(f"{name}:{allele}" if len(rest) > 1 else name)
            self._chromosomes.append(sys.intern(chromosome))
            self._positions.append(position)
            self._counted.append(allele)
            self._other.append(first)
            self._failed.append(failed)

    def addresses(self) -> NDArray[np.int64]:
        """Each variant's site address and the number of its counted allele, as [variants, 2]."""
        return np.array(self._addresses, dtype=np.int64).reshape(-1, 2)

    def chromosomes(self) -> dict[str, int]:
        return count_by_chromosome(Counter(self._chromosomes))

    def variants(self) -> Variants:
        return Variants(
            text_array(self._ids),
            normalise_chromosomes(self._chromosomes),
            np.array(self._positions, dtype=np.int64),
            text_array(self._counted),
            text_array(self._other),
            failed_filter=np.array(self._failed, dtype=bool),
        )


def expected_counts(probabilities: NDArray[Any], n_alleles: int, is_haploid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The dosages [alleles - 1, samples] on the diploid scale, from `probabilities` [samples, genotypes].

    VCF and BGEN both order diploid genotypes 00, 01, 11, 02, 12, 22, …, and haploid ones 0, 1, 2, …
    """
    dosages = np.full((n_alleles - 1, len(probabilities)), np.nan, dtype=np.float32)
    if probabilities.shape[1] == n_alleles * (n_alleles + 1) // 2:
        later, earlier = np.tril_indices(n_alleles)
        for allele in range(1, n_alleles):
            dosages[allele - 1] = probabilities[:, later == allele].sum(1) + probabilities[:, earlier == allele].sum(1)
    if probabilities.shape[1] >= n_alleles:
        dosages[:, is_haploid] = 2 * probabilities[is_haploid, 1:n_alleles].T
    return dosages


def in_runs(sites: Iterable[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
    """Join the rows [variants, samples] of consecutive sites."""
    pending: list[NDArray[np.float32]] = []
    size = 0
    for rows in sites:
        pending.append(rows)
        size += rows.size
        if size >= RUN_VALUES:
            yield _joined(pending)
            pending, size = [], 0
    if pending:
        yield _joined(pending)


def _joined(parts: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    run = np.concatenate(parts)
    # A dosage that was rounded past 2 would make the whole file pass for real values, and escape QC.
    return np.clip(run, 0, 2, out=run)
