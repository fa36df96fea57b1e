"""From the fits to the result tables."""

from gxeflow.errors import GxeflowError
from gxeflow.io.atomic import write_text
from gxeflow.io.hdf5 import create_file
from gxeflow.model.registry import VARIANCE_ANALYSES
from gxeflow.planning.ancestry import read_ancestry
from gxeflow.planning.plan import BlockList, Plan
from gxeflow.planning.records import read_record, write_record
from gxeflow.planning.schedule import Schedule
from gxeflow.planning.study_data import StudyData
from gxeflow.report.rows import COLUMNS, ancestry_table
from gxeflow.report.tsv import Row, write_tsv
from gxeflow.stages import coefficients
from gxeflow.stages.batch_results import add_batch
from gxeflow.stages.failures import cause_among, recorded_failures
from gxeflow.stages.provenance import Results, library_versions
from gxeflow.stages.published import announce
from gxeflow.stages.scan_digest import Digest, publish
from gxeflow.stages.table_rows import Tables, add_pairs, add_scan, add_scan_notes, finish, which_scan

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
    add_pairs(plan, tables)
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
    if tables["blocks"] or digests:
        _write_ancestry(plan, tables)
        finish(plan, tables)
        for name, rows in tables.items():
            write_tsv(paths.table(name), COLUMNS[name], rows)
        inputs = [file for source in plan.sources.values() for file in source.files]
        write_record(paths.provenance, Results(plan.config, inputs, library_versions()))
    else:
        for path in paths.results:
            path.unlink(missing_ok=True)
    return tables["missing"]


def _add_block_notes(plan: Plan, tables: Tables) -> None:
    listed = read_record(plan.paths.block_list(plan.cut), BlockList)
    tables["notes"] += [{"note": note} for note in listed.notes]
    tables["notes"] += [{"note": warning, "level": "warning"} for warning in listed.warnings]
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
        if not plan.paths.scan_digest(table).exists():
            reason = cause_among(failures, {table, scan.group}) or "its jobs did not finish"
            tables["missing"].append(which_scan(scan) | {"reason": reason})
            continue
        digest = digests[table] = read_record(plan.paths.scan_digest(table), Digest)
        add_scan(scan, digest.leads, digest.inflation, tables)
        add_scan_notes(scan, digest.notes, digest.warnings, tables)
    return digests
