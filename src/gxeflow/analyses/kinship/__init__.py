"""Kinship from the genotypes: KING-robust (Manichaikul and others, Bioinformatics 2010), as PLINK 2 computes it.

Over the variants at which both samples are called, it is ½ − Σ(g₁ − g₂)² / 4h, where h is the smaller of their counts
of heterozygous calls. `measure.py` extends it to inbred lines, and `find.py` lists the related pairs.
`survey.py` only looks whether there are many.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.cost import (
    BYTES_PER_SECOND,
    CUDA_BYTES,
    ENTRIES_PER_SECOND,
    GPU_OPERATIONS_PER_SECOND,
    OPERATIONS_PER_SECOND,
    TORCH_BYTES,
    Cost,
)
from gxeflow.arrays import Floats, Integers
from gxeflow.files.records import stored_as
from gxeflow.files.tsv import Row
from gxeflow.linalg.memory import GB

if TYPE_CHECKING:
    from gxeflow.cohort.ids import SampleIds

AUTO, NONE, TABLES = "auto", "none", "tables"
MOST_VARIANTS = 2_000_000
MOST_CANDIDATES = 20_000_000
VARIANTS_AT_ONCE = 8192
FEWEST_SURVEYED = 200
SURVEYED_VARIANTS = 40_000  # about the most that a survey reads


@stored_as("FoundPairs")
@dataclass(frozen=True)
class FoundPairs:
    """Related pairs, each given by the places of its two samples, the earlier first. The counts are of variants.

    `lowest` is the kinship above which they are listed. If noise put that too high, they are not `are_resolved`.
    """

    first: Integers
    second: Integers
    kinship: Floats
    both_called: Integers
    both_heterozygous: Integers
    opposite: Integers
    n_variants: int
    lowest: float
    are_resolved: bool


@stored_as("Impression")
@dataclass(frozen=True)
class Impression:
    """What a brief look at the genotypes found: enough relatives to matter, and ancestry beyond the covariates.

    Unless the genome `is_long`, that ancestry may be one region's LD. `has_relatives` is None if the variants are
    too badly imputed to show any.
    """

    has_relatives: bool | None
    has_structure: bool
    is_long: bool


@stored_as("Survey")
@dataclass(frozen=True)
class Survey:
    """`ld_score` is a scanned variant's mean sum of r²."""

    ld_score: float | None


def kinship_word(settings: Mapping[str, Any]) -> str | None:
    """Say what the config's `samples` has for `kinship`: `AUTO`, `NONE`, `TABLES`, or nothing."""
    names = [name.lower() for name in settings["kinship"] or [] if name]
    return names[0] if names in ([AUTO], [NONE]) else TABLES if names else None


def count_screened(n_samples: int) -> int:
    """How many variants are used to rule pairs out.

    Fewer leave more pairs to be counted, which only a small cohort can afford.
    """
    return 16_384 if n_samples <= 30_000 else 32_768


def cost(n_samples: int, n_variants: int, *, on_gpu: bool) -> Cost:
    n_variants = min(n_variants, MOST_VARIANTS)
    screened, entries = min(n_variants, count_screened(n_samples)), n_samples * n_variants
    products = n_samples**2 * screened
    planes = n_samples * max(screened, min(n_variants, VARIANTS_AT_ONCE)) * 3 / 8
    memory = TORCH_BYTES + on_gpu * CUDA_BYTES + 2 * planes + min(GB, entries) + 80 * min(MOST_CANDIDATES, n_samples**2)
    shared = entries / ENTRIES_PER_SECOND + (not on_gpu) * products / OPERATIONS_PER_SECOND
    serial = entries / 4 / BYTES_PER_SECOND + on_gpu * products / GPU_OPERATIONS_PER_SECOND / 16
    return Cost(memory, shared, serial, int(on_gpu), disk_bytes=100 * n_samples, decodes=True)


def kinship_table(found: FoundPairs, ids: "SampleIds | None", rows: Integers) -> tuple[list[str], Iterator[Row]]:
    """The column names and rows of a kinship table like PLINK 2's.

    `rows` are the samples' places among the `ids`, or stand in for them.
    """
    columns: dict[str, list[Any]] = {}
    for number, places in enumerate((rows[found.first], rows[found.second]), 1):
        if ids and ids.fid is not None:
            columns[f"FID{number}"] = ids.fid[places].tolist()
        columns[f"IID{number}"] = (ids.iid[places] if ids else places + 1).tolist()
    columns |= {
        "NSNP": found.both_called.tolist(),
        "HETHET": (found.both_heterozygous / found.both_called).tolist(),
        "IBS0": (found.opposite / found.both_called).tolist(),
        "KINSHIP": found.kinship.tolist(),
    }
    return list(columns), (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
