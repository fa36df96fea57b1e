"""Reading the tables and the genotypes' IDs, once, into a plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gxeflow.config import Config
from gxeflow.errors import GxeflowError
from gxeflow.io.cohort import load_cohort
from gxeflow.io.genotypes import companion_files
from gxeflow.io.tables.options import TableOptions
from gxeflow.io.variant_table import read_variant_table
from gxeflow.io.variants import count_by_chromosome
from gxeflow.model.registry import BLOCK_ANALYSES
from gxeflow.planning.descriptions import describe_all
from gxeflow.planning.inputs import table_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Batch, Hardware, Model, Plan, Source
from gxeflow.planning.records import write_record
from gxeflow.planning.sample_sets import Group, form_groups, sample_set_keys, variables_of
from gxeflow.planning.scans import add_scans, group_scans
from gxeflow.planning.selection import select_samples
from gxeflow.planning.study_data import write_study_data


def build_plan(
    key: str, config: Config, hardware: Hardware, genotypes: Mapping[Path, str], tables: Sequence[Path]
) -> Plan:
    """`genotypes` gives each file's key. The plan and its data are written under the output folder."""
    paths, options = Paths(Path(config["output"])), TableOptions(**config["tables"])
    descriptions = describe_all(genotypes, tables[0], options, paths)
    cohort = load_cohort(
        descriptions, tables, [*config["traits"], *config["exposures"], *config["covariates"]], options
    )
    selection, sample_sets, qc_set = select_samples(cohort, config["samples"]), {}, None
    if not (selected := np.logical_and.reduce([np.ones(cohort.n_samples, dtype=bool), *selection.values()])).all():
        qc_set = sample_set_keys(cohort)(selected)
        sample_sets[qc_set] = selected
    variants_key = table_key(Path(config["variants"]).expanduser()) if config["variants"] else None
    listed = count_by_chromosome(Counter(_listed_chromosomes(config))) if config["variants"] else {}
    found_so_far = (cohort.warnings, variants_key, listed, qc_set)
    plan = Plan(key, config, hardware, cohort.n_samples, {}, {}, {}, {}, [], *found_so_far)
    rows = {}
    for path, found in descriptions.items():
        store = key_of(genotypes[path], found.n_samples)
        files = list(map(str, companion_files(path)))
        plan.sources[store] = Source(files, found.n_samples, found.n_variants, found.chromosomes, found.hard_calls)
        rows[store] = cohort.rows[path]

    for group in form_groups(cohort, config, selection):
        plan.pairs.extend(group.pairs)
        if group.traits:
            sample_sets[group.sample_set] = group.members
            _add_batches(plan, group)
    if not plan.batches and not plan.scans:
        raise GxeflowError("\n".join(dict.fromkeys(str(pair.refusal) for pair in plan.pairs)))
    group_scans(plan)
    plan.pairs.sort(key=lambda pair: (config["traits"].index(pair.trait), config["exposures"].index(pair.exposure)))
    write_study_data(paths.cohort(key), variables_of(cohort), sample_sets, rows)
    write_record(paths.plan(key), plan)
    return plan


def _listed_chromosomes(config: Config) -> list[str]:
    chromosome = read_variant_table(Path(config["variants"]).expanduser()).chromosome
    return [] if chromosome is None else chromosome.tolist()


def _add_batches(plan: Plan, group: Group) -> None:
    context, names, size = group.context, list(group.traits), plan.config["traits_per_job"]
    assert context is not None
    n_samples = len(context.exposure)
    exposure = key_of(context.exposure_name, context.exposure)
    covariates = key_of(context.covariates.names, context.covariates.values)
    if "scan" in plan.config["analyses"]:
        add_scans(
            plan, group, key_of(group.sample_set, exposure, context.exposure_levels, context.binary_labels, covariates)
        )
    for analysis in plan.config["analyses"]:
        if analysis not in BLOCK_ANALYSES or context.exposure_levels:
            continue
        models = []
        for shape in BLOCK_ANALYSES[analysis].shapes(context, plan.options(analysis)):
            used = (shape.uses_exposure and exposure, shape.uses_covariates and covariates, shape.options)
            models.append(key_of(analysis, shape.name, group.sample_set, *used))
            sizes = (n_samples, shape.columns_per_variant, shape.fixed_columns, shape.sorts_values)
            plan.models[models[-1]] = Model(analysis, shape.name, group.sample_set, context.exposure_name, *sizes)
        for start in range(0, len(names), size):
            traits = names[start : start + size]
            key = key_of(models, exposure, covariates, traits, [group.traits[name] for name in traits])
            plan.batches[key] = Batch(analysis, context.exposure_name, traits, group.sample_set, n_samples, models)
