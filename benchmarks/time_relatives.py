"""Finding relatives beside PLINK 2, and what keeping them adds to the biobank study."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from runs import BIOBANK, CORES, Lines, Study, Tools, measure
from time_study import TIMED, Biobank

from gxeflow.arrays import spans
from gxeflow.cohort.relatives import THIRD_DEGREE
from gxeflow.simulation.scenarios import Settings

SAMPLES, VARIANTS = 20_000, 100_000
SEGMENT = 200


def _make_relatives(folder: Path, n_samples: int) -> None:
    """A third of the samples come to be in pairs, whose kinships run from 0.02 to 0.25."""
    if (marker := folder / "has_relatives").exists():
        return
    rng, n_copied = np.random.default_rng(0), n_samples // 24  # a byte holds four samples
    for path in folder.glob("chr*.bed"):
        calls = np.memmap(path, mode="r+", offset=3).reshape(-1, -(-n_samples // 4))
        for rows in spans(len(calls), SEGMENT):
            is_shared = rng.random(n_copied) < np.linspace(0.04, 0.5, n_copied)
            np.copyto(calls[rows, :n_copied], calls[rows, n_copied : 2 * n_copied], where=is_shared)
    marker.touch()


def _job_seconds(results: Path) -> float:
    return float(re.findall(r"Finished in ([\d.]+) s", next(results.glob("logs/kinship/*")).read_text())[-1])


def kinship_against_plink(folder: Path, tools: Tools) -> Lines:
    study = Study(folder, Settings(SAMPLES, VARIANTS, 1, 1, seed=2), samples={"kinship": "auto"}, analyses=["scan"])
    _make_relatives(study.folder, SAMPLES)
    for _ in range(2):  # the first compiles the kernels
        shutil.rmtree(study.folder / "results", ignore_errors=True)
        run = study.set(device="cpu").run("--until", "kinship")
    yield f"gxeflow run, as far as the pairs: {run.seconds:.1f} s, {run.gb:.1f} GB"
    options = "--make-king-table", "--king-table-filter", THIRD_DEGREE, "--threads", CORES, "--memory", 8000
    plink = measure("plink2", "--bfile", "chr1", *options, cwd=study.folder)
    yield f"plink2: {plink.seconds:.0f} s, {plink.gb:.1f} GB; {plink.seconds / run.seconds:.1f} times as long"
    study.run()
    ours, theirs = (pd.read_csv(study.folder / name, sep="\t") for name in ("results/kinship.tsv", "plink2.kin0"))
    both = ours.merge(theirs, left_on=["IID1", "IID2"], right_on=["IID2", "IID1"])
    if not len(ours) == len(theirs) == len(both) or not np.allclose(both.KINSHIP_x, both.KINSHIP_y, rtol=1e-5, atol=0):
        sys.exit(f"The tables differ: they have {len(ours):,} and {len(theirs):,} pairs, and {len(both):,} in common")
    yield f"both list the same {len(both):,} pairs, with the same kinships"


def related_study(folder: Path, tools: Tools) -> Lines:
    """The whole study with a third of its samples related: finding them, and then keeping or ignoring them."""
    cohort = Biobank(folder / "related", tools)
    _make_relatives(cohort.folder, BIOBANK)
    cohort.set(max(TIMED), traits=["y0"], samples={"kinship": "auto", "relatives": "keep"}).run_cold()
    table = shutil.copy(cohort.results / "kinship.tsv", cohort.folder)
    yield f"kinship: {_job_seconds(cohort.results):.0f} s, for {len(Path(table).read_text().splitlines()) - 1:,} pairs"
    ignoring = cohort.set(max(TIMED)).run_cold().seconds
    keeping = cohort.set(max(TIMED), samples={"kinship": "kinship.tsv", "relatives": "keep"}).run_cold().seconds
    yield f"the study takes {ignoring:.0f} s, and {keeping:.0f} s keeping relatives: {keeping / ignoring - 1:+.0%}"
