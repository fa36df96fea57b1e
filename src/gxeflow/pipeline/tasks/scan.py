"""The jobs of the scan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.families import FAMILIES
from gxeflow.analyses.scan.family import Family
from gxeflow.pipeline.keys import Keyed, Settings, UserFile, digest
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.task import Needs, Output, Task
from gxeflow.pipeline.tasks.genotypes import (
    Blocks,
    GenotypeSet,
    Part,
    Values,
)
from gxeflow.pipeline.tasks.regressions import (
    GenomeFit,
    Predictors,
    Trait,
)
from gxeflow.wording import scan_file_name

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults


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
