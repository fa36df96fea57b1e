"""A declared rule in Snakemake's terms."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.cost import MOST_THREADS, Cost
from gxeflow.bundle import ENVIRONMENTS
from gxeflow.launch import slurm
from gxeflow.launch.internals import given_resource
from gxeflow.launch.room import Room, in_partition, partition_of
from gxeflow.pipeline.paths import KEY_PATTERN
from gxeflow.pipeline.rules import SUMMARIZE, Job, Rule

if TYPE_CHECKING:
    from gxeflow.launch.study import Study

CARD_JOBS = "card_jobs"  # a local resource: further jobs would hold cores while they wait for a card


def _predates(output: Path, inputs: list[Path]) -> bool:
    """Whether `output` exists, and some of the inputs are newer or yet to be made."""
    return output.exists() and any(not one.exists() or one.stat().st_mtime > output.stat().st_mtime for one in inputs)


class Directives:
    """What each of a Snakemake rule's directives is given."""

    def __init__(self, rule: Rule, study: "Study", checkpoints: Any) -> None:
        self._rule, self._study, self._checkpoints = rule, study, checkpoints
        self._costs: dict[Job, Cost] = {}
        self.name, self.checkpoint, self.retries = rule.name, rule.checkpoint, None if rule.retried else 0
        self.priority = rule.priority
        self.wildcard_constraints = dict.fromkeys(rule.wildcards, KEY_PATTERN)
        self.input = [self._input(needs) for needs in rule.needs]
        patterns = {name: f"{{{name}}}" for name in rule.wildcards}
        # Listing the rules must work without the study's inputs, and so without a plan.
        plan = study.plan if study.invocation.needs_plan else SimpleNamespace(summary="summary")
        self.output = [study.paths.output / output.format(plan=plan, **patterns) for output in rule.outputs]
        self.log = study.paths.log(rule.name, *patterns.values())

    def document(self, rules: Any) -> None:
        """Give the rule its line for `--list-rules`. In a Snakefile, a docstring can only be a literal."""
        getattr(rules, self.name).rule.docstring = self._rule.purpose

    def _job(self, wildcards: Any) -> Job:
        return self._rule(*(wildcards[name] for name in self._rule.wildcards))

    def _input(self, needs: Callable[..., Any]) -> Callable[[Any], list[Path]]:
        def files(wildcards: Any) -> list[Path]:
            schedule, found = self._study.schedule, []
            for needed in needs(schedule, **self._job(wildcards).wildcards):
                if isinstance(needed, Path):
                    # Snakemake fails a job whose input is dated in the future, so such a file is left out.
                    # Its time is part of the job's key, so a change to it still reruns the job.
                    found += [needed] * (needed.stat().st_mtime <= self._study.started)
                elif needed.rule.checkpoint and not self.checkpoint:
                    getattr(self._checkpoints, needed.rule.name).get(**needed.wildcards)  # raises until it has run
                else:
                    found += schedule.plan.outputs(needed)
            # Only then, since a workflow that imports this one may rerun any job whose list of inputs changes.
            return [] if self._rule.final and _predates(schedule.plan.path(self._job(wildcards)), found) else found

        return files

    def conda(self, wildcards: Any) -> str:
        # `--conda-create-envs-only` runs no checkpoint, and so sees no solve. `summarize` names their environment then.
        stands_in = self._rule is SUMMARIZE and self._study.workflow.execution_settings is None
        on_gpu = (self._rule.on_gpu or stands_in) and self._study.plan.hardware.on_gpu
        return str(ENVIRONMENTS / ("cuda.yaml" if on_gpu else "cpu.yaml"))

    def arguments(self, wildcards: Any, input: Any) -> list[str]:
        """Those of `gxeflow job`. Taking `input` tells Snakemake not to rerun a job when they change."""
        plan, keys = self._study.plan, self._job(wildcards).wildcards
        return [self.name, str(plan.paths.plan(plan.key)), *map("=".join, keys.items())]

    def threads(self, wildcards: Any, attempt: int) -> int:
        """A machine's cores are shared out, so that each of its cards can be fed."""
        cost, cards = self._cost(wildcards), self._study.plan.hardware.local_cards
        shares = cards if cost.decodes else max(2, cards + 1)
        most = max(1, self._study.workflow.cores // shares) if cards and cost.gpus else MOST_THREADS
        return int(min(most, cost.threads(attempt), self._room(wildcards).threads))

    @property
    def resources(self) -> dict[str, Any]:
        """A function that gave None would overrule `--default-resources`, so only what has a value is named."""
        study = self._study
        on_gpu = self._rule.on_gpu and study.invocation.needs_plan and study.plan.hardware.on_gpu
        placement = slurm.placement(study.config["slurm"], int(on_gpu))
        if on_gpu:
            placement |= {name: self._by_count(name) for name in placement.keys() & {"gpu", "gres"}}
            placement |= {} if study.invocation.on_cluster else {CARD_JOBS: lambda wildcards: 1}

        def memory_mb(wildcards: Any, attempt: int) -> int:
            cost, room = self._cost(wildcards), self._room(wildcards)
            # Less than the estimate is never asked for, so that Slurm refuses what could only fail.
            return int(min(cost.memory_mb(attempt), max(room.memory_mb, cost.memory_bytes / 1e6)))

        def minutes(wildcards: Any, attempt: int) -> int:
            return int(min(self._cost(wildcards).minutes(attempt), self._room(wildcards).minutes))

        return {"mem_mb": memory_mb, "runtime": minutes, "nodes": 1, **placement}

    def _by_count(self, resource: str) -> Callable[..., Any]:
        def value(wildcards: Any, input: Any) -> Any:
            # Until `ab_vectors` has written a solve's count, reading it raises, and Snakemake asks again later.
            counts = [int(Path(file).read_text()) for file in input if file.endswith(".gpus")]
            gpus = counts[0] if counts else self._cost(wildcards).gpus
            return slurm.placement(self._study.config["slurm"], gpus).get(resource)

        return value

    def _room(self, wildcards: Any) -> Room:
        study = self._study
        if not study.invocation.on_cluster:
            return Room()
        if chosen := given_resource(study.workflow, "slurm_partition", self.name):
            return in_partition(chosen)
        default = given_resource(study.workflow, "slurm_partition")
        return partition_of(study.config["slurm"], self._cost(wildcards), default)

    def _cost(self, wildcards: Any) -> Cost:
        if (job := self._job(wildcards)) not in self._costs:
            self._costs[job] = job.cost(self._study.schedule)
        return self._costs[job]
