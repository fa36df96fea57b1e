"""A numeric dataset of an HDF5 file that another program wrote."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import open_unlocked
from gxeflow.files.matrix import RUN_VALUES, Matrix, Runs, check_declared_shape
from gxeflow.files.opening import require_file

log = logging.getLogger(__name__)

MAX_CHUNK_BYTES = 1 << 32  # the most that HDF5 1.x writes
_MAX_CACHE_BYTES = 1 << 28
_RHDF5_MARK = "rhdf5-NA.OK"


@contextmanager
def open_hdf5(path: Path, cache_bytes: int | None = None) -> Iterator[h5py.File]:
    require_file(path)
    opened = partial(h5py.File, path, "r", rdcc_nbytes=cache_bytes, rdcc_nslots=100_003)
    try:
        with open_unlocked(opened) as file:
            yield file
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:  # all are h5py's, for damage
        if "signature not found" in str(error):
            raise InputError("not an HDF5 file", file=path) from error
        cause = "the file is truncated" if "truncated" in str(error) else f"cannot be read as HDF5 ({error})"
        raise InputError(cause, file=path) from error


def list_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    datasets: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: datasets.update({name: item} if isinstance(item, h5py.Dataset) else {}))
    return datasets


def is_numeric(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind in "fiub" and item.ndim in (1, 2)


def dataset_matrix(file: h5py.File, name: str, path: Path) -> Matrix:
    """Describe a dataset as a matrix, without reading it. A vector is one column."""
    dataset = file[name]
    shape = dataset.shape[0], dataset.shape[1] if dataset.ndim == 2 else 1
    check_declared_shape(path, shape)
    _check_storage(dataset, path)
    axis, cache_bytes = _reading_plan(dataset)
    return Matrix(path, shape, partial(_runs, path, name, axis, cache_bytes), axis == 0, _RHDF5_MARK in dataset.attrs)


def _check_storage(dataset: h5py.Dataset, path: Path) -> None:
    """Refuse a dataset that was never written, or whose chunks are too large.

    HDF5 would give zeros for the first, and unpacks a chunk whole.
    """
    if dataset.size and not (dataset.id.get_storage_size() or dataset.is_virtual):
        raise InputError(f"declares a matrix of shape {dataset.shape}, but no value was written to it", file=path)
    if dataset.chunks and (size := math.prod(dataset.chunks) * dataset.dtype.itemsize) > MAX_CHUNK_BYTES:
        raise InputError(f"declares chunks of {size:,} bytes; the limit is {MAX_CHUNK_BYTES:,}", file=path)


def _reading_plan(dataset: h5py.Dataset) -> tuple[int, int | None]:
    """The axis to step along, and a cache that lets each chunk be decompressed once if that is affordable."""
    if dataset.chunks is None or dataset.ndim == 1:
        return 0, None
    chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
    across = [-(-dataset.shape[1 - axis] // dataset.chunks[1 - axis]) for axis in (0, 1)]
    axis = int(across[1] < across[0])
    return axis, max(chunk_bytes, min(across[axis] * chunk_bytes, _MAX_CACHE_BYTES))


def _runs(path: Path, name: str, axis: int, cache_bytes: int | None) -> Runs:
    with open_hdf5(path, cache_bytes) as file:
        dataset = file[name]
        width = dataset.size // dataset.shape[axis]
        step = max(1, RUN_VALUES // width)
        if dataset.chunks is not None and step > dataset.chunks[axis]:
            step -= step % dataset.chunks[axis]
        codes = _missing_codes(dataset)
        for start in range(0, dataset.shape[axis], step):
            run = slice(start, start + step)
            stored = dataset[:, run].T if axis else dataset[run].reshape(-1, width)
            with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN
                values = stored.astype(np.float32 if np.can_cast(stored.dtype, np.float32) else np.float64, "C")
            values[np.isnan(values)] = np.nan
            for code in codes:
                values[values == code] = np.nan
            yield values


def _missing_codes(dataset: h5py.Dataset) -> list[float]:
    """What the file declares as missing, and the lowest integer, which is NA to R and to bigmemory."""
    declared = [np.asarray(dataset.attrs[key]) for key in ("_FillValue", "missing_value") if key in dataset.attrs]
    codes = [float(code) for values in declared if values.dtype.kind in "fiu" for code in values.flat]
    return [*codes, np.iinfo(dataset.dtype).min] if dataset.dtype.kind == "i" else codes
