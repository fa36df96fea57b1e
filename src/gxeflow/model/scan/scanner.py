"""Testing a run of variants against many traits at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gxeflow.linalg.columns import Columns, read, some_columns
from gxeflow.linalg.sums import Sums, WeightedSums
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.arrays import Floats
from gxeflow.model.blocks import ROUNDING
from gxeflow.model.scan import imbalance
from gxeflow.model.scan.estimates import Moments, estimate
from gxeflow.model.scan.results import ScanResults, Withheld
from gxeflow.model.scan.weights import Imputed, TraitModel, TraitWeights, Weights


@dataclass(frozen=True, eq=False)
class _Summed:
    """All that the estimates of one trait need, for a run of variants."""

    weights: TraitWeights
    imputed: Imputed
    fitted: Tensor
    moments: Moments
    withheld: Tensor
    frequency: Tensor


class Scanner:
    """`options` and `qc` are those sections of the config."""

    def __init__(
        self, models: Sequence[TraitModel], options: Mapping[str, Any], qc: Mapping[str, float], workspace: Workspace
    ) -> None:
        self._options, self._qc = options, qc
        self._weights = Weights(models, workspace.device)
        self._sums = WeightedSums(self._weights.matrix, self._weights.n_linear, workspace)

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """One result for each model. `means` need only be near each variant's mean, to keep sums from cancelling."""
        sums = self._sums(genotypes, torch.from_numpy(np.nan_to_num(means).round()))
        alike: dict[tuple[int, bool, bool], list[_Summed]] = {}
        summed = [self._summed(model, sums, allele_counts) for model in self._weights.models]
        for one in summed:
            fit = one.weights.model.fit
            alike.setdefault((one.moments.u.shape[1], fit.imbalanced, fit.n_cases is None), []).append(one)
        found = {}
        for (_, imbalanced, quantitative), group in alike.items():
            # A sandwich rests on the few cases who carry the allele, and fails with so few.
            robust = self._options["errors"] == "robust" and not imbalanced
            for one, results in zip(group, _estimate_together(group, robust, quantitative), strict=True):
                if imbalanced:
                    loadings = partial(_loadings, one.weights, genotypes, one.imputed, one.fitted)
                    imbalance.correct(results, one.moments, loadings, one.weights.residual)
                found[one] = results
        return [found[one] for one in summed]

    def _summed(self, weights: TraitWeights, sums: Sums, allele_counts: bool) -> _Summed:
        projection = weights.projection
        called = projection.group_sizes - sums.linear_gaps[:, projection.groups]
        totals = sums.linear[:, projection.groups]
        imputed = Imputed(sums, totals.sum(1) / called.sum(1).clamp_min(1))
        fitted, own = projection.products.of(imputed)
        weighted, own_weighted = weights.products.of(imputed)
        mixed = _inner(fitted, weighted)
        moments = Moments(
            own - _inner(fitted, fitted),
            imputed.linear(weights.scores),
            own_weighted - mixed - mixed.mT + _inner(fitted @ weights.spread, fitted),
            own.diagonal(dim1=1, dim2=2),
        )
        withheld, frequency = torch.zeros_like(sums.shift, dtype=torch.int64), torch.full_like(sums.shift, torch.nan)
        if allele_counts:
            withheld, frequency = self._screen(totals + sums.shift[:, None] * called, called, len(weights.residual))
        return _Summed(weights, imputed, fitted, moments, withheld, frequency)

    def _screen(self, copies: Tensor, called: Tensor, n: int) -> tuple[Tensor, Tensor]:
        """From the allele's copies and the called samples in each exposure group: reasons, and frequencies."""
        n_called = called.sum(1)
        frequency = (copies.sum(1) / n_called / 2).where(n_called > 0, torch.nan)
        minor = torch.minimum(copies, 2 * called - copies).amin(1)
        withheld = torch.zeros_like(n_called, dtype=torch.int64)
        for reason, fails in {
            Withheld.SMALL_CELL: minor < self._options["min_cell_count"] - 1e-9,
            Withheld.RARE: torch.minimum(frequency, 1 - frequency).nan_to_num() < self._qc["maf"] - ROUNDING,
            Withheld.MISSING: 1 - n_called / n > self._qc["missing"] + ROUNDING,
        }.items():
            withheld.masked_fill_(fails, int(reason))
        return withheld, frequency


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """left right′ for each variant. A batched matrix product is slow for matrices of two rows."""
    return (left[:, :, None] * right[:, None]).sum(3)


def _estimate_together(group: list[_Summed], robust: bool, quantitative: bool) -> list[ScanResults]:
    """One call for all the traits, since on a GPU the time goes into starting each small step."""
    n_variants, device = len(group[0].withheld), group[0].withheld.device
    by_trait = [(one.weights.squares, len(one.weights.residual) - one.fitted.shape[2]) for one in group]
    squares, df = torch.tensor(by_trait, dtype=torch.float64, device=device).T.repeat_interleave(n_variants, dim=1)
    table = estimate(
        Moments(*map(torch.cat, zip(*(vars(one.moments).values() for one in group), strict=True))),
        torch.cat([one.withheld for one in group]),
        torch.cat([one.frequency for one in group]),
        robust=robust,
        squares=squares if quantitative else None,
        df=df,
    )
    return [ScanResults.of_table(part) for part in np.split(table, len(group))]


def _loadings(
    weights: TraitWeights, genotypes: Columns, imputed: Imputed, fitted: Tensor, chosen: Tensor, mix: Tensor
) -> Tensor:
    """Combinations of the residualised Z, formed only for the few variants that need them."""
    projection = weights.projection
    with_gaps = some_columns(genotypes, chosen.to(genotypes.device))
    values = read(with_gaps, slice(0, genotypes.n_samples), slice(0, len(chosen))).to(fitted.device)
    values = values.index_select(1, projection.rows).sub_(imputed.sums.shift[chosen, None])
    values = torch.where(values.isnan(), imputed.fill[chosen, None], values)
    return values.mul_(mix @ projection.terms.T).sub_((mix[:, None, :] @ fitted[chosen])[:, 0] @ projection.basis.T)
