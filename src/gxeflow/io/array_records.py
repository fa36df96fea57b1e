"""Dataclasses of arrays as HDF5 files: arrays become datasets, mappings of arrays groups, the rest JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from gxeflow.io.hdf5 import create_file, open_file

Record = TypeVar("Record")


def write_arrays(path: Path, record: Any, provenance: Mapping[str, Any] | None = None) -> None:
    with create_file(path, type(record).__name__, provenance) as file:
        store_arrays(file, record)


def read_arrays(path: Path, kind: type[Record]) -> Record:
    with open_file(path, kind.__name__) as file:
        return load_arrays(file, kind)


def store_arrays(group: h5py.Group, record: Any) -> None:
    plain = {}
    for name, value in vars(record).items():
        if isinstance(value, np.ndarray):
            group[name] = value
        elif isinstance(value, Mapping) and any(isinstance(item, np.ndarray) for item in value.values()):
            group.create_group(name, track_order=True).update(value)
        else:
            plain[name] = value
    group["fields"] = json.dumps(plain)


def load_arrays(group: h5py.Group, kind: type[Record]) -> Record:
    fields = json.loads(group["fields"][()])
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            fields[name] = {key: dataset[()] for key, dataset in item.items()}
        elif name != "fields":
            fields[name] = item[()]
    return kind(**fields)


def read_provenance(path: Path, kind: type) -> dict[str, Any]:
    with open_file(path, kind.__name__) as file:
        return json.loads(file.attrs["provenance"])
