"""Every kind of job, with all that it may read. `workflow/rules` has their rules, and says what each does.

Other jobs' results are named by those jobs' tasks. Samples, columns and blocks are named by a digest of their content,
so an edit repeats only the jobs whose own data it changed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.regression import Size
from gxeflow.analyses.scan.families import FAMILIES
from gxeflow.analyses.scan.family import Family
from gxeflow.genotypes.blocks import Block
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.keys import Keyed, Settings, UserFile, digest
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.task import Output, Task
from gxeflow.wording import scan_file_name

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.pipeline.schedule import Schedule

Needs = Iterable[Keyed | None]

# Genotypes


@dataclass(frozen=True, eq=False)
class Convert(Task, module="genotypes", stage="Converting genotypes"):
    """`files` are a genotype file and its companions. One that is read `in_place` gets an index for a store.

    With `regions`, the index lists only those. A store outlives the version of gxeflow that wrote it, so its key
    has the format's `reading`.
    """

    files: tuple[UserFile, ...]
    n_samples: int
    in_place: bool = False
    regions: Settings | None = None
    autosomes: int | None = None
    reading: int = 1

    store = Output("work/stores/{key}.h5")
    depends_on_code, names_its_files = False, True

    def about(self) -> list[str]:
        return [self.files[0].name]


@dataclass(frozen=True, eq=False)
class GenotypeFile(Keyed):
    """A genotype file as a study reads it. Blocks know it by its `name`.

    `rows` is the digest of the places that the study's samples have in it. `hard_calls` is None where only reading all
    of it would tell. One that `lacks_samples` of the study is a sex chromosome's, and is only scanned.
    """

    name: str
    convert: Convert
    rows: str
    n_variants: int
    chromosomes: dict[str, int] | None = None
    hard_calls: bool | None = None
    lacks_samples: bool = False

    @property
    def path(self) -> Path:
        return self.convert.files[0].path

    @property
    def in_place(self) -> bool:
        return self.convert.in_place


@dataclass(frozen=True, eq=False)
class GenotypeSet(Keyed):
    """Genotype files, with what places their variants: any table of `variants`, and the species' autosomes.

    `autosomes` is None unless the config or the files' headers and lists have settled it.
    """

    files: tuple[GenotypeFile, ...]
    variants: UserFile | None
    autosomes: int | None
    autosomes_are_stated: bool
    are_all_files: bool

    @property
    def stores(self) -> list[Convert]:
        return [file.convert for file in self.files]


@dataclass(frozen=True)
class Values:
    """A column of the tables, by its name and the digest of its values in one sample set."""

    name: str
    digest: str


@dataclass(frozen=True, eq=False)
class Look(Task, module="relatives", stage="Looking at the cohort"):
    """With no `samples` it takes all. `is_regional` says whether the study is of some regions only."""

    genotypes: GenotypeSet
    samples: str | None
    covariates: tuple[Values, ...]
    is_regional: bool

    impression = Output("work/looks/{key}.json")

    def needs(self) -> Needs:
        return self.genotypes.stores


@dataclass(frozen=True, eq=False)
class Kinship(Task, module="relatives", stage="Kinship"):
    """The pairs among `samples` whose kinship is over `lowest`, and over their noise. `by_default`, nobody asked."""

    genotypes: GenotypeSet
    samples: str
    lowest: float
    by_default: bool

    pairs = Output("work/kinship/{key}.h5")
    on_gpu = True

    def needs(self) -> Needs:
        return self.genotypes.stores


@dataclass(frozen=True, eq=False)
class CutBlocks(Task, module="genotypes", stage="QC and blocks"):
    """QC sees `samples`, or with None all that a file has. A scan's own files are cut with no `borders` and no QC."""

    genotypes: GenotypeSet
    qc: Settings
    size: int
    sex: Values | None
    borders: str | None = None
    samples: str | None = None

    blocks = Output("work/blocks/{key}.h5")
    names_its_files = True

    def needs(self) -> Needs:
        return self.genotypes.stores


@dataclass(frozen=True, eq=False)
class Part(Keyed):
    """A block, or a part of one: the variants from `start` on, of the block whose digest is `whole`."""

    block: Block
    whole: str
    start: int
    files: tuple[GenotypeFile, ...]

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.block.n_variants)

    @property
    def chromosome(self) -> str:
        """Its chromosome. A file that names none counts as one."""
        return self.block.chromosome or str(self.files[0].path)


@dataclass(frozen=True, eq=False)
class Blocks(Keyed):
    """Blocks in genome order. Only a job that is given the digests of their `labels` can read those."""

    parts: tuple[Part, ...]
    labels: tuple[str, ...] = ()
    autosomes: int = 0

    @cached_property
    def unlabelled(self) -> "Blocks":
        return Blocks(self.parts)

    @cached_property
    def files(self) -> list[GenotypeFile]:
        return list(dict.fromkeys(file for part in self.parts for file in part.files))


@dataclass(frozen=True, eq=False)
class Ancestry(Task, module="ancestry", stage="Ancestry"):
    """The components of `samples`, or with None of all. Where relatives are kept, only the `unrelated` shape them."""

    blocks: Blocks
    samples: str | None
    unrelated: str | None
    options: Settings

    components = Output("work/ancestry/{key}.h5")
    on_gpu = True

    def needs(self) -> Needs:
        return self.blocks.parts


@dataclass(frozen=True, eq=False)
class SharedAncestry(Task, module="ancestry", stage="Ancestry"):
    """The components that the `covariates` lack, from `n_variants` at each end of the genome."""

    genotypes: GenotypeSet
    samples: str | None
    unrelated: str | None
    covariates: tuple[Values, ...]
    n_variants: int

    components = Output("work/shared_ancestry/{key}.h5")
    on_gpu = True

    def needs(self) -> Needs:
        return self.genotypes.stores


# Regressions by block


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


# The scan


@dataclass(frozen=True, eq=False)
class Prediction(Subject):
    """What `robust`'s fit of one trait predicts of it. Its one piece has a row for each chromosome that is left out."""

    fit: GenomeFit

    folder = "predictions"

    @classmethod
    def of(cls, fit: GenomeFit, trait: Trait) -> "Prediction":
        """Name one trait's, which is the same whichever other traits share its batch."""
        return cls(replace(fit, fitting=replace(fit.fitting, batch=replace(fit.fitting.batch, traits=(trait,)))))


@dataclass(frozen=True, eq=False)
class Predict(Task, module="predictions", stage="Scanning"):
    """`refusal` says why the batch cannot be fitted, if it cannot."""

    fit: GenomeFit
    refusal: str | None

    receipt = Output("work/receipts/predict/{key}.json")

    @property
    def predictions(self) -> list[Prediction]:
        return [Prediction.of(self.fit, trait) for trait in self.fit.fitting.batch.traits]

    def needs(self) -> Needs:
        return self.fit.fitting.model, self.fit.fitting.batch, self.fit

    def about(self) -> list[str]:
        return self.fit.fitting.batch.about()


@dataclass(frozen=True, eq=False)
class Condition(Task, module="follow_up", stage="Conditioning"):
    ids: tuple[str, ...]
    genotypes: GenotypeSet
    sex: Values | None

    variants = Output("work/conditions/{key}.h5")

    def needs(self) -> Needs:
        return self.genotypes.stores


@dataclass(frozen=True, eq=False)
class FindMales(Task, module="follow_up", stage="Scanning"):
    """`blocks` are those on X, and `sex` is any column that the config names."""

    blocks: Blocks
    sex: Values | None

    males = Output("work/males/{key}.h5")

    def needs(self) -> Needs:
        return self.blocks.parts


@dataclass(frozen=True, eq=False)
class NullModel(Subject):
    """One trait's model without the variant. Its one piece is the fit."""

    predictors: Predictors
    options: Settings
    condition: Condition | None
    trait: Values
    family_name: str
    family_settings: dict[str, Any]
    further: dict[str, Values]

    folder = "nulls"

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name](**self.family_settings)

    @cached_property
    def design_key(self) -> str:
        """The key that it shares with the models that have the same design, and so can share its products."""
        return digest(self.predictors, self.options, self.condition)


@dataclass(frozen=True, eq=False)
class ScanTests(Subject):
    """The tests of one trait. Its pieces are their results in single blocks, under those blocks' keys.

    Any QC that is applied as the scan goes sees `qc_samples`, or with None all that a file has. `halved` finds
    the males, if their alleles on X count as 1. A variant is exact if it could be a lead at `exact_below`.
    `further` has those of `scan.tests` that need the genotypes.
    """

    null: NullModel
    prediction: Prediction | None
    qc: Settings
    qc_samples: str | None
    n_weights: int
    halved: FindMales | None
    exact_below: float
    stratum: str | None
    further: tuple[str, ...]

    folder = "tests"


@dataclass(frozen=True, eq=False)
class ScanNull(Task, module="prepare", stage="Preparing traits"):
    nulls: tuple[NullModel, ...]

    receipt = Output("work/receipts/scan_null/{key}.json")

    def needs(self) -> Needs:
        return [null.condition for null in self.nulls]


@dataclass(frozen=True, eq=False)
class Scan(Task, module="scanning", stage="Scanning"):
    tests: tuple[ScanTests, ...]
    parts: tuple[Part, ...]

    receipt = Output("work/receipts/scan/{key}.json")
    on_gpu = True

    def needs(self) -> Iterator[Keyed | None]:
        yield from self.parts
        for one in self.tests:
            yield from (one.null, one.null.condition, one.prediction, one.halved)


@dataclass(frozen=True, eq=False)
class ScanLabels(Task, module="scan_table", stage="Scanning"):
    blocks: Blocks

    labels = Output("work/labels/{key}.h5")

    def needs(self) -> Needs:
        return [self.blocks]


@dataclass(frozen=True, eq=False)
class ScanTable(Task, module="scan_table", stage="Tables"):
    """One exposure's part of a trait's tests. `stem` begins the names of its files.

    If the scan `applied_qc` as it went, this job says what passed.
    """

    tests: ScanTests
    exposure: str
    stem: str
    blocks: Blocks
    options: Settings
    applied_qc: bool
    males: FindMales | None

    gives_way = True
    summary = Output("work/tables/{key}.json")
    points = Output("work/tables/{key}.h5")
    receipt = Output("work/receipts/scan_table/{key}.json")

    @property
    def trait(self) -> str:
        return self.tests.null.trait.name

    @property
    def stratum(self) -> str | None:
        return self.tests.stratum

    def own_part(self, results: "ScanResults") -> "ScanResults":
        """Keep what is about its exposure, where several were tested together."""
        names = [one.name for one in self.tests.null.predictors.exposures]
        return results.of_exposure(names.index(self.exposure)) if len(names) > 1 else results

    @property
    def scan_labels(self) -> ScanLabels:
        return ScanLabels(self.blocks)

    def needs(self) -> Needs:
        return self.tests, self.tests.null, self.tests.null.condition, self.scan_labels, self.males, *self.blocks.parts

    def about(self) -> list[str]:
        return [f"{self.trait} × {self.exposure}", *filter(None, [self.stratum])]


@dataclass(frozen=True, eq=False)
class CompareStrata(Task, module="compare_strata", stage="Tables"):
    """One pair's scans in the two `levels` of a `column`. Each of the `contrasts` has a file. A lone one is empty."""

    tables: tuple[ScanTable, ScanTable]
    column: str
    levels: tuple[str, ...]
    contrasts: tuple[str, ...]
    stem: str

    summary = Output("work/differences/{key}.json")
    receipt = Output("work/receipts/compare_strata/{key}.json")

    @property
    def file_names(self) -> list[str]:
        return [scan_file_name(self.stem, level) for level in self.contrasts]

    def needs(self) -> Needs:
        return *self.tables, *(one.tests for one in self.tables), self.tables[0].scan_labels, self.tables[0].blocks

    def about(self) -> list[str]:
        return [self.tables[0].about()[0], self.column]


@dataclass(frozen=True, eq=False)
class Genes(Task, module="follow_up", stage="Genes"):
    file: UserFile
    assembly: str

    genes = Output("work/genes/{key}.json")
    names_its_files = True


# Results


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
            *((*schedule.tables, *schedule.comparisons) if schedule.is_settled else ()),
        )
