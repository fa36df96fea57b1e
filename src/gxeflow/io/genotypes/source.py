"""What the reader of a genotype format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.samples import SampleIds
from gxeflow.io.variants import Variants

RUN_VALUES = 1 << 20  # values that a reader aims to put in one run
MAX_AXIS = 100_000_000


@dataclass(frozen=True)
class Description:
    """What a file says of itself. `hard_calls` is None where only reading every value would tell."""

    n_samples: int
    n_variants: int
    samples: SampleIds | None = None
    chromosomes: dict[str, int] | None = None
    hard_calls: bool | None = None


@dataclass(frozen=True)
class Source:
    """A genotype file, described but not yet read.

    Each call of `runs` reads the whole matrix in order, as fresh arrays: floats [variants, samples]
    with NaN for missing, or uint8 rows in PLINK's packed coding. If `by_sample`, the runs are
    floats [samples, variants] instead.
    """

    path: Path
    description: Description
    variants: Callable[[], Variants]
    runs: Callable[[], Iterator[NDArray[Any]]]
    by_sample: bool = False


def check_declared_shape(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse a shape that no cohort has, before anything is allocated for it."""
    if max(shape) > MAX_AXIS:
        raise InputError(f"declares a matrix of shape {shape}; the limit is {MAX_AXIS:,} an axis", file=path)
