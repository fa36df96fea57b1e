"""`monsterlm`: the estimator of Di Scipio and others, Nature Communications 2023.

Each trait is rank-normalised, cleared of the covariates and of the exposure e [samples], and evened out across e.
That gives r [samples], of variance 1. In each block of standardised genotypes g [samples, variants], two models
are fitted apart:

    G:    r = g β + noise
    GxE:  r = rn(g∘e) γ + noise        for a binary e, g∘e is standardised in place of rn

A component's estimate is the sum of its blocks' adjusted R², scaled by the share of variance that e left.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from gxeflow.analyses.regression import (
    BlockAnalysis,
    BlockFit,
    Design,
    E,
    Estimate,
    Options,
    Outline,
    Size,
    Targets,
    Term,
    Totals,
)
from gxeflow.analyses.statistics import (
    Residualiser,
    adjusted_r2,
    average_ranks,
    f_test,
    is_binary,
    log_normal_tail,
    rank_normal,
    standardise,
)
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.variables import Context

EXPOSURE_BANDS = 20


def outlines(context: Context, options: Options) -> list[Outline]:
    n_samples, continuous = len(context.exposure), not is_binary(context.exposure)
    product = Outline("GxE", Size(n_samples, sorts_values=continuous), uses_exposure=True, uses_covariates=continuous)
    return [Outline("G", Size(n_samples)), product]


def design(model: str, context: Context, options: Options) -> Design:
    if model == "G":
        return Design([Term("G")], np.arange(len(context.exposure)))
    exposure = _Cleaner(context).exposure
    order = np.argsort(exposure, kind="stable")
    product = Term("GxE", E, "standardised" if is_binary(context.exposure) else "ranks")
    return Design([product], order, exposures={E: exposure[order]})


def targets(traits: Floats, context: Context, options: Options) -> Targets:
    clean, binary = _Cleaner(context), is_binary(context.exposure)
    without_exposure = Residualiser(clean.exposure[:, None])
    bands = _levels(clean.exposure) if binary else _bands(clean.exposure)
    prepared, exposure_r2 = np.empty_like(traits), np.empty(traits.shape[1])
    for index, trait in enumerate(traits.T):
        cleaned = clean(trait)
        residual = without_exposure(cleaned)
        exposure_r2[index] = 1 - residual.var() / cleaned.var()
        residual = rank_normal(residual)
        for band in bands:  # evens out the noise across the exposure
            residual[band] = (rank_normal if binary else standardise)(residual[band])
        prepared[:, index] = residual
    return Targets(prepared, {"exposure_r2": exposure_r2})


def estimates(totals: Totals, statistics: Mapping[str, Floats]) -> list[list[Estimate]]:
    n = totals.fits["G"][0].n_samples
    results = []
    for index, exposure_r2 in enumerate(statistics["exposure_r2"].tolist()):
        by_exposure = adjusted_r2(exposure_r2, n, 1)
        genetic = [_summed(model, totals.fits[model], index, 1 - by_exposure) for model in ("G", "GxE")]
        log_p = f_test(exposure_r2, n, 1, intercept=True)[1]
        results.append([*genetic, Estimate("E", "rank", by_exposure, log_p=log_p)])
    return results


ANALYSIS = BlockAnalysis(outlines, design, targets, estimates, r2_is_fitted_variance=True)


class _Cleaner:
    """Rank-normalises a variable, and does so again after removing any covariates."""

    def __init__(self, context: Context) -> None:
        self._residualise = Residualiser(context.covariates.values) if context.covariates.names else None
        self.exposure = standardise(context.exposure) if is_binary(context.exposure) else self(context.exposure)

    def __call__(self, values: Floats) -> Floats:
        scores = rank_normal(values)
        return rank_normal(self._residualise(scores)) if self._residualise else scores


def _levels(exposure: Floats) -> list[Integers]:
    return [np.flatnonzero(exposure == level) for level in (exposure.min(), exposure.max())]


def _bands(exposure: Floats) -> list[Integers]:
    """Group the samples by how far their exposure's quantile lies from the median, on either side."""
    quantile, width = average_ranks(exposure) / (len(exposure) + 1), 0.5 / EXPOSURE_BANDS
    bands = []
    for band in range(EXPOSURE_BANDS):
        outer, inner = band * width, (band + 1) * width
        inside = ((outer <= quantile) & (quantile < inner)) | ((1 - inner < quantile) & (quantile <= 1 - outer))
        bands.append(np.flatnonzero(inside))
    return [band for band in bands if len(band)]


def _summed(model: str, fits: Sequence[BlockFit], index: int, share: float) -> Estimate:
    total = variance = null_variance = 0.0
    for fit in fits:
        n, p = fit.n_samples, fit.rank
        if p > 0:
            adjusted = adjusted_r2(float(fit.r2[index]), n, p)
            weight = share * ((n - 1) / (n - p - 1)) ** 2
            total += share * adjusted
            variance += weight * r2_variance(adjusted, n, p)
            null_variance += weight * r2_variance(0, n, p)
    log_p = log_normal_tail(total / math.sqrt(null_variance)) if null_variance > 0 else math.nan
    # The formula for the variance turns negative where the estimate is far below zero.
    return Estimate(model, "rank", total, math.sqrt(variance) if variance > 0 else math.nan, log_p)


def r2_variance(true_r2: float, n: int, p: int) -> float:
    """The sampling variance of R² in a regression of n samples on p columns."""
    unexplained = (n - p - 1) * (1 - true_r2)
    mean = unexplained / (n - 1) * _hypergeometric(1, (n + 1) / 2, true_r2)
    mean_square = unexplained * (n - p + 1) * (1 - true_r2) / (n * n - 1) * _hypergeometric(2, (n + 3) / 2, true_r2)
    return mean_square - mean**2


def _hypergeometric(a: int, c: float, x: float) -> float:
    """The function ₂F₁(a, a; c; x). For large c SciPy can overflow, while the series is done within a few terms."""
    if c < 100 * max(1, abs(x)):
        return float(scipy.special.hyp2f1(a, a, c, x))
    k = np.arange(40)
    return float(1 + np.cumprod((a + k) ** 2 / ((c + k) * (k + 1)) * x).sum())
