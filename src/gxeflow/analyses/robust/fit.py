"""One block's part of `robust`: each sample's genetic and G×E values, as the other samples predict them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gxeflow.analyses.driver import Equations
from gxeflow.analyses.regression import BlockFit, E, Options
from gxeflow.analyses.robust import ANALYSIS
from gxeflow.analyses.robust.estimation import MOST_LEVERAGE, NOISE_SAMPLES, SCALES, count_null_traits
from gxeflow.arrays import evenly_spaced, length, spans
from gxeflow.linalg.columns import count_observed, read
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.least_squares import Solution
from gxeflow.linalg.nested import Nested, nest, nest_with_ridge

SMALLEST_SHARE = 0.5
SIMULATION_SEED = 1
MOST_SIMULATED_AT_ONCE = 1024


def fit_leaving_one_out(equations: Equations, options: Options) -> BlockFit:
    """The targets [samples, traits × scales] are residuals on the fixed columns."""
    x, targets, design = equations.matrix.x, equations.targets, equations.design
    nested = _nest(x, equations.gram, options["ridge"])
    weights = _Weights.of(nested, torch.from_numpy(design.exposures[E]).to(x.workspace.device))
    inner, whole = (regression.solve(equations.b[:, :-1], targets) for regression in (nested.inner, nested.whole))
    fit = replace(_joint_fit(nested, whole, targets), left_out=int((~weights.used).sum()))
    if min(weights.shares) < SMALLEST_SHARE:
        return replace(fit, refusal=_refusal(nested, weights))

    # Each sample's r u is stored in float32. Dividing it by r's mean square keeps it in range, whatever the units.
    unit = targets.square().mean(0).clamp_min(1e-300)
    sums, products = _Sums(weights, targets.shape[1]), torch.empty((len(unit), 2, x.n_samples))
    for samples, main, both in _fitted(x, inner.coefficients, whole.coefficients, torch.float64):
        products[:, :, samples] = (sums.add(samples, targets[samples].T, main, both) / unit[:, None, None]).float()
    simulated_scores, simulated_variances = _simulate(
        nested, weights, targets / unit.sqrt(), count_null_traits(options)
    )
    by_target = {"score": sums.scores, "null_variance": sums.null_variances(), "products": products}
    by_target |= {"simulated_scores": simulated_scores, "simulated_variances": simulated_variances}
    n_traits = len(fit.r2)
    found = {name: values.unflatten(0, (n_traits, len(SCALES))).cpu().numpy() for name, values in by_target.items()}
    exposure = np.tile(_exposure_heritability(nested, design.exposure_columns[E]), (n_traits, 1))
    is_checked = np.full(n_traits, options["null_traits"] != 0)
    probe_sums = {} if equations.probes is None else _fit_probes(nested, weights, equations.probes)
    return replace(fit, sums=found | {"exposure": exposure, "is_checked": is_checked}, probe_sums=probe_sums)


def _nest(x: DesignMatrix, gram: Gram, ridge: float) -> Nested:
    assert ANALYSIS.exact_work is not None
    if not ridge:
        return nest(x, gram, exact_work=ANALYSIS.exact_work)
    # The ridge is for variants of variance 1 over their calls. X's have that over all samples, with divisor n − 1.
    of_variants = ridge * (x.n_samples - 1) / count_observed(x.terms[1]).clamp_min(1).to(x.workspace.device)
    penalties = torch.cat([of_variants.new_zeros(len(x.terms[0])), of_variants, of_variants])
    return nest_with_ridge(x, gram, penalties, exact_work=ANALYSIS.exact_work)


@dataclass(frozen=True, eq=False)
class _Weights:
    """What the estimator needs of the leverages. Pairs and rows are for G and for G×E.

    Attributes:
        used: [samples], those that the block does not fit almost exactly.
        shares: The shares of the samples, and of the exposure's variance, that those hold.
        odds: [2, samples], each term's own leverage over `free`.
        free: [2, samples], one less the leverage of the regression that ends with that term.
        factors: What makes up for the samples that are not used, and for the degrees of freedom that g takes.
        influence: [samples], how much each one's noise adds to the variance of the G×E score.
    """

    used: Tensor
    shares: tuple[float, float]
    odds: Tensor
    free: Tensor
    factors: tuple[float, float]
    influence: Tensor

    @classmethod
    def of(cls, nested: Nested, exposure: Tensor) -> "_Weights":
        free = 1 - nested.leverages.cumsum(0)[1:]
        used, own = free[1] > 1 - MOST_LEVERAGE, nested.leverages[1:]
        free = free.where(used, torch.inf)
        shares = float(used.double().mean()), float((used * exposure**2).mean())
        df, odds = len(used) - nested.ranks[0], own / free
        main, product = (1 / max(share, SMALLEST_SHARE) for share in shares)
        factors = main, product * df / max(1, df - nested.ranks[1])
        return cls(used, shares, odds, free, factors, used * own[1] * (1 + odds[1]))


class _Sums:
    """Σ r u and the sums behind its variance under the null, as [targets, 2] for G and G×E."""

    def __init__(self, weights: _Weights, n_targets: int) -> None:
        self._weights = weights
        self.scores, self._noise = weights.odds.new_zeros((2, n_targets, 2))

    def add(self, samples: slice, residuals: Tensor, main: Tensor, both: Tensor) -> Tensor:
        """From r, its fit on g and its fit on g and g∘e, each [targets, samples]. Returns r u [targets, 2, samples]."""
        weights = self._weights
        odds, used, rest = weights.odds[:, samples], weights.used[samples], residuals - main
        predicted = torch.stack([main - odds[0] * rest, both - main - odds[1] * (residuals - both)], dim=1)
        products = predicted.mul_(residuals[:, None]).mul_(odds.new_tensor(weights.factors)[:, None] * used)
        self.scores += products.sum(2)
        self._noise[:, 0] += residuals.square() @ odds[0]
        self._noise[:, 1] += rest.square_() @ (weights.influence[samples] / weights.free[0, samples])
        return products

    def null_variances(self) -> Tensor:
        weights = self._weights
        totals = torch.stack([weights.odds[0].sum(), weights.influence.sum()]).clamp_min(1e-300)
        return 2 * (totals.new_tensor(weights.factors) * self._noise) ** 2 / totals


def _fitted(
    design: DesignMatrix, inner: Tensor, whole: Tensor, dtype: torch.dtype
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """The fitted values of both regressions, in one pass."""
    padded = torch.nn.functional.pad(inner, (0, 0, 0, len(whole) - len(inner)))
    for samples, values in design.predict(torch.cat([padded, whole], dim=1), dtype):
        yield samples, values[: inner.shape[1]], values[inner.shape[1] :]


def _simulate(nested: Nested, weights: _Weights, targets: Tensor, count: int) -> Tensor:
    """Σ r u of G×E and its null variance, [2, targets, count], for each target with its signs drawn at random.

    Each sample keeps the size of its residual, so the noise varies with the exposure as the real trait's does.
    """
    design, n_targets = nested.whole.design, targets.shape[1]
    draws = np.random.default_rng(SIMULATION_SEED).integers(2, size=(count, design.n_samples), dtype=np.int8)
    signs, found = torch.from_numpy(2 * draws - 1).to(targets.device), targets.new_zeros((2, n_targets * count))
    if count == 0:
        return found.view(2, n_targets, 0)
    basis = read(design.terms[0], slice(0, design.n_samples), slice(0, nested.ranks[0])).to(targets.device)
    for run in _runs(design, n_targets * count):
        chosen = torch.arange(run.start, run.stop, device=targets.device)
        traits = targets.T[chosen // count].mul_(signs[chosen % count])
        traits -= (traits @ basis.T / design.n_samples) @ basis
        sums = _Sums(weights, length(run))
        for samples, main, both in _fitted_roughly(nested, traits):
            sums.add(samples, traits[:, samples], main, both)
        found[0, run], found[1, run] = sums.scores[:, 1], sums.null_variances()[:, 1]
    return found.view(2, n_targets, count)


def _fit_probes(nested: Nested, weights: _Weights, probes: Tensor) -> dict[str, NDArray[Any]]:
    """What `Calibration` needs. Each axis of length 2 but the first of `noise_squares` is for G and G×E.

    `scores` is [G, G×E or noise; probe; 2]. The noise probes also give their null variances [probe, 2], their r u
    [probe, 2, stored samples], and the sum of (r u)² [over all samples or the stored ones, 2].
    """
    design, count = nested.whole.design, len(probes) // 3
    scores, variances = weights.odds.new_zeros((2, len(probes), 2))
    stored = torch.tensor(evenly_spaced(design.n_samples, NOISE_SAMPLES), device=scores.device)
    noise_products, noise_squares = scores.new_zeros((count, 2, len(stored))), scores.new_zeros(2)
    for run in _runs(design, len(probes)):
        traits, sums = probes[run].to(scores.device), _Sums(weights, length(run))
        noise = slice(max(0, run.start - 2 * count), max(0, run.stop - 2 * count))
        for samples, main, both in _fitted_roughly(nested, traits):
            products = sums.add(samples, traits[:, samples], main, both)[length(run) - length(noise) :]
            noise_squares += products.square().sum((0, 2))
            inside = ((samples.start <= stored) & (stored < samples.stop)).nonzero()[:, 0]
            noise_products[noise, :, inside] = products[:, :, stored[inside] - samples.start]
        scores[run], variances[run] = sums.scores, sums.null_variances()
    found = {
        "scores": scores.view(3, count, 2),
        "noise_variances": variances[2 * count :],
        "noise_products": noise_products.float(),
        "noise_squares": torch.stack([noise_squares, noise_products.square().sum((0, 2))]),
    }
    return {name: values.cpu().numpy() for name, values in found.items()}


def _runs(design: DesignMatrix, n_traits: int) -> list[slice]:
    """Of simulated traits that fit the scratch memory together."""
    affordable = design.workspace.placement.tile_bytes // (16 * max(design.n_samples, 4 * design.n_columns))
    return spans(n_traits, max(1, min(MOST_SIMULATED_AT_ONCE, affordable)))


def _fitted_roughly(nested: Nested, traits: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Like `_fitted`, for traits [k, samples] of about unit size, in the precision of the leverages."""
    design = nested.whole.design
    b = design.project(traits.T, nested.dtype)
    inner, whole = nested.inner.inverse(b[: nested.inner.design.n_columns]), nested.whole.inverse(b)
    return _fitted(design, inner, whole, nested.dtype)


def _exposure_heritability(nested: Nested, column: int) -> tuple[float, float]:
    """The adjusted R² of e on g given the other nuisance columns, and its variance if there is none.

    That column has a mean square of 1, so A⁻¹'s diagonal entry is 1 / (1 − R²).
    """
    unit = nested.leverages.new_zeros((nested.inner.design.n_columns, 1))
    unit[column] = 1
    unexplained = 1 / float(nested.inner.inverse(unit)[column])
    df, rank = nested.inner.design.n_samples - nested.ranks[0] + 1, nested.ranks[1]
    return 1 - unexplained * df / (df - rank), 2 * rank / (df * (df - rank))


def _joint_fit(nested: Nested, solution: Solution, targets: Tensor) -> BlockFit:
    """Of each trait on its raw scale."""
    design, raw = nested.whole.design, slice(0, None, len(SCALES))
    terms = dict(zip(("G", "GxE"), design.term_spans[1:], strict=True))
    return BlockFit(
        n_samples=design.n_samples,
        columns=design.n_columns - nested.ranks[0],
        rank=min(round(sum(nested.ranks[1:])), max(0, design.n_samples - nested.ranks[0] - 1)),
        intercept=True,
        r2=(1 - solution.mean_square_error / targets.square().mean(0))[raw].clamp_min(0).cpu().numpy(),
        iterations=solution.iterations[raw].cpu().numpy(),
        residual=solution.relative_residual[raw].cpu().numpy(),
        coefficients={name: solution.coefficients[span, raw].cpu().numpy() for name, span in terms.items()},
        kept={name: solution.kept[span].cpu().numpy() for name, span in terms.items()},
        absorbed=nested.ranks[0] - 1,
    )


def _refusal(nested: Nested, weights: _Weights) -> str:
    n_variants, left_out = len(nested.whole.design.terms[1]), int((~weights.used).sum())
    if float(nested.leverages[0, ~weights.used].mean()) > SMALLEST_SHARE:  # the nuisance columns alone do most of it
        return (
            f"{left_out:,} of {len(weights.used):,} samples hold {1 - weights.shares[1]:.0%} of the exposure's "
            "variance, and its curve alone fits them almost exactly; look for outliers or missing-value codes in it"
        )
    # The samples that are fitted exactly are about as many as the columns that they have to themselves.
    smaller = max(1, math.floor(min(n_variants, left_out) / 2))
    return (
        f"key `block_size`: a block of {n_variants:,} variants fits {left_out:,} of {len(weights.used):,} samples "
        f"almost exactly, and those hold {1 - weights.shares[1]:.0%} of the exposure's variance; "
        f"use smaller blocks, such as `block_size: {smaller}`"
    )
