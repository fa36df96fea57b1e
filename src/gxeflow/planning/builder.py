"""Reading the tables and the genotypes' IDs, once, into a plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gxeflow.config import Config
from gxeflow.io.cohort import load_cohort
from gxeflow.io.genotypes import companion_files
from gxeflow.io.tables.options import TableOptions
from gxeflow.io.variant_table import read_variant_table
from gxeflow.io.variants import count_by_chromosome
from gxeflow.model.arrays import Flags, Integers
from gxeflow.model.covariates import Variable
from gxeflow.planning.ancestry import Structure, read_ancestry, stand_ins
from gxeflow.planning.batches import add_analyses
from gxeflow.planning.codings import doubtful_codings
from gxeflow.planning.descriptions import describe_all
from gxeflow.planning.inputs import table_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Hardware, Plan, Source
from gxeflow.planning.population import Population
from gxeflow.planning.records import write_record
from gxeflow.planning.selection import select_samples
from gxeflow.planning.study_data import StudyData, write_study_data


def build_plan(
    key: str, config: Config, hardware: Hardware, genotypes: Mapping[Path, str], tables: Sequence[Path]
) -> Plan:
    """`genotypes` gives each file's key. The plan and its data are written under the output folder."""
    paths, options = Paths(Path(config["output"])), TableOptions(**config["tables"])
    descriptions = describe_all(genotypes, tables[0], options, paths)
    cohort = load_cohort(
        descriptions, tables, [*config["traits"], *config["exposures"], *config["covariates"]], options
    )
    selection = select_samples(cohort, config["samples"])
    population = Population.of(cohort, selection)
    selected = np.logical_and.reduce([np.ones(cohort.n_samples, dtype=bool), *selection.values()])
    qc_set = None if selected.all() else population.set_key(selected)
    variants_key = table_key(Path(config["variants"]).expanduser()) if config["variants"] else None
    listed = count_by_chromosome(Counter(_listed_chromosomes(config))) if config["variants"] else {}
    warnings = [*cohort.warnings, *doubtful_codings(population, config["traits"])]
    found_so_far = (warnings, variants_key, listed, qc_set)
    plan = Plan(key, config, hardware, cohort.n_samples, {}, {}, {}, {}, [], *found_so_far)
    rows = {}
    for path, found in descriptions.items():
        store = key_of(genotypes[path], found.n_samples)
        files = list(map(str, companion_files(path)))
        plan.sources[store] = Source(files, found.n_samples, found.n_variants, found.chromosomes, found.hard_calls)
        rows[store] = cohort.rows[path]
    return _completed(plan, population, stand_ins(plan, selected) if plan.ancestry else None, selected, rows)


def plan_with_ancestry(first: Plan, key: str) -> Plan:
    """It is made from the first plan's copy of the tables, which may have been edited since."""
    data, ancestry = StudyData(first), read_ancestry(first)
    selected = data.selected()
    plan = replace(
        first, key=key, models={}, batches={}, scans={}, pairs=[], parent=first.key, parent_summary=first.summary
    )
    found = Structure.of(ancestry, selected)
    return _completed(plan, data.population(), found, selected, {store: data.rows(store) for store in plan.sources})


def _completed(
    plan: Plan, population: Population, structure: Structure | None, selected: Flags, rows: Mapping[str, Integers]
) -> Plan:
    if structure:
        components = dict(zip(plan.components, map(Variable, structure.components.T), strict=True))
        files = {**population.files, **dict.fromkeys(components, "ancestry")}
        population = replace(population, columns={**population.columns, **components}, files=files)
    sample_sets = add_analyses(plan, population, structure.clusters if structure else {})
    if plan.qc_set:
        sample_sets[plan.qc_set] = selected
    write_study_data(plan.paths.cohort(plan.key), population, sample_sets, rows)
    write_record(plan.paths.plan(plan.key), plan)
    return plan


def _listed_chromosomes(config: Config) -> list[str]:
    chromosome = read_variant_table(Path(config["variants"]).expanduser()).chromosome
    return [] if chromosome is None else chromosome.tolist()
