"""Tables in delimited text, as which a workbook's sheet is read too, and in R data."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.tables import ROW_NAMES, RawColumn, RawColumns, TableFile, TableOptions
from gxeflow.errors import InputError
from gxeflow.files.matrix import Matrix
from gxeflow.files.opening import file_stem
from gxeflow.files.rdata import RFile, is_plain_column, list_objects, only_object, open_r_file, saved_matrix
from gxeflow.files.rdata.parser import REAL, STRING, RObject
from gxeflow.files.text.cells import TextBudget, read_cells
from gxeflow.files.text.layout import Layout, detect_layout, one_column
from gxeflow.files.text.words import is_number, likely_mark
from gxeflow.threads import one_ahead


def open_text_table(path: Path, options: TableOptions) -> TableFile:
    layout = detect_layout(path, separator=options.separator, dialect=options.dialect)
    if options.separator is None and _is_one_column(layout, options):
        layout = one_column(path, options.dialect)
    if layout.header is None and layout.width > 1:
        raise InputError(
            "has no header: the first line must name the columns (or see `tables.separator`)",
            file=path,
            place=f"line {layout.first_line}",
        )
    if not layout.first_rows:
        raise InputError("has a header but no rows", file=path)
    names = list(layout.header or [file_stem(path)])
    first = next((column for column in range(layout.width) if any(layout.first_cells(column))), 0)
    row_names = first if names[first] in ("", "Unnamed: 0") else None
    if row_names is not None:
        names[row_names] = ROW_NAMES
    return TableFile(path, names, lambda columns, as_text: _read_text(layout, options, columns, as_text), row_names)


def _is_one_column(layout: Layout, options: TableOptions) -> bool:
    """Whether the separator that was found is really the decimal comma of a single column."""
    is_unnamed = layout.header is None or not layout.header[0] or len(layout.header) == 1
    if layout.separator != "," or layout.width > 2 or not is_unnamed or options.decimal == ".":
        return False
    pairs = [row for row in layout.first_rows if len(row) > 1]
    if not all(re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", ",".join(row)) for row in pairs):
        return False
    if options.decimal is None and layout.header and len({row[0] for row in pairs}) == len(layout.first_rows):
        raise InputError(
            "its commas could part two columns or mark decimals; set `tables.separator` or `tables.decimal`",
            file=layout.path,
        )
    return True


def _read_text(layout: Layout, options: TableOptions, columns: Sequence[int], as_text: Sequence[int]) -> RawColumns:
    mark = (
        options.decimal
        or likely_mark(cell for column in columns[:100] for cell in layout.first_cells(column))
        or likely_mark(cell for row in layout.first_rows[:20] for cell in row[:1000])
        or _doubtful_mark(layout, columns)
    )
    slot_of = {column: slot for slot, column in enumerate(dict.fromkeys([*columns, *as_text]))}
    texts: dict[int, list[str]] = {column: [] for column in as_text}
    builders = {column: _ColumnBuilder() for column in columns}
    lines, is_empty = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=bool)]
    budget = TextBudget(layout.path)
    split = one_ahead(read_cells(layout, list(slot_of)))
    parsed = one_ahead((cells, *cells.numbers(mark)) for cells in split)
    by_column = ((cells, np.asfortranarray(values), is_text) for cells, values, is_text in parsed)
    for cells, values, is_text in one_ahead(by_column):
        has_text = np.asarray(is_text.any(axis=0))
        for column, builder in builders.items():
            slot = slot_of[column]
            if has_text[slot]:
                rows = np.flatnonzero(is_text[:, slot])
                builder.add_texts(rows, budget.texts(cells, (rows, slot)))
            builder.add_numbers(values[:, slot])
        for column, collected in texts.items():
            collected += budget.texts(cells, (slice(None), slot_of[column]))
        lines.append(cells.lines)
        is_empty.append(cells.is_empty)
    built = {column: builders.pop(column).build() for column in list(builders)}
    return RawColumns(built, texts, np.concatenate(is_empty), np.concatenate(lines), mark)


def _doubtful_mark(layout: Layout, columns: Sequence[int]) -> str:
    """The decimal mark to assume where the cells do not settle it.

    Semicolons come with decimal commas, beside which 1.234 has thousands. Such cells then get a question.
    """
    cells = (cell for column in columns[:100] for cell in layout.first_cells(column))
    return "," if layout.separator == ";" and any("." in cell and is_number(cell) for cell in cells) else "."


class _ColumnBuilder:
    def __init__(self) -> None:
        self._numbers = array("d")
        self._code_of: dict[str, int] = {}
        self._text_cells: list[tuple[NDArray[np.int64], NDArray[np.int32]]] = []

    def add_texts(self, rows: NDArray[np.int64], texts: list[str]) -> None:
        """Record the cells that hold text. `rows` count from the end of the numbers added so far."""
        codes = [self._code_of.setdefault(text, len(self._code_of)) for text in texts]
        self._text_cells.append((len(self._numbers) + rows, np.array(codes, dtype=np.int32)))

    def add_numbers(self, numbers: NDArray[np.float64]) -> None:
        self._numbers.frombytes(numbers.view(np.uint8).data)

    def build(self) -> RawColumn:
        numbers = np.frombuffer(self._numbers, dtype=np.float64)
        if not self._text_cells:
            return RawColumn(numbers)
        codes = np.full(len(numbers), -1, dtype=np.int32)
        for rows, part in self._text_cells:
            codes[rows] = part
        return RawColumn(numbers, codes, list(self._code_of))


# R data: a data frame, a numeric matrix with column names, or bare vectors


@dataclass(frozen=True)
class _RVector:
    name: str
    vector: RObject
    start: int | None = None  # where a matrix's column starts


def open_r_table(path: Path, options: TableOptions) -> TableFile:
    with open_r_file(path) as file:
        columns, matrix = _find_r_vectors(file, path)
    n_rows, labels = matrix.shape[0], matrix.row_names
    if labels is not None:
        columns.append(_RVector(ROW_NAMES, RObject(STRING, n_rows, labels)))
    nested = [at for at, column in enumerate(columns) if column.start is None and not is_plain_column(column.vector)]
    return TableFile(
        path,
        [column.name for column in columns],
        lambda parsed, as_text: _read_r(path, columns, n_rows, parsed, as_text),
        None if labels is None else len(columns) - 1,
        nested,
    )


def _find_r_vectors(file: RFile, path: Path) -> tuple[list[_RVector], Matrix]:
    """The columns, and a matrix that has their length and their row names."""
    objects = file.objects()
    tables = [name for name, saved in objects.items() if saved.is_frame or (saved.is_matrix and saved.shape[1] > 1)]
    if tables:
        saved = objects[only_object(objects, tables, "table", path)]
        matrix = saved_matrix(file, saved, path)
        if saved.is_frame:
            return list(map(_RVector, matrix.column_names or [""] * saved.length, saved.values)), matrix
        if matrix.column_names is None:
            raise InputError(f"the matrix {tables[0]} has no column names", file=path)
        return [
            _RVector(name, saved, index * matrix.shape[0]) for index, name in enumerate(matrix.column_names)
        ], matrix

    vectors = {name: saved for name, saved in objects.items() if is_plain_column(saved)}
    vectors = {name: saved for name, saved in vectors.items() if saved.length > 1} or vectors
    if len({saved.length for saved in vectors.values()}) != 1:
        raise InputError(f"holds neither a data frame nor vectors of one length: {list_objects(objects)}", file=path)
    first, *others = vectors.values()
    matrix = saved_matrix(file, first, path)
    if not others:
        return [_RVector(file_stem(path), first)], matrix
    if any("names" in saved.attributes or saved.dimnames(0) for saved in vectors.values()):
        raise InputError("holds several vectors with names of their own; save a data frame", file=path)
    return [_RVector(name.rpartition("$")[2], saved) for name, saved in vectors.items()], matrix


def _read_r(
    path: Path, columns: list[_RVector], n_rows: int, parsed: Sequence[int], as_text: Sequence[int]
) -> RawColumns:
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
                raw[index] = RawColumn(file.numbers(vector), value_labels=file.value_labels(vector))
    return RawColumns(raw, {index: texts[index] for index in as_text}, np.zeros(n_rows, dtype=bool))
