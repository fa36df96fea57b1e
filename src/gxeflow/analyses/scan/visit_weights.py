"""The scan's weights for repeated measures: each sample's visits, weighted by V⁻¹ and added up."""

import torch
from torch import Tensor

from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.visit_covariance import VisitCovariance
from gxeflow.analyses.scan.weights import (
    MANY_APART,
    Basis,
    Distinct,
    Products,
    Projection,
    WeightMatrix,
    is_large,
    with_ones,
)
from gxeflow.linalg.some_sums import Factored


class _SummedProducts(Products):
    """Products whose weights `cross` [samples, terms, Q's] and `own` [samples, terms, terms] have no factors."""

    def __init__(self, shape: Basis, cross: Tensor, own: Tensor, weights: WeightMatrix) -> None:
        self._of_cross, self._of_own = cross, own
        sizes = Basis(shape.rows, own.diagonal(dim1=1, dim2=2).sqrt(), shape.basis, shape.distinct)
        super().__init__(sizes, torch.ones_like(own[:, 0, 0]), weights, MANY_APART)

    def _own_weights(self) -> Tensor:
        return self._of_own[:, self._pairs[0], self._pairs[1]]

    def _products(self, term: Tensor, column: Tensor) -> Tensor:
        return self._of_cross[:, term, column].mul_(self._dosed[:, None])

    def cross_weights(self) -> Factored:
        return Factored(self._dosed[None].contiguous(), self._of_cross.flatten(1))


class VisitProjection(Projection):
    """Here Q′V⁻¹Q = I. `terms` has each sample's means, and `basis` its Q′V⁻¹r for the one trait that this serves."""

    def _add_products(self, model: TraitModel, rows: Tensor, weights: WeightMatrix) -> Products:
        design, device = model.design, rows.device
        assert design.visits
        terms, owners = with_ones(design.terms, device), torch.from_numpy(design.visits.samples).to(device)
        shrinking = terms.new_tensor(VisitCovariance.of(design.visits, model.fit.matrices).shrinking)
        lengths, residual = owners.bincount(), terms.new_tensor(model.fit.residual)[:, None]

        def sums(values: Tensor) -> Tensor:
            return torch.segment_reduce(values.contiguous(), "sum", lengths=lengths, unsafe=True)

        def weighted(values: Tensor) -> Tensor:
            return values - sum(own[:, None] * sums(own[:, None] * values)[owners] for own in shrinking)

        basis = torch.linalg.qr(torch.from_numpy(design.columns).to(device)).Q
        shared = torch.cat([sums(own[:, None] * basis) for own in shrinking])
        root = torch.linalg.cholesky(torch.eye(basis.shape[1]).to(basis) - shared.T @ shared)
        basis = basis @ torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False).T
        by_term, scores = weighted(terms).unbind(1), weighted(residual)
        cross, own = (torch.stack([sums(term[:, None] * other) for term in by_term], 1) for other in (basis, terms))
        self._scores, self._squares = sums(scores * terms), float((scores * residual).sum())
        size = cross[0].numel()
        distinct = Distinct(torch.arange(size, device=device), torch.eye(size).to(cross)) if is_large(rows) else None
        Basis.__init__(self, rows, with_ones(design.by_sample.terms, device), sums(scores * basis), distinct)
        return _SummedProducts(self, cross, own, weights)

    def scores(self, residual: Tensor) -> Tensor:
        return self._scores

    def sum_of_squares(self, residual: Tensor) -> float:
        return self._squares

    def sandwich(self, residual: Tensor, noise: float, weights: WeightMatrix) -> Products:
        own = Basis(self.rows, self._scores / noise**0.5, self.basis / noise**0.5, self.distinct)
        return Products(own, torch.ones_like(self.terms[:, 0]), weights, MANY_APART)
