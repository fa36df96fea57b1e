"""`robust`: many traits with different gaps, and what low precision does to its estimates."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from runs import BIOBANK, BLOCK, TRAITS, Lines, Study, Tools

from gxeflow.analyses import robust
from gxeflow.jobs.regressions import ab_solve
from gxeflow.jobs.summarize import summarize
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.scenarios import Settings

MOST_SHIFT = 0.01  # standard errors


def shared_traits(folder: Path, tools: Tools) -> Lines:
    """Each trait lacks another 30% of the samples."""
    study = Study(folder, Settings(40_000, 10_000, 40, 1, scenario="missing"), analyses=["robust"], device="cpu")
    study.set(block_size=None, traits=TRAITS[:1]).run()  # compiles the kernels
    seconds = []
    for n_traits in (1, 40):
        shutil.rmtree(study.set(traits=TRAITS[:n_traits]).plan.paths.output)
        run = study.run()
        seconds.append(run.seconds)
        yield f"gxeflow run, 40,000 × 10,000, {n_traits} trait(s): {run.seconds:.1f} s, {run.gb:.1f} GB"
    yield f"40 traits take {seconds[1] / seconds[0]:.2f} times as long as one"
    yield f"Low precision against float64: {_shift_by_low_precision(study.set(gram_on='gpu'))}"


def robust_on_gpu(folder: Path, tools: Tools) -> Lines:
    settings = {"traits": TRAITS[:13], "analyses": ["robust"], "device": "cuda", "gram_on": "gpu", "block_size": None}
    study = Study(folder, Settings(BIOBANK, BLOCK, 13, 1), **settings)
    yield f"325,992 × 25,000, half precision against float64: {_shift_by_low_precision(study)}"


def _shift_by_low_precision(study: Study) -> str:
    tables = []
    for exact_work in (robust.ANALYSIS.exact_work, np.inf):
        plan = study.prepare().forget_fits().plan
        with mock.patch.dict(vars(robust.ANALYSIS), exact_work=exact_work):
            ab_solve(plan, *Schedule(plan).fused)
        summarize(plan)
        tables.append(pd.read_csv(plan.paths.table("variance"), sep="\t"))
    rough, exact = tables
    shift = ((rough.estimate - exact.estimate).abs() / exact.se).max()
    if not shift < MOST_SHIFT:
        sys.exit(f"Low precision moves an estimate by {shift:.1e} standard errors")
    return f"the estimates move by at most {shift:.0e} standard errors"
