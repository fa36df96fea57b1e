"""The fixed matrix [samples, weights] whose products with g and g² give every trait's `VariantEquations`.

All that a test needs of a variant is a sum over samples of g or g² times something that does not depend on it. So
one matrix product serves every variant, trait and exposure.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.analyses.scan import NullDesign, NullFit
from gxeflow.arrays import Flags
from gxeflow.linalg.sums import Sums


@dataclass(frozen=True, eq=False)
class TraitModel:
    """One trait with one exposure. `members` picks its sample set from the samples that are scanned."""

    members: Flags
    design: NullDesign
    fit: NullFit

    @classmethod
    def of(cls, members: Flags, design: NullDesign, fit: NullFit) -> "TraitModel":
        return cls(members, design.straightened(fit.n_dropped), fit)


class WeightMatrix:
    """Collects columns, each made for the members of one sample set and zero elsewhere."""

    def __init__(self, models: Sequence[TraitModel], device: torch.device) -> None:
        self._makers: tuple[list[tuple[slice, Tensor, Callable[[], Tensor]]], ...] = ([], [])
        shared: dict[int, Projection] = {}
        self.models = []
        for model in models:
            # Quantitative traits with the same null design share a projection; a binary trait's depends on its fit.
            key = id(model.design if model.fit.n_cases is None else model)
            if key not in shared:
                shared[key] = Projection(model, self, device)
            self.models.append(TraitWeights(model, shared[key], self))
        self.n_linear = self._width(0)
        shape = (len(models[0].members), self.n_linear + self._width(1))
        self.matrix = torch.zeros(shape, dtype=torch.float64, device=device)
        for offset, makers in zip((0, self.n_linear), self._makers, strict=True):
            for span, rows, make in makers:
                self.matrix[:, offset + span.start : offset + span.stop].index_copy_(0, rows, make())

    def _width(self, power: int) -> int:
        return self._makers[power][-1][0].stop if self._makers[power] else 0

    def add(self, rows: Tensor, width: int, make: Callable[[], Tensor], *, squared: bool = False) -> slice:
        span = slice(self._width(squared), self._width(squared) + width)
        self._makers[squared].append((span, rows, make))
        return span


@dataclass(frozen=True)
class Imputed:
    """`Sums` for one sample set, in which a missing call takes the value `fill`."""

    sums: Sums
    fill: Tensor

    def linear(self, span: slice) -> Tensor:
        return self.sums.linear[:, span] + self.fill[:, None] * self.sums.linear_gaps[:, span]

    def quadratic(self, span: slice) -> Tensor:
        return self.sums.quadratic[:, span] + self.fill[:, None] ** 2 * self.sums.quadratic_gaps[:, span]


class Products:
    """For a weight v on each sample: Q′ diag(v) Z, and Z′ diag(v) Z, with Z = g∘[1, e…]."""

    def __init__(self, projection: "Projection", weight: Tensor, weights: WeightMatrix) -> None:
        rows, terms, basis = projection.rows, projection.terms, projection.basis
        self._shape = terms.shape[1], basis.shape[1]
        self._pairs = torch.tril_indices(terms.shape[1], terms.shape[1], device=terms.device)
        left, right = self._pairs

        def cross() -> Tensor:
            return ((weight[:, None] * terms)[:, :, None] * basis[:, None, :]).flatten(1)

        self._cross = weights.add(rows, terms.shape[1] * basis.shape[1], cross)
        self._own = weights.add(
            rows, len(left), lambda: weight[:, None] * terms[:, left] * terms[:, right], squared=True
        )

    def of(self, imputed: Imputed) -> tuple[Tensor, Tensor]:
        """[variants, terms, columns of Q] and [variants, terms, terms]"""
        lower, (left, right) = imputed.quadratic(self._own), self._pairs
        own = lower.new_empty((len(lower), self._shape[0], self._shape[0]))
        own[:, left, right] = own[:, right, left] = lower
        return imputed.linear(self._cross).view(-1, *self._shape), own


class Projection:
    """A basis Q of the null model's columns with Q′WQ = I, and the columns that count alleles by stratum."""

    def __init__(self, model: TraitModel, weights: WeightMatrix, device: torch.device) -> None:
        design = model.design
        self.rows = torch.from_numpy(model.members).nonzero()[:, 0].to(device)
        ones = torch.ones(len(self.rows), dtype=torch.float64, device=device)
        self.terms = torch.column_stack([ones, torch.from_numpy(design.terms).to(device)])
        weight = ones if model.fit.n_cases is None else torch.from_numpy(model.fit.weights).to(device)
        root = weight.sqrt()[:, None]
        self.basis = torch.linalg.qr(torch.from_numpy(design.columns).to(device) * root).Q / root
        strata = torch.from_numpy(design.strata).to(device)
        self.stratum_sizes = strata.sum(0)
        self.strata = weights.add(self.rows, strata.shape[1], lambda: strata)
        self.products = Products(self, weight, weights)


class TraitWeights:
    def __init__(self, model: TraitModel, projection: Projection, weights: WeightMatrix) -> None:
        self.model, self.projection = model, projection
        self.residual = residual = torch.from_numpy(model.fit.residual).to(projection.rows.device)
        terms, basis = projection.terms, projection.basis
        self.scores = weights.add(projection.rows, terms.shape[1], lambda: residual[:, None] * terms)
        self.products = Products(projection, residual**2, weights)
        self.squares = float(residual @ residual)
        self.spread = basis.T @ (residual[:, None] ** 2 * basis)
        cases = (model.fit.residual > 0) @ model.design.strata
        is_mixed = (cases > 0) & (cases < model.design.strata.sum(0))
        has_groups = model.fit.n_cases is not None and bool(model.design.stratum_names)
        self.has_group_of_one_class = has_groups and not is_mixed.all()
