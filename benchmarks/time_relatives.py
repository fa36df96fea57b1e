"""Finding relatives beside PLINK 2, and what keeping them adds to the biobank study."""

import re
import shutil
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from runs import BIOBANK, CORES, Lines, Study, Tools, measure
from time_study import TIMED, Biobank, compared

from gxeflow.analyses.kinship import FoundPairs
from gxeflow.arrays import spans
from gxeflow.cohort.relatives import THIRD_DEGREE
from gxeflow.files.hdf5 import read_arrays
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
    lowest = read_arrays(next(study.folder.glob("results/work/kinship/*.h5")), FoundPairs).lowest
    theirs = theirs[lowest < theirs.KINSHIP]  # gxeflow's limit rises with the noise
    both = ours.merge(theirs, left_on=["IID1", "IID2"], right_on=["IID2", "IID1"])
    if not len(ours) == len(theirs) == len(both) or not np.allclose(both.KINSHIP_x, both.KINSHIP_y, rtol=1e-5, atol=0):
        sys.exit(f"The tables differ: they have {len(ours):,} and {len(theirs):,} pairs, and {len(both):,} in common")
    yield f"both list the same {len(both):,} pairs over {lowest:.3f}, with the same kinships"


def biobank_kinship(folder: Path, tools: Tools) -> Lines:
    cohort = Biobank(folder / "related", tools)
    _make_relatives(cohort.folder, BIOBANK)
    run = cohort.set(max(TIMED), traits=["y0"], samples={"kinship": "auto"}).run_cold("--until", "kinship")
    found = read_arrays(next(cohort.results.glob("work/kinship/*.h5")), FoundPairs)
    yield f"{len(found.first):,} pairs, from {found.n_variants:,} variants"
    yield f"the job {_job_seconds(cohort.results):.0f} s, the run {run.seconds:.0f} s, {run.gb:.1f} GB"


def related_study(folder: Path, tools: Tools) -> Lines:
    """The whole study, with and without a table that puts a third of the samples in families of 2 to about 12."""
    cohort, rng = Biobank(folder, tools, variants=min(TIMED)).compile(), np.random.default_rng(0)
    ids = rng.permutation(pd.read_csv(cohort.folder / "chr1.fam", sep=" ", header=None)[1])[: BIOBANK // 3]
    ends = np.cumsum(1 + rng.geometric(0.65, len(ids)))
    pairs = [pair for family in np.split(ids, ends[ends < len(ids)]) for pair in combinations(family, 2)]
    table = pd.DataFrame(pairs, columns=["IID1", "IID2"]).assign(KINSHIP=0.125)
    table.to_csv(cohort.folder / "kinship.tsv", sep="\t", index=False)
    changes = {"unrelated": {}, "keeping relatives": {"samples": {"kinship": "kinship.tsv", "relatives": "keep"}}}
    return compared({name: cohort.set(min(TIMED), **own).timed() for name, own in changes.items()})
