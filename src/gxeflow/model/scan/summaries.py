"""What a scan comes to: genomic inflation, and lead variants."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gxeflow.model.arrays import Floats

FREQUENCY_BANDS = ((0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 0.5))


def inflation(log_p: Floats, frequency: Floats) -> Iterator[tuple[str, int, float]]:
    """(band of minor allele frequency, tests, λ). λ is that of the median p-value, as a χ² with one degree."""
    minor = np.minimum(frequency, 1 - frequency)
    bands = {f"{low:g}-{high:g}": (low < minor) & (minor <= high) for low, high in FREQUENCY_BANDS}
    for name, inside in {"all": np.ones(len(minor), dtype=bool), **bands}.items():
        if len(found := log_p[inside & ~np.isnan(log_p)]):
            yield name, len(found), float(chdtri(1, np.median(np.exp(found))) / chdtri(1, 0.5))


def clump(log_p: Floats, chromosome: NDArray[np.str_], position: Floats, distance: float) -> Iterator[tuple[int, int]]:
    """(lead, size of its clump), strongest first. A lead takes every free variant within `distance` of it.

    A variant with no position stands alone.
    """
    free = np.ones(len(log_p), dtype=bool)
    for lead in np.argsort(log_p, kind="stable").tolist():
        if free[lead]:
            near = free & (np.abs(position - position[lead]) <= distance)
            near[near] = chromosome[near] == chromosome[lead]
            near[lead] = True
            free &= ~near
            yield lead, int(near.sum())
