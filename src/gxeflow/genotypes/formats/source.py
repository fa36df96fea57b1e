"""What the reader of a genotype format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds
from gxeflow.errors import InputError
from gxeflow.genotypes.variants import Variants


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


def file_beside(path: Path, *suffixes: str) -> Path:
    """The file of the same name with the first of `suffixes` that exists."""
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"needs {path.with_suffix(suffixes[0]).name} beside it, which is missing", file=path)
