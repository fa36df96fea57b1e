"""Stream chosen columns of a text file as text or as numbers, refusing rows of the wrong length.

Two loops over bytes, `find_cells` and `parse_numbers`, do the work, and Numba compiles them for large inputs. They are
written here because pandas fills a short row with empty cells in silence and is slow on very wide ones, the csv module
takes three times as long (100,000 × 50), and `numpy.loadtxt` knows no missing values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.jit import compiled
from gxeflow.files.matrix import Runs
from gxeflow.files.text.layout import BLANKS, Layout
from gxeflow.files.text.lines import MAX_LINE_BYTES, decode, line_chunks
from gxeflow.files.text.words import MISSING_AMONG_NUMBERS, clean, is_missing, to_number

_BATCH_CELLS = 1 << 20
_NEED_NO_CLEANING = bytes(range(ord("!"), ord("~") + 1)).translate(None, b"'\"")
FREE_TEXT_BYTES, MAX_LONG_TEXT_BYTES = 256, 1 << 28  # of each cell, and of what lies beyond that in all of them

COMPILE_FROM_BYTES = 1 << 19  # below this, the interpreter finishes before Numba has loaded

NUMBER, MISSING, LONG_NUMBER, TEXT = range(4)
ROW_START, ROW_LINE, ROW_FIELDS, ROW_FILLED = range(4)
TAB, LINE_FEED, SPACE, QUOTE, BACKSLASH = b'\t\n "\\'
PLUS, MINUS, POINT, ZERO, NINE, LETTER_A, LETTER_N, LETTER_E, LOWER_E = b"+-.09ANEe"
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
SPLITTER = 2.0**27 + 1


@dataclass(frozen=True)
class Cells:
    """The cells of some consecutive rows. `starts` and `ends` [rows, chosen columns] point into `data`."""

    data: bytes
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    lines: NDArray[np.int64]
    is_empty: NDArray[np.bool_]
    work_bytes: int

    def texts(self, where: object) -> list[str]:
        """The cells that the NumPy index `where` picks."""
        starts, ends = self.starts[where], self.ends[where]  # type: ignore[call-overload]
        if len(starts) and (sizes := ends - starts + 1).max() <= FREE_TEXT_BYTES:
            stops = sizes.cumsum()
            places = np.repeat(ends + 1 - stops, sizes) + np.arange(stops[-1])
            joined = np.frombuffer(self.data, np.uint8).take(places, mode="clip")
            joined[stops - 1] = LINE_FEED
            if len((lines := joined.tobytes()).translate(None, _NEED_NO_CLEANING)) == len(starts):  # as in most IDs
                return lines.decode().splitlines()
        cells = [self.data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        texts = {cell: _text(cell) for cell in set(cells)}
        return [texts[cell] for cell in cells]

    def numbers(self, mark: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The cells as numbers, with NaN for anything else, and flags for the cells of text other than `NA`."""
        values, kinds = np.empty(self.starts.size), np.empty(self.starts.size, dtype=np.uint8)
        long_numbers = np.empty(len(self.data), dtype=np.uint8)
        used = for_size(parse_numbers, self.work_bytes)(
            self.data, self.starts.ravel(), self.ends.ravel(), ord(mark), values, kinds, long_numbers
        )
        if used:
            values[kinds == LONG_NUMBER] = np.fromstring(long_numbers[:used].tobytes(), sep=" ")
        return values.reshape(self.starts.shape), kinds.reshape(self.starts.shape) == TEXT


def read_cells(layout: Layout, columns: Sequence[int] | NDArray[np.int64]) -> Iterator[Cells]:
    """Yield the cells of the distinct `columns`, in the order given.

    Blank lines are rows only in a file of one column.
    """
    slots = np.full(layout.width, -1, dtype=np.int32)
    slots[np.asarray(columns, dtype=np.int64)] = np.arange(len(columns))
    line, pending, work_bytes = layout.first_line, b"", 0
    for chunk in _data_chunks(layout):
        data, position = pending + chunk, 0
        work_bytes += len(data)
        split = for_size(find_cells, work_bytes)
        capacity = min(data.count(b"\n"), max(1, _BATCH_CELLS // max(len(columns), 1)))
        while position < len(data):
            starts, ends = np.zeros((2, capacity, len(columns)), dtype=np.int32)
            rows = np.empty((capacity, 4), dtype=np.int64)
            count, position, passed = split(data, position, ord(layout.separator), slots, starts, ends, rows)
            if count == 0:
                break
            rows = rows[:count]
            lines = line + rows[:, ROW_LINE]
            line += passed
            if passed > count:
                _refuse_swallowed_rows(layout, data, [*rows[:, ROW_START], position], lines)
            kept = _whole_rows(layout, data, rows, lines)
            is_empty = rows[kept, ROW_FILLED] == 0
            yield Cells(data, starts[kept], ends[kept], lines[kept], is_empty, work_bytes)
        pending = data[position:]
        if len(pending) > MAX_LINE_BYTES // 16:
            break
    if pending:
        raise InputError("a quotation mark is never closed", file=layout.path, place=f"line {line}")


class TextBudget:
    """Bounds the text that is kept of a file, which compression can make out of little."""

    def __init__(self, path: Path) -> None:
        self._path, self._spent = path, 0

    def texts(self, cells: Cells, where: Any) -> list[str]:
        self._spent += int((cells.ends[where] - cells.starts[where] - FREE_TEXT_BYTES).clip(0).sum())
        if self._spent > MAX_LONG_TEXT_BYTES:
            raise InputError(
                f"its long cells hold more text than the limit of {MAX_LONG_TEXT_BYTES:,} bytes", file=self._path
            )
        return cells.texts(where)


def read_texts(layout: Layout, columns: Sequence[int]) -> tuple[list[list[str]], NDArray[np.int64]]:
    """The distinct `columns` as text, and the line of each row. Empty rows are passed over."""
    texts: list[list[str]] = [[] for _ in columns]
    lines, budget = [np.empty(0, dtype=np.int64)], TextBudget(layout.path)
    for cells in read_cells(layout, columns):
        for slot, collected in enumerate(texts):
            collected += budget.texts(cells, (~cells.is_empty, slot))
        lines.append(cells.lines[~cells.is_empty])
    return texts, np.concatenate(lines)


def count_rows(layout: Layout) -> int:
    return sum(int((~cells.is_empty).sum()) for cells in read_cells(layout, []))


def row_runs(layout: Layout, columns: NDArray[np.int64], *, marks: str) -> Runs:
    """Yield the `columns` as numbers, some rows at a time.

    `marks` are the decimal marks that are allowed, the likeliest first.
    """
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


def _data_chunks(layout: Layout) -> Iterator[bytes]:
    to_skip = layout.first_line - 1
    for chunk in line_chunks(layout.path, layout.dialect):
        if to_skip:
            *skipped, chunk = chunk.split(b"\n", to_skip)
            to_skip -= len(skipped)
        if chunk:
            yield chunk


def _whole_rows(
    layout: Layout, data: bytes, rows: NDArray[np.int64], lines: NDArray[np.int64]
) -> NDArray[np.int64] | slice:
    fields, filled = rows[:, ROW_FIELDS], rows[:, ROW_FILLED]
    is_whole = (fields >= layout.width) & (filled <= layout.width)
    is_comment = np.frombuffer(data, np.uint8)[rows[:, ROW_START]] == ord("#")
    for row in np.flatnonzero(~is_whole & ~is_comment & (filled > 0))[:1]:
        others = "the other lines have" if layout.header is None else "the header gives"
        advice = "; with spaces between cells, write missing as NA and quote text that has spaces"
        raise InputError(
            f"has {fields[row]} fields, but {others} {layout.width}{advice if layout.separator == BLANKS else ''}",
            file=layout.path,
            place=f"line {lines[row]}",
        )
    return slice(len(rows)) if is_whole.all() else np.flatnonzero(is_whole)


def _refuse_swallowed_rows(layout: Layout, data: bytes, offsets: list[int], lines: NDArray[np.int64]) -> None:
    """Refuse a quoted cell whose lines are each a full row, which betrays two stray quotes."""
    separator = None if layout.separator == BLANKS else layout.separator.encode()
    for start, end, line in zip(offsets, offsets[1:], lines, strict=False):
        parts = data[start : end - 1].split(b"\n")
        if len(parts) > 1 and all(len(part.split(separator)) == layout.width for part in parts if part):
            cause = f"a stray quotation mark joins this line and the next {len(parts) - 1} into one cell"
            raise InputError(cause, file=layout.path, place=f"line {line}")


def _text(cell: bytes) -> str:
    text = clean(decode(cell))
    return clean(text.replace('\\"', '"').replace('""', '"')) if '"' in text else text


def for_size(kernel: Callable[..., Any], n_bytes: int) -> Callable[..., Any]:
    return compiled(kernel) if n_bytes >= COMPILE_FROM_BYTES else kernel


def find_cells(
    data: bytes,
    position: int,
    separator: int,
    slots: NDArray[np.int32],
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    rows: NDArray[np.int64],
) -> tuple[int, int, int]:
    """Split records from `position` until `rows` is full or `data`, which ends in a line feed, runs out.

    A `separator` of SPACE means any run of blanks. Field j of record i, without blanks and quotes,
    is at `starts` and `ends` [i, slots[j]], unless the slot is negative. `rows[i]` gets the record's
    offset, line, number of fields, and number up to the last that is not empty.
    Returns the records found, the new position and the lines passed.
    """
    size, row, line = len(data), 0, 0
    while position < size and row < len(rows):
        at, field, filled, inner_lines = position, 0, 0, 0
        while True:
            while data[at] == SPACE or (data[at] == TAB and separator != TAB):
                at += 1
            if separator == SPACE and data[at] == LINE_FEED:
                break
            start, end, is_quoted = at, at, False
            if data[at] == QUOTE:
                end, breaks = at + 1, 0
                while end < size:
                    if data[end] == QUOTE:
                        after = data[end + 1]
                        if after == QUOTE and data[end - 1] != BACKSLASH:
                            end += 1
                        elif data[end - 1] != BACKSLASH or after in (separator, LINE_FEED):
                            break
                    elif data[end] == LINE_FEED:
                        breaks += 1
                    end += 1
                if end >= size:
                    return row, position, line
                at = end + 1
                while data[at] == SPACE or (data[at] == TAB and separator != TAB):
                    at += 1
                is_quoted = data[at] in (separator, LINE_FEED) or (separator == SPACE and at > end + 1)
                if is_quoted:
                    start += 1
                    inner_lines += breaks
            if not is_quoted:
                at, other = start, TAB if separator == SPACE else separator
                while data[at] != separator and data[at] != LINE_FEED and data[at] != other:
                    at += 1
                end = at
                while end > start and (data[end - 1] == SPACE or data[end - 1] == TAB):
                    end -= 1
            if field < len(slots) and slots[field] >= 0:
                starts[row, slots[field]] = start
                ends[row, slots[field]] = end
            field += 1
            if end > start:
                filled = field
            if data[at] == LINE_FEED:
                break
            if separator != SPACE:
                at += 1
        rows[row, ROW_START] = position
        rows[row, ROW_LINE] = line
        rows[row, ROW_FIELDS] = field
        rows[row, ROW_FILLED] = filled
        position, row, line = at + 1, row + 1, line + 1 + inner_lines
    return row, position, line


def parse_numbers(
    data: bytes,
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    mark: int,
    values: NDArray[np.float64],
    kinds: NDArray[np.uint8],
    long_numbers: NDArray[np.uint8],
) -> int:
    """Give each cell a kind and, where that is quick, its correctly rounded value; else NaN.

    Up to 15 digits and a power of ten up to 22 are both exact in float64, so one operation rounds
    correctly. Numbers that are too long are copied to `long_numbers`; the bytes used are returned.
    """
    used = 0
    for cell in range(len(starts)):
        start, end = int(starts[cell]), int(ends[cell])
        values[cell] = np.nan
        if end == start or (end == start + 2 and data[start] == LETTER_N and data[start + 1] == LETTER_A):
            kinds[cell] = MISSING
            continue
        at = start + 1 if data[start] == MINUS or data[start] == PLUS else start
        mantissa, digits, zeros, power = 0, 0, 0, 0
        has_digit, has_mark = False, False
        while at < end:
            byte = data[at]
            if ZERO <= byte <= NINE:
                has_digit = True
                if has_mark:
                    power -= 1
                if byte == ZERO:  # held back, so that trailing zeros do not count as digits
                    zeros += 1 if digits else 0
                else:
                    digits += zeros + 1
                    if digits <= 18:
                        for _ in range(zeros):
                            mantissa *= 10
                        mantissa = 10 * mantissa + (byte - ZERO)
                    zeros = 0
            elif byte == mark and not has_mark:
                has_mark = True
            else:
                break
            at += 1
        if at + 1 < end and (data[at] == LOWER_E or data[at] == LETTER_E):
            sign, exponent = data[at + 1], 0
            at += 2 if at + 2 < end and sign in (MINUS, PLUS) else 1
            while at < end and ZERO <= data[at] <= NINE:
                exponent = min(10 * exponent + (data[at] - ZERO), 1 << 40)
                at += 1
            power += -exponent if sign == MINUS else exponent
        power += zeros
        if at < end or not has_digit:
            kinds[cell] = TEXT
            continue
        value = np.nan
        if digits <= 15 and -22 <= power <= 22:
            value = mantissa * POWERS_OF_TEN[power] if power >= 0 else mantissa / POWERS_OF_TEN[-power]
        elif digits <= 18 and -22 <= power <= 0:
            # Divide, then correct by the remainder, which Dekker's splitting into halves makes exact.
            divisor, rounded = POWERS_OF_TEN[-power], float(mantissa)
            quotient = rounded / divisor
            product = quotient * divisor
            q_high = SPLITTER * quotient - (SPLITTER * quotient - quotient)
            d_high = SPLITTER * divisor - (SPLITTER * divisor - divisor)
            q_low, d_low = quotient - q_high, divisor - d_high
            excess = ((q_high * d_high - product) + q_high * d_low + q_low * d_high) + q_low * d_low
            step = ((rounded - product) - excess + (mantissa - int(rounded))) / divisor
            if quotient + step * (1 + 1e-9) == quotient + step * (1 - 1e-9):  # not near a tie
                value = quotient + step
        if value == value:
            values[cell] = -value if data[start] == MINUS else value
            kinds[cell] = NUMBER
        else:
            kinds[cell] = LONG_NUMBER
            for at in range(start, end):
                long_numbers[used] = POINT if data[at] == mark else data[at]
                used += 1
            long_numbers[used] = SPACE
            used += 1
    return used
