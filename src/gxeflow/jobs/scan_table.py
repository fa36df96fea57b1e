"""One scan's tests to its GWAS-SSF files, with their metadata, its figure, and a summary for the result tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.analyses.scan import gwas_ssf
from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.conclusion import Conclusion, TestedRuns
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.findings import effect_rows
from gxeflow.analyses.scan.metadata import catalog_notes, write_metadata
from gxeflow.analyses.scan.null_model import PREDICTION
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.stratified import EFFECT_COLUMNS
from gxeflow.arrays import Flags
from gxeflow.errors import ConvergenceError, InputError
from gxeflow.files.formatting import DIGITS, Texts
from gxeflow.files.hdf5 import create_file, write_arrays
from gxeflow.files.records import stored_as, write_record
from gxeflow.files.tsv import Row, as_lines, shortened
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.formats import format_of
from gxeflow.genotypes.qc import qc_note
from gxeflow.genotypes.variants import PSEUDOAUTOSOMAL
from gxeflow.jobs.prepare import null_models, read_males, read_null_fit
from gxeflow.pipeline.manifest import checksum
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.stored_tests import read_tests
from gxeflow.pipeline.tasks import CompareStrata, Part, ScanLabels, ScanTable
from gxeflow.report import gallery
from gxeflow.report.pair_page import without_unshown_effects
from gxeflow.report.results import ReportedScan
from gxeflow.report.sections import overall_inflation
from gxeflow.wording import scan_file_name

LABELS_KIND = "scan labels"
SPELT = ("ids", "places", "names")


@stored_as("ScanSummary")
@dataclass(frozen=True)
class ScanSummary:
    """`files` has the checksum of each of the scan's numbered files in turn, under the name that it gets in `scan/`.

    `qc_notes` say what passed any QC that the scan applied, and are the same for every scan. `effects` has its lines
    of `lead_effects.tsv`, which are too many for one job to spell.
    """

    files: dict[str, int]
    leads: list[dict[str, Any]]
    inflation: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    withheld: dict[str, int]
    emulated: bool
    qc_notes: list[str]
    model: dict[str, Any]
    effects: str


def numbered_file(paths: Paths, task: ScanTable | CompareStrata, number: int) -> Path:
    """Name a file by a key until it is published, since users' names cannot be trusted in a rule."""
    return paths.work / "tables" / f"{task.key}.file{number}"


def scan_labels(task: ScanLabels, scope: Scope) -> None:
    with create_file(scope.path(task.labels), LABELS_KIND) as file:
        for number, labels in enumerate(scope.each_labels(task.blocks.labels)):
            texts, group = gwas_ssf.VariantTexts.of(labels, task.blocks.autosomes), file.create_group(str(number))
            group["order"] = texts.order
            for name in SPELT:
                group.create_group(name).update(vars(getattr(texts, name)))


class StoredRuns:
    """Reads a scan's blocks by number. `passes` says which variants passed QC, in each block that has been read."""

    def __init__(self, task: ScanTable, scope: Scope) -> None:
        self._task, self._scope, self.passes, self.emulated = task, scope, dict[int, Flags](), False
        self._spelt = scope.kept_open(scope.path(task.scan_labels.labels), LABELS_KIND)

    def results(self, number: int) -> tuple[Labels, ScanResults]:
        task, scope = self._task, self._scope
        block, provenance = read_tests(scope.pieces, task.tests, task.blocks.parts[number])
        (passes, results), labels = block.of(task.tests), scope.labels(task.blocks.labels[number])
        self.passes[number], self.emulated = passes, self.emulated or provenance["emulated"]
        return labels if passes.all() else {name: column[passes] for name, column in labels.items()}, results

    @property
    def knows_reference(self) -> bool:
        """Whether the genotypes' format, or a table of their variants, says which allele is REF."""
        blocks = self._task.blocks
        is_stated = all(format_of(file.path).module in ("pgen", "vcf") for file in blocks.files)
        return is_stated or "reference_allele" in self._scope.labels(blocks.labels[0])

    def variants(self, number: int) -> VariantSet:
        return self._scope.blocks([self._task.blocks.parts[number]])[0].part(np.flatnonzero(self.passes[number]))

    def texts(self, number: int) -> gwas_ssf.VariantTexts:
        group, passes = self._spelt[str(number)], self.passes[number]
        ids, places, names = (Texts(own["data"][:], own["offsets"][:]) for own in map(group.get, SPELT))
        texts = gwas_ssf.VariantTexts(ids, places, names, group["order"][:])
        return texts if passes.all() else texts.take(passes)


def scan_table(task: ScanTable, scope: Scope) -> None:
    null, options, qc = task.tests.null, task.options.values, task.tests.qc.values
    if (fit := read_null_fit(scope.pieces, null)).failure:
        raise ConvergenceError(fit.failure)
    models, stored = null_models(scope, null), StoredRuns(task, scope)
    model = models.model(null, models.design(null), fit)
    runs = TestedRuns(len(task.blocks.parts), stored.results, stored.variants)
    conclusion = Conclusion(model, task.exposure, options, runs)
    levels = conclusion.design.stratum_names[1:] if len(conclusion.layout.contrasts) > 1 else [""]
    names = [*(scan_file_name(task.stem, level) for level in levels), gwas_ssf.withheld_file_name(task.stem)]
    paths = [numbered_file(scope.paths, task, number) for number in range(len(names) + len(levels))]
    findings, columns = conclusion.findings, [conclusion.columns] * len(levels) + [gwas_ssf.WITHHELD_COLUMNS]

    with gwas_ssf.open_files(paths[: len(names)], columns) as (*opened, of_withheld):
        files = list(map(gwas_ssf.InOrder, opened))

        def write(number: int, labels: Labels, results: ScanResults) -> None:
            texts, is_tested = stored.texts(number), results.withheld == Withheld.NO
            for term, file in enumerate(files):
                take = file.hold if task.blocks.parts[number].block.chromosome in PSEUDOAUTOSOMAL else file.write
                take(gwas_ssf.lines(conclusion.columns, texts, results, is_tested, term), texts.order[is_tested])
            of_withheld.write(gwas_ssf.lines(gwas_ssf.WITHHELD_COLUMNS, texts, results, ~is_tested).data)

        conclusion.gather(write)
        for file in files:
            file.finish()
        conformity = files[0].conformity
        qc_notes = _qc_notes(task.blocks.parts, stored.passes.values()) if task.applied_qc else []
        if not findings.n_variants:
            raise InputError(f"no variant passes: {'; '.join(qc_notes[:3])}", place="key `qc`")

    for term, name in enumerate(names[:-1]):
        own = _metadata(task, model, conclusion, term, reference_known=stored.knows_reference)
        write_metadata(paths[term], name, own, paths[len(names) + term], conformity)
    checksums = dict(zip([*names, *(f"{name}-meta.yaml" for name in names[:-1])], map(checksum, paths), strict=True))
    inflation = list(findings.inflation())
    warnings = [*findings.warnings(qc), *conformity.warnings()]
    rows, males = (
        scope.data.rows(task.blocks.files, null.predictors.samples),
        read_males(scope, task.males) if task.males else None,
    )
    leads = conclusion.leads(rows, models.trait(null), males, with_regions=True)
    write_arrays(scope.path(task.points), points := findings.points())
    reported = ReportedScan(task.trait, task.exposure, task.stem, leads, points, findings.withheld)
    _keep_figure(task, scope, reported, overall_inflation(inflation))
    notes = [*fit.notes, *conclusion.notes, *catalog_notes(options["genome_assembly"], conformity)]
    described = (own["interaction"] or model.family.describe(fit)) | {"n_samples": int(model.members.sum())}
    found = without_unshown_effects(leads), inflation, notes, warnings, dict(findings.withheld)
    summary = ScanSummary(checksums, *found, stored.emulated, qc_notes, described, _effects(task, leads))
    write_record(scope.path(task.summary), summary)
    scope.sign(task.receipt, paths)


def _effects(task: ScanTable, leads: list[dict[str, Any]]) -> str:
    """A large study takes some of their sums in float32, so that further digits would not be true."""
    rows: Iterable[Row] = effect_rows(task.trait, task.exposure, leads)
    if task.tests.null.predictors.n_samples >= COARSE_FROM_SAMPLES:
        rows = (shortened({name: row.get(name) for name in EFFECT_COLUMNS}, DIGITS) for row in rows)
    return as_lines(EFFECT_COLUMNS, rows)


def _keep_figure(task: ScanTable, scope: Scope, scan: ReportedScan, inflation: dict[str, float]) -> None:
    """Draw the figure here, while the card works, so that the report need not."""
    write_arrays(
        scope.paths.drawn(task), gallery.draw(gallery.scan_exhibit(scan, task.options.values["lead_p"], inflation))
    )


def _qc_notes(parts: Iterable[Part], passes: Iterable[Flags]) -> list[str]:
    by_file: dict[tuple[Path, bool], list[tuple[int, int]]] = {}
    for part, own in zip(parts, passes, strict=True):
        by_file.setdefault((part.files[0].path, part.block.allele_counts), []).append((int(own.sum()), len(own)))
    return [
        qc_note(str(file), *np.sum(counts, 0).tolist(), allele_counts=kind) for (file, kind), counts in by_file.items()
    ]


def _metadata(
    task: ScanTable, model: TraitModel, conclusion: Conclusion, contrast: int, *, reference_known: bool
) -> dict[str, Any]:
    options, design, fit = task.options.values, model.design, model.fit
    term, n_samples = contrast + (conclusion.layout.own_term or 0), int(model.members.sum())
    samples: dict[str, Any] = {"sample_size": n_samples, "case_control_study": fit.n_cases is not None}
    if fit.n_cases is not None:
        samples |= {"case_count": fit.n_cases, "control_count": n_samples - fit.n_cases}
    about = {
        "trait_description": [task.trait],
        "genome_assembly": options["genome_assembly"],
        "samples": [samples],
        "adjusted_covariates": [*design.names[1:], PREDICTION] if task.tests.prediction else design.names[1:],
        "minor_allele_freq_lower_limit": task.tests.qc.values["maf"],
    }
    if not conclusion.layout.has_exposure:
        return about | {"interaction": None}
    dispersion = float(fit.residual @ fit.residual / np.subtract(*design.columns.shape)) if fit.has_dispersion else 1.0
    interaction = {
        "exposure": task.exposure,
        "term": design.names[1 + term],
        "exposure_levels": conclusion.design.stratum_names,
        "exposure_centre": design.centres[term],
        "exposure_sd": float(np.std(design.terms[:, term], ddof=1)),
        "model": None,
        "errors": "robust" if conclusion.layout.has_sandwich else "model",
        "saddlepoint": False,
        "exposure_by_covariates": options["exposure_by_covariates"],
        "exposure_curve": design.n_curved > 0,
        "scale": "raw",
        "dispersion": dispersion,
        "skewness": conclusion.skewness,
        "autosomes": task.blocks.autosomes,
        "x_males": options["x_males"],
        "conditioned_on": options["condition"],
        "reference_known": reference_known,
    }
    if design.apart:
        interaction["adjusted_interactions"] = [name for name in design.apart if name != task.exposure]
    return about | {"interaction": interaction | model.family.describe(fit) | {"trait_type": model.family.declared_as}}
