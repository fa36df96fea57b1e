"""The scan on a CPU: beside PLINK 2, and of diseases beside quantitative traits."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml
from runs import CORES, Lines, Measured, Tools, measure

SAMPLES = VARIANTS = 50_000
N_TRAITS, COVARIATES = 8, [f"c{number}" for number in range(12)]
PLINKS_MODEL = {"errors": "model", "exposure_by_covariates": False}
MOST_GAP = 0.005  # in t, which is the scan's own bound


def require_openblas() -> None:
    libraries = subprocess.run(["ldd", str(shutil.which("plink2"))], capture_output=True, text=True, check=False).stdout
    paths = [Path(word).resolve() for word in libraries.split() if word.startswith("/") and "blas" in word]
    if not all("openblas" in str(path) for path in paths):
        sys.exit(f"plink2 takes the slow {paths[0]}; on Debian, install libopenblas0-pthread")


class RoughCohort:
    """make_biobank.py's cohort with roughen.py's traits, each of which lacks other samples.

    It has no missing calls, since PLINK would drop those that gxeflow imputes, and is quickest without them.
    """

    def __init__(self, folder: Path, tools: Tools) -> None:
        self.folder = folder / f"rough-{SAMPLES}-{VARIANTS}"
        if not (self.folder / "rough.tsv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            sizes = "--samples", SAMPLES, "--variants", VARIANTS, "--per-file", VARIANTS, "--traits", N_TRAITS
            measure(sys.executable, tools.make_biobank, self.folder, *sizes, "--missing-calls", 0, cwd=folder)
            measure(sys.executable, tools.make_biobank.with_name("roughen.py"), self.folder, cwd=folder)
        self.scan("traits.tsv", ["y0", "d0"], "e", qc={"regions": "1:1-5000000"})  # compiles the kernels

    def scan(self, table: str, traits: list[str], exposure: str, **more: object) -> Measured:
        columns = {"phenotypes": table, "traits": traits, "exposures": [exposure], "covariates": COVARIATES}
        config = {"genotypes": "chr1.bed", **columns, "analyses": ["scan"], "device": "cpu", **more}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(config))
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        return measure(sys.executable, "-m", "gxeflow", "run", "study.yaml", cwd=self.folder)


def _traits(letter: str) -> list[str]:
    return [f"{letter}{number}" for number in range(N_TRAITS)]


def scan_against_plink(folder: Path, tools: Tools) -> Lines:
    """Traits with loci, and a skewed exposure."""
    require_openblas()
    cohort, traits, seconds = RoughCohort(folder, tools), _traits("h"), {}
    for name, options in {"by default": {}, "in PLINK's model": PLINKS_MODEL}.items():
        seconds[name] = (run := cohort.scan("rough.tsv", traits, "drinks", scan=options)).seconds
        yield f"gxeflow run {name}: {run.seconds:.1f} s, {run.gb:.2f} GB"
    table = pd.read_csv(cohort.folder / "rough.tsv", sep="\t")[["IID", "drinks", *COVARIATES, *traits]]
    table.insert(0, "FID", table.IID)
    table.to_csv(cohort.folder / "plink.tsv", sep="\t", index=False, na_rep="NA")
    columns = "--pheno", "plink.tsv", "--pheno-name", *traits, "--covar", "plink.tsv", "--covar-name", "drinks"
    model = "--glm", "interaction", "omit-ref", "--parameters", "1-15", "--threads", CORES, "--memory", 8000
    plink = measure("plink2", "--bfile", "chr1", *columns, *COVARIATES, *model, cwd=cohort.folder).seconds
    ratios = ", ".join(f"{plink / own:.1f} times as long as {name}" for name, own in seconds.items())
    yield f"plink2, in full: {plink:.0f} s, {ratios}"
    theirs = pd.read_csv(cohort.folder / "plink2.h1.glm.linear", sep="\t").query("TEST == 'ADDxdrinks'")
    ours = pd.read_csv(cohort.folder / "results/scan/h1.drinks.tsv.gz", sep="\t", index_col="id")
    gap = (ours.beta / ours.standard_error - theirs.set_index("ID").T_STAT[ours.index]).abs().max()
    if not gap <= MOST_GAP:
        sys.exit(f"The t statistics differ by {gap:.1e}")
    yield f"t statistics within {gap:.0e}"


def diseases_on_cpu(folder: Path, tools: Tools) -> Lines:
    """Eight traits, and the same cut at 5% cases."""
    cohort = RoughCohort(folder, tools)
    quantitative, binary = (cohort.scan("traits.tsv", _traits(letter), "e").seconds for letter in "yd")
    yield f"quantitative {quantitative:.1f} s, diseases {binary:.1f} s: {binary / quantitative:.2f} times as long"
