"""Many logistic regressions of one outcome at once, with or without the penalty of Firth (Biometrika, 1993)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.linalg.kernels import available, kernels_for
from gxeflow.linalg.newton import Designs, Point, Regressions, free_of, invert

MOST_FUSED_COLUMNS = 6


@dataclass(frozen=True)
class Logistic(Regressions):
    """`cases` [samples] is 0 or 1, and every model adds `offset` to its log odds."""

    offset: Tensor
    cases: Tensor
    penalised: bool

    def highest(self, x: Designs, start: Tensor, zero: Sequence[int]) -> Tensor:
        """Give only the likelihoods that `fit` would."""
        beta, has_arrived = self._approach(x, start, free_of(start, zero))
        if has_arrived:
            return self._likelihood(x.times(beta).add_(self.offset))
        return self.fit(x, start, zero=zero).likelihood

    def _approach(self, x: Designs, start: Tensor, free: Tensor) -> tuple[Tensor, bool]:
        return (start * free, False) if self.penalised else super()._approach(x, start, free)

    def _roughly_at(self, x: Designs, beta: Tensor) -> tuple[Tensor, Tensor]:
        if beta.is_cuda and x.own.shape[1] <= MOST_FUSED_COLUMNS and available(beta.device):
            return self._roughly_on_a_card(x, beta)
        risk = x.times(beta).add_(self.offset).sigmoid_()
        return x.project(self.cases - risk), x.gram(torch.addcmul(risk, risk, risk, value=-1), x.identity)

    def _roughly_on_a_card(self, x: Designs, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Do the same in a quarter of the passes over the samples."""
        k, step = len(x.shared), kernels_for(beta.device).logistic_step
        rows, own = step(beta[:, :k] @ x.shared, x.own, beta[:, k:], self.offset, self.cases)
        sums = torch.cat([rows @ x.shared.T, own], 2)
        top = torch.cat([x.identity.expand(len(x), -1, -1), sums[:, 1:, :k].mT], 2)
        return sums[:, 0], torch.cat([top, sums[:, 1:]], 1)

    def _likelihood(self, odds: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(odds.mul_(2 * self.cases - 1)).sum(1)

    def _at(self, x: Designs, beta: Tensor) -> Point:
        odds = x.times(beta).add_(self.offset)
        risk = odds.sigmoid()
        weights, residual = torch.addcmul(risk, risk, risk, value=-1), self.cases - risk
        likelihood, curvature = self._likelihood(odds), x.gram(weights)
        (inverse, half_log_determinant), adjusted = invert(curvature), residual
        if self.penalised:
            leverages = x.quadratic_forms(inverse).mul_(weights)
            likelihood, adjusted = likelihood + half_log_determinant, residual + leverages * (0.5 - risk)
            curvature = x.gram(weights * (1 + leverages))
        likelihood = likelihood.where(half_log_determinant.isfinite(), torch.nan)
        return Point(likelihood, x.project(adjusted), curvature, inverse, residual)
