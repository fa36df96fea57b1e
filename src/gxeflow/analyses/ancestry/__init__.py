"""`ancestry`: principal components of the genotypes, and clusters of samples on them.

For the standardised genotypes X [samples, variants], the components are the leading eigenvectors of X X′. A
randomised block Krylov method (Musco and Musco, NeurIPS 2015) finds them from a few passes over X, which is
streamed. The clusters are from k-means on the components. `fit.py` does the work.

Where no number of components is set, `shared.py` finds those that the covariates lack.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.cost import BYTES_PER_SECOND, CUDA_BYTES, FEEDING_SECONDS, Cost, host_bytes, pass_seconds
from gxeflow.arrays import Floats, Integers
from gxeflow.files.records import stored_as
from gxeflow.files.tsv import Row
from gxeflow.genotypes.blocks import RUN_BYTES
from gxeflow.genotypes.encoding import Encoding
from gxeflow.linalg.memory import Problem

if TYPE_CHECKING:
    from gxeflow.cohort.ids import SampleIds

SPARE_VECTORS = 10
BASIS_BLOCKS = 6
PASS_LIMIT = 30
MOST_SHARED, SHARED_PASSES, SHARED_VARIANTS = 20, 5, 20_000  # where no number of components is set
NOT_AUTOSOMES = ("X", "Y", "XY", "PAR1", "PAR2", "MT")  # they would give sex as a component


@stored_as("Ancestry")
@dataclass(frozen=True)
class Ancestry:
    """The samples' principal components and clusters.

    `components` is [samples, k]. `explained` is each one's share of the standardised genotypes' variance. Clusters are
    numbered from 1, largest first, and are all 0 if none were asked for.
    """

    components: Floats
    explained: Floats
    clusters: Integers
    n_variants: int
    notes: list[str]


def count_looked_at(n_samples: int) -> int:
    """Give the samples, and the variants of each end, in a brief look. It shows an Fst of about 1 over that number."""
    return max(4000, min(10_000, n_samples // 32))


def shared_cost(n_samples: int, n_variants: int, encoding: Encoding, *, on_gpu: bool) -> Cost:
    found = cost(n_samples, n_variants, encoding, {"variants": n_variants, "components": MOST_SHARED}, on_gpu=on_gpu)
    share = (SHARED_PASSES + 3) / PASS_LIMIT  # with those that project and sharpen
    return replace(found, seconds=found.seconds * (1 if on_gpu else share), serial_seconds=found.serial_seconds * share)


def cost(n_samples: int, n_variants: int, encoding: Encoding, options: Mapping[str, Any], *, on_gpu: bool) -> Cost:
    n_variants, width = min(options["variants"], n_variants), options["components"] + SPARE_VECTORS
    genotype_bytes = encoding.bytes_per_value * n_samples * n_variants
    problem = Problem(n_samples, n_variants, width, int(min(RUN_BYTES, genotype_bytes)))
    memory = host_bytes(problem, 0) + on_gpu * CUDA_BYTES + 8 * n_samples * width * 3 * BASIS_BLOCKS
    seconds = FEEDING_SECONDS if on_gpu else 2 * PASS_LIMIT * pass_seconds(problem)
    reading = PASS_LIMIT * genotype_bytes / BYTES_PER_SECOND
    return Cost(memory, seconds, reading, int(on_gpu), disk_bytes=8 * n_samples * width)


def ancestry_table(found: Ancestry, ids: "SampleIds | None", rows: Integers) -> tuple[list[str], Iterator[Row]]:
    """The column names and rows of the ancestry table. Samples without IDs go by their row numbers."""
    columns: dict[str, list[Any]] = {"IID": (ids.iid if ids else rows + 1).tolist()}
    columns |= {f"PC{number}": values.tolist() for number, values in enumerate(found.components.T, 1)}
    columns["cluster"] = [cluster or None for cluster in found.clusters.tolist()]
    if ids and ids.fid is not None:
        columns["FID"] = ids.fid.tolist()
    return list(columns), (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
