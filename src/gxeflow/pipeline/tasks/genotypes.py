"""The jobs that convert the genotypes, look at the cohort and cut the blocks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gxeflow.genotypes.blocks import Block
from gxeflow.pipeline.keys import Keyed, Settings, UserFile
from gxeflow.pipeline.task import Needs, Output, Task

if TYPE_CHECKING:
    pass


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
