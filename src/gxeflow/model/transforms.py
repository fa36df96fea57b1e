"""Transformations of one variable."""

import numpy as np
from scipy.special import ndtri

from gxeflow.model.arrays import Floats


def average_ranks(values: Floats) -> Floats:
    """Ranks from 1, ties taking their average. scipy.stats has this too, but takes a second to import."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def rank_normal(values: Floats) -> Floats:
    return ndtri(average_ranks(values) / (len(values) + 1))


def standardise(values: Floats) -> Floats:
    """Mean 0 and, with divisor n − 1, variance 1. Values that do not vary become zero."""
    if values.min() == values.max():
        return np.zeros_like(values)
    return (values - values.mean()) / values.std(ddof=1)


def is_binary(values: Floats) -> bool:
    low, high = values.min(), values.max()
    return bool(low < high and ((values == low) | (values == high)).all())


class Residualiser:
    """Removes an intercept and independent covariates [samples, k] from any number of variables."""

    def __init__(self, covariates: Floats) -> None:
        centred = covariates - covariates.mean(0)
        self._columns = np.ascontiguousarray((centred / centred.std(0)).T)
        self._basis, self._triangle = np.linalg.qr(self._columns.T)

    def __call__(self, values: Floats) -> Floats:
        residual = values - values.mean()
        slopes = np.linalg.solve(self._triangle, self._basis.T @ residual)
        # A matrix product may round equal rows differently, and ranks would then order samples that are tied.
        for slope, column in zip(slopes, self._columns, strict=True):
            residual -= slope * column
        return residual
