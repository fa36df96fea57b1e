"""A whole biobank study, from the .bed files to the report, with no key beyond those of the README."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from pyarrow import csv
from runs import Lines, Measured, Tools, measure, small_card

PER_FILE, SMALL_CARD_GB = 50_000, 16
TIMED, GENOME = (100_000, 300_000), 1_500_000  # few disks have room for the genome's 122 GB
TRUTH = {"G": 0.20, "G×E": 0.05, "no G×E": 0.0}
ROUGH_TRAITS = [f"{'hhhsk'[number % 5]}{number}" for number in range(100)]  # with loci, skewed, and diseases
UNADJUSTED = {"ancestry": {"components": 0}, "samples": {"kinship": "none"}}  # a genome's copies would pass for both
MOST_ERROR = 0.005  # of the mean over the traits


class Biobank:
    """A cohort that is made once, and kept. A study takes its first files."""

    def __init__(self, folder: Path, tools: Tools, *, dense: bool = False, variants: int = max(TIMED)) -> None:
        self.folder = folder / f"biobank-{variants}{'-dense' * dense}"
        self.config, self.results = self.folder / "study.yaml", self.folder / "results"
        if not (self.folder / "traits.tsv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            sizes = "--variants", variants, "--per-file", min(variants, PER_FILE)
            measure(sys.executable, tools.make_biobank, self.folder, *sizes, *["--dense"] * dense, cwd=folder)

    def set(self, variants: int, **changes: object) -> "Biobank":
        config = {
            "genotypes": [f"chr{number}.bed" for number in range(1, variants // PER_FILE + 1)],
            "phenotypes": "traits.tsv",
            "traits": [f"y{number}" for number in range(100)],
            "exposures": ["e"],
            "covariates": [f"c{number}" for number in range(12)],
            "analyses": ["robust", "scan"],
        }
        self.config.write_text(yaml.safe_dump(config | changes))
        shutil.rmtree(self.results, ignore_errors=True)
        return self

    def command(self, name: str, *options: str) -> Measured:
        return measure(sys.executable, "-m", "gxeflow", name, self.config, *options, cwd=self.folder)

    def compile(self) -> "Biobank":
        """The kernels, which happens once for each installation."""
        self.set(PER_FILE, traits=["y0", "d0"]).command("run")
        return self

    def run_cold(self, *options: str) -> Measured:
        for path in (*self.folder.glob("chr*"), self.folder / "traits.tsv"):
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return self.command("run", *options)

    def timed(self) -> tuple[float, float]:
        """Of a run, and of its loops over the variants, which alone grow with those."""
        return self.run_cold().seconds, loop_seconds(self.results)

    def work_gb(self) -> float:
        return sum(path.stat().st_size for path in (self.results / "work").rglob("*")) / 1e9

    def estimates(self) -> dict[str, float]:
        """The means over the traits, of which every second has G×E."""
        found = pd.read_csv(self.results / "variance.tsv", sep="\t").query("scale == 'raw'")
        kinds = (found.trait.str[1:].astype(int) % 2).map({0: "G×E", 1: "no G×E"}).where(found.component != "G", "G")
        return {str(kind): mean for kind, mean in found.estimate.groupby(kinds).mean().items()}


def loop_seconds(results: Path) -> float:
    """A job's first block also loads its kernels, and so is taken to be like the others."""
    total = 0.0
    for log in (path.read_text() for rule in ("ab_solve", "scan") for path in results.glob(f"logs/{rule}/*")):
        if blocks := [float(seconds) for seconds in re.findall(r"Block \d+ of \d+ took ([\d.]+) s", log)]:
            total += len(blocks) * fmean(blocks[1:] or blocks)
        total += sum(map(float, re.findall(r"Scanned \d+ variants in ([\d.]+) s", log)))
    return total


def compared(seconds: dict[str, tuple[float, float]]) -> Lines:
    """Each run and its loops beside the first."""
    first = next(iter(seconds.values()))
    for name, (run, loops) in seconds.items():
        shares = f"{run / first[0]:.2f} and {loops / first[1]:.2f}"
        yield f"{name}: the run {run:.0f} s, its loops {loops:.1f} s; {shares} times the first"


def whole_study(folder: Path, tools: Tools) -> Lines:
    return _timed(Biobank(folder, tools))


def dense_study(folder: Path, tools: Tools) -> Lines:
    return _timed(Biobank(folder, tools, dense=True))


def genome_of(folder: Path, tools: Tools) -> Biobank:
    """1.5 million variants, which are links to 100,000 and so are read from the page cache."""
    cohort = Biobank(folder, tools, variants=TIMED[0]).compile()
    if not (cohort.folder / "genome").exists():
        measure(sys.executable, tools.make_biobank.with_name("roughen.py"), cohort.folder, "--genome", cwd=folder)
    return cohort


def write_scores(bims: Sequence[Path], folder: Path, count: int = 100) -> dict[str, str]:
    """Each lists the same two thirds of the variants, in the PGS Catalog's columns."""
    folder.mkdir(exist_ok=True)
    names = ["chr_name", "rsID", "cM", "chr_position", "effect_allele", "other_allele"]
    listed = pd.concat(pd.read_csv(path, sep="\t", names=names, engine="pyarrow") for path in bims).drop(columns="cM")
    table, rng = (
        pa.Table.from_pandas(listed[np.arange(len(listed)) % 3 > 0], preserve_index=False),
        np.random.default_rng(0),
    )
    files = {f"score{number}": str(folder / f"{number}.txt") for number in range(count)}
    for path in files.values():
        weighted = table.append_column("effect_weight", pa.array(rng.normal(0, 1e-3, len(table)).round(7)))
        csv.write_csv(weighted, path, csv.WriteOptions(delimiter="\t", quoting_style="none"))
    return files


def genome_studies(folder: Path, tools: Tools) -> Lines:
    cohort, tidy = genome_of(folder, tools), {"genotypes": "genome/part*.bed", **UNADJUSTED}
    rough = tidy | {"phenotypes": "rough.tsv", "traits": ROUGH_TRAITS}
    studies = {"tidy": tidy, "rough": rough, "rough, with drinks": rough | {"exposures": ["drinks"]}}
    studies["tidy, on a small card"] = tidy | {"gpu_memory_gb": SMALL_CARD_GB}
    scores = write_scores(sorted(cohort.folder.glob("genome/part*.bim")), cohort.folder / "scores")
    studies["tidy, with 100 scores"] = tidy | {"analyses": ["robust", "scan", "scores"], "scores": scores}
    for name, config in studies.items():
        with small_card(SMALL_CARD_GB) if "gpu_memory_gb" in config else nullcontext():
            run = cohort.set(GENOME, **config).command("run")
        yield f"{name}: {_described(run.seconds, run.gb, cohort.work_gb())}"


def _timed(cohort: Biobank) -> Lines:
    cohort.compile()
    for variants in TIMED:
        run = cohort.set(variants).run_cold()
        yield f"{variants:,} variants, from a cold cache: {_described(run.seconds, run.gb, cohort.work_gb())}"
    estimates = cohort.estimates()
    yield ", ".join(f"{estimates[kind]:.4f} for a {kind} of {truth}" for kind, truth in TRUTH.items())
    if any(abs(estimates[kind] - truth) > MOST_ERROR for kind, truth in TRUTH.items()):
        sys.exit("The estimates miss the truth")


def _described(seconds: float, memory_gb: float, work_gb: float) -> str:
    return f"{seconds:.0f} s, {memory_gb:.1f} GB of memory, {work_gb:.1f} GB in work/"


def binary_scan(folder: Path, tools: Tools) -> Lines:
    """Eight traits, and the same cut at 5% cases."""
    cohort, seconds = Biobank(folder, tools), []
    for letter, kind in {"y": "quantitative", "d": "binary"}.items():
        run = cohort.set(TIMED[0], traits=[f"{letter}{number}" for number in range(8)], analyses=["scan"]).run_cold()
        logs = "".join(path.read_text() for path in cohort.results.glob("logs/scan/*"))
        job, testing = (float(re.findall(rf"{words} in ([\d.]+) s", logs)[-1]) for words in ("Finished", "variants"))
        seconds.append((run.seconds, job, testing))
        yield f"8 {kind} traits: the run {run.seconds:.1f} s, its scan job {job:.1f} s, the tests alone {testing:.1f} s"
    shares = (f"{quantitative / binary:.2f}" for quantitative, binary in zip(*seconds, strict=True))
    yield f"Binary traits have {', '.join(shares)} of the speed"


def study_plan(folder: Path, tools: Tools) -> Lines:
    """For Slurm. Planning reads no calls, so the genome's .bed files can be holes."""
    cohort = Biobank(folder, tools, variants=500)
    row_bytes = ((cohort.folder / "chr1.bed").stat().st_size - 3) // 500
    names = [f"empty{number}" for number in range(1, GENOME // PER_FILE + 1)]
    for number, stem in enumerate((cohort.folder / name for name in names), 1):
        with stem.with_suffix(".bed").open("wb") as bed:
            bed.write(b"\x6c\x1b\x01")
            bed.truncate(3 + PER_FILE * row_bytes)
        rows = (f"{number}\trs{number}_{place}\t0\t{2000 * place + 1}\tA\tG\n" for place in range(PER_FILE))
        stem.with_suffix(".bim").write_text("".join(rows))
        shutil.copy(cohort.folder / "chr1.fam", stem.with_suffix(".fam"))
    check = cohort.set(GENOME, genotypes=[f"{name}.bed" for name in names]).command("check", "--profile", "slurm")
    yield f"gxeflow check: {check.seconds:.1f} s, {check.gb:.1f} GB"
    yield from re.findall(r"^(?:Jobs|Memory|GPUs|Disk|Chosen): .*", check.output, re.MULTILINE)
