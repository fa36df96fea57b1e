"""The scan beside PLINK 2, and on a GPU."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from runs import BIOBANK, BLOCK, CORES, TRAITS, Lines, Study, measure

from gxeflow.analyses.scan import ScanResults
from gxeflow.genotypes.reader import Store
from gxeflow.pipeline.rules import CONVERT, SCAN
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.scenarios import Settings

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
    yield _timed_scan(study, 10 * BLOCK, "just after conversion")
    yield _timed_scan(study, 10 * BLOCK, "again")
    yield _against_dense(study)
    yield _timed_scan(study, 2 * BLOCK, "again")
    for store in map(study.plan.path, map(CONVERT, study.plan.sources)):
        with store.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    yield _timed_scan(study, 10 * BLOCK, "with the stores out of the page cache")


def binary_on_gpu(folder: Path, gpuls: Path) -> Lines:
    """Traits with 5% cases. Noise thins their G to that of a sixtieth of a genome."""
    study = _scanning(folder, BIOBANK, BLOCK, device="cuda")
    table = pd.read_csv(study.folder / "scan.tsv", sep="\t")
    liability = table[TRAITS[:8]] + np.sqrt(59) * np.random.default_rng(0).standard_normal((BIOBANK, 8))
    table[TRAITS[:8]] = (liability > liability.quantile(0.95)).astype(int)
    table.to_csv(study.folder / "binary.tsv", sep="\t", index=False)
    for refit in (False, True):
        study.set(phenotypes=str(study.folder / "binary.tsv"), scan={"refit": refit})
        study.run("--until", "cut_blocks", "scan_null")
        (job,) = study.jobs("scan")
        with h5py.File(study.plan.path(SCAN(*study.plan.scan_batches, *Schedule(study.plan).chunks))) as file:
            share = np.mean(
                [ScanResults.of_table(block[()]).refitted for own in file.values() for block in own.values()]
            )
        yield f"25,000 variants, 8 traits, refit {refit}: {job.seconds:.1f} s, with {share:.1%} of the tests refitted"


def _timed_scan(study: Study, n_variants: int, case: str) -> str:
    job = study.set(scan={"chunk_size": n_variants}).jobs("scan", limit=1)[0]
    seconds = float(re.findall(r"Scanned \d+ variants in ([\d.]+) s", (study.folder / "job.log").read_text())[-1])
    rate = f"{n_variants / seconds:,.0f} a second from the store"
    return f"{n_variants:,} variants, {case}: {rate}; with its start the job took {job.seconds:.1f} s, {job.gb:.1f} GB"


def _against_dense(study: Study) -> str:
    """Holds every copy of the chromosome to the first, and a few of its variants to a dense regression."""
    plan, table = study.plan, pd.read_csv(study.folder / "scan.tsv", sep="\t")
    key, scan = next(iter(plan.scans.items()))
    with h5py.File(plan.path(SCAN(scan.scan_batch, *Schedule(plan).chunks))) as file:
        first, *copies = (block[()] for block in file[key].values())
    if not all(np.array_equal(first, copy, equal_nan=True) for copy in copies):
        sys.exit("Copies of one chromosome give different results")
    found, gaps = ScanResults.of_table(first), []
    e, main = table[["exposure"]].to_numpy(), np.c_[np.ones(len(table)), table[plan.config["covariates"]]]
    knots = np.maximum(e - np.quantile(e, [0.1, 0.3, 0.5, 0.7, 0.9]), 0)
    basis = np.linalg.qr(np.c_[main, main * e, e**2, knots**2])[0]
    store = Store(plan.path(CONVERT(next(iter(plan.sources)))))
    for variant in (0, BLOCK // 3, BLOCK - 1):
        g = store.values(np.arange(variant, variant + 1)).T.astype(float)
        g[np.isnan(g)] = np.nanmean(g)
        z, y = (part - basis @ (basis.T @ part) for part in (np.c_[g, g * e], table[scan.trait].to_numpy()))
        loadings = np.linalg.solve(z.T @ z, z.T)[1]
        se = np.linalg.norm(loadings * y)
        gaps += [(found.beta[variant, 0] - loadings @ y) / se, found.se[variant, 0] / se - 1]
    if not (gap := np.abs(gaps).max()) < 1e-6:
        sys.exit(f"The scan differs from a dense regression by {gap:.1e} standard errors")
    return f"The copies agree exactly, and three variants with a dense fit to {gap:.0e} standard errors"
