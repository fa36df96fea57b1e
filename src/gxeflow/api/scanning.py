"""The test of every variant, on arrays."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from gxeflow.api.genotypes import Genotypes, HeldGenotypes
from gxeflow.api.study import ArrayStudy
from gxeflow.api.tables import Table
from gxeflow.api.variance import Device
from gxeflow.errors import ConvergenceError
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import Problem
from gxeflow.model.genotypes import columns_of
from gxeflow.model.scan.null import NullDesign, fit_null, null_design
from gxeflow.model.scan.results import ScanResults
from gxeflow.model.scan.scanner import Scanner
from gxeflow.model.scan.weights import TraitModel
from gxeflow.planning.plan import Scan
from gxeflow.report.findings import LABEL_COLUMNS, Findings
from gxeflow.report.gwas_ssf import ALL_CONTRASTS, REASONS
from gxeflow.stages.allocation import allocate
from gxeflow.stages.scan import passes
from gxeflow.stages.table_rows import add_scan, add_scan_notes, which_scan

VARIANTS_AT_ONCE = 1024


@dataclass(frozen=True, repr=False)
class ScanResult:
    """`variants` has a row for each trait, exposure, contrast and variant, with the columns of the scan's files.

    A withheld variant has its reason in `note`, and only its marginal test. The other frames have the columns of
    the workflow's tables of the same names.
    """

    variants: pd.DataFrame
    lead_variants: pd.DataFrame
    inflation: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame

    def __repr__(self) -> str:
        shown = self.variants[["trait", "exposure", "id", "beta", "standard_error", "p_value", "p_joint"]]
        return f"ScanResult.variants:\n{shown}"


def scan(
    genotypes: Genotypes,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    errors: Literal["robust", "model"] = "robust",
    exposure_by_covariates: bool = True,
    min_cell_count: float = 10,
    lead_p: float = 5e-8,
    clump_kb: float = 500,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
) -> ScanResult:
    """Marginal, interaction and joint tests of each variant, in the model of GEM (Westerman and others, 2021).

    A trait with two values gets a logistic model. An exposure may have several categories. `beta_g` is the
    variant's effect at the exposure's mean.

    Args:
        errors: Sandwich standard errors, or those of the model.
        exposure_by_covariates: Whether to adjust for each covariate × exposure. GEM and PLINK 2 do not.
        min_cell_count: The fewest copies of either allele that each exposure group must have.
        lead_p: The largest p-value of a lead variant.
        clump_kb: A lead variant takes the weaker ones within this distance, where positions are known.

    The other arguments are those of `robust`.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    options = {"errors": errors, "exposure_by_covariates": exposure_by_covariates, "min_cell_count": min_cell_count}
    settings = {"block_size": VARIANTS_AT_ONCE, "qc": {"maf": maf, "missing": max_missing}, "device": device}
    settings |= {"scan": options | {"lead_p": lead_p, "clump_kb": clump_kb}}
    return _scanned(ArrayStudy(HeldGenotypes(genotypes), columns, settings))


def _scanned(study: ArrayStudy) -> ScanResult:
    models, options, parts = _null_models(study), study.plan.config["scan"], list[pd.DataFrame]()
    for key, by_block in _results(study, models):
        one, design = study.plan.scans[key], models[key].design
        findings = Findings(design, options["lead_p"])
        labelled = list(zip(map(study.genotypes.labels, study.variants.values()), by_block, strict=True))
        for labels, results in labelled:
            findings.add(labels, results)
        for term in range(len(design.contrasts)):
            parts += [_rows(one, design, term, labels, results) for labels, results in labelled]
        leads, inflation = findings.leads(1000 * options["clump_kb"]), list(findings.inflation())
        add_scan(one, leads, inflation, study.tables)
        add_scan_notes(one, models[key].fit.notes, findings.warnings(inflation), study.tables)
    frames = study.frames("lead_variants", "inflation", "samples", "notes", "missing", has_results=bool(parts))
    return ScanResult(pd.concat(parts, ignore_index=True), *frames)


def _null_models(study: ArrayStudy) -> dict[str, TraitModel]:
    crossed, models = study.plan.config["scan"]["exposure_by_covariates"], {}
    design_of = cache(lambda *keys: null_design(study.context(*keys), exposure_by_covariates=crossed))
    for key, one in study.plan.scans.items():
        design = design_of(one.sample_set, one.exposure)
        try:
            fit = fit_null(design, study.traits(one.sample_set, [one.trait])[:, 0])
            models[key] = TraitModel(study.sample_sets[one.sample_set], design, fit)
        except ConvergenceError as error:
            study.tables["missing"].append(which_scan(one) | {"reason": f"{one.trait} × {one.exposure}: {error}"})
    return models


def _results(study: ArrayStudy, models: Mapping[str, TraitModel]) -> Iterator[tuple[str, tuple[ScanResults, ...]]]:
    """Each scan's results, by block."""
    plan, held = study.plan, study.genotypes
    everyone = np.ones(plan.n_samples, dtype=bool)
    with allocate(plan, int(plan.hardware.card_bytes > 0)) as allocation:
        problem = Problem(plan.n_samples, VARIANTS_AT_ONCE, 0, 8 * plan.n_samples * VARIANTS_AT_ONCE)
        workspace = allocation.workspace(problem, Journal())
        for keys in passes(plan, list(models), allocation):
            scanner = Scanner([models[key] for key in keys], plan.config["scan"], plan.config["qc"], workspace)
            found = [
                scanner(
                    columns_of(held.values(everyone, run), workspace.data_device),
                    held.means[run],
                    allele_counts=held.allele_counts,
                )
                for run in study.variants.values()
            ]
            yield from zip(keys, zip(*found, strict=True), strict=True)


def _rows(one: Scan, design: NullDesign, term: int, labels: Mapping[str, Any], results: ScanResults) -> pd.DataFrame:
    columns: dict[str, Any] = {"trait": one.trait, "exposure": one.exposure, "contrast": design.contrasts[term]}
    columns |= {column: labels[name] for name, column in LABEL_COLUMNS.items() if name in labels}
    columns |= {
        "effect_allele_frequency": results.frequency,
        "n": one.n_samples,
        "beta": results.beta[:, term],
        "standard_error": results.se[:, term],
        "p_value": np.exp(results.log_p[:, term]),
        "neg_log_10_p_value": results.log_p[:, term] / -math.log(10),
        "beta_g": results.beta_g,
        "se_g": results.se_g,
        "cov_g_gxe": results.cov_g_gxe[:, term],
        "p_joint": np.exp(results.log_p_joint),
        ALL_CONTRASTS: np.exp(results.log_p_all),
        "beta_marginal": results.beta_marginal,
        "se_marginal": results.se_marginal,
        "p_marginal": np.exp(results.log_p_marginal),
        "note": [REASONS.get(reason) for reason in results.withheld.tolist()],
    }
    return pd.DataFrame(columns)
