"""Two nested ridge regressions from one factor: on a design's first two terms, and on all three.

The factor is that of A with the penalties added to its diagonal. Each sample's leverage is split by term too, as is
each group's block of the hat matrix. The first term must have orthogonal columns of mean square 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.arrays import length, spans
from gxeflow.linalg.cg import conjugate_gradients
from gxeflow.linalg.cholesky import Factor
from gxeflow.linalg.design_matrix import PRODUCT_TILE_SAMPLES, DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.groups import Groups
from gxeflow.linalg.least_squares import ITERATION_LIMIT, TOLERANCE, Solution
from gxeflow.linalg.preconditioner import REDUNDANT

# A penalty this large swamps the rounding of low precision, in A and in the leverages.
SMALLEST_ROUGH_PENALTY = 0.05
LARGEST_BY_SHIFTS = 6


@dataclass(frozen=True, eq=False)
class RidgeRegression:
    """A design with its A, a penalty for each column, and the factor of A plus those penalties."""

    design: DesignMatrix
    gram: Gram
    factor: Factor
    penalties: Tensor

    def solve(self, b: Tensor, targets: Tensor) -> Solution:
        """Fit `targets` [samples, k]. The mean square error includes the penalties; the residual is the stored A's."""
        b, kept = b[: self.design.n_columns].to(targets.device), self.factor.kept
        # Refining on the exact A would part the fits from the leverages, which are those of the stored one.
        b, penalties = b * kept[:, None], self.penalties[:, None]
        found = conjugate_gradients(
            lambda vectors: (self.gram.matrix.multiply(vectors) + penalties * vectors) * kept[:, None],
            self.factor.solve,
            torch.zeros_like(b),
            b,
            b_norms=b.norm(dim=0),
            tolerance=TOLERANCE,
            limit=ITERATION_LIMIT,
        )
        error = targets.square().mean(0) - (found.x * b).sum(0)
        relative = (found.residual.norm(dim=0) / b.norm(dim=0)).nan_to_num()
        return Solution(found.x, kept & (self.gram.matrix.diagonal() > 0), error, found.iterations, relative)


@dataclass(frozen=True, eq=False)
class Nested:
    """The two regressions, with their leverages.

    `leverages` is [3, samples], and `ranks` their sums: the degrees of freedom that each term adds. `dtype` is the
    precision that was enough for them. `hats` has the groups' blocks [3, groups, size, size], by size.
    """

    inner: RidgeRegression
    whole: RidgeRegression
    leverages: Tensor
    ranks: tuple[int, float, float]
    dtype: torch.dtype
    groups: Groups
    hats: dict[int, Tensor]


def nest(design: DesignMatrix, gram: Gram, groups: Groups, penalties: Tensor, *, exact_work: float) -> Nested:
    """Factor both regressions and find their leverages, in low precision above `exact_work` multiplications.

    `penalties` [columns] is zero for the first term. No rank is needed, so columns may outnumber samples.
    """
    fixed = len(design.terms[0])
    is_damped = float(penalties[fixed:].min()) >= SMALLEST_ROUGH_PENALTY
    if gram.noise and not is_damped:
        gram.make_exact(design)
    factor = Factor(gram.matrix, REDUNDANT * gram.matrix.diagonal(), "ridge factor", penalties)

    def regression(part: DesignMatrix) -> RidgeRegression:
        size = part.n_columns
        return RidgeRegression(part, gram.leading(size), factor.leading(size), penalties[:size])

    large = design.n_samples * design.n_columns**2 > exact_work
    dtype = design.workspace.rough_dtype if large and is_damped else torch.float64
    design = design.holding(dtype)
    inner, whole = regression(design.leading(2)), regression(design)
    leverages, hats = _leverages(whole, groups, dtype)
    _, second, third = leverages.sum(1).tolist()
    return Nested(inner, whole, leverages, (fixed, second, third), dtype, groups, hats)


def _leverages(whole: RidgeRegression, groups: Groups, dtype: torch.dtype) -> tuple[Tensor, dict[int, Tensor]]:
    """Each term's sums of squares and products in the rows of the orthonormal basis X L⁻′, tile by tile."""
    design, factor, journal = whole.design, whole.factor, whole.design.workspace.journal
    squares, done = torch.zeros((3, design.n_samples), dtype=torch.float64, device=design.workspace.device), 0
    hats = {size: squares.new_zeros((3, length(numbers), size, size)) for size, _, numbers in groups.runs}
    name = f"leverages in {dtype} from the {factor.name}"
    if saved := journal.resume(name):
        squares, done = torch.from_numpy(saved["squares"]).to(squares.device), int(saved["done"])
    journal.track(name, lambda: {"done": done, "squares": squares})

    def whitened(start: int) -> Iterator[tuple[slice, Tensor]]:
        nonlocal done
        for samples, tile in design.tiles(dtype, PRODUCT_TILE_SAMPLES[squares.device.type], start=start):
            factor.whiten(tile)
            yield samples, tile
            done = samples.stop if samples.stop <= groups.n_alone else done  # the groups' blocks are not saved
            journal.tick("leverages", samples.stop, design.n_samples)

    squares[:, done:] = 0
    for samples, tile in groups.unparted(whitened(done)):
        n_alone = max(0, min(samples.stop, groups.n_alone) - samples.start)
        for term, span in enumerate(design.term_spans):
            for rows in spans(length(span), design.workspace.placement.panel_rows):
                squares[term, samples][:n_alone] += _column_squares(tile[span][rows, :n_alone])
                for run in groups.within(samples):
                    hats[run.size][term, run.numbers] += group_products(run.of(tile[span][rows], samples.start))
    for run in groups.runs:
        run.of(squares).copy_(hats[run.size].diagonal(dim1=2, dim2=3))
        hats[run.size] /= design.n_samples
    return squares.clamp_min_(0) / design.n_samples, hats


def _column_squares(part: Tensor) -> Tensor:
    wide = torch.promote_types(part.dtype, torch.float32)
    if part.is_cuda:  # in one pass, which on the CPU is the slower way
        return torch.linalg.vector_norm(part, dim=0, dtype=wide).square_()
    return part.to(wide).square_().sum(0)


def group_products(part: Tensor) -> Tensor:
    """Each group's Gram [groups, size, size], from `part` [rows, groups, size].

    A batched product is slow for the smallest matrices.
    """
    part, size = part.to(torch.promote_types(part.dtype, torch.float32)), part.shape[2]
    if size > LARGEST_BY_SHIFTS:
        return torch.einsum("rgi,rgj->gij", part, part)
    flat, products = part.flatten(1), part.new_empty((part.shape[1], size, size))
    for shift in range(size):
        sums = torch.nn.functional.pad((flat[:, shift:] * flat[:, : flat.shape[1] - shift]).sum(0), (0, shift))
        for side in (shift, -shift):
            products.diagonal(side, 1, 2).copy_(sums.view(-1, size)[:, : size - shift])
    return products
