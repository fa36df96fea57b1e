"""The jobs of `scores` and of `sets`."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from gxeflow.arrays import spans
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.plan import READ_BY_CUTTING, PlannedScan
from gxeflow.pipeline.task import Task
from gxeflow.pipeline.tasks import (
    Blocks,
    ComputeScores,
    FitScores,
    FitSets,
    ListSets,
    MatchScores,
    ScoreColumn,
    ScoreFile,
    ScoreTests,
    ScoreValues,
    SetTests,
)
from gxeflow.wording import LEVEL

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

FILES_IN_A_JOB = 32  # which share the reading of the variants' labels
PAIRS_IN_A_JOB, PAIRS_FOR_A_CARD = 16, 256


class ScoreJobs:
    def __init__(self, schedule: "Schedule") -> None:
        self._schedule, self._plan = schedule, schedule.plan

    @cached_property
    def named(self) -> dict[str, ScoreValues | ScoreColumn]:
        plan, found = self._plan, dict[str, ScoreValues | ScoreColumn]()
        if "scores" in plan.blockings_beyond:
            every = self._schedule.blocks_to_test(plan.blockings_beyond["scores"])
            whole = [at for at, part in enumerate(every.parts) if not any(file.lacks_samples for file in part.files)]
            blocks = Blocks(
                tuple(every.parts[at] for at in whole), tuple(every.labels[at] for at in whole), every.autosomes
            )
        files = iter(plan.files.get("scores", ()))
        for name in plan.config["scores"] if "scores" in plan.config["analyses"] else ():
            if name in plan.score_columns:
                found[name] = ScoreColumn(plan.score_columns[name])
            else:
                found[name] = ScoreValues(
                    ScoreFile(next(files), blocks, plan.config["scan"]["genome_assembly"]), plan.qc_set
                )
        return found

    @cached_property
    def tests(self) -> list[tuple[PlannedScan, ScoreTests]]:
        """The limit of the verdicts moves only by tens, so that one more score or trait seldom repeats the others'."""
        pairs = [one for one in self._plan.beyond if one.analysis == "scores"]
        fewest = len(self.named) * sum(not one.stratum for one in pairs)
        limit = LEVEL / 10 ** math.floor(math.log10(max(1, fewest)))
        return [(one, ScoreTests(self._schedule.scans.null_of(one), LEVEL if one.stratum else limit)) for one in pairs]

    @cached_property
    def makers(self) -> dict[Subject, list[Task]]:
        scores, found = tuple(dict.fromkeys(self.named.values())), dict[Subject, list[Task]]()
        computed, tests = tuple(one for one in scores if isinstance(one, ScoreValues)), [own for _, own in self.tests]
        for run in spans(len(computed), FILES_IN_A_JOB):
            matching = MatchScores(tuple(one.weights for one in computed[run]))
            found |= {file: [matching] for file in matching.files}
        jobs: list[Task] = [ComputeScores(computed)]
        found |= dict.fromkeys(computed, jobs)
        size = self._plan.config["traits_per_job"] or (
            PAIRS_FOR_A_CARD if self._plan.hardware.on_gpu else PAIRS_IN_A_JOB
        )
        for run in spans(len(tests := list(dict.fromkeys(tests))), size):
            jobs = [FitScores(tuple(tests[run]), scores)]
            found |= dict.fromkeys(tests[run], jobs)
        return found


class SetJobs:
    def __init__(self, schedule: "Schedule") -> None:
        self._schedule, self._plan = schedule, schedule.plan

    @cached_property
    def listing(self) -> ListSets | None:
        plan, options = self._plan, self._plan.config["sets"]
        if "sets" not in plan.blockings_beyond:
            return None
        blocks = self._schedule.blocks_to_test(plan.blockings_beyond["sets"])
        return ListSets(*plan.set_files, options["masks"], blocks, plan.config["scan"]["genome_assembly"])

    @cached_property
    def tests(self) -> list[tuple[PlannedScan, SetTests]]:
        plan, listing = self._plan, self.listing
        if not listing:
            return []
        qc, pairs = (
            plan.settings("qc", without=(*READ_BY_CUTTING, "maf")),
            (one for one in plan.beyond if one.analysis == "sets"),
        )
        return [
            (one, SetTests(self._schedule.scans.null_of(one), listing, plan.config["sets"]["maf"], qc, plan.qc_set))
            for one in pairs
        ]

    @cached_property
    def makers(self) -> dict[Subject, list[Task]]:
        tests, found = list(dict.fromkeys(own for _, own in self.tests)), dict[Subject, list[Task]]()
        for run in spans(len(tests), self._plan.config["traits_per_job"] or PAIRS_IN_A_JOB):
            jobs: list[Task] = [FitSets(tuple(tests[run]), name) for name in tests[0].listing.chromosomes]
            found |= dict.fromkeys(tests[run], jobs)
        return found
