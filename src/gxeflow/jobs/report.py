"""From the result tables to the report and its figures."""

import logging
import multiprocessing
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import read_arrays
from gxeflow.files.records import read_record, write_record
from gxeflow.jobs.follow_up import read_genes
from gxeflow.jobs.runner import read_usage
from gxeflow.pipeline.output_folder import Headlines, Provenance, replace_published
from gxeflow.pipeline.paths import TABLES, Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.results import COLUMNS
from gxeflow.pipeline.rules import REPORT, SCAN_TABLE, all_jobs
from gxeflow.pipeline.scan_files import ScanSummary
from gxeflow.pipeline.schedule import Schedule
from gxeflow.progress import Progress
from gxeflow.report import gallery
from gxeflow.report.findings import ReportedScan, StudyResults, headlines, read_result_table
from gxeflow.report.page import render
from gxeflow.threads import job_threads

log = logging.getLogger(__name__)

# The leads come from the scans' summaries, which have their regions too.
REPORTED = [name for name in TABLES if not name.startswith("lead_")]


def report(plan: Plan) -> None:
    paths, made = plan.paths, read_record(plan.paths.provenance, Provenance)
    tables = read_tables(paths, [*REPORTED, *(name for name in plan.own_tables if name != "kinship")])
    results = StudyResults(tables, list(_scans(plan)), _usage(plan), made.config, made.versions, read_genes(plan))
    by_scans = {f"scan.{plan.scans[key].stem}": paths.drawn(table) for table, key in plan.scan_tables.items()}
    kept = {name: read_arrays(path, gallery.Drawn) for name, path in by_scans.items() if path.exists()}
    write_record(paths.headlines, Headlines(headlines(results)))
    write_report(results, paths, kept)


def read_tables(paths: Paths, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Any other that the report shows is empty."""
    empty = {
        name: pd.DataFrame(columns=list(COLUMNS.get(name, ["cluster"])))
        for name in (*REPORTED, "partition", "exposures")
    }
    return empty | {name: read_result_table(paths.table(name)) for name in names}


def write_report(results: StudyResults, paths: Paths, kept: Mapping[str, gallery.Drawn]) -> None:
    """With its figures, of which those in `kept` have been drawn already."""
    exhibits = list(gallery.exhibits(results))
    replace_published(paths, paths.figures, [name for exhibit in exhibits for name in exhibit.files])
    others = _drawn([exhibit for exhibit in exhibits if exhibit.name not in kept])
    pictures = [(one, gallery.save(one, kept.get(one.name) or next(others), paths.figures)) for one in exhibits]
    write_text(paths.report, render(results, headlines(results), pictures))


def _drawn(exhibits: list[gallery.Exhibit]) -> Iterator[gallery.Drawn]:
    """In processes, since Matplotlib holds Python's lock. Only on Linux is it safe to fork them."""
    progress, workers = Progress(log, "Drawing", "figures", len(exhibits)), min(job_threads(), len(exhibits))
    if workers > 1 and sys.platform == "linux":
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
            found: Iterable[gallery.Drawn] = list(pool.map(gallery.draw, exhibits))
    else:
        found = map(gallery.draw, exhibits)
    for drawn in found:
        progress.advance(1)
        yield drawn


def _scans(plan: Plan) -> Iterator[ReportedScan]:
    for table, key in plan.scan_tables.items():
        if (summary := plan.path(SCAN_TABLE(table))).exists():
            scan, points = plan.scans[key], read_arrays(summary.with_suffix(".h5"), ScanPoints)
            found = read_record(summary, ScanSummary)
            yield ReportedScan(scan.trait, scan.exposure, scan.stem, found.leads, points, found.withheld)


def _usage(plan: Plan) -> pd.DataFrame:
    jobs = [(rule.name, keys) for rule, keys in all_jobs(Schedule(plan)) if rule is not REPORT]
    rows = [(rule, *used) for rule, keys in jobs if (used := read_usage(plan.paths.log(rule, *keys)))]
    return pd.DataFrame(rows, columns=["rule", "seconds", "megabytes"])
