"""Cholesky factors that pass over dependent columns, built one panel at a time."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.kernels import multiply_halves, multiply_roughly, sum_squares_roughly
from gxeflow.linalg.memory import PANEL_MULTIPLE, SCRATCH_SHARE
from gxeflow.linalg.panels import Panels, SymmetricMatrix
from gxeflow.linalg.parallel import run_apart

HOST_BLOCK, CARD_BLOCK = 128, 256
BYTES_TOGETHER = 12  # for an entry: in float32, in float16, and as much again to spare


class Factor:
    """The factor L, with L L′ = A on the `kept` columns.

    A column is kept if its pivot, given the kept ones before, exceeds its floor.

    The blocks on L's diagonal are held inverted, which turns every later step into a matrix product.
    The row and the column of one that is passed over are zero. Any `penalties` are added to A's diagonal.
    """

    def __init__(self, matrix: SymmetricMatrix, floors: Tensor, name: str, penalties: Tensor | None = None) -> None:
        workspace, done = matrix.workspace, 0
        self.lower = Panels(matrix.size, workspace)
        self.pivots = torch.zeros_like(floors)
        self._floors = floors
        self.name = f"{name} in panels of {workspace.placement.panel_rows}"
        if saved := workspace.journal.resume(self.name):
            done = int(saved["done"])
            self.lower.restore(saved, done)
            self.pivots.copy_(torch.from_numpy(saved["pivots"]))
        workspace.journal.track(self.name, lambda: {"done": done, "pivots": self.pivots, **self.lower.snapshot(done)})
        for index in range(done, len(matrix.spans)):
            rows, work = matrix.spans[index], matrix.panels[index].to(matrix.workers[index], copy=True)
            if penalties is not None:
                work[:, rows].diagonal().add_(penalties[rows].to(work.device))
            self._factor_panel(index, work)
            done = index + 1
            workspace.journal.tick("factorisation", done, len(matrix.spans))

    @property
    def kept(self) -> Tensor:
        return self.pivots > self._floors

    def _factor_panel(self, index: int, work: Tensor) -> None:
        rows = self.lower.spans[index]
        for columns, earlier in list(self.lower)[:index]:
            earlier = earlier.to(work.device)
            block = work[:, columns] - work[:, : columns.start] @ earlier[:, : columns.start].T
            work[:, columns] = block @ earlier[:, columns].T
        left, floors = work[:, : rows.start], self._floors[rows].to(work.device)
        lower, pivots = factor_block(work[:, rows] - left @ left.T, floors)
        identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
        work[:, rows] = solve_triangular(lower, identity, upper=False)
        work.masked_fill_(~(pivots > floors)[:, None], 0)
        self.pivots[rows] = pivots
        self.lower.panels[index].copy_(work)

    def leading(self, size: int) -> "Factor":
        """A view that is the factor of A's first `size` rows and columns."""
        part = copy.copy(self)
        part.lower, part.pivots, part._floors = self.lower.leading(size), self.pivots[:size], self._floors[:size]
        return part

    def whiten(self, tile: Tensor) -> Tensor:
        """Overwrite X′ [columns, samples] with L⁻¹ X′, in the tile's own precision, or roughly if that is float32."""
        for rows, panel in self.lower:
            left, inverse = (part.to(tile.device, tile.dtype) for part in (panel[:, : rows.start], panel[:, rows]))
            if rows.start:
                tile[rows] -= multiply_roughly(left, tile[: rows.start])
            tile[rows] = multiply_roughly(inverse, tile[rows])
        return tile

    def solve(self, vectors: Tensor) -> Tensor:
        """Solve for A⁻¹ V on the kept columns, and zero on the others."""
        x = vectors.T.clone(memory_format=torch.contiguous_format)
        for index, rows in enumerate(self.lower.spans):
            panel = self.lower.fetch(index)
            known = x[:, : rows.stop].to(panel.device)
            x[:, rows] = (known[:, rows] - known[:, : rows.start] @ panel[:, : rows.start].T) @ panel[:, rows].T
        for index, rows in reversed(list(enumerate(self.lower.spans))):
            panel = self.lower.fetch(index)
            solved = x[:, rows].to(panel.device) @ panel[:, rows]
            x[:, rows] = solved
            x[:, : rows.start] -= (solved @ panel[:, : rows.start]).to(x.device)
        return x.T


@dataclass(frozen=True, eq=False)
class Inverse:
    """A small factor's L⁻¹ as one matrix, with which a solve takes a card two steps in place of dozens."""

    lower: Tensor
    kept: Tensor

    @classmethod
    def of(cls, factor: Factor, dtype: torch.dtype = torch.float64) -> "Inverse":
        inverse = factor.pivots.new_zeros((factor.lower.size, factor.lower.size), dtype=dtype)
        for rows, panel in factor.lower:
            before, panel = slice(rows.start), panel.to(inverse.device, dtype)
            inverse[rows, rows] = panel[:, rows]
            if rows.start:
                inverse[rows, before] = -multiply_roughly(
                    multiply_roughly(panel[:, rows], panel[:, before]), inverse[before, before]
                )
        return cls(inverse, factor.kept)

    def leading(self, size: int) -> "Inverse":
        return Inverse(self.lower[:size, :size], self.kept[:size])

    def solve(self, vectors: Tensor) -> Tensor:
        return self.lower.T @ (self.lower @ vectors)


def inverse_forms(systems: Iterable[tuple[Tensor, Tensor]], card_bytes: float) -> Iterator[Tensor]:
    """Give the diagonal of B′A⁻¹B for each positive A and its B. In float32 it has three or four digits."""
    matrices, columns = zip(*systems, strict=True)
    if columns[0].is_cuda and columns[0].dtype == torch.float32:
        largest = max(map(len, matrices)) * 2 * max(one.shape[1] for one in columns)
        runs = spans(len(matrices), max(1, int(SCRATCH_SHARE * card_bytes) // (BYTES_TOGETHER * largest)))
        return chain.from_iterable(inverse_forms_together(matrices[run], columns[run]) for run in runs)
    found = [torch.empty(0)] * len(matrices)

    def work_out(number: int) -> None:
        lower, right = torch.linalg.cholesky_ex(matrices[number]).L, columns[number]
        if right.dtype == torch.float32:
            found[number] = sum_squares_roughly(_inverse(lower), right, [len(right)])[0]
        else:
            found[number] = solve_triangular(lower, right, upper=False).square_().sum(0)

    run_apart([partial(work_out, number) for number in range(len(matrices))], columns[0].device)
    return iter(found)


def inverse_forms_together(matrices: Sequence[Tensor], columns: Sequence[Tensor]) -> list[Tensor]:
    """Turn every [A, B] into [L′, L⁻¹B] at once, band by band. One by one, a card would wait for each short step."""
    size, width = (round_up(max(one.shape[1] for one in own), PANEL_MULTIPLE) for own in (matrices, columns))
    work = columns[0].new_zeros((len(matrices), size, size + width))
    work.diagonal(dim1=1, dim2=2).fill_(1)
    for own, matrix, right in zip(work, matrices, columns, strict=True):
        own[: len(matrix), : len(matrix)], own[: len(right), size : size + right.shape[1]] = matrix, right
    done, squares = torch.empty_like(work, dtype=torch.float16), work.new_zeros((len(work), width))
    for rows in spans(size, CARD_BLOCK):
        band, above = work[:, rows, rows.start :], done[:, : rows.start, rows.start :]
        if rows.start:
            band -= multiply_halves(above[..., : length(rows)].mT, above)
        lower = torch.linalg.cholesky_ex(band[..., : length(rows)]).L
        identity = torch.eye(length(rows), device=work.device).expand_as(lower)
        done[:, rows, rows.stop :] = solved = solve_triangular(lower, identity, upper=False) @ band[..., length(rows) :]
        squares += solved[..., -width:].square().sum(1)
    return [own[: right.shape[1]] for own, right in zip(squares, columns, strict=True)]


def _inverse(lower: Tensor) -> Tensor:
    """Invert a lower triangle roughly, by halves, since solving for the identity would multiply its zeros too."""
    if len(lower) <= HOST_BLOCK:
        return solve_triangular(lower, torch.eye(len(lower), dtype=lower.dtype), upper=False)
    top, bottom, inverse = slice(0, len(lower) // 2), slice(len(lower) // 2, None), lower.new_zeros(lower.shape)
    inverse[top, top], inverse[bottom, bottom] = _inverse(lower[top, top]), _inverse(lower[bottom, bottom])
    inverse[bottom, top] = -multiply_roughly(
        multiply_roughly(inverse[bottom, bottom], lower[bottom, top]), inverse[top, top]
    )
    return inverse


def factor_block(block: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
    """Factor a dense symmetric block into (L, pivots).

    A column that is passed over stands in L as one of the identity.
    """
    lower, failed_at = torch.linalg.cholesky_ex(block)
    pivots = lower.diagonal().square()
    if bool((failed_at == 0) & (pivots > floors).all()):
        return lower, pivots
    if len(block) <= HOST_BLOCK:
        return _factor_by_columns(block, floors)
    top, bottom = slice(0, len(block) // 2), slice(len(block) // 2, len(block))
    lower = torch.zeros_like(block)
    lower[top, top], pivots[top] = factor_block(block[top, top], floors[top])
    corner = solve_triangular(lower[top, top].T, block[bottom, top], upper=True, left=False)
    corner.masked_fill_(~(pivots[top] > floors[top]), 0)
    rest = block[bottom, bottom] - corner @ corner.T
    lower[bottom, bottom], pivots[bottom] = factor_block(rest, floors[bottom])
    lower[bottom, top] = corner.masked_fill_(~(pivots[bottom] > floors[bottom])[:, None], 0)
    return lower, pivots


def _factor_by_columns(block: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
    matrix, limits = block.cpu().numpy(), floors.cpu().numpy()
    lower, pivots = np.zeros(matrix.shape), np.empty(len(matrix))
    for j in range(len(matrix)):
        column = matrix[j:, j] - lower[j:, :j] @ lower[j, :j]
        pivots[j] = column[0]
        if pivots[j] > limits[j]:
            lower[j:, j] = column / np.sqrt(pivots[j])
        else:
            lower[j, :j], lower[j, j] = 0, 1
    return torch.from_numpy(lower).to(block.device), torch.from_numpy(pivots).to(block.device)
