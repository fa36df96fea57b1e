"""From each variant's A, u and B to estimates and tests, on the device that holds them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import log_chi2_tails, log_f_tails
from gxeflow.linalg.workspace import to_host

# A column of which the model leaves less than this share cannot be told from rounding in the sums.
DEGENERATE = 1e-7


@dataclass(frozen=True)
class VariantEquations:
    """Each variant's A = Z′WZ, u = Z′r and B = Z′ diag(r²) Z, where Z is [g, g∘e…] less its fit on X.

    `sizes` is the diagonal that A would have without that fit. `shared` is what any relatives add to the
    covariance of u.
    """

    a: Tensor
    u: Tensor
    b: Tensor
    sizes: Tensor
    shared: Tensor | None = None

    @classmethod
    def joined(cls, runs: Sequence["VariantEquations"]) -> "VariantEquations":
        return cls(*map(torch.cat, zip(*(run._tensors for run in runs), strict=True)))

    @property
    def _tensors(self) -> list[Tensor]:
        return [one for one in vars(self).values() if one is not None]

    def part(self, chosen: Tensor | slice) -> "VariantEquations":
        return VariantEquations(*(one[chosen] for one in self._tensors))

    def added_variances(self, chosen: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor] | None:
        """Give what relatives add to the covariance of the effects of [g, g∘e…], and to that of g alone."""
        if self.shared is None:
            return None
        inverse, shared = invert(self.a[chosen], self.sizes[chosen])[0], self.shared[chosen]
        return _product(_product(inverse, shared), inverse), shared[:, :1, :1] / self.a[chosen, :1, :1] ** 2


class Fitted(NamedTuple):
    """The effects of [g, g∘e…] with their covariance, and that of g alone with its variance. NaN where unknown."""

    beta: Tensor
    variance: Tensor
    beta_marginal: Tensor
    marginal_variance: Tensor

    @property
    def errors(self) -> dict[str, Tensor]:
        """The standard errors of g alone, of g and of its products, and the covariances of the last two."""
        se = _diagonal(self.variance).sqrt()
        alone, between = self.marginal_variance.sqrt(), self.variance[:, 0, 1:]
        return {"se_marginal": alone, "se_g": se[:, 0], "se": se[:, 1:], "cov": between}


def invert(matrices: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses of many small positive matrices, and whether each has no pivot that is negligible beside `sizes`.

    Sweeping all at once is far faster than a library call for each.
    """
    swept, sound = matrices.clone(), torch.ones(len(matrices), dtype=torch.bool, device=matrices.device)
    for k in range(swept.shape[1]):
        sound &= swept[:, k, k] > DEGENERATE * sizes[:, k]
        pivot = swept[:, k, k].where(sound, torch.inf)
        row = swept[:, k] / pivot[:, None]
        swept -= swept[:, :, k, None] * row[:, None]
        swept[:, k], swept[:, :, k], swept[:, k, k] = row, row, -1 / pivot
    return -swept, sound


def _product(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., None] * right[:, None]).sum(2)


def quadratic_form(matrices: Tensor, along: Tensor) -> Tensor:
    return (along[..., None] * matrices * along[..., None, :]).sum((-1, -2))


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2)


class Estimates(NamedTuple):
    """The fits that are tested, those with the model's errors if they are others, and any reasons to withhold them."""

    fitted: Fitted
    by_model: Fitted | None
    withheld: Tensor


def estimate(
    equations: VariantEquations, withheld: Tensor, *, robust: bool, squares: Tensor | None, df: Tensor
) -> Estimates:
    """Take one Newton step. `squares` is r′r where the dispersion is estimated, and `df` is n less X's columns."""
    a, u, b = equations.a, equations.u, equations.b
    width, (inverse, usable) = u.shape[1], invert(a, equations.sizes)
    usable &= invert(b, _diagonal(b))[1] if robust else usable
    varies = a[:, 0, 0] > DEGENERATE * equations.sizes[:, 0]
    withheld = withheld.where((withheld != Withheld.NO) | (usable & (df > width)), int(Withheld.COLLINEAR))
    withheld = withheld.where(varies, int(Withheld.CONSTANT))

    # NaN spreads from here to everything that cannot be estimated.
    inverse = inverse.where((withheld == Withheld.NO)[:, None, None], torch.nan)
    margin = a[:, 0, 0].where(varies, torch.nan)
    beta, beta_marginal = (inverse * u[:, None]).sum(2), u[:, 0] / margin
    # Beside a sandwich, the model's errors take the noise from the null model, as GEM's do.
    dispersion = torch.ones_like(margin) if squares is None else squares / df
    variances = [(inverse * dispersion[:, None, None], dispersion / margin)]
    if robust:
        variances.insert(0, (_product(_product(inverse, b), inverse), b[:, 0, 0] / margin**2))
    elif squares is not None:
        noise = (squares - (u * beta).sum(1)).maximum(1e-16 * squares) / (df - width)
        variances = [(inverse * noise[:, None, None], (squares - u[:, 0] * beta_marginal) / (df - 1) / margin)]
    if added := equations.added_variances():
        variances = [(whole + added[0], alone + added[1][:, 0, 0]) for whole, alone in variances]
    fits = (Fitted(beta, whole, beta_marginal, alone) for whole, alone in variances)
    return Estimates(next(fits), next(fits, None), withheld)


def wald_statistic(beta: Tensor, covariance: Tensor, columns: slice | list[int]) -> Tensor:
    part = beta[:, columns]
    precision = invert(covariance[:, columns][:, :, columns], torch.zeros_like(part))[0]
    return quadratic_form(precision, part)


def tabulate(
    fitted: Fitted, by_model: Fitted | None, withheld: Tensor, frequency: Tensor, *, df: Tensor | None, levels: Tensor
) -> ScanResults:
    """Make Wald tests. With `df`, which is n less the columns of X, they are t and F tests.

    `levels` [variants or 1, levels, terms] has the terms' values in each category of the exposure.
    """
    beta, variance, beta_marginal, _ = fitted
    width, errors = beta.shape[1], fitted.errors

    def log_p(wald: Tensor, terms: int, fitted_terms: int = width) -> Tensor:
        if df is not None:
            left = (df - fitted_terms).view(-1, *[1] * (wald.dim() - 1)).expand_as(wald)
            return wald.new_tensor(log_f_tails(wald.cpu().numpy() / terms, terms, left.cpu().numpy()))
        if terms == 1:
            return math.log(2) + torch.special.log_ndtr(-wald.sqrt())
        return -wald / 2 if terms == 2 else wald.new_tensor(log_chi2_tails(wald.cpu().numpy(), terms))

    def together(first: int) -> Tensor:
        return log_p(wald_statistic(beta, variance, slice(first, None)), width - first)

    arrays = {"withheld": withheld.double(), "frequency": frequency, "refitted": torch.zeros_like(frequency)}
    arrays |= {"beta_marginal": beta_marginal, "se_marginal": errors["se_marginal"]}
    arrays |= {"log_p_marginal": log_p((beta_marginal / errors["se_marginal"]) ** 2, 1, 1)}
    if width == 1:  # there is no exposure
        return _as_results(arrays)
    singly = log_p((beta[:, 1:] / errors["se"]) ** 2, 1)
    arrays |= {"beta": beta[:, 1:], "beta_g": beta[:, 0], "cov_g_gxe": errors.pop("cov"), **errors}
    arrays |= {"log_p": singly, "log_p_all": singly[:, 0] if width == 2 else together(1), "log_p_joint": together(0)}
    arrays |= {f"model_{name}": own for name, own in by_model.errors.items()} if by_model else {}
    if levels.shape[1]:
        spreads = quadratic_form(variance[:, None], levels)
        arrays |= {"beta_in": (levels * beta[:, None]).sum(2), "se_in": spreads.sqrt()}
    return _as_results(arrays)


def _as_results(arrays: dict[str, Tensor]) -> ScanResults:
    results = ScanResults(**_on_host(arrays))
    return results.with_arrays(withheld=results.withheld.astype(np.int64))


def _on_host(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Copy float64 tensors by variant in one transfer."""
    table = to_host(torch.cat([one.reshape(len(one), -1).T for one in tensors.values()]))
    parts = table.split([math.prod(one.shape[1:]) for one in tensors.values()])
    return {name: part.T.view_as(one).numpy() for (name, one), part in zip(tensors.items(), parts, strict=True)}
