"""From the result tables to the report and its figures."""

import logging
from collections.abc import Iterator

import pandas as pd

from gxeflow.io.array_records import read_arrays
from gxeflow.io.atomic import write_text
from gxeflow.io.progress import Progress
from gxeflow.planning.forecast import all_jobs
from gxeflow.planning.paths import TABLES
from gxeflow.planning.plan import Plan
from gxeflow.planning.records import read_record, write_record
from gxeflow.planning.schedule import Schedule
from gxeflow.report import gallery
from gxeflow.report.headlines import headlines
from gxeflow.report.page import render
from gxeflow.report.scan_points import ScanPoints
from gxeflow.report.study_results import ScanSummary, StudyResults, read_result_table
from gxeflow.stages.provenance import Results
from gxeflow.stages.published import Headlines, announce
from gxeflow.stages.scan_digest import Digest
from gxeflow.stages.usage import read_usage

log = logging.getLogger(__name__)


def report(plan: Plan) -> None:
    paths, made = plan.paths, read_record(plan.paths.provenance, Results)
    # The lead variants come from the digests, which have their effects too.
    tables = {name: read_result_table(paths.table(name)) for name in TABLES if name != "lead_variants"}
    results = StudyResults(tables, list(_scans(plan)), _usage(plan), made.config, made.versions)
    exhibits, lines = list(gallery.exhibits(results)), headlines(results)
    announce(paths, paths.figures, [name for exhibit in exhibits for name in exhibit.files])
    progress = Progress(log, "Drawing", "figures", len(exhibits))

    def pictures() -> Iterator[tuple[gallery.Exhibit, str]]:
        for exhibit in exhibits:
            yield exhibit, gallery.save(exhibit, paths.figures)
            progress.advance(1)

    write_record(paths.headlines, Headlines(lines))
    write_text(paths.report, render(results, lines, pictures()))


def _scans(plan: Plan) -> Iterator[ScanSummary]:
    for table, key in plan.tables.items():
        if (digest := plan.paths.scan_digest(table)).exists():
            scan, points = plan.scans[key], read_arrays(plan.paths.scan_points(table), ScanPoints)
            found = read_record(digest, Digest)
            yield ScanSummary(scan.trait, scan.exposure, scan.stem, found.leads, points, found.withheld)


def _usage(plan: Plan) -> pd.DataFrame:
    jobs = [(rule, keys) for rule, keys in all_jobs(Schedule.after_qc(plan)) if rule != "report"]
    rows = [(rule, *used) for rule, keys in jobs if (used := read_usage(plan.paths.log(rule, *keys.values())))]
    return pd.DataFrame(rows, columns=["rule", "seconds", "megabytes"])
