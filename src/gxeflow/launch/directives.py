"""One kind of job in Snakemake's terms: what each directive of its rule is given."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.cost import Cost
from gxeflow.bundle import ENVIRONMENTS
from gxeflow.launch import slurm
from gxeflow.launch.internals import given_resource, reruns_by_time_alone
from gxeflow.launch.room import Room, in_partition, partition_of
from gxeflow.machine import memory_bytes
from gxeflow.pipeline.task import Output, Task
from gxeflow.pipeline.tasks import FitScores, Scan, Summarize

if TYPE_CHECKING:
    from gxeflow.launch.study import Study

CARD_SHARES = "card_shares"  # a local resource: further jobs would hold cores while they wait for a card
SIDE_BY_SIDE_MEMORY = 0.5  # of the machine's


def card_shares(cards: int, kind: type[Task] | None = None) -> int:
    """Count the shares that a kind of job takes of a machine's cards, or else all that there are.

    One job more than there are cards can prepare meanwhile, except beside a scan. That prepares for longer, and would
    lose the card to the other, while its tables wait. The scores' fits would keep many cores idle while they waited.
    """
    return cards * (cards + 1) if kind is None else cards + (kind in (Scan, FitScores))


def read_count(files: Iterable[str]) -> int:
    """Read the GPUs that a job's blocks need. Until the files are written this raises, and Snakemake asks again."""
    return max(int(Path(file).read_text()) for file in files)


class Directives:
    """A job's one wildcard is the key of its task."""

    command = "gxeflow job {params.job:q} --threads {threads} --log {log:q}"

    def __init__(self, kind: type[Task], study: "Study") -> None:
        self._kind, self._study, self._listed = kind, study, set[type[Task]]()
        self._costs, self._needs = dict[Task, Cost](), dict[Task, list[Task]]()
        self.log = study.paths.log_of(kind, "{key}")

    def _task(self, wildcards: Any) -> Task:
        return self._study.task(self._kind, wildcards.get("key"))

    # Files

    def output(self, output: Output) -> Path:
        study = self._study
        # Listing the rules must work without the study's inputs, and so without a plan.
        of_study = study.plan.study if study.invocation.needs_plan else "study"
        return study.paths.output / output.pattern.format(key=of_study if self._kind.is_single else "{key,[0-9a-f.]+}")

    def input(self, output: Output) -> Callable[[Any], list[Path]]:
        """Give the function that lists this output of each job of its kind that a job needs."""
        self._listed.add(output.kind)

        def files(wildcards: Any) -> list[Path]:
            if self._kind.is_single:  # only these jobs are in the graph before the checkpoints have run
                self._study.wait_for_checkpoints(output.kind)
            needed = self._needed(self._task(wildcards))
            return [self._study.paths.of(output.of(job)) for job in needed if isinstance(job, output.kind)]

        return files

    def user_files(self, wildcards: Any) -> list[Path]:
        """List the user's files that a job reads.

        Snakemake fails a job whose input is dated in the future, so such a file is left out. Its state is part of the
        job's key, so a change to it still reruns the job.
        """
        paths = sorted(file.path for file in self._task(wildcards).user_files())
        return [path for path in paths if path.stat().st_mtime <= self._study.started]

    def _needed(self, task: Task) -> list[Task]:
        if task.is_single or task not in self._needs:
            schedule, bundles = self._study.schedule_of(task), self._study.bundles_of(task)
            needs = (need for one in bundles.work_of(task) for need in one.needs())
            needed = self._study.known(bundles.jobs(schedule.jobs_for(needs)), schedule)
            unlisted = {job.rule for job in needed if type(job) not in self._listed}
            assert not unlisted, f"the rule `{task.rule}` has no input from {unlisted}"
            self._needs[task] = [] if self._is_spared(task, needed) else needed
        return self._needs[task]

    def _is_spared(self, task: Task, needed: list[Task]) -> bool:
        """Say whether a finished job's inputs are being made anew, which would only give it the same outputs again.

        Its inputs are hidden only then, so that Snakemake's graphs are whole.
        """
        paths = self._study.paths
        if task.is_single or not (paths.has(task) and reruns_by_time_alone(self._study.workflow)):
            return False
        made = min(paths.of(file).stat().st_mtime for file in task.outputs)
        inputs = (paths.of(file) for job in needed for file in job.outputs)
        return any(not path.exists() or path.stat().st_mtime > made for path in inputs)

    # The command

    def conda(self, wildcards: Any) -> str:
        # `--conda-create-envs-only` runs no checkpoint, and so sees no solve. `summarize` names their environment then.
        stands_in = self._kind is Summarize and self._study.workflow.execution_settings is None
        on_gpu = (self._kind.on_gpu or stands_in) and self._study.plan.hardware.on_gpu
        return str(ENVIRONMENTS / ("cuda.yaml" if on_gpu else "cpu.yaml"))

    def arguments(self, wildcards: Any, input: Any) -> list[str]:
        """Give the arguments of `gxeflow job`. Taking `input` tells Snakemake not to rerun a job when they change."""
        plan = self._study.schedule_of(task := self._task(wildcards)).plan
        return [self._kind.rule, str(plan.paths.plan(plan.key)), task.key]

    # Resources

    def threads(self, wildcards: Any, attempt: int) -> int:
        """Share out a machine's cores, so that each of its cards can be fed.

        Blocks are done side by side as far as the memory allows, since threads that share one wait for each other.
        """
        study, task, cost = self._study, self._task(wildcards), self._cost(wildcards)
        if study.invocation.on_cluster or not study.workflow.is_main_process:  # a cluster's job asks again on its node
            return int(min(cost.threads(attempt), self._room(wildcards).threads))
        if cost.gpus and (cards := study.plan.hardware.local_cards):
            shares = cards if cost.decodes else max(2, cards + 1)
        elif (shares := study.bundles_of(task).count_side_by_side(task)) > 1:
            shares = max(1, min(shares, int(SIDE_BY_SIDE_MEMORY * memory_bytes() // cost.memory_bytes)))
        return min(max(1, study.workflow.cores // shares), cost.threads(attempt))

    def longest_first(self, wildcards: Any) -> float:
        """Give a priority under 1, so that a long job does not start last and end alone."""
        return 1 - 1 / (1 + self._cost(wildcards).serial_seconds)

    def resources(self, gpus: Callable[[Any], int] | None = None) -> dict[str, Any]:
        """Give the memory, time and place of a job. `gpus` counts its cards from its input, in place of its cost.

        A function that gave None would overrule `--default-resources`, so only what has a value is named.
        """
        study = self._study
        on_gpu = self._kind.on_gpu and study.invocation.needs_plan and study.plan.hardware.on_gpu

        def by_count(resource: str) -> Callable[..., Any]:
            def value(wildcards: Any, input: Any) -> Any:
                count = gpus(input) if gpus and input else self._cost(wildcards).gpus
                return slurm.placement(study.config["slurm"], count).get(resource)

            return value

        placement = slurm.placement(study.config["slurm"], int(on_gpu))
        if on_gpu:
            placement |= {name: by_count(name) for name in placement.keys() & {"gpu", "gres"}}
            if not study.invocation.on_cluster:
                placement[CARD_SHARES] = lambda wildcards: card_shares(study.plan.hardware.local_cards, self._kind)

        def memory_mb(wildcards: Any, attempt: int) -> int:
            cost, room = self._cost(wildcards), self._room(wildcards)
            # Less than the estimate is never asked for, so that Slurm refuses what could only fail.
            return int(min(cost.memory_mb(attempt), max(room.memory_mb, cost.memory_bytes / 1e6)))

        def minutes(wildcards: Any, attempt: int) -> int:
            return int(min(self._cost(wildcards).minutes(attempt), self._room(wildcards).minutes))

        return {"mem_mb": memory_mb, "runtime": minutes, "nodes": 1, **placement}

    def _room(self, wildcards: Any) -> Room:
        study = self._study
        if not study.invocation.on_cluster:
            return Room()
        if chosen := given_resource(study.workflow, "slurm_partition", self._kind.rule):
            return in_partition(chosen)
        default = given_resource(study.workflow, "slurm_partition")
        return partition_of(study.config["slurm"], self._cost(wildcards), default)

    def _cost(self, wildcards: Any) -> Cost:
        if (task := self._task(wildcards)).is_single or task not in self._costs:
            self._costs[task] = self._study.bundles_of(task).cost(task)
        return self._costs[task]
