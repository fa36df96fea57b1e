"""From the fits to the result tables."""

from itertools import pairwise

from gxeflow.errors import GxeflowError
from gxeflow.io.atomic import write_text
from gxeflow.io.hdf5 import create_file
from gxeflow.model.registry import VARIANCE_ANALYSES
from gxeflow.planning.ancestry import read_ancestry
from gxeflow.planning.plan import EVERYONE, BlockList, Plan
from gxeflow.planning.records import read_record, write_record
from gxeflow.planning.schedule import Schedule
from gxeflow.planning.study_data import StudyData
from gxeflow.report.rows import COLUMNS, ancestry_table
from gxeflow.report.tsv import Row, write_tsv
from gxeflow.stages import coefficients
from gxeflow.stages.batch_results import Tables, add_batch
from gxeflow.stages.failures import cause_among, recorded_failures
from gxeflow.stages.provenance import Results, library_versions
from gxeflow.stages.published import announce
from gxeflow.stages.scan_digest import Digest, publish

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
    paths.report.unlink(missing_ok=True)
    announce(paths, paths.figures, [])
    tables: Tables = {name: [] for name in COLUMNS}
    digests: dict[str, Digest] = {}
    _add_pairs(plan, tables)
    if paths.block_list(plan.cut).exists() and not plan.awaits_ancestry:
        _add_block_notes(plan, tables)
        schedule, failures = Schedule.after_qc(plan), recorded_failures(plan)
        with create_file(paths.coefficients, coefficients.KIND, {"config": plan.config}) as file:
            coefficients.write_variants(file, schedule)
            for key in plan.batches:
                add_batch(schedule, key, failures, tables, file)
        digests = _add_scans(plan, failures, tables)
    publish(plan, digests)
    if any(row["gpus_emulated"] for row in tables["blocks"]) or any(digest.emulated for digest in digests.values()):
        tables["notes"].append({"note": EMULATION_NOTE})
    for name in ("variance", "variance_by_chromosome", "blocks", "missing"):
        tables[name].sort(key=lambda row: _config_order(plan, row))
    if tables["blocks"] or digests:
        _write_ancestry(plan, tables)
        notes = ({"level": "note"} | dict(row) for row in tables["notes"])
        tables["notes"] = list({tuple(map(row.get, COLUMNS["notes"])): row for row in notes}.values())
        for name, rows in tables.items():
            write_tsv(paths.table(name), COLUMNS[name], rows)
        inputs = [file for source in plan.sources.values() for file in source.files]
        write_record(paths.provenance, Results(plan.config, inputs, library_versions()))
    else:
        for path in paths.results:
            path.unlink(missing_ok=True)
    return tables["missing"]


def _config_order(plan: Plan, row: Row) -> list[int]:
    columns = {"analysis": "analyses", "trait": "traits", "exposure": "exposures"}
    cluster = 0 if row["group"] == EVERYONE else int(row["group"])
    return [*(plan.config[key].index(row[column]) for column, key in columns.items()), cluster]


def _add_pairs(plan: Plan, tables: Tables) -> None:
    tables["notes"] += [{"note": note, "level": "warning"} for note in plan.notes]
    for pair in plan.pairs:
        which = {"trait": pair.trait, "exposure": pair.exposure}
        counts = list(pair.remaining.values())
        for step, (before, after) in zip(pair.remaining, pairwise([counts[0], *counts]), strict=True):
            tables["samples"].append(which | {"step": step, "removed": before - after, "remaining": after})
        tables["notes"] += [which | {"note": note} for note in pair.notes]
        refusal = {"group": EVERYONE, "reason": pair.refusal}
        tables["missing"] += [which | refusal | {"analysis": name} for name in pair.refused]


def _add_block_notes(plan: Plan, tables: Tables) -> None:
    listed = read_record(plan.paths.block_list(plan.cut), BlockList)
    tables["notes"] += [{"note": note} for note in listed.notes]
    if listed.border_warning and set(plan.config["analyses"]) & set(VARIANCE_ANALYSES):
        tables["notes"].append({"note": listed.border_warning, "level": "warning"})


def _write_ancestry(plan: Plan, tables: Tables) -> None:
    if not plan.ancestry:
        write_tsv(plan.paths.table("ancestry"), ("IID", "cluster"), [])
        return
    found, data = read_ancestry(plan), StudyData(plan)
    ids, rows = data.population().ids, data.selected().nonzero()[0]
    write_tsv(plan.paths.table("ancestry"), *ancestry_table(found, ids and ids.take(rows), rows))
    shares = ", ".join(f"{share:.2%}" for share in found.explained)
    notes = [f"the ancestry components explain {shares} of the variance of {found.n_variants:,} variants", *found.notes]
    tables["notes"] += [{"note": note} for note in notes]


def _add_scans(plan: Plan, failures: dict[str, str], tables: Tables) -> dict[str, Digest]:
    digests = {}
    for table, key in plan.tables.items():
        scan = plan.scans[key]
        which = {"analysis": "scan", "trait": scan.trait, "exposure": scan.exposure, "group": EVERYONE}
        if not plan.paths.scan_digest(table).exists():
            reason = cause_among(failures, {table, scan.group}) or "its jobs did not finish"
            tables["missing"].append(which | {"reason": reason})
            continue
        digest = digests[table] = read_record(plan.paths.scan_digest(table), Digest)
        tables["lead_variants"] += [which | row for row in digest.leads]
        tables["inflation"] += [which | row for row in digest.inflation]
        tables["notes"] += [which | {"note": note} for note in digest.notes]
    return digests
