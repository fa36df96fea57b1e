"""The rank of a design and an approximate inverse of its A, both from one factorisation.

Rounding in A can swamp a small pivot, so those are not judged from A. Their columns are passed over, and then
regressed on the kept ones with the exact operator. What is left of each says whether it is redundant.
"""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from gxeflow.errors import ConvergenceError
from gxeflow.linalg.cg import conjugate_gradients
from gxeflow.linalg.cholesky import Factor, factor_block
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.memory import CG_VECTORS

log = logging.getLogger(__name__)

REDUNDANT = 1e-9  # the share of a column's variance, given the kept columns, below which it is dropped
TRUSTED_EXACT_PIVOT = 1e-6
PIVOT_MARGIN = 100  # multiples of a cheap A's noise
EIGENVALUE_MARGIN = 10
MOST_DOUBTFUL_SHARE = 1 / 12  # examining more columns than this costs more than an exact A
DOUBTFUL_TOLERANCE = 1e-7  # the error of what is left of a column goes with the square of this
DOUBTFUL_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """An approximate inverse of A on the `kept` columns.

    `extra` [columns, k] spans what the doubtful but independent columns add: X × extra is orthonormal.
    """

    factor: Factor
    extra: Tensor
    kept: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.factor.solve(vectors) + self.extra @ (self.extra.T @ vectors)


def precondition(design: DesignMatrix, gram: Gram) -> Preconditioner | None:
    """Factor A, and find which columns are independent.

    Returns None if `gram` is cheap and its rounding hides that. An exact A is then needed.
    """
    diagonal, exact = gram.matrix.diagonal(), gram.noise == 0
    trusted = TRUSTED_EXACT_PIVOT if exact else PIVOT_MARGIN * gram.noise
    factor = Factor(gram.matrix, trusted * diagonal, "exact factor" if exact else "cheap factor")
    doubtful = _doubtful(gram, factor)
    if exact:
        return _examine(design, gram, factor, doubtful)
    if int(doubtful.sum()) > _most_doubtful(design) or not bool(diagonal.isfinite().all()):
        reason = f"{int(doubtful.sum()):,} of {design.n_columns:,} columns are nearly redundant"
    elif not (smallest := _smallest_eigenvalue(factor, diagonal)) > EIGENVALUE_MARGIN * gram.noise:
        reason = f"its smallest eigenvalue is about {smallest:.0e}"
    else:
        try:
            return _examine(design, gram, factor, doubtful)
        except ConvergenceError as error:
            reason = str(error)
    log.info("The cheap A cannot give this block's rank: %s", reason)
    design.workspace.journal.forget(factor.name)
    return None


def _doubtful(gram: Gram, factor: Factor) -> Tensor:
    diagonal = gram.matrix.diagonal()
    return ~factor.kept & (diagonal != 0 if gram.noise else (factor.pivots > REDUNDANT * diagonal))


def _smallest_eigenvalue(factor: Factor, diagonal: Tensor) -> float:
    """Estimate the smallest eigenvalue of the kept columns' unit-diagonal A, by inverse iteration.

    Pivots alone can miss a dependency.
    """
    scale = diagonal.sqrt()[:, None]
    probes = torch.randn((len(diagonal), 8), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    probes = probes.to(scale.device)
    for _ in range(4):
        probes = scale * factor.solve(scale * probes / probes.norm(dim=0).clamp_min(1e-300))
    return float(1 / probes.norm(dim=0).max())


def _most_doubtful(design: DesignMatrix) -> float:
    """How many doubtful columns may be examined.

    Each takes three vectors of coefficients, and all must fit the memory of two tiles.
    """
    affordable = 2 * design.workspace.placement.tile_bytes / (3 * 8 * design.n_columns)
    return min(MOST_DOUBTFUL_SHARE * design.n_columns, affordable)


def _examine(design: DesignMatrix, gram: Gram, factor: Factor, doubtful: Tensor) -> Preconditioner:
    """Keep those of the doubtful columns of which the other columns leave some variance."""
    kept, diagonal = factor.kept, gram.matrix.diagonal()
    nothing = Preconditioner(factor, diagonal.new_zeros((design.n_columns, 0)), kept)
    if not doubtful.any():
        return nothing
    step = max(1, design.workspace.placement.tile_bytes // (8 * CG_VECTORS * design.n_columns))
    parts = (_unsettled(design, gram, factor, some) for some in doubtful.nonzero()[:, 0].split(step))
    columns, leftovers = (torch.cat(pieces, dim=-1) for pieces in zip(*parts, strict=True))
    if len(columns) == 0:
        return nothing
    floors = REDUNDANT * diagonal[columns]
    inner = torch.cat([leftovers.T @ design.normal_product(some) for some in leftovers.split(step, dim=1)], dim=1)
    lower, pivots = factor_block(inner, floors)
    independent = pivots > floors
    kept[columns[independent]] = True
    extra = solve_triangular(lower.T, leftovers, upper=True, left=False)[:, independent]
    log.info("Of %d nearly redundant columns, %d are kept", int(doubtful.sum()), int(independent.sum()))
    return Preconditioner(factor, extra, kept)


def _unsettled(design: DesignMatrix, gram: Gram, factor: Factor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Find the `columns` that may be independent, and V such that X V is what the kept columns leave of them."""
    leftovers = torch.zeros((design.n_columns, len(columns)), dtype=torch.float64, device=columns.device)
    leftovers[columns, torch.arange(len(columns), device=columns.device)] = 1
    leftovers -= factor.solve(gram.matrix.multiply(leftovers))
    images, variances, mask = design.normal_product(leftovers), gram.matrix.diagonal()[columns], factor.kept[:, None]
    # The best fit leaves no more than this first one, so a column that it already explains needs no iteration.
    unsettled = (leftovers * images).sum(0) > REDUNDANT * variances
    leftovers, images = leftovers[:, unsettled], images[:, unsettled]
    if unsettled.any():
        leftovers = conjugate_gradients(
            lambda vectors: design.normal_product(vectors) * mask,
            factor.solve,
            leftovers,
            -images * mask,
            b_norms=variances[unsettled],
            tolerance=DOUBTFUL_TOLERANCE,
            limit=DOUBTFUL_ITERATIONS,
        ).x
    return columns[unsettled], leftovers
