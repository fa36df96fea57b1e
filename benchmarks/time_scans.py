"""The scan beside PLINK 2, and on a GPU."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import BIOBANK, BLOCK, CORES, TRAITS, Lines, Study, measure

from gxeflow.simulation.settings import Settings

PLINK_VARIANTS = 2000


def _scanning(folder: Path, samples: int, variants: int, **config: Any) -> Study:
    """8 traits and 12 covariates."""
    study = Study(folder, Settings(samples, variants, 8, variants // BLOCK))
    table = pd.read_csv(study.folder / "traits.tsv", sep="\t", usecols=["IID", *TRAITS[:8], "exposure", "age", "sex"])
    components = [f"PC{number}" for number in range(1, 11)]
    table[components] = np.random.default_rng(0).standard_normal((samples, 10)).round(6)
    table.insert(0, "FID", table.IID)
    table.to_csv(study.folder / "scan.tsv", sep="\t", index=False)
    columns = {"traits": TRAITS[:8], "covariates": ["age", "sex", *components], "analyses": ["scan"]}
    return study.set(phenotypes=str(study.folder / "scan.tsv"), **columns, **config)


def scan_against_plink(folder: Path, gpuls: Path) -> Lines:
    study = _scanning(folder, 50_000, 2 * BLOCK, device="cpu")
    for crossed in (True, False):  # PLINK has no covariate × exposure terms
        shutil.rmtree(study.set(scan={"errors": "model", "exposure_by_covariates": crossed}).plan.paths.output)
        run = study.run()
        yield f"gxeflow run, 50,000 × 50,000, exposure_by_covariates {crossed}: {run.seconds:.1f} s, {run.gb:.2f} GB"
    model = [
        "--covar",
        "scan.tsv",
        "--covar-name",
        "exposure",
        *study.plan.config["covariates"],
        "--parameters",
        "1-15",
    ]
    traits = ["--pheno", "scan.tsv", "--pheno-name", *TRAITS[:8], "--glm", "interaction", "omit-ref"]
    part = ["--bfile", "chr1", "--chr", "1", "--to-bp", 2500 * PLINK_VARIANTS, "--threads", CORES, "--memory", 8000]
    seconds = measure("plink2", *part, *traits, *model, cwd=study.folder).seconds * 2 * BLOCK / PLINK_VARIANTS
    yield f"plink2, scaled from {PLINK_VARIANTS:,} variants: {seconds:.0f} s, {seconds / run.seconds:.1f} times as long"
    theirs = pd.read_csv(study.folder / "plink2.trait1.glm.linear", sep="\t").query("TEST == 'ADDxexposure'")
    ours = pd.read_csv(study.plan.paths.scans / "trait1.exposure.tsv.gz", sep="\t", index_col="id").loc[theirs.ID]
    gap = np.abs((ours.beta / ours.standard_error).to_numpy() - theirs.T_STAT.to_numpy()).max()
    if gap > 0.02:
        sys.exit(f"The t statistics differ by {gap:.2f}")
    yield f"t statistics within {gap:.0e}: PLINK drops the samples with a missing call, and gxeflow imputes them"


def scan_on_gpu(folder: Path, gpuls: Path) -> Lines:
    """One simulated chromosome stands for ten, each with a store of its own."""
    study = _scanning(folder, BIOBANK, BLOCK, device="cuda")
    links = [study.folder / f"link{number}.bed" for number in range(10)]
    for link in (path.with_suffix(suffix) for path in links for suffix in (".bed", ".bim", ".fam")):
        if not link.exists():
            link.hardlink_to(link.with_stem("chr1"))
    study.set(genotypes=list(map(str, links))).run("--until", "cut_blocks", "scan_null")
    study.set(scan={"chunk_size": BLOCK}).jobs("scan", limit=1)  # compiles the kernels
    for chunk_size in (10 * BLOCK, 2 * BLOCK):
        job = study.set(scan={"chunk_size": chunk_size}).jobs("scan", limit=1)[0]
        seconds = float(re.findall(r"Scanned \d+ variants in ([\d.]+) s", (study.folder / "job.log").read_text())[-1])
        rate = f"{chunk_size / seconds:,.0f} a second from the store"
        yield f"325,992 samples, {chunk_size:,} variants: {rate}; the job took {job.seconds:.1f} s, {job.gb:.1f} GB"
