"""The one object that the Snakefile holds: a study's plan, its rules, and what happens around a run."""

import atexit
import os
import shlex
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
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
from gxeflow.launch.directives import CARD_JOBS, Directives
from gxeflow.launch.internals import Invocation, cancel_scheduler_timers
from gxeflow.launch.room import Room
from gxeflow.launch.terminal import Terminal
from gxeflow.pipeline.loading import current_plan, latest, require_cluster_cards, require_local_cards
from gxeflow.pipeline.output_folder import all_published, exclusive, forget_failures, forget_lost_fits
from gxeflow.pipeline.paths import Paths, key_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import REPORT, RULES, SUMMARIZE
from gxeflow.pipeline.scan_files import forget_lost_tables
from gxeflow.pipeline.schedule import Schedule

PLAN_VARIABLE = "GXEFLOW_PLAN"


@contextmanager
def _ending_on_error() -> Iterator[None]:
    """Snakemake would wrap the message in a traceback."""
    try:
        yield
    except GxeflowError as error:
        ending.print_at_exit(ending.error_lines(str(error).splitlines()))
        raise SystemExit(1) from None


class Study:
    """Made each time that the Snakefile is parsed: once by a run, and again by each of its cluster jobs."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow, self.invocation = workflow, Invocation.of(workflow)
        self._under_conda = "CONDA" in {method.name for method in workflow.deployment_settings.deployment_method}
        self.started, self._schedules = time.time(), dict[str, Schedule]()
        self._watch = slurm.QueueWatch()
        self._folder_lock, self._failed = ExitStack(), ending.FailedJobs(lambda: self.plan, self._watch.hopeless)
        # A cluster job must find its run's plan even if the inputs have changed since.
        variable = f"{PLAN_VARIABLE}_{key_of(self.invocation.module)}"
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
                if (cards := self.plan.hardware.local_cards) and CARD_JOBS not in workflow.global_resources:
                    workflow.register_resource(CARD_JOBS, cards + 1)  # one more can prepare meanwhile
            _put_gxeflow_on_path(self.paths, under_conda=self._under_conda)

    @cached_property
    def _plan(self) -> Plan:
        return current_plan(self.config, on_cluster=self.invocation.on_cluster)

    @property
    def plan(self) -> Plan:
        """Another plan follows the first once any kinship or ancestry components are known."""
        if self._plan.is_provisional:
            with _ending_on_error():
                self._plan = latest(self._plan)
        return self._plan

    @property
    def schedule(self) -> Schedule:
        if self.plan.key not in self._schedules:
            self._schedules[self.plan.key] = Schedule(self.plan)
        return self._schedules[self.plan.key]

    def _prepare_run(self) -> None:
        self._folder_lock.enter_context(exclusive(self.paths))
        atexit.register(self._folder_lock.close)
        if not self.invocation.on_cluster and not self._under_conda:  # it imports torch while the plan is made
            self._warm_server = warm_start.start_server(job_environment(threads=1))
        # Snakemake does not know the files in these folders. If one is gone, its rule must lose an output to rerun.
        forget_lost_tables(self.plan)
        writers = {self.paths.scans: self.plan.path(SUMMARIZE()), self.paths.figures: self.paths.report}
        for folder, output in writers.items():
            if not all_published(self.paths, folder):
                output.unlink(missing_ok=True)
        if not all(self.paths.table(name).exists() for name in self.plan.own_tables):
            self.plan.path(SUMMARIZE()).unlink(missing_ok=True)
        forget_lost_fits(self.plan)
        logger.addHandler(slurm.ExecutorSetup(self.workflow, self.paths, self._watch))
        logger.addHandler(self._failed)
        if not self.invocation.module:
            Terminal.install(logger, self.workflow, lambda: self.plan)
        ending.print_at_exit(ending.findings(self.plan), when=self._nothing_was_done)  # no handler is called then

    def _nothing_was_done(self) -> bool:
        dag = self.workflow.dag
        return dag is not None and bool(dag.targetjobs) and not any(dag.needrun_jobs(exclude_finished=False))

    # The Snakefile's handlers

    def on_start(self) -> None:
        with _ending_on_error():
            forget_failures(self.plan)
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
        ending.print_at_exit(ending.findings(self.plan))

    def on_error(self) -> None:
        cancel_scheduler_timers()
        ending.print_at_exit(ending.salvage(self.plan, self._failed))

    # What the Snakefile's rules are made from

    def results(self, wildcards: Any) -> list[Path]:
        return [*self.plan.outputs(SUMMARIZE()), *self.plan.outputs(REPORT())]

    def rules(self, checkpoints: Any) -> list[Directives]:
        return [Directives(rule, self, checkpoints) for rule in RULES.values()]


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
