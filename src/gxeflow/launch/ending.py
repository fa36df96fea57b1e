"""What the terminal says last."""

import atexit
import sys
from collections.abc import Callable

from gxeflow.errors import GxeflowError
from gxeflow.files.records import read_record
from gxeflow.pipeline.output_folder import Headlines, recorded_failures
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import SUMMARIZE

MOST_LINES = 8


def say_last(lines: list[str]) -> None:
    """Snakemake goes on printing after its handlers, so this waits until it is done."""
    atexit.register(print, "\n" + "\n".join(lines), file=sys.stderr)


def after_success(plan: Plan) -> None:
    if lines := _summary(plan):
        say_last(lines)


def if_nothing_was_done(plan: Plan, nothing_was_done: Callable[[], bool]) -> None:
    """Snakemake calls no handler then."""
    if lines := _summary(plan):
        atexit.register(lambda: nothing_was_done() and print("\n" + "\n".join(lines), file=sys.stderr))


def _summary(plan: Plan) -> list[str]:
    if not plan.path(SUMMARIZE()).exists():
        return []
    lines = [f"gxeflow: the results are in {plan.paths.output.resolve()}"]
    if not (plan.paths.report.exists() and plan.paths.headlines.exists()):
        return lines
    findings = read_record(plan.paths.headlines, Headlines).lines
    return [*findings, "", *lines, f"gxeflow: open {plan.paths.report.resolve()}"]


def after_failure(plan: Plan, slurm_causes: list[str]) -> None:
    """Write the tables from what did finish, and say why the rest did not."""
    from gxeflow.jobs.report import report
    from gxeflow.jobs.summarize import write_results

    causes = [line for message in recorded_failures(plan).values() for line in message.splitlines()]
    causes += slurm_causes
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
    causes = list(dict.fromkeys(causes)) or [
        "a job gave no cause, so it was interrupted, killed, or out of memory or time; run again to go on"
    ]
    if len(causes) > MOST_LINES:
        lines.append(f"gxeflow: the first {MOST_LINES} of {len(causes)} errors follow")
    say_last([*lines, *(f"gxeflow: error: {cause}" for cause in causes[:MOST_LINES])])
