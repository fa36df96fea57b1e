"""The scan beside PLINK 2."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from runs import CORES, TRAITS, Lines, Study, Tools, measure

from gxeflow.simulation.scenarios import Settings

SAMPLES = VARIANTS = 50_000
PLINKS_MODEL = {"errors": "model", "exposure_by_covariates": False}
MOST_GAP = {0: 1e-4, 0.002: 0.02}  # in t, by the share of missing calls. PLINK drops those, and gxeflow imputes them


def require_openblas() -> None:
    libraries = subprocess.run(["ldd", str(shutil.which("plink2"))], capture_output=True, text=True, check=False).stdout
    paths = [Path(word).resolve() for word in libraries.split() if word.startswith("/") and "blas" in word]
    if not all("openblas" in str(path) for path in paths):
        sys.exit(f"plink2 takes the slow {paths[0]}; on Debian, install libopenblas0-pthread")


def scan_against_plink(folder: Path, tools: Tools) -> Lines:
    """8 traits and 12 covariates. PLINK takes a quicker way where a variant has no missing call."""
    require_openblas()
    for missing, most_gap in MOST_GAP.items():
        study, seconds = _scanning(folder, missing), {}
        study.run()  # compiles the kernels
        for name, options in {"by default": {}, "in PLINK's model": PLINKS_MODEL}.items():
            shutil.rmtree(study.set(scan=options).plan.paths.output)
            run = study.run()
            seconds[name] = run.seconds
            yield f"{missing:.1%} missing calls, gxeflow run {name}: {run.seconds:.1f} s, {run.gb:.2f} GB"
        covariates = ["--covar", "scan.tsv", "--covar-name", "exposure", *study.plan.config["covariates"]]
        traits = ["--pheno", "scan.tsv", "--pheno-name", *TRAITS[:8]]
        model = ["--glm", "interaction", "omit-ref", "--parameters", "1-15"]
        machine = ["--threads", CORES, "--memory", 8000]
        plink = measure("plink2", "--bfile", "chr1", *traits, *covariates, *model, *machine, cwd=study.folder).seconds
        ratios = ", ".join(f"{plink / own:.1f} times as long as {name}" for name, own in seconds.items())
        yield f"plink2, in full: {plink:.0f} s, {ratios}"
        theirs = pd.read_csv(study.folder / "plink2.trait1.glm.linear", sep="\t").query("TEST == 'ADDxexposure'")
        ours = pd.read_csv(study.plan.paths.scans / "trait1.exposure.tsv.gz", sep="\t", index_col="id")
        gap = (ours.beta / ours.standard_error - theirs.set_index("ID").T_STAT[ours.index]).abs().max()
        if not gap <= most_gap:
            sys.exit(f"The t statistics differ by {gap:.1e}")
        yield f"t statistics within {gap:.0e}"


def _scanning(folder: Path, missing: float) -> Study:
    study = Study(folder, Settings(SAMPLES, VARIANTS, 8, 1, missing=missing))
    table = pd.read_csv(study.folder / "traits.tsv", sep="\t", usecols=["IID", *TRAITS[:8], "exposure", "age", "sex"])
    components = [f"PC{number}" for number in range(1, 11)]
    table[components] = np.random.default_rng(0).standard_normal((SAMPLES, 10)).round(6)
    table.insert(0, "FID", table.IID)
    table.to_csv(study.folder / "scan.tsv", sep="\t", index=False)
    columns = {"traits": TRAITS[:8], "covariates": ["age", "sex", *components], "analyses": ["scan"]}
    return study.set(phenotypes=str(study.folder / "scan.tsv"), device="cpu", **columns)
