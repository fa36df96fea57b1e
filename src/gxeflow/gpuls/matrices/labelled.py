"""Files with headers or IDs, and genotype formats, through the readers that studies use."""

from pathlib import Path

import numpy as np

from gxeflow.errors import InputError
from gxeflow.gpuls.matrices.matrix import Matrix, Runs
from gxeflow.io.genotypes import open_source
from gxeflow.io.genotypes.values import checked_runs
from gxeflow.io.packed import unpack
from gxeflow.io.tables import read_table


def open_genotypes(path: Path) -> Matrix:
    source = open_source(path)
    described = source.description

    def runs() -> Runs:
        for run in checked_runs(source):
            yield unpack(run, described.n_samples) if run.dtype == np.uint8 else run

    names = None if described.samples is None else described.samples.iid.tolist()
    return Matrix(path, (described.n_samples, described.n_variants), runs, source.by_sample, row_names=names)


def open_table(path: Path) -> Matrix:
    table = read_table(path)
    for name in table.select_dtypes("category"):
        raise InputError("holds text, but gpuls takes only numbers", file=path, place=f"column {name!r}")
    names = table.index.get_level_values("IID").tolist() if "IID" in table.index.names else None
    return Matrix(path, table.shape, lambda: iter([table.to_numpy(np.float64)]), by_row=True, row_names=names)
