"""`robust`: many traits with different gaps, and what low precision does to its estimates."""

import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from runs import TRAITS, Lines, Study, Tools, forget_fits, plan_of
from time_study import PER_FILE, Biobank

from gxeflow.analyses import robust
from gxeflow.jobs import runner
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.tasks import Summarize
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
    shift = _shift_by_low_precision(study.set(gram_on="gpu").prepare().plan)
    yield f"Low precision against float64: {_described(shift)}"


def robust_on_gpu(folder: Path, tools: Tools) -> Lines:
    """A bias in each block adds up faster than the standard error grows, so this takes two sizes."""
    cohort = Biobank(folder, tools, variants=2 * PER_FILE)
    for variants in (PER_FILE, 2 * PER_FILE):
        cohort.set(variants, traits=[f"y{number}" for number in range(8)], analyses=["robust"]).command("run")
        with chdir(cohort.folder):
            shift = _shift_by_low_precision(plan_of(cohort.config))
        yield f"325,992 × {variants:,}, half precision against float64: {_described(shift)}"


def _described(shift: float) -> str:
    if not shift < MOST_SHIFT:
        sys.exit(f"Low precision moves an estimate by {shift:.1e} standard errors")
    return f"the estimates move by at most {shift:.1e} standard errors"


def _shift_by_low_precision(plan: Plan) -> float:
    tables = []
    for exact_work in (robust.ANALYSIS.exact_work, np.inf):
        forget_fits(plan)
        schedule = Schedule(plan)
        with mock.patch.dict(vars(robust.ANALYSIS), exact_work=exact_work):
            for task in schedule.regressions.fused:
                runner.do(schedule, task)
        runner.do(schedule, Summarize(schedule))
        tables.append(pd.read_csv(plan.paths.table("variance"), sep="\t"))
    rough, exact = tables
    return float(((rough.estimate - exact.estimate).abs() / exact.se).max())
