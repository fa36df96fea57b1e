"""A numeric matrix, vector or data frame that R saved, alone or in a list."""

from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.gpuls.matrices.matrix import Matrix, Runs
from gxeflow.io.genotypes.source import RUN_VALUES, check_declared_shape
from gxeflow.io.rdata.file import frame_rows, is_plain_column, list_objects, open_r_file
from gxeflow.io.rdata.objects import RObject
from gxeflow.io.samples import id_columns
from gxeflow.linalg.spans import spans


def open_bare(path: Path) -> Matrix | None:
    with open_r_file(path) as file:
        saved = _only_data(file.objects(), path)
        if saved.is_frame:
            shape = frame_rows(saved, path), saved.length
            rows, columns = saved.attributes.get("row.names"), saved.attributes.get("names")
        elif len(saved.shape) == 2:
            shape, rows, columns = (saved.shape[0], saved.shape[1]), saved.dimnames(0), saved.dimnames(1)
        else:
            shape, rows, columns = (saved.length, 1), saved.attributes.get("names"), None
        check_declared_shape(path, shape)
        row_names, column_names = file.labels(rows, shape[0]), file.labels(columns, shape[1])
    if saved.is_frame:
        is_numeric = all(column.is_numeric and is_plain_column(column) for column in saved.values)
        if not is_numeric or id_columns((column_names or [])[:2]):
            return None
    return Matrix(path, shape, lambda: _runs(path, saved, shape), False, True, row_names, column_names)


def _only_data(objects: dict[str, RObject], path: Path) -> RObject:
    found = {
        name: saved for name, saved in objects.items() if saved.is_frame or (saved.is_numeric and len(saved.shape) < 3)
    }
    found = {name: saved for name, saved in found.items() if saved.is_frame or saved.length > 1} or found
    if len(found) > 1:
        raise InputError(f"holds several objects that could be meant: {list_objects(found)}; save just one", file=path)
    if not found:
        raise InputError(f"holds no numeric matrix, vector or data frame, only: {list_objects(objects)}", file=path)
    return next(iter(found.values()))


def _runs(path: Path, saved: RObject, shape: tuple[int, int]) -> Runs:
    n_rows, n_columns = shape
    with open_r_file(path) as file:
        if saved.is_frame:
            yield from (file.numbers(column)[None] for column in saved.values)
            return
        for run in spans(n_columns, max(1, RUN_VALUES // n_rows)):
            yield file.numbers(saved, run.start * n_rows, run.stop * n_rows).reshape(-1, n_rows)
