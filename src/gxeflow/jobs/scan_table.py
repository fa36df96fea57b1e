"""One scan's tests to its GWAS-SSF files, with their metadata, its figure, and a summary for the result tables."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from xopen import xopen

from gxeflow.analyses.scan import PREDICTION, NullDesign, NullFit, gwas_ssf
from gxeflow.analyses.scan.findings import Findings, plotted
from gxeflow.analyses.scan.follow_up import Linkage, TestReader
from gxeflow.analyses.scan.metadata import write_metadata
from gxeflow.analyses.scan.results import Withheld
from gxeflow.analyses.scan.stratified import Stratified
from gxeflow.arrays import Floats
from gxeflow.errors import ConvergenceError, InputError
from gxeflow.files.atomic import atomic_path
from gxeflow.files.formatting import Texts
from gxeflow.files.hdf5 import create_file, open_file, write_arrays
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.qc import qc_note
from gxeflow.jobs.genotypes import read_blocks, read_labels
from gxeflow.jobs.prepare import read_null_fit
from gxeflow.pipeline.plan import Plan, Scan
from gxeflow.pipeline.rules import SCAN_LABELS, SCAN_TABLE
from gxeflow.pipeline.scan_files import ScanSummary, StoredTests, numbered_file, reader_of_tests
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.report import gallery
from gxeflow.report.findings import ReportedScan
from gxeflow.wording import file_name_part

LABELS_KIND = "scan labels"
SPELT = ("ids", "places", "names")
COMPRESSION = 1  # digits compress little better at higher levels, which take three times as long
LOGISTIC = {
    False: "logistic, one Newton step from the null",
    True: "logistic, one Newton step from the null, or to convergence where refitted is 1",
}


def scan_labels(plan: Plan, blocking: str) -> None:
    with create_file(plan.path(SCAN_LABELS(blocking)), LABELS_KIND) as file:
        for block in (listed := Schedule(plan).listed).scan_blocks:
            texts = gwas_ssf.VariantTexts.of(read_labels(plan, block, blocking), listed.autosomes)
            group = file.create_group(block)
            group["order"] = texts.order
            for name in SPELT:
                group.create_group(name).update(vars(getattr(texts, name)))


def _read_texts(plan: Plan, block: str) -> gwas_ssf.VariantTexts:
    with open_file(plan.path(SCAN_LABELS(plan.scan_blocking)), LABELS_KIND) as file:
        ids, places, names = (Texts(file[block][name]["data"][:], file[block][name]["offsets"][:]) for name in SPELT)
        return gwas_ssf.VariantTexts(ids, places, names, file[block]["order"][:])


def scan_table(plan: Plan, table: str) -> None:
    key, options = plan.scan_tables[table], plan.config["scan"]
    scan, key = plan.scans[key], plan.scans[key].tested_by or key
    fit = read_null_fit(plan, key)
    if fit.failure:
        raise ConvergenceError(fit.failure)
    whole = StoredData(plan).null_design(plan.scans[key]).straightened(fit.n_dropped)
    columns = gwas_ssf.ScanColumns.of(whole, fit, scan.exposure, options["errors"])
    design = columns.design
    several = design.terms.shape[1] > 1
    levels = design.stratum_names
    suffixes = list(map(file_suffix, levels[1:]))
    names = [f"{scan.stem}{suffix}.tsv.gz" for suffix in (*(suffixes if several else [""]), ".withheld")]
    headers = [columns.names] * (len(names) - 1) + [list(gwas_ssf.WITHHELD_COLUMNS)]

    findings, conformity, emulated = Findings(design.contrasts, options["lead_p"]), gwas_ssf.Conformity(), False
    schedule, n_passing = Schedule(plan), dict[str, int]()
    read = reader_of_tests(schedule, key, fit.n_cases)
    with ExitStack() as stack:
        targets = [stack.enter_context(atomic_path(numbered_file(plan, table, number))) for number in range(len(names))]
        files = [stack.enter_context(xopen(path, "wb", COMPRESSION, threads=0, format="gz")) for path in targets]
        for file, header in zip(files, headers, strict=True):
            file.write(gwas_ssf.header_line(header))
        for block in schedule.listed.scan_blocks:
            passes, stored, provenance = read(block)
            tested = columns.own(stored)
            texts, labels = _read_texts(plan, block), read_labels(plan, block, plan.scan_blocking)
            if not passes.all():
                texts, labels = texts.take(passes), {name: column[passes] for name, column in labels.items()}
            for term, file in enumerate(files[:-1]):
                file.write(gwas_ssf.tested_lines(texts, tested, term, columns.further(tested.results, term)).data)
            files[-1].write(gwas_ssf.withheld_lines(texts, tested).data)
            findings.add(labels, tested)
            n_passing[block] = len(tested.info)
            conformity.add(texts.order[tested.results.withheld == Withheld.NO])
            emulated = emulated or provenance["emulated"]
        qc_notes = _qc_notes(schedule, n_passing) if plan.scans_unscreened else []
        if not findings.n_variants:
            raise InputError(f"no variant passes: {'; '.join(qc_notes[:3])}", place="key `qc`")

    for term, name in enumerate(names[:-1]):
        data, described = (numbered_file(plan, table, number) for number in (term, len(names) + term))
        write_metadata(data, name, _metadata(schedule, scan, whole, fit, term), described, conformity)
    names += [f"{name}-meta.yaml" for name in names[:-1]]
    inflation = list(findings.inflation())
    warnings = [*findings.warnings(inflation, plan.config["qc"]), *conformity.warnings()]
    stratified = Stratified(whole, design, fit, sandwich=columns.has_sandwich)
    leads = findings.leads(options, *_surroundings(schedule, scan, columns, read, stratified))
    write_arrays(plan.path(SCAN_TABLE(table), ".h5"), points := findings.points())
    _keep_figure(plan, table, ReportedScan(scan.trait, scan.exposure, scan.stem, leads, points, findings.withheld))
    summary = ScanSummary(names, leads, inflation, fit.notes, warnings, dict(findings.withheld), emulated, qc_notes)
    write_record(plan.path(SCAN_TABLE(table)), summary)


def file_suffix(level: str | None) -> str:
    """Of one contrast's file. A level gets a mark if it could be taken for the withheld file."""
    return f".{file_name_part(level)}{'~' * (level.casefold() == 'withheld')}" if level else ""


def _surroundings(
    schedule: Schedule,
    scan: Scan,
    columns: gwas_ssf.ScanColumns,
    read: Callable[[str], StoredTests],
    stratified: Stratified,
) -> tuple[Linkage, TestReader]:
    plan, blocks = schedule.plan, list(schedule.listed.scan_blocks)

    def tests(run: int) -> tuple[Labels, dict[str, Floats]]:
        (passes, tested, _), labels = read(blocks[run]), read_labels(plan, blocks[run], plan.scan_blocking)
        return {name: column[passes] for name, column in labels.items()}, plotted(columns.own(tested).results)

    def variants(run: int) -> VariantSet:
        (whole,) = read_blocks(schedule, [blocks[run]], plan.scan_blocking)
        return whole.part(np.flatnonzero(read(blocks[run]).passes))

    rows = StoredData(plan).rows(plan.scanned, scan.sample_set)
    return Linkage(variants, rows, stratified), tests


def _keep_figure(plan: Plan, table: str, scan: ReportedScan) -> None:
    """Drawn here, while the card works, so that the report need not."""
    write_arrays(plan.paths.drawn(table), gallery.draw(gallery.scan_exhibit(scan, plan.config["scan"]["lead_p"])))


def _qc_notes(schedule: Schedule, n_passing: Mapping[str, int]) -> list[str]:
    by_file: dict[tuple[Path, bool], list[tuple[int, int]]] = {}
    for key, block in schedule.listed.scan_blocks.items():
        file = schedule.plan.sources[block.stores[0]].path
        by_file.setdefault((file, block.allele_counts), []).append((n_passing[key], block.n_variants))
    return [
        qc_note(str(file), *np.sum(counts, 0).tolist(), allele_counts=kind) for (file, kind), counts in by_file.items()
    ]


def _metadata(schedule: Schedule, scan: Scan, design: NullDesign, fit: NullFit, term: int) -> dict[str, Any]:
    plan = schedule.plan
    options, binary = plan.config["scan"], fit.n_cases is not None
    term, own = (
        term + list(design.apart or [scan.exposure]).index(scan.exposure),
        design.apart.get(scan.exposure, design),
    )
    samples: dict[str, Any] = {"sample_size": scan.n_samples, "case_control_study": binary}
    if fit.n_cases is not None:
        samples |= {"case_count": fit.n_cases, "control_count": scan.n_samples - fit.n_cases}
    return {
        "trait_description": [scan.trait],
        "genome_assembly": options["genome_assembly"],
        "samples": [samples],
        "adjusted_covariates": design.names[1:] + [PREDICTION] * bool(scan.predicted_by),
        "minor_allele_freq_lower_limit": plan.config["qc"]["maf"],
        "interaction": {
            "exposure": scan.exposure,
            "term": design.names[1 + term],
            "exposure_levels": own.stratum_names,
            "exposure_centre": design.centres[term],
            "exposure_sd": float(np.std(design.terms[:, term], ddof=1)),
            "model": LOGISTIC[options["refit"]] if binary else "linear",
            "errors": "model" if fit.imbalanced else options["errors"],
            "saddlepoint": fit.imbalanced,
            "exposure_by_covariates": options["exposure_by_covariates"],
            "exposure_curve": design.n_curved > 0,
            "scale": "raw" if binary else options["scale"],
            "dispersion": 1.0 if binary else float(fit.residual @ fit.residual / np.subtract(*design.columns.shape)),
            "autosomes": schedule.listed.autosomes,
            "conditioned_on": options["condition"],
            **(
                {"adjusted_interactions": [name for name in design.apart if name != scan.exposure]}
                if design.apart
                else {}
            ),
        },
    }
