"""The sums behind the marginal, interaction and joint tests, from the weights that they need to their results."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch
from scipy.special import chdtri
from torch import Tensor

from gxeflow.analyses.scan.adjusted import Adjusted, is_close_enough, true_digits
from gxeflow.analyses.scan.estimates import Fitted, VariantEquations, estimate, tabulate, wald_statistic
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix
from gxeflow.arrays import spans
from gxeflow.files.formatting import DIGITS
from gxeflow.linalg.kernels import available, kernels_for
from gxeflow.linalg.parallel import count_apart, run_apart

EXACT_BELOW = 1e-4  # in an interaction's p-value
MARGIN = 1.1  # for what rounding may have done to a p-value
EXACT_BELOW_IF_SKEWED = 1e-5  # in the joint test, where a saddlepoint is still to move it


class ScoreWeights:
    """One trait's weights for its scores and, as `products`, for any sandwich errors."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix) -> None:
        projection, residual, kinship_term = trait.projection, trait.residual, trait.model.fit.kinship_term
        self.scores = matrix.add(trait.rows, projection.terms.shape[1], partial(projection.scores, residual))
        self.squares = projection.sum_of_squares(residual)
        self.kinship_term = None if kinship_term is None else residual.new_tensor(kinship_term)
        self.noise = max(self.squares / len(residual) / projection.mean_weight, 1e-300)
        self.products = [projection.sandwich(residual, self.noise, matrix)] if trait.has_sandwich else []
        trait.products += self.products


class TestedTrait(NamedTuple):
    """What a family is given to refine one trait's tests of a run of variants.

    Attributes:
        counts: Reads some variants, as [variants, samples] with missing calls filled.
        loadings: Takes some variants and a combination of the columns of Z = [g, g∘e…] for each. It gives those
            combinations less their fit on X, as [variants, samples] of some type.
    """

    weights: TraitWeights
    equations: VariantEquations
    counts: Callable[[Tensor], Tensor]
    loadings: Callable[[Tensor, Tensor, torch.dtype], Tensor]
    scratch_bytes: int


def test_and_refine(run: Run, weights: Sequence[ScoreWeights]) -> list[ScanResults]:
    summed, first = _Summed(run, weights), run.traits[0]
    digits = summed.make_exact_where_needed() if summed.adjusted.is_coarse else None
    df = summed.df if first.model.fit.has_dispersion and not first.has_sandwich else None
    levels = torch.cat([one.levels for one in run.traits]).repeat_interleave(len(run.shift), 0)
    every = tabulate(*summed.estimates, run.frequency, df=df, levels=levels)
    every = every if digits is None else every.with_arrays(digits=digits.flatten().byte().cpu().numpy())
    found = [every.part(own) for own in spans(len(every), len(run.shift))]
    scratch_bytes = run.scratch_bytes // count_apart(len(found), run.shift.device)

    def refine(trait: int) -> None:
        run.traits[trait].model.family.refine(found[trait], summed.of_trait(trait, scratch_bytes))

    run_apart([partial(refine, trait) for trait in range(len(found))], run.shift.device)
    return found


class _Summed:
    """The equations and the estimates of each trait's variants in turn."""

    def __init__(self, run: Run, weights: Sequence[ScoreWeights]) -> None:
        self._run, self._weights, self._scores = run, weights, run.at([one.scores for one in weights])
        sandwiches = zip(*(one.products for one in weights), strict=True)
        self.adjusted = Adjusted(run, [one.projection.products for one in run.traits], *sandwiches)
        self.df = run.in_a_row([len(one.residual) - one.projection.basis.shape[1] for one in run.traits])
        self._solve()

    def _solve(self) -> None:
        run, weights, (a, *others) = self._run, self._weights, self.adjusted.matrices
        b = others[0] * run.each([one.noise for one in weights])[..., None, None] if others else a
        parts = [a, self._scores, b, self.adjusted.own.diagonal(dim1=2, dim2=3)]
        if weights[0].kinship_term is not None:
            parts.append(a[..., :1, :1] * run.each([one.kinship_term for one in weights]))
        self._equations = VariantEquations(*(part.flatten(0, 1) for part in parts))
        squares = run.in_a_row([one.squares for one in weights]) if run.traits[0].model.fit.has_dispersion else None
        self.estimates = estimate(self._equations, run.withheld, robust=bool(others), squares=squares, df=self.df)

    def make_exact_where_needed(self) -> Tensor:
        """Take possible leads again, and any variant that rounding may have moved too far. Gives the true digits."""
        run, error = self._run, self.adjusted.error()
        loosest = 0 if run.traits[0].model.fit.allows_sandwich else EXACT_BELOW_IF_SKEWED
        fitted = self.estimates.fitted
        is_notable, z = _strengths(fitted, max(run.lead_p, loosest))
        effects = torch.column_stack([fitted.beta, fitted.beta_marginal])
        errors = torch.column_stack([fitted.variance.diagonal(dim1=1, dim2=2), fitted.marginal_variance]).sqrt_()
        self.adjusted.make_exact((is_notable | ~is_close_enough(error.flatten(), z, effects, errors)).view_as(error))
        self._solve()
        return true_digits(error).masked_fill_(run.is_exact, DIGITS)

    def of_trait(self, trait: int, scratch_bytes: int) -> TestedTrait:
        run, parts = self._run, (part for part in vars(self._equations).values() if part is not None)
        equations = VariantEquations(*(part.unflatten(0, run.fill.shape)[trait] for part in parts))
        projection = run.traits[trait].projection
        columns = cache(lambda dtype: [part.T.to(dtype).contiguous() for part in (projection.terms, projection.basis)])

        def loadings(chosen: Tensor, mix: Tensor, dtype: torch.dtype) -> Tensor:
            (terms, basis), slopes = columns(dtype), (mix[:, :, None] * self.adjusted.fitted[trait, chosen]).sum(1)
            values, mix, slopes = run.values(trait, chosen, dtype), mix.to(dtype), slopes.to(dtype)
            if not available(values.device):
                return values.mul_(mix @ terms).sub_(slopes @ basis)
            return kernels_for(values.device).scale_and_add(values, mix, terms, -slopes, basis)

        return TestedTrait(run.traits[trait], equations, partial(self._counts, trait), loadings, scratch_bytes)

    def _counts(self, trait: int, chosen: Tensor) -> Tensor:
        return self._run.values(trait, chosen).add_(self._run.shift[chosen, None])


def _strengths(fitted: Fitted, lead_p: float) -> tuple[Tensor, Tensor]:
    """Say whether each variant may be a lead or have a small interaction p-value, and bound all its z."""
    (beta, variance, *alone), width = fitted, fitted.beta.shape[1]
    of_joint, of_interaction = min(1, MARGIN * lead_p), min(1, MARGIN * max(lead_p, EXACT_BELOW))
    joint, singly = wald_statistic(beta, variance, slice(None)), beta.square() / variance.diagonal(dim1=1, dim2=2)
    is_notable = (joint >= chdtri(width, of_joint)) | (singly[:, 1:].amax(1) >= chdtri(1, of_interaction))
    if width > 2:
        is_notable |= wald_statistic(beta, variance, slice(1, None)) >= chdtri(width - 1, of_interaction)
    return is_notable, torch.stack([joint, alone[0] ** 2 / alone[1]]).nan_to_num_().amax(0).sqrt_()
