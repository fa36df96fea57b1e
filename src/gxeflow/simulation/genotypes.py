"""Genotypes in linkage disequilibrium: each haplotype is a mosaic of a few founders."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

FOUNDERS = 256
SWITCH_RATE = 0.004
MUTATION_RATE = 0.002
NEIGHBOUR_CORRELATION = 0.9
DRIFT = 0.5


def mosaic_counts(
    rng: np.random.Generator, population: NDArray[np.int64], n_variants: int
) -> Iterator[NDArray[np.uint8]]:
    """Yield each variant's allele counts. Populations, numbered from 0, share the founders out among them."""
    n_samples, n_populations = len(population), int(population.max()) + 1
    n_haplotypes, own = 2 * n_samples, FOUNDERS // n_populations
    first, founders_population = np.tile(population * own, 2), np.arange(FOUNDERS) // own % n_populations
    copied, liability = first + rng.integers(own, size=n_haplotypes), rng.standard_normal(FOUNDERS)
    for _ in range(n_variants):
        fresh = np.sqrt(1 - NEIGHBOUR_CORRELATION**2) * rng.standard_normal(FOUNDERS)
        liability = NEIGHBOUR_CORRELATION * liability + fresh
        drifted = liability
        if n_populations > 1:
            drifted = liability + DRIFT * rng.standard_normal(n_populations)[founders_population]
        carriers = drifted <= np.sort(drifted)[int(FOUNDERS * rng.uniform(0.05, 0.5))]
        switching = some_of(rng, n_haplotypes, SWITCH_RATE)
        copied[switching] = first[switching] + rng.integers(own, size=len(switching))
        alleles = carriers.view(np.uint8).take(copied)
        alleles[some_of(rng, n_haplotypes, MUTATION_RATE)] ^= 1
        yield alleles[:n_samples] + alleles[n_samples:]


def some_of(rng: np.random.Generator, total: int, share: float) -> NDArray[np.int64]:
    return rng.integers(total, size=rng.binomial(total, share))
