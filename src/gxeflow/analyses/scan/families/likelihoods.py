"""The likelihoods of counts, ordered categories and times to an event, for many variants' regressions at once.

Each starts from a trait's null model, whose linear predictor is its `offset`.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.latent import LEAST_CHANCE, OUTER_CUT
from gxeflow.analyses.scan.families.risk_sets import RiskSets
from gxeflow.analyses.scan.weights import TraitWeights
from gxeflow.linalg.newton import Designs, Point, Regressions, invert

ROW_OF_A_SCAN = 512  # a card takes running sums far faster along many short rows


@dataclass(frozen=True, eq=False)
class Likelihood(Regressions):
    """`basis` [k, samples] has the null model's columns, and `cuts` any coefficients that come before theirs.

    The samples are those at `order`.
    """

    offset: Tensor
    basis: Tensor
    cuts: Tensor = field(kw_only=True)
    order: Tensor | slice = field(default_factory=lambda: slice(None), kw_only=True)

    @abstractmethod
    def _derivatives(self, x: Designs, beta: Tensor, *, roughly: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the likelihood, the score, the information, and the residuals that a sandwich is made from."""

    def _roughly_at(self, x: Designs, beta: Tensor) -> tuple[Tensor, Tensor]:
        return self._derivatives(x, beta, roughly=True)[1:3]

    def _at(self, x: Designs, beta: Tensor) -> Point:
        likelihood, score, information, residual = self._derivatives(x, beta, roughly=False)
        inverse, half_log_determinant = invert(information)
        return Point(
            likelihood.where(half_log_determinant.isfinite(), torch.nan), score, information, inverse, residual
        )


@dataclass(frozen=True, eq=False)
class Poisson(Likelihood):
    counts: Tensor

    @classmethod
    def of(cls, trait: TraitWeights) -> "Poisson":
        expected = trait.residual.new_tensor(trait.model.fit.weights)
        basis = trait.projection.basis.T.contiguous()
        return cls(expected.log(), basis, (trait.residual + expected).round(), cuts=expected[:0])

    def _derivatives(self, x: Designs, beta: Tensor, *, roughly: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rates = x.times(beta).add_(self.offset)
        residual = self.counts - (expected := rates.exp())
        information = x.gram(expected, x.identity if roughly else None)
        return rates @ self.counts - expected.sum(1), x.project(residual), information, residual


@dataclass(frozen=True, eq=False)
class Probit(Likelihood):
    """The samples are in order of their `bins`, each of which is one of the `runs`."""

    bins: Tensor
    runs: list[slice]

    @classmethod
    def of(cls, trait: TraitWeights) -> "Probit":
        fit, as_tensor = trait.model.fit, trait.residual.new_tensor
        cuts, bins = np.split(fit.matrices, [-len(fit.residual)])
        sorted_bins, order = as_tensor(bins).long().sort(stable=True)
        offset, basis = as_tensor(trait.model.design.columns[:, 1:] @ fit.slopes), trait.projection.basis.T[1:]
        runs = [slice(*ends) for ends in pairwise([0, *np.bincount(bins.astype(np.int64)).cumsum().tolist()])]
        return cls(offset[order], basis[:, order].contiguous(), sorted_bins, runs, cuts=as_tensor(cuts), order=order)

    def _derivatives(self, x: Designs, beta: Tensor, *, roughly: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        edges = torch.nn.functional.pad(beta[:, : len(self.cuts)], (1, 1), value=OUTER_CUT**2)
        edges[:, 0] *= -1
        means = x.times(beta).add_(self.offset)
        low, high = edges[:, self.bins] - means, edges[:, self.bins + 1] - means
        side = torch.where(low > 0, -1, 1)  # the upper tail would lose its digits
        chance = (torch.special.ndtr(side * high) - torch.special.ndtr(side * low)).abs_().clamp_min_(LEAST_CHANCE**2)
        at_low, at_high = (
            end.square().mul_(-0.5).exp_().div_(chance).div_(math.sqrt(2 * math.pi)) for end in (low, high)
        )
        of_cuts = self._by_bin(at_high)[:, :-1] - self._by_bin(at_low)[:, 1:]
        curvatures = at_low * (at_low - low), -at_high * at_low, at_high * (at_high + high)
        information = self._assembled(x, *curvatures, x.identity if roughly else None)
        likelihood = chance.log_().sum(1).where((edges.diff() > 0).all(1), -torch.inf)
        return (
            likelihood,
            torch.cat([of_cuts, x.project(at_low - at_high)], 1),
            information,
            torch.stack([at_low, at_high], 1),
        )

    def _spread(self, x: Designs, residual: Tensor) -> Tensor:
        at_low, at_high = residual.unbind(1)
        return self._assembled(x, at_low**2, -at_low * at_high, at_high**2, None)

    def _by_bin(self, values: Tensor) -> Tensor:
        return torch.stack([values[:, run].sum(1) for run in self.runs], 1)

    def _assembled(self, x: Designs, lower: Tensor, between: Tensor, upper: Tensor, of_shared: Tensor | None) -> Tensor:
        """Turn each sample's matrix in the two ends of its interval into the sum of those in the coefficients."""
        beside = self._by_bin(between)[:, 1:-1].diag_embed(1)
        of_cuts = (self._by_bin(upper)[:, :-1] + self._by_bin(lower)[:, 1:]).diag_embed() + beside + beside.mT
        with_upper, with_lower = upper + between, lower + between
        mixed = -torch.stack(
            [
                x.of_samples(below).project(with_upper[:, below]) + x.of_samples(above).project(with_lower[:, above])
                for below, above in pairwise(self.runs)
            ],
            1,
        )
        of_columns = x.gram(with_upper + with_lower, of_shared)
        return torch.cat([torch.cat([of_cuts, mixed], 2), torch.cat([mixed.mT, of_columns], 2)], 1)


def _running(values: Tensor) -> Tensor:
    size = values.shape[-1] + 1
    rows = torch.nn.functional.pad(values, (1, -size % ROW_OF_A_SCAN)).unflatten(-1, (-1, ROW_OF_A_SCAN)).cumsum_(-1)
    rows[..., 1:, :] += rows[..., :-1, -1:].cumsum(-2)
    return rows.flatten(-2)[..., :size]


@dataclass(frozen=True, eq=False)
class PartialLikelihood(Likelihood):
    events: Tensor
    sets: RiskSets

    @classmethod
    def of(cls, trait: TraitWeights, sets: RiskSets) -> "PartialLikelihood":
        fit, device = trait.model.fit, trait.rows.device
        offset = trait.residual.new_tensor(trait.model.design.columns[:, 1:] @ fit.slopes)
        events, on_device = (
            trait.residual.new_tensor(fit.affected),
            sets.converted(lambda own: torch.from_numpy(own).to(device), _running),
        )
        return cls(offset, trait.projection.basis.T[1:].contiguous(), events, on_device, cuts=offset[:0])

    def expected(self, x: Designs, beta: Tensor) -> Tensor:
        risks = x.times(beta).add_(self.offset).exp_()
        return risks * self.sets.spread(1 / self.sets.sums(risks))

    @cached_property
    def _of_null(self) -> tuple[Tensor, Tensor]:
        """The null model's information, and the part that the risk sets' means have taken from it."""
        totals = self.sets.sums(risks := self.offset.exp())
        taken = (means := self.sets.sums(risks * self.basis) / totals) @ means.T
        return (self.basis * (risks * self.sets.spread(1 / totals))) @ self.basis.T - taken, taken

    def _derivatives(self, x: Designs, beta: Tensor, *, roughly: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rates, k = x.times(beta).add_(self.offset), len(x.shared)
        # The risks, and those times each own column, go through the risk sets together.
        weighted = torch.nn.functional.pad(x.own, (0, 0, 1, 0), value=1).mul_((risks := rates.exp())[:, None])
        totals = (sums := self.sets.sums(weighted))[:, :1]
        spread = self.sets.spread(sums / totals.square()).mul_(risks[:, None])
        information = x.gram(expected := spread[:, 0], self._of_null[0] if roughly else None)
        of_means = torch.stack([x.project(own) for own in spread[:, 1:].unbind(1)], 1)
        information[:, k:] -= of_means
        information[:, :k, k:] -= of_means[..., :k].mT
        if not roughly:
            # The shared columns keep the null's means. What those miss along the few directions that the own columns'
            # errors depend on is put right, to the second order, in the own columns' block.
            information[:, :k, :k] -= (taken := self._of_null[1])
            along = information[:, k:, :k] @ (inverse := invert(information[:, :k, :k])[0])
            sums = self.sets.sums((along @ x.shared).mul_(risks[:, None]))
            missed = along @ taken - self.sets.spread(sums / totals.square()).mul_(risks[:, None]) @ x.shared.T
            information[:, k:, k:] += missed @ (along - missed @ inverse).mT
        residual = self.events - expected
        return rates @ self.events - totals.log().sum((1, 2)), x.project(residual), information, residual
