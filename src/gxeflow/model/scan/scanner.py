"""Testing a run of variants against many traits at once."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gxeflow.linalg.columns import Columns, read, some_columns
from gxeflow.linalg.sums import Sums, WeightedSums
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.arrays import Floats, Integers
from gxeflow.model.blocks import passes_qc
from gxeflow.model.scan import imbalance
from gxeflow.model.scan.estimates import Moments, estimate
from gxeflow.model.scan.results import ScanResults, Withheld
from gxeflow.model.scan.weights import Imputed, TraitModel, TraitWeights, Weights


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
        return [self._test(model, genotypes, sums, allele_counts) for model in self._weights.models]

    def _test(self, weights: TraitWeights, genotypes: Columns, sums: Sums, allele_counts: bool) -> ScanResults:
        projection, fit = weights.projection, weights.model.fit
        called = projection.group_sizes - sums.linear_gaps[:, projection.groups]
        totals = sums.linear[:, projection.groups]
        imputed = Imputed(sums, totals.sum(1) / called.sum(1).clamp_min(1))
        fitted, own = projection.products.of(imputed)
        weighted, own_weighted = weights.products.of(imputed)
        mixed = fitted @ weighted.mT
        moments = Moments(
            own - fitted @ fitted.mT,
            imputed.linear(weights.scores),
            own_weighted - mixed - mixed.mT + fitted @ weights.spread @ fitted.mT,
            own.diagonal(dim1=1, dim2=2),
        )
        copies = (totals + sums.shift[:, None] * called).cpu().numpy()
        withheld, frequency = self._screen(copies, called.cpu().numpy(), len(fit.residual), allele_counts)
        results = estimate(
            moments,
            torch.from_numpy(withheld).to(fitted.device),
            torch.from_numpy(frequency).to(fitted.device),
            # A sandwich rests on the few cases who carry the allele, and fails with so few.
            robust=self._options["errors"] == "robust" and not fit.imbalanced,
            squares=weights.squares if fit.n_cases is None else None,
            df=len(fit.residual) - projection.basis.shape[1],
        )
        if fit.imbalanced:
            loadings = partial(_loadings, weights, genotypes, imputed, fitted)
            imbalance.correct(results, moments, loadings, weights.residual)
        return results

    def _screen(self, copies: Floats, called: Floats, n: int, allele_counts: bool) -> tuple[Integers, Floats]:
        """From the allele's copies and the called samples in each exposure group: reasons, and frequencies."""
        if not allele_counts:
            return np.zeros(len(called), dtype=np.int64), np.full(len(called), np.nan)
        n_called = called.sum(1)
        mean = np.divide(copies.sum(1), n_called, out=np.full(len(called), np.nan), where=n_called > 0)
        missing, minor = 1 - n_called / n, np.minimum(copies, 2 * called - copies).min(1)
        reasons = {
            Withheld.MISSING: ~passes_qc(mean, missing, maf=0, missing=self._qc["missing"]),
            Withheld.RARE: ~passes_qc(mean, missing, maf=self._qc["maf"], missing=1),
            Withheld.SMALL_CELL: minor < self._options["min_cell_count"] - 1e-9,
        }
        return np.select(list(reasons.values()), list(map(int, reasons)), int(Withheld.NO)), mean / 2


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
