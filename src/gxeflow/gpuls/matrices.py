"""Which of gxeflow's readers takes an input of `gpuls`, and the demand that no value is missing.

A bare matrix is taken number for number, as gpuls.py takes it. A study's readers would guess that a column of
distinct whole numbers holds IDs, or that -9 is missing, so they get only the files that gpuls.py cannot read.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.tables import read_table
from gxeflow.errors import InputError
from gxeflow.files.matrices import hdf5, rdata, text
from gxeflow.files.matrices.matrix import Matrix, Runs, first_place, placed_runs
from gxeflow.files.opening import format_suffix, require_file
from gxeflow.genotypes.formats import format_of, open_source
from gxeflow.genotypes.formats.values import float_runs

LARGEST = 1e70  # A holds sums of fourth powers, which must not overflow
_BARE = {"text": text.open_bare, "rdata": rdata.open_bare, "hdf5": hdf5.open_bare}
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".raw")


def open_matrix(path: Path, *, is_genotypes: bool = False) -> Matrix:
    require_file(path)
    module, suffix = format_of(path).module, format_suffix(path)
    if (module == "text" and suffix not in _TEXT_SUFFIXES) or not (module in _BARE or is_genotypes):
        raise InputError(f"the extension {suffix!r} is unknown; use .txt, .RData or .h5", file=path)
    matrix = _BARE[module](path) if module in _BARE else None
    matrix = matrix or (_genotypes(path) if is_genotypes else _table(path))
    if 0 in matrix.shape:
        raise InputError(f"the matrix is empty: {matrix.shape[0]} rows by {matrix.shape[1]} columns", file=path)
    return matrix


def complete_runs(matrix: Matrix) -> Runs:
    for start, run in placed_runs(matrix.runs(), matrix.shape[0 if matrix.by_row else 1], matrix.path):
        if not -LARGEST < float(run.min()) <= float(run.max()) < LARGEST:
            outer, inner = first_place(~(np.abs(run, dtype=np.float64) < LARGEST), start)
            row, column = (outer, inner) if matrix.by_row else (inner, outer)
            cause = _fault(float(run[outer - start, inner]))
            raise InputError(cause, file=matrix.path, place=f"row {row + 1}, column {column + 1}")
        yield run


def read_whole(matrix: Matrix) -> NDArray[np.float64]:
    values = np.concatenate(list(complete_runs(matrix)), dtype=np.float64)
    return values if matrix.by_row else values.T


def _fault(value: float) -> str:
    if np.isnan(value):
        return "the value is missing; gpuls needs complete data, so impute it or drop the sample"
    size = "infinite" if np.isinf(value) else f"{value:g}, too large to multiply; rescale the column"
    return f"the value is {size}"


def _genotypes(path: Path) -> Matrix:
    source = open_source(path)
    described = source.description
    shape = described.n_samples, described.n_variants
    names = None if described.samples is None else described.samples.iid.tolist()
    return Matrix(path, shape, lambda: float_runs(source), source.by_sample, row_names=names)


def _table(path: Path) -> Matrix:
    table = read_table(path)
    for name in table.select_dtypes("category"):
        raise InputError("holds text, but gpuls takes only numbers", file=path, place=f"column {name!r}")
    names = table.index.get_level_values("IID").tolist() if "IID" in table.index.names else None
    return Matrix(path, table.shape, lambda: iter([table.to_numpy(np.float64)]), by_row=True, row_names=names)
