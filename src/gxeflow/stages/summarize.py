"""From the fits to the result tables."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import h5py

from gxeflow.errors import GxeflowError
from gxeflow.io.atomic import write_text
from gxeflow.io.hdf5 import create_file
from gxeflow.model.analysis import BlockFit, Targets
from gxeflow.model.registry import BLOCK_ANALYSES
from gxeflow.planning.plan import Batch, BlockList, Plan
from gxeflow.planning.records import read_record
from gxeflow.planning.schedule import Schedule
from gxeflow.report.rows import COLUMNS, block_row, variance_row
from gxeflow.report.tsv import Row, write_tsv
from gxeflow.stages import coefficients
from gxeflow.stages.array_records import read_arrays, read_provenance
from gxeflow.stages.failures import recorded_failures
from gxeflow.stages.scan_digest import Digest, publish

Tables = dict[str, list[Row]]
EMULATION_NOTE = "GXEFLOW_EMULATE_GPUS was on: CPU shards stood in for the GPUs"


def summarize(plan: Plan) -> None:
    if missing := write_results(plan):
        raise GxeflowError("\n".join(dict.fromkeys(row["reason"] for row in missing)))
    write_text(plan.paths.summary_done(plan.summary), "")


def write_results(plan: Plan) -> list[Row]:
    """Write the tables from whatever is finished, and return the rows of `missing.tsv`.

    If nothing is finished, there are no tables: those of other inputs must not pass for this run's.
    """
    paths = plan.paths
    for marker in paths.summary_done("").parent.glob("*.done"):
        marker.unlink(missing_ok=True)
    tables: Tables = {name: [] for name in COLUMNS}
    digests: dict[str, Digest] = {}
    _add_pairs(plan, tables)
    if paths.block_list(plan.cut).exists():
        tables["notes"] += [{"note": note} for note in read_record(paths.block_list(plan.cut), BlockList).notes]
        schedule, failures = Schedule.after_qc(plan), recorded_failures(plan)
        with create_file(paths.coefficients, coefficients.KIND, {"config": plan.config}) as file:
            coefficients.write_variants(file, schedule)
            for key in plan.batches:
                _add_batch(schedule, key, failures, tables, file)
        digests = _add_scans(plan, failures, tables)
    publish(plan, digests)
    if any(row["gpus_emulated"] for row in tables["blocks"]) or any(digest.emulated for digest in digests.values()):
        tables["notes"].append({"note": EMULATION_NOTE})
    for name in ("variance", "blocks", "missing"):
        tables[name].sort(key=lambda row: _config_order(plan, row))
    if tables["blocks"] or digests:
        for name, rows in tables.items():
            write_tsv(paths.table(name), COLUMNS[name], rows)
    else:
        for path in paths.results:
            path.unlink(missing_ok=True)
    return tables["missing"]


def _config_order(plan: Plan, row: Row) -> list[int]:
    columns = {"analysis": "analyses", "trait": "traits", "exposure": "exposures"}
    return [plan.config[key].index(row[column]) for column, key in columns.items()]


def _add_pairs(plan: Plan, tables: Tables) -> None:
    tables["notes"] += [{"note": note} for note in plan.notes]
    for pair in plan.pairs:
        which = {"trait": pair.trait, "exposure": pair.exposure}
        counts = list(pair.remaining.values())
        for step, (before, after) in zip(pair.remaining, pairwise([counts[0], *counts]), strict=True):
            tables["samples"].append(which | {"step": step, "removed": before - after, "remaining": after})
        tables["notes"] += [which | {"note": note} for note in pair.notes]
        tables["missing"] += [which | {"analysis": name, "reason": pair.refusal} for name in pair.refused]


def _add_scans(plan: Plan, failures: dict[str, str], tables: Tables) -> dict[str, Digest]:
    digests = {}
    for table, key in plan.tables.items():
        scan = plan.scans[key]
        which = {"trait": scan.trait, "exposure": scan.exposure}
        if not plan.paths.scan_digest(table).exists():
            reason = _cause(failures, {table, scan.group}) or "its jobs did not finish"
            tables["missing"].append(which | {"analysis": "scan", "reason": reason})
            continue
        digest = digests[table] = read_record(plan.paths.scan_digest(table), Digest)
        tables["lead_variants"] += [which | row for row in digest.leads]
        tables["inflation"] += [which | row for row in digest.inflation]
        tables["notes"] += [which | {"note": note} for note in digest.notes]
    return digests


def _cause(failures: dict[str, str], keys: set[str]) -> str | None:
    return next((message for job, message in failures.items() if keys & set(job.split("."))), None)


def _traits_of(batch: Batch) -> Iterator[tuple[int, dict[str, Any]]]:
    for index, trait in enumerate(batch.traits):
        yield index, {"analysis": batch.analysis, "trait": trait, "exposure": batch.exposure}


def _add_batch(schedule: Schedule, key: str, failures: dict[str, str], tables: Tables, file: h5py.File) -> None:
    plan, batch = schedule.plan, schedule.plan.batches[key]
    fits: dict[str, list[BlockFit]] = {model: [] for model in batch.models}
    for number, (block_key, block) in enumerate(schedule.blocks.items(), 1):
        for model in batch.models:
            if (path := plan.paths.fit(model, block_key, key)).exists():
                fit, provenance = read_arrays(path, BlockFit), read_provenance(path, BlockFit)
                fits[model].append(fit)
                place = {"block": number, "chromosome": block.chromosome, "n_variants": block.n_variants}
                how = {
                    "model": plan.models[model].name,
                    "gpus": provenance["gpus"],
                    "gpus_emulated": provenance["emulated"],
                }
                tables["blocks"] += [which | place | how | block_row(fit, index) for index, which in _traits_of(batch)]

    done, wanted = sum(map(len, fits.values())), len(fits) * len(schedule.blocks)
    if done < wanted:
        unexplained = f"only {done} of its {wanted} regressions finished"
        reason = schedule.too_wide.get(key) or _cause(failures, {key, *batch.models}) or unexplained
        tables["missing"] += [which | {"reason": reason} for _, which in _traits_of(batch)]
        return
    coefficients.write_coefficients(file, schedule, batch, fits)
    figures = read_arrays(plan.paths.targets(key), Targets).figures
    named = {plan.models[model].name: blocks for model, blocks in fits.items()}
    n_variants = sum(block.n_variants for block in schedule.blocks.values())
    sizes = {"group": "all", "n_samples": batch.n_samples, "n_variants": n_variants}
    estimates = BLOCK_ANALYSES[batch.analysis].estimates(named, figures)
    for index, which in _traits_of(batch):
        tables["variance"] += [which | sizes | variance_row(found) for found in estimates[index]]
