"""The covariance of a sample's visits, which is in proportion to V = I + T L L′T′ for T = [1, time].

That is a random intercept and slope. It only weights the visits, since the tests have sandwich errors by sample.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from gxeflow.analyses.statistics import ITERATION_LIMIT, standardise
from gxeflow.arrays import Floats, Integers, spans
from gxeflow.cohort.visits import SAMPLES_IN_CACHE, Visits
from gxeflow.files.jit import compiled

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

    def weighted(self, values: Floats) -> Floats:
        """Multiply [rows] or [rows, columns] by V⁻¹."""
        found, visits = np.array(np.atleast_2d(values.T), order="C"), self.visits
        compiled(_shrink)(found, self.shrinking, visits.starts, visits.stops)
        return found.T.reshape(values.shape)

    def gram(self, x: Floats, plain: Floats | None = None) -> Floats:
        """Give X′V⁻¹X. `plain` is X′X, if that is known."""
        gram, x = np.dot(x.T, x) if plain is None else plain.copy(), np.asfortranarray(x)
        for some in spans(len(self.visits.starts), 4 * SAMPLES_IN_CACHE):
            shared = self.visits.sums_of_products(x, self.shrinking.T, some).reshape(len(gram), -1)
            gram -= np.dot(shared, shared.T)
        return gram

    def regression(self, x: Floats, values: Floats, gram: Floats) -> tuple[Floats, Floats]:
        """Give the slopes and the residuals of generalised least squares, for [rows] or [rows, columns]."""
        slopes = np.zeros((x.shape[1], *values.shape[1:]))
        for _ in range(2):  # the second pass removes what rounding left of the first
            step = np.linalg.lstsq(gram, np.dot(self.weighted(values).T, x).T, rcond=1e-14)[0]
            values, slopes = (values.T - np.dot(step.T, x.T)).T, slopes + step
        return slopes, values


def _shrink(columns: Floats, shrinking: Floats, starts: Integers, stops: Integers) -> None:
    first, second = shrinking[0], shrinking[1]
    for values in columns:
        for sample in range(len(starts)):
            along_first = along_second = 0.0
            for row in range(np.uint64(starts[sample]), np.uint64(stops[sample])):
                along_first += first[row] * values[row]
                along_second += second[row] * values[row]
            for row in range(np.uint64(starts[sample]), np.uint64(stops[sample])):
                values[row] -= first[row] * along_first + second[row] * along_second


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
