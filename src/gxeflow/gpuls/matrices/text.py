"""Numbers set apart by blanks or by commas, with comments after `#`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gxeflow.errors import InputError
from gxeflow.gpuls.matrices.matrix import MISSING_VALUE, Matrix, Runs
from gxeflow.io.text.lines import decode, line_chunks
from gxeflow.io.text.words import is_missing, to_number


def open_bare(path: Path) -> Matrix | None:
    first = next((line for lines in _data_lines(path) for line in lines.values()), None)
    if first is None:
        raise InputError("holds no numbers", file=path)
    separator = "," if "," in first else None
    cells = [cell.strip() for cell in first.split(separator)]
    if not all(is_missing(cell) or to_number(cell) is not None for cell in cells):
        return None
    shape = sum(map(len, _data_lines(path))), len(cells)
    return Matrix(path, shape, lambda: _runs(path, separator, shape[1]), by_row=True)


def _data_lines(path: Path) -> Iterator[dict[int, str]]:
    """Runs of the lines that hold more than a comment, by their numbers."""
    first = 1
    for chunk in line_chunks(path):
        lines = [line.partition("#")[0].strip() for line in decode(chunk).split("\n")[:-1]]
        if filled := {number: line for number, line in enumerate(lines, first) if line}:
            yield filled
        first += len(lines)


def _runs(path: Path, separator: str | None, width: int) -> Runs:
    for lines in _data_lines(path):
        try:
            values = np.loadtxt(list(lines.values()), delimiter=separator, ndmin=2).reshape(len(lines), width)
        except ValueError:
            values = np.array([_row(path, number, line.split(separator), width) for number, line in lines.items()])
        yield values


def _row(path: Path, line: int, cells: list[str], width: int) -> list[float]:
    """The slow way, which can say where a fault lies."""
    if len(cells) != width:
        raise InputError(f"has {len(cells)} values, but the first row has {width}", file=path, place=f"line {line}")
    values = []
    for column, cell in enumerate(map(str.strip, cells), 1):
        if (value := to_number(cell)) is None:
            cause = MISSING_VALUE if is_missing(cell) else f"{cell[:40]!r} is not a number"
            raise InputError(cause, file=path, place=f"line {line}, column {column}")
        values.append(value)
    return values
