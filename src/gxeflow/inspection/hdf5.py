"""Any HDF5 file. It is walked, not interpreted, so a new kind of gxeflow file needs no change here."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gxeflow.files.matrices.hdf5 import open_hdf5
from gxeflow.files.text.lines import decode
from gxeflow.genotypes.formats import hdf5 as matrices
from gxeflow.genotypes.reader import STORE_KIND
from gxeflow.inspection import genotypes
from gxeflow.inspection.facts import MOST_ENTRIES, Fact, brief, capped, outline, parsed, section
from gxeflow.wording import counted

_STAMPS = ("gxeflow_format", "format_version", "provenance")
_DEEPEST, _MOST_SUBGROUPS = 6, 3


def is_hdf5(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def inspect(path: Path, values: bool) -> Iterator[Fact]:
    with open_hdf5(path) as file:
        attributes = {name: _plain(value) for name, value in file.attrs.items()}
        own, version, provenance = (attributes.pop(name, None) for name in _STAMPS)
        is_genotypes = own is None and matrices.holds_genotypes(file)
        if own is not None:
            yield "Kind", f"gxeflow {own} file, format version {version}, in HDF5"
        elif not is_genotypes:
            yield "Kind", "HDF5"
        if own == STORE_KIND:  # hard calls are packed, so the dataset's shape would mislead
            yield genotypes.shape_fact(int(file.attrs["n_samples"]), len(file["genotypes"]))
        yield from section("Provenance", provenance)
        yield from section("Attributes", attributes)
        yield "Contents", ""
        yield from _members(file, 1)
    if is_genotypes:
        yield from genotypes.inspect(matrices.open_source(path, None), values)


def _members(group: h5py.Group, depth: int) -> Iterator[Fact]:
    """Groups tend to repeat one another, block after block, so only the first few are opened."""
    indent, n_opened = "  " * depth, 0
    for name in islice(group, MOST_ENTRIES):
        label = f"{indent}{brief(name)}"
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if isinstance(item, h5py.Dataset):
            yield label, _dataset(item)
        elif isinstance(item, h5py.Group):
            yield f"{label}/", counted(len(item), "member")
            n_opened += 1
            if depth < _DEEPEST and (depth == 1 or n_opened <= _MOST_SUBGROUPS):
                yield from outline({f"@{key}": _plain(value) for key, value in item.attrs.items()}, depth + 1)
                yield from _members(item, depth + 1)
        else:
            yield label, "a link or a type"
    yield from capped((), len(group), indent)


def _dataset(dataset: h5py.Dataset) -> str:
    kind = "text" if h5py.check_string_dtype(dataset.dtype) else brief(dataset.dtype)
    if dataset.shape == () and dataset.dtype.kind in "fiub":
        return f"{kind}, {dataset[()]}"
    shape = " × ".join(f"{extent:,}" for extent in dataset.shape or ()) or "scalar"
    return f"{kind}, {shape}, {counted(dataset.id.get_storage_size(), 'byte')}"


def _plain(value: Any) -> Any:
    """An attribute as Python's own types, and parsed if it is JSON."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    value = decode(value) if isinstance(value, bytes) else value
    return parsed(value) if isinstance(value, str) else value
