"""Principal components of standardised genotypes that arrive in runs, and clusters of samples on them."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from gxeflow.errors import InputError
from gxeflow.linalg.columns import Columns, moments, standardised
from gxeflow.linalg.design import Design
from gxeflow.linalg.eigen import leading_eigenpairs
from gxeflow.linalg.kmeans import kmeans
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.ancestry import BASIS_BLOCKS, PASS_LIMIT, SPARE_VECTORS, Ancestry

UNSETTLED = 1e-3
NO_VARIANCE = 1e-9


def find_ancestry(
    runs: Callable[[], Iterable[Columns]],
    n_samples: int,
    workspace: Workspace,
    *,
    components: int,
    clusters: int,
    seed: int,
) -> Ancestry:
    """`runs` gives all the variants anew at each call, with missing calls imputed."""
    varying: list[int] = []

    def covariance(vectors: Tensor) -> Tensor:
        """X X′ V / n"""
        total, counting = torch.zeros_like(vectors), not varying
        for run in runs():
            if counting:
                varying.append(int((moments(run)[1] > 0).sum()))
            design = Design([standardised(run)], workspace)
            for samples, values in design.predict(design.project(vectors)):
                total[samples] += values.T
        return total

    draws = np.random.default_rng(seed).standard_normal((n_samples, min(n_samples, components + SPARE_VECTORS)))
    start = torch.from_numpy(draws).to(workspace.device)
    found = leading_eigenpairs(covariance, start, components, most_blocks=BASIS_BLOCKS, limit=PASS_LIMIT)
    if (rank := int((found.values > NO_VARIANCE * found.values[0]).sum())) < components:
        raise InputError(f"is {components}, but the genotypes have only {rank}", place="key `ancestry.components`")
    # Each has the spread that the samples have along it, so that k-means gives the weak ones little weight.
    scores = found.vectors * (found.values * n_samples / sum(varying)).sqrt()
    scores *= scores.gather(0, scores.abs().argmax(0, keepdim=True)).sign()
    labels = kmeans(scores, clusters, seed=seed).cpu().numpy() + 1 if clusters else np.zeros(n_samples, dtype=np.int64)
    notes = []
    if unsettled := (found.errors > UNSETTLED).nonzero()[:, 0].tolist():
        notes.append(
            f"from PC{unsettled[0] + 1} on, components explain so nearly the same variance that {found.passes} passes "
            "did not tell them apart; they are likely to be noise"
        )
    explained = found.values * n_samples / (n_samples - 1) / sum(varying)
    return Ancestry(scores.cpu().numpy(), explained.cpu().numpy(), labels, sum(varying), notes)
