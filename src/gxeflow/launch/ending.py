"""The last lines of a run: its warnings and findings, or the causes of its failure."""

import atexit
import csv
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from snakemake_interface_logger_plugins.common import LogEvent

from gxeflow.errors import GxeflowError
from gxeflow.files.records import read_record
from gxeflow.jobs.runner import read_crash
from gxeflow.launch import slurm
from gxeflow.pipeline.output_folder import Headlines, describe_job, recorded_failures
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import RULES, SUMMARIZE, Job

MOST_ERRORS = 8
MOST_WARNINGS = 5
NO_CAUSE = "gave no cause, so it was interrupted, killed, or out of memory or time; run again to go on"


def print_at_exit(lines: list[str], *, when: Callable[[], bool] = lambda: True) -> None:
    """Snakemake goes on printing after its handlers, and these lines must come last."""

    def print_lines() -> None:
        if lines and when():
            print("", *lines, sep="\n", file=sys.stderr)

    atexit.register(print_lines)


def error_lines(causes: Iterable[str]) -> list[str]:
    return [f"gxeflow: error: {cause}" for cause in causes]


# Success


def findings(plan: Plan) -> list[str]:
    """The warnings and the findings, and where the results are. Nothing, if the run stopped short of the tables."""
    if not plan.path(SUMMARIZE()).exists():
        return []
    where = f"gxeflow: the results are in {plan.paths.output.resolve()}"
    if not all(path.exists() for path in (plan.paths.report, plan.paths.headlines, plan.paths.table("notes"))):
        return [where]
    warnings = [f"gxeflow: warning: {warning}" for warning in _warnings(plan)[:MOST_WARNINGS]]
    headlines = read_record(plan.paths.headlines, Headlines).lines
    return [*warnings, *[""] * bool(warnings), *headlines, "", where, f"gxeflow: open {plan.paths.report.resolve()}"]


def _warnings(plan: Plan) -> list[str]:
    """Each warning of notes.tsv once, with the traits that it is about. The plan's own were printed at the start."""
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
    """Snakemake's word on each job whose latest attempt failed. One that was refused or killed leaves no other."""

    def __init__(self, plan: Callable[[], Plan], hopeless: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._plan, self._hopeless = plan, hopeless
        self._errors: dict[int, logging.LogRecord] = {}

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        if fields.get("event") == LogEvent.JOB_ERROR:
            self._errors[fields["jobid"]] = record
        elif fields.get("event") == LogEvent.JOB_STARTED:
            for number in fields["jobs"]:
                self._errors.pop(number, None)

    def causes(self) -> list[str]:
        causes = (cause_of(self._plan(), error, self._hopeless) for error in self._errors.values())
        return [line for cause in causes for line in cause.splitlines()]


def cause_of(plan: Plan, error: logging.LogRecord, hopeless: Mapping[str, str] | None = None) -> str:
    """Why a job failed, from Snakemake's record of that. Empty for a job that is not this study's."""
    fields = vars(error)
    if not (job := _job_with_log(plan, fields["log"])):
        return ""
    if (recorded := plan.paths.failure(job.rule.name, *job.keys)).exists():
        return recorded.read_text(encoding="utf-8")
    name = describe_job(plan, job.rule.name, job.wildcards)
    if crash := read_crash(plan.paths.log(job.rule.name, *job.keys)):
        return crash
    if message := fields["rule_msg"]:
        return slurm.explain(message, hopeless or {}, job=name, rule=fields["rule_name"])
    return f"{name}: the job {NO_CAUSE}"


def _job_with_log(plan: Plan, logs: list[str]) -> Job | None:
    """A rule's name would not do: a workflow that imports this one renames the rules, and has others of its own."""
    for log in map(Path, filter(None, logs)):
        if rule := RULES.get(log.parent.name):
            keys = log.stem.split(".")[: len(rule.wildcards)]
            if plan.paths.log(rule.name, *keys) == log:
                return rule(*keys)
    return None


def salvage(plan: Plan, failed: FailedJobs) -> list[str]:
    """Write the tables and the report from what did finish. Returns lines that say why the rest did not."""
    from gxeflow.jobs.report import report
    from gxeflow.jobs.summarize import write_results

    causes = [line for message in recorded_failures(plan).values() for line in message.splitlines()]
    causes += failed.causes()
    lines = []
    try:
        # A run that failed only in its report has whole tables already.
        missing = [] if plan.paths.failure("report").exists() else write_results(plan)
        causes += [pair.refusal for pair in plan.pairs if pair.refusal]
        if missing and plan.paths.table("missing").exists():
            lines.append(f"gxeflow: the tables are partial; {plan.paths.table('missing')} says what they lack")
            report(plan)
            lines.insert(0, f"gxeflow: what did finish is in {plan.paths.report.resolve()}")
    except GxeflowError as error:
        causes.append(str(error))
    causes = list(dict.fromkeys(causes)) or [f"a job {NO_CAUSE}"]
    if len(causes) > MOST_ERRORS:
        lines.append(f"gxeflow: the first {MOST_ERRORS} of {len(causes)} errors follow")
    return [*lines, *error_lines(causes[:MOST_ERRORS])]
