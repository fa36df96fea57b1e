"""Dosages from genotype probabilities, and runs from single sites."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.files.matrices.matrix import RUN_VALUES

POLYPLOID = "a sample has more than two copies, and only haploid and diploid calls are read"


def expected_counts(probabilities: NDArray[Any], n_alleles: int, is_haploid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """[alleles - 1, samples] on the diploid scale, from `probabilities` [samples, genotypes].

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
