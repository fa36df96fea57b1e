"""Sharpening principal components, so that the variants can predict nothing of the ancestry that those leave.

A component weights each variant by its difference between the ancestries, whatever its LD. What it misses of a
sample's ancestry is then itself a sum of genotypes, and where ancestries differ in their slopes that passes for G×E.
Fisher's discriminant weights the variants of each window by the inverse of their correlations within an ancestry, and
misses far less. Each end of the genome is fitted to the other's components. Fitted to its own, a window would find
its own noise again, and grow with each round.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import evenly_spaced
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns, moments, read, rescaled
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Journal

ROUNDS, WINDOW = 2, 500
CORRELATED_SAMPLES, SAMPLES_FOR_EACH_VARIANT = 10_000, 10
RIDGE = 0.05
LEAST_VARIANCE = 0.02  # of a variant. A rarer one's few carriers would become a component


def common_standardised(run: Columns) -> tuple[Tensor, Tensor]:
    """Give the centres and scales that standardise the common variants, and make the others zero."""
    mean, squares = moments(run)
    return mean, (squares / run.n_samples).sqrt().where(squares > LEAST_VARIANCE * run.n_samples, torch.inf)


def sharpened(
    scores: Sequence[Tensor],
    ends: Sequence[Sequence[VariantSet]],
    rows: SampleRows,
    covariates: Tensor,
    unrelated: Tensor,
    allocation: Allocation,
) -> Tensor:
    """Make components [samples, k] from the matching `scores` of the two `ends`. Only the `unrelated` shape them.

    `covariates` has an intercept and independent columns.
    """
    places = np.flatnonzero(unrelated.cpu().numpy())
    some = places[evenly_spaced(len(places), CORRELATED_SAMPLES)]
    some_rows = {key: own[some] for key, own in rows.items()}
    step, run_bytes = run_length([*ends[0], *ends[1]], allocation)
    size = max(1, min(step, WINDOW, len(some) // SAMPLES_FOR_EACH_VARIANT))
    workspace = allocation.workspace(Problem(len(covariates), size, 0, run_bytes), Journal())

    def fitted(values: Tensor, columns: Tensor) -> Tensor:
        return columns @ (torch.linalg.pinv(columns[unrelated]) @ values[unrelated])

    def predicted(wanted: Tensor, end: Sequence[VariantSet]) -> Tensor:
        targets, total = torch.linalg.qr(wanted * unrelated[:, None]).Q, torch.zeros_like(wanted)
        known = torch.linalg.qr(torch.cat([covariates, wanted], 1)[some]).Q
        windows = [part.part(run) for part in end for run in Split(size, size).parts(len(part))]
        with read_ahead(windows, workspace.data_device) as loaded:
            for window in loaded:
                run, of_some = (window.columns(own, workspace.data_device) for own in (rows, some_rows))
                design = DesignMatrix([rescaled(run, *(units := common_standardised(run)))], workspace)
                left = read(rescaled(of_some, *units), slice(0, len(some)), slice(0, len(run))).to(known)
                left -= (left @ known) @ known.T
                within = left @ left.T / len(some) + RIDGE * torch.eye(len(run)).to(left)
                for samples, values in design.predict(torch.linalg.solve(within, design.project(targets))):
                    total[samples] += values.T
        return fitted(wanted, total - fitted(total, covariates))

    one, other = (own - fitted(own, covariates) for own in scores)
    for _ in range(ROUNDS):
        one, other = predicted(other, ends[0]), predicted(one, ends[1])
    return one + other
