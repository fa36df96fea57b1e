"""The fixed matrix [samples, weights] whose products with g and g² give every test of every trait.

All that a test needs of a variant is a sum over samples of g or g² times something that does not depend on it. So
one matrix product serves every variant, trait and exposure.

Most of the weights only adjust a variant for the covariates, which explain little of it, so an error in them hardly
reaches a test. In a large study those are coarse. `equations.py` takes their sums again where it could matter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.linalg.columns import Columns, read_filled
from gxeflow.linalg.sums import Sums, WeightedSums, coarsened
from gxeflow.linalg.workspace import Workspace

ROUNDING_SPREAD = 6**-0.5  # of a coarse weight, in its steps


class Kind(NamedTuple):
    """The power of g that some weights multiply, and their precision. Weights of one kind share a matrix."""

    power: int
    is_coarse: bool = False


LINEAR, QUADRATIC, COARSE = Kind(1), Kind(2), Kind(1, is_coarse=True)


@dataclass(eq=False)
class Place:
    """The columns that some weights take in their matrix. Coarse ones have `errors`, the spread of their rounding."""

    kind: Kind
    span: slice
    errors: Tensor | None = None


class WeightMatrix:
    """Collects columns of weights, each made for the members of one sample set and zero elsewhere.

    With `doses`, each sample's g is multiplied by its own, in all sums but those that count alleles.
    """

    def __init__(self, n_samples: int, workspace: Workspace, doses: Tensor | None = None) -> None:
        self._n_samples, self._workspace, self._doses = n_samples, workspace, doses
        self._shared: dict[int, Any] = {}
        self.may_be_coarse = n_samples >= COARSE_FROM_SAMPLES
        self._makers: dict[Kind, list[tuple[Place, Tensor, Callable[[], Tensor]]]] = {}
        self._products: dict[Kind, WeightedSums] = {}

    def add(
        self, rows: Tensor, width: int, make: Callable[[], Tensor], kind: Kind = LINEAR, *, counts: bool = False
    ) -> Place:
        """Reserve `width` columns. `make` is called later, for their values [rows, width] at the samples `rows`."""
        if self._doses is not None and not counts:
            make = partial(lambda plain, doses: plain() * doses[rows, None] ** kind.power, make, self._doses)
        makers = self._makers.setdefault(kind, [])
        start = makers[-1][0].span.stop if makers else 0
        makers.append((Place(kind, slice(start, start + width)), rows, make))
        return makers[-1][0]

    def shared(self, owner: object, make: Callable[[], Any]) -> Any:
        """Add some weights only once for all the traits that have the same `owner`, such as their design."""
        if id(owner) not in self._shared:
            self._shared[id(owner)] = make()
        return self._shared[id(owner)]

    def finish(self) -> None:
        for kind in list(self._makers):
            makers, dtype = self._makers.pop(kind), torch.float32 if kind.is_coarse else torch.float64
            matrix = torch.zeros((self._n_samples, makers[-1][0].span.stop), dtype=dtype, device=self._workspace.device)
            for place, rows, make in makers:
                values = make()
                if kind.is_coarse:
                    values, steps = coarsened(values)
                    place.errors = ROUNDING_SPREAD * steps
                matrix[:, place.span].index_copy_(0, rows, values)
            self._products[kind] = WeightedSums(matrix, kind.power, self._workspace)

    def sums(self, genotypes: Columns, shift: Tensor) -> dict[Kind, Sums]:
        return {kind: product(genotypes, shift) for kind, product in self._products.items()}


class Basis(NamedTuple):
    """Columns Q that variants are adjusted for and `terms` [1, e…] that they multiply, in the samples at `rows`."""

    rows: Tensor
    terms: Tensor
    basis: Tensor


class Products:
    """The weights that give Q′ diag(v) Z and Z′ diag(v) Z, for a weight v on each sample and Z = g∘[1, e…]."""

    def __init__(
        self, projection: "Projection | Basis", weight: Tensor, weights: WeightMatrix, *, counts: bool = False
    ) -> None:
        rows, terms, basis = projection.rows, projection.terms, projection.basis
        self._weight, self._terms, self._basis, width = weight, terms, basis, terms.shape[1]
        self._pairs = torch.tril_indices(width, width, device=terms.device)
        left, right = self._pairs

        def cross(kind: Kind, columns: Tensor) -> Place:
            def make() -> Tensor:
                return ((weight[:, None] * terms)[:, :, None] * columns[:, None, :]).flatten(1)

            return weights.add(rows, width * columns.shape[1], make, kind, counts=counts)

        # Q begins with 1 and e, which take the variant's mean and so are never coarse.
        n_fine = min(width, basis.shape[1]) if weights.may_be_coarse else basis.shape[1]
        self._cross = [cross(LINEAR, basis[:, :n_fine])]
        self._cross += [cross(COARSE, basis[:, n_fine:])] if n_fine < basis.shape[1] else []
        self._own = weights.add(
            rows, len(left), lambda: weight[:, None] * terms[:, left] * terms[:, right], QUADRATIC, counts=counts
        )

    @property
    def errors(self) -> Tensor | None:
        """The error [terms, coarse columns of Q] of each sum, for a variant whose squares add up to 1."""
        return None if (errors := self._cross[-1].errors) is None else errors.view(self._terms.shape[1], -1)

    @staticmethod
    def of(alike: Sequence["Products"], run: "Run") -> tuple[Tensor, Tensor]:
        """Give the two products, as [traits, variants, terms, columns of Q] and [traits, variants, terms, terms]."""
        lower, (left, right) = run.at([one._own for one in alike]), alike[0]._pairs
        width = alike[0]._terms.shape[1]
        own = lower.new_empty((*lower.shape[:2], width, width))
        own[..., left, right] = own[..., right, left] = lower
        crosses = zip(*(one._cross for one in alike), strict=True)
        return torch.cat([run.at(places).unflatten(2, (width, -1)) for places in crosses], dim=3), own

    def exactly(self, values: Tensor) -> Tensor:
        """Take Q′ diag(v) Z in float64, from the variants' values [variants, samples]."""
        return (values[:, None] * (self._terms.T * self._weight).contiguous()) @ self._basis


class Projection:
    """A basis Q of the null model's columns with Q′WQ = I, and the columns that count alleles by stratum."""

    def __init__(self, model: TraitModel, weights: WeightMatrix, device: torch.device) -> None:
        design = model.design
        self.rows = torch.from_numpy(model.members).nonzero()[:, 0].to(device)
        ones = torch.ones(len(self.rows), dtype=torch.float64, device=device)
        self.terms = torch.column_stack([ones, torch.from_numpy(design.terms).to(device)])
        weight = torch.from_numpy(model.fit.weights).to(device) if len(model.fit.weights) else ones
        root, self.mean_weight = weight.sqrt()[:, None], float(weight.mean())
        self.basis = torch.linalg.qr(torch.from_numpy(design.columns).to(device) * root).Q / root
        strata = torch.from_numpy(design.strata).to(device)
        self.stratum_sizes = strata.sum(0)
        self.strata = weights.add(self.rows, strata.shape[1], lambda: strata, counts=True)
        self.products = Products(self, weight, weights)


class TraitWeights:
    """One trait's model on the device. `rows` has its samples' places among those that are scanned."""

    def __init__(self, model: TraitModel, projection: Projection, *, sandwich: bool) -> None:
        self.model, self.projection, self.rows, self.has_sandwich = model, projection, projection.rows, sandwich
        self.residual = torch.from_numpy(model.fit.residual).to(self.rows.device)

    @property
    def form(self) -> tuple[Any, ...]:
        """Traits of one form have sums of one shape, and are tested in one way."""
        fit, projection = self.model.fit, self.projection
        shapes = projection.terms.shape[1], projection.basis.shape[1], len(projection.stratum_sizes)
        counted = tuple(self.model.design.counted_strata(fit.classes))
        return (
            *shapes,
            len(self.model.design.plain),
            counted,
            self.model.family,
            fit.kinship_term is None,
            self.has_sandwich,
        )


class Run:
    """A run of variants with their sums, for some traits of one form.

    The traits take each step together, since on a card the time goes into starting it. So tensors are [traits,
    variants, …]. The sums are of g less `shift`, a whole number near its mean, which keeps them from cancelling.

    Attributes:
        called, copies: The samples with a call, and their copies of the allele, in each stratum of the exposure.
        fill: What a missing call counts as, less the shift: the mean of the trait's samples.
        withheld, frequency: What the screening of the variants found, as [traits × variants].
    """

    withheld: Tensor
    frequency: Tensor

    def __init__(
        self,
        traits: Sequence[TraitWeights],
        genotypes: Columns,
        sums: Mapping[Kind, Sums],
        shift: Tensor,
        *,
        are_counts: bool,
        scratch_bytes: int,
        doses: Tensor | None = None,
    ) -> None:
        self._doses = doses
        self.traits, self.genotypes, self._sums, self.shift = traits, genotypes, sums, shift
        self.are_counts, self.scratch_bytes = are_counts, scratch_bytes
        self._strata = [one.projection.strata for one in traits]
        self.called, self.copies = self.counted(self._strata, [one.projection.stratum_sizes for one in traits])

    @cached_property
    def fill(self) -> Tensor:
        return self._stacked(self._strata).observed.sum(2) / self.called.sum(2).clamp_min(1)

    def at(self, places: Sequence[Place]) -> Tensor:
        """Give the sums [traits, variants, weights] at one place for each trait, with missing calls filled."""
        found, fill = self._stacked(places), self.fill.square() if places[0].kind is QUADRATIC else self.fill
        return found.observed.addcmul_(fill[..., None], found.gaps)

    def counted(self, places: Sequence[Place], sizes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Count the called samples, and the copies of the allele, in groups whose indicators stand at the places."""
        found = self._stacked(places)
        called = self.each(sizes) - found.gaps
        return called, found.observed + self.shift[:, None] * called

    def _stacked(self, places: Sequence[Place]) -> Sums:
        own = self._sums[places[0].kind]
        return Sums(*(torch.stack([part[:, place.span] for place in places]) for part in (own.observed, own.gaps)))

    def each(self, values: Sequence[Any]) -> Tensor:
        """Stack a number or a tensor for each trait as [traits, 1, …]."""
        is_tensor = isinstance(values[0], Tensor)
        return (torch.stack(list(values)) if is_tensor else self.traits[0].residual.new_tensor(values))[:, None]

    def in_a_row(self, values: Sequence[float]) -> Tensor:
        """Repeat a number for each trait as [traits × variants]."""
        return self.each(values).expand(-1, len(self.shift)).flatten()

    def values(self, trait: int, chosen: Tensor) -> Tensor:
        """Read [chosen variants, the trait's samples], less their shifts, with missing calls filled."""
        rows = self.traits[trait].rows
        values = read_filled(self.genotypes, chosen, self.shift[chosen], self.fill[trait, chosen]).to(rows.device)
        values = values if self._doses is None else values * self._doses
        return values if len(rows) == self.genotypes.n_samples else values.index_select(1, rows)

    def by_trait(self, **arrays: Any) -> list[dict[str, Any]]:
        """Turn tensors or arrays [traits, variants, …] into what a test's `estimate` returns."""
        found = {name: one.cpu().numpy() if isinstance(one, Tensor) else one for name, one in arrays.items()}
        return [{name: values[trait] for name, values in found.items()} for trait in range(len(self.traits))]
