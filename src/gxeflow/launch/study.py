"""The one object that the Snakefile holds: a study's paths, and the functions that its rules need."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gxeflow.bundle import ENVIRONMENTS, EXAMPLE_CONFIG
from gxeflow.config import Config, read_config, recover_config
from gxeflow.errors import GxeflowError
from gxeflow.launch import ending, guard, slurm
from gxeflow.launch.command_path import expose_command
from gxeflow.launch.executor import SlurmWatch
from gxeflow.launch.invocation import Invocation
from gxeflow.planning import costs
from gxeflow.planning.hardware import require_local_cards
from gxeflow.planning.keys import key_of
from gxeflow.planning.loading import current_plan, latest
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Plan
from gxeflow.planning.records import read_record
from gxeflow.planning.schedule import Schedule
from gxeflow.stages import warm_start
from gxeflow.stages.environment import job_environment
from gxeflow.stages.failures import forget_failures
from gxeflow.stages.published import all_published

PLAN_VARIABLE = "GXEFLOW_PLAN"
GPU_RULES = ("ancestry", "solve", "ab_solve", "scan")


@contextmanager
def _ending_on_error() -> Iterator[None]:
    """Snakemake would wrap the message in a traceback."""
    try:
        yield
    except GxeflowError as error:
        ending.say_last([f"gxeflow: error: {line}" for line in str(error).splitlines()])
        raise SystemExit(1) from None


class Study:
    WILDCARDS = ("store", "cut", "ancestry", "model", "block", "batch", "hardware", "tour", "group", "chunk", "table")

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow, self._invocation = workflow, Invocation.of(workflow)
        self._under_conda = "CONDA" in {method.name for method in workflow.deployment_settings.deployment_method}
        self._started, self._schedules = time.time(), dict[str, Schedule]()
        self._held, self._costs = ExitStack(), dict[tuple[str, ...], costs.Cost]()
        # A cluster job parses the Snakefile again, and must find its run's plan even if the inputs have changed.
        variable = f"{PLAN_VARIABLE}_{key_of(getattr(workflow.modifier, 'namespace', None))}"
        with _ending_on_error():
            if not workflow.is_main_process and variable in os.environ:
                self._plan = read_record(Path(os.environ[variable]), Plan)
                self.config = self._plan.config
            else:
                self.config = _config_of(workflow, config)
            self.paths = Paths(Path(self.config["output"]))
            if workflow.is_main_process and self._invocation.needs_plan:
                self._prepare_run()
                os.environ[variable] = str(self.paths.plan(self.plan.key))
            expose_command(self.paths, under_conda=self._under_conda)

    @cached_property
    def _plan(self) -> Plan:
        return current_plan(self.config, on_cluster=self._invocation.on_cluster)

    @property
    def plan(self) -> Plan:
        if self._plan.awaits_ancestry:
            with _ending_on_error():
                self._plan = latest(self._plan)
        return self._plan

    @property
    def _schedule(self) -> Schedule:
        if self.plan.key not in self._schedules:
            self._schedules[self.plan.key] = Schedule.after_qc(self.plan)
        return self._schedules[self.plan.key]

    @cached_property
    def _slurm_watch(self) -> SlurmWatch:
        return SlurmWatch(self.plan, self._workflow)

    def _prepare_run(self) -> None:
        if not self._invocation.dry_run:
            self._held.enter_context(guard.exclusive(self.paths))
            slurm.end_abandoned_jobs(self.paths)
            if not self._invocation.on_cluster and not self._under_conda:
                self._warm_server = warm_start.start_server(job_environment(threads=1))
            for folder, output in {
                self.paths.scans: self.summary_marker,
                self.paths.figures: self.paths.report,
            }.items():
                if not all_published(self.paths, folder):  # Snakemake does not know those files
                    output.unlink(missing_ok=True)
            ending.if_nothing_was_done(self.plan, self._nothing_was_done)
        if not self._invocation.on_cluster and "mem_mb" not in self._workflow.global_resources:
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
            if self.plan.hardware.card_bytes and not self._invocation.on_cluster:
                require_local_cards()
            self._slurm_watch.attach()
            for note in self.plan.notes:
                print(f"gxeflow: warning: {note}", file=sys.stderr)

    def on_success(self) -> None:
        ending.after_success(self.plan)

    def on_error(self) -> None:
        ending.after_failure(self.plan, self._slurm_watch.causes())

    # Files

    @property
    def summary_marker(self) -> Path:
        """Says that the tables are whole and come from the present inputs."""
        return self.paths.summary_done(self.plan.summary if self._invocation.needs_plan else "summary")

    def tables(self, wildcards: Any) -> list[Path]:
        return [self.summary_marker, *self.paths.results]

    def results(self, wildcards: Any) -> list[Path]:
        return [*self.tables(wildcards), self.paths.report]

    def genotype_files(self, wildcards: Any) -> list[str]:
        """Snakemake fails a job whose input is dated in the future. The store's name tracks those files anyway."""
        return [
            file for file in self.plan.sources[wildcards.store].files if Path(file).stat().st_mtime <= self._started
        ]

    def all_stores(self, wildcards: Any) -> list[Path]:
        return [self.paths.store(store) for store in self.plan.sources]

    def block_stores(self, wildcards: Any) -> list[Path]:
        return self._stores_of([wildcards.block])

    def vectors(self, wildcards: Any) -> dict[str, str]:
        keys = (wildcards.model, wildcards.block, wildcards.batch, self.plan.hardware.key)
        return {"vectors": str(self.paths.vectors(*keys)), "gpu_count": str(self.paths.gpu_count(*keys))}

    def tour_inputs(self, wildcards: Any) -> list[Path]:
        tour = self._schedule.tours[wildcards.tour]
        batches = {batch for batches in tour.batches_by_model.values() for batch in batches}
        prepared = [*map(self.paths.recipe, tour.batches_by_model), *map(self.paths.targets, sorted(batches))]
        return [*self._stores_of(tour.blocks), *prepared]

    def chunk_stores(self, wildcards: Any) -> list[Path]:
        return self._stores_of(self._schedule.chunks[wildcards.chunk])

    def scanned(self, wildcards: Any) -> list[Path]:
        group = self.plan.scans[self.plan.tables[wildcards.table]].group
        return [self.paths.null_fits(group), *(self.paths.scanned(group, chunk) for chunk in self._schedule.chunks)]

    def _stores_of(self, blocks: list[str]) -> list[Path]:
        return sorted({self.paths.store(store) for block in blocks for store in self._schedule.block(block).stores})

    def block_files(self, wildcards: Any) -> list[Path]:
        return [self.paths.block_list(self.plan.cut), self.paths.block_variants(self.plan.cut)]

    def _after_ancestry(self, checkpoints: Any) -> Plan:
        if self.plan.ancestry:
            checkpoints.ancestry.get(ancestry=self.plan.ancestry)
        return self.plan

    def prepared_after(self, checkpoints: Any) -> Callable[[Any], list[Path]]:
        """Named apart from the fits, so that without `ancestry` these jobs need not wait for the conversions."""

        def prepared(wildcards: Any) -> list[Path]:
            plan, paths = self._after_ancestry(checkpoints), self.paths
            designs = [*map(paths.recipe, plan.models), *map(paths.targets, plan.batches)]
            return [*designs, *map(paths.null_fits, plan.groups)]

        return prepared

    def fits_after(self, checkpoints: Any) -> Callable[[Any], list[Path]]:
        def fits(wildcards: Any) -> list[Path]:
            checkpoints.cut_blocks.get(cut=self._after_ancestry(checkpoints).cut)
            digests = [self.paths.scan_digest(table) for table in self.plan.tables]
            if self.config["gram_on"] == "gpu":
                return [*map(self.paths.tour_done, self._schedule.tours), *digests]
            return [*(self.paths.fit(*keys) for keys in self._schedule.fits()), *digests]

        return fits

    # Parameters and resources

    def job(self, rule: str) -> Callable[..., list[str]]:
        """The arguments of `gxeflow job`. Taking `input` tells Snakemake not to rerun a job when they change."""
        return lambda wildcards, input: [
            rule,
            str(self.paths.plan(self.plan.key)),
            *map("=".join, wildcards.items()),
        ]

    def environment(self, rule: str) -> Callable[[Any], str]:
        def choose(wildcards: Any) -> str:
            # Solves appear only after the checkpoint, so `summarize` stands in for them when no job is to run.
            stands_in = rule == "summarize" and self._invocation.environments_only
            on_gpu = (rule in GPU_RULES or stands_in) and self.plan.hardware.card_bytes
            return str(ENVIRONMENTS / ("cuda.yaml" if on_gpu else "cpu.yaml"))

        return choose

    def threads(self, rule: str) -> Callable[..., int]:
        return lambda wildcards, attempt: self._cost(rule, wildcards).threads(attempt)

    def resources(self, rule: str) -> dict[str, Any]:
        def placed(name: str) -> Callable[..., Any]:
            def value(wildcards: Any, input: Any) -> Any:
                # Until `ab` has written the count, this raises, and Snakemake asks again later.
                gpus = int(Path(input.gpu_count).read_text()) if rule == "solve" else self._cost(rule, wildcards).gpus
                return slurm.placement(self.config["slurm"], gpus)[name]

            return value

        if rule in GPU_RULES:
            placement = {name: placed(name) for name in slurm.placement(self.config["slurm"], 0)}
        else:
            placement = {name: value for name, value in slurm.placement(self.config["slurm"], 0).items() if value}
        return {
            "mem_mb": lambda wildcards, attempt: self._cost(rule, wildcards).memory_mb(attempt),
            "runtime": lambda wildcards, attempt: self._cost(rule, wildcards).minutes(attempt),
            "nodes": 1,
            **placement,
        }

    def _cost(self, rule: str, wildcards: Any) -> costs.Cost:
        if (job := (rule, *wildcards)) not in self._costs:
            keys = dict(wildcards.items())
            before = costs.BEFORE_BLOCKS.get(rule)
            self._costs[job] = before(self.plan, keys) if before else costs.AFTER_BLOCKS[rule](self._schedule, keys)
        return self._costs[job]


def _config_of(workflow: Any, config: Mapping[str, Any]) -> Config:
    files = [Path(file) for file in workflow.configfiles]
    if not files and "genotypes" not in config:  # with `configfile:`, the example would merge into every config
        return recover_config(read_config(EXAMPLE_CONFIG) | dict(config), [EXAMPLE_CONFIG])
    return recover_config(config, files)
