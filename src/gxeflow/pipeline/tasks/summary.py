"""The jobs that sum a study up."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gxeflow.pipeline.task import Needs, Output, Task
from gxeflow.pipeline.tasks.genotypes import (
    Blocks,
)

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Survey(Task, module="relatives", stage="Survey"):
    blocks: Blocks
    samples: str
    maf: float

    survey = Output("work/surveys/{key}.json")

    def needs(self) -> Needs:
        return self.blocks.parts


@dataclass(frozen=True, eq=False)
class Summarize(Task, module="summarize", stage="Tables"):
    """This job and the report see the whole study, and so their key is that of everything that the plan holds."""

    schedule: "Schedule"

    done = Output("work/summary/{key}.done")
    is_single = names_its_files = True

    @cached_property
    def key(self) -> str:
        return self.schedule.plan.study

    def needs(self) -> Needs:
        return self.schedule.summarized()


@dataclass(frozen=True, eq=False)
class Report(Task, module="report", stage="Report"):
    schedule: "Schedule"

    page = Output("report.html")
    is_single = names_its_files = True

    @cached_property
    def key(self) -> str:
        return self.schedule.plan.study

    def needs(self) -> Needs:
        schedule = self.schedule
        return (
            Summarize(schedule),
            schedule.plan.genes,
            *((*schedule.scans.tables, *schedule.scans.comparisons) if schedule.is_settled else ()),
        )
