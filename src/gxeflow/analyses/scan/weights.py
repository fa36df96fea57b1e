"""The fixed matrix [samples, weights] whose products with g and g² give every trait's `VariantEquations`.

All that a test needs of a variant is a sum over samples of g or g² times something that does not depend on it. So
one matrix product serves every variant, trait and exposure.

Most of the weights only adjust a variant for the covariates, which explain little of it, so an error in them hardly
reaches a test. In a large study those are coarse. `scanner.py` takes their sums again exactly where it could matter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.scan import COARSE_FROM_SAMPLES, NullDesign, NullFit
from gxeflow.arrays import Flags
from gxeflow.linalg.columns import Columns
from gxeflow.linalg.sums import Sums, WeightedSums, coarsened
from gxeflow.linalg.workspace import Workspace

ROUNDING_SPREAD = 6**-0.5  # of a coarse weight, in its steps


@dataclass(frozen=True, eq=False)
class TraitModel:
    """One trait with one exposure. `members` picks its sample set from the samples that are scanned."""

    members: Flags
    design: NullDesign
    fit: NullFit

    @classmethod
    def of(cls, members: Flags, design: NullDesign, fit: NullFit) -> "TraitModel":
        return cls(members, design.straightened(fit.n_dropped), fit)


class Kind(NamedTuple):
    """Weights of one kind share a matrix."""

    power: int
    is_coarse: bool = False


LINEAR, QUADRATIC, COARSE = Kind(1), Kind(2), Kind(1, is_coarse=True)


@dataclass(eq=False)
class Place:
    """Where some weights stand. Coarse ones have `errors`, the spread of each one's rounding."""

    kind: Kind
    span: slice
    errors: Tensor | None = None


class WeightMatrix:
    """Collects columns, each made for the members of one sample set and zero elsewhere."""

    def __init__(self, models: Sequence[TraitModel], workspace: Workspace, *, robust: bool) -> None:
        n_samples, device = len(models[0].members), workspace.device
        self.may_be_coarse = n_samples >= COARSE_FROM_SAMPLES
        self._makers: dict[Kind, list[tuple[Place, Tensor, Callable[[], Tensor]]]] = {}
        shared: dict[int, Projection] = {}
        self.models, self._products = [], {}
        for model in models:
            # Quantitative traits with the same null design share a projection; a binary trait's depends on its fit.
            key = id(model.design if model.fit.n_cases is None else model)
            if key not in shared:
                shared[key] = Projection(model, self, device)
            # A sandwich rests on the few cases who carry the allele, and fails with so few.
            self.models.append(TraitWeights(model, shared[key], self, robust and not model.fit.imbalanced))
        for kind in list(self._makers):
            makers, dtype = self._makers.pop(kind), torch.float32 if kind.is_coarse else torch.float64
            matrix = torch.zeros((n_samples, makers[-1][0].span.stop), dtype=dtype, device=device)
            for place, rows, make in makers:
                values = make()
                if kind.is_coarse:
                    values, steps = coarsened(values)
                    place.errors = ROUNDING_SPREAD * steps
                matrix[:, place.span].index_copy_(0, rows, values)
            self._products[kind] = WeightedSums(matrix, kind.power, workspace)

    def add(self, kind: Kind, rows: Tensor, width: int, make: Callable[[], Tensor]) -> Place:
        makers = self._makers.setdefault(kind, [])
        start = makers[-1][0].span.stop if makers else 0
        makers.append((Place(kind, slice(start, start + width)), rows, make))
        return makers[-1][0]

    def sums(self, genotypes: Columns, shift: Tensor) -> dict[Kind, Sums]:
        return {kind: product(genotypes, shift) for kind, product in self._products.items()}


@dataclass(frozen=True)
class Imputed:
    """The sums of g less `shift` for some sample sets, in which a missing call takes `fill` [sets, variants]."""

    sums: Mapping[Kind, Sums]
    shift: Tensor
    fill: Tensor

    def at(self, places: Sequence[Place]) -> Tensor:
        """[sets, variants, weights], for a place of each set."""
        found, fill = stacked(self.sums, places), self.fill.square() if places[0].kind is QUADRATIC else self.fill
        return found.observed.addcmul_(fill[..., None], found.gaps)


def stacked(sums: Mapping[Kind, Sums], places: Sequence[Place]) -> Sums:
    """[places, variants, weights], for places of one kind and width."""
    own = sums[places[0].kind]
    return Sums(*(torch.stack([part[:, place.span] for place in places]) for part in (own.observed, own.gaps)))


class Products:
    """For a weight v on each sample: Q′ diag(v) Z, and Z′ diag(v) Z, with Z = g∘[1, e…]."""

    def __init__(self, projection: "Projection", weight: Tensor, weights: WeightMatrix) -> None:
        rows, terms, basis = projection.rows, projection.terms, projection.basis
        self._weight, self._terms, self._basis, width = weight, terms, basis, terms.shape[1]
        self._pairs = torch.tril_indices(width, width, device=terms.device)
        left, right = self._pairs

        def cross(kind: Kind, columns: Tensor) -> Place:
            def make() -> Tensor:
                return ((weight[:, None] * terms)[:, :, None] * columns[:, None, :]).flatten(1)

            return weights.add(kind, rows, width * columns.shape[1], make)

        # Q begins with 1 and e, which take the variant's mean and so are never coarse.
        n_fine = min(width, basis.shape[1]) if weights.may_be_coarse else basis.shape[1]
        self._cross = [cross(LINEAR, basis[:, :n_fine])]
        self._cross += [cross(COARSE, basis[:, n_fine:])] if n_fine < basis.shape[1] else []
        self._own = weights.add(QUADRATIC, rows, len(left), lambda: weight[:, None] * terms[:, left] * terms[:, right])

    @property
    def errors(self) -> Tensor | None:
        """[terms, coarse columns of Q]: the error of each sum for a variant whose squares add up to 1."""
        return None if (errors := self._cross[-1].errors) is None else errors.view(self._terms.shape[1], -1)

    @staticmethod
    def of(alike: Sequence["Products"], imputed: Imputed) -> tuple[Tensor, Tensor]:
        """[sets, variants, terms, columns of Q] and [sets, variants, terms, terms]"""
        lower, (left, right) = imputed.at([one._own for one in alike]), alike[0]._pairs
        width = alike[0]._terms.shape[1]
        own = lower.new_empty((*lower.shape[:2], width, width))
        own[..., left, right] = own[..., right, left] = lower
        crosses = zip(*(one._cross for one in alike), strict=True)
        return torch.cat([imputed.at(places).unflatten(2, (width, -1)) for places in crosses], dim=3), own

    def exactly(self, values: Tensor) -> Tensor:
        """The first of those, from the variants' values [variants, samples]."""
        return (values[:, None] * (self._terms.T * self._weight).contiguous()) @ self._basis


class Projection:
    """A basis Q of the null model's columns with Q′WQ = I, and the columns that count alleles by stratum."""

    def __init__(self, model: TraitModel, weights: WeightMatrix, device: torch.device) -> None:
        design = model.design
        self.rows = torch.from_numpy(model.members).nonzero()[:, 0].to(device)
        ones = torch.ones(len(self.rows), dtype=torch.float64, device=device)
        self.terms = torch.column_stack([ones, torch.from_numpy(design.terms).to(device)])
        weight = ones if model.fit.n_cases is None else torch.from_numpy(model.fit.weights).to(device)
        root, self.mean_weight = weight.sqrt()[:, None], float(weight.mean())
        self.basis = torch.linalg.qr(torch.from_numpy(design.columns).to(device) * root).Q / root
        strata = torch.from_numpy(design.strata).to(device)
        self.stratum_sizes = strata.sum(0)
        self.strata = weights.add(LINEAR, self.rows, strata.shape[1], lambda: strata)
        self.products = Products(self, weight, weights)


class TraitWeights:
    """`products` and `spread` are for sandwich errors, and None without them."""

    def __init__(self, model: TraitModel, projection: Projection, weights: WeightMatrix, robust: bool) -> None:
        self.model, self.projection = model, projection
        self.residual = residual = torch.from_numpy(model.fit.residual).to(projection.rows.device)
        terms, basis = projection.terms, projection.basis
        self.scores = weights.add(LINEAR, projection.rows, terms.shape[1], lambda: residual[:, None] * terms)
        self.squares = float(residual @ residual)
        self.kinship_term = None if model.fit.kinship_term is None else residual.new_tensor(model.fit.kinship_term)
        # In units of their mean, so that coarse weights stay within float32's range.
        self.noise = max(self.squares / len(residual) / projection.mean_weight, 1e-300)
        self.products = Products(projection, residual**2 / self.noise, weights) if robust else None
        self.spread = basis.T @ ((residual**2 / self.noise)[:, None] * basis) if robust else None
        self.counted = model.design.counted_strata(is_binary=model.fit.n_cases is not None)
        self.cases: Place | None = None
        if model.fit.n_cases is not None:
            # The strata of each exposure hold every sample, so with the cases' sums by stratum all others are known.
            of_cases = torch.from_numpy(model.design.strata).to(residual.device) * (residual > 0)[:, None]
            self.case_sizes = of_cases.sum(0)
            self.cases = weights.add(LINEAR, projection.rows, of_cases.shape[1], lambda: of_cases)
        cases = (model.fit.residual > 0) @ model.design.strata
        is_mixed = (cases > 0) & (cases < model.design.strata.sum(0))
        has_groups = model.fit.n_cases is not None and bool(model.design.stratum_names)
        self.has_group_of_one_class = has_groups and not is_mixed.all()

    @property
    def form(self) -> tuple[Any, ...]:
        """Traits of one form have sums of one shape, and are tested in one way."""
        fit, projection = self.model.fit, self.projection
        shapes = projection.terms.shape[1], projection.basis.shape[1], len(projection.stratum_sizes)
        return *shapes, tuple(self.counted), fit.kinship_term is None, fit.imbalanced, fit.n_cases is None
