"""The covariance of a sample's visits, which is in proportion to V = I + T L L′T′ for T = [1, time].

That is a random intercept and slope. It only weights the visits, since the tests have sandwich errors by sample.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from gxeflow.analyses.statistics import ITERATION_LIMIT, standardise
from gxeflow.arrays import Floats
from gxeflow.cohort.visits import Visits

SETTLED = 1e-12  # in the deviance of a visit


def _by_time(visits: Visits) -> Floats:
    return np.array([np.ones(len(visits)), standardise(visits.times)])


@dataclass(frozen=True)
class VisitCovariance:
    """V⁻¹ is I − UU′ within each sample, where `shrinking` is U′ as [2, rows]."""

    visits: Visits
    shrinking: Floats

    @classmethod
    def of(cls, visits: Visits, factor: Floats) -> "VisitCovariance":
        first, second = factor.T @ _by_time(visits)
        top, between, bottom = (visits.sums(own) for own in (first**2, first * second, second**2))
        slope, left = between / (1 + top), 1 + bottom - between**2 / (1 + top)
        own = visits.samples
        return cls(
            visits, np.array([first / np.sqrt(1 + top)[own], (second - slope[own] * first) / np.sqrt(left)[own]])
        )

    @cached_property
    def _shared(self) -> "scipy.sparse.csr_array":
        """Every sample's U′, as [2 × samples, rows]."""
        starts, size = self.visits.starts, len(self.visits)
        places = np.tile(np.arange(size, dtype=np.int32), 2), np.r_[starts, starts + size, 2 * size].astype(np.int32)
        return scipy.sparse.csr_array((self.shrinking.ravel(), *places), (2 * len(starts), size))

    def weighted(self, values: Floats) -> Floats:
        """Multiply [rows] or [rows, columns] by V⁻¹."""
        if values.ndim > 1:
            return np.array(list(map(self.weighted, values.T))).T
        return values - self._shared.T @ (self._shared @ values)

    def gram(self, x: Floats, plain: Floats | None = None) -> Floats:
        """Give X′V⁻¹X. `plain` is X′X, if that is known."""
        shared = np.empty((x.shape[1], self._shared.shape[0]))
        for row, column in zip(shared, x.T, strict=True):
            row[:] = self._shared @ column
        return (np.dot(x.T, x) if plain is None else plain) - np.dot(shared, shared.T)

    def regression(self, x: Floats, values: Floats, gram: Floats) -> tuple[Floats, Floats]:
        """Give the slopes and the residuals of generalised least squares."""
        slopes = np.zeros(x.shape[1])
        for _ in range(2):  # the second pass removes what rounding left of the first
            step = np.linalg.lstsq(gram, np.dot(self.weighted(values), x), rcond=1e-14)[0]
            values, slopes = values - x @ step, slopes + step
        return slopes, values


def fit_mixed_model(visits: Visits, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Give L, the slopes and the residuals by maximum likelihood, which takes L and the slopes in turn."""
    t, plain, lower = _by_time(visits), np.dot(x.T, x), np.tril_indices(2)
    count, total, squares = (visits.sums(own) for own in (t[0], t[1], t[1] ** 2))
    determinant, theta, best = count * squares - total**2, np.array([1.0, 0, 0.5]) * (count.max() > 1), np.inf
    factor = np.zeros((2, 2))

    def deviance(candidate: Floats, first: Floats, second: Floats, size: float) -> tuple[float, Floats]:
        """Take a sample's 2 × 2 matrices entry by entry, where D = LL′, S = T′T, and T′r is `first` and `second`."""
        factor[lower] = candidate
        (d0, d1), (_, d2) = factor @ factor.T
        m0, m1, m2, m3 = (
            1 + count * d0 + total * d1,
            count * d1 + total * d2,
            total * d0 + squares * d1,
            1 + total * d1 + squares * d2,
        )
        whole = m0 * m3 - m1 * m2  # of I + SD
        a, b = (m3 * first - m1 * second) / whole, (m0 * second - m2 * first) / whole  # T′V⁻¹r
        left = size - np.dot(first, d0 * a + d1 * b) - np.dot(second, d1 * a + d2 * b)
        inner = [((own + part * determinant) / whole).sum() for own, part in ((count, d2), (total, -d1), (squares, d0))]
        slope = (np.array(inner) / len(y) - np.array([np.dot(a, a), np.dot(a, b), np.dot(b, b)]) / left)[
            [[0, 1], [1, 2]]
        ]
        return np.log(left) + np.log(whole).sum() / len(y), (2 * slope @ factor)[lower]

    for _ in range(ITERATION_LIMIT):
        factor[lower] = theta
        covariance = VisitCovariance.of(visits, factor)
        slopes, residual = covariance.regression(x, y, covariance.gram(x, plain))
        sums = visits.sums(residual), visits.sums(t[1] * residual), np.dot(residual, residual)
        if (before := deviance(theta, *sums)[0]) > best - SETTLED or not theta.any():
            break
        found = scipy.optimize.minimize(
            deviance, theta, sums, "L-BFGS-B", jac=True, options={"gtol": 1e-8, "ftol": 1e-15}
        )
        theta, best = found.x, min(before, found.fun)
    return factor, slopes, residual
