"""A binary trait's leads by stratum: each one's logistic regression, run to convergence.

A lead with small effects hardly changes the information of the null model's own columns. So all leads first step
together with that held fixed, which needs no Gram. Any that does not soon converge is fitted by Newton's method.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import expit

from gxeflow.analyses.scan.centred import Centred
from gxeflow.analyses.scan.null_model import CASES
from gxeflow.analyses.scan.stratified import Stratified, WorkingFit
from gxeflow.analyses.statistics import CERTAIN, LogisticFit, fit_logistic, weighted_gram
from gxeflow.arrays import Flags, Floats

ENTRIES_IN_CACHE = 1 << 15
QUICK_STEPS = 12
CONVERGED = 1e-14  # the square of the last step, in standard errors


class LogisticStrata(Stratified):
    at_once = 32

    @cached_property
    def _without_variant(self) -> LogisticFit:
        return fit_logistic(self.x, self.classes[CASES])

    @cached_property
    def _inverse(self) -> Floats:
        misfit = self._without_variant.misfit
        return np.linalg.pinv(weighted_gram(self.x, misfit * (1 - misfit))).astype(float)

    def estimates(self, centred: Centred, *, allele_counts: bool) -> Floats:
        """They are NaN where an allele has no case or no control."""
        z, values = centred.written_out(), centred.values
        for run in self.runs:
            z[~_is_in_both_classes(values[:, run], self.classes[CASES][run], allele_counts), run] = 0
        found = np.full((2, len(z), len(self.runs)), np.nan)
        for lead, (own, quick) in enumerate(zip(z, self._fitted_quickly(z), strict=True)):
            if fit := quick or self._fitted_by_newton(own):
                slopes, residual = fit
                weights = np.abs(residual) * (1 - np.abs(residual))
                inverse = np.linalg.pinv(weighted_gram(self.x, weights)).astype(float)
                spread = weighted_gram(self.x, residual**2) if self._sandwich else np.empty(0)
                errors = self.one_step(Centred(own[None], self.runs), WorkingFit(residual, weights, inverse, spread))[
                    1, 0
                ]
                found[:, lead] = np.where(np.isnan(errors), np.nan, [slopes, errors])
        return found

    def _fitted_quickly(self, z: Floats) -> list[tuple[Floats, Floats] | None]:
        """Give each variant's effects and residuals, if it converges in a few steps."""
        null, found = self._without_variant, dict[int, tuple[Floats, Floats]]()
        shared, own = np.tile(null.slopes, (len(z), 1)), np.zeros((len(z), len(self.runs)))
        active, gains = np.arange(len(z)), np.full(len(z), np.inf)
        for _ in range(QUICK_STEPS if null.converged and null.misfit.min() >= CERTAIN else 0):
            risks, of_shared, scores, squares, products = self._at(z[active], shared[active], own[active])
            slopes = products @ self._inverse
            left = np.linalg.pinv(squares - slopes @ products.mT, rcond=1e-10, hermitian=True)
            step = np.vecdot(left, (scores - np.vecdot(slopes, of_shared[:, None]))[:, None])
            shared_step = of_shared @ self._inverse - (step[..., None] * slopes).sum(1)
            own[active] += step
            shared[active] += shared_step
            gain = np.vecdot(step, scores) + np.vecdot(shared_step, of_shared)
            for place in np.flatnonzero(np.abs(gain) < CONVERGED):
                found[int(active[place])] = own[active[place]], self.classes[CASES] - risks[place]
            goes_on, gains[active] = (gain >= CONVERGED) & (gain < gains[active] / 4), gain
            if not len(active := active[goes_on]):
                break
        return list(map(found.get, range(len(z))))

    def _at(self, z: Floats, shared: Floats, own: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Give the risks, X′r, Z′r, Z′WZ and Z′WX for some variants, in one pass over X."""
        risks, of_shared, (scores, squares) = np.empty(z.shape), np.zeros(shared.shape), np.zeros((2, *own.shape))
        products = np.zeros((*own.shape, shared.shape[1]))
        for stratum, some in self._pieces(len(z)):
            x, part = self.x[some], z[:, some]
            risk = expit(np.dot(shared, x.T) + own[:, stratum, None] * part, out=risks[:, some])
            residual, weighted = self.classes[CASES][some] - risk, risk * (1 - risk) * part
            of_shared += np.dot(residual, x)
            products[:, stratum] += np.dot(weighted, x)
            scores[:, stratum] += np.vecdot(residual, part)
            squares[:, stratum] += np.vecdot(weighted, part)
        return risks, of_shared, scores, squares[..., None] * np.eye(len(self.runs)), products

    def _pieces(self, n_variants: int) -> Iterator[tuple[int, slice]]:
        """Cut each stratum's samples into pieces that stay in the cache."""
        step = max(1, ENTRIES_IN_CACHE // n_variants)
        for stratum, run in enumerate(self.runs):
            yield from ((stratum, slice(at, min(at + step, run.stop))) for at in range(run.start, run.stop, step))

    def _fitted_by_newton(self, z: Floats) -> tuple[Floats, Floats] | None:
        cases, apart = self.classes[CASES], np.zeros((len(z), len(self.runs)))
        for own, run in zip(apart.T, self.runs, strict=True):
            own[run] = z[run]
        sizes = np.sqrt(np.mean(apart**2, 0)).clip(1e-300)
        fit = fit_logistic(np.hstack([self.x, apart / sizes]), cases, self._without_variant.slopes)
        return (fit.slopes[-len(sizes) :] / sizes, np.where(cases, fit.misfit, -fit.misfit)) if fit.converged else None


def _is_in_both_classes(values: Floats, cases: Flags, allele_counts: bool) -> Flags:
    """Say whether cases and controls alike have both alleles of each variant, or any value if it counts none."""
    classes = np.column_stack([cases, ~cases]).astype(values.dtype)
    called, copies = ~np.isnan(values) @ classes, np.nan_to_num(values) @ classes
    return (np.minimum(copies, 2 * called - copies) if allele_counts else called).min(1) >= 0.5
