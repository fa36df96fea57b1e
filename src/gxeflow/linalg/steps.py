"""A rough A on a CPU for a design [N, G, G∘e] whose samples ascend in e, so that a run of them nearly shares its e.

With Z = [N, G], all of A is in Z′Z, Z′eZ and Z′e²Z. Within such a step e² is all but a line in e, so the first two give
the third, and those two triangles are half the work. The samples in e's tails, or in families, take the usual way.

What the line misses has a mean of zero in each step, and is as random as rounding. A ridge swamps it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import consecutive_runs, length, round_up
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.kernels import short_products
from gxeflow.linalg.panels import SymmetricMatrix

MOST_RANGE = 0.25  # of e within a step, as a share of its size there, or of its usual size if that is larger
STEPS_IN_A_TILE = 8
MOST_COLUMNS = 6000  # so that the sums take little room, and too little time to be worth saving


@dataclass(frozen=True, eq=False)
class Steps:
    """The design's Z as `inner`, the `runs` of samples that are cut into steps, and the runs of the `others`."""

    inner: DesignMatrix
    exposure: Tensor
    runs: list[slice]
    others: list[slice]

    @classmethod
    def of(cls, design: DesignMatrix) -> "Steps | None":
        """Find the steps, if the design has that form and has any."""
        exposure, size = design.exposure, short_products().CHUNK
        has_room = 4 * MOST_COLUMNS * STEPS_IN_A_TILE * size <= design.workspace.placement.tile_bytes
        if exposure is None or design.n_columns > MOST_COLUMNS or not has_room:
            return None
        by_step = exposure[: len(exposure) // size * size].numpy().reshape(-1, size)
        is_flat = np.ptp(by_step, axis=1) <= MOST_RANGE * np.abs(by_step.mean(1)).clip(float(exposure.std()))
        if not is_flat.any():
            return None
        runs = [slice(first * size, end * size) for _, first, end in consecutive_runs(np.flatnonzero(is_flat))]
        edges = [0, *(edge for run in runs for edge in (run.start, run.stop)), design.n_samples]
        return cls(design.leading(2), exposure, runs, list(filter(length, map(slice, edges[::2], edges[1::2]))))

    def add_gram(self, total: SymmetricMatrix) -> None:
        """Add the steps' X′X to the lower triangle of `total`."""
        inner, shorts = self.inner, short_products()
        size, n_fixed = inner.n_columns, len(inner.terms[0])
        sums = torch.zeros((3, round_up(size, shorts.NARROW), round_up(size, shorts.WIDE)))
        for samples, tile in inner.tiles(torch.float32, STEPS_IN_A_TILE * shorts.CHUNK, runs=self.runs):
            by_step, z = self.exposure[samples].view(-1, shorts.CHUNK), tile[:size]
            means, squares, ones = by_step.mean(1), by_step.square().mean(1), by_step.new_ones(len(by_step))
            packed = (rounded := shorts.Rows.rounded(z)).packed()
            shorts.add_weighted_triangles(sums, rounded, packed, torch.stack([ones, means, squares], 1))
            apart = by_step - means[:, None]
            slopes = 2 * means + apart.pow(3).sum(1) / apart.square().sum(1).clamp_min(1e-300)  # by least squares
            rounded = shorts.Rows.rounded(z.mul_(apart.flatten().float()))
            shorts.add_weighted_triangles(sums[1:], rounded, packed, torch.stack([ones, slopes], 1))
            inner.workspace.journal.tick("X′X in steps", samples.stop, inner.n_samples)
        plain, by_e, by_square = sums[:, :size, :size]
        total.add(0, 0, plain)
        total.add(size, 0, (by_e.tril() + by_e.tril(-1).T)[n_fixed:])
        total.add(size, size, by_square[n_fixed:, n_fixed:])
