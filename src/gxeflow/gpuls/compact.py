"""X in the least memory that loses nothing.

Columns of at most four values take two bits an entry. That covers hard calls even after they have been imputed
and standardised, as MonsterLM's are. Any other large matrix is mapped from a temporary file.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gxeflow.arrays import Floats, Integers, spans
from gxeflow.errors import GxeflowError
from gxeflow.files.matrix import Matrix
from gxeflow.genotypes.convert import Spool
from gxeflow.genotypes.encoding import Encoding, pack_codes, unpack
from gxeflow.linalg.columns import CodedColumns, Codes, DenseColumns, read, whole_columns
from gxeflow.linalg.packing import MISSING
from gxeflow.linalg.workspace import HOST

MOST_BYTES_IN_MEMORY = 1 << 29
VALUES_AT_ONCE = 1 << 18  # few enough to stay in the cache over the passes that find the levels
ROUNDING = 1e-14  # of the step between levels


def compact_columns(matrix: Matrix, order: Integers, scratch: Path) -> CodedColumns | DenseColumns:
    """The rows of `matrix`, which has no missing value, in `order`.

    Temporary files have no name, and lie in the folder `scratch`.
    """
    try:
        return _stored(_column_runs(matrix, scratch), matrix.shape, order, scratch)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise GxeflowError(f"{scratch}: a temporary copy of {matrix.path} could not be written: {cause}") from error


def _column_runs(matrix: Matrix, scratch: Path) -> Iterator[Floats]:
    n_samples, n_columns = matrix.shape
    with ExitStack() as stack:
        runs: Iterator[NDArray[Any]] = matrix.runs()
        packed = False
        if matrix.by_row:
            spool = Spool(stack.enter_context(tempfile.TemporaryFile(dir=scratch)), n_columns)
            for run in runs:
                spool.append(run)
            runs, packed = spool.runs(), spool.encoding is Encoding.CALLS
        for run in runs:
            for part in spans(len(run), max(1, VALUES_AT_ONCE // n_samples)):
                values = unpack(run[part], n_samples) if packed else run[part]
                yield np.ascontiguousarray(values, np.float64)


def _stored(
    runs: Iterator[Floats], shape: tuple[int, int], order: Integers, scratch: Path
) -> CodedColumns | DenseColumns:
    coded: list[tuple[NDArray[np.uint8], Floats]] = []
    for run in runs:
        if (encoded := _encoded(run)) is None:
            rest = (values[:, order] for values in chain([run], runs))
            earlier = _decoded(_coded_columns(coded, order)) if coded else ()
            return DenseColumns(torch.from_numpy(_dense(chain(earlier, rest), shape, scratch)))
        coded.append(encoded)
    return _coded_columns(coded, order)


def _encoded(values: Floats) -> tuple[NDArray[np.uint8], Floats] | None:
    """Columns of at most four values as (packed codes, levels [columns, 4]), or else None.

    Equally spaced values get the codes 0, 1 and 2.
    """
    low, high = values.min(1), values.max(1)
    inside = (values > low[:, None]) & (values < high[:, None])
    has_inner = inside.any(1)
    lower, upper = np.where(inside, values, high[:, None]).min(1), np.where(inside, values, low[:, None]).max(1)
    centre = (low + high) / 2
    lower_is_middle = np.abs(lower - centre) <= np.abs(upper - centre)
    middle, odd = np.where(lower_is_middle, (lower, upper), (upper, lower))
    has_two_steps = has_inner & ((lower < upper) | (np.abs(middle - centre) <= ROUNDING * (high - low)))
    levels = np.where(has_two_steps, (low, middle, high, odd), (low, high, 2 * high - low, lower)).T
    codes, unmatched = np.zeros(values.shape, np.uint8), values != low[:, None]
    for code in (1, 2, MISSING):
        found = (values == levels[:, code, None]) & unmatched
        codes += found.view(np.uint8) * np.uint8(code)
        unmatched ^= found
    return None if unmatched.any() else (pack_codes(codes), levels)


def _coded_columns(coded: list[tuple[NDArray[np.uint8], Floats]], order: Integers) -> CodedColumns:
    levels = torch.from_numpy(np.concatenate([levels for _, levels in coded])).contiguous()
    pieces = ((torch.from_numpy(packed), torch.from_numpy(order)) for packed, _ in coded)
    codes = Codes.gather(pieces, (len(order), len(levels)), HOST)
    # Levels on a line through 0, 1, 2 and the mean give A by integer products.
    step = (levels[:, 1] - levels[:, 0])[:, None]
    line = levels[:, :1] + step * CodedColumns.imputed(codes).levels
    levels = levels.where(codes.counts > 0, line)
    return CodedColumns(codes, levels, linear=bool(((levels - line).abs() <= ROUNDING * step).all()))


def _decoded(columns: CodedColumns) -> Iterator[Floats]:
    return (read(columns, slice(0, columns.n_samples), run).numpy() for run in whole_columns(columns))


def _dense(runs: Iterator[Floats], shape: tuple[int, int], scratch: Path) -> Floats:
    if 8 * shape[0] * shape[1] <= MOST_BYTES_IN_MEMORY:
        values, done = np.empty(shape[::-1]), 0
        for run in runs:
            values[done : done + len(run)] = run
            done += len(run)
        return values
    # Written, not filled through the map, so that a full disk is an error and not a signal.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for run in runs:
            file.write(run.tobytes())
        file.flush()
        return np.memmap(file, np.float64, "r+", shape=shape[::-1])
