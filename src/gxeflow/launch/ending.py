"""The last lines of a run: its warnings and findings, or the causes of its failure."""

import atexit
import csv
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from snakemake_interface_logger_plugins.common import LogEvent

from gxeflow.errors import GxeflowError
from gxeflow.files.records import read_record
from gxeflow.jobs.runner import scope_of
from gxeflow.launch import slurm
from gxeflow.pipeline.output_folder import Headlines, recorded_failures
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.task import KINDS, Task
from gxeflow.pipeline.tasks import Report, Summarize

FindTask = Callable[[type[Task], str | None], Task]

MOST_ERRORS = 8
MOST_WARNINGS = 5
NO_CAUSE = "gave no cause, so it was interrupted, killed, or out of memory or time; run again to go on"


def print_at_exit(lines: list[str], *, when: Callable[[], bool] = lambda: True) -> None:
    """Print lines after all that Snakemake prints, which goes on after its handlers."""

    def print_lines() -> None:
        if lines and when():
            print("", *lines, sep="\n", file=sys.stderr)

    atexit.register(print_lines)


def error_lines(causes: Iterable[str]) -> list[str]:
    return [f"gxeflow: error: {cause}" for cause in causes]


# Success


def findings(schedule: Schedule) -> list[str]:
    """Give the warnings and the findings, and say where the results are, unless the run stopped short of them."""
    if not (plan := schedule.plan).paths.has(Summarize(schedule)):
        return []
    where = f"gxeflow: the results are in {plan.paths.output.resolve()}"
    if not all(path.exists() for path in (plan.paths.report, plan.paths.headlines, plan.paths.table("notes"))):
        return [where]
    warnings = [f"gxeflow: warning: {warning}" for warning in _warnings(plan)[:MOST_WARNINGS]]
    headlines = read_record(plan.paths.headlines, Headlines).lines
    return [
        *([*warnings, ""] if warnings else []),
        *headlines,
        "",
        where,
        f"gxeflow: open {plan.paths.report.resolve()}",
    ]


def _warnings(plan: Plan) -> list[str]:
    """List each warning of notes.tsv once, with its traits. The plan's own were printed at the start."""
    subjects: dict[str, dict[str, None]] = {}
    with plan.paths.table("notes").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["level"] == "warning" and row["note"] not in plan.notes:
                pair = " × ".join(name for name in (row["trait"], row["exposure"]) if name not in ("", "NA"))
                subjects.setdefault(row["note"], {})[pair] = None
    lines = []
    for note, (first, *others) in subjects.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"{first}{more}: {note}" if first else note)
    return lines


# Failure


class FailedJobs(logging.Handler):
    """Keeps Snakemake's record of each job whose latest attempt failed. One that was killed leaves no other."""

    def __init__(self, paths: Callable[[], Paths], find: FindTask, hopeless: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._paths, self._find, self._hopeless = paths, find, hopeless
        self._errors: dict[int, logging.LogRecord] = {}

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        if fields.get("event") == LogEvent.JOB_ERROR:
            self._errors[fields["jobid"]] = record
        elif fields.get("event") == LogEvent.JOB_STARTED:
            for number in fields["jobs"]:
                self._errors.pop(number, None)

    def causes(self) -> list[str]:
        failed = ((task, error) for error in self._errors.values() if (task := self._task_of(vars(error)["log"])))
        return [line for one in failed for line in cause_of(self._paths(), *one, self._hopeless).splitlines()]

    def _task_of(self, logs: list[str]) -> Task | None:
        """Know a job by its log, since a workflow that imports this one renames the rules, and has others."""
        for log in map(Path, filter(None, logs)):
            if (kind := KINDS.get(log.parent.name)) and self._paths().log_of(kind, log.stem) == log:
                return self._find(kind, log.stem)
        return None


def cause_of(paths: Paths, task: Task, error: logging.LogRecord, hopeless: Mapping[str, str] | None = None) -> str:
    """Say why a job failed, from what it left and from Snakemake's record of its failure."""
    if (recorded := paths.failure(task)).exists():
        return recorded.read_text(encoding="utf-8")
    if message := vars(error)["rule_msg"]:
        return slurm.explain(message, hopeless or {}, job=task.description, rule=vars(error)["rule_name"])
    return f"{task.description}: the job {NO_CAUSE}"


def salvage(schedule: Schedule, failed: FailedJobs) -> list[str]:
    """Write the tables and the report from what did finish. Returns lines that say why the rest did not."""
    from gxeflow.jobs.report import report
    from gxeflow.jobs.summarize import write_results

    plan, summary, page = schedule.plan, Summarize(schedule), Report(schedule)
    causes = [line for message in recorded_failures(plan.paths).values() for line in message.splitlines()]
    causes += failed.causes()
    lines = []
    try:
        # A run that failed only in its report has whole tables already.
        with closing(scope_of(schedule, summary)) as scope:
            missing = [] if plan.paths.failure(page).exists() else write_results(schedule, scope)
        causes += [pair.refusal for pair in plan.pairs if pair.refusal]
        if missing and plan.paths.table("missing").exists():
            lines.append(f"gxeflow: the tables are partial; {plan.paths.table('missing')} says what they lack")
            with closing(scope_of(schedule, page)) as scope:
                report(page, scope)
            lines.insert(0, f"gxeflow: what did finish is in {plan.paths.report.resolve()}")
    except GxeflowError as error:
        causes.append(str(error))
    causes = list(dict.fromkeys(causes)) or [f"a job {NO_CAUSE}"]
    if len(causes) > MOST_ERRORS:
        lines.append(f"gxeflow: the first {MOST_ERRORS} of {len(causes)} errors follow")
    return [*lines, *error_lines(causes[:MOST_ERRORS])]
