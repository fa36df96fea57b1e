"""Ancestry components and clusters, on arrays."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gxeflow.api.genotypes import Genotypes, HeldGenotypes
from gxeflow.api.study import plan_for
from gxeflow.api.variance import Device
from gxeflow.errors import InputError
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.spans import evenly_spaced, spans
from gxeflow.model.ancestry import NOT_AUTOSOMES
from gxeflow.model.arrays import Floats
from gxeflow.model.genotypes import columns_of
from gxeflow.model.structure import find_ancestry
from gxeflow.stages.allocation import allocate

VARIANTS_AT_ONCE = 2048


@dataclass(frozen=True)
class AncestryResult:
    """`components` (PC1, PC2, …) and `clusters` are indexed by sample. Clusters count from 1, largest first.

    `explained` is each component's share of the variance of the standardised genotypes.
    """

    components: pd.DataFrame
    clusters: pd.Series | None
    explained: Floats


def ancestry(
    genotypes: Genotypes,
    components: int,
    *,
    clusters: int = 0,
    variants: int = 100_000,
    seed: int = 1,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
) -> AncestryResult:
    """Principal components of the standardised genotypes, to use as covariates; and k-means clusters on them.

    Args:
        components: How many components to find.
        clusters: How many clusters to find, if any.
        variants: The most variants to use, evenly spaced among those on the autosomes that pass QC.
        seed: Of the random starts.

    The other arguments are those of `robust`.
    """
    held, given = HeldGenotypes(genotypes), {"components": components, "clusters": clusters, "seed": seed}
    settings = {"ancestry": given | {"variants": variants}, "qc": {"maf": maf, "missing": max_missing}}
    plan = plan_for(held.n_samples, settings | {"device": device})
    options = {name: plan.config["ancestry"][name] for name in given}
    if not (0 < options["components"] < held.n_samples > options["clusters"]):
        cause = f"must be at least 1, and like `clusters` under the {held.n_samples:,} samples"
        raise InputError(cause, file="components")
    if not (blocks := [run for chromosome, run in held.blocks(plan.config) if chromosome not in NOT_AUTOSOMES]):
        raise InputError("has no variant on the autosomes that passes QC", file="genotypes")
    chosen, everyone = np.concatenate(blocks), np.ones(held.n_samples, dtype=bool)
    chosen = chosen[evenly_spaced(len(chosen), plan.config["ancestry"]["variants"])]
    with allocate(plan, int(plan.hardware.card_bytes > 0)) as allocation:
        problem = Problem(held.n_samples, VARIANTS_AT_ONCE, 0, 8 * held.n_samples * len(chosen))
        workspace = allocation.workspace(problem, Journal())
        parts = (held.values(everyone, chosen[run]) for run in spans(len(chosen), VARIANTS_AT_ONCE))
        runs = [columns_of(part, workspace.data_device) for part in parts]
        found = find_ancestry(lambda: runs, held.n_samples, workspace, **options)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    frame = pd.DataFrame(
        found.components, held.samples.index, [f"PC{number + 1}" for number in range(options["components"])]
    )
    return AncestryResult(
        frame, pd.Series(found.clusters, held.samples.index, name="cluster") if clusters else None, found.explained
    )
