"""The first numeric dataset of an HDF5 file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from gxeflow.errors import InputError
from gxeflow.gpuls.matrices.matrix import Matrix, Runs
from gxeflow.io.compression import require_file
from gxeflow.io.genotypes.source import RUN_VALUES, check_declared_shape
from gxeflow.linalg.spans import round_up, spans

log = logging.getLogger(__name__)

_MOST_RUN_VALUES = 1 << 25


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    require_file(path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"is not HDF5, or is damaged: {error}", file=path) from error


def is_numeric(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind in "fiub" and item.ndim in (1, 2)


def open_bare(path: Path) -> Matrix:
    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        numeric = [name for name in [*file, *names] if is_numeric(file[name])]
        found = list(dict.fromkeys([name for name in numeric if file[name].ndim == 2] or numeric))
        if not found:
            raise InputError(
                f"holds no numeric matrix or vector, only: {', '.join(names[:10]) or 'nothing'}", file=path
            )
        if len(found) > 1:
            log.warning("%s: of %d numeric datasets, the first is read: %s", path, len(found), found[0])
        dataset = file[found[0]]
        shape = dataset.shape[0], dataset.shape[1] if dataset.ndim == 2 else 1
        check_declared_shape(path, shape)
        # Step along the axis on which a strip of whole chunks is smaller, so that each is decompressed once.
        chunks = (*dataset.chunks, 1) if dataset.chunks else (1, shape[1])
        by_row = dataset.ndim == 1 or chunks[0] * shape[1] <= chunks[1] * shape[0]
        from_r = "rhdf5-NA.OK" in dataset.attrs
    return Matrix(path, shape, lambda: _runs(path, found[0], int(not by_row)), by_row, from_r)


def _runs(path: Path, name: str, axis: int) -> Runs:
    with open_hdf5(path) as file:
        dataset = file[name]
        width = dataset.size // dataset.shape[axis]
        step = round_up(max(1, RUN_VALUES // width), dataset.chunks[axis] if dataset.chunks else 1)
        for run in spans(dataset.shape[axis], max(1, min(step, _MOST_RUN_VALUES // width))):
            stored = dataset[:, run].T if axis else dataset[run].reshape(-1, width)
            with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN
                values = stored.astype(np.float64, "C")
            if stored.dtype.kind == "i":  # the lowest integer is NA to R and to bigmemory
                values[stored == np.iinfo(stored.dtype).min] = np.nan
            yield values
