"""The ancestry that the covariates lack: the components on which the two ends of the genome agree.

Each end has its own leading components, given the covariates. Chance, and a region of long LD, make some at one end
only. Ancestry makes the same at both, and so gives the two sets a large canonical correlation.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.ancestry import MOST_SHARED, SHARED_PASSES, SPARE_VECTORS, Ancestry
from gxeflow.analyses.ancestry.sharpening import common_standardised, sharpened
from gxeflow.analyses.kinship.planes import most_telling
from gxeflow.arrays import Flags, Floats, spans
from gxeflow.cohort.variables import orthonormal_basis, with_intercept
from gxeflow.genotypes.autosomes import Ends
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns, rescaled
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.eigen import leading_eigenpairs
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Journal

SAMPLES_FOR_EACH, VARIANTS_FOR_EACH, FEWEST_COMPARED = 40, 4, 4  # of the components that are compared
LEAST_CORRELATION, TIMES_CHANCE = 0.3, 1.6
FEWEST_IN_A_COMPONENT, LEAST_SHARE = 10, 0.0025  # of the samples. Fewer are a family, and no ancestry
HELD_ENTRIES, EXACT_ENTRIES = 2e8, 4e6


class _Components(NamedTuple):
    """One end's leading components among the `unrelated`, and the same for all samples, as [samples, k]."""

    vectors: Tensor
    for_all: Tensor
    variances: Tensor


def _leading(
    end: Sequence[VariantSet], rows: SampleRows, basis: Tensor, unrelated: Tensor, count: int, allocation: Allocation
) -> _Components:
    n_samples, n_variants, (step, run_bytes) = len(basis), sum(map(len, end)), run_length(end, allocation)
    workspace = allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal())
    parts = [block.part(run) for block in end for run in spans(len(block), step)]
    dtype = torch.float64 if n_samples * n_variants <= EXACT_ENTRIES else torch.float32

    def read() -> Iterator[Columns]:
        with read_ahead(parts, workspace.data_device) as loaded:
            for run in (part.columns(rows, workspace.data_device) for part in loaded):
                yield rescaled(run, *common_standardised(run))

    held = list(read()) if n_samples * n_variants <= HELD_ENTRIES else None

    def covariance(vectors: Tensor) -> Tensor:
        total = torch.zeros_like(vectors)
        for run in held or read():
            DesignMatrix([run], workspace).add_outer_product(total, vectors, dtype)
        return total / n_variants

    def cleared(vectors: Tensor) -> Tensor:
        return vectors * unrelated - basis @ (basis.T @ vectors)

    draws = torch.from_numpy(np.random.default_rng(1).standard_normal((n_samples, count + SPARE_VECTORS // 2)))
    found = leading_eigenpairs(
        lambda vectors: cleared(covariance(cleared(vectors))),
        cleared(draws.to(basis)),
        count,
        most_blocks=SHARED_PASSES,
        limit=SHARED_PASSES,
    )
    values = found.values.clamp_min(1e-300)
    vectors = found.vectors * (values > 1e-5 * values[0])
    return _Components(vectors, vectors if unrelated.all() else covariance(vectors) / values, values)


class Agreed(NamedTuple):
    """The shares of the variance of the components that both ends show. Each end has its `scores` [samples, k]."""

    explained: Tensor
    scores: Sequence[Tensor] = ()
    variants: Sequence[Sequence[VariantSet]] = ()


def find_shared(
    ends: Ends,
    rows: SampleRows,
    covariates: Floats,
    unrelated: Flags | None,
    most_variants: int,
    allocation: Allocation,
) -> Ancestry:
    """Find the components, from `most_variants` of each end. Any `unrelated` shape them, and the rest are projected.

    One more than `MOST_SHARED` says that there are too many.
    """
    unrelated = np.ones(len(covariates), dtype=bool) if unrelated is None else unrelated
    explained, of_ends, variants = agreed_by_ends(ends, rows, covariates, unrelated, most_variants, allocation)
    no_clusters, n_variants = np.zeros(len(covariates), np.int64), sum(len(part) for end in variants for part in end)
    if not len(explained):
        return Ancestry(np.empty((len(covariates), 0)), np.empty(0), no_clusters, n_variants, [])
    columns, is_used = (
        torch.from_numpy(one).to(allocation.device) for one in (with_intercept(covariates)[0], unrelated)
    )
    scores = sharpened(of_ends, variants, rows, columns, is_used, allocation)
    scores = torch.nn.functional.normalize(scores, dim=0) * (explained * len(scores)).sqrt()
    scores *= scores.gather(0, scores.abs().argmax(0, keepdim=True)).sign()
    return Ancestry(scores.cpu().numpy(), explained.cpu().numpy(), no_clusters, n_variants, [])


def agreed_by_ends(
    ends: Ends, rows: SampleRows, covariates: Floats, unrelated: Flags, most_variants: int, allocation: Allocation
) -> Agreed:
    n_samples, n_used = len(covariates), int(unrelated.sum())
    count = min(MOST_SHARED + 4, n_used // SAMPLES_FOR_EACH, min(ends.sizes) // VARIANTS_FOR_EACH)
    if count < FEWEST_COMPARED:
        return Agreed(torch.empty(0))
    among_used = orthonormal_basis(covariates[unrelated])
    directions = np.zeros((n_samples, among_used.shape[1]))
    directions[unrelated] = among_used
    basis, is_used = (torch.from_numpy(one).to(allocation.device) for one in (directions, unrelated))
    chosen = [
        most_telling(end, rows, most_variants, torch.get_num_threads(), for_kinship=False)[0] for end in ends.parts
    ]
    one, other = (_leading(end, rows, basis, is_used[:, None], count, allocation) for end in chosen)

    left, correlations, right = torch.linalg.svd(one.vectors.T @ other.vectors)
    by_chance = 2 * math.sqrt(count / max(1, n_used - basis.shape[1]))
    is_shared = correlations > max(LEAST_CORRELATION, TIMES_CHANCE * by_chance)
    left, right = left[:, is_shared], right.T[:, is_shared]
    # Strong components all correlate nearly fully, so their variance must put them in order.
    sizes, rotation = torch.linalg.eigh((left.T * one.variances) @ left + (right.T * other.variances) @ right)
    left, right, explained = left @ rotation.flip(1), right @ rotation.flip(1), sizes.flip(0) / 2
    shapes = torch.nn.functional.normalize(one.vectors @ left + other.vectors @ right, dim=0)
    is_spread = 1 / shapes.pow(4).sum(0) >= max(FEWEST_IN_A_COMPONENT, LEAST_SHARE * n_used)
    kept = is_spread.nonzero()[: MOST_SHARED + 1, 0]
    return Agreed(explained[kept], (one.for_all @ left[:, kept], other.for_all @ right[:, kept]), chosen)
