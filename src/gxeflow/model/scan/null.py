"""The model without the variant, fitted once for each trait."""

import math
from dataclasses import dataclass

import numpy as np

from gxeflow.errors import ConvergenceError
from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Flags, Floats
from gxeflow.model.covariates import with_intercept
from gxeflow.model.logistic import CERTAIN, ITERATION_LIMIT, fit_logistic
from gxeflow.model.transforms import is_binary

SADDLEPOINT_BELOW = 0.1
SADDLEPOINT_NOTE = (
    "under a tenth of the samples are in the rarer class, so the scan uses model errors with a saddlepoint correction"
)


@dataclass(frozen=True)
class NullDesign:
    """X with independent, standardised columns; the centred exposure terms; and the exposure's groups.

    All are [samples, columns]. A continuous exposure has one group, or two if one value holds most samples.
    """

    columns: Floats
    names: list[str]
    terms: Floats
    groups: Floats
    group_names: list[str]
    centres: list[float]

    @property
    def contrasts(self) -> list[str | None]:
        """A name for each of the exposure's terms, if it has several."""
        if self.terms.shape[1] == 1:
            return [None]
        return [f"{level} vs {self.group_names[0]}" for level in self.group_names[1:]]

    def typical_exposures(self) -> dict[str, Floats]:
        """The terms at each level, or at a low, a middle and a high value, under their names."""
        if self.group_names:
            return dict(zip(self.group_names, self.terms[self.groups.argmax(0)], strict=True))
        points = np.quantile(self.terms, [0.1, 0.5, 0.9], axis=0)
        if points[0] == points[2]:
            points = np.quantile(self.terms, [0, 0.5, 1], axis=0)
        digits = 2 - math.floor(math.log10(np.ptp(points)))
        values = (points[:, 0] + self.centres[0]).round(digits)
        return {f"{value:z.10g}": np.array([value - self.centres[0]]) for value in values}


@dataclass(frozen=True)
class NullFit:
    """`weights` is μ(1 − μ) for a binary trait and empty otherwise. `failure` says why there is no fit."""

    residual: Floats
    weights: Floats
    n_cases: int | None = None
    note: str | None = None
    failure: str | None = None

    @property
    def imbalanced(self) -> bool:
        n = len(self.residual)
        return self.n_cases is not None and min(self.n_cases, n - self.n_cases) < SADDLEPOINT_BELOW * n

    @property
    def notes(self) -> list[str]:
        return [note for note in (self.note, self.imbalanced and SADDLEPOINT_NOTE) if note]


def count_weights(null_columns: int, terms: int) -> int:
    """The most columns that one model adds to a scan's matrix of weights."""
    return 2 * (terms + 1) * (null_columns + 1) + (terms + 1) * (terms + 2) + 1


def null_design(context: Context, *, exposure_by_covariates: bool) -> NullDesign:
    exposure, name, covariates = context.exposure, context.exposure_name, context.covariates
    if context.exposure_levels or is_binary(exposure):
        values = np.unique(exposure)
        groups = (exposure[:, None] == values).astype(float)
        group_names = list(context.exposure_levels or context.binary_labels or (f"{value:g}" for value in values))
    elif 2 * (usual := exposure == np.median(exposure)).sum() > len(exposure):
        groups, group_names = np.column_stack([usual, ~usual]).astype(float), []
    else:
        groups, group_names = np.ones((len(exposure), 1)), []
    terms = groups[:, 1:] if context.exposure_levels else exposure[:, None]
    term_names = [f"{name}={level}" for level in group_names[1:]] if context.exposure_levels else [name]
    centres = terms.mean(0)
    terms = terms - centres

    adjusted = covariates.values - covariates.values.mean(0)
    parts, names = [terms, adjusted], [*term_names, *covariates.names]
    for term, term_name in zip(terms.T, term_names, strict=True) if exposure_by_covariates else ():
        parts.append(adjusted * term[:, None])
        names += [f"{covariate} × {term_name}" for covariate in covariates.names]
    columns, kept = with_intercept(np.hstack(parts))
    return NullDesign(columns, ["(intercept)", *(names[j] for j in kept)], terms, groups, group_names, centres.tolist())


def fit_null(design: NullDesign, trait: Floats) -> NullFit:
    """Least squares, or logistic regression if the trait has two values, the higher being a case."""
    if is_binary(trait):
        return _logistic(design, trait == trait.max())
    x, residual = design.columns, trait - trait.mean()
    normal = x.T @ x
    for _ in range(2):  # the second pass removes what rounding left of the first
        residual = residual - x @ np.linalg.solve(normal, x.T @ residual)
    return NullFit(residual, np.empty(0))


def _logistic(design: NullDesign, cases: Flags) -> NullFit:
    fit = fit_logistic(design.columns, cases)
    separated, suspect = fit.misfit < CERTAIN, design.names[1 + int(np.abs(fit.slopes[1:]).argmax())]
    if not fit.converged or separated[cases].all() or separated[~cases].all():
        raise ConvergenceError(
            f"the logistic model has no solution within {ITERATION_LIMIT} iterations: {suspect!r} separates "
            f"cases from controls, predicting {int(separated.sum()):,} of {len(cases):,} samples exactly; remove it"
        )
    note = None
    if separated.any():
        note = f"{suspect!r} separates {int(separated.sum()):,} samples, which therefore add nothing to the scan"
    weights = np.maximum(fit.misfit * (1 - fit.misfit), 1e-12)
    return NullFit(np.where(cases, fit.misfit, -fit.misfit), weights, int(cases.sum()), note)
