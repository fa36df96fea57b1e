"""Times gxeflow beside gpuls.py on this machine, and checks that the answers agree.

python benchmarks/run.py FOLDER [NAME ...]
"""

import argparse
import pickle
import re
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from baseline import FirstBlock, load_gpuls, scaled_ranks_and_grams, scaled_solve, timed, whole_steps
from runs import CORES, Measured, Study, agreement, measure, plan_of, same_fits

from gxeflow.io.array_records import read_arrays
from gxeflow.io.convert import convert
from gxeflow.linalg.workspace import Workspace
from gxeflow.simulation.settings import Settings
from gxeflow.stages.ab import RightHandSides
from gxeflow.stages.matrix_file import read_gram

BIOBANK = 325_992
BLOCK = 25_000
PLINK_VARIANTS = 2000
TRAITS = [f"trait{number}" for number in range(1, 101)]
Lines = Iterator[str]


def whole_run(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(60_000, 5_000, 13, 1), device="cpu")
    study.run()  # compiles the kernels, which happens once for each installation
    runs = []
    for _ in range(3):
        shutil.rmtree(study.plan.paths.output)
        runs.append(study.run())
    seconds, gb = statistics.median(run.seconds for run in runs), max(run.gb for run in runs)
    yield f"gxeflow run, 60,000 × 5,000, 13 traits: {seconds:.1f} s (median of 3), {gb:.2f} GB"
    peak = measure(sys.executable, __file__, study.folder, "--gpuls", gpuls, "--whole-steps", cwd=study.folder).gb
    theirs, answers = pickle.loads((study.folder / "answers.pickle").read_bytes())
    yield f"gpuls.py's three steps, unscaled: {theirs:.1f} s, {peak:.2f} GB"
    yield f"{theirs / seconds:.1f} times as fast, in {gb / peak:.2f} of the memory"
    yield agreement([(fit, *answers[next(iter(fit.coefficients))]) for fit in study.fits().values()])


def devices(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(100_000, 10_000, 13, 1), device="cpu")
    shutil.rmtree(study.plan.paths.output)
    yield f"gxeflow run, 100,000 × 10,000, on the CPU: {study.run().seconds:.1f} s"
    expected = study.fits()
    for name, changes in {
        "solving on the GPU": {"device": "cuda"},
        "on a GPU of 0.5 GB, streamed": {"gpu_memory_gb": 0.5},
        "with gram_on: gpu": {"gpu_memory_gb": None, "gram_on": "gpu"},
    }.items():
        shutil.rmtree(study.set(**changes).plan.paths.output)
        yield f"The same {name}: {study.run().seconds:.1f} s; {same_fits(study.fits(), expected)} of the CPU's"


def _biobank(folder: Path) -> Study:
    return Study(folder, Settings(BIOBANK, 4 * BLOCK, 100, 4), traits=TRAITS[:13], device="cuda", gram_on="gpu")


def _tour(name: str, study: Study) -> tuple[float, str]:
    (job,) = study.prepare().forget_fits().jobs("ab_solve")
    blocks = [float(seconds) for seconds in re.findall(r"took ([\d.]+) s", job.output)]
    each = job.seconds / len(blocks)
    times = ", ".join(f"{seconds:.2f}" for seconds in blocks)
    return each, f"{name}: {each:.2f} s a block with the job's start, {job.gb:.1f} GB; the blocks alone took {times} s"


def one_gpu(folder: Path, gpuls: Path) -> Lines:
    study = _biobank(folder)
    yield _tour("13 traits, compiling the kernels", study)[1]
    few, line = _tour("13 traits", study)
    yield line
    expected = study.fits()
    yield _tour("13 traits, as if on a 16 GB card", study.set(gpu_memory_gb=16))[1]
    yield f"Against the whole card: {same_fits(study.fits(), expected)}"
    many, line = _tour("100 traits", study.set(gpu_memory_gb=None, traits=TRAITS))
    yield f"{line}; {many / few:.2f} times the time of 13"


def redundant(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(BIOBANK, 4 * BLOCK, 13, 4, redundant=0.01), device="cuda", gram_on="gpu")
    yield _tour("1% of the variants redundant", study)[1]
    plan, ranks = study.plan, sorted({fit.rank for fit in study.fits().values()})
    distinct = []
    for source in plan.sources.values():
        with source.path.open("rb") as file:
            file.seek(3)
            distinct.append(len({hash(file.read(-(-BIOBANK // 4))) for _ in range(BLOCK)}))
    if ranks != sorted(set(distinct)):
        sys.exit(f"The ranks are {ranks}, but the blocks have {distinct} distinct variants")
    yield f"The ranks {ranks} are the numbers of distinct variants"
    shutil.rmtree(study.folder)


def staged_block(folder: Path, gpuls: Path) -> Lines:
    study = _biobank(folder).prepare()
    study.jobs("ab_solve")
    expected, block, module = study.fits(), FirstBlock(study.plan), load_gpuls(gpuls)
    study.forget_fits().set(gram_on="cpu")
    jobs = {rule: study.jobs(rule, block=block.key) for rule in ("ab_matrix", "ab_vectors", "solve")}
    for rule, measured in jobs.items():
        yield f"325,992 × 25,000, {rule}: {_each(measured)}"
    yield f"Against gram_on: gpu: {same_fits(study.fits(), expected)}"
    ranks, grams = scaled_ranks_and_grams(module, block)
    plan, solves = study.plan, []
    for model in block.models.values():
        matrix = read_gram(plan.paths.matrix(model, block.key), Workspace.on_cpu(block.shape[1])).matrix
        a = torch.zeros((matrix.size, matrix.size), dtype=torch.float64)
        for rows, panel in matrix:
            a[rows, : rows.stop], a[: rows.stop, rows] = panel, panel.T
        b = read_arrays(plan.paths.vectors(model, block.key, block.batch, plan.hardware.key), RightHandSides).b
        solves.append(scaled_solve(module, a, torch.from_numpy(b[:, :-1].copy())))
    solving = sum(seconds for seconds, _ in solves)
    each = " and ".join(f"{seconds:.0f} s ({iterations} iterations)" for seconds, iterations in solves)
    yield f"gpuls.py, scaled from parts: ranks {ranks:.0f} s, Grams {grams:.0f} s, solves {each}"
    yield f"gpuls.py in all: {ranks + grams + solving:.0f} s"
    yield f"ab_matrix is {(ranks + grams) / sum(job.seconds for job in jobs['ab_matrix']):.1f} times as fast"
    yield f"solve is {solving / sum(job.seconds for job in jobs['solve']):.1f} times as fast"


def scaling(folder: Path, gpuls: Path) -> Lines:
    found = []
    for samples in (30_000, 300_000):
        study = Study(folder, Settings(samples, 4_000, 13, 1), device="cpu").prepare()
        jobs = [job for rule in ("ab_matrix", "ab_vectors", "solve") for job in study.jobs(rule)]
        found.append((sum(job.seconds for job in jobs), max(job.gb for job in jobs)))
        yield f"{samples:,} × 4,000: ab and solve {found[-1][0]:.1f} s, largest job {found[-1][1]:.2f} GB"
    time, memory = (large / small for small, large in zip(*found, strict=True))
    yield f"Ten times the samples: {time:.1f} times the time, {memory:.1f} times the memory"


def conversion(folder: Path, gpuls: Path) -> Lines:
    bed = Study(folder, Settings(BIOBANK, BLOCK, 1, 1)).folder / "chr1.bed"
    copy, store = bed.with_name("copy"), bed.with_name("store.h5")
    times: dict[str, list[float]] = {"copy": [], "convert": []}
    for _ in range(5):
        times["copy"].append(measure("sh", "-c", "cp chr1.bed copy && sync copy", cwd=bed.parent).seconds)
        copy.unlink()
        times["convert"].append(timed(convert, bed, store)[0])
        store.unlink()
    copying, converting = (statistics.median(seconds) for seconds in times.values())
    yield f"A .bed of 2 GB, written through to disk: cp {copying:.2f} s, convert {converting:.2f} s (medians of 5)"
    yield f"{copying / converting:.2f} of the speed of copying"


def dry_run(folder: Path, gpuls: Path) -> Lines:
    study = Study(folder, Settings(2000, 3000, 100, 20), block_size=50, device="cpu").prepare()
    for name, changes in {
        "staged": {},
        "gram_on: gpu": {"gram_on": "gpu"},
        "traits_per_job: 1": {"gram_on": "cpu", "traits_per_job": 1},
    }.items():
        run = study.set(**changes).run("--dry-run")
        jobs = re.findall(r"total +(\d+)", run.output)[-1]
        yield f"60 blocks and 100 traits, {name}: {jobs} jobs in {run.seconds:.1f} s"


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


def _each(jobs: list[Measured]) -> str:
    return " and ".join(f"{job.seconds:.1f} s ({job.gb:.1f} GB)" for job in jobs)


ON_CPU = [whole_run, scaling, conversion, dry_run, scan_against_plink]
ON_GPU = [devices, one_gpu, staged_block, scan_on_gpu, redundant]


def main() -> None:
    known: dict[str, Callable[[Path, Path], Lines]] = {run.__name__: run for run in ON_CPU + ON_GPU}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cohorts: 10 GB, or 50 GB with a GPU")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; default: all that can run here")
    parser.add_argument("--gpuls", type=Path, default=Path(__file__).parents[2] / "shared/baseline/gpuls.py")
    parser.add_argument("--whole-steps", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder, gpuls = options.folder.absolute(), options.gpuls.absolute()
    if options.whole_steps:  # in a process of its own, so that its memory can be measured
        found = whole_steps(load_gpuls(gpuls), FirstBlock(plan_of(folder / "benchmark.yaml")))
        (folder / "answers.pickle").write_bytes(pickle.dumps(found))
        return
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    print(f"{CORES} cores {processor}, {card or 'no GPU'}, torch {torch.__version__}")
    for name in options.names or [run.__name__ for run in ON_CPU + ON_GPU * bool(card)]:
        for line in known[name](folder, gpuls):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
