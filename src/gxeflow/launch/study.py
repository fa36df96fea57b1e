"""The one object that the Snakefile holds: a study's plan, its rules, and what happens around a run."""

import atexit
import os
import shlex
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from gxeflow.bundle import EXAMPLE_CONFIG, PACKAGE
from gxeflow.config import Config, read_config, recover_config
from gxeflow.errors import GxeflowError
from gxeflow.files.atomic import atomic_path
from gxeflow.files.records import read_record
from gxeflow.jobs import job_environment, warm_start
from gxeflow.launch import ending, slurm
from gxeflow.launch.directives import CARD_SHARES, Directives, card_shares
from gxeflow.launch.internals import Invocation, cancel_scheduler_timers, keep_one_scheduler_timer, logger_plugin
from gxeflow.launch.room import Room
from gxeflow.launch.terminal import Terminal
from gxeflow.pipeline.bundles import Bundles
from gxeflow.pipeline.hardware import require_cluster_cards, require_local_cards
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.loading import current_plan, find_job, latest
from gxeflow.pipeline.output_folder import exclusive, recorded_failures, take_stock
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import CHECKPOINTS, Schedule
from gxeflow.pipeline.task import Task
from gxeflow.pipeline.tasks import Report, Summarize

PLAN_VARIABLE = "GXEFLOW_PLAN"


@contextmanager
def _ending_on_error() -> Iterator[None]:
    """End with a fault's own message, which Snakemake would wrap in a traceback."""
    try:
        yield
    except GxeflowError as error:
        ending.print_at_exit(ending.error_lines(str(error).splitlines()))
        raise SystemExit(1) from None


class Study:
    """A study as Snakemake sees it. One is made each time that the Snakefile is parsed, also by a cluster job."""

    def __init__(self, workflow: Any, config: Mapping[str, Any], checkpoints: Any) -> None:
        self.workflow, self.invocation, self._checkpoints = workflow, Invocation.of(workflow), checkpoints
        self._under_conda = "CONDA" in {method.name for method in workflow.deployment_settings.deployment_method}
        self.started, self._schedules = time.time(), dict[str, Schedule]()
        self._bundles = cache(Bundles)
        self._watch, self._tasks = slurm.QueueWatch(), dict[str, tuple[Task, Schedule]]()
        self._folder_lock, self._failed = (
            ExitStack(),
            ending.FailedJobs(lambda: self.paths, self.task, self._watch.hopeless),
        )
        # A cluster job must find its run's plan even if the inputs have changed since.
        variable = f"{PLAN_VARIABLE}_{digest(self.invocation.module)}"
        with _ending_on_error():
            if not workflow.is_main_process and variable in os.environ:
                self._plan = read_record(Path(os.environ[variable]), Plan)
                self.config = self._plan.config
            else:
                self.config = _config_of(workflow, config)
            self.paths = Paths(Path(self.config["output"]))
            if self.invocation.runs_jobs:
                self._prepare_run()
            if workflow.is_main_process and self.invocation.needs_plan:
                os.environ[variable] = str(self.paths.plan(self.plan.key))
                if not self.invocation.on_cluster and "mem_mb" not in workflow.global_resources:
                    workflow.register_resource("mem_mb", Room.here().memory_mb)
                if (cards := self.plan.hardware.local_cards) and CARD_SHARES not in workflow.global_resources:
                    workflow.register_resource(CARD_SHARES, card_shares(cards))
            _put_gxeflow_on_path(self.paths, under_conda=self._under_conda)

    @cached_property
    def _plan(self) -> Plan:
        return current_plan(self.config, on_cluster=self.invocation.on_cluster)

    @property
    def plan(self) -> Plan:
        """The latest plan. Another follows the first once the look is taken, and any kinship or ancestry is known."""
        if self._plan.is_provisional:
            self._schedule_for(self._plan)  # its jobs may have been started
            with _ending_on_error():
                self._plan = latest(self._plan)
        return self._plan

    @property
    def schedule(self) -> Schedule:
        return self._schedule_for(self.plan)

    def _schedule_for(self, plan: Plan) -> Schedule:
        if plan.key not in self._schedules:
            self._schedules[plan.key] = Schedule(plan)
        return self._schedules[plan.key]

    def schedule_of(self, task: Task) -> Schedule:
        """Give a schedule that has the job. One that was started before the look ended may not be in the latest."""
        return self.schedule if task.is_single else self._tasks[task.key][1]

    def bundles_of(self, task: Task) -> Bundles:
        return self._bundles(self.schedule_of(task))

    def _prepare_run(self) -> None:
        self._folder_lock.enter_context(exclusive(self.paths))
        atexit.register(self._folder_lock.close)
        if not self.invocation.on_cluster and not self._under_conda:  # it imports torch while the plan is made
            self._warm_server = warm_start.start_server(job_environment(threads=1))
        take_stock(self.plan)
        logger.addHandler(slurm.ExecutorSetup(self.workflow, self.paths, self._watch))
        logger.addHandler(self._failed)
        if (plugin := logger_plugin(self.workflow)) and not self.invocation.module:
            plugin.gxeflow_terminal = terminal = Terminal(plugin.console, self.workflow, self.paths, self.task)
            logger.addFilter(terminal.watch)
        ending.print_at_exit(ending.findings(self.schedule), when=self._nothing_was_done)  # no handler is called then

    def _nothing_was_done(self) -> bool:
        dag = self.workflow.dag
        return dag is not None and bool(dag.targetjobs) and not any(dag.needrun_jobs(exclude_finished=False))

    # The Snakefile's handlers

    def on_start(self) -> None:
        keep_one_scheduler_timer(self.workflow)
        with _ending_on_error():
            for record in recorded_failures(self.paths):
                record.unlink(missing_ok=True)
            if not self.invocation.on_cluster:
                slurm.end_abandoned_jobs(self.paths)
                if self.plan.hardware.on_gpu:
                    require_local_cards(own_torch=not self._under_conda)
            elif self.plan.hardware.on_gpu and not self._under_conda:
                require_cluster_cards(self.config["slurm"])
            for note in self.plan.notes:
                print(f"gxeflow: warning: {note}", file=sys.stderr)

    def on_success(self) -> None:
        cancel_scheduler_timers()
        ending.print_at_exit(ending.findings(self.schedule))

    def on_error(self) -> None:
        cancel_scheduler_timers()
        ending.print_at_exit(ending.salvage(self.schedule, self._failed))

    # What the rules are made from

    def job(self, kind: type[Task]) -> Directives:
        return Directives(kind, self)

    def results(self, wildcards: Any) -> list[Path]:
        last = Summarize(self.schedule).done, Report(self.schedule).page
        return [*self.paths.results, *map(self.paths.of, last)]

    def known(self, tasks: list[Task], schedule: Schedule) -> list[Task]:
        """Remember tasks whose files Snakemake is told of, since it will ask about them by their keys."""
        self._tasks.update((task.key, (task, schedule)) for task in tasks if not task.is_single)
        return tasks

    def task(self, kind: type[Task], key: str | None) -> Task:
        if kind.is_single:
            return Summarize(self.schedule) if kind is Summarize else Report(self.schedule)
        if key not in self._tasks:
            with _ending_on_error():
                last, (first, *_) = self.schedule, self._schedules.values()
                self._tasks[str(key)] = find_job(first, last, kind.rule, str(key))
        return self._tasks[str(key)][0]

    def wait_for(self, tasks: Iterable[Task | None]) -> None:
        """Raise until the checkpoints among the tasks have run. Snakemake then calls the input function again."""
        for task in tasks:
            if isinstance(task, CHECKPOINTS):
                getattr(self._checkpoints, self.known([task], self.schedule)[0].rule).get(key=task.key)

    def wait_for_checkpoints(self, kind: type[Task]) -> None:
        """Wait until the jobs of a kind are known."""
        self.wait_for(self.schedule.checkpoints_before(kind))


def _config_of(workflow: Any, config: Mapping[str, Any]) -> Config:
    files = [Path(file) for file in workflow.configfiles]
    if not files and "genotypes" not in config:  # with `configfile:`, the example would merge into every config
        return recover_config(read_config(EXAMPLE_CONFIG) | dict(config), [EXAMPLE_CONFIG])
    return recover_config(config, files)


def _put_gxeflow_on_path(paths: Paths, *, under_conda: bool) -> None:
    """Make the plain command `gxeflow` in a rule run this same copy of the package."""
    folder = Path(sysconfig.get_path("scripts"))
    if under_conda:  # its environments hold only the libraries, so a script runs this copy with their Python
        text = f'#!/bin/sh\nexec "$CONDA_PREFIX/bin/python" -P {shlex.quote(str(PACKAGE / "__main__.py"))} "$@"\n'
        if not paths.launcher.exists() or paths.launcher.read_text(encoding="utf-8") != text:
            with atomic_path(paths.launcher) as partial:
                partial.write_text(text, encoding="utf-8")
                partial.chmod(0o755)
        folder = paths.launcher.parent.resolve()
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', '')}"
