"""A lower triangle held as panels of rows, each on one card or streamed from the host."""

import copy
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from gxeflow.arrays import length, spans
from gxeflow.linalg.workspace import HOST, State, Workspace


class Panels:
    """A lower triangle in panels.

    Panel k holds the rows `spans[k]`, from the first column to the end of its diagonal block.
    """

    def __init__(self, size: int, workspace: Workspace) -> None:
        self.size, self.workspace = size, workspace
        self.spans = spans(size, workspace.placement.panel_rows)
        homes = workspace.placement.homes[: len(self.spans)]
        self.workers = [workspace.devices[home or 0] for home in homes]
        self.panels = [
            torch.zeros((length(rows), rows.stop), dtype=torch.float64, device=HOST if home is None else worker)
            for rows, home, worker in zip(self.spans, homes, self.workers, strict=True)
        ]

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        return zip(self.spans, self.panels, strict=True)

    def leading(self, size: int) -> Self:
        """A view of the first `size` rows and columns."""
        part = copy.copy(self)
        part.size, part.spans = size, spans(size, self.workspace.placement.panel_rows)
        part.panels = [panel[: length(rows), : rows.stop] for rows, panel in zip(part.spans, self.panels, strict=False)]
        part.workers = self.workers[: len(part.spans)]
        return part

    def fetch(self, index: int) -> Tensor:
        """A panel on the device that multiplies it. Only a streamed panel moves."""
        return self.panels[index].to(self.workers[index])

    def snapshot(self, count: int | None = None) -> State:
        return {f"panel {index}": panel for index, panel in enumerate(self.panels[:count])}

    def restore(self, state: State, count: int | None = None) -> None:
        for index, panel in enumerate(self.panels[:count]):
            panel.copy_(torch.from_numpy(state[f"panel {index}"]))


class SymmetricMatrix(Panels):
    """A symmetric matrix. While it is being summed only the lower triangle counts, until `symmetrise`."""

    def add(self, first_row: int, first_column: int, block: Tensor, factor: float = 1) -> None:
        """Add `factor` × `block`, whose top left corner is given. What lies above the diagonal is ignored."""
        for rows, panel in self:
            top, bottom = max(rows.start, first_row), min(rows.stop, first_row + block.shape[0])
            width = min(block.shape[1], rows.stop - first_column)
            if top < bottom and width > 0:
                part = block[top - first_row : bottom - first_row, :width].to(panel.device)
                target = panel[top - rows.start : bottom - rows.start, first_column : first_column + width]
                target.add_(part, alpha=factor)

    def symmetrise(self) -> None:
        for rows, panel in self:
            lower = panel[:, rows].tril()
            panel[:, rows] = lower + lower.tril(-1).T

    def diagonal(self) -> Tensor:
        return torch.cat([panel[:, rows].diagonal().to(self.workspace.device) for rows, panel in self])

    def multiply(self, vectors: Tensor) -> Tensor:
        """The product with [size, k] vectors. Only the vectors travel between cards."""
        copies = {worker: vectors.to(worker) for worker in self.workers}
        sums = {worker: torch.zeros_like(local) for worker, local in copies.items()}
        for index, (rows, worker) in enumerate(zip(self.spans, self.workers, strict=True)):
            panel, local = self.fetch(index), copies[worker]
            sums[worker][rows] += panel @ local[: rows.stop]
            sums[worker][: rows.start] += (local[rows].T @ panel[:, : rows.start]).T
        return torch.stack([part.to(vectors.device) for part in sums.values()]).sum(0)
