"""What `partition` adds to `robust`, and `joint` beside it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from runs import TRAITS, Lines, Study, Tools
from time_study import TIMED, Biobank, compared, loop_seconds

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


def _changes(folder: Path, exposure: str) -> dict[str, dict[str, object]]:
    annotations, more = _further_inputs(folder, "traits.tsv")
    return {
        "robust": {"analyses": ["robust"]},
        "with partition": {"analyses": ["robust", "partition"], "annotations": annotations},
        "joint": {"analyses": ["joint"], "exposures": [exposure, *more], "phenotypes": ["traits.tsv", "more.tsv"]},
    }


def parts_on_gpu(folder: Path, tools: Tools) -> Lines:
    """By the fused route, which a whole genome takes by default."""
    cohort, seconds = Biobank(folder, tools, variants=min(TIMED)).compile(), {}
    for name, changes in _changes(cohort.folder, "e").items():
        seconds[name] = cohort.set(min(TIMED), gram_on="gpu", **changes).timed()
    return compared(seconds)


def parts_on_cpu(folder: Path, tools: Tools) -> Lines:
    study, seconds = Study(folder, Settings(40_000, 10_000, 40), block_size=None, gram_on="gpu", device="cpu"), {}
    for name, changes in _changes(study.folder, "exposure").items():
        shutil.rmtree(study.folder / "results", ignore_errors=True)
        seconds[name] = study.set(traits=TRAITS[:40], **changes).run().seconds, loop_seconds(study.folder / "results")
    return compared(seconds)
