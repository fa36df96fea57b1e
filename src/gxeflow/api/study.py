"""A study of arrays: planned as the workflow plans one of files, and run by the same code without any jobs."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gxeflow.analyses import BLOCK_ANALYSES, VARIANCE_ANALYSES
from gxeflow.analyses.driver import Driver, fit_blocks
from gxeflow.analyses.kinship import NONE
from gxeflow.analyses.regression import BlockFit, Design
from gxeflow.analyses.robust.predictions import name_among
from gxeflow.analyses.scan import difference, gwas_ssf
from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.conclusion import Conclusion, TestedRuns
from gxeflow.analyses.scan.findings import effect_rows
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.api.arguments import (
    Annotation,
    Held,
    genotypes_of,
    marked,
    relatives_of,
)
from gxeflow.api.cohort import allow_for_cohort
from gxeflow.api.columns import GivenColumns
from gxeflow.arrays import Flags, Floats
from gxeflow.config import Config, defaults, validate_config
from gxeflow.errors import InputError
from gxeflow.genotypes.annotations import marks_of
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.find_ploidy import with_found_ploidy
from gxeflow.genotypes.genes import Genes
from gxeflow.genotypes.qc import Blocking, Screened, cut_genome, refuse_stray_values, screen
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.selection import Conditions, filter_notes, refuse_formulas
from gxeflow.genotypes.sex import Males
from gxeflow.jobs.predictions import by_chromosome
from gxeflow.jobs.scanning import Prepared, test_blocks
from gxeflow.pipeline import results, sizing
from gxeflow.pipeline.batches import add_analyses, columns_of_scores, sex_of
from gxeflow.pipeline.block_files import BlockList
from gxeflow.pipeline.doubts import IN_PYTHON, refuse_codes
from gxeflow.pipeline.hardware import choose_hardware, require_local_cards
from gxeflow.pipeline.inputs import named_files
from gxeflow.pipeline.keys import UserFile
from gxeflow.pipeline.null_models import NullModels
from gxeflow.pipeline.plan import Batch, Plan, fits_blocks
from gxeflow.pipeline.population import set_key
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.strata import add_strata
from gxeflow.pipeline.study_data import HeldData
from gxeflow.pipeline.summed_fits import FittedBlock
from gxeflow.pipeline.tasks import Balance, CompareStrata, Convert, GenotypeFile, Part, Prediction, ScanTable

# The arguments that have another name than their keys in a config.
ARGUMENTS = {"qc.missing": "max_missing", "scan.genotypes": ""}
NONE_PASSES = "no variant passes `maf` and `max_missing`, and any `info` and `hwe`"
TRAIT_VALUES_AT_ONCE = 1 << 22
Result = TypeVar("Result")


def settings_of(arguments: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Put a function's arguments under the config's keys: those of QC, of the blocks, and of the analysis's section."""

    def taken(name: str) -> dict[str, Any]:
        names = {key: ARGUMENTS.get(f"{name}.{key}", key) for key in defaults().get(name, ())}
        return {key: arguments[own] for key, own in names.items() if own in arguments}

    top = {key: arguments[key] for key in ("block_size", "block_borders", "device") if key in arguments}
    top |= {key: arguments[key] for key in ("prevalence", "trait_types", "derive", "strata") if arguments.get(key)}
    top["tables"] = {key: arguments[key] for key in ("numeric", "visit_column") if key in arguments}
    return top | {name: own for name in ("qc", section) if (own := taken(name))}


def plan_for(n_samples: int, settings: Mapping[str, Any]) -> Plan:
    """Make an empty plan. `settings` are checked as a config is."""
    names = dict.fromkeys(("genotypes", "phenotypes", "traits", "exposures"), "arrays") | {"analyses": "scan"}
    try:
        config: Config = validate_config(names | _plain(settings))
    except InputError as error:
        raise _about_argument(error) from None
    if config["device"] == "cuda":
        require_local_cards()
    return Plan("arrays", config, choose_hardware(config, on_cluster=False), n_samples)


def _about_argument(error: InputError) -> InputError:
    key = str(error.place).removeprefix("key ").strip("`")
    name = key if key.startswith(("scores", "prevalence", "trait_types", "derive")) else key.rpartition(".")[2]
    return InputError(error.cause, file=ARGUMENTS.get(key, name))


def blocks_of(held: Held, config: Config) -> Blocking:
    """Apply QC and cut the blocks, except that a scan of files that have not been read yet applies QC as it goes."""
    screened, n_failed, is_screened = {}, 0, fits_blocks(config)
    for key, file in held.files.items():
        failed = held.selected[key] & file.variants.filtered_out(config["qc"]["filter"])
        rows, selected, n_failed = held.rows[key], held.selected[key] & ~failed, n_failed + int(failed.sum())
        refuse_formulas(file.variants, selected, file.name, "leave it out")
        refuse_stray_values(file)
        if is_screened or (file.moments is not None and "scan" in config["analyses"]):
            screened[key] = screen(
                file, rows, config["qc"], on_all_samples=len(rows) == file.n_samples, selected=selected
            )
        else:
            screened[key] = Screened(file, rows, np.full(len(selected), np.nan), selected, "")
    if not any(one.passes.any() for one in screened.values()):
        raise InputError("; ".join([NONE_PASSES, *filter_notes(n_failed)]), file="genotypes")
    found = cut_genome(screened, config, measure_borders=bool(set(config["analyses"]) & set(VARIANCE_ANALYSES)))
    is_screened |= "scan" in config["analyses"] and all(file.moments is not None for file in held.files.values())
    scan_blocks = [replace(block, is_screened=is_screened) for block in found.scan_blocks]
    return replace(found, scan_blocks=scan_blocks, notes=[*found.notes, *filter_notes(n_failed)])


class ArrayStudy:
    """Gathers the rows of the result tables as `regress` or `scan` goes. `arguments` are those of the function.

    `rows` has the frames of coefficients or variants, for each stratum and, under None, for everyone.
    """

    def __init__(
        self, arguments: Mapping[str, Any], settings: Mapping[str, Any], annotations: Iterable[Annotation] = ()
    ) -> None:
        held, doubts = genotypes_of(arguments["genotypes"], arguments["chromosomes"]), list[str]()
        names = {"exposures": list[str]()} | (given := GivenColumns(arguments, held.samples)).names
        kinship, components = arguments.get("kinship"), arguments.get("components")
        if isinstance(kinship, str) and kinship != NONE:
            raise InputError(f"must be pairs, None or {NONE!r}", file="kinship")
        if components not in (None, 0):
            raise InputError(
                "must be None or 0; for a number of them, add `ancestry`'s to the covariates", file="components"
            )
        samples = {"sex": names.pop("sex", [None])[0], "where": arguments.get("where")}
        settings = (
            {**settings, "scores": {name: name for name in names.pop("scores")}} if "scores" in names else settings
        )
        if kinship is not None:
            samples |= {"kinship": NONE} if isinstance(kinship, str) else {"kinship": "pairs", "relatives": "keep"}
        settings = {**settings, "samples": samples, "ancestry": {"components": components}}
        together = max(32, TRAIT_VALUES_AT_ONCE // held.samples.count)  # each batch of traits builds every A anew
        plan = plan_for(held.samples.count, {**settings, **names, "traits_per_job": together})
        try:
            population = given.population(plan.config, doubts)
        except InputError as error:
            raise _about_argument(error) if error.file == "config" else error from None
        refuse_codes(population, plan.config, IN_PYTHON)
        files = {key: tuple(map(UserFile.of, own)) for key, own in named_files(plan.config) if key != "annotations"}
        plan = replace(
            plan,
            sex=sex_of(population, plan.config),
            score_columns=columns_of_scores(population, plan.config),
            files=files,
        )
        self.sample_index = held.samples.index
        if not (kinship is None or isinstance(kinship, str)):
            population = population.with_pairs(relatives_of(kinship, held.samples), plan.config["samples"])
        for key, file in held.files.items():
            in_memory = Convert(
                tuple(UserFile(str(one), "") for one in (key, *held.companions.get(key, ()))), file.n_samples
            )
            plan.sources[key] = GenotypeFile(key, in_memory, key, int(held.selected[key].sum()))
        plan, population, self._doubts = allow_for_cohort(plan, population, held)
        screened = population.selected()
        self._plan = plan = replace(plan, qc_set=set_key(screened))
        plan.notes.extend(doubts)
        sample_sets = add_analyses(plan, population, {}) | add_strata(plan, population) | {set_key(screened): screened}
        self.data = HeldData(population.columns, population.long, population.relatives, sample_sets, held.rows)
        held = replace(held, files={key: self._with_ploidy(held, key) for key in held.files})
        self._conditions = _conditions(ids, held) if (ids := plan.config["scan"]["condition"]) else {}
        self._blocking = found = blocks_of(
            replace(held, rows={key: own[screened] for key, own in held.rows.items()}), plan.config
        )
        if "partition" in plan.config["analyses"]:
            named = zip(found.blocks, marked(annotations, held, found.blocks), strict=True)
            self._blocking = replace(found, blocks=[replace(one, marks=marks_of(one, own)) for one, own in named])
        fitted, scanned = (
            {str(at): one.block for at, one in enumerate(own)} for own in (found.blocks, found.scan_blocks)
        )
        self.schedule = Schedule(plan, BlockList(fitted, scanned, found.notes, found.border_warning, found.warnings))
        self._penalties: dict[Balance, list[Floats]] = {}
        self._predictions: dict[Prediction, dict[str, NDArray[np.float32]]] = {}
        self.rows, self.tables = dict[str | None, list[pd.DataFrame]](), dict[str | None, results.Tables]()
        self.differences: list[pd.DataFrame] = []
        for stratum, view in self.schedule.views.items():
            self.rows[stratum], self.tables[stratum] = [], {name: [] for name in results.COLUMNS}
            for pair in view.plan.pairs if plan.scans else ():
                pair.warnings.pop("robust", None)  # they are about estimates
            results.add_pairs(view.plan, self.tables[stratum])
            results.add_block_notes(view, self.tables[stratum])

    @property
    def blocks_to_test(self) -> list[VariantSet]:
        return self._blocking.scan_blocks

    @property
    def strata(self) -> list[str]:
        """Those that have any result."""
        return [name for name in self.rows if name and self._has_results(name)]

    def _has_results(self, stratum: str | None) -> bool:
        return bool(self.rows[stratum] or any(map(self.tables[stratum].get, self._plan.own_tables)))

    def _with_ploidy(self, held: Held, key: str) -> Genotypes:
        file, stated = held.files[key], partial(self.data.stated_sexes, self._plan.sources[key], self._plan.sex)
        return with_found_ploidy(file, [(0, file.variants)], stated, lambda _: ~held.selected[key])

    def regress(self) -> None:
        """Fit every batch, and keep the coefficients; or, before a scan, keep its predictions."""
        for key, batch in self._plan.batches.items():
            if key in self.schedule.regressions.too_wide and self._plan.scans:
                raise InputError(self.schedule.regressions.too_wide[key], file="predictions")
            if key in self.schedule.regressions.too_wide:
                results.refuse(batch, self.schedule.regressions.too_wide[key], self.tables[batch.stratum])
            else:
                self.rows[batch.stratum] += self._regress(key, batch)

    def _regress(self, key: str, batch: Batch) -> Iterator[pd.DataFrame]:
        plan, fits, wholes = self._plan, self.schedule.regressions.fits[key], self._blocking.blocks
        analysis, options = BLOCK_ANALYSES[batch.analysis], batch.prepared.options.values
        targets, parts = self.data.targets(batch.prepared), fits[0].blocks.parts
        rows = self.data.rows(plan.sources.values(), batch.prepared.predictors.samples)
        blocks, models = (
            [wholes[int(part.whole)].part(part.places) for part in parts],
            [one.fitting.model for one in fits],
        )
        designs = {model.name: self.data.design(model) for model in models}
        probes = {
            model.name: analysis.probes(designs[model.name], wholes, rows)
            for model in models
            if analysis.probes and plan.most_probes(model) and "predicted_scale" not in options
        }
        problems = (sizing.problem(model, part, [batch.prepared]) for model in models for part in parts)
        with plan.hardware.allocate(plan.hardware.gpus_for(problems)) as held:
            if balance := fits[0].fitting.balance:
                if balance not in self._penalties:
                    self._penalties[balance] = self.data.balanced(balance, blocks, held)
                blocks = [
                    replace(one, penalties=own) for one, own in zip(blocks, self._penalties[balance], strict=True)
                ]
            drivers = {
                name: Driver(analysis, options, design, rows, targets.values, held, probes.get(name))
                for name, design in designs.items()
            }
            with closing(fit_blocks(blocks, lambda _: drivers, held)) as made:
                by_block = ({name: fit for _, name, fit in own} for _, own in groupby(made, key=lambda item: item[0]))
                fitted = (
                    FittedBlock(part.block, part.block.chromosome, found, dict.fromkeys(found, held.provenance))
                    for part, found in zip(parts, by_block, strict=True)
                )
                if analysis.table:
                    results.add_moments(plan, batch, fitted, targets.statistics, self.tables[batch.stratum])
                    return
                if "predicted_scale" in options:
                    own_fits = ((one.chromosome, fit) for one in fitted for fit in one.fits.values())
                    for name, values in by_chromosome(self.data, batch.prepared, own_fits, targets, *designs.values()):
                        for trait, row in zip(batch.prepared.traits, values, strict=True):
                            self._predictions.setdefault(Prediction.of(fits[0], trait), {})[name] = row
                    return
                totals = results.add_fits(batch, fitted, targets.statistics, self.tables[batch.stratum])
        for name, own in totals.fits.items() if totals else ():
            for number, (fit, variants) in enumerate(zip(own, blocks, strict=True), 1):
                yield from _coefficients(batch, designs[name], number, variants.labels(), fit)

    def scan(self, genes: Genes) -> None:
        """Test every variant, and keep the rows of each scan and contrast."""
        schedule, models, designs, fits = self.schedule, NullModels(self.data, self._conditions), {}, {}
        for null, design, fit in models.fits(dict.fromkeys(schedule.scans.nulls)):
            designs[null], fits[null] = design, fit
        sound = []
        for table in schedule.scans.tables:
            if failure := fits[table.tests.null].failure:
                reason = f"{table.trait} × {table.exposure}: {failure}"
                self.tables[table.stratum]["missing"].append(results.which_scan(table) | {"reason": reason})
            else:
                sound.append(table)
        blocks = dict(zip(schedule.scan_blocks.parts, self._blocking.scan_blocks, strict=True))
        males = cache(lambda task: self.data.males(task, [blocks[part] for part in task.blocks.parts]))
        prepared = Prepared(models, designs.__getitem__, fits.__getitem__, self._prediction, males)
        found, passing = {table.tests: list[ScanResults]() for table in sound}, dict[Part, Flags]()
        with self._plan.hardware.allocate() as held:
            for block in test_blocks(list(found), blocks, prepared, held) if found else ():
                for tests in block.results:
                    passing[block.part], own = block.of(tests)
                    found[tests].append(own)
        kept = {part: blocks[part].part(np.flatnonzero(passes)) for part, passes in passing.items() if passes.any()}
        if found and not kept:
            raise InputError(NONE_PASSES, file="genotypes")
        variants = list(kept.values())
        labels = [one.labels() for one in variants]
        for table in sound:
            null, runs = table.tests.null, list(zip(labels, filter(len, found[table.tests]), strict=True))
            tested = TestedRuns(len(runs), runs.__getitem__, variants.__getitem__)
            conclusion = Conclusion(
                models.model(null, designs[null], fits[null]), table.exposure, table.options.values, tested
            )
            self.rows[table.stratum] += self._tabulated(
                table, conclusion, models.trait(null), males(table.males) if table.males else None, genes
            )
            results.add_scan_notes(table, [*fits[null].notes, *conclusion.notes], [], self.tables[table.stratum])
        for task in (task for task in schedule.scans.comparisons if set(task.tables) <= set(sound)):
            self.differences += _differences(task, labels, [list(filter(len, found[one.tests])) for one in task.tables])
        scanned = filter(None, (block.chromosome for block in blocks.values()))
        self.tables[None]["notes"] += [{"note": warning, "level": "warning"} for warning in genes.warnings(scanned)]

    def _prediction(self, prediction: Prediction, chromosome: str | None) -> NDArray[np.float32]:
        return self._predictions[prediction][name_among(chromosome, self._predictions[prediction])]

    def _tabulated(
        self, table: ScanTable, conclusion: Conclusion, trait: Floats, males: Males | None, genes: Genes
    ) -> Iterator[pd.DataFrame]:
        own = list[tuple[Labels, ScanResults]]()
        conclusion.gather(lambda _, labels, tested: own.append((labels, tested)))
        rows = self.data.rows(self._plan.sources.values(), table.tests.null.predictors.samples)
        leads = conclusion.leads(rows, trait, males, with_regions=False)
        results.add_scan(table, leads, conclusion.findings.inflation(), genes, self.tables[table.stratum])
        self.tables[table.stratum]["lead_effects"] += effect_rows(table.trait, table.exposure, leads)
        doubts = conclusion.findings.warnings(table.tests.qc.values)
        results.add_scan_notes(table, [], doubts, self.tables[table.stratum])
        for term, contrast in enumerate(conclusion.layout.contrasts):
            which = {"trait": table.trait, "exposure": table.exposure, "contrast": contrast}
            yield from (pd.DataFrame(which | gwas_ssf.as_numbers(conclusion.columns, *run, term)) for run in own)

    def frames(self, stratum: str | None, *names: str) -> dict[str, pd.DataFrame]:
        """Give the finished tables. Whatever is missing or doubtful is also raised or warned of."""
        tables = self.tables[stratum]
        for name in () if stratum else (name for name in self.rows if name and not self._has_results(name)):
            tables["missing"] += results.missing_in(name, self.tables[name])
        results.finish(self.schedule.views[stratum].plan, tables, self._doubts)
        reasons = list(dict.fromkeys(row["reason"] for row in tables["missing"]))
        if not self._has_results(stratum):
            raise InputError("\n".join(reasons))
        doubts = dict.fromkeys(row["note"] for row in tables["notes"] if row["level"] == "warning")
        for message in (*reasons, *doubts):
            warnings.warn(f"{stratum}: {message}" if stratum else message, stacklevel=6)
        return {name: results.as_frame(tables[name], results.COLUMNS[name]) for name in names}

    def result(self, make: Callable[[str | None], Result]) -> Result:
        """Make everyone's result, with that of each stratum in its `strata`."""
        found = make(None)
        found.strata.update(zip(self.strata, map(make, self.strata), strict=True))  # type: ignore[attr-defined]
        return found


def _differences(
    task: CompareStrata, labels: Sequence[Labels], runs: Sequence[Sequence[ScanResults]]
) -> Iterator[pd.DataFrame]:
    first, columns = task.tables[0], difference.columns_of(task.levels)
    for own, *both in zip(labels, *runs, strict=True):
        found = difference.compared(*map(first.own_part, both))
        for term, contrast in enumerate(task.contrasts):
            which = {"column": task.column, "trait": first.trait, "exposure": first.exposure}
            numbers = gwas_ssf.as_numbers(columns, own, found, term, first=())
            yield pd.DataFrame(which | {"contrast": contrast or None} | numbers)[found.withheld == Withheld.NO]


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
