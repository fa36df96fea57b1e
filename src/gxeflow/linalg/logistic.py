"""Many logistic regressions of one outcome at once, with or without the penalty of Firth (Biometrika, 1993)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

ITERATIONS = 100
CONVERGED = 1e-10  # the square of the last step, in standard errors
# Steps in any sample's log odds. The longest grows with the iterations, as a nearly separated fit must go far.
FIRST_LONGEST_STEP, STEP_GROWTH = 4, 1.1
STEP_AT_A_MAXIMUM = 0.01


class Maxima(NamedTuple):
    """For each fit. All are NaN where the likelihood has no maximum, or it was not reached."""

    beta: Tensor
    covariance: Tensor
    likelihood: Tensor


class _Point(NamedTuple):
    """`curvature` is the matrix to step by, and `inverse` that of the information."""

    likelihood: Tensor
    score: Tensor
    curvature: Tensor
    inverse: Tensor
    residual: Tensor


@dataclass(frozen=True)
class Logistic:
    """`cases` [samples] is 0 or 1, and every model adds `offset` to its log odds."""

    offset: Tensor
    cases: Tensor
    penalised: bool

    def fit(self, x: Tensor, start: Tensor, *, zero: Sequence[int] = (), sandwich: bool = False) -> Maxima:
        """Newton's method on designs [fits, columns, samples], halving each step that loses likelihood.

        The coefficients of the columns in `zero` are held at 0. Those columns still count in the penalty.
        """
        shapes = start.shape, (*start.shape, start.shape[1]), start.shape[:1]
        found, free = Maxima(*(start.new_full(shape, torch.nan) for shape in shapes)), torch.ones_like(start[0])
        free[list(zero)] = 0
        active, beta, step = torch.arange(len(x), device=x.device), start * free, torch.zeros_like(start)
        best = torch.full_like(start[:, 0], -torch.inf)
        for iteration in range(ITERATIONS):
            longest = FIRST_LONGEST_STEP * STEP_GROWTH**iteration
            point = self._at(x, beta + step)
            gains = point.likelihood >= best - 1e-11 * best.abs()
            curvature = point.curvature * free * free[:, None] + torch.diag(1 - free)
            newton = (_invert(curvature)[0] @ (point.score * free)[..., None])[..., 0]
            reach = (newton[:, None] @ x)[:, 0].abs_().amax(1)
            beta, best = torch.where(gains[:, None], beta + step, beta), point.likelihood.where(gains, best)
            step = torch.where(gains[:, None], newton * (longest / reach).clamp_max(1)[:, None], step / 2)
            if not (done := gains & ((point.score * newton).sum(1) < CONVERGED)).any():
                continue
            # Where a column separates the classes, the gain vanishes while the steps stay long.
            at_maximum = done & (reach < STEP_AT_A_MAXIMUM)
            covariance = point.inverse[at_maximum]
            if sandwich:
                scores = x[at_maximum].mul_(point.residual[at_maximum, None])
                covariance = covariance @ (scores @ scores.mT) @ covariance
            for results, values in zip(found, ((beta + step)[at_maximum], covariance, best[at_maximum]), strict=True):
                results[active[at_maximum]] = values
            if done.all():
                break
            x, active, beta, step, best = (part[~done] for part in (x, active, beta, step, best))
        return found

    def _at(self, x: Tensor, beta: Tensor) -> _Point:
        odds = (beta[:, None] @ x)[:, 0].add_(self.offset)
        risk = odds.sigmoid()
        weights, residual = risk * (1 - risk), self.cases - risk
        likelihood = torch.nn.functional.logsigmoid(odds.mul_(2 * self.cases - 1)).sum(1)
        curvature = (x * weights[:, None]) @ x.mT
        (inverse, half_log_determinant), adjusted = _invert(curvature), residual
        if self.penalised:
            leverages = (inverse @ x).mul_(x).sum(1).mul_(weights)
            likelihood, adjusted = likelihood + half_log_determinant, residual + leverages * (0.5 - risk)
            curvature = (x * (weights * (1 + leverages))[:, None]) @ x.mT
        likelihood = likelihood.where(half_log_determinant.isfinite(), torch.nan)
        return _Point(likelihood, (adjusted[:, None] @ x.mT)[:, 0], curvature, inverse, residual)


def _invert(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses, and half of each log determinant, which is NaN where a matrix is not positive."""
    lower, failed = torch.linalg.cholesky_ex(matrices)
    identity = torch.eye(lower.shape[1], dtype=lower.dtype, device=lower.device)
    root = torch.linalg.solve_triangular(lower.where(failed[:, None, None] == 0, identity), identity, upper=False)
    return root.mT @ root, lower.diagonal(dim1=1, dim2=2).log().sum(1).where(failed == 0, torch.nan)
