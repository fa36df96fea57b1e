"""A matrix of numbers in a file, described but not yet read. It is read in runs: a few consecutive rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError

Runs = Iterator[NDArray[np.floating[Any]]]

RUN_VALUES = 1 << 20  # values that a reader aims to put in one run
MAX_AXIS = 100_000_000


@dataclass(frozen=True)
class Matrix:
    """A matrix in a file, which is read in runs.

    `runs` yields floats, with NaN for missing: [some rows, columns] if `by_row`, else [some columns, rows]. It is
    `from_r` if R wrote it, which often leaves the samples in the columns.
    """

    path: Path
    shape: tuple[int, int]
    runs: Callable[[], Runs]
    by_row: bool
    from_r: bool = False
    row_names: list[str] | None = None
    column_names: list[str] | None = None

    def transposed(self) -> "Matrix":
        shape = self.shape[1], self.shape[0]
        return Matrix(self.path, shape, self.runs, not self.by_row, self.from_r, self.column_names, self.row_names)


def check_declared_shape(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse a shape that no cohort has, before anything is allocated for it."""
    if max(shape) > MAX_AXIS:
        raise InputError(f"declares a matrix of shape {shape}; the limit is {MAX_AXIS:,} an axis", file=path)


def placed_runs(runs: Iterator[NDArray[Any]], total: int, path: Path) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each run with the index of its first row. Together they must have the `total` that was described."""
    start = 0
    for run in runs:
        if start + len(run) <= total:
            yield start, run
        start += len(run)
    if start != total:
        raise InputError("the file changed while it was being read", file=path)


def first_place(mask: NDArray[np.bool_], start: int) -> tuple[int, int]:
    """The first true entry of a run whose first row is `start`."""
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    return start + row, column
