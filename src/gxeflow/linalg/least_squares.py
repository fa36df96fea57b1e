"""Least squares to float64 accuracy: CG on the stored A, then on the exact operator until it agrees."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.linalg.cg import Operator, conjugate_gradients
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.preconditioner import Preconditioner, precondition

TOLERANCE = 1e-9
ITERATION_LIMIT = 100


@dataclass(frozen=True)
class Solution:
    """The fit of k targets.

    Coefficients are [columns, k], and zero outside `kept`. The rest has one entry for each target.
    """

    coefficients: Tensor
    kept: Tensor
    mean_square_error: Tensor
    iterations: Tensor
    relative_residual: Tensor


def prepare(design: DesignMatrix, gram: Gram) -> Preconditioner:
    """Factor `gram`, replacing it with an exact A if its rounding hides this design's rank."""
    inverse = precondition(design, gram)
    if inverse is None:
        gram.make_exact(design)
        inverse = precondition(design, gram)
        assert inverse is not None
    return inverse


def least_squares(
    design: DesignMatrix, gram: Gram, b: Tensor, targets: Tensor, *, limit: int = ITERATION_LIMIT
) -> Solution:
    """Regress each column of `targets` [samples, k] on the design, given its A and b."""
    inverse = prepare(design, gram)
    return solve(design, gram, inverse, inverse.kept, b, targets, limit=limit)


def solve(
    design: DesignMatrix, gram: Gram, inverse: Operator, kept: Tensor, b: Tensor, targets: Tensor, *, limit: int
) -> Solution:
    """Solve least squares on the `kept` columns, with `inverse` approximating the inverse of their A."""
    journal, mask = design.workspace.journal, kept[:, None]
    b = b.to(mask.device) * mask
    b_norms = b.norm(dim=0)
    name = f"solution on columns {zlib.crc32(kept.cpu().numpy().tobytes())}"
    if saved := journal.resume(name):
        start, spent = (torch.from_numpy(saved[key]).to(b.device) for key in ("x", "iterations"))
    elif gram.noise == 0:
        first = conjugate_gradients(
            lambda vectors: gram.matrix.multiply(vectors) * mask,
            inverse,
            torch.zeros_like(b),
            b,
            b_norms=b_norms,
            tolerance=TOLERANCE,
            limit=limit,
        )
        start, spent = first.x, first.iterations
    else:  # iterating on a cheap A would only converge to its errors
        start, spent = inverse(b), torch.ones(b.shape[1], dtype=torch.int64, device=b.device)

    def offer(x: Tensor, iterations: Tensor) -> None:
        state = {"x": x.clone(), "iterations": spent + iterations}
        journal.track(name, lambda: state)

    offer(start, torch.zeros_like(spent))
    gradient, mean_square = design.misfit(start, targets)
    gradient *= mask
    final = conjugate_gradients(
        lambda vectors: design.normal_product(vectors) * mask,
        inverse,
        start,
        gradient,
        b_norms=b_norms,
        tolerance=TOLERANCE,
        limit=limit - int(spent.max()),
        observe=offer,
    )
    # The drop in squared error from `start` to x follows from the two residuals, with no further pass.
    mean_square -= ((final.x - start) * (gradient + final.residual)).sum(0)
    relative = (final.residual.norm(dim=0) / b_norms).nan_to_num()
    return Solution(final.x + final.correction, kept, mean_square.clamp_min(0), spent + final.iterations, relative)
