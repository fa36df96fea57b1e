"""A study of arrays: planned as the workflow plans one of files, and run by the same code without any jobs."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gxeflow.analyses import BLOCK_ANALYSES, VARIANCE_ANALYSES
from gxeflow.analyses.driver import Driver, fit_blocks
from gxeflow.analyses.regression import BlockFit, Design
from gxeflow.analyses.robust.predictions import name_among
from gxeflow.analyses.scan import gwas_ssf
from gxeflow.analyses.scan.findings import Findings
from gxeflow.analyses.scan.follow_up import Linkage
from gxeflow.analyses.scan.gwas_ssf import Tested
from gxeflow.analyses.scan.scanner import scan_blocks
from gxeflow.analyses.scan.stratified import Stratified
from gxeflow.analyses.scan.weights import TraitModel
from gxeflow.api.arguments import Annotation, Held, Matrix, Table, genotypes_of, marked, population_of, relatives_of
from gxeflow.arrays import Floats
from gxeflow.config import Config, validate_config
from gxeflow.errors import InputError
from gxeflow.genotypes.annotations import marks_of
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.genes import Genes
from gxeflow.genotypes.qc import Blocking, Screened, cut_genome, screen
from gxeflow.genotypes.selection import Conditions
from gxeflow.pipeline import results
from gxeflow.pipeline.batches import add_analyses
from gxeflow.pipeline.doubts import codings
from gxeflow.pipeline.loading import choose_hardware, require_local_cards
from gxeflow.pipeline.plan import Batch, GenotypeFile, Plan, Scan, fits_blocks
from gxeflow.pipeline.schedule import BlockList, Schedule
from gxeflow.pipeline.study_data import HeldData

# The arguments that have another name than their keys in a config.
ARGUMENTS = {"qc.missing": "max_missing"}
NONE_PASSES = "no variant passes `maf` and `max_missing`, and any `info` and `hwe`"
TRAIT_VALUES_AT_ONCE = 1 << 22


def plan_for(n_samples: int, settings: Mapping[str, Any]) -> Plan:
    """An empty plan. `settings` are checked as a config is."""
    names = dict.fromkeys(("genotypes", "phenotypes", "traits", "exposures"), "arrays") | {"analyses": "scan"}
    try:
        config: Config = validate_config(names | _plain(settings))
    except InputError as error:
        key = str(error.place).removeprefix("key ").strip("`")
        raise InputError(error.cause, file=ARGUMENTS.get(key, key.rpartition(".")[2])) from None
    if config["device"] == "cuda":
        require_local_cards()
    hardware = choose_hardware(config, on_cluster=False)
    return Plan("arrays", config, hardware, n_samples, {}, {}, {}, {}, [], [], None, {}, None)


def blocks_of(held: Held, config: Config) -> Blocking:
    """A scan of files that have not been read yet applies QC as it goes."""
    screened = {}
    for key, file in held.files.items():
        rows, selected = held.rows[key], held.selected[key]
        if fits_blocks(config) or file.moments is not None:
            screened[key] = screen(
                file, rows, config["qc"], on_all_samples=len(rows) == file.n_samples, selected=selected
            )
        else:
            screened[key] = Screened(file, rows, np.full(len(selected), np.nan), selected, "")
    if not any(one.passes.any() for one in screened.values()):
        raise InputError(NONE_PASSES, file="genotypes")
    found = cut_genome(screened, config, measure_borders=bool(set(config["analyses"]) & set(VARIANCE_ANALYSES)))
    is_screened = fits_blocks(config) or all(file.moments is not None for file in held.files.values())
    return replace(found, scan_blocks=[replace(block, is_screened=is_screened) for block in found.scan_blocks])


class ArrayStudy:
    """Gathers the rows of the result tables as `regress` or `scan` goes."""

    def __init__(
        self,
        genotypes: Matrix,
        columns: Mapping[str, Table | None],
        settings: Mapping[str, Any],
        chromosomes: ArrayLike | None = None,
        kinship: Table | None = None,
        annotations: Iterable[Annotation] = (),
    ) -> None:
        held, doubts = genotypes_of(genotypes, chromosomes), list[str]()
        population, names = population_of(columns, held.samples, doubts)
        together = max(32, TRAIT_VALUES_AT_ONCE // held.samples.count)  # each batch of traits builds every A anew
        self._plan = plan = plan_for(held.samples.count, {**settings, **names, "traits_per_job": together})
        if kinship is not None:
            keeping = plan.config["samples"] | {"relatives": "keep"}
            population = population.with_pairs(relatives_of(kinship, held.samples), keeping)
        for key, file in held.files.items():
            plan.sources[key] = GenotypeFile([key], file.n_samples, int(held.selected[key].sum()), None, None)
        plan.notes.extend([*doubts, *codings(population, names["traits"])])
        self._data = HeldData(plan, population, add_analyses(plan, population, {}), held.rows)
        if ids := plan.config["scan"]["condition"]:
            self._data.held_conditions = _conditions(ids, held)
        self._blocking = found = blocks_of(held, plan.config)
        if "partition" in plan.config["analyses"]:
            named = zip(found.blocks, marked(annotations, held, found.blocks), strict=True)
            self._blocking = replace(found, blocks=[replace(one, marks=marks_of(one, own)) for one, own in named])
        outlines = {str(number): variants.block for number, variants in enumerate(found.blocks)}
        self._schedule = Schedule(plan, BlockList(outlines, {}, found.notes, found.border_warning, found.warnings))
        self._predictions: dict[str, dict[str, NDArray[np.float32]]] = {}
        self._tables: results.Tables = {name: [] for name in results.COLUMNS}
        for pair in plan.pairs if plan.scans else ():
            pair.warnings.pop("robust", None)  # they are about estimates
        results.add_pairs(plan, self._tables)
        results.add_block_notes(self._schedule, self._tables)

    def regress(self) -> Iterator[pd.DataFrame]:
        """Fit every batch, and yield the coefficients; or, before a scan, keep its predictions."""
        for key, batch in self._plan.batches.items():
            if key in self._schedule.too_wide and self._plan.scans:
                raise InputError(self._schedule.too_wide[key], file="predictions")
            if key in self._schedule.too_wide:
                results.refuse(batch, self._schedule.too_wide[key], self._tables)
            else:
                yield from self._regress(key, batch)

    def _regress(self, key: str, batch: Batch) -> Iterator[pd.DataFrame]:
        plan, schedule, wholes = self._plan, self._schedule, self._blocking.blocks
        analysis, options = BLOCK_ANALYSES[batch.analysis], plan.options(batch.analysis)
        targets, rows = self._data.targets(batch), self._data.rows(plan.sources, batch.sample_set)
        parts, models = schedule.parts(batch.models[0]), [plan.models[model] for model in batch.models]
        blocks = [wholes[int(part.whole)].part(part.places) for part in parts.values()]
        designs = {model.name: self._data.design(model) for model in models}
        probes = {
            model.name: analysis.probes(designs[model.name], wholes, rows)
            for model in models
            if analysis.probes and plan.most_probes(model)
        }
        problems = [schedule.problem(model, block, [key]) for model in batch.models for block in parts]
        with plan.allocate(schedule.gpus(problems)) as held:
            drivers = {
                name: Driver(analysis, options, design, rows, targets.values, held, probes.get(name))
                for name, design in designs.items()
            }
            with closing(fit_blocks(blocks, lambda _: drivers, held)) as fits:
                by_block = ({name: fit for _, name, fit in own} for _, own in groupby(fits, key=lambda item: item[0]))
                fitted = (
                    results.FittedBlock(block, block.chromosome, found, dict.fromkeys(found, held.provenance))
                    for (block, *_), found in zip(parts.values(), by_block, strict=True)
                )
                if analysis.table:
                    results.add_moments(plan, batch, fitted, targets.statistics, self._tables)
                    return
                if "predicted_scale" in options:
                    own_fits = ((one.chromosome, fit) for one in fitted for fit in one.fits.values())
                    self._predictions[key] = dict(
                        self._data.predictions(batch, own_fits, targets, designs[models[0].name])
                    )
                    return
                totals = results.add_fits(batch, fitted, targets.statistics, self._tables)
        for name, own in totals.fits.items() if totals else ():
            for number, (fit, variants) in enumerate(zip(own, blocks, strict=True), 1):
                yield from _coefficients(batch, designs[name], number, variants.labels(), fit)

    def scan(self, genes: Genes) -> Iterator[pd.DataFrame]:
        """Test every variant, and yield the rows of each scan and contrast."""
        plan, data, blocks, models = self._plan, self._data, self._blocking.scan_blocks, dict[str, TraitModel]()
        fits = {key: (design, fit) for key, design, fit in data.null_fits(chain(*plan.scan_batches.values()))}
        for key, scan in plan.scans.items():
            design, fit = fits[scan.tested_by or key]
            if fit.failure:
                reason = f"{scan.trait} × {scan.exposure}: {fit.failure}"
                self._tables["missing"].append(results.which_scan(scan) | {"reason": reason})
            elif not scan.tested_by:
                models[key] = TraitModel.of(data.members(scan.sample_set), design, fit)
        n_weights, runs = {key: plan.scans[key].n_weights for key in models}, dict[str, list[_Run]]()
        rows = data.rows(plan.sources)
        with plan.allocate(int(plan.hardware.on_gpu)) as held:
            for chromosome, alike in groupby(blocks, key=lambda block: block.chromosome if self._predictions else None):
                own_blocks, models_of = list(alike), partial(self._models, models, chromosome)
                for number, run, quality, found in scan_blocks(
                    own_blocks, rows, n_weights, models_of, plan.config, held, rows
                ):
                    variants = own_blocks[number].part(run)
                    info = np.full(len(variants), np.nan)
                    if quality:
                        variants, info = variants.part(np.flatnonzero(quality.passes)), quality.info[quality.passes]
                    labels = variants.labels() if len(info) else {}
                    for key, own in found.items() if len(info) else ():
                        tested = Tested(own, info, plan.scans[key].n_samples, models[key].fit.n_cases)
                        runs.setdefault(key, []).append(_Run(variants, labels, tested))
        if models and not runs:
            raise InputError(NONE_PASSES, file="genotypes")
        for key, scan in plan.scans.items():
            if model := models.get(key := scan.tested_by or key):
                yield from self._tabulated(scan, model, runs[key], genes)
        scanned = filter(None, (block.chromosome for block in blocks))
        self._tables["notes"] += [{"note": warning, "level": "warning"} for warning in genes.warnings(scanned)]

    def _tabulated(self, scan: Scan, model: TraitModel, runs: list["_Run"], genes: Genes) -> Iterator[pd.DataFrame]:
        config, options = self._plan.config, self._plan.config["scan"]
        columns = gwas_ssf.ScanColumns.of(model.design, model.fit, scan.exposure, options["errors"])
        runs = [run._replace(tested=columns.own(run.tested)) for run in runs]
        findings = Findings(columns.design.contrasts, options["lead_p"])
        for run in runs:
            findings.add(run.labels, run.tested)
        stratified = Stratified(model.design, columns.design, model.fit, sandwich=columns.has_sandwich)
        rows, inflation = self._data.rows(self._plan.sources, scan.sample_set), list(findings.inflation())
        linkage = Linkage(lambda number: runs[number].variants, rows, stratified)
        results.add_scan(scan, findings.leads(options, linkage), inflation, genes, self._tables)
        results.add_scan_notes(scan, model.fit.notes, findings.warnings(inflation, config["qc"]), self._tables)
        for term, contrast in enumerate(columns.design.contrasts):
            which = {"trait": scan.trait, "exposure": scan.exposure, "contrast": contrast}
            yield from (
                pd.DataFrame(which | gwas_ssf.as_numbers(run.labels, run.tested, columns, term)) for run in runs
            )

    def _models(self, plain: Mapping[str, TraitModel], chromosome: str | None, keys: list[str]) -> Iterator[TraitModel]:
        for key, scan in ((key, self._plan.scans[key]) for key in keys):
            if scan.predicted_by is None:
                yield plain[key]
                continue
            predictions, batch = self._predictions[scan.predicted_by], self._plan.batches[scan.predicted_by]
            prediction = predictions[name_among(chromosome, predictions)][batch.traits.index(scan.trait)]
            yield TraitModel.of(*self._data.model_among(scan, plain[key].design, None, prediction))

    def frames(self, *names: str, has_results: bool) -> list[pd.DataFrame]:
        """The finished tables. Whatever is missing or doubtful is also raised or warned of, lest it go unread."""
        results.finish(self._plan, self._tables)
        reasons = list(dict.fromkeys(row["reason"] for row in self._tables["missing"]))
        if not (has_results or any(map(self._tables.get, self._plan.own_tables))):
            raise InputError("\n".join(reasons))
        doubts = dict.fromkeys(row["note"] for row in self._tables["notes"] if row["level"] == "warning")
        for message in (*reasons, *doubts):
            warnings.warn(message, stacklevel=4)
        return [results.as_frame(self._tables[name], results.COLUMNS[name]) for name in names]


class _Run(NamedTuple):
    variants: VariantSet
    labels: Labels
    tested: Tested


def _conditions(ids: Sequence[str], held: Held) -> dict[str, Floats]:
    try:
        found = Conditions.read(ids, held.files, held.rows)
    except InputError as error:
        raise error if error.file else InputError(error.cause, file="condition") from None
    return dict(zip(found.names, found.values, strict=True))


def _coefficients(batch: Batch, design: Design, block: int, labels: Labels, fit: BlockFit) -> Iterator[pd.DataFrame]:
    for term, values in fit.coefficients.items():
        ids = design.fixed_names if term == "fixed" else labels["id"]
        columns: Mapping[str, Any] = {
            "trait": np.repeat(batch.traits, len(ids)),
            "exposure": batch.exposure,
            "block": block,
            "term": term,
            "id": np.tile(ids, len(batch.traits)),
            "coefficient": values.T.ravel().astype(float),
            "kept": np.tile(fit.kept[term], len(batch.traits)),
        }
        yield pd.DataFrame(columns)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
