"""One block's part of `robust`: each sample's genetic and G×E values, as the other samples predict them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gxeflow.analyses.driver import Equations, exact_work_of
from gxeflow.analyses.regression import PREDICTIONS, BlockFit, E, Options, on_host
from gxeflow.analyses.robust import ANALYSIS, MEAN_PENALTY, TARGETS, USUAL_RIDGE
from gxeflow.analyses.robust.estimation import NOISE_SAMPLES, SCALES, count_null_traits
from gxeflow.analyses.robust.odds import SMALLEST_SHARE, Weights, times_family
from gxeflow.analyses.robust.rival_sums import rival_columns, take_rival_sums
from gxeflow.arrays import Floats, Integers, evenly_spaced, length, spans
from gxeflow.linalg.columns import count_observed, read
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.groups import Groups
from gxeflow.linalg.least_squares import Solution
from gxeflow.linalg.nested import Nested, nest

SIMULATION_SEED = 1
MOST_SIMULATED_AT_ONCE = 1024


class _Targets(NamedTuple):
    """The residuals [traits × scales, samples] at unit size, their mean squares, and the columns for the verdicts.

    Low precision, and each sample's r u in float32, need that size, whatever the traits' units.
    """

    unit: Tensor
    scaled: Tensor
    further: Tensor

    @classmethod
    def of(cls, equations: Equations, dtype: torch.dtype) -> "_Targets":
        residuals = _by_scale(equations.targets)
        unit = residuals.square().mean(0).clamp_min(1e-300)
        scaled = (residuals / unit.sqrt()).T.to(dtype).contiguous()
        further = equations.targets.T.unflatten(0, (-1, len(TARGETS)))[:, len(SCALES) :].to(dtype)
        return cls(unit, scaled, rival_columns(equations, further, scaled[:: len(SCALES)]))


def _by_scale(columns: Tensor) -> Tensor:
    """Keep the first of each trait's `TARGETS`, which are its residuals on the fixed columns."""
    return columns.unflatten(1, (-1, len(TARGETS)))[:, :, : len(SCALES)].permute(1, 2, 0).flatten(0, 1).T


def fit_leaving_one_out(equations: Equations, options: Options) -> BlockFit:
    """Fit one block, and sum r u over its samples."""
    design, balance = equations.design, equations.variants.penalties
    ridge = options["ridge"] if balance is None else options["ridge"] * MEAN_PENALTY / USUAL_RIDGE * balance
    nested = _nest(equations.matrix.x, equations.gram, Groups(len(design.order), design.family_counts), ridge)
    x, dtype = nested.whole.design, nested.dtype
    weights = Weights.of(nested, equations.constants.exposures[E].to(x.workspace.device))
    unit, scaled, further = equations.once(_wide(dtype), partial(_Targets.of, equations, _wide(dtype)))
    size = unit.sqrt()
    b = x.project(scaled.T, dtype) * size if equations.stored_b is None else _by_scale(equations.b[:, :-1])
    inner, whole = (regression.solve(b, unit) for regression in (nested.inner, nested.whole))
    fit = replace(_joint_fit(nested, whole, unit, _wide(dtype)), left_out=int((~weights.used).sum()))
    if min(weights.shares) < SMALLEST_SHARE:
        return replace(fit, refusal=_refusal(nested, weights))

    # A small study keeps every digit, so that it does not matter where its blocks are added up.
    kept = scaled.dtype if x.n_samples <= NOISE_SAMPLES else torch.float32
    sums, products = (
        _Sums(weights, len(unit), scaled.dtype),
        scaled.new_empty((len(unit), 2, x.n_samples), dtype=kept),
    )
    for samples, main, both in _fitted(nested, inner.coefficients / size, whole.coefficients / size, dtype):
        products[:, :, samples] = sums.add(samples, scaled[:, samples], main, both)
    simulated_scores, simulated_variances = _simulate(nested, weights, scaled, count_null_traits(options))
    by_target = {"score": sums.scores * unit[:, None], "null_variance": sums.null_variances() * unit[:, None] ** 2}
    by_target |= {"simulated_scores": simulated_scores, "simulated_variances": simulated_variances}
    n_traits = len(fit.r2)
    found: dict[str, Any] = on_host({name: values.unflatten(0, (n_traits, -1)) for name, values in by_target.items()})
    found |= {"products": products.unflatten(0, (n_traits, len(SCALES)))}
    if scale := options.get("predicted_scale"):
        own = slice(SCALES.index(scale), None, len(SCALES))
        found[PREDICTIONS] = _predictions(products[own].float(), scaled[own], nested)
    found |= on_host(take_rival_sums(equations, nested, weights, further))
    is_checked = np.full(n_traits, options["null_traits"] != 0)
    probe_sums = {} if equations.probes is None else _fit_probes(nested, weights, equations.probes)
    return replace(fit, sums=found | {"is_checked": is_checked}, probe_sums=probe_sums)


def _predictions(products: Tensor, residuals: Tensor, nested: Nested) -> Tensor:
    """The block's predictions [traits, 4, samples] for the scan, from r u [traits, 2, samples].

    They are u, and u times the block's Σ r u for each degree of freedom.

    A sample's r enters Σ r u through its own term and as much again through the others' u. Its weight has neither,
    and no divisor that depends on r, or a small block would give its noise away.
    """
    values = torch.where(residuals[:, None] == 0, 0, products / residuals[:, None].float())
    own = products.clone()
    for run in nested.groups.runs:
        run.of(own).copy_(run.of(products).sum(-1, keepdim=True))
    weights = (products.sum(2, keepdim=True) - 2 * own) / products.new_tensor(nested.ranks[1:]).clamp_min(1)[:, None]
    return torch.cat([values, weights * values], dim=1)


def _wide(dtype: torch.dtype) -> torch.dtype:
    """The type in which products of `dtype` are summed: float32 at least."""
    return torch.promote_types(dtype, torch.float32)


def _nest(x: DesignMatrix, gram: Gram, families: Groups, ridge: Floats | float) -> Nested:
    # The ridge is for variants of variance 1 over their calls. X's have that over all samples, with divisor n − 1.
    of_variants = (x.n_samples - 1) / count_observed(x.terms[1]).clamp_min(1).to(x.workspace.device)
    of_variants *= of_variants.new_tensor(ridge)
    penalties = torch.cat([of_variants.new_zeros(len(x.terms[0])), of_variants, of_variants])
    return nest(x, gram, families, penalties, exact_work=exact_work_of(ANALYSIS, x.n_samples))


class _Sums:
    """Accumulates Σ r u and the sums behind its variance under the null, as [targets, 2] for G and G×E."""

    def __init__(self, weights: Weights, n_targets: int, dtype: torch.dtype) -> None:
        self._weights = weights
        self.scores, self._noise = weights.odds.new_zeros((2, n_targets, 2))
        factors = weights.odds.new_tensor(weights.factors)[:, None] * weights.used
        self._by_sample = torch.cat([weights.odds, factors, (weights.influence / weights.free[0])[None]]).to(dtype)
        self._family_odds = {size: odds.to(dtype) for size, odds in weights.family_odds.items()}

    def add(self, samples: slice, residuals: Tensor, main: Tensor, both: Tensor) -> Tensor:
        """Add some samples to the sums, and return their r u [targets, 2, samples].

        The arguments are r, its fit on g, and its fit on g and g∘e, each [targets, samples].
        """
        odds, factors, influence = self._by_sample[:, samples].split(2)
        rest, products = residuals - main, residuals.new_empty((len(residuals), 2, length(samples)))
        torch.addcmul(main, odds[0], rest, value=-1, out=products[:, 0])
        torch.addcmul(both - main, odds[1], residuals - both, value=-1, out=products[:, 1])
        for run in self._weights.families.within(samples):
            of_g, of_product = self._family_odds[run.size][:, run.numbers]
            own, left, fitted = (run.of(part, samples.start) for part in (residuals, rest, both))
            run.of(products[:, 0], samples.start).sub_(times_family(of_g, left))
            run.of(products[:, 1], samples.start).sub_(times_family(of_product, own - fitted))
            self._noise[:, 0] += (own * times_family(of_g, own)).sum((1, 2))
            self._noise[:, 1] += (left * times_family(of_product, left)).sum((1, 2))
        self.scores += products.mul_(residuals[:, None]).mul_(factors).sum(2)
        self._noise[:, 0] += residuals.square() @ odds[0]
        self._noise[:, 1] += rest.square_() @ influence[0]
        return products

    def null_variances(self) -> Tensor:
        totals = self._weights.traces.clamp_min(1e-300)
        return 2 * (totals.new_tensor(self._weights.factors) * self._noise) ** 2 / totals


def _fitted(nested: Nested, inner: Tensor, whole: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """The fitted values of both regressions, in one pass."""
    padded = torch.nn.functional.pad(inner, (0, 0, 0, len(whole) - len(inner)))
    for samples, values in nested.groups.unparted(
        nested.whole.design.predict(torch.cat([padded, whole], dim=1), dtype)
    ):
        yield samples, values[: inner.shape[1]], values[inner.shape[1] :]


def _simulate(nested: Nested, weights: Weights, targets: Tensor, count: int) -> Tensor:
    """Fit each row of `targets` with random signs, for G×E's Σ r u and null variance [2, targets, count].

    Each sample keeps the size of its residual, so the noise varies with the exposure as the real trait's does. A
    family has one sign, and so keeps what its members share.
    """
    design, n_targets = nested.whole.design, len(targets)
    if count == 0:
        return weights.odds.new_zeros((2, n_targets, 0))
    draws = np.random.default_rng(SIMULATION_SEED).integers(2, size=(count, design.n_samples), dtype=np.int8)
    if (families := nested.groups).runs:
        draws = draws[:, np.repeat(families.borders[:-1], np.diff(families.borders))]
    signs, found = torch.from_numpy(2 * draws - 1).to(targets.device), weights.odds.new_zeros((2, n_targets * count))
    basis = read(design.terms[0], slice(0, design.n_samples), slice(0, nested.ranks[0])).to(targets.device)
    for run in _runs(design, n_targets * count):
        chosen = torch.arange(run.start, run.stop, device=targets.device)
        traits = targets[chosen // count].double().mul_(signs[chosen % count])
        traits -= (traits @ basis.T / design.n_samples) @ basis
        traits, sums = traits.to(_wide(nested.dtype)), _Sums(weights, length(run), _wide(nested.dtype))
        for samples, main, both in _fitted_roughly(nested, traits):
            sums.add(samples, traits[:, samples], main, both)
        found[0, run], found[1, run] = sums.scores[:, 1], sums.null_variances()[:, 1]
    return found.view(2, n_targets, count)


def _fit_probes(nested: Nested, weights: Weights, probes: Tensor) -> dict[str, NDArray[Any]]:
    """Fit the probes, and return the sums that `Calibration` needs.

    Each axis of length 2 but the first of `noise_squares` is for G and G×E.

    `scores` is [G, G×E or noise; probe; 2]. The noise probes also give their null variances [probe, 2], their r u
    [probe, 2, stored samples], and the sum of (r u)² [over all samples or the stored ones, 2].
    """
    design, count = nested.whole.design, len(probes) // 3
    scores, variances = weights.odds.new_zeros((2, len(probes), 2))
    places = _stored_samples(design.n_samples)
    stored, dtype = torch.from_numpy(places).to(scores.device, non_blocking=True), _wide(nested.dtype)
    noise_products, noise_squares = scores.new_zeros((count, 2, len(stored))), scores.new_zeros(2)
    for run in _runs(design, len(probes)):
        traits, sums = probes[run].to(scores.device, dtype), _Sums(weights, length(run), dtype)
        noise = slice(max(0, run.start - 2 * count), max(0, run.stop - 2 * count))
        for samples, main, both in _fitted_roughly(nested, traits):
            products = sums.add(samples, traits[:, samples], main, both)[length(run) - length(noise) :]
            noise_squares += products.square().sum((0, 2))
            inside = slice(*np.searchsorted(places, [samples.start, samples.stop]).tolist())
            noise_products[noise, :, inside] = products[:, :, stored[inside] - samples.start]
        scores[run], variances[run] = sums.scores, sums.null_variances()
    found = {
        "scores": scores.view(3, count, 2),
        "noise_variances": variances[2 * count :],
        "noise_products": noise_products.float(),
        "noise_squares": torch.stack([noise_squares, noise_products.square().sum((0, 2))]),
    }
    return {name: values.cpu().numpy() for name, values in found.items()}


@cache
def _stored_samples(n_samples: int) -> Integers:
    return np.array(evenly_spaced(n_samples, NOISE_SAMPLES))


def _runs(design: DesignMatrix, n_traits: int) -> list[slice]:
    """Cut the simulated traits into runs that fit the scratch memory."""
    affordable = design.workspace.placement.tile_bytes // (16 * max(design.n_samples, 4 * design.n_columns))
    return spans(n_traits, max(1, min(MOST_SIMULATED_AT_ONCE, affordable)))


def _fitted_roughly(nested: Nested, traits: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Fit traits [k, samples] of about unit size in the leverages' precision, and yield what `_fitted` does."""
    design = nested.whole.design
    b = design.project(traits.T, nested.dtype)
    inner, whole = nested.inner.factor.solve(b[: nested.inner.design.n_columns]), nested.whole.factor.solve(b)
    return _fitted(nested, inner, whole, nested.dtype)


def _joint_fit(nested: Nested, solution: Solution, mean_squares: Tensor, dtype: torch.dtype) -> BlockFit:
    """The regression on g and g∘e as a `BlockFit`, for each trait's raw scale. Coefficients are kept in `dtype`."""
    design, raw = nested.whole.design, slice(0, None, len(SCALES))
    terms = dict(zip(("G", "GxE"), design.term_spans[1:], strict=True))
    return BlockFit(
        n_samples=design.n_samples,
        columns=design.n_columns - nested.ranks[0],
        rank=min(round(sum(nested.ranks[1:])), max(0, design.n_samples - nested.ranks[0] - 1)),
        intercept=True,
        r2=(1 - solution.mean_square_error / mean_squares)[raw].clamp_min(0).cpu().numpy(),
        iterations=solution.iterations[raw].cpu().numpy(),
        residual=solution.relative_residual[raw].cpu().numpy(),
        coefficients={name: solution.coefficients[span, raw].to(dtype).cpu().numpy() for name, span in terms.items()},
        kept={name: solution.kept[span].cpu().numpy() for name, span in terms.items()},
        absorbed=nested.ranks[0] - 1,
    )


def _refusal(nested: Nested, weights: Weights) -> str:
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
