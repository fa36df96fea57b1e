"""Simulated studies, run through the real commands and measured from outside."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import yaml

from gxeflow.analyses.regression import BlockFit
from gxeflow.config import read_config
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.on_device import Loader
from gxeflow.genotypes.reader import InMemory
from gxeflow.linalg.columns import Columns
from gxeflow.pipeline.loading import current_plan
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.tasks import Part
from gxeflow.simulation.cohort import write_cohort
from gxeflow.simulation.scenarios import Settings

CORES = len(os.sched_getaffinity(0))
BIOBANK = 325_992
BLOCK = 25_000
TRAITS = [f"trait{number}" for number in range(1, 101)]
Lines = Iterator[str]


@dataclass(frozen=True)
class Tools:
    """The scripts from outside this repository."""

    gpuls: Path
    make_biobank: Path


@dataclass(frozen=True)
class Measured:
    """`gb` is the peak resident memory of the command and all its children together."""

    seconds: float
    gb: float
    output: str


def measure(*command: Any, cwd: Path) -> Measured:
    log, start, peak = cwd / "command.log", time.perf_counter(), 0
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), cwd=cwd, stdout=file, stderr=subprocess.STDOUT)
        while True:
            try:
                code = process.wait(0.2)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _resident_bytes(process))
    if code:
        sys.exit(log.read_text()[-3000:])
    return Measured(time.perf_counter() - start, peak / 1e9, log.read_text())


def _resident_bytes(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


@contextmanager
def small_card(gb: float) -> Iterator[None]:
    """Fills the rest of the card, so that a job which needs more than `gb` fails."""
    ballast = torch.empty(max(0, torch.cuda.mem_get_info()[0] - int(gb * 1e9)), dtype=torch.uint8, device="cuda")
    try:
        yield
    finally:
        del ballast
        torch.cuda.empty_cache()


def variant_set(matrix: np.ndarray) -> tuple[VariantSet, SampleRows]:
    """All the variants of [samples, variants], and all its samples."""
    held = InMemory(matrix)
    variants = VariantSet(None, {"matrix": held}, {"matrix": np.arange(held.n_variants)}, held.moments.mean)
    return variants, {"matrix": np.arange(held.n_samples)}


def columns_of(matrix: np.ndarray, device: torch.device) -> Columns:
    variants, rows = variant_set(matrix)
    return Loader(variants).columns(rows, device)


def plan_of(config: Path) -> Plan:
    return current_plan(read_config(config), on_cluster=False)


class Study:
    """A cohort has LD and 0.2% missing calls. It is simulated once, and kept in `folder`."""

    def __init__(self, folder: Path, settings: Settings, **config: Any) -> None:
        self.folder = folder / "-".join(map(str, vars(settings).values()))
        if not (self.folder / "config.yaml").exists():
            write_cohort(self.folder, settings)
        written = yaml.safe_load((self.folder / "config.yaml").read_text())
        self._config = written | {"block_size": BLOCK, "analyses": ["monsterlm"]}
        self.path = self.folder / "benchmark.yaml"
        self.set(**config)

    def set(self, **changes: Any) -> "Study":
        self._config |= changes
        self.path.write_text(yaml.safe_dump(self._config))
        return self

    @property
    def plan(self) -> Plan:
        return plan_of(self.path)

    def run(self, *options: str) -> Measured:
        return measure(sys.executable, "-m", "gxeflow", "run", self.path, *options, cwd=self.folder)

    def prepare(self) -> "Study":
        """Run everything before `ab`."""
        self.run("--until", "cut_blocks", "design_model", "design_traits")
        self.jobs("probes")
        return self

    def jobs(self, rule: str, part: Part | None = None) -> list[Measured]:
        """Run a rule's jobs one after another, each on all cores, with Python's and CUDA's start included."""
        plan, measured = self.plan, []
        for job in Schedule(plan).jobs():
            if job.rule == rule and (part is None or job.part == part):
                arguments = (rule, plan.paths.plan(plan.key), job.key, f"--threads={CORES}")
                command = (sys.executable, "-m", "gxeflow", "job", *arguments, "--log=job.log")
                measured.append(measure(*command, cwd=self.folder))
        return measured

    def fits(self) -> dict[tuple[str, ...], BlockFit]:
        schedule = Schedule(self.plan)
        stored = ((fit.fitting, part.key) for fit in schedule.regressions.feasible_fits for part in fit.blocks.parts)
        return {
            (fitting.key, label): schedule.pieces.read(fitting, label, BlockFit)[0]
            for fitting, label in stored
            if label in schedule.pieces.find(fitting)
        }

    def forget_fits(self) -> "Study":
        forget_fits(self.plan)
        return self


def forget_fits(plan: Plan) -> None:
    for folder in ("pieces/fits", "pieces/sums", "receipts/ab_solve", "summary"):
        for file in plan.paths.work.glob(f"{folder}/*"):
            file.unlink()


def timed_fused_job(name: str, study: Study) -> tuple[float, str]:
    (job,) = study.prepare().forget_fits().jobs("ab_solve")
    blocks = [float(seconds) for seconds in re.findall(r"took ([\d.]+) s", job.output)]
    each = job.seconds / len(blocks)
    times = ", ".join(f"{seconds:.2f}" for seconds in blocks)
    return each, f"{name}: {each:.2f} s a block with the job's start, {job.gb:.1f} GB; the blocks alone took {times} s"


def agreement(pairs: list[tuple[BlockFit, np.ndarray, np.ndarray]]) -> str:
    """Holds each fit to its expected (R², coefficients), and says how close they were."""
    r2 = max(np.abs(fit.r2 - expected).max() for fit, expected, _ in pairs)
    beta = max(
        (
            np.linalg.norm(np.vstack(list(fit.coefficients.values())) - expected, axis=0)
            / np.linalg.norm(expected, axis=0)
        ).max()
        for fit, _, expected in pairs
    )
    if not (r2 <= 1e-9 and beta <= 1e-8):
        sys.exit(f"The answers differ: R² by {r2:.1e}, coefficients by {beta:.1e}")
    return f"R² within {r2:.0e}, coefficients within {beta:.0e}"


def same_fits(found: dict[Any, BlockFit], expected: dict[Any, BlockFit]) -> str:
    if any(fit.rank != expected[keys].rank for keys, fit in found.items()):
        sys.exit("The ranks differ")
    return agreement(
        [(fit, expected[keys].r2, np.vstack(list(expected[keys].coefficients.values()))) for keys, fit in found.items()]
    )
