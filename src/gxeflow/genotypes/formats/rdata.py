"""A matrix or data frame saved by R, with one row a sample."""

from pathlib import Path

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.rdata import (
    RFile,
    column_numbers,
    column_runs,
    holds_numbers,
    is_plain_column,
    only_object,
    open_r_file,
    saved_matrix,
)
from gxeflow.files.rdata.parser import REAL, RObject
from gxeflow.files.text.words import are_row_numbers
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.formats.text import find_named_columns, looks_like_ids, named_variants
from gxeflow.genotypes.variants import Variants, generated_ids


def open_source(path: Path, n_samples: int | None) -> Source:
    with open_r_file(path) as file:
        objects = file.objects(vectors_serve=False)
        candidates = [name for name, saved in objects.items() if saved.is_frame or saved.is_matrix]
        name = only_object(objects, candidates, "numeric matrix or data frame", path)
        saved = objects[name]
        matrix = saved_matrix(file, saved, path)
        (n_rows, n_columns), rows, names = matrix.shape, matrix.row_names, matrix.column_names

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
        if not holds_numbers(saved.values[column]):
            place = f"{name}, column {names[column] if names else column + 1}"
            cause = f"genotypes must be numeric, but found: {saved.values[column].summary}"
            raise InputError(cause, file=path, place=place)

    def variants() -> Variants:
        if names is None:
            return Variants(generated_ids(path, len(columns)))
        return named_variants([names[column] for column in columns], named, path)

    description = Description(n_rows, len(columns), samples)
    return Source(path, description, variants, lambda: column_runs(path, saved, columns, n_rows))


def _texts(file: RFile, saved: RObject, column: int, n_rows: int) -> list[str]:
    if saved.is_frame:
        return file.texts(saved.values[column])
    values = column_numbers(file, saved, column, n_rows)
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
