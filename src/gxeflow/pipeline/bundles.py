"""Small tasks that share one job, since starting a job takes longer than each of them does.

Each task keeps its key and its files. Snakemake is told only of a bundle's last unfinished task, whose job first does
the other unfinished ones. So once that task's files are there, all are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gxeflow.analyses.cost import Cost
from gxeflow.arrays import filled_in_turn, spans
from gxeflow.pipeline import sizing
from gxeflow.pipeline.costs import cost_of
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.task import Task
from gxeflow.pipeline.tasks import AbMatrix, AbVectors, Convert, Solve

Bundle = tuple[Task, ...]

SECONDS_FOR_A_JOB, SECONDS_TO_OPEN = 10, 0.05
FEWEST_BUNDLED = 5  # fewer simply run side by side
MOST_JOBS = 200  # of alike tasks, roughly: Snakemake weighs every waiting job each time that it starts one


class Bundles:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._known, self._n_alike = schedule, dict[Task, Bundle](), dict[Task, int]()

    def of(self, task: Task) -> Bundle:
        if not isinstance(task, Convert | AbMatrix | AbVectors | Solve):
            return (task,)
        if task not in self._known:
            for bundle in (alike := self._share_out(task)):
                self._known |= dict.fromkeys(bundle, bundle)
                self._n_alike |= dict.fromkeys(bundle, len(alike))
        return self._known[task]

    def count_side_by_side(self, task: Task) -> int:
        """Count the jobs that do a task's work on its model's blocks, or give 1 if it is of another kind."""
        return self._n_alike[self.of(task)[0]] if isinstance(task, AbMatrix | AbVectors | Solve) else 1

    def work_of(self, task: Task) -> list[Task]:
        """List what the job of a task does, in order."""
        return [*(one for one in self.of(task) if one != task and not self._schedule.plan.paths.has(one)), task]

    def jobs(self, tasks: Iterable[Task]) -> list[Task]:
        """Name the jobs to wait for, if these tasks are to be done."""
        has, bundles = self._schedule.plan.paths.has, {bundle[0]: bundle for bundle in map(self.of, tasks)}
        return [next((one for one in reversed(own) if not has(one)), own[-1]) for own in bundles.values()]

    def cost(self, task: Task) -> Cost:
        first, *others = costs = [cost_of(self._schedule, one) for one in self.of(task)]
        if not others:
            return first
        return replace(
            first,
            memory_bytes=max(one.memory_bytes for one in costs),
            seconds=sum(one.seconds for one in costs),
            serial_seconds=sum(one.serial_seconds + SECONDS_TO_OPEN for one in costs),
            disk_bytes=sum(one.disk_bytes for one in costs),
            most_threads=max(one.threads() for one in costs),
        )

    def _share_out(self, task: Convert | AbMatrix | AbVectors | Solve) -> Sequence[Bundle]:
        schedule, most = self._schedule, None
        alike: Sequence[Task]
        if isinstance(task, Convert):
            alike = [source.convert for source in schedule.plan.sources.values()]
        else:
            model = task.fitting.model if isinstance(task, Solve) else task.model
            alike = [replace(task, part=part) for part in schedule.parts(model.key).parts]
            most = schedule.plan.config["blocks_per_job"]
        if len(alike) < FEWEST_BUNDLED or most == 1:
            return [(one,) for one in alike]
        by_cards: dict[int, dict[Task, float]] = {}
        for one in alike:
            by_cards.setdefault(_cards(one), {})[one] = cost_of(schedule, one).wall_seconds() + SECONDS_TO_OPEN
        room = max(SECONDS_FOR_A_JOB, sum(sum(own.values()) for own in by_cards.values()) / MOST_JOBS)
        runs = (tuple(run) for own in by_cards.values() for run in filled_in_turn(own, room))
        return [run[some] for run in runs for some in spans(len(run), most or len(run))]


def _cards(task: Task) -> int:
    """Count the GPUs that a task asks for, or tells a later one to. All of a bundle have the same count."""
    vectors = task.ab_vectors if isinstance(task, Solve) else task
    return sizing.count_gpus(vectors) if isinstance(vectors, AbVectors) else 0
