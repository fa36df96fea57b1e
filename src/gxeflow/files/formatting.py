"""Lines of tab-separated texts and numbers, written by a compiled loop.

A biobank's scans have billions of numbers. Python's `%` takes ten times as long over each, and pandas longer still.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.jit import compiled

TEXT, NUMBER, LOG_P = range(3)
DIGITS = 7
MISSING = "#NA"
LONGEST_NUMBER = 28
COMPILE_FROM_FIELDS = 20_000  # below this, the interpreter finishes before Numba has loaded
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
TAB, LINE_FEED, PLUS, MINUS, POINT, ZERO, LETTER_E = b"\t\n+-.0e"


@dataclass(frozen=True)
class Texts:
    """A column of texts, packed into one buffer.

    Text k is the UTF-8 `data[offsets[k] : offsets[k + 1]]`. A single one serves every line.
    """

    data: NDArray[np.uint8]
    offsets: Integers

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        encoded = [text.encode() for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    def __getitem__(self, index: int) -> str:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes().decode()

    def take(self, chosen: Flags) -> "Texts":
        sizes = np.diff(self.offsets)
        return Texts(self.data[np.repeat(chosen, sizes)], np.append(0, sizes[chosen].cumsum()))


@dataclass(frozen=True)
class Numbers:
    """Values with their significant `digits`. If they `are_log_p`, they are written as p-values, however small."""

    values: Floats
    digits: Floats | int = DIGITS
    are_log_p: bool = False


Field = Texts | Numbers | Floats | str


def format_lines(fields: Sequence[Field], chosen: Flags) -> NDArray[np.uint8]:
    """The chosen rows as the bytes of tab-separated lines.

    With seven digits, numbers are as by `%.7g` and p-values as by `%.6e`. NaN is `MISSING`.
    """
    texts, numbers, layout = [Texts.of([MISSING]), Texts.of(["inf"])], list[Numbers](), []
    for field in fields:
        if isinstance(field, str | Texts):
            layout.append((TEXT, len(texts)))
            texts.append(Texts.of([field]) if isinstance(field, str) else field)
        else:
            numbers.append(field if isinstance(field, Numbers) else Numbers(field))
            layout.append((LOG_P if numbers[-1].are_log_p else NUMBER, len(numbers) - 1))
    rows, starts = np.flatnonzero(chosen), np.cumsum([0, *(len(one.data) for one in texts)])
    offsets = np.concatenate([one.offsets + start for one, start in zip(texts, starts, strict=False)])
    columns = np.cumsum([0, *(len(one.offsets) for one in texts)])
    room = sum(len(one.data) * (len(rows) if len(one.offsets) == 2 else 1) for one in texts)
    out = np.empty(room + len(rows) * (len(fields) + LONGEST_NUMBER * len(numbers)), np.uint8)
    write: Any = compiled(_write) if len(rows) * len(fields) >= COMPILE_FROM_FIELDS else _write
    data = np.concatenate([one.data for one in texts])
    values, counts = (np.empty((len(numbers), len(chosen)), kind) for kind in (float, np.uint8))
    for column, one in enumerate(numbers):
        values[column], counts[column] = one.values, one.digits
    return out[: write(out, rows, np.array(layout), values, counts, data, offsets, columns)]


def _write(
    out: NDArray[np.uint8],
    rows: Integers,
    layout: Integers,
    numbers: Floats,
    counts: NDArray[np.uint8],
    data: NDArray[np.uint8],
    offsets: Integers,
    columns: Integers,
) -> int:
    """Write the lines to `out`, and return the number of bytes.

    The texts of field j have their offsets at `columns[j]` and on.
    """

    def text(at: int, column: int, row: int) -> int:
        first = columns[column] + (row if columns[column + 1] - columns[column] > 2 else 0)
        for place in range(offsets[first], offsets[first + 1]):
            out[at] = data[place]
            at += 1
        return at

    def digits(at: int, whole: int, count: int, before_point: int) -> int:
        """Write `count` digits, with a point after so many of them unless those are all."""
        for place in range(count - 1, -1, -1):
            out[at + place + (place >= before_point)] = ZERO + whole % 10
            whole //= 10
        if before_point < count:
            out[at + before_point] = POINT
        return at + count + (before_point < count)

    def exponent_part(at: int, exponent: int) -> int:
        out[at], out[at + 1], count = LETTER_E, MINUS if exponent < 0 else PLUS, 2
        while abs(exponent) >= POWERS_OF_TEN[count]:
            count += 1
        return digits(at + 2, abs(exponent), count, count)

    def rounded(size: float, exponent: int, count: int) -> int:
        shift = count - 1 - exponent
        if shift > 300:
            size, shift = size * 1e100, shift - 100
        return int(np.rint(size * POWERS_OF_TEN[shift] if shift >= 0 else size / POWERS_OF_TEN[-shift]))

    def number(at: int, size: float, count: int) -> int:
        exponent = int(np.floor(np.log10(size))) if size else 0
        whole = rounded(size, exponent, count)
        if whole >= POWERS_OF_TEN[count]:
            exponent += 1
            whole = rounded(size, exponent, count)
        is_plain = -4 <= exponent < count
        before_point = max(1, exponent + 1) if is_plain else 1
        while count > before_point and whole % 10 == 0:
            whole, count = whole // 10, count - 1
        if is_plain:
            return digits(at, whole, count + max(0, -exponent), before_point)
        return exponent_part(digits(at, whole, count, 1), exponent)

    at = 0
    for row in rows:
        for field in range(len(layout)):
            kind, column = layout[field, 0], layout[field, 1]
            value, count = (0.0, 0) if kind == TEXT else (numbers[column, row], int(counts[column, row]))
            if kind == TEXT or np.isnan(value):
                at = text(at, column if kind == TEXT else 0, row)
            elif kind == LOG_P:
                decimal = min(max(value / np.log(10), -1e15), 0.0)
                exponent = int(np.floor(decimal))
                whole = rounded(10 ** (decimal - exponent), 0, count)
                if whole >= POWERS_OF_TEN[count]:
                    whole, exponent = whole // 10, exponent + 1
                at = exponent_part(digits(at, whole, count, 1), exponent)
            else:
                if value < 0:
                    out[at] = MINUS
                    at += 1
                at = text(at, 1, row) if np.isinf(value) else number(at, abs(value), count)
            out[at] = TAB
            at += 1
        out[at - 1] = LINE_FEED
    return at
