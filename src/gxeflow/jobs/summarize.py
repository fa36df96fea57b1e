"""From the fits and the scans' summaries to the result tables."""

import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from gxeflow import __version__
from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.ancestry import Ancestry, ancestry_table
from gxeflow.analyses.kinship import FoundPairs, Impression, Survey, kinship_table
from gxeflow.analyses.regression import Targets
from gxeflow.arrays import Flags
from gxeflow.errors import GxeflowError
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import read_arrays
from gxeflow.files.records import read_record, write_record
from gxeflow.files.tsv import Row, write_tsv
from gxeflow.genotypes.genes import NO_GENES, Genes
from gxeflow.genotypes.variants import with_letter
from gxeflow.jobs import summarize_beyond
from gxeflow.jobs.coefficients import write_coefficients
from gxeflow.jobs.scan_table import ScanSummary, numbered_file
from gxeflow.pipeline import cohort_findings, results
from gxeflow.pipeline.manifest import Incoming, Manifest
from gxeflow.pipeline.output_folder import Provenance, first_failure, forget_summary, manifest_of
from gxeflow.pipeline.paths import TABLES, Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.population import read_population
from gxeflow.pipeline.results import COLUMNS, Tables
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.summed_fits import count_stored, fitted_blocks
from gxeflow.pipeline.tasks import Kinship, Report, ScanTable, Summarize
from gxeflow.threads import begun_in_processes, job_threads
from gxeflow.wording import counted

LIBRARIES = ("snakemake", "torch", "numpy", "scipy", "numba", "h5py", "pandas")
EMULATION_NOTE = "GXEFLOW_EMULATE_GPUS was on: CPU shards stood in for the GPUs"
EFFECTS = "lead_effects"  # the longest table, whose lines the scans' own jobs spell


def summarize(task: Summarize, scope: Scope) -> None:
    if missing := write_results(task.schedule, scope, job_threads()):
        raise GxeflowError("\n".join(dict.fromkeys(row["reason"] for row in missing)))
    write_text(scope.path(task.done), "")


def write_results(schedule: Schedule, scope: Scope, workers: int = 1) -> list[Row]:
    """Write the tables from whatever is finished, and return the rows of `missing.tsv`.

    If nothing is finished, there are no tables: those of other inputs must not pass for this run's.
    """
    plan, manifest = schedule.plan, manifest_of(schedule.plan)
    forget_summary(plan.paths)
    manifest.publish(Report.rule)
    missing, moved, top = list[Row](), dict[str, Incoming](), Paths(Path())
    with manifest.staging() as folder:
        for stratum, view in reversed(schedule.views.items()):  # everyone's come last, with what the strata lack
            staged = Paths(folder).within(stratum)
            tables, summaries = _write_tables(
                schedule, view, scope, manifest, staged, [] if stratum else missing, workers
            )
            missing = [*missing, *results.missing_in(stratum, tables)] if stratum else tables["missing"]
            # The scans' files are moved, and go back if they are ever outdated. Copies would double their disk.
            for table, summary in summaries.items():
                for number, (name, known) in enumerate(summary.files.items()):
                    path = numbered_file(plan.paths, table, number)
                    moved[str(top.within(stratum).scans / name)] = Incoming(path, known, returns=True)
        if not Paths(folder).provenance.exists():
            manifest.publish(Summarize.rule)
            return missing
        for task in filter(scope.paths.has, schedule.scans.comparisons):
            for number, name in enumerate(task.file_names):
                moved[str(top.strata / name)] = Incoming(numbered_file(plan.paths, task, number), returns=True)
        manifest.publish(Summarize.rule, folder, moved)
    return missing


def _write_tables(
    whole: Schedule,
    schedule: Schedule,
    scope: Scope,
    manifest: Manifest,
    staged: Paths,
    missing: Sequence[Row],
    workers: int,
) -> tuple[Tables, dict[ScanTable, ScanSummary]]:
    """Write the tables of everyone or of one stratum, which is one of the `whole` schedule's views, if it has any."""
    plan, summaries = schedule.plan, dict[ScanTable, ScanSummary]()
    tables = results.no_rows()
    tables["missing"] += missing
    results.add_pairs(plan, tables)
    if not schedule.is_settled:
        _finish_tables(schedule, scope, manifest, staged, tables, summaries)
        return tables, summaries
    results.add_block_notes(schedule, tables)
    finished = {key: _is_finished(whole, scope, key) for key in plan.batches}
    with_coefficients = [
        (batch, whole.regressions.fits[key])
        for key, batch in plan.batches.items()
        if finished[key] and BLOCK_ANALYSES[batch.analysis].table is None
    ]
    calls: list[Callable[[], Any]] = [
        partial(_batch_rows, whole, scope, key, is_finished=own) for key, own in finished.items()
    ]
    if with_coefficients or not plan.stratum:
        calls.append(partial(write_coefficients, staged.coefficients, schedule, scope, with_coefficients))
    if "score_values" in plan.own_tables:
        calls.append(partial(summarize_beyond.write_score_values, whole, scope, staged.table("score_values")))
    with begun_in_processes(calls, workers) as fitted:  # the largest files are written meanwhile
        summaries = _add_scans(whole, schedule.scans.tables, scope, scanned := results.no_rows())
        write_tsv(staged.table(EFFECTS), COLUMNS[EFFECTS], [], (one.effects for one in summaries.values()))
        every = [tables, *islice(fitted, len(finished)), scanned]
        tables = {name: [row for own in every for row in own[name]] for name in tables}
        summarize_beyond.add_scores(whole, plan.stratum, scope, tables)
        if "sets" in plan.own_tables:
            summarize_beyond.write_sets(whole, plan.stratum, scope, tables, staged.table("sets"))
        _finish_tables(schedule, scope, manifest, staged, tables, summaries)
    return tables, summaries


def _finish_tables(
    schedule: Schedule,
    scope: Scope,
    manifest: Manifest,
    staged: Paths,
    tables: Tables,
    summaries: Mapping[ScanTable, ScanSummary],
) -> None:
    """Add what concerns the whole cohort, and write the tables, unless nothing is finished."""
    plan = schedule.plan
    if not (tables["blocks"] or summaries or plan.stratum or any(map(tables.get, plan.own_tables))):
        return
    if any(row["gpus_emulated"] for row in tables["blocks"]) or any(one.emulated for one in summaries.values()):
        tables["notes"].append({"note": EMULATION_NOTE})
    _write_ancestry(schedule, scope, tables, staged.table("ancestry"))
    # Under a maker of its own, so that it stays when a later config names it.
    task = None if plan.stratum else plan.kinship
    if task and (pairs := read_arrays(scope.path(task.pairs), FoundPairs)).are_resolved:
        _write_kinship(plan, pairs, scope.data.members(task.samples), tables, path := staged.table("kinship"))
        manifest.publish(Kinship.rule, more={path.name: Incoming(path)})
    look, survey = plan.look, schedule.survey
    seen = read_record(scope.path(look.impression), Impression) if look and scope.paths.has(look) else None
    ld = read_record(scope.path(survey.survey), Survey).ld_score if survey and scope.paths.has(survey) else None
    results.finish(plan, tables, cohort_findings.doubts(plan, seen), ld)
    for name in tables.keys() & {*TABLES, *plan.own_tables} - ({EFFECTS, "sets"} if schedule.is_settled else set()):
        write_tsv(staged.table(name), COLUMNS[name], tables[name])
    inputs = [file.name for source in plan.sources.values() for file in source.convert.files]
    write_record(staged.provenance, Provenance(plan.config, inputs, library_versions()))


def _write_ancestry(schedule: Schedule, scope: Scope, tables: Tables, path: Path) -> None:
    if schedule.plan.stratum or not ((task := schedule.ancestry) and schedule.plan.n_components):
        write_tsv(path, ("IID", "cluster"), [])
        return
    found, population = (
        read_arrays(scope.path(task.components), Ancestry),
        read_population(schedule.plan, with_columns=False),
    )
    ids, rows = population.ids, population.selected().nonzero()[0]
    write_tsv(path, *ancestry_table(found, ids and ids.take(rows), rows))
    shares = ", ".join(f"{share:.2%}" for share in found.explained)
    notes = [f"the ancestry components explain {shares} of the variance of {found.n_variants:,} variants", *found.notes]
    tables["notes"] += [{"note": note} for note in notes]


def _write_kinship(plan: Plan, found: FoundPairs, compared: Flags, tables: Tables, path: Path) -> None:
    write_tsv(path, *kinship_table(found, read_population(plan, with_columns=False).ids, compared.nonzero()[0]))
    pairs = counted(len(found.kinship), "related pair")
    note = f"kinship.tsv lists {pairs}, from {found.n_variants:,} variants, with a kinship over {found.lowest:.3g}"
    tables["notes"].append({"note": note})


def read_genes(schedule: Schedule, scope: Scope) -> Genes:
    """Read the genes, of which there are none if there is no file or its job has failed."""
    if not ((task := schedule.plan.genes) and scope.paths.has(task)):
        return NO_GENES
    autosomes = schedule.scan_blocks.autosomes
    return read_record(scope.path(task.genes), Genes).renamed(lambda name: with_letter(name, autosomes))


def _add_scans(
    schedule: Schedule, scans: Sequence[ScanTable], scope: Scope, tables: Tables
) -> dict[ScanTable, ScanSummary]:
    genes, summaries = read_genes(schedule, scope), {}
    scanned = filter(None, (part.block.chromosome for part in schedule.scan_blocks.parts))
    tables["notes"] += [{"note": warning, "level": "warning"} for warning in genes.warnings(scanned)]
    for table in scans:
        if not scope.paths.has(table):
            reason = first_failure(scope.paths, schedule.upstream([table])) or "its jobs did not finish"
            tables["missing"].append(results.which_scan(table) | {"reason": reason})
            continue
        summary = summaries[table] = read_record(scope.path(table.summary), ScanSummary)
        tables["notes"] += [{"note": note} for note in summary.qc_notes]
        results.add_scan(table, summary.leads, summary.inflation, genes, tables)
        results.add_scan_notes(table, summary.notes, summary.warnings, tables)
    return summaries


def _is_finished(schedule: Schedule, scope: Scope, key: str) -> bool:
    if key in schedule.regressions.too_wide:
        return False
    fits = schedule.regressions.fits[key]
    (done, wanted), designs = count_stored(scope.pieces, fits), (fit.fitting.model for fit in fits)
    return done == wanted and all(map(scope.paths.has, (schedule.plan.batches[key].prepared, *designs)))


def _batch_rows(schedule: Schedule, scope: Scope, key: str, *, is_finished: bool) -> Tables:
    batch, fits, tables = schedule.plan.batches[key], schedule.regressions.fits[key], results.no_rows()
    if key in schedule.regressions.too_wide:
        results.refuse(batch, schedule.regressions.too_wide[key], tables)
        return tables
    blocks = fitted_blocks(scope.pieces, fits)
    statistics = (
        read_arrays(scope.path(batch.prepared.targets), Targets, lazily=True).statistics if is_finished else None
    )
    if BLOCK_ANALYSES[batch.analysis].table is None:
        if results.add_fits(batch, blocks, statistics, tables) is None:  # refused
            return tables
    elif statistics is not None:
        results.add_moments(schedule.plan, batch, blocks, statistics, tables)
    if statistics is None:
        done, wanted = count_stored(scope.pieces, fits)
        unfinished = f"only {done} of its {wanted} regressions finished" if done else "its jobs did not finish"
        reason = first_failure(scope.paths, schedule.upstream([batch.prepared, *fits])) or unfinished
        tables["missing"] += [which | {"reason": reason} for which in results.traits_of(batch)]
    return tables


def library_versions() -> dict[str, str]:
    """Give the versions of Python and of the main libraries, some of which a conda environment may lack."""
    installed = {name: found.version for name in LIBRARIES for found in list(metadata.distributions(name=name))[:1]}
    return {"gxeflow": __version__, "Python": platform.python_version(), **installed}
