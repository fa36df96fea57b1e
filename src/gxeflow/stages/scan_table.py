"""One scan's chunks to its GWAS-SSF files, with their metadata and the digest for the summary."""

import gzip
import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import numpy as np
import yaml

from gxeflow import __version__
from gxeflow.errors import ConvergenceError
from gxeflow.io.array_records import write_arrays
from gxeflow.io.atomic import atomic_path, write_text
from gxeflow.io.hdf5 import open_file
from gxeflow.io.versions import FORMAT_VERSION
from gxeflow.model.scan.null import NullDesign, NullFit
from gxeflow.model.scan.results import ScanResults
from gxeflow.planning.plan import Plan, Scan
from gxeflow.planning.records import write_record
from gxeflow.planning.schedule import Schedule
from gxeflow.report import gwas_ssf
from gxeflow.report.findings import Findings
from gxeflow.report.names import file_name_part
from gxeflow.stages.block_file import read_labels
from gxeflow.stages.scan_digest import CHUNK_KIND, Digest
from gxeflow.stages.scan_null import NullDesigns, read_null_fit

COMPRESSION = 1  # digits compress little better at higher levels, which take three times as long
INVALID = (
    "the scan's files are not valid GWAS-SSF, as some variants lack a position, alleles or a chromosome from 1 to 25; "
    "`variants` can give them"
)


def scan_table(plan: Plan, table: str) -> None:
    key, options = plan.tables[table], plan.config["scan"]
    scan, fit = plan.scans[key], read_null_fit(plan, key)
    if fit.failure:
        raise ConvergenceError(fit.failure)
    design = NullDesigns(plan).of(scan)
    several = design.terms.shape[1] > 1
    levels = design.group_names
    # A level is written with a mark if it could be taken for the withheld file.
    suffixes = [f".{file_name_part(level)}{'~' * (level.casefold() == 'withheld')}" for level in levels[1:]]
    names = [f"{scan.stem}{suffix}.tsv.gz" for suffix in (*(suffixes if several else [""]), ".withheld")]
    headers = [(*gwas_ssf.COLUMNS, *[gwas_ssf.ALL_CONTRASTS] * several)] * (len(names) - 1) + [
        gwas_ssf.WITHHELD_COLUMNS
    ]

    findings, complete, emulated = Findings(design, options["lead_p"]), True, False
    with ExitStack() as stack:
        targets = [
            stack.enter_context(atomic_path(plan.paths.scan_file(table, number))) for number in range(len(names))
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
                file.write("".join(gwas_ssf.tested_lines(texts, results, term, scan.n_samples)).encode())
            files[-1].write("".join(gwas_ssf.withheld_lines(texts, results, scan.n_samples)).encode())
            findings.add(labels, results)
            complete, emulated = complete and texts.complete, emulated or provenance["emulated"]

    for term, name in enumerate(names[:-1]):
        with plan.paths.scan_file(table, term).open("rb") as written:
            digest = hashlib.file_digest(written, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        stamp = {
            "data_file_name": name,
            "data_file_md5sum": digest,
            "file_type": "GWAS-SSF v1.0" if complete else "non-GWAS-SSF",
        }
        text = yaml.safe_dump(stamp | _metadata(plan, scan, design, fit, term), sort_keys=False, allow_unicode=True)
        write_text(plan.paths.scan_file(table, len(names) + term), text)
    names += [f"{name}-meta.yaml" for name in names[:-1]]
    inflation = list(findings.inflation())
    warnings = [*findings.warnings(inflation), *[INVALID] * (not complete)]
    leads = list(findings.leads(1000 * options["clump_kb"]))
    write_arrays(plan.paths.scan_points(table), findings.points())
    digested = Digest(names, leads, inflation, fit.notes, warnings, dict(findings.withheld), emulated)
    write_record(plan.paths.scan_digest(table), digested)


def _blocks(plan: Plan, key: str) -> Iterator[tuple[dict[str, Any], ScanResults, dict[str, Any]]]:
    for chunk, blocks in Schedule.after_qc(plan).chunks.items():
        with open_file(plan.paths.scanned(plan.scans[key].group, chunk), CHUNK_KIND) as file:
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
            "exposure_levels": design.group_names,
            "exposure_centre": design.centres[term],
            "exposure_sd": float(np.std(design.terms[:, term], ddof=1)),
            "model": "logistic, one Newton step from the null" if binary else "linear",
            "errors": "model" if fit.imbalanced else options["errors"],
            "saddlepoint": fit.imbalanced,
            "exposure_by_covariates": options["exposure_by_covariates"],
            "main_effect": "beta_g and se_g, where the exposure is at exposure_centre",
            "covariance": "cov_g_gxe, of beta_g and beta",
        },
    }
