"""`robust`: many traits with different gaps, and a biobank block on a GPU."""

import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from runs import BIOBANK, BLOCK, TRAITS, Lines, Study

from gxeflow.analyses import robust
from gxeflow.jobs.regressions import ab_solve
from gxeflow.jobs.summarize import summarize
from gxeflow.pipeline.plan import FIRST_METHODS
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.scenarios import Settings

MOST_SHIFT = 0.01  # standard errors
FIRST_RELEASE = FIRST_METHODS["robust"]


def shared_traits(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(40_000, 4_000, 100, 1, scenario="missing"), analyses=["robust"], device="cpu")
    study.set(gram_on="gpu", traits_per_job=100, block_size=None)
    shared = {"missing": "shared"}
    for n_traits, options in [(1, FIRST_RELEASE), (1, {}), (100, shared), (100, shared | {"null_traits": 20})]:
        study.set(traits=TRAITS[:n_traits], robust=options)
        shutil.rmtree(study.plan.paths.output)
        (job,) = study.prepare().jobs("ab_solve")
        yield f"40,000 × 4,000, {n_traits} trait(s) that each lack 30%, {options}: {job.seconds:.1f} s, {job.gb:.1f} GB"
    yield f"Low precision against float64: {_shift_by_low_precision(study.set(traits=TRAITS[:4], robust=shared))}"


def robust_on_gpu(folder: Path, gpuls: Path) -> Lines:
    settings = {"traits": TRAITS[:13], "analyses": ["robust"], "device": "cuda", "gram_on": "gpu", "block_size": None}
    study = Study(folder, Settings(BIOBANK, BLOCK, 13, 1), **settings)
    for name, options in [("compiling the kernels", {}), ("no ridge or probes", FIRST_RELEASE), ("by default", {})]:
        (job,) = study.set(robust=options).prepare().forget_fits().jobs("ab_solve")
        blocks = re.findall(r"took ([\d.]+) s", job.output)
        yield f"325,992 × 25,000, 13 traits, {name}: {job.seconds:.1f} s, {job.gb:.1f} GB; blocks {', '.join(blocks)} s"
    (job,) = study.jobs("probes")
    yield f"The probes, on the CPU: {job.seconds:.1f} s, {job.gb:.1f} GB"
    yield f"Low precision against float64: {_shift_by_low_precision(study)}"
    found = pd.read_csv(study.plan.paths.table("variance"), sep="\t").query("scale == 'raw'")
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t").merge(found).groupby(["component", "value"])
    yield "Mean estimates: " + ", ".join(f"{mean:.4f} for {key}" for key, mean in truth.estimate.mean().items())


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
