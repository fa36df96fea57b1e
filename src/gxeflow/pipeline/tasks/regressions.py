"""The jobs of the regressions by block."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.regression import Size
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.keys import Keyed, Settings, UserFile
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.task import Needs, Output, Task
from gxeflow.pipeline.tasks.genotypes import (
    Blocks,
    Part,
    Values,
)

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Trait(Values):
    """A trait, with its prevalence in the population if that is given and the analysis uses it."""

    prevalence: float | None = None


@dataclass(frozen=True, eq=False)
class Predictors(Keyed):
    """A sample set with its covariates, and the digest of any related pairs in it.

    The first of its `exposures` is the one that is analysed, and any others are taken with it. For repeated
    measures, `visits` has the name of the set of rows that are used, and the digest of their samples and times.
    """

    samples: str
    n_samples: int
    exposures: tuple[Values, ...]
    covariates: tuple[Values, ...]
    relatives: str | None
    visits: Values | None = None
    n_visits: int = 0


@dataclass(frozen=True, eq=False)
class DesignModel(Task, module="prepare", stage="Preparing traits"):
    """One of an analysis's models on one sample set. It has one A in each block, whatever the traits."""

    analysis: str
    name: str
    predictors: Predictors
    options: dict[str, Any]
    size: Size

    design = Output("work/designs/{key}.h5")

    def about(self) -> list[str]:
        return [f"{self.analysis} {self.name}"]


@dataclass(frozen=True, eq=False)
class DesignTraits(Task, module="prepare", stage="Preparing traits"):
    """Traits that are prepared, and then solved, together."""

    analysis: str
    predictors: Predictors
    traits: tuple[Trait, ...]
    options: Settings

    targets = Output("work/targets/{key}.h5")

    @property
    def n_targets(self) -> int:
        return len(self.traits) * BLOCK_ANALYSES[self.analysis].targets_per_trait

    def about(self) -> list[str]:
        more = f" and {len(self.traits) - 1} more" if len(self.traits) > 1 else ""
        return [f"{self.traits[0].name}{more} × {self.predictors.exposures[0].name}"]


@dataclass(frozen=True, eq=False)
class Annotate(Task, module="annotations", stage="Annotations"):
    """The annotations' names are only labels in the results, so this job has their files alone."""

    files: tuple[UserFile, ...]
    blocks: Blocks

    marks = Output("work/marks/{key}.h5")

    def needs(self) -> Needs:
        return [self.blocks]


@dataclass(frozen=True, eq=False)
class Probes(Task, module="regressions", stage="Probes"):
    """Probes are made from the whole genome, so with them a block's fit depends on the other blocks too."""

    model: DesignModel
    blocks: Blocks

    probes = Output("work/probes/{key}.h5")

    def needs(self) -> Needs:
        return self.model, *self.blocks.parts

    def about(self) -> list[str]:
        return self.model.about()


@dataclass(frozen=True, eq=False)
class Balance(Task, module="fitted_blocks", stage="Probes"):
    """`predictors` has no exposure, so that the exposures of one sample set share the job."""

    analysis: str
    predictors: Predictors
    blocks: Blocks

    penalties = Output("work/penalties/{key}.h5")
    on_gpu = True

    def needs(self) -> Needs:
        return self.blocks.parts


@dataclass(frozen=True, eq=False)
class Fitting(Subject):
    """One model fitted to a batch of traits. Its pieces are the fits of single blocks, under those blocks' keys."""

    model: DesignModel
    batch: DesignTraits
    probes: Probes | None
    annotations: Annotate | None
    balance: Balance | None

    folder = "fits"

    @property
    def inputs(self) -> Needs:
        return self.model, self.batch, self.probes, self.annotations, self.balance


@dataclass(frozen=True, eq=False)
class GenomeFit(Subject):
    """A fitting in all its blocks. Its pieces are stretches of them, with their sums added up, such as `0-16`."""

    fitting: Fitting
    blocks: Blocks

    folder = "sums"


@dataclass(frozen=True, eq=False)
class AbMatrix(Task, module="regressions", stage="A and b"):
    model: DesignModel
    part: Part

    matrix = Output("work/A/{key}.h5")

    def needs(self) -> Needs:
        return self.model, self.part

    def about(self) -> list[str]:
        return self.model.about()


@dataclass(frozen=True, eq=False)
class AbVectors(Task, module="regressions", stage="A and b"):
    """The GPUs are counted here, so that another card never costs another A."""

    model: DesignModel
    part: Part
    batch: DesignTraits
    hardware: Hardware

    vectors = Output("work/b/{key}.h5")
    gpu_count = Output("work/b/{key}.gpus")

    def needs(self) -> Needs:
        return self.model, self.part, self.batch

    def about(self) -> list[str]:
        return self.model.about() + self.batch.about()


@dataclass(frozen=True, eq=False)
class Solve(Task, module="regressions", stage="Solving"):
    """Its output is a piece of its fitting, which the fused route could make too, and is the same on any `hardware`."""

    fitting: Fitting
    part: Part
    hardware: Hardware

    fit = Output("work/pieces/fits/{key}.h5")
    on_gpu = True

    @cached_property
    def key(self) -> str:
        return f"{self.fitting.key}.{self.part.key}"

    @property
    def ab_matrix(self) -> AbMatrix:
        return AbMatrix(self.fitting.model, self.part)

    @property
    def ab_vectors(self) -> AbVectors:
        return AbVectors(self.fitting.model, self.part, self.fitting.batch, self.hardware)

    def needs(self) -> Needs:
        return *self.fitting.inputs, self.part, self.ab_matrix, self.ab_vectors

    def about(self) -> list[str]:
        return self.ab_vectors.about()


@dataclass(frozen=True, eq=False)
class AbSolve(Task, module="regressions", stage="Solving"):
    """The fittings of one sample set, in the `blocks` from `start` to `stop`.

    If they are `summed`, those blocks are the whole genome's, and the fits are stored added up.
    """

    fittings: tuple[Fitting, ...]
    blocks: Blocks
    start: int
    stop: int
    summed: bool

    receipt = Output("work/receipts/ab_solve/{key}.json")
    on_gpu = True

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.blocks.parts[self.start : self.stop]

    @cached_property
    def by_model(self) -> dict[DesignModel, list[Fitting]]:
        found: dict[DesignModel, list[Fitting]] = {}
        for fitting in self.fittings:
            found.setdefault(fitting.model, []).append(fitting)
        return found

    def needs(self) -> Needs:
        return *(one for fitting in self.fittings for one in fitting.inputs), *self.parts
