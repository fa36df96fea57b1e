"""The fixed matrix [samples, weights] whose products with g and g² give every test of every trait.

All that a test needs of a variant is a sum over samples of g or g² times something that does not depend on it. So
one matrix product serves every variant, trait and exposure.

Most of the weights only adjust a variant for the covariates, which explain little of it, so an error in them hardly
reaches a test. In a large study those are coarse. `adjusted.py` says what that may have done to each variant, and a
test has the sums taken again where it could matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.arrays import Floats
from gxeflow.linalg.coarse import Coarse
from gxeflow.linalg.columns import Columns
from gxeflow.linalg.some_sums import Factored
from gxeflow.linalg.sums import Sums, WeightedSums
from gxeflow.linalg.workspace import Workspace

if TYPE_CHECKING:
    from gxeflow.analyses.scan.run import Run

Kept = TypeVar("Kept")
FEW_APART, MANY_APART = 256, 2048  # enough for the tails of a covariate, and of its products with e and r²
WITHIN_Q = 1e-12  # the share of a product's sum of squares that Q may leave


class Kind(NamedTuple):
    """The power of g that some weights multiply, and their precision. Weights of one kind share a matrix."""

    power: int
    is_coarse: bool = False


LINEAR, QUADRATIC, COARSE = Kind(1), Kind(2), Kind(1, is_coarse=True)


@dataclass(eq=False)
class Place:
    """The columns that some weights take in their matrix. Coarse ones have the rest of their `rounding`."""

    kind: Kind
    span: slice
    rounding: Coarse | None = None


class WeightMatrix:
    """Collects columns of weights, each made for the members of one sample set and zero elsewhere.

    With `doses`, each sample's g is multiplied by its own, in all sums but those that count alleles. It `is_wide` if
    its products will take slices of `WIDE_BITS`.
    """

    def __init__(self, n_samples: int, workspace: Workspace, doses: Tensor | None, *, is_wide: bool) -> None:
        self._n_samples, self._workspace, self.doses, self.is_wide = n_samples, workspace, doses, is_wide
        self._shared: dict[int, Any] = {}
        self._makers: dict[Kind, list[tuple[Place, Tensor, Callable[[], Tensor | Coarse]]]] = {}
        self._products: dict[Kind, WeightedSums] = {}

    def add(
        self, rows: Tensor, width: int, make: Callable[[], Tensor], kind: Kind = LINEAR, *, counts: bool = False
    ) -> Place:
        """Reserve `width` columns. `make` is called later, for their values [rows, width] at the samples `rows`."""
        if self.doses is not None and not counts:
            make = partial(lambda plain, doses: plain() * doses[rows, None] ** kind.power, make, self.doses)
        return self.reserve(rows, width, make, kind)

    def reserve(self, rows: Tensor, width: int, make: Callable[[], Tensor | Coarse], kind: Kind) -> Place:
        """Do as `add` does, for weights that have any doses in them."""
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
                if isinstance(values := make(), Coarse):
                    place.rounding = values._replace(whole=matrix.new_empty(0), apart=rows[values.apart])
                    values = values.whole
                matrix[:, place.span].index_copy_(0, rows, values)
            self._products[kind] = WeightedSums(matrix, kind.power, self._workspace)
            del matrix  # a card has no more use for it

    @property
    def is_coarse(self) -> bool:
        return COARSE in self._products

    def sums(self, genotypes: Columns, shift: Tensor) -> dict[Kind, Sums]:
        return {kind: product(genotypes, shift) for kind, product in self._products.items()}


class Distinct(NamedTuple):
    """The `places` of those products of a term with a column of Q that the others follow from, by `spreading`.

    Where X has a covariate's product with e, e times that covariate is a combination of Q's own columns. With an
    exposure in categories, nearly every product is.
    """

    places: Tensor
    spreading: Tensor  # [distinct products, all products]

    @classmethod
    def of(cls, terms: Tensor, basis: Tensor, weight: Tensor) -> "Distinct":
        """Q is orthonormal under `weight`. Products with its first columns are kept, as they need more digits."""
        (_, width), k = terms.shape, basis.shape[1]
        spreading, places = torch.eye(width * k).to(basis), list(range(k))
        for term in range(1, width):
            weighted = basis * (weight * terms[:, term])[:, None]
            fit, squares = basis.T @ weighted, terms[:, term] @ weighted.mul_(basis)
            follows = (squares - fit.square().sum(0) <= WITHIN_Q * squares).tolist()
            for column in range(k):
                if follows[column] and column >= width:
                    spreading[:k, term * k + column] = fit[:, column]
                else:
                    places.append(term * k + column)
        return cls(torch.tensor(places, device=basis.device), spreading[places])

    @property
    def are_all(self) -> bool:
        return len(self.places) == self.spreading.shape[1]


@dataclass(eq=False)
class Basis:
    """Columns Q that variants are adjusted for and `terms` [1, e…] that they multiply, in the samples at `rows`.

    The products are `distinct` only in a study that is large enough for coarse ones.
    """

    rows: Tensor
    terms: Tensor
    basis: Tensor
    distinct: Distinct | None


def orthonormal(rows: Tensor, terms: Tensor, columns: Tensor, weight: Tensor) -> Basis:
    """Make a Q with Q′ diag(weight) Q = I."""
    root = weight.sqrt()[:, None]
    basis = torch.linalg.qr(columns * root).Q / root
    return Basis(rows, terms, basis, Distinct.of(terms, basis, weight) if is_large(rows) else None)


def is_large(rows: Tensor) -> bool:
    return len(rows) >= COARSE_FROM_SAMPLES


class Products:
    """The weights that give Q′ diag(v) Z and Z′ diag(v) Z, for a weight v on each sample and Z = g∘[1, e…].

    If they are coarse, `n_apart` samples are set apart, and only the `Distinct` products are summed.
    """

    def __init__(
        self,
        projection: Basis,
        weight: Tensor,
        weights: WeightMatrix,
        n_apart: int,
        *,
        counts: bool = False,
    ) -> None:
        self._rounded = partial(Coarse.of, n_apart=n_apart, is_wide=weights.is_wide)
        rows, terms, basis = projection.rows, projection.terms, projection.basis
        self._weight, self._terms, self._basis, width = weight, terms, basis, terms.shape[1]
        self._dosed = weight if counts or weights.doses is None else weight * weights.doses[rows]
        self._pairs = torch.tril_indices(width, width, device=terms.device)
        self._distinct = projection.distinct
        if self._distinct:
            self.cross = weights.reserve(
                rows, len(self._distinct.places) + 1, partial(self._coarse, self._distinct), COARSE
            )
        else:
            self.cross = weights.reserve(
                rows, width * basis.shape[1], lambda: self.cross_weights().written_out(), LINEAR
            )
        self._own = weights.add(rows, self._pairs.shape[1], self._own_weights, QUADRATIC, counts=counts)

    def _own_weights(self) -> Tensor:
        return self._weight[:, None] * self._terms[:, self._pairs[0]] * self._terms[:, self._pairs[1]]

    def _products(self, term: Tensor, column: Tensor) -> Tensor:
        return self._basis.T[column].mul_((self._terms.T * self._dosed)[term]).T

    def cross_weights(self) -> Factored:
        """Give the weights of all the sums at `cross`, in float64."""
        return Factored(self._factors, self._basis)

    @cached_property
    def _factors(self) -> Tensor:
        return torch.mul(self._terms.T, self._dosed, out=self._dosed.new_empty(self._terms.T.shape))

    def _coarse(self, distinct: Distinct) -> Coarse:
        """Q begins with 1 and e, which take the variant's mean and so need more digits.

        So does every column where there are several terms, whose errors add up.
        """
        (_, width), k = self._terms.shape, self._basis.shape[1]
        term, column = distinct.places // k, distinct.places % k
        sizes = (self._weight @ self._terms.square() / len(self._weight)).sqrt() / max(1, width - 1)
        return self._rounded(self._products(term, column), sizes[term], column < width)

    @cached_property
    def squared_steps(self) -> Tensor:
        """The square of the step by which each of the coarse sums [terms, columns of Q] is in effect rounded."""
        assert self._distinct and self.cross.rounding
        return (self.cross.rounding.steps.square() @ self._distinct.spreading.square()).view(self._terms.shape[1], -1)

    @cached_property
    def spread(self) -> Tensor:
        """Q′ diag(v) Q."""
        return self._basis.T @ (self._weight[:, None] * self._basis)

    @staticmethod
    def of(alike: Sequence["Products"], run: "Run") -> tuple[Tensor, Tensor]:
        """Give each trait's two matrices, as [traits, variants, terms, columns of Q or terms]."""
        lower, (left, right) = run.at([one._own for one in alike]), alike[0]._pairs
        width = alike[0]._terms.shape[1]
        own = lower.new_empty((*lower.shape[:2], width, width))
        own[..., left, right] = own[..., right, left] = lower
        cross = run.at([one.cross for one in alike])
        if (distinct := alike[0]._distinct) and not distinct.are_all:
            cross = cross @ torch.stack([one._distinct.spreading for one in alike if one._distinct])
        return cross.unflatten(2, (width, -1)), own


class Projection(Basis):
    """A basis Q of the null model's columns with Q′WQ = I, and the columns that count alleles by stratum."""

    mean_weight = 1.0

    def __init__(self, model: TraitModel, weights: WeightMatrix, device: torch.device) -> None:
        rows = torch.from_numpy(model.members).nonzero()[:, 0].to(device)
        strata = torch.from_numpy(model.design.by_sample.strata).to(device)
        self.stratum_sizes = strata.sum(0)
        self.strata = weights.add(rows, strata.shape[1], lambda: strata, counts=True)
        self.products, ones = self._add_products(model, rows, weights), torch.ones_like(strata[:, :1])
        self.squares = weights.add(rows, 1, lambda: ones, QUADRATIC, counts=True) if self.distinct else None

    def _add_products(self, model: TraitModel, rows: Tensor, weights: WeightMatrix) -> Products:
        terms = with_ones(model.design.terms, rows.device)
        weight = torch.from_numpy(model.fit.weights).to(terms) if len(model.fit.weights) else terms[:, 0]
        super().__init__(**vars(orthonormal(rows, terms, torch.from_numpy(model.design.columns).to(terms), weight)))
        self.weight, self.mean_weight = weight, float(weight.mean())
        return Products(self, weight, weights, MANY_APART)

    def scores(self, residual: Tensor) -> Tensor:
        """Give each sample's score for each term."""
        return residual[:, None] * self.terms

    def sum_of_squares(self, residual: Tensor) -> float:
        return float(residual @ residual)

    def sandwich(self, residual: Tensor, noise: float, weights: WeightMatrix) -> Products:
        return Products(self, residual**2 / noise, weights, MANY_APART)


def with_ones(terms: Floats, device: torch.device) -> Tensor:
    return torch.nn.functional.pad(torch.from_numpy(terms).to(device), (1, 0), value=1)


class TraitWeights:
    """One trait's model on the device. `rows` has its samples' places among those that are scanned.

    `products` lists all that its tests use, so that a variant is read only once to make them exact. `levels`
    has the terms' values in each category of the exposure.
    """

    def __init__(self, model: TraitModel, projection: Projection, *, sandwich: bool) -> None:
        self.model, self.projection, self.rows, self.has_sandwich = model, projection, projection.rows, sandwich
        self.residual, self.products = torch.from_numpy(model.fit.residual).to(self.rows.device), [projection.products]
        self.levels = with_ones(model.design.level_terms, self.rows.device)[None]
        self._kept: Any = None

    def kept(self, make: Callable[[], Kept]) -> Kept:
        """Make the one thing that the trait's family keeps from run to run, or give it again."""
        self._kept = self._kept or make()
        return self._kept

    @cached_property
    def reaches(self) -> Floats:
        """Where most of each term's variance lies, which is far out if it is skewed."""
        squares = self.projection.terms.square()
        return (squares.square().sum(0) / squares.sum(0)).sqrt().cpu().numpy()

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """Traits of one form have sums of one shape, and are tested in one way."""
        fit, projection = self.model.fit, self.projection
        shapes = projection.terms.shape[1], projection.basis.shape[1], len(projection.stratum_sizes)
        counted = tuple(self.model.design.counted_strata(fit.classes))
        return (
            *shapes,
            len(self.model.design.by_sample.plain),
            self.model.design.by_sample.terms.any(0).all(),
            counted,
            self.model.family,
            fit.kinship_term is None,
            self.has_sandwich,
            projection.distinct and len(projection.distinct.places),
        )
