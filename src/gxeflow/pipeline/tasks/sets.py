"""The jobs of sets of rare variants."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.arrays import Integers
from gxeflow.pipeline.keys import Settings, UserFile
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.task import Needs, Output, Task
from gxeflow.pipeline.tasks.genotypes import (
    Blocks,
)
from gxeflow.pipeline.tasks.scan import (
    NullModel,
)

if TYPE_CHECKING:
    pass

if TYPE_CHECKING:
    from gxeflow.analyses.sets.lists import SetList


@dataclass(frozen=True, eq=False)
class ListSets(Task, module="sets", stage="Sets"):
    file: UserFile | None
    annotation: UserFile | None
    masks: dict[str, list[str]]
    blocks: Blocks
    assembly: str

    sets = Output("work/sets/{key}.h5")
    names_its_files = True

    @property
    def chromosomes(self) -> list[str]:
        return list(dict.fromkeys(part.chromosome for part in self.blocks.parts))

    def entries_on(self, chromosome: str, listed: "SetList") -> Integers:
        """Find the sets and masks whose first variant is on a chromosome."""
        ends = np.cumsum([part.block.n_variants for part in self.blocks.parts])
        is_on = np.array([part.chromosome == chromosome for part in self.blocks.parts])
        return np.flatnonzero(is_on[np.searchsorted(ends, listed.variants[listed.offsets[:-1]], side="right")])

    def needs(self) -> Needs:
        return [self.blocks]


@dataclass(frozen=True, eq=False)
class SetTests(Subject):
    """One pair's tests, in a piece for each chromosome. QC and `maf` see `qc_samples`, or with None all."""

    null: NullModel
    listing: ListSets
    maf: float
    qc: Settings
    qc_samples: str | None

    folder = "set_tests"


@dataclass(frozen=True, eq=False)
class FitSets(Task, module="sets", stage="Sets"):
    """The sets whose first variant is on one `chromosome`."""

    tests: tuple[SetTests, ...]
    chromosome: str

    receipt = Output("work/receipts/fit_sets/{key}.json")

    def needs(self) -> Needs:
        return (listing := self.tests[0].listing), *listing.blocks.parts

    def about(self) -> list[str]:
        return [f"chromosome {self.chromosome}"]
