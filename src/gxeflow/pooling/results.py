"""`gxeflow meta`: a folder like a study's, from several cohorts' scans."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gxeflow.analyses.scan.findings import INFLATION_COLUMNS, LEAD_COLUMNS
from gxeflow.analyses.scan.gwas_ssf import published_chromosome, withheld_file_name
from gxeflow.analyses.scan.inflation import INFLATED, is_inflated
from gxeflow.analyses.scan.metadata import NOT_REPORTED, catalog_notes, write_metadata
from gxeflow.config import defaults, validate_config
from gxeflow.errors import InputError
from gxeflow.files.tsv import write_tsv
from gxeflow.genotypes.genes import NO_GENES, Genes
from gxeflow.genotypes.variants import with_letter
from gxeflow.jobs.report import read_tables, write_report
from gxeflow.jobs.summarize import library_versions
from gxeflow.pipeline import results
from gxeflow.pipeline.batches import distinct_stems
from gxeflow.pipeline.manifest import Manifest
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.verdicts import leads_in_cohort
from gxeflow.pooling import beyond, replication
from gxeflow.pooling.coverage import unpooled
from gxeflow.pooling.matching import Pool, cohort_names, find_pools, readings
from gxeflow.pooling.own_findings import own_warnings
from gxeflow.pooling.pooled_scan import IN_LEADS, PooledScan
from gxeflow.pooling.spill import Spilled
from gxeflow.report.findings import headlines
from gxeflow.report.results import ReportedScan, StudyResults
from gxeflow.wording import EVERYONE, file_name_part, scan_file_name

COLUMNS = {
    "lead_variants": (*LEAD_COLUMNS, *IN_LEADS, "cohort_verdicts"),
    "inflation": INFLATION_COLUMNS,
    "replication": replication.COLUMNS,
    "cohorts": (
        *("trait", "exposure", "contrast", "cohort", "file", "errors", "n", "n_cases", "exposure_mean", "exposure_sd"),
        *("n_variants", "n_swapped", "n_flipped", "n_set_aside", "n_shared", "trait_sd", "lambda", "lambda_marginal"),
    ),
    "notes": results.COLUMNS["notes"],
}
SCAN = defaults()["scan"]
SETTINGS = ("lead_p", "clump_kb", "genomic_control", "same_strand", "same_units", "same_model", "distinct_samples")
OF_THE_MODEL = ("x_males", "conditioned_on", "adjusted_interactions")
BY_CONTRAST = "each contrast is pooled on its own, with no main effect, and no joint test or test of them all"


@dataclass(frozen=True)
class MetaResult:
    """The folder, the findings in words, and frames of its tables. Each variant's tests are in its `scan/`."""

    output: Path
    findings: list[str]
    lead_variants: pd.DataFrame
    replication: pd.DataFrame
    cohorts: pd.DataFrame
    inflation: pd.DataFrame
    notes: pd.DataFrame
    scores: pd.DataFrame
    sets: pd.DataFrame


def meta(
    cohorts: Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    lead_p: float = SCAN["lead_p"],
    clump_kb: float = SCAN["clump_kb"],
    genes: str | PathLike[str] | None = None,
    same_strand: bool = False,
    same_units: bool = False,
    autosomes: int | None = None,
    same_model: bool = False,
    distinct_samples: bool = False,
    genomic_control: bool = False,
) -> MetaResult:
    """Pool the scans, scores and burden tests that the cohorts share, by trait and exposure, with fixed effects.

    Args:
        cohorts: Each is a study's output folder, one of its scans' files, or a file that GEM wrote.
        output: The folder to write. It may hold an earlier pooling, which is replaced.
        lead_p: The largest p-value of a lead variant.
        clump_kb: A lead takes the weaker variants within this distance. There are no genotypes to give their LD.
        genes: A GTF, GFF or BED file, to name the genes near the leads.
        same_strand: Whether all are known to be on one strand, so that no A/T or C/G variant is in doubt.
        same_units: Whether to pool a trait or an exposure that seems to be in other units, or coded in reverse.
        autosomes: Those of the species, for GEM's files. By default, those of the other cohorts, or 22.
        same_model: Whether to pool scans that differ in what they condition on, or in the males' dose on X.
        distinct_samples: Whether the cohorts are known to share no samples, although their files suggest it.
        genomic_control: Whether to widen each cohort's errors by its own λ, where that is over 1.

    Raises:
        InputError: A file is faulty, or the cohorts cannot be pooled. The output folder is then as it was.
    """
    if isinstance(cohorts, str | PathLike):
        raise InputError("must be a list of two or more", file="cohorts")
    paths, unshared = [Path(path).expanduser() for path in cohorts], list[str]()
    manifest = Manifest(Path(output).expanduser(), [*paths, *map(Path, filter(None, [genes]))])
    if Paths(manifest.folder).provenance.exists() or manifest.folder.resolve() in map(Path.resolve, paths):
        raise InputError(
            "holds a cohort's results, which the pooled ones would replace; choose another", file=manifest.folder
        )
    names = dict.fromkeys(("genotypes", "phenotypes", "traits", "exposures"), "pooled") | {"analyses": "scan"}
    config = validate_config(
        names
        | {"scan": {"lead_p": lead_p, "clump_kb": clump_kb, "clump_r2": 0}, "genes": genes, "autosomes": autosomes},
        file=Path("meta"),
    )
    options = config["scan"] | {"same_strand": same_strand, "same_units": same_units, "same_model": same_model}
    options |= {"distinct_samples": distinct_samples, "genomic_control": genomic_control}
    if len(paths) < 2:
        raise InputError("pooling needs the results of two cohorts or more")
    scanned = [path for path in paths if Paths(path).scans.is_dir() or not beyond.has_tables(path)]
    is_scan_pooled = len(scanned) > 1 or not all(map(beyond.has_tables, paths))
    pools = find_pools(scanned if len(scanned) > 1 else paths, unshared, options, autosomes) if is_scan_pooled else []
    further = beyond.pool_tables(dict(zip(cohort_names(paths), paths, strict=True)), options, unshared)
    doubts = further.pop("notes", [])
    if not (pools or further):
        raise InputError("; ".join(["no test is in two of the cohorts", *unshared]))
    known = NO_GENES
    if genes and pools:
        assembly, species = next(filter(None, (scan.assembly for scan in pools[0].scans)), ""), pools[0].first.autosomes
        known = Genes.read(Path(genes).expanduser(), assembly)
        known = known.renamed(lambda name: published_chromosome(with_letter(name, species), species))
    tables: results.Tables = {name: [] for name in COLUMNS} | further
    columns = COLUMNS | beyond.COLUMNS
    tables["notes"] += [{"note": note, "level": "note"} for note in unshared] + doubts
    with manifest.staging() as staging:
        scans = [
            _pool(pool, stem, options, known, Paths(staging), tables)
            for pool, stem in zip(pools, _stems(pools), strict=True)
        ]
        chromosomes = {name for scan in scans for name in scan.points.chromosomes}
        tables["notes"] += [{"note": warning, "level": "warning"} for warning in known.warnings(chromosomes)]
        for name, rows in tables.items():
            write_tsv(Paths(staging).table(name), columns[name], rows)
        frames = read_tables(Paths(staging), tables)
        pairs = [scan.pair for scan in scans] + [
            (row["trait"], row["exposure"]) for own in further.values() for row in own
        ]
        config |= {
            name: list(dict.fromkeys(pair[at] for pair in pairs)) for at, name in enumerate(("traits", "exposures"))
        }
        config["meta"] = {name: options[name] for name in SETTINGS} | {"genes": config["genes"], "autosomes": autosomes}
        usage = pd.DataFrame(columns=["rule", "seconds", "megabytes"])
        study = StudyResults(
            frames | _by_contrast(frames), scans, usage, config, library_versions(), known, cohorts=cohort_names(paths)
        )
        write_report(study, Paths(staging), {})
        manifest.publish("meta", staging)
    kept = ("lead_variants", "replication", "cohorts", "inflation", "notes", "scores", "sets")
    return MetaResult(
        manifest.folder, headlines(study), *(results.as_frame(tables.get(name, ()), columns[name]) for name in kept)
    )


def _stems(pools: Sequence[Pool]) -> list[str]:
    """Name the pooled scans' files as a study names its own."""
    pairs = (f"{file_name_part(pool.trait)}.{file_name_part(pool.first.exposure)}" for pool in pools)
    stems = (
        scan_file_name(pair, pool.first.contrast).removesuffix(".tsv.gz")
        for pair, pool in zip(pairs, pools, strict=True)
    )
    return distinct_stems([(stem, pool.name, pool.first.contrast) for stem, pool in zip(stems, pools, strict=True)])


def _shown(exposure: str, contrast: str | None) -> str:
    """Name an exposure for the report, which has each contrast as an exposure of its own."""
    return exposure if contrast in (None, "NA") else f"{exposure}: {contrast}"


def _by_contrast(frames: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    inflation, cohorts = frames["inflation"], frames["cohorts"]
    inflation = inflation.assign(exposure=list(map(_shown, inflation.exposure, inflation.contrast)), contrast="NA")
    cohorts = cohorts.assign(exposure=list(map(_shown, cohorts.exposure, cohorts.contrast)))
    totals = cohorts.groupby(["trait", "exposure"], sort=False)[["n", "n_cases"]].sum(min_count=1)
    samples = totals.reset_index().rename(columns={"n": "remaining", "n_cases": "cases"})
    samples = samples.assign(step="pooled", removed=0, controls=samples.remaining - samples.cases)
    return {"inflation": inflation, "cohorts": cohorts, "samples": samples}


def _pool(
    pool: Pool, stem: str, options: Mapping[str, Any], genes: Genes, paths: Paths, tables: results.Tables
) -> ReportedScan:
    tested, set_aside = paths.scans / scan_file_name(stem), paths.scans / withheld_file_name(stem)
    with tempfile.TemporaryDirectory(dir=paths.output) as scratch:
        pooled = PooledScan(pool, options, Path(scratch))
        leads = pooled.write(tested, set_aside)
    metadata = _metadata(pool, genomic_control=options["genomic_control"])
    write_metadata(tested, tested.name, metadata, Path(f"{tested}-meta.yaml"), pooled.conformity)
    which = {"analysis": "scan", "trait": pool.trait, "exposure": pool.first.exposure, "contrast": pooled.contrast}
    inflation = list(pooled.findings.inflation())
    warned = dict.fromkeys(note for scan in pool.scans for note in own_warnings(scan))
    carried = [which | {"note": note, "level": "warning", "group": EVERYONE} for note in warned]
    leads = list(map(dict, leads_in_cohort((lead | which for lead in leads), carried)))
    tables["notes"] += carried
    tables["lead_variants"] += [lead | genes.nearest(lead) for lead in leads]
    tables["inflation"] += [row | which for row in inflation]
    tables["replication"] += [which | row for row in pooled.replication.rows()]
    for cohort, counts in zip(pooled.cohorts, pooled.counts.astype(int).tolist(), strict=True):
        tables["cohorts"].append(which | _cohort_row(cohort, counts))
    remarks = [*readings(pool), *([BY_CONTRAST] if pooled.contrast else [])]
    remarks += catalog_notes(metadata["genome_assembly"], pooled.conformity)
    notes = [(note, "warning") for note in unpooled(pool, pooled.counts)] + [(note, "note") for note in remarks]
    if any(is_inflated(row) for row in inflation if (row["test"], row["maf"]) == ("interaction", "all")):
        notes.append((f"{INFLATED}; so do relatives and ancestry that a cohort did not allow for", "warning"))
    tables["notes"] += [which | {"note": note, "level": level, "group": EVERYONE} for note, level in notes]
    exposure, leads = _shown(pool.first.exposure, pooled.contrast), [lead | {"contrast": None} for lead in leads]
    return ReportedScan(
        pool.trait, exposure, stem, leads, pooled.findings.points(), pooled.findings.withheld, metadata["interaction"]
    )


def _cohort_row(cohort: Spilled, counts: Sequence[int]) -> dict[str, Any]:
    scan = cohort.scan
    return {
        "cohort": scan.cohort,
        "file": scan.path,
        "errors": scan.errors,
        "n": scan.n_samples,
        "n_cases": scan.n_cases,
        "exposure_mean": scan.mean,
        "exposure_sd": scan.sd,
        "trait_sd": None if scan.is_unitless else cohort.trait_spread,
        **dict(zip(("n_set_aside", "n_variants", "n_swapped", "n_flipped", "n_shared"), counts, strict=False)),
        **dict(zip(("lambda", "lambda_marginal"), cohort.inflation, strict=True)),
    }


def _metadata(pool: Pool, *, genomic_control: bool) -> dict[str, Any]:
    """Give the metadata that a study's scan has, so that a pooled scan can be pooled again or exported."""
    first, scans = pool.first, pool.scans
    n_samples, n_cases = sum(scan.n_samples or 0 for scan in scans), sum(scan.n_cases or np.nan for scan in scans)
    samples: dict[str, Any] = {"sample_size": n_samples, "case_control_study": any(scan.is_binary for scan in scans)}
    if not np.isnan(n_cases):
        samples |= {"case_count": int(n_cases), "control_count": n_samples - int(n_cases)}
    term = f"{first.exposure}={first.contrast}" if first.contrast else first.exposure
    return {
        "trait_description": [pool.trait],
        "genome_assembly": next((scan.assembly for scan in scans if scan.assembly), NOT_REPORTED),
        "samples": [samples],
        "interaction": {
            "exposure": first.exposure,
            "term": term,
            "exposure_levels": list(first.levels or []),
            "exposure_centre": pool.exposure[0],
            "exposure_sd": pool.exposure[1],
            "model": "fixed-effect meta-analysis",
            "errors": "robust" if all(scan.errors == "robust" for scan in scans) else "model",
            "scale": first.details.get("scale", "raw"),
            "trait_type": first.trait_type,
            "autosomes": first.autosomes,
            **{name: first.details[name] for name in OF_THE_MODEL if name in first.details},
            "genomic_control": genomic_control or any(scan.details.get("genomic_control") for scan in scans),
            "cohorts": [scan.cohort for scan in scans],
            "sources": [checksum for scan in scans for checksum in scan.checksums],
            **({} if pool.has_main_effect else {"main_effect": None, "covariance": None}),
        },
    }
