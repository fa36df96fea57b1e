"""A matrix in an HDF5 file, as h5py or R's rhdf5 writes it, with optional datasets of IDs."""

import re
from pathlib import Path

import h5py

from gxeflow.cohort.ids import checked_ids
from gxeflow.errors import InputError
from gxeflow.files.hdf5_matrix import dataset_matrix, is_numeric, list_datasets, open_hdf5
from gxeflow.files.matrix import Matrix
from gxeflow.files.text.lines import decode
from gxeflow.files.text.words import plain_name
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.variants import Variants, generated_ids, text_array

_MATRIX_NAME = re.compile(r"x|g|geno(types?)?|dosages?")
_SAMPLES_NAME = re.compile(r"(sample|subject|individual)(s|ids?|names?)?|iids?|eids?|ids?|rownames")
_FAMILIES_NAME = re.compile(r"fids?|familyids?")
_VARIANTS_NAME = re.compile(r"(variant|snp|marker)(s|ids?|names?)?|rsids?|colnames")


def open_source(path: Path, n_samples: int | None) -> Source:
    with open_hdf5(path) as file:
        if "gxeflow_format" in file.attrs:
            raise InputError("was written by gxeflow; give the original genotype file", file=path)
        datasets = list_datasets(file)
        matrix = dataset_matrix(file, _only_matrix(datasets, path), path)
        iid, fid, variant_ids = (
            _names(datasets, pattern, matrix.shape, path) for pattern in (_SAMPLES_NAME, _FAMILIES_NAME, _VARIANTS_NAME)
        )
    if _is_transposed(matrix, iid, variant_ids, n_samples):
        matrix = matrix.transposed()
    shape = matrix.shape
    for names, count in ((iid, shape[0]), (fid, shape[0]), (variant_ids, shape[1])):
        if names is not None and len(names) != count:
            raise InputError(f"has {len(names)} IDs for {shape[0]} samples by {shape[1]} variants", file=path)

    def variants() -> Variants:
        return Variants(generated_ids(path, shape[1]) if variant_ids is None else text_array(variant_ids))

    description = Description(*shape, None if iid is None else checked_ids(iid, fid, file=path))
    return Source(path, description, variants, matrix.runs, by_sample=matrix.by_row)


def _leaf(name: str) -> str:
    return plain_name(str(name).rpartition("/")[2])


def holds_genotypes(file: h5py.File) -> bool:
    """Whether one matrix stands out, and is not the A or the coefficients that gpuls.py saves."""
    found = _matrices(list_datasets(file))
    return len(found) == 1 and _leaf(found[0]) not in ("a", "beta")


def _matrices(datasets: dict[str, h5py.Dataset]) -> list[str]:
    found = [name for name, dataset in datasets.items() if is_numeric(dataset) and dataset.ndim == 2]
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


def _names(
    datasets: dict[str, h5py.Dataset], pattern: re.Pattern[str], shape: tuple[int, int], path: Path
) -> list[str] | None:
    def is_named(name: str) -> bool:
        """Whether a dataset's name fits the pattern. If that is just `id`, its group's counts, as in `samples/id`."""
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


def _is_transposed(matrix: Matrix, iid: list[str] | None, variant_ids: list[str] | None, n_samples: int | None) -> bool:
    """Whether the samples are the columns.

    The number of IDs decides, else the expected `n_samples`, else whether rhdf5 wrote the file, which transposes it.
    """
    rows, columns = matrix.shape
    if rows != columns and iid is not None:
        return len(iid) == columns
    if rows != columns and variant_ids is not None:
        return len(variant_ids) == rows
    if rows != columns and n_samples in (rows, columns):
        return n_samples == columns
    return matrix.from_r
