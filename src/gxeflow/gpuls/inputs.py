"""X, y and E, read and lined up by row."""

import logging
from dataclasses import dataclass

import numpy as np

from gxeflow.analyses.statistics import rank_normal
from gxeflow.arrays import Floats, Integers
from gxeflow.files.id_columns import are_row_numbers
from gxeflow.files.matrices.matrix import Matrix
from gxeflow.gpuls.arguments import Request, SampleError
from gxeflow.gpuls.compact import compact_columns
from gxeflow.gpuls.matrices import open_matrix, read_whole
from gxeflow.linalg.columns import CodedColumns, DenseColumns

log = logging.getLogger(__name__)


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
    return Inputs(compact_columns(x, order, request.output.parent), traits[order], exposures[order], order)


def _lined_up(matrices: list[Matrix]) -> list[Matrix]:
    """With samples in the rows. Only a wide matrix from R is turned, and only to agree with the other files."""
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
    """Row names need not be IDs, so only the same ones in another order prove a fault."""
    ours, theirs = second.row_names or [], first.row_names or []
    if ours == theirs:
        return
    row = next(row for row in range(len(ours)) if ours[row] != theirs[row])
    cause = f"is named {ours[row]!r}, but {theirs[row]!r} in {first.path}; gpuls pairs rows by their order"
    if sorted(ours) == sorted(theirs):
        raise SampleError(f"{cause}, so sort the files alike", file=second.path, place=f"row {row + 1}")
    log.warning("%s: row %d: %s", second.path, row + 1, cause)
