"""From the fits and the scans' summaries to the result tables and `coefficients.h5`."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

import h5py
import numpy as np

from gxeflow import __version__
from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.ancestry import ancestry_table
from gxeflow.analyses.kinship import Survey, kinship_table
from gxeflow.analyses.regression import BlockFit, Design, Targets
from gxeflow.arrays import Integers
from gxeflow.errors import GxeflowError
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import create_file, read_arrays, read_provenance, write_values
from gxeflow.files.records import read_record, write_record
from gxeflow.files.tsv import Row, write_tsv
from gxeflow.genotypes.blocks import LABELS
from gxeflow.jobs.follow_up import read_genes
from gxeflow.jobs.genotypes import read_labels
from gxeflow.pipeline.builder import read_ancestry, read_pairs
from gxeflow.pipeline.output_folder import Provenance, cause_among, recorded_failures, replace_published
from gxeflow.pipeline.ownership import is_own, refuse_to_replace
from gxeflow.pipeline.paths import TABLES
from gxeflow.pipeline.plan import Batch, Plan
from gxeflow.pipeline.results import (
    COLUMNS,
    FittedBlock,
    Tables,
    add_block_notes,
    add_fits,
    add_moments,
    add_pairs,
    add_scan,
    add_scan_notes,
    add_survey,
    finish,
    refuse,
    traits_of,
    which_scan,
)
from gxeflow.pipeline.rules import DESIGN_MODEL, DESIGN_TRAITS, SCAN_TABLE, SOLVE, SUMMARIZE, SURVEY
from gxeflow.pipeline.scan_files import ScanSummary, publish
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.pipeline.summed_fits import SummedFits, stored_stretches, summed_path, unpack
from gxeflow.wording import EVERYONE, counted

LIBRARIES = ("snakemake", "torch", "numpy", "scipy", "numba", "h5py", "pandas")
EMULATION_NOTE = "GXEFLOW_EMULATE_GPUS was on: CPU shards stood in for the GPUs"
KIND = "coefficients"


def summarize(plan: Plan) -> None:
    if missing := write_results(plan):
        raise GxeflowError("\n".join(dict.fromkeys(row["reason"] for row in missing)))
    write_text(plan.path(SUMMARIZE()), "")


def write_results(plan: Plan) -> list[Row]:
    """Write the tables from whatever is finished, and return the rows of `missing.tsv`.

    If nothing is finished, there are no tables: those of other inputs must not pass for this run's.
    """
    paths = plan.paths
    refuse_to_replace(plan.results)
    for marker in plan.path(SUMMARIZE()).parent.glob("*.done"):
        marker.unlink(missing_ok=True)
    paths.report.unlink(missing_ok=True)
    replace_published(paths, paths.figures, [])
    tables: Tables = {name: [] for name in COLUMNS}
    summaries: dict[str, ScanSummary] = {}
    add_pairs(plan, tables)
    if (schedule := Schedule(plan)).has_blocks and not plan.is_provisional:
        add_block_notes(schedule, tables)
        failures = recorded_failures(plan)
        with create_file(paths.coefficients, KIND, {"config": plan.config}) as file:
            _write_variants(file, schedule)
            for key in plan.batches:
                _add_batch(schedule, key, failures, tables, file)
        summaries = _add_scans(schedule, failures, tables)
    publish(plan, summaries)
    if any(row["gpus_emulated"] for row in tables["blocks"]) or any(summary.emulated for summary in summaries.values()):
        tables["notes"].append({"note": EMULATION_NOTE})
    _remove_own_tables(plan)
    if tables["blocks"] or summaries or any(map(tables.get, plan.own_tables)):
        _write_ancestry(plan, tables)
        _write_kinship(plan, tables)
        if plan.survey and plan.path(SURVEY(plan.survey)).exists():
            add_survey(read_record(plan.path(SURVEY(plan.survey)), Survey), tables)
        finish(plan, tables)
        for name, rows in tables.items():
            if name in (*TABLES, *plan.own_tables):
                write_tsv(paths.table(name), COLUMNS[name], rows)
        inputs = [file for source in plan.sources.values() for file in source.files]
        write_record(paths.provenance, Provenance(plan.config, inputs, library_versions()))
    else:
        for path in paths.results:
            path.unlink(missing_ok=True)
    return tables["missing"]


def _remove_own_tables(plan: Plan) -> None:
    """Those of the last run's analyses. A file of such a name in a study that never had them is the user's."""
    if plan.paths.provenance.exists():
        earlier = read_record(plan.paths.provenance, Provenance).config["analyses"]
        for table in filter(None, (BLOCK_ANALYSES[name].table for name in earlier if name in BLOCK_ANALYSES)):
            if is_own(path := plan.paths.table(table.name)):
                path.unlink()


def _write_ancestry(plan: Plan, tables: Tables) -> None:
    if not plan.ancestry:
        write_tsv(plan.paths.table("ancestry"), ("IID", "cluster"), [])
        return
    found, data = read_ancestry(plan), StoredData(plan)
    ids, rows = data.population().ids, data.selected().nonzero()[0]
    write_tsv(plan.paths.table("ancestry"), *ancestry_table(found, ids and ids.take(rows), rows))
    shares = ", ".join(f"{share:.2%}" for share in found.explained)
    notes = [f"the ancestry components explain {shares} of the variance of {found.n_variants:,} variants", *found.notes]
    tables["notes"] += [{"note": note} for note in notes]


def _write_kinship(plan: Plan, tables: Tables) -> None:
    """One of an earlier run stays, as the config may now name it."""
    if plan.kinship and plan.kinship_set:
        found, data = read_pairs(plan), StoredData(plan)
        rows = data.members(plan.kinship_set).nonzero()[0]
        write_tsv(plan.paths.table("kinship"), *kinship_table(found, data.population().ids, rows))
        note = f"kinship.tsv lists {counted(len(found.kinship), 'related pair')}, from {found.n_variants:,} variants"
        tables["notes"] += [{"note": note}, *({"note": warning, "level": "warning"} for warning in found.notes)]


def _add_scans(schedule: Schedule, failures: dict[str, str], tables: Tables) -> dict[str, ScanSummary]:
    plan, genes, summaries = schedule.plan, read_genes(schedule.plan), {}
    scanned = filter(None, (block.chromosome for block in schedule.listed.scan_blocks.values()))
    tables["notes"] += [{"note": warning, "level": "warning"} for warning in genes.warnings(scanned)]
    for table, key in plan.scan_tables.items():
        scan = plan.scans[key]
        if not plan.path(SCAN_TABLE(table)).exists():
            reason = cause_among(failures, {table, scan.scan_batch}) or "its jobs did not finish"
            tables["missing"].append(which_scan(scan) | {"reason": reason})
            continue
        summary = summaries[table] = read_record(plan.path(SCAN_TABLE(table)), ScanSummary)
        tables["notes"] += [{"note": note} for note in summary.qc_notes]
        add_scan(scan, summary.leads, summary.inflation, genes, tables)
        add_scan_notes(scan, summary.notes, summary.warnings, tables)
    return summaries


def _add_batch(schedule: Schedule, key: str, failures: Mapping[str, str], tables: Tables, file: h5py.File) -> None:
    plan, batch = schedule.plan, schedule.plan.batches[key]
    if key in schedule.too_wide:
        refuse(batch, schedule.too_wide[key], tables)
        return
    wanted = [plan.path(SOLVE(*keys)) for keys in schedule.fits([key])]
    stretches = stored_stretches(schedule, batch.models[0], key)
    done = len(wanted) if stretches else sum(path.exists() for path in wanted)
    statistics = read_arrays(plan.path(DESIGN_TRAITS(key)), Targets).statistics if done == len(wanted) else None
    totals = None
    if BLOCK_ANALYSES[batch.analysis].table is None:
        if (totals := add_fits(batch, fitted_blocks(schedule, key), statistics, tables)) is None:
            return
    elif statistics is not None:
        add_moments(plan, batch, fitted_blocks(schedule, key), statistics, tables)
    if statistics is None:
        fused = {name for name, work in schedule.fused.items() if key in work.batches_by_model.get(batch.models[0], ())}
        unfinished = f"only {done} of its {len(wanted)} regressions finished" if done else "its jobs did not finish"
        reason = cause_among(failures, {key, *batch.models, *fused}) or unfinished
        tables["missing"] += [which | {"reason": reason} for which in traits_of(batch)]
    elif totals:
        fits = {model: totals.fits[plan.models[model].name] for model in batch.models}
        _write_coefficients(file, schedule, batch, fits)


def fitted_blocks(schedule: Schedule, batch: str) -> Iterator[FittedBlock]:
    stretches = stored_stretches(schedule, schedule.plan.batches[batch].models[0], batch)
    return _summed_fits(schedule, batch, stretches) if stretches else _stored_fits(schedule, batch)


def _stored_fits(schedule: Schedule, key: str) -> Iterator[FittedBlock]:
    plan = schedule.plan
    for block_key, (block, *_) in schedule.parts(plan.batches[key].models[0]).items():
        paths = {plan.models[model].name: plan.path(SOLVE(model, block_key, key)) for model in plan.batches[key].models}
        paths = {name: path for name, path in paths.items() if path.exists()}
        yield FittedBlock(
            block,
            schedule.chromosome_of(block_key),
            {name: read_arrays(path, BlockFit) for name, path in paths.items()},
            {name: read_provenance(path, BlockFit) for name, path in paths.items()},
        )


def _summed_fits(schedule: Schedule, key: str, stretches: Sequence[range]) -> Iterator[FittedBlock]:
    (model,) = schedule.plan.batches[key].models
    name, blocks = schedule.plan.models[model].name, list(schedule.parts(model))
    for stretch in stretches:
        path = summed_path(schedule, model, key, stretch)
        summed, provenance = read_arrays(path, SummedFits), {name: read_provenance(path, SummedFits)}
        for number, fit in zip(stretch, unpack(summed.packed), strict=True):
            block, chromosome = schedule.block(blocks[number]), schedule.chromosome_of(blocks[number])
            of_genome = summed.by_sample if number == stretch.start else {}
            yield FittedBlock(block, chromosome, {name: fit}, provenance, of_genome)


def _write_variants(file: h5py.File, schedule: Schedule) -> None:
    labels = [read_labels(schedule.plan, block) for block in schedule.blocks]
    for name in LABELS:
        if all(name in found for found in labels):
            values = np.concatenate([found[name] for found in labels] or [np.empty(0, dtype=np.int64)])
            write_values(file, f"variants/{name}", values if name == "position" else values.astype(object))
    coarsest = min(schedule.plan.models, key=lambda model: len(schedule.parts(model)), default=None)
    file["variants/block"] = _block_numbers(schedule, coarsest)


def _block_numbers(schedule: Schedule, model: str | None) -> Integers:
    blocks = schedule.blocks.values() if model is None else [part.block for part in schedule.parts(model).values()]
    return np.repeat(np.arange(1, len(blocks) + 1), [block.n_variants for block in blocks])


def _write_coefficients(
    file: h5py.File, schedule: Schedule, batch: Batch, fits: Mapping[str, Sequence[BlockFit]]
) -> None:
    """`fits` has every block of each of the batch's models, under the model's key."""
    for model, blocks in fits.items():
        fixed_names = list(read_arrays(schedule.plan.path(DESIGN_MODEL(model)), Design).fixed_names)
        numbers = _block_numbers(schedule, model)
        has_own_blocks = not np.array_equal(numbers, file["variants/block"])
        for index, trait in enumerate(batch.traits):
            group = file.require_group(f"{batch.analysis}/{_group_name(trait)}/{_group_name(batch.exposure)}")
            group.attrs.update(trait=trait, exposure=batch.exposure)
            if batch.cluster != EVERYONE:
                group = group.require_group(f"cluster {batch.cluster}")
            if has_own_blocks and "block" not in group:
                group.create_dataset("block", data=numbers, compression="gzip")
            for term in blocks[0].coefficients:
                values = [fit.coefficients[term][:, index] for fit in blocks]
                if term == "fixed":
                    group[term] = np.stack(values)
                    group.create_dataset("fixed_names", data=fixed_names, dtype=h5py.string_dtype())
                else:
                    group[term] = np.concatenate(values, dtype=np.float64)
                    group[f"{term}_kept"] = np.concatenate([fit.kept[term] for fit in blocks])


def _group_name(name: str) -> str:
    """HDF5 gives a meaning to a slash, and to a lone dot."""
    return "%2E" if name == "." else name.replace("%", "%25").replace("/", "%2F")


def library_versions() -> dict[str, str]:
    """A conda environment may lack some of them."""
    installed = {name: found.version for name in LIBRARIES for found in list(metadata.distributions(name=name))[:1]}
    return {"gxeflow": __version__, "Python": platform.python_version(), **installed}
