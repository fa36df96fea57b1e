"""Numbers in delimited text, a line a row."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.matrices.matrix import Matrix, Runs
from gxeflow.files.text.cells import count_rows, read_cells
from gxeflow.files.text.layout import BLANKS, Layout
from gxeflow.files.text.lines import Dialect, decode, numbered_lines
from gxeflow.files.text.words import MISSING_AMONG_NUMBERS, is_missing, to_number


def open_bare(path: Path) -> Matrix | None:
    """As `numpy.loadtxt` reads: blanks or commas between numbers, and comments after `#`."""
    dialect = Dialect(has_comments=True)
    first = next((decode(line) for _, line in numbered_lines(path, dialect) if line.strip()), None)
    if first is None:
        raise InputError("holds no numbers", file=path)
    cells = [cell.strip() for cell in first.split("," if "," in first else None)]
    if not all(is_missing(cell) or to_number(cell) is not None for cell in cells):
        return None
    layout = Layout(path, dialect, "," if "," in first else BLANKS, None, 1, len(cells), [cells])
    shape = count_rows(layout), layout.width
    return Matrix(path, shape, lambda: row_runs(layout, np.arange(layout.width), marks="."), by_row=True)


def row_runs(layout: Layout, columns: NDArray[np.int64], *, marks: str) -> Runs:
    """`marks` are the decimal marks that are allowed, the likeliest first."""
    for cells in read_cells(layout, columns):
        values, is_text = cells.numbers(marks[0])
        if is_text.any():
            texts = cells.texts(is_text)
            meanings = {text: _meaning(text, marks) for text in dict.fromkeys(texts)}
            for text in (text for text, meaning in meanings.items() if meaning is None):
                row, slot = np.argwhere(is_text)[texts.index(text)]
                place = f"line {cells.lines[row]}, column {columns[slot] + 1}"
                cause = f"{text[:40]!r} is not a number; a matrix holds only numbers, such as allele counts, or NA"
                raise InputError(cause, file=layout.path, place=place)
            values[is_text] = [meanings[text] for text in texts]
        if not cells.is_empty.all():
            yield values[~cells.is_empty] if cells.is_empty.any() else values


def _meaning(text: str, marks: str) -> float | None:
    if is_missing(text) or text.lower() in MISSING_AMONG_NUMBERS:
        return np.nan
    return next((number for mark in marks if (number := to_number(text, mark)) is not None), None)
