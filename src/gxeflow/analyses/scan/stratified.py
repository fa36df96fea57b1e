"""A lead variant's effect in each category or quartile of the exposure.

    link(mean of y) = X α + S δ + Σ (g∘sₖ) βₖ

X is the scan's null design, and S has an indicator sₖ for each stratum. So the covariates are shared, as in the scan,
while the variant's effect is free in each stratum and need not follow a line.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.rows import Z_95, p_value_cells
from gxeflow.analyses.scan import NullDesign, NullFit, kinship_term
from gxeflow.analyses.statistics import fit_logistic, log_chi2_tails, weighted_gram
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.variables import with_intercept

EFFECT_COLUMNS = (
    *("trait", "exposure", "id", "chromosome", "base_pair_location", "effect_allele", "other_allele", "stratum"),
    *("exposure_mean", "beta", "standard_error", "ci_low", "ci_high", "p_value", "neg_log_10_p_value"),
    *("n", "n_cases", "effect_allele_frequency"),
)
DEGENERATE = 1e-7  # of a column's variance, left by the others


def strata_of(design: NullDesign) -> tuple[list[str], Integers]:
    """Names, and each sample's stratum. Equal values stay together, so there may be fewer than four quartiles."""
    if design.stratum_names:
        return design.stratum_names, design.strata.argmax(1)
    values = design.terms[:, 0] + design.centres[0]
    edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
    if edges[-1] == values.max():  # the highest value is then a stratum of its own
        edges = np.union1d(edges[:-1], values[values < edges[-1]].max())
    digits = 2 - math.floor(math.log10(np.diff([values.min(), *edges, values.max()])[1:].min()))
    spelt = [f"{edge:z.10g}" for edge in edges.round(digits)]
    names = [f"≤ {spelt[0]}", *(f"{low} to {high}" for low, high in pairwise(spelt)), f"> {spelt[-1]}"]
    return names, np.searchsorted(edges, values)


class _Fit(NamedTuple):
    """`inverse` is that of X′WX, and `spread` is X′R²X, with the residuals in R."""

    residual: Floats
    weights: Floats | None
    inverse: Floats
    spread: Floats


class Stratified:
    """`own` is the design of the exposure, which is part of the `whole` one if there are several.

    Samples are taken in `order`, which makes each stratum a run of them.
    """

    def __init__(self, whole: NullDesign, own: NullDesign, fit: NullFit, *, sandwich: bool) -> None:
        self._whole, self._own, self._fit, self._sandwich = whole, own, fit, sandwich
        self._names, strata = strata_of(own)
        self._indicators = strata[:, None] == np.arange(len(self._names))
        self.order = np.argsort(strata, kind="stable")
        self._runs = [slice(*ends) for ends in pairwise([0, *self._indicators.sum(0).cumsum()])]
        self._cases = None if fit.n_cases is None else fit.residual[self.order] > 0

    @cached_property
    def _x(self) -> Floats:
        return with_intercept(self._whole.columns[:, 1:], self._indicators[:, 1:].astype(float))[0][self.order]

    @cached_property
    def _linear_null(self) -> _Fit:
        inverse, residual = np.linalg.inv(np.dot(self._x.T, self._x)), self._fit.residual[self.order]
        residual = residual - self._x @ (inverse @ np.dot(residual, self._x))
        return _Fit(residual, None, inverse, weighted_gram(self._x, residual**2))

    @cached_property
    def _logistic_null(self) -> Floats:
        assert self._cases is not None
        return fit_logistic(self._x, self._cases).slopes

    @cached_property
    def _kinship(self) -> Floats:
        return kinship_term(self._whole.relatives, self._fit, self._indicators.astype(float))

    @cached_property
    def _centres(self) -> Floats:
        centres = self._sums(self._own.terms[None, self.order, 0]) / self._indicators.sum(0) + self._own.centres[0]
        return np.where(bool(self._own.stratum_names), np.nan, centres)

    def _sums(self, values: NDArray[Any]) -> Floats:
        return np.stack([values[:, run].sum(1) for run in self._runs], 1)

    def rows(self, values: Floats, *, allele_counts: bool) -> Iterator[list[dict[str, Any]]]:
        """For each variant of `values` [variants, samples in order], a row for each stratum."""
        is_called = ~np.isnan(values)
        z, counts = np.where(is_called, values, 0), self._sums(is_called)
        means = self._sums(z) / counts.clip(1)
        for run, mean in zip(self._runs, means.T, strict=True):
            np.subtract(z[:, run], mean[:, None], out=z[:, run], where=is_called[:, run])
        if self._cases is None:
            beta, se = self._estimates(z, self._linear_null)
            n_cases = np.full(counts.shape, None)
        else:
            beta, se = np.stack([self._by_logistic(*one, allele_counts) for one in zip(z, values, strict=True)], 1)
            n_cases = self._sums(is_called & self._cases)
        frequency = np.where((counts > 0) & allele_counts, means / 2, np.nan)
        columns: dict[str, Any] = {"stratum": self._names, "exposure_mean": self._centres}
        columns |= {"beta": beta, "standard_error": se, "ci_low": beta - Z_95 * se, "ci_high": beta + Z_95 * se}
        columns |= {"n": counts, "n_cases": n_cases, "effect_allele_frequency": frequency}
        listed = {name: np.broadcast_to(column, beta.shape).tolist() for name, column in columns.items()}
        for variant, log_p in enumerate(log_chi2_tails((beta / se) ** 2, 1).tolist()):
            yield [
                {name: column[variant][number] for name, column in listed.items()} | p_value_cells(own)
                for number, own in enumerate(log_p)
            ]

    def _by_logistic(self, z: Floats, values: Floats, allele_counts: bool) -> Floats:
        """[effects or errors, strata]. Where an allele has no case or no control, the effect has no finite estimate."""
        assert self._cases is not None
        apart = np.zeros((len(z), len(self._runs)))
        for own, run in zip(apart.T, self._runs, strict=True):
            is_called = ~np.isnan(values[run])
            classes = [values[run][is_called & (self._cases[run] == is_case)] for is_case in (False, True)]
            z[run] *= all(min(one.sum(), (2 - one).sum()) >= 0.5 if allele_counts else len(one) for one in classes)
            own[run] = z[run]
        sizes = np.sqrt(np.mean(apart**2, 0)).clip(1e-300)
        fit = fit_logistic(np.hstack([self._x, apart / sizes]), self._cases, self._logistic_null)
        weights, residual = fit.misfit * (1 - fit.misfit), np.where(self._cases, fit.misfit, -fit.misfit)
        inverse = np.linalg.pinv(weighted_gram(self._x, weights)).astype(float)
        se = self._estimates(z[None], _Fit(residual, weights, inverse, weighted_gram(self._x, residual**2)))[1][0]
        return np.where(np.isnan(se) | (not fit.converged), np.nan, [fit.slopes[-len(sizes) :] / sizes, se])

    def _moments(self, z: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        """Of Z, which has a variant's values in one stratum in each column: Z′WZ and Z′WX for each variant."""
        weighted = z if weights is None else z * weights
        squares = np.stack([np.vecdot(weighted[:, run], z[:, run]) for run in self._runs], 1)
        products = np.stack([np.dot(weighted[:, run], self._x[run]) for run in self._runs], 1)
        return squares[..., None] * np.eye(len(self._runs)), products

    def _estimates(self, z: Floats, fit: _Fit) -> tuple[Floats, Floats]:
        """One Newton step for z [variants, samples], and its errors."""
        squares, products = self._moments(z, fit.weights)
        slopes = products @ fit.inverse
        a = squares - slopes @ products.mT
        u = np.stack([np.dot(z[:, run], fit.residual[run]) for run in self._runs], 1)
        is_known = np.linalg.diagonal(a) > DEGENERATE * np.linalg.diagonal(squares)
        precision = np.linalg.pinv(a * is_known[:, None] * is_known[..., None], rcond=1e-10, hermitian=True)
        beta, middle = (precision @ u[..., None])[..., 0], a
        if self._sandwich:
            squares, products = self._moments(z, fit.residual**2)
            middle = squares - slopes @ products.mT - products @ slopes.mT + slopes @ fit.spread @ slopes.mT
        elif fit.weights is None:
            df = len(fit.residual) - self._x.shape[1] - is_known.sum(1)
            middle = a * ((fit.residual @ fit.residual - (u * beta).sum(1)) / df.clip(1))[:, None, None]
        if self._whole.relatives:
            middle = middle + a.sum((1, 2), keepdims=True) * self._kinship
        variance = np.linalg.diagonal(precision @ middle @ precision)
        return np.where(is_known, beta, np.nan), np.sqrt(np.where(is_known & (variance > 0), variance, np.nan))
