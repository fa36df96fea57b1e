"""Polygenic scores beside PLINK 2, sets of an exome, and the scan's further tests."""

import shutil
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import yaml
from runs import CORES, Lines, Tools, measure
from time_scans import COVARIATES, N_TRAITS, RoughCohort

import gxeflow

FURTHER_TESTS = ["variance", "curve", "3df", "two_step"]
TRAITS = [f"h{number}" for number in range(N_TRAITS)]
N_SCORES, MOST_GAP = 100, 1e-4  # in deviations of a score. PLINK prints six digits
EXOME_SAMPLES, GENES, VARIANTS_A_GENE = 41_000, 19_000, 200
SHARES = {"LoF": 0.05, "missense": 0.6, "synonymous": 0.35}
MASKS = {"all": list(SHARES), "damaging": ["LoF", "missense"], "LoF": ["LoF"]}


def _seconds(analysis: Callable[[], object]) -> float:
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        analysis()
    return time.perf_counter() - started


def further_tests(folder: Path, tools: Tools) -> Lines:
    """The scan of traits with loci and a skewed exposure, without them and with all four. The best of two runs."""
    cohort = RoughCohort(folder, tools)
    genotypes, table = (
        gxeflow.read_genotypes(cohort.folder / "chr1.bed"),
        gxeflow.read_table(cohort.folder / "rough.tsv"),
    )
    routes: dict[str, Callable[[list[str]], float]] = {
        "the command": lambda tests: cohort.scan("rough.tsv", TRAITS, "drinks", scan={"tests": tests}).seconds,
        "Python": lambda tests: _seconds(
            lambda: gxeflow.scan(genotypes, TRAITS, "drinks", COVARIATES, table=table, tests=tests, device="cpu")
        ),
    }
    for name, route in routes.items():
        plain, further = np.min([(route([]), route(FURTHER_TESTS)) for _ in range(2)], 0)
        yield f"through {name}: {plain:.1f} s, and {further:.1f} s with all four, which add {further / plain - 1:.0%}"


def scores_against_plink(folder: Path, tools: Tools) -> Lines:
    """A hundred scores that each list every variant. PLINK only sums them, and has them all in one file."""
    cohort, rng = RoughCohort(folder, tools), np.random.default_rng(0)
    listed = pd.read_csv(cohort.folder / "chr1.bim", sep="\t", header=None, usecols=[1, 4], names=["ID", "A1"])
    weights = pd.DataFrame(rng.standard_normal((len(listed), N_SCORES)).round(5)).add_prefix("score")
    listed.join(weights).to_csv(cohort.folder / "all.txt", sep="\t", index=False)
    files = {name: str(cohort.folder / f"{name}.txt") for name in weights}
    for name, path in files.items():
        listed.assign(weight=weights[name]).to_csv(path, sep="\t", index=False, header=False)
    run = cohort.scan("rough.tsv", TRAITS, "drinks", analyses=["scores"], scores=files)
    ours = pd.read_csv(cohort.folder / "results/score_values.tsv", sep="\t")[list(files)].to_numpy()
    genotypes, table = (
        gxeflow.read_genotypes(cohort.folder / "chr1.bed"),
        gxeflow.read_table(cohort.folder / "rough.tsv"),
    )
    in_python = _seconds(
        lambda: gxeflow.scores(genotypes, TRAITS, "drinks", COVARIATES, files, table=table, device="cpu")
    )
    yield f"the command, {N_SCORES * N_TRAITS} tests: {run.seconds:.1f} s, {run.gb:.1f} GB; Python {in_python:.1f} s"
    options = "--score", "all.txt", "header-read", "cols=scoresums", "--score-col-nums", f"3-{2 + N_SCORES}"
    plink = measure("plink2", "--bfile", "chr1", *options, "--threads", CORES, "--memory", 8000, cwd=cohort.folder)
    theirs = pd.read_csv(cohort.folder / "plink2.sscore", sep="\t").iloc[:, -N_SCORES:].to_numpy()
    if not (gap := np.abs((ours - theirs) / theirs.std(0)).max()) <= MOST_GAP:
        sys.exit(f"The scores differ by {gap:.1e} deviations")
    yield f"plink2, for the values alone: {plink.seconds:.1f} s; they agree to {gap:.0e} deviations"


def exome_sets(folder: Path, tools: Tools) -> Lines:
    """Genes of uneven sizes, with three masks. Nearly half of the variants have one carrier."""
    if not ((exome := folder / f"exome-{EXOME_SAMPLES}-{GENES}") / "traits.tsv").exists():
        _write_exome(exome)
    lists = {"file": str(exome / "sets.txt"), "annotation": str(exome / "annotations.txt"), "masks": MASKS}
    for trait in ("quantitative", "disease"):
        columns = {"phenotypes": "traits.tsv", "traits": [trait], "exposures": ["e"], "covariates": COVARIATES}
        config = {"genotypes": "exome.pgen", **columns, "analyses": ["sets"], "sets": lists, "device": "cpu"}
        (exome / "study.yaml").write_text(yaml.safe_dump(config))
        shutil.rmtree(exome / "results", ignore_errors=True)
        run = measure(sys.executable, "-m", "gxeflow", "run", "study.yaml", cwd=exome)
        n_tests = pd.read_csv(exome / "results/sets.tsv", sep="\t").p_value.count()
        yield f"{trait}, through the command: {n_tests:,} tests in {run.seconds:.0f} s, {run.gb:.1f} GB"
    table = gxeflow.read_table(exome / "traits.tsv")
    seconds = _seconds(
        lambda: gxeflow.sets(
            gxeflow.read_genotypes(exome / "exome.pgen"),
            "quantitative",
            "e",
            COVARIATES,
            table=table,
            **lists,  # type: ignore[arg-type]
        )
    )
    yield f"quantitative, through Python: {seconds:.0f} s"


def _write_exome(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, n = np.random.default_rng(0), EXOME_SAMPLES
    genes = np.repeat(np.arange(GENES), 1 + (VARIANTS_A_GENE * rng.lognormal(-0.32, 0.8, GENES)).astype(int))
    calls = np.zeros(n, np.int8)
    with pgenlib.PgenWriter(bytes(folder / "exome.pgen"), n, len(genes), False) as writer:
        for copies in rng.zipf(1.65, len(genes)).clip(max=n // 2):
            np.add.at(calls, carriers := rng.choice(2 * n, copies, replace=False) // 2, 1)
            writer.append_biallelic(calls)
            calls[carriers] = 0
    places = {"#CHROM": 1 + 22 * genes // GENES, "POS": 1 + 50 * np.arange(len(genes))}
    variants = pd.DataFrame(places).assign(ID=lambda own: "v" + own.index.astype(str), REF="A", ALT="G")
    variants.to_csv(folder / "exome.pvar", sep="\t", index=False)
    variants = variants.assign(gene=np.char.add("GENE", genes.astype(str)))
    kinds = rng.choice(list(SHARES), len(genes), p=list(SHARES.values()))
    variants[["ID", "gene"]].assign(kind=kinds).to_csv(folder / "annotations.txt", sep=" ", index=False, header=False)
    sets = variants.groupby("gene", sort=False).agg({"#CHROM": "first", "POS": "first", "ID": ",".join})
    sets.to_csv(folder / "sets.txt", sep=" ", header=False)
    table = pd.DataFrame(rng.standard_normal((n, 2 + len(COVARIATES))), columns=["quantitative", "e", *COVARIATES])
    table.insert(0, "IID", [f"s{number}" for number in range(n)])
    table[["IID"]].to_csv(folder / "exome.psam", index=False, header=["#IID"])
    table.assign(disease=rng.binomial(1, 0.05, n)).to_csv(folder / "traits.tsv", sep="\t", index=False)
