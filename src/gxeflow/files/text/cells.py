"""Stream chosen columns of a text file, refusing rows of the wrong length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.text import kernels
from gxeflow.files.text.layout import BLANKS, Layout
from gxeflow.files.text.lines import MAX_LINE_BYTES, decode, line_chunks
from gxeflow.files.text.words import clean

_BATCH_CELLS = 1 << 20


@dataclass(frozen=True)
class Cells:
    """Consecutive rows. `starts` and `ends` [rows, chosen columns] point into `data`."""

    data: bytes
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    lines: NDArray[np.int64]
    is_empty: NDArray[np.bool_]
    work_bytes: int

    def texts(self, where: object) -> list[str]:
        """The cells that the NumPy index `where` picks."""
        starts, ends = self.starts[where].tolist(), self.ends[where].tolist()  # type: ignore[call-overload]
        cells = [self.data[start:end] for start, end in zip(starts, ends, strict=True)]
        texts = {cell: _text(cell) for cell in set(cells)}
        return [texts[cell] for cell in cells]

    def numbers(self, mark: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Values, NaN for anything but a number, and which cells are neither that, empty nor `NA`."""
        values, kinds = np.empty(self.starts.size), np.empty(self.starts.size, dtype=np.uint8)
        long_numbers = np.empty(len(self.data), dtype=np.uint8)
        used = kernels.for_size(kernels.parse_numbers, self.work_bytes)(
            self.data, self.starts.ravel(), self.ends.ravel(), ord(mark), values, kinds, long_numbers
        )
        if used:
            values[kinds == kernels.LONG_NUMBER] = np.fromstring(long_numbers[:used].tobytes(), sep=" ")
        return values.reshape(self.starts.shape), kinds.reshape(self.starts.shape) == kernels.TEXT


def read_cells(layout: Layout, columns: Sequence[int] | NDArray[np.int64]) -> Iterator[Cells]:
    """The distinct `columns`, in the order given. Blank lines are rows only in a file of one column."""
    slots = np.full(layout.width, -1, dtype=np.int32)
    slots[np.asarray(columns, dtype=np.int64)] = np.arange(len(columns))
    line, pending, work_bytes = layout.first_line, b"", 0
    for chunk in _data_chunks(layout):
        data, position = pending + chunk, 0
        work_bytes += len(data)
        find_cells = kernels.for_size(kernels.find_cells, work_bytes)
        capacity = min(data.count(b"\n"), max(1, _BATCH_CELLS // max(len(columns), 1)))
        while position < len(data):
            starts, ends = np.zeros((2, capacity, len(columns)), dtype=np.int32)
            rows = np.empty((capacity, 4), dtype=np.int64)
            count, position, passed = find_cells(data, position, ord(layout.separator), slots, starts, ends, rows)
            if count == 0:
                break
            rows = rows[:count]
            lines = line + rows[:, kernels.ROW_LINE]
            line += passed
            if passed > count:
                _refuse_swallowed_rows(layout, data, [*rows[:, kernels.ROW_START], position], lines)
            kept = _whole_rows(layout, data, rows, lines)
            is_empty = rows[kept, kernels.ROW_FILLED] == 0
            yield Cells(data, starts[kept], ends[kept], lines[kept], is_empty, work_bytes)
        pending = data[position:]
        if len(pending) > MAX_LINE_BYTES // 16:
            break
    if pending:
        raise InputError("a quotation mark is never closed", file=layout.path, place=f"line {line}")


def read_texts(layout: Layout, columns: Sequence[int]) -> tuple[list[list[str]], NDArray[np.int64]]:
    """The distinct `columns` as text, and the line of each row. Empty rows are passed over."""
    texts: list[list[str]] = [[] for _ in columns]
    lines = [np.empty(0, dtype=np.int64)]
    for cells in read_cells(layout, columns):
        for slot, collected in enumerate(texts):
            collected += cells.texts((~cells.is_empty, slot))
        lines.append(cells.lines[~cells.is_empty])
    return texts, np.concatenate(lines)


def count_rows(layout: Layout) -> int:
    return sum(int((~cells.is_empty).sum()) for cells in read_cells(layout, []))


def _data_chunks(layout: Layout) -> Iterator[bytes]:
    to_skip = layout.first_line - 1
    for chunk in line_chunks(layout.path, layout.dialect):
        if to_skip:
            *skipped, chunk = chunk.split(b"\n", to_skip)
            to_skip -= len(skipped)
        if chunk:
            yield chunk


def _whole_rows(layout: Layout, data: bytes, rows: NDArray[np.int64], lines: NDArray[np.int64]) -> NDArray[np.int64]:
    fields, filled = rows[:, kernels.ROW_FIELDS], rows[:, kernels.ROW_FILLED]
    is_whole = (fields >= layout.width) & (filled <= layout.width)
    is_comment = np.frombuffer(data, np.uint8)[rows[:, kernels.ROW_START]] == ord("#")
    for row in np.flatnonzero(~is_whole & ~is_comment & (filled > 0))[:1]:
        others = "the other lines have" if layout.header is None else "the header gives"
        advice = "; with spaces between cells, write missing as NA and quote text that has spaces"
        raise InputError(
            f"has {fields[row]} fields, but {others} {layout.width}{advice * (layout.separator == BLANKS)}",
            file=layout.path,
            place=f"line {lines[row]}",
        )
    return np.flatnonzero(is_whole)


def _refuse_swallowed_rows(layout: Layout, data: bytes, offsets: list[int], lines: NDArray[np.int64]) -> None:
    """A quoted cell may span lines, but lines that are each a full row betray two stray quotes."""
    separator = None if layout.separator == BLANKS else layout.separator.encode()
    for start, end, line in zip(offsets, offsets[1:], lines, strict=False):
        parts = data[start : end - 1].split(b"\n")
        if len(parts) > 1 and all(len(part.split(separator)) == layout.width for part in parts if part):
            cause = f"a stray quotation mark joins this line and the next {len(parts) - 1} into one cell"
            raise InputError(cause, file=layout.path, place=f"line {line}")


def _text(cell: bytes) -> str:
    text = clean(decode(cell))
    return clean(text.replace('\\"', '"').replace('""', '"')) if '"' in text else text
