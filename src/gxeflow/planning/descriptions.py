"""Shapes and sample IDs of genotype files, kept because an R or text file must be read whole to get them."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gxeflow.io.genotypes import Description, describe
from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.io.samples import SampleIds
from gxeflow.io.tables.options import TableOptions
from gxeflow.io.tables.table import load_table, open_source
from gxeflow.planning.paths import Paths

KIND = "description"
READERS = 4  # this runs on a shared login node


def describe_all(keys: Mapping[Path, str], table: Path, options: TableOptions, paths: Paths) -> dict[Path, Description]:
    with ThreadPoolExecutor(READERS) as pool:
        found = dict(
            zip(
                keys,
                pool.map(lambda path: _described(path, paths.description(keys[path])), keys),
                strict=True,
            )
        )
    unnamed = [path for path, description in found.items() if description.samples is None]
    if unnamed:
        # A matrix without IDs may be stored either way round, and only the table's length tells which.
        n_rows = len(load_table(open_source(table, options), [], options).rows)
        for path in unnamed:
            if found[path].n_samples != n_rows == found[path].n_variants:
                found[path] = describe(path, n_samples=n_rows)
    return found


def _described(path: Path, kept: Path) -> Description:
    if kept.exists():
        with open_file(kept, KIND) as file:
            ids = {name: np.strings.decode(values[:], "utf-8") for name, values in file.items()}
            return Description(samples=SampleIds(**ids) if ids else None, **json.loads(file.attrs["shape"]))
    description = describe(path)
    with create_file(kept, KIND, {"source": str(path)}) as file:
        file.attrs["shape"] = json.dumps({key: item for key, item in vars(description).items() if key != "samples"})
        for name, values in vars(description.samples).items() if description.samples else ():
            if values is not None:
                file.create_dataset(name, data=np.strings.encode(values, "utf-8"), compression="gzip")
    return description
