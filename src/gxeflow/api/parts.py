"""The functions that part G×E: by annotation, and among exposures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.api import Device
from gxeflow.api.arguments import Annotation, Matrix, Table
from gxeflow.api.study import ArrayStudy


@dataclass(frozen=True, repr=False)
class PartsResult:
    """`parts` has the columns of `partition.tsv` or of `exposures.tsv`, and the others those of their tables."""

    parts: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame

    def __repr__(self) -> str:
        return f"PartsResult.parts:\n{self.parts}"


def partition(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    annotations: Mapping[str, Annotation] | None = None,
    *,
    missing: Literal["exact", "shared"] = "exact",
    calibrate: bool = True,
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    info: float = 0,
    hwe: float = 0,
    kinship: Table | None = None,
    device: Device = "auto",
) -> PartsResult:
    """G and G×E in each annotation and bin of allele frequency, with their enrichment and its test.

    Args:
        annotations: For each name, a BED file or a list of IDs as a path; or variant IDs as text; or true or false
            for each variant, in order or in a Series indexed by ID. They may overlap.
        kinship: Related pairs, from which samples are dropped.

    The other arguments are those of `robust`.
    """
    columns, annotations = {"traits": traits, "exposures": exposures, "covariates": covariates}, annotations or {}
    settings = {"analyses": ["partition"], "annotations": dict.fromkeys(annotations, "arrays"), "device": device}
    qc = {"maf": maf, "missing": max_missing, "info": info, "hwe": hwe}
    more = {"block_size": block_size, "qc": qc, "robust": {"missing": missing, "calibrate": calibrate}}
    study = ArrayStudy(genotypes, columns, {**settings, **more}, chromosomes, kinship, annotations.values())
    return _parts(study, "partition")


def joint(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    missing: Literal["exact", "shared"] = "exact",
    calibrate: bool = True,
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    info: float = 0,
    hwe: float = 0,
    kinship: Table | None = None,
    device: Device = "auto",
) -> PartsResult:
    """For 2 to 40 exposures: all their G×E, each one's part alone and given the others, and the score that interacts
    most. Do not test that score in the samples that gave it.

    The arguments are those of `partition`.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    qc = {"maf": maf, "missing": max_missing, "info": info, "hwe": hwe}
    settings = {"analyses": ["joint"], "block_size": block_size, "qc": qc, "device": device}
    study = ArrayStudy(
        genotypes, columns, {**settings, "robust": {"missing": missing, "calibrate": calibrate}}, chromosomes, kinship
    )
    return _parts(study, "exposures")


def _parts(study: ArrayStudy, table: str) -> PartsResult:
    return PartsResult(*study.frames(table, "samples", "notes", "missing", has_results=bool(list(study.regress()))))
