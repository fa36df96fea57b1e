"""Cholesky factors that pass over dependent columns, built one panel at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from gxeflow.linalg.panels import Panels, SymmetricMatrix

HOST_BLOCK = 128


class Factor:
    """L with L L′ = A on the `kept` columns: those whose pivot, given the kept ones before, exceeds its floor.

    A column that is passed over stands in L as a row and column of the identity.
    """

    def __init__(self, matrix: SymmetricMatrix, floors: Tensor, name: str) -> None:
        workspace, done = matrix.workspace, 0
        self.lower = Panels(matrix.size, workspace)
        self.pivots = torch.zeros_like(floors)
        self._floors = floors
        self.name = f"{name} in panels of {workspace.layout.panel_rows}"
        if saved := workspace.journal.resume(self.name):
            done = int(saved["done"])
            self.lower.restore(saved, done)
            self.pivots.copy_(torch.from_numpy(saved["pivots"]))
        workspace.journal.track(self.name, lambda: {"done": done, "pivots": self.pivots, **self.lower.snapshot(done)})
        for index in range(done, len(matrix.spans)):
            self._factor_panel(index, matrix.panels[index].to(matrix.workers[index], copy=True))
            done = index + 1
            workspace.journal.tick("factorisation", done, len(matrix.spans))

    @property
    def kept(self) -> Tensor:
        return self.pivots > self._floors

    def _factor_panel(self, index: int, work: Tensor) -> None:
        rows, kept = self.lower.spans[index], self.kept.to(work.device)
        for columns, earlier in list(self.lower)[:index]:
            earlier = earlier.to(work.device)
            block = work[:, columns] - work[:, : columns.start] @ earlier[:, : columns.start].T
            work[:, columns] = _divide(block, earlier[:, columns], kept[columns])
        left = work[:, : rows.start]
        floors = self._floors[rows].to(work.device)
        work[:, rows], pivots = factor_block(work[:, rows] - left @ left.T, floors)
        left.masked_fill_(~(pivots > floors)[:, None], 0)
        self.pivots[rows] = pivots
        self.lower.panels[index].copy_(work)

    def solve(self, vectors: Tensor, *, leading: int | None = None) -> Tensor:
        """A⁻¹ V on the kept columns, or those of them among the `leading` ones, and zero on the others."""
        x = vectors * self.kept[:, None]
        for index, rows in enumerate(self.lower.spans):
            panel = self.lower.fetch(index)
            known = x[: rows.stop].to(panel.device)
            rest = known[rows] - panel[:, : rows.start] @ known[: rows.start]
            x[rows] = solve_triangular(panel[:, rows], rest, upper=False)
        if leading is not None:
            x[leading:] = 0
        for index, rows in reversed(list(enumerate(self.lower.spans))):
            panel = self.lower.fetch(index)
            solved = solve_triangular(panel[:, rows].T, x[rows].to(panel.device), upper=True)
            x[rows] = solved
            x[: rows.start] -= (solved.T @ panel[:, : rows.start]).T.to(x.device)
        return x


def _divide(block: Tensor, lower: Tensor, kept: Tensor) -> Tensor:
    return solve_triangular(lower.T, block, upper=True, left=False).masked_fill_(~kept, 0)


def factor_block(block: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
    """(L, pivots) of a dense symmetric block, by the rule of `Factor`."""
    lower, failed_at = torch.linalg.cholesky_ex(block)
    pivots = lower.diagonal().square()
    if bool((failed_at == 0) & (pivots > floors).all()):
        return lower, pivots
    if len(block) <= HOST_BLOCK:
        return _factor_by_columns(block, floors)
    top, bottom = slice(0, len(block) // 2), slice(len(block) // 2, len(block))
    lower = torch.zeros_like(block)
    lower[top, top], pivots[top] = factor_block(block[top, top], floors[top])
    corner = _divide(block[bottom, top], lower[top, top], pivots[top] > floors[top])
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
