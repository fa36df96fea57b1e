"""What `partition` adds to `robust`, and `joint` beside it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from runs import TRAITS, Lines, Study, Tools
from time_study import TIMED, Biobank

from gxeflow.simulation.scenarios import Settings

ANNOTATIONS, EXPOSURES = 20, 10


def _further_inputs(folder: Path, table: str) -> tuple[dict[str, str], list[str]]:
    """Writes lists that each name a tenth of the variants, and a table of more exposures."""
    rng, annotations = np.random.default_rng(0), {f"a{number}": f"a{number}.txt" for number in range(ANNOTATIONS)}
    ids = pd.concat([pd.read_csv(path, sep=r"\s+", header=None)[1] for path in folder.glob("chr*.bim")])
    for name in annotations.values():
        ids[rng.random(len(ids)) < 0.1].to_csv(folder / name, index=False, header=False)
    samples, names = pd.read_csv(folder / table, sep="\t", usecols=["IID"]), [f"x{n}" for n in range(1, EXPOSURES)]
    samples[names] = rng.standard_normal((len(samples), len(names))).round(4)
    samples.to_csv(folder / "more.tsv", sep="\t", index=False)
    return annotations, names


def _compared(seconds: dict[str, tuple[float, float]]) -> Lines:
    for name, (run, solving) in seconds.items():
        shares = f"{run / seconds['robust'][0]:.2f} and {solving / seconds['robust'][1]:.2f}"
        yield f"{name}: the run {run:.0f} s, its blocks {solving:.0f} s; {shares} of robust's"


def _solving(results: Path) -> float:
    logs = "".join(path.read_text() for path in results.glob("logs/ab_solve/*"))
    return sum(map(float, re.findall(r"Block \d+ of \d+ took ([\d.]+) s", logs)))


def _changes(folder: Path, exposure: str) -> dict[str, dict[str, object]]:
    annotations, more = _further_inputs(folder, "traits.tsv")
    return {
        "robust": {"analyses": ["robust"]},
        "with partition": {"analyses": ["robust", "partition"], "annotations": annotations},
        "joint": {"analyses": ["joint"], "exposures": [exposure, *more], "phenotypes": ["traits.tsv", "more.tsv"]},
    }


def parts_on_gpu(folder: Path, tools: Tools) -> Lines:
    cohort, seconds = Biobank(folder, tools), {}
    for name, changes in _changes(cohort.folder, "e").items():
        seconds[name] = cohort.set(max(TIMED), **changes).run_cold().seconds, _solving(cohort.results)
    return _compared(seconds)


def parts_on_cpu(folder: Path, tools: Tools) -> Lines:
    study, seconds = Study(folder, Settings(40_000, 10_000, 40), block_size=None, gram_on="gpu", device="cpu"), {}
    for name, changes in _changes(study.folder, "exposure").items():
        shutil.rmtree(study.folder / "results", ignore_errors=True)
        seconds[name] = study.set(traits=TRAITS[:40], **changes).run().seconds, _solving(study.folder / "results")
    return _compared(seconds)
