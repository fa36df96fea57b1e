"""`robust`'s probes: traits with known answers, made from the study's own genotypes.

One kind is all G: the standardised variants added up with random signs. One is all G×E: another such sum, times the
exposure. The third is all noise, of ±1. Fitted like real traits, they show what LD between blocks and the ridge do to
the estimates and to their variance. They depend on the samples, the exposure and the covariates, and on no trait.
"""

from collections.abc import Sequence

import numpy as np
import torch

from gxeflow.analyses.regression import Design, E
from gxeflow.analyses.robust.estimation import PROBED_VARIANTS, count_probes
from gxeflow.arrays import Floats, spans
from gxeflow.genotypes.blocks import RUN_BYTES, SampleRows, VariantSet
from gxeflow.genotypes.on_device import Loader
from gxeflow.linalg.columns import standardised
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.workspace import HOST, Workspace

SEED = 2
FLOAT32_FROM_ENTRIES = 1e8  # any probe would do, but float64 keeps a small study's last digits alike on all machines


def make_probes(design: Design, blocks: Sequence[VariantSet], rows: SampleRows) -> Floats:
    """Make the probes [3 × count, samples], in the design's order and cleared of its fixed columns.

    Each has a mean square of 1.
    """
    rng, n_samples = np.random.default_rng(SEED), len(design.order)
    count = count_probes(n_samples, sum(map(len, blocks)))
    probes = np.zeros((3, count, n_samples))
    genetic = torch.from_numpy(probes[:2]).view(2 * count, n_samples)
    _add_variants(genetic, blocks, rows, rng)
    probes[:2] = probes[:2].take(design.order, axis=2)
    probes[1] *= design.exposures[E]
    probes[2] = _signs(rng, count, n_samples)[:, design.order]
    for kind in probes:
        kind -= (kind @ design.fixed / n_samples) @ design.fixed.T
        kind /= kind.std(1, keepdims=True).clip(1e-300)
    return probes.reshape(3 * count, n_samples)


def _add_variants(sums: torch.Tensor, blocks: Sequence[VariantSet], rows: SampleRows, rng: np.random.Generator) -> None:
    """Add standardised variants to each row of `sums`, with random signs.

    The variants and their signs go by their order in the genome, so the blocks' sizes do not change a probe.
    """
    starts = np.cumsum([0, *map(len, blocks)])
    chosen = np.sort(rng.permutation(starts[-1])[:PROBED_VARIANTS])
    signs, edges = _signs(rng, len(chosen), len(sums)), np.searchsorted(chosen, starts)
    row_bytes = max(file.row_bytes for block in blocks for file in block.files.values())
    step = min(2048, max(64, RUN_BYTES // 4 // row_bytes))
    dtype = torch.float32 if len(chosen) * sums.shape[1] > FLOAT32_FROM_ENTRIES else torch.float64
    for block, start, first, end in zip(blocks, starts, edges, edges[1:], strict=False):
        for run in spans(end - first, step):
            variants = block.part(chosen[first:end][run] - start)
            # A sign is that of the minor allele, so it does not matter which allele a file counts.
            effects = signs[first:end][run] * np.where(variants.means > 1, -1.0, 1.0)[:, None]
            x = DesignMatrix([standardised(Loader(variants).columns(rows, HOST))], Workspace.on_cpu(len(variants)))
            for samples, values in x.predict(torch.from_numpy(effects), dtype):
                sums[:, samples] += values


def _signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1
