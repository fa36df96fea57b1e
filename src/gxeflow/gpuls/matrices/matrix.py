"""A matrix in a file, described but not yet read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError

Runs = Iterator[NDArray[np.floating[Any]]]

LARGEST = 1e70  # A holds sums of fourth powers, which must not overflow
MISSING_VALUE = "the value is missing; gpuls needs complete data, so impute it or drop the sample"


@dataclass(frozen=True)
class Matrix:
    """`runs` yields floats, with NaN for missing: [some rows, columns] if `by_row`, else [some columns, rows].

    It is `from_r` if R wrote it, which often leaves the samples in the columns.
    """

    path: Path
    shape: tuple[int, int]
    runs: Callable[[], Runs]
    by_row: bool
    from_r: bool = False
    row_names: Sequence[str] | None = None
    column_names: Sequence[str] | None = None

    def transposed(self) -> "Matrix":
        names = {"row_names": self.column_names, "column_names": self.row_names}
        return replace(self, shape=self.shape[::-1], by_row=not self.by_row, **names)  # type: ignore[arg-type]

    def checked_runs(self) -> Runs:
        start = 0
        for run in self.runs():
            if not -LARGEST < float(run.min()) <= float(run.max()) < LARGEST:
                raise self._fault(run.astype(np.float64), start)
            start += len(run)
            yield run
        if start != self.shape[0 if self.by_row else 1]:
            raise InputError("the file changed while it was being read", file=self.path)

    def to_numpy(self) -> NDArray[np.float64]:
        values = np.concatenate(list(self.checked_runs()), dtype=np.float64)
        return values if self.by_row else values.T

    def _fault(self, run: NDArray[np.float64], start: int) -> InputError:
        outer, inner = divmod(int((np.abs(run) < LARGEST).argmin()), run.shape[1])
        row, column = (start + outer, inner) if self.by_row else (inner, start + outer)
        value = run[outer, inner]
        size = "infinite" if np.isinf(value) else f"{value:g}, too large to multiply; rescale the column"
        cause = MISSING_VALUE if np.isnan(value) else f"the value is {size}"
        return InputError(cause, file=self.path, place=f"row {row + 1}, column {column + 1}")
