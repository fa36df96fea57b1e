"""The functions that part G×E: by annotation, and among exposures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.api import ANCESTRY, DEFAULTS, MISSING, QC, ROBUST, Device, TraitTypes
from gxeflow.api.arguments import Annotation, Matrix, Table
from gxeflow.api.study import ArrayStudy, settings_of


@dataclass(frozen=True, repr=False)
class PartsResult:
    """`parts` has the columns of `partition.tsv` or of `exposures.tsv`, and the others those of their tables."""

    parts: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    strata: dict[str, "PartsResult"] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"PartsResult.parts:\n{self.parts}"


def partition(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    annotations: Mapping[str, Annotation] | None = None,
    *,
    missing: Literal["exact", "shared"] = MISSING,
    calibrate: bool = ROBUST["calibrate"],
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    components: Literal[0] | None = ANCESTRY["components"],
    device: Device = DEFAULTS["device"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> PartsResult:
    """G and G×E in each annotation and bin of allele frequency, with their enrichment and its test.

    Args:
        annotations: For each name, a BED file or a list of IDs as a path; or variant IDs as text; or true or false
            for each variant, in order or in a Series indexed by ID. They may overlap.
        kinship: Related pairs, from which samples are dropped. By default any are found.

    The other arguments are those of `robust`.
    """
    settings = settings_of(arguments := locals(), "robust") | {"analyses": ["partition"]}
    names = {"annotations": dict.fromkeys(annotations or {}, "arrays")}
    return _parts(ArrayStudy(arguments, settings | names, (annotations or {}).values()), "partition")


def joint(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    missing: Literal["exact", "shared"] = MISSING,
    calibrate: bool = ROBUST["calibrate"],
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    components: Literal[0] | None = ANCESTRY["components"],
    device: Device = DEFAULTS["device"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> PartsResult:
    """The G×E of 2 to 40 exposures: in all, and each one's part alone and given the others.

    It also gives the score that interacts most. Do not test that score in the samples that gave it.

    The arguments are those of `partition`.
    """
    settings = settings_of(arguments := locals(), "robust") | {"analyses": ["joint"]}
    return _parts(ArrayStudy(arguments, settings), "exposures")


def _parts(study: ArrayStudy, table: str) -> PartsResult:
    study.regress()
    return study.result(
        lambda stratum: PartsResult(*study.frames(stratum, table, "samples", "notes", "missing").values())  # type: ignore[arg-type]
    )
