"""The jobs of polygenic scores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gxeflow.pipeline.keys import Keyed, UserFile
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.task import Needs, Output, Task
from gxeflow.pipeline.tasks.genotypes import (
    Blocks,
    Values,
)
from gxeflow.pipeline.tasks.scan import (
    NullModel,
)

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False)
class ScoreFile(Subject):
    """A file of weights. Its one piece has the variants of the `blocks` that it lists."""

    file: UserFile
    blocks: Blocks
    assembly: str

    folder = "weights"


@dataclass(frozen=True, eq=False)
class ScoreValues(Subject):
    """Its one piece has the score of each genotyped sample that is among the `samples`, or with None of all."""

    weights: ScoreFile
    samples: str | None

    folder = "scores"


@dataclass(frozen=True, eq=False)
class ScoreColumn(Keyed):
    """A score that the tables have already."""

    column: Values


@dataclass(frozen=True, eq=False)
class ScoreTests(Subject):
    """One pair's tests, with a piece under the key of each score. One under `checked_below` has a verdict."""

    null: NullModel
    checked_below: float

    folder = "score_tests"


@dataclass(frozen=True, eq=False)
class MatchScores(Task, module="scores", stage="Scores"):
    files: tuple[ScoreFile, ...]

    receipt = Output("work/receipts/match_scores/{key}.json")
    gives_way = True

    def needs(self) -> Needs:
        return self.files[0].blocks.parts


@dataclass(frozen=True, eq=False)
class ComputeScores(Task, module="scores", stage="Scores"):
    scores: tuple[ScoreValues, ...]

    receipt = Output("work/receipts/compute_scores/{key}.json")
    on_gpu = True

    def needs(self) -> Needs:
        return *(one.weights for one in self.scores), *self.scores[0].weights.blocks.parts


@dataclass(frozen=True, eq=False)
class FitScores(Task, module="scores", stage="Scores"):
    tests: tuple[ScoreTests, ...]
    scores: tuple[ScoreValues | ScoreColumn, ...]

    receipt = Output("work/receipts/fit_scores/{key}.json")
    on_gpu = True

    @property
    def computed(self) -> list[ScoreValues]:
        return [one for one in self.scores if isinstance(one, ScoreValues)]

    def needs(self) -> Needs:
        files = [one.weights for one in self.computed]
        return *self.computed, *files, *(files[0].blocks.parts if files else ())
