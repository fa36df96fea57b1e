"""A lead variant's effect in each category or quartile of the exposure.

    link(mean of y) = X α + S δ + Σ (g∘sₖ) βₖ

X is the scan's null design, and S has an indicator sₖ for each stratum. So the covariates are shared, as in the scan,
while the variant's effect is free in each stratum and need not follow a line.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gxeflow.analyses.rows import Z_95, p_value_cells
from gxeflow.analyses.scan import NullDesign, NullFit, kinship_term
from gxeflow.analyses.statistics import fit_logistic, log_chi2_tails, weighted_gram
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.variables import with_intercept

EFFECT_COLUMNS = (
    *("trait", "exposure", "id", "chromosome", "base_pair_location", "effect_allele", "other_allele", "stratum"),
    *("exposure_mean", "beta", "standard_error", "ci_low", "ci_high", "p_value", "neg_log_10_p_value"),
    *("n", "n_cases", "effect_allele_frequency"),
)
DEGENERATE = 1e-7  # of a column's variance, left by the others


def strata_of(design: NullDesign) -> tuple[list[str], Flags]:
    """Names, and [strata, samples]. Equal values stay together, so there may be fewer than four quartiles."""
    if design.stratum_names:
        return design.stratum_names, design.strata.T > 0
    values = design.terms[:, 0] + design.centres[0]
    edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
    if edges[-1] == values.max():  # the highest value is then a stratum of its own
        edges = np.union1d(edges[:-1], values[values < edges[-1]].max())
    digits = 2 - math.floor(math.log10(np.diff([values.min(), *edges, values.max()])[1:].min()))
    spelt = [f"{edge:z.10g}" for edge in edges.round(digits)]
    names = [f"≤ {spelt[0]}", *(f"{low} to {high}" for low, high in pairwise(spelt)), f"> {spelt[-1]}"]
    return names, np.searchsorted(edges, values) == np.arange(len(names))[:, None]


class Stratified:
    """`own` is the design of the exposure, which is part of the `whole` one if there are several."""

    def __init__(self, whole: NullDesign, own: NullDesign, fit: NullFit, *, sandwich: bool) -> None:
        self._whole, self._own, self._fit, self._sandwich = whole, own, fit, sandwich
        self._names, self._strata = strata_of(own)
        self._cases = None if fit.n_cases is None else fit.residual > 0

    @cached_property
    def _x(self) -> Floats:
        return with_intercept(self._whole.columns[:, 1:], self._strata[1:].T.astype(float))[0]

    @cached_property
    def _linear_null(self) -> tuple[Floats, Floats]:
        """The inverse of X′X, and the residual."""
        inverse, residual = np.linalg.inv(np.dot(self._x.T, self._x)), self._fit.residual
        return inverse, residual - self._x @ (inverse @ np.dot(residual, self._x))

    @cached_property
    def _logistic_null(self) -> Floats:
        return fit_logistic(self._x, self._fit.residual > 0).slopes

    @cached_property
    def _kinship(self) -> Floats:
        return kinship_term(self._whole.relatives, self._fit, self._strata.T.astype(float))

    def rows(self, values: Floats, *, allele_counts: bool) -> Iterator[list[dict[str, Any]]]:
        """For each variant of `values` [variants, samples], a row for each stratum."""
        is_called, strata = ~np.isnan(values), self._strata.T.astype(float)
        counts = is_called @ strata
        means = np.nan_to_num(values) @ strata / counts.clip(1)
        z = np.nan_to_num(values - means @ strata.T)[:, None] * self._strata
        if self._cases is None:
            beta, se = self._estimates(z, *self._linear_null)
            n_cases = np.full(counts.shape, None)
        else:
            beta, se = np.stack([self._by_logistic(*one, allele_counts) for one in zip(z, values, strict=True)], 1)
            n_cases = ((is_called & self._cases) @ strata).astype(int)
        frequency = np.where((counts > 0) & allele_counts, means / 2, np.nan)
        centres = self._own.terms[:, 0] @ strata / strata.sum(0) + self._own.centres[0]
        columns: dict[str, Any] = {"stratum": self._names}
        columns |= {"exposure_mean": np.where(self._own.terms.shape[1] == 1, centres, np.nan)}
        columns |= {"beta": beta, "standard_error": se, "ci_low": beta - Z_95 * se, "ci_high": beta + Z_95 * se}
        columns |= {"n": counts.astype(int), "n_cases": n_cases, "effect_allele_frequency": frequency}
        listed = {name: np.broadcast_to(column, beta.shape).tolist() for name, column in columns.items()}
        for variant, log_p in enumerate(log_chi2_tails((beta / se) ** 2, 1).tolist()):
            yield [
                {name: column[variant][number] for name, column in listed.items()} | p_value_cells(own)
                for number, own in enumerate(log_p)
            ]

    def _by_logistic(self, z: Floats, values: Floats, allele_counts: bool) -> Floats:
        """[effects or errors, strata]. Where an allele has no case or no control, the effect has no finite estimate."""
        assert self._cases is not None
        for own, stratum in zip(z, self._strata, strict=True):
            classes = [values[stratum & (self._cases == is_case) & ~np.isnan(values)] for is_case in (False, True)]
            own *= all(min(one.sum(), (2 - one).sum()) >= 0.5 if allele_counts else len(one) for one in classes)
        sizes = np.sqrt(np.mean(z**2, 1, keepdims=True)).clip(1e-300)
        fit = fit_logistic(np.vstack([self._x.T, z / sizes]).T, self._cases, self._logistic_null)
        weights, residual = fit.misfit * (1 - fit.misfit), np.where(self._cases, fit.misfit, -fit.misfit)
        inverse = np.linalg.pinv(weighted_gram(self._x, weights)).astype(float)
        se = self._estimates(z[None], inverse, residual, weights)[1][0]
        return np.where(np.isnan(se) | (not fit.converged), np.nan, [fit.slopes[-len(z) :] / sizes[:, 0], se])

    def _estimates(
        self, z: Floats, inverse: Floats, residual: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """One Newton step for z [variants, strata, samples], and its errors. `inverse` is that of X′WX."""
        x, flat = self._x, z.reshape(-1, z.shape[2])
        weighted = flat if weights is None else flat * weights
        sizes = np.einsum("ij,ij->i", flat, weighted).reshape(z.shape[:2])
        left = (flat - weighted @ x @ inverse @ x.T).reshape(z.shape)
        a, u = (left if weights is None else left * weights) @ left.mT, left @ residual
        is_known = a.diagonal(axis1=1, axis2=2) > DEGENERATE * sizes
        precision = np.linalg.pinv(a * is_known[:, None] * is_known[..., None], hermitian=True)
        beta, middle = (precision @ u[..., None])[..., 0], a
        if self._sandwich:
            middle = (left * residual**2) @ left.mT
        elif weights is None:
            df = len(residual) - x.shape[1] - is_known.sum(1)
            middle = a * ((residual @ residual - (u * beta).sum(1)) / df.clip(1))[:, None, None]
        if self._whole.relatives:
            middle = middle + a.sum((1, 2), keepdims=True) * self._kinship
        variance = (precision @ middle @ precision).diagonal(axis1=1, axis2=2)
        return np.where(is_known, beta, np.nan), np.sqrt(np.where(is_known & (variance > 0), variance, np.nan))
