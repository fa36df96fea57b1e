"""A binary trait's leads by stratum: each one's logistic regression, run to convergence.

A lead with small effects hardly changes the information of the null model's own columns. So all leads first step
together with that held fixed, which needs no Gram. Any that does not soon converge is fitted by Newton's method.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.centred import ENTRIES_IN_CACHE, Centred, Moments, in_pieces
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.null_model import CASES
from gxeflow.analyses.scan.stratified import Stratified, WorkingFit
from gxeflow.analyses.statistics import CERTAIN, LogisticFit, fit_logistic, weighted_gram
from gxeflow.arrays import Floats, Integers

MOST_SAMPLES_AT_ONCE = 2048
QUICK_STEPS = 12
NEARLY_CONVERGED, CONVERGED = 1e-10, 1e-14  # the squares of the last step and of the next, in standard errors


class LogisticStrata(Stratified):
    at_once = calls_at_once = 32

    @cached_property
    def _without_variant(self) -> LogisticFit:
        return fit_logistic(self.x, self.classes[CASES])

    @cached_property
    def _inverse(self) -> Floats:
        misfit = self._without_variant.misfit
        return np.linalg.pinv(weighted_gram(self.x, misfit * (1 - misfit))).astype(float)

    def estimates(self, centred: Centred, *, allele_counts: bool) -> Floats:
        """They are NaN where an allele has no case or no control."""
        z, cases = centred.written_out(), self.classes[CASES]
        (called, copies), (of_cases, in_cases) = centred.totals(), centred.totals(cases)
        called, copies = np.array([of_cases, called - of_cases]), np.array([in_cases, copies - in_cases])
        fewest = (np.minimum(copies, 2 * called - copies) if allele_counts else called).min(0)
        for run, own in zip(self.runs, fewest.T, strict=True):
            z[own < 0.5, run] = 0
        residuals = np.empty(z.shape)
        slopes = self._fitted_quickly(z, residuals)
        for lead in np.flatnonzero(np.isnan(slopes[:, 0])):
            slopes[lead], residuals[lead] = self._fitted_by_newton(z[lead])
        errors = self._errors(z, residuals)
        return np.where(np.isnan(errors + slopes), np.nan, [slopes, errors])

    def _errors(self, z: Floats, residuals: Floats) -> Floats:
        """Give each variant's standard errors at its own fit. The Grams only adjust it, and need few digits."""
        k, dtype = self.x.shape[1], np.float32 if z.shape[1] >= COARSE_FROM_SAMPLES else np.float64
        _, squares, products = Moments.zeros(1 + self._sandwich, len(z), len(self.runs), k)
        lower, pairs = np.zeros((len(squares) * len(z), k * (k + 1) // 2)), np.empty((0, 0), dtype)
        for stratum, some in self._pieces(len(z)):
            misfit, x = np.abs(residuals[:, some]), self.x[some]
            weights = np.array([misfit * (1 - misfit), *[misfit**2] * self._sandwich])
            squares[..., stratum] += np.vecdot(weighted := weights * z[:, some], z[:, some])
            products[:, :, stratum] += weighted @ x
            pairs = _pairs(x.T.astype(dtype), pairs)
            lower += np.dot(weights.reshape(len(lower), -1).astype(dtype), pairs.T)
        grams, (left, right) = np.empty((len(squares), len(z), k, k)), np.tril_indices(k)
        grams[..., left, right] = grams[..., right, left] = lower.reshape(*grams.shape[:2], -1)
        fit = WorkingFit(residuals[0], None, np.linalg.pinv(grams[0], hermitian=True), grams[-1])
        plain, *noise = squares[..., None] * np.eye(len(self.runs))
        return self._solved(fit, np.zeros(squares.shape[1:]), plain, products[0], [*noise, *products[1:]], 0)[1]

    def _fitted_quickly(self, z: Floats, residuals: Floats) -> Floats:
        """Give each variant's effects and fill in its `residuals`, if it converges in a few steps. Else it has NaN."""
        null, found = self._without_variant, np.full((len(z), len(self.runs)), np.nan)
        shared, own = np.tile(null.slopes, (len(z), 1)), np.zeros(found.shape)
        active, gains = np.arange(len(z)), np.full(len(z), np.inf)
        for _ in range(QUICK_STEPS if null.converged and null.misfit.min() >= CERTAIN else 0):
            chosen = active if len(active) < len(z) else slice(None)
            of_shared, scores, squares, products = self._at(z, chosen, shared[active], own[active], residuals)
            slopes = products @ self._inverse
            left = np.linalg.pinv(squares - slopes @ products.mT, rcond=1e-10, hermitian=True)
            step = np.vecdot(left, (scores - np.vecdot(slopes, of_shared[:, None]))[:, None])
            shared_step = of_shared @ self._inverse - (step[..., None] * slopes).sum(1)
            own[active] += step
            shared[active] += shared_step
            gain = np.vecdot(step, scores) + np.vecdot(shared_step, of_shared)
            is_done = (np.abs(gain) < NEARLY_CONVERGED) & (gain**2 <= CONVERGED * gains[active])
            found[active[is_done]] = own[active[is_done]]
            goes_on, gains[active] = ~is_done & (gain > 0) & (gain < gains[active] / 4), gain
            if not len(active := active[goes_on]):
                break
        return found

    def _at(
        self, z: Floats, chosen: Integers | slice, shared: Floats, own: Floats, residuals: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Give X′r, Z′r, Z′WZ and Z′WX for the chosen variants, and fill in their `residuals`, in one pass over X."""
        scores, (squares,), (products,) = Moments.zeros(1, len(own), len(self.runs), shared.shape[1])
        of_shared, cases = np.zeros(shared.shape), self.classes[CASES].astype(float)
        for stratum, some in self._pieces(len(own)):
            x, part = self.x[some], z[chosen, some]
            risk = -shared @ x.T
            risk -= own[:, stratum, None] * part
            with np.errstate(over="ignore"):
                np.reciprocal(np.exp(risk, out=risk) + 1, out=risk)
            residuals[chosen, some] = residual = cases[some] - risk
            weighted = np.multiply(1 - risk, risk, out=risk) * part
            of_shared += residual @ x
            products[:, stratum] += weighted @ x
            scores[:, stratum] += np.vecdot(residual, part)
            squares[:, stratum] += np.vecdot(weighted, part)
        return of_shared, scores, squares[..., None] * np.eye(len(self.runs)), products

    def _pieces(self, n_variants: int) -> list[tuple[int, slice]]:
        return in_pieces(self.runs, min(MOST_SAMPLES_AT_ONCE, ENTRIES_IN_CACHE // n_variants))

    def _fitted_by_newton(self, z: Floats) -> tuple[Floats, Floats]:
        cases, apart = self.classes[CASES], np.zeros((len(z), len(self.runs)))
        for own, run in zip(apart.T, self.runs, strict=True):
            own[run] = z[run]
        sizes = np.sqrt(np.mean(apart**2, 0)).clip(1e-300)
        fit = fit_logistic(np.hstack([self.x, apart / sizes]), cases, self._without_variant.slopes)
        slopes = fit.slopes[-len(sizes) :] / sizes if fit.converged else np.full(len(sizes), np.nan)
        return slopes, np.where(cases, fit.misfit, -fit.misfit)


def _pairs(rows: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Multiply each row by those up to it. That goes into `out` if it fits, since new memory is slow."""
    shape = len(rows) * (len(rows) + 1) // 2, rows.shape[1]
    out = out if out.shape == shape else np.empty(shape, rows.dtype)
    for number, row in enumerate(rows):
        np.multiply(rows[: number + 1], row, out=out[number * (number + 1) // 2 :][: number + 1])
    return out
