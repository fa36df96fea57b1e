"""A matrix in an HDF5 file, as h5py or R's rhdf5 writes it, with optional datasets of IDs."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.genotypes.source import RUN_VALUES, Description, Source, check_declared_shape
from gxeflow.io.samples import checked_ids, plain_name
from gxeflow.io.text.lines import decode
from gxeflow.io.variants import Variants, generated_ids, text_array

log = logging.getLogger(__name__)

_MATRIX_NAME = re.compile(r"x|g|geno(types?)?|dosages?")
_SAMPLES_NAME = re.compile(r"(sample|subject|individual)(s|ids?|names?)?|iids?|eids?|ids?|rownames")
_FAMILIES_NAME = re.compile(r"fids?|familyids?")
_VARIANTS_NAME = re.compile(r"(variant|snp|marker)(s|ids?|names?)?|rsids?|colnames")
_RHDF5_MARK = "rhdf5-NA.OK"
MAX_CHUNK_BYTES = 1 << 32  # the most that HDF5 1.x writes
_MAX_CACHE_BYTES = 1 << 28


def open_source(path: Path, n_samples: int | None) -> Source:
    with open_hdf5(path) as file:
        if "gxeflow_format" in file.attrs:
            raise InputError("was written by gxeflow; give the original genotype file", file=path)
        datasets = _datasets(file)
        name = _only_matrix(datasets, path)
        matrix = datasets[name]
        check_declared_shape(path, matrix.shape)
        _check_storage(matrix, path)
        iid, fid, variant_ids = (
            _names(datasets, pattern, matrix.shape, path) for pattern in (_SAMPLES_NAME, _FAMILIES_NAME, _VARIANTS_NAME)
        )
        sample_axis = _sample_axis(matrix, iid, variant_ids, n_samples, path)
        shape = matrix.shape[sample_axis], matrix.shape[1 - sample_axis]
        axis, cache_bytes = _reading_plan(matrix)
    for names, count in ((iid, shape[0]), (fid, shape[0]), (variant_ids, shape[1])):
        if names is not None and len(names) != count:
            raise InputError(f"has {len(names)} IDs for {shape[0]} samples by {shape[1]} variants", file=path)

    def variants() -> Variants:
        return Variants(generated_ids(path, shape[1]) if variant_ids is None else text_array(variant_ids))

    description = Description(*shape, None if iid is None else checked_ids(iid, fid, file=path))
    return Source(path, description, variants, lambda: _runs(path, name, axis, cache_bytes), axis == sample_axis)


@contextmanager
def open_hdf5(path: Path, cache_bytes: int | None = None) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False, rdcc_nbytes=cache_bytes, rdcc_nslots=100_003) as file:
            yield file
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:  # all are h5py's, for damage
        if "signature not found" in str(error):
            raise InputError("not an HDF5 file", file=path) from error
        cause = "the file is truncated" if "truncated" in str(error) else f"cannot be read as HDF5 ({error})"
        raise InputError(cause, file=path) from error


def _leaf(name: str) -> str:
    return plain_name(str(name).rpartition("/")[2])


def holds_genotypes(file: h5py.File) -> bool:
    """Whether one matrix stands out, and is not the A or the coefficients that gpuls.py saves."""
    found = _matrices(_datasets(file))
    return len(found) == 1 and _leaf(found[0]) not in ("a", "beta")


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    datasets: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: datasets.update({name: item} if isinstance(item, h5py.Dataset) else {}))
    return datasets


def _matrices(datasets: dict[str, h5py.Dataset]) -> list[str]:
    found = [name for name, dataset in datasets.items() if dataset.ndim == 2 and dataset.dtype.kind in "fiub"]
    return [name for name in found if _MATRIX_NAME.fullmatch(_leaf(name))] or found


def _only_matrix(datasets: dict[str, h5py.Dataset], path: Path) -> str:
    found = _matrices(datasets)
    if len(found) > 1:
        cause = f"holds several matrices ({', '.join(map(str, found[:10]))}); name just one `genotypes`"
        raise InputError(cause, file=path)
    if not found:
        listed = ", ".join(f"{name} {dataset.shape}" for name, dataset in list(datasets.items())[:10])
        raise InputError(f"holds no numeric matrix, only: {listed or 'nothing'}", file=path)
    return found[0]


def _check_storage(matrix: h5py.Dataset, path: Path) -> None:
    """HDF5 gives zeros for what was never written, and unpacks a chunk whole."""
    if matrix.size and not (matrix.id.get_storage_size() or matrix.is_virtual):
        raise InputError(f"declares a matrix of shape {matrix.shape}, but no value was written to it", file=path)
    if matrix.chunks and (size := math.prod(matrix.chunks) * matrix.dtype.itemsize) > MAX_CHUNK_BYTES:
        raise InputError(f"declares chunks of {size:,} bytes; the limit is {MAX_CHUNK_BYTES:,}", file=path)


def _names(
    datasets: dict[str, h5py.Dataset], pattern: re.Pattern[str], shape: tuple[int, int], path: Path
) -> list[str] | None:
    def is_named(name: str) -> bool:
        """By its own name; or, if that is just `id`, together with its group's, as in `samples/id`."""
        parts = str(name).split("/")
        is_vague = len(parts) > 1 and _leaf(name) in ("id", "ids")
        return bool(pattern.fullmatch(plain_name(parts[-2]) if is_vague else _leaf(name)))

    found = [name for name, dataset in datasets.items() if dataset.ndim == 1 and is_named(name)]
    if len(found) > 1:
        raise InputError(f"{' and '.join(found)} could each be the IDs; keep one", file=path)
    if not found:
        return None
    dataset = datasets[found[0]]
    if len(dataset) not in shape:
        raise InputError(f"has {len(dataset)} entries, but the matrix is {shape}", file=path, place=found[0])
    if h5py.check_string_dtype(dataset.dtype):
        return [decode(name).strip() for name in dataset[:].tolist()]
    if dataset.dtype.kind not in "fiu" or (dataset[:] % 1 != 0).any():
        raise InputError("IDs must be text or whole numbers", file=path, place=found[0])
    return [str(int(number)) for number in dataset[:].tolist()]


def _sample_axis(
    matrix: h5py.Dataset, iid: list[str] | None, variant_ids: list[str] | None, hint: int | None, path: Path
) -> int:
    """By the number of IDs, else by `hint`, else by who wrote the file."""
    rows, columns = matrix.shape
    if rows != columns and iid is not None:
        return int(len(iid) == columns)
    if rows != columns and variant_ids is not None:
        return int(len(variant_ids) == rows)
    is_from_r = _RHDF5_MARK in matrix.attrs
    if rows != columns and hint in (rows, columns):
        if hint == columns and not is_from_r:
            log.warning("%s: read as variants by samples, since %d samples were expected", path, columns)
        return int(hint == columns)
    if is_from_r:
        log.warning("%s: read as %d variants by %d samples, as rhdf5 transposes what it writes", path, rows, columns)
    return int(is_from_r)


def _reading_plan(matrix: h5py.Dataset) -> tuple[int, int | None]:
    """The axis to step along, and a cache that lets each chunk be decompressed once if that is affordable."""
    if matrix.chunks is None:
        return 0, None
    chunk_bytes = math.prod(matrix.chunks) * matrix.dtype.itemsize
    across = [-(-matrix.shape[1 - axis] // matrix.chunks[1 - axis]) for axis in (0, 1)]
    axis = int(across[1] < across[0])
    return axis, max(chunk_bytes, min(across[axis] * chunk_bytes, _MAX_CACHE_BYTES))


def _runs(path: Path, name: str, axis: int, cache_bytes: int | None) -> Iterator[NDArray[np.floating[Any]]]:
    with open_hdf5(path, cache_bytes) as file:
        matrix = file[name]
        step = max(1, RUN_VALUES // matrix.shape[1 - axis])
        if matrix.chunks is not None and step > matrix.chunks[axis]:
            step -= step % matrix.chunks[axis]
        codes = _missing_codes(matrix)
        for start in range(0, matrix.shape[axis], step):
            stored = matrix[start : start + step] if axis == 0 else matrix[:, start : start + step].T
            with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN
                values = stored.astype(np.float32 if np.can_cast(stored.dtype, np.float32) else np.float64, "C")
            values[np.isnan(values)] = np.nan
            for code in codes:
                values[values == code] = np.nan
            yield values


def _missing_codes(matrix: h5py.Dataset) -> list[float]:
    """What the file declares as missing, and the lowest integer, which is NA to R and to bigmemory."""
    declared = [np.asarray(matrix.attrs[key]) for key in ("_FillValue", "missing_value") if key in matrix.attrs]
    codes = [float(code) for values in declared if values.dtype.kind in "fiu" for code in values.flat]
    return [*codes, np.iinfo(matrix.dtype).min] if matrix.dtype.kind == "i" else codes
