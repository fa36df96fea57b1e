"""`joint`: G×E with several exposures at once, from the moments of marginal scores.

Each trait is cleared of the covariates, the exposures, all their pairwise products and a spline in each exposure,
which gives r. With z [samples, exposures] the whitened exposures, a variant has the scores S = z′(g∘r). `fit.py`
gives each block's

    M = Σ over its variants of w S S′, less the terms that pair a sample with itself

and what M would be for a unit of variance in each variant. Their ratio is V, the covariance of the variants'
interactions with z, summed over the genome. Its trace is all the G×E, its quadratic forms are each exposure's part,
and its leading eigenvector is the score that interacts most. Errors and probes are as in `partition`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from gxeflow.analyses import partition, robust
from gxeflow.analyses.regression import BlockFit, Design, E, Options, Outline, OwnTable, Size, Targets, Term
from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.statistics import (
    KNOTS,
    curve_terms,
    is_binary,
    jackknife_variance,
    log_normal_tail,
    weighted_gram,
)
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context, with_intercept
from gxeflow.errors import InputError
from gxeflow.genotypes.blocks import Split

if TYPE_CHECKING:
    from gxeflow.analyses.driver import Equations

COLUMNS = ("trait", "exposure", "part", "estimate", "se", "p_value", "weight", "neg_log_10_p_value", "n_samples")
MOST_MULTIPLIED_COVARIATES = 30  # beyond these, as with a covariate's many levels, they are not multiplied together
MOST_NUISANCE_COLUMNS = 5000
SMALLEST_FREE_SHARE = 1 / 3


def count_nuisance(n_exposures: int, n_covariates: int) -> int:
    """The most columns that a trait is cleared of."""
    among_covariates = (n_covariates <= MOST_MULTIPLIED_COVARIATES) * n_covariates * (n_covariates + 1) // 2
    return (
        1
        + n_covariates
        + among_covariates
        + n_exposures * (n_covariates + 1 + len(KNOTS))
        + math.comb(n_exposures + 1, 2)
    )


def objection(context: Context) -> str | None:
    count, n_samples = count_nuisance(len(context.exposures), len(context.covariates.names)), len(context.exposure)
    if count <= (most := min(MOST_NUISANCE_COLUMNS, n_samples // 2)):
        return None
    return (
        f"`joint` adjusts for the products of the exposures and the covariates, which make {count:,} columns; with "
        f"{n_samples:,} samples it takes {most:,}, so use fewer of either"
    )


def outlines(context: Context, options: Options) -> list[Outline]:
    size = Size(len(context.exposure), 1, 1 + len(context.covariates.names))
    return [Outline("G", size, uses_exposure=True, uses_covariates=True)]


def design(model: str, context: Context, options: Options) -> Design:
    """The design of `joint`, whose exposures are the whitened ones, z. The first is also `E`, for the probes."""
    basis, n_samples = _nuisance_basis(context), len(context.exposure)
    fixed, free = basis[:, : 1 + len(context.covariates.names)], 1 - np.square(basis).sum(1) / n_samples
    e, weighted = _standardised(context), fixed.T * free
    whiten = _roots(e)[1]
    z = (e - fixed @ np.linalg.lstsq(weighted @ fixed, weighted @ e)[0]) @ whiten  # or G would leak into G×E
    _require_free_samples(z, free, whiten, list(context.exposures))
    z = z @ np.linalg.inv(z.T @ (free[:, None] * z) / n_samples)  # restores what the projections take from the signal
    names = [E, *(f"{E}{number}" for number in range(2, z.shape[1] + 1))]
    exposures = dict(zip(names, np.ascontiguousarray(z.T), strict=True))
    return Design([Term("G")], np.arange(n_samples), exposures=exposures, fixed=np.ascontiguousarray(fixed))


def _require_free_samples(z: Floats, free: Floats, whiten: Floats, names: Sequence[str]) -> None:
    """Refuse an exposure whose samples the nuisance columns all but fit: its estimate would be divided by almost 0."""
    shares, directions = scipy.linalg.eigh(z.T @ (free[:, None] * z), z.T @ z)
    if shares[0] < SMALLEST_FREE_SHARE:
        loadings = np.abs(whiten @ directions[:, 0])
        named = [repr(name) for name, loading in zip(names, loadings, strict=True) if loading > loadings.max() / 2]
        what = f"the exposure {named[0]}" if len(named) == 1 else f"what tells {' and '.join(named)} apart"
        raise InputError(
            f"{what} rests on so few samples that the covariates' products with the exposures fit most of it; for "
            "`joint`, leave an exposure out, transform it, or use fewer covariates",
            place="key `exposures`",
        )


def targets(traits: Floats, context: Context, options: Options) -> Targets:
    roots = np.tile(_roots(_standardised(context)), (traits.shape[1], 1, 1, 1))
    return Targets(robust.shares(traits, context, _nuisance_basis(context)), {"roots": roots})


def split(context: Context, options: Options, block_size: int | None, n_variants: int) -> Split | None:
    """Choose the blocks' size as `robust` would for an ordinary exposure.

    No size is too large here, but a jackknife needs many blocks.
    """
    n_samples = len(context.exposure)
    size = block_size or robust.own_block_size(n_samples, n_variants, n_samples / 2)
    return Split(size, size)


def _standardised(context: Context) -> Floats:
    e = np.array(list(context.exposures.values())).T
    return (e - e.mean(0)) / e.std(0)


def _roots(e: Floats) -> Floats:
    """The square root of the exposures' correlations, and its inverse."""
    sizes, directions = np.linalg.eigh(e.T @ e / len(e))
    return np.array([(directions * sizes**power) @ directions.T for power in (0.5, -0.5)])


def _nuisance_basis(context: Context) -> Floats:
    """The nuisance columns, orthogonal and of mean square 1. The first span the intercept and the covariates."""
    e, covariates = _standardised(context), context.covariates.values - context.covariates.values.mean(0)
    factors, is_few = [*e.T.copy(), *covariates.T.copy()], covariates.shape[1] <= MOST_MULTIPLIED_COVARIATES
    pairs = combinations_with_replacement(range(len(factors)), 2)
    products = np.array([factors[one] * factors[other] for one, other in pairs if one < e.shape[1] or is_few]).T
    curves = [curve_terms(own)[:, 1:] for own in e.T if not is_binary(own)]
    basis = with_intercept(covariates, e, products, *curves)[0]
    for _ in range(2):  # Cholesky's QR, taken twice, is as exact as Householder's and several times as fast
        factor = np.linalg.cholesky(weighted_gram(basis, np.ones(len(basis))) / len(basis))
        basis = scipy.linalg.blas.dtrsm(1, factor, basis, side=1, lower=True, trans_a=1, overwrite_b=True)
    return basis


def _fit(equations: "Equations", options: Options) -> BlockFit:
    from gxeflow.analyses.joint.fit import take_moments

    return take_moments(equations)


def rows(
    moments: Mapping[str, Floats], statistics: Mapping[str, Floats], options: Options
) -> list[list[dict[str, Any]]]:
    expected, null, size = moments["units"].T
    counted = float(moments["probe_score"][0] * size.sum() / expected.sum()) if "probe_score" in moments else 1
    # LD across the borders, which the blocks do not see, raises the variance as it raises the scores.
    unit, spread, found = size.sum() / (counted if counted > 0 else math.nan), math.sqrt(max(1, counted)), []
    for index, roots in enumerate(statistics["roots"]):
        m = moments["scores"][:, index]
        noise = moments["noise"][0, index] * math.sqrt(max(0, null.sum())) * unit / expected.sum() * spread
        others = np.where(len(m) > 1, expected.sum() - expected, np.nan)[:, None, None]
        v, without = m.sum(0) * unit / expected.sum(), (m.sum(0) - m) * unit / others * spread
        found.append(_parts(v, without, noise, roots, options["exposures"]))
        found[-1][0]["warnings"] = [f"joint: {partition.UNCALIBRATED}"] if math.isnan(unit) else []
    return found


def _parts(v: Floats, without: Floats, noise: Floats, roots: Floats, names: Sequence[str]) -> list[dict[str, Any]]:
    """One trait's rows: its total G×E, and each exposure's part, alone and unique.

    `without` has V without each block. A quadratic form of `noise` is that form's standard error under the null.
    """

    def cells(form: Floats, null_se: float) -> dict[str, Any]:
        estimate, variance = float((form * v).sum()), jackknife_variance((form * without).sum((1, 2)))
        se = math.sqrt(np.fmax(variance, null_se**2))
        return {"estimate": estimate, "se": se} | p_value_cells(log_normal_tail(estimate / null_se))

    root, whiten = roots
    leading = np.linalg.eigh(v)[1][:, -1] if np.isfinite(v).all() else np.full(len(v), np.nan)
    weights = whiten @ leading * np.sign(max(root @ leading, key=abs))
    found = [{"exposure": None, "part": "total"} | cells(np.eye(len(v)), float(np.linalg.norm(noise)))]
    for name, weight, alone, unique in zip(names, weights, root, whiten, strict=True):
        for part, direction in {"alone": alone, "unique": unique / np.linalg.norm(unique)}.items():
            tested = cells(np.outer(direction, direction), direction @ noise @ direction)
            found.append({"exposure": name, "part": part, "weight": weight} | tested)
    return found


ANALYSIS = replace(
    partition.ANALYSIS,
    outlines=outlines,
    design=design,
    targets=targets,
    fit=_fit,
    split=split,
    objection=objection,
    table=OwnTable("exposures", COLUMNS, rows),
    models_of=None,
    joins_exposures=True,
    is_annotated=False,
)
