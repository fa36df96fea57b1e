"""Genotypes in linkage disequilibrium: each haplotype is a mosaic of a few founders."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

FOUNDERS = 256
SWITCH_RATE = 0.004
MUTATION_RATE = 0.002
NEIGHBOUR_CORRELATION = 0.9


def mosaic_counts(rng: np.random.Generator, n_samples: int, n_variants: int) -> Iterator[NDArray[np.uint8]]:
    """Yield each variant's allele counts."""
    n_haplotypes = 2 * n_samples
    copied, liability = rng.integers(FOUNDERS, size=n_haplotypes), rng.standard_normal(FOUNDERS)
    for _ in range(n_variants):
        fresh = np.sqrt(1 - NEIGHBOUR_CORRELATION**2) * rng.standard_normal(FOUNDERS)
        liability = NEIGHBOUR_CORRELATION * liability + fresh
        carriers = liability <= np.sort(liability)[int(FOUNDERS * rng.uniform(0.05, 0.5))]
        switching = some_of(rng, n_haplotypes, SWITCH_RATE)
        copied[switching] = rng.integers(FOUNDERS, size=len(switching))
        alleles = carriers.view(np.uint8).take(copied)
        alleles[some_of(rng, n_haplotypes, MUTATION_RATE)] ^= 1
        yield alleles[:n_samples] + alleles[n_samples:]


def some_of(rng: np.random.Generator, total: int, share: float) -> NDArray[np.int64]:
    return rng.integers(total, size=rng.binomial(total, share))
