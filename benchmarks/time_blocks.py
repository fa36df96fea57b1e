"""`monsterlm` beside gpuls.py, and the steps that every analysis by blocks shares."""

import pickle
import re
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from baseline import FirstBlock, load_gpuls, scaled_ranks_and_grams, scaled_solve, timed
from runs import (
    BIOBANK,
    BLOCK,
    TRAITS,
    Lines,
    Measured,
    Study,
    Tools,
    agreement,
    columns_of,
    measure,
    same_fits,
    small_card,
    timed_fused_job,
)

from gxeflow.files.hdf5 import read_arrays
from gxeflow.jobs.regressions import RightHandSides, read_gram
from gxeflow.linalg.columns import CodedColumns, Codes, ScaledColumns, standardised
from gxeflow.linalg.ranks import RankedProduct, StoredRanks, ranked_by_sorting
from gxeflow.linalg.workspace import HOST, Workspace
from gxeflow.simulation.cohort import mosaic_counts
from gxeflow.simulation.scenarios import Settings


def whole_run(folder: Path, tools: Tools) -> Lines:
    study = Study(folder, Settings(60_000, 5_000, 13, 1), device="cpu")
    study.run()  # compiles the kernels, which happens once for each installation
    runs = []
    for _ in range(3):
        shutil.rmtree(study.plan.paths.output)
        runs.append(study.run())
    seconds, gb = statistics.median(run.seconds for run in runs), max(run.gb for run in runs)
    yield f"gxeflow run, 60,000 × 5,000, 13 traits: {seconds:.1f} s (median of 3), {gb:.2f} GB"
    peak = measure(
        sys.executable,
        Path(__file__).with_name("run.py"),
        study.folder,
        "--gpuls",
        tools.gpuls,
        "--whole-steps",
        cwd=study.folder,
    ).gb
    theirs, answers = pickle.loads((study.folder / "answers.pickle").read_bytes())
    yield f"gpuls.py's three steps, unscaled: {theirs:.1f} s, {peak:.2f} GB"
    yield f"{theirs / seconds:.1f} times as fast, in {gb / peak:.2f} of the memory"
    yield agreement([(fit, *answers[next(iter(fit.coefficients))]) for fit in study.fits().values()])


def devices(folder: Path, tools: Tools) -> Lines:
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


def one_gpu(folder: Path, tools: Tools) -> Lines:
    study = _biobank(folder)
    yield timed_fused_job("13 traits, compiling the kernels", study)[1]
    few, line = timed_fused_job("13 traits", study)
    yield line
    expected = study.fits()
    with small_card(16):
        yield timed_fused_job("13 traits, with 16 GB of the card free", study.set(gpu_memory_gb=16))[1]
    yield f"Against the whole card: {same_fits(study.fits(), expected)}"
    many, line = timed_fused_job("100 traits", study.set(gpu_memory_gb=None, traits=TRAITS))
    yield f"{line}; {many / few:.2f} times the time of 13"


def redundant(folder: Path, tools: Tools) -> Lines:
    study = Study(folder, Settings(BIOBANK, 4 * BLOCK, 13, 4, redundant=0.01), device="cuda", gram_on="gpu")
    yield timed_fused_job("1% of the variants redundant", study)[1]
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


def staged_block(folder: Path, tools: Tools) -> Lines:
    study = _biobank(folder).prepare()
    study.jobs("ab_solve")
    expected, block, module = study.fits(), FirstBlock(study.plan), load_gpuls(tools.gpuls)
    study.forget_fits().set(gram_on="cpu")
    jobs = {rule: study.jobs(rule, block.part) for rule in ("ab_matrix", "ab_vectors", "solve")}
    for rule, measured in jobs.items():
        yield f"325,992 × 25,000, {rule}: {_each(measured)}"
    yield f"Against gram_on: gpu: {same_fits(study.fits(), expected)}"
    ranks, grams = scaled_ranks_and_grams(module, block)
    plan, solves = study.plan, []
    for solve in block.solves:
        matrix = read_gram(plan.paths.of(solve.ab_matrix.matrix), Workspace.on_cpu(block.shape[1])).matrix
        a = torch.zeros((matrix.size, matrix.size), dtype=torch.float64)
        for rows, panel in matrix:
            a[rows, : rows.stop], a[: rows.stop, rows] = panel, panel.T
        b = read_arrays(plan.paths.of(solve.ab_vectors.vectors), RightHandSides).b
        solves.append(scaled_solve(module, a, torch.from_numpy(b[:, :-1].copy())))
    solving = sum(seconds for seconds, _ in solves)
    each = " and ".join(f"{seconds:.0f} s ({iterations} iterations)" for seconds, iterations in solves)
    yield f"gpuls.py, scaled from parts: ranks {ranks:.0f} s, Grams {grams:.0f} s, solves {each}"
    yield f"gpuls.py in all: {ranks + grams + solving:.0f} s"
    yield f"ab_matrix is {(ranks + grams) / sum(job.seconds for job in jobs['ab_matrix']):.1f} times as fast"
    yield f"solve is {solving / sum(job.seconds for job in jobs['solve']):.1f} times as fast"


def fused_ranks(folder: Path, tools: Tools) -> Lines:
    device, n_variants = (torch.device("cuda", 0), 5_000) if torch.cuda.is_available() else (HOST, 200)
    rng = np.random.default_rng(0)
    calls = np.array(list(mosaic_counts(rng, np.zeros(BIOBANK, int), 100)), dtype=np.float32).T
    calls[rng.random(calls.shape) < 0.002] = np.nan
    words = columns_of(calls, device).codes.words.repeat(n_variants // 100, 1)
    g = standardised(CodedColumns.imputed(Codes(words, BIOBANK)))
    e = torch.from_numpy(np.sort(rng.standard_normal(BIOBANK))).to(device)
    ways = lambda: RankedProduct(g, e).stored(), lambda: ranked_by_sorting(ScaledColumns(g, e), device)
    if not torch.equal(*(rank().ranks for rank in ways)):
        sys.exit("The ranks differ")

    def seconds(rank: Callable[[], StoredRanks]) -> float:  # reading an entry waits for the card
        return statistics.median(timed(lambda: int(rank().ranks[-1, -1]))[0] for _ in range(3))

    fused, sorting = map(seconds, ways)
    yield f"325,992 × {n_variants:,} on {device.type}: from prefix sums {fused:.3f} s, by sorting {sorting:.3f} s"


def scaling(folder: Path, tools: Tools) -> Lines:
    found = []
    for samples in (30_000, 300_000):
        study = Study(folder, Settings(samples, 4_000, 13, 1), device="cpu").prepare()
        jobs = [job for rule in ("ab_matrix", "ab_vectors", "solve") for job in study.jobs(rule)]
        found.append((sum(job.seconds for job in jobs), max(job.gb for job in jobs)))
        yield f"{samples:,} × 4,000: ab and solve {found[-1][0]:.1f} s, largest job {found[-1][1]:.2f} GB"
    time, memory = (large / small for small, large in zip(*found, strict=True))
    yield f"Ten times the samples: {time:.1f} times the time, {memory:.1f} times the memory"


def dry_run(folder: Path, tools: Tools) -> Lines:
    study = Study(folder, Settings(2000, 3000, 100, 20), block_size=50, device="cpu").prepare()
    for name, changes in {
        "staged": {},
        "gram_on: gpu": {"gram_on": "gpu"},
        "traits_per_job: 1": {"gram_on": "cpu", "traits_per_job": 1},
    }.items():
        run = study.set(**changes).run("--dry-run")
        jobs = re.findall(r"total +(\d+)", run.output)[-1]
        yield f"60 blocks and 100 traits, {name}: {jobs} jobs in {run.seconds:.1f} s"


def _each(jobs: list[Measured]) -> str:
    return " and ".join(f"{job.seconds:.1f} s ({job.gb:.1f} GB)" for job in jobs)
