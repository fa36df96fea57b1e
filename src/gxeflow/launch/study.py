"""The one object that the Snakefile holds: a study's plan, its rules, and what happens around a run."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gxeflow.bundle import EXAMPLE_CONFIG
from gxeflow.config import Config, read_config, recover_config
from gxeflow.errors import GxeflowError
from gxeflow.files.records import read_record
from gxeflow.jobs import job_environment, warm_start
from gxeflow.launch import ending, slurm
from gxeflow.launch.command_path import expose_command
from gxeflow.launch.directives import Directives
from gxeflow.launch.executor import SlurmWatch
from gxeflow.launch.invocation import Invocation
from gxeflow.pipeline import output_folder
from gxeflow.pipeline.loading import current_plan, latest, require_local_cards
from gxeflow.pipeline.output_folder import all_published, forget_failures
from gxeflow.pipeline.paths import Paths, key_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import REPORT, RULES, SUMMARIZE
from gxeflow.pipeline.schedule import Schedule

PLAN_VARIABLE = "GXEFLOW_PLAN"


@contextmanager
def _ending_on_error() -> Iterator[None]:
    """Snakemake would wrap the message in a traceback."""
    try:
        yield
    except GxeflowError as error:
        ending.say_last([f"gxeflow: error: {line}" for line in str(error).splitlines()])
        raise SystemExit(1) from None


class Study:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow, self.invocation = workflow, Invocation.of(workflow)
        self._under_conda = "CONDA" in {method.name for method in workflow.deployment_settings.deployment_method}
        self.started, self._schedules = time.time(), dict[str, Schedule]()
        self._held = ExitStack()
        # A cluster job parses the Snakefile again, and must find its run's plan even if the inputs have changed.
        variable = f"{PLAN_VARIABLE}_{key_of(getattr(workflow.modifier, 'namespace', None))}"
        with _ending_on_error():
            if not workflow.is_main_process and variable in os.environ:
                self._plan = read_record(Path(os.environ[variable]), Plan)
                self.config = self._plan.config
            else:
                self.config = _config_of(workflow, config)
            self.paths = Paths(Path(self.config["output"]))
            if workflow.is_main_process and self.invocation.needs_plan:
                self._prepare_run()
                os.environ[variable] = str(self.paths.plan(self.plan.key))
            expose_command(self.paths, under_conda=self._under_conda)

    @cached_property
    def _plan(self) -> Plan:
        return current_plan(self.config, on_cluster=self.invocation.on_cluster)

    @property
    def plan(self) -> Plan:
        if self._plan.awaits_ancestry:
            with _ending_on_error():
                self._plan = latest(self._plan)
        return self._plan

    @property
    def schedule(self) -> Schedule:
        if self.plan.key not in self._schedules:
            self._schedules[self.plan.key] = Schedule(self.plan)
        return self._schedules[self.plan.key]

    @cached_property
    def _slurm_watch(self) -> SlurmWatch:
        return SlurmWatch(self.plan, self._workflow)

    def _prepare_run(self) -> None:
        if not self.invocation.dry_run:
            self._held.enter_context(output_folder.exclusive(self.paths))
            slurm.end_abandoned_jobs(self.paths)
            if not self.invocation.on_cluster and not self._under_conda:
                self._warm_server = warm_start.start_server(job_environment(threads=1))
            for folder, output in {
                self.paths.scans: self.plan.path(SUMMARIZE()),
                self.paths.figures: self.paths.report,
            }.items():
                if not all_published(self.paths, folder):  # Snakemake does not know those files
                    output.unlink(missing_ok=True)
            ending.if_nothing_was_done(self.plan, self._nothing_was_done)
        if not self.invocation.on_cluster and "mem_mb" not in self._workflow.global_resources:
            self._workflow.register_resource(
                "mem_mb", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6
            )

    def _nothing_was_done(self) -> bool:
        dag = self._workflow.dag
        return dag is not None and bool(dag.targetjobs) and not any(dag.needrun_jobs(exclude_finished=False))

    # Handlers

    def on_start(self) -> None:
        with _ending_on_error():
            forget_failures(self.plan)
            if self.plan.hardware.on_gpu and not self.invocation.on_cluster:
                require_local_cards()
            self._slurm_watch.attach()
            for note in self.plan.notes:
                print(f"gxeflow: warning: {note}", file=sys.stderr)

    def on_success(self) -> None:
        ending.after_success(self.plan)

    def on_error(self) -> None:
        ending.after_failure(self.plan, self._slurm_watch.causes())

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
