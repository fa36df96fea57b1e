"""Reading the tables and the genotypes' IDs, once, into a plan."""

import json
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from gxeflow.analyses.ancestry import Ancestry
from gxeflow.analyses.kinship import FoundPairs, Impression
from gxeflow.arrays import Flags, Integers
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import join_cohort, load_tables
from gxeflow.cohort.selection import RELATED, select_samples
from gxeflow.cohort.tables import TableOptions, is_frame, load_table, open_table
from gxeflow.config import Config
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_arrays, read_values, write_values
from gxeflow.files.records import read_record, write_record
from gxeflow.genotypes.formats import (
    Description,
    declared_autosomes,
    describe,
    format_of,
    guarded,
    open_in_place,
    refuse_empty,
)
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variant_table import read_variant_table
from gxeflow.genotypes.variants import AFTER_AUTOSOMES, HUMAN, count_by_chromosome, evident_autosomes, with_letter
from gxeflow.pipeline import cohort_findings, doubts
from gxeflow.pipeline.batches import add_analyses, columns_of_scores, sex_of
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.inputs import Inputs, description_key
from gxeflow.pipeline.keys import Settings, code_digest, digest
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.plan import RUN_KEYS, SCAN_RUN_KEYS, Plan, computes_kinship, fits_blocks
from gxeflow.pipeline.population import Population, read_population, set_key, write_population
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.strata import add_strata
from gxeflow.pipeline.study_columns import StudyColumns, finite
from gxeflow.pipeline.study_data import StoredData
from gxeflow.pipeline.tasks import Convert, GenotypeFile, Values
from gxeflow.pipeline.trait_types import with_checked_traits
from gxeflow.threads import in_threads, planning_threads

KIND = "description"


def build_plan(key: str, config: Config, hardware: Hardware, inputs: Inputs) -> Plan:
    """Make a study's first plan, and write it and its data under the output folder."""
    paths, options = Paths(Path(config["output"])), TableOptions(**config["tables"])
    study_columns, qc = StudyColumns(config), config["qc"]
    if qc["regions"]:
        Regions.parse(qc["regions"])  # so that a faulty one is refused before any job starts
    # A reader that is isolated forks, which is safe only while no other thread is at work.
    forks = any(map(is_frame, inputs.tables)) or any(format_of(path).may_crash for path in inputs.companions)
    with ThreadPoolExecutor(1) as pool:
        tables = pool.submit(load_tables, inputs.tables, study_columns.read, options, config["derive"])
        if forks:
            tables.exception()
        descriptions = _describe_all(inputs, options, paths, 1 if forks else planning_threads())
    listed = Counter(_listed_chromosomes(config))
    known = [*listed, *(name for found in descriptions.values() for name in found.known_chromosomes)]
    everything = [file.path for file in inputs.states]
    autosomes = config["autosomes"] or declared_autosomes(everything) or evident_autosomes(known)
    lettered = partial(count_by_chromosome, autosomes=autosomes or HUMAN)
    only_scanned = set(inputs.scanned or inputs.genotypes) - set(inputs.genotypes if fits_blocks(config) else ())
    may_lack = {path for path in only_scanned if _has_only_sex_chromosomes(descriptions[path], autosomes or HUMAN)}
    cohort = join_cohort(descriptions, tables.result(), list(study_columns.read), options, may_lack)
    population, meets_where = study_columns(Population.of(cohort))
    population = population.selecting(select_samples(cohort, config["samples"], inputs.kinship, meets_where))
    population = with_checked_traits(finite(population, config), config)
    doubts.refuse_codes(population, config, doubts.IN_A_CONFIG)
    sources, rows, needed_whole = {}, {}, inputs.genotypes if computes_kinship(config) else []
    for path, found in descriptions.items():
        convert = Convert(inputs.companions[path], found.n_samples, found.in_place, reading=format_of(path).reading)
        if found.in_place and qc["regions"] and path not in needed_whole and _has_index(path):
            regions = Settings({"regions": qc["regions"]}, inputs.named["qc.regions"])
            convert = replace(convert, regions=regions, autosomes=autosomes, reading=convert.reading + Regions.READING)
        own, shape = cohort.rows[path], (found.n_variants, found.chromosomes and lettered(found.chromosomes))
        sources[path] = GenotypeFile(convert.key, convert, digest(own), *shape, found.hard_calls, bool((own < 0).any()))
        rows[sources[path].rows] = own
    plan = Plan(
        key,
        config,
        hardware,
        cohort.n_samples,
        awaits_kinship=computes_kinship(config),
        awaits_ancestry=bool(config["ancestry"]["components"]),
        n_components=config["ancestry"]["components"] or 0,
        inputs=list(map(str, everything)),
        files=inputs.named,
        sources={source.name: source for source in sources.values()},
        fitted_names=[sources[path].name for path in inputs.genotypes] if inputs.scanned or inputs.of_sets else None,
        set_names=[sources[path].name for path in inputs.of_sets] or None,
        score_columns=columns_of_scores(population, config),
        scanned_names=[sources[path].name for path in inputs.scanned] or None,
        listed_chromosomes=lettered(listed),
        autosomes=autosomes,
        sex=sex_of(population, config),
        kinship_set=set_key(population.selected()) if computes_kinship(config) else None,
        notes=cohort.warnings,
    )
    plan = replace(plan, awaits_look=plan.may_find_relatives or plan.may_find_structure)
    doubts.refuse_formulas(plan, population, str(next(iter(descriptions))))
    return _completed(replace(plan, study=_study_key(plan, population)), population, {}, rows)


def _study_key(plan: Plan, population: Population) -> str:
    """Hash everything that the rest of the study follows from, but for where and how it is run."""
    config = {name: value for name, value in sorted(plan.config.items()) if name not in RUN_KEYS}
    config["scan"] = plan.settings("scan", without=SCAN_RUN_KEYS)
    known = {one.name: getattr(plan, one.name) for one in fields(plan) if one.name not in ("key", "hardware")}
    return digest(code_digest(), known | {"config": config}, population)


def successor(first: Plan, key: str) -> Plan:
    """Make the plan that follows once the look is taken, or else the kinship is known, or else the ancestry.

    It takes the first one's copy of the tables, as the user may have edited them since.
    """
    plan, clusters = replace(first, key=key, earlier=[*first.earlier, first.key]), dict[str, Flags]()
    if first.awaits_look and first.look:
        seen = read_record(first.paths.of(first.look.impression), Impression)
        plan = cohort_findings.after_looking(plan, read_population(first, with_columns=False), seen)
        write_record(plan.paths.plan(key), plan := replace(plan, cohort_key=first.key))
        return plan
    population, sources = read_population(first), first.sources.values()
    plan = replace(
        plan, models={}, batches={}, scans=[], beyond=[], pairs=[], choices=[], strata={}, comparisons=[], cohort_key=""
    )
    if first.awaits_kinship and first.kinship:
        pairs = read_arrays(first.paths.of(first.kinship.pairs), FoundPairs)
        plan, population = cohort_findings.with_pairs(plan, population, pairs)
    elif task := Schedule(first).ancestry:
        found = read_arrays(first.paths.of(task.components), Ancestry)
        plan, population = cohort_findings.with_components(plan, population, found)
        numbers = np.zeros(plan.n_samples)
        numbers[population.selected()] = found.clusters
        clusters = {str(number): numbers == number for number in range(1, found.clusters.max() + 1)}
    rows = StoredData(first.cohort).rows(sources)
    return _completed(plan, population, clusters, {source.rows: rows[source.name] for source in sources})


def _completed(plan: Plan, population: Population, clusters: Mapping[str, Flags], rows: Mapping[str, Integers]) -> Plan:
    selected, unrelated = population.selected(), population.unrelated
    qc_set = None if selected.all() else set_key(selected)
    plan = replace(plan, qc_set=qc_set, unrelated_set=None if unrelated is None else set_key(unrelated))
    if plan.awaits_ancestry and not plan.finds_structure:
        population, clusters = _stand_ins(plan, population)
    spanned = tuple(Values(name, digest(population.columns[name])) for name in plan.spanning)
    plan = replace(plan, notes=list(plan.notes), spanned=spanned)  # a copy, since the analyses add to it
    sample_sets = add_analyses(plan, population, clusters) | add_strata(plan, population)
    analysed = np.logical_or.reduce([sample_sets[key] for key in plan.sample_sets])
    compared = population.selected(but_for=RELATED)
    plan = replace(plan, survey_set=set_key(analysed))
    others = {qc_set: selected, plan.unrelated_set: unrelated, plan.survey_set: analysed, set_key(compared): compared}
    sample_sets |= {key: members for key, members in others.items() if key and members is not None}
    write_population(plan.cohort, population, sample_sets, rows)
    write_record(plan.paths.plan(plan.key), plan)
    return plan


def _listed_chromosomes(config: Config) -> list[str]:
    chromosome = read_variant_table(Path(config["variants"]).expanduser()).chromosome if config["variants"] else None
    return [] if chromosome is None else chromosome.tolist()


def _has_only_sex_chromosomes(description: Description, autosomes: int) -> bool:
    """A file that begins with one has no others, since no file has its autosomes after them."""
    names = description.chromosomes or [description.first_chromosome or ""]
    return all(with_letter(name, autosomes) in AFTER_AUTOSOMES for name in names)


def _has_index(path: Path) -> bool:
    return (reader := open_in_place(path)) is not None and reader.index is not None


def _describe_all(inputs: Inputs, options: TableOptions, paths: Paths, threads: int) -> dict[Path, Description]:
    """Find the files' shapes and sample IDs. They are kept, because an R or text file must be read whole."""

    def described(path: Path) -> Description:
        if reader := open_in_place(path, inputs.sample_files):
            return refuse_empty(reader.describe(), path)
        if format_of(path).module == "bed":  # its lists are read sooner than a copy of them is stored
            return describe(path)
        return _described(path, paths.description(description_key(inputs.companions[path])))

    each = in_threads(lambda path: guarded(path, partial(described, path)), inputs.companions, threads)
    found = dict(zip(inputs.companions, each, strict=True))
    unnamed = [path for path, description in found.items() if description.samples is None and not description.in_place]
    if unnamed:
        # A matrix without IDs may be stored either way round, and only the table's length tells which.
        n_rows = len(load_table(open_table(inputs.tables[0], options), [], options).rows)
        for path in unnamed:
            if found[path].n_samples != n_rows == found[path].n_variants:
                found[path] = describe(path, n_samples=n_rows)
    return found


def _described(path: Path, kept: Path) -> Description:
    if kept.exists():
        with open_file(kept, KIND) as file:
            ids = {name: read_values(values) for name, values in file.items()}
            return Description(samples=SampleIds(**ids) if ids else None, **json.loads(file.attrs["shape"]))
    description = describe(path)
    with create_file(kept, KIND, {"source": str(path)}) as file:
        file.attrs["shape"] = json.dumps({key: item for key, item in vars(description).items() if key != "samples"})
        for name, values in vars(description.samples).items() if description.samples else ():
            if values is not None:
                write_values(file, name, values)
    return description


def _stand_ins(plan: Plan, population: Population) -> tuple[Population, dict[str, Flags]]:
    """Take noise for the components, and put nearly all in every cluster, so that no real job is larger."""
    options, n_samples = plan.config["ancestry"], int((selected := population.selected()).sum())
    for name in ("components", "clusters"):
        if options[name] >= n_samples:
            raise InputError(f"must be less than the {n_samples:,} samples", place=f"key `ancestry.{name}`")
    noise = np.random.default_rng(0).standard_normal((n_samples, options["components"]))
    population = cohort_findings.with_components(
        plan, population, Ancestry(noise, np.empty(0), np.empty(0, int), 0, [])
    )[1]
    # Each lacks another sample, or they would all share their jobs.
    places = np.cumsum(selected)
    return population, {str(at): selected & (places != at) for at in range(1, options["clusters"] + 1)}
