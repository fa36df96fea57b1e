"""The sums behind the marginal, interaction and joint tests, from the weights that they need to their results."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.estimates import VariantEquations, estimate, invert
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.weights import Products, Run, TraitWeights, WeightMatrix
from gxeflow.arrays import Flags, spans

# The error in a natural log p that coarse weights may leave, as one standard deviation: below p = 0.01, and above.
PRECISE_ERROR, OTHER_ERROR = 3e-8, 1e-5
PRECISE_FROM = 5  # in the joint χ². With a p of 0.01 in any test it is 6.6, which leaves room for a saddlepoint


class ScoreWeights:
    """One trait's weights for its scores and, as `products` and `spread`, for any sandwich errors."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix) -> None:
        projection, residual, kinship_term = trait.projection, trait.residual, trait.model.fit.kinship_term
        terms, basis = projection.terms, projection.basis
        self.scores = matrix.add(trait.rows, terms.shape[1], lambda: residual[:, None] * terms)
        self.squares = float(residual @ residual)
        self.kinship_term = None if kinship_term is None else residual.new_tensor(kinship_term)
        # In units of their mean, so that coarse weights stay within float32's range.
        self.noise = max(self.squares / len(residual) / projection.mean_weight, 1e-300)
        self.products = Products(projection, residual**2 / self.noise, matrix) if trait.has_sandwich else None
        self.spread = basis.T @ ((residual**2 / self.noise)[:, None] * basis) if trait.has_sandwich else None


class TestedTrait(NamedTuple):
    """What a family is given to refine one trait's tests of a run of variants.

    Attributes:
        counts: Reads some variants, as [variants, samples] with missing calls filled.
        loadings: Takes some variants and a combination of the columns of Z = [g, g∘e…] for each. It gives those
            combinations less their fit on X, as [variants, samples].
    """

    weights: TraitWeights
    equations: VariantEquations
    counts: Callable[[Tensor], Tensor]
    loadings: Callable[[Tensor, Tensor], Tensor]
    scratch_bytes: int


def test_and_refine(run: Run, weights: Sequence[ScoreWeights]) -> list[ScanResults]:
    summed, first, n_variants = _Summed(run, weights), run.traits[0], len(run.shift)
    if first.projection.products.errors is not None:
        for trait, doubts in enumerate(summed.in_doubt()):
            if len(chosen := np.flatnonzero(doubts)):
                summed.make_exact(trait, torch.from_numpy(chosen).to(run.shift.device))
    squares = run.in_a_row([one.squares for one in weights]) if first.model.fit.has_dispersion else None
    df = run.in_a_row([len(one.residual) - one.projection.basis.shape[1] for one in run.traits])
    every = estimate(summed.equations, run.withheld, run.frequency, robust=first.has_sandwich, squares=squares, df=df)
    found = [every.part(own) for own in spans(len(every), n_variants)]
    for trait, results in enumerate(found):
        run.traits[trait].model.family.refine(results, summed.of_trait(trait))
    return found


class _Summed:
    """The products that the estimates need: `plain` are the projections', and `sandwich` the traits' own."""

    def __init__(self, run: Run, weights: Sequence[ScoreWeights]) -> None:
        self._run, self._weights = run, weights
        self._projections = [one.projection for one in run.traits]
        self._own = [one.products for one in weights if one.products]
        self._sandwich = Products.of(self._own, run) if self._own else None
        self._plain = Products.of([one.products for one in self._projections], run)

    @cached_property
    def equations(self) -> VariantEquations:
        """The equations of each trait's variants in turn."""
        (fitted, own), run, weights = self._plain, self._run, self._weights
        a = b = own - _inner(fitted, fitted)
        if self._sandwich:
            mixed = _inner(fitted, self._sandwich[0])
            spread = (fitted.flatten(1, 2) @ run.each([one.spread for one in weights])[:, 0]).view_as(fitted)
            noise = run.each([one.noise for one in weights])[..., None, None]
            b = noise * (self._sandwich[1] - mixed - mixed.mT + _inner(spread, fitted))
        parts = [a, run.at([one.scores for one in weights]), b, own.diagonal(dim1=2, dim2=3)]
        if weights[0].kinship_term is not None:
            parts.append(a[..., :1, :1] * run.each([one.kinship_term for one in weights]))
        return VariantEquations(*(part.flatten(0, 1) for part in parts))

    def of_trait(self, trait: int) -> TestedTrait:
        run, parts = self._run, (part for part in vars(self.equations).values() if part is not None)
        equations = VariantEquations(*(part.unflatten(0, run.fill.shape)[trait] for part in parts))
        readers = partial(self._counts, trait), partial(self._loadings, trait)
        return TestedTrait(run.traits[trait], equations, *readers, run.scratch_bytes)

    def _counts(self, trait: int, chosen: Tensor) -> Tensor:
        return self._run.values(trait, chosen).add_(self._run.shift[chosen, None])

    def _loadings(self, trait: int, chosen: Tensor, mix: Tensor) -> Tensor:
        projection, slopes = self._projections[trait], (mix[:, :, None] * self._plain[0][trait, chosen]).sum(1)
        return self._run.values(trait, chosen).mul_(mix @ projection.terms.T).sub_(slopes @ projection.basis.T)

    def make_exact(self, trait: int, chosen: Tensor) -> None:
        """Take the chosen variants' coarse sums again, in float64."""
        (fitted, own), run = self._plain, self._run
        at_once = max(1, run.scratch_bytes // 4 // (8 * (2 + own.shape[2]) * run.genotypes.n_samples))
        for some in chosen.split(at_once):
            values = run.values(trait, some)
            fitted[trait, some] = self._projections[trait].products.exactly(values)
            if self._sandwich:
                self._sandwich[0][trait, some] = self._own[trait].exactly(values)
        vars(self).pop("equations", None)

    def _spread(self) -> Tensor:
        """Give the error [traits × variants, terms] that coarse weights leave in the diagonals of A and B."""
        (fitted, own), run = self._plain, self._run
        errors = run.each([one.products.errors for one in self._projections])
        if self._sandwich:
            errors = errors.hypot(run.each([one.errors for one in self._own]))
        # Each sum's error meets that column's part in the variant's fit.
        spread = (fitted[..., -errors.shape[3] :] * errors).norm(dim=3)
        sizes = own[..., 0, 0] * (4 / run.each([one.mean_weight for one in self._projections]))
        return spread.mul_(sizes.sqrt_()[..., None]).flatten(0, 1)

    def in_doubt(self) -> Flags:
        """Say for [traits, variants] whether coarse weights could have moved a p-value by more than is allowed."""
        equations, spread = self.equations, self._spread()
        noise = self._run.in_a_row([one.noise for one in self._weights])
        inverse, is_sound = invert(equations.a, equations.sizes)
        # The errors are set against what the fit leaves of each column.
        of_all, of_g = (spread * inverse.diagonal(dim1=1, dim2=2)).sum(1), spread[:, 0] / equations.a[:, 0, 0]
        u = equations.u / (2 * noise[:, None]).sqrt()
        joint, marginal = (u[:, :, None] * inverse * u[:, None]).sum((1, 2)), u[:, 0] ** 2 / equations.a[:, 0, 0]
        error = of_g * marginal + of_all * (1 + (joint - marginal).abs() + (marginal * (joint - marginal)).abs().sqrt())
        chi_square = 2 * joint
        if self._sandwich:
            precision, is_positive = invert(equations.b, equations.b.diagonal(dim1=1, dim2=2))
            chi_square = (equations.u[:, :, None] * precision * equations.u[:, None]).sum((1, 2))
            is_sound &= is_positive
        allowed = torch.where(chi_square > PRECISE_FROM, PRECISE_ERROR, OTHER_ERROR)
        return (~(is_sound & (error <= allowed)) & (spread > 0).any(1)).view(len(self._weights), -1).cpu().numpy()


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """Give left right′ for each variant. A batched matrix product is slow for matrices of two rows."""
    return (left[..., None, :] * right[..., None, :, :]).sum(-1)
