"""Keeping Snakemake's Slurm executor from waiting for ever, and noting why it gave jobs up."""

import importlib
import re
import textwrap
from pathlib import Path
from typing import Any

from gxeflow.launch import slurm
from gxeflow.pipeline.output_folder import describe_job
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import RULES

REFUSAL = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)
STATE = re.compile(r"SLURM status is: '(\w+)'")
ADVICE = {
    "OUT_OF_MEMORY": "`--set-resources {rule}:mem_mb=N` gives it more memory",
    "TIMEOUT": "run again to go on, or give it more minutes with `--set-resources {rule}:runtime=N`",
}


class SlurmWatch:
    """Jobs that are refused or killed cannot record their own failure, so this keeps Slurm's word on them."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan, self._workflow = plan, workflow
        self._failed: dict[Any, str] = {}

    def attach(self) -> None:
        executor = self._workflow.scheduler._executor
        if not hasattr(executor, "run_uuid"):
            return
        slurm.remember_run(self._plan.paths, executor.run_uuid)
        if not slurm.has_accounting():  # the executor would wait for sacct for ever
            self._workflow.executor_settings.status_command = "squeue"
        _shorten_states(importlib.import_module(type(executor).__module__))
        report = executor.report_job_error

        def note_and_report(submitted: Any, msg: str | None = None, **details: Any) -> None:
            self._failed[submitted.job] = msg or ""
            report(submitted, msg, **details)

        executor.report_job_error = note_and_report

    def causes(self) -> list[str]:
        """One line for each job that failed for good without saying why."""
        return [
            self._cause(job, stage, message)
            for job, message in self._failed.items()
            if job in self._workflow.scheduler.failed
            and (stage := self._stage_of(job))
            and not self._plan.paths.failure(stage, *job.wildcards).exists()
        ]

    def _stage_of(self, job: Any) -> str | None:
        """Known by its log: a workflow that imports this one renames the rules, and has others of its own."""
        logs = set(map(Path, job.log))
        return next((stage for stage in RULES if self._plan.paths.log(stage, *job.wildcards) in logs), None)

    def _cause(self, job: Any, stage: str, message: str) -> str:
        if refusal := REFUSAL.search(message):
            reasons = refusal[1].replace("sbatch: error: ", "").splitlines()
            return f"key `slurm`: Slurm refused a job: {'; '.join(reasons)}"
        name = describe_job(self._plan, stage, dict(job.wildcards.items()))
        if state := STATE.search(message):
            advice = ADVICE.get(state[1], "it gave no cause, so it was probably killed; run again to go on")
            return f"{name}: Slurm ended it as {state[1]}; {advice.format(rule=job.name)}"
        return f"{name}: {textwrap.shorten(message, 300)}"


def _shorten_states(plugin: Any) -> None:
    """sacct says `CANCELLED by 1000`, which the executor takes for a job that is still running."""
    query = plugin.query_job_status

    async def first_words(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        return states and {job: state.partition(" ")[0] for job, state in states.items()}, seconds

    plugin.query_job_status = first_words
