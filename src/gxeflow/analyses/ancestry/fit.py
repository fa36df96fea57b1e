"""Principal components of standardised genotypes that arrive in runs, and clusters of samples on them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.ancestry import BASIS_BLOCKS, NOT_AUTOSOMES, PASS_LIMIT, SPARE_VECTORS, Ancestry
from gxeflow.arrays import Flags, evenly_spaced, spans
from gxeflow.errors import InputError
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns, moments, standardised
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.eigen import TOLERANCE, leading_eigenpairs
from gxeflow.linalg.kmeans import kmeans
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Journal, Workspace

log = logging.getLogger(__name__)

UNSETTLED = 1e-3
NO_VARIANCE = 1e-3  # of the tolerance
# A large study takes float32 and stops sooner, since components that are noise are slow to settle.
EXACT_ENTRIES, ROUGH_TOLERANCE = 1e8, 1e-4


def find_ancestry(
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    options: Mapping[str, Any],
    allocation: Allocation,
    unrelated: Flags | None = None,
) -> Ancestry:
    """Find components and clusters from evenly spaced variants on the autosomes.

    `options` is the config's `ancestry` section.
    """
    autosomal = [block for block in blocks if block.chromosome not in NOT_AUTOSOMES]
    if not autosomal:
        raise InputError("needs variants on the autosomes, and QC leaves none", place="key `ancestry`")
    n_samples, (step, run_bytes) = len(next(iter(rows.values()))), run_length(autosomal, allocation)
    workspace = allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal())
    chosen = take_across(autosomal, np.array(evenly_spaced(sum(map(len, autosomal)), options["variants"])))
    parts = [block.part(run) for block in chosen for run in spans(len(block), step)]
    passes = count(1)

    def runs() -> Iterator[Columns]:
        log.info("Pass %d over the genotypes", next(passes))
        with read_ahead(parts, workspace.data_device) as loaded:
            yield from (part.columns(rows, workspace.data_device) for part in loaded)

    settings = {name: options[name] for name in ("components", "clusters", "seed")}
    is_large = n_samples * sum(map(len, chosen)) > EXACT_ENTRIES
    return decompose(runs, n_samples, workspace, **settings, unrelated=unrelated, roughly=is_large)


def decompose(
    runs: Callable[[], Iterable[Columns]],
    n_samples: int,
    workspace: Workspace,
    *,
    components: int,
    clusters: int,
    seed: int,
    unrelated: Flags | None = None,
    roughly: bool = False,
) -> Ancestry:
    """Find the leading principal components, and cluster the samples on them.

    `runs` gives all the variants anew at each call, with missing calls imputed. Families would be components
    themselves. So any `unrelated` samples give them, and the others are projected.
    """
    varying: list[int] = []
    dtype, tolerance = (torch.float32, ROUGH_TOLERANCE) if roughly else (torch.float64, TOLERANCE)
    if roughly:  # in int16, the rounding of a strong component would swamp the weak ones
        workspace = replace(workspace, forced_arithmetic="float32")

    def covariance(vectors: Tensor) -> Tensor:
        """Multiply the vectors V by X X′ / n, in one pass over the variants."""
        total, counting = torch.zeros_like(vectors), not varying
        for run in runs():
            if counting:
                varying.append(int((moments(run)[1] > 0).sum()))
            DesignMatrix([standardised(run)], workspace).add_outer_product(total, vectors, dtype)
        return total

    def among_unrelated(vectors: Tensor) -> Tensor:
        if unrelated is None:
            return vectors
        chosen = torch.from_numpy(unrelated).to(vectors.device)
        return (vectors - vectors[chosen].mean(0)) * chosen[:, None]

    n_used = n_samples if unrelated is None else int(unrelated.sum())
    draws = np.random.default_rng(seed).standard_normal((n_samples, min(n_used, components + SPARE_VECTORS)))
    start = among_unrelated(torch.from_numpy(draws).to(workspace.device))
    found = leading_eigenpairs(
        lambda vectors: among_unrelated(covariance(among_unrelated(vectors))),
        start,
        components,
        most_blocks=BASIS_BLOCKS,
        limit=PASS_LIMIT,
        tolerance=tolerance,
    )
    if (rank := int((found.values > NO_VARIANCE * tolerance * found.values[0]).sum())) < components:
        raise InputError(f"is {components}, but the genotypes have only {rank}", place="key `ancestry.components`")
    # Each has the spread that the samples have along it, so that k-means gives the weak ones little weight.
    vectors = found.vectors if unrelated is None else covariance(found.vectors) / found.values
    scores = vectors * (found.values * n_samples / sum(varying)).sqrt()
    scores *= scores.gather(0, scores.abs().argmax(0, keepdim=True)).sign()
    labels = kmeans(scores, clusters, seed=seed).cpu().numpy() + 1 if clusters else np.zeros(n_samples, dtype=np.int64)
    notes = []
    if unsettled := (found.errors > UNSETTLED).nonzero()[:, 0].tolist():
        notes.append(
            f"from PC{unsettled[0] + 1} on, components explain so nearly the same variance that {found.passes} passes "
            "did not tell them apart; they are likely to be noise"
        )
    explained = found.values * n_samples / (n_used - 1) / sum(varying)
    return Ancestry(scores.cpu().numpy(), explained.cpu().numpy(), labels, sum(varying), notes)
