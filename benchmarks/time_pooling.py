"""`gxeflow meta` on ten cohorts' scans of ten million variants."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from runs import Lines, Tools, measure
from xopen import xopen

from gxeflow.analyses.scan import gwas_ssf
from gxeflow.analyses.scan.column import Layout
from gxeflow.analyses.scan.metadata import write_metadata
from gxeflow.analyses.scan.tests import columns_of
from gxeflow.pooling.weighting import Effects
from gxeflow.threads import in_threads, planning_threads

COHORTS, VARIANTS, AT_ONCE, SAMPLES = 10, 10_500_000, 250_000, 50_000
PAIRS = np.array([["A", "G"], ["C", "T"], ["A", "C"], ["G", "T"], ["A", "T"], ["C", "G"], ["A", "AT"]])
EFFECT = 0.01  # of one variant in 10,000, for each unit of the exposure


def _write_cohorts(folder: Path) -> None:
    """Each lacks a twentieth of the variants and has another centre. The odd ones count the other allele."""
    paths = [folder / f"cohort{number}/scan/y.e.tsv.gz" for number in range(COHORTS)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    files = [xopen(path, "wb", 1, threads=0) for path in paths]
    columns = list(columns_of(Layout(has_sandwich=True)))
    for file in files:
        file.write(("\t".join(gwas_ssf.headers(columns)) + "\n").encode())
    for start in range(0, VARIANTS, AT_ONCE):
        numbers, rng = np.arange(start, start + AT_ONCE), np.random.default_rng(start)
        frequency, alleles = rng.uniform(0.01, 0.99, AT_ONCE), rng.choice(PAIRS, AT_ONCE, p=[0.3, 0.3] + [0.08] * 5)
        labels = {"id": np.char.add("rs", numbers.astype(str)), "position": 1 + 250 * (numbers % 500_000)}
        labels["chromosome"] = (1 + numbers // 500_000).astype(str)
        texts = [
            gwas_ssf.VariantTexts.of(labels | {"counted_allele": alleles[:, odd], "other_allele": alleles[:, 1 - odd]})
            for odd in (0, 1)
        ]
        true = EFFECT * (numbers % 10_000 == 0)

        def lines(cohort: int, given: tuple = (start, frequency, texts, true)) -> np.ndarray:
            first, own, spelt, beta = given
            rng, se = np.random.default_rng([first, cohort]), (2 * SAMPLES * own * (1 - own)) ** -0.5
            z, zeros = rng.standard_normal((2, AT_ONCE)), np.zeros(AT_ONCE)
            beta_g, jitter = beta * (cohort - 4.5) + se * z[0], se**2 * z[1] / 1000
            effects = Effects(beta_g, se, jitter, beta + se * z[1] / 8, se / 8, beta_g, se, own, zeros + SAMPLES)
            results = effects.take(np.arange(AT_ONCE), bool(cohort % 2)).tested(has_main_effect=True)
            is_tested = rng.random(AT_ONCE) >= 0.05
            of_model = {"model_se_marginal": se, "model_se_g": se, "model_se": se / 8, "model_cov": jitter}
            results = results.with_arrays(info=rng.random(AT_ONCE), **of_model)
            return gwas_ssf.lines(columns, spelt[cohort % 2], results, is_tested)

        list(in_threads(lambda cohort: files[cohort].write(lines(cohort).data), range(COHORTS), planning_threads()))
    for number, (path, file) in enumerate(zip(paths, files, strict=True)):
        file.close()
        about = {"exposure": "e", "term": "e", "exposure_levels": [], "errors": "robust"}
        own = {"trait_description": ["y"], "samples": [{"sample_size": SAMPLES, "case_control_study": False}]}
        own |= {"interaction": about | {"exposure_centre": 50.0 + number, "exposure_sd": 8.0}}
        write_metadata(path, path.name, own, Path(f"{path}-meta.yaml"), gwas_ssf.Conformity())


def ten_cohorts(folder: Path, tools: Tools) -> Lines:
    if not (folder := folder / "cohorts").joinpath(f"cohort{COHORTS - 1}/scan/y.e.tsv.gz-meta.yaml").exists():
        _write_cohorts(folder)
    cohorts = sorted(folder.glob("cohort*"))
    run = measure(sys.executable, "-m", "gxeflow", "meta", *cohorts, "--output", "pooled", cwd=folder)
    rows = pd.read_csv(folder / "pooled/cohorts.tsv", sep="\t")[["n_variants", "n_set_aside"]].sum()
    yield f"{rows.sum():,} rows, of which {rows.n_set_aside:,} are set aside: {run.seconds:.0f} s, {run.gb:.1f} GB"
    leads = pd.read_csv(folder / "pooled/lead_variants.tsv", sep="\t").query("test == 'interaction'")
    yield f"{len(leads):,} leads, with a mean interaction of {leads.beta.abs().mean():.4f} for a true {EFFECT}"
    if abs((z := leads.beta_g / leads.se_g).mean()) > 0.2 or abs(z.std() - 1) > 0.1:
        sys.exit("The main effects are not those of a true 0")
