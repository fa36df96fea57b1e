"""Tables in delimited text, or in a workbook, whose sheet is read as such text."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.tables.options import TableOptions
from gxeflow.cohort.tables.source import ROW_NAMES, RawColumn, RawRows, TableSource
from gxeflow.errors import InputError
from gxeflow.files.opening import file_stem
from gxeflow.files.text.cells import read_cells
from gxeflow.files.text.layout import Layout, one_column, sniff
from gxeflow.files.text.words import is_number, is_word, likely_mark

_SEARCHED_FOR_IDS = 200


def open_source(path: Path, options: TableOptions) -> TableSource:
    layout = sniff(path, separator=options.separator, dialect=options.dialect)
    if options.separator is None and _is_one_column(layout, options):
        layout = one_column(path, options.dialect)
    if layout.header is None and layout.width > 1:
        raise InputError(
            "has no header: the first line must name the columns (or see `tables.separator`)",
            file=path,
            place=f"line {layout.first_line}",
        )
    if not layout.sample:
        raise InputError("has a header but no rows", file=path)
    names = list(layout.header or [file_stem(path)])
    first = next((column for column in range(layout.width) if any(layout.sampled(column))), 0)
    row_names = first if names[first] in ("", "Unnamed: 0") else None
    if row_names is not None:
        names[row_names] = ROW_NAMES
    distinct = [column for column in range(layout.width)[:_SEARCHED_FOR_IDS] if _could_be_ids(layout, column)]
    return TableSource(
        path, names, lambda columns, as_text: _read(layout, options, columns, as_text), row_names, distinct
    )


def _is_one_column(layout: Layout, options: TableOptions) -> bool:
    """Whether the separator that was found is really the decimal comma of a single column."""
    is_unnamed = layout.header is None or not layout.header[0] or len(layout.header) == 1
    if layout.separator != "," or layout.width > 2 or not is_unnamed or options.decimal == ".":
        return False
    pairs = [row for row in layout.sample if len(row) > 1]
    if not all(re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", ",".join(row)) for row in pairs):
        return False
    if options.decimal is None and layout.header and len({row[0] for row in pairs}) == len(layout.sample):
        raise InputError(
            "its commas could part two columns or mark decimals; set `tables.separator` or `tables.decimal`",
            file=layout.path,
        )
    return True


def _could_be_ids(layout: Layout, column: int) -> bool:
    cells = layout.sampled(column)
    return len(set(cells)) > 0.9 * len(cells) and all(cell.isdecimal() or is_word(cell) for cell in cells)


def _read(layout: Layout, options: TableOptions, columns: Sequence[int], as_text: Sequence[int]) -> RawRows:
    mark = (
        options.decimal
        or likely_mark(cell for column in columns[:100] for cell in layout.sampled(column))
        or likely_mark(cell for row in layout.sample[:20] for cell in row[:1000])
        or _doubtful_mark(layout, columns)
    )
    slot_of = {column: slot for slot, column in enumerate(dict.fromkeys([*columns, *as_text]))}
    texts: dict[int, list[str]] = {column: [] for column in as_text}
    builders = {column: _ColumnBuilder() for column in columns}
    lines, is_empty = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=bool)]
    for cells in read_cells(layout, list(slot_of)):
        values, is_text = cells.numbers(mark)
        has_text = np.asarray(is_text.any(axis=0))
        for column, builder in builders.items():
            slot = slot_of[column]
            if has_text[slot]:
                rows = np.flatnonzero(is_text[:, slot])
                builder.add_texts(rows, cells.texts((rows, slot)))
            builder.add_numbers(values[:, slot])
        for column, collected in texts.items():
            collected += cells.texts((slice(None), slot_of[column]))
        lines.append(cells.lines)
        is_empty.append(cells.is_empty)
    built = {column: builders.pop(column).build() for column in list(builders)}
    return RawRows(built, texts, np.concatenate(is_empty), np.concatenate(lines), mark)


def _doubtful_mark(layout: Layout, columns: Sequence[int]) -> str:
    """Semicolons come with decimal commas, beside which 1.234 has thousands. Such cells then get a question."""
    cells = (cell for column in columns[:100] for cell in layout.sampled(column))
    return "," if layout.separator == ";" and any("." in cell and is_number(cell) for cell in cells) else "."


class _ColumnBuilder:
    def __init__(self) -> None:
        self._numbers = array("d")
        self._code_of: dict[str, int] = {}
        self._text_cells: list[tuple[NDArray[np.int64], NDArray[np.int32]]] = []

    def add_texts(self, rows: NDArray[np.int64], texts: list[str]) -> None:
        """`rows` count from the end of the numbers added so far."""
        codes = [self._code_of.setdefault(text, len(self._code_of)) for text in texts]
        self._text_cells.append((len(self._numbers) + rows, np.array(codes, dtype=np.int32)))

    def add_numbers(self, numbers: NDArray[np.float64]) -> None:
        self._numbers.frombytes(numbers.tobytes())

    def build(self) -> RawColumn:
        numbers = np.frombuffer(self._numbers, dtype=np.float64)
        if not self._text_cells:
            return RawColumn(numbers)
        codes = np.full(len(numbers), -1, dtype=np.int32)
        for rows, part in self._text_cells:
            codes[rows] = part
        return RawColumn(numbers, codes, list(self._code_of))
