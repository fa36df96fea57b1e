"""The file that holds A = X′X / n, as a full square, and b = X′y / n. A moves a strip of rows at a time."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import Floats, Integers, consecutive_runs, length
from gxeflow.errors import InputError
from gxeflow.files.hdf5_matrix import is_numeric, open_hdf5
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.workspace import Workspace

# gpuls.py sums in the type of its inputs, so a float32 X gives a float32 A.
DOUBLE_ROUNDING, SINGLE_ROUNDING = 1e-10, 1e-3


@dataclass(frozen=True)
class NormalEquations:
    """A and b, in the solver's order of columns.

    `rounding` bounds an entry's error, relative to the sizes of its two columns.
    """

    matrix: SymmetricMatrix
    b: Tensor
    rounding: float = DOUBLE_ROUNDING


def write_ab(file: h5py.File, equations: NormalEquations, places: Integers) -> None:
    matrix, back = equations.matrix, np.argsort(places)
    square = file.create_dataset("A", (matrix.size, matrix.size), np.float64)
    for index, (rows, panel) in enumerate(matrix):
        mirrored = [later[:, rows].T.cpu() for later in matrix.panels[index + 1 :]]
        strip = torch.cat([panel.cpu(), *mirrored], dim=1).numpy()[:, back]
        for here, there in _unbroken_runs(places[rows]):
            square[there] = strip[here]
    file["b"] = equations.b.cpu().numpy()[back]


def read_ab(path: Path, places: Integers, n_traits: int, workspace: Workspace) -> NormalEquations:
    size = len(places)
    with open_hdf5(path) as file:
        _check_shapes(file, path, size, n_traits)
        rounding = DOUBLE_ROUNDING if min(file[key].dtype.itemsize for key in "Ab") >= 8 else SINGLE_ROUNDING
    matrix = SymmetricMatrix(size, workspace)  # with the file open, a lack of memory would pass for damage to it
    with open_hdf5(path) as file:
        b = _finite_rows(file["b"], slice(0, size), path)[places]
        # Only a triangle is kept, so symmetry is checked by a product with the whole square.
        probe = np.random.default_rng(0).standard_normal((size, 1))
        scale, product = np.empty(size), np.empty((size, 1))
        for rows, panel in matrix:
            strip = np.empty((length(rows), size))
            for here, there in _unbroken_runs(places[rows]):
                strip[here] = _finite_rows(file["A"], there, path)[:, places]
            panel.copy_(torch.from_numpy(strip[:, : rows.stop]))
            product[rows], scale[rows] = strip @ probe, np.sqrt(np.abs(strip[:, rows].diagonal()))
    matrix.symmetrise()
    gap = product - matrix.multiply(torch.from_numpy(probe).to(workspace.device)).cpu().numpy()
    for row in np.flatnonzero(np.abs(gap[:, 0]) > rounding * scale * np.linalg.norm(scale))[:1]:
        raise InputError("is not symmetric, so the file is damaged", file=path, place=f"A, row {places[row] + 1}")
    return NormalEquations(matrix, torch.from_numpy(b).to(workspace.device), rounding)


def _check_shapes(file: h5py.File, path: Path, size: int, n_traits: int) -> None:
    for key, expected in (("A", (size, size)), ("b", (size, n_traits))):
        if not is_numeric(file.get(key)):
            raise InputError(f"has no matrix named {key!r}; give the file that --compute-Ab wrote", file=path)
        if (found := (*file[key].shape, 1)[:2]) != expected:
            raise InputError(
                f"is {found[0]} by {found[1]}, but these inputs and flags need {expected[0]} by {expected[1]}; "
                "give --compute-Ab and --compute-ls the same ones",
                file=path,
                place=key,
            )


def _finite_rows(dataset: h5py.Dataset, rows: slice, path: Path) -> Floats:
    values = dataset[rows].astype(np.float64, copy=False).reshape(length(rows), -1)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        place = f"{dataset.name[1:]}, row {rows.start + row + 1}, column {column + 1}"
        raise InputError("the value is not finite; were inputs missing when it was computed?", file=path, place=place)
    return values


def _unbroken_runs(places: Integers) -> list[tuple[slice, slice]]:
    """Each run of consecutive places as two slices: of its positions in `places`, and of the places themselves."""
    return [(slice(at, at + stop - start), slice(start, stop)) for at, start, stop in consecutive_runs(places)]
