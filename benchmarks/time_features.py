"""The scan with each of its other features on a CPU, through the command and through Python."""

import shutil
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import TRAITS, Lines, Study, Tools

import gxeflow
from gxeflow.simulation.scenarios import Settings

SIZES = ((3000, 2000), (36_000, 12_000))
N_TRAITS, N_COMPONENTS = 4, 10
COVARIATES = ["age", "sex", *(f"c{number}" for number in range(10))]
EXPOSURES = ["exposure", "drinks", "smoker", "income", "sleep"]
# Each one's exposures, and its keys in a config.
FEATURES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "plain": (["exposure"], {}),
    "kinship": (["exposure"], {"samples": {"kinship": "auto"}}),
    "ancestry": (["exposure"], {"ancestry": {"components": N_COMPONENTS}}),
    "predictions": (["exposure"], {"analyses": ["robust", "scan"], "scan": {"predictions": True}}),
    "five categories": (["diet"], {}),
    "five exposures": (EXPOSURES, {}),
    "five exposures, adjusted": (EXPOSURES, {"scan": {"adjust_exposures": True}}),
}


def features_on_cpu(folder: Path, tools: Tools) -> Lines:
    """Four traits, each of which lacks other samples, with 12 covariates. Python lists pairs only if it sees any."""
    for n_samples, n_variants in SIZES:
        settings = Settings(n_samples, n_variants, N_TRAITS, 4, scenario="missing")
        table = _with_more_columns(Study(folder, settings).folder)
        for name, (exposures, keys) in FEATURES.items():
            columns = {"phenotypes": table.name, "exposures": exposures, "covariates": COVARIATES}
            study = Study(folder, settings, **columns | {"analyses": ["scan"], "block_size": None} | keys, device="cpu")
            shutil.rmtree(study.folder / "results", ignore_errors=True)
            run, in_python = study.run(), _seconds_in_python(table, exposures, keys)
            times = f"{run.seconds:.1f} s, {run.gb:.1f} GB; in Python {in_python:.1f} s"
            yield f"{n_samples:,} × {n_variants:,}, {name}: {times}"


def _with_more_columns(folder: Path) -> Path:
    table, rng = pd.read_csv(folder / "traits.tsv", sep="\t"), np.random.default_rng(0)
    *covariates, drinks, smoker, income, sleep = rng.standard_normal((len(COVARIATES) + 2, len(table))).round(4)
    more = dict(zip(COVARIATES[2:], covariates, strict=True))
    more |= {"drinks": np.where(drinks < -0.5, 0, np.exp(drinks)), "smoker": 1 * (smoker > 1.2), "sleep": 7 + sleep}
    diets = rng.choice(["meat", "fish", "poultry", "vegetarian", "vegan"], len(table), p=[0.5, 0.2, 0.17, 0.1, 0.03])
    table.assign(**more, income=np.exp(income / 2), diet=diets).to_csv(
        path := folder / "more.tsv", sep="\t", index=False
    )
    return path


def _seconds_in_python(path: Path, exposures: list[str], keys: dict[str, Any]) -> float:
    started = time.perf_counter()
    genotypes, table = gxeflow.read_genotypes(sorted(path.parent.glob("chr*.bed"))), gxeflow.read_table(path)
    covariates, options = table[COVARIATES], keys.get("scan", {})
    with warnings.catch_warnings(action="ignore"):
        if "ancestry" in keys:
            covariates = covariates.join(gxeflow.ancestry(genotypes, N_COMPONENTS, device="cpu").components)
        gxeflow.scan(genotypes, table[TRAITS[:N_TRAITS]], table[exposures], covariates, device="cpu", **options)
    return time.perf_counter() - started
