"""A matrix or data frame saved by R, with one row a sample.

R writes columns one after another, which is the store's order, but writes their number and names
last. So one pass finds the shape and a second reads the values.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.genotypes.columns import find_named_columns, looks_like_ids, named_variants
from gxeflow.io.genotypes.source import RUN_VALUES, Description, Source, check_declared_shape
from gxeflow.io.rdata.file import RFile, frame_rows, is_plain_column, list_objects, open_r_file
from gxeflow.io.rdata.objects import REAL, RObject
from gxeflow.io.samples import SampleIds, are_row_numbers, checked_ids
from gxeflow.io.variants import Variants, generated_ids


def open_source(path: Path, n_samples: int | None) -> Source:
    with open_r_file(path) as file:
        name, saved = _only_matrix(file.objects(vectors_serve=False), path)
        if saved.is_frame:
            n_rows, n_columns = frame_rows(saved, path), saved.length
            column_names, row_names = saved.attributes.get("names"), saved.attributes.get("row.names")
        else:
            (n_rows, n_columns), row_names, column_names = saved.shape, saved.dimnames(0), saved.dimnames(1)
        check_declared_shape(path, (n_rows, n_columns))
        rows, names = file.labels(row_names, n_rows), file.labels(column_names, n_columns)

        named = find_named_columns(names or [], path)
        iid, labels = named.iid, named.labels
        if iid is None and n_rows and n_columns > 1 and _holds_ids(file, saved, n_rows):
            iid, labels = 0, {0}
        samples: SampleIds | None = None
        if iid is not None:
            fid = None if named.fid is None else _texts(file, saved, named.fid, n_rows)
            samples = checked_ids(_texts(file, saved, iid, n_rows), fid, file=path)
        elif rows is not None and not are_row_numbers(rows):
            samples = checked_ids(rows, None, file=path)

    columns = [column for column in range(n_columns) if column not in labels]
    for column in columns if saved.is_frame else ():
        if not (saved.values[column].is_numeric and is_plain_column(saved.values[column])):
            place = f"{name}, column {names[column] if names else column + 1}"
            cause = f"genotypes must be numeric, but found: {saved.values[column].summary}"
            raise InputError(cause, file=path, place=place)

    def variants() -> Variants:
        if names is None:
            return Variants(generated_ids(path, len(columns)))
        return named_variants([names[column] for column in columns], named, path)

    description = Description(n_rows, len(columns), samples)
    return Source(path, description, variants, lambda: _runs(path, saved, columns, n_rows))


def _only_matrix(objects: dict[str, RObject], path: Path) -> tuple[str, RObject]:
    found = {name: saved for name, saved in objects.items() if saved.is_frame or saved.is_matrix}
    if len(found) > 1:
        cause = f"holds several objects that could be the genotypes: {list_objects(found)}; save just one"
        raise InputError(cause, file=path)
    if not found:
        raise InputError(f"holds no numeric matrix or data frame, only: {list_objects(objects)}", file=path)
    return next(iter(found.items()))


def _column(file: RFile, saved: RObject, column: int, n_rows: int) -> NDArray[np.float64]:
    if saved.is_frame:
        return file.numbers(saved.values[column])
    return file.numbers(saved, column * n_rows, (column + 1) * n_rows)


def _texts(file: RFile, saved: RObject, column: int, n_rows: int) -> list[str]:
    if saved.is_frame:
        return file.texts(saved.values[column])
    values = _column(file, saved, column, n_rows)
    return file.texts(RObject(REAL, len(values), values))


def _holds_ids(file: RFile, saved: RObject, n_rows: int) -> bool:
    """Whether the first column is IDs, whatever its name."""
    if saved.is_frame and not is_plain_column(saved.values[0]):
        return False
    if saved.is_frame and saved.values[0].is_text:
        return not saved.values[1].is_text
    first = saved.values[0] if saved.is_frame else saved
    values = file.numbers(first, 0, min(n_rows, 400))
    return looks_like_ids(file.texts(RObject(REAL, len(values), values)))


def _runs(path: Path, saved: RObject, columns: list[int], n_rows: int) -> Iterator[NDArray[np.float64]]:
    step = max(1, RUN_VALUES // n_rows)
    with open_r_file(path) as file:
        for start in range(0, len(columns), step):
            chosen = columns[start : start + step]
            if not saved.is_frame and chosen[-1] - chosen[0] == len(chosen) - 1:
                yield file.numbers(saved, chosen[0] * n_rows, (chosen[-1] + 1) * n_rows).reshape(-1, n_rows)
            else:
                yield np.stack([_column(file, saved, column, n_rows) for column in chosen])
