"""Two nested ridge regressions from one factor: on a design's first two terms, and on all three.

The factor is that of A with the penalties added to its diagonal. Each sample's leverage is split by term too, as is
each group's block of the hat matrix. The first term must have orthogonal columns of mean square 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.cg import conjugate_gradients
from gxeflow.linalg.cholesky import Factor, Inverse
from gxeflow.linalg.design_matrix import BAND_ROWS, PRODUCT_TILE_SAMPLES, DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.groups import Groups
from gxeflow.linalg.kernels import multiply_roughly, sum_squares_roughly
from gxeflow.linalg.least_squares import ITERATION_LIMIT, TOLERANCE, Solution
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.preconditioner import REDUNDANT

# A penalty this large swamps the rounding of low precision, in A and in the leverages.
SMALLEST_ROUGH_PENALTY = 0.05
LARGEST_BY_SHIFTS = 6
MOST_INVERTED = 6000  # columns, for which a second matrix takes little room


@dataclass(frozen=True, eq=False)
class RidgeRegression:
    """A design with its A, a penalty for each column, and the factor of A plus those penalties."""

    design: DesignMatrix
    gram: Gram
    factor: Factor | Inverse
    penalties: Tensor

    def solve(self, b: Tensor, mean_squares: Tensor) -> Solution:
        """Fit targets of these `mean_squares`. The error includes the penalties; the residual is the stored A's."""
        b, kept = b[: self.design.n_columns].to(mean_squares.device), self.factor.kept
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
        error = mean_squares - (found.x * b).sum(0)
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
    large = design.n_samples * design.n_columns**2 > exact_work
    dtype = design.workspace.rough_dtype if large and is_damped else torch.float64
    by_panels = Factor(gram.matrix, REDUNDANT * gram.matrix.diagonal(), "ridge factor", penalties)
    leverages = _Leverages(design := design.holding(dtype), groups)
    factor: Factor | Inverse = by_panels
    is_small, held = design.n_columns <= MOST_INVERTED, design.held
    if is_small and held is not None and held.dtype == dtype:
        leverages.add_held(held, factor := Inverse.of(by_panels))
    else:
        is_inverted = is_small and dtype == torch.float32
        leverages.add_by_tiles(by_panels, dtype, Inverse.of(by_panels, dtype).lower if is_inverted else None)

    def regression(part: DesignMatrix) -> RidgeRegression:
        size = part.n_columns
        return RidgeRegression(part, gram.leading(size), factor.leading(size), penalties[:size])

    alone, hats = leverages.finished()
    _, second, third = alone.sum(1).tolist()
    return Nested(regression(design.leading(2)), regression(design), alone, (fixed, second, third), dtype, groups, hats)


class _Leverages:
    """Adds up each term's squares and products in the rows of the orthonormal basis X L⁻′."""

    def __init__(self, design: DesignMatrix, groups: Groups) -> None:
        self._design, self._groups = design, groups
        self._squares = torch.zeros((3, design.n_samples), dtype=torch.float64, device=design.workspace.device)
        self._hats = {size: self._squares.new_zeros((3, length(own), size, size)) for size, _, own in groups.runs}

    def add_held(self, held: Tensor, inverse: Inverse) -> None:
        lower = torch.nn.functional.pad(inverse.lower.to(held.dtype), (0, len(held) - len(inverse.lower)))
        for term, span in enumerate(self._design.term_spans):
            for band in spans(length(span), BAND_ROWS):
                upto = round_up(span.start + band.stop, PANEL_MULTIPLE)
                self._add(term, slice(0, self._design.n_samples), lower[span][band, :upto] @ held[:upto])

    def add_by_tiles(self, factor: Factor, dtype: torch.dtype, inverse: Tensor | None) -> None:
        """With the factor's `inverse`, the basis is never held for samples that are alone."""
        design, journal, done = self._design, self._design.workspace.journal, 0
        name = f"leverages in {dtype} from the {factor.name}"
        if saved := journal.resume(name):
            done = int(saved["done"])
            self._squares[:, :done] = torch.from_numpy(saved["squares"][:, :done])
        journal.track(name, lambda: {"done": done, "squares": self._squares})

        def whitened(start: int) -> Iterator[tuple[slice, Tensor]]:
            nonlocal done
            for samples, tile in design.tiles(dtype, PRODUCT_TILE_SAMPLES[self._squares.device.type], start=start):
                x, is_alone = tile[: design.n_columns], samples.stop <= self._groups.n_alone
                if inverse is not None and is_alone:
                    squares = sum_squares_roughly(inverse, x, list(map(len, design.terms)))
                    self._squares[:, samples] = squares[:, : length(samples)]
                else:
                    yield samples, factor.whiten(x) if inverse is None else multiply_roughly(inverse, x)
                if is_alone:  # the groups' blocks are not saved
                    done = samples.stop
                journal.tick("leverages", samples.stop, design.n_samples)

        for samples, tile in self._groups.unparted(whitened(done)):
            for term, span in enumerate(design.term_spans):
                for rows in spans(length(span), design.workspace.placement.panel_rows):
                    self._add(term, samples, tile[span][rows])

    def _add(self, term: int, samples: slice, rows: Tensor) -> None:
        n_alone = max(0, min(samples.stop, self._groups.n_alone) - samples.start)
        self._squares[term, samples][:n_alone].add_(_column_squares(rows[:, :n_alone]))
        for run in self._groups.within(samples):
            self._hats[run.size][term, run.numbers] += group_products(run.of(rows, samples.start))

    def finished(self) -> tuple[Tensor, dict[int, Tensor]]:
        """Give the `leverages` and the `hats` of `Nested`."""
        for run in self._groups.runs:
            run.of(self._squares).copy_(self._hats[run.size].diagonal(dim1=2, dim2=3))
            self._hats[run.size] /= self._design.n_samples
        return self._squares.clamp_min_(0) / self._design.n_samples, self._hats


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
