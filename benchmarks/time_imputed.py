"""Scans of imputed BGEN files where they lie."""

import re
import shutil
import struct
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import deflate
import numpy as np
import pandas as pd
import yaml
from imputed import COVARIATES, SAMPLE_FILE, write_cohort
from runs import BIOBANK, CORES, Lines, Measured, Tools, measure
from time_scans import PLINKS_MODEL, require_openblas
from zlib_ng import zlib_ng

from gxeflow.genotypes.formats.bgen import Reader

GENOME = 10_000_000
SECONDS = attrgetter("seconds")
MOST_DIFFERENCE = 0.005  # in a t statistic, which is the scan's own bound
INFLATERS = {
    "zlib-ng": lambda data, size: zlib_ng.decompress(data, bufsize=size + 1),
    "libdeflate": deflate.zlib_decompress,
}


class Imputed:
    def __init__(self, folder: Path, n_samples: int, n_variants: int, n_traits: int = 8, files: int = 1) -> None:
        self.folder, self.n_samples, self.n_variants = (
            folder / f"imputed-{n_samples}-{n_variants}",
            n_samples,
            n_variants,
        )
        self.results = self.folder / "results"
        if not (self.folder / "traits.tsv").exists():
            write_cohort(self.folder, n_samples, n_variants, n_traits, files, distinct=1000)

    def run(self, n_traits: int, *, anew: bool = True, **changes: object) -> Measured:
        config = {
            "genotypes": "chr*.bgen",
            "sample_file": SAMPLE_FILE,
            "phenotypes": "traits.tsv",
            "analyses": ["scan"],
            # Copies of the same variants at both ends of the genome look like relatives.
            "samples": {"kinship": "none"},
            "ancestry": {"components": 0},
        }
        config |= {"traits": [f"y{number}" for number in range(n_traits)], "exposures": ["e"], "covariates": COVARIATES}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(config | changes))
        if anew:
            shutil.rmtree(self.results, ignore_errors=True)
        return measure(sys.executable, "-m", "gxeflow", "run", "study.yaml", cwd=self.folder)

    def compile(self) -> None:
        """The kernels, which happens once for each installation."""
        self.run(8, qc={"regions": "1:1-200000"})

    def logged(self, rule: str, pattern: str) -> list[float]:
        return [
            float(one) for log in self.results.glob(f"logs/{rule}/*") for one in re.findall(pattern, log.read_text())
        ]

    def steady_rate(self) -> float:
        """Of the scan job, after its first two runs: those are read while it prepares and loads its kernels."""
        sizes, times = self.logged("scan", r"a run of (\d+)"), self.logged("scan", r"a run of \d+ after ([\d.]+) s")
        n_passes = round(sum(sizes) / self.n_variants)  # the weights of many traits may not fit the card at once
        by_pass = zip(np.split(np.array(sizes), n_passes), np.split(np.array(times), n_passes), strict=True)
        return 1 / sum((ends[-1] - ends[1]) / own[2:].sum() for own, ends in by_pass)

    def work_bytes(self) -> float:
        """For each dosage."""
        return sum(path.stat().st_size for path in self.results.glob("work/**/*")) / self.n_samples / self.n_variants


def imputed_against_plink(folder: Path, tools: Tools) -> Lines:
    require_openblas()
    cohort = Imputed(folder, 30_000, 40_000)
    cohort.compile()
    tests = f"--pheno traits.tsv --pheno-name y0-y7 --covar traits.tsv --covar-name e,{','.join(COVARIATES)}"
    words = f"plink2 --bgen chr1.bgen ref-first --sample {SAMPLE_FILE} {tests}"
    words += f" --threads {CORES} --memory 8000 --out plink --glm"
    terms = "interaction", "omit-ref", "--parameters", f"1-{3 + len(COVARIATES)}"
    theirs = measure(*words.split(), *terms, cwd=cohort.folder)
    yield f"PLINK 2, 30,000 × 40,000, 8 traits: {theirs.seconds:.0f} s"
    for name, options in {"by default": {}, "in PLINK's model": PLINKS_MODEL}.items():
        fastest, run, slowest = sorted((cohort.run(8, device="cpu", scan=options) for _ in range(3)), key=SECONDS)
        yield (
            f"gxeflow {name}, the middle of three runs from {fastest.seconds:.1f} to {slowest.seconds:.1f} s: "
            f"{run.seconds:.1f} s, {theirs.seconds / run.seconds:.1f} times as fast, {run.gb:.1f} GB, "
            f"{cohort.work_bytes():.3f} bytes a dosage in work/"
        )
    ours = pd.read_csv(cohort.results / "scan/y0.e.tsv.gz", sep="\t").set_index("id")
    expected = (
        pd.read_csv(cohort.folder / "plink.y0.glm.linear", sep="\t").query("TEST == 'ADDxe'").set_index("ID").T_STAT
    )
    if not (difference := np.abs(ours.beta / ours.standard_error - expected[ours.index]).max()) < MOST_DIFFERENCE:
        sys.exit(f"The t statistics differ by {difference:.0e}")
    yield f"The t statistics agree to {difference:.0e}"


def imputed_on_gpu(folder: Path, tools: Tools) -> Lines:
    """The file is in the page cache, for the scans as for the bare inflation."""
    cohort = Imputed(folder, BIOBANK, 100_000, 100)
    cohort.compile()
    ceilings = {name: _inflation_rate(cohort.folder / "chr1.bgen", inflate) for name, inflate in INFLATERS.items()}
    for name, ceiling in ceilings.items():
        yield f"{CORES} threads that only read and inflate, with {name}: {ceiling:,.0f} variants a second"
    for n_traits in (8, 100):
        run = cohort.run(n_traits)
        rate = cohort.steady_rate()
        tables = sum(cohort.logged("scan_table", r"Finished in ([\d.]+) s")) / min(CORES, n_traits)
        minutes, shares = GENOME / rate / 60, " and ".join(f"{rate / ceiling:.0%}" for ceiling in ceilings.values())
        yield f"{n_traits} traits: {rate:,.0f} a second, {shares} of those, {minutes:.0f} min for {GENOME:,}"
        yield (
            f"The run of {cohort.n_variants:,}: {run.seconds:.0f} s, of which {tables:.0f} s for the tables; "
            f"{run.gb:.1f} GB, {cohort.work_bytes():.3f} bytes a dosage in work/"
        )


def _inflation_rate(path: Path, inflater: Callable[[memoryview, int], object]) -> float:
    reader = Reader(path)
    starts = [site.address for site in reader.sites(None)] + [path.stat().st_size]

    def inflate(first: int) -> None:
        with path.open("rb", buffering=0) as file:
            file.seek(starts[first])
            for size in np.diff(starts[first : first + 51]):
                data = file.read(size)
                at = data.index(b"A\x01\x00\x00\x00G") + 10  # the end of the alleles, and the compressed length
                inflater(memoryview(data)[at + 4 :], struct.unpack_from("<I", data, at)[0])

    bytes(30_000_000)  # after freeing this, malloc reuses smaller buffers instead of mapping each anew
    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(inflate, range(0, reader.n_sites, 50)))
    return reader.n_sites / (time.perf_counter() - started)


def many_variants(folder: Path, tools: Tools) -> Lines:
    """One file of 200 samples, to the report."""
    for n_variants in (GENOME // 10, GENOME):
        cohort = Imputed(folder, 200, n_variants)
        run = cohort.run(1, device="cpu", covariates=[])
        rules = ("convert", "cut_blocks", "scan", "scan_labels", "scan_table", "summarize", "report")
        peaks = ", ".join(f"{rule} {max(cohort.logged(rule, r'at most ([0-9]+) MB')):.0f}" for rule in rules)
        yield f"{n_variants:,} variants: {run.seconds:.0f} s, {run.gb:.1f} GB in all; by job, in MB: {peaks}"
    run = cohort.run(1, anew=False, device="cpu", covariates=[], qc={"regions": "1:53700000-54200000"})
    yield f"A region of 5,000 of those, once the file is indexed: {run.seconds:.0f} s"
