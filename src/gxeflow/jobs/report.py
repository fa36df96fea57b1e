"""From the result tables to the report and its figures."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import read_arrays
from gxeflow.files.records import read_record, write_record
from gxeflow.files.tsv import p_value_text
from gxeflow.genotypes.genes import Genes
from gxeflow.jobs.compare_strata import exhibits_of
from gxeflow.jobs.runner import read_usage
from gxeflow.jobs.scan_table import ScanSummary, numbered_file
from gxeflow.jobs.summarize import read_genes
from gxeflow.pipeline.output_folder import Headlines, Provenance, manifest_of
from gxeflow.pipeline.paths import TABLES, Paths
from gxeflow.pipeline.results import COLUMNS
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.stored_tests import read_some_tests
from gxeflow.pipeline.tasks import Report, ScanTable
from gxeflow.report import gallery
from gxeflow.report.findings import headlines
from gxeflow.report.methods import Methods
from gxeflow.report.page import Contents, render
from gxeflow.report.results import PAIR, Difference, ReportedScan, StudyResults, by_pair, read_result_table
from gxeflow.threads import in_processes, job_threads
from gxeflow.wording import Verdict, counted

log = logging.getLogger(__name__)

# The leads come from the scans' summaries, which have their regions too.
REPORTED = [name for name in TABLES if not name.startswith("lead_")]
MOST_LOOKED_UP = 30_000  # leads × scans
UNREPORTED = ("lead_survival", "score_values")


def report(task: Report, scope: Scope) -> None:
    schedule, manifest, views = task.schedule, manifest_of(task.schedule.plan), task.schedule.views
    shared = read_genes(schedule, scope), _usage(schedule)
    results = {stratum: _results(view, scope, *shared) for stratum, view in views.items()}
    workers = -(-job_threads() // len(views))

    def write(stratum: str | None, folder: Path) -> None:
        own = replace(results[stratum], elsewhere=_elsewhere(views[stratum], scope, results[stratum], workers))
        drawn, compared = {f"scan.{one.stem}": scope.paths.drawn(one) for one in views[stratum].scans.tables}, []
        drawn = {name: path for name, path in drawn.items() if path.exists()}
        if not stratum:  # everyone's tells of the others
            tasks = list(filter(scope.paths.has, schedule.scans.comparisons))
            differences = [read_record(scope.path(one.summary), Difference) for one in tasks]
            strata = {name: one for name, one in results.items() if name}
            own = replace(own, strata=strata, differences=differences, in_strata=_in_strata(schedule, scope, own))
            write_record(scope.paths.headlines, Headlines(headlines(own)))
            for one in tasks:
                compared += (plots := exhibits_of(one))
                drawn |= {plot.name: numbered_file(scope.paths, one, at) for at, plot in enumerate(plots, len(plots))}
        kept = {name: read_arrays(path, gallery.Drawn) for name, path in drawn.items()}
        write_report(own, Paths(folder).within(stratum), kept, compared, workers)

    with manifest.staging() as folder:
        in_processes([partial(write, stratum, folder) for stratum in views], job_threads())
        manifest.publish(Report.rule, folder)


def _results(view: Schedule, scope: Scope, genes: Genes, usage: pd.DataFrame) -> StudyResults:
    """Read the results of everyone, or of one stratum."""
    paths = scope.paths.within(stratum := view.plan.stratum)
    tables = read_tables(paths, [*REPORTED, *(one for one in view.plan.own_tables if one not in UNREPORTED)])
    made, scans = read_record(paths.provenance, Provenance), list(_scans(view, scope, paths))
    return StudyResults(tables, scans, usage, made.config, made.versions, genes, stratum and _title(view))


def read_tables(paths: Paths, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Read the named tables. Any other that the report shows is left empty."""
    empty = {
        name: pd.DataFrame(columns=list(COLUMNS.get(name, ["cluster"])))
        for name in (*REPORTED, *COLUMNS, "cohorts", "replication")
    }
    return empty | {name: read_result_table(paths.table(name)) for name in names}


def write_report(
    results: StudyResults,
    paths: Paths,
    kept: Mapping[str, gallery.Drawn],
    more: Iterable[gallery.Exhibit] = (),
    workers: int = 0,
) -> None:
    """Write the page and its figures, of which those in `kept` have been drawn already."""
    exhibits = [*gallery.exhibits(results), *more]
    undrawn = [partial(gallery.draw, exhibit) for exhibit in exhibits if exhibit.name not in kept]
    log.info("Drawing %s", counted(len(undrawn), "figure"))
    contents = Contents(results)
    of_pages = [partial(contents.packed_page, pair) for pair in contents.pairs.values()]
    calls: list[Callable[[], Any]] = [lambda: contents.tables, *undrawn, *of_pages]
    others = iter(in_processes(calls, workers or job_threads())[1:])
    pictures = [(one, gallery.save(one, kept.get(one.name) or next(others), paths.figures)) for one in exhibits]
    write_text(paths.methods, (methods := Methods(results)).markdown)
    write_text(paths.report, render(results, contents, others, headlines(results), methods, pictures))


def _title(view: Schedule) -> str:
    stratum = view.plan.strata[str(view.plan.stratum)]
    return f"{stratum.column}={stratum.level}"


def _elsewhere(
    schedule: Schedule, scope: Scope, results: StudyResults, workers: int
) -> dict[tuple[int, ...], list[dict[str, Any]]]:
    """Look the first leads up in every scan, if the tests are still stored."""
    tables = [table for table in schedule.scans.tables if scope.paths.has(table)]
    if len(tables) < 2 or not results.config["exposures"]:
        return {}
    places = list(dict.fromkeys(tuple(lead["place"]) for lead in results.leads))[: MOST_LOOKED_UP // len(tables)]
    found: dict[tuple[int, ...], list[dict[str, Any]]] = {}
    calls = [partial(lambda table: list(_tests_at(places, table, scope)), table) for table in tables]
    for place, row in chain.from_iterable(in_processes(calls, workers)):
        found.setdefault(place, []).append(row)
    return found


def _in_strata(schedule: Schedule, scope: Scope, results: StudyResults) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
    """Look the first leads up in each stratum's scan of their own pair."""
    views = [view for stratum, view in schedule.views.items() if stratum and results.config["exposures"]]
    leads, found = by_pair(results.leads[: MOST_LOOKED_UP // max(1, len(views))]), dict[Any, Any]()
    for view in views:
        for table in filter(scope.paths.has, view.scans.tables):
            places = {tuple(lead["place"]) for lead in leads.get((table.trait, table.exposure), ())}
            for place, row in _tests_at(places, table, scope):
                found.setdefault((table.trait, table.exposure, *place), []).append(row | {"stratum": _title(view)})
    return found


def _tests_at(
    places: Iterable[tuple[int, ...]], table: ScanTable, scope: Scope
) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
    for run, alike in groupby(sorted(places), key=lambda place: place[0]):
        rows, part = [row for _, row in alike], table.blocks.parts[run]
        if part.key not in scope.pieces.find(table.tests):
            continue
        tests = table.own_part(read_some_tests(scope.pieces, table.tests, part, rows))
        effects, errors = (
            one[:, 0] if one.shape[1:] == (1,) else np.full(len(rows), np.nan) for one in map(tests.get, ("beta", "se"))
        )
        columns = {"beta_interaction": effects, "se_interaction": errors}
        columns |= {"interaction_height": tests.get("log_p_all") / -np.log(10)}
        columns |= {name: tests.get(name) for name in ("beta_marginal", "se_marginal")}
        listed = {name: own.tolist() for name, own in columns.items()}  # NumPy's scalars are slow to spell
        for at, row in enumerate(rows):
            which = {
                "trait": table.trait,
                "exposure": table.exposure,
                "p_marginal": p_value_text(tests.get("log_p_marginal")[at]),
            }
            yield (run, row), which | {name: own[at] for name, own in listed.items()}


def _scans(schedule: Schedule, scope: Scope, paths: Paths) -> Iterator[ReportedScan]:
    # Only the summary knows what the whole study leaves in doubt.
    rows = pd.read_csv(paths.table("lead_variants"), sep="\t", usecols=[*PAIR, "verdict"], dtype=str, na_filter=False)
    doubted = set(rows[rows.verdict == Verdict.COHORT][PAIR].itertuples(index=False, name=None))
    for table in filter(scope.paths.has, schedule.scans.tables):
        points, found = (
            read_arrays(scope.path(table.points), ScanPoints),
            read_record(scope.path(table.summary), ScanSummary),
        )
        in_doubt = {"verdict": Verdict.COHORT} if (table.trait, table.exposure) in doubted else {}
        leads = [lead | in_doubt if "verdict" in lead else lead for lead in found.leads]
        yield ReportedScan(table.trait, table.exposure, table.stem, leads, points, found.withheld, found.model)


def _usage(schedule: Schedule) -> pd.DataFrame:
    logs = [(job.rule, schedule.plan.paths.log(job)) for job in schedule.jobs() if not isinstance(job, Report)]
    rows = [(rule, *used) for rule, log in logs if (used := read_usage(log))]
    return pd.DataFrame(rows, columns=["rule", "seconds", "megabytes"])
