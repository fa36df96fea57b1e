"""A matrix, vector or data frame that R saved, alone or in a list.

R writes columns one after another, but writes their number and names last. So one pass finds the shape and a
second reads the values.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.id_columns import id_columns
from gxeflow.files.matrices.matrix import RUN_VALUES, Matrix, Runs, check_declared_shape
from gxeflow.files.rdata.file import RFile, frame_rows, is_plain_column, list_objects, open_r_file
from gxeflow.files.rdata.objects import RObject


def open_bare(path: Path) -> Matrix | None:
    with open_r_file(path) as file:
        objects = file.objects()
        data = {name: saved for name, saved in objects.items() if saved.is_frame or saved.is_numeric}
        data = {name: saved for name, saved in data.items() if len(saved.shape) < 3}
        longer = [name for name, saved in data.items() if saved.is_frame or saved.length > 1]
        saved = objects[only_object(objects, longer or list(data), "numeric matrix, vector or data frame", path)]
        matrix = saved_matrix(file, saved, path)
    if saved.is_frame and (id_columns((matrix.column_names or [])[:2]) or not all(map(holds_numbers, saved.values))):
        return None
    return matrix


def only_object(objects: dict[str, RObject], candidates: list[str], kind: str, path: Path) -> str:
    if len(candidates) > 1:
        listed = list_objects({name: objects[name] for name in candidates})
        raise InputError(f"holds several objects that could be meant: {listed}; save just one", file=path)
    if not candidates:
        raise InputError(f"holds no {kind}, only: {list_objects(objects)}", file=path)
    return candidates[0]


def holds_numbers(column: RObject) -> bool:
    return column.is_numeric and is_plain_column(column)


def saved_shape(saved: RObject, path: Path) -> tuple[int, int]:
    """A vector is one column."""
    if saved.is_frame:
        return frame_rows(saved, path), saved.length
    return (saved.shape[0], saved.shape[1]) if len(saved.shape) == 2 else (saved.length, 1)


def saved_matrix(file: RFile, saved: RObject, path: Path) -> Matrix:
    """Its `runs` are only for a data frame whose columns all hold numbers; `column_runs` can leave some out."""
    n_rows, n_columns = shape = saved_shape(saved, path)
    check_declared_shape(path, shape)
    if saved.is_frame:
        rows, columns = saved.attributes.get("row.names"), saved.attributes.get("names")
    elif len(saved.shape) == 2:
        rows, columns = saved.dimnames(0), saved.dimnames(1)
    else:
        rows, columns = saved.attributes.get("names") or saved.dimnames(0), None
    names = file.labels(rows, n_rows), file.labels(columns, n_columns)
    return Matrix(path, shape, lambda: column_runs(path, saved, range(n_columns), n_rows), False, True, *names)


def column_runs(path: Path, saved: RObject, columns: Sequence[int], n_rows: int) -> Runs:
    step = max(1, RUN_VALUES // n_rows)
    with open_r_file(path) as file:
        for start in range(0, len(columns), step):
            chosen = columns[start : start + step]
            if not saved.is_frame and chosen[-1] - chosen[0] == len(chosen) - 1:
                yield file.numbers(saved, chosen[0] * n_rows, (chosen[-1] + 1) * n_rows).reshape(-1, n_rows)
            else:
                yield np.stack([column_numbers(file, saved, column, n_rows) for column in chosen])


def column_numbers(file: RFile, saved: RObject, column: int, n_rows: int) -> NDArray[np.float64]:
    if saved.is_frame:
        return file.numbers(saved.values[column])
    return file.numbers(saved, column * n_rows, (column + 1) * n_rows)
