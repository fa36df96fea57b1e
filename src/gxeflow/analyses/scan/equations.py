"""The sums behind the marginal, interaction and joint tests, from the weights that they need to their results."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from scipy.special import chdtri
from torch import Tensor

from gxeflow.analyses.scan.adjusted import Adjusted, is_close_enough, true_digits
from gxeflow.analyses.scan.estimates import Fitted, VariantEquations, estimate, tabulate, wald_statistic
from gxeflow.analyses.scan.families.nonlinear import Refitted
from gxeflow.analyses.scan.loadings import Loadings
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.run import Moments, Run
from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix
from gxeflow.arrays import spans
from gxeflow.files.formatting import DIGITS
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
    """What a family is given to refine one trait's tests of a run of variants."""

    weights: TraitWeights
    equations: VariantEquations
    loadings: Loadings


def test_and_refine(run: Run, weights: Sequence[ScoreWeights]) -> list[ScanResults]:
    summed, first = _Summed(run, weights), run.traits[0]
    digits = summed.make_exact_where_needed() if summed.adjusted.is_coarse else None
    run.fitted, run.moments = summed.estimates.fitted, summed.moments()
    df = summed.df if first.model.fit.has_dispersion and not first.has_sandwich else None
    levels = torch.cat([one.levels for one in run.traits]).repeat_interleave(len(run.shift), 0)
    every = tabulate(*summed.estimates, run.frequency, df=df, levels=levels)
    every = every if digits is None else every.with_arrays(digits=digits.flatten().byte().cpu().numpy())
    places, device = spans(len(every), len(run.shift)), run.shift.device
    found, scratch_bytes = list(map(every.part, places)), run.scratch_bytes // count_apart(len(weights), device)

    def refine(trait: int) -> None:
        own, loadings = run.traits[trait], Loadings(run, trait, summed.adjusted.fitted[trait], scratch_bytes)
        own.model.family.refine(found[trait], TestedTrait(own, summed.equations.part(places[trait]), loadings))

    def set_aside(trait: int, scratch_bytes: int) -> None:
        def counts(chosen: Tensor) -> Tensor:
            return run.values(trait, chosen).add_(run.shift[chosen, None])

        run.backlogs[trait].add(found[trait], summed.equations.part(places[trait]), counts, scratch_bytes)

    if isinstance(first.model.family, Refitted):
        run_apart([partial(refine, trait) for trait in range(len(found))], device)
        if device.type == "cuda":  # a refit's steps are so many that it had better take few, large batches
            for trait in range(len(found)):
                set_aside(trait, run.scratch_bytes)
        else:
            run_apart([partial(set_aside, trait, scratch_bytes) for trait in range(len(found))], device)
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
        self.equations = VariantEquations(*(part.flatten(0, 1) for part in parts))
        squares = run.in_a_row([one.squares for one in weights]) if run.traits[0].model.fit.has_dispersion else None
        self.estimates = estimate(self.equations, run.withheld, robust=bool(others), squares=squares, df=self.df)

    def moments(self) -> Moments:
        """The first column of Q is a constant, whose square is the inverse of the weights' sum."""
        along, constant = (
            self.adjusted.fitted[..., 0, 0],
            self._run.each([one.projection.basis[0, 0] for one in self._run.traits]),
        )
        squares = self.adjusted.own[..., 0, 0] - along.square()
        return Moments(along * constant, squares * constant.square(), self.adjusted.matrices[0][..., 0, 0] / squares)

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


def _strengths(fitted: Fitted, lead_p: float) -> tuple[Tensor, Tensor]:
    """Say whether each variant may be a lead or have a small interaction p-value, and bound all its z."""
    (beta, variance, *alone), width = fitted, fitted.beta.shape[1]
    of_joint, of_interaction = min(1, MARGIN * lead_p), min(1, MARGIN * max(lead_p, EXACT_BELOW))
    joint, singly = wald_statistic(beta, variance, slice(None)), beta.square() / variance.diagonal(dim1=1, dim2=2)
    is_notable = (joint >= chdtri(width, of_joint)) | (singly[:, 1:] >= chdtri(1, of_interaction)).any(1)
    if width > 2:
        is_notable |= wald_statistic(beta, variance, slice(1, None)) >= chdtri(width - 1, of_interaction)
    return is_notable, torch.stack([joint, alone[0] ** 2 / alone[1]]).nan_to_num_().amax(0).sqrt_()
