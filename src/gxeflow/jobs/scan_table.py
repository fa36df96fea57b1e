"""One scan's chunks to its GWAS-SSF files, with their metadata and a summary for the tables and the report."""

import gzip
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gxeflow import __version__
from gxeflow.analyses.scan import NullDesign, NullFit, ScanResults, gwas_ssf
from gxeflow.analyses.scan.findings import Findings
from gxeflow.errors import ConvergenceError
from gxeflow.files.atomic import atomic_path, write_text
from gxeflow.files.hdf5 import open_file, write_arrays
from gxeflow.files.records import FORMAT_VERSION, stored_as, write_record
from gxeflow.genotypes.blocks import Labels
from gxeflow.jobs.genotypes import read_labels
from gxeflow.jobs.prepare import read_null_fit
from gxeflow.pipeline.output_folder import replace_published
from gxeflow.pipeline.plan import Plan, Scan
from gxeflow.pipeline.rules import SCAN, SCAN_TABLE
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.wording import file_name_part

CHUNK_KIND = "scanned chunk"
COMPRESSION = 1  # digits compress little better at higher levels, which take three times as long
LOGISTIC = {
    False: "logistic, one Newton step from the null",
    True: "logistic, one Newton step from the null, or to convergence where refitted is 1",
}
INVALID = (
    "the scan's files are not valid GWAS-SSF, as some variants lack a position, alleles or a chromosome from 1 to 25; "
    "`variants` can give them"
)


@stored_as("Digest")
@dataclass(frozen=True)
class ScanSummary:
    """`files` has the names that the scan's files get in `scan/`, in the order of their numbers."""

    files: list[str]
    leads: list[dict[str, Any]]
    inflation: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    withheld: dict[str, int]
    emulated: bool


def scan_table(plan: Plan, table: str) -> None:
    key, options = plan.scan_tables[table], plan.config["scan"]
    scan, fit = plan.scans[key], read_null_fit(plan, key)
    if fit.failure:
        raise ConvergenceError(fit.failure)
    design = StoredData(plan).null_design(scan).straightened(fit.n_dropped)
    several = design.terms.shape[1] > 1
    levels = design.stratum_names
    # A level is written with a mark if it could be taken for the withheld file.
    suffixes = [f".{file_name_part(level)}{'~' * (level.casefold() == 'withheld')}" for level in levels[1:]]
    names = [f"{scan.stem}{suffix}.tsv.gz" for suffix in (*(suffixes if several else [""]), ".withheld")]
    tested = (*gwas_ssf.COLUMNS, *[gwas_ssf.ALL_CONTRASTS] * several, *gwas_ssf.LAST_COLUMNS)
    headers, counts = [tested] * (len(names) - 1) + [gwas_ssf.WITHHELD_COLUMNS], (scan.n_samples, fit.n_cases)

    findings, complete, emulated = Findings(design, options["lead_p"]), True, False
    with ExitStack() as stack:
        targets = [
            stack.enter_context(atomic_path(_numbered_file(plan, table, number))) for number in range(len(names))
        ]
        files = [
            stack.enter_context(gzip.GzipFile("", "wb", COMPRESSION, stack.enter_context(path.open("wb")), 0))
            for path in targets
        ]
        for file, header in zip(files, headers, strict=True):
            file.write(("\t".join(header) + "\n").encode())
        for labels, results, provenance in _blocks(plan, key):
            texts = gwas_ssf.VariantTexts(labels)
            for term, file in enumerate(files[:-1]):
                file.write("".join(gwas_ssf.tested_lines(texts, results, term, *counts)).encode())
            files[-1].write("".join(gwas_ssf.withheld_lines(texts, results, *counts)).encode())
            findings.add(labels, results)
            complete, emulated = complete and texts.complete, emulated or provenance["emulated"]

    for term, name in enumerate(names[:-1]):
        with _numbered_file(plan, table, term).open("rb") as written:
            checksum = hashlib.file_digest(written, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        stamp = {
            "data_file_name": name,
            "data_file_md5sum": checksum,
            "file_type": "GWAS-SSF v1.0" if complete else "non-GWAS-SSF",
        }
        text = yaml.safe_dump(stamp | _metadata(plan, scan, design, fit, term), sort_keys=False, allow_unicode=True)
        write_text(_numbered_file(plan, table, len(names) + term), text)
    names += [f"{name}-meta.yaml" for name in names[:-1]]
    inflation = list(findings.inflation())
    warnings = [*findings.warnings(inflation), *[INVALID] * (not complete)]
    leads = list(findings.leads(1000 * options["clump_kb"]))
    write_arrays(plan.path(SCAN_TABLE(table), ".h5"), findings.points())
    summary = ScanSummary(names, leads, inflation, fit.notes, warnings, dict(findings.withheld), emulated)
    write_record(plan.path(SCAN_TABLE(table)), summary)


def _blocks(plan: Plan, key: str) -> Iterator[tuple[Labels, ScanResults, dict[str, Any]]]:
    for chunk, blocks in Schedule(plan).chunks.items():
        with open_file(plan.path(SCAN(plan.scans[key].scan_batch, chunk)), CHUNK_KIND) as file:
            for block in blocks:
                yield (
                    read_labels(plan, block),
                    ScanResults.of_table(file[key][block][:]),
                    json.loads(file.attrs["provenance"]),
                )


def _metadata(plan: Plan, scan: Scan, design: NullDesign, fit: NullFit, term: int) -> dict[str, Any]:
    options, binary = plan.config["scan"], fit.n_cases is not None
    samples: dict[str, Any] = {"sample_size": scan.n_samples, "case_control_study": binary}
    if fit.n_cases is not None:
        samples |= {"case_count": fit.n_cases, "control_count": scan.n_samples - fit.n_cases}
    return {
        "date_metadata_last_modified": datetime.now(UTC).date(),
        "trait_description": [scan.trait],
        "genome_assembly": options["genome_assembly"],
        "coordinate_system": "1-based",
        "samples": [samples],
        "analysis_software": f"gxeflow {__version__}",
        "adjusted_covariates": design.names[1:],
        "minor_allele_freq_lower_limit": plan.config["qc"]["maf"],
        "is_harmonised": False,
        "author_notes": f"beta, standard_error and p_value are those of the interaction with {design.names[1 + term]}.",
        "interaction": {
            "format_version": FORMAT_VERSION,
            "exposure": scan.exposure,
            "term": design.names[1 + term],
            "exposure_levels": design.stratum_names,
            "exposure_centre": design.centres[term],
            "exposure_sd": float(np.std(design.terms[:, term], ddof=1)),
            "model": LOGISTIC[options["refit"]] if binary else "linear",
            "errors": "model" if fit.imbalanced else options["errors"],
            "saddlepoint": fit.imbalanced,
            "exposure_by_covariates": options["exposure_by_covariates"],
            "exposure_curve": design.n_curved > 0,
            "scale": "raw" if binary else options["scale"],
            "main_effect": "beta_g and se_g, where the exposure is at exposure_centre",
            "covariance": "cov_g_gxe, of beta_g and beta",
        },
    }


def _numbered_file(plan: Plan, table: str, number: int) -> Path:
    """Named by a key until `publish` copies it, since users' names cannot be trusted in a rule."""
    return plan.path(SCAN_TABLE(table), f".file{number}")


def publish(plan: Plan, summaries: Mapping[str, ScanSummary]) -> None:
    """Copy the scans' files into `scan/`."""
    paths = plan.paths
    files = {
        name: _numbered_file(plan, table, number)
        for table, summary in summaries.items()
        for number, name in enumerate(summary.files)
    }
    replace_published(paths, paths.scans, files)
    for name, source in files.items():
        with atomic_path(paths.scans / name) as partial:
            shutil.copyfile(source, partial)  # gunzip refuses a link
