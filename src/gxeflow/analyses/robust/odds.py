"""From a block's leverages to the odds that take each sample, or each family, out of its own fitted value."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.analyses.robust.estimation import MOST_LEVERAGE
from gxeflow.linalg.groups import Groups
from gxeflow.linalg.nested import LARGEST_BY_SHIFTS, Nested

SMALLEST_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Weights:
    """What the estimator needs of the leverages. Pairs and rows are for G and for G×E.

    Attributes:
        used: [samples], those that the block does not fit almost exactly.
        shares: The shares of the samples, and of the exposure's variance, that those hold.
        odds: [2, samples], each term's own leverage over `free`.
        free: [2, samples], one less the leverage of the regression that ends with that term.
        factors: What makes up for the samples that are not used, and for the degrees of freedom that g takes.
        influence: [samples], how much each one's noise adds to the variance of the G×E score.
        family_odds: [2, families, size, size], by size. They take the place of those families' `odds`, which are 0.
        traces: The sums of G's odds, and of the influence.
    """

    used: Tensor
    shares: tuple[float, float]
    odds: Tensor
    free: Tensor
    factors: tuple[float, float]
    influence: Tensor
    families: Groups
    family_odds: dict[int, Tensor]
    traces: Tensor

    @classmethod
    def of(cls, nested: Nested, exposure: Tensor) -> "Weights":
        free, families = 1 - nested.leverages.cumsum(0)[1:], nested.groups
        used, own = free[1] > 1 - MOST_LEVERAGE, nested.leverages[1:]
        used[families.n_alone :] = False
        free = free.where(used, torch.inf)
        df, odds = len(used) - nested.ranks[0], own / free
        influence, family_odds = used * own[1] * (1 + odds[1]), {}
        traces = torch.stack([odds[0].sum(), influence.sum()])
        for run in families.runs:
            is_used, family_odds[run.size], own_traces = _leave_families_out(nested.hats[run.size])
            run.of(used).copy_(is_used[:, None])
            traces += own_traces
        shares = float(used.double().mean()), float((used * exposure**2).mean())
        main, product = (1 / max(share, SMALLEST_SHARE) for share in shares)
        factors = main, product * df / max(1, df - nested.ranks[1])
        return cls(used, shares, odds, free, factors, influence, families, family_odds, traces)

    def of_g(self, dtype: torch.dtype) -> "Odds":
        of_families = {size: odds[0] for size, odds in self.family_odds.items()}
        return Odds.of(self.odds[0], of_families, self.families, self.used, self.factors[0], dtype)


def _leave_families_out(hats: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find which families are used, their odds as matrices, and their traces. `hats` is [3, families, size, size]."""
    one, together = torch.eye(hats.shape[2], dtype=hats.dtype, device=hats.device), hats.cumsum(0)[1:]
    # The factor exists just where every eigenvalue is under the limit, and is far quicker to find than those.
    is_used = torch.linalg.cholesky_ex(MOST_LEVERAGE * one - together[1]).info == 0
    own, together = (part * is_used[:, None, None] for part in (hats[1:], together))
    odds = torch.linalg.solve_ex(one - together, own).result.mT
    return is_used, odds, torch.stack([(odds[0] * one).sum(), (own[1] * (one + odds[1])).sum()])


@dataclass(frozen=True, eq=False)
class Odds:
    """The odds of the regression on g alone, as a matrix [samples, samples] with a block for each family.

    `factors` [samples] makes up for the samples that are not used. A column's sum of squares in that matrix, times
    `unit`, is its score's deviation in mere noise, over √2.
    """

    alone: Tensor
    of_families: dict[int, Tensor]
    families: Groups
    factors: Tensor
    unit: Tensor

    @classmethod
    def of(
        cls,
        alone: Tensor,
        of_families: dict[int, Tensor],
        families: Groups,
        used: Tensor,
        factor: float,
        dtype: torch.dtype,
    ) -> "Odds":
        trace = alone.sum() + sum(odds.diagonal(dim1=1, dim2=2).sum() for odds in of_families.values())
        of_families = {size: odds.to(dtype) for size, odds in of_families.items()}
        return cls(
            alone.to(dtype), of_families, families, used.to(dtype) * factor, factor / trace.clamp_min(1e-300).sqrt()
        )

    def times(self, values: Tensor) -> Tensor:
        product = values.flatten(0, -2) * self.alone
        for run in self.families.runs:
            run.of(product).copy_(times_family(self.of_families[run.size], run.of(values.flatten(0, -2))))
        return product.view(values.shape)


def times_family(matrices: Tensor, values: Tensor) -> Tensor:
    """Each family's matrix times its part of `values` [targets, families, size]."""
    if matrices.shape[2] > LARGEST_BY_SHIFTS:
        return torch.einsum("fij,tfj->tfi", matrices, values)
    total = matrices[:, :, 0] * values[:, :, :1]
    for member in range(1, matrices.shape[2]):
        total.addcmul_(matrices[:, :, member], values[:, :, member, None])
    return total
