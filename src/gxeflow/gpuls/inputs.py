"""X, y and E, read and lined up by row. No value may be missing.

A bare matrix, which holds only numbers, is taken number for number, as gpuls.py takes it. A study's readers would guess
that a column of distinct whole numbers holds IDs, or that -9 is missing, so they get only the files that gpuls.py
cannot read.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.statistics import rank_normal
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.tables import read_table
from gxeflow.errors import InputError
from gxeflow.files.hdf5_matrix import dataset_matrix, is_numeric, list_datasets, open_hdf5
from gxeflow.files.matrix import Matrix, Runs, first_place, placed_runs
from gxeflow.files.opening import format_suffix, require_file
from gxeflow.files.rdata import (
    holds_numbers,
    only_object,
    open_r_file,
    saved_matrix,
)
from gxeflow.files.text.cells import count_rows, row_runs
from gxeflow.files.text.layout import BLANKS, Layout
from gxeflow.files.text.lines import Dialect, decode, numbered_lines
from gxeflow.files.text.words import are_row_numbers, id_columns, is_missing, to_number
from gxeflow.genotypes.formats import format_of, open_source
from gxeflow.genotypes.formats.source import float_runs
from gxeflow.gpuls.arguments import Request, SampleError
from gxeflow.gpuls.compact import compact_columns
from gxeflow.linalg.columns import CodedColumns, DenseColumns

log = logging.getLogger(__name__)

LARGEST = 1e70  # A holds sums of fourth powers, which must not overflow
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".raw")


@dataclass(frozen=True)
class Inputs:
    """The files' samples in `order`, which sorts the first exposure: the kernels rank a product without a sort then.

    `traits` is [samples, k]. `exposures` is [samples, Q], already rank-normalised if that was asked for.
    """

    genotypes: CodedColumns | DenseColumns
    traits: Floats
    exposures: Floats
    order: Integers


def read_inputs(request: Request) -> Inputs:
    small = [open_matrix(path) for path in (request.y, request.e) if path is not None]
    x, y, *e = _lined_up([open_matrix(request.x, is_genotypes=True), *small])
    traits = read_whole(y)
    exposures = read_whole(e[0]) if e else np.empty((len(traits), 0))
    if e and request.terms.rank_e:
        exposures = np.column_stack([rank_normal(column) for column in exposures.T])
    order = np.argsort(exposures[:, 0], kind="stable") if e else np.arange(len(traits))
    genotypes = compact_columns(replace(x, runs=lambda: complete_runs(x)), order, request.output.parent)
    return Inputs(genotypes, traits[order], exposures[order], order)


def _lined_up(matrices: list[Matrix]) -> list[Matrix]:
    """The matrices with their samples in the rows.

    Only a wide matrix from R is turned, and only to agree with the other files.
    """
    offers = [{matrix.shape[0], max(matrix.shape) if matrix.from_r else matrix.shape[0]} for matrix in matrices]
    first = matrices[0]
    if not (common := set.intersection(*offers)):
        other = next((m for m, sizes in zip(matrices, offers, strict=True) if not sizes & offers[0]), matrices[-1])
        raise SampleError(
            f"has {_size(other)}, but {first.path} has {_size(first)}; both need one row for each sample",
            file=other.path,
        )
    n_samples, turned = max(common), []
    for matrix in matrices:
        if matrix.shape[0] != n_samples:
            log.warning("%s has %s, and is transposed to give %d samples", matrix.path, _size(matrix), n_samples)
            matrix = matrix.transposed()
        log.info("%s: %d samples by %d", matrix.path, *matrix.shape)
        turned.append(matrix)
    named = [matrix for matrix in turned if matrix.row_names and not are_row_numbers(matrix.row_names)]
    for matrix in named[1:]:
        _compare_names(named[0], matrix)
    return turned


def _size(matrix: Matrix) -> str:
    return f"{matrix.shape[0]} rows by {matrix.shape[1]} columns"


def _compare_names(first: Matrix, second: Matrix) -> None:
    """Refuse two files that have the same row names in another order.

    Row names need not be IDs, so any other difference gets only a warning.
    """
    ours, theirs = second.row_names or [], first.row_names or []
    if ours == theirs:
        return
    row = next(row for row in range(len(ours)) if ours[row] != theirs[row])
    cause = f"is named {ours[row]!r}, but {theirs[row]!r} in {first.path}; gpuls pairs rows by their order"
    if sorted(ours) == sorted(theirs):
        raise SampleError(f"{cause}, so sort the files alike", file=second.path, place=f"row {row + 1}")
    log.warning("%s: row %d: %s", second.path, row + 1, cause)


# Opening a file


def bare_text_matrix(path: Path) -> Matrix | None:
    """A text matrix as `numpy.loadtxt` reads it: blanks or commas between numbers, and comments after `#`."""
    dialect = Dialect(has_comments=True)
    first = next((decode(line) for _, line in numbered_lines(path, dialect) if line.strip()), None)
    if first is None:
        raise InputError("holds no numbers", file=path)
    cells = [cell.strip() for cell in first.split("," if "," in first else None)]
    if not all(is_missing(cell) or to_number(cell) is not None for cell in cells):
        return None
    layout = Layout(path, dialect, "," if "," in first else BLANKS, None, 1, len(cells), [cells])
    shape = count_rows(layout), layout.width
    return Matrix(path, shape, lambda: row_runs(layout, np.arange(layout.width), marks="."), by_row=True)


def bare_r_matrix(path: Path) -> Matrix | None:
    with open_r_file(path) as file:
        objects = file.objects()
        data = {name: saved for name, saved in objects.items() if saved.is_frame or saved.is_numeric}
        data = {name: saved for name, saved in data.items() if len(saved.shape) < 3}
        longer = [name for name, saved in data.items() if saved.is_frame or saved.length > 1]
        saved = objects[only_object(objects, longer or list(data), "numeric matrix, vector or data frame", path)]
        matrix = saved_matrix(file, saved, path)
    if saved.is_frame and (id_columns((matrix.column_names or [])[:2]) or not all(map(holds_numbers, saved.values))):
        return None
    return matrix


def bare_hdf5_matrix(path: Path) -> Matrix:
    """An HDF5 file's first numeric matrix, or else vector. Those outside any group come first."""
    with open_hdf5(path) as file:
        everything = {name: file.get(name) for name in file} | list_datasets(file)
        numeric = [name for name, item in everything.items() if is_numeric(item)]
        found = [name for name in numeric if everything[name].ndim == 2] or numeric
        if not found:
            listed = ", ".join(map(str, list(everything)[:10])) or "nothing"
            raise InputError(f"holds no numeric matrix or vector, only: {listed}", file=path)
        if len(found) > 1:
            log.warning("%s: of %d numeric datasets, the first is read: %s", path, len(found), found[0])
        return dataset_matrix(file, found[0], path)


_BARE = {"text": bare_text_matrix, "rdata": bare_r_matrix, "hdf5": bare_hdf5_matrix}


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
