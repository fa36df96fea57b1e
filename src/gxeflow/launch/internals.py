"""Every use of a private part of Snakemake or its Slurm executor. Check these first when either is upgraded."""

import importlib
import sys
import threading
import traceback
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

RULE_OPTIONS = ("lint", "list_rules", "list_target_rules", "unlock")
JOB_OPTIONS = ("dag", "rulegraph", "filegraph", "d3dag", "summary", "detailed_summary")
ENVIRONMENT_OPTIONS = ("conda_create_envs_only", "list_conda_envs", "conda_cleanup_envs")


@dataclass(frozen=True)
class Invocation:
    """What Snakemake was asked to do.

    Attributes:
        on_cluster: Whether jobs go to another machine, whose GPUs the plan must then be made for.
        runs_jobs: False for a dry run, and for options that only describe the workflow.
        needs_plan: False for options that need only the rules, and so work without the study's inputs.
        module: The name under which another workflow imports this one, if one does.
    """

    on_cluster: bool
    runs_jobs: bool
    needs_plan: bool
    module: str | None

    @classmethod
    def of(cls, workflow: Any) -> "Invocation":
        options = vars(_command_line()) if workflow.is_main_process else {}
        needs_plan = not any(map(options.get, RULE_OPTIONS))
        describes = workflow.output_settings.dryrun or any(map(options.get, (*JOB_OPTIONS, *ENVIRONMENT_OPTIONS)))
        return cls(
            on_cluster=options.get("executor") not in (None, "local", "dryrun", "touch"),
            runs_jobs=workflow.is_main_process and needs_plan and not describes,
            needs_plan=needs_plan,
            module=workflow.modifier.namespace,  # a Snakefile is not told that it is a module
        )


def _command_line() -> Namespace:
    """Rules are named after the plan, and `workflow` learns its executor and its task only after they are parsed."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "snakemake.cli" and isinstance(frame.f_locals.get("args"), Namespace):
            return frame.f_locals["args"]
    return Namespace()


def cancel_scheduler_timers() -> None:
    """The scheduler sets one after each round, and Python would wait for the last before it exits."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.function.__module__.startswith("snakemake.scheduling"):
            thread.cancel()


def recognise_cancelled_jobs() -> None:
    """The executor waits for ever on sacct's `CANCELLED by 1000`, and has no setting that changes its query."""
    plugin: Any = importlib.import_module("snakemake_executor_plugin_slurm")
    query = plugin.query_job_status

    async def first_words(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        return states and {job: state.partition(" ")[0] for job, state in states.items()}, seconds

    plugin.query_job_status = first_words
