"""Tables saved by R: a data frame, a numeric matrix with column names, or bare vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gxeflow.cohort.tables.options import TableOptions
from gxeflow.cohort.tables.source import ROW_NAMES, RawColumn, RawRows, TableSource
from gxeflow.errors import InputError
from gxeflow.files.matrices.matrix import Matrix
from gxeflow.files.matrices.rdata import only_object, saved_matrix
from gxeflow.files.opening import file_stem
from gxeflow.files.rdata.file import RFile, is_plain_column, list_objects, open_r_file
from gxeflow.files.rdata.objects import INTEGER, REAL, STRING, RObject

_SEARCHED_FOR_IDS = 4


@dataclass(frozen=True)
class _Column:
    name: str
    vector: RObject
    start: int | None = None  # where a matrix's column starts


def open_source(path: Path, options: TableOptions) -> TableSource:
    with open_r_file(path) as file:
        columns, matrix = _find_columns(file, path)
    n_rows, labels = matrix.shape[0], matrix.row_names
    if labels is not None:
        columns.append(_Column(ROW_NAMES, RObject(STRING, n_rows, labels)))
    distinct = [
        index
        for index, column in enumerate(columns[:_SEARCHED_FOR_IDS])
        if column.start is None and is_plain_column(column.vector) and column.vector.kind in (STRING, INTEGER)
    ]
    return TableSource(
        path,
        [column.name for column in columns],
        lambda parsed, as_text: _read(path, columns, n_rows, parsed, as_text),
        None if labels is None else len(columns) - 1,
        distinct,
    )


def _find_columns(file: RFile, path: Path) -> tuple[list[_Column], Matrix]:
    """The columns, and a matrix that has their length and their row names."""
    objects = file.objects()
    tables = [name for name, saved in objects.items() if saved.is_frame or (saved.is_matrix and saved.shape[1] > 1)]
    if tables:
        saved = objects[only_object(objects, tables, "table", path)]
        matrix = saved_matrix(file, saved, path)
        if saved.is_frame:
            return list(map(_Column, matrix.column_names or [""] * saved.length, saved.values)), matrix
        if matrix.column_names is None:
            raise InputError(f"the matrix {tables[0]} has no column names", file=path)
        return [_Column(name, saved, index * matrix.shape[0]) for index, name in enumerate(matrix.column_names)], matrix

    vectors = {name: saved for name, saved in objects.items() if is_plain_column(saved)}
    vectors = {name: saved for name, saved in vectors.items() if saved.length > 1} or vectors
    if len({saved.length for saved in vectors.values()}) != 1:
        raise InputError(f"holds neither a data frame nor vectors of one length: {list_objects(objects)}", file=path)
    first, *others = vectors.values()
    matrix = saved_matrix(file, first, path)
    if not others:
        return [_Column(file_stem(path), first)], matrix
    if any("names" in saved.attributes or saved.dimnames(0) for saved in vectors.values()):
        raise InputError("holds several vectors with names of their own; save a data frame", file=path)
    return [_Column(name.rpartition("$")[2], saved) for name, saved in vectors.items()], matrix


def _read(path: Path, columns: list[_Column], n_rows: int, parsed: Sequence[int], as_text: Sequence[int]) -> RawRows:
    raw, texts = {}, {}
    with open_r_file(path) as file:
        for index in sorted({*parsed, *as_text}):
            column, vector = columns[index], columns[index].vector
            if column.start is not None:
                vector = RObject(REAL, n_rows, file.numbers(vector, column.start, column.start + n_rows))
            if not is_plain_column(vector):
                cause = f"must hold numbers or text, but found: {vector.summary}"
                raise InputError(cause, file=path, place=f"column {column.name!r}")
            if index in as_text or vector.is_text:
                texts[index] = [text.strip() for text in file.texts(vector)]
            if index in parsed and vector.is_text:
                raw[index] = RawColumn.of_texts(texts[index], is_factor=vector.inherits("factor"))
            elif index in parsed:
                raw[index] = RawColumn(file.numbers(vector))
    return RawRows(raw, {index: texts[index] for index in as_text}, np.zeros(n_rows, dtype=bool))
