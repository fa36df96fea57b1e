"""The model without the variant, fitted once for each trait."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gxeflow.errors import ConvergenceError
from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Floats
from gxeflow.model.covariates import independent_columns
from gxeflow.model.transforms import is_binary

LOGISTIC_ITERATIONS = 50
SADDLEPOINT_BELOW = 0.1
CERTAIN = 1e-7  # a fitted probability this near to its outcome means that the sample is separated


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
    matrix = np.hstack(parts)
    kept = independent_columns(matrix)
    matrix = matrix[:, kept] - matrix[:, kept].mean(0)
    columns = np.hstack([np.ones((len(matrix), 1)), matrix / matrix.std(0)])
    return NullDesign(columns, ["(intercept)", *(names[j] for j in kept)], terms, groups, group_names, centres.tolist())


def fit_null(design: NullDesign, trait: Floats) -> NullFit:
    """Least squares, or logistic regression if the trait has two values, the higher being a case."""
    if is_binary(trait):
        return _logistic(design, (trait == trait.max()).astype(float))
    x, residual = design.columns, trait - trait.mean()
    normal = x.T @ x
    for _ in range(2):  # the second pass removes what rounding left of the first
        residual = residual - x @ np.linalg.solve(normal, x.T @ residual)
    return NullFit(residual, np.empty(0))


def _logistic(design: NullDesign, cases: Floats) -> NullFit:
    x, signs = design.columns, 2 * cases - 1
    slopes = np.zeros(x.shape[1])
    slopes[0] = np.log(cases.mean() / (1 - cases.mean()))

    def loss(candidate: Floats) -> float:
        return float(np.logaddexp(0, -signs * (x @ candidate)).sum())

    converged = False
    for _ in range(LOGISTIC_ITERATIONS):
        misfit = expit(-signs * (x @ slopes))
        residual, weights = signs * misfit, misfit * (1 - misfit)
        score = x.T @ residual
        step = np.linalg.lstsq(x.T @ (weights[:, None] * x), score, rcond=1e-14)[0]
        # Separated samples approach their outcome for ever, so with those a smaller gain must do.
        if converged := bool(score @ step < (1e-9 if misfit.min() < CERTAIN else 1e-18)):
            break
        before = loss(slopes)
        while loss(slopes + step) > before * (1 + 1e-12):
            step /= 2
        slopes += step

    separated, suspect = misfit < CERTAIN, design.names[1 + int(np.abs(slopes[1:]).argmax())]
    if not converged or separated[cases == 1].all() or separated[cases == 0].all():
        raise ConvergenceError(
            f"the logistic model has no solution within {LOGISTIC_ITERATIONS} iterations: {suspect!r} separates "
            f"cases from controls, predicting {int(separated.sum()):,} of {len(cases):,} samples exactly; remove it"
        )
    note = None
    if separated.any():
        note = f"{suspect!r} separates {int(separated.sum()):,} samples, which therefore add nothing to the scan"
    return NullFit(residual, np.maximum(weights, 1e-12), int(cases.sum()), note)
