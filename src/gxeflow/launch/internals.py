"""Every use of a private part of Snakemake or its Slurm executor. Check these first when either is upgraded."""

import importlib
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

RULE_OPTIONS = ("lint", "list_rules", "list_target_rules", "unlock")
JOB_OPTIONS = (
    *("dag", "rulegraph", "filegraph", "d3dag", "summary", "detailed_summary", "list_changes", "list_input_changes"),
    *("list_params_changes", "list_untracked", "print_compilation", "containerize", "archive", "export_cwl"),
)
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
    """Find Snakemake's options. The plan depends on them, and `workflow` learns them only after it is parsed."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "snakemake.cli" and isinstance(frame.f_locals.get("args"), Namespace):
            return frame.f_locals["args"]
    return Namespace()


def reruns_by_time_alone(workflow: Any) -> bool:
    """Say whether a job whose outputs exist is run again only for the sake of newer inputs."""
    settings = workflow.dag_settings
    is_forced = settings.forceall or settings.forcetargets or settings.forcerun
    return not is_forced and {trigger.name for trigger in settings.rerun_triggers} <= {"MTIME"}


def logger_plugin(workflow: Any) -> Any:
    """Find gxeflow's logger plugin, if the command line or the profile has named it."""
    return next((one for one in workflow.logger_manager.get_log_handlers() if hasattr(one, "gxeflow_terminal")), None)


def cancel_scheduler_timers() -> None:
    """Cancel the timer that the scheduler sets after each round, for which Python would wait before it exits."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.function.__module__.startswith("snakemake.scheduling"):
            thread.cancel()


def keep_one_scheduler_timer(workflow: Any) -> None:
    """Each round sets a timer for another. So every finished job would add a round a second, until they took a core."""
    set_timer = workflow.scheduler._schedule_reevalutation

    def replace_timer(delay: float) -> None:
        cancel_scheduler_timers()
        set_timer(delay)

    workflow.scheduler._schedule_reevalutation = replace_timer


def given_resource(workflow: Any, name: str, rule: str | None = None) -> str | None:
    """Give what `--set-resources` says for the rule, or with no rule `--default-resources`, as it was typed."""
    settings = workflow.resource_settings
    resources = settings._parsed_overwrite_resources.get(rule) if rule else settings._parsed_default_resources
    given = None if resources is None else resources.get(name).raw
    return None if given is None else str(given).strip("\"'")


def watch_executor(
    amend: Callable[[dict[str, str]], dict[str, str]],
    pause_for: Callable[[int, str | None, str], float | None],
    hopeless: Container[str],
) -> None:
    """Hook into the executor's status checks and failures, for which it has no settings.

    Args:
        amend: Takes each job's state by its Slurm ID, and gives the states that the executor is to act on.
        pause_for: Takes a failed job's number, its Slurm ID and the message. If it gives seconds, the job has not
            failed, and is submitted again after them.
        hopeless: The Slurm IDs of the jobs that are to get no further attempt.
    """
    plugin: Any = importlib.import_module("snakemake_executor_plugin_slurm")
    query, report = plugin.query_job_status, plugin.Executor.report_job_error

    async def amended(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        return states and amend(states), seconds

    def submit(executor: Any, job: Any) -> None:
        with suppress(RuntimeError):  # the run is ending
            executor._job_submission_executor.submit(executor.run_job, job)

    def report_or_submit(executor: Any, job_info: Any, msg: str | None = None, **more: Any) -> None:
        if job_info.external_jobid in hopeless:
            job_info.job.attempt = job_info.job.restart_times + 1
        if (seconds := pause_for(job_info.job.jobid, job_info.external_jobid, msg or "")) is None:
            report(executor, job_info, msg=msg, **more)
            return
        timer = threading.Timer(seconds, submit, [executor, job_info.job])
        timer.daemon = True
        timer.start()

    plugin.query_job_status, plugin.Executor.report_job_error = amended, report_or_submit
