"""Reading the tables and the genotypes' IDs, once, into a plan."""

import json
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gxeflow.analyses.ancestry import Ancestry
from gxeflow.analyses.kinship import FoundPairs
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import join_cohort, load_tables
from gxeflow.cohort.relatives import Relatives
from gxeflow.cohort.selection import RELATED, lowest_kinship, select_samples
from gxeflow.cohort.tables import TableOptions, is_frame, load_table, open_table
from gxeflow.cohort.variables import Variable
from gxeflow.config import Config
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_arrays, read_values, write_values
from gxeflow.files.records import write_record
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
from gxeflow.pipeline import doubts
from gxeflow.pipeline.batches import add_analyses
from gxeflow.pipeline.inputs import Inputs, annotations_key, genes_file, selection_key, store_key
from gxeflow.pipeline.paths import Paths, key_of, table_key
from gxeflow.pipeline.plan import GenotypeFile, Hardware, Plan, computes_kinship, fits_blocks
from gxeflow.pipeline.rules import ANCESTRY, KINSHIP
from gxeflow.pipeline.study_data import Population, StoredData, write_study_data
from gxeflow.threads import in_threads, planning_threads

KIND = "description"


@dataclass(frozen=True)
class Structure:
    """Every genotyped sample's components and cluster. One that the keep and drop lists remove has NaN, and none."""

    components: Floats
    clusters: dict[str, Flags]

    @classmethod
    def of(cls, ancestry: Ancestry, selected: Flags) -> "Structure":
        components, numbers = np.full((len(selected), ancestry.components.shape[1]), np.nan), np.zeros(len(selected))
        components[selected], numbers[selected] = ancestry.components, ancestry.clusters
        return cls(components, {str(number): numbers == number for number in range(1, ancestry.clusters.max() + 1)})


def build_plan(key: str, config: Config, hardware: Hardware, inputs: Inputs, keys: Mapping[Path, str]) -> Plan:
    """The plan and its data are written under the output folder. `keys` are those of the genotype files."""
    paths, options = Paths(Path(config["output"])), TableOptions(**config["tables"])
    names, qc = [*config["traits"], *config["exposures"], *config["covariates"]], config["qc"]
    if qc["regions"]:
        Regions.parse(qc["regions"])  # so that a faulty one is refused before any job starts
    # A reader that is isolated forks, which is safe only while no other thread is at work.
    forks = any(map(is_frame, inputs.tables)) or any(format_of(path).may_crash for path in inputs.companions)
    with ThreadPoolExecutor(1) as pool:
        tables = pool.submit(load_tables, inputs.tables, names, options)
        if forks:
            tables.exception()
        descriptions = _describe_all(inputs, keys, options, paths, 1 if forks else planning_threads())
    listed = Counter(_listed_chromosomes(config))
    known = [*listed, *(name for found in descriptions.values() for name in found.known_chromosomes)]
    autosomes = config["autosomes"] or declared_autosomes(inputs.everything(config)) or evident_autosomes(known)
    lettered = partial(count_by_chromosome, autosomes=autosomes or HUMAN)
    only_scanned = set(inputs.scanned or inputs.genotypes) - set(inputs.genotypes * fits_blocks(config))
    may_lack = {path for path in only_scanned if _has_only_sex_chromosomes(descriptions[path], autosomes or HUMAN)}
    cohort = join_cohort(descriptions, tables.result(), names, options, may_lack)
    population = Population.of(cohort, select_samples(cohort, config["samples"], inputs.kinship))
    variants_key = table_key(Path(config["variants"]).expanduser()) if config["variants"] else None
    warnings = [*cohort.warnings, *doubts.codings(population, config["traits"]), *doubts.formulas(population, config)]
    found_so_far = (warnings, variants_key, lettered(listed), None)
    sources, stores, needed_whole = {}, {}, inputs.genotypes * computes_kinship(config)
    for path, found in descriptions.items():
        files = inputs.companions[path]
        by_region = bool(found.in_place and qc["regions"] and path not in needed_whole and _has_index(path))
        stores[path] = store_key(
            keys[path], found.n_samples, qc, autosomes, in_place=found.in_place, by_region=by_region
        )
        shape = found.n_samples, found.n_variants, found.chromosomes and lettered(found.chromosomes), found.hard_calls
        how = found.in_place, by_region, bool((cohort.rows[path] < 0).any())
        sources[stores[path]] = GenotypeFile(list(map(str, files)), *shape, *how)
    plan = Plan(key, config, hardware, cohort.n_samples, sources, {}, {}, {}, [], *found_so_far)
    plan = replace(plan, selection_key=selection_key(qc), annotations=annotations_key(config), autosomes=autosomes)
    if genes := genes_file(config):
        plan = replace(plan, genes=table_key(genes))
    if inputs.scanned:
        fitted, scanned = ([stores[path] for path in own] for own in (inputs.genotypes, inputs.scanned))
        plan = replace(plan, genotype_stores=fitted, scan_stores=scanned)
    if computes_kinship(config):
        compared = population.set_key(population.selected())
        of_pairs = key_of(list(plan.fitted), variants_key, compared, lowest_kinship(config["samples"]))
        plan = replace(plan, kinship=of_pairs, kinship_set=compared)
    return _completed(plan, population, None, {store: cohort.rows[path] for path, store in stores.items()})


def successor(first: Plan, key: str) -> Plan:
    """The plan that follows once the kinship is known, or else the ancestry.

    It takes the first one's copy of the tables, as the user may have edited them since.
    """
    data, structure = StoredData(first), None
    plan = replace(first, key=key, models={}, batches={}, scans={}, pairs=[], choices=[], parent_summary=first.summary)
    population = data.population()
    if first.awaits_kinship:
        found, places = read_pairs(first), np.flatnonzero(population.selected())
        pairs = Relatives.of(places[found.first], places[found.second], found.kinship)
        plan, population = replace(plan, kinship_parent=first.key), population.with_pairs(pairs, plan.config["samples"])
    else:
        plan, structure = replace(plan, parent=first.key), Structure.of(read_ancestry(first), data.selected())
    return _completed(plan, population, structure, data.rows(plan.sources))


def _completed(plan: Plan, population: Population, structure: Structure | None, rows: Mapping[str, Integers]) -> Plan:
    selected, unrelated = population.selected(), population.unrelated
    qc_set = None if selected.all() else population.set_key(selected)
    plan = replace(plan, qc_set=qc_set, unrelated_set=None if unrelated is None else population.set_key(unrelated))
    if structure := structure or (_stand_ins(plan, selected) if plan.ancestry else None):
        components = dict(zip(plan.components, map(Variable, structure.components.T), strict=True))
        files = {**population.files, **dict.fromkeys(components, "ancestry")}
        population = replace(population, columns={**population.columns, **components}, files=files)
    sample_sets = add_analyses(plan, population, structure.clusters if structure else {})
    analysed, compared = np.logical_or.reduce(list(sample_sets.values())), population.selected(but_for=RELATED)
    plan = replace(plan, survey_set=population.set_key(analysed))
    others = {qc_set: selected, plan.unrelated_set: unrelated, plan.survey_set: analysed, plan.kinship_set: compared}
    sample_sets |= {key: members for key, members in others.items() if key and members is not None}
    write_study_data(plan.paths.cohort(plan.key), population, sample_sets, rows)
    write_record(plan.paths.plan(plan.key), plan)
    return plan


def _listed_chromosomes(config: Config) -> list[str]:
    chromosome = read_variant_table(Path(config["variants"]).expanduser()).chromosome if config["variants"] else None
    return [] if chromosome is None else chromosome.tolist()


def _has_only_sex_chromosomes(description: Description, autosomes: int) -> bool:
    """No file has its autosomes after them."""
    names = description.chromosomes or [description.first_chromosome or ""]
    return all(with_letter(name, autosomes) in AFTER_AUTOSOMES for name in names)


def _has_index(path: Path) -> bool:
    return (reader := open_in_place(path)) is not None and reader.index is not None


def _describe_all(
    inputs: Inputs, keys: Mapping[Path, str], options: TableOptions, paths: Paths, threads: int
) -> dict[Path, Description]:
    """Shapes and sample IDs. They are kept, because an R or text file must be read whole to get them."""

    def described(path: Path) -> Description:
        if reader := open_in_place(path, inputs.sample_files):
            return refuse_empty(reader.describe(), path)
        if format_of(path).module == "bed":  # its lists are read sooner than a copy of them is stored
            return describe(path)
        return _described(path, paths.description(keys[path]))

    each = in_threads(lambda path: guarded(path, partial(described, path)), keys, threads)
    found = dict(zip(keys, each, strict=True))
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


def _stand_ins(plan: Plan, selected: Flags) -> Structure:
    """Noise for the components, and everyone in every cluster, so that no real job can be larger."""
    options, n_samples = plan.config["ancestry"], int(selected.sum())
    for name in ("components", "clusters"):
        if options[name] >= n_samples:
            raise InputError(f"must be less than the {n_samples:,} samples", place=f"key `ancestry.{name}`")
    noise = np.random.default_rng(0).standard_normal((len(selected), options["components"]))
    return Structure(noise, {str(number): selected for number in range(1, options["clusters"] + 1)})


def read_ancestry(plan: Plan) -> Ancestry:
    assert plan.ancestry
    return read_arrays(plan.path(ANCESTRY(plan.ancestry)), Ancestry)


def read_pairs(plan: Plan) -> FoundPairs:
    assert plan.kinship
    return read_arrays(plan.path(KINSHIP(plan.kinship)), FoundPairs)
