"""One block's sums for a pair's verdict: how far the variants predict a few further columns of each trait.

Only the regression on g is used. `findings.py` says what the columns are, and what their products mean.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.driver import Equations
from gxeflow.analyses.regression import E
from gxeflow.analyses.robust.findings import N_BINS, Fitted
from gxeflow.analyses.robust.odds import Odds, Weights
from gxeflow.arrays import spans
from gxeflow.linalg.kernels import row_products
from gxeflow.linalg.nested import Nested, group_products

ENTRIES_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 25}  # of traits × samples
BYTES_FOR_AN_ENTRY = 90
N_LATENT, N_OWN = 2, 4  # of a trait's columns: those on the latent scale, and all but the exposure


class _Predicted(NamedTuple):
    """Columns [traits, k, samples] with their leave-one-out predictions, and their sums [traits, k, k] of noise."""

    columns: Tensor
    predictions: Tensor
    noise: Tensor

    @classmethod
    def of(cls, columns: Tensor, fitted: Tensor, odds: Odds) -> "_Predicted":
        own = odds.times(columns)
        return cls(
            columns,
            odds.times(fitted).add_(fitted).sub_(own).mul_(odds.factors),
            row_products(columns, own) * odds.unit,
        )

    def sums(self) -> tuple[Tensor, Tensor]:
        """Give S [traits, k, k], and the [traits, k, k, k, k] whose form in v is the variance of v′Sv in mere noise."""
        products = row_products(self.columns, self.predictions)
        return (products + products.mT) / 2, 2 * self.noise[:, :, :, None, None] * self.noise[:, None, None]


def rival_columns(equations: Equations, further: Tensor, residual: Tensor) -> Tensor:
    """Give each trait's own columns in turn and then the exposure, as [columns, samples].

    `further` [traits, 3, samples] has the `TARGETS` after the scales, and `residual` the raw one at unit size.
    """
    fixed, (n_traits, _, n_samples) = equations.constants.fixed.to(further), further.shape
    flat, n_plain = further.new_empty((N_OWN * n_traits + 1, n_samples)), equations.design.exposure_columns[E]
    flat[-1], columns = fixed[n_plain], flat[:-1].view(n_traits, N_OWN, n_samples)
    for place, own in enumerate((*further.unbind(1), residual * fixed[n_plain])):
        basis = fixed if place < N_LATENT else fixed[:n_plain]
        torch.sub(own, (own @ basis.T / n_samples) @ basis, out=columns[:, place])
    return flat


def take_rival_sums(equations: Equations, nested: Nested, weights: Weights, flat: Tensor) -> dict[str, Tensor]:
    """`flat` is as `rival_columns` made it."""
    design, factor, n_traits = nested.inner.design, nested.inner.factor, len(flat) // N_OWN
    fixed, n_plain, n_samples = (
        equations.constants.fixed.to(flat),
        equations.design.exposure_columns[E],
        design.n_samples,
    )
    of_exposure, columns = slice(n_plain, len(fixed)), flat[:-1].view(n_traits, N_OWN, n_samples)
    b = design.project(flat.T, nested.dtype)

    # Leaving the exposure's columns out of the regression takes V V′ / n from its hat matrix, for V = X W.
    units = torch.eye(design.n_columns, len(fixed), dtype=b.dtype, device=b.device)
    inverse = factor.solve(units[:, of_exposure])
    root = torch.linalg.cholesky_ex(inverse[of_exposure]).L
    directions = torch.linalg.solve_triangular(root, inverse.T, upper=False).T
    loadings = directions.T @ b
    coefficients = torch.cat([factor.solve(b) - directions @ loadings, directions], 1)
    fitted = design.predict_all(coefficients, nested.dtype)
    lost, own_fitted = fitted[len(flat) :], fitted[: len(flat) - 1].unflatten(0, columns.shape[:2])
    restoring = loadings.T[:-1].view(n_traits, N_OWN, -1)[:, :N_LATENT].to(flat)

    given = weights.of_g(flat.dtype)
    unadjusted = _odds_without_exposure(nested, weights, fixed[:n_plain], fixed[of_exposure], lost)
    found = list[tuple[Tensor, ...]]()
    entries = min(ENTRIES_AT_ONCE[flat.device.type], design.workspace.placement.tile_bytes // BYTES_FOR_AN_ENTRY)
    for run in spans(n_traits, max(1, entries // n_samples)):
        latent = _Predicted.of(columns[run, :N_LATENT], own_fitted[run, :N_LATENT] + restoring[run] @ lost, given)
        both = (
            torch.cat([own[run], exposure.expand(len(own[run]), 1, -1)], 1)
            for own, exposure in ((columns, flat[-1]), (own_fitted, fitted[len(flat) - 1]))
        )
        every = _Predicted.of(next(both), next(both), unadjusted)
        (x0, x1), (u0, u1) = latent.columns.unbind(1), latent.predictions.unbind(1)
        of_trait = every.columns[:, Fitted.TRAIT] * every.predictions[:, Fitted.TRAIT]
        terms = x0 * u0, (x0 * u1).addcmul_(x1, u0).div_(2), x1 * u1, of_trait
        binned = torch.stack([nested.groups.binned(term, N_BINS) for term in terms], 1)
        found.append((binned, latent.sums()[1], *every.sums()))
    names = "binned_products", "latent_null", "unadjusted_products", "unadjusted_null"
    return {name: torch.cat(own) for name, own in zip(names, zip(*found, strict=True), strict=True)}


def _odds_without_exposure(nested: Nested, weights: Weights, plain: Tensor, dropped: Tensor, lost: Tensor) -> Odds:
    """Give g's odds beside only the `plain` columns. The other arguments, too, are [columns, samples]."""
    n_samples, groups, parts = plain.shape[1], nested.groups, (plain, dropped, lost)
    of_plain, of_dropped, of_lost = (part.square().sum(0).double() / n_samples for part in parts)
    own = nested.leverages[1] + of_dropped - of_lost
    alone, of_families = (own / (1 - of_plain - own)).where(weights.used, 0), {}
    alone[groups.n_alone :] = 0
    for run in groups.runs:
        of_plain, of_dropped, of_lost = (group_products(run.of(part)).double() / n_samples for part in parts)
        is_used = run.of(weights.used)[:, :1, None]
        own, one = (nested.hats[run.size][1] + of_dropped - of_lost) * is_used, torch.eye(run.size).to(of_plain)
        of_families[run.size] = torch.linalg.solve_ex(one - of_plain * is_used - own, own).result.mT
    return Odds.of(alone, of_families, groups, weights.used, weights.factors[0], plain.dtype)
