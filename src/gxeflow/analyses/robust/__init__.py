"""`robust`: a leave-one-out estimator of G and G×E, after Kline, Saggio and Sølvsten, Econometrica 2020.

Each trait is cleared of the nuisance columns N [samples, k]: the covariates, the exposure e, their products, and a
spline in e. That gives r [samples], on the raw and on the rank scale. In each block of standardised genotypes
g [samples, variants], r is regressed on [N, g] and on [N, g, g∘e]. Each sample's leverage turns those fits into
predictions u of its G and its G×E value from the other samples alone, so that its own noise cannot pose as either:

    estimate = Σ over blocks and samples of r u, as a share of the trait's sum of squares after the covariates

This module states the design, prepares the traits and adds up the blocks. `fit.py` does the work in each block.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import scipy

from gxeflow.analyses.regression import (
    BlockAnalysis,
    BlockFit,
    Design,
    E,
    Effort,
    Estimate,
    Options,
    Outline,
    Size,
    Targets,
    Term,
    Totals,
)
from gxeflow.analyses.statistics import Observation, is_binary, log_normal_tail, rank_normal
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.variables import Context, with_intercept

if TYPE_CHECKING:
    from gxeflow.analyses.driver import Equations

SCALES = ("raw", "rank")
COMPONENTS = ("G", "GxE")
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_LEVERAGE = 0.95

NULL_LEVEL = 0.05
# A warning needs evidence that chance would give this rarely, so that a study of many traits is not flooded.
WARNING_P = 0.005
NOTABLE_HERITABILITY = 0.01


def outlines(context: Context, options: Options) -> list[Outline]:
    curved = 0 if is_binary(context.exposure) else 1 + len(KNOTS)
    size = Size(len(context.exposure), len(COMPONENTS), 2 * (1 + len(context.covariates.names)) + curved)
    return [Outline("joint", size, uses_exposure=True, uses_covariates=True)]


def design(model: str, context: Context, options: Options) -> Design:
    order = _order(context)
    return Design(
        terms=[Term("G"), Term("GxE", E)],
        order=order,
        exposures={E: _exposure(context)[order]},
        fixed=nuisance_basis(context)[order],
        exposure_columns={E: 1 + len(context.covariates.names)},
    )


def targets(traits: Floats, context: Context, options: Options) -> Targets:
    """A trait may have NaN, for samples that are then weighted away."""
    basis, observation = nuisance_basis(context), Observation(context)
    residuals, squares = np.zeros((2, traits.shape[1], len(SCALES), len(traits)))
    for index, trait in enumerate(traits.T):
        observed = ~np.isnan(trait)
        weights, values = observation.weights(observed)[:, None], np.zeros((len(trait), len(SCALES)))
        values[observed] = np.column_stack([trait[observed] - trait[observed].mean(), rank_normal(trait[observed])])
        residuals[index] = (weights * _residual(values, basis, weights)).T
        squares[index] = (weights * _residual(values, basis[:, : 1 + len(context.covariates.names)], weights) ** 2).T
    statistics = {"squares": squares[..., _order(context)], "unit": np.square(residuals).mean(2)}
    return Targets(residuals.reshape(-1, len(traits)).T, statistics)


def estimates(totals: Totals, statistics: Mapping[str, Floats]) -> list[list[Estimate]]:
    results = []
    for index, by_scale in enumerate(statistics["squares"]):
        sums = {name: values[index] for name, values in totals.sums.items()}
        sums["products"] = sums["products"] * statistics["unit"][index, :, None, None]
        shared_warnings = (*_leverage_warnings(totals), *_exposure_warnings(*sums["exposure"]))
        results.append(
            [
                _estimate(sums, squares, scale, component, shared_warnings)
                for scale, squares in enumerate(by_scale)
                for component in range(len(COMPONENTS))
            ]
        )
    return results


def effort(options: Options) -> Effort:
    """The leverages cost as much as another A."""
    return Effort(extra_grams=1, regressions=2, simulations=options["null_traits"], keeps_samples=True)


def _fit(equations: "Equations", options: Options) -> BlockFit:
    from gxeflow.analyses.robust.fit import fit_leaving_one_out

    return fit_leaving_one_out(equations, options)


ANALYSIS = BlockAnalysis(
    outlines,
    design,
    targets,
    estimates,
    fit=_fit,
    targets_per_trait=len(SCALES),
    exact_work=1e11,  # for the leverages too
    effort=effort,
    weights_gaps=lambda options: options["missing"] == "shared",
)


def nuisance_basis(context: Context) -> Floats:
    """Orthogonal columns of mean square 1 for [1, covariates, e, covariates × e, a spline in e], in that order."""
    e, covariates = _exposure(context), context.covariates.values - context.covariates.values.mean(0)
    columns = [covariates, e, covariates * e[:, None]]
    if not is_binary(context.exposure):
        # Given 1, e and e², the square above a knot and that below it are equivalent. The smaller is less collinear.
        sides = [(np.maximum(e - knot, 0) ** 2, np.minimum(e - knot, 0) ** 2) for knot in np.quantile(e, KNOTS)]
        columns += [e**2, *(min(pair, key=np.sum) for pair in sides)]
    return np.linalg.qr(with_intercept(np.column_stack(columns))[0])[0] * math.sqrt(len(e))


def _exposure(context: Context) -> Floats:
    return (context.exposure - context.exposure.mean()) / context.exposure.std()


def _order(context: Context) -> Integers:
    """Sorted, a binary exposure makes two runs of samples, in each of which A is an exact integer Gram."""
    return np.argsort(context.exposure, kind="stable")


def _residual(values: Floats, basis: Floats, weights: Floats) -> Floats:
    if (weights == 1).all():
        return values - basis @ (basis.T @ values) / len(basis)
    return values - basis @ np.linalg.lstsq(basis * np.sqrt(weights), values * np.sqrt(weights), rcond=1e-10)[0]


def _estimate(
    sums: Mapping[str, Floats], squares: Floats, scale: int, component: int, warnings: tuple[str, ...]
) -> Estimate:
    total, null_variance = float(squares.sum()), float(sums["null_variance"][scale, component])
    share = float(sums["score"][scale, component]) / total
    influence = 2 * sums["products"][scale, component] - share * squares
    se = math.sqrt(max(len(squares) * influence.var() - null_variance, null_variance)) / total
    log_p = log_normal_tail(share * total / math.sqrt(null_variance)) if null_variance > 0 else math.nan
    rejected = math.nan
    if COMPONENTS[component] == "GxE" and (n_simulated := sums["simulated_scores"].shape[1]):
        limits = scipy.special.ndtri(1 - NULL_LEVEL) * np.sqrt(sums["simulated_variances"][scale])
        count = int((sums["simulated_scores"][scale] > limits).sum())
        rejected = count / n_simulated
        if count and scipy.special.bdtrc(count - 1, n_simulated, NULL_LEVEL) < WARNING_P:
            warnings += (
                f"on the {SCALES[scale]} scale, {count} of {n_simulated} simulated traits without G×E had p < "
                f"{NULL_LEVEL}, so the test of G×E may be too liberal here; look for outliers",
            )
    return Estimate(COMPONENTS[component], SCALES[scale], share, se, log_p, rejected, warnings)


def _leverage_warnings(totals: Totals) -> list[str]:
    counts = [fit.left_out for fit in totals.fits["joint"] if fit.left_out]
    if not counts:
        return []
    return [
        f"{len(counts)} block(s) each leave out up to {max(counts):,} samples with a leverage of {MOST_LEVERAGE} or "
        "more, so the estimates rest on the others; smaller blocks or a higher qc.maf would keep them"
    ]


def _exposure_warnings(heritability: float, variance: float) -> list[str]:
    if heritability < NOTABLE_HERITABILITY or log_normal_tail(heritability / math.sqrt(variance)) > math.log(WARNING_P):
        return []
    return [
        f"the exposure is itself heritable: the variants explain about {heritability:.0%} of it. G is biased if the "
        "trait and the exposure share genetic causes, and G×E may then reflect interactions among variants"
    ]
