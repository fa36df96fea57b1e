"""Each sample's scores, from one pass over the variants that any of them lists. A missing call counts as the mean."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from gxeflow.analyses.scores.matching import Matched
from gxeflow.arrays import Floats, spans
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Journal
from gxeflow.progress import Progress

log = logging.getLogger(__name__)


def score_values(
    blocks: Sequence[VariantSet], rows: SampleRows, scores: Sequence[Matched], allocation: Allocation
) -> Floats:
    """Give [scores, the samples at `rows`]."""
    is_used, n_samples = np.zeros(sum(map(len, blocks)), bool), len(next(iter(rows.values())))
    for score in scores:
        is_used[score.variants] = True
    parts = take_across(blocks, used := np.flatnonzero(is_used))
    step, run_bytes = run_length(parts, allocation)
    runs = [part.part(run) for part in parts for run in spans(len(part), step)]
    workspace = allocation.workspace(Problem(n_samples, step, len(scores), run_bytes), Journal())
    totals = torch.zeros((len(scores), n_samples), dtype=torch.float64, device=workspace.device)
    progress, done = Progress(log, "Scoring", "variants", len(used)), 0
    places = np.cumsum(is_used)
    with read_ahead(runs, workspace.data_device) as loaded:
        for run in loaded:
            variants = used[done : (done := done + len(run.variants))]
            slopes = np.zeros((len(scores), len(variants)))
            for row, score in zip(slopes, scores, strict=True):
                own = slice(*np.searchsorted(score.variants, [variants[0], variants[-1] + 1]))
                row[places[score.variants[own]] - places[variants[0]]] = score.slopes[own]
            design = DesignMatrix([run.columns(rows, workspace.data_device)], workspace)
            for samples, sums in design.predict(totals.new_tensor(slopes).T):
                totals[:, samples] += sums
            progress.advance(len(variants))
    return totals.cpu().numpy() + np.array([score.constant for score in scores])[:, None]
