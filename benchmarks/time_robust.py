"""`robust`: many traits with different gaps, and a biobank block on a GPU."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from runs import BIOBANK, BLOCK, TRAITS, Lines, Study, timed_fused_job

from gxeflow.analyses import robust
from gxeflow.jobs.regressions import ab_solve
from gxeflow.jobs.summarize import summarize
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.scenarios import Settings

MOST_SHIFT = 0.01  # standard errors


def shared_traits(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(40_000, 4_000, 100, 1, scenario="missing"), analyses=["robust"], device="cpu")
    study.set(gram_on="gpu", traits_per_job=100)
    for n_traits, missing, null_traits in [(1, "exact", 20), (1, "exact", 0), (100, "shared", 0), (100, "shared", 20)]:
        study.set(traits=TRAITS[:n_traits], robust={"missing": missing, "null_traits": null_traits})
        shutil.rmtree(study.plan.paths.output)
        (job,) = study.prepare().jobs("ab_solve")
        case = f"40,000 × 4,000, {n_traits} trait(s) that each lack 30%, {missing}, null_traits {null_traits}"
        yield f"{case}: {job.seconds:.1f} s, {job.gb:.1f} GB"
    yield f"Rough leverages against float64: {_shift_by_rough_leverages(study.set(traits=TRAITS[:4]))}"


def robust_on_gpu(folder: Path, gpuls: Path) -> Lines:
    settings = {"traits": TRAITS[:13], "analyses": ["robust"], "device": "cuda", "gram_on": "gpu"}
    study = Study(folder, Settings(BIOBANK, BLOCK, 13, 1), **settings)
    yield timed_fused_job("325,992 × 25,000, 13 traits, compiling the kernels", study)[1]
    yield timed_fused_job("13 traits", study)[1]
    yield timed_fused_job("13 traits, without the null check", study.set(robust={"null_traits": 0}))[1]
    yield f"Rough leverages against float64: {_shift_by_rough_leverages(study)}"


def _shift_by_rough_leverages(study: Study) -> str:
    tables = []
    for exact_work in (robust.ANALYSIS.exact_work, np.inf):
        plan = study.set(robust=study.plan.config["robust"] | {"null_traits": 0}).prepare().forget_fits().plan
        with mock.patch.dict(vars(robust.ANALYSIS), exact_work=exact_work):
            ab_solve(plan, *Schedule(plan).fused)
        summarize(plan)
        tables.append(pd.read_csv(plan.paths.table("variance"), sep="\t"))
    rough, exact = tables
    shift = ((rough.estimate - exact.estimate).abs() / exact.se).max()
    if not shift < MOST_SHIFT:
        sys.exit(f"Rough leverages move an estimate by {shift:.1e} standard errors")
    return f"the estimates move by at most {shift:.0e} standard errors"
