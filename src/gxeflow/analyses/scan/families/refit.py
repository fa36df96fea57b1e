"""Logistic regression run to convergence, for the variants whose one Newton step from the null could mislead.

That step takes each sample's risk as linear in the variant. Where the variant's own effect is large, what it misses
lands in g∘e, and so makes interactions from nothing.

A refit gives Wald tests, as R's `glm` does. Where few cases carry the allele those reject too often, so the p-values
are those of likelihood ratios. With fewer still, the likelihood gets Firth's penalty, which keeps estimates finite.
Relatives add to the covariance what they add at the null model, and lower a ratio as they lower Wald's statistic.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.estimates import Fitted, tabulate, wald_statistic
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.suspects import Suspects, adjusted_products
from gxeflow.analyses.statistics import CERTAIN, log_chi2_tails
from gxeflow.linalg.logistic import Logistic
from gxeflow.linalg.newton import Designs

# Copies of either allele, among the cases or the controls of any exposure group.
PENALISED_BELOW = 20
RATIOS_BELOW = 500  # for a trait with under a tenth of cases


class _Solved(NamedTuple):
    """Coefficients, their covariance and the model's own, and the log p [fits, tests] of likelihood ratios; or NaN."""

    beta: Tensor
    covariance: Tensor
    by_model: Tensor
    log_p: Tensor


class Refitter:
    """Refits variants for one binary trait. Samples that the null model separates are left out."""

    def __init__(self, suspects: Suspects) -> None:
        self._suspects, weights = suspects, suspects.weights
        model, projection, residual = weights.model, weights.projection, weights.residual
        self._robust, self._ratios_below = weights.has_sandwich, 0 if model.fit.allows_sandwich else RATIOS_BELOW
        self._n_stratifications = model.design.n_stratifications
        self._levels, is_used = weights.levels, residual.abs() >= CERTAIN
        self._used = slice(None) if is_used.all() else is_used.nonzero()[:, 0]
        strata = torch.from_numpy(model.design.strata).to(residual.device)
        x, terms, self._strata = (part[self._used] for part in (projection.basis, projection.terms, strata))
        residual = residual[self._used]
        self._cases, self._offset = (residual > 0).double(), -torch.logit(residual.abs()) * residual.sign()
        self._terms = terms.T.contiguous()
        self._weights = residual.abs() * (1 - residual.abs())
        if is_used.all():
            self._basis = x.T.contiguous()  # orthonormal under the null's weights
        else:
            sizes, directions = torch.linalg.eigh(x.T @ (self._weights[:, None] * x))
            kept = sizes > 0.5  # the others have only the weight that separated samples are given
            self._basis = (directions[:, kept] / sizes[kept].sqrt()).T @ x.T

    def refit(self, results: ScanResults) -> None:
        device = self._offset.device
        runs, pairs = self._suspects.in_runs(np.arange(len(results)), self._basis, len(self._terms))
        for some in runs:
            variants, withheld, frequency = (
                torch.from_numpy(part).to(device) for part in (some, results.withheld[some], results.frequency[some])
            )
            added = self._suspects.equations.added_variances(variants)
            found = self._test(
                self._suspects.counts[variants][:, self._used], withheld, frequency, pairs, added or (None, None)
            )
            for name, values in vars(found).items():
                getattr(results, name)[some] = values
        results.refitted[:] = 1

    def _test(
        self, g: Tensor, withheld: Tensor, frequency: Tensor, pairs: Tensor | None, added: Sequence[Tensor | None]
    ) -> ScanResults:
        copies, copies_in_a_group = self._fewest_copies(g, frequency)
        # With no carrier among the cases, only the penalty would shape the interaction, and it has several maxima.
        withheld = withheld.masked_fill((withheld == Withheld.NO) & (copies < 0.5), int(Withheld.NO_CARRIERS))
        z = adjusted_products(g, self._terms, self._basis, self._weights)
        x, k = Designs(self._basis, z, pairs), len(self._basis)
        products = list(range(k + 1, k + len(self._terms)))
        every = torch.ones_like(withheld, dtype=torch.bool)
        alone = self._solve(
            replace(x, own=z[:, :1].contiguous()), z.new_zeros((len(g), k + 1)), copies, [[k]], every, added[1]
        )
        start = torch.nn.functional.pad(alone.beta.nan_to_num(), (0, len(products)))
        tests = [[k, *products], products, *([column] for column in products if len(products) > 1)]
        both = self._solve(x, start, copies_in_a_group, tests, withheld == Withheld.NO, added[0])
        withheld = withheld.masked_fill((withheld == Withheld.NO) & both.beta[:, 0].isnan(), int(Withheld.UNCONVERGED))

        fitted = Fitted(both.beta[:, k:], both.covariance[:, k:, k:], alone.beta[:, k], alone.covariance[:, k, k])
        by_model = fitted._replace(variance=both.by_model[:, k:, k:], marginal_variance=alone.by_model[:, k, k])
        results = tabulate(
            fitted, by_model if self._robust else None, withheld, frequency, df=None, levels=self._levels
        )
        walds = (results.log_p_marginal, results.log_p_joint, results.log_p_all, results.log_p)
        ratios = (alone.log_p[:, 0], both.log_p[:, 0], both.log_p[:, 1], both.log_p[:, -len(products) :])
        for wald, ratio in zip(walds, (part.cpu().numpy() for part in ratios), strict=True):
            np.copyto(wald, ratio, where=~np.isnan(ratio))
        return results

    def _fewest_copies(self, g: Tensor, frequency: Tensor) -> tuple[Tensor, Tensor]:
        """Count the fewest copies of either allele among the cases or the controls: in all, and in any one group."""
        low, high = g.amin(1, keepdim=True), g.amax(1, keepdim=True)
        g = torch.where(frequency.isnan()[:, None], 2 * (g - low) / (high - low), g)  # for values that are no counts
        cells = torch.stack([self._cases, 1 - self._cases])[..., None] * self._strata
        copies, people = g @ cells, cells.sum(1, keepdim=True)  # [class, variants, groups]
        alone = torch.minimum(copies.sum(2), (2 * people - copies).sum(2)).amin(0) / self._n_stratifications
        return alone, torch.minimum(copies, 2 * people - copies).amin((0, 2))

    def _solve(
        self, x: Designs, start: Tensor, copies: Tensor, tests: list[list[int]], wanted: Tensor, added: Tensor | None
    ) -> _Solved:
        """Make the `wanted` fits, with the penalty where there is no maximum. Each of `tests` names some columns."""
        shapes = start.shape, *[(*start.shape, start.shape[1])] * 2, (len(start), len(tests))
        solved = _Solved(*(start.new_full(shape, torch.nan) for shape in shapes))
        for penalised in (False, True):
            # The penalty takes those with too few copies, and any that the plain likelihood left unsolved.
            own = wanted & (solved.beta[:, 0].isnan() if penalised else copies >= PENALISED_BELOW)
            if not own.any():
                continue
            model = Logistic(self._offset, self._cases, penalised)
            full = model.fit(x[own], start[own], sandwich=self._robust and not penalised)
            solved.beta[own], solved.covariance[own], solved.by_model[own] = full.beta, full.covariance, full.inverse
            plain = solved.covariance
            if added is not None:
                plain = plain.clone()
                for covariance in (solved.covariance, solved.by_model):
                    covariance[own, -added.shape[1] :, -added.shape[1] :] += added[own]
            if not (by_ratio := own & (penalised | (copies < self._ratios_below))).any():
                continue
            designs, highest = x[by_ratio], full.likelihood[by_ratio[own]]
            for number, columns in enumerate(tests):
                keeps_g = len(self._basis) not in columns
                within = start[by_ratio] if keeps_g else torch.zeros_like(start[by_ratio])  # the null model
                statistic = 2 * (highest - model.highest(designs, within, columns)).clamp_min(0)
                if added is not None:
                    related, apart = (
                        wald_statistic(solved.beta[by_ratio], one[by_ratio], columns)
                        for one in (solved.covariance, plain)
                    )
                    statistic *= (related / apart).where(apart > 0, 1)
                solved.log_p[by_ratio, number] = start.new_tensor(log_chi2_tails(statistic.cpu().numpy(), len(columns)))
        return solved
