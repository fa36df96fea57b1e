"""What the reader of a genotype format provides, and the checks on values that hold for every format."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds
from gxeflow.errors import InputError
from gxeflow.files.matrix import Runs, first_place, placed_runs
from gxeflow.genotypes.encoding import unpack
from gxeflow.genotypes.variants import Variants

log = logging.getLogger(__name__)

CHANGED = "changed after the run began; start the run again"
_PLINK_MISSING = -9


@dataclass(frozen=True)
class Description:
    """What a file says of itself. `hard_calls` is None where only reading every value would tell.

    For a file that is read `in_place`, a plan takes only the header. `n_variants` then counts sites, and of the
    chromosomes only the first is known, and any that its index names. `unused_samples` is a .sample file near a BGEN
    that has no IDs.
    """

    n_samples: int
    n_variants: int
    samples: SampleIds | None = None
    chromosomes: dict[str, int] | None = None
    hard_calls: bool | None = None
    in_place: bool = False
    first_chromosome: str | None = None
    unused_samples: str | None = None
    indexed_chromosomes: Sequence[str] = ()

    @property
    def known_chromosomes(self) -> list[str]:
        return [*(self.chromosomes or ()), *filter(None, [self.first_chromosome]), *self.indexed_chromosomes]


@dataclass(frozen=True)
class Source:
    """A genotype file, described but not yet read.

    Each call of `runs` reads the whole matrix in order, as fresh arrays of a few consecutive rows each:

    - by default, floats [variants, samples] with NaN for missing;
    - if `by_sample`, such floats [samples, variants];
    - if `packed`, hard calls [variants, ceil(samples / 4)] in `Encoding.CALLS`.

    `rows`, if there is one, writes the packed calls of any variants to the array that it is given.
    If `may_round`, its dosages are estimates printed to a few decimals, and a store may keep them in two bytes.
    `warnings` holds what has been passed to `warn`, on opening the file or while reading it.
    Once it has been read, `haploid` flags any `variants` on X at which it marks haploid calls, and those `samples`.
    """

    path: Path
    description: Description
    variants: Callable[[], Variants]
    runs: Callable[[], Iterator[NDArray[Any]]]
    by_sample: bool = False
    packed: bool = False
    warnings: list[str] = field(default_factory=list)
    may_round: bool = False
    rows: Callable[[NDArray[np.int64], NDArray[np.uint8]], None] | None = None
    haploid: dict[str, NDArray[np.bool_]] = field(default_factory=dict)

    def warn(self, cause: str) -> None:
        warning = f"{self.path}: {cause}"
        log.warning(warning)
        if warning not in self.warnings:
            self.warnings.append(warning)


def checked_runs(source: Source) -> Iterator[NDArray[Any]]:
    """The source's runs, without infinities, and without codes for missing that pass for values."""
    description, check = source.description, _RangeCheck(source)
    total = description.n_samples if source.by_sample else description.n_variants
    for start, run in placed_runs(source.runs(), total, source.path):
        if not source.packed:
            check.inspect(run, start)
        yield run
    check.finish()


def float_runs(source: Source) -> Runs:
    """The runs of `checked_runs`, with hard calls unpacked."""
    runs = checked_runs(source)
    return (unpack(run, source.description.n_samples) for run in runs) if source.packed else runs


class _RangeCheck:
    """Follows the values outside [0, 2] through a file.

    Several different ones show that the file holds real values, such as standardised genotypes. A single whole number
    is taken for a code for missing: -9 is replaced by NaN, and any other is refused.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._real_values = self._has_two = False
        self._code: float | None = None
        self._first_place = (0, 0)

    def inspect(self, run: NDArray[Any], start: int) -> None:
        lowest, highest = np.fmin.reduce(run, axis=None), np.fmax.reduce(run, axis=None)
        if np.isinf(lowest) or np.isinf(highest):
            raise self._error("the value is infinite", first_place(np.isinf(run), start))
        if self._real_values:
            return
        self._has_two = self._has_two or bool((run == 2).any())
        if not (lowest < 0 or highest > 2):
            return
        outside = (run < 0) | (run > 2)
        values = run[outside]
        code = float(values[0]) if self._code is None else self._code
        if not code.is_integer() or (values != code).any():
            if self._code == _PLINK_MISSING:
                cause = "the value is outside 0 to 2, so -9 may or may not mean missing; write missing as NA"
                raise self._error(cause, first_place(outside & (run != code), start))
            self._real_values = True
            return
        if self._code is None:
            self._code, self._first_place = code, first_place(outside, start)
        if code == _PLINK_MISSING:
            run[outside] = np.nan

    def finish(self) -> None:
        if self._real_values or self._code is None:
            return
        if self._code == _PLINK_MISSING:
            self._source.warn("-9 is read as missing, as every other value is 0 to 2")
        elif self._code != -1 or self._has_two:  # -1, 0 and 1 is a coding of its own
            cause = (
                f"{self._code:.0f} is the only value outside 0 to 2, and looks like a code for missing; "
                "write missing as NA or NaN"
            )
            raise self._error(cause, self._first_place)

    def _error(self, cause: str, place: tuple[int, int]) -> InputError:
        sample, variant = place if self._source.by_sample else place[::-1]
        where = f"row {sample + 1}, variant {self._source.variants().ids[variant]}"
        return InputError(cause, file=self._source.path, place=where)
