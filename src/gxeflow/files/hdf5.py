"""gxeflow's own HDF5 files: each says what it is, which format version it has and what wrote it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow import __version__
from gxeflow.errors import InputError
from gxeflow.files.atomic import atomic_path
from gxeflow.files.records import FORMAT_VERSION, Record, kind_of, refuse_newer

MAPPED_FROM_BYTES = 1 << 22


@contextmanager
def create_file(path: Path, kind: str, provenance: Mapping[str, Any] | None = None) -> Iterator[h5py.File]:
    """Yield a new, stamped file, which appears at `path` only once it is complete."""
    with atomic_path(path) as unfinished:
        file = _new_file(unfinished)
        try:
            file.attrs["gxeflow_format"] = kind
            file.attrs["format_version"] = FORMAT_VERSION
            created = datetime.now(UTC).isoformat(timespec="seconds")
            file.attrs["provenance"] = json.dumps({"gxeflow": __version__, "created": created, **(provenance or {})})
            yield file
        except BaseException:
            with suppress(Exception):  # after a failed write, closing fails too and would hide the cause
                file.close()
            raise
        try:
            file.close()
        except RuntimeError as error:
            # HDF5 buries the cause, such as a full disk, in several lines of its own state.
            number = re.search(r"errno = (\d+)", str(error))
            raise (OSError(int(number[1]), str(error)) if number else OSError(str(error))) from error


def _new_file(path: Path) -> h5py.File:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    access.set_file_locking(False, False)  # cluster file systems often lack locks, and a unique name needs none
    # A buffer would be written when its dataset is closed, and a full disk at that moment crashes HDF5.
    access.set_sieve_buf_size(0)
    access.set_alignment(MAPPED_FROM_BYTES, 64)
    return h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))


def open_unlocked(opened: Callable[..., h5py.File]) -> h5py.File:
    """Open a file with no lock, which cluster file systems often lack, unless the caller has it open with one."""
    try:
        return opened(locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return opened()


def open_file(path: Path, kind: str) -> h5py.File:
    """Open a file written by `create_file`, refusing another kind or a newer version."""
    try:
        file = open_unlocked(partial(h5py.File, path, "r"))
    except OSError as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged; delete it and rerun ({error})"
        raise InputError(f"this gxeflow {kind} file {cause}", file=path) from error
    try:
        if file.attrs.get("gxeflow_format") != kind:
            raise InputError(f"not a gxeflow {kind} file", file=path)
        refuse_newer(path, file.attrs["format_version"])
    except InputError:
        file.close()
        raise
    return file


def write_arrays(path: Path, record: Any, provenance: Mapping[str, Any] | None = None) -> None:
    with create_file(path, kind_of(type(record)), provenance) as file:
        store_arrays(file, record)


def read_arrays(path: Path, kind: type[Record], *, lazily: bool = False) -> Record:
    with open_file(path, kind_of(kind)) as file:
        return load_arrays(file, kind, lazily=lazily)


def store_arrays(group: h5py.Group, record: Any) -> None:
    """Store a dataclass's arrays as datasets, its mappings of arrays as groups, and the rest as JSON."""
    plain = {}
    for name, value in vars(record).items():
        if isinstance(value, np.ndarray):
            group[name] = value
        elif isinstance(value, Mapping) and any(isinstance(item, np.ndarray) for item in value.values()):
            group.create_group(name, track_order=True).update(value)
        else:
            plain[name] = value
    group["fields"] = json.dumps(plain, default=vars)


def load_arrays(group: h5py.Group, kind: type[Record], *, lazily: bool = False) -> Record:
    """Read what `store_arrays` stored. Large arrays that are loaded `lazily` are read as far as they are used."""

    def values(dataset: h5py.Dataset) -> Any:
        if not lazily or dataset.nbytes < MAPPED_FROM_BYTES:
            return dataset[()]
        return np.asarray(np.memmap(group.file.filename, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape))

    fields = json.loads(group["fields"][()])
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            fields[name] = {key: values(dataset) for key, dataset in item.items()}
        elif name != "fields":
            fields[name] = values(item)
    return kind(**fields)


def provenance_of(file: h5py.File) -> dict[str, Any]:
    return json.loads(file.attrs["provenance"])


def write_values(group: h5py.Group, name: str, values: NDArray[Any]) -> None:
    """Store numbers, or texts as UTF-8. Texts get one width, which is far faster to read, unless they are objects."""
    if values.dtype.kind == "O":
        group.create_dataset(name, data=values, dtype=h5py.string_dtype())
    elif values.dtype.kind != "U":
        group[name] = values
    elif (characters := np.ascontiguousarray(values).view(np.uint32)).max(initial=0) < 128:
        group[name] = characters.astype(np.uint8).view(f"S{values.dtype.itemsize // 4}")  # far faster than encoding
    else:
        group[name] = np.strings.encode(values, "utf-8")


def read_values(dataset: h5py.Dataset) -> NDArray[Any]:
    if dataset.dtype.kind == "O":
        return dataset.asstr()[:]
    values = dataset[:]
    if values.dtype.kind != "S":
        return values
    if (characters := values.view(np.uint8)).max(initial=0) < 128:
        return characters.astype(np.uint32).view(f"U{values.dtype.itemsize}")
    return np.strings.decode(values, "utf-8")
