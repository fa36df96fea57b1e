"""From the result tables to the report and its figures."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import read_arrays
from gxeflow.files.records import read_record, write_record
from gxeflow.jobs.compare_strata import exhibits_of
from gxeflow.jobs.runner import read_usage
from gxeflow.jobs.scan_table import ScanSummary, numbered_file
from gxeflow.jobs.summarize import read_genes
from gxeflow.pipeline.output_folder import Headlines, Provenance, manifest_of
from gxeflow.pipeline.paths import TABLES, Paths
from gxeflow.pipeline.results import COLUMNS
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Report
from gxeflow.report import gallery
from gxeflow.report.findings import PAIR, Difference, ReportedScan, StudyResults, headlines, read_result_table
from gxeflow.report.page import render
from gxeflow.threads import in_processes, job_threads
from gxeflow.wording import Verdict, counted

log = logging.getLogger(__name__)

# The leads come from the scans' summaries, which have their regions too.
REPORTED = [name for name in TABLES if not name.startswith("lead_")]
UNREPORTED = ("lead_survival", "score_values")


def report(task: Report, scope: Scope) -> None:
    schedule, manifest = task.schedule, manifest_of(task.schedule.plan)
    genes, usage, strata = read_genes(schedule, scope), _usage(schedule), dict[str, StudyResults]()
    with manifest.staging() as folder:
        for stratum, view in reversed(schedule.views.items()):  # everyone's comes last, and tells of the others
            paths, by_scans = scope.paths.within(stratum), {one: scope.paths.drawn(one) for one in view.tables}
            tables = read_tables(paths, [*REPORTED, *(one for one in view.plan.own_tables if one not in UNREPORTED)])
            made, scans = read_record(paths.provenance, Provenance), list(_scans(view, scope, paths))
            results = StudyResults(tables, scans, usage, made.config, made.versions, genes, stratum)
            drawn, compared = {f"scan.{one.stem}": path for one, path in by_scans.items() if path.exists()}, []
            if stratum:
                strata = {stratum: results, **strata}
            else:
                tasks = list(filter(scope.paths.has, schedule.comparisons))
                differences = [read_record(scope.path(one.summary), Difference) for one in tasks]
                results = replace(results, strata=strata, differences=differences)
                write_record(paths.headlines, Headlines(headlines(results)))
                for one in tasks:
                    compared += (own := exhibits_of(one))
                    drawn |= {exhibit.name: numbered_file(paths, one, at) for at, exhibit in enumerate(own, len(own))}
            kept = {name: read_arrays(path, gallery.Drawn) for name, path in drawn.items()}
            write_report(results, Paths(folder).within(stratum), kept, compared)
        manifest.publish(Report.rule, folder)


def read_tables(paths: Paths, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Read the named tables. Any other that the report shows is left empty."""
    empty = {
        name: pd.DataFrame(columns=list(COLUMNS.get(name, ["cluster"])))
        for name in (*REPORTED, "partition", "exposures")
    }
    return empty | {name: read_result_table(paths.table(name)) for name in names}


def write_report(
    results: StudyResults, paths: Paths, kept: Mapping[str, gallery.Drawn], more: Iterable[gallery.Exhibit] = ()
) -> None:
    """Write the page and its figures, of which those in `kept` have been drawn already."""
    exhibits = [*gallery.exhibits(results), *more]
    undrawn = [partial(gallery.draw, exhibit) for exhibit in exhibits if exhibit.name not in kept]
    log.info("Drawing %s", counted(len(undrawn), "figure"))
    others = iter(in_processes(undrawn, job_threads()))
    pictures = [(one, gallery.save(one, kept.get(one.name) or next(others), paths.figures)) for one in exhibits]
    write_text(paths.report, render(results, headlines(results), pictures))


def _scans(schedule: Schedule, scope: Scope, paths: Paths) -> Iterator[ReportedScan]:
    # Only the summary knows what the whole study leaves in doubt.
    rows = pd.read_csv(paths.table("lead_variants"), sep="\t", usecols=[*PAIR, "verdict"], dtype=str, na_filter=False)
    doubted = set(rows[rows.verdict == Verdict.COHORT][PAIR].itertuples(index=False, name=None))
    for table in filter(scope.paths.has, schedule.tables):
        points, found = (
            read_arrays(scope.path(table.points), ScanPoints),
            read_record(scope.path(table.summary), ScanSummary),
        )
        in_doubt = {"verdict": Verdict.COHORT} if (table.trait, table.exposure) in doubted else {}
        leads = [lead | in_doubt if "verdict" in lead else lead for lead in found.leads]
        yield ReportedScan(table.trait, table.exposure, table.stem, leads, points, found.withheld)


def _usage(schedule: Schedule) -> pd.DataFrame:
    logs = [(job.rule, schedule.plan.paths.log(job)) for job in schedule.jobs() if not isinstance(job, Report)]
    rows = [(rule, *used) for rule, log in logs if (used := read_usage(log))]
    return pd.DataFrame(rows, columns=["rule", "seconds", "megabytes"])
