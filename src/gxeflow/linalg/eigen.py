"""The largest eigenpairs of a positive semidefinite operator, by a randomised block Krylov method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.linalg.cg import Operator

TOLERANCE = 1e-6
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Eigenpairs:
    """Eigenvalues with their vectors.

    `errors` is each pair's residual relative to its value, after `passes` products.
    """

    values: Tensor
    vectors: Tensor
    errors: Tensor
    passes: int


def leading_eigenpairs(
    apply: Operator, start: Tensor, count: int, *, most_blocks: int, limit: int, tolerance: float = TOLERANCE
) -> Eigenpairs:
    """Find the `count` largest eigenpairs of the operator `apply`.

    `start` [size, width] is random, and wider than `count`. Each pass applies the operator to that many vectors. The
    basis grows by the residuals of its best vectors, and is cut back to those once it has `most_blocks`.
    """
    width, basis = start.shape[1], torch.linalg.qr(start).Q
    images = apply(basis)
    for passes in range(1, limit + 1):
        values, rotation = (part.flip(-1) for part in torch.linalg.eigh(basis.T @ images))
        vectors = basis @ rotation[:, :width]
        residuals = images @ rotation[:, :width] - vectors * values[:width]
        errors = residuals.norm(dim=0) / values[:width].clamp_min(NEGLIGIBLE / tolerance * values[0])
        if passes == limit or not bool((errors[:count] > tolerance).any()):
            break
        if basis.shape[1] + width > most_blocks * width:
            best = rotation[:, : most_blocks // 2 * width]
            basis, images = basis @ best, images @ best
        fresh = _orthonormal_beside(basis, residuals[:, errors > tolerance])
        basis, images = torch.cat([basis, fresh], dim=1), torch.cat([images, apply(fresh)], dim=1)
    return Eigenpairs(values[:count], vectors[:, :count], errors[:count], passes)


def _orthonormal_beside(basis: Tensor, vectors: Tensor) -> Tensor:
    vectors = vectors / vectors.norm(dim=0)
    for _ in range(2):  # the second round removes what rounding left of the first
        vectors = vectors - basis @ (basis.T @ vectors)
        squares, rotation = torch.linalg.eigh(vectors.T @ vectors)
        vectors = vectors @ (rotation / squares.clamp_min(NEGLIGIBLE).sqrt())[:, squares > NEGLIGIBLE]
    return vectors
